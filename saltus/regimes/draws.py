"""Reading the chains: p(K), the regimes given K with their labels aligned, and whether to trust them."""

from functools import cached_property

import numpy as np
from numpyro.diagnostics import effective_sample_size
from scipy.optimize import linear_sum_assignment
from scipy.special import ndtri

from saltus.equations.errors import InputError

# The most draws of each chain that a result keeps.
KEPT = 1000
# Sampling goes on until the levels have this bulk effective sample size and each p(K) this standard error.
ENOUGH_DRAWS, MARKOV_ERROR, MIXTURE_ERROR = 400, 0.015, 0.005


class Draws:
    """The draws of `RegimeMoves`, each of shape (chain, draw, ...).

    A Markov model's K counts the regimes that hold a reading. A mixture's counts empty components too, and its
    probabilities are the dwell times of the birth-death process.
    """

    def __init__(self, sites: dict[str, np.ndarray], *, markov: bool, k: int | None = None) -> None:
        self.sites, self.markov = sites, markov
        slots = np.arange(sites["occupancy"].shape[2])
        self.used = slots < sites["count"][..., None]
        if markov:
            held = sites["occupancy"] > 0
            self.used = held | (~held.any(2, keepdims=True) & (slots == 0))
        self.count = self.used.sum(2)
        self.dwell = (self.count[..., None] == np.arange(len(slots) + 1)) * 1.0 if markov else sites["dwell"]
        self.probabilities = self.dwell.mean((0, 1))
        visited = np.bincount(self.count.ravel(), minlength=len(slots) + 1) > 0
        self.k = k or int((self.probabilities * visited).argmax())

    @cached_property
    def chosen(self) -> tuple[np.ndarray, np.ndarray]:
        """The chain and draw of evenly spread draws with K regimes, the same number from each chain that has many."""
        found = {chain: np.flatnonzero(count == self.k) for chain, count in enumerate(self.count)}
        most = max(map(len, found.values()))
        if not most:
            raise InputError(f"No draw has {self.k} regimes. To insist on them, swap the prior on 'count'.")
        found = {chain: draws for chain, draws in found.items() if 4 * len(draws) >= most}
        size = min(KEPT, *map(len, found.values()))
        draws = np.stack([draws[np.linspace(0, len(draws) - 1, size).astype(int)] for draws in found.values()])
        return np.array(list(found))[:, None], draws

    @cached_property
    def order(self) -> np.ndarray:
        """For each chosen draw, the slot of each regime; shape (chain, draw, K). Regimes ascend in mean level.

        Sorting each draw by level would mix up regimes that differ only in spread. So slots are matched to pooled
        normal regimes under which their readings are likeliest, and the pool is refitted, as in Stephens' relabelling.
        """
        slots = np.nonzero(self.used[self.chosen])[2].reshape(-1, self.k)
        draws = np.arange(len(slots))[:, None]
        level, sd, share = (
            self.sites[name][self.chosen].reshape(len(slots), self.used.shape[2], -1)
            for name in ("level", "regime_sd", "occupancy")
        )
        share = share + 0.5
        sd = np.where(np.isfinite(sd).all(), sd, level[draws, slots].std() or 1.0)
        pool = slice(len(slots) // 2, len(slots) // 2 + 1)
        for _ in range(8):
            mean, variance, weight = level[draws, slots], sd[draws, slots] ** 2, share[draws, slots]
            centre = np.average(mean[pool], 0, np.broadcast_to(weight, mean.shape)[pool])
            width = np.average((variance + (mean - centre) ** 2)[pool], 0, np.broadcast_to(weight, mean.shape)[pool])
            misfit = (variance[:, None] + (mean[:, None] - centre[:, None]) ** 2) / width[:, None] + np.log(width)[
                :, None
            ]
            costs = (misfit.sum(3) / 2 - np.log(weight[pool].mean(0))) * weight.mT
            slots, pool = (
                np.stack([row[linear_sum_assignment(cost)[1]] for row, cost in zip(slots, costs)]),
                slice(None),
            )
        return slots[:, np.argsort(level[draws, slots][..., 0].mean(0))].reshape(*self.chosen[1].shape, self.k)

    def regimes(self, name: str) -> np.ndarray:
        """A site whose first axis runs over the slots, given K; shape (chain, draw, K, ...)."""
        chain, draw = self.chosen
        return self.sites[name][chain[..., None], draw[..., None], self.order]

    @cached_property
    def effective_draws(self) -> float:
        """The least bulk effective sample size of any level, given K."""
        levels = self.regimes("level")
        if levels.shape[1] < 8:
            return float(levels.shape[1])
        halves = levels[:, : levels.shape[1] // 2 * 2].reshape(2 * len(levels), levels.shape[1] // 2, -1)
        flat = halves.reshape(-1, halves.shape[2])
        scores = ndtri((flat.argsort(0).argsort(0) + 0.5) / len(flat)).reshape(halves.shape)
        return float(np.abs(effective_sample_size(scores)).min())

    @cached_property
    def count_error(self) -> float:
        """The largest Monte Carlo standard error of any p(K), from the means of five batches of each chain."""
        batches = np.concatenate([batch.mean(1) for batch in np.array_split(self.dwell, 5, axis=1)])
        return float(batches.std(0, ddof=1).max() / np.sqrt(len(batches)))

    @property
    def disagreement(self) -> float:
        """The largest total variation distance between two chains' p(K). R-hat cannot see this when K is constant."""
        shares = self.dwell.mean(1)
        return float(np.abs(shares[:, None] - shares).sum(2).max() / 2)

    @property
    def settled(self) -> bool:
        enough = (self.count == self.k).sum() >= ENOUGH_DRAWS
        allowed = MARKOV_ERROR if self.markov else MIXTURE_ERROR
        return bool(enough and self.count_error <= allowed and self.effective_draws >= ENOUGH_DRAWS)
