"""The one reader: a path, DataFrame, xarray object or dict of arrays becomes a table of numbers."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from saltus.equations.errors import InputError

Data = str | PathLike[str] | pd.DataFrame | pd.Series | xr.Dataset | xr.DataArray | Mapping[str, Any]


def read_table(data: Data) -> pd.DataFrame:
    """One row for each reading, with the coordinates of gridded data as columns."""
    if isinstance(data, str | PathLike):
        data = _read_file(Path(data))
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=data.name or "u")
    if isinstance(data, xr.Dataset):
        data = data.to_dataframe()
    try:
        table = pd.DataFrame(data)
    except ValueError as error:
        raise InputError(f"The data is not a table of columns of equal length: {error}.") from None
    if any(name is not None and name not in table for name in table.index.names):
        table = table.reset_index()
    if table.empty:
        raise InputError("The data has no rows.")
    return table.rename(columns=lambda name: str(name).strip()).reset_index(drop=True)


def numbers(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """The named columns as floats, shape (rows, names), with NaN for an empty cell."""
    columns = []
    for name in names:
        if name not in table:
            raise InputError(f"The data has no column {name!r}. Its columns are: {', '.join(table.columns)}.")
        cells = table[name]
        if cells.ndim > 1:
            raise InputError(f"The data has more than one column named {name!r}.")
        if cells.dtype.kind in "mM":
            raise InputError(f"Column {name!r} holds dates or durations. Convert it to numbers, such as days.")
        column = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
        bad = np.flatnonzero(~np.isfinite(column) & cells.notna().to_numpy())
        if bad.size:
            raise InputError(f"Column {name!r} holds '{cells.iloc[bad[0]]}' in row {bad[0] + 1}, not a finite number.")
        columns.append(column)
    return np.stack(columns, axis=1)


def _read_file(path: Path) -> pd.DataFrame | xr.Dataset:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        if path.suffix.lower() == ".nc":
            return xr.load_dataset(path)
        separator = "\t" if path.suffix.lower() == ".tsv" else ","
        # In a file of one column an empty line is a gap in the series, so it keeps its row.
        table = pd.read_csv(path, sep=separator, skipinitialspace=True, skip_blank_lines=False, index_col=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    return table.loc[: table.last_valid_index()]
