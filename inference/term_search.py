"""Evolutionary search for terms. An individual is a set of terms; its fitness is a sparse regression's evidence."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import lapack

from saltus.equations.terms import TRAITS
from saltus.inference.target import Target
from saltus.inference.term_fit import Fit, Likelihood, Slot, Structure, least_squares
from saltus.models.equation_terms import SLOTS, Evidence, Noise, deviance, inflation, noise_level, shared_costs

CANDIDATES = 48  # terms that the sampler chooses among
POPULATION = 8
LARGE_SHARE = 5.0  # times the left side
RIDGE = 1e-4  # on the shares, only to keep collinear terms solvable
_SHARES = 1e-3 * np.sinh(np.linspace(-19, 19, 760))  # where the prior on a share is read
_MIMICS = [TRAITS.index("implicit"), TRAITS.index("time")]
_REPEAT = TRAITS.index("repeat")
Members = tuple[int, ...]


@dataclass(frozen=True)
class Prices:
    """The model's prior, as -2 log probability: of each number of terms, of each trait, and of a share."""

    count: np.ndarray
    traits: np.ndarray
    left_traits: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, model: Callable[..., None]) -> Prices:
        with jax.enable_x64(True):
            count, traits, left_traits, shares = jax.device_get(_read_prior(model))
        # A set of terms can fill the slots in any order.
        orders = np.array([math.lgamma(n + 1) - n * math.log(CANDIDATES) for n in range(SLOTS + 1)])
        return cls(*(np.minimum(-2 * part, 1e4) for part in (count + orders, traits, left_traits, shares)))


@functools.partial(jax.jit, static_argnums=0)
def _read_prior(model: Callable[..., None]) -> tuple[jax.Array, ...]:
    kinds, row = len(TRAITS), jnp.zeros((1, CANDIDATES))
    traits = jnp.broadcast_to(jnp.eye(CANDIDATES, kinds), (kinds, CANDIDATES, kinds))
    gram, one, allowed = row[..., None] * row, jnp.zeros(1), jnp.ones((kinds, CANDIDATES))
    evidence = Evidence(
        gram, row, one, one, row, one, allowed, traits, jnp.eye(kinds), row[0], 0, Noise(1, 1, 1), row[0]
    )
    target = Target(model, (evidence,), {}, {})

    def read(form: jax.Array) -> tuple[jax.Array, ...]:
        sites = target.trace({"form": form, "count": 0, "term": jnp.arange(SLOTS), "share": jnp.ones(SLOTS)})
        return (
            sites["count"]["fn"].log_prob(jnp.arange(SLOTS + 1)),
            sites["simplicity"]["fn"].log_factor[:kinds],
            sites["left_simplicity"]["fn"].log_factor,
            sites["share"]["fn"].log_prob(_SHARES[:, None])[:, 0],
        )

    count, traits, left_traits, shares = jax.vmap(read)(jnp.arange(kinds))
    return count[0], traits[0], left_traits, shares[0]


class Pool:
    """The terms met so far, as a linear regression about one fit, scaled so that its coefficients are shares."""

    def __init__(self, likelihood: Likelihood, fit: Fit, prices: Prices, noise: Noise | None = None) -> None:
        self.likelihood, self.fit, self.prices, self.noise = likelihood, fit, prices, noise or likelihood.noise
        self.offset, self.mimics = 0.0, True
        self.vocabulary, self.slots, self.places = likelihood.vocabulary, list[Slot](), dict[Slot, int | None]()
        self.left_traits = np.sum([self.vocabulary.traits(left, left) for left in fit.lefts], axis=0)
        self.left_sizes = [likelihood.size(slot, fit.values) or 1.0 for slot in enumerate(fit.lefts)]
        # The parameters inside tokens are integrated out.
        tangents = np.array([*fit.tangents(self.vocabulary).values()]).reshape(-1, len(fit.residual))
        self.nuisance = np.linalg.qr(tangents.T)[0]
        self.target = self._free(fit.residual + fit.own @ list(fit.coefficients.values()))
        self.total, self.columns = float(self.target @ self.target), np.zeros((0, len(self.target)))
        self.gram, self.cross, self.units, self.costs = np.zeros((0, 0)), np.zeros(0), np.zeros(0), np.zeros(0)
        self.scores: dict[Members, float] = {}
        self.steady, self.minima = np.zeros(0, int), set[Members]()
        self.own = self.extend(fit.coefficients)

    def _free(self, columns: np.ndarray) -> np.ndarray:
        return columns - self.nuisance @ (self.nuisance.T @ columns) if self.nuisance.size else columns

    def extend(self, slots: Iterable[Slot]) -> Members:
        """The places of those `slots` that may stand in these equations, which are added if they are new."""
        slots, fit = list(slots), self.fit
        new = [slot for slot in dict.fromkeys(slots) if slot not in self.places]
        new = [slot for slot in new if self.mimics or not self.mimics_with(slot)]
        self.places.update(dict.fromkeys(new))
        new = [slot for slot in new if self.vocabulary.allows(fit.lefts[slot[0]], slot[1])]
        sizes = {slot: size for slot in new if 0 < (size := self.likelihood.size(slot, fit.values)) < math.inf}
        if sizes:
            units = np.array([self.left_sizes[number] / size for (number, _), size in sizes.items()])
            columns = np.nan_to_num(self._free(fit.columns(list(sizes), fit.values)) * units, posinf=0, neginf=0).T
            self.places.update({slot: place for place, slot in enumerate(sizes, len(self.slots))})
            self.slots += sizes
            self.minima.clear()
            self.columns, self.units = np.concatenate([self.columns, columns]), np.r_[self.units, units]
            border = self.columns @ columns.T + RIDGE * np.eye(len(self.slots), len(sizes), -len(self.gram))
            self.gram = np.block([[self.gram, border[: len(self.gram)]], [border.T]])
            self.steady = np.r_[self.steady, [hash((n, self.vocabulary.steady(term))) for n, term in sizes]]
            self.cross = np.r_[self.cross, columns @ self.target]
            self.costs = np.r_[self.costs, np.array([*map(self.traits, sizes)]) @ self.prices.traits]
        return tuple(sorted({place for slot in slots if (place := self.places.get(slot)) is not None}))

    def traits(self, slot: Slot) -> np.ndarray:
        return self.vocabulary.traits(self.fit.lefts[slot[0]], slot[1])

    def mimics_with(self, slot: Slot) -> bool:
        """Whether a term is implicit or a function of time, and so could mimic any record."""
        return bool(self.traits(slot)[_MIMICS].any())

    def structure(self, members: Members) -> Structure:
        return frozenset(self.slots[place] for place in members)

    def regress(self, members: Members) -> tuple[np.ndarray, np.ndarray, float]:
        """The shares, their covariance and chi-square."""
        if not members:
            return np.zeros(0), np.zeros((0, 0)), self.total
        gram, cross = self.gram.take(members, 0).take(members, 1), self.cross.take(members)
        gram.flat[:: len(members) + 1] *= 1 + 1e-14
        factor, failed = lapack.dpotrf(gram, lower=True)
        if failed:
            return 0 * cross, np.eye(len(members)), 1e30
        root = lapack.dtrtri(factor, lower=True)[0]
        white = root @ cross
        return white @ root, root.T @ root, max(self.total - white @ white, 0.0)

    def coefficients(self, members: Members) -> dict[Slot, float]:
        return {self.slots[place]: share * self.units[place] for place, share in zip(members, self.regress(members)[0])}

    def balances(self) -> bool:
        """Whether the fit has large terms that cancel, at a scale that the data hardly fix.

        The left side then plays no part, and the regression about the fit wrongly lets all its terms shrink away.
        """
        shares, covariance, chi_square = self.regress(self.own)
        variances = covariance.diagonal() * noise_level(chi_square, self.noise)
        return bool(np.any((np.abs(shares) > LARGE_SHARE) & (shares**2 < 16 * variances)))

    def price(self, members: Members) -> float:
        """-2 log prior of a set of terms."""
        lefts, costs = self.left_traits @ self.prices.left_traits, self.costs.take(members)
        if members and self.vocabulary.switches:
            costs = shared_costs(costs, self.steady.take(members), True, self.prices.traits[_REPEAT])
        return float(self.prices.count[len(members)] + costs.sum() + lefts)

    def score(self, members: Members) -> float:
        """-2 log posterior of a set of terms, less `offset`, by Laplace's method."""
        if members not in self.scores:
            shares, covariance, chi_square = self.regress(members)
            covariance = covariance * inflation(chi_square, self.noise)
            # No posterior is wider than the prior, which is taken to be as wide as the share, or one.
            pair = np.array([covariance, np.eye(len(shares)) + covariance / (1 + shares**2)])
            width = np.subtract(*np.linalg.slogdet(pair)[1])
            prior = np.interp(shares, _SHARES, self.prices.shares).sum() + self.price(members)
            self.scores[members] = (
                deviance(chi_square, self.noise) + prior - width - len(members) * math.log(2 * math.pi)
            )
        return self.scores[members]

    def neighbours(self, members: Members) -> np.ndarray:
        """Rough scores, all at once, of dropping the member in each row and adding the term in each column.

        The last row drops nothing and the last column adds nothing.
        """
        shares, covariance, chi_square = self.regress(members)
        border = self.gram.take(members, 0)
        leaning, variances = covariance @ border, np.append(covariance.diagonal(), np.inf)[:, None]
        spare = np.maximum(self.gram.diagonal() - (border * leaning).sum(0), RIDGE + 1e-12 * self.gram.diagonal())
        pull = self.cross - shares @ border
        leaning, shares = np.vstack([leaning, 0 * spare]), np.append(shares, 0.0)[:, None]
        spare, pull = spare + leaning**2 / variances, pull + leaning * shares / variances
        misfit = np.maximum(chi_square + shares**2 / variances - np.hstack([pull**2 / spare, none := 0 * shares]), 0.0)
        scale = inflation(chi_square, self.noise)
        costs = self.costs
        if self.vocabulary.switches:
            copies = np.sum(self.steady == self.steady.take(members)[:, None], axis=0)
            copies[list(members)] -= 1
            costs = np.where(copies, self.prices.traits[_REPEAT], costs)
        added = np.hstack([costs + 3 + np.log1p(spare / scale), none])
        dropped = np.append(costs.take(members) + 3, 0.0)[:, None] + np.log1p(1 / variances / scale)
        scores = deviance(misfit, self.noise) + added - dropped
        scores[-1, :-1] += 5.0 if len(members) < SLOTS else np.inf
        scores[:-1, -1] -= 5.0
        scores[:, members] = scores[-1, -1] = np.inf
        return scores

    def step(self, members: Members, row: int, column: int) -> Members:
        return tuple(sorted([*members[:row], *members[row + 1 :], *[column][: len(self.slots) - column]]))

    def improve(self, members: Members) -> Members:
        """Sparse regression: add, drop and swap terms while the score falls."""
        while members not in self.minima:
            scores = self.neighbours(members)
            best = [place for place in np.argsort(scores, axis=None)[:2] if scores.flat[place] < math.inf]
            trials = [self.step(members, *divmod(int(place), scores.shape[1])) for place in best]
            if self.score(trial := min(trials, key=self.score, default=members)) >= self.score(members):
                self.minima.add(members)
            else:
                members = trial
        return members

    def grow(self, members: Members, count: int) -> Members:
        """Add the most promising terms, whether or not each pays for itself."""
        for _ in range(count):
            if (scores := self.neighbours(members)[-1]).min() < math.inf:
                members = self.step(members, len(members), int(scores.argmin()))
                self.score(members)
        return members

    def shrink(self) -> Members:
        """Backward elimination from the simplest terms, which finds those that help only together."""
        members = best = tuple(sorted(np.argsort(self.costs, kind="stable")[:SLOTS].tolist()))
        while members:
            shares, covariance, _ = self.regress(members)
            members = self.step(members, int(np.argmin(shares**2 / covariance.diagonal())), len(self.slots))
            best = min(best, members, key=self.score)
        return best


def evolve(pool: Pool, rng: np.random.Generator, generations: int) -> None:
    """Breed sets of terms. Every set that is tried is left in `pool.scores`, and every new term in the pool."""
    population = {pool.improve(start) for start in (pool.own, pool.grow(pool.own, 3), pool.grow((), 4), pool.shrink())}
    for _ in range(generations):
        parents = sorted(population | set(pareto_front(pool.scores)), key=pool.score)[:POPULATION]
        children = []
        for _ in range(POPULATION):
            first, second = (pool.structure(parents[rng.integers(len(parents), size=2).min()]) for _ in range(2))
            crossed = [slot for slot in sorted(first | second) if slot in first & second or rng.random() < 0.6]
            children.append(_mutated(pool, crossed, rng))
        pool.extend(slot for child in children for slot in child)
        population |= {pool.improve(pool.grow(pool.extend(child)[:SLOTS], int(rng.integers(3)))) for child in children}


def _mutated(pool: Pool, slots: list[Slot], rng: np.random.Generator) -> list[Slot]:
    """One term is replaced by a mutant, and a mutant of any term in the pool is added."""
    for source in (slots, pool.slots):
        if source:
            number, term = source[index := rng.integers(len(source))]
            slots = [*slots[:index], *slots[index + 1 :]] if source is slots else slots
            slots = [*slots, (number, pool.vocabulary.mutate(term, rng))]
    return slots


def pareto_front(scores: dict[Members, float]) -> list[Members]:
    """The best set of each size."""
    return list({len(members): members for members in sorted(scores, key=scores.__getitem__, reverse=True)}.values())


def tune(likelihood: Likelihood, fit: Fit, wanted: Mapping[str, list[Slot]]) -> Fit:
    """Scan parameters that the fit does not use yet, each for the value at which its `wanted` terms would help most."""
    frame = np.linalg.qr(fit.own)[0]

    def gain(slots: list[Slot], name: str, value: float) -> float:
        columns = np.nan_to_num(fit.columns(slots, {**fit.values, name: value}), posinf=0, neginf=0)
        columns -= frame @ (frame.T @ columns)
        return float(fit.residual @ columns @ least_squares(columns, fit.residual))

    for name, slots in wanted.items():
        low, high = likelihood.vocabulary.parameters[name]
        best, reach = (low + high) / 2, (high - low) / 2
        for count in (int(np.clip(likelihood.noise.rows // 3, 20, 150)), 7):
            grid = np.clip(np.linspace(best - reach, best + reach, count), low, high)
            best, reach = max(grid, key=functools.partial(gain, slots, name)), 2 * reach / count
        fit = replace(fit, values={**fit.values, name: float(best)})
    return fit
