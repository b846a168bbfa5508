import itertools
import math
import random

import pytest

from pytest_setshift.stats.regression import detectable_drop, max_t

D = [0.5, 0.25, 0, 1, -0.25, 0.5, 0.75, 0.25]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ([[0.5] * 4], [0.0625]),
        ([[0.5] * 7], [0.0078125]),
        ([[0] * 8], [1.0]),
        ([D], [0.03125]),
        ([D, [0.1, -0.1, 0.2, 0, 0.1, -0.2, 0.3, 0]], [0.046875, 0.40625]),
    ],
)
def test_vectors(columns, expected):
    assert max_t(columns) == pytest.approx(expected, abs=1e-7)


def test_detectable_drop():
    assert detectable_drop(D) == pytest.approx(0.55191996, abs=1e-7)
    assert detectable_drop([0.2] * 8) is None


@pytest.mark.parametrize("n", [3, 9, 11])
def test_agrees_with_the_definition(n):
    rng = random.Random(n)
    columns = [[rng.gauss(0.3, 1) for _ in range(n)] for _ in range(3)]
    units = [[d / math.hypot(*column) for d in column] for column in columns]
    maxima = [
        max(sum(s * u for s, u in zip(signs, column, strict=True)) for column in units)
        for signs in itertools.product([1, -1], repeat=n)
    ]
    expected = [sum(t >= sum(column) - 1e-9 for t in maxima) / 2**n for column in units]
    assert max_t(columns) == pytest.approx(expected)


def test_samples_sign_vectors_beyond_twelve_replicates():
    assert max_t([[0.5] * 32]) == [1 / 4096]
    # Five changes the same way, among zeros: one sign vector in 32 is as extreme.
    assert max_t([[1] * 5 + [0] * 15])[0] == pytest.approx(1 / 32, abs=0.01)
