"""From the draws of a search to the arrays and the summary of a `Discovery`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from saltus.discovery.measurements import Measurements
from saltus.discovery.result import equation_text
from saltus.equations.paths import DEGREE
from saltus.inference.path_likelihood import PathLikelihood
from saltus.inference.term_fit import Fit
from saltus.inference.term_posterior import Draws, Explorer
from saltus.inference.window_likelihood import WindowLikelihood
from saltus.models.equation_terms import deviance, inflation
from saltus.result import estimate

MOST_RIVALS = 5
STARTS = 30  # draws of the error in the first steps of each fitted trajectory
BEYOND = 4  # terms more than the best equations have, on the front
LEAST_PROBABILITY = 0.01  # of a rival that is reported
MOST_UNEXPLAINED = 0.6  # of the left side's root mean square: past it, the best equation is no equation
NOTABLE_UNEXPLAINED = 0.1
MOST_DISAGREEMENT = 0.4  # between chains, in the best equation's probability


def report(data: Measurements, found: Sequence[tuple[Explorer, Draws]]) -> tuple[dict[str, xr.Dataset], dict[str, Any]]:
    summary: dict[str, Any] = {name: [] for name in ("equations", "rivals", "front")}
    summary |= {"inclusion": {}, "parameters": {}, "noise": {}, "warnings": list(data.notes)}
    sides: dict[tuple[str, str], np.ndarray] = {}
    terms: dict[tuple[str, str], np.ndarray] = {}
    for explorer, draws in found:
        likelihood, fit = explorer.likelihood, explorer.best.fit
        for number, name in enumerate(likelihood.fields):
            lefts, rights = _named(explorer, draws, number)
            sides |= {(name, left): chosen for left, chosen in lefts.items()}
            terms |= rights
            _summarise(summary, name, lefts, rights, likelihood.unexplained(fit)[number])
        summary["front"] += _front(explorer)
        summary["parameters"] |= _parameters(explorer)
    for (left, term), values in sorted(terms.items(), key=lambda item: -np.count_nonzero(item[1])):
        summary["inclusion"].setdefault(left, {})[term] = float(np.mean(values != 0))

    density = np.sum([draws.log_density for _, draws in found], axis=0)
    posterior = xr.Dataset(
        {
            "coefficient": (
                ("chain", "draw", "term"),
                np.moveaxis(np.reshape([*terms.values()], (-1, *density.shape)), 0, -1),
            ),
            "chosen": (("chain", "draw", "side"), np.stack([*sides.values()], -1).astype(np.int8)),
        },
        {
            "chain": np.arange(density.shape[0]),
            "draw": np.arange(density.shape[1]),
            "term": np.array([f"{left}: {term}" for left, term in terms], str),
            "side": [left for _, left in sides],
            "field": ("side", [name for name, _ in sides]),
        },
    )
    groups = {"posterior": posterior, "sample_stats": xr.Dataset({"lp": (("chain", "draw"), density)})}
    return groups | _records(data, found[0][0], summary), summary


def _named(
    explorer: Explorer, draws: Draws, number: int
) -> tuple[dict[str, np.ndarray], dict[tuple[str, str], np.ndarray]]:
    """For one field: which draws have each left side, and the coefficients by left side and term."""
    vocabulary, values = explorer.likelihood.vocabulary, explorer.best.fit.values
    lefts: dict[str, np.ndarray] = {}
    rights: dict[tuple[str, str], np.ndarray] = {}
    for form in np.unique(draws.form):
        left, chosen = vocabulary.text(draws.forms[form][number], values), draws.form == form
        lefts[left] = lefts.get(left, False) | chosen
        for (equation, term), column in zip(draws.slots, np.moveaxis(draws.coefficients, -1, 0)):
            if equation == number and column[chosen].any():
                key = left, vocabulary.text(term, values)
                rights[key] = rights.get(key, 0.0) + column * chosen
    return lefts, rights


def _summarise(
    summary: dict[str, Any],
    name: str,
    lefts: dict[str, np.ndarray],
    rights: dict[tuple[str, str], np.ndarray],
    unexplained: float,
) -> None:
    present = np.stack([*lefts.values(), *rights.values()], -1) != 0
    patterns, kinds, counts = np.unique(
        present.reshape(-1, present.shape[-1]), axis=0, return_inverse=True, return_counts=True
    )
    kinds, equations = kinds.reshape(present.shape[:-1]), []
    for kind in np.argsort(-counts, kind="stable")[: MOST_RIVALS + 1]:
        held = [key for key, there in zip(rights, patterns[kind, len(lefts) :]) if there]
        right = {
            key[1]: estimate(rights[key][kinds == kind]) for key in sorted(held, key=lambda key: (len(key[1]), key))
        }
        left = list(lefts)[patterns[kind].argmax()]
        equations.append({"field": name, "left": left, "right": right, "probability": float(counts[kind] / kinds.size)})
    best, warnings = equations[0], summary["warnings"]
    if not best["right"] or unexplained > MOST_UNEXPLAINED:
        warnings.append(
            f"No equation found for {name}: its changes cannot be told from noise, or no term explains them. "
            "More readings, other fields or tokens may help, or switching if the law may have changed."
        )
        return
    summary["equations"].append(best)
    summary["rivals"] += [rival for rival in equations[1:] if rival["probability"] >= LEAST_PROBABILITY]
    if unexplained > NOTABLE_UNEXPLAINED:
        warnings.append(
            f"The equation for {name} leaves about {unexplained:.0%} of {best['left']} unexplained, beyond the noise. "
            "It is an approximation: a term, a field or a change of law may be missing."
        )
    if best["probability"] < 0.5:
        warnings.append(f"The data do not single out an equation for {name}: see its rivals.")
    if np.ptp((kinds == counts.argmax()).mean(1)) > MOST_DISAGREEMENT:
        warnings.append(f"The chains disagree on the equation for {name}, so its probability is rough.")


def _front(explorer: Explorer) -> list[dict[str, Any]]:
    """The Pareto front: the closest fit of each size, where it is closer than every smaller one."""
    vocabulary, best, front = explorer.likelihood.vocabulary, explorer.best, list[dict[str, Any]]()
    tried = [(pool, pool.own) for pool in explorer.pools.values()]
    tried += [(best, own) for own in list(best.scores) if (best.fit.lefts, best.structure(own)) not in explorer.tried]
    tried = [(pool, own) for pool, own in tried if own == pool.own or set(own) > set(best.own)]
    tried = [(pool, own) for pool, own in tried if len(own) <= len(best.own) + BEYOND]
    misfits = [float(deviance(pool.regress(own)[2], pool.noise) + pool.offset) for pool, own in tried]
    base = misfits[tried.index((best, best.own))]
    for misfit, (pool, own) in sorted(zip(misfits, tried), key=lambda item: (len(item[1][1]), item[0])):
        if not front or (len(own) > front[-1]["terms"] and misfit - base < front[-1]["misfit"]):
            fit, coefficients = pool.fit, pool.coefficients(own).items()
            texts = [
                equation_text(
                    vocabulary.text(left, {}),
                    {vocabulary.text(term, fit.values): value for (n, term), value in coefficients if n == number},
                )
                for number, left in enumerate(fit.lefts)
            ]
            front.append(
                {"fields": explorer.likelihood.fields, "terms": len(own), "misfit": misfit - base, "equations": texts}
            )
    return front


def _parameters(explorer: Explorer) -> dict[str, dict[str, float]]:
    """The numbers fitted inside the best equation's tokens, with Laplace's intervals."""
    fit, found = explorer.best.fit, {}
    tangents = fit.tangents(explorer.likelihood.vocabulary)
    for name, column in tangents.items():
        if name in explorer.likelihood.vocabulary.switches:
            continue
        frame = np.linalg.qr(np.column_stack([fit.own, *(own for key, own in tangents.items() if key != name)]))[0]
        sd = inflation(fit.chi_square, explorer.likelihood.noise) ** 0.5 / np.linalg.norm(
            column - frame @ (frame.T @ column)
        )
        sd, mean = float(np.fmin(sd, np.ptp(explorer.likelihood.vocabulary.parameters[name]))), fit.values[name]
        found[name] = {"mean": mean, "sd": sd, "low": mean - 1.96 * sd, "high": mean + 1.96 * sd}
    return found


def _records(data: Measurements, explorer: Explorer, summary: dict[str, Any]) -> dict[str, xr.Dataset]:
    """Each record as it was measured and as it was smoothed. The summary gets each field's noise and spikes."""
    likelihood, groups, noise = explorer.likelihood, dict[str, xr.Dataset](), summary["noise"]
    if isinstance(likelihood, PathLikelihood):
        return _paths(data, likelihood, explorer.best.fit, noise)
    assert isinstance(likelihood, WindowLikelihood)
    for number, record in enumerate(likelihood.records):
        grid, zero = dict(zip(data.coords, record.points)), likelihood.vocabulary.zero
        groups[f"measured/{number}"] = xr.Dataset({n: (data.coords, s.values) for n, s in record.sheets.items()}, grid)
        groups[f"smoothed/{number}"] = xr.Dataset(
            {
                name: (data.coords, record.jets.value(name, zero), {"cells": list(own.cells), "sd": own.typical_sd})
                for name, own in record.sheets.items()
            },
            grid,
        )
    noise |= {name: float(np.median([own.sheets[name].noise for own in likelihood.records])) for name in data.fields}
    for name in data.fields + data.inputs:
        if spikes := sum(own.sheets[name].spikes for own in likelihood.records):
            summary["warnings"].append(f"Readings of {name} far from all their neighbours were set aside: {spikes}.")
    return groups


def _paths(data: Measurements, likelihood: PathLikelihood, fit: Fit, noise: dict[str, float]) -> dict[str, xr.Dataset]:
    paths, groups, (time,) = likelihood.paths, {}, data.coords
    shifts = likelihood.shifts(fit, np.random.default_rng(0), STARTS)
    for number, record in enumerate(data.records):
        columns = {name: (time, column) for name, column in zip(data.fields + data.inputs, record.T[1:])}
        groups[f"measured/{number}"] = xr.Dataset(columns, {time: record[:, 0]})
        times = np.linspace(record[0, 0], record[-1, 0], max(200, 2 * paths.bases[number].size))
        fitted = {name: (time, column) for name, column in zip(data.fields, paths.at(number, fit.state, times).T)}
        groups[f"smoothed/{number}"] = xr.Dataset(fitted, {time: times})
        starts = np.array([paths.at(number, shift, times[: DEGREE - 1]) for shift in shifts]).T
        groups[f"starts/{number}"] = xr.Dataset({n: (("step", "start"), own) for n, own in zip(data.fields, starts)})
    residuals = paths.values - paths.matrix @ fit.state
    noise |= {name: float(residuals[paths.field == field].std()) for field, name in enumerate(data.fields)}
    return groups
