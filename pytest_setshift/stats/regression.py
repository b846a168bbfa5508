"""The paired sign-flip test with max-T: did any of many scores get worse?

A column holds one score's change per replicate, positive when worse.
"""

import bisect
import math
import statistics
from collections.abc import Sequence
from operator import add

from pytest_setshift.core.seeds import seeded

_ENUMERATED = 12  # Up to this many replicates, every sign vector is tried.
_ROUNDING = 1e-9
_TRIALS = 200
_POWER = 0.9  # A size is promised to be caught three times in four, and is itself an estimate.
_NORMAL = statistics.NormalDist()


class MaxT:
    """The test of a family of columns. A column's statistic is its sum over its length."""

    def __init__(self, columns: Sequence[Sequence[float]]) -> None:
        n = max(map(len, columns), default=0)
        # A sign vector is an integer whose set bits flip replicates. The first is the identity.
        vectors: Sequence[int] = range(2**n)
        if n > _ENUMERATED:
            rng = seeded("sign flips", n)
            vectors = [0, *(rng.getrandbits(n) for _ in range(2**_ENUMERATED - 1))]
        octets = [[vector >> start & 255 for vector in vectors] for start in range(0, n, 8)]

        self._observed = []
        maxima = [-math.inf] * len(vectors)
        for column in columns:
            norm = math.hypot(*column) or 1
            units = [change / norm for change in column] + [0.0] * (n - len(column))
            sums = [0.0] * len(vectors)
            for index, flips in enumerate(octets):
                table = _signed_sums(units[8 * index : 8 * index + 8])
                sums = list(map(add, sums, map(table.__getitem__, flips)))
            self._observed.append(sums[0])
            maxima = list(map(max, maxima, sums))
        self._maxima = sorted(maxima)

    @property
    def p_values(self) -> list[float]:
        """Each column's, corrected for the whole family."""
        return [self._share_reaching(statistic) for statistic in self._observed]

    def margin(self, changes: Sequence[float], level: float) -> float | None:
        """How far above 0 a mean with this spread must lie to have a p-value of at most `level`.

        None if so few changes could never reach that.
        """
        n = len(changes)
        critical = self._maxima[-1 - int(level * len(self._maxima))] + _ROUNDING
        if critical**2 >= n:
            return None
        # The statistic rises with Student's t, and this is the t at which it is critical.
        t = critical * math.sqrt((n - 1) / (n - critical**2))
        return t * statistics.stdev(changes) / math.sqrt(n)

    def detectable_share(self, rooms: Sequence[tuple[float, float]], level: float) -> float | None:
        """The share of a score that it must lose for this family's test to be likely to notice.

        `rooms` has, for each replicate, how far the score lies from its worst in the two runs.
        The loss is taken to have the shape that is hardest to see: some replicates fall all the
        way, and the others only differ as the two runs do. None means that no share would do.
        """
        rng = seeded("trials", len(rooms))
        shares = []
        for _ in range(_TRIALS):
            runs = [pair if rng.random() < 0.5 else pair[::-1] for pair in rooms]
            # A replicate falls once the share that is lost reaches its own random number.
            falls = sorted((rng.random(), *pair) for pair in runs)
            shares.append(self._first_share_noticed(falls, level))
        share = sorted(shares)[round(_POWER * _TRIALS) - 1]
        return share if share <= 1 else None

    def _first_share_noticed(
        self, falls: Sequence[tuple[float, float, float]], level: float
    ) -> float:
        """Let one replicate fall after another, until the p-value is at most `level`."""
        changes = [old - new for _, old, new in falls]
        total, squares = sum(changes), sum(change**2 for change in changes)
        changed = sum(change != 0 for change in changes)
        for (share, old, _), change in zip(falls, changes, strict=True):
            total += old - change
            squares += old**2 - change**2
            changed += (old != 0) - (change != 0)
            statistic = total / math.sqrt(squares) if squares > _ROUNDING else 0
            # The column's own sign flips can reach its statistic, and so can any other column's.
            own = max(_NORMAL.cdf(-statistic), 0.5**changed)
            if own <= level and own + self._share_reaching(statistic) <= level:
                return share
        return math.inf

    def _share_reaching(self, statistic: float) -> float:
        """The share of sign vectors under which some column has this statistic, or a larger."""
        return 1 - bisect.bisect_left(self._maxima, statistic - _ROUNDING) / len(self._maxima)


def _signed_sums(units: Sequence[float]) -> list[float]:
    """The sum of `units` under each sign vector, indexed by that vector."""
    sums = [0.0]
    for unit in units:
        sums = [total + unit for total in sums] + [total - unit for total in sums]
    return sums
