"""Which left sides to search, and for trajectories, how exactly they must obey their equations."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from saltus.inference.path_likelihood import Calibration, PathLikelihood
from saltus.inference.term_fit import Fit, Lefts
from saltus.inference.term_posterior import Explorer

FACTOR = 4.0  # from one memory to the next
PATIENCE = 25.0  # a rise in the score that ends the climb in memory
HOLDS = 12.0  # time scales of the data: an equation with this long a memory is taken to be complete
KEPT_FITS = 5
MANY_TERMS = 4  # in one equation: with more, one of a higher order may be simpler
SHORT = 1000  # readings: with fewer, the search is cheap and the score rugged, so every memory is searched afresh
INEXACT_SIGNAL = 1e6  # an inexact equation says nothing of terms below about 5 / sqrt(this) of its left side


def explore(explorer: Explorer) -> None:
    """Search one choice of left sides after another, until one gives equations that leave only noise."""
    likelihood = explorer.likelihood
    for lefts in _forms(explorer):
        explorer.open(lefts)
        if isinstance(likelihood, PathLikelihood) and all(likelihood.paths.featureless):
            return
        for mimics in (False, True):
            before = explorer.ranked(lefts)[:1]
            if mimics and before and not _complete(explorer):
                explorer.open(lefts, mimics=True)  # an implicit law is far from every explicit one that mimics it
            explorer.climb(lefts, mimics=mimics)
            if isinstance(likelihood, PathLikelihood) and not (mimics and explorer.ranked(lefts)[:1] == before):
                _learn_memory(explorer, likelihood, lefts, mimics)
        if _complete(explorer):
            break
    if isinstance(likelihood, PathLikelihood):
        _allow_for_error(explorer, likelihood)


def _forms(explorer: Explorer) -> Iterator[Lefts]:
    """The same order for every field, lowest first; then the best so far, with one field's order changed."""
    vocabulary, fields = explorer.likelihood.vocabulary, explorer.likelihood.fields
    orders = range(1, vocabulary.orders[vocabulary.time] + 1)
    yield from (seen := [tuple(vocabulary.left(name, order) for name in fields) for order in orders])
    for number, name in enumerate(fields if len(fields) <= 3 else ()):
        for order in orders:
            lefts = explorer.best.fit.lefts
            if (mixed := (*lefts[:number], vocabulary.left(name, order), *lefts[number + 1 :])) not in seen:
                seen.append(mixed)
                yield mixed


def _complete(explorer: Explorer) -> bool:
    """Whether the best equations leave only noise, without looking like a curve fit."""
    likelihood, fit = explorer.likelihood, explorer.best.fit
    mimics = any(explorer.best.mimics_with(slot) for slot in fit.coefficients)
    if mimics or len(fit.coefficients) > MANY_TERMS * len(fit.lefts):
        return False
    return _holds(likelihood, fit) if isinstance(likelihood, PathLikelihood) else explorer.fits(explorer.best)


def _holds(likelihood: PathLikelihood, fit: Fit) -> bool:
    paths = likelihood.paths
    memory = likelihood.calibrations[fit.lefts].memory
    return memory >= min(HOLDS * paths.time_scale, paths.spans.max()) and likelihood.redundancy(fit) < 1.5


def _allow_for_error(explorer: Explorer, likelihood: PathLikelihood) -> None:
    """Count correlated residuals as fewer, and blunt equations that are inexact, whose errors are systematic."""
    best, temper = explorer.best, likelihood.redundancy(explorer.best.fit)
    floor = 0.0 if _holds(likelihood, best.fit) else best.total / len(best.fit.lefts) / INEXACT_SIGNAL
    if temper > 1 or floor > likelihood.least:
        bar = explorer.score(explorer.ranked()[0]) + PATIENCE
        fronts = {
            key[0]: explorer.front(key[0]) if explorer.score(key) < bar else [] for key in explorer.ranked()[::-1]
        }
        likelihood.temper, likelihood.least = temper, max(likelihood.least * temper, floor)
        for lefts, fits in fronts.items():
            explorer.restart(lefts, fits)
            explorer.climb(lefts, mimics=True)


class _Rung(NamedTuple):
    score: float
    calibration: Calibration
    fits: list[Fit]


def _learn_memory(explorer: Explorer, likelihood: PathLikelihood, lefts: Lefts, mimics: bool) -> None:
    """Search again at longer and longer memories, or at shorter ones, and stay at the best."""

    def kept() -> _Rung:
        score = explorer.score(ranked[0]) if (ranked := explorer.ranked(lefts)) else np.inf
        return _Rung(score, likelihood.calibrations[lefts], explorer.front(lefts)[:KEPT_FITS])

    def visit(rung: _Rung, factor: float) -> _Rung:
        spread = likelihood.noise_left(rung.fits[0])
        likelihood.calibrations[lefts] = Calibration(rung.calibration.memory * factor, spread)
        explorer.restart(lefts, rung.fits + [fit for fit in best.fits[:1] if fit not in rung.fits])
        if short:
            explorer.open(lefts)
        explorer.climb(lefts, mimics=mimics)
        return kept()

    short, paths, best = likelihood.rows < SHORT, likelihood.paths, kept()
    if not best.fits:
        return
    first = best = last = min(best, visit(best, 1.0), key=lambda rung: rung.score) if short else best
    while last.score < best.score + (np.inf if short else PATIENCE) and last.calibration.memory < paths.spans.max():
        last = visit(last, FACTOR)
        # Where the data cannot tell, the equations are taken to hold.
        best = last if last.score < best.score + 2.0 else best
    # A memory shorter than the step between readings cannot be told from an absence of noise.
    while best is first and best.calibration.memory > FACTOR * paths.step:
        if (last := visit(best, 1 / FACTOR)).score > best.score - 2.0:
            break
        first = best = last
    if not visit(best, 1.0).score < best.score + 2.0:
        likelihood.calibrations[lefts] = best.calibration
        explorer.restart(lefts, best.fits)
        explorer.climb(lefts, mimics=mimics)
