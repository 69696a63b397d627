"""The solver's PINN, on a constrained system that no mesh takes."""

import numpy as np
import pandas as pd
import pytest

import saltus

STOKES = ["u_xx + u_yy = p_x", "v_xx + v_yy = p_y", "u_x + v_y = 0"]
WALLS = [
    f"{field}({axis}={end}) = {value}"
    for field, value in [("u", "y*(1 - y)"), ("v", 0)]
    for axis in "xy"
    for end in (0, 1)
]
SQUARE = {"x": (0, 1), "y": (0, 1)}


def test_poiseuille_flow():
    solution = saltus.solve(STOKES, conditions=[*WALLS, "p(x=1) = 0"], domain=SQUARE)
    x, y = np.random.default_rng(0).random((2, 200))
    exact = pd.DataFrame({"u": y * (1 - y), "v": 0.0, "p": 2 - 2 * x})
    assert "PINN" in repr(solution)
    pd.testing.assert_frame_equal(solution.at({"x": x, "y": y}), exact, check_like=True, atol=2e-3)


def test_a_pressure_that_nothing_fixes_is_refused():
    with pytest.raises(saltus.InputError, match="lacks a condition"):
        saltus.solve(STOKES, conditions=WALLS, domain=SQUARE)
