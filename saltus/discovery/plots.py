"""The figures of a discovery, its network, a simulation and a solution."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from saltus.figures import BLUE, COLOURS, GREY, SKY, new_figure

if TYPE_CHECKING:
    from saltus.discovery.network import Network
    from saltus.discovery.result import Discovery
    from saltus.discovery.simulate import Simulation
    from saltus.discovery.solve import Solution
    from saltus.result import Result

MOST_BARS, MOST_HISTOGRAMS, MOST_NODES, SLICES = 14, 12, 24, 4


def plot_solution(solution: Solution) -> Figure:
    fields = solution.fields
    figure = new_figure(7, 0.6 + 3 * len(fields))
    for axes, field in zip(figure.subplots(len(fields), squeeze=False)[:, 0], fields.values()):
        if field.ndim > 1:
            _image(solution, axes, field)
        else:
            axes.plot(field[field.dims[0]], field, color=BLUE)
            axes.set(xlabel=field.dims[0], ylabel=field.name)
    return figure


def plot_discovery(fit: Discovery) -> Figure:
    """The data, each term's probability and the Pareto front, over the best equations' coefficients."""
    equations, (measured, smoothed), fields = fit.to_dict()["equations"], fit.record(), fit.settings["fields"]
    best = [f"{own['left']}: {term}" for own in equations for term in own["right"]][:MOST_HISTOGRAMS]
    lines = -(-len(best) // 4)
    figure = new_figure(13, 4.2 + 0.25 * len(fields) + 2 * lines)
    top, bottom = figure.subfigures(2, squeeze=False, height_ratios=[4, 2 * lines + 1e-3])[:, 0]
    figure.suptitle("\n".join(fit.headline().splitlines()[: max(len(equations), 1)]), parse_math=False, wrap=True)
    data, bars, front = top.subplots(1, 3)
    if len(fit.settings["coords"]) > 1:
        _image(fit, data, measured[fields[0]])
    else:
        for name, colour in zip(fields, COLOURS):
            _readings(data, measured[name], colour)
            data.plot(smoothed[fit.settings["time"]], smoothed[name], color=colour, linewidth=1, label=name)
        data.set_ylabel("readings and fitted trajectory")
        data.locator_params("x", nbins=5)
        fit.mark_axis(data.xaxis, fit.settings["time"])
        data.legend(
            loc="lower left", bbox_to_anchor=(0, 1), ncols=min(4, 45 // (max(map(len, fields)) + 6) or 1), frameon=False
        )

    likely = fit.inclusion.sort_values(ascending=False, kind="stable")[:MOST_BARS]
    bars.barh(range(len(likely)), likely, color=SKY, alpha=0.6)
    for row, name in enumerate(likely.index.map(": ".join)):
        bars.text(0.02, row, name, va="center", size=min(10, 520 / len(name)), clip_on=True)
    bars.set(xlabel="probability that the term is present", xlim=(0, 1), ylim=(max(len(likely), 8) - 0.4, -0.6))
    bars.set_yticks([])

    searches = fit.front.groupby(fit.front["fields"].map(", ".join), sort=False)
    for (names, own), colour in zip(searches, COLOURS):
        front.plot(own["terms"], own["misfit"], "o-", color=colour, label=names)
    front.set_yscale("symlog", linthresh=10)
    front.set(xlabel="terms on the right", ylabel="-2 log likelihood, less the best equations'", title="Pareto front")
    front.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(searches) > 1:
        front.legend(frameon=False)

    for index, name in enumerate(best):
        axes = bottom.add_subplot(lines, min(len(best), 4), index + 1)
        if fit.jumps:
            _steps(fit, axes, index)
            continue
        draws = fit.posterior["coefficient"].sel(term=name).to_numpy()
        axes.hist(draws[draws != 0], 30, color=BLUE)
        axes.set(xlabel=textwrap.fill(name, 40), ylabel="draws")
        axes.xaxis.set_major_locator(MaxNLocator(3))
    return figure


def _steps(fit: Discovery, axes: Axes, index: int) -> None:
    """One coefficient of a switching law, with its 95% band."""
    assert fit.jumps
    (term, entry), along = list(fit.to_dict()["coefficients"].items())[index], fit.settings["switching"]
    unit = np.linspace(0, 1, 1000)
    best, low, high = fit.jumps.band(entry["name"], np.tile(unit[:, None], len(fit.jumps.coords)))
    line = fit.jumps.axes[fit.jumps.coords.index(along)].real(unit)
    axes.fill_between(line, low, high, color=BLUE, alpha=0.3, linewidth=0)
    axes.plot(line, best, color=BLUE)
    axes.set(ylabel=entry["name"], title=f"Coefficient of {term}")
    fit.mark_axis(axes.xaxis, along)


def plot_network(network: Network) -> Figure:
    """The nodes on a ring, coloured by stable group, each with its probability."""
    groups = {name: number for number, group in enumerate(network.groups()) for name in group}
    names = sorted(sorted(network.nodes, key=lambda name: -network.nodes[name])[:MOST_NODES])
    angles = np.pi / 2 + 2 * np.pi * (np.arange(len(names)) + 0.5) / len(names)
    places = dict(zip(names, np.column_stack([np.cos(angles), np.sin(angles)])))
    figure = new_figure(10, 7)
    axes = figure.add_subplot(xlim=(-1.9, 1.9), ylim=(-1.25, 1.25), aspect="equal")
    for parent, child in network.edges:
        if parent in places and child in places:
            stable = groups.get(parent, -1) == groups.get(child, -2)
            style = {"arrowstyle": "-|>", "color": "0.2" if stable else "0.75", "shrinkA": 11, "shrinkB": 11}
            (x, y), (parent_x, parent_y) = places[child], places[parent]
            axes.annotate("", (x, y), (parent_x, parent_y), arrowprops=style)
    for name, (x, y) in places.items():
        colour = COLOURS[groups[name] % 6] if name in groups else GREY
        axes.scatter(x, y, 40 + 260 * network.nodes[name], colour, marker="o" if ": " in name else "s")
        label = f"{name}  ({network.nodes[name]:.2f})"
        axes.text(1.1 * x, 1.12 * y, label, ha="left" if x > 0 else "right", va="center", parse_math=False)
    figure.suptitle(
        "Terms (circles) and left sides (squares), with their probabilities.\nEach colour is a stable group."
    )
    axes.set_axis_off()
    return figure


def plot_simulation(simulation: Simulation) -> Figure:
    """The mean and the 95% band of the solutions against the data: for a field in space, at a few times."""
    band, measured, time = simulation.band(), simulation.tree["measured"].to_dataset(), simulation.settings["time"]
    space = [name for name in simulation.settings["coords"] if name != time]
    figure = new_figure(13 if space else 9, 0.8 + 3 * len(band))
    panels = figure.subplots(len(band), SLICES if space else 1, squeeze=False, sharex=True, sharey="row")
    for row, (name, field) in zip(panels, band.items()):
        for axes, index in zip(row, np.linspace(0, field.sizes[time] - 1, SLICES).astype(int)):
            place = {time: float(field[time][index])} if space else {}
            place |= {other: float(field[other][field.sizes[other] // 2]) for other in space[1:]}
            own, along = field.sel(place), (space or [time])[0]
            _readings(axes, measured[str(name)].sel(place), "0.45", label="data")
            axes.fill_between(own[along], *own.sel(part=["low", "high"]), color=BLUE, alpha=0.3, label="95% band")
            axes.plot(own[along], own.sel(part="mean"), color=BLUE, linewidth=1.2, label="mean solution")
            axes.set_title(_place(simulation, place))
            simulation.mark_axis(axes.xaxis, along)
        simulation.mark_axis(row[0].yaxis, str(name))
    figure.suptitle(simulation.headline())
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def _readings(axes: Axes, field: xr.DataArray, colour: str, label: str | None = None) -> None:
    size = float(np.clip(1500 / field.size, 1, 16))
    axes.scatter(field[field.dims[0]], field, size, colour, linewidths=0, label=label, rasterized=True)


def _place(result: Result, place: dict[str, float]) -> str:
    source, styles = result.source, {False: ".4g", True: "%Y-%m-%d %H:%M:%S"}
    return ", ".join(f"{n} = {source.dates(n, value):{styles[n in source.origins]}}" for n, value in place.items())


def _image(result: Result, axes: Axes, field: xr.DataArray) -> None:
    """A field over its first two coordinates that are not time, or over space and time, at the end of any others."""
    dims = sorted(map(str, field.dims), key=lambda dim: dim in ("t", "time"))
    field = field.isel(dict.fromkeys(dims[2:], -1)).transpose(dims[1], dims[0])
    mesh = axes.pcolormesh(field[dims[0]], field[dims[1]], field, cmap="viridis", rasterized=True)
    scale = axes.figure.colorbar(mesh, ax=axes).ax.yaxis
    for axis, name in zip((axes.xaxis, axes.yaxis, scale), (*dims[:2], str(field.name))):
        result.mark_axis(axis, name)
    axes.set_title(_place(result, {dim: float(field[dim]) for dim in dims[2:]}))
