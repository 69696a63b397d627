"""What the columns of a table are: coordinates, fields, known inputs, and labels of separate records."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from saltus.equations.errors import InputError
from saltus.equations.problem import listed
from saltus.equations.symbols import TIME_NAMES
from saltus.files.names import renamed, time_column
from saltus.reading import Data, Source, column, numbers, read_table, tidy

SPACE_NAMES = ("x", "y", "z")
LABEL_NAMES = ("run", "record", "trial", "replicate", "id")
MOST_FIELDS = 8
LEAST_READINGS = 10  # of each field in time alone
LEAST_IN_RECORD = 4
LEAST_PER_AXIS = 12
RECORD = "the record"  # no identifier, so no column has this name
Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Measurements:
    """Each of `records` has the columns `coords`, `fields` and `inputs`, with NaN for a gap in the last two."""

    coords: tuple[str, ...]
    fields: tuple[str, ...]
    inputs: tuple[str, ...]
    records: list[np.ndarray]
    switching: int | None
    source: Source
    notes: list[str]

    @property
    def time(self) -> int:
        """The axis of the left sides' derivatives: time, or else the first."""
        return next((axis for axis, name in enumerate(self.coords) if name in TIME_NAMES), 0)

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        table = np.concatenate(self.records).T
        return {n: (float(np.nanmin(c)), float(np.nanmax(c))) for n, c in zip(self.coords + self.fields, table)}


def identifier(name: str) -> str:
    name = re.sub(r"\W+", "_", name).strip("_")
    return name if name[:1].isalpha() and name != "pi" else f"column_{name}"


def measure(data: Data, tokens: Sequence[str], *named: Names) -> Measurements:
    """Sort out the columns, and split the table into records.

    `named` has the columns that were given as the coordinates, the fields, the records and the axis of switching.
    """
    table, (coords, fields, labels, switching) = _spelled(read_table(data), *named)
    source, notes = Source.of(table), []
    if len({*coords, *fields, *labels}) < len(coords + fields + labels):
        raise InputError("A column is named twice among the coordinates, the fields and the records.")
    if len(fields) == 1 and _is_text(table[fields[0]]):
        table, fields = _widened(table, fields[0], coords + labels)
        source.onto(table)
    others = [name for name in table if name not in (*coords, *fields, *labels)]
    labels = labels or [name for name in others if name.lower() in LABEL_NAMES]
    groups = table.groupby(labels, sort=False, dropna=False).ngroup().to_numpy() if labels else np.zeros(len(table))
    for name in others:
        if name in source.faults and not fields:
            raise InputError(source.faults[name])
        if _is_text(table[name]) and name not in labels and not fields and table[name].nunique() > 1:
            raise InputError(
                f"The column {name!r} holds labels, such as {table[name].dropna().iloc[0]!r}. If they name separate "
                f"records of one system, give --records {name}; if they name fields, give --fields {name}; if they "
                f"name different systems, keep one system's rows, as with --where '{name}=LABEL', or give --by {name}."
            )
    others = [name for name in others if name not in labels and not _is_text(table[name])]
    coords = coords or _coordinates(table[groups == 0], others, bool(fields))
    words = {word for token in tokens for word in re.findall(r"\w+", token)} if fields else {t.strip() for t in tokens}
    inputs = [name for name in others if name in words and name not in coords]
    fields = fields or [name for name in others if name not in (*coords, *inputs) and table[name].dtype.kind != "M"]

    for name, values in zip(list(fields), numbers(table, fields).T):
        if not np.isfinite(values).any() or np.nanmin(values) == np.nanmax(values):
            notes.append(f"{name} is left out, because it does not vary.")
            fields.remove(name)
    if not 0 < len(fields) <= MOST_FIELDS:
        raise InputError(f"Discovery takes 1 to {MOST_FIELDS} fields that vary, not {len(fields)}. Give --fields.")
    if len(coords) > 3:
        raise InputError(f"Discovery takes up to three coordinates, not {len(coords)}: {', '.join(coords)}.")
    if switching and (switching[1:] or switching[0] not in coords):
        raise InputError(f"The law can switch along one of {', '.join(coords)}, not along {', '.join(switching)}.")

    runs = _runs(groups, numbers(table, coords)[:, 0]) if len(coords) == 1 else groups
    table = tidy(table.assign(**{RECORD: runs}), [RECORD, *coords], fields + inputs, sort=len(coords) == 1)
    rows = table.sort_values(RECORD, kind="stable").to_numpy()
    records = np.split(rows[:, 1:], np.flatnonzero(np.diff(rows[:, 0])) + 1)
    kept = [record for record in records if _enough(record, len(coords))]
    if not kept or np.isfinite(np.concatenate(kept)).sum(0).min() < LEAST_READINGS:
        need = f"{LEAST_PER_AXIS} values of each coordinate and {LEAST_PER_AXIS ** len(coords)} readings of each field"
        if len(coords) == 1:
            need = f"{LEAST_READINGS} readings of each field, in records of {LEAST_IN_RECORD} or more"
        raise InputError(f"Too little data: with the coordinates {', '.join(coords)}, discovery needs {need}.")
    if len(kept) < len(records):
        notes.append(f"{len(records) - len(kept)} of {len(records)} records are too short, and are left out.")
    if switching and len(kept) > 1:
        raise InputError(f"Switching needs one record, and the data has {len(kept)}. Keep the rows of one.")
    axis = coords.index(switching[0]) if switching else None
    return Measurements(tuple(coords), tuple(fields), tuple(inputs), kept, axis, Source.of(table), notes)


def _spelled(table: pd.DataFrame, *options: Names) -> tuple[pd.DataFrame, list[list[str]]]:
    """The table, and the columns that each option names, spelled as equations need: time as t, and words joined."""
    source = Source.of(table)
    spelling = {name: identifier(name) for name in table}
    if (time := time_column(table, source)) and not set(TIME_NAMES) & set(table):
        spelling[time] = "t"
    if len(set(spelling.values())) < table.shape[1]:
        twice = Counter(map(spelling.get, table)).most_common(1)[0][0]
        raise InputError(f"The data has more than one column named {twice!r}.")

    def spelled(text: str) -> list[str]:
        if text in spelling.values():
            return [text]
        if "," in text and text not in table:
            return [name for part in text.split(",") if part.strip() for name in spelled(part.strip())]
        return [spelling[column(table, text)]]

    names = [[name for text in listed(option) for name in spelled(str(text))] for option in options]
    return source.onto(renamed(table, source, spelling)), names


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


def _runs(groups: np.ndarray, times: np.ndarray) -> np.ndarray:
    """A number for each row's record. One is cut where time starts again, unless its rows are simply out of order."""
    steps = pd.Series(times).groupby(groups).ffill().groupby(groups).diff()
    restarts = (steps < 0).groupby(groups)
    ordered = restarts.transform("size") >= LEAST_IN_RECORD * (restarts.transform("sum") + 1)
    return groups * len(times) + (restarts.cumsum() * ordered).to_numpy()


def _enough(record: np.ndarray, axes: int) -> bool:
    distinct = min(len(pd.unique(column)) for column in record.T[:axes])
    readings = np.isfinite(record).sum(0).min()
    if axes == 1:
        return bool(min(distinct, readings) >= LEAST_IN_RECORD)
    return distinct >= LEAST_PER_AXIS and readings >= LEAST_PER_AXIS**axes
