"""How often discovery finds the true terms, and how often its 95% intervals hold the true coefficients.

usage: python benchmarks/discover_coverage.py [DRAWS] [CASE...]
"""

import sys
import time
import warnings

import numpy as np
import systems

import saltus

NOISE = {"burgers": 0.2, "chaos": 0.3, "predators": 0.1}  # against each field's sd


def main(draws="100", *names):
    warnings.simplefilter("ignore", saltus.SaltusWarning)
    print(f"{'case':10} {'noise':>5} {'right terms':>12} {'coverage':>9} {'rms z':>6} {'CPU s':>6}   by coefficient")
    for name in names or NOISE:
        (clean, truth), noise, found, start = getattr(systems, name)(), NOISE[name], [], time.process_time()
        for seed in range(int(draws)):
            fit = saltus.discover(systems.noisy(clean, noise, seed), seed=seed, progress=False)
            ours = {equation["left"]: equation["right"] for equation in fit.to_dict()["equations"]}
            if all(ours.get(left, {}).keys() == terms.keys() for left, terms in truth.items()):
                pairs = [(ours[left][term], value) for left, terms in truth.items() for term, value in terms.items()]
                found.append([(own["low"] <= v <= own["high"], (own["mean"] - v) / own["sd"]) for own, v in pairs])
        # A draw with the wrong terms counts as a miss for every coefficient.
        covered, scores = np.array(found).T
        each, seconds = covered.sum(1) / int(draws), (time.process_time() - start) / int(draws)
        print(
            f"{name:10} {noise:5.0%} {len(found):5} of {draws:3} {each.mean():9.1%} {np.sqrt(np.mean(scores**2)):6.2f} "
            f"{seconds:6.2f}   {' '.join(f'{share:.0%}' for share in each)}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
