"""The figure of a `JumpFit`."""

from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from saltus.figures import BLUE, GREY, VERMILION, count_trace, new_figure
from saltus.reading import numbers, read_table

if TYPE_CHECKING:
    from saltus.jumps.result import JumpFit

MOST_DOTS, MOST_SENSORS = 8000, 12


def overview(fit: JumpFit) -> Figure:
    """A row for each measured field, and one for each coefficient that varies."""
    fields = list(fit.tree["spikes"].children)
    varying = [name for name, coords in fit.settings["unknowns"].items() if coords]
    count = len(fields) + len(varying)
    with plt.rc_context({"text.parse_math": False}):
        figure = new_figure(16, 0.4 + 3.7 * count)
        figure.suptitle("\n".join(fit.settings["equation"]))
        rows = iter(figure.subfigures(count, squeeze=False)[:, 0])
        for name in fields:
            data, *models, residuals = next(rows).subplots(1, 3 if len(fit.coords) < 3 else 5)
            _field(fit, name, data, models)
            _residuals(fit, name, residuals)
        for name in varying:
            if len(fit.settings["unknowns"][name]) == 2:
                *panels, bars, trace = next(rows).subplots(1, 5, width_ratios=(1, 1, 1, 0.4, 0.7))
                _map(fit, name, *panels)
            else:
                curve, bars, trace = next(rows).subplots(1, 3, width_ratios=(2.2, 0.8, 1.2))
                _curve(fit, name, curve)
            _counts(fit, name, bars, trace)
    return figure


def worth(fit: JumpFit, chosen: pd.DataFrame, candidates: pd.DataFrame) -> Figure:
    """`candidates` has a column for each coordinate, and the "worth" of one more reading there."""
    coords = [name for name in fit.coords if name in candidates]
    picked = numbers(read_table(chosen, like=fit.source), coords)
    label, marks = "variance removed (%)", {"marker": "x", "color": VERMILION, "linestyle": "", "label": "suggested"}
    with plt.rc_context({"text.parse_math": False}):
        figure = new_figure(11, 4)
        panel, progress = figure.subplots(1, 2, width_ratios=(3, 2))
        if len(coords) == 1:
            line = candidates.sort_values(coords)
            panel.plot(line[coords[0]], 100 * line["worth"], ".-", color=BLUE)
            panel.plot(picked[:, 0], np.interp(picked[:, 0], line[coords[0]], 100 * line["worth"]), **marks)
            _label(fit, panel, "What one more is worth", coords[0], label)
        else:
            # Along any further coordinate, the best candidate is drawn on top.
            across, up = (fit.coords[axis] for axis in _orientation(fit, *map(fit.coords.index, coords[:2])))
            dots = candidates.sort_values("worth")
            size = np.clip(1e5 / len(dots.drop_duplicates([across, up])), 4, 150)
            colours = panel.scatter(dots[across], dots[up], size, 100 * dots["worth"], marker="s", cmap="Blues", vmin=0)
            figure.colorbar(colours, ax=panel, label=label)
            panel.plot(picked[:, coords.index(across)], picked[:, coords.index(up)], **marks)
            _label(fit, panel, "What one more is worth", across, up)
        figure.legend(loc="outside lower left", frameon=False)
        progress.plot(np.r_[1, chosen["width"]], color=BLUE)
        progress.set(title="Expected narrowing", xlabel="suggestions taken", ylabel="width of intervals, against now")
        progress.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _dots(fit: JumpFit, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    points, values, spikes = fit.readings(name)
    some = np.random.default_rng(0).permutation(len(values))[:MOST_DOTS]
    return points[some], values[some], spikes[some]


def _field(fit: JumpFit, name: str, data: Axes, models: list[Axes]) -> None:
    (points, values, spikes), spline, axes, coords = _dots(fit, name), fit.spline(name), fit.axes, fit.coords
    line, model = np.linspace(0, 1, 300), models[-1]
    if len(axes) == 1:
        best, low, high = fit.band(name, line[:, None])
        data.plot(axes[0].real(points[:, 0]), values, ".", color=GREY, markersize=3)
        model.fill_between(axes[0].real(line), low, high, color=BLUE, alpha=0.3, linewidth=0)
        model.plot(axes[0].real(line), best, color=BLUE)
        model.sharey(data)
        _label(fit, data, f"Readings of {name}", coords[0], name)
        _label(fit, model, f"Fit of {name}, with its 95% band", coords[0], name)
        return
    if len(axes) == 2 and len(sensors := np.unique(points[:, (up := _orientation(fit, 0, 1)[1])])) <= MOST_SENSORS:
        colours, across = plt.get_cmap("viridis")(np.linspace(0, 0.9, len(sensors))), 1 - up
        for place, colour in zip(sensors, colours):
            own, label = points[:, up] == place, f"{coords[up]} = {axes[up].real(place):.3g}"
            fitted = spline.at(np.insert(line[:, None], up, place, axis=1))
            data.plot(axes[across].real(points[own, across]), values[own], ".", color=colour, markersize=2)
            model.plot(axes[across].real(line), fitted, color=colour, label=label)
        model.sharey(data)
        model.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        _label(fit, data, f"Readings of {name}", coords[across], name)
        _label(fit, model, f"Fit of {name}", coords[across], name)
        return
    # Further coordinates are cut: the readings near the middle, and the fit near the start, middle and end.
    across, up = _orientation(fit, 0, 1)
    near = np.all(np.abs(points[:, 2:] - 0.5) <= np.quantile(np.abs(points[:, 2:] - 0.5), 0.2, axis=0), axis=1)
    low, high = np.quantile(values[~spikes], [0, 1])
    where = axes[across].real(points[near, across]), axes[up].real(points[near, up])
    dots = data.scatter(*where, c=values[near], s=np.clip(3e4 / near.sum(), 4, 15), vmin=low, vmax=high, linewidths=0)
    for panel, cut in zip([data, *models], (0.5, 0.1, 0.5, 0.9)):
        if panel is not data:
            image = spline.on([line, line, *[np.array([cut])] * (len(axes) - 2)], [0] * len(axes)).reshape(
                len(line), -1
            )
            panel.pcolormesh(
                axes[across].real(line), axes[up].real(line), image.transpose(up, across), vmin=low, vmax=high
            )
        place = "".join(f", {coord} = {axis.real(np.array(cut)):.3g}" for coord, axis in zip(coords[2:], axes[2:]))
        _frame(fit, panel, f"{'Readings' if panel is data else 'Fit'} of {name}{place}", across, up)
    model.figure.colorbar(dots, ax=model, label=fit.source.label(name))


def _orientation(fit: JumpFit, first: int, second: int) -> tuple[int, int]:
    """The axes to draw across and up: time runs across."""
    return (second, first) if fit.coords[second] in ("t", "time") else (first, second)


def _label(fit: JumpFit, panel: Axes, title: str, across: str, up: str) -> None:
    panel.set_title(title)
    fit.mark_axis(panel.xaxis, across)
    fit.mark_axis(panel.yaxis, up)


def _frame(fit: JumpFit, panel: Axes, title: str, across: int, up: int) -> None:
    _label(fit, panel, title, fit.coords[across], fit.coords[up])
    panel.set(xlim=(fit.axes[across].low, fit.axes[across].high), ylim=(fit.axes[up].low, fit.axes[up].high))


def _map(fit: JumpFit, name: str, network: Axes, final: Axes, doubt: Axes) -> None:
    across, up = _orientation(fit, *fit.tree[f"coefficients/{name}"].attrs["axes"])
    line, unit = np.linspace(0, 1, 140), np.full((140**2, len(fit.axes)), 0.5)
    unit[:, [across, up]] = np.stack(np.meshgrid(line, line), -1).reshape(-1, 2)
    best, low, high = fit.band(name, unit).reshape(3, len(line), -1)
    where, pinn = (fit.axes[across].real(line), fit.axes[up].real(line)), fit.group(f"pinn/{name}")
    ends = np.r_[best.min(), best.max(), np.quantile(pinn["value"], [0.1, 0.9])]
    colours = {"vmin": ends.min(), "vmax": ends.max(), "cmap": "cividis"}
    samples = [fit.axes[axis].real(pinn["points"].values[:, axis]) for axis in (across, up)]
    grid = pd.Series(pinn["value"].values, samples).unstack(0)
    network.pcolormesh(grid.columns, grid.index, grid, **colours)
    final.figure.colorbar(final.pcolormesh(*where, best, **colours), ax=final, label=name)
    for _, nodes in fit.interfaces(name).groupby("region"):
        final.fill(nodes[fit.coords[across]], nodes[fit.coords[up]], fill=False, edgecolor=VERMILION)
    if fit.to_dict()["coefficients"][name]["stepwise"]:
        title, image = "Chance of another level", 1 - fit.shares(name, unit).max(0).reshape(best.shape)
    else:
        title, image = "Width of the 95% band", high - low
    doubt.figure.colorbar(doubt.pcolormesh(*where, image, cmap="Purples", vmin=0), ax=doubt)
    for panel, own in (network, f"{name} by the PINN"), (final, f"{name}, posterior median"), (doubt, title):
        _frame(fit, panel, own, across, up)


def _residuals(fit: JumpFit, name: str, panel: Axes) -> None:
    points, values, spikes = _dots(fit, name)
    coord = next((coords[0] for coords in fit.settings["unknowns"].values() if coords), fit.coords[-1])
    axis = fit.coords.index(coord)
    where, residuals = fit.axes[axis].real(points[:, axis]), values - fit.spline(name).at(points)
    panel.plot(where[~spikes], residuals[~spikes], ".", color=GREY, markersize=2, alpha=0.5)
    panel.axhline(0, color="black", linewidth=0.8)
    if spikes.any():
        edge = 1.3 * np.abs(residuals[~spikes]).max()
        clipped = np.clip(residuals[spikes], -edge, edge)
        panel.plot(where[spikes], clipped, "x", color=VERMILION, markersize=4, label="spike, set aside")
        panel.set_ylim(-1.1 * edge, 1.5 * edge)
        panel.legend(loc="upper right")
    _label(fit, panel, "Residuals", coord, f"{name} minus the fit")


def _curve(fit: JumpFit, name: str, panel: Axes) -> None:
    coord = fit.settings["unknowns"][name][0]
    axis, line, pinn = fit.axes[fit.coords.index(coord)], np.linspace(0, 1, 2000), fit.group(f"pinn/{name}")
    best, low, high = fit.band(name, np.repeat(line[:, None], len(fit.axes), axis=1))
    panel.fill_between(axis.real(line), low, high, color=BLUE, alpha=0.3, linewidth=0, label="95% band")
    panel.plot(axis.real(line), best, color=BLUE, label="posterior median")
    panel.plot(
        axis.real(pinn["points"].values[:, fit.coords.index(coord)]), pinn["value"], "--", color=VERMILION, label="PINN"
    )
    bottom, top = panel.get_ylim()
    panel.set_ylim(bottom, top + 0.15 * (top - bottom))
    _label(fit, panel, f"{name}({coord})", coord, name)
    panel.legend(ncols=3, loc="upper center", frameon=False)


def _counts(fit: JumpFit, name: str, bars: Axes, trace: Axes) -> None:
    shares = fit.to_dict()["coefficients"][name]["k_probabilities"]
    counts = list(map(int, shares))
    bars.bar(counts, list(shares.values()), color=BLUE)
    bars.set(title="Number of levels", xlabel="K", ylabel="p(K)", ylim=(0, 1), xlim=(0.3, max(counts) + 1.7))
    chains = (
        fit.group("posterior")[f"{name}_k"] if fit.settings["refine"] else fit.group(f"plateaus/{name}")["k"]
    ).values
    count_trace(trace, chains)
    bars.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
