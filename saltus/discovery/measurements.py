"""What the columns of a table are: coordinates, fields, known inputs, and labels of separate records."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from saltus.equations.errors import InputError
from saltus.equations.evolution import TIME_NAMES
from saltus.equations.problem import listed
from saltus.reading import Data, numbers, read_table

SPACE_NAMES = ("x", "y", "z")
LABEL_NAMES = ("run", "record", "trial", "replicate", "id")
MOST_FIELDS = 8
LEAST_READINGS = 10  # of each field in time alone
LEAST_IN_RECORD = 4
LEAST_PER_AXIS = 12


@dataclass(frozen=True)
class Measurements:
    """Each of `records` has the columns `coords`, `fields` and `inputs`, with NaN for a gap in the last two."""

    coords: tuple[str, ...]
    fields: tuple[str, ...]
    inputs: tuple[str, ...]
    records: list[np.ndarray]
    notes: list[str]

    @property
    def time(self) -> int:
        """The axis of the left sides' derivatives: time, or else the first."""
        return next((axis for axis, name in enumerate(self.coords) if name in TIME_NAMES), 0)

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        table = np.concatenate(self.records).T
        return {n: (float(np.nanmin(c)), float(np.nanmax(c))) for n, c in zip(self.coords + self.fields, table)}


def names_in(texts: str | Sequence[str] | None) -> list[str]:
    """Column names, given as a list or with commas, as they are spelled in equations."""
    return [identifier(name) for text in listed(texts) for name in str(text).split(",") if name.strip()]


def identifier(name: str) -> str:
    name = re.sub(r"\W+", "_", name).strip("_")
    return name if name[:1].isalpha() and name != "pi" else f"column_{name}"


def measure(
    data: Data, coords: list[str], fields: list[str], labels: list[str], tokens: Sequence[str] = ()
) -> Measurements:
    """Sort out the columns that were not named, and split the table into records."""
    table, notes = read_table(data).rename(columns=identifier), []
    if table.columns.has_duplicates:
        raise InputError(f"The data has more than one column named {table.columns[table.columns.duplicated()][0]!r}.")
    if missing := [name for name in (*coords, *fields, *labels) if name not in table]:
        raise InputError(f"The data has no column {missing[0]!r}. Its columns are: {', '.join(table.columns)}.")
    if len({*coords, *fields, *labels}) < len(coords + fields + labels):
        raise InputError("A column is named twice among the coordinates, the fields and the records.")
    if len(fields) == 1 and _is_text(table[fields[0]]):
        table, fields = _widened(table, fields[0], coords + labels)
    others = [name for name in table if name not in (*coords, *fields, *labels)]
    labels = labels or [name for name in others if name in LABEL_NAMES]
    groups = [group for _, group in table.groupby(labels, sort=False, dropna=False)] if labels else [table]
    for name in others:
        if _is_text(table[name]) and name not in labels and not fields and table[name].nunique() > 1:
            raise InputError(
                f"The column {name!r} holds labels, such as {table[name].dropna().iloc[0]!r}. If they name separate "
                f"records of one system, give --records {name}; if they name fields, give --fields {name}; if they "
                f"name different systems, keep one system's rows, as with --where '{name}=LABEL'."
            )
    others = [name for name in others if name not in labels and not _is_text(table[name])]
    coords = coords or _coordinates(groups[0], others, bool(fields))
    words = {word for token in tokens for word in re.findall(r"\w+", token)} if fields else {t.strip() for t in tokens}
    inputs = [name for name in others if name in words and name not in coords]
    fields = fields or [name for name in others if name not in (*coords, *inputs)]

    for name, column in zip(list(fields), numbers(table, fields).T if fields else ()):
        if not np.isfinite(column).any() or np.nanmin(column) == np.nanmax(column):
            notes.append(f"{name} is left out, because it does not vary.")
            fields.remove(name)
    if not 0 < len(fields) <= MOST_FIELDS:
        raise InputError(
            f"Discovery takes 1 to {MOST_FIELDS} fields that vary, not {len(fields)}. Name them in fields."
        )
    if len(coords) > 3:
        raise InputError(f"Discovery takes up to three coordinates, not {len(coords)}: {', '.join(coords)}.")

    records = [numbers(group, [*coords, *fields, *inputs]) for group in groups]
    records = [record[np.isfinite(record[:, : len(coords)]).all(1)] for record in records]
    if len(coords) == 1:
        records = [run for record in records for run in _runs(record)]
    kept = [record for record in records if _enough(record, len(coords))]
    if not kept or np.isfinite(np.concatenate(kept)).sum(0).min() < LEAST_READINGS:
        need = f"{LEAST_PER_AXIS} values of each coordinate and {LEAST_PER_AXIS ** len(coords)} readings of each field"
        raise InputError(
            f"Too little data: with the coordinates {', '.join(coords)}, discovery needs "
            + (
                need
                if coords[1:]
                else f"{LEAST_READINGS} readings of each field, in records of {LEAST_IN_RECORD} or more"
            )
            + "."
        )
    if len(kept) < len(records):
        notes.append(f"{len(records) - len(kept)} of {len(records)} records are too short, and are left out.")
    return Measurements(tuple(coords), tuple(fields), tuple(inputs), kept, notes)


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind not in "fiumM" and pd.to_numeric(column, errors="coerce").count() < column.count() / 2


def _widened(table: pd.DataFrame, label: str, kept: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """A long table, whose column `label` names the field in each row, with a column for each field."""
    known = (*kept, *TIME_NAMES, *SPACE_NAMES, *LABEL_NAMES)
    values = [name for name in table if name not in known and not _is_text(table[name])]
    if len(values) != 1:
        raise InputError(f"With fields named in {label!r}, one column must hold their values, not {len(values)}.")
    index = [name for name in table if name not in (label, *values)]
    if mixed := [name for name in index if name not in known and table[name].nunique() > 1]:
        raise InputError(f"Give --records {mixed[0]}, or keep one system's rows, as with --where '{mixed[0]}=LABEL'.")
    table = table.assign(**{values[0]: numbers(table, values)[:, 0], label: table[label].map(str).map(identifier)})
    wide = table.groupby([*index, label], dropna=False)[values[0]].mean().unstack()
    return wide.reset_index(), list(wide.columns)


def _coordinates(table: pd.DataFrame, names: list[str], fields_known: bool) -> list[str]:
    """The leading columns if they form a grid; else time, and x, y and z unless the rows follow one another in time."""
    for count in (3, 2):
        if len(names) + fields_known > count and math.prod(table[n].nunique() for n in names[:count]) == len(table):
            return names[:count]
    time, space = [name for name in names if name in TIME_NAMES][:1], [name for name in names if name in SPACE_NAMES]
    gridded = [name for name in space if table[name].nunique() < len(table) / 4]
    columns = len(names) + fields_known
    if time and (len(time + space) == columns or np.mean(np.diff(numbers(table, time)[:, 0]) > 0) > 0.7):
        space = gridded if len(time + gridded) < columns else []
    if not (found := [name for name in names if name in time + space]):
        raise InputError(f"Say which columns are coordinates, as in --coords t. The columns are: {', '.join(names)}.")
    return found


def _runs(record: np.ndarray) -> list[np.ndarray]:
    """A record is cut where time starts again, unless its rows are simply out of order."""
    runs = np.split(record, np.flatnonzero(np.diff(record[:, 0]) < 0) + 1)
    return runs if len(record) >= LEAST_IN_RECORD * len(runs) else [record[np.argsort(record[:, 0], kind="stable")]]


def _enough(record: np.ndarray, axes: int) -> bool:
    distinct = min(len(pd.unique(column)) for column in record.T[:axes])
    readings = np.isfinite(record).sum(0).min()
    if axes == 1:
        return min(distinct, readings) >= LEAST_IN_RECORD
    return distinct >= LEAST_PER_AXIS and readings >= LEAST_PER_AXIS**axes
