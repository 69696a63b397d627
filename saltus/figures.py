"""What the jobs' figures share."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's colours and then Paul Tol's, both safe for colour-blind readers.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#332288", "#999933", "#882255", "#777777")
BLUE, ORANGE, GREEN, PINK, SKY, VERMILION = COLOURS[:6]
GREY = COLOURS[-1]


def new_figure(width: float, height: float) -> Figure:
    # A notebook draws figures only once pyplot has made one, and would show an open one a second time.
    plt.close(figure := plt.figure(figsize=(width, height), layout="constrained"))
    return figure


def count_trace(axes: Axes, count: np.ndarray) -> None:
    """K in each chain. The chains are drawn slightly apart, since they would hide each other."""
    for chain, trace in enumerate(count):
        shift = 0.06 * (chain - (len(count) - 1) / 2)
        axes.plot(trace + shift, color=COLOURS[chain], linewidth=0.7, drawstyle="steps-mid")
    axes.set(title="K in each chain", xlabel="draw", ylabel="K", ylim=(count.min() - 0.6, count.max() + 0.6))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
