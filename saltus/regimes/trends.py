"""Series that trend or wander, and so have no steady regimes: telling them apart, and how they are read."""

from dataclasses import replace

import numpy as np

from saltus.regimes.draws import Draws
from saltus.regimes.problem import Problem
from saltus.regimes.states import row_states

# Steps are given up when a straight line leaves less than this share of their squared error.
STRAIGHT = 0.5


def wanders(memory: np.ndarray, rows: int) -> np.ndarray:
    """Whether noise with this correlation is strong and passes for a random walk, by Dickey and Fuller's test at 1%."""
    return (memory > 0.8) & (rows * (1 - memory) < 20)


def rescaled(problem: Problem, warm: Draws) -> Problem | None:
    """The problem to start again with, if its warm-up shows that the ready Markov model has misread the series.

    A column whose noise is a random walk is read coarsely. If a straight line then fits it much better than the steps
    that were found, those are only slices of a trend, and the column's noise is left to follow it.
    """
    scale, rows = problem.scale, len(problem.y)
    if not scale.wanders.any():
        columns = wanders(np.median(warm.sites["memory"], (0, 1)), rows)
        return replace(problem, scale=scale.coarse(columns, rows)) if columns.any() else None
    if warm.k == 1 or scale.straight.any():
        return None
    steps = np.eye(warm.k)[row_states(problem, warm)[0].argmax(1)]
    line = np.vander(np.linspace(-1, 1, rows), 2)
    columns = scale.wanders & [_misfit(line, y) < STRAIGHT * _misfit(steps, y) for y in scale.clip(problem.y).T]
    return replace(problem, scale=scale.muted(columns)) if columns.any() else None


def _misfit(design: np.ndarray, y: np.ndarray) -> float:
    design, y = design[~np.isnan(y)], y[~np.isnan(y)] - np.nanmean(y)
    return float(np.sum((y - design @ np.linalg.lstsq(design, y)[0]) ** 2))
