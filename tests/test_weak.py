"""The weak form against exact solutions, and its linear algebra against dense NumPy."""

import numpy as np
import pytest
from scipy import sparse

from saltus.equations.banded import Normal, sweep_order
from saltus.equations.problem import parse
from saltus.equations.splines import Axis, Basis, design
from saltus.equations.weak import WeakForm


def solve(form, known=None):
    weights = np.zeros(form.size)
    for _ in range(6):
        weights -= np.linalg.lstsq(form.jacobian(weights, known).toarray(), form.residual(weights, known))[0]
    return form.spline("u", weights)


def test_a_flux_is_continuous_across_a_jump():
    problem = parse("(k*u_x)_x = 0", columns=["x", "u"], unknowns="k(x)", conditions=["u(x=0) = 0", "u(x=2) = 1"])
    form = WeakForm(problem, (Axis(0, 2).divided(4, [0.3]),))
    spline = solve(form, lambda name, orders, grid: np.where(grid[0] < 0.3, 1.0, 5.0))
    x = np.linspace(0, 1, 21)
    resistance = np.minimum(x, 0.3) + np.maximum(x - 0.3, 0) / 5
    np.testing.assert_allclose(spline.at(x[:, None]), resistance / resistance[-1], atol=1e-10)


def test_the_error_of_a_nonlinear_equation_falls_at_the_splines_order():
    problem = parse("u_t = u*(1 - u)", columns=["t", "u"], conditions="u(t=0) = 0.5")
    t = np.linspace(0, 1, 200)
    errors = [
        np.abs(solve(WeakForm(problem, (Axis(0, 2, degree=3).divided(n),))).at(t[:, None]) - 1 / (1 + np.exp(-2 * t)))
        for n in (8, 16)
    ]
    assert 3.5 < np.log2(errors[0].max() / errors[1].max()) < 4.6


def test_the_jacobian_is_the_residuals_derivative():
    problem = parse("u_t + u*u_x = (k*u_x)_x", columns=["x", "t", "u"], unknowns="k(x)", conditions="u(t=0) = sin(x)")
    form = WeakForm(problem, (Axis(0, 6, periodic=True).divided(7, [0.0, 0.4]), Axis(1, 3).divided(3)))
    weights, step = np.random.default_rng(0).normal(size=(2, form.size))

    def known(name, orders, grid):
        return np.where(grid[0] < 0.4, 1.0, 2.0)[:, None]

    difference = (form.residual(weights + step, known) - form.residual(weights - step, known)) / 2
    np.testing.assert_allclose(form.jacobian(weights, known) @ step, difference, atol=1e-10)


@pytest.mark.parametrize("periodic", [False, True])
def test_the_frontal_factor_solves_the_normal_equations(periodic):
    rng = np.random.default_rng(0)
    bases = Basis(Axis(0, 1, periodic).divided(40), 3), Basis(Axis(0, 1).divided(3), 2)
    matrix = sparse.csr_array(design(bases, rng.random((300, 2))))
    ridge, right = rng.uniform(0.1, 1, matrix.shape[1]), rng.normal(size=(matrix.shape[1], 3))
    dense = (matrix.T @ matrix).toarray() + np.diag(ridge)
    np.testing.assert_allclose(Normal(matrix, ridge, sweep_order([bases])).solve(right), np.linalg.solve(dense, right))
