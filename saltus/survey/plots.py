"""A survey's figure: the class map, the ambiguity, and the progress by reading."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from saltus.figures import BLUE, GREEN, ORANGE, VERMILION, new_figure
from saltus.inference.gp_field import spans_of
from saltus.survey.result import SurveyMap, class_names

PIXELS = 320
READING: dict[str, Any] = {
    "marker": "o",
    "markersize": 3,
    "markerfacecolor": "white",
    "color": "black",
    "markeredgewidth": 0.6,
}
NEXT: dict[str, Any] = {
    "marker": "*",
    "markersize": 12,
    "markerfacecolor": VERMILION,
    "color": "white",
    "markeredgewidth": 0.7,
}
EXTREMES = {"maximum": "^", "minimum": "v"}


class Canvas:
    """Pixels over the first two axes, each showing the nearest candidate.

    With more axes, the pixels lie in the slice through the middle of the others.
    """

    def __init__(self, survey: SurveyMap, sites: np.ndarray, names: list[str]) -> None:
        self.survey, self.names, spans = survey, names, spans_of(sites)
        low, high = sites.min(axis=0), sites.min(axis=0) + spans
        self.x, self.y = (np.linspace(low[axis], high[axis], PIXELS) for axis in (0, 1))
        pixels = np.tile((low + high) / 2, (PIXELS**2, 1))
        pixels[:, :2] = np.stack(np.meshgrid(self.x, self.y), axis=-1).reshape(-1, 2)
        finder = KDTree(sites / spans)
        distances, self.site = (part.reshape(PIXELS, PIXELS) for part in finder.query(pixels / spans))
        # Pixels far from every candidate stay blank, so that a round or patchy region keeps its outline.
        spacing = finder.query(finder.data[:: 1 + len(sites) // 2000], k=[min(9, len(sites))])[0]
        self.blank = distances > max(np.quantile(spacing, 0.8), 1 / PIXELS)
        self.blur = 0.25 * PIXELS * np.median(spacing)

    def show(self, axes: Axes, values: np.ndarray, **style: Any) -> Any:
        extent = (self.x[0], self.x[-1], self.y[0], self.y[-1])
        axes.xaxis.set_major_locator(MaxNLocator(5))
        self.survey.mark_axis(axes.xaxis, self.names[0])
        self.survey.mark_axis(axes.yaxis, self.names[1])
        raster = np.ma.masked_array(values[self.site], self.blank)
        image = axes.imshow(raster, origin="lower", extent=extent, aspect="auto", **style)
        axes.set_autoscale_on(False)
        return image


def overview(survey: SurveyMap) -> Figure:
    figure = new_figure(15, 4.8)
    figure.set_layout_engine("constrained", w_pad=0.12)
    classes, doubt, progress = figure.subplots(1, 3)
    sites, names = survey.tree["state"]["point"].to_numpy(), survey.settings["plan"]["names"]
    ambiguity = np.maximum(survey.tree["map"]["ambiguity"].to_numpy(), 0)
    if len(names) == 1:
        _profile(classes, survey, sites[:, 0], names[0])
        order = np.argsort(sites[:, 0])
        doubt.plot(sites[order, 0], ambiguity[order], color=BLUE)
        survey.mark_axis(doubt.xaxis, names[0])
        doubt.set_ylabel("ambiguity")
    else:
        canvas = Canvas(survey, sites, names)
        _class_map(classes, survey, canvas)
        image = canvas.show(doubt, ambiguity, cmap="magma_r", vmin=0, vmax=ambiguity.max() or 1)
        figure.colorbar(image, label="reach of 3 sd past a threshold")
    doubt.set_title("Ambiguity")
    _progress(progress, survey)
    return figure


def _class_map(axes: Axes, survey: SurveyMap, canvas: Canvas) -> None:
    found, summary = survey.tree["map"], survey.to_dict()
    mean, undecided, names = found["mean"].to_numpy(), found["undecided"].to_numpy(), class_names(summary["thresholds"])
    if names:
        colours = ListedColormap(plt.get_cmap("viridis")(np.linspace(0.25, 0.95, len(names))))
        norm = BoundaryNorm(np.arange(len(names) + 1) - 0.5, len(names))
        image = canvas.show(axes, found["label"].to_numpy(), cmap=colours, norm=norm, interpolation="nearest")
        ticks = range(0, len(names), 1 + len(names) // 12)
        axes.figure.colorbar(image).set_ticks(ticks, labels=[names[tick] for tick in ticks])
    else:
        axes.figure.colorbar(canvas.show(axes, mean, cmap="viridis"), label="estimated value")
    # Smoothing over a fraction of a cell keeps the contours from following the cells' edges.
    surface = np.ma.masked_array(gaussian_filter(mean[canvas.site], canvas.blur), canvas.blank)
    if surface.any() and (
        crossed := [level for level in summary["thresholds"] if surface.min() < level < surface.max()]
    ):
        axes.contour(canvas.x, canvas.y, surface, crossed, colors="black", linewidths=0.7, linestyles="solid")
    veil = ListedColormap([(1, 1, 1, 0), (1, 1, 1, 0.6)])
    canvas.show(axes, undecided, cmap=veil, vmin=0, vmax=1, interpolation="nearest")
    marks = {"reading": (survey.tree["readings"]["point"].to_numpy(), READING)}
    marks["next"] = (np.array([list(site.values()) for site in summary["next"]]), NEXT)
    for name, marker in EXTREMES.items():
        if name in summary:
            marks[name] = (np.array([list(summary[name]["site"].values())]), NEXT | {"marker": marker, "markersize": 9})
    handles: list[Line2D | Patch] = [Patch(facecolor="0.9", edgecolor="0.5", label="undecided (pale)")]
    for name, (points, style) in marks.items():
        shown = [
            point[:2]
            for point in points
            if canvas.x[0] <= point[0] <= canvas.x[-1] and canvas.y[0] <= point[1] <= canvas.y[-1]
        ]
        if shown:
            handles += axes.plot(*np.transpose(shown), linestyle="", label=name, clip_on=False, **style)
    _legend(axes, handles=handles)
    axes.set_title(("Classes" if names else "Estimate") + ", in the middle slice" * (len(canvas.names) > 2))


def _profile(axes: Axes, survey: SurveyMap, places: np.ndarray, name: str) -> None:
    order, summary, readings = np.argsort(places), survey.to_dict(), survey.tree["readings"]
    mean, sd, undecided = (survey.tree["map"][column].to_numpy()[order] for column in ("mean", "sd", "undecided"))
    axes.fill_between(places[order], mean - 2 * sd, mean + 2 * sd, color=BLUE, alpha=0.25, linewidth=0)
    axes.plot(places[order], mean, color=BLUE, label="estimate ± 2 sd")
    if undecided.any():
        axes.plot(places[order][undecided], mean[undecided], ".", color=ORANGE, label="undecided")
    axes.plot(
        readings["point"].to_numpy()[:, 0], readings["value"].to_numpy(), linestyle="", label="reading", **READING
    )
    if following := [site[name] for site in summary["next"]]:
        axes.plot(following, np.interp(following, places[order], mean), linestyle="", label="next", **NEXT)
    for threshold in summary["thresholds"]:
        axes.axhline(threshold, color="black", linewidth=0.7)
    survey.mark_axis(axes.xaxis, name)
    survey.mark_axis(axes.yaxis, "value")
    axes.set_title("Estimate and thresholds")
    _legend(axes)


def _progress(axes: Axes, survey: SurveyMap) -> None:
    history, last = survey.tree["progress"], survey.to_dict()["readings"]
    curves = {
        "undecided": (history["undecided"], ORANGE, "-"),
        "expected wrong": (history["expected_wrong"], BLUE, "--"),
        "1 - F1": (1 - history["f1"], GREEN, ":"),
    }
    for label, (shares, colour, line) in curves.items():
        if label == "undecided" or (shares > 0).any():
            axes.plot(
                history["readings"], shares, line, color=colour, label=label, marker="o" if shares.size < 30 else ""
            )
    axes.set_yscale("symlog", linthresh=1e-3, linscale=0.5)
    axes.set(
        xlabel="readings", ylabel="share of the sites", ylim=(-1e-4, 1.3), xlim=(0, 1.03 * last + 1), title="Progress"
    )
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    _legend(axes)


def _legend(axes: Axes, **options: Any) -> None:
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=4, frameon=False, columnspacing=1.0, **options)
