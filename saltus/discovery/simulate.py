"""Solving sampled equations from the data's own initial and boundary values."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.interpolate import BSpline, make_interp_spline
from threadpoolctl import threadpool_limits

from saltus.equations.errors import InputError
from saltus.equations.paths import through
from saltus.equations.problem import Problem, evaluate, parse
from saltus.equations.radau import Meshless, Unsolved
from saltus.equations.sheet import on_grid, projected
from saltus.equations.solver import solve_problem
from saltus.equations.splines import Axis
from saltus.equations.symbols import TIME_NAMES, Orders, jet
from saltus.equations.weak import Grid
from saltus.result import Result, estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from saltus.discovery.result import Discovery

TOLERANCE = 1e-3  # well inside the band of most fits
BLOWN_UP = 100.0  # times the range of the data
MOST_POINTS = {1: 4000, 2: 256, 3: 40}  # along each axis of the stored solutions, by the number of axes
MOST_CELLS = {1: 1, 2: 128, 3: 16}
MEASURED = "measured0"  # the prefix for a field's smoothed readings in a condition


class Simulation(Result):
    """Solutions of sampled equations, beside the data. `solutions` has a dimension "draw", less the blown-up ones."""

    @property
    def solutions(self) -> xr.Dataset:
        return self.tree["solutions"].to_dataset()

    @property
    def blown_up(self) -> float:
        """The share of the equations whose solution blew up, or could not be followed."""
        return self.to_dict()["blown_up"]

    def band(self) -> xr.Dataset:
        """The mean and the central 95% of the solutions, along a dimension "part"."""
        # With the usual quantiles, the band of 30 solutions would hold a new one only 89% of the time.
        ends = self.solutions.quantile([0.025, 0.975], "draw", method="weibull")
        ends = ends.drop_vars("quantile").rename(quantile="part")
        return xr.concat([self.solutions.mean("draw").expand_dims("part"), ends], "part").assign_coords(
            part=["mean", "low", "high"]
        )

    def headline(self) -> str:
        return f"Solved {len(self.to_dict()['equations'])} sampled equations; {self.blown_up:.0%} blew up."

    def table(self) -> pd.DataFrame:
        """How far the solutions lie from the smoothed data, as a root mean square."""
        return pd.DataFrame.from_dict(
            {f"{n}: distance": own for n, own in self.to_dict()["distance"].items()}, orient="index"
        )

    def plot(self) -> Figure:
        from saltus.discovery.plots import plot_simulation

        return plot_simulation(self)


class _Readings:
    """A smoothed record as the known functions of a problem."""

    def __init__(self, measured: xr.Dataset, smoothed: xr.Dataset, coords: Sequence[str], time: int) -> None:
        self.points = [smoothed[name].to_numpy() for name in coords]
        self.mesh, self.time = tuple(Axis(float(own[0]), float(own[-1])) for own in self.points), time
        self.values = {str(name): field.transpose(*coords).to_numpy() for name, field in smoothed.items()}
        for name in measured.keys() - smoothed.keys():
            self.values[str(name)] = through(measured[coords[0]].to_numpy(), measured[name].to_numpy(), self.points[0])
        self.curves: dict[Any, BSpline] = {}

    def __call__(self, name: str, orders: Orders, grid: Grid) -> np.ndarray:
        space = [axis for axis in range(len(grid)) if axis != self.time]
        if (key := (name, orders, *(grid[axis].tobytes() for axis in space))) not in self.curves:
            values = self.values[name.removeprefix(MEASURED)]
            for axis in space:
                curve = make_interp_spline(self.points[axis], values, 5, axis=axis)
                values = curve(self.mesh[axis].real(grid[axis]), orders[axis])
            self.curves[key] = make_interp_spline(self.points[self.time], values, 5, axis=self.time)
        return self.curves[key](self.mesh[self.time].real(grid[self.time]), orders[self.time])


def simulate(fit: Discovery, count: int, record: int, seed: int) -> Simulation:
    settings, (measured, smoothed) = fit.settings, fit.record(record)
    coords, fields = settings["coords"], settings["fields"]
    if len(fit.equations) < len(fields):
        raise InputError("There is nothing to simulate: not every field has an equation.")
    rng = np.random.default_rng(seed)
    shown = smoothed[fields].thin({name: -(-smoothed.sizes[name] // MOST_POINTS[len(coords)]) for name in coords})
    points = np.stack(np.meshgrid(*(shown[name] for name in coords), indexing="ij"), -1)
    data = np.stack([shown[name].transpose(*coords) for name in fields])
    systems, solved = fit.sample(count, seed=seed), []
    with threadpool_limits(1, user_api="blas"):
        for number, system in enumerate(systems):
            if coords[1:]:
                own = smoothed.assign({name: _shaken(smoothed[name], rng) for name in fields})
            else:
                errors = fit.tree[f"starts/{record}"].to_dataset()
                errors = errors.isel(start=number % errors.sizes["start"])
                own = smoothed.assign({name: _restarted(smoothed[name], errors[name].to_numpy()) for name in fields})
            readings = _Readings(measured, own, coords, coords.index(settings["time"]))
            values = _solve(system, readings, settings, points.reshape(-1, len(coords))).reshape(data.shape)
            if all(np.abs(ours - seen).max() <= BLOWN_UP * np.ptp(seen) for ours, seen in zip(values, data)):
                solved.append(values)
    if not solved:
        raise InputError(f"All {count} sampled equations blow up from this record's initial and boundary values.")
    stacked, share = np.stack(solved, axis=1), 1 - len(solved) / count
    distances = np.sqrt(np.mean((stacked - data[:, None]).reshape(len(fields), len(solved), -1) ** 2, axis=2))
    summary = {
        "equations": systems,
        "blown_up": share,
        "distance": dict(zip(fields, map(estimate, distances))),
        "warnings": [f"{share:.0%} of the solutions blew up, and the band leaves them out."] * (share > 0.1),
    }
    solutions = xr.Dataset({name: (("draw", *coords), own) for name, own in zip(fields, stacked)}, shown.coords)
    groups = {"solutions": solutions, "measured": measured[fields]}
    return Simulation.build(groups, summary=summary, settings=settings, data=fit.source)


def _shaken(field: xr.DataArray, rng: np.random.Generator) -> xr.DataArray:
    """The smoothed field as other noise might have left it, so that the band allows for unsure boundary values."""
    points = [field[name].to_numpy() for name in field.dims]
    return field + on_grid(
        projected(points, field.attrs["cells"], rng.normal(0, field.attrs["sd"], field.shape)), points
    )


def _restarted(path: xr.DataArray, errors: np.ndarray) -> xr.DataArray:
    """A fitted trajectory with these errors in its first steps. Only its initial value and derivatives are used."""
    steps = np.arange(path.size)
    return path + np.polynomial.Polynomial.fit(steps[: len(errors)], errors, len(errors) - 1)(steps)


def _solve(system: list[str], readings: _Readings, settings: dict[str, Any], points: np.ndarray) -> np.ndarray:
    """The fields at the points, or NaN if the solution cannot be followed."""
    coords, fields = settings["coords"], settings["fields"]
    columns = [*coords, *fields, *settings["inputs"], *(MEASURED + name for name in fields)]
    bare = parse(system, columns=columns)
    if list(bare.coords) != coords:
        # A coordinate along which nothing is differentiated is still one of the solution's.
        idle = "".join(f" + 0*{fields[0]}_{name}" for name in coords)
        bare = parse(system := [system[0] + idle, *system[1:]], columns=columns)
    cells = min(
        max(len(own) for axis, own in enumerate(readings.points) if axis != readings.time or not coords[1:]),
        MOST_CELLS[len(coords)],
    )
    for both_ends in (True, False):
        problem = parse(system, columns=columns, conditions=_conditions(bare, readings, both_ends))
        try:
            found = solve_problem(problem, readings.mesh, readings, tolerance=TOLERANCE, cells=cells).at(points)
        except InputError, Meshless:  # only finite volumes take a first-order equation's values at both ends
            continue
        except Unsolved:
            break
        return np.stack([found[name] for name in fields])
    return np.full((len(fields), len(points)), np.nan)


def _conditions(problem: Problem, readings: _Readings, both_ends: bool) -> list[str]:
    """As many of the data's values and derivatives at the ends of each axis as the equations' orders ask for."""
    texts, grid = [], [np.linspace(0, 1, 12)] * len(problem.coords)

    def value(name: str, orders: Orders) -> np.ndarray:
        axis = problem.coords.index(name) if not orders else 0
        return readings(name, orders, grid) if orders else readings.mesh[axis].real(np.ix_(*grid)[axis])

    for residual in problem.strong:
        for axis, (coord, ends) in enumerate(zip(problem.coords, readings.mesh)):
            name, orders = max(problem.jets(residual), key=lambda own: own[1][axis])
            order = orders[axis]
            if axis == readings.time and (coord in TIME_NAMES or len(grid) == 1):
                counts = [order, 0]
            elif order == 1 and both_ends:
                counts = [1, 1]
            else:  # an odd order has its extra condition where its waves come in
                counts = [order // 2] * 2
                counts[int(np.mean(evaluate(residual.diff(jet(name, orders)), value)) * (-1) ** (order // 2) < 0)] += (
                    order % 2
                )
            for place, count in zip((ends.low, ends.high), counts):
                for subscript in (f"_{coord * own}" * bool(own) for own in range(count)):
                    texts.append(
                        f"{name}{subscript}({coord}={place!r}) = {MEASURED}{name}{subscript} + 0*{MEASURED}{name}"
                    )
    return list(dict.fromkeys(texts))
