"""`find_jumps` along one coordinate, on exact solutions."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import saltus
from saltus.inference import condensing, search
from saltus.jumps import demo, find
from saltus.jumps.demo import JUMPS, LEVELS

HEAT = {"equation": "u_t = c*u_xx", "unknown": "c(t)", "progress": False}


@pytest.fixture(scope="module")
def data():
    return demo.cooling_rod()


@pytest.fixture(scope="module")
def fit(data):
    return saltus.find_jumps(data, **HEAT)


def estimates(fit, name="c", part="mean"):
    entry = fit.to_dict()["coefficients"][name]
    return np.array([each[part] for each in (*entry["levels"], *entry.get("jumps", ()))])


def assert_finds(fit, levels, jumps, name="c"):
    truth = np.r_[np.unique(levels), jumps]
    assert estimates(fit, name).shape == truth.shape
    assert np.all(np.abs(estimates(fit, name) - truth) < 4 * estimates(fit, name, "sd"))


def test_intervals_hold_the_truth_and_are_near_the_limit(fit, data):
    assert_finds(fit, LEVELS, JUMPS)
    truth, x, t = np.r_[LEVELS, JUMPS], data["x"].values, data["t"].values
    changes = [
        demo.rod(*np.split(truth + step, [3]))(x, t) - demo.rod(LEVELS, JUMPS)(x, t) for step in 1e-7 * np.eye(5)
    ]
    limit = 0.003 * 1e-7 * np.sqrt(np.diag(np.linalg.inv(np.inner(changes, changes))))
    ratios = estimates(fit, part="sd") / limit[[2, 0, 1, 3, 4]]
    assert np.all((ratios > 0.85) & (ratios < 4))
    assert fit.to_dict()["noise"]["u"]["mean"] == pytest.approx(0.003, rel=0.05)
    assert "3 levels" in repr(fit)


def test_predictions_hold_the_true_field(fit):
    points = pd.DataFrame(np.random.default_rng(1).random((400, 2)), columns=["x", "t"])
    found, truth = fit.predict(points), demo.rod(LEVELS, JUMPS)(points["x"].values, points["t"].values)
    assert np.mean((found["u_low"] < truth) & (truth < found["u_high"])) > 0.8
    assert np.median(found["u_high"] - found["u_low"]) < 0.002
    assert np.median(np.abs(found["c"] / np.array(LEVELS)[np.searchsorted(JUMPS, points["t"])] - 1)) < 0.02
    with pytest.raises(saltus.InputError, match="outside"):
        fit.predict({"x": [0.5], "t": [2.0]})


@pytest.mark.filterwarnings("ignore:Estimated shape")  # with no conditions, a reading in a corner has no stand-in
def test_arviz_reads_the_result(fit, data):
    import arviz

    draws = fit.to_arviz()
    table = arviz.summary(draws, var_names=["c_level", "c_jump"], round_to=6)
    assert (table["r_hat"] < 1.03).all() and (table["ess_bulk"] > 200).all()
    loo = arviz.loo(draws)
    ideal = -len(data) * (0.5 + np.log(0.003 * np.sqrt(2 * np.pi)))
    assert loo.elpd == pytest.approx(ideal, abs=150)


def test_a_saved_fit_predicts_plots_and_checks_as_the_original(fit, data, tmp_path):
    fit.save(tmp_path / "rod.nc")
    loaded = saltus.load(tmp_path / "rod.nc")
    assert repr(loaded) == repr(fit)
    pd.testing.assert_frame_equal(loaded.predict(data[:50]), fit.predict(data[:50]))
    assert "c(t)" in [panel.get_title() for panel in loaded.plot().axes]
    table = loaded.check(2, progress=False)
    assert table.loc["c: structure", "share"] == 1 and table["runs"].eq(2).all()
    assert 0.3 < table["error"].mean() < 2


def test_other_units_and_origins_change_nothing_else_and_compile_nothing(fit, data):
    moved = pd.DataFrame({"x": 1e-3 * data["x"] - 7, "t": 86400 * data["t"] + 1e9, "u": 1e4 * data["u"] + 3e5})
    compiled = []

    def listen(event, seconds, **_):
        compiled.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    other = saltus.find_jumps(moved, **HEAT)
    assert not compiled
    jax.jit(lambda x: x + 1)(1)
    jax.monitoring.unregister_event_duration_listener(listen)
    assert compiled
    factors = np.r_[[1e-6 / 86400] * 3, [86400] * 2]
    back = (estimates(other) - np.r_[0, 0, 0, 1e9, 1e9]) / factors
    assert np.all(np.abs(back - estimates(fit)) < 0.25 * estimates(fit, part="sd"))
    assert estimates(other, part="sd") / factors == pytest.approx(estimates(fit, part="sd"), rel=0.15)


def test_the_same_seed_gives_the_same_result_whatever_the_order_of_rows(fit, data):
    assert saltus.find_jumps(data[::-1], **HEAT).to_dict() == fit.to_dict()


def test_an_interrupted_fit_goes_on_from_its_finished_stages(data, monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("saltus.jumps.resuming.cache_folder", lambda: tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(find, "from_posterior", interrupt)
        saltus.find_jumps(data, **HEAT)
    for owner, stage in (find, "_stage_1"), (find, "read_plateaus"), (search.Search, "_start"):
        monkeypatch.setattr(owner, stage, lambda *_: pytest.fail("A finished stage ran again."))
    resumed = saltus.find_jumps(data, **HEAT)
    assert_finds(resumed, LEVELS, JUMPS)
    assert "pinn" in resumed.tree and not list(tmp_path.rglob("*.nc"))


def test_a_constant_has_no_jump_even_among_spikes():
    data = demo.measure(demo.rod([0.1], []), seed=1)
    data.loc[::50, "u"] += 0.5
    fit = saltus.find_jumps(data, **HEAT)
    assert_finds(fit, [0.1], [])
    assert fit.to_dict()["spikes"] == {"u": 60}


def test_means_of_very_many_readings_say_what_the_readings_do(monkeypatch):
    many = demo.cooling_rod(20_000, noise=0.001)
    many.loc[::1000, "u"] += 1
    plain = saltus.find_jumps(many, **HEAT)
    for name, count in ("MOST", 5000), ("MEANS", 4000), ("FIRST", 2000):
        monkeypatch.setattr(condensing, name, count)
    fit, sds = saltus.find_jumps(many, **HEAT), estimates(plain, part="sd")
    assert 0 < np.max(np.abs(estimates(fit) - estimates(plain)) / sds) < 0.5
    assert estimates(fit, part="sd") == pytest.approx(sds, rel=0.2)
    assert fit.to_dict()["noise"]["u"] == pytest.approx(plain.to_dict()["noise"]["u"], rel=0.01, abs=1e-6)
    assert np.array_equal(fit.readings("u")[2], plain.readings("u")[2]) and fit.to_dict()["spikes"]["u"] >= 20
    assert fit.suggest(50)["width"].iloc[-1] == pytest.approx(plain.suggest(50)["width"].iloc[-1], abs=0.02)


def test_the_mesh_does_not_chase_the_noise_around_a_faint_pulse():
    levels, jumps = [0.227, 0.173, 0.227], [0.669, 0.826]
    fit = saltus.find_jumps(demo.measure(demo.rod(levels, jumps), 1500, 0.005, seed=10_026), **HEAT)
    assert_finds(fit, levels, jumps)
    assert max(fit.to_dict()["cells"]) < 20


def test_no_chain_sticks_on_a_stair_where_precise_readings_have_one_jump():
    for seed in range(2):
        fit = saltus.find_jumps(demo.cooling_rod(20_000, noise=0.001), **HEAT, seed=seed)
        assert fit.group("posterior")["c_jump_count"].mean("draw").max() < 2.1


def test_a_level_that_returns_is_counted_once():
    fit = saltus.find_jumps(demo.measure(demo.rod([0.05, 0.25, 0.05], [0.4, 0.47]), seed=2), **HEAT)
    assert_finds(fit, [0.05, 0.25], [0.4, 0.47])


def test_a_ramp_with_one_step_has_one_jump():
    fit = saltus.find_jumps(demo.measure(demo.rod([0.03, 0.11], [0.45], slope=0.12), seed=3), **HEAT)
    entry, t = fit.to_dict()["coefficients"]["c"], np.linspace(0, 1, 200)
    assert not entry["stepwise"]
    assert [jump["mean"] for jump in entry["jumps"]] == pytest.approx([0.45], abs=0.01)
    band, truth = fit.predict({"x": 0 * t + 0.5, "t": t}, ["c"]), 0.03 + 0.08 * (t > 0.45) + 0.12 * t
    assert np.mean((band["c_low"] <= truth) & (truth <= band["c_high"])) > 0.9


def test_dates_come_back_as_dates(data):
    logged = data.assign(t=pd.Timestamp("2024-03-01") + pd.to_timedelta(100 * data["t"], unit="D"))
    fit = saltus.find_jumps(saltus.read(logged, time_unit="d"), **HEAT)
    first = fit.to_dict()["coefficients"]["c"]["jumps"][0]
    assert abs(pd.Timestamp(first["date"]) - pd.Timestamp("2024-03-31")) < pd.Timedelta(days=1)
    assert fit.predict(logged.nsmallest(1, "t"))["c"].item() == pytest.approx(LEVELS[0] / 100, rel=0.02)


def test_a_swapped_prior_changes_the_answer(fit, data):
    other = saltus.find_jumps(data, **HEAT, priors={"noise": dist.LogNormal(np.log(0.006), 1e-3)})
    assert estimates(other, part="sd") / estimates(fit, part="sd") == pytest.approx(2, rel=0.25)


def test_the_first_two_stages_run_alone(data):
    with pytest.warns(saltus.SaltusWarning, match="describe the network"):
        fit = saltus.find_jumps(data, **HEAT, refine=False)
    curve = fit.predict({"x": [0.5] * 3, "t": [0.15, 0.5, 0.85]}, ["c"])["c"]
    assert curve.tolist() == pytest.approx(LEVELS, rel=0.15) and "3 levels and 2 jumps" in fit.headline()
    with pytest.raises(saltus.InputError, match="refine=True"):
        fit.suggest(1)


def test_a_wrong_equation_is_reported():
    with pytest.warns(saltus.SaltusWarning) as caught:
        saltus.find_jumps(demo.measure(demo.stream([0.5], []), 1500), **HEAT)
    assert any("does not explain u" in str(each.message) for each in caught)


def test_a_stretch_where_the_field_has_died_is_reported():
    with pytest.warns(saltus.SaltusWarning) as caught:
        saltus.find_jumps(demo.measure(demo.rod([1.5], []), 1500), **HEAT)
    assert any("says little about c" in str(each.message) for each in caught)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"equation": "u_t = c*u_xx + q"}, "q"),
        ({"equation": "u_t = c*u_yy"}, "needs a column 'y'"),
        ({"unknown": ["c(t)", "d"]}, "'d' does not appear"),
        ({"unknown": []}, "Name an unknown"),
        ({"conditions": ["u(x=0) = 0", "2*u(x=0) = sin(t)"]}, "contradict"),
        ({"periodic": {"z": (0, 1)}}, "'z' is periodic"),
        ({"priors": {"level": 3}}, "NumPyro distribution"),
        ({"priors": {"height": dist.Normal()}}, "no site 'height'"),
        ({"data": demo.cooling_rod(20)}, "too few readings"),
        ({"data": demo.cooling_rod().assign(u=1.0)}, "constant"),
    ],
)
def test_bad_input_names_its_cause(data, change, message):
    with pytest.raises(saltus.InputError, match=message):
        saltus.find_jumps(**{"data": data, **HEAT, **change})
