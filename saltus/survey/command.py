"""`saltus survey`: read the readings so far and print the next sites."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import saltus
from saltus.command import Output, Table, job
from saltus.files.writing import write_csv

if TYPE_CHECKING:
    import pandas as pd

    from saltus.survey.survey import Survey


def _numbers(context: click.Context, option: click.Parameter, text: str | None) -> list[float]:
    try:
        return [float(part) for part in text.split(",")] if text else []
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers, such as -0.5,0.3") from None


@job
@click.argument("readings", required=False, type=Table(empty=True))
@click.option("--candidates", required=True, type=Table(), help="The sites to label and to choose from.")
@click.option("--thresholds", callback=_numbers, metavar="A,B", help="The values that part the classes.")
@click.option("--shares", callback=_numbers, metavar="A,B", help="Thresholds as shares of the unknown maximum.")
@click.option("--find", type=click.Choice(["maximum", "minimum", "extremes"]), help="Also find these.")
@click.option("--next", "count", type=click.IntRange(0), default=1, help="How many sites to print.")
@click.option("--tolerance", type=float, help="How far past a threshold a label may be wrong.")
@click.option("--noise", metavar="SD|COLUMN", help="The readings' sd: 0 if they are exact. Learned if left out.")
@click.option("--value", metavar="COLUMN", help="The readings' values: 'value', or the one column that the sites lack.")
@click.option("--coords", metavar="X,Y", help="The coordinates: by default the other columns that both files have.")
@click.option("--cost", metavar="COLUMN", help="The price of a reading at each candidate: 1 by default.")
@click.option("--travel", type=float, default=0.0, help="The price of each unit of distance from the last reading.")
@click.option("--area", metavar="AREA|COLUMN", help="The area that each candidate stands for.")
@click.option("--rule", type=click.Choice(["lookahead", "straddle", "ambiguity"]), default="lookahead")
@click.option("--map", "map_file", type=Output(".csv"), help="Write each candidate's label and probabilities.")
def survey(
    readings: pd.DataFrame | None,
    candidates: pd.DataFrame,
    count: int,
    noise: str | None,
    value: str | None,
    coords: str | None,
    cost: str | None,
    area: str | None,
    map_file: Path | None,
    **options: Any,
) -> Survey:
    """Map thresholds with few readings: print the sites to read next.

    Leave READINGS out to get the first sites. A row with no value marks a site that is not to be asked for.
    """
    import numpy as np

    from saltus.files.names import find
    from saltus.reading import Source, column, numbers

    sd, size = _number_or_name(noise), _number_or_name(area)
    names = [column(candidates, name.strip()) for name in coords.split(",")] if coords else []
    spare = [
        "value",
        *(find(candidates, Source.of(candidates), n) for n in (value, sd, cost, size) if isinstance(n, str)),
    ]
    others = [name for name in candidates if name not in spare]
    if readings is not None:
        shared = {name: own for name in names or others if (own := find(readings, Source.of(readings), name))}
        value = column(readings, value) if value else _value_column(readings, [*shared.values(), sd])
        others = [name for name, own in shared.items() if own != value]
    if not (names := names or others):
        raise saltus.InputError(
            "The readings and the candidates have no coordinates in common. Name the columns alike."
        )
    # A faulty cell is named before JAX loads.
    cells = numbers(readings, [*names, value]) if readings is not None and value else numbers(candidates[:0], names)
    options |= {"noise": None if isinstance(sd, str) else sd, "coords": names, "cost": cost or 1.0, "area": size}
    found = saltus.Survey(candidates, **options)
    if readings is not None and value:
        placed, read = np.isfinite(cells[:, :-1]).all(1), np.isfinite(cells[:, -1])
        if (placed & read).any():
            found.tell(readings, value, sd)
        found.exclude(cells[placed & ~read, :-1])
    if count and found.remaining:
        found.ask(count)
    if map_file:
        write_csv(found.to_frame(), map_file)
    return found


def _number_or_name(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _value_column(readings: pd.DataFrame, others: list[Any]) -> str:
    spare = ["value"] if "value" in readings else [name for name in readings if name not in others]
    if len(spare) != 1:
        raise saltus.InputError(f"Say with --value which column holds the readings: {', '.join(readings.columns)}.")
    return spare[0]
