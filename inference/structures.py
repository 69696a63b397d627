"""Sampling the structures of coefficients around one exact fit."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.ndimage import gaussian_filter1d

from saltus.equations.compiling import QUICK
from saltus.inference.chains import last_values, run_chains
from saltus.inference.fit import Profiles
from saltus.inference.jump_moves import BINS, Guide, JumpMoves
from saltus.inference.kernel import BirthDeath
from saltus.inference.linearise import Linearised
from saltus.inference.profile import Profile
from saltus.models.evidence import DRIFT_TERMS, JUMPS, LEVELS, Evidence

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
        self.hints = {name: own.like(hints[name]) for name, own in self.profiles.items()} if hints else self.profiles
        self.kernel = BirthDeath(model, JumpMoves(tuple(n for n, p in self.profiles.items() if p.axis is not None)))
        self.temperature = max(1.0, around.gain / TRUSTED)
        self.evidence: Evidence = jax.device_put(around.evidence)
        self.prior = jax.device_get(_prior_draws(model, self.kernel.moves, self.evidence))
        self.evidence = self.evidence._replace(guide=jax.device_put(self._guide()))

    def explore(self) -> Draws:
        """A short run of four chains: from the fit, from the hints, from one level and from too many."""
        far = [self._values({n: _even(p, jumps) for n, p in self.profiles.items()}) for jumps in (0, 5)]
        contrast = self._contrast()
        for temperature in np.geomspace(max(contrast / 30, self.temperature), self.temperature, 10):
            far = last_values(self.run(far, batches=1, thin=12, temperature=temperature))
        starts = last_values(
            self.run([self._values(self.profiles), self._values(self.hints), *far], batches=1, thin=40)
        )
        draws = self.run(starts, batches=1, thin=20)
        scores, starts = self._score(draws).mean(1), last_values(draws)
        starts = [
            starts[chain if score > scores.max() - LOST else scores.argmax()] for chain, score in enumerate(scores)
        ]
        return self.run(starts, batches=2, thin=20)

    def run(self, starts: Sequence[Mapping[str, Any]], *, batches: int, thin: int, temperature: float = 0.0) -> Draws:
        evidence = self.evidence._replace(temperature=np.float64(temperature or self.temperature))
        parts = []
        for _ in range(batches):
            parts.append(run_chains(self.kernel, (evidence,), starts, self.rng, draws=BATCH, thin=thin))
            starts = last_values(parts[-1])
        return {site: np.concatenate([part[site] for part in parts], axis=1) for site in parts[0]}

    def best(self, draws: Draws) -> dict[str, Profile]:
        """The most probable draw of the most probable structure."""
        flat = flattened(draws)
        modal = np.ones(len(flat["log_density"]), bool)
        for name in self.kernel.moves.varying:
            modal = commonest(np.c_[flat[f"{name}.degree"], patterns(flat, name)], modal)
        index = int(np.argmax(np.where(modal, flat["log_density"], -np.inf)))
        return {name: self.profile(flat, name, index) for name in self.profiles}

    def profile(self, flat: Draws, name: str, index: int) -> Profile:
        profile, unknown = self.profiles[name], self.around.evidence.unknowns[name]
        levels = (np.atleast_1d(flat[f"{name}.level"][index]) / profile.scale) ** profile.power
        if profile.axis is None:
            return replace(profile, levels=levels)
        count, jumps, degree = (flat[f"{name}.{site}"][index] for site in ("count", "jumps", "degree"))
        return replace(
            profile,
            levels=levels[:count],
            places=np.asarray(unknown.unit(flat[f"{name}.place"][index, :jumps])),
            pattern=(0, *flat[f"{name}.after"][index, :jumps].tolist()),
            drift=flat[f"{name}.drift"][index, :degree],
        )

    def _values(self, profiles: Profiles) -> dict[str, np.ndarray]:
        """The sites' values for these coefficients, with each level where the prior allows one."""
        z = {site: draws[0] for site, draws in self.prior.items()}
        for name, field in self.around.evidence.fields.items():
            z[f"{name}.noise"] = field.noise * np.sqrt(max(field.squares / field.count, 1e-12))
        for name, profile in profiles.items():
            prior = self.prior[f"{name}.level"]
            levels = np.clip(profile.scale * profile.levels**profile.power, prior.min(), prior.max())
            z[f"{name}.level"] = np.resize(levels, prior.shape[1:])
            if profile.axis is not None:
                places = self.around.fit.study.axes[profile.axis].real(profile.places)
                z[f"{name}.count"], z[f"{name}.jumps"] = np.array(len(levels)), np.array(len(places))
                z[f"{name}.place"], z[f"{name}.after"] = (
                    _padded(places, JUMPS),
                    _padded(np.array(profile.pattern)[1:], JUMPS),
                )
                z[f"{name}.degree"], z[f"{name}.drift"] = (
                    np.array(len(profile.drift)),
                    _padded(profile.drift, DRIFT_TERMS),
                )
        return {site: np.asarray(value) for site, value in z.items()}

    def _score(self, draws: Draws) -> np.ndarray:
        """The log density with the units taken out, so that structures of different size compare fairly."""
        score = draws["log_density"].copy()
        for name in self.kernel.moves.varying:
            unknown = self.around.evidence.unknowns[name]
            score += draws[f"{name}.count"] * np.log(abs(unknown.scale))
            score += draws[f"{name}.jumps"] * np.log(unknown.high - unknown.low)
        return score

    def _contrast(self) -> float:
        """How much worse constants fit than free curves do."""
        evidence = self.around.evidence
        whole = np.array([unknown.table[-1] for unknown in evidence.unknowns.values()]).T
        left = evidence.target - whole @ np.linalg.lstsq(whole, evidence.target)[0]
        return float(left @ left / self.around.variance)

    def _guide(self) -> Guide:
        around, middles = self.around, (np.arange(BINS) + 0.5) / BINS
        sds = around.fit.split(
            np.sqrt(around.variance * self.temperature * np.diag(np.linalg.inv(around.fit.information)))
        )
        births, strides, centres, spreads = {}, {}, {}, {}
        for name, profile in self.profiles.items():
            effects = (self.prior[f"{name}.level"] / profile.scale) ** profile.power
            stand_ins = [_gaussian(effects, profile.levels)]
            if profile.axis is not None:
                stand_ins = LEVELS * stand_ins + DRIFT_TERMS * [_gaussian(self.prior[f"{name}.drift"], profile.drift)]
                known = np.histogram(np.r_[profile.places, self.hints[name].places], BINS, (0, 1))[0]
                parts = np.ones(BINS), gaussian_filter1d(known + 1e-9, 2.0), self._scores(name, middles) ** 4 + 1e-99
                births[name] = np.mean([part / part.sum() for part in parts], axis=0)
                # Away from the fit's own jumps, any jump is small or new, and its place is less sure.
                own = profile.with_parameters(sds[name]).places
                distance = np.maximum(np.abs(middles[:, None] - profile.places) - 1 / BINS, 0)
                strides[name] = np.min(own + 0.1 * distance, axis=1, initial=0.02)
            centres[name], spreads[name] = np.array(stand_ins).T
        own_moves = (".place", ".drift", ".noise")
        walk = {
            site: np.subtract(*np.quantile(draws, [0.84, 0.16], axis=0))
            for site, draws in self.prior.items()
            if not site.endswith(own_moves)
        }
        return Guide(births, strides, centres, spreads, walk)

    def _scores(self, name: str, places: np.ndarray) -> np.ndarray:
        """The score test for one more jump at each place."""
        unknown, ends = self.around.evidence.unknowns[name], np.r_[self.profiles[name].places, 1]
        start, stop = (
            np.searchsorted(unknown.nodes, each - 1e-9) for each in (places, ends[ends.searchsorted(places)])
        )
        steps, own = unknown.table[stop] - unknown.table[start], np.linalg.qr(self.around.own.T)[0]
        steps = steps - steps @ own @ own.T
        sizes = np.sum(steps**2, axis=1)
        return (steps @ self.around.misfit) ** 2 / (sizes + 1e-9 * sizes.max() + 1e-99)


def flattened(draws: Draws) -> Draws:
    return {site: values.reshape(-1, *values.shape[2:]) for site, values in draws.items()}


def patterns(flat: Draws, name: str) -> np.ndarray:
    """Each draw's levels after its jumps, with -1 in the empty slots."""
    return np.where(np.arange(JUMPS) < flat[f"{name}.jumps"][:, None], flat[f"{name}.after"], -1)


def commonest(rows: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Of the rows marked in `among`, those that hold the commonest value."""
    return among & np.all(rows == Counter(map(tuple, rows[among])).most_common(1)[0][0], axis=1)


@functools.partial(jax.jit, static_argnums=(0, 1), compiler_options=QUICK)
def _prior_draws(model: Callable[..., None], moves: JumpMoves, evidence: Evidence) -> Draws:
    """Draws of every continuous site from its prior."""
    target = BirthDeath(model, moves).target((evidence,), None)
    draws = jax.vmap(lambda key: target.complete({}, key))(jax.random.split(jax.random.key(0), 1000))
    return {site: values for site, values in draws.items() if jnp.issubdtype(values.dtype, jnp.floating)}


def _gaussian(draws: np.ndarray, fitted: np.ndarray) -> tuple[float, float]:
    """A Gaussian like the draws. If their tails are heavy, it is wide enough not to pull on the fitted values."""
    low, first, middle, third, high = np.quantile(draws, [0.025, 0.25, 0.5, 0.75, 0.975])
    heavy = high - low > 4 * (third - first)
    return middle, max((high - low) / 4, heavy * np.max(np.abs(fitted - middle), initial=0))


def _even(profile: Profile, jumps: int) -> Profile:
    jumps *= profile.axis is not None
    places, levels = np.arange(1, jumps + 1) / (jumps + 1), np.full(jumps + 1, np.abs(profile.levels).mean())
    return Profile(profile.axis, profile.scale, profile.power, levels, places, tuple(range(jumps + 1)))


def _padded(values: np.ndarray, size: int) -> np.ndarray:
    return np.pad(values, (0, size - len(values)))
