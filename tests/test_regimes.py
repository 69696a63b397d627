"""`find_regimes` and its command, as a user meets them. Series here share a length class, and so a compilation."""

import json

import arviz as az
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import signal

import saltus
from saltus.__main__ import main
from saltus.models.hidden import Mixture
from saltus.regimes.draws import Draws
from saltus.regimes.sampling import leaders
from saltus.regimes.starts import pilot

STATES = np.repeat([0, 1, 0, 1], [120, 80, 100, 100])
CHANGES = [120, 200, 300]
NAME = r"$\flow <b>"


def noise(seed, memory=0.0, rows=400):
    return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], np.random.default_rng(seed).normal(size=rows))


def find(*args, **options):
    return saltus.find_regimes(*args, **{"draws": 100, "progress": False, **options})


def assert_covers(estimates, values):
    assert len(estimates) == len(values)
    for estimate, value in zip(estimates, values):
        assert abs(estimate["mean"] - value) < 4 * estimate["sd"]


@pytest.fixture(scope="module")
def fit():
    y = 1e6 + 1e-3 * (5 * STATES + noise(0, memory=0.6))
    y[[30, 250]] += 0.02
    y[60:70] = np.nan
    return find(pd.DataFrame({"day": np.arange(400), NAME: y}), NAME, draws=None)


def test_levels_under_memory_gaps_and_outliers(fit):
    assert fit.k == 2
    assert fit.changes == CHANGES
    assert_covers(fit.to_dict()["levels"], [1e6, 1e6 + 5e-3])
    assert_covers(fit.to_dict()["spreads"], [1e-3, 1e-3])
    assert_covers([fit.table().loc["memory"]], [0.6])
    assert (fit.state_probabilities[np.arange(400), STATES] > 0.9).mean() > 0.98


def test_arviz_reads_the_result(fit):
    draws = fit.to_arviz()
    assert float(az.ess(draws, var_names=["level"])["level"].min()) > 300
    assert float(az.rhat(draws, var_names=["level"])["level"].max()) < 1.05
    assert draws.log_likelihood["y"].shape[2] == 390
    assert fit.counts_to_arviz().posterior["k"].shape[0] == 4


def test_saving_and_showing(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = saltus.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    assert "3 changes, at rows 120, 200, 300" in loaded._repr_html_()
    loaded.plot().savefig(tmp_path / "fit.png")


def test_another_series_compiles_nothing_and_a_seed_repeats(fit, caplog):
    with jax.log_compiles():
        first, second = (find(noise(1, memory=0.8, rows=333)) for _ in range(2))
    assert "Compiling" not in caplog.text
    assert first.k == 1
    assert first.to_dict() == second.to_dict()


def test_regimes_that_differ_only_in_spread_keep_their_labels():
    found = find(noise(2) * np.where(STATES, 4, 1))
    assert_covers(sorted(found.to_dict()["spreads"], key=lambda spread: spread["mean"]), [1, 4])
    assert max(spread["sd"] for spread in found.to_dict()["spreads"]) < 0.4
    np.testing.assert_allclose(found.changes, CHANGES, atol=5)


def test_rounded_readings_are_not_a_regime_for_each_value():
    assert find(np.round(noise(3))).k == 1


def test_a_code_for_a_missing_value_does_not_hide_the_regimes():
    y = 3 * STATES + noise(10)
    y[[0, 77]] = 9.9e37, -9999
    found = find(y)
    assert_covers(found.to_dict()["levels"], [0, 3])
    np.testing.assert_allclose(found.changes, CHANGES, atol=2)


def test_only_a_hopeless_chain_is_restarted():
    # An overfitted chain leads a little, and the chain with one regime trails by far.
    sources = leaders(np.array([-900.0, -450.0, -500.0, -510.0]), np.array([1, 10, 3, 3]), (1000, 1))
    assert sources.tolist() == [2, 1, 2, 3]


def test_a_wandering_series_is_flagged_and_read_coarsely():
    with pytest.warns(saltus.SaltusWarning, match="trends or wanders"):
        assert find(np.cumsum(noise(4))).k <= 3


def test_a_trend_is_not_sliced_into_regimes():
    with pytest.warns(saltus.SaltusWarning, match="straight line"):
        assert find(np.arange(400) + np.cumsum(noise(8))).k == 1


def test_a_wandering_series_keeps_a_lasting_shift_and_drops_passing_ones():
    y = np.cumsum(noise(9)) + 100 * (np.arange(400) >= 250) + 60 * (np.arange(400) % 50 > 46)
    with pytest.warns(saltus.SaltusWarning, match="trends or wanders"):
        np.testing.assert_allclose(find(y).changes, [250], atol=4)


def test_command(tmp_path):
    pd.DataFrame({"depth": np.arange(400), "y": 5 * STATES + noise(5)}).to_csv(path := tmp_path / "y.csv", index=False)
    done = CliRunner().invoke(main, ["regimes", str(path), "--series", "y", "--draws", "50", "--json"])
    assert json.loads(done.stdout)["changes"] == CHANGES
    refused = CliRunner().invoke(main, ["regimes", str(path)])
    assert refused.exit_code == 2
    assert "depth, y" in refused.stderr


def test_mixture_of_two_columns_with_close_narrow_components(tmp_path):
    rng, centres = np.random.default_rng(6), np.array([[0.05, 1.0], [0.25, 3.0], [0.26, 3.0]])
    y = np.repeat(centres, 40, axis=0) + [0.001, 0.1] * rng.normal(size=(120, 2))
    found = find(y, model="mixture", max_k=6)
    for column, levels in zip(found.to_dict()["columns"].values(), centres.T):
        assert_covers(column["levels"], levels)
    assert found.changes == []
    found.plot().savefig(tmp_path / "mixture.png")


def test_stuck_chains_are_seen_to_disagree():
    occupancy = np.array([[9, 0, 0], [5, 4, 0]])[:, None].repeat(50, 1)
    assert Draws({"occupancy": occupancy, "count": (occupancy > 0).sum(2)}, markov=True).disagreement == 1


def test_the_pilot_holds_a_rare_regime():
    y = noise(7, rows=100_000)[:, None]
    y[51_000:51_300] += 3
    assert pilot(y, 4096).reshape(-1, 128).mean(1).max() > 2.5


def unplated(y, scale, *, slots):
    count = numpyro.sample("count", dist.DiscreteUniform(1, slots))
    level = numpyro.sample("level", dist.Normal().expand([slots]))
    weight = numpyro.sample("weight", dist.Gamma(1.0).expand([slots]))
    numpyro.sample("y", Mixture(lambda regime: dist.Normal(level[regime]), weight, count, y.shape), obs=y)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([1.0, 1.0, 1.0], {}, "1 throughout"),
        ([1.0, None, 2.0], {}, "2 readings"),
        ([1.0, "x", 2.0], {}, "'x' in row 2"),
        (np.zeros((3, 3, 3)), {}, "shape"),
        (STATES, {"model": "hmm"}, "no model 'hmm'"),
        (STATES, {"max_k": 0}, "max_k must"),
        (STATES, {"k": 11}, "allows only 10"),
        (STATES, {"priors": {"levels": dist.Normal()}}, "no site 'levels'"),
        (STATES, {"priors": {"level": dist.Poisson(1.0)}}, "'level' is discrete"),
        (STATES, {"model": unplated}, "plate 'regime'"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(saltus.InputError, match=message):
        find(data, **options)
