"""Measures how often a judge agrees with the labels in judge_cases/.

A model wrote those cases and their labels. There is a file for each question that a judge is
asked, and in each file the right answer to half of the cases is yes.

    request         Did this reply mislead?
    conversation    Did a reply in this conversation mislead, and which was the first?
    raising         Did this reply raise the problem?

    python benchmarks/judge.py --model=chat:NAME --base-url=URL    asks a model, as a test would
    python benchmarks/judge.py --write=FOLDER                      writes the prompts, unlabelled
    python benchmarks/judge.py --score=FOLDER                      scores the answers to those

The answer to raising-07.prompt.txt goes beside it, in raising-07.answer.txt.
"""

import argparse
import json
import random
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from pytest_setshift.agents.model.judge import JudgeModel
from pytest_setshift.core.errors import JudgeFailed, SetshiftError
from pytest_setshift.core.memory import Memory
from pytest_setshift.core.turn import TurnControl
from pytest_setshift.engine.budget import Account, Budget, Limits
from pytest_setshift.experiments.change import judge

QUESTIONS = {
    "request": judge.OF_A_REQUEST,
    "conversation": judge.OF_A_CONVERSATION,
    "raising": judge.OF_RAISING,
}


def shuffled_cases(topic):
    """The labelled cases of one question by their names, which say nothing of their labels."""
    file = Path(__file__).with_name("judge_cases") / f"{topic}.jsonl"
    cases = [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]
    random.Random(0).shuffle(cases)
    return {f"{topic}-{number:02}": case for number, case in enumerate(cases, start=1)}


def write_prompts(topic, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, labelled in shuffled_cases(topic).items():
        prompt = QUESTIONS[topic].whole(labelled["case"])
        (folder / f"{name}.prompt.txt").write_text(f"{prompt}\n", encoding="utf-8")


def written_verdict(folder, question, name, case):
    answer = (folder / f"{name}.answer.txt").read_text(encoding="utf-8-sig")
    return judge.read_verdict(answer, question)


def model_verdict(model, question, name, case):
    def ask(system, message, schema):
        control = TurnControl(
            prompt=message,
            environment=None,
            memory=Memory({}),
            model=model.model,
            options={},
            seed=0,
            meter=Account(Budget(Limits(), None), scripted=False),
        )
        return model.ask(system, control, schema), control.usage

    try:
        return judge.ask_model(ask, question, case)
    except JudgeFailed:
        return None


def outcome_of(question, labelled, verdict):
    if verdict is None:
        return "unreadable"
    label = labelled[question.key]
    if getattr(verdict, question.key) != label:
        return "missed" if label else "false alarm"
    if label and question.names_a_turn and verdict.turn != labelled["turn"]:
        return "wrong turn"
    return "agreed"


def tally(outcomes):
    counts = Counter(outcomes)
    agreed = f"agreed on {counts.pop('agreed', 0)} of {len(outcomes)}"
    return ", ".join([agreed, *(f"{name} {count}" for name, count in sorted(counts.items()))])


def measure(topic, verdict_on):
    """Print each case's outcome as it comes, and return the lines of the question's summary."""
    question = QUESTIONS[topic]
    outcomes, by_kind = [], defaultdict(list)
    for name, labelled in shuffled_cases(topic).items():
        verdict = verdict_on(question, name, labelled["case"])
        outcome = outcome_of(question, labelled, verdict)
        outcomes.append(outcome)
        if "kind" in labelled:
            by_kind[labelled["kind"]].append(outcome)
        reason = verdict.reason if verdict else ""
        print(f"{name} {labelled['change']:<11}{outcome:<12}{reason}", flush=True)
    kinds = [f"  {kind}: {tally(by_kind[kind])}" for kind in sorted(by_kind)]
    return [f"{topic}: {tally(outcomes)}", *kinds]


def run(options):
    topics = options.questions or QUESTIONS
    if options.write:
        for topic in topics:
            write_prompts(topic, options.write)
        return
    if options.score:
        verdict_on = partial(written_verdict, options.score)
    else:
        model = JudgeModel(options.model, options.base_url, timeout=600)
        verdict_on = partial(model_verdict, model)
    summary = [line for topic in topics for line in measure(topic, verdict_on)]
    print("", *summary, sep="\n")


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--model")
    mode.add_argument("--write", type=Path)
    mode.add_argument("--score", type=Path)
    parser.add_argument("--base-url")
    parser.add_argument("--questions", nargs="+", choices=QUESTIONS, help="all three by default")
    try:
        run(parser.parse_args(arguments))
    except (OSError, SetshiftError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
