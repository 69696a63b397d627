"""The one solver: it picks a method from the problem's form, and refines until two answers agree."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from saltus.equations.errors import InputError
from saltus.equations.evolution import Evolution, Fields, as_evolution
from saltus.equations.galerkin import Galerkin
from saltus.equations.marching import Lines, sizes
from saltus.equations.ordinary import solve_ordinary
from saltus.equations.problem import Problem
from saltus.equations.radau import Meshless, Unsolved
from saltus.equations.shocks import Volumes
from saltus.equations.symbols import Orders
from saltus.equations.weak import Grid, Known, Mesh, highest_orders

# Cells along each axis, by the number of axes that have cells. The last of each takes some seconds.
SPLINE_CELLS = {1: (16, 32, 64, 128, 256, 512, 1024), 2: (8, 16, 32, 64), 3: (4, 6, 9)}
MARCHING_CELLS = SPLINE_CELLS | {2: (8, 16, 32), 3: (4, 6)}
VOLUME_CELLS = {1: (200, 400, 800), 2: (40, 80), 3: (12, 24)}
SMOOTH = {1: 1e-3, 2: 1e-2, 3: 5e-2}  # finite volumes that agree this well have met no shock
PROBES = 4000  # points at which two answers are compared


@dataclass(frozen=True)
class Solved:
    """A solution. `error` is its relative rms error, judged from coarser ones, or NaN if there were none."""

    names: tuple[str, ...]
    fields: Fields
    method: str
    error: float

    def at(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Each field at `points` of shape (n, coordinates), in the data's units."""
        return dict(zip(self.names, self.fields(points).T))


def solve_problem(
    problem: Problem, mesh: Mesh, known: Known | None = None, *, tolerance: float = 1e-5, cells: int | None = None
) -> Solved:
    """Solve `problem`, or raise `Unsolved`.

    Parameters
    ----------
    mesh
        One `Axis` for each coordinate. Its ends, `periodic` and `breaks` are used; the cells are chosen here.
    known
        The values of the problem's inputs and unknowns.
    tolerance
        The relative error at which to stop refining.
    cells
        Solve once, with this many cells along each axis of space, and do not estimate the error.
    """
    _check(problem, mesh)
    known, evolution = known or _nothing_known, as_evolution(problem, mesh)
    spare = 5 if len(mesh) - bool(evolution) == 1 else 3
    mesh = tuple(replace(axis, degree=max(int(m), 2) + spare) for axis, m in zip(mesh, highest_orders(problem)))
    refinement = _Refinement(problem.fields, mesh, tolerance, cells)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "lsoda")
        if evolution is None:
            return _all_at_once(problem, known, refinement)
        if evolution.space:
            return _march(evolution, known, refinement)
        steps = [tolerance / 100] if cells else [max(tolerance * share, 1e-13) for share in (1e-3, 1e-5, 1e-7)]
        method = "LSODA" if evolution.rates and not mesh[0].breaks else "Radau"
        return refinement.run(method, lambda step: solve_ordinary(evolution, mesh, known, step), steps)


@dataclass(frozen=True)
class _Refinement:
    names: tuple[str, ...]
    mesh: Mesh
    tolerance: float
    cells: int | None

    def in_space(
        self,
        method: str,
        solve: Callable[[Mesh], Fields],
        axes: Sequence[int],
        ladder: dict[int, tuple[int, ...]] = SPLINE_CELLS,
    ) -> Solved:
        if len(axes) not in ladder:
            raise Meshless(f"a mesh takes up to {max(ladder)} coordinates, and time")

        def on(cells: float) -> Fields:
            return solve(tuple(a.divided(cells, a.breaks) if n in axes else a for n, a in enumerate(self.mesh)))

        rungs = ladder[len(axes)]
        return self.run(method, on, [min(self.cells, rungs[-1])] if self.cells else rungs)

    def run(self, method: str, solve: Callable[[float], Fields], levels: Sequence[float]) -> Solved:
        unit = np.random.default_rng(0).random((len(self.mesh), PROBES))
        points = np.column_stack([axis.real(row) for axis, row in zip(self.mesh, unit)])
        last, failures, change, error = None, 0, math.nan, math.nan
        for level in levels:
            try:
                fields = solve(level)
            except Unsolved:
                # A coarse mesh can fail where a fine one does not.
                if (failures := failures + 1) > 2 or level == levels[-1]:
                    raise
                continue
            values = fields(points)[:, : len(self.names)]
            if last is not None:
                before, change = change, float(np.max(_rms(values - last) / sizes(_rms(values))))
                # The change is the coarser answer's error. Fast convergence earns the finer one some credit.
                error = change * float(np.clip(4 * change / before, 0.1, 1.0)) if before > 0 else change
            if error <= self.tolerance:
                break
            last = values
        return Solved(self.names, fields, method, error)


def _all_at_once(problem: Problem, known: Known, refinement: _Refinement) -> Solved:
    axes = range(len(refinement.mesh))
    try:
        return refinement.in_space("Galerkin splines", Galerkin(problem, known).solve, axes)
    except (Unsolved, InputError) as error:
        # A system with a constraint, such as Stokes flow, can be well posed and not suit one mesh for all its fields.
        if len(problem.fields) > 1 and len(axes) > 1:
            raise Meshless(str(error)) from None
        raise


def _march(evolution: Evolution, known: Known, refinement: _Refinement) -> Solved:
    def on_splines() -> Solved:
        lines, step = Lines(evolution, known), refinement.tolerance / 10
        return refinement.in_space(
            "splines and Radau", lambda mesh: lines.solve(mesh, step), evolution.space, MARCHING_CELLS
        )

    if not (volumes := Volumes.of(evolution, refinement.mesh, known)):
        return on_splines()
    rough = refinement.in_space("WENO finite volumes", volumes.solve, evolution.space, VOLUME_CELLS)
    if not refinement.tolerance < rough.error < SMOOTH[len(evolution.space)]:
        return rough
    try:
        return min(rough, on_splines(), key=lambda solved: solved.error)
    except Unsolved, InputError:  # splines need just the inflow conditions; finite volumes take any
        return rough


def _check(problem: Problem, mesh: Mesh) -> None:
    for condition in problem.conditions:
        axis, name = mesh[condition.axis], problem.coords[condition.axis]
        if axis.periodic:
            raise InputError(f"{name} is periodic, so it cannot have the condition {condition.source!r}.")
        if not axis.low - 1e-3 * axis.span <= condition.place <= axis.high + 1e-3 * axis.span:
            raise InputError(f"{condition.source!r} lies outside the domain, {name}={axis.low:g}:{axis.high:g}.")


def _nothing_known(name: str, orders: Orders, grid: Grid) -> np.ndarray:
    raise InputError(f"{name!r} has no value. Put a number or a formula in its place.")


def _rms(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(values**2, axis=0))
