"""Which regime each row is in, and each row's likelihood, averaged over the draws."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from saltus.inference.lean import lean_jit, part
from saltus.inference.slots import COUNTS, Slots
from saltus.inference.target import Target, Values
from saltus.regimes.draws import Draws
from saltus.regimes.problem import Problem

# Rows times draws: the most log likelihoods that a result keeps, and the most work spent on the rows' regimes.
LIKELIHOODS, SMOOTHINGS = 5_000_000, 1_000_000


def _smooth(model: Callable[..., None], args: Any, z: Values) -> tuple[Array, Array]:
    here = Slots(Target(model, args, {}, COUNTS), z)
    return part(lambda: here.hidden.smooth(here.y))


_compiled = lean_jit(_smooth, static=1, effort=1)


def log_likelihoods(problem: Problem, states: list[dict[str, np.ndarray]]) -> np.ndarray:
    """The log density of the whole series at each of the chains' states."""
    with jax.enable_x64(True):
        args = jax.device_put(problem.args())
        return np.array([_smoothed(problem, args, z)[1].sum() for z in states])


def _smoothed(problem: Problem, args: Any, z: dict[str, np.ndarray]) -> list[np.ndarray]:
    sites = {name: z[name] for name in ("count", *problem.layout.plates)}
    return [np.asarray(rows)[: len(problem.y)] for rows in _compiled(problem.kernel.model, args, sites)]


def row_states(problem: Problem, found: Draws) -> tuple[np.ndarray, np.ndarray | None]:
    """The chance of each regime at each row, shape (rows, K), and the log likelihood, shape (chain, draw, rows).

    The log likelihood is left out for a long series, and then fewer draws are read, since they hardly differ.
    """
    rows, args, shape = len(problem.y), jax.device_put(problem.args()), found.order.shape[:2]
    sites = {name: value[found.chosen] for name, value in found.sites.items()}
    kept = rows * np.prod(shape) <= LIKELIHOODS
    step = 1 if kept else -(-shape[1] // max(1, SMOOTHINGS // rows // shape[0]))
    chances, log_likelihood = np.full((rows, found.k), 1e-300), []
    for chain in range(shape[0]):
        for draw in range(0, shape[1], step):
            z = {name: value[chain, draw] for name, value in sites.items()}
            smoothed, log_probs = _smoothed(problem, args, z)
            chances += smoothed[:, found.order[chain, draw]]
            log_likelihood += [log_probs.copy()] if kept else []
    return chances / chances.sum(1, keepdims=True), np.reshape(log_likelihood, (*shape, rows)) if kept else None
