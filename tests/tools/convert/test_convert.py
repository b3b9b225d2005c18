import gzip
import json
import shutil

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import zarr
from anndata.io import sparse_dataset, write_elem
from click.testing import CliRunner

import gpucycle
from gpucycle import GpucycleError
from gpucycle.cli import app
from gpucycle.tools.convert import copying, counts


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """So that these inputs span many blocks, shards and chunks."""
    for name, size in (("CHUNK", 2**14), ("SHARD", 2**17), ("_BLOCK", 200_000)):
        monkeypatch.setattr(counts, name, size)
    monkeypatch.setattr(copying, "_SMALL", 1000)


def bare(matrix):
    return anndata.AnnData(sp.csr_matrix(matrix))


def save(adata, layout, folder):
    path = folder / f"in.{layout.split()[0]}"
    if layout in ("zarr", "zip", "zarr v2 csc"):
        stored = anndata.AnnData(adata.X.tocsc(), adata.obs, adata.var) if "csc" in layout else adata
        write_elem(
            zarr.open_group(folder / "in.zarr", mode="w", zarr_format=2 if "v2" in layout else 3), "/", stored
        )
        return shutil.make_archive(folder / "in", "zip", folder / "in.zarr") if layout == "zip" else path
    if layout == "h5ad":
        adata.write_h5ad(path, compression="gzip", compression_opts=1)
    elif layout == "h5ad dense":
        adata.write_h5ad(path, as_dense=["X"])
    elif layout == "loom":
        with h5py.File(path, "w") as file:
            file["matrix"] = adata.X.T.toarray()
            file["row_attrs/Gene"] = adata.var_names.to_numpy().astype("S")
            file["col_attrs/CellID"] = adata.obs_names.to_numpy().astype("S")
            file["col_attrs/tissue"] = adata.obs["tissue"].to_numpy().astype("S")
    elif layout == "annbatch":
        root = zarr.open_group(path, mode="w", attributes={"encoding-type": "annbatch-preshuffled"})
        write_elem(root, "dataset_0", adata[:700].copy())
        write_elem(root, "dataset_1", adata[700:].copy())
    return adata if layout == "memory" else path


@pytest.mark.filterwarnings("ignore:Of a collection")
@pytest.mark.parametrize(
    "layout", ["zarr", "zarr v2 csc", "zip", "h5ad", "h5ad dense", "loom", "annbatch", "memory"]
)
def test_every_layout_keeps_its_counts_and_its_result(tmp_path, monkeypatch, cells, expected, layout):
    monkeypatch.setattr(counts, "_HUGE", 0)
    out = gpucycle.convert(save(cells, layout, tmp_path), tmp_path / "out.zarr", threads=2)
    adata = anndata.read_zarr(out)
    assert (adata.X != cells.X).nnz == 0
    assert adata.obs["tissue"].tolist() == cells.obs["tissue"].tolist()
    assert adata.obs_names.tolist() == cells.obs_names.tolist()
    assert adata.var_names.tolist() == cells.var_names.tolist()
    stored = zarr.open_group(out, mode="r", use_consolidated=True)
    assert (stored["X/indices"].dtype, stored["X/data"].dtype) == (np.uint16, np.int32)
    assert stored.attrs["gpucycle"]["format_version"] == 1
    assert (sparse_dataset(stored["X"])[700:900] != cells.X[700:900]).nnz == 0
    np.testing.assert_allclose(gpucycle.annotate(out).column("cc_x"), expected.column("cc_x"), atol=1e-5)


def test_a_cell_ranger_folder_keeps_its_kinds_of_feature(tmp_path):
    scipy.io.mmwrite(tmp_path / "matrix.mtx", sp.coo_matrix([[1, 0, 2], [0, 700, 5]]))
    (tmp_path / "barcodes.tsv.gz").write_bytes(gzip.compress(b"a\nb\nc\n"))
    (tmp_path / "features.tsv").write_text("E1\tTOP2A\tGene Expression\nCD3\tCD3\tAntibody Capture\n")
    adata = anndata.read_zarr(gpucycle.convert(tmp_path, tmp_path / "out.zarr"))
    assert adata.X.toarray().tolist() == [[1, 0], [0, 700], [2, 5]]
    assert adata.var["feature_types"].tolist() == ["Gene Expression", "Antibody Capture"]


@pytest.mark.parametrize("layout", ["h5ad", "zarr", "memory"])
def test_annotations_are_kept_and_raw_brings_its_own_genes(tmp_path, layout, caplog):
    rng, n = np.random.default_rng(0), 1200
    full = bare(rng.poisson(1, (n, 30)).astype(np.float32))
    full.var["symbol"] = [f"G{i}" for i in range(30)]
    full.varm["kept"] = np.ones((30, 2))
    adata = full[:, :10].copy()
    adata.X = rng.normal(size=(n, 10))
    adata.raw = full
    adata.obs = pd.DataFrame(
        {
            "stage": pd.Categorical.from_codes(
                rng.integers(-1, 2, n), pd.Index(["late", "early"], object), True
            ),
            "age": pd.array(rng.choice([1, 2, None], n), "Int16"),
            "ok": np.zeros(n, bool),
            "share": rng.choice([0.5, np.nan], n).astype(np.float32),
        },
        index=pd.Index([f"é{i}" for i in range(n)], name="barcode"),
    )
    adata.obsm = {"X_pca": rng.random((n, 5)), "table": adata.obs[["share"]]}
    adata.obsp["near"] = sp.random(n, n, 0.01, "csr", random_state=0)
    adata.uns = {"title": "mine", "colors": ["red", "blue"], "deep": {"k": 3}}
    new = anndata.read_zarr(gpucycle.convert(save(adata, layout, tmp_path), tmp_path / "out.zarr"))
    assert (new.X != full.X).nnz == 0
    assert new.var["symbol"].tolist() == full.var["symbol"].tolist()
    assert new.varm["kept"].shape == (30, 2)
    pd.testing.assert_frame_equal(new.obs, adata.obs, check_index_type=False, check_categorical=False)
    assert (new.obs["stage"].cat.ordered, list(new.obs["stage"].cat.categories)) == (True, ["late", "early"])
    np.testing.assert_array_equal(new.obsm["X_pca"], adata.obsm["X_pca"])
    np.testing.assert_array_equal(new.obsm["table"], adata.obsm["table"])
    assert (new.obsp["near"] != adata.obsp["near"]).nnz == 0
    assert (new.uns["title"], list(new.uns["colors"]), new.uns["deep"]) == ("mine", ["red", "blue"], {"k": 3})
    assert "Only raw/X is converted" in caplog.text


@pytest.mark.parametrize(
    ("dtype", "odd", "stored"),
    [
        ("f8", 70_000, "i4"),
        ("f4", 2.5, "f4"),
        ("f8", 2.1, "f8"),
        ("u4", 2**31 + 1, "f8"),
        ("i8", 2**53 + 1, "i8"),
    ],
)
def test_no_value_changes_even_if_the_odd_one_comes_late(tmp_path, dtype, odd, stored):
    matrix = sp.csr_matrix(np.random.default_rng(0).poisson(3, (6000, 60)).astype(dtype))
    matrix.data[-1234] = odd
    new = anndata.read_zarr(gpucycle.convert(bare(matrix), tmp_path / "out.zarr")).X
    assert new.dtype == stored
    assert new.data.tolist() == matrix.data.tolist()


def test_many_genes_unsorted_entries_and_empty_cells(tmp_path, monkeypatch):
    monkeypatch.setattr(counts, "_HUGE", 0)
    matrix = sp.csr_matrix(([1, 2, 3, 4], [69_999, 5, 65_536, 0], [0, 0, 3, 3, 4, 4]), (5, 70_000))
    new = anndata.read_zarr(gpucycle.convert(bare(matrix), tmp_path / "out.zarr")).X
    assert (new.indices.tolist(), new.data.tolist()) == ([5, 65_536, 69_999, 0], [2, 3, 1, 4])
    assert new.indptr.tolist() == matrix.indptr.tolist()


def test_sums_do_not_overflow_in_scanpy_or_scipy(tmp_path):
    """With uint8 values each is silently wrong, and with uint16 indices the first fails in anndata 0.12."""
    import scanpy as sc

    old = bare(np.random.default_rng(0).integers(0, 250, (40, 1000)).astype(np.float64))
    new = anndata.read_zarr(gpucycle.convert(old, tmp_path / "out.zarr"))
    for measure in (
        lambda adata: sc.pp.calculate_qc_metrics(adata, percent_top=[500])[0],
        lambda adata: (adata.X + adata.X).toarray(),
        lambda adata: (adata.X @ adata.X.T).toarray(),
    ):
        np.testing.assert_allclose(measure(new), measure(old), rtol=1e-6)


def test_damage_to_the_new_store_is_noticed(tmp_path, cells):
    shard = gpucycle.convert(cells, tmp_path / "out.zarr") / "X/data/c/1"
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.write_bytes(content)
    with pytest.raises(GpucycleError, match=r"X/data .* checksum"):
        gpucycle.annotate(tmp_path / "out.zarr")


@pytest.mark.parametrize("layout", ["h5ad", "loom", "memory"])
def test_every_array_has_a_checksum(tmp_path, cells, layout):
    adata = cells[:40].copy()
    adata.uns["settings"] = {"k": 3, "name": "mine", "zeros": np.zeros(3), "table": adata.obs.copy()}
    out = gpucycle.convert(save(adata, layout, tmp_path), tmp_path / "out.zarr")
    for key, member in zarr.open_group(out, mode="r").members(max_depth=None):
        if isinstance(member, zarr.Array) and member.size:
            assert member.compressors[-1].to_dict()["name"] == "crc32c", key
            assert member.nchunks_initialized, key
    codes = out / "obs/tissue/codes/c/0"
    content = bytearray(codes.read_bytes())
    content[20] ^= 1
    codes.write_bytes(content)
    with pytest.raises(GpucycleError, match=r"obs/tissue.* checksum"):
        gpucycle.annotate(out, groupby="tissue")


def test_damage_to_the_input_is_not_passed_on(tmp_path, cells):
    path = save(cells, "h5ad", tmp_path)
    with h5py.File(path, "r+") as file:
        file["X/indices"][-100_000] = 65_536 + 7  # would be 7 as uint16
    with pytest.raises(GpucycleError, match="X/indices"):
        gpucycle.convert(path, tmp_path / "out.zarr")
    assert list(tmp_path.iterdir()) == [path]


def test_the_command_never_overwrites_and_its_store_takes_results(tmp_path, cells):
    path, out = str(save(cells, "zarr", tmp_path)), tmp_path / "out.zarr"
    assert CliRunner().invoke(app, ["convert", path, str(out)]).exit_code == 0
    gpucycle.annotate(out, groupby="tissue", inplace=True)
    for target, message in [(out, "exists"), (path, "exists"), (f"{path}/new", "inside"), ("a.h5ad", "Zarr")]:
        done = CliRunner().invoke(app, ["convert", path, str(target)])
        assert (done.exit_code, message in done.output) == (1, True)
    assert "cc_theta" in anndata.read_zarr(out).obs
    assert json.loads((out / "zarr.json").read_text())["attributes"]["gpucycle"]["matrix"] == "X"


@pytest.mark.parametrize("name", ["census_retina", "grun2016_intestine", "zilionis2019"])
def test_real_data(tmp_path, shared, real, name):
    old = real(name)
    new = anndata.read_zarr(gpucycle.convert(shared / "data" / f"{name}.h5ad", tmp_path / "out.zarr"))
    assert (new.X != old.X).nnz == 0
    for frame in ("obs", "var"):
        pd.testing.assert_frame_equal(getattr(new, frame), getattr(old, frame), check_index_type=False)
