"""Columns of text to numbers or dates, as people write them. What could be read in two ways is not read."""

import contextlib
import math
import re
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from saltus.equations.errors import InputError
from saltus.files.dates import as_times, is_packed, is_time, with_time_of_day
from saltus.files.source import Source

EMPTY = {"", "-", "--", "---", "na", "n/a", "#n/a", "nan", "-nan", "nat", "null", "none", "<na>"}
# Loggers write these for a failed reading. They count only if the other values are far off or not negative.
CODES = (-999, -999.25, -999.9, -999.99, -6999, -7999, -9999, -9999.9, -99999)
SAMPLE = 400  # cells, from which a column's kind is told

_NUMBER = r"[-+]?(?=\{0}?\d)(\d*|[1-9]\d{{0,2}}(\{1}\d{{3}})+)(\{0}\d*)?([eE][-+]?\d+)?"
_NUMBERS = {".": re.compile(_NUMBER.format(".", ",")), ",": re.compile(_NUMBER.format(",", "."))}
_GROUPED = re.compile(r"[-+]?\d{1,3}([\s'\u2019]\d{3})+([.,]\d*)?")


def number(cell: str, decimal: str) -> float | None:
    """The value of a cell with this decimal mark, and perhaps the other mark or spaces between its thousands."""
    cell = cell.strip().replace("\N{MINUS SIGN}", "-")
    if _GROUPED.fullmatch(cell):
        cell = re.sub(r"[\s'\u2019]", "", cell)
    if not _NUMBERS[decimal].fullmatch(cell):
        return None
    return float(cell.replace("," if decimal == "." else ".", "").replace(",", "."))


def is_empty(cell: str) -> bool:
    return cell.strip().lower() in EMPTY


def is_number(cell: str) -> bool:
    return number(cell, ".") is not None or number(cell, ",") is not None


def is_value(cell: str) -> bool:
    return is_number(cell) or is_time(cell)


def typed(
    table: pd.DataFrame, source: Source, *, decimal: str | None, dates: str | None, semicolons: bool
) -> pd.DataFrame:
    """Convert each column of text that is mostly numbers or dates. A stray cell stays, for `numbers` to name."""
    texts = {
        place: _texts(cells)
        for place, (name, cells) in enumerate(table.items())
        if cells.dtype.kind in "OUT" and cells.dtype != "category" and (name not in source.faults or decimal or dates)
    }
    samples = {place: _sample(cells) for place, cells in texts.items()}
    usual = _mark(cell for sample in samples.values() for cell in sample)
    table = table.copy(deep=False)
    for place, cells in texts.items():
        name, sample = table.columns[place], samples[place]
        source.faults.pop(name, None)
        try:
            if is_packed(name, sample) or sum(map(is_time, sample)) > len(sample) / 2:
                values = as_times(_labels(cells), dates)
            elif sum(map(is_number, sample)) >= len(sample) / 2:
                values = _as_numbers(cells, decimal or _mark(sample) or usual, semicolons)
            else:
                values = _labels(cells)
        except InputError as error:
            source.faults[name] = f"Column {name!r} {error}"
        else:
            table.isetitem(place, values)
    return with_time_of_day(table, source) if texts else table


def without_codes(table: pd.DataFrame, source: Source, missing: Collection[float] | None) -> pd.DataFrame:
    """Empty the cells that hold a code for a failed reading: those in `missing`, or by default the usual ones."""
    table = table.copy(deep=False)
    for place, (name, cells) in enumerate(list(table.items())):
        if cells.dtype.kind not in "fi" or not (coded := cells.isin(CODES if missing is None else missing)).any():
            continue
        rest = cells[~coded]
        near = rest.min() < 0 and rest.min() - cells[coded].max() <= 3 * (rest.max() - rest.min())
        if missing is None and near:
            continue
        codes = " or ".join(f"{code:g}" for code in cells[coded].unique())
        source.notes.append(f"In {name!r}, {codes} is taken for a missing reading ({coded.sum():,} in all).")
        table.isetitem(place, cells.mask(coded))
    return table


def _texts(cells: pd.Series) -> np.ndarray:
    array = cells.to_numpy(dtype=object, na_value="")
    return array if pd.api.types.infer_dtype(array) == "string" else np.array(list(map(str, array)), dtype=object)


def _sample(cells: np.ndarray) -> list[str]:
    cells = cells[cells != ""]
    return [cell for cell in cells[:: 1 + len(cells) // SAMPLE] if not is_empty(cell)]


def _labels(cells: np.ndarray) -> np.ndarray:
    index, distinct = pd.factorize(cells)
    return np.array([None if is_empty(cell) else cell.strip() for cell in distinct], dtype=object)[index]


def _mark(cells: Iterable[str]) -> str | None:
    """The decimal mark, if some cells can be read with only one, and they agree."""
    marks = set()
    for cell in cells:
        if len(fitting := [mark for mark in ".," if number(cell, mark) is not None]) == 1:
            marks.update(fitting)
    return marks.pop() if len(marks) == 1 else None


def _as_numbers(cells: np.ndarray, decimal: str | None, semicolons: bool) -> np.ndarray:
    joined = "".join(cells)
    if decimal is None:
        marks = {mark for mark in ".," if mark in joined}
        if marks <= {"," if semicolons else "."}:
            decimal = "," if semicolons else "."
        elif not (decimal := _mark(distinct := pd.unique(cells))):
            for cell in distinct:
                point, comma = number(cell, "."), number(cell, ",")
                if point is not None and comma is not None and point != comma:
                    raise InputError(
                        f"holds {cell!r}, which is {point:.10g} or {comma:.10g}. Say which mark is the decimal "
                        "one, with --decimal (decimal= in saltus.read)."
                    )
            decimal = "."
    if "_" not in joined and ("." if decimal == "," else ",") not in joined:
        with contextlib.suppress(ValueError):  # plain numbers, which is ten times quicker
            plain = np.where(cells == "", "nan", cells)
            return _whole(
                np.array([cell.replace(",", ".") for cell in plain] if "," in joined else plain, float),
                decimal in joined,
            )
    values = [math.nan if is_empty(cell) else number(cell, decimal) for cell in cells]
    if None in values:
        return np.array([cell.strip() if own is None else own for cell, own in zip(cells, values)], dtype=object)
    return _whole(np.array(values), decimal in joined)


def _whole(values: np.ndarray, decimals: bool) -> np.ndarray:
    """As integers if that is how they were written, since they may be labels."""
    whole = not decimals and bool(np.all((np.abs(values) < 2**53) & (values == np.round(values))))
    return values.astype(np.int64) if whole else values
