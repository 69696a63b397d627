"""What the regime moves learn about a model by tracing it: its readings, and which axes of its sites are slots."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro import handlers

from saltus.equations.errors import InputError
from saltus.inference.target import Target, Values
from saltus.models.hidden import Chunks, Hidden
from saltus.models.tracing import sites_of

Site = dict[str, Any]
COUNTS = {"regime": "count", "next": "count"}


def trace_with(target: Target, choose: Callable[[Site], Any]) -> dict[str, Site]:
    """The model's sample sites, with the value of each latent one chosen in turn by `choose(site)`."""

    def value(site: Site) -> Any:
        return choose(site) if site["type"] == "sample" and not site["is_observed"] else None

    sites = sites_of(handlers.substitute(target.model, substitute_fn=value), *target.args, **target.kwargs)
    return {name: site for name, site in sites.items() if site["type"] == "sample"}


class Slots:
    """A regime model at given values. Attributes: `hidden` and `y`, the readings' distribution and values."""

    def __init__(self, target: Target, z: Mapping[str, Any]) -> None:
        self.sites = trace_with(target, lambda site: z[site["name"]])
        found = [name for name, site in self.sites.items() if site["is_observed"] and isinstance(site["fn"], Hidden)]
        if len(found) != 1:
            raise InputError(f"A regime model observes one Mixture or Switching distribution, not {len(found)}.")
        readings = self.sites.pop(found[0])
        self.hidden: Hidden = readings["fn"]
        self.y: Array = readings["value"]
        self.latent = {name: site for name, site in self.sites.items() if not site["is_observed"] and name != "count"}

    @property
    def own(self) -> dict[str, int]:
        """The slot axis of each site, "weight" aside, that has a value for each regime."""
        return {name: slot_axes(site)[0] for name, site in self.latent.items() if slot_axes(site) and name != "weight"}

    def check(self) -> None:
        """Refuse a model that the moves would misread."""
        if "count" not in self.sites or "level" not in self.own or "weight" not in self.latent:
            raise InputError(
                "A regime model needs a site 'count', and sites 'level' and 'weight' in the plate 'regime'."
            )
        weight, slots = self.latent["weight"], self.hidden.slots
        if not weight["fn"].shape() == self.hidden.weight.shape == (slots,) * len(slot_axes(weight)):
            raise InputError("Put 'weight' in the plate 'regime' alone, or for Switching in 'next' and then 'regime'.")
        for name in self.own:
            if slot_axes(self.latent[name]) != [-len(self.latent[name]["fn"].shape())]:
                raise InputError(f"The site {name!r} must have the plate 'regime' as its first axis, and not 'next'.")
        columns = self.hidden.event_shape
        if self.latent["level"]["fn"].shape() not in [
            (slots, *columns),
            *[(slots,), (slots, 1)] * (columns in [(), (1,)]),
        ]:
            raise InputError(
                "Put 'level' in the plate 'column' and then 'regime', so that each regime has a row of them."
            )

    def log_prior(self, *, slot: ArrayLike | None = None) -> Array:
        """The log density of all but the readings; or of only the values that would die with `slot`."""
        total = jnp.zeros(())
        for site in self.sites.values():
            if slot is not None and not slot_axes(site):
                continue
            counted = alive(site, self.hidden.count)
            if slot is not None:
                counted &= touches(site, slot)
            total += jnp.where(counted, log_site(site), 0).sum()
        return total

    def log_joint(self, chunks: Chunks) -> Array:
        """What `Target.point` gives, without cutting the series into chunks afresh."""
        total = self.log_prior() + self.hidden.log_total(chunks)
        return jnp.where(jnp.isnan(total), -jnp.inf, total)

    def swapped(self, z: Values, first: ArrayLike, second: ArrayLike) -> Values:
        """`z` with two slots exchanged."""
        order = jnp.arange(self.hidden.slots)
        order = jnp.where(order == first, second, jnp.where(order == second, first, order))
        z = dict(z)
        for name, site in self.latent.items():
            for axis in slot_axes(site):
                z[name] = jnp.take(z[name], order, axis, mode="clip")
        return z


def check_site(site: Site) -> None:
    """Refuse a latent site that the moves could not update."""
    if site["fn"].support.is_discrete or site["fn"].event_shape:
        raise InputError(
            f"The site {site['name']!r} is discrete or has an event shape. Apart from 'count', the sites of a regime"
            " model are real numbers, with a plate for each axis."
        )


def log_site(site: Site) -> Array:
    """A site's log density, which is minus infinity outside its support."""
    log_prob = site["fn"].log_prob(site["value"])
    if not site["is_observed"]:
        log_prob = jnp.where(site["fn"].support(site["value"]), log_prob, -jnp.inf)
    return log_prob if site["scale"] is None else site["scale"] * log_prob


def slot_axes(site: Site) -> list[int]:
    """The axes, counted from the end, along which a site has one value for each slot."""
    return [plate.dim for plate in site["cond_indep_stack"] if plate.name in COUNTS]


def _indices(site: Site) -> list[np.ndarray]:
    return [np.indices(site["fn"].batch_shape)[axis] for axis in slot_axes(site)]


def alive(site: Site, count: ArrayLike) -> Array:
    """Which of a site's values belong to live slots only."""
    return jnp.asarray(np.max([np.full(site["fn"].batch_shape, -1), *_indices(site)], axis=0)) < count


def touches(site: Site, slot: ArrayLike) -> Array:
    """Which of a site's values belong to `slot`."""
    return jnp.any(jnp.asarray(np.stack(_indices(site))) == slot, axis=0)
