"""Counts already on the device: the scan against a plain copy, and the annotation against the peer's."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any
from unittest.mock import patch

import gpucycle
from benchmarks.gpu import rsc
from benchmarks.gpu.record import Part

_SCAN_REPEATS = 10


def resident(part: Part) -> None:
    import cupy as cp
    from cupyx.scipy.sparse import csr_matrix

    from gpucycle.backends.agreement import compare_cells

    adata = rsc.load(str(part.store()), lazily=False)
    on_cpu, host = gpucycle.annotate(adata, device="cpu"), adata.X
    part.note(n_cells=adata.n_obs, n_stored=int(host.nnz))
    peer = None
    if rsc.is_installed():
        with part.attempt("rsc_import"):
            peer = rsc.imported()
    if peer:
        peer.get.anndata_to_GPU(adata)
    else:
        adata.X = csr_matrix(tuple(map(cp.asarray, (host.data, host.indices, host.indptr))), shape=host.shape)
    part.note(moved_by="rapids-singlecell" if peer else "CuPy")

    counts = cp.empty(adata.X.data.shape, adata.X.data.dtype)
    _scan(part, adata, partial(_copy, counts, adata.X.data))

    ours = _median(
        lambda: _wall_seconds(lambda: gpucycle.tl.cell_cycle(adata, groupby="tissue")), part.repeats
    )
    part.note(
        annotate_s=round(ours, 4), annotate_steps=gpucycle.annotate(adata, groupby="tissue").run["seconds"]
    )
    part.must("resident_equals_cpu", compare_cells(on_cpu.cells, adata.obs).agrees)

    def peer_seconds() -> float:
        _copy(adata.X.data, counts)  # it normalises in place
        adata.uns.pop("log1p", None)
        return _wall_seconds(lambda: rsc.score(peer, adata, persist=False))

    if peer:
        theirs = _median(peer_seconds, part.repeats)
        part.note(rsc=rsc.describe(), rsc_s=round(theirs, 4))
        part.at_least("times_rsc", theirs / ours, 10)


def _scan(part: Part, adata: Any, copy: Callable[[], None]) -> None:
    """The matrix's bytes over the time in the scan's kernels, and over that with its host code too."""
    from gpucycle.atlas import open_atlas
    from gpucycle.engine import Engine
    from gpucycle.genes import match
    from gpucycle.model import choose_method

    copy_rate = 2 * adata.X.data.nbytes / _median(lambda: _device_seconds(copy, copy)(), _SCAN_REPEATS)
    atlas, module = open_atlas(adata), import_module("gpucycle.backends.gpu.scan")
    columns = [match(atlas.sources[0].genes, choose_method("default", None, None).genes).columns]
    launch, launched = module.launch, []

    def timed_launch(name: str, *arguments: Any) -> None:
        launched.append((name, _device_seconds(lambda: launch(name, *arguments), copy)))

    by_kernel = defaultdict(list)

    def kernel_seconds() -> float:
        launched.clear()
        engine.scan(columns)
        for name in {name for name, _ in launched}:
            by_kernel[name].append(sum(seconds() for own, seconds in launched if own == name))
        return sum(seconds() for _, seconds in launched)

    with Engine(atlas, device="gpu", threads=1) as engine, patch.object(module, "launch", timed_launch):
        in_kernels = _median(kernel_seconds, _SCAN_REPEATS)
    with Engine(atlas, device="gpu") as engine:
        whole = _median(lambda: _wall_seconds(lambda: engine.scan(columns)), _SCAN_REPEATS)
    n_bytes = adata.X.data.nbytes + adata.X.indices.nbytes
    part.note(
        copy_gb_per_s=round(copy_rate / 1e9, 1),
        scan_kernels_gb_per_s=round(n_bytes / in_kernels / 1e9, 1),
        scan_step_gb_per_s=round(n_bytes / whole / 1e9, 1),
        kernel_ms={name: round(1000 * statistics.median(each), 3) for name, each in by_kernel.items()},
    )
    part.at_least("scan_kernels_share_of_copy", n_bytes / in_kernels / copy_rate, 0.7)


def _copy(target: Any, source: Any) -> None:
    target.data.copy_from_device_async(source.data, source.nbytes)


def _median(seconds: Callable[[], float], repeats: int) -> float:
    """After one untimed call."""
    return statistics.median([seconds() for _ in range(repeats + 1)][1:])


def _wall_seconds(work: Callable[[], object]) -> float:
    import cupy as cp

    cp.cuda.Device().synchronize()
    began = time.perf_counter()
    work()
    cp.cuda.Device().synchronize()
    return time.perf_counter() - began


def _device_seconds(queue: Callable[[], object], delay: Callable[[], object]) -> Callable[[], float]:
    """Queue work between two events. The result waits for it, and gives its time.

    ``delay`` keeps the device busy meanwhile, so that Python's part in the launch is not in that time.
    """
    import cupy as cp

    start, end = cp.cuda.Event(), cp.cuda.Event()
    delay()
    start.record()
    queue()
    end.record()

    def seconds() -> float:
        end.synchronize()
        return cp.cuda.get_elapsed_time(start, end) / 1000

    return seconds
