"""The threads of one machine. Dask schedules the read on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Protocol

from numpy.typing import NDArray

from gpucycle import progress
from gpucycle.io.ahead import map_on

Call = tuple[Any, ...]
"""A function and its arguments."""
Arrays = Sequence[NDArray[Any]]


def copy_into(targets: Arrays, results: Arrays) -> None:
    for target, result in zip(targets, results, strict=True):
        target[...] = result


class Scheduler(Protocol):
    """Runs independent calls, and gives their results in order."""

    n_threads: int

    def run(self, calls: Sequence[Call]) -> list[Any]:
        """Bring the results here."""

    def keep(self, calls: Sequence[Call], title: str | None = None) -> list[Any]:
        """Leave the results where they were made, and return handles to use as arguments of later calls."""

    def fill(self, targets: Sequence[Arrays], calls: Sequence[Call]) -> None:
        """Copy the arrays that each call returns into its targets."""

    def stream(self, calls: Sequence[Call]) -> Iterator[Any]:
        """Bring the results here one by one, with few made ahead."""

    def everywhere(self, function: Callable[[], Any]) -> list[Any]:
        """Call a function once in each process that runs tasks."""

    def close(self) -> None: ...


class Threads:
    """A pool that lasts the run, so that each thread keeps its buffers and its CUDA stream."""

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads
        self._pool = ThreadPoolExecutor(n_threads, thread_name_prefix="gpucycle")

    def run(self, calls: Sequence[Call]) -> list[Any]:
        """Straight on the pool: many of these calls take less time than Dask would to schedule them."""
        return list((self._pool.map if len(calls) > 1 else map)(_call, calls))

    def keep(self, calls: Sequence[Call], title: str | None = None) -> list[Any]:
        if len(calls) == 1:  # A small input need not wait for Dask's import.
            return self.run(calls)
        from dask.threaded import get

        graph = {("task", number): (partial(_call, call),) for number, call in enumerate(calls)}
        with progress.bar(title, len(calls)) as advance:
            after_task = (None, None, None, lambda *_: advance(), None)
            return list(get(graph, list(graph), pool=self._pool, callbacks=[after_task]))

    def fill(self, targets: Sequence[Arrays], calls: Sequence[Call]) -> None:
        self.run([(_call_into, own, call) for own, call in zip(targets, calls, strict=True)])

    def stream(self, calls: Sequence[Call]) -> Iterator[Any]:
        return map_on(self._pool, _call, calls, 2 * self.n_threads)

    def everywhere(self, function: Callable[[], Any]) -> list[Any]:
        return [function()]

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


def _call(call: Call) -> Any:
    function, *arguments = call
    return function(*arguments)


def _call_into(targets: Arrays, call: Call) -> None:
    copy_into(targets, _call(call))
