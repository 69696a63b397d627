"""Learning a survey's kernel: the posterior mode for each shape, and the shape with the highest evidence.

The priors come from the NumPyro model. The likelihood is evaluated in NumPy, so a growing survey compiles nothing.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from numpyro import handlers
from scipy.linalg import lapack

from saltus.equations.errors import InputError
from saltus.inference.gp_posterior import JITTER, Kernel, Readings
from saltus.inference.gp_prior import SCALES, Prior, Slope, climb
from saltus.models.gaussian_process import LEVEL_SD, SHAPES, correlation, correlation_decay

# More readings than this barely sharpen the few scales, and each step costs their cube.
MOST_FITTED = 1200


class Fit(NamedTuple):
    """The chosen kernel and noise in the data's units, and each shape's mode (shapes, latent) for the next start."""

    kernel: Kernel
    noise: float
    modes: np.ndarray


def axis_gaps(points: np.ndarray) -> np.ndarray:
    """The squared distances between all pairs of points along each axis, shape (d, n * n)."""
    return np.array([np.subtract.outer(axis, axis).ravel() ** 2 for axis in points.T])


def log_likelihood(shape: str, log_scales: np.ndarray, gaps: np.ndarray, readings: Readings) -> Slope:
    """The log density of scaled readings, with its gradient and average information in the log scales."""
    count, variances = len(readings.values), np.exp(2 * log_scales)
    lengths, (amplitude, grain, noise) = variances[:-3], variances[-3:]
    squared = ((1 / lengths) @ gaps).reshape(count, count)
    smooth, same, learned = correlation(shape, squared), squared == 0, np.isnan(readings.noise)
    covariance = amplitude * smooth + LEVEL_SD**2
    covariance[same] += grain
    jitter = JITTER * (LEVEL_SD**2 + amplitude + grain)
    covariance.flat[:: count + 1] += np.where(learned, noise, readings.noise**2) + jitter
    factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
    if failed:
        return Slope(-np.inf, np.zeros(len(variances)), np.eye(len(variances)))
    weights = lapack.dpotrs(factor, readings.values, lower=True)[0]
    value = -0.5 * (weights @ readings.values + count * np.log(2 * np.pi)) - np.log(factor.diagonal()).sum()

    # Only one triangle of the inverse is filled, so a trace counts it twice and the diagonal once.
    inverse = lapack.dpotri(factor, lower=True)[0].T
    diagonal = inverse.diagonal()
    decay = correlation_decay(shape, squared, smooth)
    stretches = [gap.reshape(count, count) * decay for gap in gaps]
    pushes = np.array([*(part @ weights for part in (*stretches, smooth, same)), learned * weights])
    traces = [2 * np.vdot(inverse, part) for part in stretches]
    traces += [2 * np.vdot(inverse, smooth) - diagonal.sum(), 2 * inverse[same].sum() - diagonal.sum()]
    sizes = np.array([*amplitude / lengths, 2 * amplitude, 2 * grain, 2 * noise])
    gradient = 0.5 * sizes * (pushes @ weights - [*traces, diagonal @ learned])
    whitened = lapack.dtrtrs(factor, pushes.T * sizes, lower=True)[0]
    return Slope(value, gradient, 0.5 * whitened.T @ whitened)


def check_likelihood(model: Callable[..., None], dimensions: int) -> None:
    """Refuse a model whose likelihood is not `log_likelihood`, since an edit to it would have no effect."""
    rng = np.random.default_rng(0)
    trial = Readings(rng.random((4, dimensions)), rng.normal(size=4), np.array([np.nan, np.nan, 0.0, 0.3]))
    scales = rng.uniform(0.3, 0.9, dimensions + 3)

    def theirs(shape: jax.Array) -> jax.Array:
        values = dict(zip(SCALES, [scales[:-3], *scales[-3:]]), shape=shape)
        fixed = handlers.substitute(handlers.seed(model, 0), data=values)
        site = handlers.trace(fixed).get_trace(trial.points, trial.noise, trial.values).get("readings")
        return site["fn"].log_prob(site["value"]).sum() if site else np.nan * shape

    with jax.enable_x64(True):
        found = np.asarray(jax.jit(jax.vmap(theirs))(np.arange(len(SHAPES))))
    ours = [log_likelihood(shape, np.log(scales), axis_gaps(trial.points), trial).value for shape in SHAPES]
    if not np.allclose(found, ours):
        raise InputError("A survey's model may change the priors, but must keep the likelihood of 'readings'.")


def fit(prior: Prior, readings: Readings, spans: np.ndarray, last: Fit) -> Fit:
    """The best kernel for readings that are not all equal. Raises `LinAlgError` if no shape can be fitted."""
    centre, spread = float(readings.values.mean()), float(readings.values.std())
    if len(readings.values) > MOST_FITTED:
        readings = readings.take(np.random.default_rng(0).choice(len(readings.values), MOST_FITTED, replace=False))
    scaled = Readings(readings.points / spans, (readings.values - centre) / spread, readings.noise / spread)
    gaps = axis_gaps(scaled.points)

    def slope(shape: int, z: np.ndarray) -> Slope:
        values, jacobian = prior(z, shape)
        data, chain = log_likelihood(SHAPES[shape], values[1:], gaps, scaled), jacobian[1:]
        return Slope(
            values[0] + data.value,
            jacobian[0] + data.gradient @ chain,
            prior.curvature + chain.T @ data.curvature @ chain,
        )

    modes = last.modes.copy() if last.modes.shape[1] == prior.size else np.tile(prior.mode, (len(SHAPES), 1))
    evidence, rival = np.full(len(SHAPES), -np.inf), -np.inf
    leader = SHAPES.index(last.kernel.shape)
    with np.errstate(all="ignore"):
        for shape in sorted(prior.shapes, key=lambda shape: abs(shape - leader)):
            z, top = climb(functools.partial(slope, shape), modes[shape], rival)
            laplace = top.value - 0.5 * np.linalg.slogdet(top.curvature)[1]
            if np.isfinite(laplace):
                modes[shape], evidence[shape], rival = z, laplace, max(rival, top.value)
    best = int(evidence.argmax())
    if not np.isfinite(evidence[best]):
        raise np.linalg.LinAlgError("no kernel gives the readings a finite density")
    return _in_data_units(prior, modes, best, centre, spread, spans)


def guess(prior: Prior, centre: float, spread: float, spans: np.ndarray) -> Fit:
    """The prior's mode with its roughest shape, for when there is nothing to learn from."""
    return _in_data_units(prior, np.tile(prior.mode, (len(SHAPES), 1)), prior.shapes[-1], centre, spread, spans)


def _in_data_units(prior: Prior, modes: np.ndarray, shape: int, centre: float, spread: float, spans: np.ndarray) -> Fit:
    scales = np.exp(prior(modes[shape], shape)[0][1:])
    amplitude, grain, noise = (spread * scales[-3:]).tolist()
    length = tuple((scales[:-3] * spans).tolist())
    return Fit(Kernel(length, amplitude, SHAPES[shape], centre, spread * LEVEL_SD, grain), noise, modes)
