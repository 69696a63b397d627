"""Where chains begin."""

import numpy as np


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
