"""Readings that each come from one of several hidden regimes, with the regimes summed out.

These distributions are the last line of a regime model. A series has shape (rows,) or (rows, columns), with NaN for a
gap. Work stops at the last reading and at the last live regime, so padding either costs next to nothing.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax
from jax.typing import ArrayLike

from saltus.models.tracing import unchecked

# Rows handled at once: the densities of this many under every regime stay in the processor's cache.
CHUNK = 512
# How a row came about: its noise carried on from the row before, or began afresh, or the row is an outlier.
CARRIED, FRESH, OUTLIER = range(3)


class Chunks(NamedTuple):
    """A series cut into equal pieces."""

    values: Array  # (chunks, rows, columns)
    previous: Array  # the same, one row earlier
    length: Array  # rows up to the last reading

    @classmethod
    def of(cls, y: ArrayLike) -> Chunks:
        y = jnp.asarray(y, float)
        y = y.reshape(len(y), -1)
        size = min(CHUNK, len(y))
        padded = jnp.pad(y, ((1, -len(y) % size), (0, 0)), constant_values=jnp.nan)
        length = jnp.max(jnp.where(jnp.isnan(y), 0, jnp.arange(1, len(y) + 1, dtype=jnp.int32)[:, None])).astype(int)
        return cls(padded[1:].reshape(-1, size, y.shape[1]), padded[:-1].reshape(-1, size, y.shape[1]), length)

    @property
    def size(self) -> int:
        return self.values.shape[1]

    @property
    def span(self) -> Array:
        """The range of the first readings, or 1 if they have none: a guess at the units, for sizing proposals."""
        span = jnp.nanmax(self.values[0]) - jnp.nanmin(self.values[0])
        return jnp.where(span > 0, span, 1)

    def fold(self, step: Callable[[Array, Any], Any], carry: Any, *, reverse: bool = False) -> Any:
        """Pass `carry` through `step(index, carry)` for each chunk that holds readings."""
        used = (self.length + self.size - 1) // self.size
        return lax.fori_loop(0, used, lambda i, carry: step(used - 1 - i if reverse else i, carry), carry)


class Hidden(dist.Distribution):
    """What `Mixture` and `Switching` share.

    Parameters
    ----------
    reading : callable
        From a regime's index to the distribution of one row in that regime, with independent columns.
    weight : Array
        Positive, and not normalised. Its first axis runs over the slots.
    count : int
        How many slots are alive.
    shape : tuple
        The shape of the series.
    outliers : (share, distribution), optional
        Each row is replaced, with probability `share`, by a draw from a distribution that has no latent parameter.
    """

    support = dist.constraints.real
    memory: Array | None = None

    def __init__(
        self,
        reading: Callable[[Array], dist.Distribution],
        weight: ArrayLike,
        count: ArrayLike,
        shape: tuple[int, ...],
        *,
        outliers: tuple[ArrayLike, dist.Distribution] | None = None,
    ) -> None:
        self._reading, self.weight, self.count = reading, jnp.asarray(weight), count
        self.outliers = None if outliers is None else (jnp.asarray(outliers[0]), outliers[1])
        self.slots = len(self.weight)
        self.alive = jnp.arange(self.slots) < count
        super().__init__(shape[:1], shape[1:], validate_args=False)

    def reading(self, regime: Array) -> dist.Distribution:
        with unchecked():
            return self._reading(regime)

    def odds(self) -> Array:
        """Unnormalised chances of the next row's regime, shape (slots or 1, slots), and zero for dead slots."""
        raise NotImplementedError

    def log_total(self, chunks: Chunks) -> Array:
        """The sum of `log_prob`, at a cost that does not grow with the padding."""
        raise NotImplementedError

    def sample_states(self, key: Array, chunks: Chunks) -> Array:
        """Each row's state, drawn given the readings: its kind times `slots`, plus its regime. Shape (chunks, rows)."""
        raise NotImplementedError

    def smooth(self, y: Array) -> tuple[Array, Array]:
        """The chance of each regime at each row given all the readings, shape (rows, slots), and `log_prob(y)`."""
        raise NotImplementedError

    def log_prob(self, value: Array) -> Array:
        """The log density of each row given the rows before it."""
        return self.smooth(value)[1]

    def transition(self) -> Array:
        odds = self.odds()
        return odds / odds.sum(1, keepdims=True)

    def log_reading(self, regime: Array, y: Array, previous: Array | None = None) -> Array:
        """The log density of rows in one regime. `previous` holds the rows before, if their noise carries on."""
        reading = self.reading(regime)
        # A gap is filled from inside the support, because a NaN would reach the gradients even when masked.
        filled = jnp.where(jnp.isnan(y), reading.support.feasible_like(y), y)
        if previous is None or self.memory is None:
            log_prob = reading.log_prob(filled)
        else:
            memory, gap = self.memory[regime], jnp.isnan(previous) | jnp.isnan(y)
            shrink = jnp.sqrt(1 - memory**2)
            shock = filled - reading.mean - memory * (jnp.where(gap, 0, previous) - reading.mean)
            log_prob = reading.log_prob(jnp.where(gap, filled, reading.mean + shock / shrink))
            log_prob -= jnp.where(gap, 0, jnp.log(shrink))
        return jnp.where(jnp.isnan(y), 0, log_prob).sum(-1)

    def densities(self, chunks: Chunks, index: Array) -> tuple[Array, Array, Array]:
        """A chunk's densities in each regime, and as outliers, over a scale for each row; and the logs of the scales.

        The first has shape (slots, 2, rows), for carried and fresh noise, or (slots, 1, rows) if there is no memory.
        """
        y = chunks.values[index]
        befores = [None] if self.memory is None else [chunks.previous[index], None]
        log_inlier, log_outlier = jnp.zeros(()), jnp.full(len(y), -jnp.inf)
        if self.outliers is not None:
            share, wide = self.outliers
            log_inlier = jnp.log1p(-share)
            log_outlier = jnp.log(share) + jnp.where(jnp.isnan(y), 0, wide.log_prob(y)).sum(-1)

        def add_regime(regime: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            logs, top = carry
            for kind, before in enumerate(befores):
                log_prob = log_inlier + self.log_reading(regime, y, before)
                logs, top = put(logs, log_prob, regime, kind), jnp.maximum(top, log_prob)
            return logs, top

        logs, top = lax.fori_loop(
            0, self.count, add_regime, (jnp.zeros((self.slots, len(befores), len(y))), log_outlier)
        )
        # The floor keeps the filter finite where only an unreachable regime explains a row.
        floor = max(1e-50, float(jnp.finfo(top.dtype).tiny) ** 0.5)
        scaled = lax.fori_loop(0, self.count, lambda k, logs: put(logs, jnp.exp(at(logs, k) - top) + floor, k), logs)
        return scaled, jnp.exp(log_outlier - top), top

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        if sample_shape:
            return jax.vmap(lambda key: self.sample(key, sample_shape[1:]))(jax.random.split(key, sample_shape[0]))
        transition = jnp.broadcast_to(self.transition(), (self.slots, self.slots))
        first = self.transition()[0] if self.weight.ndim == 1 else self.alive / self.count
        columns = self.event_shape or (1,)

        def row(carry: tuple[Array, Array], key: Array) -> tuple[tuple[Array, Array], Array]:
            (before, previous), keys = carry, jax.random.split(key, 4)
            regime = jax.random.choice(keys[0], self.slots, p=jnp.where(before < 0, first, transition[before]))
            reading = self.reading(regime)
            y = reading.expand(columns).sample(keys[1]).astype(float)
            if self.memory is not None:
                carried = self.memory[regime] * (previous - reading.mean)
                carried += reading.mean + jnp.sqrt(1 - self.memory[regime] ** 2) * (y - reading.mean)
                y = jnp.where((regime == before) & ~jnp.isnan(previous), carried, y)
            if self.outliers is None:
                return (regime, y), y
            stray, other = (
                jax.random.bernoulli(keys[2], self.outliers[0]),
                self.outliers[1].expand(columns).sample(keys[3]),
            )
            return (regime, jnp.where(stray, jnp.nan, y)), jnp.where(stray, other, y)

        keys = jax.random.split(key, self.batch_shape[0])
        return lax.scan(row, (jnp.array(-1), jnp.zeros(columns)), keys)[1].reshape(self.shape())


class Mixture(Hidden):
    """Independent rows, each from a regime chosen in proportion to `weight`, shape (slots,). See `Hidden`."""

    def odds(self) -> Array:
        return jnp.where(self.alive, self.weight, 0)[None]

    def _joint(self, chunks: Chunks, index: Array) -> tuple[Array, Array, Array, Array]:
        """A chunk's scaled densities: in each regime, as outliers, and in all; and each row's log density."""
        densities, outlier, log_scale = self.densities(chunks, index)
        total = self.transition()[0] @ densities[:, 0] + outlier
        return densities[:, 0], outlier, total, jnp.log(total) + log_scale

    def log_total(self, chunks: Chunks) -> Array:
        return chunks.fold(lambda index, total: total + self._joint(chunks, index)[3].sum(), jnp.zeros(()))

    def sample_states(self, key: Array, chunks: Chunks) -> Array:
        weight = self.transition()[0]

        def draw(index: Array, states: Array) -> Array:
            densities, outlier, total, _ = self._joint(chunks, index)

            def pass_regime(regime: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
                """One uniform number runs along each regime's outliers and then its own readings."""
                left, state = carry
                kind = jnp.where(left < at(weight, regime) * outlier, OUTLIER, FRESH)
                state = jnp.where(left >= 0, kind * self.slots + regime, state).astype(state.dtype)
                return left - at(weight, regime) * (outlier + at(densities, regime)), state

            left = total * jax.random.uniform(jax.random.fold_in(key, index), total.shape)
            return put(states, lax.fori_loop(0, self.count, pass_regime, (left, at(states, index)))[1], index)

        return chunks.fold(draw, jnp.zeros(chunks.values.shape[:2], jnp.int32))

    def smooth(self, y: Array) -> tuple[Array, Array]:
        chunks = Chunks.of(y)
        densities, outlier, total, log_prob = lax.map(lambda i: self._joint(chunks, i), jnp.arange(len(chunks.values)))
        chances = self.transition() * (densities.mT + outlier[..., None]) / total[..., None]
        return chances.reshape(-1, self.slots)[: len(y)], log_prob.ravel()[: len(y)]


def at(array: Array, index: ArrayLike) -> Array:
    """`array[index]` without the wrapping of negative indices, which costs as much as a step of the filter."""
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def put(array: Array, value: Array, *index: ArrayLike) -> Array:
    """`array.at[index].set(value)` as a plain copy, where JAX would scatter."""
    start = [jnp.asarray(i, jnp.int32) for i in (*index, *[0] * value.ndim)]
    return lax.dynamic_update_slice(array, value[(None,) * len(index)], start, allow_negative_indices=False)
