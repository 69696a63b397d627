"""Sampling the structures of coefficients around one exact fit."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from saltus.equations.compiling import quick_jit
from saltus.inference.chains import last_values, run_chains
from saltus.inference.fit import Profiles, Shape
from saltus.inference.guide import guide
from saltus.inference.jump_moves import JumpMoves
from saltus.inference.kernel import BirthDeath
from saltus.inference.linearise import Linearised
from saltus.inference.patches import Patches
from saltus.inference.profile import Profile
from saltus.inference.random import SPLITMIX
from saltus.models.evidence import DRIFT_TERMS, JUMPS, Evidence

Draws = dict[str, np.ndarray]

BATCH = 25  # draws in one call of the compiled chain
TRUSTED = 400.0  # of the gain that a linearisation predicts, one part in this many is taken to be real
LOST = 25.0  # log density below the best chain's at which a chain is stuck in a mode that has no weight


class Sampler:
    """Chains of `model` on the evidence around a fit. `hints` are other structures worth a try, such as stage 2's."""

    def __init__(
        self, model: Callable[..., None], around: Linearised, hints: Profiles | None, rng: np.random.Generator
    ) -> None:
        self.around, self.profiles, self.rng = around, around.fit.profiles, rng
        self.hints = {
            name: own.like(hint)
            if isinstance(own, Profile) and isinstance(hint := (hints or {}).get(name), Profile)
            else own
            for name, own in self.profiles.items()
        }
        self.kernel = BirthDeath(
            model, JumpMoves(tuple(n for n, each in around.evidence.unknowns.items() if each.coords))
        )
        self.temperature = max(1.0, around.gain / TRUSTED)
        self.evidence: Evidence = jax.device_put(around.evidence)
        self.prior = jax.device_get(_prior_draws(model, self.kernel.moves, self.evidence))
        self.evidence = self.evidence._replace(
            guide=jax.device_put(guide(around, self.hints, self.prior, self.temperature))
        )

    def explore(self) -> Draws:
        """A short run of chains, cooled from one level and from too many.

        Once the fit is near enough to be trusted in full, two more start from the fit and from the hints.
        """
        starts = [self._values({n: _even(p, jumps) for n, p in self.profiles.items()}) for jumps in (0, 5)]
        for temperature in np.geomspace(max(self._contrast() / 30, self.temperature), self.temperature, 8):
            starts = last_values(self.run(starts, batches=1, thin=12, temperature=temperature))
        if self.temperature == 1:
            starts += last_values(self.run([self._values(self.profiles), self._values(self.hints)], batches=1, thin=30))
        draws = self.run(starts, batches=1, thin=16)
        scores, starts = self._score(draws).mean(1), last_values(draws)
        starts = [
            starts[chain if score > scores.max() - LOST else scores.argmax()] for chain, score in enumerate(scores)
        ]
        return self.run(starts, batches=1, thin=24)

    def run(self, starts: Sequence[Mapping[str, Any]], *, batches: int, thin: int, temperature: float = 0.0) -> Draws:
        evidence = self.evidence._replace(temperature=np.float64(temperature or self.temperature))
        parts = []
        for _ in range(batches):
            parts.append(run_chains(self.kernel, (evidence,), starts, self.rng, draws=BATCH, thin=thin))
            starts = last_values(parts[-1])
        return {site: np.concatenate([part[site] for part in parts], axis=1) for site in parts[0]}

    def best(self, draws: Draws) -> Profiles:
        """The most probable draw of the most probable structure along an axis. Regions stay as they were fitted."""
        flat = flattened(draws)
        drawn = [self.shapes(flat, index) for index in range(len(flat["log_density"]))]
        modal = Counter(map(structure, drawn)).most_common(1)[0][0]
        best = next(drawn[index] for index in np.argsort(-flat["log_density"]) if structure(drawn[index]) == modal)
        return {name: own if isinstance(own, Patches) else best[name] for name, own in self.profiles.items()}

    def shapes(self, flat: Draws, index: int) -> Profiles:
        """The coefficients of one draw."""
        shapes = {}
        for name, shape in self.profiles.items():
            unknown = self.around.evidence.unknowns[name]
            z = {site.removeprefix(f"{name}."): values[index] for site, values in flat.items()}
            shape = replace(shape, levels=(np.atleast_1d(z["level"])[: z.get("count", 1)] / shape.scale) ** shape.power)
            if unknown.coords:
                shape = replace(shape, pattern=(0, *z["after"][: z.get("jumps", len(shape.pattern) - 1)].tolist()))
            if unknown.coords and isinstance(shape, Profile):
                shape = replace(shape, places=unknown.unit(z["place"][: z["jumps"]]), drift=z["drift"][: z["degree"]])
            shapes[name] = shape
        return shapes

    def _values(self, profiles: Profiles) -> dict[str, np.ndarray]:
        """The sites' values for these coefficients, with each level where the prior allows one."""
        z = {site: draws[0] for site, draws in self.prior.items()}
        for name, field in self.around.evidence.fields.items():
            z[f"{name}.noise"] = field.noise * np.sqrt(max(field.squares / field.count, 1e-12))
        for name, shape in profiles.items():
            prior, unknown = self.prior[f"{name}.level"], self.around.evidence.unknowns[name]
            levels = np.clip(shape.scale * shape.levels**shape.power, prior.min(), prior.max())
            # Equal levels have no prior density.
            levels += 1e-6 * np.arange(len(levels)) * (np.median(prior) - levels)
            own: dict[str, Any] = {"level": np.resize(levels, prior.shape[1:])}
            if unknown.coords:
                own |= {"count": len(levels), "after": _padded(np.array(shape.pattern)[1:], JUMPS)}
            if unknown.coords and isinstance(shape, Profile):
                places = unknown.low + shape.places * (unknown.high - unknown.low)
                own |= {"jumps": len(places), "place": _padded(places, JUMPS)}
                own |= {"degree": len(shape.drift), "drift": _padded(shape.drift, DRIFT_TERMS)}
            z |= {f"{name}.{site}": value for site, value in own.items()}
        return {site: np.asarray(value) for site, value in z.items()}

    def _score(self, draws: Draws) -> np.ndarray:
        """The log density with the units taken out, so that structures of different size compare fairly."""
        score = draws["log_density"].copy()
        for name, unknown in self.around.evidence.unknowns.items():
            score += draws.get(f"{name}.count", 1) * np.log(abs(unknown.scale))
            score += draws.get(f"{name}.jumps", 0) * np.log(unknown.high - unknown.low)
        return score

    def _contrast(self) -> float:
        """How much worse constants fit than free curves do."""
        evidence = self.around.evidence
        whole = np.array([unknown.table[-1] for unknown in evidence.unknowns.values()]).T
        left = evidence.target - whole @ np.linalg.lstsq(whole, evidence.target)[0]
        return float(left @ left / self.around.variance)


def flattened(draws: Draws) -> Draws:
    return {site: values.reshape(-1, *values.shape[2:]) for site, values in draws.items()}


def structure(profiles: Profiles) -> tuple[object, ...]:
    """What tells one structure along the axes from another."""
    return tuple((each.pattern, len(each.drift)) for each in profiles.values() if isinstance(each, Profile))


@functools.partial(quick_jit, static=2)
def _prior_draws(model: Callable[..., None], moves: JumpMoves, evidence: Evidence) -> dict[str, Any]:
    """Draws of every continuous site from its prior."""
    target = BirthDeath(model, moves).target((evidence,), None)
    draws = jax.vmap(lambda key: target.complete({}, key))(jax.random.split(jax.random.key(0, impl=SPLITMIX), 1000))
    return {site: values for site, values in draws.items() if jnp.issubdtype(values.dtype, jnp.floating)}


def _even(shape: Shape, jumps: int) -> Shape:
    """A start that knows nothing: one level, or several."""
    if isinstance(shape, Patches):
        return shape if jumps else replace(shape, levels=shape.levels[:1], pattern=(0,) * len(shape.pattern))
    jumps *= shape.axis is not None
    places, levels = np.arange(1, jumps + 1) / (jumps + 1), np.full(jumps + 1, np.abs(shape.levels).mean())
    return Profile(shape.axis, shape.scale, shape.power, levels, places, tuple(range(jumps + 1)))


def _padded(values: np.ndarray, size: int) -> np.ndarray:
    return np.pad(values, (0, size - len(values)))
