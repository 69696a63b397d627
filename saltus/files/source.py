"""Where a table came from and how it was read. It travels in the table's `attrs`, and from there into results."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

SECONDS = {"ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0, "yr": 365.25 * 86400}
TIME_WORDS = {"ms": "milliseconds", "s": "seconds", "min": "minutes", "h": "hours", "d": "days", "yr": "years"}


@dataclass
class Source:
    """The record of a job's input. Each dict but `dropped` is by the name that a column has in the table.

    Attributes
    ----------
    file, sha256
        The file's name and checksum, if the data came from a file.
    rows, dropped
        How many rows there were, and how many were left out, by reason.
    headers, units
        Each header as it was written, where that is not the column's name; and the unit that it gave.
    time_unit, origins
        A column of dates counts in `time_unit` from its origin, an ISO 8601 date.
    notes
        What was taken for granted in reading, for the user to check.
    faults
        Why a column cannot be used. The error is raised only if a job asks for that column.
    unnamed
        The field of a wide table, until an equation names it.
    """

    file: str | None = None
    sha256: str | None = None
    rows: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    time_unit: str = "s"
    origins: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)
    unnamed: str | None = None

    @classmethod
    def of(cls, holder: Any) -> Source:
        """A copy of the record in the `attrs` of a table or a tree; an empty one if there is none."""
        return cls(**json.loads(holder.attrs.get("saltus_source", "{}")))

    def onto(self, holder: Any) -> Any:
        """Store the record in the `attrs` of a table or a tree, and return that."""
        holder.attrs = {**holder.attrs, "saltus_source": json.dumps(asdict(self))}
        return holder

    def drop(self, reason: str, count: int | np.integer) -> None:
        if count:
            self.dropped[reason] = self.dropped.get(reason, 0) + int(count)

    def rename(self, names: Mapping[str, str]) -> None:
        self.headers = {old: old for old in names} | self.headers
        self.headers, self.units, self.origins, self.faults = (
            {name: value for name, value in own.items() if name not in names and name not in names.values()}
            | {new: own[old] for old, new in names.items() if old in own}
            for own in (self.headers, self.units, self.origins, self.faults)
        )
        self.unnamed = None if self.unnamed in names else self.unnamed

    def dates(self, name: str, values: ArrayLike) -> Any:
        """Values of the coordinate `name` as dates, if it was read from dates; otherwise as they are."""
        if name not in self.origins:
            return values
        microseconds = np.round(np.asarray(values, dtype=float) * SECONDS[self.time_unit] * 1e6)
        return pd.Timestamp(self.origins[name]) + pd.to_timedelta(microseconds, unit="us")

    def dated(self, name: str, estimate: dict[str, Any]) -> dict[str, Any]:
        """An estimate of a place along `name`, with "date", "date_low" and "date_high" if that was read from dates."""
        if name not in self.origins:
            return estimate
        step = "s" if estimate["sd"] * SECONDS[self.time_unit] >= 10 else "us"
        keys = {"date": "mean", "date_low": "low", "date_high": "high"}
        return estimate | {new: str(self.dates(name, estimate[old]).round(step)) for new, old in keys.items()}

    def unit(self, name: str) -> str | None:
        if name in self.origins:
            return f"{TIME_WORDS[self.time_unit]} since {pd.Timestamp(self.origins[name])}"
        return self.units.get(name)

    def label(self, name: str) -> str:
        """A column's name with its unit, as plain text."""
        return f"{name} ({unit})" if (unit := self.unit(name)) else name

    def describe(self) -> list[str]:
        """What a reader of the result must know about the input, in sentences."""
        lines = list(self.notes)
        if labels := [self.label(name) for name in self.units | self.origins]:
            lines.append(f"Units: {', '.join(labels)}.")
        if self.dropped:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items())
            lines.append(f"Rows left out: {reasons}.")
        return lines
