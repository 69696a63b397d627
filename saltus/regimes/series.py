"""Picking a series out of the data, in the order of its times. It needs no JAX, so a fault is named at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from saltus.equations.errors import InputError
from saltus.files.names import listing, time_column
from saltus.reading import Data, Source, about, column, numbers, read_table

# With a larger share of rows at another row's time, the times are coarser than the readings, or start again.
MOST_TIES = 0.1


class Series(NamedTuple):
    """The values `y`, shape (rows, names), and if the data has a column of times, its name and its numbers."""

    names: list[str]
    y: np.ndarray
    clock: str | None
    times: np.ndarray | None
    source: Source


def read_series(data: Data | ArrayLike, series: str | Sequence[str] | None, *, ordered: bool) -> Series:
    """Unless the rows are `ordered`, their times play no part."""
    if isinstance(data, list | tuple) or (hasattr(data, "__array__") and not hasattr(data, "isin")):
        array = np.asarray(data, dtype=object if isinstance(data, list | tuple) else None)
        if array.ndim not in (1, 2):
            raise InputError(f"A series has shape (rows,) or (rows, columns), not {array.shape}.")
        data = {"y": array} if array.ndim == 1 else {f"y{index}": own for index, own in enumerate(array.T)}
        series = series or list(data)
    elif isinstance(data, pd.Series) and data.name is None:
        data = data.rename("y")
    table = read_table(data)  # type: ignore[arg-type]
    asked = [series] if isinstance(series, str) else series or ()
    names = list(dict.fromkeys(column(table, name) for name in asked))
    clock = _clock(table.drop(columns=names), Source.of(table)) if table.shape[1] > 1 else None
    names = names or [_only_series(table.drop(columns=clock or []))]
    clock = clock if ordered else None
    y, times, source = numbers(table, names), None, Source.of(about(table[[*names, *filter(None, [clock])]]))
    if clock:
        times = numbers(table, [clock])[:, 0]
        rows = _in_order(clock, times, y, source)
        times, y = times[rows], y[rows]
    for name, values in zip(names, y.T):
        readings = values[~np.isnan(values)]
        if len(readings) < 3:
            raise InputError(f"Column {name!r} has {len(readings)} readings; finding regimes takes at least 3.")
        if readings.min() == readings.max():
            raise InputError(f"Column {name!r} is {readings[0]:g} throughout, so it has no regimes to find.")
    return Series(names, y, clock, times, source)


def _clock(others: pd.DataFrame, source: Source) -> str | None:
    """Times that are only labels, such as 1951Q2, cannot order the rows."""
    name = time_column(others, source) or next((name for name in others if name.lower() == "year"), None)
    usable = name and (others[name].dtype.kind in "fiumM" or "--dates" in source.faults.get(name, ""))
    return name if usable and others[name].notna().mean() > 0.5 else None


def _only_series(table: pd.DataFrame) -> str:
    numeric = list(table.select_dtypes("number", "timedelta")) if table.shape[1] > 1 else list(table)
    if len(numeric) != 1:
        raise InputError(f"Name the series to read. The data's columns are: {listing(table.columns)}.")
    return numeric[0]


def _in_order(clock: str, times: np.ndarray, y: np.ndarray, source: Source) -> np.ndarray:
    """The rows that have a time, by time and without repeats. `source` counts the others."""
    timed = pd.DataFrame(np.column_stack([times, y]))[~np.isnan(times)]
    source.drop("with no time", len(times) - len(timed))
    if (distinct := timed.drop_duplicates())[0].duplicated().mean() > MOST_TIES:
        if not timed[0].is_monotonic_increasing:
            raise InputError(
                f"The times in {clock!r} come round again with other readings, so the rows are not one series. "
                "Fit each series alone, as with --by COLUMN, or leave that column out."
            )
        source.notes.append(f"Many rows share a value of {clock!r}. They are read as one series, in the order given.")
        return timed.index.to_numpy()
    source.drop("repeated", len(timed) - len(distinct))
    if not distinct[0].is_monotonic_increasing:
        source.notes.append(f"The rows were put in the order of {clock!r}, and are numbered in that order.")
    return distinct.sort_values(0, kind="stable").index.to_numpy()
