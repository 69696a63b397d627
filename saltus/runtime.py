"""What every job runs under: double precision, a compilation cache and a progress bar."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax
from threadpoolctl import threadpool_limits
from tqdm import tqdm


def cache_folder() -> Path:
    """Where compiled programs and interrupted fits are kept. It can be deleted at any time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "saltus"


@contextmanager
def running(steps: int, *, progress: bool) -> Iterator[tqdm]:
    """Set JAX and BLAS up for one job, and give a bar of `steps` steps that shows after two seconds."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder()))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    options = {"bar_format": "{desc} {bar:20} {elapsed}"} if progress else {"disable": True}
    # Idle BLAS threads only spin on the cores that the chains and the compiler need.
    with (
        jax.enable_x64(True),
        threadpool_limits(1, user_api="blas"),
        tqdm(total=steps, delay=2, miniters=0, leave=False, **options) as bar,
    ):
        yield bar
