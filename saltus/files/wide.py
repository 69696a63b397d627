"""A wide table, with a column for each sensor, as a row for each reading."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd

from saltus.equations.errors import InputError
from saltus.files.names import listing, split_unit, time_column
from saltus.files.source import Source

# A hyphen after a letter or a digit, as in T-10cm, is not a minus sign.
_PLACE = re.compile(r"((?:(?<![^\W_])[-+])?(?:\d+(?:[.,]\d+)?|(?<![^\W_])\.\d+)(?:[eE][-+]?\d+)?)")
_LENGTH = re.compile(r"[\s_]*([mckµμn]?m|ft|in)(?![^\W_])")


def sensors_in(table: pd.DataFrame, source: Source, wide: str) -> tuple[str, dict[str, dict[str, float]]]:
    """The coordinate's name, and for each field the place of each of its columns. `wide` is "x" or "T(x)"."""
    if not (match := re.fullmatch(r"\s*(?:(\w+)\s*\(\s*(\w+)\s*\)|(\w+))\s*", wide)):
        raise InputError(
            f"--wide takes the sensors' coordinate, such as x, or their field too, as in T(x); not {wide!r}."
        )
    named, coord = match[1], match[2] or match[3]
    if coord in table:
        raise InputError(f"The table is not wide: it has a column {coord!r} already.")
    if table.columns.has_duplicates:
        raise InputError(f"The data has more than one column named {table.columns[table.columns.duplicated()][0]!r}.")
    groups, time = defaultdict[str, dict[str, list[str]]](dict), time_column(table, source)
    for header in table.columns:
        if header != time and len(parts := _PLACE.split(header.replace("\N{MINUS SIGN}", "-"))) > 1:
            stem = re.sub(rf"(^|[\W_]){coord}$", "", parts[0].strip(" _-=@([:"), flags=re.IGNORECASE)
            groups[stem.strip(" _-=@([:")][header] = parts
    sensors = {stem: headers for stem, headers in groups.items() if len(headers) > 1}
    if not sensors or (named and len(sensors) > 1):
        raise InputError(
            f"--wide needs {'one set of ' * bool(sensors)}headers that hold each sensor's {coord}, such as 0.1 or "
            f"'T 10 cm'. Give a sensor's place with --column 0.1=HEADER. The columns are: {listing(table.columns)}."
        )
    fields = {named or stem or "u": _places(headers, coord, source) for stem, headers in sensors.items()}
    for field, places in fields.items():
        if field in table and field not in places:
            raise InputError(f"The table has a column {field!r} already. Name the sensors' field, as in v({coord}).")
        # A length in brackets may be the unit of the places or of the readings.
        unit, *others = {source.units.pop(header, None) or split_unit(header)[1] for header in places}
        if unit and not others and not _LENGTH.fullmatch(unit):
            source.units[field] = unit
        source.notes.append(f"The sensors are at {coord} = {listing(f'{place:g}' for place in places.values())}.")
    source.unnamed = next(iter(fields)) if len(fields) == 1 and not named else None
    return coord, fields


def lengthened(table: pd.DataFrame, coord: str, fields: dict[str, dict[str, float]]) -> pd.DataFrame:
    """One row for each row and place. The columns that are not sensors are repeated."""
    places = sorted({place for own in fields.values() for place in own.values()})
    others = table.drop(columns=[header for own in fields.values() for header in own])
    long = others.iloc[np.repeat(np.arange(len(table)), len(places))].reset_index(drop=True)
    long[coord] = np.tile(places, len(table))
    for field, own in fields.items():
        long[field] = table[list(own)].rename(columns=own).reindex(columns=places).to_numpy(float).ravel()
    return long


def _places(headers: dict[str, list[str]], coord: str, source: Source) -> dict[str, float]:
    """`headers` holds each header cut into text and numbers, in turn."""
    cut, cure = list(headers.values()), "Give each sensor's place, as in --column 0.1=HEADER."
    varying = [index for index in range(1, min(map(len, cut)), 2) if len({parts[index] for parts in cut}) > 1]
    if len(varying) > 1:
        varying = [index for index in varying if all(_LENGTH.match(parts[index + 1]) for parts in cut)]
    if len(varying) != 1:
        raise InputError(f"Cannot tell which number is {coord} in the headers {listing(headers)}. {cure}")
    index = varying[0]
    places = [float(parts[index].replace(",", ".")) for parts in cut]
    units = {found[1] if (found := _LENGTH.match(parts[index + 1])) else "" for parts in cut}
    if len((units | {source.units.get(coord, "")}) - {""}) > 1:
        raise InputError(f"The headers {listing(headers)} give {coord} in different units. {cure}")
    if len(set(places)) < len(places):
        raise InputError(f"Two of the headers {listing(headers)} give the same {coord}. {cure}")
    unit, label = max(units), cut[0][index - 1].strip(" _-#").lower()
    counted = all(parts[index].isdigit() for parts in cut) and max(places) - min(places) < len(places)
    if counted and min(places) <= 1 and not unit and label and not label.rstrip(" =").endswith(coord.lower()):
        raise InputError(f"The headers {listing(headers)} seem to number the sensors, not to give {coord}. {cure}")
    if unit:
        source.units[coord] = unit
    return dict(zip(headers, places))
