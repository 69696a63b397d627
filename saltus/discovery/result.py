"""What `discover` returns."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from saltus.equations.errors import InputError
from saltus.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from saltus.discovery.network import Network
    from saltus.discovery.simulate import Simulation
    from saltus.jumps.result import JumpFit

# The width of a step in an equation's text, as a share of its axis: the finest that the solver resolves with ease.
TIME_STEP, SPACE_STEP = 1e-4, 4e-3
COLUMNS = ["mean", "sd", "low", "high"]


def equation_text(left: str, right: Mapping[str, float], digits: int = 4) -> str:
    """An equation as `saltus.solve` reads it."""
    parts = []
    for term, value in right.items():
        factor = term[1:] if term == "1" or term.startswith("1/") else f"*{term}"
        parts.append(f"{'-' if value < 0 else '+'} {abs(value):.{digits}g}{factor}")
    text = " ".join(parts) or "+ 0"
    return f"{left} = {'-' * (text[0] == '-')}{text[2:]}"


def _mean_text(equation: Mapping[str, Any], digits: int = 4) -> str:
    return equation_text(equation["left"], {term: own["mean"] for term, own in equation["right"].items()}, digits)


def segments(fit: JumpFit, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Draws of a coefficient's level in each segment, and of the places between them, one row to a draw."""
    posterior, sequence = fit.tree["posterior"], fit.to_dict()["coefficients"][name].get("sequence", [0])
    levels = np.concatenate(posterior[f"{name}_level"].to_numpy())[:, sequence]
    places = np.concatenate(posterior[f"{name}_jump"].to_numpy()) if sequence[1:] else levels[:, :0]
    return levels, np.where(np.isnan(places), np.nanmedian(places, 0), places) if places.size else places


class Discovery(Result):
    """The posterior over equations. Coefficients are in the data's units."""

    @property
    def equations(self) -> list[str]:
        """The most probable equation for each field that has one, as text for `saltus.solve`."""
        if self.jumps:
            return self._stepped(np.median)
        return [_mean_text(equation, 8) for equation in self.to_dict()["equations"]]

    @functools.cached_property
    def jumps(self) -> JumpFit | None:
        """With `switching`, the best equations as `find_jumps` fitted them."""
        if "jumps" not in self.tree:
            return None
        from saltus.jumps.result import JumpFit

        return JumpFit.from_tree(self.tree.children["jumps"].copy())

    def _stepped(self, pick: Callable[[np.ndarray], Any]) -> list[str]:
        """The switching equations, with each level and place as `pick` takes it from the draws."""
        assert self.jumps
        coord, texts = self.settings["switching"], self.jumps.settings["equation"]
        width = float(np.ptp(self.record()[0][coord].to_numpy()))
        width *= TIME_STEP if coord == self.settings["time"] else SPACE_STEP
        for name in self.jumps.settings["unknowns"]:
            levels, places = ([float(pick(own)) for own in part.T] for part in segments(self.jumps, name))
            steps = (
                f" + {rise / 2:.8g}*(1 + tanh(({coord} - {place:.12g})/{width:.3g}))"
                for rise, place in zip(np.diff(levels), places)
            )
            value = f"({levels[0]:.8g}{''.join(steps)})".replace("+ -", "- ").replace("- -", "+ ")
            texts = [re.sub(rf"\b{name}\b", value, text) for text in texts]
        return texts

    def sample(self, count: int = 30, *, seed: int = 0) -> list[list[str]]:
        """Systems of equations, as texts: from the network, or with `switching` from the posterior of the jumps."""
        systems = self.network.sample(count, seed=seed)
        if not self.jumps:
            return systems
        if not all(entry["stepwise"] for entry in self.to_dict()["coefficients"].values()):
            raise InputError("A coefficient drifts, which the text of an equation cannot show. See jumps.predict.")
        shares = np.random.default_rng(seed).random(count)
        return [self._stepped(lambda draws, share=share: draws[int(share * len(draws))]) for share in shares]  # type: ignore[misc]

    @property
    def rivals(self) -> pd.DataFrame:
        """The probable equations for each field, best first."""
        summary = self.to_dict()
        rows = [(own["field"], _mean_text(own), own["probability"]) for own in summary["equations"] + summary["rivals"]]
        table = pd.DataFrame(rows, columns=["field", "equation", "probability"])
        return table.sort_values("field", kind="stable", ignore_index=True)

    @property
    def inclusion(self) -> pd.Series:
        """The probability of each term that was ever drawn, by left side."""
        rows = [(left, *item) for left, terms in self.to_dict()["inclusion"].items() for item in terms.items()]
        return pd.DataFrame(rows, columns=["left", "term", "probability"]).set_index(["left", "term"])["probability"]

    @property
    def front(self) -> pd.DataFrame:
        """The Pareto front of fit against size. `misfit` is -2 log likelihood, less that of the best equations."""
        return pd.DataFrame(self.to_dict()["front"], columns=["fields", "terms", "misfit", "equations"])

    @property
    def posterior(self) -> xr.Dataset:
        """`coefficient` of each term, zero where it is absent, and which left side is `chosen`, in each draw."""
        return self.tree["posterior"].to_dataset()

    @functools.cached_property
    def network(self) -> Network:
        """The Bayesian network over the terms' presence and coefficients, learned from the draws."""
        from saltus.discovery.network import Network

        return Network(self.posterior)

    def record(self, number: int = 0) -> tuple[xr.Dataset, xr.Dataset]:
        """One record as it was measured, on a grid with any gaps filled if it has space, and as it was smoothed."""
        if number not in range(self.settings["records"]):
            raise InputError(f"The records are numbered from 0 to {self.settings['records'] - 1}, not {number!r}.")
        return self.tree["measured"][str(number)].to_dataset(), self.tree["smoothed"][str(number)].to_dataset()

    def simulate(self, count: int = 30, *, record: int = 0, seed: int = 0) -> Simulation:
        """Solve `count` equations drawn from the network, from the initial and boundary values of one record."""
        from saltus.discovery.simulate import simulate

        return simulate(self, count, record, seed)

    def headline(self) -> str:
        summary = self.to_dict()
        texts = self.jumps.settings["equation"] if self.jumps else map(_mean_text, summary["equations"])
        lines = [f"{text}   (probability {own['probability']:.2f})" for text, own in zip(texts, summary["equations"])]
        lines += [self.jumps.headline()] if self.jumps else []
        rivals = [own for own in summary["rivals"] if own["probability"] >= 0.05]
        kind = "Rival, with mean coefficients" if self.settings["switching"] else "Rival"
        lines += [f"{kind}: {_mean_text(own)}   (probability {own['probability']:.2f})" for own in rivals]
        return "\n".join(lines) or "No equation found."

    def table(self) -> pd.DataFrame:
        if self.jumps:
            return self.jumps.table()
        summary = self.to_dict()
        rows = {f"{own['left']}: {term}": value for own in summary["equations"] for term, value in own["right"].items()}
        rows |= summary["parameters"]
        values = np.reshape([[row[column] for column in COLUMNS] for row in rows.values()], (-1, len(COLUMNS)))
        return pd.DataFrame(values, index=list(rows), columns=COLUMNS)

    def plot(self) -> Figure:
        from saltus.discovery.plots import plot_discovery

        return plot_discovery(self)
