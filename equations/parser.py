"""The tree of an equation's text to symbols, by a list of what may stand in it."""

import ast
import re
from collections.abc import Collection
from dataclasses import dataclass

import sympy

from saltus.equations.errors import InputError
from saltus.equations.symbols import MAX_ORDER, Calculus, Form, add, bounded, jet, symbol
from saltus.equations.text import NUMBER, Text

MAX_EXPONENT = 50
EXACT = 10_000  # a larger numerator or denominator makes a float, since exact powers of it can fill the memory
_NOT_FINITE = "A constant in it is infinite, complex or beyond the range of a float."
FUNCTIONS = {
    name: getattr(sympy, name)
    for name in (
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "sinh",
        "cosh",
        "tanh",
        "exp",
        "log",
        "sqrt",
        "erf",
        "sign",
    )
} | {"abs": sympy.Abs, "ln": sympy.log, "arctan": sympy.atan, "arcsin": sympy.asin, "arccos": sympy.acos}


def subscripts(letters: str, known: Collection[str]) -> list[str] | None:
    """The coordinates that a subscript such as `xxt` or `depth_depth` spells, if `known` holds them all."""
    if not known:
        return None
    found = re.findall("|".join(map(re.escape, sorted(filter(None, known), key=len, reverse=True))), letters)
    return found if found and "".join(found).replace("_", "") == letters.replace("_", "") else None


def derivative_of(name: str, functions: Collection[str], known: Collection[str]) -> tuple[str, list[str]] | None:
    """The function and the coordinates that a name such as `u_xx` stands for."""
    for function in sorted(functions, key=len, reverse=True):
        if name.startswith(f"{function}_") and (axes := subscripts(name[len(function) + 1 :], known)):
            return function, axes
    return None


@dataclass(frozen=True)
class Parser:
    """Turns trees into forms. `functions` names every field, input and unknown."""

    calculus: Calculus
    functions: Collection[str]

    def equation(self, text: Text) -> Form:
        """The left side minus the right side."""
        left, *right = (self.read(side, text) for side in text.sides)
        return add(left, *(self.calculus.times(sympy.S.NegativeOne, side) for side in right))

    def read(self, node: ast.expr, text: Text) -> Form:
        try:
            with bounded():
                return self._form(node)
        except ArithmeticError:
            raise InputError(f"In {text.source!r}: {_NOT_FINITE}") from None
        except InputError as error:
            raise InputError(f"In {text.source!r}: {error}") from None

    def plain(self, form: Form) -> sympy.Expr:
        if any(any(orders) and flux != 0 for orders, flux in form.items()):
            raise InputError("A flux's derivative can be added and scaled, but not used in a function or a power.")
        return form[self.calculus.zero]

    def _form(self, node: ast.expr) -> Form:
        calculus = self.calculus
        match node:
            case ast.Name(name):
                return self._name(name)
            case ast.Subscript(bracket, ast.Name(letters)):
                if not (axes := subscripts(letters, calculus.coords)):
                    raise InputError(f"The subscript {letters!r} does not name coordinates.")
                return self._differentiate(self._form(bracket), axes)
            case ast.UnaryOp(sign, operand):
                return calculus.times(sympy.Integer(-1 if isinstance(sign, ast.USub) else 1), self._form(operand))
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                factor = sympy.Integer(-1 if isinstance(sign, ast.Sub) else 1)
                return add(self._form(left), calculus.times(factor, self._form(right)))
            case ast.BinOp(left, ast.Mult(), right):
                factor, form = sorted([self._form(left), self._form(right)], key=len)
                return calculus.times(self.plain(factor), form)
            case ast.BinOp(left, ast.Div(), right):
                return calculus.times(_finite(1 / self.plain(self._form(right))), self._form(left))
            case ast.BinOp(left, ast.Pow(), right):
                base, exponent = (_inexact(self.plain(self._form(side))) for side in (left, right))
                if exponent.is_number and abs(exponent) > MAX_EXPONENT:
                    raise InputError(f"An exponent is above the limit of {MAX_EXPONENT}.")
                return {calculus.zero: _finite(base**exponent)}
            case ast.Call(ast.Name(name), arguments, []) if name in calculus.unknowns:
                if tuple(getattr(argument, "id", None) for argument in arguments) != calculus.unknowns[name]:
                    raise InputError(f"{name} is followed by a bracket. Write a product with *.")
                return self._name(name)
            case ast.Call(ast.Name(name), [argument], []) if name in FUNCTIONS:
                return {calculus.zero: _finite(FUNCTIONS[name](_inexact(self.plain(self._form(argument)))))}
            case ast.Call(ast.Name(name)):
                raise InputError(f"{name}(...) is not one of the functions of one argument: {', '.join(FUNCTIONS)}.")
        raise InputError("Only numbers, names, + - * / ^, brackets and functions can stand in an equation.")

    def _name(self, name: str) -> Form:
        calculus = self.calculus
        if re.fullmatch(NUMBER, name):
            value = sympy.Integer(name) if name.isdigit() and len(name) < 10 else sympy.Float(float(name), 17)
            return {calculus.zero: _finite(value)}
        if found := derivative_of(name, self.functions, calculus.coords):
            if found[0] in calculus.unknowns:
                raise InputError(f"{name} differentiates a coefficient that jumps. Write a flux, such as (k*u_x)_x.")
            return self._differentiate({calculus.zero: jet(found[0], calculus.zero)}, found[1])
        if name in calculus.coords:
            return {calculus.zero: symbol(name)}
        if name in self.functions:
            return {calculus.zero: jet(name, calculus.zero)}
        if name == "pi":
            return {calculus.zero: sympy.pi}
        raise InputError(f"The symbol {name!r} is not a column of the data, an unknown or a derivative of a field.")

    def _differentiate(self, form: Form, axes: list[str]) -> Form:
        if len(axes) > MAX_ORDER:
            raise InputError(f"A derivative has order {len(axes)}; the limit is {MAX_ORDER}.")
        for axis in axes:
            form = self.calculus.derivative(form, self.calculus.coords.index(axis))
        return form


def _finite(expression: sympy.Expr) -> sympy.Expr:
    """Refuse what no float can hold, before a tower of powers can use up the memory."""
    parts = [expression] if expression.is_number else [part for part in expression.args if part.is_number]
    for part in parts:
        if not (value := part.evalf()).is_Number or not value.is_finite or (value and not 1e-300 < abs(value) < 1e300):
            raise InputError(_NOT_FINITE)
    if any(power.exp.is_number and abs(power.exp) > MAX_EXPONENT for power in expression.atoms(sympy.Pow)):
        raise InputError(f"An exponent is above the limit of {MAX_EXPONENT}.")
    return _inexact(expression)


def _inexact(expression: sympy.Expr) -> sympy.Expr:
    long = [number for number in expression.atoms(sympy.Rational) if max(abs(number.p), number.q) > EXACT]
    return expression.xreplace({number: sympy.Float(number, 17) for number in long})
