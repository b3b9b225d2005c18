"""Work done ahead of its reader, on a few threads."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

A = TypeVar("A")
B = TypeVar("B")
P = ParamSpec("P")


def once(function: Callable[P, B]) -> Callable[P, B]:
    """A function that runs until it first succeeds, and then repeats that result. Other threads wait."""
    lock = threading.Lock()
    results: list[B] = []

    def call(*arguments: P.args, **keywords: P.kwargs) -> B:
        with lock:
            if not results:
                results.append(function(*arguments, **keywords))
            return results[0]

    return call


def map_ahead(function: Callable[[A], B], items: Iterable[A], threads: int) -> Iterator[B]:
    """Like ``map``, with at most ``threads`` results made before they are asked for."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield from map_on(pool, function, items, threads)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_on(pool: Executor, function: Callable[[A], B], items: Iterable[A], ahead: int) -> Iterator[B]:
    """The same, on a pool that has other work too."""
    running: deque[Future[B]] = deque()
    for item in items:
        running.append(pool.submit(function, item))
        if len(running) > ahead:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
