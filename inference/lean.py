"""Compiling loops of many small steps, which XLA's defaults make slow both to compile and to run on a CPU."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata

from saltus.equations.compiling import quick_jit

_OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "",  # a kernel cannot call out to this library for its sums
    # These take a third of the compile time on nested loops, and gain nothing inside a kernel.
    "xla_disable_hlo_passes": "while-loop-invariant-code-motion,simplify-while-loops,while-loop-constant-sinking,"
    "while-loop-trip-count-annotator",
}
_in_parts = ContextVar("in_parts", default=False)


def part(function: Callable[[], Any]) -> Any:
    """`function()`, which becomes one kernel while `lean_jit` traces it.

    A kernel runs without XLA's cost for each operation, three times faster. Its compile time grows faster than its
    size, so a sweep is made of several.
    """
    if not _in_parts.get():
        return function()
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()

    def kernel(*inputs: Array) -> list[Array]:
        # XLA aborts on a kernel with an input that it never reads, so a test that cannot fail reads them all.
        plain = [jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x for x in inputs]
        return jax.lax.cond(
            sum(x.ravel()[0].astype(float) for x in plain if x.size) < -jnp.inf,
            lambda: [jnp.zeros(shape.shape, shape.dtype) for shape in jax.tree.leaves(shapes)],
            lambda: jax.core.eval_jaxpr(traced.jaxpr, inputs),
        )

    outputs = set_xla_metadata(jax.jit(kernel)(*traced.consts), xla_cpu_small_call="true", inlineable="false")
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def lean_jit(function: Callable[..., Any], *, static: int, effort: int) -> Callable[..., Any]:
    """`quick_jit`, with each `part` as one kernel."""

    def in_parts(*args: Any) -> Any:
        token = _in_parts.set(True)
        try:
            return function(*args)
        finally:
            _in_parts.reset(token)

    fast, plain = (quick_jit(form, static=static, effort=effort, **_OPTIONS) for form in (in_parts, function))
    refused = set()

    def call(*args: Any) -> Any:
        if args[:static] not in refused:
            try:
                return fast(*args)
            except jax.errors.JaxRuntimeError:
                # A user's model may hold an operation, such as a sort, that cannot be part of a kernel.
                refused.add(args[:static])
        return plain(*args)

    return call
