"""Running the chains for a series: from low and high counts, and for as long as the answer needs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from saltus.inference.chains import last_values, run_chains
from saltus.inference.kernel import BirthDeath
from saltus.inference.regimes import RegimeMoves
from saltus.inference.slots import Slots
from saltus.inference.target import Values
from saltus.models.scale import Scale
from saltus.regimes.draws import Draws
from saltus.regimes.starts import first_values, pilot

# Draws for each call of the compiled sampler.
BLOCK = 25
WARM_UP = 150
# Series are padded to one of these lengths, or beyond them to a power of two.
SIZES = (128, 1024, 4096, 16384)
# A longer series warms up on excerpts of this length for this many sweeps, and then on the whole for one block.
PILOT_ROWS, PILOT = 4096, 100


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


def sample(
    problem: Problem, rng: np.random.Generator, bar: tqdm, *, draws: int | None, k: int | None, coarsen: bool
) -> tuple[Problem, Draws]:
    """Warm up, and then take `draws` for each chain, or by default enough to settle the count and the levels.

    With `coarsen`, a series whose noise turns out to be a random walk starts again under `Scale.coarse`. The problem
    returned is the one that the draws belong to.
    """
    blank, rows = problem.layout.blank, len(problem.y)
    markov = blank["weight"].ndim == 2
    state = [blank | values for values in first_values(problem.y, blank, len(blank["weight"]), rng)]

    def advance(args: tuple[np.ndarray, Scale], blocks: int) -> list[dict[str, np.ndarray]]:
        nonlocal state
        taken = []
        for _ in range(blocks):
            taken.append(run_chains(problem.kernel, args, state, rng, draws=BLOCK, thin=1, effort=1))
            state = last_values(taken[-1])
            bar.update(0)
        return taken

    args = problem.args()
    if long := rows > PILOT_ROWS:
        advance(problem.args(pilot(problem.y, PILOT_ROWS)), PILOT // BLOCK)
    warm = advance(args, 1 if long else WARM_UP // BLOCK)[-1]
    if coarsen and (columns := wanders(np.median(warm["memory"], (0, 1)), rows)).any():
        return sample(
            replace(problem, scale=problem.scale.coarse(columns, rows)), rng, bar, draws=draws, k=k, coarsen=False
        )
    bar.update()

    most = -(-(draws or _affordable(rows, markov)) // BLOCK)
    blocks = advance(args, most if draws else min(5, most))
    while True:
        joined = {name: np.concatenate([block[name] for block in blocks], 1) for name in blocks[0]}
        found = Draws(joined, markov=markov, k=k)
        if len(blocks) >= most or found.settled:
            return problem, found
        blocks += advance(args, min(len(blocks) // 4, most - len(blocks)))


def wanders(memory: np.ndarray, rows: int) -> np.ndarray:
    """Whether noise with this correlation is strong and passes for a random walk, by Dickey and Fuller's test at 1%."""
    return (memory > 0.8) & (rows * (1 - memory) < 20)


def _affordable(rows: int, markov: bool) -> int:
    """The most draws that a chain takes unasked. A count, unlike a time, keeps the result the same on any machine.

    A mixture gets more, because its sweeps are cheaper and its overlapping components keep K in doubt.
    """
    return int(np.clip(6e5 / (rows + 300) if markov else 2.5e6 / (rows + 60), 300, 15_000))
