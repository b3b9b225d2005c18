"""One or many inputs as one table of cells."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from gpucycle.atlas.cells import CellTable
from gpucycle.atlas.features import read_genes
from gpucycle.atlas.values import choose_matrix
from gpucycle.errors import GpucycleError
from gpucycle.genes import Genes
from gpucycle.io.arrays import Node
from gpucycle.io.files import open_files
from gpucycle.io.formats import Contents, open_contents
from gpucycle.io.frames import Frame
from gpucycle.io.limits import check_limit
from gpucycle.io.types import Matrix, Values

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


class Atlas(CellTable):
    """The cells of all inputs, in order, with their matrices."""

    def __init__(
        self, sources: list[Source], obs: str | os.PathLike[str] | None = None, where: str | None = None
    ) -> None:
        self.sources = sources
        super().__init__([(source.label, source.obs) for source in sources], obs, where)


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
    species: str | None = None,
    orthologs: str | os.PathLike[str] | None = None,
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
    species, orthologs
        Overrule the species that is recognised, or give a table of its orthologs.
    """
    sources: list[Source] = []
    start = 0
    opened = _open_inputs(inputs, genome)
    check_limit("cells", sum(contents.obs.length for *_, contents in opened), "The input")
    told: dict[str, Any] = {k: v for k, v in {"species": species, "orthologs": orthologs}.items() if v}
    for label, location, contents in opened:
        if not contents.obs.length or not (contents.var.length or contents.raw_var):
            raise GpucycleError(
                f"{contents.described} has no {'genes' if contents.obs.length else 'cells'}. Leave it out."
            )
        matrix, values = choose_matrix(contents, layer, prefer_counts)
        var = contents.var_of(matrix.name)
        genes = read_genes(var, contents.described, gene_column, genome, **told)
        if sources and _same(genes, sources[-1].genes):  # Hundreds of samples share one list.
            genes = sources[-1].genes
        shuffled = contents.format == "annbatch"
        sources.append(
            Source(
                label,
                location,
                contents.format,
                matrix,
                values,
                genes,
                start,
                replace(contents.obs, source_column="src_path") if shuffled else contents.obs,
                var,
                contents.group,
            )
        )
        start += matrix.shape[0]
    return Atlas(sources, obs, where)
