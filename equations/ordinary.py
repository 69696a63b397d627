"""Initial-value problems in one coordinate: LSODA where the rates are explicit, and Radau where they are not."""

from typing import Any

import numpy as np
import sympy
from scipy import optimize, sparse
from scipy.integrate import LSODA, OdeSolution

from saltus.equations.evolution import Evolution, Fields
from saltus.equations.marching import march, sizes
from saltus.equations.problem import evaluate
from saltus.equations.radau import Unsolved
from saltus.equations.symbols import Orders
from saltus.equations.weak import Known, Mesh

MOST_STEPS = 200_000
SMALLEST = 1e-6  # of the largest initial value: below it, a field's error is absolute


class _System:
    def __init__(self, evolution: Evolution, mesh: Mesh, known: Known) -> None:
        self.evolution, self.mesh, self.known = evolution, mesh, known
        self.index = {name: index for index, name in enumerate(evolution.problem.fields)}
        self.residuals = sympy.Tuple(*evolution.problem.strong)
        atoms = [*map(evolution.problem.atom, self.index), *evolution.rate_symbols]
        self.slopes = sympy.Tuple(*(residual.diff(atom) for residual in self.residuals for atom in atoms))

    def at(self, expressions: sympy.Tuple, time: float, *jets: np.ndarray) -> np.ndarray:
        def value(name: str, orders: Orders) -> Any:
            if name in self.index:
                return jets[orders[0]][self.index[name]]
            return self.evolution.given(self.mesh, self.known, time, [])(name, orders) if orders else np.float64(time)

        return np.array(evaluate(expressions, value), float)

    def residual(self, time: float, state: np.ndarray, rate: np.ndarray) -> np.ndarray:
        return self.at(self.residuals, time, state, rate)

    def jacobians(self, time: float, state: np.ndarray, rate: np.ndarray) -> tuple[Any, Any]:
        by_state, by_rate = np.hsplit(self.at(self.slopes, time, state, rate).reshape(len(state), -1), 2)
        return sparse.csr_array(by_state), sparse.csr_array(by_rate)

    def scale(self, state: np.ndarray) -> np.ndarray:
        return sizes(np.abs(state))


def solve_ordinary(evolution: Evolution, mesh: Mesh, known: Known, tolerance: float) -> Fields:
    """Integrate with a local error of `tolerance`."""
    system, axis = _System(evolution, mesh, known), mesh[0]
    state = np.array([evolution.initial(name, mesh, known, []) for name in system.index])
    if evolution.rates is None or axis.breaks:
        history = march(system, *_consistent(system, state), axis, tolerance)
        return lambda points: history(points[:, 0])

    rates, floor = sympy.Tuple(*evolution.rates), tolerance * SMALLEST * (np.abs(state).max() or 1.0)

    def rate(time: float, state: np.ndarray) -> np.ndarray:
        if not np.isfinite(values := system.at(rates, time, state)).all() or np.abs(state).max() > 1e150:
            raise Unsolved(f"it blows up or turns singular near {time:.6g}")
        return values

    # The cap on the step keeps a short pulse in the forcing from being stepped over.
    stepper = LSODA(rate, axis.low, state, axis.high, rtol=tolerance, atol=floor, max_step=axis.span / 200)
    times, pieces = [axis.low], list[Any]()
    while stepper.status == "running":
        stepper.step()
        if stepper.status == "failed" or stepper.t == times[-1]:
            raise Unsolved(f"it blows up or turns singular near {stepper.t:.6g}")
        if len(pieces) == MOST_STEPS:
            raise Unsolved(f"it needs too many steps, and stopped at {stepper.t:.6g}")
        times.append(stepper.t)
        pieces.append(stepper.dense_output())
    solution = OdeSolution(times, pieces)
    return lambda points: solution(points[:, 0]).T


def _consistent(system: _System, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The initial rates, and the initial values of the fields that have no time derivative."""
    free, start = np.array([name not in system.evolution.start for name in system.index]), system.mesh[0].low

    def unpack(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.where(free, values, state), np.where(free, 0.0, values)

    found = optimize.root(lambda values: system.residual(start, *unpack(values)), np.ones(len(state)), method="lm")
    if not np.abs(found.fun).max() <= 1e-6 * (1 + np.abs(system.residual(start, state, 0 * state)).max()):
        raise Unsolved("no rate satisfies the equations at the initial values")
    return unpack(found.x)
