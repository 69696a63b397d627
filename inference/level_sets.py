"""Sorting candidates into the classes between thresholds, and deciding when the labels can be trusted."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from saltus.inference.gp_field import Belief

# The half-width of a confidence interval in sd: the square root of the published method's beta.
WIDTH = 3.0
# A map is settled when the chances of each label missing by more than the tolerance add up to less than this.
RISK = 0.05


@dataclass(frozen=True)
class Goal:
    """Fixed thresholds, thresholds as shares of the maximum, and which extremes to find, all to within a tolerance."""

    thresholds: tuple[float, ...] = ()
    shares: tuple[float, ...] = ()
    extremes: tuple[str, ...] = ()
    tolerance: float = 0.0


class Verdict(NamedTuple):
    """The state of a map.

    Attributes
    ----------
    thresholds, blur : (k,)
        The thresholds in ascending order, and the sd of those that move with the maximum.
    labels : (n,)
        How many thresholds lie below each candidate.
    ambiguity : (n,)
        How far its confidence interval reaches past the nearest threshold.
    margin : (n,)
        By how many sd it would have to be off for its label to break the tolerance.
    risk : (n,)
        The chance of that.
    undecided : (n,)
        Whether it stands in the way of stopping.
    """

    thresholds: np.ndarray
    blur: np.ndarray
    labels: np.ndarray
    ambiguity: np.ndarray
    margin: np.ndarray
    risk: np.ndarray
    undecided: np.ndarray


def tail(margin: np.ndarray, freedom: float) -> np.ndarray:
    """The chance of exceeding a positive `margin` under Student's t: Wallace's bound, which is many times faster."""
    return ndtr(-margin if np.isinf(freedom) else -np.sqrt((freedom - 0.5) * np.log1p(margin**2 / freedom)))


def judge(goal: Goal, belief: Belief) -> Verdict:
    """Label every candidate afresh from the current belief."""
    mean, sd = belief.mean, belief.sd
    top, shares = mean.max(), np.array(goal.shares)
    levels = np.concatenate([goal.thresholds, shares * top])
    blur = np.concatenate([np.zeros(len(goal.thresholds)), shares * ((mean + WIDTH * sd).max() - top) / WIDTH])
    order = np.argsort(levels)
    thresholds, blur = levels[order], blur[order]
    labels = np.searchsorted(thresholds, mean)

    # An extreme is a threshold that moves with the best estimate, and that no candidate may pass.
    lowest = mean.min() if "minimum" in goal.extremes else -np.inf
    highest = top if "maximum" in goal.extremes else np.inf
    edges, sides = (
        np.clip(np.concatenate([[-np.inf], thresholds, [np.inf]]), lowest, highest),
        np.stack([labels, labels + 1]),
    )
    gaps = np.abs(mean - edges[sides])
    spread = np.hypot(sd, np.concatenate([[0.0], blur, [0.0]])[sides]) if goal.shares else sd
    margins = _ratio(gaps + goal.tolerance, spread)
    risk = tail(margins, belief.freedom).sum(axis=0)
    ranked = np.sort(risk)
    undecided = risk >= np.append(ranked, np.inf)[np.searchsorted(np.cumsum(ranked), RISK)]
    return Verdict(thresholds, blur, labels, WIDTH * sd - gaps.min(axis=0), margins.min(axis=0), risk, undecided)


def judge_for_good(goal: Goal, belief: Belief, record: np.ndarray) -> tuple[Verdict, np.ndarray]:
    """The published rule: intersect each interval with the earlier ones, and never change a label.

    `record` (3, n) holds the lower and upper bounds so far and the labels, with -1 for none yet. Returns the verdict,
    in which a candidate without a label takes the class of its mean, and the new record.
    """
    fresh, tolerance = judge(goal, belief), goal.tolerance
    reach = WIDTH * belief.sd
    low, high = np.maximum(record[0], belief.mean - reach), np.minimum(record[1], belief.mean + reach)
    # The highest class that fits is tried first, as published.
    fitting = np.searchsorted(fresh.thresholds, low + tolerance)
    fits = high - tolerance <= np.append(fresh.thresholds, np.inf)[fitting]
    labels = np.where((record[2] < 0) & fits, fitting, record[2]).astype(int)
    ambiguity = np.full(len(low), -np.inf)
    for threshold in fresh.thresholds:
        ambiguity = np.maximum(ambiguity, np.minimum(high - threshold, threshold - low))
    # The thresholds of the extremes only move outwards, so a candidate that they have left behind stays out.
    undecided, beyond = labels < 0, {"maximum": high - low.max(), "minimum": high.min() - low}
    for extreme in goal.extremes:
        ambiguity, undecided = np.maximum(ambiguity, beyond[extreme]), undecided | (beyond[extreme] > tolerance)
    shown = np.where(labels < 0, fresh.labels, labels)
    return fresh._replace(labels=shown, ambiguity=ambiguity, undecided=undecided), np.stack([low, high, labels])


def class_probabilities(verdict: Verdict, belief: Belief) -> np.ndarray:
    """The chance of each class at each candidate, shape (n, k + 1)."""
    gaps = verdict.thresholds[:, None] - belief.mean
    spread = np.hypot(belief.sd, verdict.blur[:, None]) if verdict.blur.any() else belief.sd
    beyond = tail(_ratio(np.abs(gaps), spread), belief.freedom)
    below = np.zeros((len(gaps) + 2, len(belief.mean)))
    below[1:-1], below[-1] = np.where(gaps >= 0, 1 - beyond, beyond), 1.0
    if verdict.blur.any():
        below = np.maximum.accumulate(below)
    return (below[1:] - below[:-1]).T


def macro_f1(labels: np.ndarray, true: np.ndarray) -> float:
    """The F1 score, averaged over the classes that occur in `true`."""
    classes = true.max() + 1
    hits, ours, theirs = (
        np.bincount(part, minlength=classes)[:classes] for part in (true[labels == true], labels, true)
    )
    return float(np.mean(2 * hits[theirs > 0] / (ours + theirs)[theirs > 0]))


def _ratio(gaps: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """A gap in sd, which is infinite where the value is known exactly."""
    return np.divide(gaps, spread, out=np.full(gaps.shape, np.inf), where=spread > 0)
