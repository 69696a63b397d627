"""B-splines along an axis, and their tensor products. Positions are in unit coordinates, from 0 to 1."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline


@dataclass(frozen=True)
class Axis:
    """The cells along one coordinate. `breaks` are the edges at which a coefficient jumps."""

    low: float
    high: float
    periodic: bool = False
    degree: int = 5
    edges: tuple[float, ...] = (0.0, 1.0)
    breaks: tuple[float, ...] = ()

    @property
    def span(self) -> float:
        return self.high - self.low

    def unit(self, values: np.ndarray) -> np.ndarray:
        unit = (values - self.low) / self.span
        return unit % 1.0 if self.periodic else unit

    def real(self, unit: np.ndarray) -> np.ndarray:
        return self.low + self.span * unit

    def divided(self, cells: float, breaks: Sequence[float] = ()) -> Axis:
        """About `cells` cells, of equal width between one break and the next."""
        cells = max(cells, self.degree + 1) if self.periodic else cells
        ends = np.unique([0.0, *breaks, 1.0])
        parts = [np.linspace(a, b, math.ceil(cells * (b - a) - 1e-9) or 1, endpoint=False) for a, b in pairwise(ends)]
        return replace(self, edges=(*np.concatenate(parts).tolist(), 1.0), breaks=tuple(sorted(breaks)))

    def moved(self, breaks: Sequence[float]) -> Axis:
        """The same cells, stretched so that the breaks are at new places."""
        old, new = np.unique([0.0, *self.breaks, 1.0]), np.unique([0.0, *breaks, 1.0])
        return replace(self, edges=tuple(np.interp(self.edges, old, new).tolist()), breaks=tuple(sorted(breaks)))

    def quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        """Gauss points and weights in every cell."""
        nodes, weights = _gauss(self.degree + 1)
        widths = np.diff(self.edges)[:, None] / 2
        return (np.array(self.edges[:-1])[:, None] + widths * (nodes + 1)).ravel(), (widths * weights).ravel()


_gauss = functools.cache(np.polynomial.legendre.leggauss)


@dataclass(frozen=True)
class Basis:
    """Splines on an axis, with `repeat` knots at each break, less `trim` functions at each end."""

    axis: Axis
    degree: int
    repeat: int = 1
    trim: int = 0
    knots: np.ndarray = field(init=False, compare=False)
    size: int = field(init=False, compare=False)

    def __post_init__(self) -> None:
        edges, degree = np.array(self.axis.edges), self.degree
        knots = np.repeat(edges[:-1], np.where(np.isin(edges[:-1], self.axis.breaks), self.repeat, 1))
        if self.axis.periodic:
            turn, index = np.divmod(np.arange(-degree, len(knots) + degree + 1), len(knots))
            knots, size = knots[index] + turn, len(knots)
        else:
            knots = np.r_[np.zeros(degree + 1), knots[knots > 0], np.ones(degree + 1)]
            size = len(knots) - degree - 1 - 2 * self.trim
        object.__setattr__(self, "knots", knots)
        object.__setattr__(self, "size", size)

    @property
    def centres(self) -> np.ndarray:
        """The middle of each function's support."""
        return np.convolve(self.knots, np.ones(self.degree + 2) / (self.degree + 2), "valid")[: self.size]

    def local(self, points: np.ndarray, order: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The functions that are not zero at each point, and their derivatives in the data's units.

        Both have shape (points, degree + 1).
        """
        width, count = self.degree + 1, len(self.knots) - self.degree - 1
        first = np.clip(np.searchsorted(self.knots, points, "right") - width, 0, count - width)[:, None]
        # No two overlapping functions have the same index modulo `width`, so one spline can carry each residue.
        residues = (np.arange(count)[:, None] % width == np.arange(width)).astype(float)
        values = BSpline.construct_fast(self.knots, residues, self.degree)(points, order) / self.axis.span**order
        index = first + (np.arange(width) - first) % width
        if self.axis.periodic:
            return index % self.size, values
        index -= self.trim
        return np.clip(index, 0, self.size - 1), np.where((index >= 0) & (index < self.size), values, 0.0)

    def matrix(self, points: np.ndarray, order: int = 0) -> sparse.csr_array:
        return rows(*self.local(points, order), self.size)


def rows(index: np.ndarray, values: np.ndarray, size: int) -> sparse.csr_array:
    """The sparse matrix with `size` columns that has these entries in each row."""
    starts = np.arange(len(index) + 1) * index.shape[1]
    return sparse.csr_array((values.ravel(), index.ravel(), starts), shape=(len(index), size))


def design(bases: Sequence[Basis], points: np.ndarray, orders: Sequence[int] | None = None) -> sparse.csr_array:
    """Tensor-product splines at scattered `points` of shape (n, axes), one row to a point."""
    index, values = np.zeros((len(points), 1), int), np.ones((len(points), 1))
    for basis, column, order in zip(bases, points.T, orders or [0] * len(bases)):
        own_index, own_values = basis.local(column, order)
        index = (index[:, :, None] * basis.size + own_index[:, None]).reshape(len(points), -1)
        values = (values[:, :, None] * own_values[:, None]).reshape(len(points), -1)
    return rows(index, values, math.prod(basis.size for basis in bases))


def along_axes(matrices: Sequence[sparse.sparray | np.ndarray], array: np.ndarray) -> np.ndarray:
    """Multiply each axis of `array` by its own matrix."""
    for matrix in matrices:
        array = (matrix @ array.reshape(matrix.shape[1], -1)).T
    return array.reshape([matrix.shape[0] for matrix in matrices])


@dataclass(frozen=True)
class Spline:
    """A function of all the coordinates."""

    bases: tuple[Basis, ...]
    weights: np.ndarray

    def at(self, points: np.ndarray, orders: Sequence[int] | None = None) -> np.ndarray:
        parts = np.array_split(points, 1 + len(points) // 16384)  # each stays in the processor's cache
        return np.concatenate([design(self.bases, part, orders) @ self.weights.ravel() for part in parts])

    def on(self, grid: Sequence[np.ndarray], orders: Sequence[int]) -> np.ndarray:
        return along_axes([*map(Basis.matrix, self.bases, grid, orders)], self.weights)

    def projected(self, bases: tuple[Basis, ...]) -> Spline:
        """The nearest function on other bases."""
        matrices = []
        for old, new in zip(self.bases, bases):
            points = new.axis.quadrature()[0]
            own = new.matrix(points).toarray()
            matrices.append(np.linalg.solve(own.T @ own, own.T @ old.matrix(points)))
        return Spline(bases, along_axes(matrices, self.weights))
