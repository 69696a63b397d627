"""The straddle rule on a library's Gaussian process, refitted at each query after ten that are spread out."""

import functools

import numpy as np

SPREAD_OUT = 10


def _survey(posterior, sites, values, thresholds, errors, seed):
    unit, read = (sites - sites.min(0)) / np.ptp(sites, axis=0), [np.random.default_rng(seed).integers(len(sites))]
    while len(read) < SPREAD_OUT:
        read.append(np.linalg.norm(unit[:, None] - unit[read], axis=-1).min(1).argmax())
    while len(read) <= len(errors):
        mean, variance = posterior(unit[read], values[read] + errors[: len(read)], unit)
        read.append(np.argmax(1.96 * np.sqrt(np.maximum(variance, 0)) - np.abs(mean[:, None] - thresholds).min(1)))
    return np.searchsorted(thresholds, mean).tolist()


def _scikit_learn(points, readings, sites):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = kernels.ConstantKernel() * kernels.RBF([0.2, 0.2], (1e-2, 1e2)) + kernels.WhiteKernel(1e-2, (1e-6, 10))
    regressor = GaussianProcessRegressor(kernel, normalize_y=True).fit(points, readings)
    mean, sd = regressor.predict(sites, return_std=True)
    return mean, sd**2 - regressor.kernel_.k2.noise_level * readings.var()


def _botorch(points, readings, sites):
    import botorch
    import gpytorch
    import torch

    model = botorch.models.SingleTaskGP(torch.tensor(points), torch.tensor(readings)[:, None])
    botorch.fit_gpytorch_mll(gpytorch.ExactMarginalLogLikelihood(model.likelihood, model))
    with torch.no_grad():
        halves = [model.posterior(half) for half in torch.tensor(sites).chunk(2)]  # quicker than all at once
        return torch.cat([torch.hstack([half.mean, half.variance]) for half in halves]).numpy().T


scikit_learn, botorch = (functools.partial(_survey, posterior) for posterior in (_scikit_learn, _botorch))
