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
    step: np.ndarray  # the least distance between two readings that differ, which shows any rounding

    @classmethod
    def of(cls, y: ArrayLike) -> "Scale":
        """The scale of a series of shape (rows,) or (rows, columns), with NaN for a gap."""
        y = np.asarray(y, float)
        y = y.reshape(len(y), -1)
        low, high = np.nanmin(y, 0), np.nanmax(y, 0)
        step = [np.diff(np.unique(column[~np.isnan(column)])).min() for column in y.T]
        return cls((low + high) / 2, high - low, np.nanmean(y, 0), np.nanstd(y, 0), np.array(step))
