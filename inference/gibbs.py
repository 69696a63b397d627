"""Updating a regime model's parameters, given a draw of the regimes.

No prior is written here. The slope and curvature of the model's own log density pick a normal, gamma or beta
proposal to match each site's support. Where the prior is conjugate that is the exact conditional, and the step is
Gibbs sampling. A Metropolis test keeps it right where it is not, and random-walk steps move what no such fit suits.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.scipy.special import xlogy
from jax.typing import ArrayLike

from saltus.inference.allocation import Allocation, log_readings
from saltus.inference.random import gamma
from saltus.inference.slots import Slots, alive, slot_axes
from saltus.inference.target import Target, Values
from saltus.models.hidden import Chunks


class Fit(NamedTuple):
    """For each value, a normal (mean, precision), gamma (shape, rate) or beta (shape, shape) distribution."""

    first: Array
    second: Array
    proper: Array


class Bounds(NamedTuple):
    """The support of each value, and which family of proposals that calls for."""

    low: Array
    high: Array

    def pick(self, unbounded: ArrayLike, from_below: ArrayLike, both_ways: ArrayLike) -> Array:
        return jnp.where(jnp.isinf(self.low), unbounded, jnp.where(jnp.isinf(self.high), from_below, both_ways))

    def match(self, x: Array, slope: Array, curvature: Array) -> Fit:
        above, below, width = x - self.low, self.high - x, self.high - self.low
        first = self.pick(
            x - slope / curvature, 1 - curvature * above**2, 1 + above**2 * (slope - curvature * below) / width
        )
        second = self.pick(-curvature, -curvature * above - slope, 1 - below**2 * (slope + curvature * above) / width)
        proper = jnp.isfinite(first + second) & (second > 0) & (jnp.isinf(self.low) | (first > 0))
        return Fit(jnp.where(proper, first, 1), jnp.where(proper, second, 1), proper)

    def draw(self, key: Array, fit: Fit, wanted: Array) -> Array:
        gamma_key, normal_key = jax.random.split(key)
        shapes = jnp.stack([self.pick(0, fit.first, fit.first), self.pick(0, 0, fit.second)])
        one, other = gamma(gamma_key, jnp.where(wanted, shapes, 0))
        return self.pick(
            fit.first + jax.random.normal(normal_key, one.shape) / jnp.sqrt(fit.second),
            self.low + one / fit.second,
            self.low + (self.high - self.low) * one / (one + other),
        )

    def log_prob(self, fit: Fit, x: Array) -> Array:
        first, second, width = fit.first, fit.second, self.high - self.low
        gammas = lax.lgamma(jnp.stack([first, second, first + second]))
        shared = (first - 1) * jnp.log(x - self.low) - gammas[0]
        return self.pick(
            0.5 * jnp.log(second) - 0.5 * second * (x - first) ** 2,
            shared + first * jnp.log(second) - second * (x - self.low),
            shared
            + (second - 1) * jnp.log(self.high - x)
            - (first + second - 1) * jnp.log(width)
            + gammas[2]
            - gammas[1],
        )


def update(
    key: Array, z: Values, target: Target, chunks: Chunks, drawn: Allocation, *, walks: int, fits: bool = True
) -> Values:
    """`walks` random-walk steps, and then with `fits` one fitted step for each site and column, all slots at once."""
    model = Slots(target, z)
    start, unravel = ravel_pytree([z[name] for name in model.latent])
    blocks, live = _blocks(model), ravel_pytree([alive(site, z["count"]) for site in model.latent.values()])[0]

    def values(x: Array) -> Values:
        return {**z, **dict(zip(model.latent, unravel(x)))}

    def log_density(x: Array, waiting: Array, walking: Array) -> Array:
        here = Slots(target, values(x))
        odds, leaving = here.hidden.odds(), drawn.moves.sum(1)
        # Given a gamma-distributed waiting time for each row of weights, its normalisation drops out.
        normalisation = jnp.where(walking, leaving * jnp.log(odds.sum(1)), waiting * odds.sum(1))
        moves = xlogy(drawn.moves, jnp.where(drawn.moves > 0, odds, 1)).sum() - normalisation.sum()
        return here.log_prior() + moves + log_readings(here.hidden, chunks, drawn)

    def step(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        x, waiting = carry
        draw_key, step_key = jax.random.split(jax.random.fold_in(key, index + 1))
        block, member, whole, size, direction, test = jax.random.uniform(step_key, (6,))
        here, walking = Slots(target, values(x)), index < walks
        waiting = jnp.where(index <= walks, waits / here.hidden.odds().sum(1), waiting)
        bounds = _bounds(here)
        chosen = live & (blocks == jnp.where(walking, (block * (blocks.max() + 1)).astype(int), index - walks))
        # A walk moves one value, or a whole block together, which frees the scale of the weights.
        rank = jnp.cumsum(chosen) - 1
        chosen &= ~walking | (whole < 0.3) | (rank == (member * chosen.sum()).astype(int))
        stride = (2 * direction - 1) * 10 ** (0.5 - size * bounds.pick(4.0, 1.5, 3.0))
        walked = bounds.pick(
            x + stride * chunks.span,
            bounds.low + (x - bounds.low) * jnp.exp(stride),
            x + stride * (bounds.high - bounds.low),
        )

        def propose(fit: Fit) -> Array:
            moved = chosen & (walking | fit.proper)
            return jnp.where(moved, jnp.where(walking, walked, bounds.draw(draw_key, fit, moved & ~walking)), x)

        points, densities, fit = _there_and_back(lambda x: log_density(x, waiting, walking), bounds, x, chosen, propose)
        back_and_forth = bounds.log_prob(fit, points[::-1])
        fitted = jnp.where(fit.proper[0], back_and_forth[1] - back_and_forth[0], 0)
        fitted = jnp.where(fit.proper[0] == fit.proper[1], fitted, -jnp.inf)
        log_ratio = jnp.where(chosen, jnp.where(walking, bounds.pick(0, stride, 0), fitted), 0).sum()
        return jnp.where(jnp.log(test) < densities[1] - densities[0] + log_ratio, points[1], x), waiting

    waits = gamma(jax.random.fold_in(key, 0), drawn.moves.sum(1))
    return values(lax.fori_loop(0, walks + fits * (blocks.max() + 1), step, (start, waits))[0])


def _there_and_back(
    log_density: Callable[[Array], Array], bounds: Bounds, x: Array, chosen: Array, propose: Callable[[Fit], Array]
) -> tuple[Array, Array, Fit]:
    """The point, log density and fit at `x` and at the proposal, stacked. As a loop, the model is compiled once."""

    def visit(x: Array, first: Array) -> tuple[Array, tuple[Array, Array, Fit]]:
        (density, slope), (_, curvature) = jax.jvp(jax.value_and_grad(log_density), (x,), (chosen.astype(x.dtype),))
        fit = bounds.match(x, slope, curvature)
        return lax.cond(first, propose, lambda _: x, fit), (x, density, fit)

    return lax.scan(visit, x, jnp.array([True, False]))[1]


def _blocks(model: Slots) -> np.ndarray:
    """For each value, the number of the block that it is updated in: values that differ only in their slot."""
    blocks, used = [], 0
    for site in model.latent.values():
        shape = list(site["fn"].batch_shape)
        for axis in slot_axes(site):
            shape[axis] = 1
        numbers = used + np.arange(np.prod(shape, dtype=int)).reshape(shape)
        blocks.append(np.broadcast_to(numbers, site["fn"].batch_shape).ravel())
        used += numbers.size
    return np.concatenate(blocks)


def _bounds(model: Slots) -> Bounds:
    def side(name: str, default: float) -> Array:
        priors = [site["fn"] for site in model.latent.values()]
        return jnp.concatenate(
            [jnp.full(p.batch_shape, getattr(p.support, name, default), float).ravel() for p in priors]
        )

    return Bounds(side("lower_bound", -np.inf), side("upper_bound", np.inf))
