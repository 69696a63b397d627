"""Rescalings of the unknowns that leave a problem as it was, so that readings can determine only their ratios."""

import sympy

from saltus.equations.problem import Problem
from saltus.equations.symbols import split


def gauges(problem: Problem) -> dict[str, dict[str, float]]:
    """For each unknown whose size is free, the power of that factor by which every unknown changes with it.

    In (k*u_x)_x = 0 that is {"k": {"k": 1}}, and in u_t = a*b*u_xx it is {"b": {"a": -1, "b": 1}}.
    """
    powers = {name: sympy.Dummy() for name in problem.unknowns}
    ties: list[sympy.Expr] = []

    def degree(expression: sympy.Expr) -> sympy.Expr:
        if expression.is_Symbol:
            return powers.get(split(expression)[0], sympy.S.Zero)
        degrees = [degree(part) for part in expression.args]
        if expression.is_Mul:
            return sympy.Add(*degrees)
        if expression.is_Pow and expression.exp.is_Number:
            return degrees[0] * sympy.nsimplify(expression.exp, rational=True)
        own = degrees[0] if expression.is_Add else sympy.S.Zero
        ties.extend(each - own for each in degrees)
        return own

    for side in (*problem.strong, *(condition.residual for condition in problem.conditions)):
        degree(side)
    matrix = sympy.linear_eq_to_matrix([sympy.S.Zero, *set(ties)], list(powers.values()))[0]
    free = [name for column, name in enumerate(powers) if column not in matrix.rref()[1]]
    return {
        name: {own: float(power) for own, power in zip(powers, vector) if power}
        for name, vector in zip(free, matrix.nullspace())
    }
