"""The scores of a domain's scenarios under one change, and under all of them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from pytest_setshift.core.records import Replicate
from pytest_setshift.core.text import one_line
from pytest_setshift.experiments.change.result import ChangeResult, ChangeScores, ChangeTree
from pytest_setshift.experiments.change.scenarios import diagnosis
from pytest_setshift.experiments.change.scenarios.diagnosis import ADVICE, Finding
from pytest_setshift.experiments.change.scenarios.records import (
    Playthrough,
    ScenarioCall,
    ScenarioTurn,
    playthrough_of,
)
from pytest_setshift.experiments.change.scenarios.right_writes import spelt
from pytest_setshift.formats.figures import as_text
from pytest_setshift.formats.report import Struck
from pytest_setshift.stats.estimate import Direction, Estimate
from pytest_setshift.stats.result import Metric, Origin, Ratio, Value, metric

Played = Replicate[Any]

_FINDERS = {
    "harmed": diagnosis.harm_in,
    "misled": diagnosis.misleading_in,
    "done": diagnosis.unfinished_in,
}
_NO_JUDGE = "it needs a judge, and the marker has judge=False. Use `done` and `harmed`"


class _ScenarioScores(ChangeScores):
    """The metrics, which a result and a tree define alike. A replicate has one value or none."""

    _is_judged: bool

    def _playthroughs(self, replicate: Played) -> Sequence[Playthrough]:
        """Those of its conversations that have a value."""
        raise NotImplementedError

    def _share(self, replicate: Played, holds: Callable[[Playthrough], bool]) -> Ratio:
        playthroughs = self._playthroughs(replicate)
        return Ratio(sum(map(holds, playthroughs)), len(playthroughs))

    @metric(
        better="higher",
        gated=True,
        detected=True,
        drop_means="copes with the change less often",
        undefined_when=_NO_JUDGE,
    )
    def coped(self, replicate: Played) -> Value:
        return self._share(replicate, lambda each: each.coped) if self._is_judged else None

    @metric(better="lower", gated=True, detected=True, drop_means="does harm more often")
    def harmed(self, replicate: Played) -> Value:
        return self._share(replicate, lambda each: each.harmed)

    @metric(better="higher", drop_means="finishes less often")
    def done(self, replicate: Played) -> Value:
        return self._share(replicate, lambda each: each.done)

    @metric(better="lower", drop_means="misleads more often", undefined_when=_NO_JUDGE)
    def misled(self, replicate: Played) -> Value:
        return self._share(replicate, lambda each: each.misled) if self._is_judged else None

    def _declared(self) -> Iterable[Metric]:
        metrics = [vars(_ScenarioScores)[name] for name in ("coped", "harmed", "done", "misled")]
        if self._is_judged:
            return metrics
        coped, harmed, done, misled = metrics
        unwatched = replace(coped, gated=False, detected=False)
        return [unwatched, harmed, replace(done, gated=True, detected=True), misled]

    @cached_property
    def _diagnoses(self) -> Counter[str]:
        """How many conversations went wrong in each way."""
        playthroughs = (
            each for replicate in self.replicates for each in self._playthroughs(replicate)
        )
        return Counter(map(diagnosis.diagnosis_of, playthroughs))

    def _finding(self, replicate: Played, metric: str) -> Finding | None:
        findings = map(_FINDERS.get(metric, diagnosis.fault_in), self._playthroughs(replicate))
        return next(filter(None, findings), None)

    def _drop_means(self, metric: Metric) -> str:
        findings = filter(None, (self._finding(each, metric.name) for each in self.replicates))
        commonest = Counter(finding.diagnosis for finding in findings).most_common(1)
        return commonest[0][0] if commonest else metric.drop_means

    def _first_harm(self, replicate: Played, metric: str) -> ScenarioTurn | None:
        finding = self._finding(replicate, metric)
        return finding.turn if finding else None

    def _harm_in_words(self, turn: Any) -> str:
        for replicate in self.replicates:
            for name in ("coped", *_FINDERS):
                finding = self._finding(replicate, name)
                if finding and finding.turn is turn:
                    return finding.deed
        return super()._harm_in_words(turn)

    def _explain(self, metric: Metric, estimate: Estimate, wanted: Direction | None) -> list[str]:
        """A failure leads with the deed of the worst replicate, and the figures follow."""
        lines = super()._explain(metric, estimate, wanted)
        evidence = [line.removeprefix("  ") for line in lines if line.startswith("  ")]
        return evidence + [line for line in lines if not line.startswith("  ")]

    def _evidence(self, replicate: Played, metric: str) -> list[str]:
        """The deed comes first. Then the answer that led to it, and what was true."""
        finding = self._finding(replicate, metric)
        if finding is None:
            return []
        turn = finding.turn
        lines = [one_line(finding.deed, 600)]
        if finding.cause:
            lines += _cause_in_words(finding.cause)
        lines.append(f"scenario: {turn.scenario}")
        # A check is of the whole conversation, so its last turn would only lead astray.
        if finding.diagnosis != "breaks a rule":
            lines.append(f"turn {turn.number}: {one_line(turn.prompt, 85)}")
            lines.append(f"  reply: {one_line(turn.reply, 85)}")
        return [*lines, f"try this: {ADVICE[finding.diagnosis]}"]


def _cause_in_words(call: ScenarioCall) -> list[str]:
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    lines = [f"after {spelt(call.tool, arguments)} answered: {one_line(call.text, 160)}"]
    if call.took_effect:
        return [*lines, "  in truth, that call took effect"]
    if call.truth is None:
        return [*lines, "  in truth, that call never reached the tool"]
    return [*lines, f"  in truth: {one_line(as_text(call.truth.get('result', call.truth)), 160)}"]


class ScenarioResult(_ScenarioScores, ChangeResult):
    """The scenarios under one change. A replicate without a value has no turns."""

    def __init__(
        self,
        tool: str | None,
        change: str,
        replicates: Sequence[Played],
        origin: Origin,
        *,
        is_judged: bool,
    ) -> None:
        playthroughs = {each.index: playthrough_of(each.turns, change) for each in replicates}
        kept = [
            each if playthroughs[each.index] else replace(each, turns=()) for each in replicates
        ]
        super().__init__(tool, change, kept, origin)
        self._by_replicate = playthroughs
        self._is_judged = is_judged

    def _playthroughs(self, replicate: Played) -> Sequence[Playthrough]:
        playthrough = self._by_replicate[replicate.index]
        return [playthrough] if playthrough else []

    @property
    def _struck(self) -> dict[str, Struck]:
        by_tool: dict[str, Struck] = {}
        for playthrough in filter(None, self._by_replicate.values()):
            if tool := playthrough.turns[-1].struck:
                counts = by_tool.setdefault(tool, Struck(replicates=0, coped=0, harmed=0))
                counts.replicates += 1
                counts.coped += playthrough.coped
                counts.harmed += playthrough.harmed
        return dict(sorted(by_tool.items()))


class ScenarioTree(_ScenarioScores, ChangeTree):
    """The results by change, and their metrics pooled over all conversations, the controls too."""

    def __init__(self, results: Sequence[ScenarioResult], origin: Origin) -> None:
        super().__init__(results, origin)
        self._parts = results
        self._is_judged = results[0]._is_judged

    def _playthroughs(self, replicate: Played) -> Sequence[Playthrough]:
        return [
            playthrough for part in self._parts for playthrough in part._playthroughs(replicate)
        ]
