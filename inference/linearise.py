"""From an exact fit to the likelihood of every other structure near it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from saltus.equations.splines import Axis, Basis
from saltus.inference.fit import Fit, Profiles, by_field
from saltus.inference.profile import Profile
from saltus.inference.residuals import inflation
from saltus.models.evidence import DRIFT_TERMS, Evidence, Field, Unknown

SLABS = 160  # along an unknown's axis, unless the mesh has more cells
RANK, NODES = 128, 512  # arrays are padded to these or their doubles, so that most fits share one compilation


@dataclass(frozen=True)
class Linearised:
    """The evidence around `fit`."""

    fit: Fit
    evidence: Evidence
    nodes: dict[str, np.ndarray]
    """For each unknown, the edges of thin slabs along its axis."""
    shift: np.ndarray
    """The derivative of the spline weights by the effect in each slab."""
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

    def weights(self, profiles: Profiles) -> np.ndarray:
        """The best spline weights for other coefficients."""
        own = self.fit.profiles
        changes = [profiles[name].averages(edges) - own[name].averages(edges) for name, edges in self.nodes.items()]
        return self.fit.weights + self.shift @ np.concatenate(changes)


def linearise(fit: Fit) -> Linearised:
    study, profiles = fit.study, fit.profiles
    nodes = {name: _nodes(fit, profile) for name, profile in profiles.items()}
    shift, lefts = fit.respond(np.hstack([_push(fit, name, nodes[name]) for name in profiles]))
    lefts = np.hstack([fit.directions[1], lefts])

    # An orthonormal basis for the columns, in which those of the fit's own parameters come first.
    gram = lefts.T @ lefts
    norms = np.sqrt(np.diag(gram))
    norms = np.maximum(norms, 1e-9 * norms.max())
    norms[: len(fit.parameters)] /= 30
    values, vectors = np.linalg.eigh(gram / np.outer(norms, norms))
    size = RANK * (1 + (sum(map(len, nodes.values())) > 2 * SLABS))
    keep = np.flatnonzero(values > 1e-11 * values[-1])[::-1][: min(size, len(fit.errors) // 4)]
    basis = np.zeros((len(gram), size))
    basis[:, : len(keep)] = vectors[:, keep] / np.sqrt(values[keep]) / norms[:, None]
    columns, misfit = gram @ basis, (fit.residual @ lefts) @ basis

    exact, start = fit.split(columns[: len(fit.parameters)]), len(fit.parameters)
    unknowns, target = {}, -misfit
    for name, profile in profiles.items():
        edges = nodes[name]
        slabs, start = columns[start : start + len(edges) - 1], start + len(edges) - 1
        table = _table(profile, edges, slabs, exact[name])
        trends = legendre.legvander(edges[1:] + edges[:-1] - 1, DRIFT_TERMS)[:, 1:].T @ slabs
        ends = np.abs(edges - np.r_[0, profile.places, 1][:, None]).argmin(1)
        target = target + profile.levels[list(profile.pattern)] @ np.diff(table[ends], axis=0)
        target = target + profile.drift @ trends[: len(profile.drift)]
        spare = NODES * 2 ** max(math.ceil(math.log2(len(edges) / NODES)), 0) - len(edges)
        axis = study.axes[profile.axis or 0]
        unknowns[name] = Unknown(
            profile.axis is not None,
            *np.array([profile.scale, profile.power, axis.low, axis.high]),
            np.r_[edges, 2.0 + np.arange(spare)],
            np.pad(table, [(0, spare), (0, 0)], "edge"),
            trends,
        )

    rest = by_field(study, (fit.residual - lefts @ (basis @ misfit))[: len(fit.errors)])
    fields, inflations = {}, []
    for (name, readings), own, trust, count in zip(
        study.readings.items(), rest, by_field(study, fit.weighting.readings), fit.freedom
    ):
        fields[name] = Field(1 / trust.max(), own @ own, count)
        inflations.append(inflation(readings.points[trust > 0], own[trust > 0]))
    variance = sum(each.squares for each in fields.values()) / max(fit.freedom.sum() - len(keep), 1)
    evidence = Evidence(unknowns, fields, target, np.float64(max(inflations)), np.float64(1.0))
    variance = float(variance * evidence.inflation)
    gain = float(misfit @ misfit / variance - len(keep))
    return Linearised(fit, evidence, nodes, shift, misfit, gain, variance, columns[: len(fit.parameters)])


def _nodes(fit: Fit, profile: Profile) -> np.ndarray:
    """The edges of slabs, each of which holds whole Gauss points of one cell."""
    if profile.axis is None:
        return np.array([0.0, 1.0])
    axis = fit.form.mesh[profile.axis]
    cells = len(axis.edges) - 1
    weights = axis.quadrature()[1].reshape(cells, -1)
    starts = np.array(axis.edges[:-1])[:, None] + np.cumsum(weights, axis=1) - weights
    starts[:, 0] = axis.edges[:-1]
    return np.r_[starts[:, :: math.ceil(weights.size / SLABS)].ravel(), 1.0]


def _push(fit: Fit, name: str, edges: np.ndarray) -> np.ndarray:
    """The change of the residual with the effect in each slab, at fixed fields."""
    profile = fit.profiles[name]
    axes = [Axis(0, 1, edges=tuple(edges) if i == profile.axis else (0.0, 1.0)) for i in range(len(fit.form.mesh))]
    jacobian = fit.form.jacobian(fit.weights, fit.known, {name: tuple(Basis(axis, 0) for axis in axes)}).toarray()
    slope = profile.power * profile.scale * profile.effect((edges[1:] + edges[:-1]) / 2) ** (profile.power - 1)
    return np.pad(fit.weighting.equations[:, None] * jacobian * slope, [(len(fit.errors), fit.form.size), (0, 0)])


def _table(profile: Profile, edges: np.ndarray, slabs: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """The running sum of the slabs, bent near each jump so that its slope is the exact one for moving that jump."""
    table = np.cumsum(np.pad(slabs, [(1, 0), (0, 0)]), axis=0)
    ends, steps = np.r_[0, profile.places, 1], -np.diff(profile.levels[list(profile.pattern)])
    for j, (place, step, moving) in enumerate(zip(profile.places, steps, exact[len(exact) - len(steps) :])):
        node = np.abs(edges - place).argmin()
        for slab, far in (node - 1, ends[j]), (node, ends[j + 2]):
            width = edges[slab + 1] - edges[slab]
            share = (edges - place) / (far - place)
            taper = (share > 0) * (share < 1 - 1e-9) * np.exp(-np.maximum(np.abs(edges - place) / width - 1, 0))
            table += np.outer((edges - place) * taper, moving / step - slabs[slab] / width)
    return table
