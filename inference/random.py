"""Random draws that compile quickly.

On a CPU each use of JAX's own generator compiles to a loop, and a sampler has dozens. SplitMix64 is a few
multiplications, and needs 64-bit mode. JAX's gamma sampler is three nested loops; the one here is one.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.extend.random import define_prng_impl

STRIDE = np.uint64(0x9E3779B97F4A7C15)


def _mix(x: Array) -> Array:
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)


def _words(key: Array, positions: Array, purpose: int) -> Array:
    """The key's stream at `positions`. Bits, splits and folds take turns along it, so that they never coincide."""
    state = (key[0].astype(np.uint64) << 32) | key[1].astype(np.uint64)
    return _mix(state + (3 * positions.astype(np.uint64) + purpose) * STRIDE)


def _positions(shape: tuple[int, ...]) -> Array:
    return jnp.arange(math.prod(shape), dtype=np.uint64).reshape(shape)


def _keys(words: Array) -> Array:
    return (words[..., None] >> np.array([32, 0], np.uint64)).astype(np.uint32)


SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _keys(_mix(seed.astype(np.uint64))),
    random_bits=lambda key, width, shape: (_words(key, _positions(shape), 1) >> (64 - width)).astype(f"uint{width}"),
    split=lambda key, shape: _keys(_words(key, _positions(shape), 2)),
    fold_in=lambda key, data: _keys(_words(key, jnp.asarray(data), 3)),
    name="splitmix64",
    tag="splitmix",
)


def gamma(key: Array, shape: Array) -> Array:
    """Gamma draws of unit rate, by Marsaglia and Tsang's method. A shape of zero gives zero, and takes no time."""
    flat = shape.ravel()

    def next_wanted(after: Array | int) -> Array:
        index = jnp.arange(flat.size)
        return jnp.min(jnp.where((flat > 0) & (flat < jnp.inf) & (index > after), index, flat.size))

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        index, tries, draws = carry
        radius, angle, test, shrink = 1 - jax.random.uniform(jax.random.fold_in(key, tries), (4,))
        normal = jnp.sqrt(-2 * jnp.log(radius)) * jnp.cos(2 * jnp.pi * angle)
        # The method needs a shape above 1, so it draws for shape + 1 and shrinks the result.
        mode = flat[index] + 2 / 3
        cube = (1 + normal / jnp.sqrt(9 * mode)) ** 3
        accepted = jnp.log(test) < normal**2 / 2 + mode * (1 - cube + jnp.log(cube))
        value = jnp.maximum(mode * cube * shrink ** (1 / flat[index]), jnp.finfo(flat.dtype).tiny)
        return (
            jnp.where(accepted, next_wanted(index), index),
            tries + 1,
            lax.dynamic_update_index_in_dim(draws, value, index, 0),
        )

    start = (next_wanted(-1), jnp.array(0), jnp.zeros_like(flat))
    return lax.while_loop(lambda carry: carry[0] < flat.size, attempt, start)[2].reshape(shape.shape)


def draw(key: Array, prior: dist.Distribution, wanted: Array) -> Array:
    """A draw from `prior`, which is good at least where `wanted`."""
    base = prior.base_dist if isinstance(prior, dist.ExpandedDistribution) else prior
    if type(base) is dist.Gamma:
        return gamma(key, jnp.where(wanted, base.concentration, 0.0)) / base.rate
    return prior.sample(key)
