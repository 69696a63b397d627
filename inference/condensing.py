"""Very many readings, condensed into means of neighbours that say as much about the coefficients."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from saltus.equations.splines import Spline
from saltus.equations.study import Readings, Study
from saltus.inference.residuals import spikes

MOST = 60_000  # readings of a field that are fitted one by one: about 1 GB
MEANS = 30_000  # many times the freedom that an equation leaves to its fields
FIRST = 10_000  # readings for the fit that guides the means


@dataclass(frozen=True, kw_only=True)
class Means(Readings):
    """Each value stands for one row of `members`, which index the readings. `spikes` marks those that were left out."""

    members: np.ndarray
    spikes: np.ndarray

    def set_aside(self, values: np.ndarray) -> np.ndarray:
        aside = self.spikes.copy()
        aside[self.members[values]] = True
        return aside


def crowded(study: Study) -> bool:
    return any(len(each.values) > MOST for each in study.readings.values())


def thinned(study: Study) -> Study:
    """With a random few of the readings of each field that has too many."""

    def few(readings: Readings) -> Readings:
        some = np.sort(np.random.default_rng(0).choice(len(readings.values), FIRST, replace=False))
        return Readings(readings.points[some], readings.values[some])

    return study.but(readings={n: few(r) if len(r.values) > MOST else r for n, r in study.readings.items()})


def condensed(study: Study, fields: Mapping[str, Spline]) -> Study:
    """With means in place of the readings of each field that has too many.

    A plain mean would round off the field's curvature and kinks. So what is averaged is the residual from `fields`, a
    first fit, and that fit's value at the centre is added back.
    """
    return study.but(
        readings={n: _means(r, fields[n]) if len(r.values) > MOST else r for n, r in study.readings.items()}
    )


def _means(readings: Readings, field: Spline) -> Means:
    points, residuals = readings.points, readings.values - field.at(readings.points)
    aside = spikes(points, residuals)
    order, size = np.flatnonzero(~aside), round(len(points) / MEANS)
    side = math.ceil((len(order) / size) ** (1 / points.shape[1]))
    # Strips along the first axis, cut along the second, and so on, give compact tiles that hold equally many.
    for axis, column in enumerate(points.T):
        order = order[np.lexsort((column[order], np.arange(len(order)) // (size * side ** (points.shape[1] - axis))))]
    members = order[: len(order) // size * size].reshape(-1, size)
    centres, own = points[members].mean(1), residuals[members]
    return Means(centres, field.at(centres) + own.mean(1), size, own.var(1).mean(), members=members, spikes=aside)
