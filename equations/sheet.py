"""One record of a field on a grid, with its noise and a smoothed copy. Gaps and scattered readings are filled in."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, ndimage, sparse, spatial, special

from saltus.equations.smoothing import Smooth, smooth
from saltus.equations.splines import Axis, Basis, Spline, along_axes

DEGREE = 7
GROWTH = 1.35  # of the smoother's cells, from one trial to the next
MOST_CELLS = 160
DIFFERENCES = 4  # along each axis: their product removes a smooth signal and leaves the noise
NEIGHBOURS = 500  # readings in a local estimate of the noise
MOST_SIGNAL = 1e8  # the sum of (signal / noise)^2: past it, errors of quadrature and of the data's own solver show


@dataclass(frozen=True)
class Sheet:
    """A field on the grid `points`.

    `variance` is the noise as sums over windows see it, with a floor; `scatter` is that of a single value, which
    biases its powers. `cells` is how many the signal needs along each axis, and `spline` has a few more.
    """

    points: tuple[np.ndarray, ...]
    values: np.ndarray
    noise: float
    variance: np.ndarray
    scatter: np.ndarray
    cells: tuple[int, ...]
    spline: Spline
    spikes: int  # readings that were set aside

    @property
    def typical_sd(self) -> float:
        """Of the white noise on the grid that would leave the smoothed field as uncertain as it is."""
        return float(np.sqrt(np.median(self.variance)))

    def smoothed(self, orders: Sequence[int]) -> np.ndarray:
        return on_grid(self.spline, self.points, orders)


def sheets(points: np.ndarray, columns: np.ndarray) -> list[Sheet]:
    """A sheet for each of `columns`, of shape (readings, fields), all on one grid."""
    axes, places = zip(*(np.unique(column, return_inverse=True) for column in points.T))
    shape = tuple(map(len, axes))
    if math.prod(shape) > 2 * len(points):
        return _scattered(points, columns)
    flat, found = np.ravel(np.ravel_multi_index(places, shape)), []
    for column in columns.T:
        seen = np.isfinite(column)
        counts = np.bincount(flat[seen], minlength=math.prod(shape)).reshape(shape)
        with np.errstate(invalid="ignore"):
            values = np.bincount(flat[seen], column[seen], counts.size).reshape(shape) / counts
        around = _around(values)
        spiked = _spiked(values, around)
        values[spiked] = np.nanmedian(around[:, spiked], axis=0)
        seen &= ~spiked.ravel()[flat]
        noise, local = _noise(axes, values)
        scatter = np.array(noise**2)
        if not counts.all():
            fit = _detailed(axes, _unit(axes, points[seen]), column[seen])
            noise = float(np.fmin(noise, fit.noise))
            values = np.where(counts, values, on_grid(fit.spline, axes))
            # A filled value is as good as its neighbours in a small hole, and worthless deep in a large one.
            local = noise**2 * (1 + ndimage.distance_transform_edt(counts == 0)) ** 3 * counts.size / (counts > 0).sum()
            scatter = noise**2 * (counts > 0)
        found.append(_sheet(axes, values, noise, local, scatter, int(spiked.sum())))
    return found


def _scattered(points: np.ndarray, columns: np.ndarray) -> list[Sheet]:
    ends = list(zip(points.min(0), points.max(0)))
    seen, unit = np.isfinite(columns).T, _unit(ends, points)
    given = seen.sum(1)
    for own, column in zip(seen, columns.T):
        near = spatial.KDTree(unit[own]).query(unit[own], np.arange(4 * len(ends)) + 2)[1]
        own[own.copy()] = ~_spiked(column[own], column[own][near.T])
    fits = [_detailed(ends, unit[own], column[own]) for own, column in zip(seen, columns.T)]
    sizes = np.max([[basis.size for basis in fit.spline.bases] for fit in fits], axis=0)
    axes = tuple(np.linspace(*pair, max(4 * int(size), 40)) for pair, size in zip(ends, sizes))
    found = []
    for own, fit, spikes in zip(seen, fits, (given - seen.sum(1)).tolist()):
        counts = np.histogramdd(points[own], list(map(len, axes)), ends)[0]
        density = ndimage.gaussian_filter(counts, np.array(counts.shape) / sizes / 1.5)
        variance = fit.noise**2 / np.maximum(density, 1e-4 * density.mean())
        scatter = np.array(fit.noise**2 * fit.spline.weights.size / own.sum())
        found.append(_sheet(axes, on_grid(fit.spline, axes), fit.noise, variance, scatter, spikes))
    return found


def _detailed(grid: Sequence[Any], unit: np.ndarray, values: np.ndarray) -> Smooth:
    """A spline with more cells than predict best. Windows average its extra noise away, but would keep its bias."""
    best = smooth(_axes(grid), unit, values)
    for growth in (1.5, 1.2):
        cells = tuple(math.ceil(growth * count) + 1 for count in best.cells)
        if (finer := smooth(_axes(grid), unit, values, cells)).spline.weights.size > best.spline.weights.size:
            return finer
    return best


def _around(values: np.ndarray) -> np.ndarray:
    """The two neighbours on each side along each axis, of shape (neighbours, *grid)."""
    padded, inner = np.pad(values, 2, "reflect"), (slice(2, -2),) * values.ndim
    shifts = [(axis, slice(start, start + n)) for axis, n in enumerate(values.shape) for start in (0, 1, 3, 4)]
    return np.stack([padded[(*inner[:axis], own, *inner[axis + 1 :])] for axis, own in shifts])


def _spiked(values: np.ndarray, around: np.ndarray) -> np.ndarray:
    """Lone readings far outside the range of their neighbours. A front or a ridge has neighbours on its own side."""
    least, most = np.fmin.reduce(around), np.fmax.reduce(around)
    floor = max(np.nanmedian((most - least).flat[:: most.size // 5000 + 1]), 0.1 * np.nanstd(values))
    spiked = np.maximum(values - least, most - values) > 2 * floor
    # One neighbour at each extreme may be a spike too.
    ranked = np.sort(around[:, spiked], axis=0)
    count = np.isfinite(ranked).sum(0)
    low, high = ranked[1], np.take_along_axis(ranked, count[None] - 2, 0)[0]
    spiked[spiked.copy()] = (count > 4) & (np.abs(values[spiked] - (low + high) / 2) > 2.5 * (high - low) + 1.5 * floor)
    return spiked


def _sheet(
    points: tuple[np.ndarray, ...],
    values: np.ndarray,
    noise: float,
    variance: np.ndarray,
    scatter: np.ndarray,
    spikes: int,
) -> Sheet:
    floor = (values.var() or 1.0) * values.size / MOST_SIGNAL
    cells = _cells(points, values, max(float(np.median(variance)), floor))
    return Sheet(
        points, values, noise, np.maximum(variance, floor), scatter, cells, projected(points, cells, values), spikes
    )


def _noise(points: Sequence[np.ndarray], values: np.ndarray) -> tuple[float, np.ndarray]:
    """A robust estimate of the noise, and its variance: a map, if it is clearly larger in some places."""
    rough = along_axes(list(map(_differences, points)), values)
    if (seen := np.isfinite(rough)).sum() < 100 and not seen.all():
        return math.nan, np.array(math.nan)
    noise = float(np.median(np.abs(rough[seen])) / special.ndtri(0.75))
    if not seen.all() or np.mean(rough**2) <= (1.1 + 15 / rough.size**0.5) * noise**2:
        return noise, np.array(noise**2)
    local = ndimage.uniform_filter(np.pad(rough**2, DIFFERENCES // 2, "edge"), round(NEIGHBOURS ** (1 / values.ndim)))
    return noise, np.maximum(local, 0.01 * local.mean())


def _differences(points: np.ndarray) -> sparse.csr_array:
    """Divided differences, each scaled to keep the variance of white noise."""
    near = np.lib.stride_tricks.sliding_window_view(np.arange(len(points)), DIFFERENCES + 1)
    gaps = (points[near][:, :, None] - points[near][:, None]) / np.ptp(points)
    weights = 1 / (gaps + np.eye(DIFFERENCES + 1)).prod(2)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    return sparse.csr_array((weights.ravel(), (np.arange(len(near)).repeat(DIFFERENCES + 1), near.ravel())))


def _cells(points: Sequence[np.ndarray], values: np.ndarray, variance: float) -> tuple[int, ...]:
    """The cells along each axis with the least Mallows' Cp, chosen in turn with the earlier axes smoothed."""
    cells, reduced = [], values - values.mean()
    for own in points:
        reduced, best = reduced.reshape(len(own), -1), (math.inf, 0, reduced)
        if reduced.shape[1] > 48:  # the leading patterns along the other axes carry the signal
            patterns = np.linalg.qr(reduced.T @ (reduced @ reduced[:: max(len(own) // 48, 1)].T))[0]
        sample = reduced @ patterns if reduced.shape[1] > 48 else reduced
        for count in np.unique(np.round(GROWTH ** np.arange(math.log(min(MOST_CELLS, len(own) / 2), GROWTH)))):
            frame = _frame(_basis(own, int(count)), own.tobytes())[0]
            score = 2.5 * variance * frame.shape[1] * sample.shape[1] - np.sum((frame.T @ sample) ** 2)
            if score < best[0]:
                best = score, int(count), frame
            elif count > 3 * best[1] + 30:
                break
        cells.append(best[1])
        reduced = reduced.T @ best[2]
    return tuple(cells)


def even_edges(points: np.ndarray, cells: int) -> tuple[float, ...]:
    """Edges, in unit coordinates, with as many of the sorted `points` in each cell."""
    unit = (points - points[0]) / np.ptp(points)
    return tuple(np.interp(np.linspace(0, len(unit) - 1, cells + 1), np.arange(len(unit)), unit).tolist())


def _basis(points: np.ndarray, cells: int) -> Basis:
    degree = min(DEGREE, len(points) // 2)
    cells = max(min(cells, int(0.6 * len(points)) - degree), 1)
    return Basis(Axis(points[0], points[-1], edges=even_edges(points, cells)), degree)


@functools.lru_cache(maxsize=64)
def _frame(basis: Basis, points: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal columns that span a basis at the points, and the matrix from values to the basis's weights."""
    frame, triangle = linalg.qr(_sampled(basis, points, 0), mode="economic")
    return frame, linalg.solve_triangular(triangle, frame.T)


@functools.lru_cache(maxsize=128)
def _sampled(basis: Basis, points: bytes, order: int) -> np.ndarray:
    return basis.matrix(basis.axis.unit(np.frombuffer(points)), order).toarray()


def projected(points: Sequence[np.ndarray], cells: Sequence[int], values: np.ndarray) -> Spline:
    """The nearest spline with a few more than `cells`, as products of derivatives suffer most from bias."""
    bases = tuple(_basis(own, round(1.4 * count) + 1) for own, count in zip(points, cells))
    return Spline(bases, along_axes([_frame(basis, own.tobytes())[1] for basis, own in zip(bases, points)], values))


def on_grid(spline: Spline, points: Sequence[np.ndarray], orders: Sequence[int] | None = None) -> np.ndarray:
    each = zip(spline.bases, points, orders or [0] * len(points))
    matrices = [_sampled(basis, own.tobytes(), order) for basis, own, order in each]
    return np.ascontiguousarray(along_axes(matrices, spline.weights))


def _axes(points: Sequence[Sequence[float] | np.ndarray]) -> list[Axis]:
    return [Axis(own[0], own[-1]) for own in points]


def _unit(grid: Sequence[Sequence[float] | np.ndarray], points: np.ndarray) -> np.ndarray:
    return np.column_stack([axis.unit(column) for axis, column in zip(_axes(grid), points.T)])
