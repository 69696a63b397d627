"""A series together with the kernel that runs on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from saltus.inference.kernel import BirthDeath
from saltus.inference.regimes import RegimeMoves
from saltus.inference.slots import Slots
from saltus.inference.target import Values
from saltus.models.scale import Scale

# Series are padded to one of these lengths, or beyond them to a power of two.
SIZES = (128, 1024, 4096, 16384)


class Layout(NamedTuple):
    blank: dict[str, np.ndarray]  # a state full of NaN
    plates: dict[str, tuple[str, ...]]  # the names of each latent site's axes


@dataclass(frozen=True)
class Problem:
    """A kernel and the series that it runs on."""

    kernel: BirthDeath
    y: np.ndarray
    scale: Scale

    def args(self, y: np.ndarray | None = None) -> tuple[np.ndarray, Scale]:
        """The model's arguments, for the series or a shorter one. Padding lets similar series share a compilation."""
        y = self.y if y is None else y
        size = next((size for size in SIZES if size >= len(self.y)), 2 ** int(np.ceil(np.log2(len(self.y)))))
        return np.pad(y, ((0, size - len(y)), (0, 0)), constant_values=np.nan), self.scale

    @cached_property
    def layout(self) -> Layout:
        target, plates = self.kernel.target(self.args(), {}), {}

        def start() -> Values:
            z = RegimeMoves().start({}, target).z
            for name, site in Slots(target, z).latent.items():
                named = {plate.dim: plate.name for plate in site["cond_indep_stack"]}
                plates[name] = tuple(named.get(axis, f"{name}_axis{-axis}") for axis in range(-z[name].ndim, 0))
            return z

        return Layout({name: np.full(value.shape, np.nan) for name, value in jax.eval_shape(start).items()}, plates)
