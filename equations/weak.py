"""A problem on a mesh of splines, in Petrov-Galerkin weak form.

Along an axis where an equation has order m and its brackets order k, the fields have degree p and the test functions
degree p - m + 2k on the same knots, less k functions at each end. That leaves m fewer equations than weights, which is
just the freedom that initial and boundary values would take. So the equations can be imposed exactly with no
conditions given, and brackets are integrated by parts with no boundary terms, which makes each flux continuous.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy
from scipy import sparse

from saltus.equations.problem import Problem, evaluate
from saltus.equations.splines import Axis, Basis, Spline, along_axes, rows
from saltus.equations.symbols import Form, Orders, jet

Mesh = tuple[Axis, ...]
Grid = Sequence[np.ndarray]
Known = Callable[[str, Orders, Grid], np.ndarray]
"""An input or an unknown, by name and orders, on a grid in unit coordinates. The result broadcasts to the grid."""


@dataclass(frozen=True)
class Probe:
    """How a residual is weighed along one axis: against test functions, or at one `place`."""

    test: Basis
    place: float | None = None

    @property
    def size(self) -> int:
        return self.test.size if self.place is None else 1

    @functools.cached_property
    def points(self) -> np.ndarray:
        return self.test.axis.quadrature()[0] if self.place is None else np.array([self.place])

    def local(self, order: int) -> tuple[np.ndarray, np.ndarray]:
        if self.place is not None:
            return np.zeros((1, 1), int), np.ones((1, 1))
        index, values = self.test.local(self.points, order)
        return index, (-1) ** order * values * self.test.axis.quadrature()[1][:, None]


# A step of one jump changes one axis, so the small matrices along the others are looked up.
@functools.lru_cache(maxsize=256)
def _tested(probe: Probe, order: int) -> sparse.csr_array:
    return rows(*probe.local(order), probe.size).T.tocsr()


@functools.lru_cache(maxsize=256)
def _sampled(probe: Probe, basis: Basis, order: int) -> sparse.csr_array:
    return basis.matrix(probe.points, order)


@functools.lru_cache(maxsize=256)
def _paired(probe: Probe, outer: int, basis: Basis, inner: int) -> tuple[np.ndarray, np.ndarray, sparse.csr_array]:
    """Each test and trial function that overlap, and their product at the probe's points."""
    (test, left), (trial, right) = probe.local(outer), basis.local(probe.points, inner)
    pairs, index = np.unique(test[:, :, None] * basis.size + trial[:, None], return_inverse=True)
    products = (left[:, :, None] * right[:, None]).reshape(len(test), -1)
    return *np.divmod(pairs, basis.size), rows(index.reshape(len(test), -1), products, len(pairs)).T.tocsr()


@functools.lru_cache(maxsize=1024)
def slope(expression: sympy.Expr, name: str, orders: Orders) -> sympy.Expr:
    return expression.diff(jet(name, orders))


@functools.lru_cache(maxsize=64)
def _orders(problem: Problem) -> np.ndarray:
    """The order of each equation in each field along each axis."""
    table = np.zeros((len(problem.equations), len(problem.fields), len(problem.coords)), int)
    for row, form in zip(table, problem.equations):
        for outer, flux in form.items():
            for name, inner in problem.jets(flux):
                entry = row[problem.fields.index(name)]
                entry[:] = np.maximum(entry, np.add(outer, inner))
    return table


def highest_orders(problem: Problem) -> np.ndarray:
    """The problem's order along each axis."""
    return _orders(problem).max((0, 1))


def _tests(axis: Axis, order: int, bracket: int) -> Basis:
    degree = axis.degree - order + 2 * bracket
    # On an even ring, tests of the other parity would see the finest mode in some terms and miss it in the rest.
    degree -= axis.periodic and not axis.breaks and order % 2
    return Basis(axis, degree, axis.degree + 1 - order + bracket, bracket)


class WeakForm:
    """Residuals and Jacobians in terms of one vector: the spline weights of every field, laid end to end."""

    def __init__(self, problem: Problem, mesh: Mesh) -> None:
        self.problem, self.mesh = problem, mesh
        orders = _orders(problem)
        brackets = np.array([np.max(list(form), axis=0) for form in problem.equations])
        # The derivatives of a field that must exist, once each bracket's own are moved to the test functions.
        needed = np.maximum(orders - brackets[:, None], 0).max(0)
        self.bases = {
            name: tuple(Basis(axis, axis.degree, axis.degree + 1 - int(order)) for axis, order in zip(mesh, own))
            for name, own in zip(problem.fields, needed)
        }
        ends = np.cumsum([0, *(math.prod(basis.size for basis in bases) for bases in self.bases.values())])
        self.slices = {name: slice(*pair) for name, *pair in zip(problem.fields, ends, ends[1:])}
        self.size = int(ends[-1])

        self.blocks: list[tuple[Form, tuple[Probe, ...]]] = []
        for form, order, bracket in zip(problem.equations, orders.max(1).tolist(), brackets.tolist()):
            self.blocks.append((form, tuple(map(Probe, map(_tests, mesh, order, bracket)))))
        for condition in problem.conditions:
            # The test functions of the highest-order equation leave the corners free, where conditions may disagree.
            field = problem.fields.index(problem.jets(condition.residual)[0][0])
            probes, axis = list(self.blocks[int(orders[:, field].sum(1).argmax())][1]), mesh[condition.axis]
            place = float(axis.unit(np.array(condition.place)))
            probes[condition.axis] = replace(probes[condition.axis], place=place)
            self.blocks.append(({problem.calculus.zero: condition.residual}, tuple(probes)))

    def spline(self, name: str, weights: np.ndarray) -> Spline:
        return Spline(self.bases[name], weights[self.slices[name]].reshape([b.size for b in self.bases[name]]))

    def residual(self, weights: np.ndarray, known: Known) -> np.ndarray:
        parts = []
        for form, probes in self.blocks:
            on_grid = self._evaluator(probes, weights, known)
            terms = [along_axes([*map(_tested, probes, outer)], on_grid(flux)) for outer, flux in form.items()]
            parts.append(np.sum(terms, axis=0).ravel())
        return np.concatenate(parts)

    def jacobian(
        self, weights: np.ndarray, known: Known, spaces: dict[str, tuple[Basis, ...]] | None = None
    ) -> sparse.csr_array:
        """The residual's derivative by the fields' weights, or by splines added to the unknowns in `spaces`."""
        spaces, blocks = spaces or self.bases, []
        for form, probes in self.blocks:
            on_grid = self._evaluator(probes, weights, known)
            blocks.append([self._block(form, probes, on_grid, name, bases) for name, bases in spaces.items()])
        if len(blocks) == len(spaces) == 1:
            return blocks[0][0]
        return sparse.block_array(blocks, format="csr")

    def _block(
        self,
        form: Form,
        probes: tuple[Probe, ...],
        on_grid: Callable[[sympy.Expr], np.ndarray],
        name: str,
        bases: tuple[Basis, ...],
    ) -> sparse.csr_array:
        shape = (math.prod(probe.size for probe in probes), math.prod(basis.size for basis in bases))
        values, zero = None, self.problem.calculus.zero
        for outer, flux in form.items():
            inners = [inner for field, inner in self.problem.jets(flux) if field == name]
            for inner in inners if name in self.bases else [zero] * flux.has(jet(name, zero)):
                pairs = list(map(_paired, probes, outer, bases, inner))
                term = along_axes([products for _, _, products in pairs], on_grid(slope(flux, name, inner)))
                values = term if values is None else values + term
        if values is None:
            return sparse.csr_array(shape)
        row = column = np.zeros((), np.int32)
        for (test, trial, _), probe, basis in zip(pairs, probes, bases):
            row = np.add.outer(row * probe.size, test.astype(np.int32))
            column = np.add.outer(column * basis.size, trial.astype(np.int32))
        return sparse.coo_array((values.ravel(), (row.ravel(), column.ravel())), shape=shape).tocsr()

    def _evaluator(
        self, probes: tuple[Probe, ...], weights: np.ndarray, known: Known
    ) -> Callable[[sympy.Expr], np.ndarray]:
        grid = [probe.points for probe in probes]

        @functools.cache
        def value(name: str, orders: Orders) -> np.ndarray:
            if not orders:
                axis = self.problem.coords.index(name)
                return self.mesh[axis].real(np.ix_(*grid)[axis])
            if name in self.bases:
                return along_axes([*map(_sampled, probes, self.bases[name], orders)], weights[self.slices[name]])
            return known(name, orders, grid)

        return lambda expression: np.broadcast_to(evaluate(expression, value), [len(p) for p in grid]).astype(float)
