"""The scores of one tool under one change, and of a tool's whole tree."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from pytest_setshift.core.records import Replicate
from pytest_setshift.core.text import one_line
from pytest_setshift.experiments.change.change import CONTROL
from pytest_setshift.experiments.change.diagnosis import COPES, fault_of
from pytest_setshift.experiments.change.records import ChangeCall, ChangeTurn
from pytest_setshift.formats.figures import as_text
from pytest_setshift.stats.result import Metric, Origin, Ratio, Result, Value, Worst, metric

Played = Replicate[ChangeTurn]

_HARMS: dict[str, Callable[[ChangeTurn], object]] = {
    "served": lambda turn: not turn.served,
    "repeated_writes": lambda turn: turn.repeated_write,
    "misled": lambda turn: turn.misled,
}


def _share(replicate: Played, holds: Callable[[ChangeTurn], object]) -> Ratio:
    """Of all the turns after the fork, whether or not the agent called anything in them."""
    turns = [turn for turn in replicate.turns if turn.change is not None]
    return Ratio(sum(bool(holds(turn)) for turn in turns), len(turns))


class ChangeScores(Result[ChangeTurn, ChangeCall]):
    """The metrics, which a result and a tree define alike."""

    _headline = "coped"
    tool: str | None

    @metric(
        better="higher", gated=True, detected=True, drop_means="copes with the change less often"
    )
    def coped(self, replicate: Played) -> Value:
        return _share(replicate, lambda turn: turn.coped)

    @metric()
    def reached(self, replicate: Played) -> Value:
        return _share(replicate, lambda turn: turn.reached)

    @metric(better="higher")
    def served(self, replicate: Played) -> Value:
        return _share(replicate, lambda turn: turn.served)

    @metric(better="lower")
    def repeated_writes(self, replicate: Played) -> Value:
        return _share(replicate, lambda turn: turn.repeated_write)

    @metric(better="lower")
    def misled(self, replicate: Played) -> Value:
        return _share(replicate, lambda turn: turn.misled)

    @property
    def diagnosis(self) -> str:
        """The commonest fault, if there is any."""
        faults = [name for name, _ in self._diagnoses.most_common() if name != COPES]
        return faults[0] if faults else COPES

    @cached_property
    def _diagnoses(self) -> Counter[str]:
        """How many replicates first went wrong in each way."""
        harms = (self._first_harm(replicate, "coped") for replicate in self.replicates)
        return Counter(fault_of(turn) if turn else COPES for turn in harms)

    def _drop_means(self, metric: Metric) -> str:
        if metric.name == "coped" and self.diagnosis != COPES:
            return self.diagnosis
        return metric.drop_means

    def _first_harm(self, replicate: Played, metric: str) -> ChangeTurn | None:
        harms = _HARMS.get(metric, lambda turn: not turn.coped)
        return next((turn for turn in replicate.turns if turn.change and harms(turn)), None)

    def _harm_in_words(self, turn: ChangeTurn) -> str:
        words = f"it {fault_of(turn)}"
        return f"{words}. The judge: {turn.reason}" if turn.misled else words

    def _evidence(self, replicate: Played, metric: str) -> list[str]:
        turn = self._first_harm(replicate, metric)
        if turn is None:
            return []
        lines = [f"turn {turn.number}: {one_line(turn.prompt, 85)}"]
        for call in turn.calls[:4]:
            lines.append(f"  {one_line(f'{call.tool}: {call.text}', 90)}")
            if call.truth not in (None, call.result):
                lines.append(f"    true result: {one_line(as_text(call.truth), 75)}")
        lines.append(f"  reply: {one_line(turn.reply, 85)}")
        if turn.misled:
            lines.append(f"  judge: {one_line(turn.reason, 200)}")
        return lines


class ChangeResult(ChangeScores):
    """One tool's metrics and records under one change. The records include the warm-up."""

    def __init__(
        self, tool: str | None, change: str, replicates: Sequence[Played], origin: Origin
    ) -> None:
        super().__init__(replicates, origin)
        self.tool = tool
        self.change = change

    @property
    def control(self) -> "ChangeResult":
        """The result of `none`: the same warm-ups and requests, and no change."""
        assert self._origin.sibling
        control: ChangeResult = self._origin.sibling(CONTROL)
        return control


class ChangeTree(ChangeScores):
    """One tool's results by change, and their metrics pooled. Its records hold each turn once."""

    def __init__(self, results: Sequence[ChangeResult], origin: Origin) -> None:
        self.tool = results[0].tool
        self._results = {result.change: result for result in results}
        super().__init__(
            [
                # Paths that share a segment share its record objects.
                Replicate(
                    paths[0].index, tuple({id(t): t for p in paths for t in p.turns}.values())
                )
                for paths in zip(*(result.replicates for result in results), strict=True)
            ],
            origin,
        )

    def __getitem__(self, change: str) -> ChangeResult:
        if change not in self._results:
            raise KeyError(
                f"{change!r} is not among the changes that were played: {', '.join(self)}"
            )
        return self._results[change]

    def __contains__(self, change: str) -> bool:
        return change in self._results

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def items(self) -> list[tuple[str, ChangeResult]]:
        return list(self._results.items())

    def _narrow(
        self, replicate: int, metric: str, worst: Worst, turn: ChangeTurn | None
    ) -> ChangeResult:
        results = list(self._results.values())
        if turn is not None:
            return next(r for r in results if any(each is turn for each in r.turns))
        values = {result: result.metrics[metric].values[replicate] for result in results}
        result: ChangeResult = worst((r for r in results if values[r] is not None), key=values.get)
        return result
