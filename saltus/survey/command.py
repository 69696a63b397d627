"""`saltus survey`: read the readings so far and print the next sites."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import saltus
from saltus.command import Output, job

if TYPE_CHECKING:
    import pandas as pd

    from saltus.survey.survey import Survey


def _numbers(context: click.Context, option: click.Parameter, text: str | None) -> list[float]:
    try:
        return [float(part) for part in text.split(",")] if text else []
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers, such as -0.5,0.3") from None


@job
@click.argument("readings", required=False, type=click.Path(path_type=Path))
@click.option("--candidates", required=True, metavar="FILE", help="The sites to label and to choose from.")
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
    readings: Path | None,
    candidates: str,
    count: int,
    noise: str | None,
    value: str | None,
    coords: str | None,
    cost: str | None,
    area: str | None,
    map_file: Path | None,
    **options: Any,
) -> "Survey":
    """Map thresholds with few readings: print the sites to read next.

    Leave READINGS out to get the first sites. A row with no value marks a site that is not to be asked for.
    """
    import numpy as np

    from saltus.reading import numbers, read_table
    from saltus.survey.survey import Survey

    if map_file and map_file.resolve() in [Path(path).resolve() for path in (readings, candidates) if path]:
        raise saltus.InputError(f"--map would overwrite the input {map_file}. Choose another name.")
    sites, table = read_table(candidates), None if readings is None else _read_sheet(readings)
    sd, size = _number_or_name(noise), _number_or_name(area)
    names = [name.strip() for name in coords.split(",")] if coords else None
    if table is not None:
        value = value or _value_column(table, [*(names or sites), sd])
    names = names or [
        name for name in sites if name not in ("value", value, sd, cost, size) and (table is None or name in table)
    ]
    if not names:
        raise saltus.InputError(
            "The readings and the candidates have no coordinates in common. Name the columns alike."
        )
    shared = None if isinstance(sd, str) else sd
    found = Survey(sites, noise=shared, coords=names, cost=cost or 1.0, area=size, **options)
    if table is not None and value:
        read = ~np.isnan(numbers(table, [value])[:, 0])
        found.exclude(numbers(table, names)[~read])
        if read.any():
            found.tell(table[read], value, sd)
    if count and found.remaining:
        found.ask(count)
    if map_file:
        found.to_frame().rename(columns=_inert).to_csv(map_file, index=False)
    return found


def _read_sheet(path: Path) -> "pd.DataFrame":
    """The readings, from a sheet that may hold only its header so far."""
    import pandas as pd

    from saltus.reading import read_table

    if path.suffix.lower() == ".csv" and path.is_file() and len(lines := path.read_bytes().strip().splitlines()) == 1:
        return pd.DataFrame(columns=[name.strip(' "') for name in lines[0].decode("utf-8-sig", "replace").split(",")])
    return read_table(path).dropna(how="all")


def _number_or_name(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _value_column(readings: "pd.DataFrame", others: list[Any]) -> str:
    spare = ["value"] if "value" in readings else [name for name in readings if name not in others]
    if len(spare) != 1:
        raise saltus.InputError(f"Say with --value which column holds the readings: {', '.join(readings.columns)}.")
    return spare[0]


def _inert(name: str) -> str:
    """A column's name, quoted if a spreadsheet would run it as a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@")) else name
