"""The regime distributions against sums over every path, and the whole sweep against the joint distribution."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from regime_oracles import assert_agrees, enumerate_paths
from scipy import stats

from saltus.inference.chains import run_chains
from saltus.inference.kernel import BirthDeath
from saltus.inference.random import SPLITMIX, gamma
from saltus.inference.regimes import RegimeMoves
from saltus.inference.slots import Slots
from saltus.inference.target import Target
from saltus.models import hidden
from saltus.models.hidden import Chunks, Mixture
from saltus.models.markov import markov_switching
from saltus.models.priors import with_priors
from saltus.models.scale import Scale
from saltus.models.switching import Switching

Y = np.array([[0.1, 1.0], [0.4, np.nan], [2.2, -0.5], [np.nan, np.nan], [9.0, 0.2], [1.8, -1.1], [np.nan, np.nan]])
LEVEL = np.array([[0.0, 1.0], [2.0, -1.0], [1.0, 0.0], [50.0, 50.0]])
SPREAD = np.array([[0.5, 1.0], [0.8, 0.4], [2.0, 1.5], [1.0, 1.0]])
ODDS = np.random.default_rng(0).gamma(1.0, 0.4, (4, 4))
MEMORY, SHARE, COUNT, ROWS = np.array([0.6, -0.3]), 0.05, 3, 6


def listed(markov):
    """Every path and set of outliers, and their joint densities with the readings."""

    @functools.cache
    def density(row, regime, carried, stray):
        if stray:
            return SHARE * np.nanprod(stats.cauchy.pdf(Y[row], 0, 3))
        memory = np.where(np.isnan(Y[row - 1]), 0, MEMORY) * (carried and markov)
        mean = LEVEL[regime] + memory * np.nan_to_num(Y[row - 1] - LEVEL[regime])
        return (1 - SHARE) * np.nanprod(stats.norm.pdf(Y[row], mean, SPREAD[regime] * np.sqrt(1 - memory**2)))

    odds = np.where(np.eye(COUNT), 1, ODDS[:COUNT, :COUNT]) if markov else np.tile(ODDS[0, :COUNT], (COUNT, 1))
    transition = odds / odds.sum(1, keepdims=True)
    return enumerate_paths(np.full(COUNT, 1 / COUNT) if markov else transition[0], transition, density, ROWS)


@pytest.mark.parametrize("markov", [False, True], ids=["mixture", "markov"])
def test_sums_over_paths_with_columns_gaps_outliers_and_memory(markov, monkeypatch):
    monkeypatch.setattr(hidden, "CHUNK", 4)

    @jax.jit
    def ours(y, keys):
        family = functools.partial(Switching, memory=MEMORY) if markov else Mixture
        series = family(
            lambda regime: dist.Normal(jnp.asarray(LEVEL)[regime], jnp.asarray(SPREAD)[regime]),
            ODDS if markov else ODDS[0],
            COUNT,
            y.shape,
            outliers=(SHARE, dist.Cauchy(0.0, 3.0)),
        )
        paths = jax.lax.map(lambda key: series.sample_states(key, Chunks.of(y)).ravel(), keys)
        return series.log_total(Chunks.of(y)), *series.smooth(y), paths

    with jax.enable_x64(True):
        total, chances, by_row, paths = jax.device_get(
            ours(Y, jax.random.split(jax.random.key(0, impl=SPLITMIX), 8000))
        )
    every, strays, weights = listed(markov)
    assert total == pytest.approx(np.log(weights.sum()), abs=1e-9)
    assert by_row.sum() == pytest.approx(total, abs=1e-9)
    weights /= weights.sum()
    np.testing.assert_allclose(chances[:ROWS], np.tensordot(weights, every[..., None] == np.arange(4), 1), atol=1e-6)
    kinds, paths = np.divmod(paths[:, :ROWS], len(LEVEL))
    for drawn, exact in [(paths == 1, every == 1), (np.diff(paths) == 0, np.diff(every) == 0), (kinds == 2, strays)]:
        assert stats.binom.sf(drawn.sum(0) - 1, len(drawn), np.minimum(weights @ exact, 1)).min() > 1e-4
        assert stats.binom.cdf(drawn.sum(0), len(drawn), np.minimum(weights @ exact, 1)).min() > 1e-4


def test_gamma_draws_from_splitmix_have_the_right_distribution():
    shapes = np.array([0.05, 0.5, 1.0, 7.0, 1e5])
    with jax.enable_x64(True):
        draw = jax.jit(
            lambda key: jax.lax.map(lambda key: gamma(key, jnp.r_[shapes, 0]), jax.random.split(key, 20_000))
        )
        draws = np.asarray(draw(jax.random.key(0, impl=SPLITMIX)))
    uniform = stats.gamma.cdf(draws[:, :-1], shapes)
    assert stats.kstest(uniform, "uniform").pvalue.min() > 1e-3
    assert np.abs(np.corrcoef(np.c_[uniform[1:], uniform[:-1]].T) - np.eye(10)).max() < 0.03
    assert not draws[:, -1].any()


class Geweke(RegimeMoves):
    """Draws fresh readings from the model before each sweep, so that right moves leave the prior invariant."""

    def start(self, given, target):
        point = super().start(given, target)
        return point._replace(z={**point.z, "readings": jnp.zeros(target.args[0].shape)})

    def __call__(self, key, point, target):
        data_key, key = jax.random.split(key)
        y = Slots(target, point.z).hidden.sample(data_key)
        moved = super().__call__(key, point, Target(target.model, (y, *target.args[1:]), {}, target.counts))
        return moved._replace(z={**moved.z, "readings": y})


def test_geweke_joint_distribution_of_the_markov_model():
    # The default priors on these sites are too wide for a short chain to cover.
    swaps = {"noise": dist.Gamma(4.0, 4.0), "outliers": dist.Beta(2.0, 8.0), "stickiness": dist.LogNormal(0.0, 0.5)}
    scale = Scale(*np.array([0.0, 2.0, 0.0, 1.0, 0.1, 1.0, 0.0])[:, None] * np.ones(2))
    kernel = BirthDeath(with_priors(functools.partial(markov_switching, slots=4), swaps), Geweke())
    draws = run_chains(kernel, (np.zeros((5, 2)), scale), [{}], np.random.default_rng(0), draws=8000, thin=1, effort=0)
    z = {name: value[0, 200:] for name, value in draws.items()}

    poisson = stats.poisson(1).pmf([1, 2, 3, 4])
    assert_agrees(z["dwell"][:, 1:], poisson / poisson.sum(), precision=0.02)
    uniform = [
        stats.gamma(4, scale=0.25).cdf(z["noise"][:, 1]),
        stats.beta(2, 8).cdf(z["outliers"]),
        stats.lognorm(0.5).cdf(z["stickiness"]),
        (z["memory"][:, 0] + 1) / 2,
        stats.norm.cdf(z["level"][:, 0, 1]),
        stats.gamma(2).cdf(z["precision"][:, 0, 0] * z["noise"][:, 0]),
        stats.gamma(0.5).cdf(z["weight"][z["count"] > 1, 0, 1] * z["stickiness"][z["count"] > 1]),
    ]
    for values in uniform:
        assert_agrees(values[:, None] < [0.15, 0.5, 0.85], np.array([0.15, 0.5, 0.85]), precision=0.03)
