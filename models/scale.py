"""The facts about a series that its priors are scaled by, so that a model works in any units."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import median_filter

# A lone reading this many ranges beyond all its kind is a spike. Noise alone stays within about one.
SPIKE = 3.0


class Scale(NamedTuple):
    """Each has shape (columns,)."""

    middle: np.ndarray  # halfway between the least and the greatest reading
    span: np.ndarray  # the distance between those two
    mean: np.ndarray
    sd: np.ndarray
    floor: np.ndarray  # the least noise worth modelling: half the smallest gap between values, which shows rounding
    memory: np.ndarray  # the most correlation between the noise of neighbouring rows
    stay: np.ndarray  # rows to add to the expected length of a visit

    @classmethod
    def of(cls, y: ArrayLike) -> Scale:
        """The scale of a series of shape (rows,) or (rows, columns), with NaN for a gap."""
        y = np.asarray(y, float)
        y = y.reshape(len(y), -1)
        low, high = np.nanmin(y, 0), np.nanmax(y, 0)
        step = [np.diff(np.unique(column[~np.isnan(column)])).min() for column in y.T]
        limits = np.array(step) / 2, np.ones(len(step)), np.zeros(len(step))
        return cls((low + high) / 2, high - low, np.nanmean(y, 0), np.nanstd(y, 0), *limits)

    @classmethod
    def without_spikes(cls, y: np.ndarray) -> Scale:
        """The scale of a series (rows, columns) for a model with outliers, so that a -9999 cannot widen its priors."""
        y = y.copy()
        for column in y.T:
            lasting = median_filter(column[~np.isnan(column)], 3, mode="mirror")
            if (span := np.ptp(lasting)) > 0:
                column[np.abs(column - np.clip(column, lasting.min(), lasting.max())) > SPIKE * span] = np.nan
        return cls.of(y)

    def clip(self, y: np.ndarray) -> np.ndarray:
        """The series with its spikes cut down to the range."""
        return np.clip(y, self.middle - self.span / 2, self.middle + self.span / 2)

    @property
    def wanders(self) -> np.ndarray:
        """The columns that are read coarsely, or muted."""
        return self.stay > 0

    @property
    def straight(self) -> np.ndarray:
        """The columns that are muted."""
        return self.wanders & (self.memory == 1)

    def coarse(self, columns: np.ndarray, rows: int) -> Scale:
        """The scale for a series that trends or wanders in the marked columns, and so has no steady regimes.

        Left alone, its noise becomes a random walk that hides any shift of level, and each change in its smoothness
        becomes a regime. Here the noise is as large as the whole series, so that only broad shifts count. It is
        forgotten within the cube root of the length, the usual rate for the window of a long-run variance. A visit is
        expected to last as long as the series, so that only lasting shifts count.
        """
        memory = (rows ** (1 / 3) - 1) / (rows ** (1 / 3) + 1)
        floor = np.maximum(self.floor, self.sd * np.sqrt(1 - memory**2))
        return self._replace(
            floor=np.where(columns, floor, self.floor),
            memory=np.where(columns, memory, self.memory),
            stay=np.where(columns, rows, self.stay).astype(float),
        )

    def muted(self, columns: np.ndarray) -> Scale:
        """The scale at which marked coarse columns show no trend: their noise stays large, and may follow it."""
        return self._replace(memory=np.where(columns, 1, self.memory))
