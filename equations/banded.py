"""Least squares with a sparse matrix whose rows are short once its columns are sorted along one axis."""

from collections.abc import Sequence
from itertools import islice, pairwise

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

    def __init__(
        self, matrix: sparse.csr_array, ridge: np.ndarray, order: np.ndarray, groups: Sequence[int] = ()
    ) -> None:
        """`groups` count the leading rows that touch only some of the columns, such as one field's readings."""
        self.order, size = order, len(order)
        columns, starts = np.argsort(order).astype(np.int32)[matrix.indices], matrix.indptr[:-1]
        first, last = np.minimum.reduceat(columns, starts), np.maximum.reduceat(columns, starts) + 1
        matrix = sparse.csr_array((matrix.data, columns, matrix.indptr), shape=matrix.shape)
        step = int(np.clip(np.max(last - first) // 3, 32, 400))
        group = np.searchsorted(np.cumsum(groups), np.arange(len(first)), "right")
        slot = first // step * (len(groups) + 1) + group
        by_slot = np.argsort(slot, kind="stable")
        ends = np.searchsorted(slot[by_slot], np.arange((size // step + 1) * (len(groups) + 1) + 1))
        slabs = (by_slot[top:bottom] for top, bottom in pairwise(ends))

        self.panels: list[tuple[slice, slice, np.ndarray, np.ndarray]] = []
        # Fresh memory is slow to touch, so the fronts share two buffers.
        buffers = np.empty((2, min(np.max(last - first) + step, size) ** 2))
        carried = np.zeros((0, 0))
        for start in range(0, size, step):
            count, arriving = min(step, size - start), [rows for rows in islice(slabs, len(groups) + 1) if len(rows)]
            width = max([count, len(carried), *(last[rows].max() - start for rows in arriving)])
            front, old = buffers[0, : width**2].reshape(width, width).T, len(carried)
            front[:old, :old], front[old:], front[:old, old:] = carried, 0.0, 0.0
            front[np.arange(count), np.arange(count)] += ridge[order[start : start + count]]
            for rows in arriving:
                front = _added(front, matrix[rows], start)
            pivot, failed = lapack.dpotrf(front[:count, :count], lower=True)
            if failed or not np.isfinite(pivot[-1, -1]):
                raise np.linalg.LinAlgError("The normal equations are singular.")
            below, carried = front[count:, :count], buffers[1, : (width - count) ** 2].reshape(2 * [width - count]).T
            if width > count:
                below = blas.dtrsm(1.0, pivot, below, side=1, lower=True, trans_a=True)
                carried[:] = front[count:, count:]
                carried = blas.dsyrk(-1.0, below, 1.0, carried, lower=True, overwrite_c=True)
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


def _added(front: np.ndarray, slab: sparse.csr_array, start: int) -> np.ndarray:
    """Add slab' slab to the lower triangle of a front whose first column is `start`."""
    columns, used = slab.indices - start, np.zeros(len(front), bool)
    used[columns] = True
    if used.mean() > 0.6:
        dense = sparse.csr_array((slab.data, columns, slab.indptr), shape=(slab.shape[0], len(front))).toarray()
        return blas.dsyrk(1.0, dense.T, 1.0, front, lower=True, overwrite_c=True)
    columns = (np.cumsum(used, dtype=np.int32) - 1)[columns]
    dense = sparse.csr_array((slab.data, columns, slab.indptr), shape=(slab.shape[0], used.sum())).toarray()
    front.T[np.ix_(used, used)] += blas.dsyrk(1.0, dense.T, lower=True).T
    return front
