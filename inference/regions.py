"""Finding the regions of coefficients of two coordinates, and the error that the mesh leaves in their levels."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from saltus.equations.study import Study
from saltus.inference.carving import carved
from saltus.inference.fit import Fit, Profiles, penalty
from saltus.inference.meshing import MOST_WORK, Meshed, correlation, noise, planar_axes, work
from saltus.inference.patches import RELIEF, Patches
from saltus.inference.profile import Profile
from saltus.models.outlines import BENDING

MOST_REGIONS = 11  # besides the background, so that each can have a level of its own in the model
REAL = 60.0  # chi-square that a region must explain. Shapes fitted to noise get to about 30.
FREEDOM = 4.0  # chi-square that a shape pays for each degree of freedom, against a rival of another kind
VARIATION = 300.0  # see `Patches`. It only steers the search, and is less where few readings could not outweigh it.
GROWTH, MOST_CELLS = 1.5, 130


def find_regions(study: Study, tick: Callable[[str], object]) -> Meshed:
    """Relax each coefficient to a free relief, outline that, and then add what the residuals still ask for."""
    unknowns = study.problem.unknowns
    meshed = Meshed.first(
        study, {n: (Patches if len(own) > 1 else Profile).constant(study, n) for n, own in unknowns.items()}
    )
    relaxed = _relaxed(meshed, tick)
    meshed = _pruned(_polished(relaxed, _each(relaxed.fit.profiles, lambda shape: carved(shape, MOST_REGIONS))))

    for _ in range(MOST_REGIONS):
        tick("Outlining regions")
        if _regions(meshed) >= MOST_REGIONS or (grown := _grown(meshed)) is None:
            break
        meshed = _pruned(grown)
    same = Fit.start(study, meshed.fit.profiles, meshed.cells, meshed.fit.fields, relaxed.fit.weighting.readings)

    def score(cost: float, freedom: float) -> float:
        # Each rival is judged at its own noise, or on clean readings the more flexible one would always win.
        return same.freedom.sum() * np.log(cost) / correlation(relaxed.fit) + FREEDOM * freedom

    smooth, *best = min((_smooth_rival(relaxed.fit, scale) for scale in BENDING[1]), key=lambda each: score(*each[1:]))
    if score(*best) < score(same.cost, _freedom(same.fisher, same.information)):
        return relaxed.refitted(smooth, tolerance=1, steps=6).refitted()
    return meshed


def _relaxed(meshed: Meshed, tick: Callable[[str], object]) -> Meshed:
    """With a free relief, whose prior weighs less as the residuals shrink to the noise, or if they stall above it."""
    smooth = np.array([each.noise for each in meshed.fit.study.smoothed.values()])
    meshed = meshed.refitted(_with_relief(meshed.fit), tolerance=5, steps=2)
    for _ in range(12):
        tick("Relaxing the coefficient")
        profiles = meshed.fit.profiles
        if meshed.fit.cost > 0.7 * meshed.fit.freedom.sum():
            if np.all(noise(meshed.fit) < 1.5 * smooth):
                break
            profiles = _each(profiles, lambda shape: replace(shape, variation=shape.variation / 2))
        meshed = meshed.refitted(profiles, tolerance=5, steps=2)
    return meshed.refitted(tolerance=10, steps=1)


def extrapolated(meshed: Meshed, tick: Callable[[str], object]) -> Meshed:
    """On ever finer meshes, with the error that is left in each level estimated from the last two.

    A kink inside a cell leaves an error that falls with the square of the cell's width.
    """
    axes = planar_axes(meshed.fit.study)
    while True:
        tick("Refining the mesh")
        cells = tuple(math.ceil(n * GROWTH) if axis in axes else n for axis, n in enumerate(meshed.cells))
        if work(meshed.fit.study, cells) > 0.6 * MOST_WORK or max(cells[axis] for axis in axes) > MOST_CELLS:
            return replace(meshed, capped=meshed.errors is None)
        finer = _pruned(replace(meshed, cells=cells).refitted(_each(meshed.fit.profiles, Patches.tidied), 0.3, 4))
        if _regions(finer) != _regions(meshed):
            meshed = replace(finer, errors=None)
            continue
        old, variances = meshed.fit.profiles, finer.fit.split(finer.fit.variances * correlation(finer.fit))
        errors = {name: (old[name].levels - new.levels) / (GROWTH**2 - 1) for name, new in finer.fit.profiles.items()}
        meshed = replace(finer, errors=errors)
        if all(np.all(own**2 < 2 * variances[name][: len(own)]) for name, own in errors.items()):
            return meshed


def _each(profiles: Profiles, change: Callable[[Patches], Patches]) -> Profiles:
    return {name: change(shape) if isinstance(shape, Patches) else shape for name, shape in profiles.items()}


def _with_relief(fit: Fit) -> Profiles:
    variation = min(VARIATION, len(fit.errors) / 20)
    return _each(fit.profiles, lambda shape: replace(shape, relief=np.zeros(RELIEF**2), variation=variation))


def _regions(meshed: Meshed) -> int:
    return sum(len(shape.borders) for shape in meshed.fit.profiles.values() if isinstance(shape, Patches))


def _freedom(fisher: np.ndarray, information: np.ndarray) -> float:
    return float(np.trace(np.linalg.solve(information, fisher)))


def _polished(meshed: Meshed, profiles: Profiles) -> Meshed:
    meshed = meshed.refitted(profiles, tolerance=2, steps=3)
    for _ in range(5):
        before = meshed.fit
        meshed = meshed.refitted(_each(before.profiles, Patches.tidied), tolerance=2, steps=3)
        if np.sum(meshed.fit.errors**2) > (1 - 20 / len(before.errors)) * np.sum(before.errors**2):
            break
    return meshed


def _pruned(meshed: Meshed) -> Meshed:
    """Without the regions that would hardly be missed if they took the level beneath them."""
    fit, weakest = meshed.fit, []
    indices = fit.split(np.arange(len(fit.parameters)))
    for name, shape in fit.profiles.items():
        for number, under in enumerate(shape.beneath() if isinstance(shape, Patches) else ()):
            assert isinstance(shape, Patches)
            # The region's own border is held, or its area would trade against its contrast.
            others = np.setdiff1d(np.arange(len(fit.parameters)), indices[name][shape.nodes_of(number)])
            contrast = ((others == indices[name][number + 1]) * 1.0 - (others == indices[name][under])) * (under >= 0)
            variance = contrast @ np.linalg.solve(fit.information[np.ix_(others, others)], contrast)
            weakest.append(((contrast @ fit.parameters[others]) ** 2 / (variance or 1), name, number))
    if not weakest or min(weakest)[0] > REAL * correlation(fit):
        return meshed
    _, name, number = min(weakest)
    less = _each({name: fit.profiles[name]}, lambda shape: shape.tidied(without=number))
    trial = meshed.refitted({**fit.profiles, **less}, tolerance=2, steps=3)
    # The test above is linear in the contrast, and can overlook a strong one.
    return meshed if trial.fit.cost > fit.freedom.sum() + 3 * REAL * correlation(fit) else _pruned(trial)


def _grown(meshed: Meshed) -> Meshed | None:
    """With one more region, where a relief over the present ones is highest, if the readings ask for it."""
    meshed = meshed.refitted(_each(meshed.fit.profiles, Patches.tidied), steps=0)
    fit, needed = meshed.fit, REAL * correlation(meshed.fit)
    probe = meshed.refitted(_with_relief(fit), steps=0).fit
    step, gain = probe.step()
    if gain < needed / 3:
        return None
    steps = probe.split(step)
    for name, shape in fit.profiles.items():
        if isinstance(shape, Patches):
            born = carved(replace(shape, relief=steps[name][-(RELIEF**2) :]), 1)
            if len(born.borders) > len(shape.borders):
                trial = Fit.start(
                    fit.study, {**fit.profiles, name: born}, meshed.cells, fit.fields, fit.weighting.readings
                )
                if (trial := trial.optimised(tolerance=3, steps=5)).cost < fit.cost - needed:
                    grown = _pruned(_polished(replace(meshed, fit=trial), trial.profiles))
                    return grown if _regions(grown) > _regions(meshed) else None
    return None


def _smooth_rival(relaxed: Fit, scale: float) -> tuple[Profiles, float, float]:
    """The relief under a prior for smoothness, its chi-square and its degrees of freedom."""
    smooth = _each(relaxed.profiles, lambda shape: replace(shape, smooth=scale))
    step = relaxed.step(profiles=smooth)[0]
    parts = relaxed.split(relaxed.parameters + step)
    smooth = {name: shape.with_parameters(parts[name]) for name, shape in smooth.items()}
    cost = np.sum((relaxed.residual + relaxed.directions[1] @ step) ** 2)
    freedom = _freedom(relaxed.fisher, relaxed.fisher + penalty(smooth.values())[2])
    return smooth, cost, freedom
