"""The algebra of equations: derivatives as symbols, and sums of fluxes.

A `Form` is a sum of derivatives of expressions, {orders: F} for the sum of d^orders F. A derivative stays outside its
bracket only where the bracket holds an unknown that may jump along that axis; elsewhere the chain rule is applied.
"""

import itertools
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import sympy

from saltus.equations.errors import InputError

Orders = tuple[int, ...]
Form = dict[Orders, sympy.Expr]

TIME_NAMES = ("t", "time")
MAX_ORDER = 8
MAX_OPERATIONS = 2000  # in one expression, after the chain rule
MAX_CALLS = 4_000_000  # of Python functions for one side of an equation, which take about four seconds


class _Exhausted(BaseException):
    """Not an Exception, which SymPy might catch."""


@contextmanager
def bounded() -> Iterator[None]:
    """Stop algebra that runs away. SymPy's time can double with each nested function, so no limit on size bounds it.

    Counting calls, unlike an alarm, works in any thread and does not depend on the machine's speed.
    """
    calls, earlier = itertools.count(), sys.gettrace()

    def count(*_: object) -> None:
        if next(calls) > MAX_CALLS:
            raise _Exhausted

    sys.settrace(count)
    try:
        yield
    except _Exhausted, RecursionError:
        raise InputError("It is too involved to work out: it has too many terms or nested functions.") from None
    finally:
        sys.settrace(earlier)


def symbol(name: str) -> sympy.Symbol:
    return sympy.Symbol(name, real=True)


def jet(name: str, orders: Orders) -> sympy.Symbol:
    """The symbol for a derivative, with one order for each coordinate."""
    return symbol(f"{name}|{','.join(map(str, orders))}")


def split(atom: sympy.Symbol) -> tuple[str, Orders]:
    """The name and the orders of a `jet`. A coordinate has no orders."""
    name, _, orders = atom.name.partition("|")
    return name, tuple(int(order) for order in orders.split(",") if order)


def raised(orders: Orders, axis: int, by: int = 1) -> Orders:
    return (*orders[:axis], orders[axis] + by, *orders[axis + 1 :])


def add(*forms: Form) -> Form:
    total: Form = {}
    for form in forms:
        for orders, flux in form.items():
            total[orders] = total.get(orders, sympy.S.Zero) + flux
    return total


@dataclass(frozen=True)
class Calculus:
    """Derivatives along `coords`. Each of the `unknowns` varies along the coordinates that it lists."""

    coords: tuple[str, ...]
    unknowns: Mapping[str, tuple[str, ...]]

    @property
    def zero(self) -> Orders:
        return (0,) * len(self.coords)

    def jumping(self, expression: sympy.Expr, axis: int) -> list[str]:
        """The unknowns in `expression` that may jump along `axis`."""
        names = {split(atom)[0] for atom in expression.free_symbols}
        return [name for name, coords in self.unknowns.items() if name in names and self.coords[axis] in coords]

    def chain_rule(self, expression: sympy.Expr, axis: int) -> sympy.Expr:
        total = expression.diff(symbol(self.coords[axis]))
        for atom in expression.free_symbols:
            name, orders = split(atom)
            if orders and self.coords[axis] in self.unknowns.get(name, self.coords):
                if sum(orders) >= MAX_ORDER:
                    raise InputError(f"A derivative of {name} has an order above the limit of {MAX_ORDER}.")
                total += expression.diff(atom) * jet(name, raised(orders, axis))
        if sympy.count_ops(total) > MAX_OPERATIONS:
            raise InputError(f"A bracket's derivative expands to more than {MAX_OPERATIONS} operations.")
        if total.has(sympy.DiracDelta, sympy.Derivative):
            raise InputError("A step (sign, or the slope of abs) cannot be differentiated.")
        return total

    def derivative(self, form: Form, axis: int) -> Form:
        if max(map(sum, form)) >= MAX_ORDER:
            raise InputError(f"A bracket's derivative has an order above the limit of {MAX_ORDER}.")
        parts = [
            {raised(orders, axis): flux} if self.jumping(flux, axis) else {orders: self.chain_rule(flux, axis)}
            for orders, flux in form.items()
        ]
        return add({self.zero: sympy.S.Zero}, *parts)

    def times(self, factor: sympy.Expr, form: Form) -> Form:
        """Move `factor` inside the brackets, by g dF = d(gF) - F dg."""
        parts = []
        for orders, flux in form.items():
            if not any(orders) or flux == 0:
                parts.append({orders: factor * flux})
                continue
            axis = next(axis for axis, order in enumerate(orders) if order)
            if names := self.jumping(factor, axis):
                raise InputError(
                    f"{names[0]} multiplies a flux's derivative along {self.coords[axis]}, and both may jump there. "
                    f"Divide the equation through, so that {names[0]} stands with the other terms."
                )
            inner = {raised(orders, axis, -1): flux}
            parts.append({raised(key, axis): value for key, value in self.times(factor, inner).items()})
            if (slope := self.chain_rule(factor, axis)) != 0:
                parts.append(self.times(-slope, inner))
        return add(*parts)

    def expand(self, form: Form) -> sympy.Expr:
        """The strong form, for unknowns that are smooth."""
        total = sympy.S.Zero
        with bounded():
            for orders, flux in form.items():
                for axis, order in enumerate(orders):
                    for _ in range(order):
                        flux = self.chain_rule(flux, axis)
                total += flux
        return total
