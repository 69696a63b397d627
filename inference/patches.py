"""A coefficient of two coordinates: regions of constant level, and a free relief over them."""

import functools
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import sparse

from saltus.equations.splines import Axis, Basis, Spline
from saltus.equations.study import Study
from saltus.equations.weak import Grid
from saltus.inference import outlines
from saltus.models.outlines import BENDING, SMOOTH_CELLS, TURNING

RELIEF = 25  # nodes along each axis
RELIEF_BASIS = Basis(Axis(0, 1).divided(RELIEF - 1), 1)
STRIDE = 0.04  # the most that a node moves in one step


@dataclass(frozen=True)
class Patches:
    """Region i + 1 lies inside `borders[i]` and over the regions before it; region 0 is the rest.

    Region i has the effect levels[pattern[i]] (see `inference.profile`). `offsets` move the borders' nodes outward.
    `relief` is empty, or holds nodal values that are added to the coefficient, or to its log if it keeps its sign.
    With a scale of bending in `smooth`, it is a rival to regions. Otherwise it is a means to find them, and a unit step
    along a unit length of it costs `variation` in chi-square.
    """

    axes: tuple[int, int]
    scale: float
    power: int
    flux: bool
    levels: np.ndarray
    pattern: tuple[int, ...] = (0,)
    borders: tuple[np.ndarray, ...] = ()
    offsets: np.ndarray = field(default_factory=lambda: np.zeros(0))
    relief: np.ndarray = field(default_factory=lambda: np.zeros(0))
    smooth: float = 0.0
    variation: float = 0.0
    pixels: int = 2 * (RELIEF - 1)

    @classmethod
    def constant(cls, study: Study, name: str) -> Self:
        problem, scale = study.problem, study.scales[name]
        first, second = sorted(map(problem.coords.index, problem.unknowns[name]))
        flux = any(
            any(outer) and each.has(problem.atom(name)) for form in problem.equations for outer, each in form.items()
        )
        return cls((first, second), scale.unit, scale.power, flux, np.array([scale.value / scale.unit]) ** scale.power)

    @property
    def parameters(self) -> np.ndarray:
        return np.r_[self.levels, self.offsets, self.relief]

    def with_parameters(self, parameters: np.ndarray) -> Self:
        levels, offsets, relief = np.split(parameters, np.cumsum([len(self.levels), len(self.offsets)]))
        return replace(self, levels=levels, offsets=offsets, relief=relief)

    def with_regions(self, borders: list[np.ndarray], effects: np.ndarray) -> Self:
        """Other regions, each with a level of its own."""
        offsets = np.zeros(sum(_free(border).sum() for border in borders))
        return replace(
            self, borders=tuple(borders), pattern=tuple(range(len(effects))), levels=effects, offsets=offsets
        )

    def times(self, factor: float) -> Self:
        relief = self.relief * (factor if self.power > 0 else 1)
        return replace(self, levels=self.levels * factor**self.power, relief=relief)

    @property
    def effects(self) -> np.ndarray:
        """Of each region."""
        return self.levels[list(self.pattern)]

    def nodes_of(self, number: int) -> slice:
        """Where one border's offsets lie among the parameters."""
        return slice(
            *(len(self.levels) + sum(_free(each).sum() for each in self.borders[:n]) for n in (number, number + 1))
        )

    def beneath(self) -> list[int]:
        """For each border, the region that most of its inside lies over, or -1 if it holds next to nothing."""
        line = np.linspace(0, 1, 2 * RELIEF)
        points, owner, beneath = np.stack(np.meshgrid(line, line), -1), np.zeros((len(line),) * 2, int), []
        for number, border in enumerate(self.moved, 1):
            inside = outlines.contains(border, points)
            beneath.append(
                int(np.bincount(owner[inside]).argmax()) if inside.sum() > 2 and outlines.area(border) > 0 else -1
            )
            owner[inside] = number
        return [under if np.any(owner == number) else -1 for number, under in enumerate(beneath, 1)]

    def tidied(self, without: int | None = None) -> Self:
        """With the offsets taken into the borders, and less one border and any that have shrunk away."""
        kept = [number for number, under in enumerate(self.beneath()) if under >= 0 and number != without]
        return self.with_regions(
            [outlines.untangled(self.moved[n]) for n in kept], self.effects[[0, *(n + 1 for n in kept)]]
        )

    def reach(self, step: np.ndarray) -> float:
        change = self.with_parameters(step)
        moves = np.r_[
            np.abs(change.offsets) / STRIDE,
            (self.power < 0) * np.r_[-change.levels / self.levels / 0.7, np.abs(change.relief) / 1.5],
        ]
        return float(1 / np.max(moves, initial=1))

    @functools.cached_property
    def moved(self) -> list[np.ndarray]:
        """The borders, after their offsets."""
        moved = []
        for number, border in enumerate(self.borders):
            shifts = np.zeros(len(border))
            shifts[_free(border)] = self.parameters[self.nodes_of(number)]
            moved.append(border + shifts[:, None] * outlines.normals(border))
        return moved

    def bases(self, count: int) -> tuple[Basis, ...]:
        """Of the raster, along each of `count` coordinates."""
        return tuple(
            Basis(Axis(0, 1).divided(self.pixels), 1) if axis in self.axes else Basis(Axis(0, 1), 0)
            for axis in range(count)
        )

    def on(self, grid: Grid) -> np.ndarray:
        own = [points if axis in self.axes else np.zeros(1) for axis, points in enumerate(grid)]
        return Spline(self.bases(len(grid)), self.raster[0]).on(own, [0] * len(grid))

    @functools.cached_property
    def raster(self) -> tuple[np.ndarray, sparse.csr_array]:
        """The coefficient at each pixel, and its derivative by the parameters."""
        line = np.linspace(0, 1, self.pixels + 1)
        # Across an interface resistances add, and along it conductances do. The log is the mean of the two.
        logs = self.flux and self.power < 0
        heights = np.log(self.levels) if logs else self.levels
        unit = np.diag(1 / self.levels if logs else np.ones(len(heights)))
        image, by_level = np.full(len(line) ** 2, heights[0]), np.tile(unit[0], (len(line) ** 2, 1))
        by_offset = sparse.csr_array((len(image), 0))
        for border, moved, label in zip(self.borders, self.moved, self.pattern[1:]):
            share, pixels, nodes, slopes = outlines.coverage(moved, outlines.normals(border), line)
            own = sparse.csc_array(
                (slopes * (heights[label] - image[pixels]), (pixels, nodes)), (len(image), len(border))
            )
            by_offset = sparse.hstack([by_offset * (1 - share[:, None]), own[:, np.flatnonzero(_free(border))]])
            image, by_level = (
                image + share * (heights[label] - image),
                by_level + share[:, None] * (unit[label] - by_level),
            )
        effect = np.exp(image) if logs else image
        spread = RELIEF_BASIS.matrix(line) if self.relief.size else sparse.csr_array((len(line), 0))
        spread = sparse.kron(spread, spread, format="csr")
        if self.power > 0:
            value, gain, lift = (
                self.scale * (effect + spread @ self.relief),
                np.full(len(image), self.scale),
                self.scale,
            )
        else:
            value = self.scale * np.exp(spread @ self.relief) / effect
            gain, lift = -value if logs else -value / effect, value[:, None]
        slopes = sparse.hstack([sparse.csr_array(by_level * gain[:, None]), by_offset * gain[:, None], spread * lift])
        return value, slopes.tocsr()

    def penalty(self) -> tuple[float, np.ndarray, np.ndarray]:
        """Minus twice the log prior of the shape, half its gradient, and a Gauss-Newton half of its Hessian."""
        terms, size = [], len(self.parameters)
        for number, (border, moved) in enumerate(zip(self.borders, self.moved)):
            free = _free(border)
            slopes = np.zeros((free.sum(), size))
            slopes[:, self.nodes_of(number)] = outlines.turning_slopes(moved, outlines.normals(border))[
                np.ix_(free, free)
            ]
            terms.append(_student(outlines.turning(moved)[free], sparse.csr_array(slopes), *TURNING))
        if self.relief.size:
            own = sparse.eye_array(len(self.relief), size, k=size - len(self.relief), format="csr")
            first, second = (sparse.csr_array(np.diff(np.eye(RELIEF), n, axis=0) * (RELIEF - 1) ** n) for n in (1, 2))
            # The relief's mean would trade freely with the levels.
            terms.append(_student(self.relief.mean(keepdims=True), sparse.csr_array(own.mean(0)[None]), 1e6, 1e-4))
            if self.smooth:
                eye = sparse.eye_array(RELIEF)
                slopes = (
                    sparse.vstack([sparse.kron(*pair) for pair in ((second, eye), (first, first), (eye, second))]) @ own
                )
                terms.append(_student(slopes @ self.parameters, slopes.tocsr(), BENDING[0], self.smooth))
                rough = np.pad(_roughness(), (size - len(self.relief), 0))
                terms.append((self.parameters @ rough @ self.parameters, rough @ self.parameters, rough))
            else:
                terms.append(_variation(self.parameters, first, own, self.variation))
        return tuple(map(sum, zip((0.0, np.zeros(size), np.zeros((size, size))), *terms)))  # type: ignore[return-value]


def _free(border: np.ndarray) -> np.ndarray:
    """The nodes that can move. Those well outside the square only close the border."""
    return np.abs(border - 0.5).max(1) < 0.5 + outlines.OVERRUN / 2


@functools.cache
def _roughness() -> np.ndarray:
    """The precision that holds a relief to coarse cubic splines. Otherwise it could copy an edge."""
    coarse = Basis(Axis(0, 1).divided(SMOOTH_CELLS), 3).matrix(np.linspace(0, 1, RELIEF)).toarray()
    kept = coarse @ np.linalg.pinv(coarse)
    return 1e8 * (np.eye(RELIEF**2) - np.kron(kept, kept))


def _student(
    values: np.ndarray, slopes: sparse.csr_array, df: float, scale: float
) -> tuple[float, np.ndarray, np.ndarray]:
    weighted = slopes.T * ((df + 1) / (df * scale**2 + values**2))
    return (df + 1) * np.sum(np.log1p(values**2 / (df * scale**2))), weighted @ values, (weighted @ slopes).toarray()


def _variation(
    parameters: np.ndarray, first: sparse.csr_array, own: sparse.csr_array, cost: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """Total variation, which favours flat regions of any shape."""
    middle = abs(first) / (2 * (RELIEF - 1))
    slopes = (
        sparse.vstack(
            [sparse.kron(first, middle), sparse.kron(middle, first), sparse.kron(first, first) / (3 * RELIEF)]
        )
        @ own
    )
    values = slopes @ parameters
    sizes, weight = np.sqrt(np.sum(values.reshape(3, -1) ** 2, axis=0) + 1e-4), cost / (RELIEF - 1) ** 2
    weighted = slopes.T * np.tile(weight / (2 * sizes), 3)
    return weight * sizes.sum(), weighted @ values, (weighted @ slopes).toarray()
