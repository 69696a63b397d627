"""Stage 1: the gradient-weighted PINN, trained by Levenberg-Marquardt."""

import functools
from collections.abc import Callable, Mapping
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
from saltus.equations.study import Study
from saltus.equations.symbols import Orders, jet, split
from saltus.equations.weak import slope
from saltus.pinn.networks import CoefficientNetwork, FieldNetwork, derivative

# Points in fixed batches, so that other data compiles nothing. The fields and the equations share the first two.
READINGS, COLLOCATION, FACE = 2048, 1024, 64
WARM_UP, STEPS = 12, 60  # steps on the readings alone, and then with the equations
FIRST_WEIGHT, RISE = 0.002, 50.0  # the equations' weight against the readings', and its rise over those steps
MOST_RELIEF = 9.0  # where a coefficient is steep, the equations weigh as little as 1 / (1 + this)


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
    """Trained networks. `loss` is the mean squared misfit of the readings, against their variance, at each step."""

    networks: Networks
    parameters: Any
    units: Units
    loss: np.ndarray

    def at(self, name: str, points: np.ndarray) -> np.ndarray:
        """A field or a coefficient at `points`, of shape (n, coordinates) in unit coordinates."""
        with jax.enable_x64(True):
            return np.asarray(_values(self.networks, name, self.parameters, self.units, 2 * points - 1))


def train(
    study: Study, rng: np.random.Generator, *, adaptive: bool = True, pause: Callable[[], None] = lambda: None
) -> Pinn:
    """Fit networks for the fields and the coefficients.

    `adaptive=False` turns the gradient weights off. `pause` is called at each step, and may raise to end the work.
    """
    problem, units = study.problem, _units(study)
    unknowns = {name: tuple(map(problem.coords.index, coords)) for name, coords in problem.unknowns.items()}
    misfits = [problem.atom(name) - sympy.Symbol(" reading", real=True) for name in study.readings]
    networks = Networks(
        problem.coords,
        problem.fields,
        tuple((name, axes, study.scales[name].power < 0) for name, axes in unknowns.items()),
        (*misfits, *problem.strong, *(condition.residual for condition in problem.conditions)),
    )
    cells = np.max([each.cells for each in study.smoothed.values()], axis=0)
    batches, parameters = _batches(study, networks, units, rng), {}
    for name in problem.fields:
        # A hidden field starts with the units that suit the first measured one.
        points, _, given = batches[list(study.readings).index(name) if name in study.readings else 0]
        parameters[name] = FieldNetwork(len(cells)).first(rng, np.clip(1.2 * cells, 12, 60), points, given[" reading"])
    parameters |= {name: CoefficientNetwork(len(axes)).first(rng) for name, axes in unknowns.items()}
    leaves, layout = jax.tree.flatten(parameters)
    ends = np.cumsum([leaf.size for leaf in leaves])[:-1]

    def unflattened(flat: np.ndarray) -> Any:
        return jax.tree.unflatten(
            layout, [part.reshape(leaf.shape) for part, leaf in zip(np.split(flat, ends), leaves)]
        )

    batches, loss = jax.device_put(batches), []
    flat, damping = np.concatenate([leaf.ravel() for leaf in leaves]), 1e-2
    phases = [(WARM_UP, 0.0, 0.0)]
    phases += [(STEPS // 6, FIRST_WEIGHT * RISE**share, adaptive * share) for share in np.linspace(0, 1, 6)]
    for steps, weight, relief in phases:
        weights = np.array([1.0] * len(misfits) + [weight] * (len(batches) - len(misfits)))
        # The gradient weights come from the parameters at the start of a phase, so that its steps share one loss.
        system = functools.partial(_system, networks, batches, units, weights, relief, unflattened(flat))
        best = jax.device_get(system(unflattened(flat)))
        for _ in range(steps):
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
            loss.append(best[2][: len(misfits)].mean())
    return Pinn(networks, unflattened(flat), units, np.array(loss))


@functools.partial(quick_jit, static=1)
def _system(
    networks: Networks, batches: list[Batch], units: Units, weights: Array, relief: Array, frozen: Any, parameters: Any
) -> tuple[Array, Array, Array]:
    """The Gauss-Newton matrix, the gradient and each batch's cost."""
    flat, unravel = ravel_pytree(parameters)
    rows, residuals = [], []
    for expression, batch, weight in zip(networks.residuals, batches, weights):

        def one(flat: Array, point: Array, given: Any, expression: sympy.Expr = expression) -> Array:
            return networks.residual(unravel(flat), units, expression, point, given)

        values, gradients = jax.vmap(jax.value_and_grad(one), (None, 0, 0))(flat, batch.points, batch.given)
        scale = batch.weights * jnp.sqrt(weight)
        if " reading" not in batch.given:
            steepness = jax.vmap(networks.steepness, (None, 0))(frozen, batch.points)
            scale /= jnp.sqrt(1 + jnp.minimum(relief * steepness, MOST_RELIEF))
        rows.append(scale[:, None] * gradients)
        residuals.append(scale * values)
    jacobian = jnp.concatenate(rows)
    return jacobian.T @ jacobian, jnp.concatenate(residuals) @ jacobian, jnp.array([each @ each for each in residuals])


@functools.partial(quick_jit, static=2)
def _values(networks: Networks, name: str, parameters: Any, units: Units, points: Array) -> Array:
    return jax.vmap(functools.partial(networks.value, parameters, units, name))(points)


def _units(study: Study) -> Units:
    problem, half_spans = study.problem, np.array([axis.span / 2 for axis in study.axes])
    offset = {name: each.values.mean() for name, each in study.readings.items()}
    size = {name: each.values.std() for name, each in study.readings.items()}
    for name, scale in study.scales.items():
        offset[name], size[name] = np.float64(scale.value), np.float64(scale.size if scale.power > 0 else scale.value)
    for side in problem.strong:
        for name, orders in problem.jets(side):
            if name not in size:
                gain = _rms(study, slope(side, name, orders)) / np.prod(half_spans ** np.array(orders))
                offset[name], size[name] = np.float64(0), _largest_term(study, side) / (gain or 1.0)
    return Units(offset, size, half_spans)


def _batches(study: Study, networks: Networks, units: Units, rng: np.random.Generator) -> list[Batch]:
    problem, batches = study.problem, []
    for name, readings in study.readings.items():
        some = np.resize(rng.permutation(len(readings.values)), READINGS // len(study.readings))
        weights = np.full(len(some), 1 / (units.size[name] * len(some) ** 0.5))
        batches.append(Batch(2 * readings.points[some] - 1, weights, {" reading": readings.values[some]}))
    faces = [None] * len(problem.equations) + list(problem.conditions)
    for expression, face in zip(networks.residuals[len(batches) :], faces):
        points = rng.random(
            (
                FACE if face else COLLOCATION * max(len(problem.coords) - 1, 1) // len(problem.equations),
                len(problem.coords),
            )
        )
        size = _largest_term(study, expression)
        if face:
            points[:, face.axis] = study.axes[face.axis].unit(np.array(face.place))
        atoms = {atom.name: split(atom) for atom in expression.free_symbols}
        given = {key: study.given(*atom, points) for key, atom in atoms.items() if atom[0] not in units.size}
        batches.append(Batch(2 * points - 1, np.full(len(points), 1 / (size * len(points) ** 0.5)), given))
    return batches


def _rms(study: Study, expression: sympy.Expr) -> float:
    return np.sqrt(np.mean(study.typical(expression, {name: s.value for name, s in study.scales.items()}) ** 2))


def _largest_term(study: Study, expression: sympy.Expr) -> float:
    jets = study.problem.jets(expression)
    return max(_rms(study, jet(*each) * slope(expression, *each)) for each in jets) or 1.0
