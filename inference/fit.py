"""The exact fit of given coefficients to the readings, with the fields eliminated by least squares."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from saltus.equations.banded import Normal, sweep_order
from saltus.equations.splines import Spline, design
from saltus.equations.study import Study
from saltus.equations.symbols import Orders
from saltus.equations.weak import Grid, Mesh, WeakForm, slope
from saltus.inference.profile import Profile

# Both are relative to what the readings say about one spline weight. Their ratio is as much as float64 can factorise.
RIGID = 1e9  # the weight of an equation that holds exactly
RIDGE = 1e-5  # the pull of a weight to where it started, which settles those that nothing else determines
PROBES = 24  # random vectors for the degrees of freedom that the fields use up
LEVEL_SPREAD = 30.0  # of an effect within one descent: it only keeps an undetermined one finite

Profiles = Mapping[str, Profile]


@dataclass(frozen=True)
class Weighting:
    """What multiplies each residual: of the readings (1/noise, or 0 for a spike), the equations and the ridge."""

    readings: np.ndarray
    equations: np.ndarray
    ridge: np.ndarray
    anchor: np.ndarray


@dataclass(frozen=True)
class Fit:
    """Coefficients, and the spline weights of the fields on a mesh whose knots follow the jumps."""

    study: Study
    profiles: Profiles
    form: WeakForm
    weights: np.ndarray
    weighting: Weighting

    @classmethod
    def start(
        cls,
        study: Study,
        profiles: Profiles,
        cells: Sequence[float],
        fields: Mapping[str, Spline],
        trust: np.ndarray,
        stiffness: float = RIGID,
    ) -> "Fit":
        """Carry `fields` to a new mesh and settle them. `trust` is 1/noise for each reading of each field in turn."""
        mesh = tuple(axis.divided(n, _breaks(study, profiles, i)) for i, (axis, n) in enumerate(zip(study.axes, cells)))
        form = WeakForm(study.problem, mesh)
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
        equations = np.sqrt(stiffness / (norms + 1e-16 * np.median(norms)))
        return cls(
            study, profiles, form, weights, Weighting(trust, equations, np.sqrt(RIDGE * precision), weights)
        ).settled()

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

    @functools.cached_property
    def system(self) -> tuple[sparse.csr_array, Normal]:
        """The derivative of the readings' and equations' residuals by the weights, and its normal equations."""
        matrix = sparse.vstack([self.design, self.form.jacobian(self.weights, self.known)], format="csr")
        matrix.data *= np.repeat(np.r_[self.weighting.readings, self.weighting.equations], np.diff(matrix.indptr))
        return matrix, Normal(matrix, self.weighting.ridge**2, sweep_order(list(self.form.bases.values())))

    @functools.cached_property
    def freedom(self) -> np.ndarray:
        """For each measured field, its readings less the degrees of freedom that the fields' fit takes from them."""
        trust = self.weighting.readings[:, None]
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (len(trust), PROBES))
        fitted = trust * (self.design @ self.system[1].solve(self.design.T @ (trust * probes)))
        spare = (trust[:, 0] > 0) - np.mean(probes * fitted, axis=1)
        return np.array([max(own.sum(), 1.0) for own in by_field(self.study, spare)])

    def respond(self, push: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How the weights give way to changes of the residual (the columns of `push`), and what is left of those."""
        (matrix, normal), ridge = self.system, self.weighting.ridge[:, None]
        count = matrix.shape[0]
        shift = -normal.solve(matrix.T @ push[:count] + ridge * push[count:])
        return shift, push + np.r_[matrix @ shift, ridge * shift]

    def settled(self) -> "Fit":
        """The best fields for these coefficients, by Gauss-Newton steps."""
        fit, linear = self, _linear(self.study)
        for _ in range(12):
            shift, left = fit.respond(fit.residual[:, None])
            expected, before, fit = float(np.sum(left**2)), fit, replace(fit, weights=fit.weights + shift[:, 0])
            # A step this short leaves the factor good for the derivatives that follow.
            close = abs(fit.cost - expected) < 0.02 + 1e-5 * expected and before.cost - expected < 1 + 1e-3 * expected
            if linear or close:
                fit.__dict__["system"] = before.system
            if close or not np.isfinite(fit.cost):
                break
        return fit

    @property
    def parameters(self) -> np.ndarray:
        return np.concatenate([profile.parameters for profile in self.profiles.values()])

    def split(self, parameters: np.ndarray) -> dict[str, np.ndarray]:
        ends = np.cumsum([len(profile.parameters) for profile in self.profiles.values()])
        return dict(zip(self.profiles, np.split(parameters, ends[:-1])))

    def moved(self, step: np.ndarray, shift: np.ndarray | float = 0.0) -> "Fit":
        """With the parameters and the weights changed, and the knots carried along by the jumps."""
        parts = self.split(self.parameters + step)
        profiles = {name: profile.with_parameters(parts[name]) for name, profile in self.profiles.items()}
        mesh: Mesh = tuple(axis.moved(_breaks(self.study, profiles, i)) for i, axis in enumerate(self.form.mesh))
        form = self.form if mesh == self.form.mesh else WeakForm(self.study.problem, mesh)
        return replace(self, profiles=profiles, form=form, weights=self.weights + shift)

    @functools.cached_property
    def directions(self) -> tuple[np.ndarray, np.ndarray]:
        """The derivatives of the weights and of the residual by each parameter, with the fields kept at their best."""
        step = 1e-7
        push = [(self.moved(step * unit).residual - self.residual) / step for unit in np.eye(len(self.parameters))]
        return self.respond(np.stack(push, axis=1))

    @functools.cached_property
    def information(self) -> np.ndarray:
        """The precision matrix of the parameters."""
        left = self.directions[1]
        return left.T @ left + np.eye(left.shape[1]) / LEVEL_SPREAD**2

    def optimised(self, tolerance: float = 0.01, steps: int = 12) -> "Fit":
        """The best parameters for this structure. It stops when a step would lower chi-square by under `tolerance`."""
        fit, damping = self, 0.0
        for _ in range(steps):
            shift, left = fit.directions
            gradient, information = left.T @ fit.residual, fit.information
            if gradient @ np.linalg.solve(information, gradient) < tolerance * max(fit.cost / len(fit.errors), 1):
                break
            step = -np.linalg.solve(information + damping * np.diag(np.diag(information)), gradient)
            step *= min(fit.profiles[name].reach(own) for name, own in fit.split(step).items())
            try:
                trial = fit.moved(step, shift @ step).settled()
            except np.linalg.LinAlgError:
                trial = fit
            fit, damping = (trial, damping / 10) if trial.cost < fit.cost else (fit, max(10 * damping, 0.03))
        return fit


def by_field(study: Study, values: np.ndarray) -> list[np.ndarray]:
    """Split what has one entry for each reading."""
    return np.split(values, np.cumsum([len(each.values) for each in study.readings.values()]))[:-1]


def _breaks(study: Study, profiles: Profiles, axis: int) -> list[float]:
    own = [profile for profile in profiles.values() if profile.axis == axis]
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
