"""Reasons not to take a fit at face value, each with what to do about it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpyro.diagnostics import split_gelman_rubin

from saltus.inference.fit import by_field
from saltus.inference.meshing import noise
from saltus.inference.profile import Profile
from saltus.inference.search import Posterior
from saltus.models.evidence import DRIFT_TERMS, JUMPS, LEVELS

UNREFINED = (
    "These intervals describe the network's curve, not the readings, and may exclude the truth. "
    "Leave refine=True for the posterior given the readings."
)
BLIND = 0.1  # share of an axis over which a change of the coefficient must be visible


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
    fit, inflation = around.fit, around.evidence.inflation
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
    for name in posterior.sampler.kernel.moves.varying:
        slots = {"count": LEVELS, "jumps": JUMPS, "degree": DRIFT_TERMS}
        if any(np.mean(posterior.draws.get(f"{name}.{site}", 0) == most) > 0.2 for site, most in slots.items()):
            yield f"{name} needs more levels, jumps or drift terms than the model has. Fit shorter stretches of the data."


def about_levels(posterior: Posterior, entries: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    around = posterior.sampler.around
    study = around.fit.study
    for name, entry in entries.items():
        unknown, profile = around.evidence.unknowns[name], around.fit.profiles[name]
        for number, level in enumerate(entry["levels"], 1):
            # A level near zero is well determined if its interval is narrow beside the size at which it would matter.
            if level["high"] - level["low"] > max(
                abs(level["high"] + level["low"]) / 2, (profile.power > 0) * profile.scale
            ):
                yield (
                    f"The data does not determine level {number} of {name}: it lies between {level['low']:.3g} and "
                    f"{level['high']:.3g}. Add readings where the field changes, a known condition or a prior."
                )
        if not isinstance(profile, Profile) or profile.axis is None:
            continue
        starts = np.linspace(0, 1 - BLIND, 19)
        low, high = (unknown.table[np.searchsorted(unknown.nodes, ends - 1e-9)] for ends in (starts, starts + BLIND))
        change = np.maximum(np.abs(profile.effect(starts + BLIND / 2)), profile.power > 0)
        if (blind := starts[np.linalg.norm(high - low, axis=1) * change < 2 * np.sqrt(around.variance)]).size:
            first, last = study.axes[profile.axis].real(np.array([blind[0], blind[-1] + BLIND]))
            yield (
                f"The data says little about {name} somewhere between {study.problem.coords[profile.axis]} = {first:.4g} "
                f"and {last:.4g}: it could double there unseen. Add readings where the field changes in that range."
            )
