"""Splitting one regime in two and merging two into one, as a reversible jump with the rows' regimes summed out.

A duplicated regime explains rows that its twin alone would explain badly with its present transitions, so it does not
die; a merge removes it. Only the last two live slots are ever merged, after a shuffle.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.stats import logistic, norm
from numpyro.distributions import constraints

from saltus.inference.slots import Slots, alive
from saltus.inference.target import Point, Target, Values, metropolis
from saltus.models.hidden import Chunks

# The usual distance between two halves: of levels in spreads, of positive values in logs, and of their odds in logs.
LEVEL_GAP, LOG_GAP, ODDS_GAP = 1.5, 0.7, 1.5


def split_merge(key: Array, z: Values, target: Target, chunks: Chunks, *, tries: int) -> Values:
    """`tries` Metropolis steps, each a split or a merge with equal chance."""
    model = Slots(target, z)

    def attempt(index: Array, current: Point) -> Point:
        choice_key, split_key, test_key = jax.random.split(jax.random.fold_in(key, index), 3)
        last, other, direction, reach = jax.random.uniform(choice_key, (4,))
        count, split = current.z["count"], direction < 0.5
        z = model.swapped(current.z, (last * count).astype(int), count - 1)
        z = model.swapped(z, (other * (count - 1)).astype(int), jnp.maximum(count - 2, 0))
        pair = Pair(model, count + split, 0.3 + reach, chunks.span)
        apart = _choose(split, pair.split(split_key, z), z)
        together, log_ratio = pair.merge(apart)
        # The first pass only measures the present state, so that the likelihood is compiled once.
        possible = (index > 0) & (count + split >= 2) & (count + split <= model.hidden.slots)
        proposed = _choose(possible, _choose(split, apart, together), z)
        log_density = lax.cond(
            possible | (index == 0), lambda: Slots(target, proposed).log_joint(chunks), lambda: -jnp.inf
        )
        log_ratio = jnp.where(possible, jnp.where(split, -log_ratio, log_ratio), 0)
        return metropolis(test_key, Point(z, current.log_density), Point(proposed, log_density), log_ratio)

    return lax.fori_loop(0, tries + 1, attempt, Point(z, jnp.array(-jnp.inf))).z


def _choose(first: Array, one: Values, other: Values) -> Values:
    return jax.tree.map(lambda one, other: jnp.where(first, one, other), one, other)


class Pair:
    """The map between `count` regimes and one fewer. `reach` scales how far apart a split puts the halves.

    Weights are shared out. Other values move apart about their weighted mean, in logs if they are positive. With sites
    "level" and "precision", the pair also keeps the variance of the whole, as in Richardson and Green's move.
    """

    def __init__(self, model: Slots, count: Array, reach: Array, span: Array) -> None:
        self.model, self.count, self.reach, self.span = model, count, reach, span
        slots = jnp.arange(model.hidden.slots)
        self.first, self.second = slots == count - 2, slots == count - 1
        self.markov = model.hidden.weight.ndim == 2
        self.positive = {
            name: site["fn"].support is constraints.positive for name, site in model.latent.items() if name in model.own
        }
        self.keeps_variance = self.positive.get("precision", False) and not self.positive["level"]

    def split(self, key: Array, z: Values) -> Values:
        """`z` with its last live regime split."""
        weight_key, key = jax.random.split(key)
        weight, share = (self._split_odds if self.markov else self._split_weight)(weight_key, z["weight"])
        whole = {name: self._read(name, z, self.first) for name in self.positive}
        gaps = {
            name: self._usual_gap(name, whole) * jax.random.normal(jax.random.fold_in(key, index), value.shape)
            for index, (name, value) in enumerate(whole.items())
        }
        if self.keeps_variance:
            whole["precision"] = -jnp.log(jnp.exp(-whole["precision"]) - share * (1 - share) * gaps["level"] ** 2)
        z = {**z, "count": self.count, "weight": weight}
        for name, gap in gaps.items():
            z[name] = self._write(name, z, self.first, whole[name] - (1 - share) * gap)
            z[name] = self._write(name, z, self.second, whole[name] + share * gap)
        return z

    def merge(self, z: Values) -> tuple[Values, Array]:
        """`z` with its last two live regimes merged, and the log density with which `split` would give `z` back."""
        weight, share, log_density = (self._merge_odds if self.markov else self._merge_weight)(z["weight"])
        halves = {name: (self._read(name, z, self.first), self._read(name, z, self.second)) for name in self.positive}
        whole = {name: share * one + (1 - share) * other for name, (one, other) in halves.items()}
        if self.keeps_variance:
            within, (one, other) = whole["precision"], halves["level"]
            whole["precision"] = -jnp.log(jnp.exp(-within) + share * (1 - share) * (other - one) ** 2)
            log_density += jnp.sum(whole["precision"] - within)
        z = {**z, "count": self.count - 1, "weight": weight}
        for name, (one, other) in halves.items():
            log_density += norm.logpdf(other - one, scale=self._usual_gap(name, whole)).sum()
            if self.positive[name]:
                log_density += jnp.sum(whole[name] - one - other)
            z[name] = self._write(name, z, self.first, whole[name])
        return z, log_density

    def _usual_gap(self, name: str, whole: Values) -> Array:
        if name == "level" and self.keeps_variance:
            return self.reach * LEVEL_GAP * jnp.exp(-whole["precision"] / 2)
        return self.reach * (LOG_GAP if self.positive[name] else self.span / 4)

    def _read(self, name: str, z: Values, slot: Array) -> Array:
        value = jnp.where(slot, jnp.moveaxis(z[name], self.model.own[name], -1), 0).sum(-1)
        return jnp.log(value) if self.positive[name] else value

    def _write(self, name: str, z: Values, slot: Array, value: Array) -> Array:
        axis, value = self.model.own[name], jnp.exp(value) if self.positive[name] else value
        return jnp.moveaxis(jnp.where(slot, value[..., None], jnp.moveaxis(z[name], axis, -1)), -1, axis)

    def _split_weight(self, key: Array, weight: Array) -> tuple[Array, Array]:
        share, whole = jax.random.uniform(key), weight @ self.first
        return jnp.where(self.first, share * whole, jnp.where(self.second, (1 - share) * whole, weight)), share

    def _merge_weight(self, weight: Array) -> tuple[Array, Array, Array]:
        whole = weight @ (self.first | self.second)
        return jnp.where(self.first, whole, weight), weight @ self.first / whole, -jnp.log(whole)

    def _places(self) -> tuple[Array, Array, Array]:
        """In the matrix: the odds of entering the first half, those of leaving it, and those that a split adds."""
        others, pair = jnp.arange(len(self.first)) < self.count - 2, self.first | self.second
        added = pair[:, None] & pair & (self.second[:, None] | self.second)
        return others[:, None] & self.first, self.first[:, None] & others, added

    def _log_usual_odds(self, merged: Array) -> Array:
        live = alive(self.model.latent["weight"], self.count - 1)
        return jnp.log(jnp.where(live, merged, 0).sum() / live.sum())

    def _split_odds(self, key: Array, odds: Array) -> tuple[Array, Array]:
        """The odds of entering are shared out, and those of leaving keep their mean."""
        entering, leaving, added = self._places()
        uniform = jax.random.uniform(key, odds.shape)
        rest = odds * (1 - uniform)
        fresh = jnp.exp(self._log_usual_odds(odds) + ODDS_GAP * jnp.log(uniform / (1 - uniform)))
        odds = jnp.where(entering, odds * uniform, jnp.where(leaving, 2 * odds * uniform, odds))
        odds = jnp.where(jnp.roll(entering, 1, 1), jnp.roll(rest, 1, 1), odds)
        odds = jnp.where(jnp.roll(leaving, 1, 0), jnp.roll(2 * rest, 1, 0), odds)
        return jnp.where(added, fresh, odds), jnp.array(0.5)

    def _merge_odds(self, odds: Array) -> tuple[Array, Array, Array]:
        entering, leaving, added = self._places()
        merged = jnp.where(entering, odds + jnp.roll(odds, -1, 1), odds)
        merged = jnp.where(leaving, (odds + jnp.roll(odds, -1, 0)) / 2, merged)
        log_fresh = logistic.logpdf(jnp.log(odds), self._log_usual_odds(merged), ODDS_GAP) - jnp.log(odds)
        log_shared = -jnp.log(jnp.where(leaving, 4, 1) * merged)
        return merged, jnp.array(0.5), jnp.where(added, log_fresh, jnp.where(entering | leaving, log_shared, 0)).sum()
