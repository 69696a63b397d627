"""The terms that an equation may hold: products of tokens, which a search builds and mutates."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy

from saltus.equations.errors import InputError
from saltus.equations.parser import Parser, Text
from saltus.equations.problem import evaluate
from saltus.equations.symbols import Calculus, Orders, jet, raised, split, symbol

FAMILIES = ("field", "given", "coordinate", "function", "step", "edge")
TRAITS = (*FAMILIES, "degree", "order", "time", "parameter", "implicit", "freedom", "repeat")
MOST_FACTORS = 5
MOST_SWITCHES = 6
Jet = tuple[str, Orders]


@dataclass(frozen=True, eq=False)
class Token:
    """One factor. `family` is one of `FAMILIES`, `jets` are the fields' derivatives in it, and `parameters` its own."""

    expression: sympy.Expr
    family: str
    jets: tuple[Jet, ...]
    parameters: tuple[str, ...] = ()

    @functools.cached_property
    def slopes(self) -> dict[Jet, sympy.Expr]:
        return {own: self.expression.diff(jet(*own)).replace(sympy.DiracDelta, lambda *_: 0) for own in self.jets}

    @functools.cached_property
    def order(self) -> int:
        return sum(self.jets[0][1]) if self.family == "field" else 0


Term = tuple[int, ...]
"""A product: the places of its tokens in a `Vocabulary`, in rising order. The empty product is the constant."""


class Vocabulary:
    """The tokens for one data set, and the rules for making terms of them.

    `ranges` holds the least and greatest value of each coordinate and field, `noise` that of each field, `counts` the
    points along each coordinate, and `orders` the highest derivative along it. The left sides are derivatives along
    the axis `time`. Along the axis `switching`, steps at fitted places stand in for all functions of the coordinate.
    """

    def __init__(
        self,
        coords: Sequence[str],
        fields: Sequence[str],
        inputs: Sequence[str],
        *,
        time: int,
        orders: Sequence[int],
        ranges: Mapping[str, tuple[float, float]],
        noise: Sequence[float],
        counts: Sequence[int],
        switching: int | None = None,
        texts: Sequence[str] = (),
        parameters: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        self.coords, self.fields, self.time, self.orders = tuple(coords), tuple(fields), time, tuple(orders)
        self.parameters, self.tokens = dict(parameters or {}), list[Token]()
        self.allows, self.traits = functools.cache(self._allows), functools.cache(self._traits)
        self.zero = (0,) * len(coords)
        for own in sorted(itertools.product(*(range(order + 1) for order in orders)), key=sum):
            if sum(own) <= max(orders) and (sum(map(bool, own)) < 2 or sum(own) <= 3):
                for name in fields:
                    self._add(jet(name, own), "field")
        self._read(texts, inputs)
        self.switching, self.switches = switching, dict[str, list[int]]()
        self.ramps: list[int] = []
        for axis, (name, count) in enumerate(zip(coords, counts)):
            span = ranges[name][1] - ranges[name][0]
            if axis == switching:
                self._add_switches(symbol(name), *ranges[name], span / count)
                continue
            self.parameters[frequency := f"frequency along {name}"] = np.pi / span, min(count / 3, 150) * np.pi / span
            self._add(symbol(name), "coordinate")
            for function in (sympy.sin, sympy.cos):
                self._add(function(jet(frequency, self.zero) * symbol(name)), "function")
        for name, (low, high) in ranges.items():
            atom = jet(name, self.zero) if name in fields else symbol(name)
            if switching is not None and name == coords[switching]:
                continue
            if low * high > 0 and 1.2 < max(low / high, high / low) < 100:
                self._add(1 / atom, "function" if name in fields else "coordinate")
            if name in fields and 1 < high - low < 100 and noise[fields.index(name)] < 1:  # it could be in radians
                self._add(sympy.sin(atom), "function")
                self._add(sympy.cos(atom), "function")
        self.places = {token.jets[0]: place for place, token in enumerate(self.tokens) if token.family == "field"}
        places = {token.expression: place for place, token in enumerate(self.tokens)}
        self.inverse = {place: places.get(1 / own) for own, place in places.items()}

    def _add(self, expression: sympy.Expr, family: str) -> None:
        if all(expression != token.expression for token in self.tokens):
            atoms = sorted(map(split, expression.free_symbols))
            jets = tuple(atom for atom in atoms if atom[0] in self.fields)
            self.tokens.append(Token(expression, family, jets, tuple(n for n, _ in atoms if n in self.parameters)))

    def _add_switches(self, coordinate: sympy.Symbol, low: float, high: float, spacing: float) -> None:
        """Steps that are just wide enough to move smoothly between points, and in space their slopes too.

        With its slope, a step can stand inside a flux: (step*u_x)_x is step*u_xx + edge*u_x. A ramp allows for drift.
        """
        self.ramps = [len(self.tokens)]
        self._add((coordinate - low) / (high - low), "step")
        for name in (f"switch {number}" for number in range(MOST_SWITCHES)):
            self.parameters[name], first = (low + spacing, high - spacing), len(self.tokens)
            rise = sympy.tanh((coordinate - jet(name, self.zero)) / (0.6 * spacing))
            self._add((1 + rise) / 2, "step")
            if self.switching != self.time:
                self._add(1 - rise**2, "edge")
            self.switches[name] = list(range(first, len(self.tokens)))

    def _read(self, texts: Sequence[str], inputs: Sequence[str]) -> None:
        parser = Parser(Calculus(self.coords, {}), [*self.fields, *inputs, *self.parameters])
        for text in map(Text.read, texts):
            expression = parser.plain(parser.equation(text))
            atoms = list(map(split, expression.free_symbols))
            if len(text.sides) > 1 or all(name in self.parameters for name, _ in atoms):
                raise InputError(f"The token {text.source!r} must be an expression in the data's columns.")
            if sum(name in self.parameters for name, _ in atoms) > 1:
                raise InputError(f"The token {text.source!r} has more than one parameter to fit.")
            for name, orders in atoms:
                if any(np.greater(orders, self.orders if name in self.fields else 0).tolist() if orders else ()):
                    raise InputError(f"The token {text.source!r} differentiates {name} beyond the order searched.")
            self._add(expression, "given")
        used = {name for token in self.tokens for name in token.parameters}
        if unused := [name for name in self.parameters if name not in used]:
            raise InputError(f"The parameter {unused[0]!r} is in no token.")

    def left(self, name: str, order: int) -> Term:
        return (self.places[name, raised(self.zero, self.time, order)],)

    def own_jet(self, left: Term) -> Jet:
        return self.tokens[left[0]].jets[0]

    def _allows(self, left: Term, term: Term) -> bool:
        """Whether `term` may stand opposite `left`. It may hold the left side's own derivative once, as a factor."""
        (name, orders), tokens = self.own_jet(left), [self.tokens[place] for place in term]
        highest = [(t, own) for t in tokens for own in t.jets if own[1][self.time] >= orders[self.time]]
        return (
            term != left
            and len(term) <= MOST_FACTORS
            and sum(token.order for token in tokens) <= max(*self.orders, 3)
            and all(self.inverse[place] not in term for place in term)
            and len(highest) + len(term) - len(self.steady(term)) <= 1
            and all(t.family == "field" and n == name and o[self.time] == orders[self.time] for t, (n, o) in highest)
        )

    def _traits(self, left: Term, term: Term) -> np.ndarray:
        """How many of each of `TRAITS` a term has. The left side has the freedom of its extra initial values."""
        counts, order = dict.fromkeys(TRAITS, 0.0), self.own_jet(left)[1][self.time]
        if term == left:
            counts["freedom"] = order - 1
        for token in (self.tokens[place] for place in term if term != left):
            counts[token.family] += 1
            counts["order"] += token.order
            counts["parameter"] += len(token.parameters)
            counts["implicit"] += any(own[self.time] == order for _, own in token.jets)
        counts["degree"] = max(counts["field"] - 2, 0)
        counts["time"] = sum(
            token.family not in ("given", "step") and token.expression.has(symbol(self.coords[self.time]))
            for token in (self.tokens[place] for place in term)
        )
        return np.array(list(counts.values()))

    def axes_of(self, term: Term) -> set[int]:
        """The axes along which a term varies."""
        names = {split(atom)[0] for place in term for atom in self.tokens[place].expression.free_symbols}
        everywhere = names - {*self.coords, *self.parameters}
        return {axis for axis, name in enumerate(self.coords) if everywhere or name in names}

    def parameters_of(self, term: Term) -> list[str]:
        return [name for place in term for name in self.tokens[place].parameters]

    def steady(self, term: Term) -> Term:
        """`term` without its step or edge."""
        return tuple(place for place in term if self.tokens[place].family not in ("step", "edge"))

    def switched(self, term: Term, places: Sequence[int]) -> list[Term]:
        """`term` times each of these steps and edges. A flux holds no derivative in time, so has no edge with one."""
        timed = any(orders[self.time] for place in term for _, orders in self.tokens[place].jets)
        places = [place for place in places if not (timed and self.tokens[place].family == "edge")]
        return [tuple(sorted((*self.steady(term), place))) for place in places]

    def seeds(self) -> list[Term]:
        """The terms that a search starts from: each token, low powers of the fields, and these times a token."""
        plain = [self.places[name, self.zero] for name in self.fields]
        degrees = range(4 if len(plain) <= 4 else 3)
        terms = [term for degree in degrees for term in itertools.combinations_with_replacement(plain, degree)]
        slopes = [place for place, token in enumerate(self.tokens) if token.order == 1]
        given = [place for place, token in enumerate(self.tokens) if token.family == "given"]
        bent = [place for place, token in enumerate(self.tokens) if token.family == "function" and token.jets]
        bent = bent if len(self.coords) == 1 and len(plain) <= 3 else []
        pairs = [
            *itertools.product(bent, bent + plain),
            *itertools.product(plain, slopes),
            *itertools.product(given, plain + slopes),
        ]
        terms += [
            (own, own, place) for own in plain for place in slopes if self.tokens[place].jets[0][0] == self.fields[own]
        ]
        terms += [*zip(self.steady(tuple(range(len(self.tokens))))), *(tuple(sorted(pair)) for pair in pairs)]
        return list(dict.fromkeys(terms))

    def mutate(self, term: Term, rng: np.random.Generator) -> Term:
        """`term` with a token added, dropped or replaced. Simple tokens are drawn more often."""
        kept, change = list(term), rng.random()
        if kept and change < 0.5:
            kept.pop(rng.integers(len(kept)))
        if change > 0.1:
            kept.append(int(np.searchsorted(self._chances, rng.random())))
        return tuple(sorted(kept))

    @functools.cached_property
    def _chances(self) -> np.ndarray:
        odds = {"field": 1.0, "given": 1.0, "coordinate": 0.2, "function": 0.2}  # a switch is placed, not drawn
        weights = [odds.get(token.family, 0.0) * 0.6**token.order for token in self.tokens]
        return np.cumsum(weights) / np.sum(weights)

    def text(self, term: Term, values: Mapping[str, float]) -> str:
        """The term as the parser reads it, with the `values` of its parameters."""
        factors = tuple(self.tokens[place].expression for place in term)
        return _text(factors, self.coords, tuple((name, values[name]) for name in self.parameters_of(term)))


@functools.lru_cache(maxsize=4096)
def _text(factors: tuple[sympy.Expr, ...], coords: tuple[str, ...], values: tuple[tuple[str, float], ...]) -> str:
    expression, swaps, numbers = sympy.Mul(*factors), {}, dict(values)
    for atom in expression.free_symbols:
        name, orders = split(atom)
        letters = "".join(coord * order for coord, order in zip(coords, orders))
        plain = symbol(f"{name}_{letters}" if letters else name)
        swaps[atom] = sympy.Float(numbers[name], 7) if name in numbers else plain
    text = str(expression.xreplace(swaps | {sympy.E: sympy.Float(math.e)})).replace("Abs(", "abs(")
    return f"({text})" if expression.is_Add else text


@dataclass
class Jets:
    """Terms and their slopes at some points, where `source(name, orders)` gives each field, input and coordinate."""

    vocabulary: Vocabulary
    source: Callable[[str, Orders], np.ndarray]
    cache: dict[Any, Any] = field(default_factory=dict)

    def value(self, name: str, orders: Orders) -> np.ndarray:
        if (name, orders) not in self.cache:
            self.cache[name, orders] = self.source(name, orders)
        return self.cache[name, orders]

    def _token(self, place: int, values: Mapping[str, float], by: Jet | None = None) -> Any:
        token = self.vocabulary.tokens[place]
        if token.family == "field":
            return 1.0 if by else self.value(*token.jets[0])
        if token.parameters or (place, by) not in self.cache:
            expression = token.slopes[by] if by else token.expression
            self.cache[place, by] = evaluate(expression, lambda n, o: values[n] if n in values else self.value(n, o))
        return self.cache[place, by]

    def term(self, term: Term, values: Mapping[str, float]) -> Any:
        first, *others = [self._token(place, values) for place in term] or [1.0]
        return math.prod(others, start=first)

    def slopes(self, term: Term, values: Mapping[str, float]) -> dict[Jet, Any]:
        """The term's derivative by each jet in it."""
        slopes: dict[Jet, Any] = {}
        for place in set(term):
            at, token = term.index(place), self.vocabulary.tokens[place]
            for own in token.jets:
                slope = (
                    term.count(place) * self._token(place, values, own) * self.term(term[:at] + term[at + 1 :], values)
                )
                slopes[own] = slopes[own] + slope if own in slopes else slope
        return slopes
