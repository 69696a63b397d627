"""The Markov-switching model for a network's smooth coefficient, whose wiggles are not independent noise."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from saltus.models.priors import truncated_poisson
from saltus.models.switching import Switching

# A plateau's spread, as a share of its level. It is fixed because a learned one shrinks until each wiggle is a regime.
WIGGLE = 0.04


def plateaus(y: Array, floor: Array, *, slots: int) -> None:
    """Levels that switch along `y`, shape (rows, 1) and within [-1, 1], over a background of stray values."""
    count = numpyro.sample("count", truncated_poisson(1.0, most=slots))
    with numpyro.plate("column", 1), numpyro.plate("regime", slots):
        level = numpyro.sample("level", dist.Normal(0.0, 1.0))
    with numpyro.plate("next", slots), numpyro.plate("regime", slots):
        weight = numpyro.sample("weight", dist.Gamma(0.5, 50.0))
    background = numpyro.sample("background", dist.Beta(1.0, 4.0))

    spread = jnp.sqrt((WIGGLE * level) ** 2 + floor**2)
    series = Switching(
        lambda regime: dist.Normal(level[regime], spread[regime]),
        weight,
        count,
        y.shape,
        outliers=(background, dist.Cauchy(0.0, 1.0)),
    )
    numpyro.sample("y", series, obs=y)
