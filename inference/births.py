"""Stephens' continuous-time birth-death process over the regimes of a model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp
from jax.scipy.stats import norm

from saltus.inference.random import draw
from saltus.inference.slots import Site, Slots, log_site, slot_axes, touches, trace_with
from saltus.inference.target import Target, Values
from saltus.models.hidden import Chunks, put

# Levels are proposed near this many random readings, at these fractions of their standard deviation.
ANCHORS = 32
WIDTHS = (0.3, 0.1, 0.03, 0.01)


class Anchors(NamedTuple):
    """Where data-informed births put a level. They do not depend on the state, so any choice is valid."""

    rows: Array  # (anchors, columns)
    widths: Array  # (anchors, columns)
    share: Array  # of the births that use them; the others draw the level from its prior

    @classmethod
    def draw(cls, key: Array, chunks: Chunks, share: float) -> Anchors:
        picks = (jax.random.uniform(key, (ANCHORS,)) * chunks.length).astype(int)
        rows = chunks.values.reshape(-1, chunks.values.shape[2])[picks]
        mean = jnp.nanmean(rows, 0)
        rows = jnp.where(jnp.isnan(rows), mean, rows)
        sd = jnp.sqrt(jnp.mean((rows - mean) ** 2, 0))
        usable = jnp.all(sd > 0)
        widths = jnp.array(WIDTHS * (ANCHORS // len(WIDTHS)))[:, None] * sd
        return cls(jnp.where(usable, rows, 0), jnp.where(usable, widths, 1), usable * share)

    def log_ratio(self, model: Slots, slot: Array) -> Array:
        """The log of the birth density over the prior density, for the values in `slot`."""
        site = model.latent["level"]
        log_prior = jnp.where(touches(site, slot), log_site(site), 0).sum()
        log_near = logsumexp(norm.logpdf(site["value"][slot], self.rows, self.widths).sum(1)) - jnp.log(ANCHORS)
        return jnp.logaddexp(jnp.log1p(-self.share), jnp.log(self.share) + log_near - log_prior)


class Clock(NamedTuple):
    z: Values
    log_deaths: Array  # the log death rate of each slot
    known: Array  # whether those are the rates at `z`
    parents: Array  # the rates before the last birth, or NaN once anything else has happened
    left: Array  # time still to run
    dwell: Array  # time spent at each count
    key: Array


def birth_death(key: Array, z: Values, target: Target, chunks: Chunks, *, birth_rate: float, informed: float) -> Values:
    """Run the process for one unit of time. Returns where it ends, with "dwell", the time at each count from 0.

    Regimes are born at `birth_rate` with density q. Each dies at the rate that balances this,
    birth_rate q(regime) p(state without it) / (count p(state)), with p the model's joint density.
    """
    model = Slots(target, z)
    slots = model.hidden.slots
    anchor_key, key = jax.random.split(key)
    anchors = Anchors.draw(anchor_key, chunks, informed)

    def without(z: Values, slot: Array) -> Values:
        """Slot number `count` is not alive, so it gives `z` itself."""
        dies = slot < z["count"]
        return {**model.swapped(z, slot, z["count"] - dies), "count": z["count"] - dies}

    def log_deaths(z: Values) -> Array:
        here, count = Slots(target, z), z["count"]

        def add(slot: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            log_born = here.log_prior(slot=slot) + anchors.log_ratio(here, slot)
            return put(carry[0], Slots(target, without(z, slot)).log_joint(chunks), slot), put(carry[1], log_born, slot)

        empty = jnp.full(slots + 1, -jnp.inf)
        densities, log_born = lax.fori_loop(jnp.where(count > 1, 0, 1), count + 1, add, (empty, empty))
        rates = jnp.log(birth_rate / count) + log_born + densities - densities[count]
        # A newborn that the model rules out dies at once.
        rates = jnp.where(
            densities[count] > -jnp.inf, rates, jnp.where(jnp.arange(slots + 1) == count - 1, 1e30, -jnp.inf)
        )
        return jnp.where((jnp.arange(slots + 1) < count) & (count > 1), rates, -jnp.inf)

    def event(clock: Clock) -> Clock:
        key, birth_key, race_key = jax.random.split(clock.key, 3)
        z, count = clock.z, clock.z["count"]
        deaths = lax.cond(clock.known, lambda: clock.log_deaths, lambda: log_deaths(z))
        # Every event draws an exponential time and the first one happens. The last entry is the birth.
        rates = deaths.at[slots].set(jnp.where(count < slots, jnp.log(birth_rate), -jnp.inf))
        log_times = jnp.log(jax.random.exponential(race_key, rates.shape)) - rates
        winner, wait = jnp.argmin(log_times), jnp.exp(log_times.min())
        happens, born = wait < clock.left, winner == slots
        moved = lax.cond(
            happens & born,
            lambda: _born(birth_key, z, target, anchors),
            lambda: without(z, jnp.where(happens, winner, count)),
        )
        return Clock(
            z=moved,
            log_deaths=clock.parents,
            known=~born & (winner == count - 1) & ~jnp.isnan(clock.parents[0]),
            parents=jnp.where(born, deaths, jnp.nan),
            left=jnp.where(happens, clock.left - wait, 0),
            dwell=clock.dwell + (jnp.arange(slots + 1) == count) * jnp.minimum(wait, clock.left),
            key=key,
        )

    unknown = jnp.full(slots + 1, jnp.nan)
    start = Clock(z, unknown, jnp.array(False), unknown, jnp.ones(()), jnp.zeros(slots + 1), key)
    end = lax.while_loop(lambda clock: clock.left > 0, event, start)
    return {**end.z, "dwell": end.dwell}


def _born(key: Array, z: Values, target: Target, anchors: Anchors) -> Values:
    """`z` with one more regime, drawn site by site from the model, perhaps with its level near a reading."""
    slot, z = z["count"], {**z, "count": z["count"] + 1}

    def choose(site: Site) -> Array:
        name = site["name"]
        if slot_axes(site):
            prior_key, pick_key, near_key = jax.random.split(jax.random.fold_in(key, sorted(z).index(name)), 3)
            value = draw(prior_key, site["fn"], touches(site, slot))
            if name == "level":
                informed, pick = jax.random.uniform(pick_key, (2,))
                anchor = (pick * ANCHORS).astype(int)
                near = anchors.rows[anchor] + anchors.widths[anchor] * jax.random.normal(
                    near_key, anchors.rows.shape[1:]
                )
                value = jnp.where(informed < anchors.share, near, value)
            # A value outside the support would stay in the dead slot, so it is refused here with the whole birth.
            inside.append(jnp.all(site["fn"].support(value) | ~touches(site, slot)))
            z[name] = jnp.where(touches(site, slot) & inside[-1], value, z[name])
        return z[name]

    inside: list[Array] = []
    trace_with(target, choose)
    return {**z, "count": slot + jnp.all(jnp.array(inside))}
