"""The rules that choose where to read next. Each takes the site with the most to offer for its cost."""

from typing import NamedTuple

import numpy as np

from saltus.inference.gp_field import Belief
from saltus.inference.gp_posterior import Posterior
from saltus.inference.level_sets import WIDTH, Verdict, tail

RULES = ("lookahead", "straddle", "ambiguity", "published")
STRADDLE_WIDTH = 1.96
# The look-ahead weighs this many possible sites by their effect on this many doubtful ones; more maps no better.
TRIALS, TARGETS = 48, 224
# Doubt has far heavier tails than the belief, so that places which only seem safe are still visited. With normal
# tails, surveys of a volcano missed its crater.
DOUBT_SLOPE, DOUBT_FREEDOM = 2.0, 1.7


class Situation(NamedTuple):
    """What a rule may know. `cost` is infinite at a site that cannot be read, and `noise` is the next reading's."""

    posterior: Posterior
    belief: Belief
    verdict: Verdict
    cost: np.ndarray
    noise: float


def choose(rule: str, now: Situation, rng: np.random.Generator) -> int:
    """The index of the candidate to read next."""
    mean, sd, verdict = now.belief.mean, now.belief.sd, now.verdict
    if rule == "lookahead":
        site = look_ahead(now, rng)
    elif rule == "straddle":
        site = best_value(verdict.ambiguity - (WIDTH - STRADDLE_WIDTH) * sd, now.cost)
    elif rule == "published" and np.isfinite(now.cost[verdict.undecided]).any():
        site = best_value(verdict.ambiguity, np.where(verdict.undecided, now.cost, np.inf))
    else:
        site = best_value(verdict.ambiguity, now.cost)
    # While a threshold is less certain than the site, it pays more to pin down the maximum that sets it.
    if verdict.blur.max(initial=0.0) > sd[site]:
        promise = np.where(np.isfinite(now.cost), mean + WIDTH * sd - mean.max(), 0.0)
        if promise.max() > sd[site]:
            return best_value(promise, now.cost)
    return site


def best_value(score: np.ndarray, cost: np.ndarray) -> int:
    """The readable site with the highest score for its cost, or with the highest score if none is positive."""
    score = np.where(np.isfinite(cost), score, -np.inf)
    return int(np.argmax(np.maximum(score, 0) / cost if score.max() > 0 else score))


def look_ahead(now: Situation, rng: np.random.Generator) -> int:
    """The site whose reading would remove the most doubt from the whole map.

    A reading at s removes the share cov(t, s)^2 / (var(t) (var(s) + noise^2)) of the variance at t, whatever its
    value. These shares are summed over t, weighted by the doubt about t's label.
    """
    posterior, variance = now.posterior, now.posterior.sd**2
    doubt = tail(DOUBT_SLOPE * now.verdict.margin, DOUBT_FREEDOM)
    promise = doubt * now.belief.sd**2 / now.cost
    if not promise.any():
        return best_value(now.belief.sd, now.cost)
    targets, weights = sample_by_size(doubt, TARGETS, rng)
    trials, _ = sample_by_size(promise, TRIALS, rng)
    removed = (weights * doubt[targets] / variance[targets]) @ posterior.covariance(targets, trials) ** 2
    return int(trials[np.argmax(removed / (variance[trials] + posterior.scatter(now.noise)) / now.cost[trials])])


def sample_by_size(sizes: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` distinct indices, with chances in proportion to `sizes`, and weights that make sums unbiased."""
    chances = sizes
    for _ in range(2):
        chances = np.minimum(chances / chances.sum() * count, 1.0)
    totals = chances.cumsum()
    chosen = totals.searchsorted(np.arange(rng.random(), totals[-1]), side="right")
    return chosen, 1 / chances[chosen]
