"""Plays a study in waves, until it is decided or is large enough to be a baseline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_setshift.engine.entries import result_scores, study_scores
from pytest_setshift.engine.outcome import Reason, StudyOutcome
from pytest_setshift.engine.scoring import ScoredStudy
from pytest_setshift.formats.report import Report, ResultEntry
from pytest_setshift.gate.matching import Pair
from pytest_setshift.gate.sequential import column, judge_study
from pytest_setshift.stats.sequential import baseline_is_enough, baseline_looks, looks


@dataclass(frozen=True)
class Waves:
    """How far one study is played under `--setshift-detect`."""

    detect: float
    baseline: Report | None
    """None if this run is to become one."""
    counterparts: Sequence[ResultEntry] = ()
    """The baseline's results that the study's are matched with."""
    given_size: int | None = None
    """A number of replicates that the user gave."""

    @property
    def sizes(self) -> Sequence[int]:
        """The numbers of replicates after which play may stop."""
        if self.baseline is None:
            return [self.given_size] if self.given_size else baseline_looks(self.detect)
        if not self.counterparts:
            # There is nothing to decide, and the test's own assertions still need a result.
            return [self.given_size or looks(self.detect)[0]]
        most = min(old.replicates for old in self.counterparts)
        return looks(self.detect, min(most, self.given_size or most))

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
            if self.baseline and finished and reasons == {Reason.BUDGET}:
                # The waves that the budget did cover are judged, which leaves the study undecided.
                return finished
            if reasons or study.outcome.interruption:
                break
            if self._is_enough(study) and all(map(self._is_enough, rescore(study.outcome))):
                break
            finished = study
        return study

    def _is_enough(self, study: ScoredStudy) -> bool:
        entry, results = study_scores(study), result_scores(study)
        if self.baseline is None:
            sets = [entry.pooled] if entry.gated_as_one else [each.metrics for each in results]
            scores = [score for metrics in sets for score in metrics.values() if score.gate]
            columns = {str(index): column(score, score) for index, score in enumerate(scores)}
            return baseline_is_enough(columns, self.detect)
        pairs = [Pair(old, new) for old in self.counterparts for new in results]
        pairs = [pair for pair in pairs if pair.old.name == pair.new.name]
        return not pairs or judge_study(self.baseline, entry, pairs, self.detect).is_decided
