"""Stage 3: alternate exact fits with sampling around them, until the posterior's best structure is the one fitted."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from saltus.equations.study import Study
from saltus.inference.chains import last_values
from saltus.inference.fit import Profiles
from saltus.inference.linearise import Linearised, linearise
from saltus.inference.meshing import Meshed, correlation
from saltus.inference.profile import Profile
from saltus.inference.regions import extrapolated, find_regions
from saltus.inference.structures import TRUSTED, Draws, Sampler, structure

ROUNDS = 16
BATCHES = 16  # of the final draws in each chain
PATIENCE = 4  # rounds of changing structure, after which the mesh may be to blame


@dataclass(frozen=True)
class Posterior:
    """`draws` has shape (chain, draw, ...) for each site. `settled` is false if the search ran out of rounds."""

    sampler: Sampler
    meshed: Meshed
    draws: Draws
    settled: bool


def search(
    study: Study,
    model: Callable[..., None],
    hints: Callable[[], Profiles | None],
    rng: np.random.Generator,
    tick: Callable[[str], object],
) -> Posterior:
    """The posterior of every unknown. `hints` waits for stage 2's structure."""
    coords, draws, settled = [len(own) for own in study.problem.unknowns.values()], None, True
    if 2 in coords:
        meshed = find_regions(study, tick)
        meshed = meshed.refined(correlation(meshed.fit))
    else:
        meshed, around = _start(study, hints)
    if 2 not in coords or 1 in coords:
        meshed, sampler, draws, settled = _rounds(
            meshed, linearise(meshed.fit) if 2 in coords else around, model, hints, rng, tick
        )
    if 2 in coords:
        meshed = extrapolated(meshed, tick)
        sampler, draws = Sampler(model, linearise(meshed.fit, meshed.errors), None, rng), None
    tick("Sampling the posterior")
    if draws is None or sampler.temperature > 1:
        sampler.temperature = 1.0
        draws = sampler.explore()
    return Posterior(sampler, meshed, sampler.run(last_values(draws), batches=BATCHES, thin=16), settled)


def _rounds(
    meshed: Meshed,
    around: Linearised,
    model: Callable[..., None],
    hints: Callable[[], Profiles | None],
    rng: np.random.Generator,
    tick: Callable[[str], object],
) -> tuple[Meshed, Sampler, Draws, bool]:
    tried, known, draws = set(), False, Draws()
    for turn in range(ROUNDS):
        tick("Searching for jumps")
        # Stage 2 runs beside the first rounds, and is not waited for while the fit is far from the readings.
        sampler = Sampler(model, around, hints() if turn and around.gain < TRUSTED else None, rng)
        draws = sampler.run(last_values(draws), batches=2, thin=24) if known else sampler.explore()
        best, own = sampler.best(draws), meshed.fit.profiles
        tried.add((structure(own), meshed.cells))
        # A return to an earlier structure means that two are about as probable, and either fit will serve.
        known = (structure(best), meshed.cells) in tried and (structure(best) != structure(own) or _near(around, best))
        if turn == ROUNDS - 1:
            break
        if known := known and turn > 0:
            refined = meshed.refined(around.evidence.inflation)
            if refined.cells == meshed.cells:
                return refined, sampler, draws, True
            meshed = refined.refitted()
        else:
            meshed = meshed.refitted(best).refitted()
            if turn % PATIENCE == PATIENCE - 1:
                meshed = meshed.refined(around.evidence.inflation)
        around = linearise(meshed.fit)
        known &= around.gain < 30
    return meshed, sampler, draws, False


def _start(study: Study, hints: Callable[[], Profiles | None]) -> tuple[Meshed, Linearised]:
    """The best constants, unless no shape near them would explain the readings; then the most promising of many."""
    constants = {name: Profile.constant(study, name) for name in study.problem.unknowns}
    meshed = Meshed.first(study, constants)
    best = meshed, linearise(meshed.fit)
    if best[1].unexplained < max(0.3 * meshed.fit.cost, 2 * len(meshed.fit.errors)):
        return best
    # With a strong contrast the best constant can be zero, far from every level.
    rivals = [
        {
            name: replace(p, scale=p.scale * factor ** (p.axis is not None), levels=np.sign(p.levels))
            for name, p in constants.items()
        }
        for factor in (0.3, 1.0, 3.0, 10.0, 100.0)
    ]
    for rival in filter(None, [*rivals, hints()]):
        with contextlib.suppress(np.linalg.LinAlgError):
            meshed = Meshed.first(study, rival, optimise=rival is hints())
            best = min(best, (meshed, linearise(meshed.fit)), key=lambda pair: pair[1].unexplained)
    return best


def _near(around: Linearised, best: Profiles) -> bool:
    """Whether the draw's jumps are the fit's, and not those of another mode."""
    sds = around.fit.split(np.sqrt(around.variance * around.fit.variances))
    return all(
        np.all(np.abs(other.places - own.places) < 5 * own.with_parameters(sds[name]).places + 1e-3)
        for name, own in around.fit.profiles.items()
        if isinstance(own, Profile) and isinstance(other := best[name], Profile)
    )
