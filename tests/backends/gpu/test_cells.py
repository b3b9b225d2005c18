"""The kernels that follow the scan, against numba."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpucycle.backends import cpu
from tests.backends.gpu.matrices import HostBlock, matrix, plan


def test_every_cpu_function_has_a_twin_with_its_signature(gpu):
    assert gpu.backend.__all__ == cpu.__all__
    for name in cpu.__all__:
        twins = (inspect.signature(getattr(backend, name)).parameters for backend in (cpu, gpu.backend))
        assert next(twins) == next(twins), name


@pytest.fixture(params=["resident", "spilled", "in parts", "wide"])
def panels(gpu, request, monkeypatch):
    """The same rows for the GPU and for the CPU."""
    n_genes, n_slots = (70_000, 66_000) if request.param == "wide" else (3_000, 900)
    (rows,), _, _ = gpu.backend.scan(HostBlock(matrix(n_genes=n_genes)), plan(n_genes, (n_slots,)))
    on_host = gpu.backend.to_host(rows)
    if request.param == "in parts":
        monkeypatch.setitem(gpu.backend.project.__globals__, "within_memory", lambda work: work(16))
    return rows if request.param in ("resident", "wide") else on_host, on_host


def test_count_markers(gpu, panels):
    rng, (rows, on_host) = np.random.default_rng(0), panels
    scale, depth = rng.uniform(0.2, 2, (2, len(rows))).astype(np.float32)
    scale[::2] = 0
    table = rng.uniform(0, 2, (rows.n_slots, 3))
    sums, seen = gpu.backend.count_markers(rows, scale, depth, table)
    expected_sums, expected_seen = cpu.count_markers(on_host, scale, depth, table)
    assert_allclose(sums, expected_sums, rtol=2e-7, strict=True)
    assert_array_equal(seen, expected_seen, strict=True)
    assert 0 < seen.sum() < rows.n_slots


def test_project(gpu, panels):
    rng, (rows, on_host) = np.random.default_rng(0), panels
    scale, weights = rng.uniform(0, 3, len(rows)), np.asfortranarray(rng.normal(size=(rows.n_slots, 2)))
    arguments = scale, weights, rng.integers(0, 5, len(rows), np.int32), rng.normal(size=(5, 8))
    expected = cpu.project(on_host, *arguments)
    assert_allclose(gpu.backend.project(rows, *arguments), expected, rtol=0, atol=1e-12, strict=True)


@pytest.mark.parametrize("n", [0, 5, 5_000])
def test_summarise(gpu, n):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, n))
    batch, frame = rng.integers(-1, 3, n, np.int32), rng.integers(0, 5, n, np.int32)
    origins, frames = rng.normal(size=(3, 2)), rng.uniform(0, 2, (5, 8))
    origins[0] = 0
    if n:  # On the origin, on the axes, and so little under 2π that float32 would round up to it.
        x[:4], y[:4], batch[:4] = [0, -1, 0, 1], [0, 0, 1, -1e-12], 0
    arguments = x, y, batch, frame, rng.random(n, np.float32), origins, frames, np.array([1.0, 3.0, 5.5])
    (placed, phase), (expected, expected_phase) = gpu.backend.summarise(*arguments), cpu.summarise(*arguments)
    assert_allclose(placed, expected, rtol=2e-7, strict=True)
    assert_array_equal(phase, expected_phase, strict=True)


@pytest.mark.parametrize(("n", "n_groups"), [(0, 2), (1, 1), (5_001, 1), (5_001, 700)])
def test_count_groups(gpu, n, n_groups):
    rng = np.random.default_rng(0)
    arguments = rng.integers(-1, n_groups, n, np.int32), rng.integers(0, 10, n, np.int16), n_groups, 10
    assert_array_equal(gpu.backend.count_groups(*arguments), cpu.count_groups(*arguments), strict=True)
