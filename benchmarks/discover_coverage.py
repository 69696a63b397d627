"""How often discovery finds the true terms, and how often its 95% intervals hold the true coefficients.

usage: python benchmarks/discover_coverage.py [DRAWS] [CASE...]

The clean data are exact solutions or come from SciPy, so they owe nothing to saltus. Each draw adds new noise.
"""

import sys
import time
import warnings

import numpy as np
import xarray as xr
from scipy.integrate import solve_ivp

import saltus


def burgers():
    """The Cole-Hopf solution for three merging fronts."""
    x, t = np.linspace(-4, 6, 128), np.linspace(0, 4, 64)[:, None]
    speeds, phases = np.array([[1.5, 0.5, -0.5], [-3.0, 0.0, -1.5]])[:, :, None, None]
    waves = np.exp((speeds**2 * t / 2 - speeds * x + phases) / 0.4)
    field = (("t", "x"), (speeds * waves).sum(0) / waves.sum(0))
    return xr.Dataset({"u": field}, {"t": t[:, 0], "x": x}), 0.2, {"u_t": {"u*u_x": -1.0, "u_xx": 0.2}}


def chaos():
    """The Kuramoto-Sivashinsky equation, by Fourier modes."""
    x, t = np.arange(128) * 44 / 128, np.linspace(0, 80, 161)
    wave = 2j * np.pi * np.fft.rfftfreq(128, x[1])

    def rate(_, u):
        return np.fft.irfft(-(wave**2 + wave**4) * np.fft.rfft(u) - wave * np.fft.rfft(u**2) / 2)

    start = np.cos(6 * np.pi * x / 44) + np.sin(10 * np.pi * x / 44 + 1)
    u = solve_ivp(rate, (0, 80), start, "LSODA", t, rtol=1e-9, atol=1e-10).y.T
    truth = {"u_t": {"u*u_x": -1.0, "u_xx": -1.0, "u_xxxx": -1.0}}
    return xr.Dataset({"u": (("t", "x"), u)}, {"t": t, "x": x}), 0.3, truth


def predators():
    t = np.linspace(0, 20, 80)
    p, q = solve_ivp(
        lambda _, y: [y[0] * (1 - 0.5 * y[1]), y[1] * (0.3 * y[0] - 0.8)], (0, 20), [1, 1], t_eval=t, rtol=1e-10
    ).y
    truth = {"p_t": {"p": 1.0, "p*q": -0.5}, "q_t": {"q": -0.8, "p*q": 0.3}}
    return xr.Dataset({"p": ("t", p), "q": ("t", q)}, {"t": t}), 0.1, truth


CASES = {case.__name__: case for case in (burgers, chaos, predators)}


def main(draws="100", *names):
    warnings.simplefilter("ignore", saltus.SaltusWarning)
    print(f"{'case':10} {'noise':>5} {'right terms':>12} {'coverage':>9} {'rms z':>6} {'CPU s':>6}   by coefficient")
    for name in names or CASES:
        (clean, noise, truth), found, start = CASES[name](), [], time.process_time()
        for seed in range(int(draws)):
            rng = np.random.default_rng(seed)
            noisy = clean.map(lambda u, rng=rng, noise=noise: u + noise * float(u.std()) * rng.normal(size=u.shape))
            fit = saltus.discover(noisy, seed=seed, progress=False)
            ours = {equation["left"]: equation["right"] for equation in fit.to_dict()["equations"]}
            if all(ours.get(left, {}).keys() == terms.keys() for left, terms in truth.items()):
                pairs = [(ours[left][term], value) for left, terms in truth.items() for term, value in terms.items()]
                found.append([(own["low"] <= v <= own["high"], (own["mean"] - v) / own["sd"]) for own, v in pairs])
        # A draw with the wrong terms counts as a miss for every coefficient.
        covered, scores = np.array(found).T
        each, seconds = covered.sum(1) / int(draws), (time.process_time() - start) / int(draws)
        print(
            f"{name:10} {noise:5.0%} {len(found):5} of {draws:3} {each.mean():9.1%} {np.sqrt(np.mean(scores**2)):6.2f} "
            f"{seconds:6.2f}   {' '.join(f'{share:.0%}' for share in each)}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
