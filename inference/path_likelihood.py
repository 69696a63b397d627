"""The likelihood of ordinary differential equations, from whole trajectories fitted to the readings.

Each field is a spline. Its misfit to the readings and the equations' residuals at collocation points form one
least-squares problem. The residuals are white noise, of a strength given as a `memory`: the time over which the
equations predict better than new readings do. It starts short, which forgives a poor equation, and is then learned.
For an exact law it grows past the length of the record.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from saltus.equations.paths import DEGREE, Paths, normal_band
from saltus.equations.splines import rows
from saltus.equations.terms import Jets, Term, Vocabulary
from saltus.inference.term_fit import Fit, Slot, Values, check_leading
from saltus.models.equation_terms import SYSTEMATIC_ERRORS, Noise, noise_level

STEPS = 15
LEAST_LEVEL = 0.1  # of the noise variance, against the last estimate of it
STIFFEST = 3e4  # (memory / cell) ** order, beyond which the normal equations lose their digits


class Calibration(NamedTuple):
    """The memory and the noise of each reading, which each choice of left sides learns for itself."""

    memory: float
    spread: np.ndarray


@dataclass(frozen=True)
class _Point:
    """The least-squares problem at some spline weights: readings first, then each equation's rows."""

    weights: np.ndarray
    residual: np.ndarray
    matrix: sparse.csr_array
    band: Any
    jets: list[Jets]
    scales: list[np.ndarray]
    leading: list[Any]

    def project(self, columns: np.ndarray) -> np.ndarray:
        """What a change of the trajectories cannot absorb."""
        return columns - self.matrix @ self.band.solve(self.matrix.T @ columns)


class PathLikelihood:
    """The `Likelihood` of the equations for all the fields together."""

    rivals, jitter = 3, 0.0

    def __init__(self, vocabulary: Vocabulary, paths: Paths) -> None:
        self.vocabulary, self.fields, self.paths = vocabulary, vocabulary.fields, paths
        self.rows = len(paths.values) - len(self.fields) * len(paths.bases)
        self.calibrations: dict[tuple[Term, ...], Calibration] = {}
        self.temper, self.least = 1.0, LEAST_LEVEL
        self.smooth = self._jets(1, paths.smoothed)

    @property
    def noise(self) -> Noise:
        return Noise(self.rows / self.temper, self.least, 1e30)

    def _jets(self, order: int, weights: np.ndarray) -> Jets:
        nodes, fields = self.paths.nodes(order), self.fields

        def source(name: str, orders: tuple[int, ...]) -> np.ndarray:
            if name in fields:
                return (nodes.values[orders[0]] * weights[nodes.index * len(fields) + fields.index(name)]).sum(1)
            return nodes.inputs[name] if orders else nodes.times

        return Jets(self.vocabulary, source)

    def size(self, slot: Slot, values: Values) -> float:
        return float(np.sqrt(np.mean(np.square(self.smooth.term(slot[1], values)))))

    def starts(self, lefts: tuple[Term, ...], values: Values) -> list[Fit]:
        self.calibrations.setdefault(lefts, Calibration(self.paths.time_scale, self.paths.spread))
        return [self._fit(lefts, {}, values, self._point(lefts, {}, values, self.paths.smoothed))]

    def linearise(self, near: Fit, coefficients: dict[Slot, float], values: Values) -> Fit:
        return self._fit(near.lefts, coefficients, values, self._settle(near.lefts, coefficients, values, near.state))

    def _settle(self, lefts: tuple[Term, ...], coefficients: dict[Slot, float], values: Values, weights: Any) -> _Point:
        """The best trajectories. Steps are not held to lower the misfit, which they raise on the way round a bend."""
        reach = np.resize(self.paths.ranges, len(weights)) / 2
        for _ in range(STEPS):
            point = self._point(lefts, coefficients, values, weights)
            step = point.band.solve(gradient := point.matrix.T @ point.residual)
            if step @ gradient < 0.1 * max(point.residual @ point.residual / self.rows, LEAST_LEVEL):
                return point
            weights = weights - step / max(1.0, np.abs(step / reach).max())
        raise np.linalg.LinAlgError("No trajectory of these equations lies near the readings.")

    def _point(self, lefts: tuple[Term, ...], coefficients: dict[Slot, float], values: Values, weights: Any) -> _Point:
        paths, count, jets, scales, leads = self.paths, len(self.fields), dict[int, Jets](), [], []
        orders = [self.vocabulary.own_jet(left)[1][0] for left in lefts]
        memory, spread = self.calibrations[lefts]
        residuals = [(paths.matrix @ weights - paths.values) / spread]
        blocks = [rows(paths.index, paths.local / spread[:, None], len(weights))]
        for number, (left, order) in enumerate(zip(lefts, orders)):
            nodes = paths.nodes(order)
            own = jets[order] = jets.get(order) or self._jets(order, weights)
            residual, slopes = own.term(left, values), own.slopes(left, values)
            for (equation, term), value in coefficients.items():
                if equation == number:
                    residual = residual - value * own.term(term, values)
                    for key, slope in own.slopes(term, values).items():
                        slopes[key] = slopes.get(key, 0.0) - value * slope
            leading = slopes[self.vocabulary.own_jet(left)]
            check_leading(leading)
            leads.append(leading)
            density = np.sum(spread[paths.field == number] ** -2.0) / paths.spans.sum()
            reach = min(memory**order, STIFFEST * np.median(nodes.widths) ** order)
            scales.append(scale := np.sqrt(nodes.widths * density) * reach / leading)
            entries = np.zeros((*nodes.index.shape, count))
            for (name, (derivative,)), slope in slopes.items():
                entries[:, :, self.fields.index(name)] += (slope * scale)[:, None] * nodes.values[derivative]
            index = nodes.index[:, :1] * count + np.arange((DEGREE + 1) * count)
            blocks.append(rows(index, entries, len(weights)))
            residuals.append(residual * scale)
        matrix = sparse.vstack(blocks, format="csr")
        return _Point(
            weights, np.concatenate(residuals), matrix, normal_band(matrix), [jets[n] for n in orders], scales, leads
        )

    def _fit(self, lefts: tuple[Term, ...], coefficients: dict[Slot, float], values: Values, point: _Point) -> Fit:
        starts = np.cumsum([len(self.paths.values), *map(len, point.scales)])

        def columns(slots: Sequence[Slot], values: Values) -> np.ndarray:
            block = np.zeros((len(point.residual), len(slots)))
            for column, (number, term) in zip(block.T, slots):
                own, part = point.jets[number], slice(*starts[number : number + 2])
                column[part] = own.term(term, values) * point.scales[number]
                if lefts[number][0] in term:  # the residual is divided by the highest derivative's coefficient
                    slope = own.slopes(term, values)[self.vocabulary.own_jet(lefts[number])]
                    column[part] -= point.residual[part] * slope / point.leading[number]
            return point.project(block)

        return Fit(lefts, coefficients, values, point.project(point.residual), columns, point.weights)

    def noise_left(self, fit: Fit) -> np.ndarray:
        """The noise of each reading, from a fit's residuals."""
        readings = fit.residual[: len(self.paths.values)]
        visible = max(self.rows - len(fit.coefficients), 1) / len(readings) * (readings @ readings) / fit.chi_square
        return self.paths.noise_of(self.paths.matrix @ fit.state, np.full(len(self.fields), visible))

    def shifts(self, fit: Fit, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draws of how the trajectories' weights might differ under the same equations, shape (count, weights)."""
        point = self._point(fit.lefts, fit.coefficients, fit.values, fit.state)
        noise = rng.normal(0, noise_level(fit.chi_square, self.noise) ** 0.5, (len(point.residual), count))
        return point.band.solve(point.matrix.T @ noise).T

    def redundancy(self, fit: Fit) -> float:
        """How many readings count as one, from the part of the residuals' lag-one correlation that is not chance."""
        residuals = fit.residual[: len(self.paths.values)][np.argsort(self.paths.field, kind="stable")]
        if residuals @ residuals < LEAST_LEVEL * self.rows:  # below the floor on the noise
            return 1.0
        lagged = residuals[1:] @ residuals[:-1] / (residuals @ residuals) - 2 / len(residuals) ** 0.5
        return float(np.clip((1 + lagged) / (1 - lagged), 1.0, max(self.rows / SYSTEMATIC_ERRORS, 1.0)))

    def unexplained(self, fit: Fit) -> list[float]:
        point = self._point(fit.lefts, fit.coefficients, fit.values, fit.state)
        parts = np.split(point.residual, np.cumsum([len(self.paths.values), *map(len, point.scales)]))[1:]
        lefts = [own.term(left, fit.values) * scale for own, left, scale in zip(point.jets, fit.lefts, point.scales)]
        shares = [np.linalg.norm(part) / (np.linalg.norm(left) + 1e-300) for part, left in zip(parts, lefts)]
        return np.where(self.paths.featureless, 1.0, shares).tolist()

    def offset(self, fit: Fit) -> float:
        """The volume of the trajectories that fit the readings, against that of all that obey the equations."""
        point, paths = self._point(fit.lefts, fit.coefficients, fit.values, fit.state), self.paths
        equations = point.matrix[len(paths.values) :]
        equations = equations[np.argsort(equations.indices[equations.indptr[:-1]], kind="stable")]
        volume = point.band.log_determinant - normal_band(equations.T).log_determinant
        orders = [self.vocabulary.own_jet(left)[1][0] for left in fit.lefts]
        starts = np.log(paths.ranges**2 * np.diff(paths.starts)[:, None]).sum(0) @ orders
        return float(volume + starts + 2 * np.log(self.calibrations[fit.lefts].spread).sum()) * LEAST_LEVEL / self.least
