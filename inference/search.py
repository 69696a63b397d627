"""Stage 3: alternate exact fits with sampling around them, until the posterior's best structure is the one fitted."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from saltus.equations.study import Study
from saltus.inference.chains import last_values
from saltus.inference.fit import Profiles
from saltus.inference.linearise import Linearised, linearise
from saltus.inference.meshing import Meshed
from saltus.inference.profile import Profile
from saltus.inference.structures import Draws, Sampler

ROUNDS = 16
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
    """The posterior of coefficients of one coordinate or none. `hints` waits for stage 2's structure."""
    meshed, around = _start(study, hints)
    tried, settled = set(), False
    for turn in range(ROUNDS):
        # The first round does without stage 2, which runs beside it.
        sampler = Sampler(model, around, hints() if turn else None, rng)
        draws = sampler.explore()
        best, own = sampler.best(draws), meshed.fit.profiles
        tick("Searching for jumps")
        tried.add((_structure(own), meshed.cells))
        # A return to an earlier structure means that two are about as probable, and either fit will serve.
        known = (_structure(best), meshed.cells) in tried and (
            _structure(best) != _structure(own) or _near(sampler, best)
        )
        if turn == ROUNDS - 1:
            break
        if known and turn:
            refined = meshed.refined(around.evidence.inflation)
            if settled := refined.cells == meshed.cells:
                meshed = refined
                break
            meshed = refined.refitted()
        else:
            meshed = meshed.refitted(best).refitted()
            if turn % PATIENCE == PATIENCE - 1:
                meshed = meshed.refined(around.evidence.inflation)
        around = linearise(meshed.fit)
    tick("Sampling the posterior")
    return Posterior(sampler, meshed, sampler.run(last_values(draws), batches=20, thin=20, temperature=1.0), settled)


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


def _structure(profiles: Profiles) -> tuple[object, ...]:
    return tuple(profile.structure for profile in profiles.values())


def _near(sampler: Sampler, best: Profiles) -> bool:
    """Whether the draw's jumps are the fit's, and not those of another mode."""
    fit = sampler.around.fit
    sds = fit.split(np.sqrt(sampler.around.variance * np.diag(np.linalg.inv(fit.information))))
    return all(
        np.all(np.abs(best[name].places - profile.places) < 5 * profile.with_parameters(sds[name]).places + 1e-3)
        for name, profile in fit.profiles.items()
    )
