"""Compiling loops of many small steps, which XLA's defaults make slow both to compile and to run on a CPU."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax

from saltus.models.switching import one_kernel


def lean_jit(function: Callable[..., Any], *, static: int, effort: int) -> Callable[..., Any]:
    """`function` compiled as one kernel. Its first `static` arguments are constants.

    `effort` is the compiler's optimisation level. On a regime sampler, 1 runs as fast as the default and compiles in
    two thirds of the time; 0 compiles in a third of the time and runs three times slower.
    """
    wanted = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": effort}
    lock = threading.Lock()

    def whole(*args: Any) -> Any:
        return one_kernel(functools.partial(function, *args[:static]))(*args[static:])

    @functools.cache
    def jitted() -> Callable[..., Any]:
        options = {name: value for name, value in wanted.items() if _known(name, value)}
        return jax.jit(whole, static_argnums=range(static), compiler_options=options)

    def call(*args: Any) -> Any:
        with lock:
            shared = jitted()
        return shared(*args)

    return call


@functools.cache
def _known(option: str, value: Any) -> bool:
    """XLA's options come and go between releases."""
    try:
        jax.jit(lambda: None, compiler_options={option: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
