"""The two networks of the gws-PINN. Inputs are coordinates scaled to [-1, 1]; each maps one point to one number."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from saltus.equations.symbols import Orders

SINES, TANHS = 24, 16  # for each two coordinates: sines carry waves and bridge sparse sensors, and tanh units fronts
STEPS, STEEPNESS = 12, 8.0  # tanh units along each coordinate of a coefficient, and their slope at the start
CANDIDATES = 900

# Starting values come from each network's `first`. Flax's own cannot size a layer with no inputs.
Dense = functools.partial(nn.Dense, kernel_init=nn.initializers.zeros)
Parameters = dict[str, dict[str, np.ndarray]]


class FieldNetwork(nn.Module):
    """One hidden layer of sines and tanh units."""

    coords: int

    @property
    def widths(self) -> tuple[int, int]:
        return SINES * max(self.coords, 2) // 2, TANHS * max(self.coords, 2) // 2

    @nn.compact
    def __call__(self, point: Array) -> Array:
        sines, tanhs = self.widths
        waves = jnp.sin(Dense(sines, name="waves")(point))
        fronts = jnp.tanh(Dense(tanhs, name="fronts")(point))
        return Dense(1, name="sum")(jnp.concatenate([waves, fronts]))[0]

    def first(self, rng: np.random.Generator, reach: np.ndarray, points: np.ndarray, values: np.ndarray) -> Parameters:
        """Parameters to start from: of many random units, those that best fit `values`, picked one at a time.

        `reach` is the highest frequency along each axis. Training seldom finds a frequency that it did not start near.
        """
        sines, tanhs = self.widths
        is_sine = np.arange(CANDIDATES) < CANDIDATES * 2 // 3
        slopes = (
            reach[:, None] * rng.choice([-1, 1], (self.coords, CANDIDATES)) * rng.random((self.coords, CANDIDATES)) ** 2
        )
        slopes[:, ~is_sine] /= 2
        centres = rng.uniform(-1, 1, slopes.shape)
        biases = np.where(is_sine, rng.uniform(0, np.pi, CANDIDATES), -np.sum(slopes * centres, axis=0))
        inner = (points @ slopes + biases).astype(np.float32)
        units = np.c_[np.sin(inner[:, is_sine]), np.tanh(inner[:, ~is_sine])].astype(float)
        units -= units.mean(0)
        gram, overlap = units.T @ units, units.T @ values
        sizes, rows, chosen = (
            gram.diagonal() + 1e-3 * len(points),
            np.zeros((0, CANDIDATES)),
            np.zeros(CANDIDATES, bool),
        )
        for _ in range(sines + tanhs):
            room = np.where(is_sine, chosen[is_sine].sum() < sines, chosen[~is_sine].sum() < tanhs) & ~chosen
            best = np.argmax(np.where(room, overlap**2 / sizes, -1))
            row = (gram[best] - rows[:, best] @ rows) / np.sqrt(sizes[best])
            overlap, sizes = overlap - row * overlap[best] / np.sqrt(sizes[best]), sizes - row**2
            rows, chosen[best] = np.vstack([rows, row]), True
        return {
            "waves": _layer(slopes[:, chosen & is_sine], biases[chosen & is_sine]),
            "fronts": _layer(slopes[:, chosen & ~is_sine], biases[chosen & ~is_sine]),
            "sum": _layer(np.zeros((sines + tanhs, 1)), np.zeros(1)),
        }


class CoefficientNetwork(nn.Module):
    """A sum of smooth steps. In two coordinates a second layer joins them into regions; in none it is a bias."""

    coords: int

    @nn.compact
    def __call__(self, point: Array) -> Array:
        hidden = jnp.tanh(Dense(STEPS * self.coords, name="steps")(point))
        if self.coords > 1:
            hidden = jnp.tanh(Dense(STEPS // 2, name="regions")(hidden))
        return Dense(1, name="sum")(hidden)[0]

    def first(self, rng: np.random.Generator) -> Parameters:
        """Parameters to start from: zero everywhere, with the steps evenly spaced."""
        slopes = STEEPNESS * np.repeat(np.eye(self.coords), STEPS, axis=1)
        layers = {"steps": _layer(slopes, STEEPNESS * np.tile(np.linspace(-0.9, 0.9, STEPS), self.coords))}
        if self.coords > 1:
            layers["regions"] = _layer(rng.normal(0, 0.3, (STEPS * self.coords, STEPS // 2)), np.zeros(STEPS // 2))
        width = len(layers.get("regions", layers["steps"])["bias"])
        return layers | {"sum": _layer(np.zeros((width, 1)), np.zeros(1))}


def derivative(function: Callable[[Array], Array], point: Array, orders: Orders) -> Array:
    """A partial derivative, with one order for each coordinate of the point."""
    for axis, order in enumerate(orders):
        for _ in range(order):
            function = _along(function, np.eye(len(orders))[axis])
    return function(point)


def _along(function: Callable[[Array], Array], direction: np.ndarray) -> Callable[[Array], Array]:
    return lambda point: jax.jvp(function, (point,), (direction,))[1]


def _layer(kernel: np.ndarray, bias: np.ndarray) -> dict[str, np.ndarray]:
    return {"kernel": kernel, "bias": bias}
