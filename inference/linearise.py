"""From an exact fit to the likelihood of every other structure near it."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre
from scipy import sparse

from saltus.equations.splines import Axis, Basis
from saltus.inference.fit import HELD, Fit, Profiles, Shape, by_field, penalty
from saltus.inference.meshing import correlation
from saltus.inference.patches import Patches
from saltus.inference.profile import Profile
from saltus.models.evidence import DRIFT_TERMS, Evidence, Field, Unknown

SLABS = 160  # along an unknown's axis, unless the mesh has more cells
RANK, NODES = 64, 512  # arrays are padded to these or their doubles, so that most fits share one compilation


@dataclass(frozen=True)
class Linearised:
    """The evidence around `fit`."""

    fit: Fit
    evidence: Evidence
    nodes: dict[str, np.ndarray]
    """For each unknown, the edges of thin slabs along its axis."""
    shift: np.ndarray
    """The derivative of the spline weights by the effect in each slab or region, and then by each shape parameter."""
    follow: np.ndarray
    scatter: np.ndarray
    """Given the effects, the shape parameters have the mean `follow @ change` and the covariance `scatter scatter'`."""
    misfit: np.ndarray
    """The whitened residuals of the fit itself: what a better coefficient could explain."""
    gain: float
    """How much of its chi-square that is, beyond chance, in units of `variance`."""
    variance: float
    """Of a whitened residual, allowing for correlation."""
    own: np.ndarray
    """The sensitivity to each of the fit's own parameters."""

    @property
    def unexplained(self) -> float:
        """The chi-square that would be left if the coefficients were free to take any shape."""
        return self.fit.cost - self.misfit @ self.misfit

    def completed(self, profiles: Profiles, rng: np.random.Generator) -> tuple[Profiles, np.ndarray]:
        """Other coefficients with their borders drawn to suit them, and how they differ from the fit's, for `shift`."""
        completed = dict(profiles)
        change = self._effects(profiles) - self._own_effects
        shapes = moves = self.follow @ change + self.scatter @ rng.normal(size=len(self.scatter)) * self.variance**0.5
        for name, shape in profiles.items():
            if isinstance(shape, Patches):
                step, moves = np.split(moves, [len(shape.parameters) - len(shape.levels)])
                completed[name] = shape.with_parameters(shape.parameters + np.r_[0 * shape.levels, step])
        return completed, np.concatenate([change, shapes])

    def _effects(self, profiles: Profiles) -> np.ndarray:
        return np.concatenate([_effects(profiles[name], edges) for name, edges in self.nodes.items()])

    @functools.cached_property
    def _own_effects(self) -> np.ndarray:
        return self._effects(self.fit.profiles)


def linearise(fit: Fit, errors: Mapping[str, np.ndarray] | None = None) -> Linearised:
    """`errors` is what the mesh adds to each unknown's levels. It is taken off them, and added to their uncertainty."""
    study, profiles, indices = fit.study, fit.profiles, fit.split(np.arange(len(fit.parameters)))
    nodes = {name: _nodes(fit, profile) for name, profile in profiles.items()}
    shaping = [indices[name][len(each.levels) :] for name, each in profiles.items() if isinstance(each, Patches)]
    shapes = np.concatenate([np.zeros(0, int), *shaping])
    own = np.setdiff1d(np.arange(len(fit.parameters)), shapes)
    responses = [
        [each[:, indices[name][: len(profile.levels)]] for each in fit.directions]
        if isinstance(profile, Patches)
        else fit.respond(_push(fit, name, profile, nodes[name]))
        for name, profile in profiles.items()
    ]
    shift = np.hstack([*(each[0] for each in responses), fit.directions[0][:, shapes]])
    lefts = np.hstack([fit.directions[1][:, own], *(each[1] for each in responses)])

    # Borders are integrated out: they follow any change of the rest, as far as their prior lets them.
    _, pull, stiffness = penalty(profiles.values())
    scatter = np.linalg.inv(np.linalg.cholesky(fit.information[np.ix_(shapes, shapes)])).T
    follow = -scatter @ (scatter.T @ (fit.directions[1][:, shapes].T @ lefts))
    lefts = lefts + fit.directions[1][:, shapes] @ follow if shapes.size else lefts
    gram = lefts.T @ lefts + follow.T @ stiffness[np.ix_(shapes, shapes)] @ follow

    size = RANK * 2 ** math.ceil(math.log2(max(sum(map(len, nodes.values())) / (2 * SLABS), 3 * len(own) / RANK, 1)))
    basis = _basis(gram, len(own), min(size - len(study.gauges), len(fit.errors) // 4))
    columns, misfit = gram @ basis, (fit.residual @ lefts + pull[shapes] @ follow) @ basis
    rest = fit.residual - lefts @ (basis @ misfit)
    fields = {
        name: Field(readings.repeats**0.5 / trust.max(), left @ left, count)
        for (name, readings), left, trust, count in zip(
            study.readings.items(), by_field(study, rest), by_field(study, fit.weighting.readings), fit.freedom
        )
    }
    inflation = np.float64(correlation(fit, rest))
    variance = float(
        inflation * sum(each.squares for each in fields.values()) / max(fit.freedom.sum() - len(misfit), 1)
    )
    gain = float(misfit @ misfit / variance - len(misfit))
    if errors:
        rows = np.searchsorted(own, np.concatenate([indices[name][: len(error)] for name, error in errors.items()]))
        bias = np.concatenate(list(errors.values())) @ columns[rows]
        whiten = np.linalg.inv(np.linalg.cholesky(np.eye(len(bias)) + np.outer(bias, bias) / variance)).T
        columns, misfit = columns @ whiten, (misfit + bias) @ whiten
    columns, misfit = np.pad(columns, [(0, 0), (0, size - len(misfit))]), np.pad(misfit, (0, size - len(misfit)))

    unknowns, target, start = {}, -misfit, len(own)
    for name, profile in profiles.items():
        slabs, start = columns[start : start + len(nodes[name]) - 1], start + len(nodes[name]) - 1
        unknowns[name], fitted = _unknown(
            fit, profile, nodes[name], slabs, columns[: len(own)][np.isin(own, indices[name])]
        )
        target = target + fitted
        if name in study.gauges:
            # A spare row holds the mean effect still. The readings' part is linear only at the fit's own size.
            row, mean = -1 - list(study.gauges).index(name), _effects(profile, nodes[name]) @ np.diff(nodes[name])
            weight = np.sqrt(variance) / (HELD * np.abs(profile.effects).mean())
            unknowns[name].table[:, row], target[row] = weight * np.minimum(unknowns[name].nodes, 1), weight * mean
    evidence = Evidence(unknowns, fields, target, inflation, np.float64(1.0))
    return Linearised(
        fit, evidence, nodes, shift, follow[:, len(own) :], scatter, misfit, gain, variance, columns[: len(own)]
    )


def _basis(gram: np.ndarray, first: int, most: int) -> np.ndarray:
    """Combinations of some columns that are orthonormal and span most of them, and the `first` of them above all."""
    norms = np.sqrt(np.diag(gram))
    norms = np.maximum(norms, 1e-9 * norms.max())
    norms[:first] /= 30
    values, vectors = np.linalg.eigh(gram / np.outer(norms, norms))
    keep = np.flatnonzero(values > 1e-11 * values[-1])[::-1][:most]
    return vectors[:, keep] / np.sqrt(values[keep]) / norms[:, None]


def _unknown(
    fit: Fit, shape: Shape, edges: np.ndarray, slabs: np.ndarray, exact: np.ndarray
) -> tuple[Unknown, np.ndarray]:
    """One unknown's tables, and its part of the whitened residuals in the fit itself."""
    table, axis = np.cumsum(np.pad(slabs, [(1, 0), (0, 0)]), axis=0), Axis(0.0, 1.0)
    trends = legendre.legvander(edges[1:] + edges[:-1] - 1, DRIFT_TERMS)[:, 1:].T @ slabs
    if isinstance(shape, Patches):
        coords, fitted = 2, shape.effects @ slabs
    else:
        coords, axis = int(shape.axis is not None), fit.study.axes[shape.axis or 0]
        table += _bend(shape, edges, slabs, exact)
        ends = np.abs(edges - np.r_[0, shape.places, 1][:, None]).argmin(1)
        fitted = shape.effects @ np.diff(table[ends], axis=0) + shape.drift @ trends[: len(shape.drift)]
    spare = NODES * 2 ** max(math.ceil(math.log2(len(edges) / NODES)), 0) - len(edges)
    scale, power, low, high = np.array([shape.scale, shape.power, axis.low, axis.high])
    nodes, table = np.r_[edges, 2.0 + np.arange(spare)], np.pad(table, [(0, spare), (0, 0)], "edge")
    return Unknown(coords, scale, power, low, high, nodes, table, trends), fitted


def _effects(shape: Shape, edges: np.ndarray) -> np.ndarray:
    return shape.effects if isinstance(shape, Patches) else shape.averages(edges)


def _nodes(fit: Fit, profile: Shape) -> np.ndarray:
    """The edges of slabs, each of which holds whole Gauss points of one cell."""
    if isinstance(profile, Patches) or profile.axis is None:
        return np.linspace(0, 1, len(profile.pattern) + 1)
    axis = fit.form.mesh[profile.axis]
    cells = len(axis.edges) - 1
    weights = axis.quadrature()[1].reshape(cells, -1)
    starts = np.array(axis.edges[:-1])[:, None] + np.cumsum(weights, axis=1) - weights
    starts[:, 0] = axis.edges[:-1]
    return np.r_[starts[:, :: math.ceil(weights.size / SLABS)].ravel(), 1.0]


def _push(fit: Fit, name: str, profile: Profile, edges: np.ndarray) -> np.ndarray:
    """The change of the residual with the effect in each slab, at fixed fields."""
    axes = [Axis(0, 1, edges=tuple(edges) if i == profile.axis else (0.0, 1.0)) for i in range(len(fit.form.mesh))]
    slope = profile.power * profile.scale * profile.effect((edges[1:] + edges[:-1]) / 2) ** (profile.power - 1)
    return fit.push(name, tuple(Basis(axis, 0) for axis in axes), sparse.diags_array(slope))


def _bend(profile: Profile, edges: np.ndarray, slabs: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """What the running sum of the slabs lacks near each jump for its slope to be the exact one for moving that jump."""
    table = np.zeros((len(edges), slabs.shape[1]))
    ends, steps = np.r_[0, profile.places, 1], -np.diff(profile.effects)
    for j, (place, step, moving) in enumerate(zip(profile.places, steps, exact[len(exact) - len(steps) :])):
        node = np.abs(edges - place).argmin()
        for slab, far in (node - 1, ends[j]), (node, ends[j + 2]):
            width = edges[slab + 1] - edges[slab]
            share = (edges - place) / (far - place)
            taper = (share > 0) * (share < 1 - 1e-9) * np.exp(-np.maximum(np.abs(edges - place) / width - 1, 0))
            table += np.outer((edges - place) * taper, moving / step - slabs[slab] / width)
    return table
