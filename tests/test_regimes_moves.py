"""Each regime move against exact enumeration, with conjugate priors and with others."""

import functools
from typing import NamedTuple

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from regime_oracles import assert_agrees, enumerate_posterior, statistics
from scipy import stats

from saltus.inference.allocation import allocate
from saltus.inference.births import birth_death
from saltus.inference.chains import run_chains
from saltus.inference.gibbs import update
from saltus.inference.kernel import BirthDeath
from saltus.inference.lean import part
from saltus.inference.regimes import RegimeMoves
from saltus.inference.slots import Slots
from saltus.inference.splits import split_merge
from saltus.models.hidden import Chunks, Mixture
from saltus.models.priors import with_priors
from saltus.models.switching import Switching

Y = np.array([-1.6, -1.2, 1.9, 1.3, 0.1])
COUNT = np.array([0.4, 0.3, 0.2, 0.1])
MEMORY = {"mixture": None, "markov": 0.4}
EXACT_PRIORS = {
    "conjugate": {"level": stats.norm(0.5, 2), "precision": stats.gamma(3), "weight": stats.gamma(0.7, scale=0.5)},
    "swapped": {"level": stats.laplace(1, 1), "precision": stats.lognorm(0.8), "weight": stats.lognorm(1.2)},
}
SWAPS = {"level": dist.Laplace(1.0, 1.0), "precision": dist.LogNormal(0.0, 0.8), "weight": dist.LogNormal(0.0, 1.2)}


class Settings(NamedTuple):
    birth_rate: float = 0.0
    informed: float = 0.0
    splits: int = 0
    walks: int = 0
    gibbs: bool = False


def tiny(y, settings, *, memory):
    count = numpyro.sample("count", dist.Categorical(np.r_[0, COUNT]))
    with numpyro.plate("regime", len(COUNT)):
        level = numpyro.sample("level", dist.Normal(0.5, 2.0))
        precision = numpyro.sample("precision", dist.Gamma(3.0, 1.0))

    def reading(regime):
        return dist.Normal(level[regime], precision[regime] ** -0.5)

    if memory is None:
        with numpyro.plate("regime", len(COUNT)):
            rows = Mixture(reading, numpyro.sample("weight", dist.Gamma(0.7, 2.0)), count, y.shape)
    else:
        with numpyro.plate("next", len(COUNT)), numpyro.plate("regime", len(COUNT)):
            rows = Switching(reading, numpyro.sample("weight", dist.Gamma(0.7, 2.0)), count, y.shape, memory=memory)
    numpyro.sample("y", rows, obs=y)


class Switchboard(RegimeMoves):
    """The moves with their settings among the model's arguments, so that one compilation serves every test."""

    def __call__(self, key, point, target):
        on, keys, z = target.args[1], jax.random.split(key, 4), point.z
        chunks = Chunks.of(target.args[0])
        z = part(lambda: birth_death(keys[0], z, target, chunks, birth_rate=on.birth_rate, informed=on.informed))
        z = part(lambda: split_merge(keys[1], z, target, chunks, tries=on.splits))
        drawn = part(lambda: allocate(keys[2], Slots(target, z).hidden, chunks))
        return point._replace(z=part(lambda: update(keys[3], z, target, chunks, drawn, walks=on.walks, fits=on.gibbs)))


@functools.cache
def kernel(family, priors):
    model = functools.partial(tiny, memory=MEMORY[family])
    return BirthDeath(with_priors(model, SWAPS if priors == "swapped" else None), Switchboard())


@functools.cache
def exact(family, priors):
    return enumerate_posterior(Y, count=COUNT, memory=MEMORY[family], **EXACT_PRIORS[priors])


def run(family, priors, settings, y=Y, thin=1):
    starts = [{"count": np.array(3)}]
    draws = run_chains(
        kernel(family, priors), (y, settings), starts, np.random.default_rng(0), draws=8000, thin=thin, effort=0
    )
    return {name: value[0, 200:] for name, value in draws.items()}


def sums(draws):
    """`statistics`, summed over the live regimes."""
    return (statistics(draws["level"], draws["precision"]) * (np.arange(len(COUNT)) < draws["count"][:, None])).sum(2).T


def counts(draws):
    return draws["count"][:, None] == np.arange(1, len(COUNT) + 1)


every_model = pytest.mark.parametrize(("family", "priors"), [(f, p) for f in MEMORY for p in EXACT_PRIORS])


@every_model
@pytest.mark.parametrize("informed", [0.0, 0.9])
def test_birth_death_alone(family, priors, informed):
    draws = run(family, priors, Settings(birth_rate=3.0, informed=informed), thin=2)
    shares, means = exact(family, priors)
    assert_agrees(draws["dwell"][:, 1:], shares, precision=0.015)
    assert_agrees(counts(draws), shares, precision=0.015)
    assert_agrees(sums(draws), shares @ means, precision=0.06)


@every_model
def test_split_merge_as_the_only_move_between_counts(family, priors):
    draws = run(family, priors, Settings(splits=12, gibbs=True))
    shares, means = exact(family, priors)
    assert_agrees(counts(draws), shares, precision=0.015)
    assert_agrees(sums(draws), shares @ means, precision=0.06)


@every_model
@pytest.mark.parametrize("settings", [Settings(gibbs=True), Settings(walks=12)], ids=["gibbs", "walks"])
def test_updates_alone(family, priors, settings):
    assert_agrees(sums(run(family, priors, settings)), exact(family, priors)[1][2], precision=0.15)


@pytest.mark.parametrize("family", MEMORY)
def test_whole_sweeps_that_reuse_the_rows_regimes(family):
    moves = RegimeMoves(birth_rate=3.0, rows=1, fresh_rows=1)
    whole = BirthDeath(kernel(family, "conjugate").model, moves)
    draws = run_chains(whole, (Y, None), [{"count": np.array(3)}], np.random.default_rng(0), draws=8000, thin=6)
    draws, (shares, means) = {name: value[0, 200:] for name, value in draws.items()}, exact(family, "conjugate")
    assert np.isfinite(draws["sums"]).all()
    assert_agrees(counts(draws), shares, precision=0.015)
    assert_agrees(sums(draws), shares @ means, precision=0.06)


@pytest.mark.parametrize("family", MEMORY)
def test_conjugate_steps_are_never_refused(family):
    draws = run(family, "conjugate", Settings(gibbs=True))
    for name in ("level", "precision", "weight"):
        assert np.all(np.diff(draws[name][:, 1], axis=0)[..., :1] != 0)


@every_model
def test_no_data_gives_the_prior(family, priors):
    draws = run(family, priors, Settings(1.0, 0.5, 2, 2, True), y=Y * np.nan)
    assert_agrees(draws["dwell"][:, 1:], COUNT, precision=0.015)
    for name, prior in EXACT_PRIORS[priors].items():
        first = draws[name].reshape(len(draws[name]), -1)[:, :1]
        assert_agrees(prior.cdf(first) < [0.1, 0.5, 0.9], np.array([0.1, 0.5, 0.9]), precision=0.02)


@pytest.mark.parametrize("family", MEMORY)
def test_the_swap_moves_the_exact_answer_further_than_these_tests_allow(family):
    assert np.abs(exact(family, "conjugate")[0] - exact(family, "swapped")[0]).max() > 0.1
