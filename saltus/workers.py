"""Running calls side by side, so that one which kills its process takes no other with it."""

import os
import queue
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from typing import Any

import loky
from tqdm import tqdm


class Processes(Executor):
    """Local processes, each in a pool of its own, because a pool that loses one process fails all its calls.

    They are loky's, which can run a function written in a notebook, and in a script that has no `__main__` guard.
    """

    def __init__(self, count: int) -> None:
        self._threads, self._closed = ThreadPoolExecutor(count), False
        self._idle, self._pools = queue.LifoQueue[Any](), list[Any]()
        # Each process gets its share of the cores, or their BLAS threads would fight over them.
        threads = str(max(1, loky.cpu_count() // count))
        self._environment = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", threads), "TQDM_DISABLE": "1"}
        for _ in range(count):
            self._idle.put(self._pool())

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        def run() -> Any:
            pool = self._idle.get()
            try:
                return pool.submit(fn, *args, **kwargs).result()
            except BrokenExecutor:
                pool = pool if self._closed else self._pool()
                raise
            finally:
                self._idle.put(pool)

        return self._threads.submit(run)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Stop at once, so that Ctrl-C does not wait for a fit."""
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for pool in self._pools:
            pool.shutdown(kill_workers=True)

    def _pool(self) -> Any:
        self._pools.append(loky.ProcessPoolExecutor(1, env=self._environment, initializer=_without_locks))
        return self._pools[-1]


def _without_locks() -> None:
    """tqdm's own lock is a semaphore of the system's, which a killed worker would leave behind."""
    tqdm.set_lock(threading.RLock())


def finished[Key: Hashable](
    calls: Mapping[Key, Callable[[], Any]], executor: Executor | None, workers: int | None
) -> Iterator[tuple[Key, Any]]:
    """Each call's value as it comes, or the exception with which the executor lost it twice.

    A call that is lost may have been a bystander, so it runs again with no other beside it in its process.
    """
    with ExitStack() as stack:

        def local() -> Executor:
            return stack.enter_context(Processes(min(len(calls), workers or loky.cpu_count())))

        if not calls:
            return
        executor, lost = executor or local(), dict[Key, BaseException]()
        for key, value in _completed(calls, executor):
            if isinstance(value, BaseException):
                lost[key] = value
            else:
                yield key, value
        if not isinstance(executor, Processes) and any(isinstance(each, BrokenExecutor) for each in lost.values()):
            executor = local()
        for batch in [list(lost)] if isinstance(executor, Processes) else [[key] for key in lost]:
            yield from _completed({key: calls[key] for key in batch}, executor)


def _completed[Key: Hashable](calls: Mapping[Key, Callable[[], Any]], executor: Executor) -> Iterator[tuple[Key, Any]]:
    futures = {}
    try:
        for key, call in calls.items():
            try:
                futures[executor.submit(call)] = key
            except BrokenExecutor as error:
                yield key, error
        for future in as_completed(futures):
            key = futures.pop(future)
            yield (
                key,
                RuntimeError("It was cancelled.") if future.cancelled() else future.exception() or future.result(),
            )
    finally:
        for future in futures:
            future.cancel()
