"""Regimes that follow a Markov chain: the forward filter, backward sampling and smoothing."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax
from jax.typing import ArrayLike

from saltus.models.hidden import Chunks, Hidden, at, put


class Switching(Hidden):
    """A series whose regime starts anywhere alike, and then follows a Markov chain. See `Hidden` for the rest.

    Parameters
    ----------
    weight : Array, shape (slots, slots)
        The odds of moving from one regime to another, against staying. The diagonal is not read.
    memory : Array, optional
        The correlation of each reading's noise with the one before, broadcast to (slots, columns). The noise starts
        afresh after a switch or a gap. `reading` must then be a location-scale family with a mean.
    """

    def __init__(
        self,
        reading: Callable[[Array], dist.Distribution],
        weight: ArrayLike,
        count: ArrayLike,
        shape: tuple[int, ...],
        *,
        memory: ArrayLike | None = None,
        outliers: tuple[ArrayLike, dist.Distribution] | None = None,
    ) -> None:
        super().__init__(reading, weight, count, shape, outliers=outliers)
        if memory is not None:
            self.memory = jnp.broadcast_to(memory, (self.slots, *(shape[1:] or (1,))))

    def odds(self) -> Array:
        return jnp.where(jnp.eye(self.slots, dtype=bool), 1, jnp.where(self.alive, self.weight, 0))

    def _stay_and_move(self) -> tuple[Array, Array]:
        transition, same = self.transition(), jnp.eye(self.slots, dtype=bool)
        return jnp.where(same, transition, 0).sum(1), jnp.where(same, 0, transition)

    def _filter(self, chunks: Chunks, *, keep: bool) -> tuple[Array, Any]:
        """The log density of the readings. With `keep` it is by row, shape (chunks, rows), and comes with a history.

        The history has shape (rows, 2, slots). Up to a factor for each row, it holds the chance of having just
        entered each regime and that of having stayed in it, given the readings so far.
        """
        stay, move = self._stay_and_move()

        def advance(index: Array, carry: tuple[Array, Array, Array | None]) -> tuple[Array, Array, Array | None]:
            chance, logs, history = carry
            densities, log_scale = self.densities(chunks, index)
            chance, totals, history = _forward(
                stay, move, chance, densities, history, index * chunks.size, chunks.length
            )
            rows = jnp.log(totals) + log_scale
            return chance, put(logs, rows, index) if keep else logs + rows.sum(), history

        shape = chunks.values.shape[:2]
        history = jnp.zeros((shape[0] * shape[1], 2, self.slots)) if keep else None
        start = (self.alive / self.count).astype(float), jnp.zeros(shape if keep else ()), history
        return chunks.fold(advance, start)[1:]

    def log_total(self, chunks: Chunks) -> Array:
        return self._filter(chunks, keep=False)[0]

    def sample_states(self, key: Array, chunks: Chunks) -> Array:
        history, (_, move) = self._filter(chunks, keep=True)[1], self._stay_and_move()
        uniform = jax.random.uniform(key, chunks.values.shape[:2])
        states = _backward(move, history, uniform.ravel(), chunks.length)
        return states.reshape(uniform.shape)

    def smooth(self, y: Array) -> tuple[Array, Array]:
        chunks = Chunks.of(y)
        log_probs, history = self._filter(chunks, keep=True)
        chances = _smooth(self._stay_and_move()[1], history, chunks.length)
        return chances[: len(y)], log_probs.ravel()[: len(y)]


def _forward(
    stay: Array, move: Array, chance: Array, densities: Array, history: Array | None, first: Array, length: Array
) -> tuple[Array, Array, Array | None]:
    """Filter the chunk that starts at row `first`, from the `chance` of each regime at the row before."""
    densities = densities.T

    def step(row: Array, carry: tuple[Array, Array, Array | None]) -> tuple[Array, Array, Array | None]:
        chance, totals, history = carry
        # Written out, these sums compile to code twice as fast as a matrix product and a reduction.
        total = sum(chance[slot] for slot in range(len(stay)))
        entering = sum(chance[slot] * move[slot] for slot in range(len(stay)))
        density = at(densities, row) * (1 / total)
        entered = jnp.where(first + row == 0, chance, entering) * density[0]
        stayed = jnp.where(first + row == 0, 0, chance * stay) * density[-1]
        if history is not None:
            history = put(history, jnp.stack([entered, stayed]), first + row)
        return entered + stayed, put(totals, total, row), history

    # A row's total is found as the next row is filtered, which lets the processor overlap the two.
    rows = jnp.minimum(length - first, len(densities))
    chance, totals, history = lax.fori_loop(0, rows, step, (chance, jnp.ones(len(densities) + 1), history))
    return chance / chance.sum(), put(totals, chance.sum(), rows)[1:], history


def _backward(move: Array, history: Array, uniform: Array, length: Array) -> Array:
    """Draw a path from the last row to the first. One uniform number decides both whether and where it switches."""
    slots = len(move)
    below = jnp.tri(slots)

    def choose(weights: Array, share: Array) -> Array:
        ends = (below * weights).sum(1)
        return jnp.sum(ends[:-1] < share * ends[-1], dtype=jnp.int32)

    def step(back: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        regime, states = carry
        row = length - 2 - back
        entered, stayed = (at(part, regime) for part in at(history, row + 1))
        share = (1 - at(uniform, row)) * (entered + stayed)
        regime = lax.cond(
            share > entered,
            lambda: regime,
            lambda: choose(at(history, row).sum(0) * at(move.T, regime), share / entered),
        )
        return regime, put(states, regime, row)

    last = choose(at(history, length - 1).sum(0), 1 - at(uniform, length - 1))
    return lax.fori_loop(0, length - 1, step, (last, jnp.full(len(history), last)))[1]


def _smooth(move: Array, history: Array, length: Array) -> Array:
    """The chances that `_backward` draws from. Rows past the last reading repeat its chances."""
    tiny = jnp.finfo(move.dtype).tiny

    def step(back: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        later, chances = carry
        row = length - 2 - back
        (entered, stayed), now = at(history, row + 1), at(history, row).sum(0)
        came = now[:, None] * move
        entering = later * (entered / (entered + stayed + tiny))
        chance = later - entering + (came / (came.sum(0) + tiny) * entering).sum(1)
        return chance, put(chances, chance, row)

    last = at(history, length - 1).sum(0)
    last /= last.sum()
    return lax.fori_loop(0, length - 1, step, (last, jnp.broadcast_to(last, (len(history), len(move)))))[1]
