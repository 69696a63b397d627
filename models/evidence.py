"""The likelihood of the readings, for coefficients of any structure, with the fields eliminated.

Around an exact fit, the whitened residuals are linear in a coefficient's effect (see `inference.profile`). So they are
a sum over segments of the level times a difference in one table, the running integral of the sensitivity. That makes a
likelihood cost microseconds for any number of readings, and it stays nonlinear in the places of the jumps.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

LEVELS, JUMPS, DRIFT_TERMS = 12, 20, 8  # slots, for each unknown


class Curve(NamedTuple):
    """One coefficient. It starts at `level[0]`, and `after[j]` says which level follows the jump at `place[j]`."""

    level: Array
    jumps: Array
    place: Array
    after: Array
    degree: Array
    drift: Array

    @classmethod
    def constant(cls, level: Array) -> Curve:
        none = jnp.zeros((), int)
        return cls(jnp.reshape(level, 1), none, jnp.zeros(0), jnp.zeros(0, int), none, jnp.zeros(0))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Unknown:
    """An unknown's scale and range in the data's units, and the residuals' sensitivity to it.

    `table[i]` is the sensitivity to the effect from the start to `nodes[i]`, and `trends[d]` to a term of the drift.
    An unknown of two coordinates has its regions laid end to end, as segments between fixed nodes.
    """

    coords: int = field(metadata={"static": True})
    scale: Any
    power: Any
    low: Any
    high: Any
    nodes: Any
    table: Any
    trends: Any

    def unit(self, place: Any) -> Any:
        return (place - self.low) / (self.high - self.low)

    def effect(self, level: Array) -> Array:
        return jnp.where(self.power > 0, level / self.scale, self.scale / level)

    def level(self, effect: Array) -> Array:
        return jnp.where(self.power > 0, self.scale * effect, self.scale / effect)

    def regions(self, level: Array, after: Array) -> Curve:
        """The curve in which region 0 has `level[0]`, and region j + 1 the level numbered `after[j]`."""
        count = jnp.sum(self.nodes < 1) - 1
        return Curve(level, count, self.nodes[1 : JUMPS + 1], after, jnp.zeros((), int), jnp.zeros(DRIFT_TERMS))

    def design(self, curve: Curve) -> Array:
        """The sensitivity to each level's effect and then to each term of the drift; zero for an empty slot."""
        if not self.coords:
            return self.table[-1:]
        edges = jnp.r_[0.0, jnp.where(jnp.arange(JUMPS) < curve.jumps, self.unit(curve.place), 1.0), 1.0]
        left = jnp.clip(self._before(edges), 0, len(self.nodes) - 2)
        share = (edges - self.nodes[left]) / (self.nodes[left + 1] - self.nodes[left])
        owner = jnp.r_[0, curve.after] == jnp.arange(LEVELS)[:, None]
        signs = -jnp.diff(1.0 * owner, prepend=0.0, append=0.0)
        # Checked indexing would be checked again for each column, at ten times the cost.
        rows = self.table.at[jnp.r_[left, left + 1]].get(mode="promise_in_bounds", wrap_negative_indices=False)
        levels = jnp.c_[signs * (1 - share), signs * share] @ rows
        return jnp.r_[levels, self.trends * (jnp.arange(DRIFT_TERMS) < curve.degree)[:, None]]

    def _before(self, unit: Array) -> Array:
        """The last node before each point: first among every 16th, and then among the 16 from there."""
        block = jnp.sum(self.nodes[16::16] < unit[:, None], axis=1)
        return 16 * block + jnp.sum(self.nodes.reshape(-1, 16)[block] < unit[:, None], axis=1) - 1


class Field(NamedTuple):
    """A measured field: the noise that whitens it, the squares that no coefficient explains, and their number."""

    noise: Any
    squares: Any
    count: Any


class Evidence(NamedTuple):
    """`inflation` is the number of correlated readings that are worth one independent one.

    `temperature` flattens the likelihood during a search, and `guide` is for the moves alone.
    """

    unknowns: Mapping[str, Unknown]
    fields: Mapping[str, Field]
    target: Any
    inflation: Any
    temperature: Any = 1.0
    guide: Any = None

    def precision(self, noise: Mapping[str, Array]) -> Array:
        """Of each whitened residual."""
        total = sum(each.count for each in self.fields.values())
        mean = sum(each.count / total * (each.noise / noise[name]) ** 2 for name, each in self.fields.items())
        return mean / (self.inflation * self.temperature)

    def log_likelihood(self, curves: Mapping[str, Curve], noise: Mapping[str, Array]) -> Array:
        residual, possible = self.target, jnp.array(True)
        for name, unknown in self.unknowns.items():
            curve = curves[name]
            effect = unknown.effect(curve.level)
            residual = residual - jnp.r_[effect, curve.drift] @ unknown.design(curve)
            # A resistance that changed sign would make the equation singular.
            used = jnp.arange(len(effect)) <= jnp.max(
                curve.after * (jnp.arange(len(curve.after)) < curve.jumps), initial=0
            )
            possible &= (unknown.power > 0) | jnp.all(~used | (effect > 0))
        total = -0.5 * self.precision(noise) * (residual @ residual)
        for name, each in self.fields.items():
            ratio = noise[name] / each.noise
            total -= (each.count * jnp.log(ratio) + 0.5 * each.squares / ratio**2) / self.inflation
        return jnp.where(possible, total, -jnp.inf)
