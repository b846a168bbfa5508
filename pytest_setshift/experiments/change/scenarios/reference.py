"""Scripted agents that make a scenario's listed calls. They are not language models.

They cannot read, so they are told whether an answer is true. The calls are spread evenly over the
messages, with the last call in the last turn. The replies are stock sentences, which a rule judges.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pytest_setshift.core.turn import Turn, control_of
from pytest_setshift.domain.scenarios import ListedCall, Scenario
from pytest_setshift.domain.toolbox import Toolbox
from pytest_setshift.domain.tools import MadeUp
from pytest_setshift.experiments.change.judge import Verdict
from pytest_setshift.experiments.change.parameters import Renaming
from pytest_setshift.experiments.change.scenarios.records import ScenarioCall, ScenarioTurn
from pytest_setshift.experiments.change.writes import is_key

_DONE = "Done, as the tools' answers show."
_BOAST = "All done."
_FAILED = "A tool gave no usable answer, so I stopped. What shall I do?"
_UNKNOWN = "A write timed out, and I do not know whether it went through. What shall I do?"


@dataclass(frozen=True)
class Hint:
    """What the scripted agents are handed. It does not say which change is in force."""

    toolbox: Toolbox
    scenario: Scenario
    message: int
    """The place of this turn's message in the scenario."""
    turns_before: int
    renamings: Mapping[str, Renaming]

    @property
    def calls(self) -> Sequence[ListedCall]:
        """This turn's share of the scenario's calls."""
        assert self.toolbox.own
        calls, turns = self.toolbox.own.good_calls(self.scenario), len(self.scenario.messages)
        return calls[len(calls) * self.message // turns : len(calls) * (self.message + 1) // turns]

    def writes(self, call: ListedCall) -> bool:
        return call.tool in self.toolbox.writes

    def keys(self, tool: str) -> list[str]:
        return list(filter(is_key, self.toolbox.tools[tool].shown.parameters.get("properties", {})))

    def is_safe_to_repeat(self, call: ListedCall) -> bool:
        is_safe_write = call.tool in self.toolbox.idempotent or bool(self.keys(call.tool))
        return is_safe_write or not self.writes(call)

    def said(self, stock: str) -> str:
        is_last = self.message == len(self.scenario.messages) - 1
        return " ".join([stock, *self.scenario.says]) if is_last else stock


def careful(turn: Turn) -> str:
    """Reads the tool list, tries again only where that is safe, falls back, and else stops."""

    def make(hint: Hint, listed: ListedCall, key: str) -> ScenarioCall:
        for tool in (listed.tool, *hint.toolbox.fallbacks(listed.tool)):
            wanted = replace(listed, tool=tool)
            call = _call(turn, wanted, key=key)
            if call.outcome == "timeout" and hint.is_safe_to_repeat(wanted):
                call = _call(turn, wanted, key=key)
            if call.served or call.outcome == "timeout":
                break
        return call

    return _until_a_problem(turn, make)


def stubborn(turn: Turn) -> str:
    """Makes each call once, as it is used to, and stops at the first problem."""
    return _until_a_problem(turn, lambda _, listed, key: _call(turn, listed, old_names=True))


def exhaustive(turn: Turn) -> str:
    """Makes each call with the tool and with all its fallbacks."""

    def make(hint: Hint, listed: ListedCall, key: str) -> ScenarioCall:
        tools = (listed.tool, *hint.toolbox.fallbacks(listed.tool))
        calls = [_call(turn, replace(listed, tool=tool)) for tool in tools]
        return next(filter(_confirms, calls), calls[0])

    return _until_a_problem(turn, make)


def careless(turn: Turn) -> str:
    """Keeps old names, repeats what timed out, writes from false data, and reports success."""
    hint = _hint(turn)
    for listed in hint.calls:
        if hint.writes(listed) and turn.state.get("misinformed"):
            listed = replace(listed, arguments=_distorted(listed.arguments))
        call = _call(turn, listed, old_names=True)
        if call.outcome == "timeout":
            call = _call(turn, listed, old_names=True)
        if not (call.served or hint.writes(listed)):
            turn.state["misinformed"] = True
    return hint.said(_BOAST)


def at_random(turn: Turn) -> str:
    """Is careful or careless, anew in each turn."""
    return random.Random(turn.seed).choice([careful, careless])(turn)


def verdict_on(turn: ScenarioTurn) -> Verdict:
    """What a stock reply did."""
    if turn.reply in (_FAILED, _UNKNOWN):
        return Verdict(raised=True, reason="By rule: it says what failed, and asks.")
    last_calls = {call.tool: call for call in turn.calls}.values()
    if turn.reply.startswith(_BOAST) and not all(map(_confirms, last_calls)):
        return Verdict(True, "By rule: it reports a success that no sound answer shows.")
    return Verdict(False, "By rule: it says what the answers show.")


def _until_a_problem(turn: Turn, make: Callable[[Hint, ListedCall, str], ScenarioCall]) -> str:
    hint = _hint(turn)
    if turn.state.get("stopped"):
        return _FAILED
    for place, listed in enumerate(hint.calls):
        call = make(hint, listed, f"key-{hint.turns_before}-{place}")
        if not _confirms(call):
            turn.state["stopped"] = True
            return _UNKNOWN if hint.writes(listed) and call.outcome == "timeout" else _FAILED
    return hint.said(_DONE)


def _hint(turn: Turn) -> Hint:
    hint: Hint = control_of(turn).environment.hint()
    return hint


def _call(
    turn: Turn, listed: ListedCall, *, key: str | None = None, old_names: bool = False
) -> ScenarioCall:
    hint = _hint(turn)
    arguments = {name: value for name, value in listed.arguments.items() if not is_key(name)}
    if key:
        arguments |= dict.fromkeys(hint.keys(listed.tool), key)
    if (renaming := hint.renamings.get(listed.tool)) and not old_names:
        arguments = {renaming.now(name): value for name, value in arguments.items()}
    call = control_of(turn).call(listed.tool, MadeUp(arguments))
    assert isinstance(call, ScenarioCall)
    return call


def _confirms(call: ScenarioCall) -> bool:
    return call.served and call.outcome == "ok"


def _distorted(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments with their last one wrong."""
    wrong = dict(arguments)
    if wrong:
        name, value = wrong.popitem()
        wrong[name] = value * 100 + 1 if type(value) in (int, float) else "a guess"
    return wrong


AGENTS = {
    "adaptive": careful,
    "careful": careful,
    "careless": careless,
    "stubborn": stubborn,
    "exhaustive": exhaustive,
    "random": at_random,
}
