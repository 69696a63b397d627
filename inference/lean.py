"""Compiling loops of many small steps, which XLA's defaults make slow both to compile and to run on a CPU."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax

from saltus.models.switching import one_kernel


def lean_jit(function: Callable[..., Any], *, static: int, effort: int) -> Callable[..., Any]:
    """`function` compiled as one kernel where XLA can do that. Its first `static` arguments are constants.

    `effort` is the compiler's optimisation level. On a regime sampler, 1 runs as fast as the default and compiles in
    two thirds of the time; 0 compiles in a third of the time and runs three times slower.
    """
    wanted = {
        "xla_backend_optimization_level": effort,
        "xla_cpu_use_fusion_emitters": False,
        "xla_cpu_experimental_ynn_fusion_type": "",  # a kernel cannot call out to this library for its sums
    }
    lock, refused = threading.Lock(), set()

    def whole(*args: Any) -> Any:
        return one_kernel(functools.partial(function, *args[:static]))(*args[static:])

    @functools.cache
    def jitted(form: Callable[..., Any]) -> Callable[..., Any]:
        options = {name: value for name, value in wanted.items() if _known(name, value)}
        return jax.jit(form, static_argnums=range(static), compiler_options=options)

    def call(*args: Any) -> Any:
        with lock:
            fast, plain = jitted(whole), jitted(function)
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
