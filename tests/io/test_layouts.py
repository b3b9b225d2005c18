"""Every layout gives the same cells, and so the same result."""

import pickle
import subprocess
import sys

import anndata
import cloudpickle
import h5py
import numpy as np
import pytest
import zarr
from pandas.testing import assert_frame_equal
from scipy import sparse

import gpucycle
from gpucycle.atlas import open_atlas
from gpucycle.io import csr, dense, transposed
from gpucycle.io.files import open_files
from gpucycle.io.formats import open_matrix
from gpucycle.io.hdf5_nodes import open_hdf5
from gpucycle.io.transposed import join
from gpucycle.io.zarr_nodes import open_zarr
from tests.io import layouts
from tests.io.layouts import LAYOUTS, read_matrix


@pytest.fixture(scope="module")
def expected(cells):
    return gpucycle.annotate(cells, groupby=["tissue"])


@pytest.mark.filterwarnings("ignore:Transforming to str index")  # anndata, as a test pads its cells
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_theta_and_groups(cells, expected, layout, tmp_path):
    saved, options = LAYOUTS[layout](cells, tmp_path), {}
    if layout.startswith(("cell ranger", "mtx")):  # These have no annotations of their own.
        cells.obs.to_csv(options.setdefault("obs", tmp_path / "obs.csv"))
    result = gpucycle.annotate(saved, groupby=["tissue"], block_size=60_000, **options)
    assert result.cells["cell"].tolist() == cells.obs_names.tolist()
    assert result.cells["cc_theta"].notna().all()
    if layout == "annbatch":  # Each of its stores works out which of its own silent genes were dropped.
        parts = np.split(
            np.arange(cells.n_obs), np.cumsum([own["n_cells"] for own in result.run["inputs"]])[:-1]
        )
        expected = gpucycle.annotate([cells[part].copy() for part in parts], groupby=["tissue"])
    np.testing.assert_allclose(result.cells["cc_theta"], expected.cells["cc_theta"], atol=1e-5)
    np.testing.assert_array_equal(result.cells["cc_total_counts"], expected.cells["cc_total_counts"])
    assert_frame_equal(result.groups, expected.groups, atol=1e-6)

    # As on a cluster, a block still reads its rows after it has been pickled.
    block = open_atlas(saved).sources[0].matrix.rows(37, 111)
    indptr, indices, data = join(pickle.loads(cloudpickle.dumps(block)).pieces())
    assert (sparse.csr_array((data, indices, indptr), (74, cells.n_vars)) != cells.X[37:111]).nnz == 0


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
def test_every_type_of_value_is_read(tiny, dtype, tmp_path):
    tiny.X.data = tiny.X.data.clip(max=1 if dtype == "?" else 100)
    assert (read_matrix(layouts.retyped(tiny, tmp_path, data=dtype)) != tiny.X).nnz == 0
    assert (read_matrix(layouts.holding(tiny, tiny.X.toarray().astype(dtype))) != tiny.X).nnz == 0


@pytest.mark.parametrize("layout", ["zarr csc", "zarr dense", "loom", "dask csc"])
def test_sorting_by_cell_in_many_runs_and_buckets(tiny, layout, tmp_path, monkeypatch):
    for module, name, value in [
        (transposed, "RUN", 500),
        (transposed, "_BUCKET", 300),
        (dense, "_STACK", 50),
        (dense, "_LARGEST_BAND", 100),
    ]:
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr("tempfile.tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    tiny.X = sparse.csr_matrix(tiny.X.multiply(np.arange(120)[:, None] // 20 % 2)).astype(np.float32)
    tiny.X.eliminate_zeros()
    saved = (
        layouts.in_dask(tiny, tiny.X.tocsc(), (50, 30))
        if "dask" in layout
        else LAYOUTS[layout](tiny, tmp_path)
    )
    matrix = open_atlas(saved).sources[0].matrix
    assert isinstance(matrix, transposed.Transposed)
    assert len(matrix.blocks(700)) >= 3
    assert not list(scratch.iterdir())
    assert (read_matrix(saved, 700) != tiny.X).nnz == 0


def test_keys_too_wide_for_32_bits():
    rng, shape = np.random.default_rng(0), (5000, 4_000_000)
    x = sparse.coo_array((np.arange(1.0, 301), rng.integers(0, shape, (300, 2)).T), shape)
    matrix = transposed.Transposed("X", "X", shape, 300, lambda: [lambda: (x.row, x.col, x.data)])
    indptr, indices, data = join(matrix.rows(0, 5000).pieces())
    assert (sparse.csr_array((data, indices, indptr), shape) != x).nnz == 0


@pytest.mark.parametrize("by_gene", [False, True])
@pytest.mark.parametrize("largest", [100, 10**6])
@pytest.mark.parametrize(
    ("dtype", "settings"),
    [
        (">f4", {"chunks": (7, 9), "compression": "gzip"}),
        ("f2", {"chunks": (64, 1), "compression": "lzf", "shuffle": True}),
        ("u1", {"chunks": (5, 70), "fletcher32": True}),
        (np.longdouble, {}),
    ],
)
def test_any_rows_of_dense_chunks(dtype, settings, largest, by_gene, tmp_path, monkeypatch):
    """The fill value is in the chunks that were never written, and also pads those at the edges."""
    monkeypatch.setattr(dense, "_STACK", 200)
    monkeypatch.setattr(dense, "_BAND", 1000)
    monkeypatch.setattr(dense, "_LARGEST_BAND", largest)
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("a", (67, 75), dtype, fillvalue=9, **settings)
        dataset[15:, 20:] = np.random.default_rng(0).poisson(0.4, (52, 55))
        expected = (dataset[:].T if by_gene else dataset[:]).astype(float)
    matrix = dense.stored_dense("X", open_hdf5(open_files(str(path)), "a").array(), by_gene=by_gene)
    for start, stop in [(0, len(expected)), (13, 14), (30, 66)]:
        indptr, indices, data = join(matrix.rows(start, stop).pieces())
        rows = sparse.csr_array((data, indices, indptr), expected[start:stop].shape)
        assert rows.has_canonical_format
        np.testing.assert_array_equal(rows.toarray(), expected[start:stop])


@pytest.mark.parametrize("write", [layouts.to_zarr, layouts.to_h5ad, lambda adata, _: adata])
def test_a_dense_x_without_genes_gives_way_to_raw(tiny, write, tmp_path):
    empty = layouts.as_dense(tiny[:, :0])
    empty.raw = tiny
    assert (read_matrix(write(empty, tmp_path)) != tiny.X).nnz == 0
    with pytest.raises(gpucycle.GpucycleError, match="X holds only zeros"):
        open_atlas(write(empty, tmp_path), layer="X")


@pytest.mark.parametrize("dtype", ["i1", "u2", ">i4", "u8"])
def test_csc_indices_of_any_type(tiny, dtype, tmp_path):
    assert (read_matrix(layouts.retyped(layouts.as_csc(tiny), tmp_path, indices=dtype)) != tiny.X).nnz == 0


def test_a_matrix_in_memory_is_not_copied(cells):
    pieces = [p for block in open_atlas(cells).sources[0].matrix.blocks(10_000) for p in block.pieces()]
    assert len(pieces) > 3
    assert all(
        np.shares_memory(p.data, cells.X.data) and np.shares_memory(p.indices, cells.X.indices)
        for p in pieces
    )


@pytest.mark.parametrize("write", [layouts.to_zarr, layouts.to_h5ad])
def test_tasks_carry_paths_and_not_data(cells, write, tmp_path):
    (block,) = open_atlas(write(cells, tmp_path)).sources[0].matrix.blocks(10**9)
    assert len(pickle.dumps(block)) < 20_000 < cells.X.data.nbytes / 10


def test_a_backed_file_that_is_open_for_writing(tiny, tmp_path):
    tiny.raw = tiny
    adata = anndata.read_h5ad(layouts.to_h5ad(tiny, tmp_path), backed="r+")
    adata.file["X/data"][:] = 2 * tiny.X.data
    assert (read_matrix(adata) != 2 * tiny.X).nnz == 0
    assert (read_matrix(adata[5::3, :9], layer="raw") != tiny.X[5::3]).nnz == 0


def test_no_handle_stays_open(tiny, tmp_path):
    atlas = open_atlas(path := layouts.to_h5ad(tiny, tmp_path))
    assert atlas.cell_names()[0].as_py() == "c0"
    h5py.File(path, "r+").close()


def test_offsets_past_two_to_the_31(tmp_path):
    """Only the last cells' chunks are written, since only they are read."""
    n_cells, n_genes, chunk = 70_000, 32_768, 1 << 17
    total = n_cells * n_genes
    group = zarr.open_group(
        tmp_path, mode="w", attributes={"encoding-type": "csr_matrix", "shape": [n_cells, n_genes]}
    )
    group.create_array("indptr", data=np.arange(n_cells + 1) * n_genes)
    values = np.random.default_rng(0).integers(1, 9, 8 * n_genes, np.uint8)
    for key, tail in (("data", values), ("indices", np.tile(np.arange(n_genes, dtype=np.uint16), 8))):
        group.create_array(key, shape=(total,), dtype=tail.dtype, chunks=(chunk,), shards=(16 * chunk,))[
            -len(tail) :
        ] = tail

    matrix = open_matrix("X", open_zarr(open_files(str(tmp_path))))
    assert matrix.n_stored == total > 2**31
    blocks = matrix.blocks(1 << 25)
    assert [block.start for block in blocks] + [n_cells] == [0] + [block.stop for block in blocks]
    indptr, indices, data = join(matrix.rows(n_cells - 7, n_cells).pieces())
    np.testing.assert_array_equal(
        sparse.csr_array((data, indices, indptr)).toarray().ravel(), values[n_genes:]
    )


def test_a_collection_is_read_in_the_order_of_its_numbers(tiny, tmp_path):
    atlas = open_atlas(layouts.annbatch(tiny, tmp_path, n_parts=11))
    assert atlas.cell_names().to_pylist() == tiny.obs_names.tolist()
    assert atlas.column("source").to_pylist() == ["even.h5ad", "odd.h5ad"] * 60


def test_a_store_is_known_by_its_contents_and_not_its_name(tiny, tmp_path):
    path = layouts.to_h5ad(tiny, tmp_path).rename(tmp_path / "download")
    assert (read_matrix(path) != tiny.X).nnz == 0


def test_stale_consolidated_metadata_is_not_believed(tiny, tmp_path):
    path = layouts.to_zarr(tiny, tmp_path)
    anndata.io.write_elem(
        zarr.open_group(path, mode="r+", use_consolidated=False), "X", tiny.X.astype(np.int16)
    )
    assert (read_matrix(path) != tiny.X).nnz == 0


def test_the_common_path_imports_no_heavy_library(tiny, tmp_path):
    (old := tmp_path / "old").mkdir()
    paths = [
        layouts.to_zarr(tiny, tmp_path),
        layouts.to_zarr(tiny, old, 2),
        layouts.to_h5ad(tiny, tmp_path, compression="gzip"),
    ]
    script = """
import sys
from gpucycle.atlas import open_atlas
atlas = open_atlas(sys.argv[1:])
atlas.cell_names(), atlas.labels("tissue"), atlas.labels("source")
[list(block.pieces()) for source in atlas.sources for block in source.matrix.blocks(1000)]
print(sorted({"anndata", "zarr", "scipy.sparse", "dask"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script, *paths], text=True).strip() == "[]"


@pytest.mark.parametrize("form", ["csr", "csc", "dense"])
@pytest.mark.parametrize("stored", [False, True])
def test_blocks_of_shallow_cells_have_few_rows(tiny, form, stored, tmp_path, monkeypatch):
    monkeypatch.setattr(csr, "MOST_ROWS", 7)
    expected = tiny.X.toarray()
    tiny.X = expected if form == "dense" else tiny.X.asformat(form)
    blocks = open_atlas(layouts.to_zarr(tiny, tmp_path) if stored else tiny).sources[0].matrix.blocks(10**9)
    assert max(block.stop - block.start for block in blocks) <= 7
    indptr, indices, data = join(
        piece for block in pickle.loads(pickle.dumps(blocks)) for piece in block.pieces()
    )
    np.testing.assert_array_equal(
        sparse.csr_array((data, indices, indptr), expected.shape).toarray(), expected
    )
