"""The solver against exact solutions and independent integrators."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

import saltus
from saltus.__main__ import main
from saltus.equations.problem import parse
from saltus.equations.solver import solve_problem
from saltus.equations.splines import Axis

PI = np.pi
BRATU = brentq(lambda a: a - np.sqrt(2) * np.cosh(a / 4), 0, 3)
WALLS = ["u(x=0) = 0", "u(x=1) = 0"]
SQUARE = {"x": (0, 1), "t": (0, 1)}
EXACT = {
    "stiff": ("u_t = -1e6*(u - cos(t)) - sin(t)", ["u(t=0) = 1"], {"t": (0, 9)}, [], lambda t: np.cos(t)),
    "oscillator": ("u_tt = -4*u", ["u(t=0) = 0", "u_t(t=0) = 2"], {"t": (0, 20)}, [], lambda t: np.sin(2 * t)),
    "implicit": ("u_t + u_t^3 = u + exp(3*t)", ["u(t=0) = 1"], {"t": (0, 2)}, [], lambda t: np.exp(t)),
    "constraint": (["u_t = -v", "v^3 + v = u^3 + u"], ["u(t=0) = 2"], {"t": (0, 3)}, [], lambda t: 2 * np.exp(-t)),
    "backward": ("u_t = u", ["u(t=2) = 1"], {"t": (0, 2)}, [], lambda t: np.exp(t - 2)),
    "bratu": (
        "u_xx + exp(u) = 0",
        WALLS,
        {"x": (0, 1)},
        [],
        lambda x: -2 * np.log(np.cosh((x - 0.5) * BRATU / 2) / np.cosh(BRATU / 4)),
    ),
    "layer": ("0.01*u_xx = u_x", ["u(x=0) = 0", "u(x=1) = 1"], {"x": (0, 1)}, [], lambda x: np.exp(100 * (x - 1))),
    "laplace": (
        "u_xx + u_yy = 0",
        ["u(x=0) = cos(y)", "u_x(x=1) - u(x=1) = 0", "u_y(y=0) = 0", "u(y=2) = exp(x)*cos(2)"],
        {"x": (0, 1), "y": (0, 2)},
        [],
        lambda x, y: np.exp(x) * np.cos(y),
    ),
    "insulated": (
        "u_t = 0.1*u_xx",
        ["u_x(x=0) = 0", "u_x(x=1) = 0", "u(t=0) = cos(pi*x)"],
        SQUARE,
        [],
        lambda x, t: np.cos(PI * x) * np.exp(-0.1 * PI**2 * t),
    ),
    "from rest": (
        "u_t = u_xx + (1 + pi^2*t)*sin(pi*x)",
        [*WALLS, "u(t=0) = 0"],
        SQUARE,
        [],
        lambda x, t: t * np.sin(PI * x),
    ),
    "beam": (
        "u_tt + 0.1*u_xxxx = 0",
        [*WALLS, "u_xx(x=0) = 0", "u_xx(x=1) = 0", "u(t=0) = sin(pi*x)", "u_t(t=0) = 0"],
        SQUARE,
        [],
        lambda x, t: np.sin(PI * x) * np.cos(0.1**0.5 * PI**2 * t),
    ),
    "soliton": (
        "u_t + 6*u*u_x + u_xxx = 0",
        ["u(t=0) = 0.5/cosh(x/2)^2"],
        {"x": (-20, 24), "t": (0, 4)},
        ["x"],
        lambda x, t: 0.5 / np.cosh((x - t) / 2) ** 2,
    ),
    "mixed derivative": (
        "u_t - u_xxt + u_x = 0",
        ["u(t=0) = sin(x)"],
        {"x": (0, 2 * PI), "t": (0, 3)},
        ["x"],
        lambda x, t: np.sin(x - t / 2),
    ),
    "transport": (
        "u_t + u_x = 0",
        ["u(t=0) = sin(3*x)", "u(x=0) = -sin(3*t)"],
        SQUARE,
        [],
        lambda x, t: np.sin(3 * (x - t)),
    ),
    "plate": (
        "u_t = u_xx + u_yy",
        [*WALLS, "u(t=0) = sin(pi*x)*cos(y)"],
        {"x": (0, 1), "y": (0, 2 * PI), "t": (0, 0.1)},
        ["y"],
        lambda x, y, t: np.sin(PI * x) * np.cos(y) * np.exp(-(PI**2 + 1) * t),
    ),
}


def scatter(domain, count=400):
    rng = np.random.default_rng(1)
    return {name: rng.uniform(*ends, count) for name, ends in domain.items()}


@pytest.mark.parametrize("name", EXACT)
def test_exact_solutions_are_met(name):
    equation, conditions, domain, periodic, exact = EXACT[name]
    points = scatter(domain)
    found = saltus.solve(equation, conditions=conditions, domain=domain, periodic=periodic).at(points)["u"]
    assert np.linalg.norm(found - exact(**points)) < 1e-5 * np.linalg.norm(exact(**points))


def test_stiff_kinetics_match_scipy_in_every_field():
    equations = ["a_t = -0.04*a + 1e4*b*c", "b_t = 0.04*a - 1e4*b*c - 3e7*b^2", "c_t = 3e7*b^2"]
    solution = saltus.solve(equations, conditions=["a(t=0) = 1", "b(t=0) = 0", "c(t=0) = 0"], domain={"t": (0, 1e4)})

    def rates(_, y):
        return [-0.04 * y[0] + 1e4 * y[1] * y[2], 0.04 * y[0] - 1e4 * y[1] * y[2] - 3e7 * y[1] ** 2, 3e7 * y[1] ** 2]

    t = np.geomspace(0.01, 9999, 9)
    expected = solve_ivp(rates, (0, 1e4), [1, 0, 0], "Radau", t, rtol=1e-9, atol=1e-14).y
    np.testing.assert_allclose(solution.at({"t": t})[["a", "b", "c"]].T, expected, rtol=1e-5)


def test_a_shock_and_a_fan_move_at_their_speeds():
    box = "u(t=0) = (sign(x) - sign(x - 1))/2"
    with pytest.warns(saltus.SaltusWarning, match="shock"):
        solution = saltus.solve("u_t + (u^2/2)_x = 0", conditions=box, domain={"x": (-1, 3), "t": (0, 1)})
    x = np.linspace(-1, 3, 2000)
    found = solution.at({"x": x, "t": np.ones_like(x)})["u"]
    assert np.abs(found - np.clip(x, 0, 1) * (x < 1.5)).mean() < 2e-3
    assert -1e-3 < found.min() < found.max() < 1.005


def test_a_dam_break_reaches_the_exact_middle_depth():
    with pytest.warns(saltus.SaltusWarning):
        solution = saltus.solve(
            ["h_t + q_x = 0", "q_t + (q^2/h + h^2/2)_x = 0"],
            conditions=["h(t=0) = 2 - sign(x)", "q(t=0) = 0"],
            domain={"x": (-3, 3), "t": (0, 0.5)},
        )
    depth = brentq(lambda h: 2 * (3**0.5 - h**0.5) - (h - 1) * np.sqrt((h + 1) / (2 * h)), 1, 3)
    assert solution.at({"x": [0.2], "t": [0.5]})["h"][0] == pytest.approx(depth, rel=1e-3)


def test_known_coefficients_may_jump_in_space_and_time():
    conditions = ["u(x=0) = 0", "u(x=1) = 1", "u(t=0) = 0"]
    problem = parse("u_t = (k*u_x)_x", columns=["x", "t", "u"], unknowns="k(x)", conditions=conditions)
    layers = solve_problem(
        problem, (Axis(0, 1, breaks=(0.3,)), Axis(0, 9)), lambda _, __, grid: np.where(grid[0] < 0.3, 1, 5)[:, None]
    )
    x = np.linspace(0, 1, 21)
    resistance = np.minimum(x, 0.3) + np.maximum(x - 0.3, 0) / 5
    np.testing.assert_allclose(layers.at(np.c_[x, 9 + 0 * x])["u"], resistance / resistance[-1], atol=1e-6)

    problem = parse("u_t = c*u_xx", columns=["x", "t", "u"], unknowns="c(t)", conditions=[*WALLS, "u(t=0) = sin(pi*x)"])
    switch = solve_problem(
        problem, (Axis(0, 1), Axis(0, 1, breaks=(0.4,))), lambda _, __, grid: np.where(grid[1] < 0.4, 0.1, 0.3)
    )
    spent = 0.1 * x + 0.2 * np.maximum(x - 0.4, 0)
    np.testing.assert_allclose(switch.at(np.c_[0.5 + 0 * x, x])["u"], np.exp(-(PI**2) * spent), atol=1e-6)


def test_the_error_falls_at_the_splines_order():
    equation, conditions, _, _, exact = EXACT["layer"]
    problem, x = parse(equation, columns=["x", "u"], conditions=conditions), np.linspace(0, 1, 3000)
    errors = [np.abs(solve_problem(problem, (Axis(0, 1),), cells=n).at(x[:, None])["u"] - exact(x)) for n in (64, 128)]
    assert 6 < np.log2(errors[0].max() / errors[1].max()) < 9


@pytest.mark.parametrize(
    ("equation", "conditions", "domain", "message"),
    [
        ("u_t = u^2", "u(t=0) = 1", {"t": (0, 2)}, "blows up .* near (1|0.9999)"),
        ("u_t = u_xx", ["u(t=0) = x", "u(x=0) = 0"], SQUARE, "2 conditions along x, not 1"),
        ("u_tt = -u", "u(t=0) = 1", {"t": (0, 1)}, "2 conditions along t, not 1"),
        ("u_t = c*u", "u(t=0) = 1", {"t": (0, 1)}, "'c' has no value"),
        ("u_t = u", "u(t=5) = 1", {"t": (0, 1)}, "outside the domain"),
        ("u_t = u", "u(t=0) = 1", {"t": (1, 0)}, "rising order"),
        ("u_xx = 1", ["u_x(x=0) = 0", "u_x(x=1) = 0"], {"x": (0, 1)}, "cannot be solved"),
        ("u_xx + 9*exp(u) = 0", WALLS, {"x": (0, 1)}, "cannot be solved"),
    ],
)
def test_a_problem_with_no_answer_says_why(equation, conditions, domain, message):
    with pytest.raises(saltus.InputError, match=message):
        saltus.solve(equation, conditions=conditions, domain=domain)


def test_the_command_reports_saves_and_plots(tmp_path):
    pd.DataFrame({"t": [0.5, 1.0]}).to_csv(tmp_path / "at.csv", index=False)
    words = ["solve", "--equation", "u_t = -u", "--condition", "u(t=0) = 1", "--domain", "t=0:1", "--json"]
    files = ["--at", tmp_path / "at.csv", "--out", tmp_path / "u.nc", "--plot", tmp_path / "u.png"]
    done = CliRunner().invoke(main, [*words, *map(str, files)])
    np.testing.assert_allclose(json.loads(done.stdout)["fields"]["u"], np.exp([-0.5, -1]), rtol=1e-7)
    assert saltus.load(tmp_path / "u.nc").at({"t": [0.3]})["u"][0] == pytest.approx(np.exp(-0.3), rel=1e-6)
    assert (tmp_path / "u.png").stat().st_size > 1000
