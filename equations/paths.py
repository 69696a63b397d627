"""Records in time alone: a spline for each field of each record, a first smoothing, and a model of the noise."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.interpolate import Akima1DInterpolator

from saltus.equations.splines import Axis, Basis, rows
from saltus.equations.windows import Band

DEGREE = 5
MOST_CELLS = 6000
FEW = 50  # readings of a field
MOST_SIGNAL = 1e7  # the sum of (signal / noise)^2: past it, the splines' own error shows
# The noise may grow with the reading. These are the choices for its floor, as a share of the typical reading.
FLOORS = (np.inf, 1.0, 0.3, 0.1, 0.03, 0.01)


@dataclass(frozen=True)
class Nodes:
    """Collocation points: one for each weight, less one for each initial value. `values` is by order of derivative."""

    times: np.ndarray
    widths: np.ndarray
    index: np.ndarray
    values: list[np.ndarray]
    inputs: dict[str, np.ndarray]


class Paths:
    """Readings, laid end to end as `values`, and the `matrix` to them from the weights, in which fields alternate.

    Each of `records` is its sorted times, its fields of shape (times, fields) with NaN for gaps, and its inputs.
    """

    def __init__(self, records: Sequence[tuple[np.ndarray, np.ndarray, Mapping[str, np.ndarray]]]) -> None:
        self.records, self.count = records, records[0][1].shape[1]
        total = sum(len(times) for times, _, _ in records)
        per_reading = min(max(min(3 * total, 300), min(total, 800), total / 6), MOST_CELLS) / total
        self.bases = [_basis(times, per_reading * len(times)) for times, _, _ in records]
        self.starts = np.cumsum([0, *(basis.size for basis in self.bases)])
        self.spans, self.size = np.array([basis.axis.span for basis in self.bases]), self.starts[-1] * self.count
        self.step = self.spans.sum() / total
        self.nodes = functools.cache(self._nodes)

        index, local = self._local([times for times, _, _ in records], 0)
        table = np.concatenate([values for _, values, _ in records])
        reading, self.field = np.nonzero(np.isfinite(table))
        self.values, self.ranges = table[reading, self.field], np.nanmax(table, 0) - np.nanmin(table, 0)
        self.index, self.local = index[reading] * self.count + self.field[:, None], local[reading]
        self.matrix = rows(self.index, self.local, self.size)
        self.floors = np.sqrt(np.nanvar(table, 0) * np.bincount(self.field) / MOST_SIGNAL)

        self.spread = self.ranges[self.field]
        for _ in range(2):
            self.smoothed, used = map(np.array, zip(*map(self._smooth, range(self.count))))
            self.smoothed = self.smoothed.T.ravel()
            self.spread = self.noise_of(self.matrix @ self.smoothed, used)
        nodes, weights = self.nodes(1), self.smoothed.reshape(-1, self.count)
        level, slope = ((nodes.values[order][:, :, None] * weights[nodes.index]).sum(1) for order in (0, 1))
        quickest = np.min(level.std(0) / np.sqrt(np.mean(slope**2, axis=0) + 1e-300))
        self.time_scale = float(np.clip(quickest, self.step, self.spans.max() / 4))

    def _local(self, times: Sequence[np.ndarray], order: int) -> tuple[np.ndarray, np.ndarray]:
        """The splines that are not zero at each record's `times`, in rising order, and their derivatives."""
        parts = [basis.local(basis.axis.unit(own), order) for basis, own in zip(self.bases, times)]
        index = np.concatenate([own + start for (own, _), start in zip(parts, self.starts)])
        rising = np.argsort(index, axis=1)
        return np.sort(index, axis=1), np.take_along_axis(np.concatenate([own for _, own in parts]), rising, 1)

    def _nodes(self, order: int) -> Nodes:
        degree, times, widths = DEGREE - order, [], []
        for basis in self.bases:
            knots = basis.axis.real(Basis(basis.axis, degree).knots)
            times.append(np.convolve(knots[1:-1], np.ones(degree) / degree, "valid"))
            widths.append((knots[degree + 1 :] - knots[: -degree - 1]) / (degree + 1))
        local = [self._local(times, own) for own in range(DEGREE)]
        inputs = {
            name: np.concatenate([through(seen, own[name], at) for (seen, _, own), at in zip(self.records, times)])
            for name in self.records[0][2]
        }
        return Nodes(np.concatenate(times), np.concatenate(widths), local[0][0], [own for _, own in local], inputs)

    def _smooth(self, field: int) -> tuple[np.ndarray, float]:
        """One field's weights under the likeliest penalty on curvature, and the share of its noise left to see."""
        own, best = self.field == field, (np.inf, np.zeros(0), 1.0)
        order = 3 if own.sum() > 30 * len(self.bases) else 2
        spread, nodes = self.spread[own], self.nodes(order)
        readings = self.matrix[own][:, field :: self.count] * (1 / spread)[:, None]
        penalty = rows(nodes.index, nodes.values[order] * nodes.widths[:, None] ** 0.5, readings.shape[1])
        penalty *= (np.sum(spread**-2.0) / self.spans.sum()) ** 0.5
        target, free = self.values[own] / spread, max(own.sum() - order * len(self.bases), 1)
        # Left free, the likeliest curve through a short record may meet every reading, or take a cycle for noise.
        step = self.spans.sum() / own.sum()
        for memory in np.geomspace(0.3 * step, step * max(own.sum() / len(self.bases) / 25, 0.7), 12):
            band = normal_band(sparse.vstack([readings, penalty * memory**order], format="csr"))
            weights = band.solve(readings.T @ target)
            seen, bent = np.sum((readings @ weights - target) ** 2), np.sum((penalty @ weights * memory**order) ** 2)
            volume = band.log_determinant - 2 * order * len(nodes.times) * np.log(memory)
            if (score := free * np.log(seen + bent + 1e-300) + volume) < best[0]:
                best = score, weights, seen / (seen + bent + 1e-300) * free / own.sum()
            if memory > 200 * nodes.widths.mean():  # beyond this the normal equations lose their digits
                break
        return best[1], max(best[2], 0.02)

    def noise_of(self, fitted: np.ndarray, visible: np.ndarray) -> np.ndarray:
        """The noise of each reading, given the share of each field's noise variance that shows in its residuals."""
        options, counts = [], np.bincount(self.field)
        sizes = np.sqrt(np.bincount(self.field, fitted**2) / counts) + 1e-300
        for floor in FLOORS:
            shape = np.hypot(1.0, fitted / (floor * sizes[self.field]))
            levels = np.sqrt(np.bincount(self.field, ((self.values - fitted) / shape) ** 2) / counts / visible)
            levels = np.log(np.maximum(levels, self.floors / 100))
            # A few readings cannot tell one field's noise from another's, so the shares are drawn together.
            shares, trust = levels - np.log(self.ranges), counts**2 / (counts**2 + FEW**2)
            pooled = np.exp(levels + (1 - trust) * (shares.mean() - shares))
            spread = np.maximum(pooled[self.field] * shape, self.floors[self.field])
            options.append((2 * np.log(spread).sum() + 4.0 * np.isfinite(floor), spread))
        return min(options, key=lambda option: option[0])[1]

    @functools.cached_property
    def featureless(self) -> list[bool]:
        """For each field, whether successive readings are no more alike in rank than those of pure noise can be."""
        found = []
        for field in range(self.count):
            ranks = np.argsort(np.argsort(self.values[self.field == field], kind="stable")).astype(float)
            ranks -= ranks.mean()
            found.append(
                bool(1 - np.sum(np.diff(ranks) ** 2) / (2 * ranks @ ranks) < min(3.5 / len(ranks) ** 0.5, 0.5))
            )
        return found

    def at(self, record: int, weights: np.ndarray, times: np.ndarray, order: int = 0) -> np.ndarray:
        """The fields of one record, of shape (times, fields)."""
        basis, own = self.bases[record], slice(*self.starts[record : record + 2])
        return basis.matrix(basis.axis.unit(times), order) @ weights.reshape(-1, self.count)[own]


def through(times: np.ndarray, values: np.ndarray, at: np.ndarray) -> np.ndarray:
    """A known input between its readings."""
    times, first = np.unique(times[seen := np.isfinite(values)], return_index=True)
    if len(times) < 3:
        return np.interp(at, times, values[seen][first])
    return Akima1DInterpolator(times, values[seen][first], method="makima")(np.clip(at, times[0], times[-1]))


def normal_band(matrix: sparse.csr_array) -> Band:
    """The factor of A'A, where each row of A is short."""
    product = (matrix.T @ matrix).tocoo()
    lower = product.row >= product.col
    depth, column = (product.row - product.col)[lower], product.col[lower]
    band = np.zeros((depth.max() + 1, matrix.shape[1]), order="F")
    band[depth, column] = product.data[lower]
    return Band(band)


def _basis(times: np.ndarray, cells: float) -> Basis:
    """Half of the cells follow the readings and half are spread evenly, so that gaps are bridged."""
    axis, distinct = Axis(times[0], times[-1]), np.unique(times)
    mixed = (axis.unit(distinct) + np.linspace(0, 1, len(distinct))) / 2
    edges = np.interp(np.linspace(0, 1, max(round(cells), 2) + 1), mixed, axis.unit(distinct))
    return Basis(Axis(times[0], times[-1], edges=tuple(edges.tolist())), DEGREE)
