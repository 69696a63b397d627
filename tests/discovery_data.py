"""Clean data for the discovery tests, from exact solutions and SciPy, and ways to judge what is found."""

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp


def burgers(x, t):
    """Three merging fronts of u_t = -u*u_x + 0.2*u_xx, by the Cole-Hopf transform."""
    waves = {speed: np.exp((speed**2 * t / 2 - speed * x + phase) / 0.4) for speed, phase in FRONTS}
    return sum(speed * wave for speed, wave in waves.items()) / sum(waves.values())


FRONTS = (1.5, -3.0), (0.5, 0.0), (-0.5, -1.5)
BURGERS = {"u_t": {"u*u_x": -1.0, "u_xx": 0.2}}
PREDATORS = {"p_t": {"p": 1.0, "p*q": -0.5}, "q_t": {"q": -0.8, "p*q": 0.3}}


def heat(x, spent):
    """Four modes of the heat equation. `spent` is the integral of the diffusivity over time."""
    return sum(np.sin(k * x + k) * np.exp(-(k**2) * spent) / k**0.5 for k in (2, 5, 7, 11))


def grid(**axes):
    return pd.MultiIndex.from_product(axes.values(), names=list(axes)).to_frame(index=False)


def path(rates, t, **start):
    found = solve_ivp(rates, (t[0], t[-1]), list(start.values()), t_eval=t, rtol=1e-10, atol=1e-12).y
    return pd.DataFrame({"t": t, **dict(zip(start, found))})


def predators(t, p=1.0, q=1.0):
    return path(lambda _, y: [y[0] * (1 - 0.5 * y[1]), y[1] * (0.3 * y[0] - 0.8)], t, p=p, q=q)


def noisy(table, share, fields, seed=0):
    rng = np.random.default_rng(seed)
    return table.assign(**{n: table[n] + share * table[n].std() * rng.normal(size=len(table)) for n in fields})


def assert_finds(fit, truth, within):
    """The terms are the true ones, and each coefficient is within 4 sd, and the share `within`, of its true value."""
    found = {equation["left"]: equation["right"] for equation in fit.to_dict()["equations"]}
    assert {left: set(terms) for left, terms in found.items()} == {left: set(terms) for left, terms in truth.items()}
    for left, terms in truth.items():
        for term, value in terms.items():
            own = found[left][term]
            assert abs(own["mean"] - value) < min(4 * own["sd"], within * abs(value)), (left, term, own)
