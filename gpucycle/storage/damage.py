"""The one error for a damaged input."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from gpucycle.errors import GpucycleError


def damaged(name: str, cause: str) -> GpucycleError:
    """The error for an element that cannot be what its writer meant."""
    return GpucycleError(f"{name} is damaged: {cause}. Copy or download the input again, or save it anew.")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Blame ``name`` for what a decoder or parser raises. Each library has exceptions of its own."""
    try:
        yield
    except (GpucycleError, MemoryError, ImportError, Warning):
        raise
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise damaged(name, cause or type(error).__name__) from error


def bad_index(matrix: str, where: str, n_genes: int, row: int) -> GpucycleError:
    return GpucycleError(
        f"{matrix}/indices of {where} points outside the {n_genes:,} genes in row {row:,}. "
        "The file is damaged: download or write it again."
    )


def bad_value(matrix: str, where: str, row: int) -> GpucycleError:
    return GpucycleError(
        f"{matrix} of {where} has a negative or non-finite value in row {row:,}, so it does not hold counts. "
        "Name the counts with --layer, or restore the file if it is damaged."
    )
