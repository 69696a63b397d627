"""The first two stages of `find_jumps`. Each can be run alone, on a `Study` from `preparing.prepare`.

What they find is kept as groups of arrays, named as in the result's tree.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import xarray as xr
from scipy import ndimage

from saltus.equations.study import Study
from saltus.inference.carving import carved
from saltus.inference.fit import Profiles, Shape
from saltus.inference.patches import RELIEF, Patches
from saltus.inference.profile import Profile
from saltus.models.evidence import JUMPS, LEVELS
from saltus.regimes.plateaus import find_plateaus

SIDE = 16
SAMPLES = SIDE**2  # of the PINN's coefficient, for stage 2

Network = Callable[[str, np.ndarray], np.ndarray]
"""Stage 1's estimate of a field or a coefficient, by name, at points in unit coordinates."""
Groups = dict[str, xr.Dataset]


def sampled(study: Study, network: Network) -> Groups:
    """Stage 1's coefficients, each along a path on which every point adjoins the last."""
    groups = {}
    for name, coords in study.problem.unknowns.items():
        axes, points = sorted(map(study.problem.coords.index, coords)), np.full((SAMPLES, len(study.axes)), 0.5)
        path = (hilbert(SIDE) + 0.5) / SIDE if len(axes) == 2 else (np.arange(SAMPLES)[:, None] + 0.5) / SAMPLES
        points[:, axes] = path
        groups[f"pinn/{name}"] = xr.Dataset(
            {"points": (("point", "axis"), points), "value": ("point", network(name, points))}
        )
    return groups


def read_plateaus(study: Study, groups: Groups, seed: int) -> Groups:
    """Stage 2, for each unknown that varies. See `saltus.regimes.plateaus.Plateaus`."""
    found = {}
    for name in (name for name, coords in study.problem.unknowns.items() if coords):
        plateaus = find_plateaus(groups[f"pinn/{name}"]["value"].values, seed=seed)
        arrays = {
            "k": (("chain", "draw"), plateaus.count),
            "level": (("sample", "number"), plateaus.levels),
            "state": ("point", plateaus.states),
        }
        found[f"plateaus/{name}"] = xr.Dataset(arrays, attrs={"background": plateaus.background})
    return found


def hilbert(side: int) -> np.ndarray:
    """The cells of a square grid in an order in which each adjoins the last, so that no row's end looks like a jump."""
    if side == 1:
        return np.zeros((1, 2), int)
    half, part = side // 2, hilbert(side // 2)
    return np.vstack(
        [part[:, ::-1], part + np.array([0, half]), part + half, np.array([side - 1, half - 1]) - part[:, ::-1]]
    )


def proposed(study: Study, groups: Groups) -> Profiles:
    """The coefficients as stage 2 has them."""
    shapes: dict[str, Shape] = {}
    for name, coords in study.problem.unknowns.items():
        if not coords:
            value = groups[f"pinn/{name}"]["value"].values
            shapes[name] = Profile.constant(study, name).stepped(value, np.zeros(1, int))
            continue
        plateaus = groups[f"plateaus/{name}"]
        states, levels = plateaus["state"].values, np.median(plateaus["level"].values, axis=0)
        if len(coords) == 1:
            profile = Profile.constant(study, name)
            shapes[name] = profile.stepped(levels, states) if np.count_nonzero(np.diff(states)) <= JUMPS else profile
            continue
        flat, image = replace(Patches.constant(study, name), levels=np.ones(1)), np.zeros((SIDE, SIDE))
        image[*hilbert(SIDE).T] = levels[states] / flat.scale
        image = ndimage.zoom(image, RELIEF / SIDE, order=0, mode="nearest", grid_mode=True)
        relief = image - 1 if flat.power > 0 else np.log(np.maximum(image, 1e-9))
        shapes[name] = carved(replace(flat, relief=relief.ravel()), LEVELS - 1)
    return shapes
