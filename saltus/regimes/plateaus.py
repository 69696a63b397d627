"""Stage 2 of `find_jumps`: the plateaus in a smooth estimate of a coefficient."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from saltus.equations.errors import InputError
from saltus.inference.chains import run_chains
from saltus.inference.kernel import BirthDeath
from saltus.inference.regimes import RegimeMoves
from saltus.models.plateaus import WIGGLE, plateaus
from saltus.regimes.starts import k_means

SLOTS = 8
START_COUNTS = (2, SLOTS)
WARM_UP, DRAWS = 30, 100
KERNEL = BirthDeath(functools.partial(plateaus, slots=SLOTS), RegimeMoves(splits=0, walks=0))


@dataclass(frozen=True)
class Plateaus:
    """What `find_plateaus` found. Its spread describes the values given, not the data that they were fitted to.

    Attributes
    ----------
    k_probabilities : dict
        The probability of each number of distinct levels, K.
    count : ndarray, shape (chain, draw)
        The trace of K.
    levels : ndarray, shape (draws, K)
        Draws of the levels in ascending order, given the most probable K.
    states : ndarray, shape (points,)
        The index of each point's level. A point on a ramp takes the nearer of the two plateaus that it joins.
    background : float
        The share of the points that lie on no plateau. Above about 0.6 there are no plateaus to speak of.
    """

    k_probabilities: dict[int, float]
    count: np.ndarray
    levels: np.ndarray
    states: np.ndarray
    background: float


def find_plateaus(values: ArrayLike, *, seed: int = 0, floor: float | None = None) -> Plateaus:
    """Count the levels of a few hundred ordered values, which may have ramps between their plateaus.

    A plateau's spread is 4% of its level, and at least `floor`. By default that is 1.5% of the largest size if the
    values reach zero, and 0.1% if not.
    """
    values = np.asarray(values, float)
    if values.ndim != 1 or len(values) < 3 or not np.isfinite(values).all():
        raise InputError(f"Plateaus need three or more finite values in a row; these have shape {values.shape}.")
    if floor is not None and not 0 <= floor < np.inf:
        raise InputError(f"The floor on a plateau's spread must be zero or more, not {floor}.")
    unit = np.abs(values).max() or 1.0
    y = values / unit
    floor = max(floor / unit, 1e-6) if floor is not None else 0.015 if y.min() <= 0 <= y.max() else 0.001
    # On this scale every plateau has a spread of one.
    height = np.arcsinh(y * WIGGLE / floor) / WIGGLE
    flat = ~_ramps(height)

    rng, starts = np.random.default_rng(seed), []
    for start in START_COUNTS:
        centres = np.sinh(k_means(height[flat | ~flat.any(), None], start, rng)[0] * WIGGLE) * floor / WIGGLE
        starts.append({"count": len(centres), "level": np.resize(centres, (SLOTS, 1))})
    args = (np.where(flat, y, np.nan)[:, None], np.float64(floor))
    draws = run_chains(KERNEL, args, starts, rng, draws=WARM_UP + DRAWS, thin=1, effort=0)
    occupancy, level = draws["occupancy"][:, WARM_UP:], draws["level"][:, WARM_UP:, :, 0]

    occupied = occupancy > 0
    none = ~occupied.any(2)
    occupied[none, 0], level[none, 0] = True, np.median(y)
    count = occupied.sum(2)
    shares = np.bincount(count.ravel()) / count.size
    best = int(shares.argmax())
    levels = np.sort(level[count == best][occupied[count == best]].reshape(-1, best), axis=1)
    heights = np.arcsinh(np.median(levels, 0) * WIGGLE / floor) / WIGGLE
    return Plateaus(
        k_probabilities={k: float(share) for k, share in enumerate(shares) if share},
        count=count,
        levels=levels * unit,
        states=_states(height, heights, flat),
        background=float(1 - occupancy.sum(2).mean() / len(y)),
    )


def _ramps(height: np.ndarray) -> np.ndarray:
    """Points that are on their way somewhere. Left in, a long ramp would be read as a staircase.

    They lie in a monotone run that climbs over six spreads, and are at least a third as steep as its average.
    """
    rises = np.diff(height)
    run = np.cumsum(np.append(0, rises[1:] * rises[:-1] < 0))
    climb, steps = np.bincount(run, np.abs(rises))[run], np.bincount(run)[run]
    steep = (climb > 6) & (np.abs(rises) > climb / steps / 3)
    # A point beside a sharp jump is steep on one side only, and a peak is in two runs: both are kept.
    return np.pad(steep[1:] & steep[:-1] & (run[1:] == run[:-1]), 1, mode="edge")


def _states(height: np.ndarray, levels: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """Each point's level. A ramp does not take the levels that it merely passes through."""
    distance = np.abs(height[:, None] - levels)
    nearest = distance.argmin(1)
    settled = np.flatnonzero(flat & (distance.min(1) < 3))
    if not settled.size:
        return nearest
    points = np.arange(len(height))
    before = nearest[settled[np.maximum(np.searchsorted(settled, points, "right") - 1, 0)]]
    after = nearest[settled[np.minimum(np.searchsorted(settled, points), len(settled) - 1)]]
    return np.where(distance[points, before] <= distance[points, after], before, after)
