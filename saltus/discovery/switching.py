"""A law that switches: the search gives its terms, and `find_jumps` gives the levels and jumps of each."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from saltus.discovery.measurements import Measurements
from saltus.discovery.report import MOST_UNEXPLAINED
from saltus.discovery.result import segments
from saltus.equations.symbols import raised
from saltus.equations.terms import Jets, Term, Vocabulary
from saltus.inference.term_fit import Slot
from saltus.inference.term_posterior import Draws, Explorer
from saltus.jumps.find import find_jumps
from saltus.jumps.result import JumpFit
from saltus.result import SaltusWarning

# Each coefficient that may vary adds much to the time of a fit. With more terms than this, those that the search
# hardly ever saw switch are held constant.
FEW_TERMS, HARDLY_EVER = 2, 0.02


@dataclass(frozen=True)
class _Part:
    """One term of the best equation for a field, written as `pattern`, with {} for its coefficient."""

    search: int
    slot: Slot
    left: str
    term: str
    pattern: str
    switches: bool


def with_jumps(
    data: Measurements, found: Sequence[tuple[Explorer, Draws]], axis: int, seed: int, progress: bool
) -> tuple[list[tuple[Explorer, Draws]], JumpFit | None, dict[str, dict[str, Any]]]:
    """The draws, with each term once and its mean coefficient; the fit of the jumps; and each term's entry in that fit.

    There is no fit unless every field has an equation.
    """
    merged = [_merged(data, explorer, draws, axis) for explorer, draws in found]
    stem = "c"
    while any(re.fullmatch(rf"{stem}\d+", name) for name in data.coords + data.fields + data.inputs):
        stem += "c"
    while True:
        parts = [part for index, own in enumerate(zip(found, merged)) for part in _parts(index, *own[0], own[1], axis)]
        if len({part.left for part in parts}) < len(data.fields):
            return [(explorer, draws) for (explorer, _), draws in zip(found, merged)], None, {}
        named = {f"{stem}{number}": part for number, part in enumerate(parts, 1)}
        fit = _fitted(data, named, data.coords[axis], seed, progress)
        entries = fit.to_dict()["coefficients"]
        # The search blurs each jump, and may make up for that with a term that an exact fit does without.
        idle = [
            part
            for name, part in named.items()
            if entries[name]["stepwise"] and all(abs(own["mean"]) < 3 * own["sd"] for own in entries[name]["levels"])
        ]
        if not idle:
            break
        own = merged[idle[-1].search]
        own.coefficients[..., own.slots.index(idle[-1].slot)] = 0.0

    for name, part in named.items():
        draws, (levels, places) = merged[part.search], segments(fit, name)
        shares = np.diff(places, prepend=data.ranges[data.coords[axis]][0], append=data.ranges[data.coords[axis]][1])
        means, best = np.average(levels, 1, shares), draws.commonest()[1]
        draws.coefficients[best, draws.slots.index(part.slot)] = np.resize(means, best.sum())
    coefficients = {
        f"{part.left}: " * (len(data.fields) > 1) + part.term: {"name": name, "jumps": [], "sequence": [0]}
        | entries[name]
        for name, part in named.items()
    }
    return [(explorer, draws) for (explorer, _), draws in zip(found, merged)], fit, coefficients


def _merged(data: Measurements, explorer: Explorer, draws: Draws, axis: int) -> Draws:
    """The draws with the copies of each term added up, as their mean along the axis."""
    vocabulary, line = explorer.likelihood.vocabulary, np.linspace(*data.ranges[data.coords[axis]], 1000)
    slots = list(dict.fromkeys((number, vocabulary.steady(term)) for number, term in draws.slots))
    weights, jets = np.zeros((len(draws.slots), len(slots))), Jets(vocabulary, lambda *_: line)
    for row, (number, term) in zip(weights, draws.slots):
        if not _is_edge(vocabulary, term):
            step = tuple(set(term) - set(steady := vocabulary.steady(term)))
            row[slots.index((number, steady))] = np.mean(jets.term(step, explorer.best.fit.values))
    return replace(draws, slots=slots, coefficients=draws.coefficients @ weights)


def _is_edge(vocabulary: Vocabulary, term: Term) -> bool:
    return any(vocabulary.tokens[place].family == "edge" for place in term)


def _parts(search: int, explorer: Explorer, draws: Draws, merged: Draws, axis: int) -> list[_Part]:
    """The terms of the likeliest equations. A derivative is a flux if the term below it stands at the switch's edge."""
    vocabulary, fit, parts = explorer.likelihood.vocabulary, explorer.best.fit, []
    (lefts, structure), unexplained = merged.commonest()[0], explorer.likelihood.unexplained(fit)
    edges = {(n, vocabulary.steady(term)) for n, term in draws.commonest()[0][1] if _is_edge(vocabulary, term)}
    for number, term in sorted(slot for slot in structure if unexplained[slot[0]] <= MOST_UNEXPLAINED):
        text = vocabulary.text(term, fit.values)
        pattern = "{}" if text == "1" else f"{{}}*{text}"
        if len(term) == 1 and vocabulary.tokens[term[0]].order:
            name, orders = vocabulary.own_jet(term)
            if (number, inner := (vocabulary.places.get((name, raised(orders, axis, -1)), -1),)) in edges:
                pattern = f"({{}}*{vocabulary.text(inner, {})})_{vocabulary.coords[axis]}"
        copies = [n == number and own != term and vocabulary.steady(own) == term for n, own in draws.slots]
        switches = draws.coefficients[..., copies].any(-1).mean() > HARDLY_EVER
        parts.append(_Part(search, (number, term), vocabulary.text(lefts[number], {}), text, pattern, switches))
    return parts


def _fitted(data: Measurements, named: dict[str, _Part], coord: str, seed: int, progress: bool) -> JumpFit:
    rights: dict[str, list[str]] = {}
    for name, part in named.items():
        rights.setdefault(part.left, []).append(part.pattern.format(name))
    equations = [f"{left} = {' + '.join(terms)}" for left, terms in rights.items()]
    unknowns = [f"{name}({coord})" if own.switches or len(named) <= FEW_TERMS else name for name, own in named.items()]
    table = data.source.onto(pd.DataFrame(data.records[0], columns=data.coords + data.fields + data.inputs))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SaltusWarning)  # the discovery raises them as its own
        return find_jumps(table, equations, unknowns, seed=seed, progress=progress)
