"""`find_jumps`: from readings and an equation to the posterior of its coefficients."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import xarray as xr

from saltus.equations.errors import InputError
from saltus.equations.problem import listed
from saltus.equations.study import Study
from saltus.inference.fit import Profiles
from saltus.inference.search import Search
from saltus.jumps import curves, doubts, maps
from saltus.jumps.result import JumpFit, stored_field
from saltus.jumps.stages import Found, Reading, Texts, from_plateaus, from_posterior, prepare, proposed, read_plateaus
from saltus.models.piecewise import piecewise
from saltus.models.priors import Priors, with_priors
from saltus.reading import Data, read_table
from saltus.result import estimate
from saltus.runtime import running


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
    """
    table = read_table(data)
    study = prepare(table, equation, unknown, conditions=conditions, periodic=periodic, hidden=hidden)
    model, (first_rng, rng) = with_priors(model, priors), np.random.default_rng(seed).spawn(2)

    def first_stages() -> tuple[Any, dict[str, Reading]]:
        from saltus.pinn.training import train  # Flax is slow to import, so that too goes beside stage 3

        with jax.enable_x64(True):
            pinn = train(study, first_rng)
            return pinn, read_plateaus(study, pinn.at, seed)

    with running(8, progress=progress, large=len(study.axes) > 2) as bar, ThreadPoolExecutor(1) as pool:

        def tick(doing: str) -> None:
            bar.set_description_str(doing, refresh=False)
            bar.update(bar.n < bar.total)

        def hints() -> Profiles:
            pinn, readings = early.result()
            return proposed(study, pinn.at, readings)

        tick("Smoothing the readings")
        assert study.scales  # both threads need them
        early = pool.submit(first_stages)
        tick("Training the PINN")
        if refine:
            try:
                posterior = Search(model, hints, rng, tick).posterior(study)
            except np.linalg.LinAlgError:
                raise InputError(
                    "The equation is singular or undefined on these readings, so it cannot be fitted."
                ) from None
        pinn, readings = early.result()
        found = from_posterior(posterior, rng) if refine else from_plateaus(study, pinn.at, readings, rng)

    groups, entries = _groups(study, found)
    groups["pinn"] = xr.Dataset({"loss": ("step", pinn.loss)})
    for name, reading in readings.items():
        plateaus = reading.plateaus
        groups[f"pinn/{name}"] = xr.Dataset(
            {"points": (("point", "axis"), reading.points), "value": ("point", reading.values)}
        )
        groups[f"plateaus/{name}"] = xr.Dataset(
            {
                "k": (("chain", "draw"), plateaus.count),
                "level": (("sample", "number"), plateaus.levels),
                "state": ("point", plateaus.states),
            },
            attrs={"background": plateaus.background},
        )
    warnings = [doubts.UNREFINED]
    if refine:
        traces = {str(name): trace.values for name, trace in groups["posterior"].items()}
        warnings = [
            *doubts.about_fit(posterior),
            *doubts.about_levels(posterior, entries),
            *doubts.about_chains(traces),
        ]
    else:
        for name, reading in readings.items():
            entries[name]["k_probabilities"] = {str(k): p for k, p in reading.plateaus.k_probabilities.items()}
            entries[name]["stepwise"] = reading.plateaus.background < 0.8
    summary = {
        "coefficients": entries,
        "noise": {name: estimate(draws) for name, draws in found.noise.items()},
        "spikes": {name: int(spikes.sum()) for name, spikes in found.spikes.items()},
        "dropped_rows": len(table) - max(len(each.values) for each in study.readings.values()),
        "warnings": warnings,
    }
    settings = {
        "equation": listed(equation),
        "unknown": listed(unknown),
        "conditions": listed(conditions),
        "periodic": {name: [float(end) for end in ends] for name, ends in (periodic or {}).items()},
        "hidden": listed(hidden),
        "priors": {site: type(prior).__name__ for site, prior in (priors or {}).items()},
        "refine": refine,
        "seed": int(seed),
        "coords": study.problem.coords,
        "unknowns": study.problem.unknowns,
    }
    return JumpFit.build(groups, summary=summary, settings=settings)


def _groups(study: Study, found: Found) -> tuple[dict[str, xr.Dataset], dict[str, dict[str, Any]]]:
    """The arrays of a result, and each coefficient's entry in its summary."""
    groups, entries, traces = {}, {}, {f"{name}_noise": draws for name, draws in found.noise.items()}
    for name, coords in study.problem.unknowns.items():
        kind: Any = maps if len(coords) == 2 else curves
        groups[f"coefficients/{name}"] = kind.stored([draw[name] for draw in found.coefficients])
        entries[name], own = kind.summarised(groups[f"coefficients/{name}"], study.axes)
        traces |= {f"{name}_{part}": trace for part, trace in own.items()}
    traces |= {site.replace(".", "_"): trace for site, trace in found.extra.items()}
    posterior = xr.Dataset(
        {
            name: (
                ("chain", "draw", *(f"{name}_dim_{i}" for i in range(trace.ndim - 1))),
                trace.reshape(found.chains, -1, *trace.shape[1:]),
            )
            for name, trace in traces.items()
        }
    )
    posterior = posterior.assign_coords({dim: np.arange(size) for dim, size in posterior.sizes.items()})
    groups["posterior"] = posterior.drop_vars("log_density", errors="ignore")
    if "log_density" in posterior:
        groups["sample_stats"] = posterior[["log_density"]].rename(log_density="lp")
    for name, (bases, weights) in found.fields.items():
        groups[f"fields/{name}"] = stored_field(bases, weights)
    for name, readings in study.readings.items():
        columns = {"value": ("reading", readings.values), "spike": ("reading", found.spikes[name])}
        groups[f"readings/{name}"] = xr.Dataset({"points": (("reading", "axis"), readings.points), **columns})
    return groups, entries
