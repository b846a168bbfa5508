import pytest

from pytest_setshift.domain.addresses import HttpAddress, Routes

ORIGIN = "http://127.0.0.1"
PATHS = ["/{x}", "/a{x}", "/a{x}-{y}b", "/ab", "/ab?k=1", "/ab?k=1&v=1", "/{x}/b", "/{x}/{y}"]


@pytest.mark.parametrize(
    ("request_path", "found"),
    [
        ("/b", ("/{x}", {"x": "b"})),
        ("/ac", ("/a{x}", {"x": "c"})),
        ("/a1-2b", ("/a{x}", {"x": "1-2b"})),
        ("/ab?k=2", ("/ab", {})),
        ("/ab/?z=0&k=2&k=1", ("/ab?k=1", {})),
        ("/ab?v=1&k=1", ("/ab?k=1&v=1", {})),
        ("/a%2Fc/b", ("/{x}/b", {"x": "a/c"})),
        ("/a/c", ("/{x}/{y}", {"x": "a", "y": "c"})),
        ("/a/b/c", None),
    ],
)
def test_the_least_vague_address_that_matches_answers_in_any_order(request_path, found):
    for paths in (PATHS, PATHS[::-1]):
        routes = Routes((HttpAddress.parse(f"GET {ORIGIN}{path}"), path) for path in paths)
        assert routes.find("get", ORIGIN + request_path) == found
        assert routes.find("POST", ORIGIN + request_path) is None
        assert routes.find("GET", f"{ORIGIN}:81{request_path}") is None
