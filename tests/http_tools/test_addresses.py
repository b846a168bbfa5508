import random

from pytest_setshift.domain.addresses import AddressIndex, HttpAddress

ORIGIN = "http://127.0.0.1"


def test_the_index_finds_the_least_vague_address_that_matches():
    rng = random.Random(0)

    def url(segments):
        path = "/".join(rng.choice(segments).replace("#", str(i)) for i in range(rng.randint(1, 2)))
        query = "&".join(rng.sample(["k=1", "k=2", "v=1"], rng.randint(0, 2)))
        return f"{ORIGIN}/{path}?{query}"

    declared = ["a", "ab", "{x#}", "a{x#}", "{x#}b", "a{x#}-{y#}b"]
    found = 0
    for _ in range(15):
        addresses = [HttpAddress.parse(f"GET {url(declared)}") for _ in range(20)]
        index = AddressIndex((address, address) for address in addresses)
        for request in (url(["a", "ab", "b", "acb", "a1-2b"]) for _ in range(20)):
            matching = [each for each in addresses if each.match("GET", request) is not None]
            best = min(matching, key=lambda each: each.vagueness, default=None)
            assert index.find("GET", request) == (best and (best, best.match("GET", request)))
            found += best is not None
    assert found > 150


def test_a_request_is_tried_against_one_address_of_a_thousand(monkeypatch):
    forms = ["/tool{n}", "/items/{{id}}/op{n}", "/api?v=1&action={n}", "/op{n}-{{id}}.json"]
    texts = [f"GET {ORIGIN}{form.format(n=n)}" for form in forms for n in range(250)]
    index = AddressIndex((HttpAddress.parse(text), text) for text in texts)
    tried, match = [], HttpAddress.match
    monkeypatch.setattr(HttpAddress, "match", lambda *given: tried.append(1) or match(*given))
    for text in texts[249::250]:
        assert index.find(*text.replace("{id}", "7").split())[0] == text
    assert len(tried) == 4
