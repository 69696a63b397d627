"""Learning a survey's kernel: the posterior mode for each shape, and the shape with the highest evidence.

The priors come from the NumPyro model. The likelihood is evaluated in NumPy, so a growing survey compiles nothing.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro import handlers
from scipy.linalg import lapack

from saltus.equations.errors import InputError
from saltus.inference.gp_posterior import JITTER, Kernel, Readings
from saltus.inference.gp_prior import SCALES, Prior, Slope, climb
from saltus.models.gaussian_process import LEVEL_SD, SHAPES, correlation, correlation_decay
from saltus.models.tracing import sites_of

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


def split(scales: np.ndarray) -> list[Any]:
    """One entry for each of `SCALES`, from their values in a row."""
    return [*scales[:-4].reshape(2, -1), *scales[-4:]]


def log_likelihood(shape: str, log_scales: np.ndarray, gaps: np.ndarray, readings: Readings) -> Slope:
    """The log density of scaled readings, with its gradient and average information in the log scales."""
    axes, count = len(gaps), len(readings.values)
    length, effect_length, amplitude, effect, grain, noise = split(np.exp(2 * log_scales))
    squared, learned = (1 / length) @ gaps, np.isnan(readings.noise)
    smooth = correlation(shape, squared)

    # The covariance's derivative in each log scale but the noise; the last three are twice its terms.
    parts = np.zeros((len(log_scales) - 1, count * count))
    np.multiply(gaps, correlation_decay(shape, squared, smooth), out=parts[:axes])
    parts[-3], parts[-1] = smooth, squared == 0
    if shape == "additive":
        effects = correlation(shape, gaps / effect_length[:, None])
        parts[axes:-3], parts[-2] = gaps * effects, effects.sum(axis=0)
    sizes = np.array([*amplitude / length, *effect / effect_length, 2 * amplitude, 2 * effect, 2 * grain, 2 * noise])
    covariance = (0.5 * sizes[-4:-1] @ parts[-3:] + LEVEL_SD**2).reshape(count, count)
    covariance.flat[:: count + 1] += np.where(learned, noise, readings.noise**2) + JITTER * covariance[0, 0]
    factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
    if failed:
        return Slope(-np.inf, np.zeros(len(sizes)), np.eye(len(sizes)))
    weights = lapack.dpotrs(factor, readings.values, lower=True)[0]
    value = -0.5 * (weights @ readings.values + count * np.log(2 * np.pi)) - np.log(factor.diagonal()).sum()

    # Only one triangle of the inverse is filled, so a trace counts it twice and the diagonal once.
    inverse = lapack.dpotri(factor, lower=True)[0].T
    traces = 2 * (parts @ inverse.ravel()) - parts[:, :: count + 1] @ inverse.diagonal()
    pushes = np.vstack([parts.reshape(-1, count, count) @ weights, learned * weights])
    gradient = 0.5 * sizes * (pushes @ weights - np.append(traces, inverse.diagonal() @ learned))
    whitened = lapack.dtrtrs(factor, pushes.T * sizes, lower=True)[0]
    return Slope(value, gradient, 0.5 * whitened.T @ whitened)


def check_likelihood(model: Callable[..., None], dimensions: int) -> None:
    """Refuse a model whose likelihood is not `log_likelihood`, since an edit to it would have no effect."""
    rng = np.random.default_rng(0)
    trial = Readings(rng.random((4, dimensions)), rng.normal(size=4), np.array([np.nan, np.nan, 0.0, 0.3]))
    scales = rng.uniform(0.3, 0.9, 2 * dimensions + 4)

    def theirs(shape: jax.Array) -> jax.Array:
        values = dict(zip(SCALES, split(scales)), shape=shape)
        fixed = handlers.substitute(handlers.seed(model, 0), data=values)
        site = sites_of(fixed, trial.points, trial.noise, trial.values).get("readings")
        return site["fn"].log_prob(site["value"]).sum() if site else np.nan * shape

    with jax.enable_x64(True):
        found = np.asarray(jax.jit(jax.vmap(theirs))(np.arange(len(SHAPES))))
    ours = [log_likelihood(shape, np.log(scales), axis_gaps(trial.points), trial).value for shape in SHAPES]
    if not np.allclose(found, ours):
        raise InputError("A survey's model may change the priors, but must keep the likelihood of 'readings'.")


def fit(prior: Prior, readings: Readings, spans: np.ndarray, last: Fit, *, warm: bool) -> Fit:
    """The best kernel for readings that are not all equal. Raises `LinAlgError` if no shape can be fitted.

    If `warm`, `last` came from most of these readings, so the climbs start there and losing ones are cut short.
    """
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

    warm = warm and last.modes.shape[1] == prior.size
    modes = last.modes.copy() if warm else np.tile(prior.mode, (len(SHAPES), 1))
    evidence, rival = np.full(len(SHAPES), -np.inf), -np.inf
    leader = SHAPES.index(last.kernel.shape)
    with np.errstate(all="ignore"):
        for shape in sorted(prior.shapes, key=lambda shape: shape != leader):
            z, top = climb(functools.partial(slope, shape), modes[shape], rival if warm else -np.inf)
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
    length, effect_length, *sizes = split(np.exp(prior(modes[shape], shape)[0][1:]))
    amplitude, effect, grain, noise = (spread * float(size) for size in sizes)
    kernel = Kernel(tuple((length * spans).tolist()), amplitude, SHAPES[shape], centre, spread * LEVEL_SD, grain)
    if kernel.shape == "additive":
        kernel = replace(kernel, effect=effect, effect_length=tuple((effect_length * spans).tolist()))
    return Fit(kernel, noise, modes)
