"""Columns of ``obs``, and many inputs as one atlas."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from pandas.testing import assert_frame_equal

import gpucycle
from gpucycle import GpucycleError
from gpucycle.atlas import CellTable, open_atlas, stacked
from gpucycle.errors import GpucycleWarning
from gpucycle.io import pages
from gpucycle.io.arrow import to_labels
from gpucycle.io.codecs import Codecs
from gpucycle.io.limits import LIMITS
from gpucycle.io.parquet import parquet_frame
from tests.io import layouts

SAVES = {
    "memory": lambda adata, folder: adata,
    "h5ad": layouts.to_h5ad,
    "zarr 3": layouts.to_zarr,
    "zarr 2": lambda adata, folder: layouts.to_zarr(adata, folder, 2),
}


def decoded(labels):
    return [None if code < 0 else labels.categories[code] for code in labels.codes]


@pytest.mark.parametrize("save", SAVES)
def test_every_kind_of_column(tiny, save, tmp_path):
    columns = {
        "category": (pd.Categorical(["b", None, "é"], ["é", "b", "unused"]), ["b", None, "é"]),
        "constant": (pd.Categorical(["a"] * 3), ["a"] * 3),
        "nothing": (pd.Categorical([None] * 3, pd.Index([], dtype=float)), [None] * 3),
        "clusters": (pd.Categorical([10, 2, 2]), ["10", "2", "2"]),
        "flag": ([True, False, True], ["True", "False", "True"]),
        "day": ([1.0, np.nan, 10.0], ["1", None, "10"]),
        "dose": (np.float32([0.1, 0.25, 0]), ["0.1", "0.25", "0"]),
        "nullable integer": (pd.array([0, None, 3], "Int64"), ["0", None, "3"]),
        "nullable flag": (pd.array([None, False, True], "boolean"), [None, "False", "True"]),
        "nullable, none missing": (pd.array([1, 2, 3], "Int32"), ["1", "2", "3"]),
    }
    tiny = tiny[:3].copy()
    tiny.obs = pd.DataFrame(
        {key: values for key, (values, _) in columns.items()}, pd.Index(["α", "b'x'", "c"], name="barcode")
    )
    tiny.obs["text"] = pd.array(["x", None, "z"], "string")
    with anndata.settings.override(allow_write_nullable_strings=True):
        atlas = open_atlas(SAVES[save](tiny, tmp_path))
    assert atlas.cell_names().to_pylist() == ["α", "b'x'", "c"]
    assert atlas.columns() == [*columns, "text", "source"]
    assert {key: decoded(atlas.labels(key)) for key in columns} == {
        key: labels for key, (_, labels) in columns.items()
    }
    assert decoded(atlas.labels("text")) == ["x", None, "z"]
    assert atlas.labels("category").categories[:2] == ["é", "b"]
    np.testing.assert_array_equal(atlas.numbers("nullable integer"), [0, np.nan, 3])
    np.testing.assert_array_equal(atlas.numbers("clusters"), [10, 2, 2])
    with pytest.raises(GpucycleError, match="'category' must hold numbers"):
        atlas.numbers("category")
    with pytest.raises(GpucycleError, match=r"no column 'Day'\. Did you mean 'day'"):
        atlas.labels("Day")


@pytest.mark.parametrize("save", SAVES)
def test_frames_without_columns(tiny, save, tmp_path):
    del tiny.obs["tissue"]
    atlas = open_atlas(SAVES[save](tiny, tmp_path))
    assert atlas.columns() == ["source"]
    with pytest.raises(GpucycleError, match="Add them with --obs"):
        atlas.column("tissue")


def test_labels_are_sorted_as_people_sort_them():
    assert to_labels(pa.array(["d10", "", "d2", None, "D1"])).categories == ["D1", "d2", "d10"]
    labels = to_labels(pa.chunked_array([[10.0, float("nan")], [-2.5, 10.0]]))
    assert (labels.categories, labels.codes.tolist()) == (["-2.5", "10"], [1, -1, 0, 1])
    assert decoded(to_labels(pa.array(["a", None, "b", "a"]).dictionary_encode()[1:])) == [None, "b", "a"]


def test_objects_of_mixed_types_are_labels(tiny):
    tiny.obs["mixed"] = np.array([1, "one", None] * 40, object)
    assert decoded(open_atlas(tiny).labels("mixed"))[:3] == ["1", "one", None]


def test_too_many_groups(tiny, monkeypatch):
    monkeypatch.setitem(LIMITS, "groups", 2)
    with pytest.raises(GpucycleError, match="'tissue' claims 3 groups"):
        open_atlas(tiny).labels("tissue")


def test_files_with_their_own_genes_and_codes_give_one_result(cells, tmp_path):
    first, second = cells[:130].copy(), cells[130:, ::-1].copy()
    first = first[:, first.X.getnnz(axis=0) > 0].copy()
    first = anndata.concat(
        [first, cells[:130, ~cells.var_names.isin(first.var_names)]], axis=1, merge="first"
    )
    second.obs["tissue"] = second.obs["tissue"].cat.reorder_categories(
        second.obs["tissue"].cat.categories[::-1]
    )
    first.write_h5ad(tmp_path / "plate1.h5ad", compression="gzip")
    second.write_zarr(tmp_path / "plate2.zarr")
    result = gpucycle.annotate([tmp_path / "plate1.h5ad", tmp_path / "plate2.zarr"], groupby=["tissue"])
    expected = gpucycle.annotate([cells[:130].copy(), cells[130:].copy()], groupby=["tissue"])
    # Each input works out which of its silent genes were dropped, so one file gives nearly the same.
    np.testing.assert_allclose(result.cells["cc_x"], gpucycle.annotate(cells).cells["cc_x"], atol=0.01)
    assert result.cells["source"].tolist() == ["plate1"] * 130 + ["plate2"] * (cells.n_obs - 130)
    np.testing.assert_allclose(result.cells["cc_theta"], expected.cells["cc_theta"], atol=1e-5)
    assert_frame_equal(
        *(r.groups.sort_values("tissue", ignore_index=True) for r in (result, expected)), atol=1e-6
    )


def test_columns_that_differ_between_inputs(tiny):
    first, second = tiny[:2].copy(), tiny[2:4].copy()
    first.obs = first.obs.assign(day=[1, 2], donor=[7, 8], only=["x", "y"], source=["own", "own"])
    second.obs = second.obs.assign(day=[2.0, 2.5], donor=pd.Categorical(["8", "n"]))
    with pytest.warns(GpucycleWarning, match="obs_source"):
        atlas = open_atlas({"a": first, "b": second})
    assert decoded(atlas.labels("source")) == ["a", "a", "b", "b"]
    assert decoded(atlas.labels("day")) == ["1", "2", "2", "2.5"]
    assert atlas.labels("donor").codes.tolist() == [0, 1, 1, 2]
    with pytest.warns(GpucycleWarning, match="missing from 'b'"):
        assert decoded(atlas.labels("only")) == ["x", "y", None, None]


def test_samples_of_one_file_name_and_the_same_barcodes(tiny, tmp_path):
    folders = [tmp_path / sample / "outs" for sample in ("liver", "lung")]
    for folder in folders:
        folder.mkdir(parents=True)
    paths = [layouts.cell_ranger(tiny, folder) for folder in folders]
    atlas = open_atlas(paths)
    assert atlas.labels("source").categories == ["liver", "lung"]
    assert atlas.cell_names().to_pylist() == tiny.obs_names.tolist() * 2
    with pytest.raises(GpucycleError, match="given twice"):
        open_atlas([paths[0], folders[0] / ".." / "outs" / paths[0].name])


def test_several_matrices_in_one_folder_from_geo(tiny, tmp_path):
    for prefix in ("GSM1_", "GSM2_"):
        folder = layouts.mtx(tiny, tmp_path, prefix)
    with pytest.raises(GpucycleError, match="several matrices"):
        open_atlas(folder)
    assert open_atlas(sorted(folder.glob("*.mtx.gz"))).labels("source").categories == ["GSM1", "GSM2"]


def test_annotations_from_a_table_keyed_by_cell_label(tiny, tmp_path):
    table = pd.DataFrame({"cell_label": tiny.obs_names, "region": ["CTX", "HPF"] * 60})
    table[::-1].to_csv(tmp_path / "cells.csv", index=False)
    atlas = open_atlas(tiny, obs=tmp_path / "cells.csv", where="region == 'HPF' and tissue == 'gut'")
    assert decoded(atlas.labels("region")) == table["region"].tolist()
    assert np.flatnonzero(atlas.selected).tolist() == list(range(3, 120, 6))


def test_repeated_cells_are_warned_of_until_they_are_left_out(tiny):
    tiny.obs["is_primary_data"] = np.arange(120) >= 30
    with pytest.warns(GpucycleWarning, match="30 of 120 cells"):
        open_atlas(tiny)
    with warnings.catch_warnings():
        warnings.simplefilter("error", GpucycleWarning)
        assert open_atlas(tiny, where="is_primary_data == True").selected.sum() == 90


@pytest.mark.parametrize("save", SAVES)
def test_any_range_of_cells_is_that_part_of_the_whole(tiny, save, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "_FEWEST_ROWS", 7)
    monkeypatch.setattr(stacked, "STRIDE", 11)
    rng = np.random.default_rng(0)
    tiny.obs["day"] = rng.choice([10, 2, 1], 120)
    tiny.obs["age"] = pd.array(rng.choice([5, 7, None], 120), "Int64")
    inputs = {"a": tiny[:50].copy(), "b": tiny[50:51].copy(), "c": tiny[51:].copy()}
    inputs["c"].obs["day"] = inputs["c"].obs["day"].astype(str).astype("category")
    del inputs["b"].obs["age"]
    for label, part in inputs.items():
        (tmp_path / label).mkdir()
        inputs[label] = SAVES[save](part, tmp_path / label)
    atlas = open_atlas(inputs, where="day > 1 and tissue != 'gut'")
    expected = tiny.obs.assign(source=["a"] * 50 + ["b"] + ["c"] * 69)
    expected.loc["c50", "age"] = None
    with pytest.warns(GpucycleWarning, match="missing from 'b'"):
        assert atlas.categories("age") == ["5", "7"]
    assert atlas.categories("day") == ["1", "2", "10"]
    for cells in [slice(0, 0), slice(50, 51), slice(3, 50), slice(45, 99), slice(119, 500), slice(None)]:
        own = expected[cells]
        assert atlas.cell_names(cells).to_pylist() == own.index.tolist()
        assert atlas.where(cells).tolist() == ((own["day"] > 1) & (own["tissue"] != "gut")).tolist()
        for key in own:
            labels = [None if pd.isna(value) else str(value) for value in own[key]]
            assert [[*atlas.categories(key), None][code] for code in atlas.codes(key, cells)] == labels
            assert atlas.column(key, cells).type == atlas.column(key).type
            assert atlas.column(key, cells).to_pylist() == atlas.column(key)[cells].to_pylist()
        for key in ("day", "age"):
            np.testing.assert_array_equal(atlas.numbers(key, cells), own[key].astype(float))


def test_neighbouring_ranges_decode_each_chunk_once_in_bounded_memory(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "_FEWEST_ROWS", 1)
    monkeypatch.setattr(pages, "BUDGET", 0)
    monkeypatch.setattr(pages, "_cache", pages._Cache())
    path = layouts.to_zarr(tiny, tmp_path)
    names = np.array([name.ljust(1000) for name in tiny.obs_names], np.dtypes.StringDType())
    zarr.create_array(path, name="obs/_index", data=names, chunks=(20,), overwrite=True)
    atlas, decoded, expand = open_atlas(path), [], Codecs.expand
    monkeypatch.setattr(Codecs, "expand", lambda *arguments: decoded.append(1) or expand(*arguments))
    with ThreadPoolExecutor(4) as pool:
        for start in range(0, 120, 12):
            found = pool.map(atlas.cell_names, [slice(k, k + 3) for k in range(start, start + 12, 3)])
            assert [name.as_py() for part in found for name in part] == names[start : start + 12].tolist()
    assert len(decoded) == 6
    atlas.cell_names(slice(0, 3))
    assert len(decoded) == 7, "the first chunk must have been let go"


def test_parquet_files_are_read_through_their_row_groups(tmp_path):
    parts = [(["b", "a"], "x"), ([], "y"), (["c", None, "b"], "z")]
    tables = [
        pa.table(
            {
                "cell": pa.array([f"{source}{k}" for k in range(len(labels))], pa.string()),
                "kind": pa.array(labels, pa.string()).dictionary_encode(),
                "n": np.arange(len(labels)),
            }
        )
        for labels, source in parts
    ]
    with pq.ParquetWriter(path := tmp_path / "cells.parquet", tables[0].schema) as writer:
        for table in tables:
            writer.write_table(table)
    cells = CellTable([("result", parquet_frame(path, "cell"))])
    assert cells.columns() == ["kind", "n", "source"]
    assert cells.cell_names(slice(1, 3)).to_pylist() == ["x1", "z0"]
    assert cells.categories("kind") == ["b", "a", "c"]
    assert cells.codes("kind", slice(1, 5)).tolist() == [1, 2, -1, 0]
    assert cells.numbers("n", slice(3, 5)).tolist() == [1, 2]
    with pytest.raises(GpucycleError, match="--control \"kind == 'd'\" selects none of the 5 cells"):
        cells.condition("kind == 'd'", "--control")


def test_every_bad_input_is_named_in_one_error(tiny, tmp_path):
    paths = [tmp_path / f"{name}.h5ad" for name in ("good", "absent", "cut", "scaled", "odd")]
    for path in (paths[0], paths[2], paths[4]):
        tiny.write_h5ad(path)
    paths[2].write_bytes(paths[2].read_bytes()[:5000])
    anndata.AnnData(-tiny.X).write_h5ad(paths[3])

    def check(source):
        if source.label == "odd":
            raise GpucycleError("It lacks the genes.")

    with pytest.raises(GpucycleError) as caught:
        open_atlas(paths, check=check)
    heading, *lines = str(caught.value).splitlines()
    assert heading == "4 of 5 inputs cannot be used."
    assert [line.partition(":")[0] for line in lines] == ["- absent", "- cut", "- scaled", "- odd"]
    for line, cause in zip(lines, ("no file", "damaged", "negative", "lacks the genes"), strict=True):
        assert cause in line


def test_inputs_share_their_genes_only_if_all_that_describes_them_is_equal(tiny):
    tiny.var["feature_types"] = "Gene Expression"
    inputs = [tiny.copy(), tiny[:, ::-1].copy(), tiny.copy(), tiny.copy()]
    inputs[3].var.loc["g7", "feature_types"] = "Antibody Capture"
    first, backwards, same, mixed = (source.genes for source in open_atlas(inputs).sources)
    assert same is first
    assert backwards.names["index"] == first.names["index"][::-1]
    assert np.flatnonzero(~mixed.counted).tolist() == [7]
