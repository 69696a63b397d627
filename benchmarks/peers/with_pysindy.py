"""PySINDy's weak form, told the left side, with backward elimination and Messenger and Bortz's choice of size."""

import numpy as np
import pysindy
from pysindy.utils import AxesArray, comprehend_axes

POWERS, SLOPES = ["u", "u**2", "u**3"], ["u_x", "u_xx", "u_xxx", "u_xxxx"]
TERMS = ["1", *POWERS, *SLOPES, *(f"{power}*{slope}" for slope in SLOPES for power in POWERS)]


def discover(u, x, t):
    np.random.seed(0)
    library = pysindy.WeakPDELibrary(
        function_library=pysindy.PolynomialLibrary(len(POWERS), include_bias=False),
        derivative_order=len(SLOPES),
        spatiotemporal_grid=np.stack(np.meshgrid(x, t, indexing="ij"), -1),
        include_bias=True,
        K=300,
        p=6,
        H_xt=[np.ptp(x) / 10, np.ptp(t) / 10],
    )
    field = AxesArray(u.T[..., None], comprehend_axes(u.T[..., None]))
    columns = np.asarray(library.fit([field]).transform([field])[0])
    rate = np.asarray(library.convert_u_dot_integral(field)).ravel()
    sizes = np.linalg.norm(columns, axis=0) / np.linalg.norm(rate)
    columns, rate = columns / np.linalg.norm(columns, axis=0), rate / np.linalg.norm(rate)
    path = pysindy.SSR(alpha=1e-10, criteria="model_residual").fit(columns, rate[:, None]).history_

    def weights(kept):
        return np.linalg.lstsq(columns[:, kept], rate)[0]

    def score(kept):
        return np.linalg.norm(columns[:, kept] @ weights(kept) - best) / np.linalg.norm(best) + len(kept) / len(TERMS)

    best = columns @ weights(slice(None))
    kept = min((np.flatnonzero(step) for step in path if np.any(step)), key=score)
    return {TERMS[index]: weight / sizes[index] for index, weight in zip(kept, weights(kept))}
