"""Tying a problem to its data. It needs no JAX, so a fault in either is named at once."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from saltus.equations.errors import InputError
from saltus.equations.problem import listed, parse
from saltus.reading import Data, read_table, tidy

if TYPE_CHECKING:
    from saltus.equations.study import Study

Texts = str | Sequence[str]


def prepare(
    data: Data,
    equation: Texts,
    unknown: Texts,
    *,
    conditions: Texts = (),
    periodic: Mapping[str, tuple[float, float]] | None = None,
    hidden: Texts = (),
) -> tuple[Study, pd.DataFrame]:
    """Parse the problem and tie it to the data. The table has the columns and rows that are used."""
    if not listed(unknown):
        raise InputError("Name an unknown coefficient, such as 'c(t)'.")
    table = read_table(data, [*listed(equation), *listed(unknown), *listed(conditions)])
    problem = parse(
        equation, columns=list(dict.fromkeys(table)), unknowns=unknown, conditions=conditions, hidden=hidden
    )
    if wide := [name for name, coords in problem.unknowns.items() if len(coords) > 2]:
        raise InputError(f"{wide[0]} varies along more than two coordinates, which is the most that an unknown can.")
    if len(problem.coords) > 4:
        raise InputError(f"The equation has {len(problem.coords)} coordinates; the limit is 4.")
    names = [name for name in (*problem.fields, *problem.inputs) if name not in listed(hidden)]
    table = tidy(table, problem.coords, names)
    from saltus.equations.study import Study  # SciPy is slow to import too

    return Study(problem, {name: table[name].to_numpy() for name in table}, periodic or {}), table
