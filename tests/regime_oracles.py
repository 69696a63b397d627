"""Exact answers for tiny series, by listing every path of regimes. Nothing here uses JAX or saltus."""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
from scipy import integrate, special, stats

LEVELS, LOG_PRECISIONS = np.meshgrid(np.linspace(-14, 14, 561), np.linspace(-7, 5, 121))


def path_probability(path: tuple[int, ...], count: int, weight: stats.rv_continuous, markov: bool) -> float:
    """The prior chance of a path, with each unnormalised weight drawn from `weight`."""
    if not markov:
        return _choices(weight, tuple(sorted(np.bincount(path, minlength=count))), None)
    moves = np.zeros((count, count), int)
    np.add.at(moves, (list(path[:-1]), list(path[1:])), 1)
    return np.prod([_choices(weight, tuple(sorted(np.delete(row, k))), row[k]) for k, row in enumerate(moves)]) / count


@functools.cache
def _choices(weight: stats.rv_continuous, picks: tuple[int, ...], stays: int | None) -> float:
    """E[prod w^picks / total^n], using total^-n = the integral of u^(n-1) exp(-u total) / (n-1)!."""
    if not (n := sum(picks) + (stays or 0)):
        return 1.0
    w, u = np.exp(np.linspace(-40, 8, 500)), np.exp(np.linspace(-12, 25, 400))
    parts = [integrate.trapezoid(weight.pdf(w) * w ** (k + 1) * np.exp(-u[:, None] * w), np.log(w)) for k in picks]
    return integrate.trapezoid(u**n * np.exp(-u * (stays is not None)) * np.prod(parts, 0), np.log(u)) / special.gamma(
        n
    )


def enumerate_posterior(
    y: np.ndarray,
    *,
    count: np.ndarray,
    level: stats.rv_continuous,
    precision: stats.rv_continuous,
    weight: stats.rv_continuous,
    memory: float | None,
) -> tuple[np.ndarray, np.ndarray]:
    """p(K) from K = 1, and given each K the means of the sums of `statistics` over the regimes.

    `count` is the prior on K. Without a `memory` the model is a mixture.
    """
    sd = np.exp(-LOG_PRECISIONS / 2)
    prior = level.pdf(LEVELS) * precision.pdf(np.exp(LOG_PRECISIONS)) * np.exp(LOG_PRECISIONS)
    prior /= prior.sum()

    @functools.cache
    def regime(rows: tuple[int, ...]) -> tuple[float, np.ndarray]:
        joint = prior.copy()
        for row in rows:
            carried = memory if memory and row - 1 in rows else 0.0
            joint *= stats.norm.pdf(y[row], LEVELS + carried * (y[row - 1] - LEVELS), sd * np.sqrt(1 - carried**2))
        return joint.sum(), (joint * statistics(LEVELS, np.exp(LOG_PRECISIONS))).sum((1, 2)) / joint.sum()

    evidence, means = np.zeros(len(count)), np.zeros((len(count), 3))
    for k in range(1, len(count) + 1):
        for path in itertools.product(range(k), repeat=len(y)):
            densities, moments = zip(*(regime(tuple(np.flatnonzero(np.equal(path, j)))) for j in range(k)))
            joint = path_probability(path, k, weight, memory is not None) * np.prod(densities)
            evidence[k - 1] += joint
            means[k - 1] += joint * np.sum(moments, 0)
    return count * evidence / (count @ evidence), means / evidence[:, None]


def statistics(level: np.ndarray, precision: np.ndarray) -> np.ndarray:
    return np.stack([np.tanh(level), np.abs(np.tanh(level)), np.log(precision)])


def enumerate_paths(
    first: np.ndarray, transition: np.ndarray, density: Callable[[int, int, bool, bool], float], rows: int
) -> tuple[np.ndarray, ...]:
    """Every path, with every choice of outliers, and the joint density of each with the readings.

    `density` takes a row, its regime, whether the noise carries on from the row before, and whether it is an outlier.
    """
    listed = []
    for path in itertools.product(range(len(first)), repeat=rows):
        prior = first[path[0]] * transition[path[:-1], path[1:]].prod()
        for stray in itertools.product([False, True], repeat=rows):
            carried = [t > 0 and path[t] == path[t - 1] and not stray[t - 1] for t in range(rows)]
            listed.append((path, stray, prior * math.prod(map(density, range(rows), path, carried, stray))))
    return tuple(map(np.array, zip(*listed)))


def assert_agrees(draws: np.ndarray, exact: np.ndarray, *, precision: float) -> None:
    """The mean over the first axis is within 4.5 standard errors of `exact`, and each error is under `precision`."""
    batches = np.stack([batch.mean(0) for batch in np.array_split(draws, 40)])
    error = batches.std(0, ddof=1) / np.sqrt(len(batches))
    assert np.all(error < precision), f"the chain mixes too slowly to judge: {error}"
    assert np.all(np.abs(draws.mean(0) - exact) <= 4.5 * error + 1e-9), f"{draws.mean(0)} +- {error}, not {exact}"
