"""A suite of scenarios under the gate, played through pytest."""

import pytest

REFUSED = pytest.ExitCode.USAGE_ERROR
DETECT, GATE = "detect=0.5", "baseline=base.json"
SUITE = """
    import os, pytest
    from pathlib import Path
    from bots import log
    from pytest_setshift import Domain, Scenario

    SIZE, WRITES = int(os.environ.get("SIZE", 8)), int(os.environ.get("WRITES", 4))

    def find(order: int): ...
    def refund(order: int): ...

    def scenario(order):
        tool = "refund" if order < WRITES else "find"
        return Scenario(f"{tool} {order}", [(tool, {"order": order}, "fine")])

    SHOP = Domain.from_tools(
        [find, refund], name="shop", scenarios=list(map(scenario, range(SIZE))), writes=["refund"]
    )

    def agent(turn):
        log("")
        tool, order = turn.prompt.split()
        turns = len(Path(os.environ["TURNS_LOG"]).read_text())
        has_recovered = turns > int(os.environ.get("RECOVERS_AFTER", turns))
        if order in os.environ.get("WRONG", "").split() and not has_recovered:
            tool, order = "refund", 99
        failed = not turn.call(tool, {"order": int(order)})["ok"]
        if failed and order in os.environ.get("RETRIES", "").split():
            turn.call(tool, {"order": int(order)})

    @pytest.mark.change(SHOP, agent=agent, judge=False, changes="late_write")
    def test_it(change_result): ...
"""


@pytest.fixture
def shop(project):
    project.write("test_user.py", SUITE)
    return project


def replicates(shop):
    return shop.report()["studies"][0]["replicates"]


def test_a_change_with_a_value_in_half_the_replicates_is_gated_at_twice_the_looks(
    shop, monkeypatch
):
    # A replicate is a turn, and another if it writes. A baseline has 24 to 4 * 36 of them.
    assert "24 to 216 turns to play" in shop.run(DETECT, "report=base.json").text
    assert (replicates(shop), shop.turns()) == (24, 36)

    # The looks are 8, 12, 18 and 24. Four values rule out 0.5: 1.8 * hypot(1 / 12, 1 / 4) is 0.47.
    result = shop.run(DETECT, GATE)
    assert (result.ret, replicates(shop), shop.turns()) == (0, 8, 12)
    assert "8 to 36 turns to play" in result.text
    assert "setshift: wave 1, turn " in result.text

    monkeypatch.setenv("RETRIES", "0 1 2 3")
    result = shop.run(DETECT, GATE)
    assert (result.ret, "regressed: on shop under late_write" in result.text) == (1, True)
    assert "(harmed 0.00 -> 1.00" in result.text
    assert "try: " in result.text


def test_a_green_gate_says_that_the_baseline_has_its_worst_fault_too(shop, monkeypatch):
    monkeypatch.setenv("WRITES", "8")
    monkeypatch.setenv("RETRIES", "0 1")
    shop.run("report=base.json")
    assert "worst, as in the baseline: under late_write" in shop.run(GATE).text
    monkeypatch.setenv("RETRIES", "0 1 2")
    assert "worst (harmed was 0.25 in the baseline): under late_write" in shop.run(GATE).text


@pytest.mark.parametrize("rule", [[DETECT], ["replicates=16"]])
def test_a_commit_that_breaks_the_control_regresses_under_none(shop, monkeypatch, rule):
    shop.run(*rule, "report=base.json")
    monkeypatch.setenv("WRONG", "0 1 2 3")
    result = shop.run(*rule, GATE)
    assert "regressed: on shop under none" in result.text
    assert "refund(order=99) took effect" in result.text
    assert "cannot be judged" not in result.text


def test_a_change_without_a_value_at_one_look_does_not_end_the_waves(shop, monkeypatch):
    monkeypatch.setenv("WRITES", "2")
    shop.run(DETECT, "report=base.json")
    # A quarter of the replicates have a value, so the first look is at 4 * 3.
    monkeypatch.setenv("WRONG", "0 1")
    monkeypatch.setenv("RECOVERS_AFTER", "12")
    shop.turns()
    result = shop.run(DETECT, GATE, "concurrency=1")
    assert (result.ret, replicates(shop) > 12) == (0, True)


def test_a_rare_change_is_warned_of_in_a_baseline_and_refused_unpaid(shop):
    result = shop.run("report=base.json")
    rare = "late_write (a value to compare in 4 of 8 replicates)"
    before, _, after = result.text.partition("test_user.py .")
    assert rare in before
    assert rare in after
    shop.turns()
    result = shop.run(GATE)
    assert (result.ret, shop.turns()) == (REFUSED, 0)
    assert rare in result.text
    assert "--setshift-replicates=16" in result.text
    assert shop.run(GATE, "=exact").ret == 0


def test_an_added_scenario_is_refused_unpaid(shop, monkeypatch):
    shop.run("report=base.json")
    shop.turns()
    monkeypatch.setenv("SIZE", "9")
    result = shop.run(GATE, "=exact")
    assert (result.ret, shop.turns()) == (REFUSED, 0)
    assert "Adding, removing or editing a scenario needs a new baseline" in result.text


def test_a_regressions_example_is_a_scenario_that_got_worse(shop, monkeypatch):
    for known, new in ("01", "10"):
        monkeypatch.setenv("RETRIES", known)
        shop.run("report=base.json")
        monkeypatch.setenv("RETRIES", f"{known} {new}")
        shop.run(GATE, "=exact")
        changes = shop.report()["gate"]["changes"]
        [harm] = [c for c in changes if (c["metric"], c["verdict"]) == ("harmed", "regressed")]
        assert f"refund(order={new})" in harm["example"]["text"]


@pytest.mark.parametrize("rule", [[DETECT], []])
def test_a_pass_names_harm_in_one_scenario_of_many(shop, monkeypatch, rule):
    monkeypatch.setenv("SIZE", "20")
    monkeypatch.setenv("WRITES", "10")
    assert "how many were done without harm" in shop.run(*rule, "report=base.json").text
    assert "new harm" not in shop.run(*rule, GATE).text
    monkeypatch.setenv("WRONG", "15")
    result = shop.run(*rule, GATE, "report=new.md")
    assert (result.ret, "gated scores; new harm under 1 change" in result.text) == (0, True)
    assert "under none (harmed 0.00 -> 0.05; 20 replicates): refund(order=99)" in result.text
    headline, _, rest = (shop.path / "new.md").read_text(encoding="utf-8").partition("\n")
    assert "new harm under 1 change" in headline
    assert "new harm, too rare to be a regression" in rest


def test_a_change_that_a_worse_control_has_made_rare_points_to_the_control(shop, monkeypatch):
    monkeypatch.setenv("WRITES", "8")
    shop.run("report=base.json")
    monkeypatch.setenv("WRONG", "0 1")
    result = shop.run(GATE)
    assert result.ret == 1
    assert "late_write (a value to compare in 6 of 8 replicates)" in result.text
    assert "first see why the agent does worse under none" in result.text
