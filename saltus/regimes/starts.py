"""Where chains begin."""

import numpy as np

# One chain starts from each of these counts, so that getting stuck shows as disagreement.
START_COUNTS = (1, 10, 3, 6)
# The pilot series is made of this many excerpts.
EXCERPTS = 32


def first_values(
    y: np.ndarray, blank: dict[str, np.ndarray], slots: int, rng: np.random.Generator
) -> list[dict[str, np.ndarray]]:
    """For each chain a count, with levels and any precisions from k-means. `blank` gives the sites' shapes."""
    mean, sd = np.nanmean(y, 0), np.nanstd(y, 0)
    rows = np.nan_to_num((y[~np.isnan(y).all(1)] - mean) / sd)
    rows = rows[:: -(-len(rows) // 10_000)]
    starts = []
    for count in START_COUNTS:
        centres, labels = k_means(rows, min(count, slots), rng)
        start = {"count": np.array(len(centres)), "level": np.resize(mean + sd * centres, blank["level"].shape)}
        if "precision" in blank and blank["precision"].shape == blank["level"].shape:
            variance = np.maximum((rows - centres[labels]).var(0), 1e-6) * sd**2
            start["precision"] = np.resize(1 / variance, blank["precision"].shape)
        starts.append(start)
    return starts


def pilot(y: np.ndarray, rows: int) -> np.ndarray:
    """Excerpts of a long series, about `rows` in all, that run over its whole range of local means and spreads."""
    size = rows // EXCERPTS
    pieces = y[: len(y) // size * size].reshape(-1, size, y.shape[1])
    filled = np.nan_to_num((pieces - np.nanmean(y, 0)) / np.nanstd(y, 0))
    ranks = np.linspace(0, len(pieces) - 1, EXCERPTS // 2).astype(int)
    chosen = [np.argsort(feature.sum(1))[ranks] for feature in (filled.mean(1), filled.std(1))]
    return pieces[np.unique(chosen)].reshape(-1, y.shape[1])


def k_means(rows: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The centres of at most `count` clusters of `rows`, shape (rows, columns), and each row's cluster.

    Seeds are drawn in proportion to their squared distance from those before, so small, distant clusters get one.
    """
    centres = rows[rng.integers(len(rows), size=1)]
    while len(centres) < count and (squares := _squares(rows, centres).min(1)).any():
        centres = np.vstack([centres, rows[rng.choice(len(rows), p=squares / squares.sum())]])
    for _ in range(10):
        used, labels = np.unique(_squares(rows, centres).argmin(1), return_inverse=True)
        centres = np.stack([rows[labels == label].mean(0) for label in range(len(used))])
    return centres, labels


def _squares(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return ((rows[:, None] - centres) ** 2).sum(2)
