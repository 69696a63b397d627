"""EPDE in one short search, told the highest order that it needs. Any equation on its Pareto front may count."""

import re

import numpy as np
from epde.interface.interface import EpdeSearch
from scipy.ndimage import gaussian_filter
from scipy.signal import savgol_filter


def discover(u, x, t, order):
    """The terms of each equation on the front, whichever side they are on."""
    np.random.seed(0)
    search = EpdeSearch(boundary=10, dimensionality=1, coordinate_tensors=np.meshgrid(t, x, indexing="ij"))
    # Its own differentiation fits one point at a time, so it is handed local polynomials from SciPy.
    u, steps = gaussian_filter(u, 1, mode="nearest"), (t[1] - t[0], x[1] - x[0])
    wanted = [(0, 1), *((1, own + 1) for own in range(order))]
    slopes = [savgol_filter(u, 13, 5, own, steps[axis], axis).ravel() for axis, own in wanted]
    search.set_moeadd_params(population_size=8, training_epochs=5)
    search.fit(
        u,
        derivs=[np.transpose(slopes)],
        max_deriv_order=(1, order),
        equation_terms_max_number=5,
        equation_factors_max_number=2,
        eq_sparsity_interval=(1e-5, 1e-1),
    )
    return [sorted(_terms(text)) for text in search.equations(only_print=False, only_str=True)[0]]


def _terms(text):
    right, left = text.split("\n")[0].split(" = ")
    parts = [part.partition(" * ") for part in right.split(" + ")]
    for term in [left, *(term for weight, _, term in parts if term and float(weight))]:
        factors = re.findall(r"(?:d\^?(\d?)u/dx(\d)\S*?|u)\{", term)
        yield "*".join(sorted("u_" + "tx"[int(axis)] * int(order or 1) if axis else "u" for order, axis in factors))
