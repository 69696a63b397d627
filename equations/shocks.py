"""First-order equations, whose solutions may break: finite volumes with WENO, Rusanov's flux and Runge-Kutta.

The equations are u_t + sum of A(u) u_x = s. A jump's flux is the integral of A along the straight path across it, which
is the difference of the fluxes for a conservation law, so shocks move at the right speed and no flux has to be found.
"""

from typing import Any

import numpy as np
import sympy
from scipy.interpolate import RegularGridInterpolator

from saltus.equations.evolution import Evolution, Fields, explicit
from saltus.equations.problem import evaluate
from saltus.equations.radau import Unsolved
from saltus.equations.symbols import jet, raised
from saltus.equations.weak import Grid, Known, Mesh

COURANT = 0.7
MOST_FRAMES = 400  # times at which the solution is kept
MOST_STEPS = 50_000
GHOSTS = 3
_PATH = np.polynomial.legendre.leggauss(2)  # exact for fluxes of up to fourth degree


class Volumes:
    """Finite volumes for one problem. Use `of` to learn whether they apply."""

    def __init__(self, evolution: Evolution, known: Known, speeds: list[sympy.Tuple], source: sympy.Tuple) -> None:
        self.evolution, self.known, self.speeds, self.source = evolution, known, speeds, source
        self.names = evolution.problem.fields

    @classmethod
    def of(cls, evolution: Evolution, mesh: Mesh, known: Known) -> Volumes | None:
        problem, zero = evolution.problem, evolution.problem.calculus.zero
        if any(axis.breaks for axis in mesh) or (rates := evolution.rates) is None:
            return None
        slopes = [[jet(name, raised(zero, axis)) for name in problem.fields] for axis in evolution.space]
        speeds = [sympy.Tuple(*(-rate.diff(slope) for rate in rates for slope in own)) for own in slopes]
        source = sympy.Tuple(*rates).xreplace({slope: sympy.S.Zero for own in slopes for slope in own})
        if any(any(orders) for part in (*speeds, source) for _, orders in problem.jets(part)):
            return None
        for condition in problem.conditions:
            found, axis = explicit(problem, condition), mesh[condition.axis]
            if not found or any(found[0][1]) or condition.place not in (axis.low, axis.high):
                return None
        return cls(evolution, known, speeds, source)

    def solve(self, mesh: Mesh) -> Fields:
        """March on the cells of `mesh` in space."""
        evolution, clock = self.evolution, mesh[self.evolution.time]
        self.mesh, self.axes = mesh, [mesh[axis] for axis in evolution.space]
        self.centres = [np.convolve(axis.edges, [0.5, 0.5], "valid") for axis in self.axes]
        self.walls = [(c, found) for c in evolution.problem.conditions if (found := explicit(evolution.problem, c))]
        state = np.stack([evolution.initial(name, mesh, self.known, self.centres) for name in self.names])
        times = np.linspace(clock.low, clock.high, min(len(self.centres[0]), MOST_FRAMES) + 1)
        frames, time, steps = [state], clock.low, 0
        for stop in times[1:]:
            while time < stop:
                rate, pace = self._rate(time, state)
                if not np.isfinite(pace + rate.sum()) or (steps := steps + 1) + pace * (clock.high - time) > MOST_STEPS:
                    raise Unsolved(f"it blows up or needs too many steps near {time:.6g}")
                step = (stop - time) / np.ceil((stop - time) * pace / COURANT + 1e-9)
                first = state + step * rate
                second = (3 * state + first + step * self._rate(time + step, first)[0]) / 4
                state = (state + 2 * second + 2 * step * self._rate(time + step / 2, second)[0]) / 3
                time = stop if step == stop - time else time + step
            frames.append(state)
        grid = [times, *(axis.real(centres) for axis, centres in zip(self.axes, self.centres))]
        table = RegularGridInterpolator(grid, np.moveaxis(np.array(frames), 1, -1), bounds_error=False, fill_value=None)
        return lambda points: table(points[:, [evolution.time, *evolution.space]])

    def _at(self, expressions: sympy.Tuple, time: float, state: np.ndarray, grid: Grid) -> np.ndarray:
        given = self.evolution.given(self.mesh, self.known, time, grid)
        parts = evaluate(expressions, lambda n, o: state[self.names.index(n)] if n in self.names else given(n, o))
        values = np.empty((len(parts), *state.shape[1:]))
        for row, part in zip(values, parts):
            row[...] = part
        return values

    def _rate(self, time: float, state: np.ndarray) -> tuple[np.ndarray, float]:
        """The time derivative, and the number of cells that the fastest wave crosses in unit time."""
        rate, pace, count = self._at(self.source, time, state, self.centres), 0.0, len(state)
        for index, axis in enumerate(self.axes):
            low, high = _weno(self._padded(time, state, index))
            # Along the axis, the paths run alternately across a face and through a cell.
            ends = np.stack([high[..., :-1], low[..., 1:]], -1).reshape(*low.shape[:-1], -1)
            jump, places = np.diff(ends), np.linspace(0, 1, ends.shape[-1] - 1)
            grid, matrices = [*self.centres[:index], places, *self.centres[index + 1 :]], []
            for node in _PATH[0]:
                between = np.moveaxis(ends[..., :-1] + jump * (node + 1) / 2, -1, index + 1)
                speeds = np.moveaxis(self._at(self.speeds[index], time, between, grid), index + 1, -1)
                matrices.append(speeds.reshape(count, *jump.shape))
            flux = (np.mean(matrices, axis=0) * jump).sum(1)
            fastest = np.maximum(*(_radius(matrix[..., ::2]) for matrix in matrices))
            face, damping, width = flux[..., ::2] / 2, fastest * jump[..., ::2] / 2, axis.span * axis.edges[1]
            change = flux[..., 1::2] + (face + damping)[..., :-1] + (face - damping)[..., 1:]
            rate -= np.moveaxis(change, -1, index + 1) / width
            pace += fastest.max() / width
        return rate, pace

    def _padded(self, time: float, state: np.ndarray, index: int) -> np.ndarray:
        """The state with ghost cells along one axis, which is moved last. An end with no condition lets waves out."""
        axis, cells = self.axes[index], np.arange(-GHOSTS, state.shape[index + 1] + GHOSTS)
        padded = np.moveaxis(state, index + 1, -1).take(cells, -1, mode="wrap" if axis.periodic else "clip")
        for condition, ((name, _), value) in self.walls:
            if condition.axis == self.evolution.space[index]:
                at_end = condition.place == axis.high
                grid = [*self.centres[:index], np.array([float(at_end)]), *self.centres[index + 1 :]]
                values: Any = evaluate(value, self.evolution.given(self.mesh, self.known, time, grid))
                values = np.moveaxis(np.broadcast_to(values, [len(points) for points in grid]), index, -1)
                padded[self.names.index(name), ..., slice(-GHOSTS, None) if at_end else slice(GHOSTS)] = values
        return padded


def _radius(matrices: np.ndarray) -> np.ndarray:
    """The fastest wave of each matrix in an array of shape (fields, fields, ...)."""
    if len(matrices) == 1 or not np.isfinite(matrices).all():
        return np.abs(matrices).max((0, 1))
    values = np.linalg.eigvals(np.moveaxis(matrices, (0, 1), (-2, -1)))
    if np.abs(values.imag).max() > 0.1 * np.abs(values).max():
        raise Unsolved("its wave speeds are complex, so it cannot be marched")
    return np.abs(values).max(-1)


def _weno(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fifth-order WENO-Z values at the low and the high face of each cell along the last axis, less two at each end."""
    a, b, c, d, e = (values[..., shift : values.shape[-1] - 4 + shift] for shift in range(5))
    ab, bc, cd, de = b - a, c - b, d - c, e - d
    rough = [
        13 / 3 * (bc - ab) ** 2 + (3 * bc - ab) ** 2,
        13 / 3 * (cd - bc) ** 2 + (bc + cd) ** 2,
        13 / 3 * (de - cd) ** 2 + (3 * cd - de) ** 2,
    ]
    spread = np.abs(rough[0] - rough[2])
    left, middle, right = (1 + spread / (part + 1e-12 * spread + 1e-200) for part in rough)
    high = left * (5 * bc - 2 * ab) + 6 * middle * (bc + 2 * cd) + 3 * right * (4 * cd - de)
    low = right * (5 * cd - 2 * de) + 6 * middle * (cd + 2 * bc) + 3 * left * (4 * bc - ab)
    return c - low / (6 * (right + 6 * middle + 3 * left)), c + high / (6 * (left + 6 * middle + 3 * right))
