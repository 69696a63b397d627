"""A conditional linear Gaussian network over variables that are either absent (zero) or have a value.

Given which of its parents are present, a node is present with some probability, and its value is then Gaussian about a
linear function of theirs. Parents are chosen greedily by BIC among the earlier nodes (Cooper and Herskovits's K2).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

MOST_PARENTS = 12
PRIOR_VARIANCE = 0.01  # of a node's own variance, as one extra draw: it keeps a rare pattern from fitting exactly


@dataclass(frozen=True)
class _Case:
    """A node under one pattern of presence among its parents."""

    chance: float
    centre: np.ndarray
    mean: float
    slopes: np.ndarray
    sd: float


@dataclass(frozen=True)
class Node:
    parents: list[int]
    cases: dict[int, _Case]
    score: float


def learn(draws: np.ndarray, required: Sequence[Sequence[int]]) -> list[Node]:
    """The network for `draws` of shape (draws, nodes). Each node has its `required` parents, and others that help."""
    nodes = []
    for index, parents in enumerate(required):
        best = _node(draws, index, list(parents))
        while len(best.parents) < MOST_PARENTS:
            trials = [
                _node(draws, index, [*best.parents, other]) for other in range(index) if other not in best.parents
            ]
            if (trial := max(trials, key=lambda node: node.score, default=best)).score <= best.score:
                break
            best = trial
        nodes.append(best)
    return nodes


def sample(nodes: Sequence[Node], count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` draws: one that reaches a pattern never seen in learning is dropped."""
    draws = np.zeros((count, len(nodes)))
    for index, node in enumerate(nodes):
        draws = draws[np.isin(_patterns(draws[:, node.parents]), list(node.cases))]
        patterns = _patterns(draws[:, node.parents])
        for pattern, case in node.cases.items():
            rows = np.flatnonzero((patterns == pattern) & (rng.random(len(draws)) < case.chance))
            shift = (draws[rows][:, node.parents] - case.centre) @ case.slopes
            draws[rows, index] = case.mean + shift + case.sd * rng.normal(size=len(rows))
    return draws


def _patterns(parents: np.ndarray) -> np.ndarray:
    return (parents != 0) @ 2 ** np.arange(parents.shape[1])


def _node(draws: np.ndarray, index: int, parents: list[int]) -> Node:
    values, patterns, cases, score = draws[:, index], _patterns(draws[:, parents]), {}, 0.0
    variance, price = values[values != 0].var(), np.log(len(draws)) / 2
    for pattern in np.unique(patterns).tolist():
        rows = np.flatnonzero((patterns == pattern) & (values != 0))
        count, total = len(rows), np.count_nonzero(patterns == pattern)
        score += xlogy(count, count / total) + xlogy(total - count, 1 - count / total) - price
        if not (count and variance):
            cases[pattern] = _Case(
                count / total, np.zeros(len(parents)), values[rows].sum() / max(count, 1), np.zeros(len(parents)), 0.0
            )
            continue
        inputs, mean = draws[rows][:, parents], values[rows].mean()
        centre, scale = inputs.mean(0), np.where(np.ptp(inputs, axis=0) > 0, inputs.std(0), np.inf)
        usable = (inputs - centre) / scale * (count > 2 * len(parents) + 2)
        slopes, _, rank, _ = np.linalg.lstsq(usable, values[rows] - mean, rcond=1e-8)
        spread = (np.sum((values[rows] - mean - usable @ slopes) ** 2) + PRIOR_VARIANCE * variance) / (count - rank)
        score -= count * np.log(spread) / 2 + price * (rank + 2)
        cases[pattern] = _Case(count / total, centre, mean, slopes / scale, spread**0.5)
    return Node(parents, cases, score)
