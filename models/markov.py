"""The Markov-switching model, which `find_regimes` uses by default. Copy this file to make your own."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from saltus.models.priors import truncated_poisson
from saltus.models.scale import Scale
from saltus.models.switching import Switching


def markov_switching(y: Array, scale: Scale, *, slots: int) -> None:
    """Regimes with their own level and spread, under autocorrelated noise and outliers. `y` is (rows, columns)."""
    count = numpyro.sample("count", truncated_poisson(1.0, most=slots))
    outliers = numpyro.sample("outliers", dist.Beta(1.0, 50.0))
    # About half the length of a visit, in rows. Regimes share it, so a flickering one must earn its place.
    stickiness = numpyro.sample("stickiness", dist.LogNormal(4.0, 1.5))
    with numpyro.plate("column", y.shape[1]):
        memory = numpyro.sample("memory", dist.Uniform(-1.0, scale.memory))
        # Learning the usual size of the noise keeps close levels apart.
        noise = numpyro.sample("noise", dist.Gamma(0.2, 10 / scale.span**2))
        with numpyro.plate("regime", slots):
            level = numpyro.sample("level", dist.Normal(scale.middle, scale.span / 2))
            precision = numpyro.sample("precision", dist.Gamma(2.0, noise))
    with numpyro.plate("next", slots), numpyro.plate("regime", slots):
        weight = numpyro.sample("weight", dist.Gamma(0.5, stickiness + scale.stay.max()))

    # Without the floor, a regime could shrink without limit onto one repeated value.
    spread = jnp.sqrt((1 / precision + scale.floor**2) / (1 - memory**2))
    series = Switching(
        lambda regime: dist.Normal(level[regime], spread[regime]),
        weight,
        count,
        y.shape,
        memory=memory,
        outliers=(outliers, dist.Cauchy(scale.middle, scale.span / 2)),
    )
    numpyro.sample("y", series, obs=y)
