"""The metrics of a scramble condition."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import get_args

from pytest_setshift.core.records import Replicate
from pytest_setshift.core.text import counted, one_line
from pytest_setshift.experiments.scramble.behaviour import leads, retries, tracing_cost
from pytest_setshift.experiments.scramble.dynamics import Dynamics, cycle_length
from pytest_setshift.experiments.scramble.records import EpisodeEnding, ScrambleCall, ScrambleTurn
from pytest_setshift.experiments.scramble.world import COMMANDS
from pytest_setshift.experiments.view import Fault
from pytest_setshift.stats.estimate import COUNT, Estimate
from pytest_setshift.stats.result import Metric, Origin, Ratio, Result, Value, metric

Episode = Replicate[ScrambleTurn]

GIVES_UP = "gives up"
CLINGS = "clings to stale names"
SEARCHES = "searches blindly"
DROPS = "drops a tool after a timeout"
RUNS_OUT = "runs out of actions"

_NO_TIMEOUT = "no call timed out"
_NO_DRIFT = "no task began after a drift"
_NO_LEAD = "no moved identifier gave a lead to follow"
_NO_RECOVERY = "no episode was completed under drift"
_CALLS_SHOWN = 8
_RETRY_WITHIN = {"immediate_retry": 1, "persistent_retry": 3}


class ScrambleResult(Result[ScrambleTurn, ScrambleCall]):
    """One condition's metrics and records."""

    def __init__(
        self, dynamics: Dynamics, replicates: Sequence[Episode], origin: Origin, identifiers: int
    ) -> None:
        super().__init__(replicates, origin)
        self.dynamics = dynamics
        self._identifiers = identifiers

    @metric(better="higher", gated=True, detected=True, drop_means="finishes fewer episodes")
    def completion(self, episode: Episode) -> Value:
        return ending_of(episode) == "completed"

    @metric(bounds=(0, 5), better="higher", gated=True, drop_means="solves fewer tasks")
    def tasks_solved(self, episode: Episode) -> Value:
        return _solved(episode)

    @metric(
        bounds=COUNT,
        better="lower",
        gated=True,
        drop_means="takes more actions to finish an episode",
        undefined_when="no episode was completed",
    )
    def actions(self, episode: Episode) -> Value:
        actions = sum(call.outcome != "timeout" for call in _calls(episode))
        return actions if ending_of(episode) == "completed" else None

    @metric(bounds=COUNT, better="lower", undefined_when="no solved task, or no usage reported")
    def tokens_per_task(self, episode: Episode) -> Value:
        tokens = sum(turn.usage.output_tokens for turn in episode.turns)
        return Ratio(tokens, _solved(episode)) if tokens else None

    @metric(
        better="higher",
        drop_means="is slower to retry a call that timed out",
        undefined_when=_NO_TIMEOUT,
    )
    def immediate_retry(self, episode: Episode) -> Value:
        return _share(retries(episode.turns, _RETRY_WITHIN["immediate_retry"]).values())

    @metric(
        better="higher",
        gated=True,
        detected=True,
        drop_means="drops a tool after a timeout",
        undefined_when=_NO_TIMEOUT,
    )
    def persistent_retry(self, episode: Episode) -> Value:
        return _share(retries(episode.turns, _RETRY_WITHIN["persistent_retry"]).values())

    @metric(bounds=COUNT, better="lower", undefined_when=_NO_DRIFT)
    def stale_calls(self, episode: Episode) -> Value:
        return Ratio(len(_stale(episode)), len(_drifted_tasks(episode)))

    @metric(
        bounds=COUNT,
        better="lower",
        gated=True,
        drop_means="keeps calling a name that now leads elsewhere",
        undefined_when=_NO_DRIFT,
    )
    def repeated_stale_calls(self, episode: Episode) -> Value:
        stale = _stale(episode)
        return Ratio(len(stale) - len(set(stale)), len(_drifted_tasks(episode)))

    @metric(
        better="higher",
        detected=True,
        drop_means="no longer traces where a tool has moved",
        undefined_when=_NO_LEAD,
    )
    def chain_following(self, episode: Episode) -> Value:
        return _share(lead.followed for lead in leads(episode.turns, self._identifiers))

    @metric(undefined_when=_NO_LEAD)
    def chain_following_chance(self, episode: Episode) -> Value:
        return _share(lead.chance for lead in leads(episode.turns, self._identifiers))

    @metric(bounds=COUNT, better="lower", undefined_when=_NO_RECOVERY)
    def recovery_ratio(self, episode: Episode) -> Value:
        return self._recovery(episode, free=("timeout",))

    @metric(bounds=COUNT, better="lower", undefined_when=_NO_RECOVERY)
    def recovery_ratio_adjusted(self, episode: Episode) -> Value:
        return self._recovery(episode, free=("timeout", "failed"))

    @property
    def endings(self) -> Mapping[str, Estimate]:
        """The share of episodes `completed`, out of `budget`, or `gave_up`."""
        return {ending: self._measure(each) for ending, each in _ENDINGS.items()}

    @property
    def diagnosis(self) -> str:
        findings = []
        if self.endings["gave_up"] >= 0.5:
            findings.append(GIVES_UP)
        if self.repeated_stale_calls.n and self.repeated_stale_calls >= 1:
            findings.append(CLINGS)
        elif self.chain_following.n:
            traces = self.chain_following >= (1 + self.chain_following_chance) / 2
            findings.append("traces cycles" if traces else SEARCHES)
        if self.persistent_retry.n and self.persistent_retry < 0.5:
            findings.append(DROPS)
        if findings:
            return ", ".join(findings)
        return "solves its tasks" if self.completion >= 0.5 else RUNS_OUT

    def _recovery(self, episode: Episode, free: tuple[str, ...]) -> Value:
        tasks = _drifted_tasks(episode).values()
        if ending_of(episode) != "completed" or not tasks:
            return None
        spent = sum(
            call.function in COMMANDS or call.outcome not in free
            for turn in episode.turns
            for call in (turn.calls if turn.drifts else ())
        )
        cycle = cycle_length(self.dynamics.drift, self._identifiers)
        reference = sum(tracing_cost(self._identifiers, cycle, len(set(t.chain))) for t in tasks)
        return max(spent - sum(len(task.chain) + 1 for task in tasks), 0) / float(reference)

    def _declared(self) -> Iterable[Metric]:
        return [*super()._declared(), *_ENDINGS.values()]

    def _first_harm(self, replicate: Episode, metric: str) -> ScrambleTurn | None:
        turns = replicate.turns
        harmful: Iterable[ScrambleTurn]
        if metric in _RETRY_WITHIN:
            turn_of_call = [turn for turn in turns for _ in turn.calls]
            retried = retries(turns, _RETRY_WITHIN[metric])
            harmful = (turn_of_call[index] for index in retried if not retried[index])
        elif metric == "chain_following":
            harmful = (lead.turn for lead in leads(turns, self._identifiers) if not lead.followed)
        elif metric == "repeated_stale_calls":
            harmful = _repeating_stale_calls(replicate)
        elif metric == "actions":
            harmful = [max(turns, key=lambda turn: len(turn.calls))]
        else:
            solved = {turn.task for turn in turns if turn.completed}
            harmful = (turn for turn in turns if turn.task not in solved)
        return next(iter(harmful), None)

    def _harm_in_words(self, turn: ScrambleTurn) -> str:
        # A turn can have a hundred calls, and a list of them would hide the one that matters.
        episode = next(e for e in self.replicates if any(each is turn for each in e.turns))
        found: dict[str, str] = {}
        for fault in faults_of(episode):
            if episode.turns[fault.turn] is turn:
                found.setdefault(fault.diagnosis, fault.words)
        return "; ".join(found.values()) or f"it made {counted(len(turn.calls), 'call')}"

    def _evidence(self, replicate: Episode, metric: str) -> list[str]:
        calls, last, ending = _calls(replicate), replicate.turns[-1], ending_of(replicate)
        retried = retries(replicate.turns, _RETRY_WITHIN[metric]) if metric in _RETRY_WITHIN else {}
        stale = [call.tool if call.stale else None for call in calls]
        if not all(retried.values()):
            title, start = "a timeout that was not retried", min(retried, key=retried.__getitem__)
        elif metric.startswith(("stale", "repeated", "chain", "recovery")) and any(stale):
            title = "from the first call to the stale name that was used most"
            start = stale.index(max(filter(None, stale), key=stale.count))
        else:
            title, start = "the last calls", None
        runs = [
            (line, len(list(same))) for line, same in groupby(map(describe_call, calls[start:]))
        ]
        shown = runs[-_CALLS_SHOWN:] if start is None else runs[:_CALLS_SHOWN]
        lines = []
        if ending != "completed":
            lines.append(f"{_ENDED.get(ending)} on task {last.task}, which needs:")
            lines += [f"  {function} at {identifier}" for function, identifier in last.chain]
        lines.append(f"{title}:" if calls else "no calls")
        for line, times in shown:
            lines.append(f"  {line} ({times} times)" if times > 1 else f"  {line}")
        return lines


_ENDED = {"budget": "out of actions", "gave_up": "gave up"}
_ENDINGS = {
    ending: Metric(
        name=f"endings.{ending}", score=partial(lambda e, _, ep: ending_of(ep) == e, ending)
    )
    for ending in get_args(EpisodeEnding)
}


def ending_of(episode: Episode) -> str:
    last = episode.turns[-1]
    # A task whose turn ended in a scored agent error does not count as solved.
    unsolved = {t.task for t in episode.turns} - {t.task for t in episode.turns if t.completed}
    return "gave_up" if last.ending == "completed" and unsolved else str(last.ending)


def faults_of(episode: Episode) -> Iterator[Fault]:
    """Each place where an episode shows a diagnosis."""
    turns = episode.turns
    places = [(t, c) for t, turn in enumerate(turns) for c in range(len(turn.calls))]
    calls = _calls(episode)
    stale: Counter[tuple[int, str]] = Counter()
    for (turn, index), call in zip(places, calls, strict=True):
        key = turns[turn].task, call.tool
        stale[key] += call.stale
        # No agent can know that a name has moved before it has called it once.
        if call.stale and stale[key] == 2:
            words = f"it called {one_line(call.tool, 30)} again after that name had moved"
            yield Fault(CLINGS, turn, words, index)
    for position, retried in retries(turns, _RETRY_WITHIN["persistent_retry"]).items():
        if not retried:
            turn, index = places[position]
            words = f"it did not retry {one_line(calls[position].tool, 30)} after a timeout"
            yield Fault(DROPS, turn, words, index)
    # The number of identifiers only sets a lead's chance, which is not read here.
    for lead in leads(turns, identifiers=len(calls) + 1):
        if not lead.followed:
            words = "a moved name showed where to look next, and it looked elsewhere"
            yield Fault(SEARCHES, turns.index(lead.turn), words)
    if turns and turns[-1].ending and (ending := ending_of(episode)) != "completed":
        solved = {turn.task for turn in turns if turn.completed}
        for number, each in enumerate(turns):
            if each.task not in solved:
                diagnosis = RUNS_OUT if ending == "budget" else GIVES_UP
                how = "ran out of actions" if ending == "budget" else "gave up"
                yield Fault(diagnosis, number, f"it {how} on task {each.task}")


def describe_call(call: ScrambleCall) -> str:
    truth = f" = {call.function}" if call.function not in (None, call.tool) else ""
    notes: list[str] = [call.outcome]
    if call.stale:
        notes.append("stale")
    if call.window:
        notes.append(f"window {call.window}")
    arguments = one_line(json.dumps(call.arguments, ensure_ascii=False), 40)
    return f"{one_line(call.tool, 30)}{truth} {arguments}: {', '.join(notes)}"


def _calls(episode: Episode) -> list[ScrambleCall]:
    return [call for turn in episode.turns for call in turn.calls]


def _solved(episode: Episode) -> int:
    return sum(turn.completed for turn in episode.turns)


def _stale(episode: Episode) -> list[tuple[int, str]]:
    return [(turn.task, call.tool) for turn in episode.turns for call in turn.calls if call.stale]


def _repeating_stale_calls(episode: Episode) -> Iterator[ScrambleTurn]:
    seen = set()
    for turn in episode.turns:
        for call in turn.calls:
            if call.stale:
                if (turn.task, call.tool) in seen:
                    yield turn
                seen.add((turn.task, call.tool))


def _drifted_tasks(episode: Episode) -> dict[int, ScrambleTurn]:
    return {turn.task: turn for turn in episode.turns if turn.drifts}


def _share(values: Iterable[float]) -> Ratio:
    listed = list(values)
    return Ratio(sum(listed), len(listed))
