"""Finding the mesh and the noise that an exact fit needs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from saltus.equations.study import Study
from saltus.inference.fit import RIGID, Fit, Profiles, by_field
from saltus.inference.residuals import inflation, spikes

GROWTH = 1.4  # with quintic splines, each step cuts the error of the estimates by a factor of ten or more
MOST_WORK = 1e11  # operations in one factorisation: a few seconds
NEGLIGIBLE = 0.2  # sds by which the next mesh moves an estimate
CLEAN = 1e-5  # noise, against a field's spread, at which readings count as exact


@dataclass(frozen=True)
class Meshed:
    """A fit, the cells along each axis that it was asked to use, and whether finer ones were beyond reach.

    `errors` holds what the mesh adds to each unknown's levels, where that is not negligible.
    """

    fit: Fit
    cells: tuple[int, ...]
    capped: bool = False
    errors: Mapping[str, np.ndarray] | None = None

    @classmethod
    def first(cls, study: Study, profiles: Profiles, *, optimise: bool = True) -> Meshed:
        """From the smoothed readings, with the equations tightened in steps so that they do not pull it far astray."""
        fields = {name: each.spline for name, each in study.smoothed.items()}
        cells = np.max([each.cells for each in study.smoothed.values()], axis=0)
        cells = np.maximum(cells, 4)
        while work(study, cells) > MOST_WORK / 16 and cells.max() > 4:
            cells = np.maximum(cells * 9 // 10, 4)
        planar = planar_axes(study)
        cells[planar] = np.clip(cells[planar], 36, 54) if len(cells) == 2 else 24
        errors = [fields[name].at(each.points) - each.values for name, each in study.readings.items()]
        trust = _trust(study, errors, np.array([len(each) for each in errors]))
        for stiffness in 1e3, RIGID:
            fit = Fit.start(study, profiles, cells.tolist(), fields, trust, stiffness).optimised(10, steps=5 * optimise)
            profiles, fields = fit.profiles, fit.fields
        return cls(fit, tuple(cells.tolist()))

    def refitted(self, profiles: Profiles | None = None, tolerance: float = 0.1, steps: int = 12) -> Meshed:
        """With other coefficients if they are given, and with the noise and the spikes judged afresh.

        The sampler learns the noise itself, so weights that are off by a small common factor are left alone.
        """
        fit = self.fit
        trust = _trust(fit.study, by_field(fit.study, fit.errors), fit.freedom)
        old = fit.weighting.readings
        if (
            profiles
            or not np.allclose(trust, old * trust.max() / old.max(), 0.05, 0)
            or abs(trust.max() / old.max() - 1) > 0.15
        ):
            fit = Fit.start(fit.study, profiles or fit.profiles, self.cells, fit.fields, trust)
        return replace(self, fit=fit.optimised(tolerance, steps))

    def refined(self, inflation: float) -> Meshed:
        """With the cells that matter, and no more: spare ones let the fields chase the noise near the edges."""
        current, axes = self, [axis for axis in range(len(self.cells)) if axis not in planar_axes(self.fit.study)]
        for axis in axes:
            # The first smooth fit spends cells on kinks, which knots at the jumps now carry.
            while current.fit.form.mesh[axis].breaks and current.cells[axis] > 24:
                coarser = current._scaled([axis], GROWTH**-2)
                if not coarser or _change(coarser.fit, current.fit, inflation) > 1:
                    break
                current = coarser
        previous, last_change = current, np.inf
        while axes and not exact(current.fit):
            if work(current.fit.study, current.cells) > MOST_WORK / 30:
                # Trials are dear by now, so the axes that the first smooth fit found the roughest are refined together.
                rough = np.max([each.cells for each in current.fit.study.smoothed.values()], axis=0) / current.cells
                finer, singly = current._scaled([a for a in axes if rough[a] > 0.75 * rough[axes].max()], GROWTH), False
            else:
                finer = current._scaled(axes, GROWTH)
                singly = len(axes) > 1 and finer is not None and work(finer.fit.study, finer.cells) < MOST_WORK / 10
            if not finer:
                left = noise(current.fit) / [each.noise for each in current.fit.study.smoothed.values()]
                return replace(current, capped=bool(left.max() > 1.02))
            if (change := _change(current.fit, finer.fit, inflation)) < 1:
                return finer if change > NEGLIGIBLE else current
            # A mesh's own error falls fast. Changes that do not, and bring no better fit, come from chasing the noise.
            if last_change / 2 < change < np.inf and _penalised(finer.fit) > _penalised(previous.fit):
                return previous
            previous, last_change = current, change
            # One axis alone, if it brings most of what all of them do.
            trials = [trial for axis in axes if singly and (trial := current._scaled([axis], GROWTH))]
            best = min(trials, key=lambda trial: _penalised(trial.fit), default=finer)
            alone, together = (_penalised(current.fit) - _penalised(each.fit) for each in (best, finer))
            current = finer if alone < max(0.7 * together, 10) else best
            if current.fit.cost < 0.1 * current.fit.freedom.sum():
                current = current.refitted()
        return current

    def _scaled(self, axes: Sequence[int], factor: float) -> Meshed | None:
        """With `factor` times the cells along `axes`, or as many as can be solved, if that is clearly more."""
        fit = self.fit
        for own in factor, factor**0.75, factor**0.5:
            cells = tuple(math.ceil(n * own) if axis in axes else n for axis, n in enumerate(self.cells))
            if factor < 1 or work(fit.study, cells) <= MOST_WORK:
                trial = Fit.start(fit.study, fit.profiles, cells, fit.fields, fit.weighting.readings)
                return Meshed(trial.optimised(tolerance=9, steps=4), cells)
        return None


def planar_axes(study: Study) -> list[int]:
    """The axes of the unknowns that have two."""
    problem = study.problem
    return sorted({problem.coords.index(name) for own in problem.unknowns.values() if len(own) > 1 for name in own})


def noise(fit: Fit) -> np.ndarray:
    """The standard deviation of each field's readings about the fit, spikes aside."""
    kept = by_field(fit.study, fit.errors * (fit.weighting.readings > 0))
    return np.sqrt([own @ own for own in kept] / fit.freedom + [each.within for each in fit.study.readings.values()])


def correlation(fit: Fit, residual: np.ndarray | None = None) -> float:
    """How many readings are worth one independent reading, by the fit's weighted residuals or by others."""
    study, residual = fit.study, fit.residual if residual is None else residual
    fields = zip(study.readings.values(), by_field(study, residual), by_field(study, fit.weighting.readings))
    return max(inflation(readings.points[trust > 0], own[trust > 0]) for readings, own, trust in fields)


def exact(fit: Fit) -> bool:
    return bool(np.all(noise(fit) < [CLEAN * each.values.std() for each in fit.study.readings.values()]))


def _trust(study: Study, errors: list[np.ndarray], freedom: np.ndarray) -> np.ndarray:
    parts = []
    for readings, own, count in zip(study.readings.values(), errors, freedom):
        kept = ~spikes(readings.points, own)
        parts.append(kept / max(np.sqrt(own[kept] @ own[kept] / count), 0.1 * CLEAN * readings.values.std()))
    return np.concatenate(parts)


def work(study: Study, cells: Sequence[int] | np.ndarray) -> float:
    """About how many operations a factorisation takes."""
    degrees = [2 if number in planar_axes(study) else axis.degree for number, axis in enumerate(study.axes)]
    sizes = [n + degree * (not axis.periodic) for axis, degree, n in zip(study.axes, degrees, cells)]
    size = len(study.problem.fields) * math.prod(sizes)
    band = size * min((degree + 1) * (1 + axis.periodic) / n for axis, degree, n in zip(study.axes, degrees, sizes))
    # Assembly outweighs the factorisation where the band is narrow.
    return size * max(min(band, size), 1200) ** 2


def _penalised(fit: Fit) -> float:
    """Chi-square with Akaike's penalty for the fields' freedom."""
    return fit.cost * (1 - 2 * (fit.freedom.sum() - len(fit.errors)) / fit.freedom.sum())


def _change(coarse: Fit, fine: Fit, inflation: float) -> float:
    """How far the finer mesh moves an estimate beyond chance, in sds; infinite if it fits clearly better."""
    variance = inflation * fine.cost / fine.freedom.sum()
    extra = max(coarse.freedom.sum() - fine.freedom.sum(), 0.0) / inflation
    (old, coarse_gain), (new, fine_gain) = coarse.step(), fine.step()
    if (coarse.cost - coarse_gain - fine.cost + fine_gain) / variance > extra + 6 + 3 * np.sqrt(2 * extra):
        return np.inf
    before, after = variance * coarse.variances, variance * fine.variances
    chance = 2 * np.sqrt(np.maximum(after - before, 0))
    return float(np.max((np.abs(fine.parameters + new - coarse.parameters - old) - chance) / np.sqrt(after)))
