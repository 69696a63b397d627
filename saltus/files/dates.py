"""Dates, times of day and durations."""

import functools
import re
import warnings

import numpy as np
import pandas as pd

from saltus.equations.errors import InputError
from saltus.files.source import Source

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}

_DATE = re.compile(r"(\d{4}|\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d?)(?:(?:T|,? +)(\d\d?[:.]?\d\d.*))?")
_PACKED = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(T?[0-2]\d([0-5]\d){0,2})?")
_MONTH = re.compile(r"\d{4}-(0\d|1[0-2])")
_NAMED = re.compile(
    r"(?=.*\b\d{4}\b|\d\d?-[a-z]{3}-\d\d\b)"
    r"([a-z]{3,9},? )?(\d\d?\.?[- ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
    r"[- ]\d[-+\d ,:.]*([ap]m|utc|z)?",
    re.IGNORECASE,
)
_ZONE = re.compile(r":\d\d[.\d]* ?(Z|UTC|[-+][\d:]+|)$")
_CLOCK = re.compile(r"(?:(\d+) days?,? )?(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?([AaPp][Mm])?")


def is_time(cell: str) -> bool:
    cell = cell.strip()
    return len(cell) < 60 and any(pattern.fullmatch(cell) for pattern in (_DATE, _CLOCK, _MONTH, _NAMED))


def is_packed(name: str, cells: list[str]) -> bool:
    """Whether these are dates such as 20240301, which as numbers would leap at the end of each month."""
    return bool(cells and re.search(r"^t\b|date|time|day", name, re.IGNORECASE)) and all(map(_PACKED.fullmatch, cells))


def as_times(cells: np.ndarray, order: str | None) -> pd.Index:
    """Dates or durations from text, with None for an empty cell. The error's text follows the column's name."""
    index, distinct = pd.factorize(cells)
    if _CLOCK.fullmatch(distinct[0]):
        times = pd.to_timedelta(np.round([_seconds(cell) * 1e6 for cell in distinct]), unit="us")
    else:
        times = _dates(list(distinct), order)
    return times.take(index, allow_fill=True, fill_value=pd.NaT)


def with_time_of_day(table: pd.DataFrame, source: Source) -> pd.DataFrame:
    """Join a column of days to the times of day beside it. Both columns then hold the whole date and time."""
    for place, (name, clock) in enumerate(list(table.items())):
        if clock.dtype.kind != "m" or not clock.max() <= pd.Timedelta(days=1):
            continue
        for beside in (other for other in (place - 1, place + 1) if 0 <= other < table.shape[1]):
            days, day_name = table.iloc[:, beside], table.columns[beside]
            if days.dtype.kind == "M" and (days.dropna() == days.dropna().dt.normalize()).all():
                table.isetitem(beside, days + clock)
                table.isetitem(place, days + clock)
                break
            if "--dates" in source.faults.get(day_name, ""):
                source.faults[name] = source.faults[day_name]
                break
        else:
            if source.file and (clock.dropna().diff() < -pd.Timedelta(hours=12)).any():
                source.faults[name] = f"Column {name!r} holds times of day that pass midnight. Add the date to them."
    return table


def _seconds(cell: str) -> float:
    if not (match := _CLOCK.fullmatch(cell)):
        raise InputError(f"holds {cell!r}, which is not a time such as 14:30:00.")
    days, hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in match.groups()[:4])
    if match[5]:
        hours = hours % 12 + 12 * (match[5].lower() == "pm")
    if days > 1e5 or hours > 1e6:
        raise InputError(f"holds {cell!r}, which is too long a time.")
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _dates(cells: list[str], order: str | None) -> pd.DatetimeIndex:
    matches = [_DATE.fullmatch(cell) for cell in cells]
    short = next((match for match in matches if match and len(match[1]) < 4), None)
    if order or short is None:
        orders = [order or "ymd"]
    elif short[2] == ".":
        orders = ["dmy"]  # no country writes the month first with points
    else:
        orders = ["dmy", "mdy"] if len(short[4]) == 4 else list(ORDERS)
    readings = {each: _parsed([_iso(cell, match, each) for cell, match in zip(cells, matches)]) for each in orders}
    whole = {each: dates for each, dates in readings.items() if not dates.hasnans}
    if not whole:
        best = max(readings.values(), key=lambda dates: dates.notna().sum())
        raise InputError(f"holds {cells[best.isna().argmax()]!r}, which is not a date like its others (see --dates).")
    first, *others = whole.values()
    for other in others:
        if (differ := first != other).any():
            ways = " or ".join(ORDERS[each] for each in whole)
            raise InputError(
                f"holds dates such as {cells[differ.argmax()]!r}, which could be {ways}. "
                f"Say which, with --dates {' or '.join(whole)} (dates= in saltus.read)."
            )
    return first


def _iso(cell: str, match: re.Match[str] | None, order: str) -> str | None:
    if not match and _PACKED.fullmatch(cell):
        return f"{cell[:8]}T{cell[8:].lstrip('T'):0<6}"
    if not match:
        return cell if _MONTH.fullmatch(cell) or _NAMED.fullmatch(cell) else None
    day, clock = _day(match.group(1, 3, 4), order), match[5]
    if not (day and clock):
        return day
    return f"{day} {clock.replace('.', ':', 2) if '.' in clock[:3] else clock}".replace(",", ".")


@functools.lru_cache(maxsize=4096)
def _day(written: tuple[str, ...], order: str) -> str | None:
    parts = dict(zip("ymd" if len(written[0]) == 4 else order, written))
    year, month, day = (int(parts[letter]) for letter in "ymd")
    if len(parts["y"]) < 4:
        year += 2000 if year < 69 else 1900
    return f"{year:04}-{month:02}-{day:02}" if 0 < month <= 12 and 0 < day <= 31 else None


def _parsed(cells: list[str | None]) -> pd.DatetimeIndex:
    """With NaT for what is no date. Dates with several offsets from UTC, as across a change of clocks, go to UTC."""
    zones = {zone[1] for cell in cells if cell and (zone := _ZONE.search(cell))}
    if "" in zones and len(zones) > 1:
        raise InputError("holds some times with an offset from UTC and some without.")
    options = {"errors": "coerce", "utc": len(zones) > 1}
    dates = pd.to_datetime(cells, format="ISO8601", **options)
    if dates.isna().sum() > cells.count(None):
        try:
            with warnings.catch_warnings(action="error"):  # a zone's name would be dropped with a warning
                dates = pd.to_datetime(cells, format="mixed", **options)
        except ValueError, Warning:
            raise InputError("holds times whose zone is unclear. Write it as an offset, such as +01:00.") from None
    return dates
