"""Stage 3: alternate exact fits with sampling around them, until the posterior's best structure is the one fitted."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from saltus.equations.study import Study
from saltus.inference.chains import last_values
from saltus.inference.condensing import condensed, crowded, thinned
from saltus.inference.fit import Profiles
from saltus.inference.linearise import Linearised, linearise
from saltus.inference.meshing import Meshed, correlation, noise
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

    @property
    def inflation(self) -> float:
        """How many of the user's readings are worth one independent reading."""
        around, within = self.sampler.around, [1.0]
        for readings, total in zip(around.fit.study.readings.values(), noise(around.fit)):
            # A mean of independent readings has 1 / repeats of their variance.
            within.append(readings.repeats * (1 - readings.within / total**2) if readings.within else 1.0)
        return float(around.evidence.inflation * max(within))


@dataclass(frozen=True)
class Search:
    """`hints` waits for stage 2's structure. `tick` is told what is being done, and `keep` each structure fitted."""

    model: Callable[..., None]
    hints: Callable[[], Profiles | None]
    rng: np.random.Generator
    tick: Callable[[str], object]
    keep: Callable[[Profiles], object] = lambda profiles: None

    def posterior(self, study: Study, start: Profiles | None = None) -> Posterior:
        """`start` is what `keep` was last told by a search that did not finish."""
        coords = [len(own) for own in study.problem.unknowns.values()]
        if crowded(study):
            first = self.posterior(thinned(study), start).meshed.fit
            # Regions are sought afresh, since all the readings may show one that a few did not.
            return self.posterior(condensed(study, first.fields), None if 2 in coords else first.profiles)
        if 2 not in coords:
            found = self._rounds(*(_from(study, start) if start else self._start(study)))
            sampler, meshed, draws, settled = found.sampler, found.meshed, found.draws, found.settled
        else:
            meshed = Meshed.first(study, start).refitted() if start else find_regions(study, self.tick)
            self.keep(meshed.fit.profiles)
            meshed, settled = meshed.refined(correlation(meshed.fit)), True
            if 1 in coords:
                found = self._rounds(meshed, linearise(meshed.fit))
                meshed, settled = found.meshed, found.settled
            meshed = extrapolated(meshed, self.tick)
            sampler = Sampler(self.model, linearise(meshed.fit, meshed.errors), None, self.rng)
        self.tick("Sampling the posterior")
        if 2 in coords or sampler.temperature > 1:
            sampler.temperature = 1.0
            draws = sampler.explore()
        return Posterior(sampler, meshed, sampler.run(last_values(draws), batches=BATCHES, thin=16), settled)

    def _rounds(self, meshed: Meshed, around: Linearised) -> Posterior:
        tried, known, checked, draws = set(), False, object(), Draws()
        for turn in range(ROUNDS):
            self.tick("Searching for jumps")
            # Stage 2 runs beside the first rounds, and is not waited for while the fit is far from the readings.
            sampler = Sampler(self.model, around, self.hints() if turn and around.gain < TRUSTED else None, self.rng)
            draws = sampler.run(last_values(draws), batches=2, thin=24) if known else sampler.explore()
            best, own = sampler.best(draws), meshed.fit.profiles
            tried.add((structure(own), meshed.cells))
            # A return to an earlier structure means that two are about as probable, and either fit will serve.
            known = (structure(best), meshed.cells) in tried and (
                structure(best) != structure(own) or _near(around, best)
            )
            if turn == ROUNDS - 1:
                break
            if known := known and turn > 0:
                refined = (
                    meshed if checked == (structure(own), meshed.cells) else meshed.refined(around.evidence.inflation)
                )
                if refined.cells == meshed.cells:
                    return Posterior(sampler, refined, draws, settled=True)
                meshed, checked = refined.refitted(tolerance=1), (structure(own), refined.cells)
            else:
                meshed = meshed.refitted(best, tolerance=1).refitted()
                if turn % PATIENCE == PATIENCE - 1:
                    meshed = meshed.refined(around.evidence.inflation)
            self.keep(meshed.fit.profiles)
            around = linearise(meshed.fit)
            known &= around.gain < 50
        return Posterior(sampler, meshed, draws, settled=False)

    def _start(self, study: Study) -> tuple[Meshed, Linearised]:
        """The best constants, unless no shape near them would explain the readings; then the most promising of many."""
        constants = {name: Profile.constant(study, name) for name in study.problem.unknowns}
        best = _from(study, constants)
        if best[1].unexplained < max(0.3 * best[0].fit.cost, 2 * len(best[0].fit.errors)):
            return best
        if study.problem.conditions:
            # Conditions pin a wave's phase, so that a wrong speed misses by whole cycles. Without them it is forgiven.
            free = study.but(problem=replace(study.problem, conditions=()))
            return _from(study, self._rounds(*self._start(free)).meshed.fit.profiles)
        # With a strong contrast the best constant can be zero, far from every level.
        rivals = [
            {
                name: replace(p, scale=p.scale * factor ** (p.axis is not None), levels=np.sign(p.levels))
                for name, p in constants.items()
            }
            for factor in (0.3, 1.0, 3.0, 10.0, 100.0)
        ]
        for rival in filter(None, [*rivals, self.hints()]):
            with contextlib.suppress(np.linalg.LinAlgError):
                trial = _from(study, rival, optimise=all(rival is not each for each in rivals))
                best = min(best, trial, key=lambda pair: pair[1].unexplained)
        return best


def _from(study: Study, profiles: Profiles, *, optimise: bool = True) -> tuple[Meshed, Linearised]:
    meshed = Meshed.first(study, profiles, optimise=optimise)
    return meshed, linearise(meshed.fit)


def _near(around: Linearised, best: Profiles) -> bool:
    """Whether the draw's jumps are the fit's, and not those of another mode."""
    sds = around.fit.split(np.sqrt(around.variance * around.fit.variances))
    return all(
        np.all(np.abs(other.places - own.places) < 5 * own.with_parameters(sds[name]).places + 1e-3)
        for name, own in around.fit.profiles.items()
        if isinstance(own, Profile) and isinstance(other := best[name], Profile)
    )
