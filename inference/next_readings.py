"""Which further readings would most narrow the parameters of an exact fit: greedy A-optimal design."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from saltus.equations.splines import design
from saltus.inference.fit import Fit, by_field
from saltus.inference.patches import Patches

STEP = 1e-7


@dataclass(frozen=True)
class Choice:
    """The sites in order, the intervals' relative width after each, and the share of variance each removes alone."""

    sites: np.ndarray
    widths: np.ndarray
    worth: np.ndarray


def choose(fit: Fit, points: np.ndarray, count: int, repeats: float = 1.0) -> Choice:
    """`points` has shape (sites, readings at a site, axes). Every measured field is read there, `repeats` times.

    The aim is the mean, over the levels and jumps, of each one's variance against today's. An outline counts as one.
    """
    sites, flat = len(points), points.reshape(-1, points.shape[-1])
    matrix = _rows(fit, flat)
    root = np.linalg.inv(np.linalg.cholesky(fit.information)).T
    slopes = matrix @ fit.directions[0]
    for index, unit in enumerate(np.eye(len(fit.parameters))):
        # The knots follow a jump, so the field moves with it even where the weights stay.
        if (moved := fit.moved(STEP * unit)).form is not fit.form:
            slopes[:, index] += (_rows(moved, flat) - matrix) @ fit.weights / STEP
    # In these terms the prior is white, and each reading is a row of `factor` with unit noise.
    factor = np.hstack([slopes @ root, fit.system.normal.whiten(matrix.T.toarray()).T]) * repeats**0.5
    aims = root * np.sqrt(_shares(fit) / fit.variances)[:, None]
    each = len(factor) // sites
    cross = (factor[:, : len(root)] @ aims.T).reshape(sites, each, -1)
    blocks = factor.reshape(sites, each, -1)
    own = blocks @ blocks.transpose(0, 2, 1) + np.eye(each)

    chosen, gains, taken = [], [], np.zeros((len(factor), 0))
    for _ in range(count):
        gains.append(np.sum(cross * np.linalg.solve(own, cross), axis=(1, 2)))
        chosen.append(best := int(gains[-1].argmax()))
        whiten = np.linalg.inv(np.linalg.cholesky(own[best]))
        column = (factor @ blocks[best].T - taken @ taken[best * each : (best + 1) * each].T) @ whiten.T
        taken, column = np.hstack([taken, column]), column.reshape(sites, each, each)
        cross, own = cross - column @ (whiten @ cross[best]), own - column @ column.transpose(0, 2, 1)
    return Choice(np.array(chosen), np.sqrt(1 - np.cumsum(np.max(gains, axis=1))), gains[0])


def _rows(fit: Fit, points: np.ndarray) -> sparse.csr_array:
    """From the weights to each field at each point, over its noise. The fields of one point are adjacent rows."""
    study, blocks = fit.study, []
    for (name, readings), trust in zip(study.readings.items(), by_field(study, fit.weighting.readings)):
        own = sparse.eye_array(fit.form.size, format="csr")[fit.form.slices[name]]
        blocks.append(trust.max() / readings.repeats**0.5 * design(fit.form.bases[name], points) @ own)
    return sparse.vstack(blocks, format="csr")[np.arange(len(blocks) * len(points)).reshape(len(blocks), -1).T.ravel()]


def _shares(fit: Fit) -> np.ndarray:
    """How much each parameter counts."""
    shares = fit.split(np.ones(len(fit.parameters)))
    for name, shape in fit.profiles.items():
        if isinstance(shape, Patches):
            shares[name][len(shape.levels) :] = max(len(shape.borders), 1) / max(
                len(shares[name]) - len(shape.levels), 1
            )
        shares[name][0] *= name not in fit.study.gauges
    return (whole := np.concatenate(list(shares.values()))) / (whole.sum() or 1)
