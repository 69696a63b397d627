"""Swapping a model's priors by site name, and the prior on a count that the models share."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.typing import ArrayLike
from numpyro.primitives import Messenger

from saltus.equations.errors import InputError

Priors = Mapping[str, dist.Distribution]


def truncated_poisson(rate: ArrayLike, *, least: ArrayLike = 1, most: int) -> dist.Distribution:
    """A Poisson distribution cut to `least..most`."""
    counts = jnp.arange(most + 1)
    logits = counts * jnp.log(rate) - jax.lax.lgamma(counts + 1.0)
    return dist.Categorical(logits=jnp.where(counts >= least, logits, -jnp.inf), validate_args=False)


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
