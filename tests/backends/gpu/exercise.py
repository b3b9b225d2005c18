"""Run each kernel on clean, messy and damaged input, for a sanitizer to watch.

Results are checked by the tests. With ``--overread`` a kernel is told that an array is longer than it is.
"""

import sys
from contextlib import suppress

import cupy as cp
import numpy as np

from gpucycle import GpucycleError
from gpucycle.backends import gpu
from gpucycle.backends.gpu import feed, kernels
from gpucycle.io.types import Values
from tests.backends.gpu.matrices import EDGES, N_GENES, DeviceBlock, HostBlock, matrix, plan


def unshuffle(missing):
    starts, out = cp.asarray(np.arange(0, 512, 128, np.uint64)), cp.empty(256, np.uint16)
    plain, shuffled = cp.zeros(512 - missing, np.uint8), cp.asarray(np.array([True, False]))
    kernels.launch("unshuffle", [np.uint16], 1, plain, starts, shuffled, np.uint32(128), np.uint32(256), out)
    out.get()


def scans():
    feed.LARGEST_BATCH = 2**12
    damaged = matrix(lengths=EDGES)
    damaged.indices[::50], damaged.indices[-1] = -1, N_GENES
    logged = plan(values=Values("recoverable", 1.0), counted=np.arange(N_GENES) % 5 > 0)
    for whole in (damaged, matrix(lengths=EDGES, messy=True), matrix(lengths=EDGES)):
        for block, scan_plan in (
            (HostBlock(whole), logged),
            (DeviceBlock(cp, whole), plan(n_slots=(N_GENES,))),
        ):
            with suppress(*[GpucycleError] * (whole is damaged)):
                (rows,), _, _ = gpu.scan(block, scan_plan)
    return rows


def cells(rows):
    n, frames = len(rows), np.ones((2, 8))
    ones, codes = np.ones(n, np.float32), np.arange(n, dtype=np.int32) % 2
    gpu.to_host(rows, np.array([0, 5, n - 2, n - 1]))
    gpu.count_markers(rows, ones, ones, np.ones((rows.n_slots, 3)))
    x, y = gpu.project(rows, np.ones(n), np.ones((rows.n_slots, 2)), codes, frames)
    gpu.summarise(x, y, codes - 1, codes, ones, np.zeros((1, 2)), frames, np.array([1.0, 2.0, 3.0]))
    gpu.count_groups(codes - 1, codes.astype(np.int16), 1, 2)


if __name__ == "__main__":
    if hasattr(cp.cuda, "set_allocator"):
        cp.cuda.set_allocator(None)  # a pool would hide a step from one array into the next
    unshuffle(missing="--overread" in sys.argv)
    cells(scans())
    assert kernels._compiled.cache_info().currsize >= len(kernels.KERNELS)
    print("Every kernel ran.")
