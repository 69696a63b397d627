"""The Bayesian network over an equation's terms: to draw, to split into stable parts, and to sample equations from."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from scipy.sparse.csgraph import connected_components

from saltus.discovery.result import equation_text
from saltus.equations.errors import InputError
from saltus.inference.term_network import learn, sample

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RARE = 0.01  # draws with a term that is rarer than this are left out
BATCH, MOST_BATCHES = 2000, 50


class Network:
    """A network whose nodes are the left sides, named like "u_t", and the terms opposite them, like "u_t: u*u_x".

    Attributes
    ----------
    nodes : dict
        The probability that each node is present.
    edges : list
        Pairs of a parent and a child, whose presence or coefficient depends on the parent's.
    """

    def __init__(self, posterior: xr.Dataset) -> None:
        names = [*posterior["side"].to_numpy().tolist(), *posterior["term"].to_numpy().tolist()]
        self._field = dict(zip(names, posterior["field"].to_numpy().tolist()))
        draws = np.concatenate([posterior["chosen"], posterior["coefficient"]], axis=-1).reshape(-1, len(names))
        rare = np.mean(draws != 0, axis=0) < RARE
        if (common := ~draws[:, rare].any(1)).mean() > 0.5:
            draws = draws[common]
        chance = np.mean(draws != 0, axis=0)
        order = sorted(np.flatnonzero(chance), key=lambda n: (names[n] not in self._field, -chance[n]))
        self.nodes = {names[n]: float(chance[n]) for n in order}
        self._names, self._draws = list(self.nodes), draws[:, order]
        # A coefficient has no meaning without its left side.
        self._left = [self._names.index(name.partition(": ")[0]) for name in self._names]
        # The presences come first, so that any of them can bear on a coefficient.
        required = [[left][: left != own] for own, left in enumerate(self._left)] + [[own] for own in range(len(order))]
        self._model = learn(np.hstack([self._draws != 0, self._draws]), required)
        links = {(p % len(order), n % len(order)) for n, node in enumerate(self._model) for p in node.parents}
        self._links = sorted((a, b) for a, b in links if a < b or (a > b and (b, a) not in links))
        self.edges = [(self._names[parent], self._names[child]) for parent, child in self._links]

    def groups(self) -> list[list[str]]:
        """Stable sub-equations: connected groups of nodes, where an edge counts if each end mostly has the other."""
        present = (self._draws != 0).astype(float)
        together = present.T @ present / present.sum(0)
        linked = np.zeros_like(together, bool)
        for link in self._links:
            linked[link] = True
        count, labels = connected_components(linked & (np.minimum(together, together.T) > 0.5), directed=False)
        groups = [[name for name, label in zip(self._names, labels) if label == own] for own in range(count)]
        return [group for group in groups if len(group) > 1]

    def sample(self, count: int = 30, *, left: str | None = None, seed: int = 0) -> list[list[str]]:
        """Draw systems of equations, each a list of texts with one for each field.

        With `left`, a term such as "u_xx" or a node such as "v_t: u", only systems that hold it are drawn, and its
        equation is solved for it.
        """
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError(f"The number of equations must be a whole number above 0, not {count!r}.")
        pivot = None if left is None else self._find(left)
        rng, kept = np.random.default_rng(seed), list[np.ndarray]()
        fields = np.array([self._field.get(name, "") for name in self._names])
        sides = fields[:, None] == np.unique(list(self._field.values()))
        for _ in range(MOST_BATCHES):
            draws = sample(self._model, max(BATCH, count), rng)[:, len(self._names) :]
            kept.extend(draws[(draws @ sides == 1).all(1) & (pivot is None or draws[:, pivot] != 0)])
            if len(kept) >= count:
                return [self._system(draw, pivot) for draw in kept[:count]]
        raise InputError(f"Too few of the network's equations hold {left!r} to draw {count} of them.")

    def _find(self, term: str) -> int:
        matches = [
            n for n, name in enumerate(self._names) if term.replace(" ", "") in (name.replace(" ", ""), _term(name))
        ]
        if not matches:
            raise InputError(f"The network has no term {term!r}. Its nodes are: {', '.join(self._names)}.")
        return matches[0]

    def _system(self, draw: np.ndarray, pivot: int | None) -> list[str]:
        texts, held = [], np.flatnonzero(draw).tolist()
        for side in (n for n in held if self._left[n] == n):
            weights = {n: -1.0 if n == side else draw[n] for n in held if self._left[n] == side}
            chosen = pivot if pivot is not None and pivot in weights else side
            right = {_term(self._names[n]): -weight / weights[chosen] for n, weight in weights.items() if n != chosen}
            texts.append(equation_text(_term(self._names[chosen]), right, 10))
        return texts

    def plot(self) -> Figure:
        from saltus.discovery.plots import plot_network

        return plot_network(self)

    def __repr__(self) -> str:
        return "\n".join(
            [f"{len(self.nodes)} nodes, {len(self.edges)} edges. Stable groups:", *map(", ".join, self.groups())]
        )


def _term(node: str) -> str:
    return node.rpartition(": ")[2].replace(" ", "")
