"""Solving by a PINN, for problems that no mesh can hold."""

from dataclasses import replace

import numpy as np
import sympy

from saltus.equations.problem import Problem, evaluate
from saltus.equations.radau import Unsolved
from saltus.equations.solver import PROBES, Solved
from saltus.equations.weak import Mesh, slope
from saltus.pinn.descent import Batch, Networks, Phase, Pinn, Units, descend
from saltus.pinn.networks import FieldNetwork

COLLOCATION, FACE, STEPS = 512, 64, 60  # the points are for each coordinate beyond the first
REACH = 3.0  # the units' highest frequency at the start, in radians for half an axis
FIRM = 10.0  # the weight of a condition, against an equation's
MOST_ERROR = 0.05
SMALLEST = 0.05  # of the largest field: below it, a field's error is absolute


def solve_by_network(problem: Problem, mesh: Mesh) -> Solved:
    """The mean of two networks, trained from different starts and points.

    A network returns something whatever the problem. So it must meet the equations and conditions, and agree with
    the other, which it does not where they leave the solution open.
    """
    if any(axis.periodic for axis in mesh):
        raise Unsolved("it needs a network, which takes no periodic coordinate")
    pinns = [_trained(problem, mesh, np.random.default_rng(seed), seed - 0.5) for seed in range(2)]

    def both(unit: np.ndarray) -> np.ndarray:
        return np.array([[pinn.at(name, unit) for name in problem.fields] for pinn in pinns])

    def fields(points: np.ndarray) -> np.ndarray:
        return both(np.column_stack([axis.unit(column) for axis, column in zip(mesh, points.T)])).mean(0).T

    first, second = both(np.random.default_rng(2).random((PROBES, len(mesh))))
    norms = np.linalg.norm(first, axis=1)
    apart = np.max(np.linalg.norm(first - second, axis=1) / np.maximum(norms, SMALLEST * norms.max()))
    unmet = np.sqrt(max(pinn.costs[-1].sum() for pinn in pinns) / np.mean(first**2))
    if not unmet < MOST_ERROR:
        raise Unsolved("no network meets its equations and conditions, which may be too rough or contradictory")
    if not apart < MOST_ERROR:
        raise Unsolved(f"two networks differ by {apart:.0%}, so it is too rough for them, or lacks a condition")
    return Solved(problem.fields, fields, "a PINN", float(max(apart, unmet)))


def _trained(problem: Problem, mesh: Mesh, rng: np.random.Generator, start: float) -> Pinn:
    half_spans, batches = np.array([axis.span / 2 for axis in mesh]), []
    residuals = (*problem.strong, *(condition.residual for condition in problem.conditions))
    forced = []
    for residual, face in zip(residuals, [None] * len(problem.strong) + list(problem.conditions)):
        points = rng.random(((FACE if face else COLLOCATION) * (len(mesh) - 1), len(mesh)))
        if face:
            points[:, face.axis] = mesh[face.axis].unit(np.array(face.place))
        given = {name: axis.real(column) for name, axis, column in zip(problem.coords, mesh, points.T)}
        # Each residual is measured in units of the field, as if that varied over half the domain.
        gains = [
            _rms(slope(residual, *own), given, 1.0) / np.prod(half_spans ** own[1]) for own in problem.jets(residual)
        ]
        batches.append(Batch(2 * points - 1, np.full(len(points), 1 / (sum(gains) * len(points) ** 0.5)), given))
        forced.append(_rms(residual, given, 0.0) / sum(gains))
    zero, size = np.float64(0), np.float64(max(forced) or 1)
    units = Units(dict.fromkeys(problem.fields, zero), dict.fromkeys(problem.fields, size), half_spans)
    points = batches[0].points
    parameters = {
        name: FieldNetwork(len(mesh)).first(rng, np.full(len(mesh), REACH), points, np.zeros(len(points)))
        for name in problem.fields
    }
    for own in parameters.values():
        # What the problem leaves open stays as it started, so the two starts must differ.
        own["sum"] = {"kernel": rng.normal(0, 0.05, own["sum"]["kernel"].shape), "bias": np.full(1, start)}
    weights = np.where(np.arange(len(batches)) < len(problem.strong), 1.0, FIRM) / size**2
    pinn = descend(
        Networks(problem.coords, problem.fields, (), residuals), parameters, units, batches, [Phase(STEPS, weights)]
    )
    return replace(pinn, costs=pinn.costs / weights)


def _rms(expression: sympy.Expr, given: dict[str, np.ndarray], field: float) -> float:
    """With every field and derivative at one value."""
    return float(np.sqrt(np.mean(evaluate(expression, lambda name, _: given.get(name, np.float64(field))) ** 2)))
