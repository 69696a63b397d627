"""Running a model to read its sites."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpyro
from numpyro import handlers

# NumPyro keeps its handlers and its checks for the whole process, so models in two threads would mix them.
_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def unchecked() -> Iterator[None]:
    """Lets through values outside a site's support, where proposals may lie."""
    with _ONE_AT_A_TIME, numpyro.validation_enabled(False):
        yield


def sites_of(model: Callable[..., None], *args: Any, **kwargs: Any) -> dict[str, dict[str, Any]]:
    """The trace of a model."""
    with unchecked():
        return handlers.trace(model).get_trace(*args, **kwargs)
