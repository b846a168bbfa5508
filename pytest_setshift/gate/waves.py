"""Plays a study in waves, until it is decided or is large enough to be a baseline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_setshift.engine.entries import result_scores, study_scores
from pytest_setshift.engine.scoring import ScoredStudy
from pytest_setshift.engine.tree import Reason, StudyOutcome
from pytest_setshift.formats.report import Report, ResultEntry
from pytest_setshift.gate.matching import Pair
from pytest_setshift.gate.sequential import gaps_in, gated_columns, judge_study
from pytest_setshift.stats.sequential import (
    Gaps,
    baseline_is_enough,
    baseline_looks,
    looks,
    possible_baseline_looks,
)


@dataclass(frozen=True)
class Waves:
    """How far one study is played under `--setshift-detect`."""

    detect: float
    baseline: Report | None
    """None if this run is to become one."""
    counterparts: Sequence[ResultEntry]
    """The baseline's results that the study's are matched with."""
    given_size: int | None
    """A number of replicates that the user gave."""
    scenarios: int
    """It is 0 for a study whose scores have no gaps."""

    @property
    def sizes(self) -> Sequence[int]:
        """The numbers of replicates after which play may stop. The plan shows both ends."""
        if self.baseline and self.counterparts:
            return self._looks_against(self.baseline)
        if self.given_size:
            return [self.given_size]
        if self.baseline:
            # There is nothing to decide, and the test's own assertions still need a result.
            return [max(looks(self.detect)[0], self.scenarios)]
        if self.scenarios:
            return possible_baseline_looks(self.detect, self.scenarios)
        return baseline_looks(self.detect)

    def play(
        self,
        play_up_to: Callable[[int], ScoredStudy],
        rescore: Callable[[StudyOutcome], Sequence[ScoredStudy]] = lambda outcome: (),
    ) -> ScoredStudy:
        """`play_up_to(n)` plays what is missing of the first n replicates, and scores them all.

        `rescore` gives the scores of the study's other tests, which may have other metrics. The
        size must do for those too, whichever test runs first.
        """
        finished = None
        for size in self.sizes:
            study = play_up_to(size)
            reasons = {loss.reason for loss in study.lost.values()}
            if self.scenarios and study.results:
                # A change that has no value so far may get one in a later wave.
                reasons.discard(Reason.NO_CALLS)
            if self.baseline and finished and reasons == {Reason.BUDGET}:
                # The waves that the budget did cover are judged, which leaves the study undecided.
                return finished
            if reasons or study.outcome.interruption:
                break
            if self._is_enough(study) and all(map(self._is_enough, rescore(study.outcome))):
                break
            finished = study
        return study

    def _looks_against(self, baseline: Report) -> list[int]:
        sizes: set[int] = set()
        for study in {old.study for old in self.counterparts}:
            most = min(old.replicates for old in self.counterparts if old.study == study)
            most = min(most, self.given_size or most)
            sizes.update(looks(self.detect, most, gaps_in(baseline, study)))
        return sorted(sizes)

    def _is_enough(self, study: ScoredStudy) -> bool:
        entry, results = study_scores(study), result_scores(study)
        if self.baseline is None:
            metrics = [entry.pooled] if entry.gated_as_one else [each.metrics for each in results]
            columns = gated_columns(metrics)
            gaps = Gaps.of(columns, self.scenarios) if self.scenarios else None
            return baseline_is_enough(columns, self.detect, gaps)
        pairs = [Pair(old, new) for old in self.counterparts for new in results]
        pairs = [pair for pair in pairs if pair.old.name == pair.new.name]
        verdicts = judge_study(self.baseline, entry, pairs, self.detect)
        if any(verdict.has_regressed for verdict in verdicts):
            return True
        lacks_values = any(old.name in entry.untested for old in self.counterparts)
        return not lacks_values and all(verdict.is_decided for verdict in verdicts)
