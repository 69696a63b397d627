"""The CPU time of a survey's query, on a small grid beside scikit-learn (if installed) and on a large one.

usage: python benchmarks/survey_speed.py
"""

import importlib.util
import resource
import time
import warnings

import numpy as np
from survey import NOISE, THRESHOLDS, campaign, grid, waves
from threadpoolctl import threadpool_limits

from saltus.inference.level_sets import macro_f1

RUNS, QUERIES = 10, 132


def with_scikit_learn(sites, seed):
    """F1 and CPU seconds of the straddle rule on a regressor that is refitted at each query, after 10 spread out."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    rng, unit, truth, start = np.random.default_rng(seed), sites / sites.max(axis=0), waves(sites), time.process_time()
    kernel = kernels.ConstantKernel() * kernels.RBF([0.2, 0.2], (1e-2, 1e2)) + kernels.WhiteKernel(1e-2, (1e-6, 10))
    read, values, site = [], [], rng.integers(len(sites))
    while len(read) < QUERIES:
        read.append(site)
        values.append(truth[site] + NOISE * rng.normal())
        if len(read) < 10:
            site = np.linalg.norm(unit[:, None] - unit[read], axis=-1).min(axis=1).argmax()
            continue
        regressor = GaussianProcessRegressor(kernel, normalize_y=True).fit(unit[read], values)
        mean, sd = regressor.predict(unit, return_std=True)
        sd = np.sqrt(np.maximum(sd**2 - regressor.kernel_.k2.noise_level * np.var(values), 0))
        site = np.argmax(1.96 * sd - np.abs(mean[:, None] - THRESHOLDS).min(axis=1))
    return macro_f1(*(np.searchsorted(THRESHOLDS, field) for field in (mean, truth))), time.process_time() - start


def with_saltus(sites, seed):
    survey, seconds = campaign(sites, seed, QUERIES, thresholds=THRESHOLDS)
    return survey.f1(waves(sites)), seconds


def main():
    sites, methods = grid(25, 50), [with_saltus]
    print(f"First survey of the process, with compilation: {with_saltus(sites, 0)[1]:.2f} s")
    if importlib.util.find_spec("sklearn"):
        methods.append(with_scikit_learn)
    figures = np.mean([[method(sites, seed) for method in methods] for seed in range(RUNS)], axis=0)
    for method, (score, seconds) in zip(methods, figures):
        print(f"{method.__name__}: F1 {score:.3f}, {seconds:.2f} s, {1000 * seconds / QUERIES:.1f} ms a query")

    sites, rng = grid(250, 400), np.random.default_rng(0)
    survey, early = campaign(sites, 0, 800, thresholds=THRESHOLDS)
    seconds = []
    while survey.count < 1000:
        start, points = time.process_time(), survey.ask()
        survey.tell(points, waves(points) + NOISE * rng.normal())
        seconds.append(time.process_time() - start)
    print(f"100,000 candidates: {(early + sum(seconds)) / 1000:.3f} s a query over 1,000 readings;", end=" ")
    print(f"{np.mean(seconds):.3f} s over the last 200, of which the refit took {max(seconds):.1f} s")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB (as Linux counts it)")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main()
