"""Exact solutions with known jumps, to try the main job on. Every coordinate runs from 0 to 1."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

LEVELS, JUMPS = (0.08, 0.2, 0.04), (0.3, 0.65)
MODES, CENTRE = {1: 1.0, 2: 0.6}, (0.45, 0.55)

Floats = Sequence[float] | np.ndarray
Field = Callable[[np.ndarray, np.ndarray], np.ndarray]


def measure(
    field: Field, readings: int = 3000, noise: float = 0.003, seed: int = 0, coords: str = "xt"
) -> pd.DataFrame:
    """Noisy readings `u` of a field, at random points."""
    rng = np.random.default_rng(seed)
    points = rng.random((2, readings))
    return pd.DataFrame({**dict(zip(coords, points)), "u": field(*points) + noise * rng.normal(size=readings)})


def cooling_rod(readings: int = 3000, noise: float = 0.003, seed: int = 0) -> pd.DataFrame:
    """Readings of `rod`, where c(t) runs through LEVELS with JUMPS between them."""
    return measure(rod(LEVELS, JUMPS), readings, noise, seed)


def rod(levels: Floats, jumps: Floats, slope: float = 0.0, modes: Mapping[int, float] = MODES) -> Field:
    """Solves u_t = c*u_xx, where c(t) is these steps plus slope * t. `modes` gives the size of each sin(n pi x)."""

    def u(x: np.ndarray, t: np.ndarray) -> np.ndarray:
        exposure = _integral(levels, jumps, t) + slope * t**2 / 2
        waves = zip(np.pi * np.array(list(modes)), modes.values())
        return np.sum([size * np.sin(k * x) * np.exp(-(k**2) * exposure) for k, size in waves], axis=0)

    return u


def stream(levels: Floats, jumps: Floats, d: float = 0.01) -> Field:
    """Solves u_t + v*u_x = d*u_xx, where v(t) is these steps."""

    def u(x: np.ndarray, t: np.ndarray) -> np.ndarray:
        upstream = x - _integral(levels, jumps, t)
        first, second = (np.sin(k * upstream + 1) * np.exp(-d * k**2 * t) for k in (4, 9))
        return first + 0.5 * second

    return u


def wall(levels: Floats, jumps: Floats) -> Field:
    """Solves u_t = (k*u_x)_x, where k(x) is these steps. The face x = 0 is warmed in cycles, and x = 1 is held at 0."""

    def amplitude(x: np.ndarray, frequency: float) -> np.ndarray:
        value, flux = np.zeros_like(x, complex), np.ones_like(x, complex)
        for k, (near, far) in reversed(list(zip(levels, pairwise([0, *jumps, 1])))):
            rate = np.sqrt(1j * frequency / k)
            cosh, sinh = (function(rate * (far - np.clip(x, near, far))) for function in (np.cosh, np.sinh))
            value, flux = value * cosh + flux * sinh / (k * rate), value * k * rate * sinh + flux * cosh
        return value

    def u(x: np.ndarray, t: np.ndarray) -> np.ndarray:
        cycles = (amplitude(x, own) / amplitude(np.zeros(1), own) * np.exp(1j * own * t) for own in (3.0, 11.0))
        return np.real(sum(cycles))

    return u


def rings(levels: Floats, radii: Floats, centre: Floats = CENTRE, source: float = 4.0) -> Field:
    """Solves (k*u_x)_x + (k*u_y)_y = -source, where k(x,y) is these steps in the distance from `centre`."""

    def u(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        r = np.hypot(x - centre[0], y - centre[1]) + 1e-12
        # A flow along x adds (a r + b / r) cos(angle), with a and b that keep it and its flux continuous.
        terms = [(1.0, 0.0)]
        for edge, (inner, outer) in zip(radii, pairwise(levels)):
            a, b = terms[-1]
            value, slope = a + b / edge**2, (a - b / edge**2) * inner / outer
            terms.append(((value + slope) / 2, (value - slope) / 2 * edge**2))
        along, across = np.transpose(terms)[:, np.searchsorted(radii, r)] / terms[-1][0]
        radial = _integral(1 / np.asarray(levels), np.square(radii), r**2)
        return (along + across / r**2) * (x - centre[0]) - source / 4 * radial

    return u


def _integral(levels: Floats, jumps: Floats, upto: np.ndarray) -> np.ndarray:
    """Of steps, from 0."""
    return levels[0] * upto + sum(rise * np.maximum(upto - at, 0) for rise, at in zip(np.diff(levels), jumps))
