"""`find_jumps` in layers, in regions and with several unknowns, and where it says to measure next."""

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import RegularGridInterpolator

import saltus
from saltus.equations.gauges import gauges
from saltus.equations.problem import parse
from saltus.jumps import demo

DARCY = "(k*u_x)_x + (k*u_y)_y = -4"


def assert_levels(fit, name, levels):
    found = fit.to_dict()["coefficients"][name]["levels"]
    assert len(found) == len(levels)
    for estimate, level in zip(found, levels):
        assert abs(estimate["mean"] - level) < 4 * estimate["sd"] < 0.1 * np.abs(levels).max()


def share_mapped(fit, name, data, truth):
    levels = np.unique(truth)
    return np.mean(levels[np.abs(fit.predict(data, [name])[[name]].values - levels).argmin(1)] == truth)


def test_a_flow_that_stops_and_reverses_beside_an_unknown_constant():
    data = demo.measure(demo.stream([0.6, 0.0, -0.4], [0.3, 0.6]), 2000, 0.01)
    fit = saltus.find_jumps(data, "u_t + v*u_x = d*u_xx", ["v(t)", "d"], progress=False)
    assert_levels(fit, "v", [-0.4, 0.0, 0.6])
    assert_levels(fit, "d", [0.01])


def test_suggested_readings_narrow_a_wall_more_than_twice_as_many_random_ones():
    field, problem = demo.wall([0.4, 1.2], [0.4]), {"equation": "u_t = (k*u_x)_x", "unknown": "k(x)", "progress": False}
    data = demo.measure(field, 400, 0.01)
    fit = saltus.find_jumps(data, **problem)
    assert_levels(fit, "k", [0.4, 1.2])
    chosen = fit.suggest(200)
    chosen["u"] = field(chosen["x"].values, chosen["t"].values) + 0.01 * np.random.default_rng(1).normal(size=200)
    widths = []
    for more in chosen, demo.measure(field, 400, 0.01, seed=1):
        ratios = saltus.find_jumps(pd.concat([data, more]), **problem).table()["sd"] / fit.table()["sd"]
        widths.append(np.sqrt(np.mean(ratios[:3] ** 2)))
    assert widths[0] < widths[1]
    assert widths[0] == pytest.approx(chosen["width"].iloc[-1], rel=0.2)

    sensors = fit.suggest(2, {"x": [0.01, 0.4, 0.99]})
    assert list(sensors) == ["x", "width"] and 0.99 not in sensors["x"].tolist()
    assert fit.plot_suggestions(3, along="t").axes[0].get_xlabel() == "x"


def test_a_ring_whose_core_shares_the_outer_level():
    data = demo.measure(demo.rings([1.0, 0.3, 1.0], [0.16, 0.33]), 5000, 0.002, coords="xy")
    fit = saltus.find_jumps(data, DARCY, "k(x,y)", progress=False)
    assert_levels(fit, "k", [0.3, 1.0])
    radius = np.hypot(data["x"] - 0.45, data["y"] - 0.55)
    assert share_mapped(fit, "k", data, np.where((radius > 0.16) & (radius < 0.33), 0.3, 1.0)) > 0.98
    (ring,) = (region for region in fit.to_dict()["coefficients"]["k"]["regions"] if region["level"] == 0)
    assert ring["area"]["mean"] == pytest.approx(np.pi * (0.33**2 - 0.16**2), rel=0.04)
    nodes = fit.interfaces("k")
    assert np.abs(np.hypot(nodes["x"] - 0.45, nodes["y"] - 0.55).values[:, None] - [0.16, 0.33]).min(1).mean() < 0.006
    assert "k, posterior median" in [panel.get_title() for panel in fit.plot().axes]


def test_a_smooth_hill_is_not_cut_into_regions():
    radii = np.linspace(0.004, 0.8, 200)
    levels = 1 + 1.5 * np.exp(-((np.append(radii - 0.002, 0.8) / 0.25) ** 2))
    data = demo.measure(demo.rings(levels, radii), 3000, 0.002, coords="xy")
    fit = saltus.find_jumps(data, DARCY, "k(x,y)", progress=False)
    assert not fit.to_dict()["coefficients"]["k"]["stepwise"]
    truth = levels[np.searchsorted(radii, np.hypot(data["x"] - 0.45, data["y"] - 0.55))]
    assert np.median(np.abs(fit.predict(data, ["k"])["k"] / truth - 1)) < 0.05


def test_a_slanted_layer():
    def depth(x, y):
        return 0.6 * x + 0.8 * y

    def field(x, y):
        inside = np.clip(depth(x, y), 0.55, 0.85)
        return -2 * ((depth(x, y) + 0.2) ** 2 + (1 / 2.5 - 1) * (inside + 0.2) ** 2) + 0.8 * x - 0.6 * y

    data = demo.measure(field, 4000, 0.004, coords="xy")
    fit = saltus.find_jumps(data, DARCY, "k(x,y)", progress=False)
    assert_levels(fit, "k", [1.0, 2.5])
    assert share_mapped(fit, "k", data, np.where(np.abs(depth(data["x"], data["y"]) - 0.7) < 0.15, 2.5, 1.0)) > 0.98


def test_a_moving_front():
    x, t = np.linspace(0, 1, 201), np.linspace(0, 1, 4001)
    rows = [1.5 + np.cos(np.pi * x) * 0.3]
    for now in t[:-1]:
        u, rate = np.pad(rows[-1], 1, "reflect"), np.clip(0.5 + (0.25 + 0.5 * now - x) * 200, 0, 1) * 1.5 + 0.5
        rows.append(rows[-1] + (0.02 * np.diff(u, 2) * 200**2 - rate * rows[-1]) / 4000)
    solution = RegularGridInterpolator((t, x), np.array(rows))
    data = demo.measure(lambda x, t: solution((t, x)), 4000, 0.003)
    fit = saltus.find_jumps(data, "u_t = 0.02*u_xx - r*u", "r(x,t)", progress=False)
    assert_levels(fit, "r", [0.5, 2.0])
    assert share_mapped(fit, "r", data, np.where(data["x"] < 0.25 + 0.5 * data["t"], 2.0, 0.5)) > 0.98


def test_where_only_a_ratio_is_determined_the_levels_are_wide():
    x = np.linspace(0, 1, 300)
    u = np.interp(x, [0, 0.6, 1], [0, 0.6, 0.7]) + 0.003 * np.random.default_rng(0).normal(size=300)
    with pytest.warns(saltus.SaltusWarning, match="only ratios"):
        fit = saltus.find_jumps({"x": x, "u": u}, "(k*u_x)_x = 0", "k(x)", progress=False)
    ratio, table = fit.to_dict()["ratios"]["k level 2 / k level 1"], fit.table()
    assert abs(ratio["mean"] - 4) < 4 * ratio["sd"] < 0.4
    assert table.loc["k level 1", "high"] > 50 * table.loc["k level 1", "low"]
    assert table.loc["k jump 1 at x", "mean"] == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize(
    ("equation", "conditions", "expected"),
    [
        ("a*u_t = (b*u_x)_x", [], {"b": {"a": 1, "b": 1}}),
        ("u_t = a*b**2*u_xx", [], {"b": {"a": -2, "b": 1}}),
        ("a*u_t = b*u_xx + 1e-12", [], {}),
        ("a*u_t = b*u_xx*exp(a)", [], {}),
        ("a*u_t = b*u_xx", ["a*u_x(x=0) = 1"], {}),
    ],
)
def test_free_sizes_are_found_from_the_text(equation, conditions, expected):
    assert gauges(parse(equation, columns=["x", "t", "u"], unknowns=["a", "b(x)"], conditions=conditions)) == expected
