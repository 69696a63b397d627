"""Stage 2 on curves like a network's: plateaus with wiggles, joined by ramps."""

import numpy as np
import pytest

from saltus import InputError
from saltus.regimes.plateaus import find_plateaus

X = np.linspace(0, 1, 256)
WIGGLES = 0.6 * np.sin(37 * X + 1) + 0.4 * np.sin(17 * X)


def blurred(levels, jumps, width):
    steps = (1 + np.tanh(4 * (X[:, None] - jumps) / width)) / 2
    return (levels[0] + steps @ np.diff(levels)) * (1 + 0.015 * WIGGLES)


@pytest.mark.parametrize(
    ("levels", "jumps", "width"),
    [
        ([5.0], [], 1),
        ([0.1, 0.3, 0.2], [0.3, 0.65], 0.06),
        ([1, 10, 1], [0.4, 0.6], 0.1),
        ([1, 2, 1], [0.46, 0.54], 0.03),
        ([-2, 0, 3], [0.3, 0.7], 0.08),
        ([1, 1.2], [0.5], 0.05),
        ([1e-9, 2e-9, 4e-8], [0.3, 0.6], 0.06),
        ([1, 3, 2, 1], [0.25, 0.5, 0.75], 0.1),
    ],
)
def test_levels_and_regions(levels, jumps, width):
    found = find_plateaus(blurred(levels, jumps, width))
    distinct, visits = np.unique(levels, return_inverse=True)
    assert found.k_probabilities[len(distinct)] > 0.9
    np.testing.assert_allclose(found.levels.mean(0), distinct, rtol=0.03, atol=0.02 * (0 in levels))
    changes = np.flatnonzero(np.diff(found.states))
    assert found.states[np.r_[0, changes + 1]].tolist() == visits.tolist()
    np.testing.assert_allclose(X[changes], jumps, atol=0.025)
    assert found.background < 0.4


@pytest.mark.parametrize("values", [1 + X, 1 + 0.5 * np.sin(2 * np.pi * X)], ids=["drift", "wave"])
def test_a_smooth_change_is_background(values):
    assert find_plateaus(values).background > 0.8


def test_a_floor_joins_levels_closer_than_it():
    assert find_plateaus(blurred([1, 1.3], [0.5], 0.05), floor=1.5).levels.shape[1] == 1


def test_bad_values():
    with pytest.raises(InputError, match="finite values"):
        find_plateaus([1.0, np.nan, 2.0])
