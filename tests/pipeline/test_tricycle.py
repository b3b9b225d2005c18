"""``--preset tricycle`` against the R package."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest

import gpucycle

pytestmark = pytest.mark.filterwarnings("ignore::gpucycle.GpucycleWarning")

SETS = [
    "buettner2015",
    "friedman2018_ipsc_day2",
    "friedman2018_ipsc_day2.by_sample",
    "gao2021_tnbc",
    "hochgerner2018_dentate",
    "leng2015_fucci",
    "mahata2014_th2",
    "zheng2017_jurkat_293t",
    "zheng2022_neurosphere",
]


def assert_equals_r(cells, path):
    expected = pd.read_csv(path)
    assert list(cells["cell"]) == list(expected["cell"])
    np.testing.assert_allclose(cells[["cc_x", "cc_y"]], expected[["x", "y"]], atol=1e-4, rtol=0)
    off = np.angle(np.exp(1j * (cells["cc_theta"] - expected["theta"])))
    assert np.abs(off[np.hypot(expected["x"], expected["y"]) > 0.1]).max() < 1e-3
    return expected


@pytest.mark.parametrize("reference", ["neuroRef.rda", "neuroRef.csv"])
@pytest.mark.parametrize("name", SETS)
def test_matches_r(shared, name, reference):
    data, _, by_sample = name.partition(".")
    result = gpucycle.annotate(
        shared / "data" / f"{data}.h5ad",
        preset="tricycle",
        reference=shared / "tricycle" / reference,
        batch="sample" if by_sample else None,
    )
    theta = assert_equals_r(result.cells, shared / "tricycle/expected" / f"{name}.csv")["theta"]
    index = theta.between(0.25 * np.pi, 1.5 * np.pi).mean()
    assert result.groups["proliferative_index"][0] == pytest.approx(index)
    assert result.groups["theta_window_fraction"][0] == pytest.approx(index)


def test_library_size_stands_in_for_dropped_genes(shared, real):
    adata = real("gao2021_tnbc")
    adata.obs["total"] = np.asarray(adata.X.sum(axis=1)).ravel()
    reference = gpucycle.load_reference(shared / "tricycle/neuroRef.csv")
    adata = adata[:, adata.var_names.isin([gene.upper() for gene in reference.genes])].copy()
    result = gpucycle.annotate(adata, preset="tricycle", reference=reference, library_size="total")
    assert_equals_r(result.cells, shared / "tricycle/expected/gao2021_tnbc.csv")


def test_the_origin_can_be_moved(shared):
    options = {"preset": "tricycle", "reference": shared / "tricycle/neuroRef.csv", "center": (1, -1)}
    cells = gpucycle.annotate(shared / "data/zheng2022_neurosphere.h5ad", **options).cells
    r = pd.read_csv(shared / "tricycle/expected/zheng2022_neurosphere.csv")
    np.testing.assert_allclose(cells["cc_theta"], np.arctan2(r["y"] + 1, r["x"] - 1) % (2 * np.pi), atol=1e-3)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    folder = tmp_path / "mirror"
    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("GPUCYCLE_TRICYCLE_URL", f"http://127.0.0.1:{server.server_port}/neuroRef.rda")
        monkeypatch.setenv("GPUCYCLE_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder / "neuroRef.rda"
        server.shutdown()


def test_the_reference_is_downloaded_once(shared, mirror):
    shutil.copyfile(shared / "tricycle/neuroRef.rda", mirror)
    for _ in range(2):
        result = gpucycle.annotate(shared / "data/mahata2014_th2.h5ad", preset="tricycle")
        assert_equals_r(result.cells, shared / "tricycle/expected/mahata2014_th2.csv")
        mirror.unlink(missing_ok=True)


def test_a_missing_or_altered_download_is_refused(mirror):
    with pytest.raises(gpucycle.GpucycleError, match=r"Could not download.*--reference"):
        gpucycle.load_reference("tricycle")
    mirror.write_bytes(b"something else")
    with pytest.raises(gpucycle.GpucycleError, match="checksum"):
        gpucycle.load_reference("tricycle")
