"""From the chains to a result's arrays, summary and warnings."""

from typing import Any

import numpy as np
import xarray as xr

from saltus.regimes.draws import KEPT, Draws
from saltus.regimes.problem import Problem
from saltus.regimes.series import Series
from saltus.regimes.states import row_states
from saltus.regimes.trends import wanders
from saltus.result import estimate

DRAWN = ("chain", "draw")


def report(problem: Problem, found: Draws, read: Series) -> tuple[dict[str, xr.Dataset], dict[str, Any]]:
    """The groups of the result's tree, and its summary."""
    names = read.names
    posterior = _posterior(problem, found, names)
    chances, log_likelihood = row_states(problem, found)
    state = chances.argmax(1)
    step = -(-found.count.shape[1] // KEPT)
    groups = {
        "posterior": posterior,
        "observed_data": xr.Dataset({"y": (("row", "column"), problem.y)}, {"column": names}),
        "states": xr.Dataset({"probability": (("row", "regime"), chances), "state": ("row", state)}),
        "counts": _numbered(xr.Dataset({"k": (DRAWN, found.count[:, ::step])})),
    }
    if log_likelihood is not None:
        seen = np.flatnonzero(~np.isnan(problem.y).all(1))
        rows = xr.Dataset({"y": ((*DRAWN, "row"), log_likelihood[..., seen])}, {"row": seen})
        groups["log_likelihood"] = _numbered(rows)

    def estimates(name: str, **where: str) -> list[dict[str, float]]:
        return [estimate(draws) for draws in posterior[name].sel(where).transpose("regime", ...).to_numpy()]

    parts = {"levels": "level", "spreads": "spread"} if "spread" in posterior else {"levels": "level"}
    columns = {column: {part: estimates(name, column=column) for part, name in parts.items()} for column in names}
    summary = {
        "k": found.k,
        "k_probabilities": {str(k): float(share) for k, share in enumerate(found.probabilities) if share},
        **columns[names[0]],
        "weights": estimates("weight"),
        "changes": (np.flatnonzero(np.diff(state)) + 1).tolist() if found.markov else [],
        **({"transition": posterior["transition"].mean(DRAWN).to_numpy().tolist()} if found.markov else {}),
        **({"columns": columns} if len(names) > 1 else {}),
        "effective_draws": found.effective_draws,
        "warnings": _warnings(problem, found, posterior),
    }
    if read.clock and read.times is not None:
        groups["states"]["time"] = ("row", read.times)
        times = read.times[summary["changes"]]
        summary["change_times"] = times.tolist()
        if read.clock in read.source.origins:
            summary["change_dates"] = list(map(str, read.source.dates(read.clock, times).round("ms")))
    return groups, summary


def _numbered(draws: xr.Dataset) -> xr.Dataset:
    return draws.assign_coords({name: np.arange(draws.sizes[name]) for name in DRAWN})


def _posterior(problem: Problem, found: Draws, names: list[str]) -> xr.Dataset:
    """The draws given K. Every site of the model is there, with "weight" normalised."""
    variables: dict[str, Any] = {}
    for name, plates in problem.layout.plates.items():
        if name != "weight":
            draws = found.regimes(name) if plates[:1] == ("regime",) else found.sites[name][found.chosen]
            variables[name] = ((*DRAWN, *plates), draws)
    each = (*DRAWN, "regime", "column")
    variables["level"] = (each, found.regimes("level").reshape(*found.order.shape, -1))
    if np.isfinite(spread := found.regimes("regime_sd")).all():
        variables["spread"] = (each, spread)
    if found.markov:
        weight = found.regimes("occupancy") + 1e-9
        transition = np.take_along_axis(found.regimes("transition"), found.order[:, :, None], 3)
        variables["transition"] = ((*DRAWN, "regime", "next"), transition / transition.sum(3, keepdims=True))
    else:
        weight = found.regimes("weight")
    variables["weight"] = ((*DRAWN, "regime"), weight / weight.sum(2, keepdims=True))
    return _numbered(xr.Dataset(variables, {"regime": np.arange(found.k), "column": names}))


def _warnings(problem: Problem, found: Draws, posterior: xr.Dataset) -> list[str]:
    def named(columns: np.ndarray) -> str:
        return ", ".join(map(repr, posterior["column"].to_numpy()[columns].tolist()))

    warnings, scale = [], problem.scale
    if straight := named(scale.straight):
        warnings.append(
            f"The series {straight} follows a trend, which a straight line fits far better than steps do. It marks no"
            " regimes, and its level and spread mean little. Regimes in the differences between rows may say more."
        )
    if wandering := named(scale.wanders & ~scale.straight):
        warnings.append(
            f"The series {wandering} trends or wanders, so it has no steady regimes. This result marks only its broad"
            " shifts of level: K describes them, and the spreads are set to about the size of the whole series."
            " Regimes in the differences between rows may say more."
        )
    steady = "memory" in posterior and not scale.wanders.any()
    if steady and wanders(posterior["memory"].mean(DRAWN).to_numpy(), len(problem.y)).any():
        warnings.append("The noise is close to a random walk or a trend, so the levels mean little.")
    if found.disagreement > 0.3:
        modes = ", ".join(str(k) for k in found.dwell.mean(1).argmax(1))
        warnings.append(
            f"The chains disagree about the number of regimes (they favour {modes}), so p(K) is rough."
            " Ask for more draws, and look at the plot: the series may not be made of a few steady regimes."
        )
    if found.effective_draws < 100:
        warnings.append(
            f"The levels rest on about {found.effective_draws:.0f} effective draws: the chains have not settled on one"
            f" set of {found.k} regimes. Ask for more draws."
        )
    slots = len(found.probabilities) - 1
    if slots > 1 and found.probabilities[-1] > 0.05:
        warnings.append(f"The count reaches its limit of {slots}, so there may be more regimes. Raise max_k (--max-k).")
    if "outliers" in posterior and (share := float(posterior["outliers"].mean())) > 0.1:
        warnings.append(f"About {share:.0%} of the readings fit no regime and were set aside as outliers.")
    return warnings
