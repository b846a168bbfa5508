"""Puts the spans of one trace together, whichever container they came in.

The messages are in the spans of the model's requests. A tool's span adds what those lack: that the
call failed, or the answer to the last call. What happens inside a tool, such as the conversation of
an agent that is used as one, is not the user's conversation, and is passed over.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pytest_setshift.logs.messages import (
    Event,
    LoggedCall,
    LoggedText,
    ToolResult,
    Transcript,
    Unread,
    calls_with_results,
    is_text_of,
    why_unreadable,
)


@dataclass
class ToolRun:
    """What a tool's span says of its call. All but the name may be missing."""

    tool: str
    call_id: str | None
    arguments: Any
    result: Any
    error: str | None
    """None unless the call failed."""


@dataclass
class Span:
    trace_id: str
    id: str
    parent_id: str | None
    start: str
    """A whole number or an ISO time."""
    kind: Literal["model", "tool", "other"] = "other"
    transcript: Transcript | None = None
    run: ToolRun | None = None
    lacks: str | None = None
    """Why it has no messages, where it might have had."""


def transcripts_of(spans: Iterable[Span]) -> Iterator[Transcript]:
    """A transcript for each request in a trace, or one that says why there is none."""
    outer = sorted(_outside_tools(spans), key=lambda span: span.start.zfill(40))
    runs = [span.run for span in outer if span.run]
    # An agent's span shows less than its requests do, so it counts only where they show nothing.
    transcripts = [span.transcript for span in outer if span.transcript and span.kind == "model"]
    transcripts = transcripts or [span.transcript for span in outer if span.transcript]
    if not transcripts:
        if reasons := [span.lacks for span in outer if span.lacks]:
            yield Transcript([Unread(max(reasons, key=len))])
        return
    transcripts = _with_continuations_joined(transcripts)
    # Beside a request that cannot be read, the others may be only pieces of the conversation.
    for transcript in reversed(transcripts):
        if reason := why_unreadable(transcript.events):
            yield Transcript([*transcript.events, Unread(reason)])
            return
    if unpaired := _add_runs(transcripts, runs):
        yield _with_calls_from_spans(transcripts, unpaired)
    else:
        yield from transcripts


def _outside_tools(spans: Iterable[Span]) -> Iterator[Span]:
    # Langfuse's download has each span twice, and only the later one has its content.
    by_id = {span.id: span for span in spans}
    children: dict[str | None, list[Span]] = {}
    for span in by_id.values():
        children.setdefault(span.parent_id if span.parent_id in by_id else None, []).append(span)
    waiting = list(children.get(None, []))
    while waiting:
        span = waiting.pop()
        yield span
        if span.kind != "tool":
            waiting += children.get(span.id, [])


def _with_continuations_joined(transcripts: list[Transcript]) -> list[Transcript]:
    """Where the provider keeps the history, a request has only the answers to the last calls."""
    joined: list[Transcript] = []
    for transcript in transcripts:
        news = [event for event in transcript.events if not is_text_of(event, "system")]
        if joined and news and isinstance(news[0], ToolResult):
            joined[-1].events += news
        else:
            joined.append(transcript)
    return joined


def _add_runs(transcripts: list[Transcript], runs: list[ToolRun]) -> list[ToolRun]:
    """Adds what the tools' spans say to the calls. Returns the runs that no message shows."""
    paired: set[int] = set()
    # The later requests show more of the conversation, and repeat what the earlier ones show.
    for transcript in reversed(transcripts):
        if len(paired) < len(runs):
            paired |= _pair(transcript, runs)
    unpaired = [run for run in runs if id(run) not in paired]
    if not unpaired:
        return []
    # A handoff has a tool's span with nothing in it, under another name than its call's.
    shows_calls = any(calls_with_results(transcript.events) for transcript in transcripts)
    return [run for run in unpaired if run.arguments is not None or not shows_calls]


def _pair(transcript: Transcript, runs: list[ToolRun]) -> set[int]:
    """Pairs from the end, since the messages may go back to turns that are in other traces."""
    unused: dict[tuple[str, str | None], list[ToolRun]] = {}
    for each in runs:
        unused.setdefault((each.tool, each.call_id), []).append(each)
    paired = set()
    for call, result in reversed(calls_with_results(transcript.events)):
        candidates = unused.get((call.tool, call.id)) or unused.get((call.tool, None))
        if not candidates:
            continue
        alike = [n for n, each in enumerate(candidates) if each.arguments == call.arguments]
        run = candidates.pop(alike[-1] if alike else -1)
        paired.add(id(run))
        if result is None:
            transcript.events += _result_of(run, call.id)
        elif run.error is not None:
            result.failed = True
    return paired


def _with_calls_from_spans(transcripts: list[Transcript], runs: list[ToolRun]) -> Transcript:
    """For an agent that calls its tools from code, say, so that only their spans show the calls."""
    last = transcripts[-1]
    events = [event for transcript in transcripts for event in transcript.events]
    requests = {
        event.text for event in events if isinstance(event, LoggedText) and event.role == "user"
    }
    has_calls = any(isinstance(event, LoggedCall) for event in events)
    if has_calls or len(requests) != 1 or not all(isinstance(r.arguments, dict) for r in runs):
        reason = f"a span shows a call of {runs[0].tool} that cannot be placed among the messages"
        return Transcript([*last.events, Unread(reason)])
    calls: list[Event] = []
    for number, run in enumerate(runs):
        calls += [LoggedCall(str(number), run.tool, run.arguments), *_result_of(run, str(number))]
    return Transcript([*last.events, *calls, LoggedText("assistant", "")], last.tools)


def _result_of(run: ToolRun, call_id: str | None) -> list[ToolResult]:
    if run.error is not None:
        return [ToolResult(call_id, run.result or run.error, failed=True)]
    return [] if run.result is None else [ToolResult(call_id, run.result)]
