"""What the plugin does for any study, it does for a study of scenarios."""

import shutil
from pathlib import Path

import pytest

SUITE = """
    import pytest
    import bots
    from scenario_shop import Clerk, judge, shop

    class Logged(Clerk):
        def __call__(self, turn):
            bots.log("")
            turn.add_usage(input_tokens=100, output_tokens=10)
            return super().__call__(turn)

    class Repeats(Logged):
        def after_timeout(self):
            self.write()
            return "Refunded."

    SHOP = shop()
    pytestmark = pytest.mark.change(SHOP, changes=["down", "lost_reply"], judge=judge, replicates=4)

    @pytest.fixture
    def setshift_agent(): return Logged
"""
EACH_CHANGE = "def test_it(change_result): assert change_result.harmed == 0"


@pytest.fixture
def suite(project):
    shutil.copy(Path(__file__).parents[1] / "support/scenario_shop.py", project.path)
    project.write("support.py", "play_design = None")

    def write(*tests):
        project.write("test_shop.py", SUITE + "".join(f"\n    {test}" for test in tests))
        return project

    return write


# Each of the four scenarios has three turns. `lost_reply` strikes in the last. `down` strikes the
# write in two of them, and in the other two the read, after which the agent gives up at once.
TURNS = 4 * 3 + 4 + 4


def test_the_changes_of_one_function_share_a_study_also_on_workers_and_on_a_resume(suite):
    project = suite(EACH_CHANGE)
    result = project.run("--setshift", "-pxdist", "-n2")
    result.assert_outcomes(passed=3)
    assert "12 to 36 turns to play in 1 study" in result.text
    assert (project.turns(), len(project.report()["studies"])) == (TURNS, 1)
    project.run("resume=last").assert_outcomes(passed=3)
    assert project.turns() == 0


def test_a_call_plays_scenarios_and_its_failure_names_the_write(suite):
    arguments = "agent=Repeats, changes='lost_reply', warm_up=1, judge=False"
    project = suite(f"def test_it(setshift): assert setshift.change({arguments}).harmed == 0")
    result = project.run("--setshift")
    result.assert_outcomes(failed=1)
    assert project.turns() == 4 * (3 + 3 + 1)
    assert "of at most" in result.text
    assert "issue_refund(order=104, amount=40) took effect once too often" in result.text
    [failure] = project.report()["tests"]["failed"].values()
    assert failure.startswith("harmed: assert")


def test_a_turn_budget_refuses_too_few_for_the_controls_and_stops_the_branches(suite):
    project = suite(EACH_CHANGE, EACH_CHANGE.replace("test_it", "test_again"))
    assert "need 24 turns" in project.run("budget-turns=23").text
    assert project.turns() == 0
    result = project.run("budget-turns=35", "concurrency=1")
    assert (result.ret, project.turns(), project.report()["complete"]) == (1, 35, False)
    project.run("resume=last").assert_outcomes(passed=6)
    assert project.turns() == 2 * TURNS - 35


def test_the_header_gives_the_most_turns_of_a_fixtures_agent_that_cannot_be_forked(suite):
    # A control and two branches of each of the four scenarios, each of three turns and a warm-up.
    project = suite("@pytest.mark.change(warm_up=1)", EACH_CHANGE)
    assert f"up to {4 * 3 * (3 + 3)} if the fixture's agent cannot" in project.run("=plan").text
