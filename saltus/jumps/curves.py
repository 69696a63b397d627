"""Draws of a coefficient of one coordinate or none: how they are stored, evaluated and summed up."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.polynomial import legendre

from saltus.equations.study import Study
from saltus.equations.weak import Mesh
from saltus.inference.profile import Profile
from saltus.result import estimate


def stored(draws: Sequence[Profile]) -> xr.Dataset:
    """The draws as padded arrays. Empty slots hold level number -1, an effect of NaN and a place beyond the end."""

    def padded(rows: list[Any], fill: float) -> np.ndarray:
        table = np.full((len(rows), max(map(len, rows)) + 1), fill)
        for row, values in zip(table, rows):
            row[: len(values)] = values
        return table

    first = draws[0]
    return xr.Dataset(
        {
            "pattern": (("sample", "segment"), padded([draw.pattern for draw in draws], -1)),
            "effect": (("sample", "segment"), padded([draw.effects for draw in draws], np.nan)),
            "place": (("sample", "jump"), padded([draw.places for draw in draws], np.inf)),
            "drift": (("sample", "term"), padded([np.r_[0, draw.drift] for draw in draws], 0.0)),
        },
        attrs={"axis": -1 if first.axis is None else first.axis, "scale": first.scale, "power": first.power},
    )


def shape(group: xr.Dataset, draw: int, study: Study, name: str) -> Profile:
    """One draw, as it was before it was stored."""
    own, axis = group.isel(sample=draw), int(group.attrs["axis"])
    scale, power = float(group.attrs["scale"]), int(group.attrs["power"])
    pattern = own["pattern"].values[own["pattern"].values >= 0]
    levels = own["effect"].values[np.unique(pattern, return_index=True)[1]]
    places, drift = own["place"].values[: len(pattern) - 1], np.trim_zeros(own["drift"].values[1:], "b")
    return Profile(None if axis < 0 else axis, scale, power, levels, places, tuple(pattern.tolist()), drift)


def _drifting(group: xr.Dataset) -> np.ndarray:
    return np.count_nonzero(group["drift"].values, axis=1) > 0


def typical(group: xr.Dataset) -> np.ndarray:
    """Marks the draws that have the most probable structure."""
    pattern = group["pattern"].values
    return commonest(_drifting(group), pattern.max(1), pattern)


def values(group: xr.Dataset, points: np.ndarray) -> np.ndarray:
    """The coefficient at `points` in unit coordinates, shape (draw, point)."""
    return _along(group.thin(sample=4), points[:, max(group.attrs["axis"], 0)])


def _along(group: xr.Dataset, unit: np.ndarray) -> np.ndarray:
    segment = np.sum(group["place"].values[:, :, None] < unit, axis=1)
    effect = np.take_along_axis(group["effect"].values, segment, axis=1)
    effect = effect + legendre.legval(2 * unit - 1, group["drift"].values.T)
    return group.attrs["scale"] * effect ** float(group.attrs["power"])


def summarised(group: xr.Dataset, axes: Mesh) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The coefficient's entry in the summary, and for each draw the quantities that have a meaning in every structure.

    Those are its counts, its mean over where each of the most probable structure's levels lies, and its nearest jump to
    each of that structure's.
    """
    pattern, places = group["pattern"].values, group["place"].values
    count, jumps, drifts = pattern.max(1) + 1, np.isfinite(places).sum(1), _drifting(group)
    modal = typical(group)
    order = pattern[modal][0, : jumps[modal][0] + 1]
    ends = np.r_[0, np.median(places[modal, : len(order) - 1], axis=0), 1]

    nodes, weights = legendre.leggauss(8)
    inside = (ends[:-1, None] + np.diff(ends)[:, None] * (nodes + 1) / 2).ravel()
    means = _along(group, inside).reshape(len(count), len(order), -1) @ weights / 2
    shares = (order[:, None] == np.arange(order.max() + 1)) * np.diff(ends)[:, None]
    levels = means @ (shares / shares.sum(0))
    if not drifts[modal][0]:
        first = np.unique(order, return_index=True)[1]
        levels[modal] = group.attrs["scale"] * group["effect"].values[modal][:, first] ** float(group.attrs["power"])
    ascending = np.argsort(levels[modal].mean(0))
    levels = levels[:, ascending]

    entry: dict[str, Any] = {
        "k": len(ascending),
        "k_probabilities": {str(k): float(np.mean(count == k)) for k in np.unique(count)},
        "stepwise": not drifts[modal][0],
        "levels": [estimate(column) for column in levels[modal].T],
    }
    if group.attrs["axis"] < 0:
        return entry, {"level": levels}
    axis = axes[group.attrs["axis"]]
    nearest = np.take_along_axis(places, np.abs(places[:, None] - ends[1:-1, None]).argmin(2), axis=1)
    nearest[modal] = places[modal, : len(order) - 1]
    nearest = axis.real(np.where(np.isfinite(nearest), nearest, np.nan))
    entry["jumps"] = [estimate(column) for column in nearest[modal].T]
    entry["sequence"] = np.argsort(ascending)[order].tolist()
    entry["probability"] = float(modal.mean())
    entry["drift_probability"] = float(drifts.mean())
    return entry, {"k": count, "jump_count": jumps, "level": levels} | ({"jump": nearest} if nearest.size else {})


def commonest(*features: np.ndarray) -> np.ndarray:
    """Marks the draws that have the commonest value of the first feature, among those of the second, and so on."""
    among = np.ones(len(features[0]), bool)
    for feature in features:
        rows = feature.reshape(len(feature), -1)
        among &= np.all(rows == Counter(map(tuple, rows[among])).most_common(1)[0][0], axis=1)
    return among
