"""Whole runs: the GPU against the CPU, the choice of device, and the doctor."""

import json
import sys
from unittest.mock import Mock

import click
import numpy as np
import pandas as pd
import pytest

import gpucycle
from gpucycle import backends
from gpucycle.backends import choose_device
from gpucycle.backends.agreement import compare_cells
from gpucycle.cli.commands.doctor import doctor


def assert_agrees(found, expected):
    assert (found.run["device"]["kind"], expected.run["device"]["kind"]) == ("gpu", "cpu")
    assert compare_cells(expected.cells, found.cells).agrees
    pd.testing.assert_frame_equal(found.cells, expected.cells, atol=1e-4)
    pd.testing.assert_frame_equal(found.groups, expected.groups, atol=1e-6)


@pytest.fixture(scope="module")
def store(atlas, tmp_path_factory):
    path = tmp_path_factory.mktemp("atlas") / "atlas.zarr"
    atlas.write_zarr(path)
    return path


@pytest.mark.filterwarnings("ignore::gpucycle.GpucycleWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"batch": "donor", "replicate": "donor", "stages": True, "scores": True},
        {"preset": "tricycle", "reference": "builtin", "where": "condition == 'control'"},
    ],
)
def test_gpu_equals_cpu_and_itself(gpu, store, options):
    options = {"groupby": "tissue", **options}
    result = gpucycle.annotate(store, device="gpu", **options)
    assert_agrees(result, gpucycle.annotate(store, device="cpu", **options))
    again = gpucycle.annotate(store, device="gpu", block_size=20_000, threads=4, **options)
    pd.testing.assert_frame_equal(again.cells, result.cells, check_exact=True)
    pd.testing.assert_frame_equal(again.groups, result.groups, check_exact=True)


@pytest.mark.filterwarnings("ignore::gpucycle.GpucycleWarning")
@pytest.mark.parametrize("name", ["leng2015_fucci", "hochgerner2018_dentate"])
def test_real_data(gpu, real, name):
    adata = real(name)[:500].copy()
    assert_agrees(gpucycle.annotate(adata, device="gpu"), gpucycle.annotate(adata, device="cpu"))


def test_a_memory_cap_changes_nothing(gpu, store):
    expected, pool = gpucycle.annotate(store, device="gpu"), gpu.cp.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(size=pool.used_bytes() + 400_000)
    found = gpucycle.annotate(store, device="gpu", block_size=50_000, threads=3)
    pd.testing.assert_frame_equal(found.cells, expected.cells, check_exact=True)


def test_the_comparison_notices_a_difference(store):
    cells = gpucycle.annotate(store, device="cpu").cells
    assert compare_cells(cells, cells) == (0, 0, 0, True)
    for column, values in [
        ("cc_theta", cells["cc_theta"] + 3e-5),
        ("cc_theta", cells["cc_theta"].where(np.arange(len(cells)) > 0)),
        ("cc_total_counts", cells["cc_total_counts"] + 1),
        ("cc_phase", cells["cc_phase"].shift()),
    ]:
        assert not compare_cells(cells, cells.assign(**{column: values})).agrees


def test_anndata_on_the_device_and_a_cluster(python):
    assert "All agree" in python("-m", "tests.backends.gpu.resident").stdout


def test_auto_weighs_the_input_against_the_cores(gpu, monkeypatch):
    monkeypatch.delitem(sys.modules, "dask_cuda", raising=False)
    monkeypatch.setattr(backends, "usable_cores", lambda: 4)
    enough = 4 * backends.GPU_ENTRIES_PER_CORE
    assert choose_device("auto", enough - 1, False)[:2] == ("cpu", "CPU")
    assert choose_device("auto", enough, False).reason == f"{enough:,} entries on 4 cores repay starting it"
    assert choose_device("auto", 1, True)[::2] == ("gpu", "the matrix is on it")
    monkeypatch.setitem(sys.modules, "dask_cuda", sys)
    assert choose_device("auto", 1, False)[::2] == ("gpu", "dask-cuda is in use")


@pytest.mark.parametrize(
    ("status", "expected"), [(0, ["cuInit", "cuDevicePrimaryCtxRetain"]), (100, ["cuInit"])]
)
def test_the_driver_is_woken_unless_it_has_no_card(monkeypatch, status, expected):
    driver = Mock(**{"cuInit.return_value": status})
    monkeypatch.setattr("ctypes.CDLL", lambda name: driver)
    backends.wake_gpu().join()
    assert [name for name, *_ in driver.method_calls] == expected


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert choose_device("auto", 10**13, False) == ("cpu", "CPU", "CuPy is not installed")
    with pytest.raises(gpucycle.GpucycleError, match=r"CuPy is not installed.*cuda13.*--device cpu"):
        choose_device("gpu", 0, False)
    with pytest.raises(gpucycle.GpucycleError, match="anndata_to_CPU"):
        choose_device("cpu", 0, True)


def test_a_small_file_never_imports_cupy(python, store, tmp_path):
    done = python(
        "-X", "importtime", "-m", "gpucycle", "annotate", store, "-o", tmp_path / "out", "--no-report"
    )
    assert not [line for line in done.stderr.splitlines() if line.endswith(" cupy")]
    assert "too few to repay" in json.loads((tmp_path / "out/run.json").read_text())["device"]["reason"]


def test_a_hidden_card_is_one_error_and_no_output(python, store, tmp_path):
    command = "-m", "gpucycle", "annotate", store, "-o", tmp_path / "out", "--device", "gpu", "--quiet"
    (line,) = python(*command, status=1, CUDA_VISIBLE_DEVICES="").stderr.splitlines()
    assert line.startswith("Error: There is no usable GPU: CUDA does not start: cudaErrorNoDevice")
    assert not (tmp_path / "out").exists()


def test_doctor_checks_the_gpu(gpu, capsys):
    doctor.callback(quiet=False, require_gpu=True)
    assert "0 phases and 0 totals differ; another block size is identical" in capsys.readouterr().out


def test_doctor_catches_a_faulty_gpu(gpu, monkeypatch):
    project = gpu.backend.project
    monkeypatch.setattr(gpu.backend, "project", lambda *arguments: project(*arguments) * [[1.01], [1]])
    with pytest.raises(click.ClickException, match="The GPU's results are wrong"):
        doctor.callback(quiet=False, require_gpu=False)


def test_doctor_without_a_gpu(python):
    shown = python("-m", "gpucycle", "doctor", CUDA_VISIBLE_DEVICES="").stdout
    assert all(text in shown for text in ("numba", "none to use", "CPU check", "All checks passed"))
    done = python("-m", "gpucycle", "doctor", "--require-gpu", status=1, CUDA_VISIBLE_DEVICES="")
    assert "no usable GPU" in done.stderr
