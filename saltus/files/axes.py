"""Plot axes that say what the data's columns said: their units, and dates for a coordinate of dates."""

import datetime
from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axis import Axis

from saltus.files.source import SECONDS, Source


def mark_axis(axis: Axis, source: Source, name: str) -> None:
    """Label an axis whose data are the numbers of the column `name`."""
    if name not in source.origins:
        axis.set_label_text(source.label(name), parse_math=False)
        return
    origin = pd.Timestamp(source.origins[name])
    ticks = _Ticks(float(dates.date2num(origin.tz_localize(None))), SECONDS[source.time_unit] / 86400)
    axis.set_major_locator(ticks)
    axis.set_major_formatter(_Labels(ticks))
    axis.set_label_text(f"{name} ({origin.tzname()})" if origin.tz else name, parse_math=False)


class _Ticks(ticker.Locator):
    """Round dates, on an axis whose value v is matplotlib's day number `origin + v * days`."""

    def __init__(self, origin: float, days: float) -> None:
        self.origin, self.days = origin, days
        self.calendar = dates.AutoDateLocator(datetime.UTC, minticks=3, maxticks=7)

    def __call__(self) -> Any:
        assert self.axis
        ends = [self.origin + end * self.days for end in sorted(self.axis.get_view_interval())]
        return [(day - self.origin) / self.days for day in self.calendar.tick_values(*dates.num2date(ends))]


class _Labels(ticker.Formatter):
    def __init__(self, ticks: _Ticks) -> None:
        formats = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S.%f"]  # for years, months, days and so on
        offsets = ["", "%Y", "%Y", "%Y-%m-%d", "%Y-%m-%d", "%Y-%m-%d %H:%M"]
        self.ticks = ticks
        self.concise = dates.ConciseDateFormatter(ticks.calendar, datetime.UTC, formats, offset_formats=offsets)

    def __call__(self, value: float, pos: int | None = None) -> str:
        return f"{dates.num2date(self.ticks.origin + value * self.ticks.days):%Y-%m-%d %H:%M:%S}"

    def format_ticks(self, values: Sequence[float]) -> list[str]:
        return self.concise.format_ticks([self.ticks.origin + value * self.ticks.days for value in values])

    def get_offset(self) -> str:
        return self.concise.get_offset()
