"""Where to measure next, in the user's terms."""

import itertools

import numpy as np
import pandas as pd

from saltus.equations.errors import InputError
from saltus.files import names
from saltus.inference.next_readings import choose
from saltus.jumps.rebuilding import Rebuilder
from saltus.jumps.result import JumpFit
from saltus.reading import Data, Source, read_table
from saltus.runtime import running

GRID = 1600  # default candidates
RECORD = 32  # readings along a coordinate that stand for a sensor's whole record
MOST_NUMBERS = 2e8  # readings at the candidates, times the weights of the fields: 1.6 GB


def suggestions(fit: JumpFit, n: int, candidates: Data | None, along: str | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table of `JumpFit.suggest`, and the candidates with the worth of each."""
    if not isinstance(n, int | np.integer) or not 1 <= n <= 10_000:
        raise InputError(f"Ask for a whole number of suggestions from 1 to 10,000, not {n!r}.")
    if along is not None and along not in fit.coords:
        raise InputError(f"A sensor cannot record along {along!r}. The coordinates are: {', '.join(fit.coords)}.")
    axes = dict(zip(fit.coords, fit.axes))
    if candidates is None:
        coords = [name for name in axes if name != along]
        line = np.linspace(0, 1, min(round(GRID ** (1 / len(coords or [0])) / (1 + bool(along))), 100) + 1)
        table = pd.DataFrame(itertools.product(*(axes[name].real(line) for name in coords)), columns=coords)
    else:
        table = read_table(candidates, like=fit.source)
        coords = [name for name in axes if name != along and names.find(table, Source.of(table), name, axes)]
    if not coords:
        raise InputError(f"The candidates need a column for at least one of {', '.join(fit.coords)}.")
    real, known, unit = fit.located(table, coords)
    recorded = [name for name in axes if name not in coords]
    record = list(itertools.product((np.arange(RECORD) + 0.5) / RECORD, repeat=len(recorded)))
    points = np.empty((len(unit), len(record), len(axes)))
    points[..., list(map(fit.coords.index, coords))] = unit[:, None]
    points[..., list(map(fit.coords.index, recorded))] = record

    rebuilder = Rebuilder(fit)
    with running(0, progress=False):
        exact = rebuilder.fit(rebuilder.typical[0]).optimised(tolerance=1, steps=3)
        most = int(MOST_NUMBERS / (exact.form.size + n * len(record)) / len(record) / len(exact.study.readings))
        if not 0 < len(points) <= most:
            raise InputError(f"There are {len(points):,} candidates, and this fit can weigh from 1 to {most:,}.")
        # A new sensor reads as often as the present ones do. Scattered readings have none, so it reads each point once.
        repeats = max(len(fit.data) / len(fit.data.drop_duplicates(coords)) / len(record), 1) if recorded else 1
        choice = choose(exact, points, n, repeats)
    chosen = fit.framed(real[known][choice.sites], coords).assign(width=choice.widths)
    return chosen, pd.DataFrame(real[known], columns=coords).assign(worth=choice.worth)
