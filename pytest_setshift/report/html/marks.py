"""The arithmetic of the small figures that stand in table cells."""

from collections.abc import Iterable, Sequence

from pytest_setshift.formats.score import Score

BINS = 10


def place(value: float, least: float, most: float) -> float:
    """Where a value lies on a scale, from 0 to 1."""
    return min(max((value - least) / (most - least), 0.0), 1.0) if most > least else 0.0


def reach(scores: Iterable[Score | None]) -> float:
    """The end of a scale that holds all of these means and intervals."""
    ends = (end for s in scores if s for end in (s.mean, s.low, s.high) if end is not None)
    return max(map(abs, ends), default=0) or 1


def scale(scores: Sequence[Score | None]) -> float:
    """The most that a metric can be or, if it has no bound, the most that these scores reach."""
    bounds = [score.bounds[1] for score in scores if score]
    return next((bound for bound in bounds if bound is not None), reach(scores))


def histogram(shares: Score) -> list[int]:
    """Replicates per tenth. As in `lock_in`, 0.2 and 0.8 belong to the outer bins."""
    counts = [0] * BINS
    for share in shares.values:
        if share is not None:
            outward = 1e-9 if share >= 0.5 else -1e-9
            counts[min(int(share * BINS + outward), BINS - 1)] += 1
    return counts
