"""`setshift scenarios`: writes a scenario file from logs or from a run, and says what it did."""

import os
import re
import shlex
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.files import write_atomically
from pytest_setshift.core.text import counted, one_line
from pytest_setshift.domain.scenarios import (
    MAX_BYTES,
    ScenarioFile,
    dump_scenario_file,
    parse_scenario_file,
)
from pytest_setshift.engine.folder import RunFolder
from pytest_setshift.formats.figures import as_text
from pytest_setshift.formats.report import Report
from pytest_setshift.logs.conversations import CountsByReason, Logs
from pytest_setshift.logs.masking import ScenarioMasker
from pytest_setshift.logs.runs import controls
from pytest_setshift.logs.selection import (
    Candidate,
    ChosenScenarios,
    scenario_file,
    select,
)

_HEADER = """\
# Each scenario has the user's messages, and the calls that the agent made in reply.
# The writes among the calls count as the right ones, so correct those that were wrong.
# A call with `error` failed, and is no right write. Long answers are at the end of the file.
"""
_WHAT_IS_READ = (
    "What is read: messages of OpenAI chat, OpenAI Responses, Anthropic or OpenTelemetry GenAI. "
    "They may be a list in JSON or JSON Lines, under any key, or be in OpenTelemetry or "
    "OpenInference spans, or in a Langfuse trace."
)
_LOOKS_LIKE_AN_ERROR = re.compile(r"\s*error", re.IGNORECASE)
_USUAL_LIMIT = 20
_MOST_REASONS = 10


def from_logs(
    paths: Sequence[Path], output: Path, *, limit: int | None, error: str | None, force: bool
) -> list[str]:
    """Writes the file, and returns the lines to print."""
    pattern = _check_options(output, limit, error, force)
    if any(output.exists() and path.exists() and output.samefile(path) for path in paths):
        raise InputError(f"{output} is one of the logs. Name another file with -o.")
    logs = Logs()
    with _Progress(paths) as progress:
        for path in paths:
            logs.read(path, progress.advance)
        selection = select(logs.conversations(), limit or _USUAL_LIMIT, pattern)
    if not selection.kept:
        raise _nothing_to_keep(selection, logs, _WHAT_IS_READ)
    return _write(selection, logs, output)


def from_run(
    folder: RunFolder,
    report: Report,
    output: Path,
    *,
    limit: int | None,
    error: str | None,
    force: bool,
) -> list[str]:
    """Like `from_logs`. The user chose these scenarios, so by default all of them are kept."""
    pattern = _check_options(output, limit, error, force)
    selection = select(controls(folder, report), limit or sys.maxsize, pattern)
    if not selection.kept:
        raise _nothing_to_keep(selection, Logs(), "Play the run again, or resume it.")
    return _write(selection, Logs(), output)


def _nothing_to_keep(selection: ChosenScenarios, logs: Logs, advice: str) -> InputError:
    counts = ScenarioMasker(logs.secrets).masked_lines(list(_counts(selection, logs)))
    return InputError("\n".join(["found no conversation to keep.", *counts, advice]))


def _check_options(
    output: Path, limit: int | None, error: str | None, force: bool
) -> re.Pattern[str] | None:
    if os.path.lexists(output) and not force:
        raise InputError(f"{output} exists already. Name another file with -o, or add --force.")
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"cannot write to {output}. Name a file in a folder that exists.")
    if limit is not None and limit < 1:
        raise InputError("--limit must be 1 or more.")
    try:
        return re.compile(error) if error else None
    except re.error as problem:
        raise InputError(f"--error is no regular expression: {problem}.") from None


def _write(selection: ChosenScenarios, logs: Logs, output: Path) -> list[str]:
    masker = ScenarioMasker(logs.secrets)
    file = masker.masked_file(scenario_file(selection.kept, logs.tool_lists()))
    comments = [_comment(candidate) for candidate in selection.kept]
    content = (_HEADER + dump_scenario_file(file, comments)).encode()
    try:
        if len(content) > MAX_BYTES:
            raise InputError(f"it would be over {MAX_BYTES // 1_000_000} MB.")
        parse_scenario_file(content, output)
    except InputError as problem:
        raise InputError(f"the file could not be read back: {problem} Lower --limit.") from None
    try:
        write_atomically(output, content)
    except OSError as problem:
        raise InputError(f"cannot write to {output}: {problem.strerror}.") from None
    advice = list(_advice(selection, file, masker.count, output))
    return masker.masked_lines([*_counts(selection, logs), "", *advice])


def _comment(candidate: Candidate) -> str:
    ending = " It ends before the agent's last reply." if candidate.is_unfinished else ""
    return f"From {candidate.place}.{ending}"


# What the command prints.


def _counts(selection: ChosenScenarios, logs: Logs) -> Iterator[str]:
    kept = len(selection.kept)
    yield (
        f"Read {counted(selection.read, 'conversation')}: kept {kept:,}, "
        f"and left out {selection.read - kept:,}."
    )
    if selection.over_the_limit:
        yield f"  {selection.over_the_limit:,}: past the limit. Raise it with --limit=N."
    yield from _reasons(selection.left_out)
    if logs.repeats:
        yield f"Merged {counted(logs.repeats, 'request')} that a longer or equal one repeats."
    if logs.damaged.total:
        yield f"Skipped {counted(logs.damaged.total, 'damaged line')}."
        yield from _reasons(logs.damaged)
    if logs.empty.total:
        yield f"Found no messages in {counted(logs.empty.total, 'record')}."
        yield from _reasons(logs.empty, "found ")


def _reasons(tally: CountsByReason, prefix: str = "") -> Iterator[str]:
    ranked = Counter(tally.counts).most_common()
    for reason, count in ranked[:_MOST_REASONS]:
        places = tally.places[reason]
        more = f" and {count - len(places):,} more" if count > len(places) else ""
        yield f"  {count:,}: {one_line(prefix + reason, 300)}. See {', '.join(places)}{more}."
    if rest := sum(count for _, count in ranked[_MOST_REASONS:]):
        yield f"  {rest:,}: for other reasons."


def _advice(
    selection: ChosenScenarios, file: ScenarioFile, secrets: int, output: Path
) -> Iterator[str]:
    calls = [call for scenario in file.scenarios for call in scenario._listed]
    covered = {call.tool for call in calls if not call.failed}
    yield (
        f"Wrote {output}: {counted(len(file.scenarios), 'scenario')}, with "
        f"{counted(len(calls), 'call')} of {counted(len(covered), 'tool')}."
    )
    if uncovered := sorted(selection.tools_called - covered):
        yield one_line(f"Only the conversations past the limit call {', '.join(uncovered)}.", 400)
    if failed := sum(call.failed for call in calls):
        yield f"Marked {counted(failed, 'call')} as failed. Those are no right writes."
    unmarked = [call for call in calls if not call.failed]
    if errors := [call for call in unmarked if _LOOKS_LIKE_AN_ERROR.match(as_text(call.answer))]:
        yield (
            f'Found {counted(len(errors), "answer")} beginning with "Error", such as '
            f"{one_line(as_text(errors[0].answer), 80)!r}."
        )
        yield "  If such calls failed, run this again with --error='(?i)^error' --force."
    if unanswered := [call for call in unmarked if not call.is_recorded]:
        tools = ", ".join(sorted({call.tool for call in unanswered}))
        yield one_line(f"Found {counted(len(unanswered), 'call')} with no answer, of {tools}.", 400)
        yield "  Such a call may never have run. Remove it if it is no right write."
    if unfinished := sum(candidate.is_unfinished for candidate in selection.kept):
        yield (
            f"In {counted(unfinished, 'scenario')}, the log ends before the agent's last reply, so "
            "calls may be missing. A comment marks each."
        )
    if cut := sum(candidate.lost_a_message for candidate in selection.kept):
        yield f"In {counted(cut, 'scenario')}, the user's last message had no reply, so it is cut."
    if silent := sum(not scenario._listed for scenario in file.scenarios):
        yield f"In {counted(silent, 'scenario')}, the log shows no call, so no change is tested."
    if secrets:
        yield f"Masked {counted(secrets, 'secret')}, as [redacted-1] and so on."
    yield ""
    yield "Review the writes in the file: it shows what the agent did, and not what was right."
    yield "It holds whatever personal data the logs did, and playing sends that to the model."
    yield "Then draft a test:"
    defined = {tool["name"] for tool in file.tools}
    has_tools = bool(defined) and defined >= {call.tool for call in calls}
    tools = "" if has_tools else " --tools=SOURCE"
    yield f"  setshift init --scenarios={shlex.quote(str(output))}{tools}"


class _Progress:
    """A line on standard error that says how far the reading is, once it takes a while."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._total = sum(path.stat().st_size for path in paths if path.is_file())
        self._done = 0
        self._is_terminal = sys.stderr.isatty()
        # A terminal's line is written over. In CI's log, each stays.
        self._seconds_between = 0.2 if self._is_terminal else 5
        self._due = time.monotonic() + 1
        self._is_shown = False

    def __enter__(self) -> "_Progress":
        return self

    def __exit__(self, *error: object) -> None:
        if self._is_shown and self._is_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def advance(self, characters: int) -> None:
        self._done += characters
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + self._seconds_between
        self._is_shown = True
        total = max(self._total, self._done)
        line = f"Reading the logs: {self._done / 1e6:,.0f} of {total / 1e6:,.0f} MB"
        print(line, end="\r" if self._is_terminal else "\n", file=sys.stderr, flush=True)
