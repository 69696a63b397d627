"""Least squares with a sparse matrix whose rows are short once its columns are sorted along one axis."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from saltus.equations.splines import Basis


def sweep_order(spaces: Sequence[Sequence[Basis]]) -> np.ndarray:
    """The order of the weights of some tensor-product splines, laid end to end, that gives the narrowest band."""
    first = spaces[0]
    axis = int(np.argmax([basis.size / (basis.degree + 1) / (1 + basis.axis.periodic) for basis in first]))
    keys = []
    for bases in spaces:
        centres = bases[axis].centres
        # A ring is swept from one side to the other, along both halves at once.
        centres = np.abs(centres % 1.0 - 0.5) if bases[axis].axis.periodic else centres
        shape = [basis.size for basis in bases]
        keys.append(np.broadcast_to(centres.reshape(-1, *[1] * (len(shape) - axis - 1)), shape).ravel())
    return np.argsort(np.concatenate(keys), kind="stable")


class Normal:
    """The Cholesky factor of A'A + diag(ridge), made by a dense front that sweeps the columns in `order`.

    The front turns the product A'A, the factorisation and solves with many right-hand sides into dense matrix
    products. SciPy's sparse product and LAPACK's banded solver are each about ten times slower at these sizes.
    """

    def __init__(self, matrix: sparse.csr_array, ridge: np.ndarray, order: np.ndarray) -> None:
        self.order, size = order, len(order)
        columns, starts = np.argsort(order).astype(np.int32)[matrix.indices], matrix.indptr[:-1]
        first, last = np.minimum.reduceat(columns, starts), np.maximum.reduceat(columns, starts) + 1
        by_first = np.argsort(first, kind="stable")
        matrix = sparse.csr_array((matrix.data, columns, matrix.indptr), shape=matrix.shape)[by_first]
        first, reach = first[by_first], np.maximum.accumulate(last[by_first])
        step = max(32, int(np.max(reach - first)) // 3)

        self.panels: list[tuple[slice, slice, np.ndarray, np.ndarray]] = []
        carried = np.zeros((0, 0))
        for start in range(0, size, step):
            count = min(step, size - start)
            top, bottom = np.searchsorted(first, [start, start + count])
            width = max(count, len(carried), reach[bottom - 1] - start if bottom else 0)
            front = np.zeros((width, width), order="F")
            front[: len(carried), : len(carried)] = carried
            front[np.arange(count), np.arange(count)] += ridge[order[start : start + count]]
            if bottom > top:
                marks = matrix.indptr[top : bottom + 1]
                entries = slice(marks[0], marks[-1])
                slab = (matrix.data[entries], matrix.indices[entries] - start, marks - marks[0])
                dense = sparse.csr_array(slab, shape=(bottom - top, width)).toarray()
                front = blas.dsyrk(1.0, dense.T, 1.0, front, lower=True, overwrite_c=True)
            pivot, failed = lapack.dpotrf(front[:count, :count], lower=True)
            if failed or not np.isfinite(pivot[-1, -1]):
                raise np.linalg.LinAlgError("The normal equations are singular.")
            below, carried = front[count:, :count], front[count:, count:]
            if width > count:
                below = blas.dtrsm(1.0, pivot, below, side=1, lower=True, trans_a=True)
                carried = blas.dsyrk(-1.0, below, 1.0, carried, lower=True)
            self.panels.append((slice(start, start + count), slice(start + count, start + width), pivot, below))

    def solve(self, right: np.ndarray) -> np.ndarray:
        """(A'A + ridge)^-1 right, for a vector or for columns."""
        return self.colour(self.whiten(right))

    def whiten(self, right: np.ndarray) -> np.ndarray:
        """L^-1 right, where L L' is the normal matrix."""
        work = right[self.order].reshape(len(right), -1)
        for own, rest, pivot, below in self.panels:
            work[own] = blas.dtrsm(1.0, pivot, work[own].T, side=1, lower=True, trans_a=True).T
            work[rest] -= below @ work[own]
        return work.reshape(right.shape)

    def colour(self, white: np.ndarray) -> np.ndarray:
        """L'^-1 white. White noise comes out with the inverse of the normal matrix as its covariance."""
        work = white.reshape(len(white), -1).copy()
        for own, rest, pivot, below in reversed(self.panels):
            work[own] = blas.dtrsm(1.0, pivot, (work[own] - below.T @ work[rest]).T, side=1, lower=True).T
        result = np.empty_like(work)
        result[self.order] = work
        return result.reshape(white.shape)
