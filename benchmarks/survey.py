"""Li and Xia's three experiments and their search for extremes, with the published rule and with the default.

usage: python benchmarks/survey.py [RUNS]
"""

import sys
import time
import warnings

import numpy as np
from systems import NOISE, THRESHOLDS, grid, waves

from saltus import Kernel, SaltusWarning, Survey

# Grid, tolerance, and the readings and seconds that the paper reports.
EXPERIMENTS = [((25, 50), 0.3, 132, 405.65), ((25, 50), 0.1, 532, 9611.15), ((10, 20), 0.3, 91, 39.51)]
# The paper does not state its kernel. This one comes close to its counts.
SETTINGS = {"published": {"rule": "published", "kernel": Kernel(length=0.15), "noise": NOISE}, "default": {}}


def campaign(sites, seed, budget=3000, **options):
    """A finished survey of the noisy waves, and its CPU seconds."""
    rng, start = np.random.default_rng(seed), time.process_time()
    survey = Survey(sites, seed=seed, **options)
    survey.run(lambda points: waves(points) + NOISE * rng.normal(size=len(points)), budget)
    return survey, time.process_time() - start


def level_sets(runs):
    print("| Grid | Tolerance | Method | Readings (median) | F1 | Tolerance broken | CPU s |\n" + "|---" * 7 + "|")
    edges = np.array([-np.inf, *THRESHOLDS, np.inf])
    for shape, tolerance, readings, seconds in EXPERIMENTS:
        sites, row = grid(*shape), f"| {shape[0]} x {shape[1]} | {tolerance} |"
        truth = waves(sites)
        print(f"{row} the paper | {readings} | | | {seconds:,.0f} |")
        for name, options in SETTINGS.items():
            figures = []
            for seed in range(runs):
                survey, spent = campaign(sites, seed, thresholds=THRESHOLDS, tolerance=tolerance, **options)
                worst = np.maximum(edges[survey.labels] - truth, truth - edges[survey.labels + 1]).max()
                figures.append([survey.count, survey.f1(truth), worst > tolerance, spent])
            counts, scores, broken, spent = np.transpose(figures)
            print(f"{row} {name} | {np.median(counts):.0f} | {scores.mean():.3f} |", end=" ")
            print(f"{broken.sum():.0f} of {runs} | {spent.mean():.2f} |")


def extremes(runs, tolerance=0.1):
    print("\n| Method | Readings (median) | Worst error of a value | Worst shortfall of a site |\n" + "|---" * 4 + "|")
    sites = grid(25, 50)
    truth = {"minimum": waves(sites).min(), "maximum": waves(sites).max()}
    for name, options in SETTINGS.items():
        counts, errors, shortfalls = [], [], []
        for seed in range(runs):
            summary = campaign(sites, seed, find="extremes", tolerance=tolerance, **options)[0].to_dict()
            counts.append(summary["readings"])
            for extreme, value in truth.items():
                errors.append(abs(summary[extreme]["value"]["mean"] - value))
                shortfalls.append(abs(waves(np.array(list(summary[extreme]["site"].values()))) - value))
        print(f"| {name} | {np.median(counts):.0f} | {max(errors):.3f} | {max(shortfalls):.3f} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore", SaltusWarning)
    campaign(grid(5, 5), 0, budget=12, thresholds=THRESHOLDS)  # Compiles the prior, once for the process.
    level_sets(runs := int(sys.argv[1]) if len(sys.argv) > 1 else 20)
    extremes(runs)
