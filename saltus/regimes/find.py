"""`find_regimes`: how many regimes a series has, their levels, and when they switch."""

import functools
from collections.abc import Callable, Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from saltus.equations.errors import InputError
from saltus.inference.kernel import BirthDeath
from saltus.inference.regimes import RegimeMoves
from saltus.models.markov import markov_switching
from saltus.models.mixture import gaussian_mixture
from saltus.models.priors import Priors, with_priors
from saltus.models.scale import Scale
from saltus.reading import Data
from saltus.regimes.problem import Problem
from saltus.regimes.report import report
from saltus.regimes.result import RegimeFit
from saltus.regimes.sampling import sample
from saltus.regimes.series import read_series
from saltus.runtime import running

Model = Callable[..., None]
# Each ready model, with its default largest count: Richardson and Green's for the mixture.
MODELS: dict[str, tuple[Model, int]] = {"markov": (markov_switching, 10), "mixture": (gaussian_mixture, 30)}


def find_regimes(
    data: Data | ArrayLike,
    series: str | Sequence[str] | None = None,
    *,
    model: str | Model = "markov",
    priors: Priors | None = None,
    max_k: int | None = None,
    k: int | None = None,
    draws: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> RegimeFit:
    """Find how many regimes a series has, what they are, and when they switch.

    Parameters
    ----------
    data : path, DataFrame, Series, xarray object, dict of arrays or array
        Evenly spaced rows, with NaN or an empty cell for a gap. A column of times, if there is one, puts them in order.
    series : str or list of str, optional
        The columns to read, which switch together. Needed if a table has several numeric ones.
    model : "markov", "mixture" or a function
        Regimes that persist; rows in no order; or an edited copy of `saltus.models.markov` or `.mixture`.
    priors : dict, optional
        NumPyro distributions, in the data's units, to replace the priors of the named sites.
    max_k : int, optional
        The most regimes allowed: by default 30 for "mixture", and otherwise 10.
    k : int, optional
        Describe the regimes given this count, in place of the most probable. It leaves p(K) alone.
    draws : int, optional
        Draws for each of the four chains. By default they run until the answer settles, within a limit.
    seed : int
        The same seed gives the same result.
    progress : bool
        Whether to show a bar on standard error.
    """
    read = read_series(data, series, ordered=model != "mixture")
    if isinstance(model, str) and model not in MODELS:
        raise InputError(f"There is no model {model!r}. Choose {' or '.join(MODELS)}, or pass a function.")
    function, slots = MODELS[model] if isinstance(model, str) else (model, MODELS["markov"][1])
    for name, value, least in [("max_k", max_k, 1), ("k", k, 1), ("draws", draws, 1), ("seed", seed, 0)]:
        if value is not None and not (isinstance(value, Integral) and int(value) >= least):
            raise InputError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    slots = int(max_k or slots)
    if k and k > slots:
        raise InputError(f"k is {k}, but max_k allows only {slots} regimes.")

    scale = Scale.without_spikes(read.y) if model == "markov" else Scale.of(read.y)
    problem = Problem(BirthDeath(with_priors(_bound(function, slots), priors), RegimeMoves()), read.y, scale)
    with running(3, progress=progress) as bar:
        bar.set_description("Sampling regimes", refresh=False)
        coarsen, rescue = model == "markov" and "memory" not in (priors or {}), isinstance(model, str) and not priors
        rng = np.random.default_rng(seed)
        problem, found = sample(problem, rng, bar, draws=draws, k=k, coarsen=coarsen, rescue=rescue)
        bar.update()
        groups, summary = report(problem, found, read)
    settings = {
        "model": model if isinstance(model, str) else "custom",
        "series": read.names,
        "clock": read.clock,
        "max_k": slots,
        "seed": int(seed),
    }
    return RegimeFit.build(groups, summary=summary, settings=settings, data=read.source)


@functools.lru_cache(maxsize=32)
def _bound(model: Model, slots: int) -> Model:
    """The same object for the same arguments, so that a second call finds its sampler compiled."""
    return functools.partial(model, slots=slots)
