"""``gpucycle.annotate``: the main job, from inputs to a result."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from gpucycle import __version__
from gpucycle.atlas import Atlas, open_atlas
from gpucycle.backends import find_gpu
from gpucycle.engine import Engine
from gpucycle.errors import recording_warnings
from gpucycle.model import choose_method
from gpucycle.pipeline.diagnostics import diagnose
from gpucycle.pipeline.grouping import GroupBy, Groupings, free_name, parse_groupby
from gpucycle.pipeline.placing import Placing
from gpucycle.progress import Stopwatch
from gpucycle.references import Reference
from gpucycle.results.columns import to_table
from gpucycle.results.fields import prepare_inplace, stamp_inputs
from gpucycle.results.folder import check_out
from gpucycle.results.result import Result, saving
from gpucycle.tools.extras import scores_extra, stages_extra

if TYPE_CHECKING:
    from anndata import AnnData

PathLike = str | os.PathLike[str]


def annotate(
    inputs: PathLike | AnnData | Sequence[PathLike | AnnData] | Mapping[str, PathLike | AnnData],
    *,
    groupby: GroupBy = None,
    batch: str | None = None,
    layer: str | None = None,
    device: str = "auto",
    preset: str = "default",
    reference: PathLike | Reference | None = None,
    library_size: str | None = None,
    replicate: str | None = None,
    obs: PathLike | None = None,
    gene_column: str | None = None,
    genome: str | None = None,
    where: str | None = None,
    center: tuple[float, float] | None = None,
    stages: bool = False,
    scores: bool = False,
    out: PathLike | None = None,
    report: bool = True,
    inplace: bool = False,
    scheduler: Any = None,
    threads: int | None = None,
    block_size: int | None = None,
) -> Result:
    """Place every cell in the cycle, and give each group's proliferative index.

    The counts are read once, in blocks. Only the cell-cycle genes and a few numbers per cell are kept.

    Parameters
    ----------
    inputs
        A path, a URL or an AnnData, a list of them, or a dictionary of them by label.
    groupby
        Columns of ``obs``, each giving a table. ``"a,b"`` crosses two.
    batch
        A column of ``obs``. Each batch gets its own origin.
    layer
        ``"X"``, ``"raw"`` or a layer's name. By default, the matrix whose values are counts.
    device
        ``"auto"``, ``"cpu"`` or ``"gpu"``.
    preset
        ``"default"``, or ``"tricycle"`` for the published method to the letter.
    reference
        ``"builtin"``, ``"tricycle"``, a file, or a learned reference. By default, the preset's own.
    library_size
        A column of ``obs`` with each cell's total counts, for a matrix that has only some genes.
    replicate
        A column of donors or samples. Intervals then come from their spread.
    obs
        A CSV, TSV or Parquet table of more annotations, joined by cell name.
    gene_column
        The column of ``var`` with symbols or Ensembl ids. By default, worked out.
    genome
        The genome to use from a mixed reference.
    where
        An expression on ``obs`` that selects cells. The others get nulls.
    center
        Move the origin by ``(x, y)``.
    stages
        Add the five-stage calls of Schwabe et al. as ``cc_stage``.
    scores
        Add Seurat-style S and G2M scores.
    out, report
        Save to this folder, with or without ``report.html``, as :meth:`Result.write` does.
    inplace
        Also write the ``cc_`` columns to each input's ``obs``, and the embedding to ``obsm["X_cc"]``.
    scheduler
        The address of a Dask scheduler, or a client. By default, threads on this machine.
    threads, block_size
        The number of threads, and the stored entries in one task. Neither changes the result.
    """
    arguments = locals().copy()
    parameters = {name: _plain(arguments[name]) for name in arguments.keys() - {"inputs", "out", "report"}}
    stopwatch = Stopwatch()
    with recording_warnings() as warnings, ExitStack() as stack:
        background = ThreadPoolExecutor(2)  # for the cores that are idle before the read
        stack.callback(background.shutdown, wait=False)
        with stopwatch("open"):
            if device == "gpu" and scheduler is None:
                background.submit(find_gpu)  # CUDA starts while the store is opened
            if out is not None:
                check_out(out)
            stamps = stamp_inputs(inputs) if inplace else []
            method = choose_method(preset, reference, center)
            published = preset == "tricycle"
            options: dict[str, Any] = {
                "layer": layer,
                "gene_column": gene_column,
                "genome": genome,
                "obs": obs,
                "where": where,
            }
            atlas = open_atlas(inputs, prefer_counts=not published, **options)
            tables = parse_groupby(groupby, atlas.columns())
            parameters["groupby"] = tables
            several = ["source"] if len(atlas.sources) > 1 else []
            keys = [*several, *(key for keys in tables for key in keys), batch, replicate]
            labels = {key: atlas.labels(key) for key in dict.fromkeys(keys) if key is not None}
            groupings = Groupings(tables, labels, atlas.selected)
            placing = Placing(atlas, method, batch, library_size)
            write_back = prepare_inplace(inputs, atlas, stamps) if inplace else None
        engine = stack.enter_context(
            Engine(atlas, device=device, scheduler=scheduler, threads=threads, block_size=block_size)
        )
        wanted = [extra for extra, asked in ((stages_extra, stages), (scores_extra, scores)) if asked]
        extras = [extra(engine, placing, published) for extra in wanted]
        with stopwatch("scan"):
            panel = placing.read(engine, [extra.tap for extra in extras])
        with stopwatch("project"):
            placed = placing.place(engine, panel)
            cells = placed.cells
            for extra, tapped in zip(extras, panel.tapped, strict=True):
                cells |= extra.columns(tapped, placed)
        table = _cell_table(atlas, cells, labels)
        finish = None if out is None else stack.enter_context(saving(table, out, report=report))
        with stopwatch("summarise"):
            groups = groupings.table(cells, labels[replicate] if replicate else None, engine.local_device)
            diagnostics = diagnose(panel, method.genes, cells, published=published)
        run = {
            "versions": _versions(),
            "parameters": dict(sorted(parameters.items())),
            "device": engine.device._asdict() | {"threads": engine.scheduler.n_threads},
            "n_cells": atlas.n_cells,
            "reference": method.reference_name,
            "inputs": placing.inputs,
            **placed.record,
            "diagnostics": diagnostics,
            "warnings": warnings,
            "seconds": stopwatch.seconds,
        }
        result = Result(table, groups, run)
        if finish:
            finish(result)
    if write_back:
        write_back(result)
    return result


def _cell_table(atlas: Atlas, cells: dict[str, Any], labels: dict[str, Any]) -> Any:
    """The columns of ``cells.parquet``, in their order."""
    own = {"cell": atlas.cell_names()} | ({"source": labels["source"]} if len(atlas.sources) > 1 else {})
    users = {key: column for key, column in labels.items() if column is not own.get(key)}
    own |= {name: cells[name] for name in ("cc_theta", "cc_x", "cc_y", "cc_total_counts")} | cells
    if atlas.selected is not None:
        own["cc_selected"] = atlas.selected.view(np.int8)
    return to_table(own | {free_name(key, own): column for key, column in users.items()})


def _plain(value: Any) -> Any:
    """A parameter as JSON can hold it."""
    if isinstance(value, Reference):
        return value.name
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)


def _versions() -> dict[str, str]:
    loaded = {name: sys.modules.get(name) for name in ("numpy", "numba", "dask", "pyarrow", "h5py", "cupy")}
    libraries = {name: module.__version__ for name, module in loaded.items() if module}
    return {"gpucycle": __version__, "python": platform.python_version(), **libraries}
