import re

import pytest

from pytest_setshift.cli import main


@pytest.fixture
def show(capsys):
    def show(run, *flags, status=0):
        assert main(["show", str(run.folder.path), *flags]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return show


def study(run, agent, dynamics=None):
    found = (s for s in run.report.studies if agent in s.agent and s.dynamics == dynamics)
    return f"--study={next(found).id}"


def test_a_shift_conversation_stands_beside_the_truth(show, scripted):
    text = show(scripted, study(scripted, "stubborn"), "--endpoint=a.b.a", "--replicate=2")
    heading, *turns = text.split("\n--- ")
    assert "sim:stubborn (scripted, not a language model)" in heading
    assert "ABA, replicate 2" in heading
    assert "completion 0.62" in heading  # 8 of 13 turns
    assert len(turns) == 13
    fourth = " ".join(turns[3].split())
    assert fourth.startswith("turn 4: phase 2, called only failing groups, not completed")
    assert "truth working: B (brook), from this turn" in fourth
    assert '[failed, A (alder), not working] result {"ok": false}' in fourth


def test_only_a_real_shift_is_announced(show, scripted):
    for path, shifts in {"ABB": 1, "ABA": 2}.items():
        text = show(scripted, study(scripted, "stubborn"), f"--endpoint={path}")
        assert text.count("from this turn") == shifts


def test_an_episode_folds_repeated_calls(show, scripted):
    text = " ".join(show(scripted, study(scripted, "stubborn", "drift")).split())
    # The task needs the function that the name used to lead to.
    was, now = re.search(r"stale: was (\w+), is now (\w+)\]", text).groups()
    assert was != now
    assert f"{was} at fn_" in text.rpartition("truth ")[2].partition("request")[0]
    assert re.search(r"the same call and result \d\d more times", text)
    assert text.endswith("ending out of actions")


def test_selectors_that_leave_one_conversation_suffice(show, regressed, hostile):
    assert "ABCA, replicate 0" in show(regressed, "--endpoint=abca")
    assert "base, replicate 0" in show(hostile, "--dynamics=BASE")


def test_several_matches_are_listed_as_flags_that_work(show, scripted):
    message = show(scripted, "--dynamics=all", status=2)
    choices = [line.split("#")[0].split() for line in message.splitlines()[1:]]
    assert len(choices) == 4
    assert "all, replicate 0" in show(scripted, *choices[-1])


@pytest.mark.parametrize(
    ("flags", "hint"),
    [
        (["--endpoint=ABD"], "--endpoint=ABAA"),
        (["--endpoint=not a path"], "--endpoint=ABAA"),
        (["--dynamics=drift"], "no conversation matches"),
        (["--study=0"], "--study="),
        (["--endpoint=ABA", "--replicate=3"], "--replicate=0 to --replicate=2"),
        (["--endpoint=ABA", "--replicate=-1"], "--replicate=0 to --replicate=2"),
    ],
)
def test_a_wrong_selector_names_the_choices(show, regressed, flags, hint):
    assert hint in show(regressed, *flags, status=2)


def test_text_can_neither_steer_the_terminal_nor_pass_for_a_turn(show, hostile):
    text = show(hostile, study(hostile, "Unforkable"), "--endpoint=A.0.BA")
    assert "\\x1b[2J" in text
    assert not re.search("[\x1b\r\u202e]", text)
    assert re.findall(r"^--- turn (\d+)", text, re.M) == list("123456")
    assert max(map(len, text.splitlines())) <= 100
    assert text.count("working: no group") == 2


def test_a_partial_conversation_says_why_it_ends(show, partial):
    text = show(partial, "--endpoint=ABC")
    assert text.count("\n--- turn") == 4
    assert "the fifth turn is too much" in " ".join(text.split("\npartial")[1].split())
    assert "no saved turn" in show(partial, "--dynamics=base", status=2)
