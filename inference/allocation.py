"""Drawing each row's regime, and the likelihood given that draw."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.special import xlog1py, xlogy

from saltus.models.hidden import CARRIED, OUTLIER, Chunks, Hidden, at, put


class Allocation(NamedTuple):
    """One draw of the regimes and outliers. Normal readings are reduced to sums, so later steps never see the rows."""

    moves: Array  # (slots or 1, slots): how often each regime followed each
    occupancy: Array  # (slots,): readings in each regime, outliers aside
    outliers: Array  # how many readings are outliers
    centre: Array  # (slots, columns): what the sums are taken about
    sums: Array  # (slots, 2, columns, 6): for fresh and carried noise; of 1, y, previous, y^2, previous^2, y previous
    states: Any = None  # as `Hidden.sample_states` gives them; normal readings can do without


def allocate(key: Array, hidden: Hidden, chunks: Chunks) -> Allocation:
    """Draw the regimes and outliers given the parameters."""
    states = hidden.sample_states(key, chunks)
    columns, markov = chunks.values.shape[2], hidden.weight.ndim == 2
    normal = _normal(hidden, columns)
    centre = normal[0] if normal else jnp.zeros((hidden.slots, columns))

    sources, shape = len(hidden.odds()), (2, columns, 6)

    def tally(index: Array, totals: Array) -> Array:
        y, previous = at(chunks.values, index), at(chunks.previous, index)
        kind, regime = _parts(at(states, index), hidden)
        before = jnp.append(jnp.where(index > 0, at(states, index - 1)[-1] % hidden.slots, -1), regime[:-1])
        seen = ~jnp.isnan(y).all(1)
        inlier = seen & (kind != OUTLIER)
        counted = (before >= 0) & (index * chunks.size + jnp.arange(chunks.size) < chunks.length) if markov else seen
        follows = (kind[:, None] == CARRIED) & ~jnp.isnan(previous)
        now, then = y - centre[regime], jnp.where(follows, previous - centre[regime], 0)
        terms = jnp.stack([jnp.ones_like(now), now, then, now**2, then**2, now * then], -1)
        wanted = (inlier[:, None] & ~jnp.isnan(y))[:, None] & jnp.stack([~follows, follows], 1)
        terms = jnp.where(wanted[..., None], terms[:, None], 0).reshape(len(y), -1)
        arrivals = counted[:, None] & (before[:, None] * markov == jnp.arange(sources))
        table = jnp.concatenate([terms, arrivals, inlier[:, None], (seen & ~inlier)[:, None]], 1)

        # A sum for each live regime is several times faster than a scatter.
        def add(own: Array, totals: Array) -> Array:
            return put(totals, at(totals, own) + jnp.where(regime[:, None] == own, table, 0).sum(0), own)

        return lax.fori_loop(0, hidden.count, add, totals)

    totals = chunks.fold(tally, jnp.zeros((hidden.slots, math.prod(shape) + sources + 2)))
    sums, moves = totals[:, : math.prod(shape)].reshape(-1, *shape), totals[:, -2 - sources : -2].T
    return Allocation(moves, totals[:, -2], totals[:, -1].sum(), centre, sums, states)


def blank(hidden: Hidden, columns: int) -> Allocation | None:
    """An allocation full of NaN, if the readings are normal and so one is small enough to keep."""
    if not _normal(hidden, columns):
        return None
    shapes = hidden.odds().shape, (hidden.slots,), (), (hidden.slots, columns), (hidden.slots, 2, columns, 6)
    return Allocation(*(jnp.full(shape, jnp.nan, float) for shape in shapes))


def log_readings(hidden: Hidden, chunks: Chunks, drawn: Allocation) -> Array:
    """The log density of the readings and of which are outliers, given the regimes, up to a constant."""
    total = jnp.zeros(())
    if hidden.outliers is not None:
        total = xlogy(drawn.outliers, hidden.outliers[0]) + xlog1py(drawn.occupancy.sum(), -hidden.outliers[0])
    columns = chunks.values.shape[2]
    if not (normal := _normal(hidden, columns)):
        (kind, regime), y, previous = (
            _parts(drawn.states.ravel(), hidden),
            *(v.reshape(-1, columns) for v in chunks[:2]),
        )
        rows = jax.vmap(hidden.log_reading)(regime, y, jnp.where(kind[:, None] == CARRIED, previous, jnp.nan))
        return total + jnp.where(kind != OUTLIER, rows, 0).sum()
    memory = 0.0 if hidden.memory is None else hidden.memory[:, None] * jnp.arange(2)[:, None]
    shift, variance = (1 - memory) * (normal[0] - drawn.centre)[:, None], normal[1][:, None] ** 2 * (1 - memory**2)
    count, now, then, now2, then2, both = jnp.moveaxis(drawn.sums, -1, 0)
    squares = now2 + memory * (memory * then2 - 2 * both) + shift * (count * shift - 2 * (now - memory * then))
    return total - 0.5 * jnp.where(count > 0, squares / variance + count * jnp.log(variance), 0).sum()


def _parts(states: Array, hidden: Hidden) -> tuple[Array, Array]:
    """The kind and the regime of each row."""
    kind = (states >= hidden.slots).astype(states.dtype) + (states >= 2 * hidden.slots)
    return kind, states - kind * hidden.slots


def _normal(hidden: Hidden, columns: int) -> tuple[Array, Array] | None:
    """Each regime's mean and standard deviation, shape (slots, columns), if its readings are normal."""

    def moments(regime: Array) -> tuple[Array, Array] | None:
        reading = hidden.reading(regime)
        if type(reading) is not dist.Normal:
            return None
        return jnp.broadcast_to(reading.loc, (columns,)), jnp.broadcast_to(reading.scale, (columns,))

    return jax.vmap(moments)(jnp.arange(hidden.slots))
