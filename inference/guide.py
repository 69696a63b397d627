"""Tables that steer the proposals of `JumpMoves`: from the residuals, from stage 2, and from the model's priors."""

from collections.abc import Mapping

import numpy as np
from scipy.ndimage import gaussian_filter1d

from saltus.inference.fit import Profiles
from saltus.inference.jump_moves import BINS, Guide
from saltus.inference.linearise import Linearised
from saltus.inference.profile import Profile
from saltus.models.evidence import DRIFT_TERMS, LEVELS

MIDDLES = (np.arange(BINS) + 0.5) / BINS


def guide(around: Linearised, hints: Profiles, prior: Mapping[str, np.ndarray], temperature: float) -> Guide:
    """`prior` holds draws of each continuous site."""
    sds = around.fit.split(np.sqrt(around.variance * temperature * around.fit.variances))
    births, strides, anchors, centres, spreads = {}, {}, {}, {}, {}
    for name, shape in around.fit.profiles.items():
        level, drift = _gaussian((prior[f"{name}.level"] / shape.scale) ** shape.power, shape.levels), (0.0, 1.0)
        coords, hint = around.evidence.unknowns[name].coords, hints[name]
        if coords and isinstance(shape, Profile) and isinstance(hint, Profile):
            drift = _gaussian(prior[f"{name}.drift"], shape.drift)
            known = np.histogram(np.r_[shape.places, hint.places], BINS, (0, 1))[0]
            parts = np.ones(BINS), gaussian_filter1d(known + 1e-9, 2.0), _scores(around, name, shape) ** 4 + 1e-99
            births[name] = np.mean([part / part.sum() for part in parts], axis=0)
            # Away from the fit's own jumps, any jump is small or new, and its place is less sure.
            distance = np.maximum(np.abs(MIDDLES[:, None] - shape.places) - 1 / BINS, 0)
            strides[name] = np.min(shape.with_parameters(sds[name]).places + 0.1 * distance, axis=1, initial=0.02)
            anchors[name] = shape.places[distance.argmin(1)] if shape.places.size else MIDDLES
        centres[name], spreads[name] = np.array(LEVELS * [level] + DRIFT_TERMS * [drift] if coords else [level]).T
    walk = {
        site: np.subtract(*np.quantile(draws, [0.84, 0.16], axis=0))
        for site, draws in prior.items()
        if not site.endswith((".place", ".drift", ".noise"))
    }
    return Guide(births, strides, anchors, centres, spreads, walk)


def _scores(around: Linearised, name: str, profile: Profile) -> np.ndarray:
    """The score test for one more jump in each bin."""
    unknown, ends = around.evidence.unknowns[name], np.r_[profile.places, 1]
    start, stop = (np.searchsorted(unknown.nodes, each - 1e-9) for each in (MIDDLES, ends[ends.searchsorted(MIDDLES)]))
    steps, own = unknown.table[stop] - unknown.table[start], np.linalg.qr(around.own.T)[0]
    steps = steps - steps @ own @ own.T
    sizes = np.sum(steps**2, axis=1)
    return (steps @ around.misfit) ** 2 / (sizes + 1e-9 * sizes.max() + 1e-99)


def _gaussian(draws: np.ndarray, fitted: np.ndarray) -> tuple[float, float]:
    """A Gaussian like the draws. If their tails are heavy, it is wide enough not to pull on the fitted values."""
    low, first, middle, third, high = np.quantile(draws, [0.025, 0.25, 0.5, 0.75, 0.975])
    heavy = high - low > 4 * (third - first)
    return middle, max((high - low) / 4, heavy * np.max(np.abs(fitted - middle), initial=0))
