"""A survey model's prior as a smooth function of a few numbers, and the Newton climb that finds a mode."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import biject_to

from saltus.equations.errors import InputError
from saltus.models.gaussian_process import SHAPES
from saltus.models.tracing import sites_of

# The sites that the likelihood reads. The first two have a value for each axis.
SCALES = ("length", "effect_length", "amplitude", "effect", "grain", "noise")
# A climb ends when a step promises less log density than this: about a quarter of a posterior sd from the mode.
SETTLED = 0.03
MOST_STEPS = 40
# A shape this far behind in log evidence, even with three times what its next step promises, cannot win.
HOPELESS = 6.0


class Slope(NamedTuple):
    """A log density at one place, its gradient, and a positive definite stand-in for minus its Hessian."""

    value: float
    gradient: np.ndarray
    curvature: np.ndarray


def climb(slope: Callable[[np.ndarray], Slope], z: np.ndarray, rival: float = -np.inf) -> tuple[np.ndarray, Slope]:
    """Newton steps uphill from `z`, until they gain nothing or cannot reach the log density `rival`."""
    here, reach = slope(z), 1.0
    for _ in range(MOST_STEPS):
        step = np.linalg.solve(here.curvature, here.gradient)
        promise, size = 0.5 * step @ here.gradient, np.abs(step).max()
        if not promise > SETTLED or reach < 0.01 or here.value + 3 * promise < rival - HOPELESS:
            break
        there = slope(trial := z + step * min(1.0, reach / size))
        if there.value > here.value:
            z, here = trial, there
        else:
            reach = min(reach, size) / 3
    return z, here


class Prior:
    """A model's prior, over the unconstrained values of its continuous sites."""

    def __init__(self, model: Callable[..., None], dimensions: int) -> None:
        self.model, self.dimensions = model, dimensions
        with jax.enable_x64(True):
            self.sites = jax.eval_shape(self._sites)
            self.size = sum(value.size for value in self.sites.values())
            self._compiled = jax.jit(self._evaluate).lower(np.zeros(self.size + 1)).compile()
        origin = np.zeros(self.size)
        self.shapes = [shape for shape in range(len(SHAPES)) if np.isfinite(self(origin, shape)[0]).all()]
        if not self.shapes:
            raise InputError(f"The priors of {', '.join(SCALES)} must be continuous, on positive numbers.")
        self.mode, _ = climb(lambda z: self._slope(z, self.shapes[0]), origin)
        self.curvature = self._slope(self.mode, self.shapes[0]).curvature

    def __call__(self, z: np.ndarray, shape: int) -> tuple[np.ndarray, np.ndarray]:
        """The log prior followed by the log of each scale, and their Jacobian in `z`."""
        with jax.enable_x64(True):
            both = np.asarray(self._compiled(np.append(z, shape)))
        return both[0], both[1:].T

    def _trace(self, model: Callable[..., None]) -> dict[str, Any]:
        return sites_of(model, np.zeros((0, self.dimensions)), np.zeros(0))

    def _sites(self) -> dict[str, Any]:
        trace = self._trace(handlers.substitute(self.model, substitute_fn=_placeholder))
        if missing := [name for name in ("shape", *SCALES) if name not in trace]:
            raise InputError(f"A survey's model needs a site named {missing[0]!r}.")
        latent = {name: site for name, site in trace.items() if site["type"] == "sample" and name != "shape"}
        return {name: site["value"] for name, site in latent.items() if not site["is_observed"]}

    def _evaluate(self, packed: jax.Array) -> jax.Array:
        def outputs(z: jax.Array) -> jax.Array:
            parts = dict(zip(self.sites, jnp.split(z, np.cumsum([value.size for value in self.sites.values()]))))
            terms = []

            def constrain(site: dict[str, Any]) -> jax.Array | None:
                if site["name"] not in parts:
                    return packed[-1].astype(int) if site["name"] == "shape" else None
                free, transform = parts[site["name"]].reshape(site["fn"].shape()), biject_to(site["fn"].support)
                terms.append(transform.log_abs_det_jacobian(free, value := transform(free)))
                return value

            trace = self._trace(handlers.substitute(self.model, substitute_fn=constrain))
            terms += [site["fn"].log_prob(site["value"]) for site in trace.values() if site["type"] == "sample"]
            lengths = [jnp.broadcast_to(trace[name]["value"], self.dimensions) for name in SCALES[:2]]
            scales = jnp.hstack([*lengths, *(trace[name]["value"] for name in SCALES[2:])])
            return jnp.hstack([sum(map(jnp.sum, terms)), jnp.log(scales)])

        values, slopes = jax.vmap(lambda along: jax.jvp(outputs, [packed[:-1]], [along]), out_axes=(None, 0))(
            np.eye(self.size)
        )
        return jnp.vstack([values, slopes])

    def _slope(self, z: np.ndarray, shape: int) -> Slope:
        values, jacobian = self(z, shape)
        hessian = np.array([self(z + 1e-4 * step, shape)[1][0] - jacobian[0] for step in np.eye(self.size)]) / 1e-4
        sizes, axes = np.linalg.eigh(-hessian)
        return Slope(values[0], jacobian[0], (axes * np.maximum(sizes, 0.1)) @ axes.T)


def _placeholder(site: dict[str, Any]) -> jax.Array | None:
    """A value of the right shape and type, which spares tracing the site's sampler."""
    if site["type"] != "sample" or site["is_observed"]:
        return None
    return jnp.ones(site["fn"].shape(), int if site["fn"].support.is_discrete else float)


prior_of = functools.lru_cache(maxsize=16)(Prior)
