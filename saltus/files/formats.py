"""One loader for each kind of file."""

import csv
import datetime
import hashlib
import itertools
import math
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from saltus.equations.errors import InputError
from saltus.files import layout
from saltus.files.arrays import from_arrays, from_xarray
from saltus.files.cells import is_value
from saltus.files.limits import check_bytes, check_size
from saltus.files.names import listing
from saltus.files.source import Source

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
NETCDF = (".nc", ".nc4", ".cdf", ".netcdf")


def load_file(
    path: Path, source: Source, *, headed: bool, sheet: str | None, axes: Sequence[str] | None, encoding: str
) -> tuple[pd.DataFrame, bool]:
    """The file's table, and whether semicolons part its cells. Cells of text are not yet converted."""
    suffix, separator = path.suffix.lower(), None
    try:
        if suffix in NETCDF:
            table = _netcdf(path, source)
        elif suffix in (".npz", ".mat"):
            table = from_arrays(_npz(path) if suffix == ".npz" else _mat(path), axes)
        elif suffix in WORKBOOKS:
            table = layout.table_in(_workbook(path, sheet), source, headed=headed)
        else:
            rows, separator = _text(path, encoding)
            table = layout.table_in(rows, source, headed=headed, spaced=separator == " ")
        with path.open("rb") as file:
            source.file, source.sha256 = path.name, hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError, EOFError, LookupError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    return table, separator == ";"


def _text(path: Path, encoding: str) -> tuple[list[layout.Row], str]:
    check_bytes(path.stat().st_size)
    # A stray byte, such as another code page's degree sign, can spoil a unit but not a number: that cell is refused.
    text = path.read_text(encoding, errors="replace")
    check_size(text.count("\n") - 1)
    if text[:100].count("\0") > len(text[:100]) / 5:
        raise InputError("It is not UTF-8 text. For other text give its encoding, as in --encoding utf-16.")
    lines = text.removeprefix("\ufeff").rstrip("\0\x1a").split("\n")
    separator = layout.separator_of(lines[: layout.HEAD])
    check_size(1, text.count(separator, 0, len(lines[0])) if separator != " " else 1)
    rows = layout.split((f"{line}\n" for line in lines), separator)
    for line, row in enumerate(rows, 1) if len(rows) < len(lines) else ():
        # A cell may run over several lines, but not over lines that look like the rows around it.
        swallowed = layout.split([text for cell in row for text in cell.splitlines()[1:]], separator)
        if any(len(own) >= len(row) and any(map(is_value, own)) for own in swallowed):
            raise InputError(f"A quotation mark in line {line} is never closed.")
    return rows, separator


def _workbook(path: Path, sheet: str | None) -> list[list[str]]:
    from python_calamine import CalamineError, CalamineWorkbook

    _check_archive(path)
    try:
        with CalamineWorkbook.from_path(path) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise InputError(f"It has no sheet {sheet!r}. Its sheets are: {listing(book.sheet_names)}.")
            names = [sheet] if sheet else book.sheet_names
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    except CalamineError as error:
        raise InputError(f"It is damaged, or not a workbook ({error}).") from None
    for own in sheets.values():
        check_size(own.total_height, own.total_width)
    rows = {name: own.to_python(skip_empty_area=False) for name, own in sheets.items()}
    holding = [name for name in rows if any(isinstance(cell, int | float) for cell in itertools.chain(*rows[name]))]
    if len(holding) > 1:
        raise InputError(f"Several sheets hold numbers: {listing(holding)}. Choose one with --sheet.")
    chosen = rows[holding[0]] if holding else max(rows.values(), key=len)
    return [[_cell(cell) for cell in row] for row in chosen]


def _cell(cell: Any) -> str:
    if isinstance(cell, float):
        # A fourth decimal shows that the point does not part thousands.
        return str(int(cell)) if cell.is_integer() else re.sub(r"^-?[1-9]\d{0,2}\.\d{3}$", r"\g<0>0", repr(cell))
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


def _check_archive(path: Path) -> None:
    size = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    check_bytes(size)


def _netcdf(path: Path, source: Source) -> pd.DataFrame:
    import xarray as xr

    try:
        data = xr.open_dataset(path, decode_timedelta=False, create_default_indexes=False)
    except (OSError, ValueError, IndexError, TypeError) as error:
        raise InputError(f"It is damaged, or not NetCDF ({str(error).partition('. ')[0]}).") from None
    with data:
        if "saltus_format" in data.attrs:
            raise InputError("It is a saved result, not data. Open it with saltus.load.")
        return from_xarray(data, source)


def _npz(path: Path) -> dict[str, np.ndarray]:
    if not zipfile.is_zipfile(path):
        raise InputError("It is damaged, or was not written by numpy.savez.")
    _check_archive(path)
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


def _mat(path: Path) -> dict[str, np.ndarray]:
    import h5py
    from scipy.io import matlab

    if h5py.is_hdf5(path):  # version 7.3, whose arrays are stored transposed
        with h5py.File(path) as file:
            stored = {name: own for name, own in file.items() if isinstance(own, h5py.Dataset)}
            check_size(1 + max((own.size for own in stored.values()), default=0), len(stored))
            arrays = {name: own[()].T for name, own in stored.items() if own.attrs.get("MATLAB_class") != b"char"}
        arrays = {name: a["real"] + 1j * a["imag"] if a.dtype.names else a for name, a in arrays.items()}
    else:
        try:
            listed = matlab.whosmat(path)
        except (matlab.MatReadError, TypeError, ValueError) as error:
            raise InputError(f"It is damaged, or not a MATLAB file ({error}).") from None
        check_size(max((math.prod(shape) for _, shape, _ in listed), default=0), len(listed))
        arrays = matlab.loadmat(path, simplify_cells=True)
        for struct in [own for own in arrays.values() if isinstance(own, dict)]:
            arrays = struct | arrays
    numeric = {name: np.squeeze(own) for name, own in arrays.items() if isinstance(own, np.ndarray | float | int)}
    return {name: own for name, own in numeric.items() if own.dtype.kind in "biufc" and own.size}
