"""A spline through noisy readings, with no equation: the number of cells along each axis is cross-validated."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from saltus.equations.banded import Normal, sweep_order
from saltus.equations.splines import Axis, Basis, Spline, design

GROWTH = 1.5  # of the cells along one axis, from one trial to the next
MOST_WEIGHTS = 4000
STIFFNESS = 1e-3  # of second differences, against one reading: enough to bridge gaps, too little to bias


@dataclass(frozen=True)
class Smooth:
    """A smoothed field, the noise that it leaves, and its generalised cross-validation score."""

    spline: Spline
    residuals: np.ndarray
    noise: float
    score: float

    @property
    def cells(self) -> tuple[int, ...]:
        return tuple(len(basis.axis.edges) - 1 for basis in self.spline.bases)


def smooth(axes: Sequence[Axis], points: np.ndarray, values: np.ndarray, cells: tuple[int, ...] = ()) -> Smooth:
    """Smooth `values` at `points`, of shape (n, axes) in unit coordinates, with at least `cells` if they fit."""

    @functools.cache
    def fit(cells: tuple[int, ...]) -> Smooth:
        return _fit(tuple(Basis(axis.divided(n), axis.degree) for axis, n in zip(axes, cells)), points, values)

    def allowed(cells: tuple[int, ...]) -> bool:
        size = math.prod(n + axis.degree * (not axis.periodic) for axis, n in zip(axes, cells))
        return size <= min(MOST_WEIGHTS, len(values) / 2) and all(np.less_equal(cells, distinct))

    def grown(cells: tuple[int, ...], along: Sequence[int], steps: int = 1) -> tuple[int, ...]:
        return tuple(math.ceil(n * GROWTH**steps) if axis in along else n for axis, n in enumerate(cells))

    distinct, every = [len(np.unique(column)) for column in points.T], range(len(axes))
    if not (cells and allowed(cells)):
        cells = tuple(axis.degree + 1 if axis.periodic else 2 for axis in axes)
    while fit(cells).noise > 1e-6 * values.std():
        # A wave shows only once it is resolved, and along every axis, so longer strides follow the short ones.
        rounds = [[grown(cells, [axis]) for axis in every], [grown(cells, every)]]
        if fit(cells).noise > 0.1 * values.std():
            rounds += [[grown(cells, along, steps) for along in [*zip(every), every]] for steps in range(2, 12)]
        for trials in rounds:
            best = min(filter(allowed, trials), key=lambda trial: fit(trial).score, default=cells)
            if fit(best).score < 0.98 * fit(cells).score:
                cells = best
                break
        else:
            break
    return fit(cells)


def _fit(bases: tuple[Basis, ...], points: np.ndarray, values: np.ndarray) -> Smooth:
    matrix, sizes, mean = design(bases, points), [basis.size for basis in bases], values.mean()
    blocks = [matrix]
    for axis, size in enumerate(sizes):
        second = sparse.diags_array([1.0, -2.0, 1.0], offsets=[0, 1, 2], shape=(size - 2, size)) * STIFFNESS**0.5
        before, after = (sparse.eye_array(math.prod(part)) for part in (sizes[:axis], sizes[axis + 1 :]))
        blocks.append(sparse.kron(sparse.kron(before, second, format="csr"), after, format="csr"))
    normal = Normal(sparse.vstack(blocks, format="csr"), np.full(matrix.shape[1], 1e-9), sweep_order([bases]))
    weights = normal.solve(matrix.T @ (values - mean))
    residuals = values - mean - matrix @ weights
    spare = max(len(values) - len(weights), 1)
    variance = residuals @ residuals / spare
    return Smooth(Spline(bases, weights.reshape(sizes) + mean), residuals, variance**0.5, variance / spare)
