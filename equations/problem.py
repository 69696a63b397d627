"""The one equation type: what is a coordinate, a field, an input or an unknown, and what ties them together."""

import ast
import functools
import itertools
import random
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from saltus.equations.errors import InputError
from saltus.equations.parser import Parser, Text, derivative_of, subscripts
from saltus.equations.symbols import Calculus, Form, Orders, jet, split, symbol


@dataclass(frozen=True)
class Condition:
    """`residual` is zero where the coordinate number `axis` equals `place`."""

    source: str
    axis: int
    place: float
    residual: sympy.Expr


@dataclass(frozen=True, eq=False)
class Problem:
    """Equations for fields that depend on every coordinate, with known inputs and unknown coefficients."""

    calculus: Calculus
    fields: tuple[str, ...]
    inputs: tuple[str, ...]
    equations: tuple[Form, ...]
    conditions: tuple[Condition, ...]

    @property
    def coords(self) -> tuple[str, ...]:
        return self.calculus.coords

    @property
    def unknowns(self) -> Mapping[str, tuple[str, ...]]:
        return self.calculus.unknowns

    def atom(self, name: str) -> sympy.Symbol:
        """The symbol of a field, input or unknown itself."""
        return jet(name, self.calculus.zero)

    @functools.cached_property
    def strong(self) -> tuple[sympy.Expr, ...]:
        """Each equation's residual, with every bracket expanded."""
        return tuple(map(self.calculus.expand, self.equations))

    def jets(self, expression: sympy.Expr) -> list[tuple[str, Orders]]:
        """The fields and their derivatives in `expression`."""
        return sorted(found for atom in expression.free_symbols if (found := split(atom))[0] in self.fields)


@functools.lru_cache(maxsize=1024)
def _compiled(expression: sympy.Expr, module: str) -> tuple[list[tuple[str, Orders]], Callable[..., Any]]:
    atoms = sorted(expression.free_symbols, key=str)
    # The generated code holds placeholders, numbers and known functions, and none of the user's text.
    plain = sympy.symbols(f"a:{len(atoms)}", real=True)
    renamed = expression.xreplace(dict(zip(atoms, plain)))
    return [split(atom) for atom in atoms], sympy.lambdify(plain, renamed, module, docstring_limit=0)


def evaluate(expression: sympy.Expr, value: Callable[[str, Orders], Any], module: str = "scipy") -> Any:
    """`expression` on arrays, in "scipy" or "jax". `value(name, orders)` gives each symbol, as `split` names it."""
    atoms, function = _compiled(expression, module)
    return function(*(value(*atom) for atom in atoms))


def listed(texts: str | Sequence[str] | None) -> list[str]:
    """One text, several or none, as a list."""
    return [texts] if isinstance(texts, str) else list(texts or ())


def parse(
    equations: str | Sequence[str],
    *,
    columns: Collection[str],
    unknowns: str | Sequence[str] = (),
    conditions: str | Sequence[str] = (),
    hidden: str | Sequence[str] = (),
) -> Problem:
    """Read a problem from text.

    Parameters
    ----------
    equations
        As many as there are fields, such as "u_t = (k*u_x)_x".
    columns
        The names that have values. Those in a subscript or in an unknown's bracket are coordinates, in this order;
        those with a subscript are fields; any other that the equations use is a known input.
    unknowns
        Such as "k(x)", or "c" for a constant.
    conditions
        Such as "u_x(x=0) = sin(t)".
    hidden
        Fields that have no column.
    """
    texts, rules, hidden = [*map(Text.read, listed(equations))], [*map(Text.read, listed(conditions))], listed(hidden)
    if not texts:
        raise InputError("Give an equation, such as 'u_t = c*u_xx'.")
    varying = _unknowns(listed(unknowns), columns)
    if clash := [name for name in hidden if name in columns or name in varying]:
        raise InputError(f"{clash[0]!r} cannot be a hidden field: it is a column of the data or an unknown.")

    columns = [name for name in columns if name not in varying]
    known, axes = [*columns, *hidden], {axis for coords in varying.values() for axis in coords}
    subscripted, bracketed, bare = set(hidden), set[str](), set[str]()
    for text in texts:
        for node in text.nodes():
            if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Name):
                axes.update(subscripts(node.slice.id, columns) or _no_column(node.slice.id, text, columns))
                bracketed.update(inner.id for inner in ast.walk(node.value) if isinstance(inner, ast.Name))
            elif isinstance(node, ast.Name) and (found := derivative_of(node.id, [*known, *varying], columns)):
                subscripted.add(found[0])
                axes.update(found[1])
            elif isinstance(node, ast.Name):
                bare.add(node.id)
                if "_" in node.id and node.id not in (*known, *varying):
                    name, _, letters = node.id.rpartition("_")
                    _no_column(letters if name in known else name, text, columns)
    fields = [name for name in known if name in subscripted - axes]
    if len(fields) < len(texts):
        fields = [name for name in known if name in (subscripted | bracketed) - axes]
    bare.update(node.id for rule in rules for node in rule.nodes() if isinstance(node, ast.Name))
    inputs = [name for name in columns if name in bare - axes and name not in fields]

    calculus = Calculus(tuple(name for name in columns if name in axes), varying)
    parser = Parser(calculus, [*fields, *inputs, *varying])
    forms = tuple({key: flux for key, flux in parser.equation(text).items() if flux != 0} for text in texts)
    if len(fields) != len(texts):
        raise InputError(
            f"There must be one equation for each differentiated field, but there are {len(texts)} for "
            f"{', '.join(fields) or 'no field'}."
        )
    names = [{split(atom)[0] for flux in form.values() for atom in flux.free_symbols} for form in forms]
    for text, used in zip(texts, names):
        if used.isdisjoint(fields):
            raise InputError(f"No field is left in {text.source!r} once it is simplified.")
    if absent := [name for name in (*varying, *fields) if not any(name in used for used in names)]:
        raise InputError(f"{absent[0]!r} does not appear in the equation.")
    problem = Problem(
        calculus, tuple(fields), tuple(inputs), forms, tuple(_condition(r, parser, fields) for r in rules)
    )
    for first, second in itertools.combinations(problem.conditions, 2):
        if (first.axis, first.place) == (second.axis, second.place) and _contradict(problem, first, second):
            raise InputError(f"The conditions {first.source!r} and {second.source!r} contradict each other.")
    return problem


def _contradict(problem: Problem, first: Condition, second: Condition) -> bool:
    """Whether a combination of two conditions on one face is free of the fields and the unknowns, and is not zero."""
    atom, face = jet(*problem.jets(first.residual)[0]), {symbol(problem.coords[first.axis]): first.place}
    terms = [(one.residual * other.residual.diff(atom)).subs(face) for one, other in ((first, second), (second, first))]
    gaps = []
    for draw in range(3):
        # Each field takes new values in each draw, and everything else keeps one.
        def value(name: str, orders: Orders, draw: int = draw) -> float:
            own = name in problem.fields or name in problem.unknowns or name in problem.inputs
            return random.Random(f"{name}{orders}{own * draw}").uniform(0.5, 1)

        with np.errstate(all="ignore"):
            one, other = (evaluate(term, value) for term in terms)
        gaps.append(one - other if abs(one - other) > 1e-9 * abs(one) else 0.0)
    return bool(gaps[0] and np.allclose(gaps, gaps[0], rtol=1e-6, atol=0))


def _no_column(name: str, text: Text, columns: Collection[str]) -> list[str]:
    name = name[0] if len(set(name)) == 1 else name
    raise InputError(f"{text.source!r} needs a column {name!r}. The columns are: {', '.join(columns)}.")


def _unknowns(texts: Sequence[str], columns: Collection[str]) -> dict[str, tuple[str, ...]]:
    unknowns: dict[str, tuple[str, ...]] = {}
    for text in texts:
        if not (match := re.fullmatch(r"\s*([^\W\d_]\w*)\s*(?:\(([\w\s,]*)\))?\s*", text)):
            raise InputError(f"Cannot read the unknown {text!r}. Write c(t), k(x,y), or c for one constant.")
        name, coords = match[1], tuple(re.findall(r"\w+", match[2] or ""))
        if name in unknowns or len(set(coords)) < len(coords):
            raise InputError(f"The unknown {text!r} repeats a name.")
        if missing := [coord for coord in coords if coord not in columns or coord == name]:
            raise InputError(f"{text!r} needs a column {missing[0]!r}. The columns are: {', '.join(columns)}.")
        unknowns[name] = coords
    return unknowns


def _condition(text: Text, parser: Parser, fields: Sequence[str]) -> Condition:
    coords, places = parser.calculus.coords, set()

    class Unwrap(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            if node.args or len(node.keywords) != 1:
                return self.generic_visit(node)
            places.add((node.keywords[0].arg, parser.plain(parser.read(node.keywords[0].value, text))))
            return node.func

    residual = parser.plain(parser.equation(Text(text.source, tuple(Unwrap().visit(side) for side in text.sides))))
    axis, place = places.pop() if len(places) == 1 else (None, sympy.nan)
    names = {split(atom)[0] for atom in residual.free_symbols}
    if axis not in coords or not place.is_number or names.isdisjoint(fields) or len(text.sides) != 2:
        raise InputError(
            f"Cannot read the condition {text.source!r}. It must hold a field at one value of a coordinate "
            f"({', '.join(coords)}), as in u(x=0) = 0."
        )
    return Condition(text.source, coords.index(axis), float(place), residual)
