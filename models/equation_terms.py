"""Which terms an equation has, and their coefficients."""

from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from saltus.equations.terms import TRAITS
from saltus.models.priors import truncated_poisson

SLOTS = 24
EXPECTED_TERMS = 3.0
# What each trait of a term takes off its log prior: roughly the log of the number of ways to choose it.
COSTS = {
    "field": 1.0,  # each factor that is a field or its derivative
    "degree": 3.0,  # each such factor after the second: most laws are of at most second degree
    "order": 0.5,  # each differentiation
    "given": 0.5,  # each of the user's tokens
    "coordinate": 5.0,  # each coordinate or its inverse: most laws are the same everywhere
    "time": 6.0,  # each unasked function of time, which could mimic any one trajectory
    "function": 3.0,  # each sine, cosine or inverse that the user did not ask for
    "step": 4.0,  # a term that is absent before a switch, if switching is asked for
    "edge": 0.0,  # the slope of a step in space, which puts the step inside a flux
    "repeat": 6.0,  # each further copy of a term, which is a switch of its coefficient and pays only for its place
    "parameter": 6.0,  # each number fitted inside a token
    "implicit": 7.0,  # the left side's derivative as a factor on the right
    "freedom": 6.0,  # each order of the left side beyond the first
}
# Misfit beyond the noise is systematic, so however many rows show it, it counts as this many independent errors.
SYSTEMATIC_ERRORS = 30.0


class Noise(NamedTuple):
    """What noise alone makes of chi-square: `rows` degrees of freedom, at a level between `least` and `most`."""

    rows: Any
    least: Any
    most: Any


class Evidence(NamedTuple):
    """Chi-square as a quadratic in the candidates' shares, expanded about each of several fitted equations (anchors).

    A term's share is its coefficient times its size, over the size of the left side. A form is a choice of left sides.
    """

    gram: Any  # (anchor, candidate, candidate)
    cross: Any  # (anchor, candidate)
    total: Any  # (anchor,)
    offset: Any  # (anchor,): the part of -2 log likelihood that the shares do not change
    members: Any  # (anchor, candidate): the terms of each anchor
    form: Any  # (anchor,): -1 for padding
    allowed: Any  # (form, candidate)
    traits: Any  # (form, candidate, trait)
    left_traits: Any  # (form, trait)
    steady: Any  # (candidate,): a label that the copies of a term share, whatever steps they have
    reach: Any  # how many of an anchor's terms may be dropped before the expansion about it fails
    noise: Noise
    hints: Any  # (candidate,): how often to propose each; no part of the posterior


def equation_terms(evidence: Evidence) -> None:
    """A few terms from many candidates, simple ones first, with coefficients of any size."""
    forms, candidates = evidence.allowed.shape
    costs = jnp.array([COSTS[trait] for trait in TRAITS])

    form = numpyro.sample("form", dist.Categorical(logits=jnp.zeros(forms)))
    numpyro.factor("left_simplicity", -evidence.left_traits[form] @ costs)
    count = numpyro.sample("count", truncated_poisson(EXPECTED_TERMS, least=0, most=SLOTS))
    alive = jnp.arange(SLOTS) < count
    with numpyro.plate("slot", SLOTS):
        term = numpyro.sample("term", dist.Categorical(logits=jnp.zeros(candidates)))
        cost = shared_costs(evidence.traits[form, term] @ costs, evidence.steady[term], alive, COSTS["repeat"], jnp)
        numpyro.factor("simplicity", -cost)
        share = numpyro.sample("share", dist.Cauchy(0.0, 1.0))

    uses = jnp.zeros(candidates).at[term].add(alive)
    anchor = nearest_anchor(evidence, form, uses)
    possible = jnp.all(uses <= evidence.allowed[form]) & (evidence.form[anchor] == form)
    possible &= dropped(evidence, uses)[anchor] <= evidence.reach
    shares = jnp.zeros(candidates).at[term].add(jnp.where(alive, share, 0.0))
    chi_square = evidence.total[anchor] + shares @ (evidence.gram[anchor] @ shares - 2 * evidence.cross[anchor])
    misfit = deviance(chi_square, evidence.noise, jnp) + evidence.offset[anchor]
    numpyro.factor("fit", jnp.where(possible, -misfit / 2, -jnp.inf))


def shared_costs(costs: Any, steady: Any, alive: Any, repeat: Any, arrays: ModuleType = np) -> Any:
    """Each term's part of what its copies cost together: the cheapest of them, and `repeat` for each other one."""
    copies = ((steady == steady[:, None]) & alive) | arrays.eye(len(costs), dtype=bool)
    return repeat + (arrays.where(copies, costs, arrays.inf).min(1) - repeat) / copies.sum(1)


def nearest_anchor(evidence: Evidence, form: Any, uses: Array) -> Array:
    """The anchor to expand about. A term that must be dropped from it takes the expansion further than one added."""
    lost, added = dropped(evidence, uses), jnp.maximum(uses - evidence.members, 0).sum(1)
    return jnp.argmin(jnp.where((evidence.form == form) & (lost <= evidence.reach), 2 * lost + added, jnp.inf))


def dropped(evidence: Evidence, uses: Array) -> Array:
    return jnp.maximum(evidence.members - uses, 0).sum(1)


def noise_level(chi_square: Any, noise: Noise, arrays: ModuleType = np) -> Any:
    """The likeliest variance of the noise, against the one that chi-square assumes."""
    return arrays.minimum(arrays.maximum(chi_square / noise.rows, noise.least), noise.most)


def deviance(chi_square: Any, noise: Noise, arrays: ModuleType = np) -> Any:
    """-2 log likelihood, with the noise at its likeliest level, and a Student tail past the highest."""
    level = noise_level(chi_square, noise, arrays)
    excess = arrays.maximum(chi_square / level - noise.rows, 0.0)
    tail = SYSTEMATIC_ERRORS * arrays.log1p(excess / SYSTEMATIC_ERRORS)
    return noise.rows * arrays.log(level) + arrays.minimum(chi_square / level, noise.rows) + tail


def inflation(chi_square: Any, noise: Noise, arrays: ModuleType = np) -> Any:
    """How much the misfit widens the coefficients' variance: one over the slope of `deviance`."""
    level = noise_level(chi_square, noise, arrays)
    return level + arrays.maximum(chi_square - level * noise.rows, 0.0) / SYSTEMATIC_ERRORS
