"""Stage 1: the gradient-weighted PINN, fitted to readings and equations."""

from collections.abc import Callable

import numpy as np
import sympy

from saltus.equations.study import Study
from saltus.equations.symbols import jet, split
from saltus.equations.weak import slope
from saltus.pinn.descent import Batch, Networks, Phase, Pinn, Units, descend
from saltus.pinn.networks import CoefficientNetwork, FieldNetwork

# Points in fixed batches, so that other data compiles nothing. The fields and the equations share the first two.
READINGS, COLLOCATION, FACE = 2048, 1024, 64
WARM_UP, STEPS = 12, 60  # steps on the readings alone, and then with the equations
FIRST_WEIGHT, RISE = 0.002, 50.0  # the equations' weight against the readings', and its rise over those steps
PHASES, FLATNESS = 12, 0.7  # the weights change this often; much more flatness would erase faint jumps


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
    misfit = np.arange(len(batches)) < len(misfits)
    phases = [Phase(WARM_UP, 1.0 * misfit)]
    for share in np.linspace(0, 1, PHASES):
        weights = np.where(misfit, 1.0, FIRST_WEIGHT * RISE**share)
        phases.append(Phase(STEPS // PHASES, weights, adaptive * share, adaptive * FLATNESS * RISE ** (share - 1)))
    return descend(networks, parameters, units, batches, phases, pause)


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
