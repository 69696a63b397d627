"""The one reader: a path, DataFrame, xarray object or dict of arrays becomes a table, and its columns numbers.

Users give options to `read`, or to a command, and hand the table to a job. So a job takes no reading options. It does:

    table = read_table(data, texts)          # texts: its equations, whose spelling the columns take
    table = tidy(table, coords, values)      # floats; sorted; empty and repeated rows dropped and counted
    ...
    place = Source.of(table).dated("t", estimate(draws))        # an estimate along t, with its dates if t has any
    return MyResult.build(groups, summary=..., settings=..., data=table)

and its result does:

    points = numbers(read_table(points, like=self.source), coords)      # same headers, time unit and origin
    self.source.dates("t", values)           # numbers back to dates, if t had them
    self.mark_axis(panel.xaxis, "t")         # label, unit and date ticks, on an axis of plain numbers

and its command declares `@click.argument("data", type=Table())`, under `@job`, and gets the table that `read` gives.
It writes a CSV file with `saltus.files.writing.write_csv`, to a path of type `Output`.

A job to which the order of rows matters calls `numbers` in place of `tidy`, or passes `sort=False`.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from saltus.equations.errors import InputError
from saltus.files import names as naming
from saltus.files.arrays import from_arrays, from_xarray, real_parts
from saltus.files.cells import typed, without_codes
from saltus.files.dates import ORDERS
from saltus.files.formats import load_file
from saltus.files.layout import LINE
from saltus.files.limits import check_input, check_size
from saltus.files.source import SECONDS, TIME_WORDS
from saltus.files.source import Source as Source
from saltus.files.wide import lengthened, sensors_in

if TYPE_CHECKING:
    import xarray as xr  # it is slow to import, and a faulty CSV file should be refused at once

type Data = str | PathLike[str] | pd.DataFrame | pd.Series | xr.Dataset | xr.DataArray | Mapping[str, Any]


def read(
    data: Data,
    columns: Mapping[str, str] | None = None,
    *,
    wide: str | None = None,
    time_unit: str | None = None,
    time_origin: Any = None,
    dates: str | None = None,
    decimal: str | None = None,
    missing: float | Sequence[float] | None = None,
    labels: str | Sequence[str] = (),
    sheet: str | None = None,
    axes: str | Sequence[str] | None = None,
    encoding: str = "utf-8",
) -> pd.DataFrame:
    """Read data as every job does, with options. Filter the table if you like, and give it to a job.

    Parameters
    ----------
    data
        A CSV, TSV, Excel, NetCDF, .npz or .mat file; a DataFrame, an xarray object or a dict of arrays.
    columns
        New names for columns, such as {"x": "Depth (m)"}.
    wide
        For a table with a column for each sensor, the coordinate that its headers give: "x", or "T(x)" to name
        the field too.
    time_unit, time_origin
        Dates and durations count in "ms", "s" (the default), "min", "h", "d" or "yr", and dates from this origin,
        which by default is the earliest of them.
    dates
        "dmy", "mdy" or "ymd", where the dates do not show their order.
    decimal
        "." or ",", where the numbers do not show their decimal mark.
    missing
        The numbers that mark a failed reading. In a file, by default, codes such as -9999 far from the other values.
    labels
        Columns to keep as they are written, so that the labels 1.1 and 1.10 stay apart.
    sheet
        The sheet of a workbook, if several hold numbers.
    axes
        The arrays along each axis of a grid, such as "x,t", where their lengths do not show it.
    encoding
        Of a text file.

    Returns
    -------
    A row for each reading. Dates stay dates. `attrs` holds the units and the options, for the job.
    """
    for option, value, choices in ("dates", dates, ORDERS), ("decimal", decimal, (".", ",")):
        if value is not None and value not in choices:
            raise InputError(f"{option} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    axes = [name.strip() for name in axes.split(",")] if isinstance(axes, str) else axes
    source, semicolons = Source.of(data) if isinstance(data, pd.DataFrame) else Source(), False
    if in_file := isinstance(data, str | PathLike):
        path = check_input(data)  # type: ignore[arg-type]
        table, semicolons = load_file(path, source, headed=bool(wide), sheet=sheet, axes=axes, encoding=encoding)
    else:
        table = _from_memory(data, source, axes)
    table = real_parts(_flat(table))
    for name in [labels] if isinstance(labels, str) else labels:
        if (own := naming.header_for(table, (columns or {}).get(name, name), source)) is None:
            raise naming.missing(table, name)
        table[own] = (
            table[own].map(lambda cell: (cell.strip() or None) if isinstance(cell, str) else cell).astype("category")
        )
    table = typed(table, source, decimal=decimal, dates=dates, semicolons=semicolons)
    if in_file or missing is not None:
        table = without_codes(table, source, None if missing is None else np.ravel(missing))

    table = _mapped(table, source, columns or {})
    if wide:
        coord, fields = sensors_in(table, source, wide)
        sensors = [header for own in fields.values() for header in own]
        check_size(len(table) * len(sensors) // len(fields), table.shape[1] - len(sensors) + len(fields) + 1)
        table[sensors] = numbers(source.onto(table), sensors)
        table = lengthened(table, coord, fields)
    source.rows = (0 if wide else source.rows) or len(table) + sum(source.dropped.values())
    table = naming.without_units(table, source)
    _set_clock(table, source, time_unit, time_origin)
    return source.onto(table)


def read_table(data: Data, texts: Iterable[str] = (), *, like: Source | None = None) -> pd.DataFrame:
    """The table that a job works on: it has rows, and each column of dates has its origin.

    Parameters
    ----------
    texts
        The job's equations, unknowns and conditions. A column that they spell in another letter case takes their
        spelling, the one column of times becomes their t, and the sensors of a wide table become their field.
    like
        The source of a result, for reading more points as its data was read.
    """
    table = read(data)
    source = Source.of(table)
    if table.empty:
        raise InputError(f"{source.file or 'The data'} has no rows.")
    table = naming.as_in_equations(table, source, [text for text in texts if isinstance(text, str)])
    if like:
        table = _matched(table, source, like)
    for name, cells in table.items():
        if cells.dtype.kind == "M" and cells.notna().any():
            source.origins.setdefault(name, cells.min().isoformat())
        elif cells.dtype.kind == "m":
            source.units[name] = source.time_unit
    return source.onto(table)


def column(table: pd.DataFrame, name: str, taken: Collection[str] = ()) -> str:
    """The column that a user means by `name`, in any letter case and with or without its unit."""
    if (found := naming.find(table, Source.of(table), name, taken)) is None:
        raise naming.missing(table, name)
    return found


def numbers(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """The named columns as floats, shape (rows, names), with NaN for an empty cell and dates in the time unit."""
    source, array = Source.of(table), np.empty((len(table), len(names)))
    for place, wanted in enumerate(names):
        name = wanted if wanted in table else column(table, wanted, names)
        cells = table[name]
        if cells.ndim > 1:
            raise InputError(f"The data has more than one column named {name!r}.")
        if name in source.faults:
            raise InputError(source.faults[name])
        if cells.dtype.kind == "M":
            cells = _since(cells, pd.Timestamp(source.origins.get(name, cells.min())))
        if cells.dtype.kind == "m":
            cells = cells / pd.Timedelta(seconds=SECONDS[source.time_unit])
        array[:, place] = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
        if (bad := np.flatnonzero(~np.isfinite(array[:, place]) & cells.notna().to_numpy())).size:
            where = f"row {bad[0] + 1}"
            if table.index.name == LINE:
                where = f"line {table.index[bad[0]]} of {source.file or 'its file'}"
            raise InputError(f"Column {name!r} holds '{cells.iloc[bad[0]]!s:.60}' in {where}, not a finite number.")
    return array


def tidy(table: pd.DataFrame, coords: Sequence[str], values: Sequence[str], *, sort: bool = True) -> pd.DataFrame:
    """These columns as floats, without the rows that lack a coordinate, hold no value, or repeat another row.

    Sorted, the table is the same whatever the order of the file's rows. Its source counts what was left out.
    """
    names, source = [*coords, *values], Source.of(table)
    found = pd.DataFrame(numbers(table, names), columns=names)
    source.rename({own: name for name in names if (own := column(table, name, names)) != name})
    usable = found[list(coords)].notna().all(axis=1) & (found[list(values)].notna().any(axis=1) if values else True)
    repeated = usable & found.duplicated()
    source.drop("with empty cells", (~usable).sum())
    source.drop("repeated", repeated.sum())
    if not usable.any():
        raise InputError(f"No row has a value for each of {', '.join(coords)} and for {' or '.join(values) or 'them'}.")
    found = found[usable & ~repeated]
    return about((found.sort_values(names) if sort else found).reset_index(drop=True), source)


def about(table: pd.DataFrame, source: Source | None = None) -> pd.DataFrame:
    """The table with a source that speaks of its own columns only, as after a job has picked some."""
    source = source or Source.of(table)
    source.headers, source.units, source.origins, source.faults = (
        {name: value for name, value in own.items() if name in table}
        for own in (source.headers, source.units, source.origins, source.faults)
    )
    return source.onto(table)


def _from_memory(data: Any, source: Source, axes: Sequence[str] | None) -> pd.DataFrame:
    if hasattr(data, "to_dataframe") and hasattr(data, "dims"):
        return from_xarray(data, source)
    if isinstance(data, Mapping):
        return from_arrays(data, axes)
    try:
        return pd.DataFrame(data)
    except TypeError, ValueError:
        kinds = "a path, a DataFrame, an xarray object or a dict of arrays"
        raise InputError(f"The data must be {kinds}, not {type(data).__name__}.") from None


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    """With plain headers, and with any index that holds data as columns."""
    check_size(*table.shape)
    if isinstance(table.index, pd.PeriodIndex):
        table = table.to_timestamp()
    if table.index.name is None and table.index.dtype.kind in "mM" and "time" not in table:
        table = table.rename_axis("time")
    if table.index.name != LINE:
        levels = [name for name in table.index.names if name is not None and name not in table]
        table = (table.reset_index(levels) if levels else table).reset_index(drop=True)
    return table.set_axis([naming.plain(name) for name in table.columns], axis=1)


def _mapped(table: pd.DataFrame, source: Source, columns: Mapping[str, str]) -> pd.DataFrame:
    """With the user's names. A header's unit stays with its column."""
    names: dict[str, str] = {}
    for name, header in columns.items():
        if (own := naming.header_for(table, header, source)) is None:
            raise naming.missing(table, header)
        if own in names:
            raise InputError(f"The column {own!r} is named both {names[own]} and {name}.")
        names[own] = naming.plain(name)
        if unit := naming.split_unit(own)[1]:
            source.units[own] = unit
    return naming.renamed(table, source, names)


def _set_clock(table: pd.DataFrame, source: Source, unit: str | None, origin: Any) -> None:
    timed = {name: dtype.kind for name, dtype in table.dtypes.items() if dtype.kind in "mM"}
    if unit is not None:
        spellings = {word: short for short, long in TIME_WORDS.items() for word in (short, long, long[:-1])}
        if unit not in spellings:
            raise InputError(f"The time unit must be one of {', '.join(SECONDS)}, not {unit!r}.")
        source.time_unit = spellings[unit]
        if not timed and not source.faults:
            source.notes.append("The time unit is not used: it is for dates and durations, and the data has none.")
    if origin is not None:
        try:
            start = pd.to_datetime(origin, format="ISO8601") if isinstance(origin, str) else pd.Timestamp(origin)
            source.origins |= {name: start.isoformat() for name, kind in timed.items() if kind == "M"}
        except TypeError, ValueError:
            raise InputError(f"The time origin must be a date such as 2024-03-01T12:00, not {origin!r}.") from None


def _since(dates: pd.Series, origin: pd.Timestamp) -> pd.Series:
    """Dates with no zone are taken to be in the origin's."""
    if origin is pd.NaT:
        return dates - dates
    if dates.dt.tz is None:
        return dates - origin.tz_localize(None)
    if origin.tz is None:
        raise InputError(f"The dates in {dates.name!r} have a time zone, but their origin, {origin}, has none.")
    return dates - origin


def _matched(table: pd.DataFrame, source: Source, like: Source) -> pd.DataFrame:
    found = {
        naming.find(table, source, like.headers.get(name, name), like.headers): name
        for name in like.headers | like.units | like.origins
        if name not in table
    }
    table = naming.renamed(table, source, {own: name for own, name in found.items() if own})
    source.time_unit, source.origins = like.time_unit, dict(like.origins)
    for name, dtype in table.dtypes.items():
        unit = TIME_WORDS[like.time_unit] if name in like.origins else like.units.get(name)
        if dtype.kind == "M" and name not in like.origins:
            source.faults[name] = f"Column {name!r} holds dates, where the earlier data held numbers."
        elif dtype.kind not in "mM" and unit and source.units.get(name, unit) not in (unit, like.time_unit):
            source.faults[name] = f"Column {name!r} is in {source.units[name]}, where the earlier data was in {unit}."
    return table
