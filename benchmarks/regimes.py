"""Time `find_regimes` on a long four-state chain, beside hmmlearn with BIC over 1..8 if that is installed.

    python benchmarks/regimes.py [ROWS]

Times are CPU seconds without imports. Point XDG_CACHE_HOME at an empty folder to count compilation in the first line.
"""

import importlib.util
import resource
import sys
import time

import numpy as np

from saltus import find_regimes


def four_states(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Levels 0 to 3 under noise of sd 0.5, with visits of 100 rows on average."""
    rng = np.random.default_rng(seed)
    states = np.cumsum((rng.random(rows) < 0.01) * rng.integers(1, 4, rows)) % 4
    return states + 0.5 * rng.normal(size=rows), states


def by_bic(y: np.ndarray) -> int:
    """The count that hmmlearn chooses, with its faster implementation and a sticky start, which both favour it."""
    from hmmlearn.hmm import GaussianHMM

    x, scores = ((y - y.mean()) / y.std())[:, None], {}
    for k in range(1, 9):
        model = GaussianHMM(k, n_iter=100, random_state=0, implementation="scaling", init_params="mc")
        model.startprob_, model.transmat_ = np.full(k, 1 / k), 0.9 * np.eye(k) + 0.1 / k
        scores[k] = model.fit(x).bic(x)
    return min(scores, key=scores.__getitem__)


def main(rows: int = 100_000) -> None:
    for seed, name in enumerate(["first series", "second series"]):
        y, states = four_states(rows, seed)
        start = time.process_time()
        fit = find_regimes(y, progress=False)
        print(
            f"saltus, {name}: {time.process_time() - start:.1f} s, K = {fit.k},"
            f" bulk ESS {fit.to_dict()['effective_draws']:.0f}, {np.mean(fit.states != states):.2%} of rows misplaced"
        )
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")
    if importlib.util.find_spec("hmmlearn"):
        start = time.process_time()
        k = by_bic(y)
        print(f"hmmlearn, second series: {time.process_time() - start:.1f} s, K = {k}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
