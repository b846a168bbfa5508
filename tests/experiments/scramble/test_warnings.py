"""What the summary says about a scramble study's wiring."""

import pytest

TESTS = """
def probes(turn):
    for tool in turn.tools[:3]:
        turn.call(tool.name, {arguments})
    turn.call("end_episode")

@pytest.mark.scramble(dynamics="{dynamics}", agent=probes, replicates=1)
def test_it(scramble_result): ...
"""


@pytest.mark.parametrize(
    ("dynamics", "arguments", "warns"),
    [("base", {}, True), ("base", {"key": 1}, False), ("control", {}, False)],
)
def test_scrambled_calls_that_all_lack_arguments_bring_a_warning(
    project, dynamics, arguments, warns
):
    project.tests(TESTS.format(dynamics=dynamics, arguments=arguments))
    result = project.run("--setshift")
    result.assert_outcomes(passed=1)
    assert ("arrived without arguments" in result.text) == warns
