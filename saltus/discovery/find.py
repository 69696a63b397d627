"""`discover`: from measurements to the equations that they obey."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from saltus.discovery.measurements import Measurements, measure
from saltus.discovery.report import report
from saltus.discovery.result import Discovery
from saltus.equations.errors import InputError
from saltus.equations.paths import DEGREE, Paths
from saltus.equations.problem import listed
from saltus.equations.sheet import sheets
from saltus.equations.terms import Vocabulary
from saltus.inference.path_likelihood import PathLikelihood
from saltus.inference.term_fit import Likelihood
from saltus.inference.term_forms import explore
from saltus.inference.term_posterior import Explorer
from saltus.inference.window_likelihood import MOST_CELLS, Record, WindowLikelihood
from saltus.models.equation_terms import equation_terms
from saltus.models.priors import Priors, with_priors
from saltus.reading import Data
from saltus.runtime import running

TIME_ORDER, SPACE_ORDER, MOST_ORDER = 2, 4, 6
Ranges = Mapping[str, tuple[float, float]]


def discover(
    data: Data,
    *,
    coords: str | Sequence[str] | None = None,
    fields: str | Sequence[str] | None = None,
    records: str | Sequence[str] | None = None,
    max_order: int | None = None,
    tokens: str | Sequence[str] = (),
    parameters: Ranges | None = None,
    switching: str | None = None,
    priors: Priors | None = None,
    model: Callable[..., None] = equation_terms,
    seed: int = 0,
    progress: bool = True,
) -> Discovery:
    """Find the differential equations that measurements obey, their rivals, and how sure they are.

    Parameters
    ----------
    data
        A path, DataFrame, xarray object or dict of arrays. Empty cells are gaps.
    coords
        The coordinates' columns. By default: those that form a grid, or else t and, for a field in space, x, y and z.
    fields
        The columns to find equations for. By default, all the other numeric ones. One text column stands for the
        fields that it names, in a table with a row for each reading.
    records
        Columns that label separate records of one system. By default, those named run, record, trial,
        replicate or id. A record also ends where time starts again.
    max_order
        The highest derivative. By default 2 in time and 4 in space. With space, the order in time stays within 2.
    tokens
        Further factors for terms, such as "1/x" or "exp(-k*u)". A bare column's name makes it a known input.
    parameters
        The range of each number to be fitted inside a token, such as {"k": (0.1, 10)}.
    switching
        A coordinate along which the coefficients may jump, such as "t". A term may be absent from some regimes.
    priors
        Replacements for the priors of `saltus.models.equation_terms`, by site name: "count" or "share".
    model
        An edited copy of that model.
    """
    texts = listed(tokens)
    measured = measure(data, texts, coords, fields, records, switching)
    _check_options(measured, max_order, parameters or {})
    model, rng, found = with_priors(model, priors), np.random.default_rng(seed), []
    # Trial equations may overflow; a fit that is not finite is refused.
    with running(len(measured.fields) + 1, progress=progress) as bar, np.errstate(all="ignore"):
        bar.set_description("Searching for equations")
        for likelihood in _likelihoods(measured, max_order, texts, parameters or {}):
            bar.update()
            explore(explorer := Explorer(likelihood, model, rng))
            found.append((explorer, explorer.sample()))
    jumps, coefficients = None, dict[str, Any]()
    if measured.switching is not None:
        from saltus.discovery.switching import with_jumps  # the jump pipeline is slow to import

        found, jumps, coefficients = with_jumps(measured, found, measured.switching, seed, progress)
    with np.errstate(all="ignore"):
        groups, summary = report(measured, found)
    if measured.switching is not None:
        summary["coefficients"] = coefficients
    if jumps:
        groups |= {f"jumps{node.path}": node.to_dataset(inherit=False) for node in jumps.tree.subtree}
        summary["warnings"] += jumps.warnings
    settings = {
        "coords": measured.coords,
        "time": measured.coords[measured.time],
        "fields": measured.fields,
        "inputs": measured.inputs,
        "records": len(measured.records),
        "tokens": texts,
        "switching": None if measured.switching is None else measured.coords[measured.switching],
        "seed": int(seed),
    }
    return Discovery.build(groups, summary=summary, settings=settings, data=measured.source)


def _check_options(data: Measurements, max_order: int | None, parameters: Ranges) -> None:
    most = MOST_ORDER if len(data.coords) > 1 else DEGREE - 1
    if max_order is not None and max_order not in range(1, most + 1):
        raise InputError(f"The highest order must be a whole number from 1 to {most}, not {max_order}.")
    for name, ends in parameters.items():
        if np.shape(ends) != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
            raise InputError(f"The parameter {name!r} needs two finite ends in rising order, not {ends!r}.")
        if name in (*data.coords, *data.fields, *data.inputs):
            raise InputError(f"The parameter {name!r} has the name of a column.")


def _likelihoods(
    data: Measurements, max_order: int | None, tokens: Sequence[str], parameters: Ranges
) -> list[Likelihood]:
    """One for a whole system in time alone, or one for each field in space."""
    axes, count = len(data.coords), len(data.fields)
    orders = [int(max_order or SPACE_ORDER)] * axes
    orders[data.time] = int(max_order) if max_order and axes == 1 else min(orders[0], TIME_ORDER)
    vocabulary = functools.partial(
        Vocabulary,
        data.coords,
        data.fields,
        data.inputs,
        time=data.time,
        orders=orders,
        ranges=data.ranges,
        switching=data.switching,
        texts=tokens,
        parameters=parameters,
    )
    if axes == 1:
        paths = Paths(
            [(own[:, 0], own[:, 1 : 1 + count], dict(zip(data.inputs, own.T[1 + count :]))) for own in data.records]
        )
        noise = [float(np.median(paths.spread[paths.field == field])) for field in range(count)]
        most = max(min(len(np.unique(own[:, 0])), basis.size) for own, basis in zip(data.records, paths.bases))
        return [PathLikelihood(vocabulary(noise=noise, counts=[most]), paths)]
    gridded = [dict(zip(data.fields + data.inputs, sheets(own[:, :axes], own[:, axes:]))) for own in data.records]
    first = [gridded[0][name] for name in data.fields]
    words = vocabulary(noise=[sheet.noise for sheet in first], counts=first[0].values.shape)
    records = [Record(words, own, MOST_CELLS / len(gridded) ** 0.5) for own in gridded]
    return [WindowLikelihood(name, records) for name in data.fields]
