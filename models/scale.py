"""The facts about a series that its priors are scaled by, so that a model works in any units."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Scale(NamedTuple):
    """Each has shape (columns,)."""

    middle: np.ndarray  # halfway between the least and the greatest reading
    span: np.ndarray  # the distance between those two
    mean: np.ndarray
    sd: np.ndarray
    floor: np.ndarray  # the least noise worth modelling: half the smallest gap between values, which shows rounding
    memory: np.ndarray  # the most correlation between the noise of neighbouring rows

    @classmethod
    def of(cls, y: ArrayLike) -> "Scale":
        """The scale of a series of shape (rows,) or (rows, columns), with NaN for a gap."""
        y = np.asarray(y, float)
        y = y.reshape(len(y), -1)
        low, high = np.nanmin(y, 0), np.nanmax(y, 0)
        step = [np.diff(np.unique(column[~np.isnan(column)])).min() for column in y.T]
        return cls(
            (low + high) / 2, high - low, np.nanmean(y, 0), np.nanstd(y, 0), np.array(step) / 2, np.ones(len(step))
        )

    def coarse(self, columns: np.ndarray, rows: int) -> "Scale":
        """The scale for a series that trends or wanders in the marked columns, and so has no steady regimes.

        Left alone, its noise becomes a random walk that hides any shift of level, and each change in its smoothness
        becomes a regime. Here the noise is as large as the whole series, so that only broad, lasting shifts count. It
        is forgotten within the cube root of the length, the usual rate for the window of a long-run variance.
        """
        memory = (rows ** (1 / 3) - 1) / (rows ** (1 / 3) + 1)
        floor = np.maximum(self.floor, self.sd * np.sqrt(1 - memory**2))
        return self._replace(floor=np.where(columns, floor, self.floor), memory=np.where(columns, memory, self.memory))
