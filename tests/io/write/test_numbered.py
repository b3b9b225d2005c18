"""Stores that anndata 0.14 wrote with ``compat="0.14"``. Older versions cannot read them."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from anndata.io import read_elem
from hypothesis import given
from hypothesis import strategies as st

import gpucycle
from gpucycle.io.write.inplace import read_setting, write_inplace
from gpucycle.io.write.members import Copy, Delete, Listing, Members, Put, numbering_of
from tests.io.anndata_0_14 import make


@pytest.fixture(params=["atlas.h5ad", "atlas.zarr"])
def path(request, tmp_path):
    shutil.unpack_archive(Path(make.__file__).with_name("files.zip"), tmp_path)
    return tmp_path / request.param


def read(element):
    """By the format's description, and strictly: no member may be missing or left over."""
    attributes = dict(element.attrs)
    layout = {("dataframe", "0.3.0"): ("df:columns", "column"), ("dict", "0.2.0"): ("dict:keys", "item")}.get(
        (attributes["encoding-type"], attributes["encoding-version"])
    )
    if layout is None:
        return read_elem(element)
    attribute, prefix = layout
    arrays = [] if attribute in attributes else [attribute.partition(":")[2]]
    names = list(read_elem(element[arrays[0]]) if arrays else attributes[attribute])
    assert sorted(element) == sorted([*arrays, *(f"{prefix}_{n}" for n in range(len(names)))])
    assert prefix == "item" or list(attributes["df:shape"])[1] == len(names)
    return {name: read(element[f"{prefix}_{n}"]) for n, name in enumerate(names)}


def read_store(path):
    root = zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path)
    parts = {part: read(root[part]) for part in ("obs", "obsm", "uns")}
    if not path.is_dir():
        root.close()
    return parts


def test_columns_are_added_replaced_and_removed_among_the_users(path):
    column = np.arange(12.0)
    write_inplace(
        path, {"a": column, "b": column, "c": column}, {"X_cc": np.ones((12, 2))}, {"cc": {"run": 1}}
    )
    write_inplace(path, {"mine": -column}, {}, {"mine": "text"})
    write_inplace(
        path, {"b": column + 1, "d": column + 2}, {}, {"cc": {"run": 2}}, removed={"obs": ["a", "c"]}
    )
    obs, obsm, uns = read_store(path).values()
    assert list(obs) == ["barcode", "tissue", "dose mg/kg", "mine", "b", "d"]
    np.testing.assert_array_equal([obs["mine"], obs["b"], obs["d"]], [-column, column + 1, column + 2])
    assert list(obs["barcode"]) == make.example().obs_names.tolist()
    assert list(obsm) == ["X_pca", "X_cc"]
    assert uns == {"a/b": {"n": 1}, "cc": {"run": 2}, "mine": "text"}
    assert read_setting(path, "cc") == {"run": 2}


@given(
    st.permutations("abcxyz").flatmap(lambda names: st.integers(0, 6).map(lambda n: names[:n])),
    st.sets(st.sampled_from("abc")),
)
def test_no_step_loses_a_users_member(names, written):
    attributes = {"encoding-type": "dict", "encoding-version": "0.2.0"}
    stored, listed = {f"item_{n}": name for n, name in enumerate(names)}, names
    own = {*names} & {*"xyz"}
    for step in Members(names, attributes, numbering_of(attributes)).steps(
        sorted(written), {*"abc"} - written
    ):
        match step:
            case Listing():
                listed = step.attributes["dict:keys"]
            case Put():
                stored[step.key] = f"new {step.name}"
            case Copy():
                stored[step.key] = stored[step.source]
            case Delete():
                del stored[step.key]
        seen = {name: stored[f"item_{n}"] for n, name in enumerate(listed)}
        assert all(seen[name] == name for name in own)
    assert seen == {name: name for name in own} | {name: f"new {name}" for name in written}
    assert len(stored) == len(seen)


def test_convert_keeps_numbers_only_where_a_name_needs_them(path, tmp_path):
    out, expected = gpucycle.convert(path, tmp_path / "out.zarr"), make.example()
    obs, _, uns = read_store(out).values()
    assert (list(obs), list(obs["dose mg/kg"])) == (
        ["barcode", *expected.obs],
        list(expected.obs["dose mg/kg"]),
    )
    assert uns == expected.uns
    root = zarr.open_group(out, mode="r")
    np.testing.assert_array_equal(root["obsm/X_pca"], expected.obsm["X_pca"])
    assert read_elem(root["var"]).index.tolist() == expected.var_names.tolist()
    assert (read_elem(root["X"]) != expected.layers["counts"]).nnz == 0
