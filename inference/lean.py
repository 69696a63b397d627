"""Compiling loops of many small steps, which XLA's defaults make slow both to compile and to run on a CPU."""

import functools
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata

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
    """`function` compiled with each `part` as one kernel. Its first `static` arguments are constants.

    `effort` is the compiler's optimisation level. On a regime sampler, 1 runs as fast as the default and compiles in
    two thirds of the time; 0 compiles in a third of the time and runs three times slower.
    """
    wanted = {
        "xla_backend_optimization_level": effort,
        "xla_cpu_use_fusion_emitters": False,
        "xla_cpu_experimental_ynn_fusion_type": "",  # a kernel cannot call out to this library for its sums
        # These take a third of the compile time on nested loops, and gain nothing inside a kernel.
        "xla_disable_hlo_passes": "while-loop-invariant-code-motion,simplify-while-loops,while-loop-constant-sinking,"
        "while-loop-trip-count-annotator",
    }
    lock, refused = threading.Lock(), set()

    def in_parts(*args: Any) -> Any:
        token = _in_parts.set(True)
        try:
            return function(*args)
        finally:
            _in_parts.reset(token)

    @functools.cache
    def jitted(form: Callable[..., Any]) -> Callable[..., Any]:
        options = {name: value for name, value in wanted.items() if _known(name, value)}
        return jax.jit(form, static_argnums=range(static), compiler_options=options)

    def call(*args: Any) -> Any:
        with lock:
            fast, plain = jitted(in_parts), jitted(function)
        if args[:static] not in refused:
            try:
                return fast(*args)
            except jax.errors.JaxRuntimeError:
                # A user's model may hold an operation, such as a sort, that cannot be part of a kernel.
                refused.add(args[:static])
        return plain(*args)

    return call


@functools.cache
def _known(option: str, value: Any) -> bool:
    """XLA's options come and go between releases."""
    try:
        jax.jit(lambda: None, compiler_options={option: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
