"""The smallest job there can be, wired to the reader as the real ones are: the time at which u is centred."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from saltus.reading import Source, read_table, tidy
from saltus.result import Result, estimate


class Centre(Result):
    def headline(self):
        return self.settings["title"]

    def table(self):
        return pd.DataFrame.from_dict({self.settings["title"]: self.to_dict()["centre"]}, orient="index")

    def plot(self):
        from matplotlib.figure import Figure

        panel = Figure(layout="constrained").subplots()
        panel.plot(self.tree["readings"]["t"], self.tree["readings"]["u"])
        self.mark_axis(panel.xaxis, "t")
        self.mark_axis(panel.yaxis, "u")
        return panel.figure


def centre(data, title="centre", seed=0):
    table = tidy(read_table(data, ["u_t"]), ["t"], ["u"])
    draws = np.average(table["t"], weights=table["u"]) + np.random.default_rng(seed).normal(0, 0.1, 1000)
    groups = {"readings": table.to_xarray(), "posterior": xr.Dataset({"centre": (("chain", "draw"), draws[None])})}
    summary = {"centre": Source.of(table).dated("t", estimate(draws)), "warnings": []}
    return Centre.build(groups, summary=summary, settings={"title": title, "seed": seed}, data=table)


def fragile(data, log, seed=0):
    """Logs each call. A first reading of 13 kills its process, and one of 7 does so only the first time."""
    first = int(data["u"].iloc[0])
    with open(log, "a") as file:
        print(first, file=file)
    if first == 13 or (first == 7 and Path(log).read_text().split().count("7") == 1):
        os._exit(1)
    return centre(data, seed=seed)
