"""The Gaussian mixture, for readings whose order does not matter. Copy this file to make your own."""

from collections.abc import Callable

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from saltus.models.hidden import Mixture
from saltus.models.priors import truncated_poisson
from saltus.models.scale import Scale


def richardson_green(scale: Scale, slots: int) -> tuple[Array, Array, Array]:
    """The priors of Richardson and Green (1997), which learn the usual width of a component."""
    count = numpyro.sample("count", dist.DiscreteUniform(1, slots))
    with numpyro.plate("column", len(scale.span)):
        noise = numpyro.sample("noise", dist.Gamma(0.2, 10 / scale.span**2))
        with numpyro.plate("regime", slots):
            level = numpyro.sample("level", dist.Normal(scale.middle, scale.span))
            precision = numpyro.sample("precision", dist.Gamma(2.0, noise))
    return count, level, precision


def total_variance(scale: Scale, slots: int) -> tuple[Array, Array, Array]:
    """The gws-PINN method's priors. They expect components about as wide as the data, and so merge close levels."""
    count = numpyro.sample("count", truncated_poisson(1.0, most=slots))
    with numpyro.plate("column", len(scale.span)), numpyro.plate("regime", slots):
        precision = numpyro.sample("precision", dist.Gamma(2.5, 0.5 * scale.sd**2))
        level = numpyro.sample("level", dist.Normal(scale.mean, precision**-0.5))
    return count, level, precision


def gaussian_mixture(
    y: Array, scale: Scale, *, slots: int, priors: Callable[[Scale, int], tuple[Array, Array, Array]] = richardson_green
) -> None:
    """Components with their own level and spread. `y` is (rows, columns)."""
    count, level, precision = priors(scale, slots)
    with numpyro.plate("regime", slots):
        # Once normalised, these are Dirichlet(1) for any count.
        weight = numpyro.sample("weight", dist.Gamma(1.0, 1.0))

    # Without the floor, a component could shrink without limit onto one repeated value.
    spread = jnp.sqrt(1 / precision + scale.floor**2)
    rows = Mixture(lambda regime: dist.Normal(level[regime], spread[regime]), weight, count, y.shape)
    numpyro.sample("y", rows, obs=y)
