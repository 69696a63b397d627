"""The three stages of `find_jumps`. Each can be run alone, on a `Study` from `prepare`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import ndimage

from saltus.equations.errors import InputError
from saltus.equations.problem import listed, parse
from saltus.equations.smoothing import smooth
from saltus.equations.splines import Basis
from saltus.equations.study import Study
from saltus.inference.carving import carved
from saltus.inference.fit import Profiles, Shape, by_field
from saltus.inference.patches import RELIEF, Patches
from saltus.inference.profile import Profile
from saltus.inference.search import Posterior
from saltus.inference.structures import flattened
from saltus.models.evidence import JUMPS, LEVELS
from saltus.reading import numbers
from saltus.regimes.plateaus import Plateaus, find_plateaus

SIDE = 16
SAMPLES = SIDE**2  # of the PINN's coefficient, for stage 2
MOST_NUMBERS = 4_000_000  # in the stored draws of the fields

Texts = str | Sequence[str]
Curve = Callable[[str, np.ndarray], np.ndarray]


def prepare(
    table: pd.DataFrame,
    equation: Texts,
    unknown: Texts,
    *,
    conditions: Texts = (),
    periodic: Mapping[str, tuple[float, float]] | None = None,
    hidden: Texts = (),
) -> Study:
    """Parse the problem and tie it to the table. Rows that lack a coordinate are left out."""
    if not listed(unknown):
        raise InputError("Name an unknown coefficient, such as 'c(t)'.")
    problem = parse(
        equation, columns=list(dict.fromkeys(table)), unknowns=unknown, conditions=conditions, hidden=hidden
    )
    if wide := [name for name, coords in problem.unknowns.items() if len(coords) > 2]:
        raise InputError(f"{wide[0]} varies along more than two coordinates, which is the most that an unknown can.")
    if len(problem.coords) > 4:
        raise InputError(f"The equation has {len(problem.coords)} coordinates; the limit is 4.")
    names = [name for name in (*problem.coords, *problem.fields, *problem.inputs) if name not in listed(hidden)]
    columns = numbers(table, names)
    columns = columns[np.isfinite(columns[:, : len(problem.coords)]).all(1)]
    if not len(columns):
        raise InputError(f"No row has a value for each of {', '.join(problem.coords)}.")
    return Study(problem, dict(zip(names, columns.T)), periodic or {})


@dataclass(frozen=True)
class Reading:
    """Stage 2's reading of one coefficient: the network's `values` at `points`, and their plateaus."""

    points: np.ndarray
    values: np.ndarray
    plateaus: Plateaus


def read_plateaus(study: Study, network: Curve, seed: int) -> dict[str, Reading]:
    """Stage 2, for each unknown that varies. `network(name, points)` is stage 1's estimate."""
    readings = {}
    for name, coords in study.problem.unknowns.items():
        if coords:
            axes, points = sorted(map(study.problem.coords.index, coords)), np.full((SAMPLES, len(study.axes)), 0.5)
            points[:, axes] = (
                (hilbert(SIDE) + 0.5) / SIDE if len(axes) == 2 else (np.arange(SAMPLES)[:, None] + 0.5) / SAMPLES
            )
            values = network(name, points)
            readings[name] = Reading(points, values, find_plateaus(values, seed=seed))
    return readings


def hilbert(side: int) -> np.ndarray:
    """The cells of a square grid in an order in which each adjoins the last, so that no row's end looks like a jump."""
    if side == 1:
        return np.zeros((1, 2), int)
    half, part = side // 2, hilbert(side // 2)
    return np.vstack(
        [part[:, ::-1], part + np.array([0, half]), part + half, np.array([side - 1, half - 1]) - part[:, ::-1]]
    )


def proposed(study: Study, network: Curve, readings: Mapping[str, Reading]) -> Profiles:
    """The coefficients as stage 2 has them."""
    shapes: dict[str, Shape] = {}
    for name, coords in study.problem.unknowns.items():
        if not coords:
            value = network(name, np.zeros((SAMPLES, len(study.axes))))
            shapes[name] = Profile.constant(study, name).stepped(value, np.zeros(1, int))
            continue
        states, levels = readings[name].plateaus.states, np.median(readings[name].plateaus.levels, axis=0)
        if len(coords) == 1:
            profile = Profile.constant(study, name)
            shapes[name] = profile.stepped(levels, states) if np.count_nonzero(np.diff(states)) <= JUMPS else profile
            continue
        flat, image = replace(Patches.constant(study, name), levels=np.ones(1)), np.zeros((SIDE, SIDE))
        image[*hilbert(SIDE).T] = levels[states] / flat.scale
        image = ndimage.zoom(image, RELIEF / SIDE, order=0, mode="nearest", grid_mode=True)
        shapes[name] = carved(
            replace(flat, relief=(image - 1 if flat.power > 0 else np.log(image)).ravel()), LEVELS - 1
        )
    return shapes


@dataclass(frozen=True)
class Found:
    """Draws of everything, from stage 2 or stage 3, with the chains laid end to end.

    For each field, `fields` holds its bases and a thinned set of draws of its spline weights, the best fit first.
    """

    chains: int
    coefficients: Sequence[Profiles]
    fields: Mapping[str, tuple[tuple[Basis, ...], np.ndarray]]
    noise: Mapping[str, np.ndarray]
    spikes: Mapping[str, np.ndarray]
    extra: Mapping[str, np.ndarray] = field(default_factory=dict)


def from_plateaus(study: Study, network: Curve, readings: Mapping[str, Reading], rng: np.random.Generator) -> Found:
    """Levels as stage 2 drew them, and each jump anywhere on its ramp."""
    best = proposed(study, network, readings)
    draws = [
        {name: _blurred(shape, readings[name], rng) if name in readings else shape for name, shape in best.items()}
        for _ in range(400)
    ]
    fields, noise, points = {}, {}, rng.random((5000, len(study.axes)))
    for name in study.problem.fields:
        spline = smooth(study.axes, points, network(name, points)).spline
        fields[name] = spline.bases, spline.weights.reshape(1, -1)
        if name in study.readings:
            errors = spline.at(study.readings[name].points) - study.readings[name].values
            noise[name] = np.sqrt(errors @ errors / rng.chisquare(len(errors), len(draws)))
    return Found(2, draws, fields, noise, {name: np.zeros(len(r.values), bool) for name, r in study.readings.items()})


def _blurred(shape: Shape, reading: Reading, rng: np.random.Generator) -> Shape:
    plateaus = reading.plateaus
    own = np.abs(shape.scale * shape.levels[:, None] ** shape.power - np.median(plateaus.levels, axis=0)).argmin(1)
    shape = replace(shape, levels=(rng.choice(plateaus.levels)[own] / shape.scale) ** shape.power)
    if isinstance(shape, Patches):
        used = list(dict.fromkeys(own.tolist()))
        levels = shape.levels[[own.tolist().index(each) for each in used]]
        offsets = np.full(len(shape.offsets), rng.normal(0, 0.5 / SIDE))
        return replace(shape, levels=levels, pattern=tuple(map(used.index, own.tolist())), offsets=offsets)
    # The curve's slope serves as a density for the place of the nearest jump.
    unit, slope = np.arange(1, SAMPLES) / SAMPLES, np.diff(reading.values) ** 2 + 1e-300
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
    scatter = fit.system[1].colour(rng.normal(size=(fit.form.size, len(draws) // every))).T * np.sqrt(around.variance)
    weights = fit.weights + np.vstack([0 * fit.weights, np.array(changes[::every]) @ around.shift.T + scatter])
    own = ("count", "jumps", "degree", "level", "place", "after", "drift", "noise")
    return Found(
        chains,
        draws,
        {name: (bases, weights[:, fit.form.slices[name]]) for name, bases in fit.form.bases.items()},
        {name: flat[f"{name}.noise"] for name in fit.study.readings},
        dict(zip(fit.study.readings, by_field(fit.study, fit.weighting.readings == 0))),
        {site: values for site, values in flat.items() if site.rpartition(".")[2] not in own},
    )
