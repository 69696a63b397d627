"""Reasons not to take a fit at face value, each with what to do about it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpyro.diagnostics import split_gelman_rubin
from scipy import sparse

from saltus.equations.splines import Axis, Basis
from saltus.equations.study import Study
from saltus.inference.fit import by_field
from saltus.inference.meshing import noise
from saltus.inference.search import Posterior
from saltus.models.evidence import DRIFT_TERMS, JUMPS, LEVELS
from saltus.result import estimate

UNREFINED = (
    "These intervals describe the network's curve, not the readings, and may exclude the truth. "
    "Leave refine=True for the posterior given the readings."
)
TILES = {1: 10, 2: 5}  # along each axis, by the number of axes: a change in any one tile should be visible


def about_chains(traces: Mapping[str, np.ndarray]) -> Iterator[str]:
    """`traces` has shape (chain, draw, ...) for each quantity."""
    for name, trace in traces.items():
        if trace.dtype.kind == "i":
            # R-hat is not defined for a count that never changes.
            apart = max(np.ptp(np.mean(trace == value, axis=1)) for value in np.unique(trace)) > 0.35
        else:
            trace = np.nan_to_num(trace, nan=np.nanmedian(trace))
            ranks = trace.reshape(-1, *trace.shape[2:]).argsort(0).argsort(0).reshape(trace.shape)
            apart = np.max(split_gelman_rubin(ranks.astype(float))) > 1.1
        if apart:
            yield (
                f"The chains disagree about {name}, so its probabilities are unreliable. Look at the K trace, "
                "compare another seed, and add conditions or tighter priors if you have them."
            )
            return


def about_fit(posterior: Posterior) -> Iterator[str]:
    around = posterior.sampler.around
    fit, inflation = around.fit, posterior.inflation
    study = fit.study
    if posterior.meshed.capped:
        yield (
            f"The mesh has not converged at {' x '.join(map(str, posterior.meshed.cells))} cells, the most that can be "
            "solved, so the estimates may be biased. Fit a shorter stretch of the record, away from any shock."
        )
    if not posterior.settled:
        yield "The search for the structure did not settle. Check the equation, and compare another seed."
    for (name, readings), left, trust in zip(
        study.readings.items(), noise(fit), by_field(study, fit.weighting.readings)
    ):
        smooth, visible = study.smoothed[name].noise, left > 1e-4 * readings.values.std()
        if visible and left > 1.5 * smooth:
            yield (
                f"The equation does not explain {name}: it leaves residuals of {left:.2g} where a smooth curve leaves "
                f"{smooth:.2g}. Look at the residuals for a missing term, a wrong condition or sensor offsets."
            )
        if (share := np.mean(trust == 0)) > 0.1:
            yield f"{share:.0%} of the readings of {name} were set aside as spikes. Check the sensors and the equation."
    if inflation > 2:
        yield (
            f"The residuals are correlated: about {inflation:.0f} readings are worth one independent reading. The "
            f"intervals are {inflation**0.5:.1f} times wider to allow for it, and small jumps may be missed. "
            "If the noise should be independent, look for a missing term."
        )
    for name in study.problem.unknowns:
        slots = {"count": LEVELS, "jumps": JUMPS, "degree": DRIFT_TERMS}
        if any(np.mean(posterior.draws.get(f"{name}.{site}", 0) == most) > 0.2 for site, most in slots.items()):
            yield f"{name} needs more levels, jumps or drift terms than the model has. Fit shorter stretches of data."


def about_scale(study: Study) -> Iterator[str]:
    for powers in study.gauges.values():
        yield (
            f"The equation is unchanged when {' and '.join(powers)} {'is' if len(powers) == 1 else 'are'} rescaled, so "
            "the data determines only ratios and not the levels themselves. Read the ratios in the table, or set the "
            "scale with a known source term or flux condition."
        )


def ratios(study: Study, traces: Mapping[str, np.ndarray]) -> dict[str, dict[str, float]]:
    """What is determined where a size is not: each level against the first level of the unknowns that are free."""

    def label(name: str, number: int) -> str:
        return f"{name} level {number + 1}" if study.problem.unknowns[name] else name

    found = {}
    for name in dict.fromkeys(name for powers in study.gauges.values() for name in powers):
        for number, level in enumerate(np.moveaxis(traces[f"{name}_level"], -1, 0)):
            text = label(name, number)
            for free, power in ((free, powers[name]) for free, powers in study.gauges.items() if name in powers):
                level = level / np.abs(traces[f"{free}_level"][..., 0]) ** power
                text += f" {'/' if power > 0 else '*'} {label(free, 0)}" + f"^{abs(power):g}" * (abs(power) != 1)
            if number or name not in study.gauges:
                found[text] = estimate(level)
    return found


def about_levels(study: Study, entries: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    for name, entry in entries.items():
        if any(name in powers for powers in study.gauges.values()):
            continue
        # A level near zero is well determined if its interval is narrow beside the size at which it would matter.
        least = (study.scales[name].power > 0) * study.scales[name].size
        for number, level in enumerate(entry["levels"], 1):
            if level["high"] - level["low"] > max(abs(level["high"] + level["low"]) / 2, least):
                yield (
                    f"The data does not determine level {number} of {name}: it lies between {level['low']:.3g} and "
                    f"{level['high']:.3g}. Add readings where the field changes, a known condition or a prior."
                )


def about_blind_spots(posterior: Posterior) -> Iterator[str]:
    """Tiles of a coefficient's domain in which a change as large as the coefficient would pass for noise."""
    around = posterior.sampler.around
    fit, study = around.fit, around.fit.study
    for name, coords in study.problem.unknowns.items():
        if not coords:
            continue
        shape, axes = fit.profiles[name], sorted(map(study.problem.coords.index, coords))
        counts = [TILES[len(axes)] if axis in axes else 1 for axis in range(len(study.axes))]
        middles = [(np.arange(count) + 0.5) / count for count in counts]
        sizes = np.maximum(np.abs(np.broadcast_to(shape.on(middles), counts)), (shape.power > 0) * shape.scale)
        tiles = tuple(Basis(Axis(0, 1).divided(count), 0) for count in counts)
        left = fit.respond(fit.push(name, tiles, sparse.diags_array(sizes.ravel())))[1]
        if len(blind := np.argwhere(np.sum(left**2, axis=0).reshape(counts) < 4 * around.variance)):
            ends = np.array([blind.min(0), blind.max(0) + 1]) / counts
            ranges = {study.problem.coords[axis]: study.axes[axis].real(ends[:, axis]) for axis in axes}
            where = " and ".join(f"{coord} = {low:.4g} to {high:.4g}" for coord, (low, high) in ranges.items())
            yield (
                f"The data says little about {name} over {len(blind) / sizes.size:.0%} of its domain, within "
                f"{where}: it could double there unseen, whatever its band shows. Add readings where the field changes "
                "in that range."
            )
