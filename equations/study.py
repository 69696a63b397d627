"""A problem together with its readings, and the scales that they imply. Every stage starts from this."""

import copy
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
from scipy.interpolate import PchipInterpolator
from scipy.optimize import least_squares

from saltus.equations.errors import InputError
from saltus.equations.gauges import gauges
from saltus.equations.problem import Problem, evaluate
from saltus.equations.smoothing import Smooth, smooth
from saltus.equations.splines import Axis, Spline
from saltus.equations.symbols import Orders, jet
from saltus.equations.weak import Grid, Mesh, highest_orders, slope

LEAST_READINGS = 12  # times the square of the number of coordinates
MOST_SMOOTHED = 20_000  # readings, for the first smooth fit


@dataclass(frozen=True)
class Readings:
    """One field's values, at points of shape (n, coordinates) in unit coordinates.

    Each is the mean of `repeats` readings, whose mean square about it is `within`.
    """

    points: np.ndarray
    values: np.ndarray
    repeats: int = 1
    within: float = 0.0

    def set_aside(self, values: np.ndarray) -> np.ndarray:
        """Which of the user's readings are spikes, given which of the values are."""
        return values


@dataclass(frozen=True)
class Scale:
    """An unknown's best constant `value`, and the `size` at which its term matches the rest of the equation.

    The fields depend almost linearly on the unknown to this `power`. That is -1 where it multiplies the highest
    derivative along its own axis, so that resistances add; it then keeps one sign.
    """

    value: float
    size: float
    power: int

    @property
    def unit(self) -> float:
        """The size, with the sign of an unknown that keeps its sign."""
        return self.size if self.power > 0 else math.copysign(self.size, self.value)


@dataclass(frozen=True)
class Signal:
    """An input that depends on one coordinate, interpolated with no overshoot."""

    axis: int
    span: float
    curve: PchipInterpolator

    def along(self, unit: np.ndarray, orders: Orders) -> np.ndarray:
        order = orders[self.axis]
        return self.curve(np.clip(unit, *self.curve.x[[0, -1]]), order) / self.span**order * (order == sum(orders))

    def at(self, points: np.ndarray, orders: Orders) -> np.ndarray:
        return self.along(points[:, self.axis], orders)

    def on(self, grid: Grid, orders: Orders) -> np.ndarray:
        return self.along(np.ix_(*grid)[self.axis], orders)


class Study:
    """`columns` holds each coordinate, measured field and input, with NaN where a field or an input was not read."""

    def __init__(
        self, problem: Problem, columns: Mapping[str, np.ndarray], periodic: Mapping[str, tuple[float, float]]
    ) -> None:
        self.problem, self.gauges = problem, gauges(problem)
        if strange := [name for name in periodic if name not in problem.coords]:
            raise InputError(f"{strange[0]!r} is periodic, but the coordinates are: {', '.join(problem.coords)}.")
        self.axes: Mesh = tuple(
            _axis(problem, axis, columns[name], periodic.get(name)) for axis, name in enumerate(problem.coords)
        )
        points = np.stack([axis.unit(columns[name]) for axis, name in zip(self.axes, problem.coords)], axis=1)

        def read(name: str) -> Readings:
            there = np.isfinite(columns[name])
            if there.sum() < (least := LEAST_READINGS * len(self.axes) ** 2):
                raise InputError(f"There are too few readings of {name}: {there.sum()}, where {least} is the least.")
            return Readings(points[there], columns[name][there])

        self.readings = {name: read(name) for name in problem.fields if name in columns}
        if not self.readings:
            raise InputError("Every field is hidden; at least one must be a column of the data.")
        for name, readings in self.readings.items():
            if np.ptp(readings.values) == 0:
                raise InputError(f"The field {name} is constant, so it says nothing about a coefficient.")
        self.inputs = {name: self._interpolated(read(name)) for name in problem.inputs}
        # A smoother's derivatives are at their worst near the edges.
        points = next(iter(self.readings.values())).points
        inner = np.argsort(np.abs(points - 0.5).max(1), kind="stable")[: len(points) * 2 // 3]
        self._inner, self._typical = points[inner[:: 1 + len(inner) // 2000]], dict[tuple[str, Orders], np.ndarray]()

    def but(self, **changes: Any) -> Study:
        """A copy with another `problem` or other `readings`, and with the smooth fits and scales found so far."""
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    @functools.cached_property
    def smoothed(self) -> dict[str, Smooth]:
        """Each measured field, smoothed with no help from the equation."""
        first, *others = self.readings
        smoothed = {first: self._smooth(self.readings[first])}
        return smoothed | {name: self._smooth(self.readings[name], smoothed[first].cells) for name in others}

    @functools.cached_property
    def scales(self) -> dict[str, Scale]:
        """For each unknown, from the constants that best balance the equations on the smoothed fields."""
        problem, names = self.problem, list(self.problem.unknowns)
        decades = np.outer(10.0 ** np.arange(-20, 21), [1, -1]).ravel()
        # A size that the readings leave free is set to 1, where zero would balance anything.
        sought = np.array([name not in self.gauges for name in names])
        values = np.where(sought, 1e-20, 1.0)

        def residual(values: np.ndarray, by: str | None = None) -> np.ndarray:
            sides = [slope(side, by, problem.calculus.zero) if by else side for side in problem.strong]
            return np.concatenate([self.typical(side, dict(zip(names, values))) for side in sides])

        def cost(values: np.ndarray) -> float:
            return np.nan_to_num(np.sum(residual(values) ** 2), nan=np.inf)

        with np.errstate(all="ignore"):
            for index in [*np.flatnonzero(sought)] * 2:
                values = min((np.where(np.arange(len(names)) == index, each, values) for each in decades), key=cost)
            if not np.isfinite(cost(values)):
                raise InputError("The equation is infinite or undefined on the data, whatever the unknowns are.")
            norm, sizes = np.sqrt(cost(values)) or 1.0, np.abs(values)
            best = least_squares(lambda x: residual(np.where(sought, x, 1) * sizes) / norm, values / sizes).x
            values = np.where(sought, best, 1) * sizes
        scales = {}
        for name, value in zip(names, values.tolist()):
            term = residual(values, name)
            if not term.any():
                raise InputError(f"The term that holds {name} is zero on the data, so {name} cannot be found.")
            rest = float(np.linalg.norm((residual(values) - value * term)[term != 0]) / np.linalg.norm(term))
            size, power = 1.0 if name in self.gauges else max(abs(value), rest), _power(problem, name)
            # Noise in the smoothed derivatives shrinks the best constant towards zero, where a resistance is singular.
            scales[name] = Scale(value if power > 0 else math.copysign(max(abs(value), size / 3), value), size, power)
        return scales

    def given(self, name: str, orders: Orders, points: np.ndarray) -> np.ndarray:
        """A coordinate or an input at scattered points."""
        if orders:
            return self.inputs[name].at(points, orders)
        axis = self.problem.coords.index(name)
        return self.axes[axis].real(points[:, axis])

    def typical(self, expression: sympy.Expr, constants: Mapping[str, float]) -> np.ndarray:
        """`expression` at some readings, on the smoothed fields, with constant unknowns and hidden fields of zero."""

        def value(name: str, orders: Orders) -> np.ndarray | float:
            if name in constants:
                return np.float64(constants[name] * (not any(orders)))
            if (name, orders) not in self._typical:
                self._typical[name, orders] = (
                    self.smoothed[name].spline.at(self._inner, orders)
                    if name in self.readings
                    else self.given(name, orders, self._inner)
                )
            return self._typical[name, orders]

        hidden = [jet(*each) for each in self.problem.jets(expression) if each[0] not in self.readings]
        return np.broadcast_to(
            evaluate(expression.xreplace(dict.fromkeys(hidden, sympy.S.Zero)), value), len(self._inner)
        )

    def _smooth(self, readings: Readings, cells: tuple[int, ...] = ()) -> Smooth:
        some = np.random.default_rng(0).permutation(len(readings.values))[:MOST_SMOOTHED]
        return smooth(self.axes, readings.points[some], readings.values[some], cells)

    def _interpolated(self, readings: Readings) -> Signal | Spline:
        size = np.ptp(readings.values)
        for axis, column in enumerate(readings.points.T):
            places, first, index = np.unique(column, return_index=True, return_inverse=True)
            values = readings.values[first]
            # At scattered points any column is a function of one coordinate, but only a true one is a smooth function.
            single = np.allclose(values[index], readings.values, rtol=0, atol=1e-9 * size)
            repeated = len(places) <= len(column) / 2 or len(self.axes) == 1
            if single and len(places) > 1 and (repeated or np.mean(np.abs(np.diff(values, 2))) <= 0.005 * size):
                return Signal(axis, self.axes[axis].span, PchipInterpolator(places, values))
        return self._smooth(readings).spline


def _axis(problem: Problem, axis: int, column: np.ndarray, period: tuple[float, float] | None) -> Axis:
    name = problem.coords[axis]
    if np.ptp(column) == 0:
        raise InputError(f"The coordinate {name} has only one value in the data.")
    # Quintic splines need the fewest weights for a smooth field, but each fills the band more, in every dimension.
    degree = max(5 if len(problem.coords) < 3 else 3, int(highest_orders(problem)[axis]) + 1)
    if period is None:
        ends = [column.min(), column.max(), *(rule.place for rule in problem.conditions if rule.axis == axis)]
        return Axis(float(min(ends)), float(max(ends)), degree=degree)
    if not (np.isfinite(period).all() and period[0] < period[1]):
        raise InputError(f"The period of {name} must run from a lower number to a higher one, not {period}.")
    # A ring has no ends to spend weights on, so beside a third coordinate a high degree is the cheaper way.
    return Axis(float(period[0]), float(period[1]), True, degree if len(problem.coords) < 3 else max(degree, 7))


def _power(problem: Problem, name: str) -> int:
    axes = [problem.coords.index(coord) for coord in problem.unknowns[name]]
    for side in problem.strong:
        term = problem.jets(slope(side, name, problem.calculus.zero))
        tops = np.max([orders for _, orders in problem.jets(side)], axis=0)
        leads = any(orders[axis] == tops[axis] > 0 for _, orders in term for axis in axes)
        if leads != any(each.exp.is_negative and each.base == problem.atom(name) for each in side.atoms(sympy.Pow)):
            return -1
    return 1
