"""Surveys as a user runs them, on fields whose true maps are known."""

import json

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from click.testing import CliRunner

import saltus
from saltus import InputError, SaltusWarning, Survey
from saltus.__main__ import main
from saltus.inference import gp_fit
from saltus.inference.gp_posterior import Kernel
from saltus.models.gaussian_process import gaussian_process
from saltus.models.priors import with_priors

SITES = np.stack(np.meshgrid(np.linspace(0, 1, 20), np.linspace(0, 1, 25)), axis=-1).reshape(-1, 2)
LEVELS = [-0.4, 0.5]
PUBLISHED = {"rule": "published", "kernel": Kernel(0.2), "noise": 0.05}


def hills(points):
    x, y = points.T
    return np.sin(6 * x + 2 * y) * np.cos(4 * y) + 0.3 * x


TRUTH = hills(SITES)


def noisy(seed=0, sd=0.05):
    rng = np.random.default_rng(seed)
    return lambda points: hills(points) + sd * rng.normal(size=len(points))


def started(count=40, **options):
    survey, points = Survey(SITES, LEVELS, **options), SITES[np.random.default_rng(0).permutation(500)[:count]]
    survey.tell(points, noisy()(points))
    return survey


def worst_miss(labels, levels=LEVELS):
    edges = np.array([-np.inf, *levels, np.inf])
    return np.maximum(edges[labels] - TRUTH, TRUTH - edges[labels + 1]).max()


@pytest.mark.parametrize("options", [{}, {"rule": "straddle"}, {"rule": "ambiguity"}, PUBLISHED])
def test_each_rule_stops_within_its_tolerance(options):
    runs = [Survey(SITES, LEVELS, 0.1, seed=seed, **options).run(noisy(seed), 300) for seed in range(6)]
    assert all(survey.done and not survey.undecided.any() for survey in runs)
    assert sum(worst_miss(survey.labels) > 0.1 for survey in runs) <= 1


def test_chosen_sites_beat_random_ones_and_the_stated_errors_are_honest():
    runs = [Survey(SITES, LEVELS, seed=seed).run(noisy(seed), 70) for seed in range(10)]
    true = np.searchsorted(LEVELS, TRUTH)
    wrong = np.mean([survey.labels != true for survey in runs])
    assert wrong < 0.8 * np.mean(started(70).labels != true)
    assert 0.85 * wrong < np.mean([survey.expected_wrong for survey in runs]) < 1.5 * wrong
    areas = [zip(survey.to_dict()["areas"], np.bincount(true) / 500) for survey in runs]
    assert np.mean([area["low"] <= share <= area["high"] for run in areas for area, share in run]) > 0.8
    assert np.mean([survey.to_dict()["noise"] for survey in runs]) == pytest.approx(0.05, rel=0.2)
    assert runs[0].expected_wrong == pytest.approx(1 - runs[0].probabilities[np.arange(500), runs[0].labels].mean())


def test_units_do_not_matter():
    scale, shift = np.array([1e4, 1e-3]), np.array([5e6, 0])
    survey = Survey(SITES * scale + shift, 980 + 1e-5 * np.array(LEVELS), 1e-6, noise=0)
    survey.run(lambda points: 980 + 1e-5 * hills((points - shift) / scale), 100)
    assert survey.done and worst_miss(survey.labels) <= 0.1


def test_exact_readings_are_never_repeated_and_settle_a_rough_field():
    values, asked = np.random.default_rng(0).normal(size=30), []
    survey = Survey(np.arange(30), [0.0], noise=0)
    while survey.remaining:
        asked += list(sites := survey.ask(4)[:, 0].astype(int))
        survey.tell(sites + 1e-7, values[sites])
    assert sorted(asked) == list(range(30))
    assert survey.done and survey.f1(values) == 1 and survey.expected_wrong == 0
    with pytest.raises(InputError, match="No site is left"):
        survey.ask()


def test_four_dimensions():
    sites = np.random.default_rng(0).random((1500, 4))

    def bowl(points):
        return ((points - 0.4) ** 2).sum(axis=1) + 0.2 * points[:, 0] * points[:, 1]

    assert Survey(sites, [0.25, 0.4, 0.6], noise=0).run(bowl, 60, batch=5).f1(bowl(sites)) > 0.95


@pytest.mark.filterwarnings("ignore:Reading .* sd from what the others predict")
def test_a_flat_start_does_not_hide_a_patch():
    def patch(points):
        return np.maximum(1 - 60 * ((points - [0.62, 0.33]) ** 2).sum(axis=1), 0)

    survey = Survey(SITES, [0.5], 0.2, noise=0)
    survey.tell(SITES[-60:], patch(SITES[-60:]))
    assert not survey.done and "equal" in survey.warnings[0]
    survey.run(patch, 150)
    assert survey.done and survey.labels[patch(SITES) > 0.7].all() and not survey.labels[patch(SITES) < 0.3].any()


def test_a_threshold_that_is_never_crossed_delays_the_stop_and_warns():
    with pytest.warns(SaltusWarning, match="cross 5"):
        survey = Survey(SITES, [5.0], 0.1).run(noisy())
    assert survey.done and survey.count >= 100


def test_no_stop_until_the_noise_is_measured():
    survey, sites = Survey(np.linspace(0, 1, 101), [0.5], 0.3), np.linspace(0, 1, 11)
    survey.tell(sites, np.sin(5 * sites))
    assert not survey.undecided.any() and not survey.done and "noise" in survey.warnings[0]
    assert survey.run(lambda points: np.sin(5 * points), 30).done


@pytest.mark.parametrize("options", [{}, PUBLISHED])
def test_extremes(options):
    survey = Survey(SITES, find="extremes", tolerance=0.08, **options).run(noisy(), 300)
    assert survey.done
    for name, value in [("minimum", TRUTH.min()), ("maximum", TRUTH.max())]:
        found = survey.to_dict()[name]
        assert found["value"]["mean"] == pytest.approx(value, abs=0.08)
        assert hills(np.array(list(found["site"].values()))) == pytest.approx(value, abs=0.08)


def test_thresholds_as_shares_of_the_maximum():
    survey = Survey(SITES, shares=[0.3, 0.7], tolerance=0.1).run(noisy(), 300)
    levels = np.array([0.3, 0.7]) * TRUTH.max()
    assert survey.done and worst_miss(survey.labels, levels) <= 0.1 and survey.f1(TRUTH) > 0.9
    np.testing.assert_allclose(survey.thresholds, levels, atol=0.04)


@pytest.mark.parametrize("rule", ["lookahead", "straddle"])
def test_a_batch_is_spread_out_and_asking_changes_nothing(rule):
    survey = started(20, rule=rule)
    batch = survey.ask(6)
    assert (np.linalg.norm(batch[:, None] - batch, axis=-1) + np.eye(6)).min() > 0.1
    np.testing.assert_array_equal(survey.ask(6), batch)
    survey.exclude(batch)
    assert not set(map(tuple, survey.ask(494))) & set(map(tuple, batch))


def test_cost_and_travel_steer_the_choice():
    assert (started(cost=np.where(SITES[:, 0] > 0.5, 100, 1)).ask(8)[:, 0] <= 0.5).all()
    near, far = (np.linalg.norm(np.diff(started(travel=price).ask(15), axis=0), axis=1).sum() for price in (30, 0))
    assert near < 0.5 * far


def test_each_reading_has_its_own_noise():
    survey = Survey([0.0, 1.0], [0.0], kernel=Kernel(0.1, amplitude=100))
    survey.tell([0.0, 0.0], [1.0, 2.0], noise=[0.1, 0.3])
    assert survey.to_frame().loc[0, ["mean", "sd"]].tolist() == pytest.approx([1.1, 0.009**0.5], rel=1e-3)


@pytest.mark.parametrize("options", [{"travel": 2.0}, {"noise": 0, "shares": [0.9]}, PUBLISHED])
def test_a_saved_survey_goes_on_identically(options, tmp_path):
    survey = Survey(SITES, LEVELS, seed=3, **options).run(hills, 27)
    survey.exclude(survey.ask())
    survey.save(tmp_path / "survey.nc")
    resumed = saltus.load(tmp_path / "survey.nc")
    for each in (survey, resumed):
        for _ in range(6):
            each.tell(points := each.ask(3), hills(points))
    assert resumed.tree.identical(survey.tree)


def test_an_edited_prior_moves_the_answer_and_must_be_given_again_after_loading(tmp_path):
    priors = {"noise": dist.Uniform(0.6, 0.7), "shape": dist.Categorical(np.eye(5)[3])}
    survey = started(priors=priors)
    assert survey.kernel.shape == "matern32" and survey.to_dict()["noise"] > 3 * started().to_dict()["noise"]
    survey.save(tmp_path / "survey.nc")
    resumed = saltus.load(tmp_path / "survey.nc")
    with pytest.raises(InputError, match="set_priors"):
        resumed.tell(SITES[:20], TRUTH[:20])
    resumed.set_priors(priors)
    for each in (survey, resumed):
        each.tell(SITES[:20], TRUTH[:20])
    assert resumed.kernel == survey.kernel


def test_a_model_may_add_priors_but_not_change_the_likelihood():
    def isotropic(*data):
        shared = numpyro.sample("shared", dist.LogNormal(-1.0, 1.0))
        with_priors(gaussian_process, {"length": dist.LogNormal(jnp.log(shared), 0.01)})(*data)

    assert np.divide(*started(model=isotropic).kernel.length) == pytest.approx(1, abs=0.02)
    with pytest.raises(InputError, match="keep the likelihood"):
        Survey(SITES, LEVELS, model=lambda points, *rest: gaussian_process(2 * points, *rest))


def test_a_failed_refit_keeps_the_last_kernel(monkeypatch):
    survey = started()
    kernel = survey.kernel
    with monkeypatch.context() as patch:
        patch.setattr(gp_fit.lapack, "dpotrf", lambda matrix, **_: (matrix, 1))
        with pytest.warns(SaltusWarning, match="could not be refitted"):
            survey.run(noisy(), 30)
    assert survey.kernel == kernel and survey.count == 70 and survey.f1(TRUTH) > 0.93
    assert survey.run(noisy(), 30).kernel != kernel and not survey.warnings


def test_stray_readings_are_pointed_out():
    survey = started(100)
    survey.tell([[0.5, 0.5], [900.0, 0.5]], [4.0, 0.0])
    assert "far outside" in survey.warnings[0] and "Reading 101" in survey.warnings[1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"candidates": [[0, 1], [np.nan, 2]]}, "row 2"),
        ({"candidates": np.zeros(1_000_001)}, "up to 1,000,000"),
        ({"candidates": [["a", "b"]]}, "real numbers"),
        ({"thresholds": []}, "Give thresholds"),
        ({"thresholds": [1, 1]}, "twice"),
        ({"shares": [50]}, "between 0 and 1"),
        ({"tolerance": -1}, "tolerance"),
        ({"cost": [1, 2]}, "cost"),
        ({"rule": "published"}, "given kernel"),
        ({"rule": "best"}, "lookahead"),
        ({"kernel": Kernel(0.0)}, "length"),
        ({"priors": {"lenght": dist.LogNormal()}}, "no site 'lenght'"),
        ({"priors": {"noise": dist.Normal()}}, "positive"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(InputError, match=cause):
        Survey(**{"candidates": SITES, "thresholds": LEVELS} | options)


@pytest.mark.parametrize(
    ("points", "values", "cause"),
    [
        (SITES[:2], [1.0, np.nan], "row 2"),
        (SITES[:2], [1.0], "2 points but 1 values"),
        (np.zeros((1, 3)), [1.0], r"\(n, 2\)"),
        (SITES[[0, 1, 0]], [1.0, 2.0, 3.0], "noise cannot be 0"),
        (np.zeros((10_000, 2)), np.zeros(10_000), "up to 10,000"),
    ],
)
def test_refused_readings_change_nothing(points, values, cause):
    survey = started(noise=0)
    following = survey.ask(2)
    with pytest.raises(InputError, match=cause):
        survey.tell(points, values)
    assert survey.count == 40
    np.testing.assert_array_equal(survey.ask(2), following)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_display_with_awkward_names(axes, tmp_path):
    names = [r"$\nope$ <b>", "a/b", "z"][:axes]
    sites = pd.DataFrame(np.random.default_rng(0).random((200, axes)), columns=names)
    survey = Survey(sites, [0.5], find="maximum", noise=0)
    survey.tell(sites[:8].assign(value=np.linspace(0, 1, 8)))
    survey.ask(2)
    survey.plot().savefig(tmp_path / "survey.png", dpi=30)
    survey.save(tmp_path / "survey.nc")
    assert survey.plot().axes[0].get_xlabel() == names[0]
    assert "&lt;b&gt;" in survey._repr_html_() and repr(saltus.load(tmp_path / "survey.nc")) == repr(survey)


def test_command(tmp_path, monkeypatch):
    def run(*words):
        return CliRunner().invoke(main, ["survey", "read.csv", "--candidates", "sites.csv", *words])

    monkeypatch.chdir(tmp_path)
    options, sites = ["--thresholds", "-0.4,0.5", "--json"], pd.DataFrame(SITES, columns=["=east", "north"])
    sites.assign(note="dry").to_csv("sites.csv", index=False)
    (tmp_path / "read.csv").write_text("=east,north,lead\n")
    first = pd.DataFrame(json.loads(run(*options, "--next", "30").stdout)["next"])
    first.assign(lead=[np.nan, *hills(first.to_numpy())[1:]]).to_csv("read.csv", index=False)

    found = json.loads(run(*options, "--next", "3", "--noise", "0", "--map", "map.csv", "--out", "out.nc").stdout)
    assert found["readings"] == 29 and len(found["next"]) == 3
    resumed, written = saltus.load("out.nc"), pd.read_csv("map.csv")
    assert resumed.ask(3).tolist() == [list(site.values()) for site in found["next"]] and resumed.remaining == 470
    assert written.columns[0] == "'=east" and np.mean(written["label"] == np.searchsorted(LEVELS, TRUTH)) > 0.9
    for words, cause in [(["--thresholds", "low"], "list of numbers"), ([*options, "--map", "read.csv"], "overwrite")]:
        assert (result := run(*words)).exit_code == 2 and cause in result.stderr
