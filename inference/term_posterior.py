"""From a likelihood to draws of equations: search about the best fit, refit what it finds, repeat, then sample."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from saltus.equations.terms import TRAITS
from saltus.inference.chains import run_chains
from saltus.inference.kernel import BirthDeath
from saltus.inference.term_fit import Fit, Key, Lefts, Likelihood, Slot, refit
from saltus.inference.term_moves import TermMoves
from saltus.inference.term_search import CANDIDATES, Pool, Prices, evolve, pareto_front, tune
from saltus.inference.term_switches import place_switches, simplest
from saltus.models.equation_terms import SLOTS, Evidence, Noise

ROUNDS = 10  # of search and refit, for one level of noise
GENERATIONS = 3
OPENING_ROWS = 40  # what each equation of the opening regression counts for
ANCHORS = 12
RIVAL = 10.0  # the rise in score within which an equation may matter
UNTRUSTED = 100.0  # added to the score of a fit that may be searched from, but is no answer
CHECKS = 4  # runs of the chains, each followed by fits of what they visit
STRAY = 0.05  # the share of the draws that may drop terms from a fitted equation unchecked
CHAINS, DRAWS, WARMUP, THIN = 4, 250, 30, 5


@dataclass(frozen=True)
class Draws:
    """The posterior: for each (chain, draw), the left sides `forms[form]` and a coefficient for each of `slots`."""

    forms: list[Lefts]
    slots: list[Slot]
    form: np.ndarray
    coefficients: np.ndarray  # zero where a term is absent
    log_density: np.ndarray

    def keys(self) -> list[Key]:
        present = self.coefficients.reshape(-1, len(self.slots)) != 0
        structures = {row.tobytes(): row for row in present}
        named = {own: frozenset(itertools.compress(self.slots, row)) for own, row in structures.items()}
        return [(self.forms[form], named[row.tobytes()]) for form, row in zip(self.form.flat, present)]

    def commonest(self) -> tuple[Key, np.ndarray]:
        """The likeliest equations, and which draws have them."""
        best = Counter(keys := self.keys()).most_common(1)[0][0]
        return best, np.reshape([key == best for key in keys], self.form.shape)


class Explorer:
    """The equations fitted so far, each with the regression about it."""

    def __init__(self, likelihood: Likelihood, model: Callable[..., None], rng: np.random.Generator) -> None:
        self.likelihood, self.model, self.rng, self.prices = likelihood, model, rng, Prices.of(model)
        vocabulary = likelihood.vocabulary
        self.seeds = [(number, term) for number in range(len(likelihood.fields)) for term in vocabulary.seeds()]
        self.values = {name: float(np.mean(ends)) for name, ends in vocabulary.parameters.items()}
        self.pools: dict[Key, Pool] = {}
        self.tried: set[Key] = set()
        self.checked: set[Key] = set()
        self.barred: set[Slot] = set()
        self.searched: dict[Key, bool] = {}

    def ranked(self, lefts: Lefts | None = None) -> list[Key]:
        return sorted((key for key in self.pools if lefts in (None, key[0])), key=self.score)

    def score(self, key: Key) -> float:
        return self.pools[key].score(self.pools[key].own) + self.pools[key].offset

    @property
    def best(self) -> Pool:
        return self.pools[self.ranked()[0]]

    def fits(self, pool: Pool) -> bool:
        """Whether a fit is known to leave only noise."""
        return bool(self.likelihood.jitter) and pool.fit.chi_square <= pool.noise.rows * pool.noise.most

    def open(self, lefts: Lefts, *, mimics: bool = False) -> None:
        """Begin on new left sides, from the best equations of a plain regression."""
        tokens, fields = self.likelihood.vocabulary.tokens, self.likelihood.fields
        alone = [
            (n, term) for n, term in self.seeds if all(own[0] == fields[n] for p in term for own in tokens[p].jets)
        ]
        for start in self.likelihood.starts(lefts, self.values):
            pool = Pool(self.likelihood, start, self.prices, Noise(OPENING_ROWS * len(lefts), 1e-300, 1e300))
            pool.mimics = mimics
            if len(fields) > 1:  # fields that rise together stand in for one another, so each is first tried alone
                pool.extend(alone)
                self._refit(start, pool.coefficients(pool.improve(pool.grow((), 2 * len(fields)))))
            pool.extend(self.seeds)
            evolve(pool, self.rng, generations=1)
            self._refit(start, {})
            for own in sorted(filter(None, pareto_front(pool.scores)), key=pool.score)[: self.likelihood.rivals + 1]:
                self._refit(start, pool.coefficients(own))
                if any(self.fits(self.pools[key]) for key in self.ranked(lefts)[:1]):
                    return

    def climb(self, lefts: Lefts, *, mimics: bool = False) -> None:
        """Search about the best fits with these left sides, until none of them is left unsearched.

        Implicit terms and functions of time can mimic any record, so they wait until the others have been tried.
        """
        tokens = self.likelihood.vocabulary.tokens
        for turn in range(ROUNDS * (3 if self.likelihood.vocabulary.switches else 1)):
            if not (ranked := self.ranked(lefts)):
                return
            # The way to a good equation may lead through one that fits more closely with too many terms.
            closest = min(ranked, key=lambda key: self.pools[key].fit.chi_square)
            settled = self.fits(self.pools[ranked[0]])
            wide, keys = mimics or settled, [ranked[0], closest][: 2 - settled]
            if self.likelihood.vocabulary.switches:
                # Until its switches are found, a simple law fits worse than a tangle of terms does.
                keys[1:1] = simplest(self.likelihood.vocabulary, ranked)
            if not (waiting := [key for key in keys if self.searched.get(key, -1) < wide]):
                return
            if not (turn or settled) and (mimics or any(own.family == "given" and own.parameters for own in tokens)):
                self._tune(self.pools[waiting[0]].fit)
            self.searched[waiting[0]] = self.pools[waiting[0]].mimics = wide
            if self.likelihood.vocabulary.switches:
                fit, slots = place_switches(self.pools[waiting[0]], self.seeds)
                self._keep(fit)
                self.pools[waiting[0]].mimics = wide
                self.pools[waiting[0]].extend(slots)
            self._search(waiting[0], grow=waiting[0] == ranked[0] and not settled)

    def _tune(self, fit: Fit) -> None:
        """Set the parameters inside tokens that `fit` does not hold, so that the search can judge those tokens."""
        vocabulary, wanted = self.likelihood.vocabulary, dict[str, list[Slot]]()
        for place, token in enumerate(vocabulary.tokens):
            for name in set(token.parameters) - fit.parameters(vocabulary) - set(vocabulary.switches):
                wanted.setdefault(name, []).extend((number, (place,)) for number in range(len(fit.lefts)))
        self._keep(tune(self.likelihood, fit, wanted))

    def front(self, lefts: Lefts) -> list[Fit]:
        """The best fit of each size with these left sides, best first."""
        best = {len(key[1]): key for key in reversed(self.ranked(lefts))}
        return [self.pools[key].fit for key in sorted(best.values(), key=self.score)]

    def restart(self, lefts: Lefts, fits: list[Fit]) -> None:
        """Forget the scores for these left sides, whose likelihood has changed, and refit some equations."""
        self.pools = {key: pool for key, pool in self.pools.items() if key[0] != lefts}
        self.tried = {key for key in self.tried if key[0] != lefts}
        self.searched = {key: wide for key, wide in self.searched.items() if key[0] != lefts}
        for fit in fits:
            self._refit(fit, fit.coefficients)

    def _search(self, key: Key, *, grow: bool) -> None:
        pool, likelihood = self.pools[key], self.likelihood
        pool.extend(self.seeds)
        evolve(pool, self.rng, GENERATIONS)
        front = sorted(pareto_front(pool.scores), key=pool.score)
        self.seeds = list(dict.fromkeys([*self.seeds, *(pool.slots[place] for own in front[:3] for place in own)]))
        # A term that is merely added changes little, so the regression already has its score right.
        bar = [pool.score(pool.own) + margin for margin in (RIVAL, 0.0)]
        ranked = [own for own in sorted(pool.scores, key=pool.score) if pool.score(own) < bar[set(pool.own) < set(own)]]
        for group in ([own for own in front if own in ranked], ranked):
            for own in [own for own in group if (key[0], pool.structure(own)) not in self.tried][: likelihood.rivals]:
                self._refit(pool.fit, pool.coefficients(own))
        if self.fits(pool):
            most = pool.noise.rows * pool.noise.most + likelihood.jitter
            simpler = [own for own in pool.scores if pool.price(own) < pool.price(pool.own)]
            for own in sorted((own for own in simpler if pool.regress(own)[2] < 2 * most), key=pool.price)[:3]:
                self._refit(pool.fit, pool.coefficients(own))
        if grow and self.ranked(key[0])[0] == key and len(pool.own) + 2 * len(key[0]) <= SLOTS:
            self._refit(pool.fit, pool.coefficients(pool.grow(pool.own, 2 * len(key[0]))))

    def _keep(self, fit: Fit) -> None:
        pool = Pool(self.likelihood, fit, self.prices)
        pool.offset = self.likelihood.offset(fit) + UNTRUSTED * pool.balances()
        self.pools[fit.lefts, fit.structure] = pool
        self._level()

    def _refit(self, near: Fit, coefficients: dict[Slot, float]) -> None:
        if (key := (near.lefts, frozenset(coefficients))) not in self.tried:
            self.tried.add(key)
            least = min((self.pools[own].fit.chi_square for own in self.ranked(key[0])[:1]), default=np.inf)
            if fit := refit(self.likelihood, near, coefficients, hope=2 * least + 100):
                with contextlib.suppress(np.linalg.LinAlgError):
                    self._keep(fit)

    def _level(self) -> None:
        """Among equations that leave only noise, a lower chi-square counts as far as the simplest one foresees it.

        Each equation sees its own projection of the noise, so two true ones differ by chance, by up to `jitter`.
        """
        if fitting := [pool for pool in self.pools.values() if self.fits(pool)]:
            plainest = min(fitting, key=lambda pool: pool.price(pool.own))
            for pool in fitting:
                same = pool.fit.lefts == plainest.fit.lefts
                foreseen = plainest.regress(plainest.extend(pool.fit.coefficients) if same else plainest.own)[2]
                pool.offset = float(np.clip(foreseen - pool.regress(pool.own)[2], 0.0, self.likelihood.jitter))

    def sample(self) -> Draws:
        """Run the chains. Where they linger on equations that were never fitted, fit those and run them again.

        The regression about an anchor can stray far from the likelihood. Terms that lead it to an equation that cannot
        be fitted are barred. If the chains still linger on unfitted equations, they may only add terms to fitted ones.
        """
        for _ in range(CHECKS):
            anchors = self._anchors()
            draws = self._run_chains(anchors, reach=SLOTS)
            visits = Counter(keys := draws.keys())
            strays = [key for key in visits if not any(own[0] == key[0] and own[1] <= key[1] for own in anchors)]
            astray = sum(visits[key] for key in strays) > STRAY * len(keys)
            often = [key for key, n in visits.most_common(6) if n > (0.02 if astray else 0.1) * len(keys)]
            if not (fresh := [key for key in often if key not in self.pools and key not in self.checked]):
                break
            for key in fresh:
                row = draws.coefficients.reshape(len(keys), -1)[[own == key for own in keys]].mean(0)
                near = min((own for own in self.pools if own[0] == key[0]), key=lambda own: len(own[1] ^ key[1]))
                self._refit(self.pools[near].fit, {slot: value for slot, value in zip(draws.slots, row) if value})
                self.checked.add(key)
                if key not in self.pools:
                    self.barred |= key[1] - near[1]
        return self._run_chains(self._anchors(), reach=0) if astray or fresh else draws

    def _anchors(self) -> list[Key]:
        """The best fits, and those that the regression about the very best would wrongly favour."""
        ranked, best = self.ranked(), self.best
        bar = self.score(ranked[0]) + RIVAL

        def expected(key: Key) -> float:
            return best.score(best.extend(key[1])) + best.offset if key[0] == best.fit.lefts else np.inf

        anchors = [key for key in ranked if self.score(key) < bar][: ANCHORS * 2 // 3]
        anchors += sorted((key for key in ranked if key not in anchors and expected(key) < bar), key=expected)
        while len(anchors) > ANCHORS or len(frozenset().union(*(key[1] for key in anchors))) > CANDIDATES - 8:
            anchors.pop()
        return anchors

    def _candidates(self, anchors: list[Key]) -> dict[Slot, float]:
        """The anchors' terms and the likeliest others, with a rough probability for each."""
        chances = {slot: 1.0 for key in anchors for slot in sorted(key[1])}
        pool = self.best
        pool.extend(self.seeds)
        moves = pool.neighbours(pool.own)[:, :-1]
        for place in np.argsort(moves.min(0))[: 2 * CANDIDATES]:
            if moves[:, place].min() < np.inf and pool.slots[place] not in self.barred:
                members = pool.step(pool.own, int(moves[:, place].argmin()), int(place))
                chances.setdefault(
                    pool.slots[place], np.exp(min(pool.score(pool.own) - pool.score(members), 0) / 2) / 2
                )
        return dict(sorted(chances.items(), key=lambda item: -item[1])[:CANDIDATES])

    def _run_chains(self, anchors: list[Key], reach: int) -> Draws:
        chances, forms = self._candidates(anchors), list(dict.fromkeys(lefts for lefts, _ in anchors))
        slots = list(chances)
        evidence, units = _evidence([self.pools[key] for key in anchors], forms, chances, reach)
        plausible = sum(self.score(key) < self.score(anchors[0]) + RIVAL for key in anchors)
        starts = []
        for chain in range(CHAINS):
            pool = self.pools[anchors[chain % plausible]]
            term, share = np.zeros(SLOTS, int), np.zeros(SLOTS)
            term[: len(pool.own)] = [slots.index(pool.slots[place]) for place in pool.own]
            share[: len(pool.own)] = pool.regress(pool.own)[0]
            form = forms.index(pool.fit.lefts)
            starts.append({"form": np.array(form), "count": np.array(len(pool.own)), "term": term, "share": share})
        kernel = BirthDeath(self.model, TermMoves())
        z = run_chains(kernel, (evidence,), starts, self.rng, draws=WARMUP + DRAWS, thin=THIN, effort=1)
        z = {name: values[:, WARMUP:] for name, values in z.items()}
        shares = np.where(np.arange(SLOTS) < z["count"][..., None], z["share"], 0.0)
        shares = np.einsum("cds,cdsk->cdk", shares, z["term"][..., None] == np.arange(CANDIDATES))
        return Draws(forms, slots, z["form"], (shares * units[z["form"]])[..., : len(slots)], z["log_density"])


def _evidence(
    pools: Iterable[Pool], forms: list[Lefts], chances: dict[Slot, float], reach: int
) -> tuple[Evidence, np.ndarray]:
    """The model's data, padded to fixed shapes, and each form's coefficients for a unit share."""
    cross, members, allowed, units = np.zeros((4, ANCHORS, CANDIDATES))
    gram, traits = np.zeros((ANCHORS, CANDIDATES, CANDIDATES)), np.zeros((ANCHORS, CANDIDATES, len(TRAITS)))
    (total, offset), form, left_traits = np.zeros((2, ANCHORS)), np.full(ANCHORS, -1), np.zeros((ANCHORS, len(TRAITS)))
    for anchor, pool in enumerate(pools):
        pool.mimics = True
        pool.extend(chances)
        valid = {index: place for index, slot in enumerate(chances) if (place := pool.places[slot]) is not None}
        index, places, own = list(valid), list(valid.values()), forms.index(pool.fit.lefts)
        if own not in form:
            allowed[own, index], units[own, index], left_traits[own] = 1.0, pool.units[places], pool.left_traits
            traits[own] = np.pad([*map(pool.traits, chances)], ((0, CANDIDATES - len(chances)), (0, 0)))
        scale = units[own, index] / pool.units[places]
        gram[anchor][np.ix_(index, index)] = pool.gram[np.ix_(places, places)] * scale * scale[:, None]
        cross[anchor, index], members[anchor, index] = pool.cross[places] * scale, np.isin(places, pool.own)
        total[anchor], offset[anchor], form[anchor] = pool.total, pool.offset, own
    hints = np.pad(np.sqrt(list(chances.values())) + 0.01, (0, CANDIDATES - len(chances)), constant_values=1e-12)
    plain = [(number, pool.vocabulary.steady(term)) for number, term in chances]
    steady, noise = np.resize([*map(plain.index, plain)], CANDIDATES), Noise(*map(float, pool.noise))
    return Evidence(
        gram, cross, total, offset, members, form, allowed, traits, left_traits, steady, reach, noise, hints
    ), units
