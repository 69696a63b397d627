"""Discovery as a user meets it, on exact solutions and SciPy's."""

import arviz as az
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import systems
from discovery_data import BURGERS, PREDATORS, assert_finds, burgers, grid, heat, noisy, path, predators

import saltus
from saltus import InputError, SaltusWarning

TIMES = np.linspace(0, 20, 80)


@pytest.fixture(scope="module")
def fronts():
    table = grid(x=np.linspace(-4, 6, 128), t=np.linspace(0, 4, 64))
    return noisy(table.assign(u=burgers(table.x, table.t)), 0.1, "u")


@pytest.fixture(scope="module")
def cycle():
    return saltus.discover(noisy(predators(TIMES), 0.05, "pq"))


def test_a_pde_and_its_solutions(fronts):
    fit = saltus.discover(fronts)
    assert_finds(fit, BURGERS, 0.1)
    simulation = fit.simulate(3)
    mean = simulation.band()["u"].sel(part="mean")
    assert simulation.blown_up == 0 and float(np.sqrt(((mean - burgers(mean.x, mean.t)) ** 2).mean())) < 0.03
    simulation.plot().draw_without_rendering()


@pytest.mark.parametrize("layout", ["gaps", "scattered"])
def test_readings_off_a_full_grid(fronts, layout):
    x, t = np.random.default_rng(1).uniform([-4, 0], [6, 4], (6000, 2)).T
    scattered = noisy(pd.DataFrame({"x": x, "t": t, "u": burgers(x, t)}), 0.05, "u")
    assert_finds(
        saltus.discover(fronts.sample(frac=0.8, random_state=0) if layout == "gaps" else scattered), BURGERS, 0.1
    )


@pytest.mark.parametrize("unit", [1.0, 1e-9])
def test_a_fourth_derivative_under_much_noise_in_any_units(unit):
    fit = saltus.discover(unit * systems.noisy(systems.chaos()[0], 0.3, seed=0))
    assert_finds(fit, {"u_t": {"u*u_x": -1 / unit, "u_xx": -1.0, "u_xxxx": -1.0}}, 0.05)


def test_two_space_dimensions():
    table = grid(x=np.linspace(0, 3, 30), y=np.linspace(0, 3, 30), t=np.linspace(0, 1, 24))
    modes = (1, 2), (3, 1), (2, 3), (4, 2), (1, 4)
    x, y, t = table.to_numpy().T
    u = sum(np.sin(a * (x - 0.5 * t) + b) * np.cos(b * y + a) * np.exp(-0.1 * (a * a + b * b) * t) for a, b in modes)
    fit = saltus.discover(noisy(table.assign(u=u), 0.02, "u"), max_order=2)
    assert_finds(fit, {"u_t": {"u_x": -0.5, "u_xx": 0.1, "u_yy": 0.1}}, 0.05)


def test_a_system_with_its_front_and_draws(cycle):
    assert_finds(cycle, PREDATORS, 0.05)
    assert cycle.inclusion["p_t", "p*q"] > 0.99 and cycle.front["misfit"].is_monotonic_decreasing
    assert float(az.rhat(cycle.to_arviz().posterior.sel(term="q_t: q")["coefficient"].to_numpy())) < 1.05
    cycle.plot().draw_without_rendering()


def test_the_network_keeps_the_joint_posterior(cycle):
    network = cycle.network
    assert any({"p_t", "p_t: p", "p_t: p*q"} <= set(group) for group in network.groups())
    firsts = [system[0].removeprefix("p_t = ").replace("- ", "-").split() for system in network.sample(2000)]
    pairs = np.array(
        [sorted(float(term.split("*")[0]) for term in own if term != "+") for own in firsts if len(own) < 4]
    )
    draws = cycle.posterior["coefficient"].sel(term=["p_t: p*q", "p_t: p"]).to_numpy().reshape(-1, 2)
    assert np.cov(pairs.T) == pytest.approx(np.cov(draws.T), rel=0.35)
    assert all(system[0].startswith("p*q = ") for system in network.sample(5, left="p_t: p*q"))
    network.plot().draw_without_rendering()


def test_the_band_follows_the_true_path():
    """One band's errors move together, so its coverage is judged over several noise draws."""
    held = []
    for seed in range(5):
        low, high = saltus.discover(noisy(predators(TIMES), 0.05, "pq", seed)).simulate(30).band()["p"][1:]
        truth = predators(low.t.to_numpy())["p"].to_numpy()
        held.append((low.to_numpy() <= truth) & (truth <= high.to_numpy()))
        assert float((high - low).mean()) < 0.5 * truth.std()
    assert np.mean(held) > 0.85


def test_short_uneven_records_of_very_different_sizes():
    rng = np.random.default_rng(0)
    runs = [predators(np.sort(rng.uniform(0, 4, 12)), *rng.uniform(0.5, 5, 2)).assign(run=run) for run in range(8)]
    table = noisy(pd.concat(runs), 0.01, "pq")
    truth = {"p_t": {"p": 1.0, "p*q": -0.5e4}, "q_t": {"q": -0.8, "p*q": 0.3e-6}}
    assert_finds(saltus.discover(table.assign(p=1e6 * table.p, q=1e-4 * table.q), max_order=1), truth, 0.05)


def test_a_second_order_law_with_a_fitted_frequency():
    swing = path(lambda t, y: [y[1], -4 * y[0] - 0.3 * y[1] + np.sin(1.3 * t)], np.linspace(0, 25, 300), u=1.0, v=0.0)
    (found,) = saltus.discover(noisy(swing[["t", "u"]], 0.02, "u")).to_dict()["equations"]
    (forcing,) = found["right"].keys() - {"u", "u_t"}
    assert found["left"] == "u_tt" and float(forcing.removeprefix("sin(").split("*")[0]) == pytest.approx(1.3, rel=0.01)
    assert [found["right"][term]["mean"] for term in ("u", "u_t")] == pytest.approx([-4, -0.3], rel=0.05)


def test_an_implicit_law():
    decay = path(lambda _, y: -2 * y / (1 + y), np.linspace(0, 8, 150), s=8.0)
    assert_finds(saltus.discover(noisy(decay, 0.001, "s"), max_order=1), {"s_t": {"s": -2.0, "s*s_t": -1.0}}, 0.1)


def test_a_swapped_prior_moves_the_answer():
    decay = noisy(path(lambda _, y: -y / 2, np.linspace(0, 6, 40), u=1.0), 0.02, "u")
    assert_finds(saltus.discover(decay, max_order=1), {"u_t": {"u": -0.5}}, 0.05)
    fit = saltus.discover(decay, max_order=1, priors={"count": dist.Categorical(logits=-30.0 * (np.arange(25) != 2))})
    assert (np.count_nonzero(fit.posterior["coefficient"], axis=-1) == 2).mean() > 0.95


@pytest.mark.parametrize("axes", [{"t": np.arange(200.0)}, {"x": np.arange(40.0), "t": np.arange(40.0)}])
def test_noise_has_no_equation(axes):
    table = grid(**axes)
    with pytest.warns(SaltusWarning, match="No equation found"):
        assert not saltus.discover(table.assign(u=np.random.default_rng(0).normal(size=len(table)))).equations


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (5, {}, "Too little data"),
        (80, {"tokens": "open('f')"}, "open|no meaning"),
        (80, {"max_order": 40}, "highest order"),
        (80, {"switching": "x"}, "no column 'x'"),
    ],
)
def test_bad_input(rows, options, cause):
    with pytest.raises(InputError, match=cause):
        saltus.discover(predators(TIMES[:rows]), **options)


def test_a_term_that_is_present_in_one_regime_only():
    table = grid(x=np.linspace(0, 2, 60), t=np.linspace(0, 1, 60))
    u = heat(table.x - 0.5 * np.maximum(table.t - 0.4, 0), 0.03 * table.t)
    found = saltus.discover(noisy(table.assign(u=u), 0.01, "u"), switching="t").to_dict()["coefficients"]
    means = {term: [own["mean"] for own in entry["levels"] + entry["jumps"]] for term, entry in found.items()}
    assert means == {"u_x": pytest.approx([-0.5, 0, 0.4], abs=0.01), "u_xx": pytest.approx([0.03], rel=0.02)}
