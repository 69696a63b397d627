"""An initial-value problem, rewritten to be of first order in time."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import sympy

from saltus.equations.errors import InputError
from saltus.equations.problem import Condition, Problem, evaluate
from saltus.equations.symbols import TIME_NAMES, Orders, jet, raised, split
from saltus.equations.weak import Grid, Known, Mesh

Fields = Callable[[np.ndarray], np.ndarray]
"""A solution: from points of shape (n, coordinates), in the data's units, to values of shape (n, fields)."""


@dataclass(frozen=True)
class Evolution:
    """`problem` has the user's fields first, then their time derivatives, and only the boundary conditions."""

    problem: Problem
    time: int
    start: dict[str, sympy.Expr]

    @property
    def space(self) -> list[int]:
        return [axis for axis in range(len(self.problem.coords)) if axis != self.time]

    @property
    def rate_symbols(self) -> list[sympy.Symbol]:
        return [jet(name, raised(self.problem.calculus.zero, self.time)) for name in self.problem.fields]

    @functools.cached_property
    def rates(self) -> list[sympy.Expr] | None:
        """Each field's time derivative, if the equations are linear in these and can be solved for them."""
        problem, symbols = self.problem, self.rate_symbols
        residuals = sympy.Matrix(problem.strong)
        mass, rest = residuals.jacobian(symbols), residuals.xreplace(dict.fromkeys(symbols, sympy.S.Zero))
        if any(orders[self.time] for part in (mass, rest) for _, orders in problem.jets(part)):
            return None
        try:
            return list(mass.LUsolve(-rest))
        except ValueError:
            return None

    def given(self, mesh: Mesh, known: Known, time: float, grid: Grid) -> Callable[[str, Orders], np.ndarray]:
        """The coordinates and the known functions at one time, on a `grid` over space in unit coordinates."""
        # A step that ends on a jump in time belongs to the side before it.
        whole = [*grid[: self.time], mesh[self.time].unit(np.array([time])) * (1 - 1e-13), *grid[self.time :]]

        def value(name: str, orders: Orders) -> np.ndarray:
            if orders:
                values = np.broadcast_to(known(name, orders, whole), [len(points) for points in whole])
            else:
                axis = self.problem.coords.index(name)
                values = mesh[axis].real(np.ix_(*whole)[axis])
            return values.take(0, self.time)

        return value

    def initial(self, name: str, mesh: Mesh, known: Known, grid: Grid) -> np.ndarray:
        """A field's initial values on `grid`; zero for one that has no time derivative."""
        values = evaluate(self.start.get(name, sympy.S.Zero), self.given(mesh, known, mesh[self.time].low, grid))
        if not np.isfinite(values).all():
            raise InputError(f"The initial value of {name} is not finite everywhere in the domain.")
        return np.broadcast_to(values, [len(points) for points in grid]).astype(float)


def as_evolution(problem: Problem, mesh: Mesh) -> Evolution | None:
    """The problem as one to march, if some axis has all its conditions, as plain values, at its low end."""
    named = [axis for axis, name in enumerate(problem.coords) if name in TIME_NAMES]
    for time in named or reversed(range(len(mesh))):
        own = [condition for condition in problem.conditions if condition.axis == time]
        bracketed = any(outer[time] for form in problem.equations for outer in form)
        marches = own and all(condition.place == mesh[time].low for condition in own)
        if marches and not bracketed and not mesh[time].periodic and (found := _first_order(problem, time, own)):
            return found
    return None


def explicit(problem: Problem, condition: Condition) -> tuple[tuple[str, Orders], sympy.Expr] | None:
    """The one field or derivative that a condition sets, and its value, if the condition is that simple."""
    first, *others = problem.jets(condition.residual)
    if others or problem.jets(factor := condition.residual.diff(jet(*first))):
        return None
    return first, -condition.residual.xreplace({jet(*first): sympy.S.Zero}) / factor


def _first_order(problem: Problem, time: int, initial: list[Condition]) -> Evolution | None:
    zero, order = problem.calculus.zero, dict.fromkeys(problem.fields, 0)
    for name, orders in (found for residual in problem.strong for found in problem.jets(residual)):
        order[name] = max(order[name], orders[time])
    needed = {(name, raised(zero, time, count)): name + "'" * count for name in order for count in range(order[name])}
    values = dict(filter(None, (explicit(problem, condition) for condition in initial)))
    if len(initial) != len(needed) or values.keys() != needed.keys():
        return None

    def lowered(expression: sympy.Expr) -> sympy.Expr:
        swaps = {}
        for name, orders in map(split, expression.free_symbols):
            if name in order and (count := min(orders[time], order[name] - 1)) > 0:
                swaps[jet(name, orders)] = jet(name + "'" * count, raised(orders, time, -count))
        return expression.xreplace(swaps)

    added = [name for name in needed.values() if name not in order]
    first = replace(
        problem,
        fields=(*problem.fields, *added),
        equations=(
            *({outer: lowered(flux) for outer, flux in form.items()} for form in problem.equations),
            *({zero: jet(name[:-1], raised(zero, time)) - jet(name, zero)} for name in added),
        ),
        conditions=tuple(replace(c, residual=lowered(c.residual)) for c in problem.conditions if c.axis != time),
    )
    return Evolution(first, time, {needed[key]: value for key, value in values.items()})
