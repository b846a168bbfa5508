"""Which result of the baseline each new one is paired with."""

import pytest

from pytest_setshift.formats.gate import Selection
from pytest_setshift.formats.report import ResultEntry
from pytest_setshift.gate.matching import match


def result(text):
    """From "AGENT TESTS [FIXTURE]", where "-" stands for the no tests that format 1 names."""
    agent, tests, *fixtures = text.split()
    labels = {"kind": "shift", "model": None, "options": {}, "seed": 0, "policy": None}
    return ResultEntry(
        **labels,
        agent=agent,
        digests={},
        test_digests={},
        fixtures=fixtures,
        tests=[] if tests == "-" else tests.split(","),
        study=text,
        diagnosis="",
        metrics={},
    )


CASES = {
    "a renamed test": (["a one"], ["a two"], [(0, 0)]),
    "another agent": (["a one", "b two"], ["a one", "c two"], [(0, 0), (1, 1)]),
    "both at once": (["a one"], ["b two"], []),
    "a model in the id": (["a it[a]"], ["b it[b]"], [(0, 0)]),
    "a second model": (["a it"], ["a it[a]", "b it[b]"], [(0, 0)]),
    "swapped ids": (["a it[0]", "b it[1]"], ["b it[0]", "a it[1]"], [(0, 1), (1, 0)]),
    "a new parameter": (["a it[x] x"], ["a it[x] x", "a it[y] y"], [(0, 0)]),
    "one of a test's two agents": (["a it", "b it"], ["a it", "c it"], [(0, 0)]),
    "a split": (["a one,two"], ["a one f", "a two g"], [(0, 0), (0, 1)]),
    "a join": (["a one f", "a two g"], ["a one,two h"], [(0, 0), (1, 0)]),
    "a test that leaves for an agent of the baseline": (
        ["a one,two", "b three"],
        ["a one", "b two f", "b three"],
        [(0, 0), (0, 1), (1, 2)],
    ),
    "calls under other labels": (["a it p1", "a it p2"], ["a it c1", "a it c2"], [(0, 0), (1, 1)]),
    "more calls than before": (["a it p1", "a it p2"], ["a it c1", "a it c2", "a it c3"], []),
    "a scripted agent for a real one": (["a it"], ["sim:adaptive it"], []),
    "format 1, split": (["a -"], ["a one f", "a two g"], [(0, 0), (0, 1)]),
    "format 1, another agent": (["a -", "sim:x -"], ["b one", "sim:x two"], [(0, 0), (1, 1)]),
    "format 1, one of two agents": (["a -", "b -"], ["a one", "c two"], [(0, 0)]),
}


@pytest.mark.parametrize(("olds", "news", "expected"), CASES.values(), ids=CASES)
def test_results_are_paired_by_node_id_and_name_or_not_at_all(olds, news, expected):
    matching = match([result(each) for each in olds], [result(each) for each in news], Selection())
    pairs = [(olds.index(old.study), news.index(new.study)) for old, new in matching.pairs]
    assert sorted(pairs) == expected
    paired = [olds[index] for index, _ in expected]
    assert [old.study for old in matching.missing] == [old for old in olds if old not in paired]
