import shutil
import signal
import subprocess
import sys

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from anndata.io import read_elem, write_elem

import gpucycle
from gpucycle.errors import GpucycleError
from gpucycle.io.write.inplace import check_writable, write_inplace
from tests.io.write import victims
from tests.io.write.victims import N_CELLS, results

KINDS = ["h5ad", "zarr2", "zarr3"]
OLD = anndata.AnnData(
    scipy.sparse.random(N_CELLS, 20, density=0.2, format="csr", dtype=np.float32, random_state=0),
    obs=pd.DataFrame({"phase": np.arange(N_CELLS)}, index=[f"c{i}" for i in range(N_CELLS)]),
    obsm={"X_umap": np.ones((N_CELLS, 2))},
    uns={"note": "mine"},
)


def make(folder, kind, consolidated=True):
    folder.mkdir(exist_ok=True)
    if kind == "h5ad":
        OLD.write_h5ad(folder / "a.h5ad")
        return folder / "a.h5ad"
    write_elem(zarr.open_group(folder / "a.zarr", mode="w", zarr_format=int(kind[-1])), "/", OLD)
    if consolidated:
        zarr.consolidate_metadata(folder / "a.zarr")
    return folder / "a.zarr"


def read(path):
    return anndata.read_zarr(path) if path.is_dir() else anndata.read_h5ad(path)


def run_of(adata):
    """Check the old data, and return the seed of the run whose columns the store holds, if it holds any."""
    assert (adata.X != OLD.X).nnz == 0
    assert adata.obs_names.tolist() == OLD.obs_names.tolist()
    assert (adata.obs["phase"] == OLD.obs["phase"]).all()
    assert (adata.obsm["X_umap"] == 1).all()
    assert adata.uns["note"] == "mine"
    if "X_cc" in adata.obsm:
        assert any(np.array_equal(adata.obsm["X_cc"], results(seed)[1]["X_cc"]) for seed in (0, 1))
    if list(adata.obs) == ["phase"]:
        return None
    seed = adata.uns["cell_cycle"]["seed"]
    obs, obsm, _ = results(seed)
    assert list(adata.obs) == ["phase", *obs]
    for name, values in obs.items():
        pd.testing.assert_series_equal(adata.obs[name], pd.Series(values, adata.obs_names, name=name))
    np.testing.assert_array_equal(adata.obsm["X_cc"], obsm["X_cc"])
    return seed


def leftovers(path):
    return [found for found in path.parent.rglob("*") if "partial" in found.name]


def contents(path):
    return {file: file.read_bytes() for file in path.parent.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("kind", "consolidated"), [*((k, True) for k in KINDS), ("zarr2", False), ("zarr3", False)]
)
def test_adds_then_replaces_and_keeps_the_format(tmp_path, kind, consolidated):
    path = make(tmp_path, kind, consolidated)
    before = contents(path)
    check_writable(path)
    assert contents(path) == before
    for seed in (0, 1):
        write_inplace(path, *results(seed))
        assert run_of(read(path)) == seed
    assert not leftovers(path)
    if path.is_dir():
        root = zarr.open_group(path, mode="r")
        assert root["obs/cc_theta"].metadata.zarr_format == int(kind[-1])
        assert (root.metadata.consolidated_metadata is not None) == consolidated


@pytest.mark.parametrize("kind", KINDS)
def test_a_bare_store_and_awkward_settings(tmp_path, kind):
    path = make(tmp_path, kind, consolidated=False)
    root = h5py.File(path, "r+") if kind == "h5ad" else zarr.open_group(path)
    del root["obsm"], root["uns"]
    write_elem(root, "obs", OLD.obs[[]])
    del root
    obs, obsm, _ = results(0)
    write_inplace(
        path, obs, obsm, {"cc": {"none": None, "pair": (1, 2), "keys": [["a"], ["a", "b"]], "no": []}}
    )
    adata = read(path)
    assert list(adata.obs) == list(obs)
    assert adata.uns["cc"]["pair"].tolist() == [1, 2]
    assert set(adata.uns["cc"]) == {"pair", "keys", "no"}


def test_a_part_of_a_consolidated_collection(tmp_path):
    root = zarr.open_group(tmp_path / "all.zarr", mode="w")
    write_elem(root, "table", OLD)
    zarr.consolidate_metadata(root.store)
    for seed in (0, 1):
        write_inplace(tmp_path / "all.zarr/table", *results(seed))
        assert run_of(read_elem(zarr.open_group(tmp_path / "all.zarr", mode="r")["table"])) == seed


@pytest.mark.parametrize(
    ("kind", "second_run", "n_kills"), [("zarr3", True, 20), ("zarr2", False, 6), ("h5ad", True, None)]
)
def test_a_kill_at_any_moment_loses_nothing(tmp_path, child, kind, second_run, n_kills):
    name = make(tmp_path / "start", kind).name
    if second_run:
        write_inplace(tmp_path / "start" / name, *results(0))

    def attempt(moment):
        counted = child.counter()
        path = shutil.copytree(tmp_path / "start", tmp_path / str(moment)) / name
        return path, child(victims.write_until, path, moment, signal.SIGKILL, counted), counted.value

    _, code, n_moments = attempt(-1)
    assert code == 0
    if kind == "h5ad":  # One file has few operations, and how many depends on Python: kill at each.
        n_kills = n_moments
    assert n_moments >= n_kills > 5
    # They crowd towards the end, where the store is changed.
    back = np.arange(n_kills)
    moments = n_moments - back - ((n_moments - n_kills) * (back / back[-1]) ** 2).astype(int)
    states = set()
    for moment in moments:
        path, code, _ = attempt(int(moment))
        assert code == -signal.SIGKILL
        states.add(run_of(read(path)))
        if path.is_dir():
            run_of(read_elem(zarr.open_group(path, mode="r", use_consolidated=False)))
        write_inplace(path, *results(1))
        assert run_of(read(path)) == 1
        assert not leftovers(path)
    assert len(states) > 1
    assert kind != "h5ad" or states == {0, 1}


@pytest.mark.parametrize("kind", ["h5ad", "zarr3"])
def test_ctrl_c_while_writing_leaves_no_scratch(tmp_path, child, kind):
    path = make(tmp_path, kind)
    for moment in range(5, 14):
        assert child(victims.write_until, path, moment, signal.SIGINT, child.counter()) == 130
        assert not leftovers(path)
    assert run_of(read(path)) is None


@pytest.mark.parametrize(("kind", "share"), [("h5ad", 0.5), ("h5ad", 1.01), ("zarr2", 0), ("zarr3", 0)])
def test_a_full_disk_changes_nothing(tmp_path, child, kind, share):
    path = make(tmp_path, kind)
    write_inplace(path, *results(0))
    before = contents(path)
    assert child(victims.write_with_room, path, int(share * path.stat().st_size) or 5000) == 3
    assert contents(path) == before


def test_a_second_reader_stops_the_write(tmp_path):
    path = make(tmp_path, "h5ad")
    before = contents(path)
    code = "import h5py, sys; file = h5py.File(sys.argv[1]); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", code, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as reader:
        reader.stdout.readline()
        for call in (lambda: check_writable(path), lambda: write_inplace(path, *results(0))):
            with pytest.raises(GpucycleError, match="open in another program"):
                call()
    assert contents(path) == before


def test_an_h5ad_keeps_its_permissions_links_and_size(tmp_path):
    path = make(tmp_path, "h5ad")
    path.chmod(0o640)
    size = path.stat().st_size
    (tmp_path / "link.h5ad").symlink_to(path)
    write_inplace(tmp_path / "link.h5ad", *results(0))
    assert (tmp_path / "link.h5ad").is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    assert path.stat().st_size < size + 200_000
    assert run_of(read(path)) == 0


@pytest.mark.parametrize("kind", KINDS)
def test_a_short_column_is_refused(tmp_path, kind):
    path = make(tmp_path, kind)
    before = contents(path)
    with pytest.raises(GpucycleError, match="has 3,000 cells, but"):
        write_inplace(path, {"cc_theta": np.zeros(5)}, {}, {})
    assert contents(path) == before


def test_inputs_that_cannot_be_written_are_refused(tmp_path):
    with h5py.File(tmp_path / "a.loom", "w") as file:
        file["matrix"] = np.ones((2, 2))
    zipped = shutil.make_archive(tmp_path / "a.zarr", "zip", make(tmp_path, "zarr3"))
    for location in (None, "s3://bucket/a.zarr", zipped, tmp_path / "a.loom"):
        with pytest.raises(GpucycleError, match="gpucycle convert"):
            check_writable(location)


@pytest.mark.parametrize("kind", ["h5ad", "zarr3"])
def test_annotate_writes_each_input_its_own_cells(tmp_path, cells, kind):
    paths = [tmp_path / f"{name}.{kind[:4]}" for name in "ab"]
    for path, part in zip(paths, (cells[:600].copy(), cells[600:].copy()), strict=True):
        (part.write_h5ad if kind == "h5ad" else part.write_zarr)(path)
    result = gpucycle.annotate(paths, groupby="tissue", out=tmp_path / "out", report=False, inplace=True)
    stored = anndata.concat([read(path) for path in paths])
    np.testing.assert_array_equal(stored.obs["cc_theta"], result.cells["cc_theta"])
    np.testing.assert_array_equal(stored.obsm["X_cc"], result.cells[["cc_x", "cc_y"]])
    assert stored.obs["cc_phase"].tolist() == result.cells["cc_phase"].tolist()
    assert read(paths[0]).uns["cc"]["groups"]["n_cells"].tolist() == result.groups["n_cells"].tolist()
