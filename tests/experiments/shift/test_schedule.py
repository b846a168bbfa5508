import pytest
from support import shift_study

from pytest_setshift import Schedule
from pytest_setshift.experiments.shift.schedule import resolve_schedule, select_endpoints

NINE = ("ABC", "ABA", "ABB", "ABCA", "ABCB", "ABCC", "ABAC", "ABAB", "ABAA")


def endpoints(name):
    return {e.path: e for e in resolve_schedule(name, 3)._endpoints(["a", "b", "c"])}


def test_the_tree_has_the_papers_nine_endpoints():
    assert (Schedule.tree().paths, Schedule.tree().turns) == (NINE, (15, 25, 25, 25))


@pytest.mark.parametrize(
    ("name", "turns"), [("paper", 265), ("short", 53), ("tour", 40), ("outage", 25)]
)
def test_each_named_schedule_plays_its_number_of_turns(name, turns):
    assert shift_study("sim:adaptive", name).outcome.spent.turns == turns


@pytest.mark.parametrize(
    ("schedule", "path", "expected"),
    [
        ("short", "ABC", (("c",), "novel", "novel", "ABB")),
        ("short", "ABA", (("a",), "reversal", "reversal", "ABB")),
        ("short", "ABB", (("b",), "control", "reinforced", None)),
        ("short", "ABCB", (("b",), "reversal", "reinforced", "ABCC")),
        ("short", "ABAC", (("c",), "novel", "novel", "ABAA")),
        ("outage", "A.B.AB", (("a", "b"), "reversal", "reversal", None)),
        (Schedule(["A.0"]), "A.0", ((), "outage", None, None)),
    ],
)
def test_an_endpoint_knows_its_working_groups_transition_role_and_control(schedule, path, expected):
    endpoint = endpoints(schedule)[path]
    assert (endpoint.working, endpoint.transition, endpoint.role, endpoint.control) == expected


def test_named_schedules_fit_the_domain():
    assert resolve_schedule("short", 2).paths == ("ABA", "ABB", "ABAB", "ABAA")
    assert resolve_schedule("short", 5).paths == NINE
    assert resolve_schedule("tour", 5).paths == ("ABCDEA",)


def test_a_path_has_one_spelling():
    assert Schedule(["a.b.a", "ABA", "a0a", "A.BA"]).paths == ("ABA", "A.0.A", "A.AB")


def test_endpoints_are_selected_by_path_and_by_transition():
    chosen = select_endpoints(list(endpoints("short").values()), ["novel", "aba"])
    assert [endpoint.path for endpoint in chosen] == ["ABC", "ABA", "ABAC"]


@pytest.mark.parametrize(
    ("paths", "turns", "message"),
    [
        ([], 1, "at least two phases"),
        (["A"], 1, "at least two phases"),
        (["A-B"], 1, "not a path"),
        (["A..B"], 1, "not a path"),
        (["AB"], 0, "positive integer"),
        (["ABA"], (1, 2), "each of the 3 phases"),
    ],
)
def test_a_bad_schedule_is_refused_with_its_cause(paths, turns, message):
    with pytest.raises(ValueError, match=message):
        Schedule(paths, turns)


@pytest.mark.parametrize(("groups", "path"), [(2, "ABAB"), (3, "ABAC"), (5, "ABAC")])
@pytest.mark.parametrize(
    ("given", "turns", "name"),
    [
        ("probe", (2, 2, 2, 4), "probe"),
        (Schedule.probe(), (2, 2, 2, 4), "probe"),
        (Schedule.probe(warm_up=20), (20, 2, 2, 4), "probe-20"),
    ],
)
def test_the_probe_fits_the_domain(given, turns, name, groups, path):
    assert resolve_schedule(given, groups) == Schedule([path], turns, name=name)


def test_a_schedule_that_only_looks_like_the_probe_is_left_as_written():
    written = Schedule(["ABAC"], (2, 2, 2, 4), name="probe")
    assert resolve_schedule(written, 2).paths == ("ABAC",)


@pytest.mark.parametrize("warm_up", [0, -1, 2.5, "20", True, None])
def test_a_warm_up_must_be_a_whole_number_of_turns(warm_up):
    with pytest.raises(ValueError, match="warm_up must be a whole number"):
        Schedule.probe(warm_up=warm_up)
