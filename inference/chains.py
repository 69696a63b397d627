"""Running chains of a kernel. Unlike `numpyro.infer.MCMC`, new data of the same shape compiles nothing."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import Array

from saltus.inference.kernel import BirthDeath, Moves, State
from saltus.inference.lean import lean_jit
from saltus.inference.random import SPLITMIX


def _chain(model: Callable[..., None], moves: Moves, draws: int, args: Any, start: Any, seed: Any, thin: Any) -> Any:
    kernel = BirthDeath(model, moves)

    def draw(state: State, _: None) -> tuple[State, dict[str, Array]]:
        state = jax.lax.fori_loop(0, thin, lambda _, state: kernel.sample(state, args, {}), state)
        return state, {**state.z, "log_density": state.log_density}

    key = jax.random.key(seed, impl=SPLITMIX)
    return jax.lax.scan(draw, kernel.init(key, 0, start, args, {}), length=draws)[1]


_PROGRAMS = [lean_jit(_chain, static=3, effort=effort) for effort in (0, 1)]


def run_chains(
    kernel: BirthDeath,
    args: tuple[Any, ...],
    starts: Sequence[Mapping[str, Any]],
    rng: np.random.Generator,
    *,
    draws: int,
    thin: int,
    effort: int = 1,
) -> dict[str, np.ndarray]:
    """One chain from each start, side by side, with `thin` sweeps to a draw and no warm-up.

    Returns every latent site and "log_density", each of shape (chain, draw, ...). To go on, pass
    `last_values(draws)` as the starts; a change of `thin` or of the values in `args` compiles nothing.
    `effort` is as in `quick_jit`.
    """
    chain = functools.partial(_PROGRAMS[effort], kernel.model, kernel.moves, draws, args)

    def run(start: Mapping[str, Any], seed: int) -> dict[str, np.ndarray]:
        with jax.enable_x64(True):
            return jax.device_get(chain(dict(start), seed, thin))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        chains = list(pool.map(run, starts, rng.integers(2**31, size=len(starts))))
    return {name: np.stack([chain[name] for chain in chains]) for name in chains[0]}


def last_values(draws: Mapping[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
    """Where each chain ended."""
    sites = [name for name in draws if name != "log_density"]
    return [{name: np.asarray(draws[name][chain, -1]) for name in sites} for chain in range(len(draws[sites[0]]))]
