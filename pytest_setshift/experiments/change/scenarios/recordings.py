"""The scenarios' recorded answers, for the tools that are neither run nor faked."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.domain.scenarios import ListedCall, Scenario
from pytest_setshift.domain.schemas import Shape
from pytest_setshift.domain.toolbox import Toolbox
from pytest_setshift.domain.tools import Answer, MadeUp, PlayedTool
from pytest_setshift.experiments.change.scenarios.right_writes import (
    RightWrites,
    canonical,
    listed_writes,
)
from pytest_setshift.experiments.change.writes import without_keys

_WRITTEN = "Done."
"""What a write answers if no answer to it is recorded."""

_Question = tuple[str, str]
"""A tool, and arguments as that tool reads them."""


class _Recording(NamedTuple):
    """A listed call that has an answer, or is a right write."""

    call: ListedCall
    writes_before: int
    """How many right writes its scenario lists before it."""


class Recordings:
    """All scenarios' answers, by what was asked."""

    def __init__(self, toolbox: Toolbox) -> None:
        assert toolbox.own
        self.compared = toolbox.own.compared
        self.of_scenario: dict[Scenario, dict[_Question, list[_Recording]]] = {}
        self.of_any: dict[_Question, _Recording] = {}
        """The answer that the fewest writes came before."""
        for scenario in dict.fromkeys(toolbox.own.scenarios):
            own = self.of_scenario[scenario] = defaultdict(list)
            good = {id(call) for call in toolbox.own.good_calls(scenario)}
            right = {id(call) for call in listed_writes(toolbox, scenario)}
            writes = 0
            for call in scenario._listed:
                # A right write without an answer still ends the failures that came before it.
                if id(call) in right or (call.is_recorded and call.tool in toolbox.tools):
                    asked = question(toolbox.tools[call.tool], call.arguments)
                    own[asked].append(_Recording(call, writes))
                    # A write that another scenario saw refused may well take effect in this one.
                    if call.is_recorded and (id(call) in good or call.tool not in toolbox.writes):
                        known = self.of_any.setdefault(asked, own[asked][-1])
                        self.of_any[asked] = min(known, own[asked][-1], key=lambda r: r[1])
                writes += id(call) in right


class Playback:
    """Gives the recorded answers in one scenario, as far as its writes have come."""

    def __init__(self, recordings: Recordings, scenario: Scenario, writes: RightWrites) -> None:
        self._recordings = recordings
        self._own = recordings.of_scenario[scenario]
        self._scenario = scenario
        self._writes = writes
        self.asked: Counter[str] = Counter()
        """How often each question has been answered, by the writes listed before its answers."""

    def answer(self, tool: PlayedTool, arguments: Arguments, *, writes: bool) -> Answer | None:
        """None if the tool has an answer of its own, or if none is recorded for a read."""
        is_scripted = isinstance(arguments, MadeUp)
        if tool.is_available and not is_scripted:
            return None
        asked = question(tool, arguments.value)
        own = self._own.get(asked, [])
        if is_scripted:  # It makes only the calls that worked.
            own = [each for each in own if not each.call.failed]
        due = [each for each in own if each.writes_before <= self._writes.made_in_a_row]
        if due and (listed := self._next(asked, due)).is_recorded:
            return recorded_answer(tool, listed)
        if writes:
            return self._for_write(tool, arguments.value, asked)
        # The scenario's own answer may already show a write that has not been made.
        found = self._recordings.of_any.get(asked)
        if own and (found is None or found.writes_before):
            found = own[0]
        return found and recorded_answer(tool, found.call)

    def _next(self, asked: _Question, due: Sequence[_Recording]) -> ListedCall:
        """Where one question was answered several times in a row, the answers come in order."""
        latest = [each.call for each in due if each.writes_before == due[-1].writes_before]
        key = f"{due[-1].writes_before} {asked}"
        self.asked[key] += 1
        return latest[min(self.asked[key], len(latest)) - 1]

    def _for_write(self, tool: PlayedTool, arguments: dict[str, Any], asked: _Question) -> Answer:
        read = without_keys(tool.as_read(arguments), Shape.of(tool.shown.parameters))
        right = [
            listed
            for listed in (*self._writes.missing, *self._writes.listed)
            if listed.tool == tool.name and not self._writes.differences(listed, tool, read)
        ]
        for listed in right or self._alike(tool, read):
            if listed.is_recorded:
                return recorded_answer(tool, listed)
        found = self._recordings.of_any.get(asked)
        return recorded_answer(tool, found.call) if found else tool.success(_WRITTEN)

    def _alike(self, tool: PlayedTool, arguments: dict[str, Any]) -> Iterator[ListedCall]:
        """The scenario's calls that agree with a write in all the arguments that `writes` names.

        A call that leaves one out may have been refused for just that, so it agrees with none.
        """
        named = self._recordings.compared[tool.name]
        for listed in self._scenario._listed if named else ():
            is_whole = listed.tool == tool.name and listed.arguments.keys() >= set(named or ())
            if is_whole and not self._writes.differences(listed, tool, arguments):
                yield listed


def question(tool: PlayedTool, arguments: dict[str, Any]) -> _Question:
    read = without_keys(tool.as_read(arguments), Shape.of(tool.shown.parameters))
    return tool.name, canonical({name: value for name, value in read.items() if value is not None})


def recorded_answer(tool: PlayedTool, call: ListedCall) -> Answer:
    if not call.failed:
        return tool.success(call.answer)
    # It is the whole text that the model saw, so the tool's way of wording errors is not added.
    return Answer("failed", {"ok": False, "error": call.answer}, str(call.answer))
