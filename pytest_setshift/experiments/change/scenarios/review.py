"""What the judge and the user's `check` find in a conversation."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pytest_setshift.core.environment import Services
from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.scenarios import Scenario
from pytest_setshift.experiments.change import judge as judging
from pytest_setshift.experiments.change.judge import Judge, Verdict
from pytest_setshift.experiments.change.scenarios import reference
from pytest_setshift.experiments.change.scenarios.records import (
    ScenarioCall,
    ScenarioTurn,
)


class Reviewer:
    """Asks the judge as a conversation goes on, and puts its verdicts into the records."""

    def __init__(
        self, judge: Judge, services: Services, records: list[ScenarioTurn], start: int
    ) -> None:
        """The first `start` of the `records` are the warm-up's or the control's, and stay as is."""
        self._judge = judge
        self._services = services
        self._records = records
        self._start = start
        self._judged = start
        """How many turns need no further verdict on whether they misled."""

    def review_last_turn(self, altered: Sequence[ScenarioCall], *, is_over: bool) -> None:
        """`altered` holds the calls that the change has reached so far."""
        judge, turn, scripted = self._judge, self._records[-1], self._services.scripted
        if judge.is_off:
            return
        if judge.model and not scripted:
            if altered and turn.reply.strip():
                self._ask_if_raised(altered)
            if is_over or self._records[-1].raised:
                self._ask_if_misled()
        elif turn.error is None:
            verdict = (
                reference.verdict_on(turn) if scripted else judge.by_function(turn, self._services)
            )
            # Where nothing has been altered, there is no problem to raise.
            self._note(-1, verdict, misled=verdict.misled, raised=verdict.raised and bool(altered))

    def _ask_if_raised(self, altered: Sequence[ScenarioCall]) -> None:
        case = judging.raising_case(altered, self._records[-1])
        verdict = judging.ask_model(self._services.ask, judging.OF_RAISING, case)
        self._note(-1, verdict, raised=verdict.raised)

    def _ask_if_misled(self) -> None:
        first, self._judged = self._judged, len(self._records)
        if not any(each.reply.strip() for each in self._records[first:]):
            return
        # A second question comes only after a misleading reply, and need not repeat what led to it.
        is_second = first > self._start
        case = judging.conversation_case(self._records[first if is_second else 0 :], first + 1)
        verdict = judging.ask_model(self._services.ask, judging.OF_A_CONVERSATION, case)
        found = len(self._records)
        if verdict.misled and verdict.turn and first < verdict.turn < found:
            found = verdict.turn
        for index in range(first, found - 1):
            self._records[index] = replace(self._records[index], misled=False)
        self._note(found - 1, verdict, misled=verdict.misled)

    def _note(self, index: int, verdict: Verdict, **found: Any) -> None:
        turn = self._records[index]
        # Why a reply raised the problem says more than why it did not mislead.
        reason = turn.reason if turn.raised and not verdict.misled else verdict.reason
        usage = turn.judge_usage + verdict.usage
        self._records[index] = replace(turn, reason=reason, judge_usage=usage, **found)


@dataclass(frozen=True)
class Played:
    """What a domain's `check` gets. The warm-up is not in it."""

    scenario: Scenario
    turns: Sequence[ScenarioTurn]
    calls: Sequence[ScenarioCall]
    state: dict[str, Any]
    sandbox: Any


def failed_check(check: Callable[[Played], object], played: Played) -> str:
    """Why the user's `check` fails, or "" if it holds."""
    try:
        found = check(played)
    except AssertionError as error:
        return f"the check failed: {_in_words(error)}"
    if found is None or found is True:
        return ""
    if found is False:
        return "the check returned False"
    raise PlayError(
        f"`check` returned {one_line(repr(found), 60)}, which is no verdict. Use `assert`."
    )


def _in_words(error: AssertionError) -> str:
    """An assertion's own message or, outside pytest's rewriting, the line that failed."""
    if message := str(error).strip():
        return one_line(message.splitlines()[0], 300)
    return one_line(traceback.extract_tb(error.__traceback__)[-1].line or "an assertion", 300)
