"""Draws of a coefficient of two coordinates: how they are stored, evaluated and summed up."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from saltus.equations.splines import design
from saltus.equations.study import Study
from saltus.equations.weak import Mesh
from saltus.inference import outlines
from saltus.inference.patches import RELIEF_BASIS, Patches
from saltus.jumps.curves import commonest
from saltus.result import estimate

SHAPES = 100  # draws whose borders are kept
PIXELS = 150  # along each axis, for areas


def stored(draws: Sequence[Patches]) -> xr.Dataset:
    """Every draw's levels, and the borders and relief of some. `border` says which region a node outlines."""
    first, some = draws[0], draws[:: max(len(draws) // SHAPES, 1)]
    return xr.Dataset(
        {
            "pattern": (("sample", "region"), np.array([draw.pattern for draw in draws])),
            "effect": (("sample", "region"), np.array([draw.effects for draw in draws])),
            "nodes": (
                ("shape", "node", "axis"),
                np.array([np.vstack([np.zeros((0, 2)), *draw.moved]) for draw in some]),
            ),
            "border": (
                "node",
                np.repeat(np.arange(1, len(first.pattern)), np.array([len(b) for b in first.borders], int)),
            ),
            "relief": (("shape", "height"), np.array([draw.relief for draw in some])),
        },
        attrs={"axes": list(first.axes), "scale": first.scale, "power": first.power, "smooth": first.smooth},
    )


def shape(group: xr.Dataset, draw: int, study: Study, name: str) -> Patches:
    """One draw's levels, with the nearest borders and relief that were kept."""
    own, kept = group.isel(sample=draw), draw * group.sizes["shape"] // group.sizes["sample"]
    flat = replace(
        Patches.constant(study, name), scale=float(group.attrs["scale"]), smooth=float(group.attrs["smooth"])
    )
    pattern = own["pattern"].values
    return replace(
        flat.with_regions([border[kept] for border in borders(group)], own["effect"].values),
        levels=own["effect"].values[np.unique(pattern, return_index=True)[1]],
        pattern=tuple(pattern.tolist()),
        relief=group["relief"].values[kept],
    )


def typical(group: xr.Dataset) -> np.ndarray:
    """Marks the draws that have the most probable structure."""
    return commonest(group["pattern"].values.max(1), group["pattern"].values)


def borders(group: xr.Dataset) -> list[np.ndarray]:
    """Each region's outline in unit coordinates, shape (draw, node, 2)."""
    return [group["nodes"].values[:, group["border"].values == region] for region in range(1, group.sizes["region"])]


def regions(group: xr.Dataset, plane: np.ndarray) -> np.ndarray:
    """The region of each point of shape (n, 2), in each draw whose borders were kept."""
    owners = np.zeros((group.sizes["shape"], len(plane)), int)
    for region, draws in enumerate(borders(group), 1):
        for owner, border in zip(owners, draws):
            owner[outlines.contains(border, plane)] = region
    return owners


def values(group: xr.Dataset, points: np.ndarray) -> np.ndarray:
    """The coefficient at `points` in unit coordinates, shape (draw, point)."""
    plane, power = np.clip(points[:, group.attrs["axes"]], 0, 1), float(group.attrs["power"])
    value = np.take_along_axis(_thinned(group, group["effect"].values), regions(group, plane), axis=1) ** power
    if group.sizes["height"]:
        relief = (design([RELIEF_BASIS] * 2, plane) @ group["relief"].values.T).T
        value = value + relief if power > 0 else value * np.exp(relief)
    return group.attrs["scale"] * value


def summarised(group: xr.Dataset, axes: Mesh) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The coefficient's entry in the summary, and each draw's K and value in the most probable structure's levels."""
    pattern, heights = (
        group["pattern"].values,
        group.attrs["scale"] * group["effect"].values ** float(group.attrs["power"]),
    )
    count = pattern.max(1) + 1
    modal = typical(group)
    levels = heights[:, np.unique(pattern[modal][0], return_index=True)[1]]
    ascending = np.argsort(levels[modal].mean(0))
    middles = (np.arange(PIXELS) + 0.5) / PIXELS
    plane = np.stack(np.meshgrid(middles, middles), -1).reshape(-1, 2)
    owners, (first, second) = regions(group, plane), (axes[axis] for axis in group.attrs["axes"])
    found = []
    for region, level in enumerate(np.argsort(ascending)[pattern[modal][0]].tolist()):
        inside = owners == region
        centre = inside.sum(0) @ plane / max(inside.sum(), 1)
        area = estimate(inside.mean(1) * first.span * second.span)
        found.append({"level": level, "area": area, "centre": [first.real(centre[0]), second.real(centre[1])]})
    entry = {
        "k": len(ascending),
        "k_probabilities": {str(k): float(np.mean(count == k)) for k in np.unique(count)},
        "stepwise": not group.sizes["height"],
        "levels": [estimate(column) for column in levels[modal][:, ascending].T],
        "regions": found if len(found) > 1 else [],
        "probability": float(modal.mean()),
    }
    return entry, {"k": count, "level": levels[:, ascending]}


def _thinned(group: xr.Dataset, draws: np.ndarray) -> np.ndarray:
    return draws[:: len(draws) // group.sizes["shape"]]
