"""Clean data for the benchmarks. They are exact solutions or come from SciPy, so they owe nothing to saltus.

Each system gives its fields and its true equations.
"""

import numpy as np
import xarray as xr
from scipy.integrate import solve_ivp


def burgers(places=128, times=64):
    """The Cole-Hopf solution for three merging fronts."""
    x, t = np.linspace(-4, 6, places), np.linspace(0, 4, times)[:, None]
    speeds, phases = np.array([[1.5, 0.5, -0.5], [-3.0, 0.0, -1.5]])[:, :, None, None]
    waves = np.exp((speeds**2 * t / 2 - speeds * x + phases) / 0.4)
    return _field((speeds * waves).sum(0) / waves.sum(0), x, t), {"u_t": {"u*u_x": -1.0, "u_xx": 0.2}}


def solitons(places=512, times=201):
    """Hirota's solution of the Korteweg-de Vries equation, in which a tall soliton overtakes a low one."""
    x, t, (a, b) = np.linspace(-30, 30, places), np.linspace(0, 20, times)[:, None], (1.2, 0.7)
    tall, low = np.exp(a * (x + 17 - a**2 * t)), np.exp(b * (x + 5 - b**2 * t))
    parts = [(0.0, 1.0), (a, tall), (b, low), (a + b, ((a - b) / (a + b)) ** 2 * tall * low)]
    total, slope, bend = (sum(rate**order * part for rate, part in parts) for order in range(3))
    return _field(2 * (bend / total - (slope / total) ** 2), x, t), {"u_t": {"u*u_x": -6.0, "u_xxx": -1.0}}


def chaos(places=128, times=161):
    """The Kuramoto-Sivashinsky equation, by Fourier modes."""
    x, t = np.arange(128) * 44 / 128, np.linspace(0, 80, times)
    wave = 2j * np.pi * np.fft.rfftfreq(128, x[1])

    def rate(_, u):
        return np.fft.irfft(-(wave**2 + wave**4) * np.fft.rfft(u) - wave * np.fft.rfft(u**2) / 2)

    start = np.cos(6 * np.pi * x / 44) + np.sin(10 * np.pi * x / 44 + 1)
    u = solve_ivp(rate, (0, 80), start, "LSODA", t, rtol=1e-9, atol=1e-10).y.T
    u, x = np.fft.irfft(np.fft.rfft(u), places) * places / 128, np.arange(places) * 44 / places
    return _field(u, x, t), {"u_t": {"u*u_x": -1.0, "u_xx": -1.0, "u_xxxx": -1.0}}


def predators(times=80):
    t = np.linspace(0, 20, times)
    p, q = solve_ivp(
        lambda _, y: [y[0] * (1 - 0.5 * y[1]), y[1] * (0.3 * y[0] - 0.8)], (0, 20), [1, 1], t_eval=t, rtol=1e-10
    ).y
    truth = {"p_t": {"p": 1.0, "p*q": -0.5}, "q_t": {"q": -0.8, "p*q": 0.3}}
    return xr.Dataset({"p": ("t", p), "q": ("t", q)}, {"t": t}), truth


def noisy(fields, share, seed):
    rng = np.random.default_rng(seed)
    return fields.map(lambda u: u + share * float(u.std()) * rng.normal(size=u.shape))


def four_states(rows, seed):
    """Levels 0 to 3 under noise of sd 0.5, with visits of 100 rows on average."""
    rng = np.random.default_rng(seed)
    return np.cumsum((rng.random(rows) < 0.01) * rng.integers(1, 4, rows)) % 4 + 0.5 * rng.normal(size=rows)


THRESHOLDS, NOISE = [-0.5, 0.3], 0.1  # of the surveys of `waves`


def grid(columns, rows):
    return np.stack(np.meshgrid(np.linspace(0, 1, columns), np.linspace(0, 2, rows)), axis=-1).reshape(-1, 2)


def waves(points):
    x, y = points.T
    return np.sin(10 * x) + np.cos(4 * y) - np.cos(3 * x * y)


def _field(u, x, t):
    return xr.Dataset({"u": (("t", "x"), u)}, {"t": t.ravel(), "x": x})
