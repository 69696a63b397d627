"""Regimes that follow a Markov chain: the forward filter, backward sampling and smoothing."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax
from jax.typing import ArrayLike

from saltus.models.hidden import CARRIED, FRESH, OUTLIER, Chunks, Hidden, at, put

# A long series is limited by the speed of memory, so the filter's history is in single precision. Lifted by this
# factor, it holds chances down to 1e-70.
LIFT = 1e32


class Switching(Hidden):
    """A series whose regime starts anywhere alike, and then follows a Markov chain. See `Hidden` for the rest.

    Parameters
    ----------
    weight : Array, shape (slots, slots)
        The odds of moving from one regime to another, against staying. The diagonal is not read.
    memory : Array, optional
        The correlation of each reading's noise with the one before, broadcast to (slots, columns). The noise starts
        afresh after a switch, a gap or an outlier. `reading` must then be a location-scale family with a mean.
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

        The history has shape (rows, 3, slots). Up to a factor for each row, it holds the chance of each kind of row in
        each regime, given the readings so far.
        """
        stay, move = self._stay_and_move()

        def advance(index: Array, carry: tuple[Array, Array, Array | None]) -> tuple[Array, Array, Array | None]:
            chances, logs, history = carry
            densities, outlier, log_scale = self.densities(chunks, index)
            densities, first = densities.T, index * chunks.size

            def step(row: Array, carry: tuple[Array, Array, Array, Array | None]) -> tuple[Any, ...]:
                clean, stray, totals, history = carry
                chance = clean + stray
                # Written out, these sums compile to code twice as fast as a matrix product and a reduction.
                total: Any = sum(chance[slot] for slot in range(self.slots))
                entering = sum(chance[slot] * move[slot] for slot in range(self.slots))
                fresh = jnp.where(first + row == 0, stray, entering + stray * stay) * (1 / total)
                carried, density = clean * stay * (1 / total), at(densities, row)
                kinds = [carried * density[0], fresh * density[-1], (carried + fresh) * at(outlier, row)]
                if history is not None:
                    history = put(history, (jnp.stack(kinds) * LIFT).astype(history.dtype), first + row)
                return kinds[CARRIED] + kinds[FRESH], kinds[OUTLIER], put(totals, total, row), history

            # A row's total is found as the next row is filtered, which lets the processor overlap the two.
            rows = jnp.minimum(chunks.length - first, chunks.size)
            clean, stray, totals, history = lax.fori_loop(0, rows, step, (*chances, jnp.ones(chunks.size + 1), history))
            total = jnp.sum(clean + stray)
            by_row = jnp.log(put(totals, total, rows)[1:]) + log_scale
            by_row = jnp.where(jnp.arange(chunks.size) < rows, by_row, 0)
            return jnp.stack([clean, stray]) / total, put(logs, by_row, index) if keep else logs + by_row.sum(), history

        shape = chunks.values.shape[:2]
        history = jnp.zeros((shape[0] * shape[1], 3, self.slots), jnp.float32) if keep else None
        start = jnp.stack([jnp.zeros(self.slots), self.alive / self.count])
        return chunks.fold(advance, (start, jnp.zeros(shape if keep else ()), history))[1:]

    def log_total(self, chunks: Chunks) -> Array:
        return self._filter(chunks, keep=False)[0]

    def sample_states(self, key: Array, chunks: Chunks) -> Array:
        history, into = self._filter(chunks, keep=True)[1], self.transition().T
        uniform = 1 - jax.random.uniform(key, (len(history),))
        states = jnp.arange(3 * self.slots, dtype=jnp.int32)

        def weight(row: Array, state: Array) -> Array:
            return at(history.ravel(), row * len(states) + state).astype(float)

        def carry_on(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            """Most rows follow a clean one in their regime, and then only its kind is in doubt."""
            row, regime, path = carry
            carried, fresh = weight(row, regime), weight(row, regime + self.slots)
            state = jnp.where(at(uniform, row) * (carried + fresh) <= carried, regime, regime + self.slots)
            return row - 1, state, put(path, state, row)

        def stretch(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            row, later, path = carry
            kind, regime = jnp.divmod(later, self.slots)
            # Noise begins afresh within a regime only after an outlier.
            barred = (kind == FRESH) & (states % self.slots == regime) & (states < OUTLIER * self.slots)
            onward = jnp.where(barred, 0, jnp.tile(at(into, regime), 3))
            ends = at(history, row).ravel() * jnp.where(row == chunks.length - 1, 1, onward)
            ends = jnp.where(states <= states[:, None], ends, 0).sum(1)
            state = jnp.sum(ends[:-1] < at(uniform, row) * ends[-1], dtype=jnp.int32)
            carry = (row - 1, state, put(path, state, row))
            return lax.while_loop(lambda carry: (carry[0] >= 0) & (carry[1] < self.slots), carry_on, carry)

        start = (chunks.length - 1, states[0], jnp.zeros(len(history), jnp.int32))
        return lax.while_loop(lambda carry: carry[0] >= 0, stretch, start)[2].reshape(chunks.values.shape[:2])

    def smooth(self, y: Array) -> tuple[Array, Array]:
        """Rows past the last reading repeat its chances."""
        chunks, (stay, move) = Chunks.of(y), self._stay_and_move()
        log_probs, history = self._filter(chunks, keep=True)
        tiny = jnp.finfo(move.dtype).tiny

        def filtered(row: Array) -> Array:
            chance = at(history, row).astype(move.dtype)
            return chance / chance.sum()

        def step(back: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (later, chances), row = carry, chunks.length - 2 - back
            now = filtered(row)
            clean, entering = now[CARRIED] + now[FRESH], now.sum(0) @ move
            # Each later state's chance, over the total chance of reaching it.
            carried = later[CARRIED] / (clean + tiny)
            fresh = later[FRESH] / (entering + now[OUTLIER] * stay + tiny)
            stray = later[OUTLIER] / (entering + now.sum(0) * stay + tiny)
            onward = move @ (fresh + stray) + stay * stray
            now *= onward + jnp.stack([carried, carried, stay * fresh])
            return now, put(chances, now.sum(0), row)

        last = filtered(chunks.length - 1)
        chances = lax.fori_loop(0, chunks.length - 1, step, (last, jnp.tile(last.sum(0), (len(history), 1))))[1]
        return chances[: len(y)], log_probs.ravel()[: len(y)]
