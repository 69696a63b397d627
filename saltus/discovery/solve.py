"""`solve`: equations as text to their solution."""

import ast
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits

from saltus.equations.errors import InputError
from saltus.equations.parser import Text, subscripts
from saltus.equations.problem import Problem, listed, parse
from saltus.equations.radau import Meshless, Unsolved
from saltus.equations.solver import Solved, solve_problem
from saltus.equations.splines import Axis
from saltus.equations.weak import Mesh
from saltus.reading import Data, numbers, read_table
from saltus.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

GRID = {
    1: 2001,
    2: 201,
    3: 51,
    4: 17,
    5: 9,
    6: 7,
}  # points along each axis of the stored solution, by the number of axes
DOUBTFUL = 100  # times the tolerance: the estimate of the error tends to overstate it


class Solution(Result):
    """The solution of some equations. `fields` holds it on a grid, and `at` gives it anywhere in the domain."""

    solved: Solved | None = None

    @property
    def fields(self) -> xr.Dataset:
        return self.tree["solution"].to_dataset()

    def at(self, points: Data) -> pd.DataFrame:
        """The fields at each row of `points`. A solution loaded from a file is interpolated from its grid."""
        domain = self.settings["domain"]
        values = _inside(points, domain)
        if self.solved:
            return pd.DataFrame(self.solved.at(values))
        places = {name: xr.DataArray(np.clip(column, *domain[name])) for name, column in zip(domain, values.T)}
        return pd.DataFrame({name: field.to_numpy() for name, field in self.fields.interp(places).items()})

    def headline(self) -> str:
        summary = self.to_dict()
        error = "" if summary["error"] is None else f", to a relative error of about {summary['error']:.0e} or less"
        return f"Solved by {summary['method']}{error}."

    def table(self) -> pd.DataFrame:
        """Each field at the points asked for, or else its mean, spread and range over the domain."""
        if "points" in self.tree:
            return self.tree["points"].to_dataset().to_dataframe()
        rows = {name: [float(f()) for f in (u.mean, u.std, u.min, u.max)] for name, u in self.fields.items()}
        return pd.DataFrame(rows, index=["mean", "sd", "least", "most"]).T

    def to_text(self) -> str:
        return f"{self.headline()}\n\n{self.table().to_string()}"

    def _repr_html_(self) -> str:
        return f"<div>{self.table().to_html(max_rows=20)}</div>"

    def plot(self) -> Figure:
        from saltus.discovery.plots import plot_solution

        return plot_solution(self)


def solve(
    equation: str | Sequence[str],
    *,
    conditions: str | Sequence[str] = (),
    domain: Mapping[str, tuple[float, float]],
    periodic: str | Sequence[str] = (),
    at: Data | None = None,
    tolerance: float = 1e-5,
) -> Solution:
    """Solve differential equations, by a method chosen from their form.

    Parameters
    ----------
    equation
        One for each field, such as "u_t + u*u_x = 0.1*u_xx".
    conditions
        Initial and boundary values, such as "u(t=0) = sin(x)" and "u_x(x=1) = 0".
    domain
        The ends of each coordinate, such as {"x": (0, 1), "t": (0, 5)}.
    periodic
        The coordinates that wrap around.
    at
        Points at which the summary reports the fields, with a column for each coordinate.
    tolerance
        The mesh is refined until the estimated relative error is below this.
    """
    ends, equations, wraps = _ends(domain), listed(equation), listed(periodic)
    if not 1e-12 <= tolerance < 1:
        raise InputError(f"The tolerance must be between 1e-12 and 1, not {tolerance}.")
    if len(ends) not in GRID:
        raise InputError(f"The domain has {len(ends)} coordinates; the limit is {max(GRID)}.")
    if missing := [name for name in wraps if name not in ends]:
        raise InputError(f"The periodic coordinate {missing[0]!r} is not in the domain.")
    differentiated, plain = _names(equations, list(ends))
    hidden = [*differentiated, *plain][: max(len(equations), len(differentiated))]
    if loose := [name for name in plain if name not in hidden]:
        raise InputError(f"{loose[0]!r} has no value. Put a number in its place, or give its range in the domain.")
    problem = parse(equations, columns=list(ends), conditions=conditions, hidden=hidden)
    if unused := [name for name in ends if name not in problem.coords]:
        raise InputError(f"Nothing is differentiated along {unused[0]!r}, so it cannot be a coordinate of the domain.")
    points = None if at is None else _inside(at, ends)
    try:
        with threadpool_limits(1, user_api="blas"):
            mesh = tuple(Axis(*ends[name], periodic=name in wraps) for name in ends)
            try:
                solved = solve_problem(problem, mesh, tolerance=tolerance)
            except Meshless:
                solved = _by_network(problem, mesh)
    except Unsolved as error:
        raise InputError(f"The problem cannot be solved: {error}.") from None

    grid = {name: np.linspace(*pair, GRID[len(ends)]) for name, pair in ends.items()}
    nodes = np.stack(np.meshgrid(*grid.values(), indexing="ij"), axis=-1)
    values = solved.at(nodes.reshape(-1, len(ends)))
    groups = {"solution": xr.Dataset({n: (list(ends), u.reshape(nodes.shape[:-1])) for n, u in values.items()}, grid)}
    asked = {} if points is None else solved.at(points)
    if points is not None:
        groups["points"] = xr.Dataset({name: ("row", u) for name, u in (*zip(ends, points.T), *asked.items())})
    doubts = []
    if not solved.error <= DOUBTFUL * tolerance:
        doubts.append(
            f"The solution may be out by {solved.error:.1e} of its size, even on the finest mesh. "
            "That is usual beside a shock or a sharp corner, and after a long chaotic run."
        )
    summary = {
        "fields": {name: column.tolist() for name, column in asked.items()},
        "method": solved.method,
        "error": solved.error if math.isfinite(solved.error) else None,
        "warnings": doubts,
    }
    settings = {"equations": equations, "conditions": listed(conditions), "domain": ends, "periodic": wraps}
    solution = Solution.build(groups, summary=summary, settings=settings)
    solution.solved = solved
    return solution


def _by_network(problem: Problem, mesh: Mesh) -> Solved:
    from saltus.pinn.solving import solve_by_network  # JAX is slow to import, and no other method needs it
    from saltus.runtime import running

    with running(0, progress=False):
        return solve_by_network(problem, mesh)


def _ends(domain: Mapping[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
    try:
        ends = {str(name): (float(low), float(high)) for name, (low, high) in domain.items()}
    except AttributeError, TypeError, ValueError:
        ends = {}
    if not ends or not all(-math.inf < low < high < math.inf for low, high in ends.values()):
        raise InputError(f"The domain must give each coordinate two finite ends in rising order, not {domain!r}.")
    return ends


def _names(equations: Sequence[str], coords: Sequence[str]) -> tuple[list[str], list[str]]:
    """The names that carry a subscript, and the others that are not coordinates, those in brackets first."""
    differentiated, bracketed, plain = list[str](), list[str](), list[str]()
    for text in map(Text.read, equations):
        nodes = list(text.nodes())
        skipped = [node.func for node in nodes if isinstance(node, ast.Call)]
        skipped += [node.slice for node in nodes if isinstance(node, ast.Subscript)]
        inner = [part for node in nodes if isinstance(node, ast.Subscript) for part in ast.walk(node)]
        for node in nodes:
            if isinstance(node, ast.Name) and node not in skipped and node.id[0].isalpha():
                name = node.id
                stems = [name[:i] for i, mark in enumerate(name) if mark == "_" and subscripts(name[i + 1 :], coords)]
                (differentiated if stems else bracketed if node in inner else plain).append(stems[0] if stems else name)
    others = [name for name in (*bracketed, *plain) if name not in (*coords, *differentiated, "pi")]
    return list(dict.fromkeys(differentiated)), list(dict.fromkeys(others))


def _inside(points: Data, domain: Mapping[str, Sequence[float]]) -> np.ndarray:
    values = numbers(read_table(points, domain), list(domain))
    for column, (name, (low, high)) in zip(values.T, domain.items()):
        if (outside := ~(np.abs(column - (low + high) / 2) <= (high - low) * (0.5 + 1e-9))).any():
            raise InputError(f"The point {name}={column[outside][0]:g} is outside the domain, {name}={low:g}:{high:g}.")
    return values
