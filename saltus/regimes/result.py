"""The result of `find_regimes`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from saltus.result import Result, estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The most change points that the headline lists.
LISTED = 12


class RegimeFit(Result):
    """The regimes of a series. All but `k_probabilities` and the trace of K is given `k` regimes, in ascending level.

    The tree's groups are "posterior", "counts" (the trace of K), "states", "observed_data" and "log_likelihood".
    """

    @property
    def k(self) -> int:
        """The most probable number of regimes, or the one asked for."""
        return self.to_dict()["k"]

    @property
    def k_probabilities(self) -> dict[int, float]:
        return {int(k): share for k, share in self.to_dict()["k_probabilities"].items()}

    @property
    def changes(self) -> list[int]:
        """The first row, from 0, of each new segment. A mixture's rows have no order, so it has none."""
        return self.to_dict()["changes"]

    @property
    def posterior(self) -> xr.Dataset:
        """Draws of level, spread, weight, transition and the model's other sites."""
        return self.tree["posterior"].to_dataset()

    @property
    def states(self) -> np.ndarray:
        """The most probable regime of each row."""
        return self.tree["states"]["state"].to_numpy()

    @property
    def state_probabilities(self) -> np.ndarray:
        """The chance of each regime at each row, shape (rows, k)."""
        return self.tree["states"]["probability"].to_numpy()

    def counts_to_arviz(self) -> xr.DataTree:
        """The trace of K, for ArviZ. It is apart from `to_arviz`, whose draws all have the same K."""
        return self.to_arviz({"posterior": self.tree["counts"].to_dataset()})

    def headline(self) -> str:
        shares = self.k_probabilities
        rivals = [k for k in sorted(shares, key=lambda k: -shares[k]) if k != self.k and shares[k] >= 0.05][:4]
        more = " or more" * (self.k == self.settings["max_k"])
        count = f"{self.k} regime{'s' * (self.k > 1)}{more}, with probability {shares.get(self.k, 0):.2f}"
        count += f" ({', '.join(f'{k}: {shares[k]:.2f}' for k in sorted(rivals))})." if rivals else "."
        if not (changes := self.changes):
            return count

        def listed(places: list[Any]) -> str:
            return ", ".join(map(str, places[:LISTED])) + ", ..." * (len(places) > LISTED)

        plural, summary = "s" * (len(changes) > 1), self.to_dict()
        lines = [count, f"{len(changes)} change{plural}, at row{plural} {listed(changes)} (from 0)."]
        if times := summary.get("change_dates") or [f"{time:.10g}" for time in summary.get("change_times", ())]:
            lines.append(f"That is at {self.settings['clock']} = {listed(times)}.")
        return "\n".join(lines)

    def table(self) -> pd.DataFrame:
        posterior, rows = self.posterior, {}
        columns = posterior["column"].to_numpy()
        if "transition" in posterior and self.k > 1:
            stay = np.diagonal(posterior["transition"].to_numpy(), axis1=2, axis2=3)
            posterior["chance of staying"] = (("chain", "draw", "regime"), stay)
        for name in ("level", "spread", "weight", "chance of staying", "memory", "outliers"):
            if name not in posterior or (name == "weight" and self.k == 1):
                continue
            draws = posterior[name]
            for index in np.ndindex(draws.shape[2:]):
                place = dict(zip(draws.dims[2:], index))
                label = [name, *(str(i) for axis, i in place.items() if axis != "column")]
                label += [f"of {columns[place['column']]}"] if "column" in place and len(columns) > 1 else []
                rows[" ".join(label)] = estimate(draws.isel(place).to_numpy())
        return pd.DataFrame(rows).T

    def plot(self) -> Figure:
        """The series coloured by regime, p(K), the trace of K by chain, and the traces of the levels."""
        from saltus.regimes.plots import overview

        return overview(self)
