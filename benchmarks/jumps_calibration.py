"""Are the intervals of `find_jumps` honest, and what does each stage add? Usage: jumps_calibration.py [RUNS] [NAME...]

Each run draws a truth, takes 1,500 noisy readings of its exact solution, and is scored as `JumpFit.check` scores.
"""

import sys
import time
import warnings

import jax
import numpy as np
import pandas as pd

import saltus
from saltus.jumps import demo
from saltus.jumps.checking import scored
from saltus.jumps.preparing import prepare
from saltus.jumps.stages import sampled
from saltus.pinn.training import train

# The equation, its unknown, its solution, the noise, and a draw of three levels.
CASES = {
    "rod": ("u_t = c*u_xx", "c(t)", demo.rod, 0.005, lambda rng: np.exp(rng.uniform(-3.5, -1.4, 3))),
    "wall": ("u_t = (c*u_x)_x", "c(x)", demo.wall, 0.005, lambda rng: np.exp(rng.uniform(-1.4, 0.7, 3))),
    "stream": ("u_t + c*u_x = 0.01*u_xx", "c(t)", demo.stream, 0.03, lambda rng: rng.uniform(-0.8, 0.8, 3)),
}
PATTERNS = [0, 1], [0, 1, 2], [0, 1, 0]


def truth(name, rng, stepped):
    """Levels that differ by a third or more, and jumps that are 0.15 from each other and from the ends."""
    pattern = PATTERNS[rng.integers(3)] if stepped else [0]
    while True:
        levels, jumps = CASES[name][4](rng), np.sort(rng.random(len(pattern) - 1))
        if np.diff(np.sort(levels)).min() > np.abs(levels).mean() / 3 and np.diff(np.r_[0, jumps, 1]).min() > 0.15:
            return levels[pattern], jumps


def run(name, seed, stepped):
    equation, unknown, solution, noise, _ = CASES[name]
    levels, jumps = truth(name, np.random.default_rng([seed, stepped]), stepped)
    data = demo.measure(solution(levels, jumps), 1500, noise, seed + 10_000 * stepped)
    fit = saltus.find_jumps(data, equation, unknown, seed=seed, progress=False)
    entry = {"k": len(set(levels)), "stepwise": True}
    entry |= {part: [{"mean": each} for each in own] for part, own in (("levels", np.unique(levels)), ("jumps", jumps))}

    pinn, plateaus = fit.tree["pinn/c"], fit.tree["plateaus/c"]
    true = levels[np.searchsorted(jumps, pinn["points"].values[:, fit.coords.index(unknown[2])])]
    curves = {
        "stage 1": pinn["value"].values,
        "stage 2": np.median(plateaus["level"], axis=0)[plateaus["state"]],
        "stage 3": fit.band("c", pinn["points"].values)[0],
    }
    if stepped and seed % 5 == 0:
        study = prepare(data, equation, unknown)[0]
        with jax.enable_x64(True):
            plain = train(study, np.random.default_rng([seed, 1]), adaptive=False)
        curves |= {"with weights": curves["stage 1"], "without": sampled(study, plain.at)["pinn/c"]["value"].values}
    errors = {stage: np.abs(curve - true).mean() / np.abs(true).mean() for stage, curve in curves.items()}
    return fit, ({"c": entry}, fit.to_dict()["coefficients"]), errors | {"K": plateaus.sizes["number"] == entry["k"]}


def covered(table):
    rows = table.dropna()
    return f"{np.average(rows['share'], weights=rows['runs']):.1%} of {rows['runs'].sum()} intervals hold the truth"


def main(runs=100, *names):
    warnings.simplefilter("ignore", saltus.SaltusWarning)
    for name in names or CASES:
        pairs, stages, warned, times = [], [], 0, [time.process_time()]
        for seed in range(int(runs)):
            fit, pair, errors = run(name, seed, stepped=True)
            pairs, stages, warned = [*pairs, pair], [*stages, errors], warned + bool(fit.warnings)
            times.append(time.process_time())
            if scored([pair]).loc["c: structure", "share"] < 1:
                print(f"{name} {seed}: {fit.headline()} True: {pair[0]['c']}", flush=True)
        table, stages = scored(pairs), pd.DataFrame(stages)
        print(f"\n{name}: {covered(table)}; {warned} fits warn\n{table.round(3)}")
        print(f"Stage 2 has K right in {stages.pop('K').mean():.0%}. L1 errors: {stages.median().round(4).to_dict()}")
        print(f"CPU seconds: {np.median(np.diff(times)):.1f} as a rule, {np.diff(times).max():.0f} at most")
        table = fit.check(int(runs) // 10 or 1, progress=False)
        print(f"fit.check on the last: {covered(table)}, K right in {table.loc['c: K', 'share']:.0%}", flush=True)
        pairs = [run(name, seed, stepped=False)[1] for seed in range(int(runs) // 2)]
        false = sum(bool(found["c"]["jumps"]) for _, found in pairs)
        print(f"Constants: a false jump in {false} of {len(pairs)}; {covered(scored(pairs))}\n", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
