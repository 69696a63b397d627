"""A model bound to its data: all that a move may know about the priors and the likelihood."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro import handlers

from saltus.models.tracing import sites_of

Values = dict[str, Array]


class Point(NamedTuple):
    """Values of every latent site, and the log joint density there."""

    z: Values
    log_density: Array


@dataclass(frozen=True)
class Target:
    """The posterior of a padded model.

    `counts` maps a plate's name to the site that says how many of its slots are alive. The live slots come first.
    The others do not count in the density, so they may hold any finite values.
    """

    model: Callable[..., None]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    counts: Mapping[str, str]

    def trace(self, z: Mapping[str, Any], key: Array | None = None) -> dict[str, dict[str, Any]]:
        """The model's sites at `z`. With a `key`, sites missing from `z` are drawn from their priors."""
        model = handlers.substitute(self.model, data=dict(z))
        return sites_of(model if key is None else handlers.seed(model, key), *self.args, **self.kwargs)

    def complete(self, z: Mapping[str, Any], key: Array) -> Values:
        """`z`, with every missing latent site drawn from its prior."""
        sites = self.trace(z, key).items()
        return {name: site["value"] for name, site in sites if site["type"] == "sample" and not site["is_observed"]}

    def point(self, z: Values) -> Point:
        """The log joint density of the live slots at `z`: minus infinity outside the support, and never NaN."""
        total = jnp.zeros(())
        for site in self.trace(z).values():
            if site["type"] != "sample":
                continue
            log_prob = site["fn"].log_prob(site["value"])
            if not site["is_observed"]:
                log_prob = jnp.where(site["fn"].support(site["value"]), log_prob, -jnp.inf)
            for plate in site["cond_indep_stack"]:
                if plate.name in self.counts:
                    alive = jnp.arange(plate.size) < z[self.counts[plate.name]]
                    log_prob = jnp.where(alive.reshape(-1, *[1] * (-1 - plate.dim)), log_prob, 0.0)
            total += jnp.sum(log_prob if site["scale"] is None else site["scale"] * log_prob)
        return Point(z, jnp.where(jnp.isnan(total), -jnp.inf, total))


def metropolis(key: Array, current: Point, proposed: Point, log_ratio: ArrayLike) -> Point:
    """Accept or refuse `proposed`. `log_ratio` is log q(back) - log q(forth), with any Jacobian."""
    accept = jnp.log(jax.random.uniform(key)) < proposed.log_density - current.log_density + log_ratio
    return jax.tree.map(lambda new, old: jnp.where(accept, new, old), proposed, current)
