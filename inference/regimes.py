"""The moves for mixtures and Markov-switching models."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpyro.distributions import biject_to

from saltus.inference.allocation import allocate
from saltus.inference.births import birth_death
from saltus.inference.gibbs import update
from saltus.inference.slots import COUNTS, Site, Slots, trace_with
from saltus.inference.target import Point, Target, Values
from saltus.models.hidden import Chunks


@dataclass(frozen=True)
class RegimeMoves:
    birth_rate: float = 1.0
    informed: float = 0.5
    splits: int = 2
    gibbs: bool = True
    walks: int = 2
    patience: int = 2000

    @property
    def counts(self) -> Mapping[str, str]:
        return COUNTS

    def start(self, given: Mapping[str, Any], target: Target) -> Values:
        z: Values = {}

        def choose(site: Site) -> Array:
            name, prior = site["name"], site["fn"]
            if name == "count":
                z[name] = jnp.asarray(given.get(name, 1), int)
                return z[name]
            value = biject_to(prior.support)(jnp.zeros(prior.shape()))
            for better in (prior.mean, given.get(name, jnp.nan)):
                value = jnp.where(prior.support(better) & jnp.isfinite(better), better, value)
            z[name] = value
            return value

        trace_with(target, choose)
        slots = Slots(target, z).hidden.slots
        return {**z, "dwell": jnp.zeros(slots + 1), "occupancy": jnp.zeros(slots)}

    def __call__(self, key: Array, point: Point, target: Target) -> Point:
        pace_key, birth_key, split_key, state_key, update_key = jax.random.split(key, 5)
        z = point.z
        model = Slots(target, z)
        chunks = Chunks.of(model.y)

        def restructure(z: Values) -> Values:
            if self.birth_rate:
                z, dwell = birth_death(birth_key, z, target, birth_rate=self.birth_rate, informed=self.informed)
                z = {**z, "dwell": dwell}
            return z

        z = {**z, "dwell": (jnp.arange(model.hidden.slots + 1) == z["count"]).astype(float)}
        z = lax.cond(jax.random.uniform(pace_key) * chunks.length < self.patience, restructure, lambda z: z, z)
        drawn = allocate(state_key, Slots(target, z).hidden, chunks)
        z = update(update_key, z, target, drawn, walks=self.walks, fits=self.gibbs)
        return target.point({**z, "occupancy": drawn.occupancy})
