"""The result of `find_jumps`."""

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from saltus.equations.errors import InputError
from saltus.equations.splines import Axis, Basis, Spline, design
from saltus.equations.weak import Mesh
from saltus.inference.condensing import MOST
from saltus.jumps import curves, maps
from saltus.reading import Data, numbers, read_table
from saltus.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MARGIN = 0.02  # of a coordinate's range: random readings stop about this far short of the true edge
CHUNK = 4096  # points at a time, each with hundreds of draws


class JumpFit(Result):
    """Coefficients, fields and noise, as posterior draws. Each stage leaves a group in `tree`.

    `pinn` holds the network's loss and coefficients, `plateaus` the mixture's draws, and `posterior` the final ones.
    """

    model: Callable[..., None] | None = None
    """The model with its priors. It is code, so it is not saved."""

    @property
    def coords(self) -> list[str]:
        return self.settings["coords"]

    @functools.cached_property
    def axes(self) -> Mesh:
        return tuple(basis.axis for basis in self.spline(next(iter(self.tree["fields"].children))).bases)

    def group(self, path: str) -> xr.Dataset:
        """A group of `tree`, such as "pinn/c"."""
        return self.tree[path].to_dataset()

    @property
    def data(self) -> pd.DataFrame:
        """The columns and rows that were used."""
        stored = self.group("data")
        return self.source.onto(pd.DataFrame(stored["value"].values, columns=stored["column"].values.tolist()))

    def readings(self, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A measured field's points in unit coordinates, its values, and which of them are spikes."""
        rows = self.data.dropna(subset=name)
        unit = np.stack([axis.unit(rows[coord].to_numpy()) for axis, coord in zip(self.axes, self.coords)], axis=1)
        return unit, rows[name].to_numpy(), self.group(f"spikes/{name}")["spike"].values

    def headline(self) -> str:
        lines = []
        for name, entry in self.to_dict()["coefficients"].items():
            coords, k = self.settings["unknowns"][name], entry["k"]
            if not coords:
                lines.append(f"{name} is one constant.")
                continue
            found = _counted(k, "level")
            if self.settings["refine"]:  # stage 2's p(K) is about the network's curve, and counts ripples too
                found += f" (probability {entry['k_probabilities'].get(str(k), 0):.2f})"
            if "jumps" in entry:
                found += f" and {_counted(len(entry['jumps']), 'jump')}"
                if entry["jumps"]:
                    found += f", in the order {', '.join(str(level + 1) for level in entry['sequence'])}"
            elif entry["regions"]:
                found += f" in {_counted(len(entry['regions']), 'region')}"
            smooth = "" if entry["stepwise"] else " It also varies smoothly, so each level is a mean."
            lines.append(f"{name}({','.join(coords)}) has {found}.{smooth}")
        return "\n".join(lines)

    def table(self) -> pd.DataFrame:
        summary, rows = self.to_dict(), dict[str, Any]()
        for name, entry in summary["coefficients"].items():
            coords = self.settings["unknowns"][name]
            rows |= {f"{name} level {n}" if coords else name: each for n, each in enumerate(entry["levels"], 1)}
            rows |= {f"{name} jump {n} at {coords[0]}": each for n, each in enumerate(entry.get("jumps", ()), 1)}
            for n, region in enumerate(entry.get("regions", ()), 1):
                rows[f"{name} area {n}, of level {region['level'] + 1}"] = region["area"]
        rows |= summary.get("ratios", {})
        rows |= {f"{name} noise": each for name, each in summary["noise"].items()}
        return pd.DataFrame.from_dict(rows, orient="index")

    def plot(self) -> Figure:
        """The readings, the fit and its residuals; then each coefficient with its band, p(K) and the trace of K."""
        from saltus.jumps.plots import overview

        return overview(self)

    def predict(self, points: Data, names: Iterable[str] = ()) -> pd.DataFrame:
        """The fields and the coefficients, or those in `names`, at `points`, which has a column for each coordinate.

        Each gets a column of its own name, the best estimate, and columns such as `u_low` and `u_high` for a 95%
        interval. The interval of a field is for its true value, without noise. A row with an empty coordinate gets NaN.
        """
        real, known, unit = self.located(points, self.coords)
        table = self.framed(real, self.coords)
        for name in names or (*self.tree["fields"].children, *self.tree["coefficients"].children):
            parts = [self.band(name, unit[start : start + CHUNK]) for start in range(0, len(unit), CHUNK)]
            for suffix, column in zip(("", "_low", "_high"), np.hstack(parts or [np.zeros((3, 0))])):
                table[name + suffix] = pd.Series(column, np.flatnonzero(known))
        return table

    def suggest(self, n: int, candidates: Data | None = None, *, along: str | None = None) -> pd.DataFrame:
        """The `n` readings, or places for sensors, that most narrow the levels and the jumps or outlines.

        Parameters
        ----------
        candidates
            Where a reading can be taken; by default, a grid. If a coordinate such as t has no column, each row is
            the place of a sensor that records along it. A row may be suggested more than once.
        along
            With no candidates, asks for places of sensors that record along this coordinate.

        Returns
        -------
        The points in order, with the "width" that the intervals should have by then, as a share of today's.
        """
        from saltus.jumps.suggesting import suggestions

        return suggestions(self, n, candidates, along)[0]

    def plot_suggestions(self, n: int, candidates: Data | None = None, *, along: str | None = None) -> Figure:
        """What one more reading or sensor is worth at each candidate, and the `n` that `suggest` gives."""
        from saltus.jumps.plots import worth
        from saltus.jumps.suggesting import suggestions

        return worth(self, *suggestions(self, n, candidates, along))

    def check(self, runs: int = 20, *, seed: int = 0, progress: bool = True) -> pd.DataFrame:
        """Simulate readings from this fit at the same points, refit, and count how often the truth is recovered.

        Each row has the `share` of `runs` in which the structure was found, or in which a 95% interval held the truth
        given the right structure. `error` is the root mean square of error over sd, which should be near 1.
        """
        from saltus.jumps.checking import check

        return check(self, runs, seed, progress)

    def regimes(self, points: Data, name: str) -> pd.DataFrame:
        """The probability that the coefficient `name` is nearest to each of its levels, at each of `points`."""
        real, known, unit = self.located(points, self.coords)
        shares = pd.DataFrame(self.shares(name, unit).T, np.flatnonzero(known)).rename(
            columns=lambda n: f"level {n + 1}"
        )
        return self.framed(real, self.coords).join(shares)

    def interfaces(self, name: str) -> pd.DataFrame:
        """The outlines of a coefficient of two coordinates, one row to a node, with its sd across the outline.

        The sd has a part along each coordinate, such as `x_sd`. An outline runs on past any edge that it touches.
        """
        group = self.group(f"coefficients/{name}")
        if "region" not in group.dims:
            raise InputError(f"{name} does not vary along two coordinates; its jumps are in the table.")
        table = pd.DataFrame({"region": group["border"].values + 1})
        for axis, nodes in zip(group.attrs["axes"], group["nodes"].values.T):
            real = self.axes[axis].real(nodes)
            table[self.coords[axis]], table[f"{self.coords[axis]}_sd"] = real.mean(1), real.std(1)
        return table

    def shares(self, name: str, unit: np.ndarray) -> np.ndarray:
        """As `regimes`, at points in unit coordinates: shape (levels, points)."""
        levels = np.array([level["mean"] for level in self.to_dict()["coefficients"][name]["levels"]])
        nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, self._coefficient(name, unit))
        return np.array([np.mean(nearest == number, axis=0) for number in range(len(levels))])

    def band(self, name: str, unit: np.ndarray) -> np.ndarray:
        """The estimate and its 95% interval at points in unit coordinates, shape (3, points)."""
        if name in self.tree["coefficients"].children:
            return np.quantile(self._coefficient(name, unit), [0.5, 0.025, 0.975], axis=0, method="inverted_cdf")
        best, draws = self._field(name, unit)
        return np.vstack([best, np.quantile(draws, [0.025, 0.975], axis=0) if len(draws) else [best * np.nan] * 2])

    def spline(self, name: str) -> Spline:
        """The best fit of a field, as a function of unit coordinates."""
        group, bases = self.group(f"fields/{name}"), []
        for each in json.loads(group.attrs["bases"]):
            axis = {key: tuple(value) if isinstance(value, list) else value for key, value in each["axis"].items()}
            bases.append(Basis(Axis(**axis), each["degree"], each["repeat"]))  # type: ignore[arg-type]
        return Spline(tuple(bases), group["best"].values.reshape([basis.size for basis in bases]))

    def to_arviz(self, groups: dict[str, xr.Dataset] | None = None) -> xr.DataTree:
        """The draws, with each reading's log likelihood (spikes aside) at the draws whose fields were kept.

        That is left out for a field with over 60,000 readings, where it would take gigabytes.
        """
        if groups is not None:
            return super().to_arviz(groups)
        groups = {name: self.group(name) for name in ("posterior", "sample_stats") if name in self.tree}
        observed, likelihood, posterior = xr.Dataset(), xr.Dataset(), groups["posterior"]
        for name in self.tree["spikes"].children:
            points, values, spikes = self.readings(name)
            observed[name] = f"{name}_reading", values[~spikes]
            if len(values) <= MOST and len(draws := self._field(name, points[~spikes])[1]):
                noise = posterior[f"{name}_noise"].thin(draw=posterior[f"{name}_noise"].size // len(draws))
                errors = (
                    xr.DataArray(draws.reshape(*noise.shape, -1), dims=(*noise.dims, f"{name}_reading"))
                    - observed[name]
                )
                likelihood[name] = -0.5 * (errors / noise) ** 2 - np.log(noise * np.sqrt(2 * np.pi))
        return super().to_arviz(
            groups | {"observed_data": observed} | ({"log_likelihood": likelihood} if likelihood else {})
        )

    def framed(self, real: np.ndarray, coords: Sequence[str]) -> pd.DataFrame:
        """Points in the data's units as a table, with dates where the data had them."""
        return pd.DataFrame({name: self.source.dates(name, column) for name, column in zip(coords, real.T)})

    def located(self, points: Data, coords: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The points' coordinates, which rows have all of them, and those rows in unit coordinates."""
        real = numbers(read_table(points, like=self.source), coords)
        axes = [self.axes[self.coords.index(name)] for name in coords]
        known = np.isfinite(real).all(1)
        unit = np.stack([axis.unit(column) for axis, column in zip(axes, real[known].T)], axis=1)
        for name, axis, column in zip(coords, axes, unit.T):
            if np.any(np.abs(column - 0.5) > 0.5 + MARGIN):
                raise InputError(
                    f"The fit covers {name} from {axis.low:.6g} to {axis.high:.6g}, and a point lies outside."
                )
        return real, known, unit

    def _coefficient(self, name: str, unit: np.ndarray) -> np.ndarray:
        group = self.group(f"coefficients/{name}")
        return (maps if "region" in group.dims else curves).values(group, unit)

    def _field(self, name: str, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spline = self.spline(name)
        matrix = design(spline.bases, unit)
        best = matrix @ spline.weights.ravel()
        return best, best + (matrix @ self.group(f"fields/{name}")["departure"].values.T).T


def _counted(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'s' * (count != 1)}"
