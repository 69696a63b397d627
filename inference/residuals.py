"""What residuals say about the noise: which readings are spikes, and how far the rest are correlated."""

import itertools

import numpy as np
from scipy.spatial import KDTree

SPIKE = 4.5  # standard deviations: Gaussian noise gets there once in 150,000 readings
NEIGHBOURS = 16
LEAST_BLOCKS = 24  # for the variance of their means to be known to 30%


def spikes(points: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The readings that are far from the fit where their neighbours are not. A misfit of the model is no spike."""
    size = np.abs(residuals)
    far = size > SPIKE * 1.4826 * np.median(size)
    if far.any():
        near = KDTree(points).query(points[far], min(NEIGHBOURS + 1, len(points)))[1][:, 1:]
        far[far] = size[far] > SPIKE * np.median(size[near], axis=1)
    return far


def inflation(points: np.ndarray, residuals: np.ndarray) -> float:
    """How many readings are worth one independent reading: 1 unless the residuals are clearly correlated.

    Sums over blocks of n independent residuals have n times their variance. This is the largest excess over that,
    among blocks of many sizes and shapes, that chance cannot explain.
    """
    every = 1 + len(points) // 200_000
    points, residuals = points[::every], residuals[::every]
    worst, variance = 1.0, np.mean(residuals**2)
    for cuts in itertools.product(2 ** np.arange(0, 13, 1 + points.shape[1] // 3), repeat=points.shape[1]):
        if not LEAST_BLOCKS <= np.prod(cuts) <= len(points) / 3:
            continue
        block = np.ravel_multi_index(tuple((points * cuts).astype(int).T), cuts, mode="clip")
        counts, sums = np.bincount(block), np.bincount(block, residuals)
        if (blocks := np.count_nonzero(counts)) >= LEAST_BLOCKS:
            excess = np.sum(sums[counts > 0] ** 2 / counts[counts > 0]) / (blocks * variance)
            if excess > 1 + 7 * np.sqrt(2 / blocks):
                worst = max(worst, 1 + (excess - 1) * every)
    return float(worst)
