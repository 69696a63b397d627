"""Checking what a survey is given, before any of it is used."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from saltus.equations.errors import InputError
from saltus.inference.gp_posterior import Kernel, Readings
from saltus.inference.level_sets import Goal
from saltus.models.gaussian_process import SHAPES
from saltus.reading import Data, Source, about, column, numbers, read_table, tidy

MOST_CANDIDATES, MOST_AXES, MOST_READINGS, MOST_THRESHOLDS = 1_000_000, 50, 10_000, 100
# A survey holds one number for each pair of a candidate and a reading: 4 GB at this limit, twice that in a refit.
MOST_PAIRS = 500_000_000
# Squares and their products must stay within floating point.
LARGEST = 1e60
EXTREMES = {None: (), "maximum": ("maximum",), "minimum": ("minimum",), "extremes": ("minimum", "maximum")}


def is_table(data: Any) -> bool:
    return isinstance(data, str | PathLike | pd.DataFrame | xr.Dataset | xr.DataArray | Mapping)


def finite(values: Any, what: str) -> np.ndarray:
    """A new float array of `values`."""
    try:
        if np.asarray(values).dtype.kind in "cmM":
            raise TypeError
        array = np.array(values, dtype=float)
    except TypeError, ValueError:
        raise InputError(f"The {what} must be real numbers, in rows of equal length.") from None
    if not (usable := np.abs(array) < LARGEST).all():
        row = f" in row {np.argwhere(~usable)[0, 0] + 1}" if array.ndim else ""
        raise InputError(f"The {what} must be finite and under {LARGEST:g} in size: found {array[~usable][0]}{row}.")
    return array


def amounts(values: Any, what: str, count: int, *, zero: bool) -> np.ndarray:
    """One amount for each of `count` things, from one for all or one for each. `zero` says whether 0 is allowed."""
    array = finite(values, what).ravel()
    if len(array) not in (1, count):
        raise InputError(f"The {what} must be one number{f' or {count}' * (count > 1)}, not {len(array)} numbers.")
    if array.min() < 0 or (array.min() == 0 and not zero):
        raise InputError(f"The {what} must be {'zero or more' if zero else 'above zero'}, not {array.min():g}.")
    return np.broadcast_to(array, count).copy()


def amount(value: Any, what: str) -> float:
    return float(amounts(value, what, 1, zero=True)[0])


def whole(value: Any, what: str, least: int) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"The {what} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def read_candidates(
    data: Data | ArrayLike, coords: Sequence[str] | None, columns: Sequence[Any]
) -> tuple[np.ndarray, list[str], list[Any], Source]:
    """The sites (n, d), the names of their axes, `columns` with each name replaced by its numbers, and their source."""
    named, source = [own for own in columns if isinstance(own, str)], Source()
    coords = [coords] if isinstance(coords, str) else coords
    if is_table(data):
        table = read_table(data)  # type: ignore[arg-type]
        grid = data.dims if isinstance(data, xr.DataArray | xr.Dataset) else table.columns
        others = ["value", *(column(table, name) for name in named)]
        coords = [column(table, name) for name in coords or ()] or [str(name) for name in grid if name not in others]
        if not coords:
            raise InputError("The candidates have no column of coordinates.")
        data, source = numbers(table, coords), Source.of(about(table[coords]))
        columns = [numbers(table, [own]) if isinstance(own, str) else own for own in columns]
    elif named:
        raise InputError(f"{named[0]!r} names a column, but the candidates are not a table.")
    sites = finite(data, "candidates")
    sites = sites[:, None] if sites.ndim == 1 else sites
    if sites.ndim != 2 or not sites.size:
        raise InputError(f"The candidates must have one row for each site, not the shape {sites.shape}.")
    count, axes = sites.shape
    if count > MOST_CANDIDATES or axes > MOST_AXES:
        limits = f"{MOST_CANDIDATES:,} candidates on {MOST_AXES} axes"
        raise InputError(f"A survey takes up to {limits}, not {count:,} on {axes:,}. Use a coarser grid.")
    names = list(map(str, coords or ("xyz"[:axes] if axes <= 3 else [f"x{axis + 1}" for axis in range(axes)])))
    if len(set(names)) != axes or len(names) != axes:
        raise InputError(f"The candidates need {axes} different names for their axes, not {names}.")
    return sites, names, list(columns), source


def read_goal(thresholds: ArrayLike, shares: ArrayLike, find: str | None, tolerance: float | None) -> Goal:
    if not isinstance(find, str | None) or find not in EXTREMES:
        raise InputError(f"A survey can find the 'maximum', the 'minimum' or both 'extremes', not {find!r}.")
    fixed, moving = np.sort(finite(thresholds, "thresholds").ravel()), np.sort(finite(shares, "shares").ravel())
    if not (fixed.size or moving.size or find):
        raise InputError("Give thresholds, shares of the maximum, or an extreme to find.")
    if fixed.size + moving.size > MOST_THRESHOLDS:
        raise InputError(f"A survey takes up to {MOST_THRESHOLDS} thresholds, not {fixed.size + moving.size:,}.")
    if not (np.diff(fixed).all() and np.diff(moving).all()):
        raise InputError("The same threshold is given twice.")
    if ((moving <= 0) | (moving >= 1)).any():
        raise InputError(f"A share of the maximum must lie between 0 and 1, not {moving.tolist()}.")
    allowed = 0.0 if tolerance is None else amount(tolerance, "tolerance")
    return Goal(tuple(fixed.tolist()), tuple(moving.tolist()), EXTREMES[find], allowed)


def read_kernel(kernel: Kernel, axes: int) -> Kernel:
    if not isinstance(kernel, Kernel):
        raise InputError(f"The kernel must be a saltus.Kernel, such as Kernel(length=0.15), not {kernel!r}.")
    if kernel.shape not in SHAPES:
        raise InputError(f"The kernel's shape must be one of {', '.join(SHAPES)}, not {kernel.shape!r}.")
    return replace(
        kernel,
        length=tuple(amounts(kernel.length, "kernel's length", axes, zero=False).tolist()),
        amplitude=amounts(kernel.amplitude, "kernel's amplitude", 1, zero=False).item(),
        mean=float(finite(kernel.mean, "kernel's mean").mean()),
        mean_sd=amount(kernel.mean_sd, "kernel's mean_sd"),
        grain=amount(kernel.grain, "kernel's grain"),
        effect=amount(kernel.effect, "kernel's effect"),
        effect_length=tuple(amounts(kernel.effect_length, "kernel's effect_length", axes, zero=False).tolist()),
    )


def read_points(points: Data | ArrayLike, names: Sequence[str], source: Source) -> np.ndarray:
    """Points as (n, d). A flat list is one point, or on a single axis one point for each entry."""
    array = finite(numbers(_like(points, source), names) if is_table(points) else points, "points")
    if array.ndim < 2 and (len(names) == 1 or array.size in (0, len(names))):
        array = array.reshape(-1, len(names))
    if array.ndim != 2 or array.shape[1] != len(names):
        raise InputError(f"The points must have the shape (n, {len(names)}), not {array.shape}.")
    return array


def _like(table: Any, source: Source) -> pd.DataFrame:
    return read_table(table, like=source)


def read_readings(
    points: Any, values: Any, noise: Any, names: Sequence[str], source: Source
) -> tuple[Readings, Source]:
    """Readings from arrays, or from a table in which `values` and `noise` may name columns; and `source` with them."""
    if is_table(points):
        points = _like(points, source)
        if isinstance(values, str) and not np.ndim(noise):
            points = tidy(points, [*names, values], [noise] if isinstance(noise, str) else [], sort=False)
        source = _joined(source, Source.of(points), values)
        values, noise = (numbers(points, [part]) if isinstance(part, str) else part for part in (values, noise))
        points = numbers(points, names)
    elif isinstance(values, str):
        raise InputError("Give a value for each point, or a table with a column of values.")
    points, values = read_points(points, names, source), finite(values, "values").ravel()
    if len(values) != len(points):
        raise InputError(f"There are {len(points)} points but {len(values)} values.")
    stated = np.full(len(values), np.nan) if noise is None else amounts(noise, "noise", len(values), zero=True)
    return Readings(points, values, stated), source


def _joined(old: Source, new: Source, value: Any) -> Source:
    """The record of all that a survey has read. It names the latest file, and counts the rows left out of any."""
    units = old.units | ({"value": new.units[value]} if isinstance(value, str) and value in new.units else {})
    if units.get("value") != old.units.get("value", units.get("value")):
        raise InputError(f"The values are in {units['value']}, where the earlier ones were in {old.units['value']}.")
    dropped, notes = dict(Counter(old.dropped) + Counter(new.dropped)), list(dict.fromkeys(old.notes + new.notes))
    return replace(old, file=new.file, sha256=new.sha256, rows=new.rows, units=units, dropped=dropped, notes=notes)


def check_room(candidates: int, readings: int) -> None:
    if readings > (most := min(MOST_READINGS, MOST_PAIRS // candidates)):
        raise InputError(f"A survey of {candidates:,} candidates takes up to {most:,} readings, not {readings:,}.")


def check_exact(old: Readings, new: Readings) -> None:
    """Refuse two exact readings of one site that differ."""
    points, values, noise = (np.concatenate(pair) for pair in zip(old, new))
    for point, value, _ in zip(*new.take(new.noise == 0)):
        if (clash := (noise == 0) & (values != value) & (points == point).all(axis=1)).any():
            raise InputError(
                f"The site {point.tolist()} reads both {value} and {values[clash][0]}, so the noise cannot be 0. "
                "Give the noise, or leave it out to have it learned."
            )
