"""Radau IIA for F(t, y, y') = 0. SciPy's integrators take no mass matrix, constraint or implicit equation."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.polynomial import legendre
from scipy import sparse
from scipy.interpolate import PPoly
from scipy.sparse.linalg import splu

STAGES = 5
MOST_STEPS = 20_000
MOST_STORED = 3e7  # numbers in the dense output
NEWTON_STEPS = 8
FIRST_STEP = 1e-7  # of the span; it absorbs any disagreement between initial and boundary values

_NODES = (legendre.legroots([0.0] * (STAGES - 1) + [-1.0, 1.0]).real + 1) / 2
_POWERS = np.arange(1, STAGES + 1)
_TO_POWERS = np.linalg.inv(np.vander(_NODES, increasing=True))
_BUTCHER = (_NODES[:, None] ** _POWERS / _POWERS) @ _TO_POWERS
_VALUES, _VECTORS = np.linalg.eig(_BUTCHER)
_UPPER = np.flatnonzero(_VALUES.imag >= 0)  # each stands for its conjugate too
_SPLIT, _JOIN = np.linalg.inv(_VECTORS)[_UPPER], _VECTORS[:, _UPPER] * (1 + (_VALUES[_UPPER].imag > 0))
_REAL = int(np.argmin(_VALUES[_UPPER].imag))


class Unsolved(ArithmeticError):
    """The solution blows up, or the method cannot follow it."""


class Meshless(Unsolved):
    """No classical method applies, but a network may."""


class System(Protocol):
    def residual(self, time: float, state: np.ndarray, rate: np.ndarray) -> np.ndarray: ...

    def jacobians(self, time: float, state: np.ndarray, rate: np.ndarray) -> tuple[Any, Any]:
        """The residual's sparse derivatives by the state and by the rate."""

    def scale(self, state: np.ndarray) -> np.ndarray:
        """The size against which each entry's error is measured."""


def integrate(
    system: System, state: np.ndarray, rate: np.ndarray, span: tuple[float, float], tolerance: float
) -> PPoly:
    """The solution over `span`, from `state` and a guess of its `rate`."""
    time, end = span
    step, scale = FIRST_STEP * (end - time), system.scale(state)
    times, pieces = [time], list[np.ndarray]()
    series = np.vstack([rate, np.zeros((STAGES - 1, len(rate)))])
    jacobians, fresh, solvers, factored = system.jacobians(time, state, rate), True, [], 0.0
    for _ in range(min(MOST_STEPS, int(MOST_STORED / series.size))):
        step = end - time if time + 1.05 * step >= end else step
        if step != factored:
            solvers, factored = [_factor(jacobians, step * value) for value in _VALUES[_UPPER]], step
        ahead = 1 + _NODES * step / (time - times[-2]) if len(pieces) > 1 else np.ones(STAGES)
        guess = np.vander(ahead, increasing=True) @ series
        rates, scale_now, slow = _stages(system, solvers, time, step, state, guess, scale, tolerance)
        if rates is None:
            step, factored = step / 3 if fresh else step, 0.0
            jacobians, fresh = jacobians if fresh else system.jacobians(time, state, rate), True
        else:
            found = _TO_POWERS @ rates
            # The kink in the slope, filtered so that stiff and algebraic parts do not count.
            kink = solvers[_REAL](jacobians[1] @ (found[0] - rate)).real * step * _VALUES[_UPPER][_REAL].real
            error = _norm(kink / scale_now) / tolerance if len(pieces) > 1 else 0.0
            if error <= 1:
                pieces.append(np.vstack([state, found / (_POWERS * step ** (_POWERS - 1.0))[:, None]])[::-1])
                state, rate, series, scale = state + step * _BUTCHER[-1] @ rates, rates[-1], found, scale_now
                times.append(time := end if step == end - time else time + step)
                if time == end:
                    return PPoly.construct_fast(np.stack(pieces, axis=1), np.array(times))
                if fresh := slow:
                    jacobians, factored = system.jacobians(time, state, rate), 0.0
            change = float(np.clip(0.85 * max(error, 1e-12) ** (-1 / (STAGES + 1)), 0.2, 6.0))
            step *= 1.0 if error <= 1 and 0.85 <= change < 1.4 else change
        if step < 1e-13 * max(end - span[0], abs(time)):
            raise Unsolved(f"it blows up or turns singular near {time:.6g}")
    raise Unsolved(f"it needs too many steps, and stopped at {time:.6g}")


def _stages(
    system: System,
    solvers: list[Callable[[np.ndarray], np.ndarray]],
    time: float,
    step: float,
    state: np.ndarray,
    rates: np.ndarray,
    scale: np.ndarray,
    tolerance: float,
) -> tuple[np.ndarray | None, np.ndarray, bool]:
    """The rate at each stage by simplified Newton, the scale so far, and whether the Jacobians are stale."""
    last = np.inf
    for count in range(NEWTON_STEPS):
        states = state + step * _BUTCHER @ rates
        residuals = np.array([system.residual(*stage) for stage in zip(time + step * _NODES, states, rates)])
        change = (_JOIN @ [solve(part) for solve, part in zip(solvers, _SPLIT @ residuals)]).real
        rates = rates - change
        reached = np.maximum(scale, system.scale(state + step * _BUTCHER[-1] @ rates))
        size = _norm(step * _BUTCHER @ change / reached) / tolerance
        if size < 0.03 or (count and size < last and size**2 / (last - size) < 0.01):
            return rates, reached, count > 2
        if not size < last:
            break
        last = size
    return None, scale, True


def _factor(jacobians: tuple[Any, Any], weight: complex) -> Callable[[np.ndarray], np.ndarray]:
    by_state, by_rate = jacobians
    try:
        return splu(sparse.csc_array(by_rate + complex(weight) * by_state)).solve
    except RuntimeError:
        raise Unsolved("the equations and conditions do not fix one solution") from None


def _norm(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
