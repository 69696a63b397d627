"""The Gaussian process behind a survey.

Coordinates are scaled so that the candidates span 0 to 1 on each axis, and readings to mean 0 and sd 1.
An edited copy may change or add any prior, as long as it keeps these site names and the likelihood.
"""

from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

# From smooth to rough. "additive" is a squared exponential plus a smooth effect of each axis alone.
SHAPES = ("additive", "squared_exponential", "matern52", "matern32", "matern12")
# The field's average is normal about the readings' average with this sd, and is integrated out.
LEVEL_SD = 1.0


def gaussian_process(points: Array, stated_noise: Array, readings: Array | None = None) -> None:
    """A smooth field plus site-to-site grain, read at `points` (n, d). A `stated_noise` (n,) of NaN is learned."""
    shape = numpyro.sample("shape", dist.Categorical(np.array([0.04, 0.24, 0.24, 0.24, 0.24])))
    with numpyro.plate("axis", points.shape[1]):
        length = numpyro.sample("length", dist.LogNormal(np.log(0.3), 1.0))
        effect_length = numpyro.sample("effect_length", dist.LogNormal(np.log(0.3), 1.0))
    effect = numpyro.sample("effect", dist.LogNormal(0.0, 1.0))
    amplitude = numpyro.sample("amplitude", dist.LogNormal(0.0, 1.0))
    grain = numpyro.sample("grain", dist.LogNormal(np.log(0.002), 1.5))
    noise = numpyro.sample("noise", dist.LogNormal(np.log(0.05), 1.5))

    if readings is not None:
        gaps = points[:, None] - points
        squared = jnp.sum((gaps / length) ** 2, axis=-1)
        effects = (shape == 0) * correlation("additive", (gaps / effect_length) ** 2, jnp).sum(axis=-1)
        smooth = jnp.stack([correlation(name, squared, jnp) for name in SHAPES])[shape]
        field = LEVEL_SD**2 + amplitude**2 * smooth + effect**2 * effects + grain**2 * (squared == 0)
        scatter = jnp.diag(jnp.where(jnp.isnan(stated_noise), noise, stated_noise) ** 2)
        numpyro.sample("readings", dist.MultivariateNormal(0.0, field + scatter), obs=readings)


def correlation(shape: str, squared: Any, xp: ModuleType = np) -> Any:
    """The correlation at a squared distance in length scales, for NumPy or JAX as `xp`."""
    if shape in ("additive", "squared_exponential"):
        # Far tails are cut off, because subnormal numbers slow every product that they enter.
        return xp.exp(-0.5 * xp.minimum(squared, 200.0))
    # The tiny term keeps the gradient finite at zero distance.
    r = xp.sqrt({"matern52": 5.0, "matern32": 3.0, "matern12": 1.0}[shape] * squared + 1e-36)
    if shape == "matern12":
        return xp.exp(-r)
    return (1 + r if shape == "matern32" else 1 + r * (1 + r / 3)) * xp.exp(-r)


def correlation_decay(shape: str, squared: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Minus twice the derivative of `correlation` in `squared`, given its `value` there."""
    if shape in ("additive", "squared_exponential"):
        return value
    if shape == "matern12":
        return value / np.sqrt(squared + 1e-36)
    if shape == "matern32":
        return 3 * value / (1 + np.sqrt(3 * squared))
    r = np.sqrt(5 * squared)
    return 5 * value * (1 + r) / (3 + r * (3 + r))
