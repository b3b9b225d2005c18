"""Where a block's task runs. A thread of the driver prepares the task, hands it over, and waits for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Call = tuple[Any, ...]
"""A function and its arguments."""
Handle = object
"""Stands for a result that was left where it was made. A task that is given one gets the result itself."""


class Scheduler(Protocol):
    n_threads: int

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Run a task, and bring its result here."""

    def keep(self, function: Callable[..., tuple[object, T]], *arguments: object) -> tuple[Handle, T]:
        """Run a task that returns a pair. Leave the first part where it was made, and bring the second."""

    def everywhere(self, function: Callable[[], T]) -> list[T]:
        """Call a function once in each process that runs tasks."""

    def close(self) -> None: ...


class Local:
    """Runs each task on the thread that prepared it."""

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        return function(*arguments)

    def keep(self, function: Callable[..., tuple[object, T]], *arguments: object) -> tuple[Handle, T]:
        return function(*arguments)

    def everywhere(self, function: Callable[[], T]) -> list[T]:
        return [function()]

    def close(self) -> None:
        pass
