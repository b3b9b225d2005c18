"""Find the one obvious matrix in a folder that a pipeline wrote."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from gpucycle.errors import GpucycleError, listing
from gpucycle.io.files import Files, LocalFiles, RemoteFiles
from gpucycle.io.formats.lists import MTX, first_present, words_of

_DEPTH, _MOST_FOLDERS = 3, 500
_FORMATS = (".h5ad", ".h5mu", ".zarr", ".h5", ".loom", ".mtx", ".mtx.gz")
"""Of copies of one matrix, the first of these is taken: it keeps more annotations, or reads faster."""
_NO_MATRIX = re.compile(r"^\.|^analysis$|^SC_\w+_CS$|(molecule_info|feature_slice|cloupe)\.h5$")
_TEXT = re.compile(r"\.(csv|tsv|txt|tab)(\.gz)?$", re.IGNORECASE)
_COUNTS = re.compile(r"matri|count|expr|dge|umi|molspercell", re.IGNORECASE)
_UNFILTERED = {"raw", "unfiltered"}
_SECONDARY = {
    *("probe", "sj", "velocyto", "uniqueandmult", "em", "uniform", "rescue", "propunique"),
    *("spliced", "unspliced", "ambiguous", "mature", "nascent", "nucleus"),
}
"""Matrices of other features, or of part of the counts."""
_PIPELINE_WORDS = {
    *_UNFILTERED,
    *_SECONDARY,
    *("filtered", "feature", "bc", "matrix", "matrices", "gene", "genes", "genefull", "cell", "cells", "x"),
    *("count", "counts", "total", "dge", "adata", "anndata"),
}
"""What Cell Ranger, Space Ranger, Xenium, STARsolo, kallisto and Parse call one sample's matrices."""


def _is_folder(files: Files, key: str) -> bool:
    if isinstance(files, LocalFiles):
        return Path(files.path(key)).is_dir()
    if files.location.startswith(("http://", "https://")):  # A page's links need not be folders.
        return False
    return not re.search(r"\.(?!out$)\w+$", key)  # STARsolo writes Solo.out.


def _walk(files: Files) -> Iterator[str]:
    waiting, visited = deque([""]), 0
    while waiting:
        folder = waiting.popleft()
        if (visited := visited + 1) > _MOST_FOLDERS:
            raise GpucycleError(f"{files.location} holds too many folders to search. Name the matrix in it.")
        try:
            names = files.list(folder)
        except PermissionError as error:
            raise GpucycleError(f"Cannot look into {error.filename}. Name the matrix itself.") from None
        for name in names:
            key = f"{folder}/{name}" if folder else name
            if _NO_MATRIX.search(name):
                continue
            if name.lower().endswith(_FORMATS):
                yield key
            elif key.count("/") < _DEPTH and _is_folder(files, key):
                waiting.append(key)


def _sample(key: str) -> tuple[str, ...]:
    """What is left of a path without the pipeline's words. Cell Ranger 2 adds a folder for the genome."""
    stem = re.sub(r"(?<=gene_bc_matrices).*|\.(h5ad|h5mu|h5|zarr|loom)$", "", key, flags=re.IGNORECASE)
    return tuple(word for word in words_of(stem) if word not in _PIPELINE_WORDS)


def _rank(key: str) -> tuple[bool, bool, bool, int]:
    words = set(words_of(key))
    form = next(k for k, suffix in enumerate(_FORMATS) if key.lower().endswith(suffix))
    return bool(words & _SECONDARY), bool(words & _UNFILTERED), "total" not in words, form


def find_matrix(files: Files) -> str | None:
    """The path of a folder's matrix within it, or None if it has none.

    Of one sample's matrices, the filtered one of all counts is taken. Several samples are an error.
    """
    if usual := first_present(files, ["matrix.mtx"]):
        return usual
    names = [name for name in files.list("") if not name.startswith(".")]
    own = [name for name in names if MTX.search(name) or name.endswith(".h5")]
    if len(own) == 1 and MTX.search(own[0]) and not any(_rank(own[0])[:2]):
        return own[0]  # An AnnData beside it was made from it.
    samples: dict[tuple[str, ...], list[str]] = {}
    for key in _walk(files):
        samples.setdefault(_sample(key), []).append(key)
    found = [key for keys in samples.values() for key in keys if _rank(key) == min(map(_rank, keys))]
    if not found and not isinstance(files, RemoteFiles):
        tables = list(filter(_TEXT.search, names))
        found = tables if len(tables) == 1 else list(filter(_COUNTS.search, tables))
    if len(found) > 1:
        raise GpucycleError(
            f"{files.location} holds several matrices: {listing(found)}. Name the one that you want, or give "
            "several as inputs."
        )
    return found[0] if found else None
