"""Swapping a model's priors by site name, and the priors on counts and patterns that the models use."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from numpyro.primitives import Messenger
from scipy import special

from saltus.equations.errors import InputError

Priors = Mapping[str, dist.Distribution]


def truncated_poisson(rate: ArrayLike, *, least: ArrayLike = 1, most: int) -> dist.Distribution:
    """A Poisson distribution cut to `least..most`."""
    counts = jnp.arange(most + 1)
    logits = counts * jnp.log(rate) - jax.lax.lgamma(counts + 1.0)
    return dist.Categorical(logits=jnp.where(counts >= least, logits, -jnp.inf), validate_args=False)


def tied_pattern(after: Array, length: Array, count: Array, *, repeats: bool = False) -> Array:
    """Log probability, uniform over the sequences that start at level 0 and use all `count` levels.

    The sequence goes on with `length` entries of `after`. With S the Stirling number of the second kind, there are
    (count - 1)! S(length, count - 1) of them, or (count - 1)! S(length + 1, count) if neighbours may be equal.
    """
    slots = np.arange(len(after) + 1)
    ways = np.maximum(special.stirling2(slots[:, None] + repeats, slots + repeats) * special.factorial(slots), 1.0)
    live = slots[:-1] < length
    valid = jnp.all(~live | ((repeats | (after != jnp.r_[0, after[:-1]])) & (after < count)))
    visited = jnp.any(live & (after == slots[1:, None]), axis=1).sum() + 1
    return jnp.where(valid & (visited == count), -jnp.log(ways)[length, count - 1], -jnp.inf)


def spread_out(unit: Array, count: Array) -> Array:
    """Log factor that makes `count` uniform points in (0, 1) ascend, with Dirichlet(2) gaps (Green, 1995).

    A sliver of a segment can hold any level without the readings noticing, so slivers must be rare a priori.
    """
    slots = jnp.arange(len(unit) + 1)
    gaps = jnp.diff(jnp.r_[0.0, jnp.where(slots[:-1] < count, unit, 1.0), 1.0])
    return jax.lax.lgamma(2.0 * count + 2) + jnp.sum(jnp.log(jnp.where(slots <= count, jnp.maximum(gaps, 0.0), 1.0)))


def kept_apart(level: Array, count: Array, share: float) -> Array:
    """Log factor that thins out pairs of live levels within about `share` of each other (a non-local prior).

    Without it, two levels that are all but equal can switch back and forth to follow the noise.
    """
    slots = jnp.arange(len(level))
    live = (slots < slots[:, None]) & (slots[:, None] < count)
    apart = (level - level[:, None]) ** 2
    return jnp.sum(jnp.log(jnp.where(live, apart / (apart + share**2 * jnp.abs(level * level[:, None])), 1.0)))


class _Swap(Messenger):
    def __init__(self, priors: Priors) -> None:
        super().__init__()
        self.priors, self.sites = priors, set[str]()

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample" and not msg["is_observed"]:
            names = [msg["name"], msg["name"].rpartition(".")[2]]
            self.sites.update(names)
            if known := [name for name in names if name in self.priors]:
                msg["fn"] = self.priors[known[0]].expand(msg["fn"].batch_shape)


def with_priors(model: Callable[..., None], priors: Priors | None) -> Callable[..., None]:
    """`model` with the named sites' priors replaced. "level" matches every scope, and "c.level" one of them."""
    if not priors:
        return model
    for name, prior in priors.items():
        if not isinstance(prior, dist.Distribution):
            raise InputError(f"The prior for {name!r} must be a NumPyro distribution, not {prior!r}.")

    def swapped(*args: Any, **kwargs: Any) -> None:
        with (swap := _Swap(priors)):
            model(*args, **kwargs)
        if unused := sorted(set(priors) - swap.sites):
            raise InputError(f"The model has no site {unused[0]!r}. Its sites are: {', '.join(sorted(swap.sites))}.")

    return swapped
