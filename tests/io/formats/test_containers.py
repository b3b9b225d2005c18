"""MuData and SpatialData."""

import anndata
import numpy as np
import pytest
import zarr
from anndata.io import write_elem

import gpucycle
from gpucycle import GpucycleError
from gpucycle.atlas import open_atlas
from tests.io.formats.saving import assert_reads_as

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning:mudata",
    "ignore:Consolidated metadata",
    "ignore:.*zarr v2",
    "ignore:.*autosharding",
)


def antibodies(adata):
    """More cells than the RNA has, in another order."""
    other = anndata.AnnData(np.ones((adata.n_obs + 5, 3), np.float32))
    other.obs_names, other.var_names = [*"vwxyz", *adata.obs_names[::-1]], ["CD3", "CD4", "CD8"]
    return other


def save_mudata(path, **modalities):
    try:
        from mudata import MuData
    except TypeError:  # as mudata 0.4.1 does beside anndata 0.14
        pytest.skip("needs a mudata that works with this anndata")
    data = MuData(modalities)
    data.obs["joint"] = "of " + data.obs_names
    (data.write_zarr if path.suffix == ".zarr" else data.write)(path)
    return path


@pytest.mark.parametrize("name", ["a.h5mu", "a.zarr"])
@pytest.mark.parametrize("key", ["rna", "transcriptome"])
def test_the_rna_of_a_mudata_with_its_shared_annotations(named, name, key, tmp_path):
    path = save_mudata(tmp_path / name, prot=antibodies(named), **{key: named})
    atlas = assert_reads_as(path, named)
    assert atlas.column("tissue").to_pylist() == named.obs["tissue"].tolist()
    assert atlas.column("joint").to_pylist() == list("of " + named.obs_names)
    assert atlas.column("joint", slice(7, 9)).to_pylist() == ["of c7", "of c8"]


@pytest.mark.parametrize("name", ["a.h5mu", "a.zarr"])
def test_of_two_modalities_with_genes_the_user_names_one(named, name, tmp_path):
    other = named[:50].copy()
    other.var_names = "unspliced " + other.var_names
    path = save_mudata(tmp_path / name, cell=named, nucleus=other)
    with pytest.raises(GpucycleError, match=rf"'cell', 'nucleus'.*{name}/mod/cell"):
        open_atlas(path)
    assert_reads_as(path / "mod" / "nucleus", other)


def test_a_cut_h5mu(named, tmp_path):
    path = save_mudata(tmp_path / "a.h5mu", rna=named)
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(GpucycleError, match=r"a\.h5mu is damaged"):
        open_atlas(path)


@pytest.mark.parametrize("name", ["a.h5mu", "a.zarr"])
def test_a_mudata_is_converted_but_never_written_to(cells, name, tmp_path):
    path = save_mudata(tmp_path / name, rna=cells.copy())
    converted = anndata.read_zarr(gpucycle.convert(path, tmp_path / "out.zarr"))
    assert (converted.X != cells.X).nnz == 0
    assert converted.obs["joint"].tolist() == list("of " + cells.obs_names)
    with pytest.raises(GpucycleError, match="--inplace"):
        gpucycle.annotate(path, out=tmp_path / "result", inplace=True)


def save_spatialdata(path, group="tables", **tables):
    """The layout of ``SpatialData.write``, whose tables are AnnData under another type."""
    root = zarr.open_group(path, mode="w", attributes={"spatialdata_attrs": {"version": "0.2"}})
    root.create_group("images")
    for key, table in tables.items():
        write_elem(root.require_group(group), key, table)
        root[group][key].attrs["spatialdata-encoding-type"] = "ngff:regions_table"
    return path


def test_spatialdata(named, tmp_path):
    assert_reads_as(save_spatialdata(tmp_path / "a.zarr", table=named, stains=antibodies(named)), named)
    assert_reads_as(save_spatialdata(tmp_path / "old.zarr", "table", table=named), named)
    path = save_spatialdata(tmp_path / "hd.zarr", square_002um=named, square_008um=named[:50].copy())
    with pytest.raises(GpucycleError, match=r"hd\.zarr/tables/square_002um"):
        open_atlas(path)
    assert_reads_as(path / "tables" / "square_008um", named[:50])
    with pytest.raises(GpucycleError, match="without a table"):
        open_atlas(save_spatialdata(tmp_path / "images.zarr"))
