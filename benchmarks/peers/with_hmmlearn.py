"""hmmlearn with BIC over 1..8, with its faster implementation and a sticky start, which both favour it."""

import numpy as np
from hmmlearn.hmm import GaussianHMM


def regimes(y):
    x, scores = ((y - y.mean()) / y.std())[:, None], {}
    for k in range(1, 9):
        model = GaussianHMM(k, n_iter=100, random_state=0, implementation="scaling", init_params="mc")
        model.startprob_, model.transmat_ = np.full(k, 1 / k), 0.9 * np.eye(k) + 0.1 / k
        scores[k] = model.fit(x).bic(x)
    return {"k": min(scores, key=scores.__getitem__)}
