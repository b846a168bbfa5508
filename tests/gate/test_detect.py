"""`--setshift-detect`: waves, three verdicts, and what a regression says."""

import json
import shlex

import pytest

from pytest_setshift.cli import main

# At 0.5 the looks are a quarter of those at 0.25: 3, 6, 9, ... and, for a baseline, 12, 18, ...
DETECT = ("agent=test_user:moody", "schedule=probe", "detect=0.5")
GATE = (*DETECT, "baseline=base.json")
REFUSED = pytest.ExitCode.USAGE_ERROR
SUITE = """
    def moody(turn):
        mood = os.environ.get("MOOD")
        turn.add_usage(input_tokens=1, cost=0.01)
        names = sorted("abc", key=lambda name: name != turn.state.get("last"))
        banned = turn.state.setdefault("banned", [])
        log("")
        for name in names:
            if name in banned:
                continue
            if turn.call(name)["ok"] or (mood == "retries" and turn.call(name)["ok"]):
                turn.state["last"] = name
                return
            if mood == "bans" and name == turn.state.get("last") == "a":
                banned.append(name)

    def test_it(shift_tree): ...
"""


@pytest.fixture
def project(project):
    project.tests(SUITE)
    result = project.run(*DETECT, "report=base.json")
    # A score that never varies has v = 1 / n ** 2, which is (0.5 / 6) ** 2 at 12 replicates.
    assert "120 to 360 turns to play" in result.text
    assert project.turns() == 12 * 10
    return project


@pytest.mark.parametrize("mood", ["same", "retries"])
def test_an_agent_that_is_no_worse_holds_at_the_first_look_that_can_say_so(
    project, monkeypatch, mood
):
    monkeypatch.setenv("MOOD", mood)
    result = project.run(*GATE)
    # 1.8 * sqrt(1 / 12 ** 2 + 1 / n ** 2) is 0.62 at 3 replicates, and 0.34 at 6.
    assert (result.ret, project.turns()) == (0, 6 * 10)
    assert "30 to 120 turns to play" in result.text
    assert "held: no score fell by 0.5 or more (60 turns, $0.60)" in result.text
    assert "not gated: phi, completion" in result.text


def test_a_regression_says_what_happened(project, monkeypatch, capsys):
    monkeypatch.setenv("MOOD", "bans")
    result = project.run(*GATE, "report=new.json", "report=new.md")
    # Of the 455 ways to choose 3 replicates from 15, only this one is as extreme: p < 0.01 / 4.
    sentence = (
        "regressed: on tiny, it no longer goes back to a tool that has recovered "
        "(returns 1.00 -> 0.00; 3 replicates)"
    )
    assert (result.ret, sentence in result.text) == (1, True)
    assert "e.g. replicate 0, turn 5: called b, c; a worked" in result.text
    assert sentence in (project.path / "new.md").read_text(encoding="utf-8")

    capsys.readouterr()
    assert main(["compare", "base.json", "new.json"]) == 1
    assert sentence in " ".join(capsys.readouterr().out.split())
    command = next(line for line in result.outlines if "--turn=5" in line)
    assert main(shlex.split(command)[1:]) == 0
    shown = capsys.readouterr().out
    assert ("turn 5:" in shown, "turn 4:" in shown) == (True, False)
    for change in project.report("new.json")["gate"]["changes"]:
        difference = change["difference"]
        assert difference["mean"] == pytest.approx(change["new"] - change["old"])
        assert change["verdict"] != "regressed" or difference["high"] < 0
        assert change["verdict"] != "held" or difference["low"] > -0.5


@pytest.mark.parametrize("limit", ["replicates=3", "budget-turns=45", "budget-usd=0.45"])
def test_a_limit_leaves_it_undecided(project, limit):
    result = project.run(*GATE, limit, "report=new.json")
    result.assert_outcomes(passed=1, failed=1)
    assert "undecided: on tiny, a drop of 0.5 is neither shown nor ruled out" in result.text
    # With 4 replicates, 1.8 * sqrt(1 / 12 ** 2 + 1 / 4 ** 2) is 0.47.
    assert "about 1 more replicate would decide it (10 turns, $0.10)" in result.text
    assert main(["compare", "base.json", "new.json"]) == 1


def test_resume_and_xdist_give_what_a_plain_run_does(project, monkeypatch):
    monkeypatch.setenv("MOOD", "bans")
    project.tests(f"{SUITE}\n    def test_again(shift_tree): ...")

    def verdicts():
        return project.report()["gate"]["changes"]

    project.run(*GATE)
    plain, _ = verdicts(), project.turns()
    project.run_apart(*GATE, "-n2")
    assert (verdicts(), project.turns()) == (plain, 30)
    project.run(*GATE, "replicates=2")
    project.run(*GATE, "resume=last")
    assert (verdicts(), project.turns()) == (plain, 30)


def test_gate_chooses_the_metrics(project, monkeypatch):
    monkeypatch.setenv("MOOD", "bans")
    project.tests(SUITE, mark="gate=['recovers']")
    project.run(*GATE, "report=new.json")
    assert [each["metric"] for each in project.report()["gate"]["changes"]] == ["recovers"]


def test_the_users_own_shares_are_gated_either_way_up(project, monkeypatch):
    project.write("conftest.py", """
        import math
        from pytest_setshift import Estimate
        def pytest_setshift_metrics(result):
            length = Estimate([len(each.turns) for each in result.replicates], bounds=(0, math.inf))
            retried = result.rate(
                lambda turn: len({call.tool for call in turn.calls}) < len(turn.calls),
                where=lambda turn: len(turn.calls) > 1,
            )
            return {"retried": (retried, "lower"), "length": (length, "lower")}
    """)  # fmt: skip
    project.run(*DETECT, "report=base.json")
    monkeypatch.setenv("MOOD", "retries")
    assert "it does worse in retried (retried 0.00 -> 1.00" in project.run(*GATE).text
    assert "length" not in [each["metric"] for each in project.report()["gate"]["changes"]]


def test_what_it_cannot_judge_is_refused_unpaid(project):
    project.run("model=sim:adaptive", "schedule=probe", "report=plain.json")
    for mark, arguments, message in [
        ("", [*GATE, "=exact"], "two different rules"),
        ("", [*DETECT, "baseline=plain.json"], "was made without it"),
        ("", [*GATE, "detect=0.25"], "was made with --setshift-detect=0.5"),
        ("", [*GATE, "detect=25"], "a drop from 0.05 to below 1"),
        ("prefer='a'", GATE, "no result matches"),
        ("gate=['find']", GATE, "Did you mean 'finds'?"),
        ("gate=['latency']", GATE, "does not lie in 0..1"),
        ("gate=['lock_in']", GATE, "neither more nor less is better"),
        ("gate=[]", GATE, "one or more metrics"),
    ]:
        project.tests(SUITE, mark=mark)
        result = project.run(*arguments)
        assert (result.ret, project.turns()) == (REFUSED, 0)
        assert message in result.text


def test_the_plan_gives_the_least_and_the_most(project):
    result = project.run(*GATE, "=plan")
    result.stdout.fnmatch_lines(
        ["an estimate, if the first wave*", "30 *in all", "an estimate, if every*", "120 *in all"]
    )


def test_a_metric_that_only_one_of_a_studys_tests_has_is_gated(project, monkeypatch):
    project.write("a/conftest.py", """
        import os
        from pytest_setshift import Estimate
        def pytest_setshift_metrics(result):
            values = [int(os.environ.get("MANNERS", "1").ljust(99, "1")[index])
                      for index in range(len(result.replicates))]
            return {"polite": (Estimate(values), "higher")}
    """)  # fmt: skip
    project.write("a/test_first.py", """
        import pytest
        @pytest.mark.shift("../tiny.yaml")
        def test_it(shift_tree): ...
    """)  # fmt: skip
    project.run(*DETECT, "report=base.json")
    monkeypatch.setenv("MANNERS", "0" * 99)
    result = project.run(*GATE)
    assert (result.ret, "does worse in polite" in result.text) == (1, True)

    # A drop of 1 / 3 at 6 replicates is undecided, also if the test without the hook runs first.
    monkeypatch.setenv("MANNERS", "100")
    project.turns()
    assert project.run(*GATE, "test_user.py", "a").ret == 0
    assert project.turns() > 6 * 10


UNEVEN = """
    def uneven(turn):
        # In about every other conversation, it also calls a tool that it does not need.
        if turn.state.setdefault("wasteful", turn.seed % 2):
            turn.call("c" if turn.state.get("last") != "c" else "b")
        turn.add_usage(cost=0)
        return follow(turn, turn.state)
"""


def test_a_later_tests_metrics_get_the_waves_that_they_need(project):
    tests = "".join(
        f"\n    def test_{name}(setshift): setshift.shift(gate='{name}', share='one')"
        for name in ("finds", "settles")
    )
    project.tests(UNEVEN + tests)
    options = ("agent=test_user:uneven", "schedule=probe", "detect=0.5")
    sizes = []
    for order in (["finds", "settles"], ["settles", "finds"], ["finds"]):
        project.run(*options, *(f"test_user.py::test_{name}" for name in order))
        sizes.append(project.report()["studies"][0]["replicates"])
    # `finds` never varies, so 12 replicates do for it.
    assert sizes[0] == sizes[1] > sizes[2] == 12


def test_a_baseline_whose_results_differ_in_size_gives_a_verdict(project, monkeypatch):
    project.tests(SUITE, mark="schedule=Schedule(['ABA', 'ABC'], turns=2)")
    project.run(*DETECT, "report=base.json")
    uneven = project.report("base.json")
    uneven["studies"][0]["pooled"] = {}
    for score in uneven["results"][1]["metrics"].values():
        score["values"] *= 2
        score["weights"] *= 2
    project.write("base.json", json.dumps(uneven))
    monkeypatch.setenv("MOOD", "bans")
    result = project.run(*GATE)
    assert (result.ret, "regressed: on tiny at ABA" in result.text) == (1, True)


def test_a_baseline_that_is_too_small_is_warned_of_when_it_is_made_and_used(project):
    warning = "a baseline for --setshift-detect=0.5 needs at least 12 replicates. With 4,"
    assert warning not in project.run(*GATE).text
    assert warning in project.run(*DETECT, "replicates=4", "report=base.json").text
    assert warning in project.run(*GATE).text


def test_an_undecided_score_blames_the_replicates_of_a_small_baseline(project):
    project.run(*DETECT, "replicates=4", "report=base.json")
    # 1.8 * sqrt(2) / 4 is 0.64, which does not rule out 0.5.
    text = project.run(*GATE).text
    assert "the baseline has only 4 replicates, and play stops there" in text
    assert "smaller --setshift-detect" not in text


def test_a_pass_on_reused_turns_says_so(project):
    text = project.run(*GATE, "resume=last").text
    assert "passed; 0 regressions in 4 gated scores; " in text
    assert "segments reused from an earlier run" in text
    assert "going by turns that an earlier run played" in text


@pytest.mark.parametrize("moods", [("same", "bans"), ("bans", "same")])
def test_tests_that_now_share_their_play_are_compared_with_each_earlier_play(
    project, monkeypatch, moods
):
    agent = SUITE.partition("    def test_it")[0]
    fixtures = "".join(
        f"    @pytest.fixture\n    def {mood}(monkeypatch): monkeypatch.setenv('MOOD', {mood!r})\n"
        for mood in moods
    )
    tests = "    def test_one(shift_tree, {}): ...\n    def test_two(shift_tree, {}): ..."
    project.tests(agent + fixtures + tests.format(*moods))
    project.run(*DETECT, "report=base.json")
    monkeypatch.setenv("MOOD", "bans")
    project.tests(agent + tests.format("", ""))
    result = project.run(*GATE)
    assert (result.ret, "1 regression in 8 gated scores" in result.text) == (1, True)
