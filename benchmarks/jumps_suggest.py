"""Suggested readings against twice as many random ones, by refitting.

The width is the root mean square, over the levels and the jumps or the outline, of the new sd against the old.
"""

import warnings

import numpy as np
import pandas as pd

import saltus
from saltus.jumps import demo

CASES = {
    "layered wall": ("u_t = (k*u_x)_x", "k(x)", demo.wall([0.4, 1.2, 0.2], [0.35, 0.7]), "xt", 600, 0.005),
    "inclusion": ("(k*u_x)_x + (k*u_y)_y = -4", "k(x,y)", demo.rings([0.3, 1.0], [0.22]), "xy", 1000, 0.005),
}


def spreads(fit):
    table = fit.table()["sd"]
    if "k area 1, of level 2" not in table:
        return table.filter(regex="^k (level|jump)").to_numpy()
    nodes = fit.interfaces("k")
    return np.r_[table.filter(regex="^k level"), np.sqrt(np.mean(nodes["x_sd"] ** 2 + nodes["y_sd"] ** 2))]


def main():
    warnings.simplefilter("ignore", saltus.SaltusWarning)
    for name, (equation, unknown, field, coords, count, noise) in CASES.items():
        data = demo.measure(field, count, noise, coords=coords)
        fit = saltus.find_jumps(data, equation, unknown, progress=False)
        chosen = fit.suggest(count // 2)
        errors = noise * np.random.default_rng(1).normal(size=len(chosen))
        more = {f"{len(chosen)} suggested": chosen.assign(u=field(*chosen[list(coords)].to_numpy().T) + errors)}
        more |= {f"{n} random": demo.measure(field, n, noise, 2, coords) for n in (count, 2 * count)}
        print(f"{name}, from {count} readings: a width of {chosen['width'].iloc[-1]:.2f} is expected")
        for label, table in more.items():
            again = saltus.find_jumps(pd.concat([data, table]), equation, unknown, progress=False)
            print(f"  {label}: {np.sqrt(np.mean((spreads(again) / spreads(fit)) ** 2)):.2f}", flush=True)


if __name__ == "__main__":
    main()
