"""The figure of a regime fit."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from saltus.figures import COLOURS, count_trace, new_figure
from saltus.models.scale import Scale
from saltus.regimes.result import RegimeFit

MOST_POINTS, MOST_COLUMNS = 20_000, 4


def overview(fit: RegimeFit) -> Figure:
    """The data by regime, a panel for each of the first columns, over p(K) and the traces of K and the levels."""
    y = fit.tree["observed_data"]["y"]
    names = [str(name) for name in y["column"].to_numpy()[:MOST_COLUMNS]]
    figure = new_figure(11, 3.4 + 2.8 * len(names))
    grid = figure.add_gridspec(len(names) + 1, 3)
    colours = np.resize(COLOURS, fit.k)
    draw = _series if "transition" in fit.posterior else _histogram
    for column, name in enumerate(names):
        draw(figure.add_subplot(grid[column, :]), fit, y.to_numpy()[:, column], column, name, colours)
    figure.suptitle(fit.headline().splitlines()[0])
    marks = [Line2D([], [], color=colour, marker="s", ls="", label=f"regime {k}") for k, colour in enumerate(colours)]
    marks += [Line2D([], [], color="black", linewidth=0.6, label="level")] * (draw is _series)
    figure.axes[0].legend(
        handles=marks, loc="upper left", bbox_to_anchor=(1, 1), ncols=1 + (fit.k - 1) // 10, frameon=False
    )

    shares, counts, levels = (figure.add_subplot(grid[-1, panel]) for panel in range(3))
    shares.bar(list(fit.k_probabilities), list(fit.k_probabilities.values()), color="0.35")
    shares.set(xlabel="number of regimes, K", ylabel="probability")
    shares.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    count_trace(counts, fit.tree["counts"]["k"].to_numpy())
    _level_trace(levels, fit.posterior["level"].to_numpy()[..., 0], names[0], colours)
    return figure


def _series(axes: Axes, fit: RegimeFit, y: np.ndarray, column: int, name: str, colours: np.ndarray) -> None:
    rows = np.arange(0, len(y), -(-len(y) // MOST_POINTS))
    size = np.clip(4000 / len(rows), 1, 16)
    clock = fit.settings["clock"]
    along = fit.tree["states"]["time"].to_numpy()[rows] if clock else rows
    axes.scatter(along, y[rows], c=colours[fit.states[rows]], s=size, linewidths=0, rasterized=True)
    level = fit.posterior["level"].mean(("chain", "draw")).to_numpy()[:, column]
    axes.step(along, level[fit.states[rows]], where="mid", color="black", linewidth=0.6)
    scale = Scale.without_spikes(y[:, None])
    axes.set_ylim(scale.middle[0] - 0.55 * scale.span[0], scale.middle[0] + 0.55 * scale.span[0])
    fit.mark_axis(axes.xaxis, clock or "row")
    fit.mark_axis(axes.yaxis, name)


def _histogram(axes: Axes, fit: RegimeFit, y: np.ndarray, column: int, name: str, colours: np.ndarray) -> None:
    seen = ~np.isnan(y)
    bins = int(np.clip(3 * np.sqrt(seen.sum()), 10, 200))
    axes.hist([y[seen]] * fit.k, bins, weights=list(fit.state_probabilities[seen].T), stacked=True, color=list(colours))
    fit.mark_axis(axes.xaxis, name)
    axes.set_ylabel("readings")


def _level_trace(axes: Axes, level: np.ndarray, name: str, colours: np.ndarray) -> None:
    for regime, colour in enumerate(colours):
        axes.plot(level[..., regime].ravel(), color=colour, linewidth=0.5, alpha=0.8)
    for chain in range(1, len(level)):
        axes.axvline(chain * level.shape[1], color="0.6", linewidth=0.6)
    axes.set_xlabel(f"draw with K = {len(colours)}, chain after chain")
    axes.set_ylabel(f"level of {name}", parse_math=False)
