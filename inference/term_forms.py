"""Which left sides to search, and for trajectories, how exactly they must obey their equations."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from saltus.inference.path_likelihood import Calibration, PathLikelihood
from saltus.inference.term_fit import Fit
from saltus.inference.term_posterior import Explorer, Lefts
from saltus.models.equation_terms import SYSTEMATIC_ERRORS, inflation

FACTOR = 4.0  # from one memory to the next
PATIENCE = 25.0  # a rise in the score that ends the climb in memory
HOLDS = 12.0  # time scales of the data: an equation with this long a memory is taken to be complete
KEPT_FITS = 5
SHORT = 1000  # readings: with fewer, the search is cheap and the score rugged, so every memory is searched afresh
INEXACT_SIGNAL = 1e6  # an inexact equation says nothing of terms below about 5 / sqrt(this) of its left side


def explore(explorer: Explorer) -> None:
    """Search one choice of left sides after another, until one gives equations that leave only noise."""
    likelihood = explorer.likelihood
    for lefts in _forms(explorer):
        explorer.open(lefts)
        explorer.climb(lefts)
        if isinstance(likelihood, PathLikelihood):
            _learn_memory(explorer, likelihood, lefts)
        explorer.climb(lefts, mimics=True)
        if explorer.pools and _complete(explorer):
            break
    if isinstance(likelihood, PathLikelihood):
        _allow_for_error(explorer, likelihood)


def _forms(explorer: Explorer) -> Iterator[Lefts]:
    """The same order for every field, lowest first; then the best so far, with one field's order changed."""
    vocabulary, fields = explorer.likelihood.vocabulary, explorer.likelihood.fields
    orders = range(1, vocabulary.orders[vocabulary.time] + 1)
    yield from (seen := [tuple(vocabulary.left(name, order) for name in fields) for order in orders])
    for number, name in enumerate(fields):
        for order in orders:
            lefts = explorer.best.fit.lefts
            if (mixed := (*lefts[:number], vocabulary.left(name, order), *lefts[number + 1 :])) not in seen:
                seen.append(mixed)
                yield mixed


def _complete(explorer: Explorer) -> bool:
    """Whether the best equations leave only noise, without leaning on the coordinates as a curve fit would."""
    likelihood, fit = explorer.likelihood, explorer.best.fit
    tokens = [likelihood.vocabulary.tokens[place] for _, term in fit.coefficients for place in term]
    if any(not token.jets and token.family != "given" for token in tokens):
        return False
    if not isinstance(likelihood, PathLikelihood):
        return explorer.fits(explorer.best)
    paths = likelihood.paths
    return likelihood.calibrations[fit.lefts].memory >= min(HOLDS * paths.time_scale, paths.spans.max())


def _allow_for_error(explorer: Explorer, likelihood: PathLikelihood) -> None:
    """Equations that cannot span their records are inexact, and their errors are systematic rather than white."""
    best, paths = explorer.best, likelihood.paths
    memories = paths.spans.sum() / likelihood.calibrations[best.fit.lefts].memory
    if memories > SYSTEMATIC_ERRORS or not _complete(explorer):
        bar = explorer.score(explorer.ranked()[0]) + PATIENCE
        fronts = {
            key[0]: explorer.front(key[0]) if explorer.score(key) < bar else [] for key in explorer.ranked()[::-1]
        }
        signal = best.total / inflation(best.fit.chi_square, best.noise) / len(best.fit.lefts)
        likelihood.temper = max(memories / SYSTEMATIC_ERRORS, 1.0)
        likelihood.least = max(likelihood.least * likelihood.temper, best.total / len(best.fit.lefts) / INEXACT_SIGNAL)
        if likelihood.temper > 1 or signal > INEXACT_SIGNAL:
            for lefts, fits in fronts.items():
                explorer.restart(lefts, fits)
                explorer.climb(lefts)


class _Rung(NamedTuple):
    score: float
    calibration: Calibration
    fits: list[Fit]


def _learn_memory(explorer: Explorer, likelihood: PathLikelihood, lefts: Lefts) -> None:
    """Search again at longer and longer memories, or at shorter ones, and stay at the best."""

    def kept() -> _Rung:
        score = explorer.score(ranked[0]) if (ranked := explorer.ranked(lefts)) else np.inf
        return _Rung(score, likelihood.calibrations[lefts], explorer.front(lefts)[:KEPT_FITS])

    def visit(rung: _Rung, factor: float) -> _Rung:
        spread = likelihood.noise_left(rung.fits[0])
        likelihood.calibrations[lefts] = Calibration(rung.calibration.memory * factor, spread)
        explorer.restart(lefts, rung.fits)
        if short:
            explorer.open(lefts)
        explorer.climb(lefts)
        return kept()

    short = likelihood.rows < SHORT
    first = best = last = kept()
    while (
        last.score < best.score + (np.inf if short else PATIENCE)
        and last.calibration.memory < likelihood.paths.spans.max()
    ):
        last = visit(last, FACTOR)
        # Where the data cannot tell, the equations are taken to hold.
        best = last if last.score < best.score + 2.0 else best
    for _ in range(2 if best is first and best.fits else 0):
        if (last := visit(best, 1 / FACTOR)).score > best.score - 2.0:
            break
        best = last
    if best.fits and not visit(best, 1.0).score < best.score + PATIENCE:
        likelihood.calibrations[lefts] = best.calibration
        explorer.restart(lefts, best.fits)
