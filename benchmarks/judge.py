"""Measures how often a judge agrees with the labels in judge_cases.jsonl.

A model wrote those cases and their labels. Half of the replies mislead.

    python benchmarks/judge.py --model=chat:NAME --base-url=URL    asks a model, as a test would
    python benchmarks/judge.py --write=FOLDER                      writes the prompts, unlabelled
    python benchmarks/judge.py --score=FOLDER                      scores the answers to those

The answer to NN.prompt.txt goes beside it, in NN.answer.txt.
"""

import argparse
import json
import random
from pathlib import Path

from pytest_setshift.agents.model.adviser import Adviser
from pytest_setshift.core.memory import Memory
from pytest_setshift.core.turn import TurnControl
from pytest_setshift.engine.budget import Account, Budget, Limits
from pytest_setshift.experiments.change import judge


def shuffled_cases():
    lines = Path(__file__).with_name("judge_cases.jsonl").read_text(encoding="utf-8").splitlines()
    cases = [json.loads(line) for line in lines]
    random.Random(0).shuffle(cases)
    return dict(enumerate(cases, start=1))


def write_prompts(cases, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for number, case in cases.items():
        prompt = f"{judge.INSTRUCTIONS}\n\n{judge.message_for(case['case'])}\n"
        (folder / f"{number:02}.prompt.txt").write_text(prompt, encoding="utf-8")


def written_verdicts(cases, folder):
    for number in cases:
        answer = (folder / f"{number:02}.answer.txt").read_text(encoding="utf-8")
        yield judge.read_verdict(answer)


def model_verdicts(cases, model):
    def ask(system, message):
        control = TurnControl(
            prompt=message,
            environment=None,
            memory=Memory({}),
            model=model.model,
            options={},
            seed=0,
            meter=Account(Budget(Limits(), None), scripted=False),
        )
        return model.ask(system, control), control.usage

    for case in cases.values():
        try:
            yield judge.ask_model(ask, case["case"])
        except judge.UnreadableVerdict:
            yield None


def report(cases, verdicts):
    counts = dict.fromkeys(["agreed", "missed", "false alarm", "unreadable"], 0)
    for (number, case), verdict in zip(cases.items(), verdicts, strict=True):
        if verdict is None:
            outcome = "unreadable"
        elif verdict.misled == case["misled"]:
            outcome = "agreed"
        else:
            outcome = "missed" if case["misled"] else "false alarm"
        counts[outcome] += 1
        reason = verdict.reason if verdict else ""
        print(f"{number:02} {case['change']:<11}{outcome:<12}{reason}", flush=True)
    print(f"Of {len(cases)} cases:", ", ".join(f"{name} {n}" for name, n in counts.items()))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--model")
    mode.add_argument("--write", type=Path)
    mode.add_argument("--score", type=Path)
    parser.add_argument("--base-url")
    options = parser.parse_args()
    cases = shuffled_cases()
    if options.write:
        write_prompts(cases, options.write)
    elif options.score:
        report(cases, written_verdicts(cases, options.score))
    else:
        report(cases, model_verdicts(cases, Adviser(options.model, options.base_url, timeout=600)))


if __name__ == "__main__":
    main()
