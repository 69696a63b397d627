"""Coefficients that jump between levels, which may recur, and that may also drift smoothly.

To change a prior, pass `priors={"level": ...}`, or copy this file, edit it and pass `model=piecewise`. Each site is
named after its unknown or field, as in "c.level" or "u.noise", and is in the data's units. The slots of a plate must
share one prior. Sites that you add, such as a hyperprior, are sampled too if they are continuous.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.handlers import scope

from saltus.models.evidence import DRIFT_TERMS, JUMPS, LEVELS, Curve, Evidence, Unknown
from saltus.models.priors import kept_apart, spread_out, tied_pattern, truncated_poisson


def level_prior(scale: float) -> dist.Distribution:
    """Either sign and heavy tails. `scale` is the size at which a term balances the rest of its equation."""
    return dist.Cauchy(0.0, jnp.abs(scale))


def coefficient(unknown: Unknown) -> Curve:
    if unknown.coords == 0:
        return Curve.constant(numpyro.sample("level", level_prior(unknown.scale)))

    count = numpyro.sample("count", truncated_poisson(1.0, most=LEVELS))
    with numpyro.plate("level_slot", LEVELS):
        level = numpyro.sample("level", level_prior(unknown.scale))
    numpyro.factor("contrast", kept_apart(level, count, 0.05))
    with numpyro.plate("segment_slot", JUMPS):
        # Which level each later segment or region has. Its prior is the factor "pattern".
        after = numpyro.sample("after", dist.Categorical(logits=jnp.zeros(LEVELS)).mask(False))
    if unknown.coords == 2:
        curve = unknown.regions(level, after)
        numpyro.factor("pattern", tied_pattern(after, curve.jumps, count, repeats=True))
        return curve

    # The number of jumps, of which K levels need at least K - 1.
    jumps = numpyro.sample("jumps", truncated_poisson(jnp.where(count > 1, 1.0, 1e-300), least=count - 1, most=JUMPS))
    with numpyro.plate("jump_slot", JUMPS):
        place = numpyro.sample("place", dist.Uniform(unknown.low, unknown.high))
    numpyro.factor("pattern", tied_pattern(after, jumps, count))
    numpyro.factor("spacing", spread_out(unknown.unit(place), jumps))

    # No drift in four cases of five. Otherwise a Legendre series, in units of the scale.
    odds = jnp.r_[4.0, 0.5 ** jnp.arange(1, DRIFT_TERMS + 1)]
    degree = numpyro.sample("degree", dist.Categorical(odds / odds.sum()))
    with numpyro.plate("drift_slot", DRIFT_TERMS):
        drift = numpyro.sample("drift", dist.Cauchy(0.0, 0.3))
    return Curve(level, jumps, place, after, degree, drift)


def piecewise(evidence: Evidence) -> None:
    curves, noise = {}, {}
    for name, unknown in evidence.unknowns.items():
        with scope(prefix=name, divider="."):
            curves[name] = coefficient(unknown)
    for name, field in evidence.fields.items():
        with scope(prefix=name, divider="."):
            noise[name] = numpyro.sample("noise", dist.LogNormal(jnp.log(field.noise), 2.0))
    numpyro.factor("readings", evidence.log_likelihood(curves, noise))
