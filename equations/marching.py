"""The method of lines: the weak form on splines in space, and Radau in time."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import sympy
from scipy.interpolate import PPoly
from scipy.sparse.linalg import splu

from saltus.equations.evolution import Evolution, Fields
from saltus.equations.galerkin import square_form
from saltus.equations.problem import Problem
from saltus.equations.radau import System, integrate
from saltus.equations.splines import Axis, along_axes, design
from saltus.equations.symbols import Calculus, Orders, jet, split
from saltus.equations.weak import Grid, Known, Mesh

SMALLEST = 1e-4  # of the largest field: below it, a field's error is absolute
CHUNK = 20_000  # points evaluated at once


def sizes(peaks: np.ndarray) -> np.ndarray:
    """What to measure errors against, given each field's largest value."""
    return np.maximum(peaks, SMALLEST * peaks.max() + 1e-100)


def march(system: System, state: np.ndarray, rate: np.ndarray, axis: Axis, tolerance: float) -> PPoly:
    """Integrate along `axis`, starting afresh at each of its breaks."""
    parts = []
    for span in pairwise(axis.real(np.unique([0.0, *axis.breaks, 1.0]))):
        parts.append(integrate(system, state, rate, span, tolerance))
        state, rate = parts[-1](span[1]), parts[-1](span[1], 1)
    times = np.concatenate([parts[0].x[:1], *(part.x[1:] for part in parts)])
    return PPoly.construct_fast(np.concatenate([part.c for part in parts], axis=1), times)


class Lines:
    """An evolution problem as F(t, weights, their rates) = 0, on any number of meshes.

    In the problem over space alone, each time derivative is `shift * field + rest`, with both parts known. So
    `WeakForm` gives the Jacobian by the weights at a shift of zero, and that by their rates from a second shift.
    """

    def __init__(self, evolution: Evolution, known: Known) -> None:
        self.evolution, self.known = evolution, known
        problem, time = evolution.problem, evolution.time
        self.outside: dict[str, tuple[str, Orders]] = {}
        zero = self._in_space(problem.calculus.zero)

        def frozen(expression: sympy.Expr) -> sympy.Expr:
            swaps = {}
            for atom in expression.free_symbols:
                name, orders = split(atom)
                if name in problem.fields:
                    own, rest = jet(name, self._in_space(orders)), jet(f"rate {name}", self._in_space(orders))
                    swaps[atom] = jet("time shift", zero) * own + rest if orders[time] else own
                elif orders or name == problem.coords[time]:
                    self.outside[key := f"known {name} {orders}"] = name, orders
                    swaps[atom] = jet(key, zero)
            return expression.xreplace(swaps)

        self.problem = Problem(
            Calculus(tuple(problem.coords[axis] for axis in evolution.space), {}),
            problem.fields,
            (),
            tuple({self._in_space(key): frozen(flux) for key, flux in form.items()} for form in problem.equations),
            tuple(replace(c, axis=c.axis - (c.axis > time), residual=frozen(c.residual)) for c in problem.conditions),
        )

    def _in_space(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(values[axis] for axis in self.evolution.space)

    def solve(self, mesh: Mesh, tolerance: float) -> Fields:
        """Integrate on the cells of `mesh` in space, with a local error in time of `tolerance`."""
        self.mesh, self.form = mesh, square_form(self.problem, self._in_space(mesh))
        self.samplers: dict[tuple[Any, ...], list[Any]] = {}
        form, time, state = self.form, self.evolution.time, np.concatenate([*map(self._start, self.problem.fields)])
        history = march(self, state, np.zeros_like(state), mesh[time], tolerance)

        def fields(points: np.ndarray) -> np.ndarray:
            if len(points) > CHUNK:
                return np.concatenate([fields(part) for part in np.array_split(points, 2)])
            step = np.clip(np.searchsorted(history.x, points[:, time]) - 1, 0, len(history.x) - 2)
            unit = np.column_stack([mesh[axis].unit(points[:, axis]) for axis in self.evolution.space])
            columns = []
            for name, bases in form.bases.items():
                matrix = design(bases, unit).tocoo()
                series = history.c[:, step[matrix.row], matrix.col + form.slices[name].start]
                weights = np.polyval(series, (points[:, time] - history.x[step])[matrix.row])
                columns.append(np.bincount(matrix.row, weights * matrix.data, len(points)))
            return np.column_stack(columns)

        return fields

    def _start(self, name: str) -> np.ndarray:
        """The weights of the spline nearest to a field's initial values."""
        rules = [axis.quadrature() for axis in self.form.mesh]
        values = self.evolution.initial(name, self.mesh, self.known, [points for points, _ in rules])
        for basis, (points, weights) in zip(self.form.bases[name], rules):
            matrix = basis.matrix(points)
            weighted = matrix.T * weights
            values = splu((weighted @ matrix).tocsc()).solve(weighted @ values.reshape(len(points), -1)).T
        return values.ravel()

    def _given(self, time: float, rest: np.ndarray, shift: float) -> Known:
        def known(name: str, orders: Orders, grid: Grid) -> np.ndarray:
            if name in self.outside:
                return self.evolution.given(self.mesh, self.known, time, grid)(*self.outside[name])
            if name == "time shift":
                return np.array(shift)
            field = name.removeprefix("rate ")
            if (key := (field, orders, *(points.tobytes() for points in grid))) not in self.samplers:
                self.samplers[key] = [b.matrix(at, order) for b, at, order in zip(self.form.bases[field], grid, orders)]
            return along_axes(self.samplers[key], rest[self.form.slices[field]])

        return known

    def residual(self, time: float, state: np.ndarray, rate: np.ndarray) -> np.ndarray:
        return self.form.residual(state, self._given(time, rate, 0.0))

    def jacobians(self, time: float, state: np.ndarray, rate: np.ndarray) -> tuple[Any, Any]:
        # A large shift keeps the difference from being lost beside a stiff Jacobian.
        shift = 1e4 / self.mesh[self.evolution.time].span
        plain, shifted = (self.form.jacobian(state, self._given(time, rate - s * state, s)) for s in (0.0, shift))
        return plain, (shifted - plain) / shift

    def scale(self, state: np.ndarray) -> np.ndarray:
        parts = [np.abs(state[own]) for own in self.form.slices.values()]
        return np.repeat(sizes(np.array([part.max() for part in parts])), [len(part) for part in parts])
