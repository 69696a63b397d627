"""The likelihood of a partial differential equation: r' C^-1 r, for its residual r in weak form.

C is the noise carried through the equation, so it moves with the coefficients. That is the same as holding C and
taking out of each term the noise that the residual reveals, which is how the columns are made. Powers of a noisy field
are replaced by Hermite polynomials, whose means are the true powers. A term that is not the derivative of such a power
is taken from the smoothed field.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from saltus.equations.sheet import Sheet, on_grid, projected
from saltus.equations.symbols import Orders
from saltus.equations.terms import Jets, Term, Vocabulary
from saltus.equations.windows import Windows
from saltus.inference.term_fit import Fit, Slot, Values, check_leading
from saltus.models.equation_terms import Noise

MOST_CELLS = 700  # over all axes and records
POINTS_PER_CELL = 3
OPENING_WIDTHS = (1.0, 0.0, 2.5)  # in cells: wide windows keep noise out of high derivatives, narrow ones keep detail
Channel = tuple[str, ...]
"""An independent part of the noise: that of one field, or the product of two."""
Gains = dict[Channel, dict[Orders, Any]]


def noise_limit(rows: int) -> float:
    """The chi-square that noise rarely passes, allowing 3% for the error in its estimated variance."""
    return 1.03 * rows + 3 * (2 * rows) ** 0.5


class Record:
    """The weak form of any term on one record."""

    def __init__(self, vocabulary: Vocabulary, sheets: Mapping[str, Sheet], most_cells: float) -> None:
        self.vocabulary, self.sheets = vocabulary, sheets
        self.points = points = sheets[vocabulary.fields[0]].points
        wanted = np.max([sheets[name].cells for name in vocabulary.fields], axis=0) + 6.0
        wanted = np.minimum(wanted, [len(own) / POINTS_PER_CELL for own in points])
        wanted *= min(1.0, most_cells / wanted.prod()) ** (1 / len(points))
        self.windows = Windows(points, np.maximum(wanted.round(), 1).astype(int).tolist(), vocabulary.orders)
        self.jets = Jets(vocabulary, self._source)
        self.power = functools.cache(self._power)
        self.smooth_power = functools.cache(lambda names: math.prod(self.jets.value(n, vocabulary.zero) for n in names))
        self.rough = functools.cache(lambda name: sheets[name].values - self.jets.value(name, vocabulary.zero))
        self.exact = functools.cache(self._exact)
        self._columns: dict[Any, np.ndarray] = {}

    def _source(self, name: str, orders: Orders) -> np.ndarray:
        if not orders:
            return np.ix_(*self.points)[self.vocabulary.coords.index(name)]
        return self.sheets[name].smoothed(orders) if name in self.vocabulary.fields else self.sheets[name].values

    def _power(self, name: str, degree: int) -> Any:
        sheet = self.sheets[name]
        if degree < 2:
            return sheet.values if degree else 1.0
        return sheet.values * self.power(name, degree - 1) - (degree - 1) * sheet.scatter * self.power(name, degree - 2)

    def _exact(self, term: Term) -> tuple[Orders, float, tuple[str, ...], Term] | None:
        """The term as factor * d^outer (product of fields * known tokens), if it has that form."""
        tokens = [self.vocabulary.tokens[place] for place in term]
        known = tuple(place for place, token in zip(term, tokens) if not token.jets)
        if any(token.jets and token.family != "field" for token in tokens):
            return None
        names = tuple(sorted(token.jets[0][0] for token in tokens if token.jets))
        slopes = [token for token in tokens if token.order]
        if not slopes:
            return self.vocabulary.zero, 1.0, names, known
        outer = slopes[0].jets[0][1]
        if any(outer[axis] for axis in self.vocabulary.axes_of(known)):
            return None
        if len(slopes) == len(set(names)) == 1 and (len(names) == 1 or slopes[0].order == 1):
            return outer, 1 / len(names), names, known
        return None

    def column(self, term: Term, values: Values) -> np.ndarray:
        if (key := (term, *(values[name] for name in self.vocabulary.parameters_of(term)))) not in self._columns:
            if exact := self.exact(term):
                outer, factor, names, known = exact
                powers = (self.power(name, names.count(name)) for name in set(names))
                column = factor * self.windows.integrate(math.prod(powers, start=self.jets.term(known, values)), outer)
            else:
                column = self.windows.integrate(self.jets.term(term, values), self.vocabulary.zero)
            self._columns[key] = column
        return self._columns[key]

    def gains(self, term: Term, values: Values) -> Gains:
        """How each channel of noise enters a term, under each derivative that is moved onto the windows."""
        gains: Gains = {}
        if exact := self.exact(term):
            outer, factor, names, known = exact
            for channel in {part for size in (1, 2) for part in itertools.combinations(names, size)}:
                rest, ways = list(names), factor
                for name in channel:
                    ways *= rest.count(name)
                    rest.remove(name)
                gains[channel] = {outer: ways * self.jets.term(known, values) * self.smooth_power(tuple(rest))}
            return gains
        for (name, orders), slope in self.jets.slopes(term, values).items():
            own = gains.setdefault((name,), {})
            for outer in itertools.product(*(range(order + 1) for order in orders)):
                part = np.broadcast_to(slope, self.windows.grid)
                for axis, (order, moved) in enumerate(zip(orders, outer)):
                    part = part * math.comb(order, moved)
                    for _ in range(order - moved):
                        part = -np.gradient(part, self.points[axis], axis=axis)
                own[outer] = own.get(outer, 0.0) + part
        return gains

    def variance(self, channel: Channel) -> Any:
        first, *second = (self.sheets[name] for name in channel)
        return first.variance * second[0].scatter / (1 + (first is second[0])) if second else first.variance


class _Linearised:
    """One record's part of a `Fit`."""

    def __init__(self, record: Record, weights: Mapping[Term, float], values: Values) -> None:
        self.record, windows, own_jet = record, record.windows, record.vocabulary.own_jet(next(iter(weights)))
        implicit = [term for term in weights if record.vocabulary.places[own_jet] in term]
        check_leading(sum(weights[term] * record.jets.slopes(term, values)[own_jet] for term in implicit))
        gains: Gains = {}
        self.raw = np.sum([weight * record.column(term, values) for term, weight in weights.items()], axis=0)
        for term, weight in weights.items():
            for channel, parts in record.gains(term, values).items():
                own = gains.setdefault(channel, {})
                own.update({outer: own.get(outer, 0.0) + weight * gain for outer, gain in parts.items()})
                # One Newton step from the smoothed field to the readings, whose noise is what C describes.
                for outer, gain in () if record.exact(term) else parts.items():
                    self.raw += weight * windows.integrate(gain * record.rough(channel[0]), outer)
        products: dict[tuple[Orders, Orders], Any] = {}
        for channel, own in gains.items():
            for a, b in itertools.combinations_with_replacement(sorted(own), 2):
                product = record.variance(channel) / (1 + (a == b)) * own[a] * own[b]
                products[a, b] = products[a, b] + product if (a, b) in products else product
        self.band, self.gains = windows.covariance(products), gains
        self.residual = self.band.whiten(self.raw)
        self.smooth_noise = functools.cache(self._smooth_noise)
        self.projected = functools.cache(lambda n: projected(record.points, record.sheets[n].cells, self.noise[n,]))

    @functools.cached_property
    def noise(self) -> dict[Channel, np.ndarray]:
        """The likeliest noise in each channel. Misfit past the limit is the equation's fault, and is left in."""
        windows = self.record.windows
        weights = self.band.solve(self.raw) * min(1.0, noise_limit(windows.size) / (self.residual @ self.residual + 1))
        spread = {outer: windows.spread(weights, outer) for outer in set().union(*self.gains.values())}
        return {
            channel: self.record.variance(channel) * sum(gain * spread[outer] for outer, gain in own.items())
            for channel, own in self.gains.items()
        }

    def _smooth_noise(self, name: str, orders: Orders) -> np.ndarray:
        return on_grid(self.projected(name), self.record.points, orders)

    def columns(self, terms: Sequence[Term], values: Values) -> np.ndarray:
        return self.band.whiten(np.array([self.record.column(t, values) - self._noise_in(t, values) for t in terms]).T)

    def _noise_in(self, term: Term, values: Values) -> Any:
        record = self.record
        if exact := record.exact(term):
            outer, gains = exact[0], record.gains(term, values)
            parts = [own[outer] * self.noise[channel] for channel, own in gains.items() if channel in self.noise]
        else:
            outer, slopes = record.vocabulary.zero, record.jets.slopes(term, values)
            parts = [slope * self.smooth_noise(*own) for own, slope in slopes.items() if own[:1] in self.noise]
        return record.windows.integrate(sum(parts[1:], parts[0]), outer) if parts else 0.0


class WindowLikelihood:
    """The `Likelihood` of the equation for one field, on gridded records."""

    rivals = 1
    fields: tuple[str, ...]

    def __init__(self, name: str, records: Sequence[Record]) -> None:
        self.vocabulary, self.fields, self.records = records[0].vocabulary, (name,), records
        self.rows = sum(record.windows.size for record in records)
        self.noise, self.jitter = Noise(self.rows, 1.0, noise_limit(self.rows) / self.rows), 6 * self.rows**0.5

    def size(self, slot: Slot, values: Values) -> float:
        return float(np.sqrt(sum(np.sum(record.column(slot[1], values) ** 2) for record in self.records) / self.rows))

    def starts(self, lefts: tuple[Term, ...], values: Values) -> list[Fit]:
        return [self._plain(lefts, values, width) for width in OPENING_WIDTHS]

    def _plain(self, lefts: tuple[Term, ...], values: Values, width: float) -> Fit:
        size = (
            self.size((0, lefts[0]), values) or 1.0
        )  # in the data's units, the search's ridge could outweigh the rows

        def columns(slots: Sequence[Slot], values: Values) -> np.ndarray:
            blocks = [np.array([own.column(term, values) for _, term in slots]).T / size for own in self.records]
            return np.concatenate([own.windows.widened(block, width) for own, block in zip(self.records, blocks)])

        return Fit(lefts, {}, values, columns([(0, lefts[0])], values)[:, 0], columns)

    def unexplained(self, fit: Fit) -> list[float]:
        left = self._plain(fit.lefts, fit.values, 0.0)
        residual = left.residual - replace(left, coefficients=fit.coefficients).own @ list(fit.coefficients.values())
        beyond = max(1 - noise_limit(self.rows) / (fit.chi_square + 1e-300), 0.0)
        return [float(np.sqrt(beyond * (residual @ residual) / (left.chi_square + 1e-300)))]

    def offset(self, fit: Fit) -> float:
        return 0.0

    def linearise(self, near: Fit, coefficients: dict[Slot, float], values: Values) -> Fit:
        weights = {near.lefts[0]: 1.0} | {term: -value for (_, term), value in coefficients.items()}
        parts = [_Linearised(record, weights, values) for record in self.records]

        def columns(slots: Sequence[Slot], values: Values) -> np.ndarray:
            return np.concatenate([part.columns([term for _, term in slots], values) for part in parts])

        return Fit(near.lefts, coefficients, values, np.concatenate([part.residual for part in parts]), columns)
