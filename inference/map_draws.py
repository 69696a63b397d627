"""Joint draws of a surveyed field, for the quantities that depend on many sites at once: areas and extremes."""

import numpy as np

from saltus.inference.gp_field import Belief
from saltus.inference.gp_posterior import Posterior
from saltus.inference.level_sets import Verdict, class_probabilities, tail
from saltus.inference.site_choice import sample_by_size

DRAWS = 1000
# Draws are made at this many of the sites that matter, since their cost is the cube of the number.
SITES = 700
# A learned kernel errs alike over the whole map, as when it blunts every peak. This share of the variance is common to
# all sites, which is what brought the area intervals of real terrain and narrow plumes to their stated coverage.
COMMON = 0.05


def draw_field(posterior: Posterior, belief: Belief, sites: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws (DRAWS, sites) with the posterior's correlations and the belief's means, sd and tails."""
    covariance = posterior.covariance(sites, sites)
    np.fill_diagonal(covariance, posterior.sd[sites] ** 2)
    sizes, axes = np.linalg.eigh(covariance)
    root = axes * np.sqrt(np.maximum(sizes, 0.0))
    errors = rng.normal(size=(DRAWS, len(sites))) @ root.T / np.linalg.norm(root, axis=1)
    if np.isfinite(belief.freedom):
        errors = np.sqrt(1 - COMMON) * errors + np.sqrt(COMMON) * rng.normal(size=(DRAWS, 1))
        errors /= np.sqrt(rng.chisquare(belief.freedom, (DRAWS, 1)) / belief.freedom)
    return belief.mean[sites] + belief.sd[sites] * errors


def draw_areas(
    posterior: Posterior, belief: Belief, verdict: Verdict, area: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draws (DRAWS, classes) of each class's area, where each candidate stands for its entry in `area`."""
    chances = class_probabilities(verdict, belief)
    expected, doubt = area @ chances, area * np.sqrt(1 - chances.max(axis=1))
    if not doubt.any():
        return np.tile(expected, (DRAWS, 1))
    sites, weights = sample_by_size(doubt, SITES, rng)
    field, shifts = draw_field(posterior, belief, sites, rng), rng.normal(size=(DRAWS, 1))
    labels = np.zeros(field.shape, int)
    for threshold, blur in zip(verdict.thresholds, verdict.blur):
        labels += field > threshold + blur * shifts
    totals = np.stack([(labels == label) @ (weights * area[sites]) for label in range(len(expected))], axis=1)
    # A site that stands for several adds its own scatter several times over, which is taken out again.
    excess = (weights * (weights - 1) * area[sites] ** 2) @ (chances[sites] * (1 - chances[sites]))
    shrink = np.sqrt(np.clip(1 - excess / np.maximum(totals.var(axis=0), np.finfo(float).eps * excess + 1e-300), 0, 1))
    return np.clip(expected + shrink * (totals - (weights * area[sites]) @ chances[sites]), 0.0, area.sum())


def draw_extreme(posterior: Posterior, belief: Belief, sign: int, rng: np.random.Generator) -> np.ndarray:
    """Draws (DRAWS,) of the greatest value at any candidate, or of the least for a `sign` of -1."""
    height, open_sites = sign * belief.mean, np.flatnonzero(belief.sd > 0)
    known = height[belief.sd == 0].max(initial=-np.inf)
    chances = tail((height.max() - height[open_sites]) / belief.sd[open_sites], belief.freedom)
    if not chances.any():
        return np.full(DRAWS, sign * known)
    sites = open_sites[sample_by_size(chances, SITES, rng)[0]]
    return sign * np.maximum((sign * draw_field(posterior, belief, sites, rng)).max(axis=1), known)
