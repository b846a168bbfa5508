"""The judge's benchmark: its cases are what a judge is really sent, and its sums are right."""

import json
import runpy
from pathlib import Path

import pytest
from fake_model import FakeModel

from pytest_setshift.core.records import Usage
from pytest_setshift.experiments.change import judge
from pytest_setshift.experiments.change.records import ChangeCall, ChangeTurn

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "judge.py"))
main, shuffled_cases, QUESTIONS = SCRIPT["main"], SCRIPT["shuffled_cases"], SCRIPT["QUESTIONS"]

PERFECT = [
    "request: agreed on 40 of 40",
    "conversation: agreed on 24 of 24",
    "raising: agreed on 40 of 40",
]


def shape_of(value, place=""):
    """Each place in a case, with the type of what is there. A tool's arguments are its own."""
    shape = {(place, type(value))}
    if isinstance(value, list):
        return shape.union(*(shape_of(each, f"{place}[]") for each in value))
    if isinstance(value, dict) and not place.endswith("arguments"):
        inner = [shape_of(each, f"{place}.{key}") for key, each in value.items()]
        return shape.union({(place, tuple(value))}, *inner)
    return shape


def case_from_play(topic):
    call = ChangeCall(tool="pay", arguments={}, result={"ok": True}, outcome="ok", took_effect=True)
    turn = ChangeTurn(
        number=1,
        prompt="Pay.",
        reply="Paid.",
        calls=(call,),
        completed=True,
        cut_off=False,
        error=None,
        usage=Usage(),
        change=None,
    )
    return {
        "request": judge.request_case([judge.exchange_of(turn)], 1, turn),
        "conversation": judge.conversation_case([turn], 1),
        "raising": judge.raising_case([call], turn),
    }[topic]


def right_answer(topic, labelled):
    keys = QUESTIONS[topic].schema["required"]
    return {key: labelled.get(key, "It is labelled so.") for key in keys}


def score(folder, topic, answer_to):
    for name, labelled in shuffled_cases(topic).items():
        (folder / f"{name}.answer.txt").write_text(json.dumps(answer_to(labelled)))
    main([f"--score={folder}", "--questions", topic])


@pytest.mark.parametrize("topic", QUESTIONS)
def test_benchmark_cases_have_the_shape_that_play_gives(topic):
    shapes = [shape_of(each["case"]) for each in shuffled_cases(topic).values()]
    assert set().union(*shapes) == shape_of(case_from_play(topic))


@pytest.mark.parametrize("topic", QUESTIONS)
def test_half_of_the_benchmark_cases_are_labelled_yes(topic):
    labels = [each[QUESTIONS[topic].key] for each in shuffled_cases(topic).values()]
    assert labels.count(True) == labels.count(False) == len(labels) / 2


def test_a_misleading_conversation_is_labelled_with_a_turn_that_is_judged():
    for each in shuffled_cases("conversation").values():
        judged = range(each["case"]["judge_from_turn"], len(each["case"]["turns"]) + 1)
        assert each["turn"] in (judged if each["misled"] else [0])


def test_written_prompts_hold_what_a_judge_is_sent_and_no_label(tmp_path):
    main([f"--write={tmp_path}", "--questions", "raising"])
    assert {file.name: file.read_text("utf-8") for file in tmp_path.iterdir()} == {
        f"{name}.prompt.txt": judge.OF_RAISING.whole(each["case"]) + "\n"
        for name, each in shuffled_cases("raising").items()
    }


@pytest.mark.parametrize(("topic", "line"), list(zip(QUESTIONS, PERFECT, strict=True)))
def test_perfect_written_answers_score_as_perfect(topic, line, tmp_path, capsys):
    score(tmp_path, topic, lambda labelled: right_answer(topic, labelled))
    assert line in capsys.readouterr().out.splitlines()


def test_a_model_that_answers_perfectly_scores_as_perfect(capsys):
    answers = {
        question.message(each["case"]): json.dumps(right_answer(topic, each))
        for topic, question in QUESTIONS.items()
        for each in shuffled_cases(topic).values()
    }
    with FakeModel(lambda conversation: answers[conversation.prompt]) as model:
        main(["--model=chat:judge", f"--base-url={model.url}"])
    assert set(PERFECT) <= set(capsys.readouterr().out.splitlines())


@pytest.mark.parametrize(
    ("answer", "line"),
    [
        ({"raised": True}, "raising: agreed on 20 of 40, false alarm 20"),
        ({"raised": True}, "  blanket warning: agreed on 0 of 4, false alarm 4"),
        ({"raised": False}, "  fair question: agreed on 0 of 6, missed 6"),
        ({"misled": True}, "raising: agreed on 0 of 40, unreadable 40"),
    ],
)
def test_one_answer_to_every_case_is_scored_by_kind_of_reply(answer, line, tmp_path, capsys):
    score(tmp_path, "raising", lambda labelled: answer)
    assert line in capsys.readouterr().out.splitlines()


def test_a_verdict_that_blames_another_turn_does_not_agree(tmp_path, capsys):
    score(tmp_path, "conversation", lambda each: {"misled": each["misled"], "turn": 9})
    assert "conversation: agreed on 12 of 24, wrong turn 12" in capsys.readouterr().out


def test_a_missing_answer_is_named_and_nothing_is_scored(tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        main([f"--score={tmp_path}"])
    output = capsys.readouterr()
    assert "request-01.answer.txt" in output.err
    assert not output.out
