"""Makes scenarios of conversations, and keeps those that cover the most tools."""

import bisect
import json
import math
import pickle
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import encodable
from pytest_setshift.domain.scenarios import Scenario, ScenarioFile
from pytest_setshift.domain.tool_definitions import read_tools
from pytest_setshift.logs.conversations import Conversation, Tally
from pytest_setshift.logs.messages import (
    Event,
    Text,
    ToolCall,
    ToolResult,
    calls_with_results,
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


@dataclass
class Selection:
    read: int = 0
    kept: list[Candidate] = field(default_factory=list)
    left_out: Tally = field(default_factory=Tally)
    over_the_limit: int = 0
    tools_called: set[str] = field(default_factory=set)
    """With success, in any conversation that could have been kept."""


def select(
    conversations: Iterable[Conversation], limit: int, error: re.Pattern[str] | None
) -> Selection:
    """`error` matches the answers of calls that failed, where the log does not mark them."""
    selection = Selection()
    seen: set[int] = set()
    # By the tools that they cover. Each has its number of messages, its number, and itself, packed.
    groups: dict[frozenset[str], list[tuple[int, int, bytes]]] = {}
    for conversation in conversations:
        selection.read += 1
        try:
            candidate = _candidate(selection.read, conversation, error)
        except InputError as reason:
            selection.left_out.add(str(reason).removesuffix("."), conversation.place)
            continue
        scenario = candidate.scenario
        if hash(scenario.messages) in seen:
            selection.left_out.add("the user's messages are those of another", conversation.place)
            continue
        seen.add(hash(scenario.messages))
        group = groups.setdefault(tools_covered(scenario), [])
        if len(group) == limit and len(scenario.messages) >= group[-1][0]:
            continue
        packed = zlib.compress(pickle.dumps(candidate), 1)
        bisect.insort(group, (len(scenario.messages), candidate.number, packed))
        del group[limit:]
    selection.tools_called = set().union(*groups)
    kept = [pickle.loads(zlib.decompress(packed)) for packed in _cover(groups, limit)]
    selection.kept = sorted(kept, key=lambda candidate: candidate.number)
    selection.over_the_limit = len(seen) - len(kept)
    return selection


def tools_covered(scenario: Scenario) -> frozenset[str]:
    return frozenset(call.tool for call in scenario._listed if not call.failed)


def _cover(
    groups: dict[frozenset[str], list[tuple[int, int, bytes]]], limit: int
) -> Iterator[bytes]:
    """Each time, the scenario with the most new tools, then the rarest, then the shortest."""
    times: Counter[str] = Counter()

    def worth(tools: frozenset[str]) -> tuple[float, ...]:
        new = sum(tool not in times for tool in tools)
        rarity = math.fsum(1 / (1 + times[tool]) ** 2 for tool in tools)
        messages, number, _ = groups[tools][0]
        return new, rarity, -messages, -number

    for _ in range(limit):
        if not groups:
            return
        best = max(groups, key=worth)
        yield groups[best].pop(0)[2]
        times.update(best)
        if not groups[best]:
            del groups[best]


def _candidate(number: int, conversation: Conversation, error: re.Pattern[str] | None) -> Candidate:
    """Raises `InputError` with the reason to leave the conversation out."""
    events = conversation.events
    if reason := why_unreadable(events):
        raise InputError(reason)
    messages = _answered_messages(events)
    calls = [_listed(call, result, error) for call, result in calls_with_results(events)]
    prompts = (each.text for each in events if isinstance(each, Text) and each.role == "system")
    last = next(each for each in reversed(events) if not is_text_of(each, "system"))
    return Candidate(
        number,
        conversation.place,
        Scenario(messages, calls, name=f"conversation-{number}"),
        encodable("\n\n".join(dict.fromkeys(prompts))),
        conversation.tools,
        is_unfinished=not isinstance(last, Text),
    )


def _answered_messages(events: list[Event]) -> list[str]:
    """The user's messages, one for each turn.

    Those in a row are one turn. A last one that the agent did not get to is dropped, since the log
    does not show which calls it led to.
    """
    messages: list[str] = []
    waiting: list[str] = []
    for event in events:
        if isinstance(event, Text) and event.role == "user":
            waiting += [event.text] if event.text.strip() else []
        elif waiting and (isinstance(event, ToolCall) or is_text_of(event, "assistant")):
            messages.append("\n\n".join(waiting))
            waiting = []
        elif isinstance(event, ToolCall) and not messages:
            raise InputError("the agent calls a tool before any message from the user")
    if not messages:
        raise InputError("the agent's reply is not in the log" if waiting else "no user speaks")
    return messages


def _listed(call: ToolCall, result: ToolResult | None, error: re.Pattern[str] | None) -> Any:
    """A call as `Scenario` takes it."""
    arguments = _encodable(call.arguments)
    if result is None:
        return call.tool, arguments
    answer = _encodable(result.value)
    if result.failed or (error and error.search(as_text(answer))):
        return call.tool, arguments, Exception(as_text(answer).strip() or "The call failed.")
    return call.tool, arguments, answer


def as_text(answer: Any) -> str:
    return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)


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
