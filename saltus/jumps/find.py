"""`find_jumps`: from readings and an equation to the posterior of its coefficients."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import xarray as xr

from saltus.equations.errors import InputError
from saltus.equations.problem import listed
from saltus.equations.study import Study
from saltus.inference.fit import Profiles
from saltus.inference.search import Posterior, Search
from saltus.jumps import doubts
from saltus.jumps.draws import from_plateaus, from_posterior
from saltus.jumps.preparing import Texts, prepare
from saltus.jumps.result import JumpFit
from saltus.jumps.resuming import Checkpoint
from saltus.jumps.stages import Groups, Network, proposed, read_plateaus, sampled
from saltus.models.piecewise import piecewise
from saltus.models.priors import Priors, with_priors
from saltus.reading import Data, Source
from saltus.result import estimate
from saltus.runtime import running

NO_PLATEAUS = 0.6  # share of a network's curve on no plateau, above which it counts as smooth


def find_jumps(
    data: Data,
    equation: Texts,
    unknown: Texts,
    *,
    conditions: Texts = (),
    periodic: Mapping[str, tuple[float, float]] | None = None,
    hidden: Texts = (),
    priors: Priors | None = None,
    model: Callable[..., None] = piecewise,
    refine: bool = True,
    seed: int = 0,
    progress: bool = True,
) -> JumpFit:
    """Find where the coefficients of an equation jump, and to what.

    Parameters
    ----------
    data
        A path, DataFrame, xarray object or dict of arrays, with a column for each coordinate, field and input.
    equation
        Such as "u_t = c*u_xx", or a list with one equation for each field.
    unknown
        Such as "c(t)" or "k(x,y)", or "c" for a constant, or a list of them.
    conditions
        Any that are known exactly, such as "u(x=0) = 0". None is needed; they narrow the intervals.
    periodic
        The ends of each periodic coordinate, such as {"x": (0, 6.28)}.
    hidden
        Fields that were not measured.
    priors
        Replacements by site name, such as {"level": dist.LogNormal(-2, 1)}, or "c.level" for one unknown.
    model
        An edited copy of `saltus.models.piecewise.piecewise`.
    refine
        False stops after the PINN and the mixture, whose intervals describe the network and not the readings.
    seed
        The same seed gives the same result.
    progress
        Show a bar on standard error when the work takes more than two seconds.

    After Ctrl-C, the same call goes on from the stages that had finished.
    """
    study, table = prepare(data, equation, unknown, conditions=conditions, periodic=periodic, hidden=hidden)
    if study.gauges and any(site.endswith("level") for site in priors or ()):
        raise InputError(
            f"The equation determines only ratios of {next(iter(study.gauges))}, and a prior on a level cannot set "
            "their scale. Write the known size into the equation, as a source term or a number."
        )
    settings = {
        "equation": listed(equation),
        "unknown": listed(unknown),
        "conditions": listed(conditions),
        "periodic": {name: [float(end) for end in ends] for name, ends in (periodic or {}).items()},
        "hidden": listed(hidden),
        "priors": {site: type(prior).__name__ for site, prior in (priors or {}).items()},
        "model": None if model is piecewise else getattr(model, "__name__", "custom"),
        "refine": refine,
        "seed": int(seed),
        "coords": study.problem.coords,
        "unknowns": study.problem.unknowns,
    }
    model, rng = with_priors(model, priors), np.random.default_rng([seed, 3])
    with running(8, progress=progress) as bar, Checkpoint(study, table, settings) as done:

        def tick(doing: str) -> None:
            bar.set_description_str(doing, refresh=False)
            bar.update(bar.n < bar.total)

        tick("Smoothing the readings")
        assert study.scales  # both threads need them
        tick("Training the PINN")
        if refine:
            posterior = _all_stages(study, done, model, seed, rng, tick)
            found = from_posterior(posterior, rng)
        else:
            network = _stage_1(study, done.groups, seed, lambda: None)
            done.groups |= read_plateaus(study, done.groups, seed)
            found = from_plateaus(study, network, done.groups, rng)

    groups, entries = found.stored(study)
    groups["data"] = xr.Dataset({"value": (("row", "column"), table.to_numpy())}, {"column": list(table)})
    summary: dict[str, Any] = {
        "coefficients": entries,
        "noise": {name: estimate(draws) for name, draws in found.noise.items()},
        "spikes": {name: int(spikes.sum()) for name, spikes in found.spikes.items()},
    }
    for name, coords in study.problem.unknowns.items():
        if "jumps" in entries[name]:
            entries[name]["jumps"] = [Source.of(table).dated(coords[0], jump) for jump in entries[name]["jumps"]]
        if coords and not refine:
            plateaus = done.groups[f"plateaus/{name}"]
            counts = plateaus["k"].values
            entries[name]["k_probabilities"] = {str(k): float(np.mean(counts == k)) for k in np.unique(counts)}
            entries[name]["stepwise"] = bool(plateaus.attrs["background"] < NO_PLATEAUS)
    if refine:
        traces = {str(name): trace.values for name, trace in groups["posterior"].items()}
        summary["ratios"] = doubts.ratios(study, traces)
        summary["cells"] = posterior.meshed.cells
        summary["inflation"] = posterior.inflation
        summary["warnings"] = [
            *doubts.about_scale(study),
            *doubts.about_fit(posterior),
            *doubts.about_levels(study, entries),
            *doubts.about_blind_spots(posterior),
            *doubts.about_chains(traces),
        ]
    else:
        summary["warnings"] = [doubts.UNREFINED, *doubts.about_scale(study)]
    fit = JumpFit.build(groups | done.groups, summary=summary, settings=settings, data=table)
    fit.model = model
    return fit


def _stage_1(study: Study, groups: Groups, seed: int, pause: Callable[[], None]) -> Network:
    from saltus.pinn.training import train  # Flax is slow to import, so that too goes beside stage 3

    pinn = train(study, np.random.default_rng([seed, 1]), pause=pause)
    misfit = pinn.costs[:, : len(study.readings)].mean(1)  # of the readings, against their variance
    groups |= {"pinn": xr.Dataset({"loss": ("step", misfit)}), **sampled(study, pinn.at)}
    return pinn.at


def _all_stages(
    study: Study,
    done: Checkpoint,
    model: Callable[..., None],
    seed: int,
    rng: np.random.Generator,
    tick: Callable[[str], None],
) -> Posterior:
    """Stages 1 and 2 run in a thread, beside the start of stage 3."""
    stopped = threading.Event()

    def pause() -> None:
        if stopped.is_set():
            raise CancelledError

    def first_stages() -> Profiles:
        with jax.enable_x64(True):
            if "pinn" not in done.groups:
                _stage_1(study, done.groups, seed, pause)
            pause()
            if not any(name.startswith("plateaus") for name in done.groups):
                done.groups |= read_plateaus(study, done.groups, seed)
            return proposed(study, done.groups)

    with ThreadPoolExecutor(1) as pool:
        try:
            hints = pool.submit(first_stages).result
            posterior = Search(model, hints, rng, tick, done.reach).posterior(study, done.reached)
            hints()
        except np.linalg.LinAlgError:
            raise InputError("The equation is singular or undefined on these readings: it cannot be fitted.") from None
        finally:
            stopped.set()
    return posterior
