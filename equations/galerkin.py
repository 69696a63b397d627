"""Steady and boundary-value problems: Newton's method on the weak form over the whole domain."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from saltus.equations.errors import InputError
from saltus.equations.evolution import Fields
from saltus.equations.problem import Problem
from saltus.equations.radau import Unsolved
from saltus.equations.weak import Known, Mesh, Probe, WeakForm

NEWTON_STEPS = 60
CONVERGED = 1e-9  # the last step, against the largest weight
ROUNDING = 1e-6  # a step this small that cannot be improved is rounding error


def square_form(problem: Problem, mesh: Mesh) -> WeakForm:
    """The weak form with one row for each weight. Each corner is set by the conditions on the later axis."""
    form = WeakForm(problem, mesh)
    for index, condition in enumerate(problem.conditions, len(problem.equations)):
        flux, probes = form.blocks[index]
        bases = form.bases[problem.jets(condition.residual)[0][0]]
        form.blocks[index] = flux, (*map(Probe, bases[: condition.axis]), *probes[condition.axis :])
    for axis, name in enumerate(problem.coords):
        given = sum(condition.axis == axis for condition in problem.conditions)
        tests = sum(probes[axis].size for _, probes in form.blocks[: len(problem.equations)])
        if given != (needed := sum(bases[axis].size for bases in form.bases.values()) - tests):
            raise InputError(
                f"The equations need {needed} condition{'s' * (needed != 1)} along {name}, not {given}. "
                f"Write each like {problem.fields[0]}({name}={mesh[axis].low:g}) = 0, or make {name} periodic."
            )
    if sum(np.prod([probe.size for probe in probes]) for _, probes in form.blocks) != form.size:
        raise Unsolved("its equations and conditions do not pair off with its fields")
    return form


class Galerkin:
    """Solves one problem on finer and finer meshes, each from the solution on the last."""

    def __init__(self, problem: Problem, known: Known) -> None:
        self.problem, self.known = problem, known
        self.last: tuple[WeakForm, np.ndarray] | None = None

    def solve(self, mesh: Mesh) -> Fields:
        form, failure = square_form(self.problem, mesh), Unsolved()
        for guess in self._guesses(form):
            try:
                weights = self._newton(form, guess)
                break
            except Unsolved as error:
                failure = error
        else:
            raise failure
        self.last = form, weights

        def fields(points: np.ndarray) -> np.ndarray:
            unit = np.column_stack([axis.unit(column) for axis, column in zip(mesh, points.T)])
            return np.column_stack([form.spline(name, weights).at(unit) for name in form.bases])

        return fields

    def _guesses(self, form: WeakForm) -> list[np.ndarray]:
        guesses = [np.zeros(form.size), np.ones(form.size)]
        if self.last:
            coarse, weights = self.last
            splines = [coarse.spline(name, weights).projected(bases) for name, bases in form.bases.items()]
            guesses.insert(0, np.concatenate([spline.weights.ravel() for spline in splines]))
        return guesses

    def _newton(self, form: WeakForm, weights: np.ndarray) -> np.ndarray:
        """Damped so that the next step, with the same Jacobian, is shorter: a test that no scaling of rows changes."""
        for _ in range(NEWTON_STEPS):
            jacobian = form.jacobian(weights, self.known)
            scale = 1 / np.maximum(abs(jacobian).max(axis=1).toarray().ravel(), 1e-300)
            try:
                factor = splu(sparse.csc_array(sparse.diags_array(scale) @ jacobian))
            except RuntimeError:
                raise Unsolved("the equations and conditions do not fix one solution") from None
            if not np.abs(factor.solve(np.ones(form.size))).max() < 1e13:
                raise Unsolved("the equations and conditions do not fix one solution")
            step = factor.solve(scale * form.residual(weights, self.known))
            for damping in 0.5 ** np.arange(12):
                trial = weights - damping * step
                following = factor.solve(scale * form.residual(trial, self.known))
                if np.abs(following).max() <= CONVERGED * np.abs(trial).max():
                    return trial - following
                if np.linalg.norm(following) < (1 - damping / 4) * np.linalg.norm(step):
                    break
            else:
                if np.abs(step).max() <= ROUNDING * np.abs(weights).max():
                    return weights
                break
            weights = trial
        raise Unsolved("Newton's method finds no solution")
