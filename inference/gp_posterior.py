"""A Gaussian process on a fixed set of candidates, brought up to date one reading at a time."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import blas, lapack
from scipy.spatial.distance import cdist

from saltus.models.gaussian_process import correlation

# The least variance of a reading, as a share of the prior's: enough for Cholesky on 10,000 exact readings.
JITTER = 1e-10
# Covariances are built in blocks of this many entries, which stay in the cache.
BLOCK = 2**14


@dataclass(frozen=True)
class Kernel:
    """A Gaussian-process prior, in the data's units.

    Attributes
    ----------
    length : float or sequence
        The length scale, for all axes or for each.
    amplitude : float
        The sd of the smooth part of the field.
    shape : str
        "squared_exponential", "matern52", "matern32" or "matern12", from smooth to rough.
    mean, mean_sd : float
        The field's average, and how far off that may be.
    grain : float
        The sd of the part of the field that neighbouring sites do not share.
    effect, effect_length : float, and float or sequence
        The sd and length scale of a smooth effect of each axis alone, which the shape "additive" adds to a
        squared exponential.
    """

    length: float | Sequence[float]
    amplitude: float = 1.0
    shape: str = "squared_exponential"
    mean: float = 0.0
    mean_sd: float = 0.0
    grain: float = 0.0
    effect: float = 0.0
    effect_length: float | Sequence[float] = 1.0

    def variance(self, axes: int) -> float:
        return self.mean_sd**2 + self.amplitude**2 + self.grain**2 + (self.shape == "additive") * axes * self.effect**2

    def between(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The covariance of two sets of points, each already divided by `length`."""
        squared = cdist(first, second, "sqeuclidean")
        covariance = self.amplitude**2 * correlation(self.shape, squared) + self.mean_sd**2
        if self.shape == "additive":
            stretch = np.divide(self.length, self.effect_length)
            for ours, theirs in zip((first * stretch).T, (second * stretch).T):
                covariance += self.effect**2 * correlation(self.shape, (ours[:, None] - theirs) ** 2)
        covariance[squared == 0] = self.variance(first.shape[1])
        return covariance


class Readings(NamedTuple):
    """Points (n, d), values (n,) and the stated sd of each one's noise (n,), which is NaN where it is to be learned."""

    points: np.ndarray
    values: np.ndarray
    noise: np.ndarray

    def take(self, rows: slice | np.ndarray) -> Readings:
        return Readings(*(column[rows] for column in self))


class Posterior:
    """The field at the candidates, given the readings.

    With L the Cholesky factor of the readings' covariance, `rows` is L^-1 K(readings, candidates) and `surprise`
    is L^-1 (values - mean). A new reading appends to each, at the cost of one product with `rows`.
    `noise` stands in for a reading's NaN noise, and `room` is the number of readings to leave space for.
    """

    def __init__(self, candidates: np.ndarray, kernel: Kernel, noise: float, readings: Readings, room: int) -> None:
        self.kernel, self.noise, self.count = kernel, noise, len(readings.values)
        self.length, self.prior_variance = np.asarray(kernel.length), float(kernel.variance(candidates.shape[1]))
        self.sites, self.points = candidates / self.length, readings.points / self.length
        self.rows = np.empty((self.count + room, len(candidates)))
        self.factor, self.surprise = np.zeros((0, 0)), np.zeros(0)
        self.mean = np.full(len(candidates), float(kernel.mean))
        self.variance = np.full(len(candidates), self.prior_variance)
        if self.count:
            self._absorb(readings)

    def _absorb(self, readings: Readings) -> None:
        covariance = self.kernel.between(self.points, self.points) + np.diag(self.scatter(readings.noise))
        self.factor = np.asfortranarray(np.linalg.cholesky(covariance))
        self.surprise = lapack.dtrtrs(self.factor, readings.values - self.kernel.mean, lower=True)[0]
        for block in self.blocks():
            cross = self.kernel.between(self.points, self.sites[block])
            rows = blas.dtrsm(1.0, self.factor, cross.T, side=1, lower=True, trans_a=1, overwrite_b=True).T
            self.rows[: self.count, block] = rows
            self.mean[block] += self.surprise @ rows
            self.variance[block] -= np.einsum("ij,ij->j", rows, rows)

    def blocks(self) -> list[slice]:
        """The candidates in runs that are short enough to pair with every reading."""
        width = max(BLOCK // self.count, 128)
        return [slice(start, start + width) for start in range(0, len(self.sites), width)]

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(np.maximum(self.variance, JITTER * self.prior_variance))

    def scatter(self, noise: np.ndarray | float) -> np.ndarray:
        """The variance of readings with this stated noise."""
        return np.where(np.isnan(noise), self.noise, noise) ** 2 + JITTER * self.prior_variance

    def add(self, point: np.ndarray, value: float, noise: float) -> tuple[float, float]:
        """Condition on one more reading. Returns its miss in sd, and the variance, as predicted before it came."""
        count, point = self.count, point[None] / self.length
        link = self.kernel.between(point, self.points)[0]
        if count:
            link = lapack.dtrtrs(self.factor, link, lower=True)[0]
        pivot = np.sqrt(max(self.prior_variance - link @ link, 0.0) + self.scatter(noise))
        row = (self.kernel.between(point, self.sites)[0] - link @ self.rows[:count]) / pivot
        surprise = (value - self.kernel.mean - link @ self.surprise) / pivot
        factor = np.zeros((count + 1, count + 1), order="F")
        factor[:count, :count], factor[count, :count], factor[count, count] = self.factor, link, pivot
        self._reserve(1)
        self.rows[count] = row
        self.factor, self.count = factor, count + 1
        self.points, self.surprise = np.concatenate([self.points, point]), np.append(self.surprise, surprise)
        self.mean, self.variance = self.mean + surprise * row, self.variance - row**2
        return surprise, float(pivot**2)

    def fork(self, room: int) -> Self:
        """A copy for `room` imagined readings. It borrows the spare rows, so it is good until the next `add` here."""
        self._reserve(room)
        return copy.copy(self)

    def _reserve(self, room: int) -> None:
        if self.count + room > len(self.rows):
            rows = np.empty((self.count + self.count // 4 + room, len(self.sites)))
            rows[: self.count] = self.rows[: self.count]
            self.rows = rows

    def covariance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The posterior covariance between two sets of candidates, given by index."""
        rows = self.rows[: self.count]
        prior = self.kernel.between(self.sites[first], self.sites[second])
        return prior - rows.take(first, axis=1).T @ rows.take(second, axis=1)

    def held_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Each reading's miss in sd, and its variance, as predicted by all the other readings."""
        inverse = lapack.dtrtri(self.factor, lower=True)[0]
        variance = 1 / np.einsum("ij,ij->j", inverse, inverse)
        return (self.surprise @ inverse) * np.sqrt(variance), variance
