"""Integrals of gridded values against overlapping smooth windows, and the covariance that noise gives them."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import ndimage, sparse
from scipy.linalg import lapack

from saltus.equations.sheet import even_edges
from saltus.equations.splines import Axis, Basis, along_axes, rows
from saltus.equations.symbols import Orders

STENCIL = 6  # points in the local polynomial through the data that is integrated exactly
JITTER = 1e-14


class Band:
    """The Cholesky factor of a positive matrix with a narrow band, given in LAPACK's lower storage."""

    def __init__(self, band: np.ndarray) -> None:
        band[0] *= 1 + JITTER
        self.factor, failed = lapack.dpbtrf(band, lower=True)
        if failed or not np.isfinite(self.factor[0]).all():
            raise np.linalg.LinAlgError("The matrix is not positive.")

    def whiten(self, right: np.ndarray) -> np.ndarray:
        return lapack.dtbtrs(self.factor, right, uplo="L")[0]

    def solve(self, right: np.ndarray) -> np.ndarray:
        return lapack.dpbtrs(self.factor, right, lower=True)[0]

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.factor[0]).sum())


class Line:
    """The windows along one axis: B-splines that vanish at both ends with their derivatives below `order`."""

    def __init__(self, points: np.ndarray, cells: int, order: int) -> None:
        degree = max(order + 2, 4)
        axis = Axis(points[0], points[-1], edges=even_edges(points, max(cells, 2 * order - degree + 2)))
        basis, unit = Basis(axis, degree, trim=order), axis.unit(points)
        nodes, weights = Axis(0, 1, edges=tuple(np.union1d(unit, axis.edges))).quadrature()
        # On uneven points a long stencil magnifies the noise.
        steps = np.diff(unit)
        through = _interpolation(
            unit, nodes, min(STENCIL if np.abs(np.diff(np.log(steps))).max() < 1.2 else 2, len(unit))
        )
        self.weights = [
            ((-1) ** own * (basis.matrix(nodes, own).T * weights) @ through).toarray() for own in range(order + 1)
        ]
        reach = (np.abs(self.weights[0]) > 0).astype(float)
        self.pairs, self.size = np.nonzero(reach @ reach.T), basis.size
        self.paired = functools.cache(self._paired)

    def _paired(self, first: int, second: int) -> sparse.csr_array:
        return sparse.csr_array(self.weights[first][self.pairs[0]] * self.weights[second][self.pairs[1]])


class Windows:
    """Products of the windows along each axis of a grid, with about `cells` cells on each."""

    def __init__(self, points: Sequence[np.ndarray], cells: Sequence[int], orders: Sequence[int]) -> None:
        self.lines = [Line(*each) for each in zip(points, cells, orders)]
        self.grid, self.shape = [len(own) for own in points], [line.size for line in self.lines]
        self.size = math.prod(self.shape)
        # The longest axis varies slowest, for the narrowest band.
        self.turn = np.argsort(self.shape)[::-1].tolist()
        strides = np.cumprod([1, *np.take(self.shape, self.turn[:0:-1])])[::-1][np.argsort(self.turn)]
        row, column = (sum(np.ix_(*(line.pairs[side] * s for line, s in zip(self.lines, strides)))) for side in (0, 1))
        self.lower = np.flatnonzero(np.greater_equal(row, column))
        self.places = np.ravel(row - column)[self.lower], np.ravel(column)[self.lower]

    def integrate(self, values: Any, outer: Orders) -> np.ndarray:
        """The integral of each window times the derivative `outer` of `values`, which broadcast to the grid."""
        matrices = [line.weights[order] for line, order in zip(self.lines, outer)]
        return _contracted(matrices, values).transpose(self.turn).ravel()

    def spread(self, weights: np.ndarray, outer: Orders) -> np.ndarray:
        """The transpose of `integrate`."""
        block = weights.reshape(*np.take(self.shape, self.turn)).transpose(*np.argsort(self.turn))
        return np.ascontiguousarray(
            along_axes([line.weights[order].T for line, order in zip(self.lines, outer)], block)
        )

    def widened(self, columns: np.ndarray, width: float) -> np.ndarray:
        """`columns` of integrals, for windows that are blended with their neighbours over `width` cells."""
        block = columns.reshape(*np.take(self.shape, self.turn), -1)
        return ndimage.gaussian_filter(block, [width] * len(self.shape) + [0], mode="constant").reshape(columns.shape)

    def covariance(self, products: Mapping[tuple[Orders, Orders], Any]) -> Band:
        """The factor of the sum over (a, b) of W_a diag(products) W_b', plus its transpose."""
        total: Any = 0.0
        for (first, second), values in products.items():
            total = total + _contracted([line.paired(*pair) for line, *pair in zip(self.lines, first, second)], values)
        mirrored = total[np.ix_(*(np.lexsort(line.pairs) for line in self.lines))]
        band = np.zeros((self.places[0].max() + 1, self.size), order="F")
        band[self.places] = (total + mirrored).ravel()[self.lower]
        return Band(band)


def _contracted(matrices: Sequence[Any], values: Any) -> np.ndarray:
    """`along_axes`, without spreading `values` along the axes where they are constant."""
    values = np.reshape(values, np.shape(values) or [1] * len(matrices))
    return along_axes([m if n > 1 else m.sum(axis=1)[:, None] for m, n in zip(matrices, values.shape)], values)


def _interpolation(points: np.ndarray, nodes: np.ndarray, width: int) -> sparse.csr_array:
    """The matrix from values at `points` to the polynomial through the nearest `width` of them, at `nodes`."""
    near = np.clip(np.searchsorted(points, nodes) - width // 2, 0, len(points) - width)[:, None] + np.arange(width)
    own, same = points[near], np.eye(width, dtype=bool)
    factors = (nodes[:, None] - own)[:, None] / (own[:, :, None] - own[:, None] + same)
    return rows(near, np.where(same, 1.0, factors).prod(2), len(points))
