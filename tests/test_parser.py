"""The equation parser against plain arithmetic, and against text that is meant to break it."""

import sys

import numpy as np
import pytest
import scipy.special
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from saltus import InputError
from saltus.equations import symbols
from saltus.equations.parser import FUNCTIONS
from saltus.equations.problem import evaluate, parse

HEAT = "u_t = c*u_xx + "
OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
SMOOTH = {"sin": np.sin, "cos": np.cos, "tanh": np.tanh, "atan": np.arctan, "erf": scipy.special.erf}


def parsed(equation, conditions=()):
    return parse(equation, columns=["x", "t", "u", "q"], unknowns="c(x)", conditions=conditions)


def value_at(x):
    """The field is u = exp(x/2), and its term with c is zero."""

    def value(name, orders):
        if name == "u":
            return np.exp(x / 2) / 2 ** orders[0] * (not orders[1])
        return {"x": x, "c": 0.0}[name]

    return value


def trees():
    """Pairs of a text and the function of x that it means."""
    leaves = [("x", lambda x: x), ("u", lambda x: np.exp(x / 2)), ("u_xx", lambda x: np.exp(x / 2) / 4)]
    leaves += [(text, lambda x, text=text: float(text) + 0 * x) for text in ("2", "3", ".5", "1.25e1", "20001")]

    def grown(smaller):
        return st.one_of(
            st.builds(
                lambda a, sign, b: (f"({a[0]} {sign} {b[0]})", lambda x: OPERATORS[sign](a[1](x), b[1](x))),
                smaller,
                st.sampled_from(list(OPERATORS)),
                smaller,
            ),
            st.builds(
                lambda name, a: (f"{name}({a[0]})", lambda x: SMOOTH[name](a[1](x))),
                st.sampled_from(list(SMOOTH)),
                smaller,
            ),
            st.builds(
                lambda a, sign, power: (f"(-{a[0]}{sign}{power})", lambda x: -(a[1](x) ** power)),
                smaller,
                st.sampled_from(["^", "**"]),
                st.integers(-2, 3),
            ),
        )

    return st.recursive(st.sampled_from(leaves), grown, max_leaves=6)


@settings(max_examples=settings().max_examples // 2)
@given(trees())
def test_text_means_what_arithmetic_says_and_a_subscript_differentiates(tree):
    text, function = tree
    x = np.float64(0.7)
    with np.errstate(all="ignore"):
        # A step along the imaginary axis gives a derivative with no rounding error.
        value, slope = function(x), function(x + 1e-30j).imag / 1e-30
        assume(abs(value) + abs(slope) < 1e6 and abs(function(x + 1e-9) - value) < 1e-4)
    for term, expected in (text, value), (f"({text})_x", slope):
        try:
            residual = parsed(HEAT + term).strong[0]
        except InputError as error:
            assert "infinite" in str(error) or "operations" in str(error)
        else:
            assert -evaluate(residual, value_at(x)) == pytest.approx(expected, rel=1e-6, abs=1e-6)


LEAVES = st.sampled_from(["u", "u_x", "x", "t", "c", "c(x)", "q", "0", "1", "-1", "50", "pi", "1e299", "999999999"])
WILD = st.recursive(
    LEAVES,
    lambda smaller: st.one_of(
        st.builds("({}{}{})".format, smaller, st.sampled_from("+-*/^"), smaller),
        st.builds("{}({})".format, st.sampled_from(list(FUNCTIONS)), smaller),
        st.builds("({})_{}".format, smaller, st.sampled_from(["x", "t", "xx"])),
    ),
    max_leaves=6,
)
SOUP = st.lists(st.sampled_from([*"ux()=,+-*/^.10e_ \n'#[é", "sin", "u(x=", "_x", "lambda"]), max_size=10).map("".join)


@given(st.one_of(WILD, SOUP, st.text(max_size=8)), st.booleans())
def test_any_text_can_be_evaluated_or_is_refused(text, as_condition):
    try:
        problem = parsed(HEAT + "0", [f"u(x=0) = {text}"]) if as_condition else parsed(HEAT + text)
        residuals = [*problem.strong, *(condition.residual for condition in problem.conditions)]
    except InputError as error:
        assert len(str(error)) > 20
        return
    with np.errstate(all="ignore"):
        for residual in residuals:
            assert np.shape(evaluate(residual, lambda name, orders: np.array([0.3, 0.7]))) == (2,)


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        ("u +", "check its brackets"),
        ("2 u", "write products with"),
        ("u = 1", "more than one '='"),
        ("w", "'w' is not a column"),
        ("open('made', 'w')", "no meaning"),
        ("__import__(os)", "no meaning"),
        ("u.real", "no meaning"),
        ("exit(0)", "not one of the functions"),
        ("(u for u in x)", "check its brackets"),
        ("u+" * 1000 + "u", "the limit is 2000"),
        ("(" * 21 + "u" + ")" * 21, "more than 20 deep"),
        ("u_" + "x" * 9, "the limit is 8"),
        ("(u_xxxxx)_xxxx", "limit of 8"),
        ("9^9^9^9", "limit of 50"),
        ("(u^10)^10", "limit of 50"),
        ("1/(x-x)", "infinite"),
        ("u/log(tanh(999999999))", "infinite"),
        ("exp(999999999*log(3))", "beyond the range"),
        ("(" * 9 + "1+1/9999" + ")^50" * 9, "beyond the range"),
        ("(sign(acos(u)))_x", "cannot be differentiated"),
        ("(" + "sin(" * 18 + "u" + ")" * 18 + ")_xxxx", "2000 operations"),
        ("-" * 1900 + "u", "too many terms|check its brackets"),
    ],
    ids=lambda text: text[:24],
)
def test_refusals_name_the_cause(term, cause):
    with pytest.raises(InputError, match=cause):
        parsed(HEAT + term)


def test_algebra_that_runs_away_is_stopped(monkeypatch):
    monkeypatch.setattr(symbols, "MAX_CALLS", symbols.MAX_CALLS // 10)
    tracer = sys.gettrace()
    with pytest.raises(InputError, match="too involved"):
        parsed(HEAT + "tanh(" * 18 + "log(u)" + "+x)^9" * 18)
    assert sys.gettrace() is tracer and parsed(HEAT + "(u^2*sin(x))_xxxx").fields == ("u",)


def test_problems_that_make_no_sense_are_refused():
    with pytest.raises(InputError, match="'c' does not appear"):
        parsed("u_t = u_xx")
    with pytest.raises(InputError, match="Cannot read the condition"):
        parsed(HEAT + "0", ["u(x=0) = u(t=1)"])
