"""Compiling the small programs that we run, whose compilation takes longer than their work."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax


def quick_jit(function: Callable[..., Any], *, static: int, effort: int = 1, **options: Any) -> Callable[..., Any]:
    """`jax.jit` with options that halve the time to compile on a CPU. The first `static` arguments are constants.

    `effort` is the compiler's optimisation level. 1 runs as fast as the default. On a regime sampler, 0 compiles in
    half the time again and runs three times slower.
    """
    wanted = {"xla_backend_optimization_level": effort, **options}
    lock = threading.Lock()

    @functools.cache
    def jitted() -> Callable[..., Any]:
        known = {name: value for name, value in wanted.items() if _known(name, value)}
        return jax.jit(function, static_argnums=range(static), compiler_options=known)

    def call(*args: Any) -> Any:
        with lock:
            program = jitted()
        return program(*args)

    return call


@functools.cache
def _known(option: str, value: Any) -> bool:
    """XLA's options come and go between releases."""
    try:
        jax.jit(lambda: None, compiler_options={option: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
