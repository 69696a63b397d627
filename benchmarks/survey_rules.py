"""The F1 score of each survey rule after a fixed number of readings, and how honest the default's errors are.

usage: python benchmarks/survey_rules.py RUNS [MAP.csv THRESHOLDS READINGS]

A map has the columns x, y and value, and is read exactly. Without one, two noisy formulas are surveyed.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from systems import NOISE, THRESHOLDS, grid, waves

from saltus import SaltusWarning, Survey


def plumes(points):
    x, y = points.T / [[1], [2]]
    return 100 * np.exp(-((x - 0.7) ** 2 + (y - 0.3) ** 2) / 0.006) + 60 * np.exp(
        -((x - 0.2) ** 2 + (y - 0.8) ** 2) / 0.01
    )


def compare(name, sites, truth, thresholds, readings, noise, runs):
    finder, classes = KDTree(sites), np.searchsorted(thresholds, truth)

    def campaign(rule, seed):
        rng, survey = (
            np.random.default_rng(seed),
            Survey(sites, thresholds, None, None if noise else 0, seed, rule=rule),
        )
        return survey.run(lambda points: truth[finder.query(points)[1]] + noise * rng.normal(), readings)

    for rule in ("lookahead", "straddle", "ambiguity"):
        surveys = [campaign(rule, seed) for seed in range(3000, 3000 + runs)]
        print(f"{name}, {rule}: F1 {np.mean([survey.f1(truth) for survey in surveys]):.3f}")
        if rule == "lookahead":
            wrong, expected = np.mean([[np.mean(each.labels != classes), each.expected_wrong] for each in surveys], 0)
            shares = np.bincount(classes) / len(classes)
            pairs = [pair for survey in surveys[:20] for pair in zip(survey.to_dict()["areas"], shares)]
            covered = sum(area["low"] <= share <= area["high"] for area, share in pairs)
            print(f"  wrong {wrong:.1%}, expected {expected:.1%}; {covered} of {len(pairs)} area intervals cover")


if __name__ == "__main__":
    warnings.simplefilter("ignore", SaltusWarning)
    runs, *given = sys.argv[1:]
    if given:
        table, levels = pd.read_csv(given[0]), sorted(map(float, given[1].split(",")))
        compare(given[0], table[["x", "y"]].to_numpy(), table["value"].to_numpy(), levels, int(given[2]), 0, int(runs))
    else:
        compare("waves", grid(25, 50), waves(grid(25, 50)), THRESHOLDS, 132, NOISE, int(runs))
        compare("plumes", grid(40, 40), plumes(grid(40, 40)), [20], 100, 1.0, int(runs))
