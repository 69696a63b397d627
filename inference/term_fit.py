"""Fitting the coefficients of given terms, for any likelihood that can be linearised in them."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from saltus.equations.terms import Term, Vocabulary
from saltus.models.equation_terms import Noise, inflation

Slot = tuple[int, Term]
"""A term on the right of the equation with this number."""
Structure = frozenset[Slot]
Lefts = tuple[Term, ...]
Key = tuple[Lefts, Structure]
Values = Mapping[str, float]

LEAST_LEADING = 0.05
STEPS = 12
SETTLED = 0.3  # the fall in chi-square that a further step must promise


@dataclass(frozen=True, eq=False)
class Fit:
    """Equations, and the whitened residual near them: `residual - columns(slots, values) @ change of coefficients`."""

    lefts: tuple[Term, ...]
    coefficients: dict[Slot, float]
    values: Values
    residual: np.ndarray
    columns: Callable[[Sequence[Slot], Values], np.ndarray]
    state: Any = None

    @property
    def structure(self) -> Structure:
        return frozenset(self.coefficients)

    @property
    def chi_square(self) -> float:
        return float(self.residual @ self.residual)

    @functools.cached_property
    def own(self) -> np.ndarray:
        """The columns of the fitted terms."""
        if not self.coefficients:
            return np.zeros((len(self.residual), 0))
        return self.columns(list(self.coefficients), self.values)

    def parameters(self, vocabulary: Vocabulary) -> set[str]:
        """The parameters in the fitted terms."""
        return {name for _, term in self.coefficients for name in vocabulary.parameters_of(term)}

    def tangents(self, vocabulary: Vocabulary) -> dict[str, np.ndarray]:
        """The column of each parameter that is fitted inside a token."""
        found: dict[str, np.ndarray] = {}
        for (slot, coefficient), column in zip(self.coefficients.items(), self.own.T):
            for name in set(vocabulary.parameters_of(slot[1])):
                step = 1e-7 * float(np.ptp(vocabulary.parameters[name]))
                moved = self.columns([slot], {**self.values, name: self.values[name] + step})[:, 0]
                found[name] = found.get(name, 0.0) + coefficient * (moved - column) / step
        return found


class Likelihood(Protocol):
    """What the data say about the equations for `fields`."""

    vocabulary: Vocabulary
    fields: tuple[str, ...]
    jitter: float
    """How far the chi-squares of two unlike equations can differ when both are true."""
    rivals: int
    """How many of a search's best equations to refit: more where the linearisation is less to be trusted."""

    @property
    def noise(self) -> Noise:
        """What noise alone makes of chi-square."""

    def size(self, slot: Slot, values: Values) -> float:
        """The root mean square of a term."""

    def offset(self, fit: Fit) -> float:
        """The part of -2 log likelihood that chi-square leaves out."""

    def unexplained(self, fit: Fit) -> list[float]:
        """For each equation, the root mean square of its residual beyond the noise, over that of its left side."""

    def starts(self, lefts: tuple[Term, ...], values: Values) -> list[Fit]:
        """Plain regressions of the left sides, with nothing on the right yet. Their chi-squares have no scale."""

    def linearise(self, near: Fit, coefficients: dict[Slot, float], values: Values) -> Fit:
        """Other equations with the same left sides. Raises `LinAlgError` where they cannot be evaluated."""


def check_leading(leading: Any) -> None:
    """Refuse an implicit equation whose highest derivative's coefficient vanishes somewhere: it would fit anything."""
    if not np.min(leading) > LEAST_LEADING:
        raise np.linalg.LinAlgError("The highest derivative drops out of the equation.")


def least_squares(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(columns, axis=0) + 1e-300
    return np.linalg.lstsq(columns / norms, target, rcond=1e-9)[0] / norms


def refit(likelihood: Likelihood, near: Fit, coefficients: dict[Slot, float], hope: float = math.inf) -> Fit | None:
    """The best coefficients and parameters for these terms by Gauss-Newton, or None if the start cannot be used.

    It stops early if chi-square promises to stay above `hope`.
    """

    def attempt(near: Fit, coefficients: dict[Slot, float], values: Values) -> Fit | None:
        try:
            fit = likelihood.linearise(near, coefficients, values)
        except np.linalg.LinAlgError:
            return None
        return fit if np.isfinite(fit.chi_square + fit.own.sum()) else None

    fit, ranges = attempt(near, coefficients, near.values), likelihood.vocabulary.parameters
    for _ in range(STEPS if coefficients else 0):
        if fit is None:
            break
        tangents = fit.tangents(likelihood.vocabulary)
        columns = np.column_stack([fit.own, *tangents.values()])
        step, unit = least_squares(columns, fit.residual), inflation(fit.chi_square, likelihood.noise)
        if (promised := np.sum((columns @ step) ** 2)) < SETTLED * unit or fit.chi_square - 2 * promised > hope:
            break
        for share in (1.0, 0.3, 0.1):
            moved = {slot: value + share * own for (slot, value), own in zip(fit.coefficients.items(), step)}
            changes = zip(tangents, share * step[len(moved) :])
            values = {**fit.values, **{n: float(np.clip(fit.values[n] + own, *ranges[n])) for n, own in changes}}
            # Near the end the step is trusted: it solves an unbiased equation that chi-square only approximates.
            if (trial := attempt(fit, moved, values)) and trial.chi_square < fit.chi_square + 2 * unit * (
                promised < 30 * unit
            ):
                break
        else:
            break
        fit = trial
    return fit
