"""The moves over jumps against exact enumeration, where a coefficient is read directly in a few slabs."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.handlers import scope
from scipy import stats

from saltus.inference import jump_moves
from saltus.inference.chains import run_chains
from saltus.inference.jump_moves import BINS, Guide, JumpMoves
from saltus.inference.kernel import BirthDeath
from saltus.models.evidence import DRIFT_TERMS, JUMPS, LEVELS, Curve, Evidence, Field, Unknown
from saltus.models.priors import spread_out, tied_pattern, truncated_poisson, with_priors

SLABS, SCALE, LOW, HIGH, NOISE = 8, 2.0, 10.0, 14.0, 0.35
READINGS = np.array([0.9, 1.2, 1.0, 1.9, 2.2, 1.7, 0.9, 1.3])
TRENDS = np.linspace(-1, 1, SLABS) ** np.arange(1, DRIFT_TERMS + 1)[:, None]
PATTERNS = {(0,): 1 / 2, (0, 1): 1 / 6, (0, 1, 0): 1 / 12, (0, 1, 2): 1 / 4}


def small(evidence):
    """At most two jumps and one drift term, with Gaussian priors. PATTERNS is its prior."""
    unknown = evidence.unknowns["c"]
    with scope(prefix="c", divider="."):
        count = numpyro.sample("count", dist.Categorical(jnp.zeros(LEVELS + 1).at[1:4].set([0.5, 0.25, 0.25])))
        with numpyro.plate("level_slot", LEVELS):
            level = numpyro.sample("level", dist.Normal(3.0, 1.5))
        with numpyro.plate("segment_slot", JUMPS):
            after = numpyro.sample("after", dist.Categorical(logits=jnp.zeros(LEVELS)).mask(False))
        jumps = numpyro.sample("jumps", truncated_poisson(jnp.where(count > 1, 1.0, 1e-300), least=count - 1, most=2))
        with numpyro.plate("jump_slot", JUMPS):
            place = numpyro.sample("place", dist.Uniform(LOW, HIGH))
        numpyro.factor("pattern", tied_pattern(after, jumps, count) + jnp.where(jumps > 2, -jnp.inf, 0))
        numpyro.factor("spacing", spread_out(unknown.unit(place), jumps))
        degree = numpyro.sample("degree", dist.Categorical(jnp.zeros(DRIFT_TERMS + 1).at[:2].set([0.7, 0.3])))
        with numpyro.plate("drift_slot", DRIFT_TERMS):
            drift = numpyro.sample("drift", dist.Normal(0.0, 0.5))
    noise = numpyro.sample("u.noise", dist.LogNormal(0.0, 1e-3))
    curve = Curve(level, jumps, place, after, degree, drift)
    numpyro.factor("readings", evidence.log_likelihood({"c": curve}, {"u": noise}))


def sampled(model, temperature, width=1.0):
    nodes = np.r_[np.linspace(0, 1, SLABS + 1), 2.0 + np.arange(32 - SLABS - 1)]
    table = np.tri(32, SLABS, -1) / NOISE
    unknown = Unknown(1, *np.array([SCALE, 1.0, LOW, HIGH]), nodes, table, TRENDS / NOISE)
    # A lopsided guide, which must not change the answer.
    births, slots = np.linspace(1, 3, BINS), LEVELS + DRIFT_TERMS
    guide = Guide(
        {"c": births / births.sum()},
        {"c": np.linspace(0.03, 0.1, BINS)},
        {"c": np.linspace(0.2, 0.9, BINS)},
        {"c": np.r_[np.ones(LEVELS), np.zeros(DRIFT_TERMS)]},
        {"c": np.full(slots, width)},
        {"c.level": np.ones(LEVELS)},
    )
    evidence = Evidence({"c": unknown}, {"u": Field(1.0, 1e4, 1e4)}, READINGS / NOISE, 1.0, temperature, guide)
    start = {"c.count": 1, "c.jumps": 0, "c.degree": 0, "c.after": np.zeros(JUMPS, int), "u.noise": 1.0}
    with jax.enable_x64(True):
        kernel = BirthDeath(model, JumpMoves(("c",)))
        z = run_chains(kernel, (evidence,), [start] * 2, np.random.default_rng(0), draws=4000, thin=20)
    rows = zip(*(z[f"c.{site}"].reshape(8000, -1).tolist() for site in ("after", "jumps", "degree")))
    found = [((0, *after[:jumps]), degree) for after, (jumps,), (degree,) in rows]
    return {key: found.count(key) / len(found) for key in set(found)}


def enumerated(centre, spread):
    """The levels and the drift are integrated exactly, and the places on a grid."""
    grid, edges, weights = (np.arange(48) + 0.5) / 48, np.linspace(0, 1, SLABS + 1), {}
    for (pattern, prior), degree in itertools.product(PATTERNS.items(), (0, 1)):
        terms, shares = [], []
        for places in itertools.combinations(grid, len(pattern) - 1):
            ends = np.r_[0, places, 1]
            overlap = np.diff(np.clip(edges, ends[:-1, None], ends[1:, None])) * SLABS
            design = (np.arange(3)[:, None] == pattern) @ overlap / SCALE
            covariance = spread**2 * design.T @ design + degree * 0.25 * np.outer(TRENDS[0], TRENDS[0])
            law = stats.multivariate_normal(centre * design.sum(0), covariance + NOISE**2 * np.eye(SLABS))
            terms.append(law.pdf(READINGS))
            shares.append(np.prod(np.diff(ends)))
        weights[pattern, degree] = prior * (0.7, 0.3)[degree] * np.average(terms, weights=shares)
    return {key: weight / sum(weights.values()) for key, weight in weights.items()}


def distance(first, second):
    return sum(abs(first.get(key, 0) - second.get(key, 0)) for key in first | second) / 2


def test_with_no_data_the_chain_returns_the_prior():
    prior = {(pattern, degree): p * (0.7, 0.3)[degree] for pattern, p in PATTERNS.items() for degree in (0, 1)}
    assert distance(sampled(small, 1e12), prior) < 0.03


def test_the_chain_matches_enumeration():
    assert distance(sampled(small, 1.0), enumerated(3.0, 1.5)) < 0.03


def test_widening_and_sharpening_match_enumeration_where_they_do_most_of_the_work(monkeypatch):
    monkeypatch.setattr(jump_moves, "SHARES", (0.02, 0.02, 0.4, 0.4, 0.1, 0.06, 0.0, 0.0))
    assert distance(sampled(functools.partial(small), 1.0), enumerated(3.0, 1.5)) < 0.03


def test_a_swapped_prior_moves_the_answer_as_enumeration_says():
    exact = enumerated(2.5, 0.4)
    assert distance(exact, enumerated(3.0, 1.5)) > 0.15
    assert distance(sampled(with_priors(small, {"level": dist.Normal(2.5, 0.4)}), 1.0, width=0.4), exact) < 0.03


@pytest.mark.parametrize(("length", "count", "repeats"), [(3, 2, False), (4, 3, False), (3, 3, True), (3, 1, True)])
def test_the_prior_on_patterns_sums_to_one(length, count, repeats):
    every = np.array(list(itertools.product(range(count + 1), repeat=length)))
    logs = jax.jit(jax.vmap(lambda after: tied_pattern(after, length, count, repeats=repeats)))(every)
    assert np.exp(logs).sum() == pytest.approx(1, rel=1e-5)
