"""A coefficient of one coordinate or none: levels between jumps, with a polynomial drift over them."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.polynomial import legendre

from saltus.equations.study import Study
from saltus.equations.weak import Grid


@dataclass(frozen=True)
class Profile:
    """The coefficient is scale * effect^power, and its effect is levels[pattern[segment]] + drift.

    Readings depend almost linearly on the effect (see `equations.study.Scale`). `places` are in unit coordinates, and
    `drift` holds Legendre coefficients from the first degree.
    """

    axis: int | None
    scale: float
    power: int
    levels: np.ndarray
    places: np.ndarray = field(default_factory=lambda: np.zeros(0))
    pattern: tuple[int, ...] = (0,)
    drift: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def constant(cls, study: Study, name: str) -> Self:
        """The first guess for an unknown."""
        scale, coords = study.scales[name], study.problem.unknowns[name]
        axis = study.problem.coords.index(coords[0]) if coords else None
        return cls(axis, scale.unit, scale.power, np.array([scale.value / scale.unit]) ** scale.power)

    def stepped(self, values: np.ndarray, states: np.ndarray) -> Self:
        """The steps through these levels that follow `states`, which lie in equal bins along the axis."""
        cuts = np.flatnonzero(np.diff(states)) + 1
        order = list(dict.fromkeys(states.tolist()))
        pattern = tuple(order.index(state) for state in states[np.r_[0, cuts]])
        return replace(
            self, levels=(values[order] / self.scale) ** self.power, places=cuts / len(states), pattern=pattern
        )

    def like(self, other: Self) -> Self:
        """The steps of `other`, on this one's scale."""
        return replace(other, scale=self.scale, levels=other.levels * (other.scale / self.scale) ** self.power)

    def times(self, factor: float) -> Self:
        return replace(self, levels=self.levels * factor**self.power, drift=self.drift * factor**self.power)

    @property
    def effects(self) -> np.ndarray:
        """Of each segment."""
        return self.levels[list(self.pattern)]

    @property
    def parameters(self) -> np.ndarray:
        return np.r_[self.levels, self.drift, self.places]

    def with_parameters(self, parameters: np.ndarray) -> Self:
        levels, drift, places = np.split(parameters, np.cumsum([len(self.levels), len(self.drift)]))
        return replace(self, levels=levels, drift=drift, places=places)

    def reach(self, step: np.ndarray) -> float:
        """The share of `step` to take, so that no segment closes and no resistance changes sign."""
        change = self.with_parameters(step)
        sizes, changes = np.diff(np.r_[0, self.places, 1]), np.diff(np.r_[0, change.places, 0])
        if self.power < 0:
            along = np.linspace(0, 1, 200)
            sizes = np.r_[sizes, self.effect(along)]
            changes = np.r_[changes, replace(change, places=self.places).effect(along)]
        return float(0.7 / np.max(-changes / sizes, initial=0.7))

    def penalty(self) -> tuple[float, np.ndarray, np.ndarray]:
        """Nothing: all of a profile's priors are in its model. See `Patches.penalty`."""
        return 0.0, np.zeros(len(self.parameters)), np.zeros((len(self.parameters),) * 2)

    def effect(self, unit: np.ndarray) -> np.ndarray:
        return self.effects[np.searchsorted(self.places, unit)] + self._drifted(unit)

    def _drifted(self, unit: np.ndarray) -> np.ndarray | float:
        return legendre.legval(2 * unit - 1, np.r_[0, self.drift]) if self.drift.size else 0.0

    def averages(self, edges: np.ndarray) -> np.ndarray:
        """The mean effect between each edge and the next."""
        ends = np.concatenate([[0], self.places, [1]])
        steps = np.interp(edges, ends, np.append(0, np.cumsum(self.effects * np.diff(ends))))
        return np.diff(steps) / np.diff(edges) + self._drifted((edges[1:] + edges[:-1]) / 2)

    def value(self, unit: np.ndarray) -> np.ndarray:
        return self.scale * self.effect(unit) ** self.power

    def on(self, grid: Grid) -> np.ndarray:
        return self.value(np.zeros(()) if self.axis is None else np.ix_(*grid)[self.axis])
