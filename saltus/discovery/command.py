"""The `discover` and `solve` commands."""

from typing import TYPE_CHECKING

import click

import saltus
from saltus.command import Range, Table, job

if TYPE_CHECKING:
    import pandas as pd

    from saltus.result import Result

Ranges = tuple[tuple[str, tuple[float, float]], ...]


@job
@click.argument("data", type=Table())
@click.option("--coords", help="The coordinates' columns, such as x,t. By default they are told from their names.")
@click.option("--fields", help="The columns to find equations for. By default, all the other numeric ones.")
@click.option("--records", multiple=True, help="A column that labels separate records of one system.")
@click.option("--where", multiple=True, metavar="COLUMN=LABEL", help="Keep only the rows with this label.")
@click.option("--max-order", type=int, help="The highest derivative. By default 2 in time and 4 in space.")
@click.option("--token", multiple=True, help="An expression or a column that terms may hold, such as 1/x.")
@click.option("--parameter", type=Range(), multiple=True, help="The range of a number to fit in a token.")
@click.option("--switching", metavar="COORDINATE", help="Let the coefficients jump along this coordinate, such as t.")
def discover(
    data: pd.DataFrame,
    coords: str | None,
    fields: str | None,
    records: tuple[str, ...],
    where: tuple[str, ...],
    max_order: int | None,
    token: tuple[str, ...],
    parameter: Ranges,
    switching: str | None,
    seed: int,
) -> Result:
    """Find the equations that DATA obeys, their rivals and how sure they are."""
    from saltus.discovery.measurements import measure
    from saltus.reading import column

    for choice in where:
        name, _, label = (part.strip() for part in choice.partition("="))
        cells = data[column(data, name)]
        if (data := data[cells.map(_label) == _label(label)]).empty:
            raise saltus.InputError(f"No row of the data has {choice}.")
    measure(data, token, coords, fields, records, switching)  # a fault is named before JAX loads
    return saltus.discover(
        data,
        coords=coords,
        fields=fields,
        records=records,
        max_order=max_order,
        tokens=token,
        parameters=dict(parameter),
        switching=switching,
        seed=seed,
    )


def _label(cell: object) -> float | str:
    """A label as a number if it is one, so that 2 matches 2.0."""
    try:
        return float(str(cell))
    except ValueError:
        return str(cell)


@job
@click.option("--equation", multiple=True, required=True, help="One for each field, such as 'u_t = 0.1*u_xx'.")
@click.option("--condition", multiple=True, help="An initial or boundary value, such as 'u(t=0) = sin(x)'.")
@click.option("--domain", type=Range(), multiple=True, help="A coordinate and its ends.")
@click.option("--periodic", type=Range(), multiple=True, help="A coordinate that wraps around, and its ends.")
@click.option("--at", type=Table(), help="A table of points at which to report the fields.")
@click.option("--tolerance", type=float, default=1e-5, show_default=True, help="The relative error to aim for.")
def solve(
    equation: tuple[str, ...],
    condition: tuple[str, ...],
    domain: Ranges,
    periodic: Ranges,
    at: pd.DataFrame | None,
    tolerance: float,
    seed: int,
) -> Result:
    """Solve differential equations, by a method chosen from their form."""
    wraps = [name for name, _ in periodic]
    ends = dict(domain + periodic)
    return saltus.solve(equation, conditions=condition, domain=ends, periodic=wraps, at=at, tolerance=tolerance)
