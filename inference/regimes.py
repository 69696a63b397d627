"""The moves for mixtures and Markov-switching models."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from numpyro.distributions import biject_to

from saltus.inference.allocation import Allocation, allocate, blank
from saltus.inference.births import birth_death
from saltus.inference.gibbs import update
from saltus.inference.lean import part
from saltus.inference.slots import COUNTS, Site, Slots, check_site, trace_with
from saltus.inference.splits import split_merge
from saltus.inference.target import Point, Target, Values
from saltus.models.hidden import Chunks, Hidden

REDRAWN = 1 / 3  # the least share of sweeps that draw the rows' regimes afresh


@dataclass(frozen=True)
class RegimeMoves:
    """One sweep for a model that ends in a `Mixture` or `Switching` distribution. Zero turns a move off.

    The model has sites "count", "level" and "weight", and keeps what belongs to a regime in the plate "regime".
    Beside those sites, each draw records:

    - "dwell": the time that the birth-death process spent at each count from 0, out of 1;
    - "occupancy": the readings in each slot, in one draw of the regimes;
    - "regime_sd": the standard deviation of a reading in each slot;
    - "transition": the transition matrix, or a mixture's normalised weights as one row.

    The state's `log_density` is left NaN, because no move reads it and it would cost a pass over the data.

    Parameters
    ----------
    birth_rate : float
        The births expected in a sweep.
    informed : float
        The share of births whose level is put near a reading, and not drawn from its prior. Less than 1.
    splits : int
        Splits or merges tried in a sweep.
    gibbs : bool
        Whether to update each site from its fitted conditional, which is exact if its prior is conjugate.
    walks : int
        Random-walk steps in a sweep.
    rows : int
        A series of more rows than this has births and splits in proportionally fewer sweeps: each costs several passes
        over the data, and the more data there is, the less the count is in doubt.
    fresh_rows : int
        With more normal readings than this, up to two sweeps in three reuse the last draw of the rows' regimes, whose
        sums are kept as "sums". The parameters vary far more given that draw than from one such draw to the next.
    """

    birth_rate: float = 1.0
    informed: float = 0.5
    splits: int = 2
    gibbs: bool = True
    walks: int = 2
    rows: int = 1000
    fresh_rows: int = 20_000

    @property
    def counts(self) -> Mapping[str, str]:
        return COUNTS

    def start(self, given: Mapping[str, Any], target: Target) -> Point:
        """The first state. A value that is missing, NaN or outside its support starts at the centre of its prior."""
        z: Values = {"count": jnp.asarray(given.get("count", 1), int)}

        def choose(site: Site) -> Array:
            name, prior = site["name"], site["fn"]
            if name != "count":
                check_site(site)
                z[name] = biject_to(prior.support)(jnp.zeros(prior.shape()))
                for better in (_moment(prior, "mean"), given.get(name, jnp.nan)):
                    z[name] = jnp.where(prior.support(better) & jnp.isfinite(better), better, z[name])
            return z[name]

        trace_with(target, choose)
        model = Slots(target, z)
        model.check()
        slots = model.hidden.slots
        records = {"dwell": jnp.zeros(slots + 1), "occupancy": jnp.zeros(slots), **_records(model)}
        if len(model.y) > self.fresh_rows and (empty := blank(model.hidden, model.y[0].size)):
            records["sums"] = ravel_pytree(empty)[0]
        return Point(z | records, jnp.full((), jnp.nan, float))

    def __call__(self, key: Array, point: Point, target: Target) -> Point:
        pace_key, birth_key, split_key, state_key, update_key, reuse_key = jax.random.split(key, 6)
        model = Slots(target, point.z)
        chunks = Chunks.of(model.y)

        def restructure(z: Values) -> Values:
            if self.birth_rate:
                z = part(
                    lambda: birth_death(
                        birth_key, z, target, chunks, birth_rate=self.birth_rate, informed=self.informed
                    )
                )
            return part(lambda: split_merge(split_key, z, target, chunks, tries=self.splits)) if self.splits else z

        z = {name: point.z[name] for name in ("count", *model.latent)}
        z["dwell"] = (jnp.arange(model.hidden.slots + 1) == z["count"]).astype(float)
        # The clock for every move is independent of the state: Gibbs sweeps after each birth or death would bias p(K).
        restructures = jax.random.uniform(pace_key) * chunks.length < self.rows
        z = lax.cond(restructures, restructure, lambda z: z, z)

        def draw() -> Allocation:
            return part(lambda: allocate(state_key, Slots(target, z).hidden, chunks))

        if "sums" in point.z:
            due = jax.random.uniform(reuse_key) < jnp.maximum(self.fresh_rows / chunks.length, REDRAWN)
            last = ravel_pytree(blank(model.hidden, model.y[0].size))[1](point.z["sums"])
            stale = due | restructures | jnp.isnan(last.outliers)
            drawn = lax.cond(stale, lambda: draw()._replace(states=None), lambda: last)
            z["sums"] = ravel_pytree(drawn)[0]
        else:
            drawn = draw()
        z = part(lambda: update(update_key, z, target, chunks, drawn, walks=self.walks, fits=self.gibbs))
        return point._replace(z={**z, "occupancy": drawn.occupancy, **_records(Slots(target, z))})


def _records(model: Slots) -> Values:
    hidden: Hidden = model.hidden
    columns = hidden.event_shape or (1,)
    variance = jax.vmap(lambda k: jnp.full(columns, _moment(hidden.reading(k), "variance"), float))
    return {"regime_sd": jnp.sqrt(variance(jnp.arange(hidden.slots))), "transition": hidden.transition()}


def _moment(distribution: Any, name: str) -> Any:
    try:
        return getattr(distribution, name)
    except NotImplementedError:
        return jnp.nan
