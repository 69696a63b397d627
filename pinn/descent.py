"""Networks that make residuals small, trained by Levenberg-Marquardt."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import sympy
from jax import Array
from jax.flatten_util import ravel_pytree

from saltus.equations.compiling import quick_jit
from saltus.equations.problem import evaluate
from saltus.equations.symbols import Orders, jet
from saltus.pinn.networks import CoefficientNetwork, FieldNetwork, derivative

RIPPLE = 0.6  # a coefficient's slope, in its own size for half an axis, that parts ripples from jumps
FLAT_POINTS = 256  # at which the slope is judged, for each of its axes
MOST_RELIEF = 9.0  # where a coefficient is steep, the equations weigh as little as 1 / (1 + this)


class Phase(NamedTuple):
    """Steps on one loss, with a weight for each batch.

    `relief` relaxes the equations where a coefficient is steep. `flatness` weighs its ripples, against the last loss.
    """

    steps: int
    weights: np.ndarray
    relief: float = np.float64(0)
    flatness: float = 0.0


class Batch(NamedTuple):
    """Points in [-1, 1], each with its weight, and the readings, coordinates and inputs there."""

    points: Any
    weights: Any
    given: Mapping[str, Any]


class Units(NamedTuple):
    """A network's output y stands for offset + size * y, or size * exp(y) for a coefficient that keeps its sign."""

    offset: Mapping[str, Any]
    size: Mapping[str, Any]
    half_spans: Any


@dataclass(frozen=True)
class Networks:
    """What is compiled: the residuals to make small, and the networks that they read."""

    coords: tuple[str, ...]
    fields: tuple[str, ...]
    unknowns: tuple[tuple[str, tuple[int, ...], bool], ...]
    residuals: tuple[sympy.Expr, ...]

    def output(self, parameters: Any, name: str, point: Array) -> Array:
        if name in self.fields:
            return FieldNetwork(len(self.coords)).apply({"params": parameters[name]}, point)  # type: ignore[return-value]
        axes = next(axes for unknown, axes, _ in self.unknowns if unknown == name)
        return CoefficientNetwork(len(axes)).apply({"params": parameters[name]}, point[np.array(axes, int)])  # type: ignore[return-value]

    def value(self, parameters: Any, units: Units, name: str, point: Array) -> Array:
        output = self.output(parameters, name, point)
        if any(unknown == name and signed for unknown, _, signed in self.unknowns):
            return units.size[name] * jnp.exp(output)
        return units.offset[name] + units.size[name] * output

    def residual(self, parameters: Any, units: Units, expression: sympy.Expr, point: Array, given: Any) -> Array:
        def value(name: str, orders: Orders) -> Array:
            if name not in parameters:
                return given[jet(name, orders).name if orders else name]
            found = derivative(functools.partial(self.value, parameters, units, name), point, orders)
            return found / jnp.prod(units.half_spans ** np.array(orders))

        return evaluate(expression, value, "jax")

    def steepness(self, parameters: Any, point: Array) -> Array:
        """The size of the coefficients' gradient, relative to their own size."""
        gradients = [jax.grad(functools.partial(self.output, parameters, name))(point) for name, _, _ in self.unknowns]
        return jnp.linalg.norm(jnp.array(gradients))


@dataclass(frozen=True)
class Pinn:
    """Trained networks. `costs` holds each batch's sum of squares at each step."""

    networks: Networks
    parameters: Any
    units: Units
    costs: np.ndarray

    def at(self, name: str, points: np.ndarray) -> np.ndarray:
        """A field or a coefficient at `points`, of shape (n, coordinates) in unit coordinates."""
        with jax.enable_x64(True):
            return np.asarray(_values(self.networks, name, self.parameters, self.units, 2 * points - 1))


def descend(
    networks: Networks,
    parameters: Any,
    units: Units,
    batches: list[Batch],
    phases: Sequence[Phase],
    pause: Callable[[], None] = lambda: None,
) -> Pinn:
    """Train from `parameters`, with one batch for each residual. `pause` is called at each step, and may raise."""
    leaves, layout = jax.tree.flatten(parameters)
    ends = np.cumsum([leaf.size for leaf in leaves])[:-1]

    def unflattened(flat: np.ndarray) -> Any:
        return jax.tree.unflatten(
            layout, [part.reshape(leaf.shape) for part, leaf in zip(np.split(flat, ends), leaves)]
        )

    batches, history = jax.device_put(batches), list[np.ndarray]()
    flat, damping = np.concatenate([leaf.ravel() for leaf in leaves]), 1e-2
    for phase in phases:
        own = phase._replace(flatness=np.float64(phase.flatness * history[-1].sum() if history else 0))
        # The gradient weights come from the parameters at the start of a phase, so that its steps share one loss.
        system = functools.partial(_system, networks, batches, units, own, unflattened(flat))
        best = jax.device_get(system(unflattened(flat)))
        for _ in range(phase.steps):
            pause()
            matrix, gradient, costs = best
            top = matrix.diagonal().max()
            ridge = damping * np.sqrt(matrix.diagonal() / top + 1e-6) + 1e-13 * top
            step = np.linalg.solve(matrix + np.diag(ridge), gradient)
            trial = jax.device_get(system(unflattened(flat - step)))
            if trial[2].sum() < costs.sum():
                flat, best, damping = flat - step, trial, damping / 4
            else:
                damping *= 5
            history.append(best[2])
    return Pinn(networks, unflattened(flat), units, np.array(history))


@functools.partial(quick_jit, static=1)
def _system(
    networks: Networks, batches: list[Batch], units: Units, phase: Phase, frozen: Any, parameters: Any
) -> tuple[Array, Array, Array]:
    """The Gauss-Newton matrix, the gradient and each batch's cost."""
    flat, unravel = ravel_pytree(parameters)
    rows, residuals = [], []
    for expression, batch, weight in zip(networks.residuals, batches, phase.weights):

        def one(flat: Array, point: Array, given: Any, expression: sympy.Expr = expression) -> Array:
            return networks.residual(unravel(flat), units, expression, point, given)

        values, gradients = jax.vmap(jax.value_and_grad(one), (None, 0, 0))(flat, batch.points, batch.given)
        scale = batch.weights * jnp.sqrt(weight)
        if " reading" not in batch.given:
            steepness = jax.vmap(networks.steepness, (None, 0))(frozen, batch.points)
            scale /= jnp.sqrt(1 + jnp.minimum(phase.relief * steepness, MOST_RELIEF))
        rows.append(scale[:, None] * gradients)
        residuals.append(scale * values)
    places = next(batch.points for batch in batches if " reading" not in batch.given)
    for name, axes in ((name, axes) for name, axes, _ in networks.unknowns if axes):

        def slope(flat: Array, point: Array, name: str = name, axes: tuple[int, ...] = axes) -> Array:
            return jax.grad(networks.output, 2)(unravel(flat), name, point)[np.array(axes)]

        points, slopes = places[: FLAT_POINTS * len(axes)], jax.vmap(slope, (None, 0))
        # Geman and McClure's loss, by reweighting: it flattens ripples, and leaves the height of a jump alone.
        before = jnp.sum(slopes(ravel_pytree(frozen)[0], points) ** 2, 1, keepdims=True)
        scale = jnp.sqrt(phase.flatness / len(points)) * RIPPLE / (before + RIPPLE**2)
        rows.append((scale[..., None] * jax.vmap(jax.jacrev(slope), (None, 0))(flat, points)).reshape(-1, len(flat)))
        residuals.append((scale * slopes(flat, points)).ravel())
    jacobian = jnp.concatenate(rows)
    return jacobian.T @ jacobian, jnp.concatenate(residuals) @ jacobian, jnp.array([each @ each for each in residuals])


@functools.partial(quick_jit, static=2)
def _values(networks: Networks, name: str, parameters: Any, units: Units, points: Array) -> Array:
    return jax.vmap(functools.partial(networks.value, parameters, units, name))(points)
