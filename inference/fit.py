"""The exact fit of given coefficients to the readings, with the fields eliminated by least squares."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag, cho_factor, cho_solve

from saltus.equations.banded import Normal, sweep_order
from saltus.equations.splines import Basis, Spline, design
from saltus.equations.study import Study
from saltus.equations.symbols import Orders
from saltus.equations.weak import Grid, Mesh, WeakForm, highest_orders, slope
from saltus.inference.patches import Patches
from saltus.inference.profile import Profile

# Both are relative to what the readings say about one spline weight. Their ratio is as much as float64 can factorise.
RIGID = 1e9  # the weight of an equation that holds exactly
RIDGE = 1e-5  # the pull of a weight to where it started, which settles those that nothing else determines
# The weight of a condition. A rigid one would force on a wave the fine modes that its mesh cannot carry.
FIRM = 1e4
STALE = 0.02  # of a field's spread: how far it may move before a nonlinear equation is linearised afresh
DEAR = 5e6  # entries in a system
PROBES = 24  # random vectors for the degrees of freedom that the fields use up
LEVEL_SPREAD = 30.0  # of an effect within one descent: it only keeps an undetermined one finite
HELD = 1e-3  # relative sd at which a size is held that the readings leave free: see `equations.gauges`

Shape = Profile | Patches
Profiles = Mapping[str, Shape]


@dataclass(frozen=True)
class Weighting:
    """What multiplies each residual: of the readings (1/noise, or 0 for a spike), the equations and the ridge."""

    readings: np.ndarray
    equations: np.ndarray
    ridge: np.ndarray
    anchor: np.ndarray


class System(NamedTuple):
    """The derivative of the readings' and equations' residuals by the weights, and its normal equations.

    `errors` are those of the fit at which they were made.
    """

    matrix: sparse.csr_array
    normal: Normal
    errors: np.ndarray


@dataclass(frozen=True)
class Fit:
    """Coefficients, and the spline weights of the fields on a mesh whose knots follow the jumps."""

    study: Study
    profiles: Profiles
    form: WeakForm
    weights: np.ndarray
    weighting: Weighting
    system: System = None  # type: ignore[assignment]
    """Set by `settled`."""

    @classmethod
    def start(
        cls,
        study: Study,
        profiles: Profiles,
        cells: Sequence[int],
        fields: Mapping[str, Spline],
        trust: np.ndarray,
        stiffness: float = RIGID,
    ) -> Fit:
        """Carry `fields` to a new mesh and settle them. `trust` is 1/noise for each reading of each field in turn."""
        mesh, profiles = list(study.axes), dict(profiles)
        for name, shape in profiles.items():
            if isinstance(shape, Patches):
                profiles[name] = replace(shape, pixels=2 * max(cells[axis] for axis in shape.axes))
                # Knots cannot follow a curve, and for a kink within a cell more cells do better than a high degree.
                for axis in shape.axes:
                    mesh[axis] = replace(mesh[axis], degree=max(2, int(highest_orders(study.problem)[axis])))
        mesh = [axis.divided(n, _breaks(study, profiles, i)) for i, (axis, n) in enumerate(zip(mesh, cells))]
        form = WeakForm(study.problem, tuple(mesh))
        weights = np.zeros(form.size)
        for name, spline in fields.items():
            weights[form.slices[name]] = spline.projected(form.bases[name]).weights.ravel()
        jacobian = form.jacobian(weights, functools.partial(_known, study, profiles))
        squares = jacobian.power(2)
        precision = np.zeros(form.size)
        for name, own in zip(study.readings, by_field(study, trust)):
            precision[form.slices[name]] = own @ own / len(precision[form.slices[name]])
        for name in set(form.slices) - set(study.readings):
            # A hidden field is given the scale at which its terms are as large as the measured fields'.
            own, measured = squares[:, form.slices[name]].sum(1), np.flatnonzero(precision)
            others = squares[:, measured] @ (1 / precision[measured])
            precision[form.slices[name]] = own.sum() / (others[own > 0].sum() or own.sum())
        norms = squares @ (1 / precision)
        rows = [math.prod(probe.size for probe in probes) for _, probes in form.blocks]
        wanted = np.where(
            np.arange(len(norms)) < sum(rows[: len(study.problem.equations)]), stiffness, min(stiffness, FIRM)
        )
        equations = np.sqrt(wanted / (norms + 1e-16 * np.median(norms)))
        fit = cls(study, profiles, form, weights, Weighting(trust, equations, np.sqrt(RIDGE * precision), weights))
        return fit.settled(fit.factorised(jacobian))

    @property
    def fields(self) -> dict[str, Spline]:
        return {name: self.form.spline(name, self.weights) for name in self.form.bases}

    def known(self, name: str, orders: Orders, grid: Grid) -> np.ndarray:
        return _known(self.study, self.profiles, name, orders, grid)

    @functools.cached_property
    def design(self) -> sparse.csr_array:
        """From the weights to the readings."""
        return _design(self.study, self.form)

    @functools.cached_property
    def errors(self) -> np.ndarray:
        """The fit minus each reading."""
        return self.design @ self.weights - np.concatenate([each.values for each in self.study.readings.values()])

    @functools.cached_property
    def residual(self) -> np.ndarray:
        """Every weighted residual: readings, then equations, then the ridge."""
        scale = self.weighting
        equations = scale.equations * self.form.residual(self.weights, self.known)
        return np.r_[scale.readings * self.errors, equations, scale.ridge * (self.weights - scale.anchor)]

    @functools.cached_property
    def cost(self) -> float:
        """Chi-square."""
        return float(np.nan_to_num(self.residual @ self.residual, nan=np.inf))

    def factorised(self, jacobian: sparse.csr_array | None = None) -> System:
        jacobian = self.form.jacobian(self.weights, self.known) if jacobian is None else jacobian
        matrix = sparse.vstack([self.design, jacobian], format="csr")
        matrix.data *= np.repeat(np.r_[self.weighting.readings, self.weighting.equations], np.diff(matrix.indptr))
        groups = [len(each.values) for each in self.study.readings.values()] if len(self.form.bases) > 1 else []
        normal = Normal(matrix, self.weighting.ridge**2, sweep_order(list(self.form.bases.values())), groups)
        return System(matrix, normal, self.errors)

    @functools.cached_property
    def freedom(self) -> np.ndarray:
        """For each measured field, its readings less the degrees of freedom that the fields' fit takes from them."""
        trust = self.weighting.readings[:, None]
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (len(trust), PROBES))
        fitted = trust * (self.design @ self.system.normal.solve(self.design.T @ (trust * probes)))
        spare = (trust[:, 0] > 0) - np.mean(probes * fitted, axis=1)
        return np.array([max(own.sum(), 1.0) for own in by_field(self.study, spare)])

    def respond(self, push: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How the weights give way to changes of the residual (the columns of `push`), and what is left of those."""
        (matrix, normal, _), ridge = self.system, self.weighting.ridge[:, None]
        count = matrix.shape[0]
        shift = -normal.solve(matrix.T @ push[:count] + ridge * push[count:])
        return shift, push + np.r_[matrix @ shift, ridge * shift]

    def settled(self, system: System | None = None) -> Fit:
        """The best fields for these coefficients, by Gauss-Newton steps from the factors in `system` or fresh ones."""
        fit, linear = self._with(system or self.factorised()), _linear(self.study)
        # The first step is exact for a linear equation, unless the factors are another fit's.
        fresh, exact = fit.system.errors is self.errors, linear and fit.system.errors is self.errors
        for turn in range(24):
            shift, left = fit.respond(fit.residual[:, None])
            expected, before, fit = float(np.sum(left**2)), fit, replace(fit, weights=fit.weights + shift[:, 0])
            gap = abs(fit.cost - expected)
            # While the fields stay near where the factors were made, those serve for more steps and for derivatives.
            drift = zip(by_field(self.study, fit.errors - fit.system.errors), self.study.readings.values())
            near = exact or all(own.std() < STALE * each.values.std() for own, each in drift)
            if not np.isfinite(fit.cost) or (near and gap < 0.02 + 1e-5 * expected) or (exact and turn):
                break
            if fresh := not (near and (fresh or gap < 0.3 * abs(before.cost - expected) + 0.02)):
                fit, exact = fit._with(fit.factorised()), linear
        return fit

    def _with(self, system: System) -> Fit:
        """A copy with other factors, and with the residuals that are already worked out."""
        fit = replace(self, system=system)
        fit.__dict__.update({name: self.__dict__[name] for name in ("errors", "residual") if name in self.__dict__})
        return fit

    @property
    def parameters(self) -> np.ndarray:
        return np.concatenate([profile.parameters for profile in self.profiles.values()])

    def split(self, parameters: np.ndarray) -> dict[str, np.ndarray]:
        ends = np.cumsum([len(profile.parameters) for profile in self.profiles.values()])
        return dict(zip(self.profiles, np.split(parameters, ends[:-1])))

    def moved(self, step: np.ndarray, shift: np.ndarray | float = 0.0) -> Fit:
        """With the parameters and the weights changed, and the knots carried along by the jumps."""
        parts = self.split(self.parameters + step)
        profiles = {name: profile.with_parameters(parts[name]) for name, profile in self.profiles.items()}
        mesh: Mesh = tuple(axis.moved(_breaks(self.study, profiles, i)) for i, axis in enumerate(self.form.mesh))
        form = self.form if mesh == self.form.mesh else WeakForm(self.study.problem, mesh)
        return replace(self, profiles=profiles, form=form, weights=self.weights + shift)

    @functools.cached_property
    def directions(self) -> tuple[np.ndarray, np.ndarray]:
        """The derivatives of the weights and of the residual by each parameter, with the fields kept at their best."""
        pushes, step = [], 1e-7
        for name, units in self.split(np.eye(len(self.parameters))).items():
            if isinstance(shape := self.profiles[name], Patches):
                pushes.append(self.push(name, shape.bases(len(self.form.mesh)), shape.raster[1]))
            else:
                pushes += [(self.moved(step * unit).residual - self.residual) / step for unit in units]
        return self.respond(np.column_stack(pushes))

    def push(self, name: str, bases: tuple[Basis, ...], changes: sparse.sparray) -> np.ndarray:
        """The residual's response, at fixed fields, to adding splines to an unknown: one for each column of weights."""
        jacobian = (self.form.jacobian(self.weights, self.known, {name: bases}) @ changes).toarray()
        return np.pad(self.weighting.equations[:, None] * jacobian, [(len(self.errors), self.form.size), (0, 0)])

    @functools.cached_property
    def fisher(self) -> np.ndarray:
        left, spreads = self.directions[1], self.split(np.full(len(self.parameters), LEVEL_SPREAD))
        for name in self.study.gauges:
            spreads[name][0] = HELD * self.profiles[name].levels[0]
        return left.T @ left + np.diag(np.concatenate(list(spreads.values())) ** -2)

    @functools.cached_property
    def information(self) -> np.ndarray:
        """The precision matrix of the parameters."""
        return self.fisher + penalty(self.profiles.values())[2]

    @functools.cached_property
    def variances(self) -> np.ndarray:
        return np.diag(np.linalg.inv(self.information))

    @property
    def objective(self) -> float:
        return self.cost + penalty(self.profiles.values())[0]

    def step(self, damping: float = 0.0, profiles: Profiles | None = None) -> tuple[np.ndarray, float]:
        """The Gauss-Newton step, and how far it should lower the objective; under the priors of `profiles` if given."""
        gradient, step = self.directions[1].T @ self.residual, np.zeros(len(self.parameters))
        fisher, profiles = self.fisher + damping * np.diag(np.diag(self.fisher)), profiles or self.profiles
        first = prior = penalty(profiles.values())
        # The priors on shapes are far from quadratic, and much cheaper to update than the fields.
        for _ in range(6 if first[2].any() else 1):
            step -= cho_solve(cho_factor(fisher + prior[2]), gradient + fisher @ step + prior[1])
            step *= min(profiles[name].reach(own) for name, own in self.split(step).items())
            parts = self.split(self.parameters + step)
            prior = penalty(shape.with_parameters(parts[name]) for name, shape in profiles.items())
        return step, first[0] - prior[0] - step @ (2 * gradient + self.fisher @ step)

    def optimised(self, tolerance: float = 0.01, steps: int = 12) -> Fit:
        """The best parameters for this structure. It stops when a step would lower chi-square by under `tolerance`."""
        fit, damping = self, 0.0
        for _ in range(steps):
            step, gain = fit.step(damping)
            if 0 <= gain < tolerance * max(fit.cost / len(fit.errors), 1):
                break
            try:
                # Large factors are dearer than the few more steps that old ones need after a small move.
                keep = fit.system.matrix.nnz > DEAR and np.abs(step).max() < STALE
                trial = fit.moved(step, fit.directions[0] @ step).settled(fit.system if keep else None)
            except np.linalg.LinAlgError:
                trial = fit
            fit, damping = (trial, damping / 10) if trial.objective < fit.objective else (fit, max(10 * damping, 0.01))
        return fit


def penalty(shapes: Iterable[Shape]) -> tuple[float, np.ndarray, np.ndarray]:
    """The priors on shapes, as in `Patches.penalty`."""
    costs, gradients, curvatures = zip(*(shape.penalty() for shape in shapes))
    return sum(costs), np.concatenate(gradients), block_diag(*curvatures)


def by_field(study: Study, values: np.ndarray) -> list[np.ndarray]:
    """Split what has one entry for each reading."""
    return np.split(values, np.cumsum([len(each.values) for each in study.readings.values()]))[:-1]


def _breaks(study: Study, profiles: Profiles, axis: int) -> list[float]:
    own = [profile for profile in profiles.values() if isinstance(profile, Profile) and profile.axis == axis]
    # On a ring, the last level meets the first.
    return [0.0] * (bool(own) and study.axes[axis].periodic) + [p for each in own for p in each.places.tolist()]


def _known(study: Study, profiles: Profiles, name: str, orders: Orders, grid: Grid) -> np.ndarray:
    return profiles[name].on(grid) if name in profiles else study.inputs[name].on(grid, orders)


@functools.lru_cache(maxsize=2)
def _design(study: Study, form: WeakForm) -> sparse.csr_array:
    blocks = []
    for name, readings in study.readings.items():
        own = design(form.bases[name], readings.points)
        entries = own.data, own.indices + form.slices[name].start, own.indptr
        blocks.append(sparse.csr_array(entries, shape=(own.shape[0], form.size)))
    return sparse.vstack(blocks, format="csr")


def _linear(study: Study) -> bool:
    problem = study.problem
    sides = [*problem.strong, *(condition.residual for condition in problem.conditions)]
    return not any(problem.jets(slope(side, *field)) for side in sides for field in problem.jets(side))
