"""The three stages of `find_jumps`. Each can be run alone, on a `Study` from `prepare`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from saltus.equations.errors import InputError
from saltus.equations.problem import listed, parse
from saltus.equations.smoothing import smooth
from saltus.equations.splines import Basis
from saltus.equations.study import Study
from saltus.inference.fit import Profiles, by_field
from saltus.inference.profile import Profile
from saltus.inference.search import Posterior
from saltus.inference.structures import flattened
from saltus.models.evidence import JUMPS
from saltus.reading import numbers
from saltus.regimes.plateaus import Plateaus, find_plateaus

SAMPLES = 256  # of the PINN's coefficient, for stage 2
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
            points = np.repeat((np.arange(SAMPLES)[:, None] + 0.5) / SAMPLES, len(study.axes), axis=1)
            values = network(name, points)
            readings[name] = Reading(points, values, find_plateaus(values, seed=seed))
    return readings


def proposed(study: Study, network: Curve, readings: Mapping[str, Reading]) -> dict[str, Profile]:
    """The coefficients as stage 2 has them."""
    profiles = {}
    for name in study.problem.unknowns:
        profile = Profile.constant(study, name)
        if name not in readings:
            profiles[name] = profile.stepped(network(name, np.zeros((SAMPLES, len(study.axes)))), np.zeros(1, int))
            continue
        plateaus = readings[name].plateaus
        stepped = profile.stepped(np.median(plateaus.levels, axis=0), plateaus.states)
        profiles[name] = stepped if len(stepped.places) <= JUMPS else profile
    return profiles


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
    best, draws = proposed(study, network, readings), []
    for _ in range(400):
        draws.append(dict(best))
        for name, reading in readings.items():
            profile = best[name].stepped(rng.choice(reading.plateaus.levels), reading.plateaus.states)
            # Read the curve's slope as a density for the place of the nearest jump.
            unit, slope = reading.points[1:, 0] - 0.5 / SAMPLES, np.diff(reading.values) ** 2 + 1e-300
            owner = np.searchsorted((profile.places[1:] + profile.places[:-1]) / 2, unit)
            odds = [slope * (owner == jump) for jump in range(len(profile.places))]
            draws[-1][name] = replace(profile, places=np.array([rng.choice(unit, p=p / p.sum()) for p in odds]))
    fields, noise, points = {}, {}, rng.random((5000, len(study.axes)))
    for name in study.problem.fields:
        spline = smooth(study.axes, points, network(name, points)).spline
        fields[name] = spline.bases, spline.weights.reshape(1, -1)
        if name in study.readings:
            errors = spline.at(study.readings[name].points) - study.readings[name].values
            noise[name] = np.sqrt(errors @ errors / rng.chisquare(len(errors), len(draws)))
    return Found(2, draws, fields, noise, {name: np.zeros(len(r.values), bool) for name, r in study.readings.items()})


def from_posterior(posterior: Posterior, rng: np.random.Generator) -> Found:
    """Stage 3's draws, and fields to go with some of them."""
    sampler, flat = posterior.sampler, flattened(posterior.draws)
    around, fit = sampler.around, sampler.around.fit
    chains, length = posterior.draws["log_density"].shape
    draws = [{name: sampler.profile(flat, name, index) for name in fit.profiles} for index in range(chains * length)]
    every = next(
        every for every in (2, 4, 10, 25, 50) if len(draws) / every * fit.form.size < MOST_NUMBERS or every == 50
    )
    scatter = fit.system[1].colour(rng.normal(size=(fit.form.size, len(draws) // every))).T * np.sqrt(around.variance)
    weights = np.vstack([fit.weights, [around.weights(draw) for draw in draws[::every]] + scatter])
    own = ("count", "jumps", "degree", "level", "place", "after", "drift", "noise")
    return Found(
        chains,
        draws,
        {name: (bases, weights[:, fit.form.slices[name]]) for name, bases in fit.form.bases.items()},
        {name: flat[f"{name}.noise"] for name in fit.study.readings},
        dict(zip(fit.study.readings, by_field(fit.study, fit.weighting.readings == 0))),
        {site: values for site, values in flat.items() if site.rpartition(".")[2] not in own},
    )
