"""The format of an input behind a URL is told by its first bytes, from servers on loopback."""

import sys

import pytest

from gpucycle import GpucycleError
from gpucycle.atlas import open_atlas
from gpucycle.io.files import RemoteFiles
from tests.io import layouts
from tests.io.formats.saving import assert_reads_as, ten_x, write
from tests.io.formats.test_containers import save_mudata
from tests.io.test_remote import http, quick_retries, s3, upload  # noqa: F401

# ruff: noqa: F811

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:mudata")

WRITERS = {
    "h5ad": layouts.to_h5ad,
    "h5mu": lambda adata, folder: save_mudata(folder / "a.h5mu", rna=adata),
    "table": lambda adata, folder: write(folder / "t.csv.gz", adata.to_df().to_csv()),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_signed_file_with_no_suffix_is_only_asked_for_ranges(named, kind, http, tmp_path, monkeypatch):
    WRITERS[kind](named, tmp_path).rename(tmp_path / "41f0")
    http.signature, http.absent, asked, read = "sig=a/b.c", 403, [], RemoteFiles.read

    def recorded(files, key, start=0, length=None):
        asked.append((key, length))
        return read(files, key, start, length)

    monkeypatch.setattr(RemoteFiles, "read", recorded)
    assert_reads_as(f"{http.url}/41f0?sig=a/b.c", named)
    assert all(key == "" and length is not None for key, length in asked)
    with pytest.raises(GpucycleError, match="403"):
        open_atlas(f"{http.url}/41f0?sig=expired")


def test_matrix_market_with_one_signature_for_its_folder(named, http, tmp_path):
    ten_x(named, tmp_path / "run 1", "GSM1_"), ten_x(named, tmp_path / "plain")
    http.signature = "sig=a/b"
    assert_reads_as(f"{http.url}/run%201/GSM1_matrix.mtx.gz?sig=a/b", named)
    assert_reads_as(f"{http.url}/plain?sig=a/b", named)


def test_a_pipeline_folder_in_a_bucket(named, s3, tmp_path):
    folder = ten_x(named, tmp_path / "outs" / "filtered_feature_bc_matrix")
    (folder / "barcodes.tsv.gz").rename(folder / "cell_names.txt.gz")
    assert_reads_as(upload(s3, folder.parent), named)


def test_soma_in_a_bucket_is_known_by_its_empty_marker(s3, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tiledbsoma", None)
    with pytest.raises(GpucycleError, match="is TileDB-SOMA"):
        open_atlas(upload(s3, write(tmp_path / "census" / "__tiledb_group.tdb", "").parent))


def test_a_web_page_is_no_matrix(http, tmp_path):
    write(tmp_path / "dataset", "<!doctype html>")
    with pytest.raises(GpucycleError, match="a web page and no matrix"):
        open_atlas(f"{http.url}/dataset")
