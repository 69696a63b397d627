"""Draws of everything, from stage 2 or from stage 3, and the arrays of a result that hold them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from saltus.equations.smoothing import smooth
from saltus.equations.splines import Basis
from saltus.equations.study import Study
from saltus.inference.fit import Profiles, Shape, by_field
from saltus.inference.meshing import noise
from saltus.inference.patches import Patches
from saltus.inference.search import Posterior
from saltus.inference.structures import flattened
from saltus.jumps import curves, maps
from saltus.jumps.stages import SAMPLES, SIDE, Groups, Network, proposed

MOST_NUMBERS = 4_000_000  # in the stored draws of the fields


@dataclass(frozen=True)
class Found:
    """The chains are laid end to end.

    For each field, `fields` holds its bases and a thinned set of draws of its spline weights, the best fit first.
    """

    chains: int
    coefficients: Sequence[Profiles]
    fields: Mapping[str, tuple[tuple[Basis, ...], np.ndarray]]
    noise: Mapping[str, np.ndarray]
    spikes: Mapping[str, np.ndarray]
    extra: Mapping[str, np.ndarray] = field(default_factory=dict)

    def stored(self, study: Study) -> tuple[Groups, dict[str, dict[str, Any]]]:
        """The arrays of a result, and each coefficient's entry in its summary."""
        groups, entries, traces = {}, {}, {f"{name}_noise": draws for name, draws in self.noise.items()}
        for name, coords in study.problem.unknowns.items():
            groups[f"coefficients/{name}"] = kind(coords).stored([draw[name] for draw in self.coefficients])
            entries[name], own = kind(coords).summarised(groups[f"coefficients/{name}"], study.axes)
            traces |= {f"{name}_{part}": trace for part, trace in own.items()}
        traces |= {site.replace(".", "_"): trace for site, trace in self.extra.items()}
        posterior = xr.Dataset()
        for name, trace in traces.items():
            dims = ("chain", "draw", *(f"{name}_dim_{i}" for i in range(trace.ndim - 1)))
            posterior[name] = dims, trace.reshape(self.chains, -1, *trace.shape[1:])
        posterior = posterior.assign_coords({dim: np.arange(size) for dim, size in posterior.sizes.items()})
        groups["posterior"] = posterior.drop_vars("log_density", errors="ignore")
        if "log_density" in posterior:
            groups["sample_stats"] = posterior[["log_density"]].rename(log_density="lp")
        for name, (bases, weights) in self.fields.items():
            layout = [{"axis": asdict(basis.axis), "degree": basis.degree, "repeat": basis.repeat} for basis in bases]
            departures = (weights[1:] - weights[0]).astype(np.float32)
            groups[f"fields/{name}"] = xr.Dataset(
                {"best": ("weight", weights[0]), "departure": (("sample", "weight"), departures)},
                attrs={"bases": json.dumps(layout)},
            )
        return groups | {
            f"spikes/{name}": xr.Dataset({"spike": ("reading", own)}) for name, own in self.spikes.items()
        }, entries


def kind(coords: Sequence[str]) -> Any:
    """The module that stores, evaluates and sums up a coefficient of these coordinates."""
    return maps if len(coords) == 2 else curves


def from_plateaus(study: Study, network: Network, groups: Groups, rng: np.random.Generator) -> Found:
    """Levels as stage 2 drew them, and each jump anywhere on its ramp."""
    best = proposed(study, groups)
    draws = [{name: _blurred(best[name], name, groups, rng) for name in best} for _ in range(400)]
    fields, sds, points = {}, {}, rng.random((5000, len(study.axes)))
    for name in study.problem.fields:
        spline = smooth(study.axes, points, network(name, points)).spline
        fields[name] = spline.bases, spline.weights.reshape(1, -1)
        if name in study.readings:
            errors = spline.at(study.readings[name].points) - study.readings[name].values
            sds[name] = np.sqrt(errors @ errors / rng.chisquare(len(errors), len(draws)))
    return Found(2, draws, fields, sds, {name: np.zeros(len(r.values), bool) for name, r in study.readings.items()})


def _blurred(shape: Shape, name: str, groups: Groups, rng: np.random.Generator) -> Shape:
    if f"plateaus/{name}" not in groups:
        return shape
    levels = groups[f"plateaus/{name}"]["level"].values
    own = np.abs(shape.scale * shape.levels[:, None] ** shape.power - np.median(levels, axis=0)).argmin(1)
    shape = replace(shape, levels=(rng.choice(levels)[own] / shape.scale) ** shape.power)
    if isinstance(shape, Patches):
        used = list(dict.fromkeys(own.tolist()))
        levels = shape.levels[[own.tolist().index(each) for each in used]]
        offsets = np.full(len(shape.offsets), rng.normal(0, 0.5 / SIDE))
        return replace(shape, levels=levels, pattern=tuple(map(used.index, own.tolist())), offsets=offsets)
    # The curve's slope serves as a density for the place of the nearest jump.
    unit, slope = np.arange(1, SAMPLES) / SAMPLES, np.diff(groups[f"pinn/{name}"]["value"].values) ** 2 + 1e-300
    owner = np.searchsorted((shape.places[1:] + shape.places[:-1]) / 2, unit)
    odds = [slope * (owner == jump) for jump in range(len(shape.places))]
    return replace(shape, places=np.array([rng.choice(unit, p=each / each.sum()) for each in odds]))


def from_posterior(posterior: Posterior, rng: np.random.Generator) -> Found:
    """Stage 3's draws, and fields to go with some of them."""
    sampler, flat = posterior.sampler, flattened(posterior.draws)
    around, fit = sampler.around, sampler.around.fit
    chains, length = posterior.draws["log_density"].shape
    draws, changes = zip(*(around.completed(sampler.shapes(flat, index), rng) for index in range(chains * length)))
    every = next((every for every in (2, 4, 8, 16) if len(draws) / every * fit.form.size < MOST_NUMBERS), 40)
    scatter = fit.system.normal.colour(rng.normal(size=(fit.form.size, len(draws) // every))).T * np.sqrt(
        around.variance
    )
    weights = fit.weights + np.vstack([0 * fit.weights, np.array(changes[::every]) @ around.shift.T + scatter])
    sizes = {name: np.abs(sampler.prior[f"{name}.level"]).ravel() for name in fit.study.gauges}
    own = ("count", "jumps", "degree", "level", "place", "after", "drift", "noise")
    sds = {name: flat[f"{name}.noise"] for name in fit.study.readings}
    for (name, readings), total in zip(fit.study.readings.items(), noise(fit)):
        if readings.repeats > 1:
            # The sampler saw only means. Single readings tell the noise better, and truly where they are correlated.
            count = readings.repeats * len(readings.values)
            sds[name] = total * np.sqrt(count / rng.chisquare(count, len(draws)))
    aside = zip(fit.study.readings.items(), by_field(fit.study, fit.weighting.readings == 0))
    return Found(
        chains,
        [_rescaled(fit.study, draw, {name: rng.choice(each) for name, each in sizes.items()}) for draw in draws],
        {name: (bases, weights[:, fit.form.slices[name]]) for name, bases in fit.form.bases.items()},
        sds,
        {name: readings.set_aside(values) for (name, readings), values in aside},
        {site: values for site, values in flat.items() if site.rpartition(".")[2] not in own},
    )


def _rescaled(study: Study, draw: Profiles, sizes: Mapping[str, float]) -> Profiles:
    """The sampler holds still any size that the readings leave free. Here it takes a value from its prior."""
    shapes = dict(draw)
    for free, size in sizes.items():
        factor = size / abs(shapes[free].scale * shapes[free].levels[0] ** shapes[free].power)
        shapes |= {name: shapes[name].times(factor**power) for name, power in study.gauges[free].items()}
    return shapes
