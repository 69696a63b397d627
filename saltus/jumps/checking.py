"""Simulating from a fit and refitting, to see whether its answers can be trusted on the user's own set-up."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from saltus.equations.errors import InputError
from saltus.jumps.draws import kind
from saltus.jumps.find import find_jumps
from saltus.jumps.rebuilding import Rebuilder
from saltus.jumps.result import JumpFit
from saltus.models.piecewise import piecewise
from saltus.result import SaltusWarning
from saltus.runtime import running

Entries = Mapping[str, Mapping[str, Any]]
"""The "coefficients" of a summary."""


def check(fit: JumpFit, runs: int, seed: int, progress: bool) -> pd.DataFrame:
    """See `JumpFit.check`."""
    if not isinstance(runs, int | np.integer) or runs < 1:
        raise InputError(f"A check needs a whole number of runs, 1 or more, not {runs!r}.")
    if fit.model is None and (fit.settings["priors"] or fit.settings["model"]):
        raise InputError(
            "This fit used priors or a model of your own, which a saved file does not hold. Set fit.model to "
            "saltus.models.priors.with_priors(model, priors) first."
        )
    rebuilder, rng, pairs = Rebuilder(fit), np.random.default_rng(seed), []
    study = rebuilder.study
    for _ in tqdm(range(runs), "Refitting", disable=not progress, leave=False):
        draw, table = int(rng.choice(rebuilder.typical)), fit.data
        with running(0, progress=False):
            exact, shapes = rebuilder.fit(draw), rebuilder.shapes(draw)
        for name in study.readings:
            clean = exact.fields[name].at(fit.readings(name)[0])
            noise = fit.group("posterior")[f"{name}_noise"].values.ravel()[draw]
            table.loc[table[name].notna(), name] = clean + noise * rng.normal(size=len(clean))
        kinds = {name: kind(coords) for name, coords in study.problem.unknowns.items()}
        truth = {name: own.summarised(own.stored([shapes[name]]), study.axes)[0] for name, own in kinds.items()}
        with warnings.catch_warnings(action="ignore", category=SaltusWarning):
            again = find_jumps(
                table, **rebuilder.problem, model=fit.model or piecewise, seed=int(rng.integers(2**31)), progress=False
            )
        pairs.append((truth, again.to_dict()["coefficients"]))
    return scored(pairs)


def scored(pairs: Sequence[tuple[Entries, Entries]]) -> pd.DataFrame:
    """The table of `JumpFit.check`, for pairs of a truth and what was found. A true value is an estimate's "mean"."""
    rows = []
    for truth, found in pairs:
        for name, true in truth.items():
            own = found[name]
            shapes = [
                (each["k"], len(each.get("jumps", each.get("regions", ()))), each["stepwise"]) for each in (true, own)
            ]
            rows += [
                (f"{name}: K", true["k"] == own["k"], np.nan),
                (f"{name}: structure", shapes[0] == shapes[1], np.nan),
            ]
            for part in ("level", "jump") if shapes[0] == shapes[1] else ():
                for number, (value, guess) in enumerate(zip(true.get(f"{part}s", ()), own.get(f"{part}s", ())), 1):
                    held = guess["low"] <= value["mean"] <= guess["high"]
                    rows.append(
                        (f"{name}: {part} {number}", held, ((guess["mean"] - value["mean"]) / guess["sd"]) ** 2)
                    )
    groups = pd.DataFrame(rows, columns=["what", "right", "squared"]).groupby("what", sort=False)
    table = pd.DataFrame(
        {"share": groups["right"].mean(), "runs": groups.size(), "error": groups["squared"].mean() ** 0.5}
    )
    return table.rename_axis(None)
