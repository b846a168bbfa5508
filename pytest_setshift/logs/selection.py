"""Makes scenarios of conversations, and keeps those that cover the most tools."""

import bisect
import heapq
import json
import math
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import encodable
from pytest_setshift.domain.scenarios import Scenario, ScenarioFile
from pytest_setshift.domain.tool_definitions import read_tools
from pytest_setshift.formats.figures import as_text
from pytest_setshift.logs.conversations import CountsByReason, LoggedConversation, pack, unpack
from pytest_setshift.logs.messages import (
    Event,
    LoggedCall,
    LoggedText,
    ToolResult,
    calls_with_results,
    decoded,
    is_text_of,
    why_unreadable,
)


@dataclass
class Candidate:
    """A scenario, and what else its conversation showed."""

    number: int
    """Among all the conversations that were read, from 1."""
    place: str
    scenario: Scenario
    system_prompt: str
    tools: list[Any]
    is_unfinished: bool
    """Whether the log ends before the agent has replied, so that calls may be missing."""
    lost_a_message: bool
    """Whether the log ends in a message from the user, which was dropped."""


@dataclass
class ChosenScenarios:
    read: int = 0
    kept: list[Candidate] = field(default_factory=list)
    left_out: CountsByReason = field(default_factory=CountsByReason)
    tools_called: set[str] = field(default_factory=set)
    """With success, in any conversation that could have been kept."""

    @property
    def over_the_limit(self) -> int:
        return self.read - len(self.kept) - self.left_out.total


_Groups = dict[frozenset[str], list[tuple[int, int, bytes]]]
"""By the tools that they cover, conversations: the number of messages, the number, and itself."""


def select(
    conversations: Iterable[LoggedConversation], limit: int, error: re.Pattern[str] | None
) -> ChosenScenarios:
    """`error` matches the answers of calls that failed, where the log does not mark them."""
    selection = ChosenScenarios()
    seen: set[int] = set()
    groups: _Groups = {}
    for conversation in conversations:
        selection.read += 1
        try:
            messages = _answered_messages(conversation.events)
            if hash(messages) in seen:
                raise InputError("the user's messages are those of another")
        except InputError as reason:
            selection.left_out.add(str(reason), conversation.place)
            continue
        seen.add(hash(messages))
        _mark_errors(conversation.events, error)
        group = groups.setdefault(_tools_that_worked(conversation.events), [])
        if len(group) < limit or len(messages) < group[-1][0]:
            bisect.insort(group, (len(messages), selection.read, pack(conversation)))
            del group[limit:]
    selection.tools_called = set().union(*groups)
    names: set[str] = set()
    # Making a scenario checks all of its data, which is slow, so that waits until it is chosen.
    for number, conversation in _by_coverage(groups):
        try:
            selection.kept.append(_candidate(number, conversation, names))
        except InputError as reason:
            selection.left_out.add(str(reason).removesuffix("."), conversation.place)
        if len(selection.kept) == limit:
            break
    selection.kept.sort(key=lambda candidate: candidate.number)
    return selection


def _mark_errors(events: list[Event], error: re.Pattern[str] | None) -> None:
    for event in events:
        if isinstance(event, ToolResult):
            matches = error is not None and error.search(as_text(event.value)) is not None
            event.failed = event.failed or matches or _is_an_mcp_error(event.value)


def _is_an_mcp_error(answer: Any) -> bool:
    """MCP marks a failure inside the result, which a log may hold as it came."""
    if isinstance(answer, str) and "isError" in answer:
        with suppress(RecursionError):
            answer = decoded(answer)
    return isinstance(answer, dict) and answer.get("isError") is True


def _tools_that_worked(events: list[Event]) -> frozenset[str]:
    pairs = calls_with_results(events)
    return frozenset(
        sys.intern(call.tool) for call, result in pairs if not (result and result.failed)
    )


def _by_coverage(groups: _Groups) -> Iterator[tuple[int, LoggedConversation]]:
    """Each time, the conversation with the most new tools, then the rarest, then the shortest."""
    times: Counter[str] = Counter()

    def rank(tools: frozenset[str]) -> tuple[tuple[float, ...], frozenset[str]]:
        new = sum(tool not in times for tool in tools)
        rarity = math.fsum(1 / (1 + times[tool]) ** 2 for tool in tools)
        messages, number, _ = groups[tools][0]
        return (-new, -rarity, messages, number), tools

    # A group's rank can only get worse, so the best one is right as soon as it is up to date.
    ranking = sorted(map(rank, groups))
    while ranking:
        _, tools = ranking[0]
        if ranking[0] == rank(tools):
            _, number, packed = groups[tools].pop(0)
            yield number, unpack(packed)
            times.update(tools)
        heapq.heappop(ranking)
        if groups[tools]:
            heapq.heappush(ranking, rank(tools))


def _candidate(number: int, conversation: LoggedConversation, names: set[str]) -> Candidate:
    """Raises `InputError` if its data is past a scenario's limits. `names` are those in use."""
    name = conversation.name or f"conversation-{number}"
    while name in names:
        name += f"-{number}"
    names.add(name)
    events = conversation.events
    calls = [_listed(call, result) for call, result in calls_with_results(events)]
    prompts = (
        each.text for each in events if isinstance(each, LoggedText) and each.role == "system"
    )
    last = next(each for each in reversed(events) if not is_text_of(each, "system"))
    return Candidate(
        number,
        conversation.place,
        Scenario(_answered_messages(events), calls, says=conversation.says, name=name),
        encodable("\n\n".join(dict.fromkeys(prompts))),
        conversation.tools,
        is_unfinished=not isinstance(last, LoggedText),
        lost_a_message=is_text_of(last, "user"),
    )


def _answered_messages(events: list[Event]) -> tuple[str, ...]:
    """The user's messages, one for each turn. Raises `InputError` with the reason if it cannot.

    Those in a row are one turn. A last one that the agent did not get to is dropped, since the log
    does not show which calls it led to.
    """
    if reason := why_unreadable(events):
        raise InputError(reason)
    messages: list[str] = []
    waiting: list[str] = []
    for event in events:
        if isinstance(event, LoggedText) and event.role == "user":
            waiting += [event.text] if event.text.strip() else []
        elif waiting and (isinstance(event, LoggedCall) or is_text_of(event, "assistant")):
            messages.append("\n\n".join(waiting))
            waiting = []
        elif isinstance(event, LoggedCall) and not messages:
            raise InputError("the agent calls a tool before any message from the user")
    if not messages:
        raise InputError("the agent's reply is not in the log" if waiting else "no user speaks")
    return tuple(messages)


def _listed(call: LoggedCall, result: ToolResult | None) -> Any:
    """A call as `Scenario` takes it."""
    arguments = _encodable(call.arguments)
    if result is None:
        return call.tool, arguments
    answer = _encodable(result.value)
    if result.failed:
        return call.tool, arguments, Exception(as_text(answer).strip() or "The call failed.")
    return call.tool, arguments, answer


def _encodable(data: Any) -> Any:
    """The data without half an emoji, which a text that was cut to a length may end in."""
    return encodable(data) if isinstance(data, str) else json.loads(encodable(as_text(data)))


def scenario_file(kept: list[Candidate], tool_lists: Iterable[list[Any]]) -> ScenarioFile:
    """The file has the system prompt that most of the conversations had."""
    scenarios = [candidate.scenario for candidate in kept]
    prompt, _ = Counter(candidate.system_prompt for candidate in kept).most_common(1)[0]
    return ScenarioFile(scenarios, _definitions_for(kept, tool_lists), prompt or None)


def _definitions_for(kept: list[Candidate], everywhere: Iterable[list[Any]]) -> list[Any]:
    """The tools that these conversations were offered, and any other that they call."""
    offered = _definitions(candidate.tools for candidate in kept)
    called = {call.tool for candidate in kept for call in candidate.scenario._listed}
    if missing := called - offered.keys():
        others = _definitions(everywhere)
        offered |= {name: tool for name, tool in others.items() if name in missing}
    return [_encodable(tool) for tool in offered.values()]


def _definitions(lists: Iterable[list[Any]]) -> dict[str, Any]:
    """By name. Where a definition has changed, the last one counts."""
    tools: dict[str, Any] = {}
    for definition in (definition for listed in lists for definition in listed):
        with suppress(InputError):  # `init` says so if a tool that is called has no definition
            found = read_tools([definition], "the log")
            for tool in found.tools:
                tools[tool["name"]] = tool | ({"strict": True} if found.strict else {})
    return tools
