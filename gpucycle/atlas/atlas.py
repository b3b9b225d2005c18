"""One or many inputs as one table of cells."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpucycle.atlas.features import read_genes
from gpucycle.atlas.values import choose_matrix
from gpucycle.errors import GpucycleError, listing, unknown, warn
from gpucycle.genes import Genes
from gpucycle.io.arrays import Node
from gpucycle.io.arrow import TEXT, from_labels, from_numpy, is_text, to_labels, to_numpy
from gpucycle.io.files import open_files
from gpucycle.io.formats import Contents, open_contents
from gpucycle.io.frames import Column, Frame
from gpucycle.io.limits import check_limit
from gpucycle.io.types import Labels, Matrix, Values

_SUFFIXES = re.compile(r"([._-]matrix(?=\.mtx))?(\.(zarr|zip|h5ad|h5|hdf5|loom|mtx|gz))+$", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    """One matrix of an atlas, with its tables."""

    label: str
    location: str | None
    """An absolute path or a URL. None for an AnnData object."""
    format: str
    """``zarr``, ``h5ad``, ``annbatch``, ``loom``, ``cellranger``, ``mtx`` or ``memory``."""
    matrix: Matrix
    values: Values
    genes: Genes
    start: int
    """Its first row in the atlas."""
    obs: Frame
    var: Frame
    """The table of the chosen matrix's genes."""
    group: Node | None = None
    """The stored AnnData, if it is one."""

    def opened(self) -> AbstractContextManager[Any]:
        """The zarr or h5py group of a stored AnnData, and None for any other input."""
        return self.group.opened() if self.group else nullcontext()


class Atlas:
    """The cells of all inputs, in order. Annotations are read when they are first asked for."""

    def __init__(self, sources: list[Source], names: Column, obs: Any, where: str | None) -> None:
        self.sources = sources
        self.n_cells = sum(source.matrix.shape[0] for source in sources)
        self.selected: NDArray[np.bool_] | None = None
        self._names = names
        self._read: dict[str, pa.ChunkedArray] = {}
        self._joined: Mapping[str, pa.ChunkedArray] = {}
        self._stored = {key: key for source in sources for key in source.obs.columns}
        if len(sources) > 1:
            if self._stored.pop("source", None):
                self._stored["obs_source"] = "source"
                warn(
                    "With several inputs, `source` names each cell's input. Their own column is `obs_source`."
                )
            self._read["source"] = pa.chunked_array([from_labels(self._source_labels())])
        if obs is not None:
            from gpucycle.atlas.annotations import read_annotations

            self._joined = read_annotations(
                obs, self.cell_names(), self.labels("source") if len(sources) > 1 else None
            )
        if where is not None:
            from gpucycle.atlas.where import select

            self.selected = select(where, self.column, self.columns())
            if not self.selected.any():
                raise GpucycleError(
                    f"No cell matches --where {where!r}. Check its values against the annotations."
                )
        self._warn_of_repeats()

    def cell_names(self) -> pa.ChunkedArray:
        """Every cell's name. Names may repeat."""
        return self._names()

    def columns(self) -> list[str]:
        """The names of the annotations."""
        return list(dict.fromkeys([*self._stored, *self._read, *self._joined]))

    def column(self, key: str) -> pa.ChunkedArray:
        """One annotation of all cells. It is null for inputs that lack it."""
        if key in self._joined and not (key == "source" and len(self.sources) > 1):
            return self._joined[key]
        if key not in self._read:
            if key not in self._stored:
                if not self.columns():
                    raise GpucycleError(
                        f"There is no column {key!r}: the cells have no annotations. Add them with --obs."
                    )
                raise unknown("column", key, self.columns())
            stored = self._stored[key]
            parts = [
                source.obs.columns[stored]() if stored in source.obs.columns else None
                for source in self.sources
            ]
            lacking = [source.label for source, part in zip(self.sources, parts, strict=True) if part is None]
            if lacking and key != "is_primary_data":
                warn(f"The column {key!r} is missing from {listing(lacking)}, whose cells get no value.")
            self._read[key] = _stack(parts, [source.matrix.shape[0] for source in self.sources])
        return self._read[key]

    def labels(self, key: str) -> Labels:
        """An annotation as categories, joined across inputs by label."""
        labels = to_labels(self.column(key))
        check_limit("groups", len(labels.categories), f"The column {key!r}")
        return labels

    def numbers(self, key: str) -> NDArray[np.float64]:
        """An annotation as numbers, with NaN where it is missing."""
        column = self.column(key)
        if not (_is_number(column.type) or pa.types.is_boolean(column.type)):
            from gpucycle.io.tables import as_numbers

            column = as_numbers(column, f"The column {key!r}")
        return np.concatenate([to_numpy(chunk, np.float64, np.nan) for chunk in column.chunks])

    def _source_labels(self) -> Labels:
        parts = []
        for source in self.sources:
            if source.format == "annbatch" and "src_path" in source.obs.columns:  # Its cells are shuffled.
                own = to_labels(source.obs.columns["src_path"]())
            else:
                own = Labels(np.zeros(source.matrix.shape[0], np.int32), [source.label])
            parts.append(from_labels(own))
        return to_labels(pa.chunked_array(parts))

    def _warn_of_repeats(self) -> None:
        if "is_primary_data" not in self.columns():
            return
        labels = to_labels(self.column("is_primary_data"))
        repeats = np.array([*(name.lower() in ("false", "0") for name in labels.categories), False])[
            labels.codes
        ]
        if count := np.count_nonzero(repeats if self.selected is None else repeats & self.selected):
            warn(
                f"is_primary_data marks {count:,} of {self.n_cells:,} cells as repeats of cells published "
                'elsewhere. To count each cell once, add --where "is_primary_data == True".'
            )


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _stack(parts: list[pa.ChunkedArray | None], lengths: list[int]) -> pa.ChunkedArray:
    """Put the inputs' columns end to end: as they are, as floats, or failing that by their labels."""
    kinds = {part.type for part in parts if part is not None}
    if len(kinds) > 1:
        if all(map(_is_number, kinds)):
            parts = [
                part and pa.chunked_array([from_numpy(to_numpy(c, np.float64, np.nan)) for c in part.chunks])
                for part in parts
            ]
        else:
            parts = [part and pa.chunked_array([from_labels(to_labels(part))]) for part in parts]
    kind = next(part.type for part in parts if part is not None)
    chunks = [
        [pa.nulls(n, kind)] if part is None else part.chunks for part, n in zip(parts, lengths, strict=True)
    ]
    column = pa.chunked_array([chunk for own in chunks for chunk in own], kind)
    if len(parts) > 1 and pa.types.is_dictionary(kind) and is_text(kind):
        return pa.chunked_array([from_labels(to_labels(column))])
    return column


def _label_paths(locations: list[str]) -> list[str]:
    """Each input's file name, or the folders that tell it from the others of that name."""
    plain = [location.partition("?")[0] if "://" in location else location for location in locations]
    paths = [PurePosixPath(_SUFFIXES.sub("", location)).parts for location in plain]
    labels = []
    for location, path in zip(locations, paths, strict=True):
        twins = [other for other in paths if other[-1] == path[-1]]
        telling = [
            path[-k]
            for k in range(len(path), 0, -1)
            if any(len(other) < k or other[-k] != path[-k] for other in twins)
        ]
        labels.append(location.rpartition("/")[2] if twins.count(path) > 1 else "/".join(telling) or path[-1])
    counts = Counter(labels)
    return [
        label if counts[label] == 1 else location for label, location in zip(labels, locations, strict=True)
    ]


def _open_inputs(inputs: Any, genome: str | None) -> list[tuple[str, str | None, Contents]]:
    items = (
        list(inputs.values())
        if isinstance(inputs, Mapping)
        else list(inputs)
        if isinstance(inputs, list | tuple)
        else [inputs]
    )
    if not items:
        raise GpucycleError("No input was given. Name a file, a store or an AnnData.")
    locations = {
        k: open_files(os.fspath(item)).location
        for k, item in enumerate(items)
        if isinstance(item, str | os.PathLike)
    }
    if repeated := [location for location, count in Counter(locations.values()).items() if count > 1]:
        raise GpucycleError(
            f"{repeated[0]} is given twice, so its cells would count twice. Give each input once."
        )
    labels = dict(zip(locations, _label_paths(list(locations.values())), strict=True))
    if isinstance(inputs, Mapping):
        labels = dict(enumerate(map(str, inputs)))
    opened: list[tuple[str, str | None, Contents]] = []
    for k, item in enumerate(items):
        if k in locations:
            opened += [
                (labels[k], locations[k], contents) for contents in open_contents(locations[k], genome)
            ]
        elif hasattr(item, "mod") and hasattr(item, "obsm"):
            raise GpucycleError("An input is a MuData. Give its RNA modality, such as mdata['rna'].")
        elif hasattr(item, "obs") and hasattr(item, "layers"):
            from gpucycle.io.memory import anndata_contents

            label = labels.get(k, f"adata_{k}" if len(items) > 1 else "adata")
            opened.append((label, None, anndata_contents(item, label)))
        else:
            raise GpucycleError(
                f"An input is of type {type(item).__name__}. Give a path, a URL or an AnnData."
            )
    return opened


def _same(genes: Genes, other: Genes) -> bool:
    return genes.names == other.names and np.array_equal(np.asarray(genes.counted), np.asarray(other.counted))


def open_atlas(
    inputs: Any,
    *,
    layer: str | None = None,
    gene_column: str | None = None,
    genome: str | None = None,
    obs: str | os.PathLike[str] | None = None,
    where: str | None = None,
    prefer_counts: bool = True,
    names_on: Executor | None = None,
) -> Atlas:
    """Open inputs as one atlas, reading only gene names, row offsets and a few cells.

    Parameters
    ----------
    inputs
        A path, URL or AnnData, a list of them, or a dictionary of them by label.
    layer
        ``"X"``, ``"raw"`` or a layer's name. By default, the counts are found by their values.
    gene_column
        The column of ``var`` that names the genes. By default, all that may are offered.
    genome
        The genome to use in a mixed reference.
    obs
        A table of further annotations, joined by cell name. Its columns replace those of the same name.
    where
        An expression over the annotations that selects cells.
    prefer_counts
        If false, logged values are not turned back into counts, and are reported as logs to base 2.
    names_on
        Reads the cells' names meanwhile. By default they are read when they are asked for.
    """
    sources: list[Source] = []
    start = 0
    opened = _open_inputs(inputs, genome)
    check_limit("cells", sum(contents.obs.length for *_, contents in opened), "The input")

    def read_names() -> pa.ChunkedArray:
        return pa.chunked_array([part for *_, own in opened for part in own.obs.index().chunks], TEXT)

    names = names_on.submit(read_names).result if names_on else cache(read_names)
    for label, location, contents in opened:
        if not contents.obs.length or not (contents.var.length or contents.raw_var):
            raise GpucycleError(
                f"{contents.described} has no {'genes' if contents.obs.length else 'cells'}. Leave it out."
            )
        matrix, values = choose_matrix(contents, layer, prefer_counts)
        var = contents.var_of(matrix.name)
        genes = read_genes(var, contents.described, gene_column, genome)
        if sources and _same(genes, sources[-1].genes):  # Hundreds of samples share one list.
            genes = sources[-1].genes
        sources.append(
            Source(
                label,
                location,
                contents.format,
                matrix,
                values,
                genes,
                start,
                contents.obs,
                var,
                contents.group,
            )
        )
        start += matrix.shape[0]
    return Atlas(sources, names, obs, where)
