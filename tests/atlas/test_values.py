"""Counts are found by their values, wherever they are kept."""

import logging
from math import log

import anndata
import numpy as np
import pytest
from scipy import sparse

import gpucycle
from gpucycle import GpucycleError
from gpucycle.atlas import open_atlas
from gpucycle.errors import GpucycleWarning
from gpucycle.io.types import Values
from tests.io import layouts
from tests.io.layouts import holding

COUNTS, FRACTIONAL = Values("counts"), Values("fractional")


def normalised(x, target=1e4):
    totals = np.asarray(x.sum(axis=1), np.float64)
    return sparse.csr_matrix(x.multiply((target or np.median(totals)) / np.maximum(totals, 1))).astype(
        np.float32
    )


def logged(x, target=1e4, base=np.e):
    return (normalised(x, target).log1p() / log(base)).astype(np.float32)


def scaled(x, centre=True):
    values = logged(x).toarray()
    return ((values - centre * values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-9)).clip(max=10)


def blurred(x, spread=0.3):
    """Counts after a correction for ambient RNA or gene length."""
    x = x.astype(np.float32)
    x.data *= np.random.default_rng(0).lognormal(0, spread, x.nnz)
    return x


def choice(inputs, **options):
    (source,) = open_atlas(inputs, **options).sources
    return source.matrix.name, source.values


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("grun2016_intestine", FRACTIONAL),
        ("leng2015_fucci", FRACTIONAL),
        ("zilionis2019", Values("recoverable", 1.0)),
        ("zheng2022_neurosphere", Values("logged", log(2))),
        ("census_retina", COUNTS),
        ("mahata2014_th2", COUNTS),
    ],
)
@pytest.mark.filterwarnings("error::gpucycle.errors.GpucycleWarning")
def test_published_sets(shared, name, values):
    assert choice(shared / "data" / f"{name}.h5ad") == ("X", values)


def test_a_base_that_is_guessed_is_said_to_be(shared):
    with pytest.warns(GpucycleWarning, match="taken as logs to base 2"):
        assert choice(shared / "data" / "mcdavid2014_h9.h5ad") == ("X", Values("logged", log(2)))


@pytest.mark.parametrize(
    "name", ["pbmc8k", "schwabe2020_hela", "tian2019_celseq2_3cl", "mahata2014_th2", "leng2015_fucci"]
)
def test_real_data_as_analysts_leave_them(real, name):
    adata = real(name)[:48].copy()
    for target, base in ((1e4, np.e), (1e6, 2), (None, 10)):
        assert choice(holding(adata, normalised(adata.X, target)))[1] == FRACTIONAL
        assert choice(holding(adata, logged(adata.X, target, base)))[1].log_scale == pytest.approx(log(base))
    for centre in (True, False):
        with pytest.raises(GpucycleError, match=r"X .*scaled"):
            open_atlas(holding(adata, scaled(adata.X, centre)))


@pytest.mark.parametrize("name", ["leng2015_fucci", "mahata2014_th2", "hsiao2020"])
@pytest.mark.parametrize(("target", "base", "decimals"), [(1e4, np.e, 3), (1e6, 2, 2)])
def test_logs_that_went_through_a_text_file(real, name, target, base, decimals):
    adata = real(name)[:48].copy()
    adata.X = logged(adata.X, target, base)
    adata.X.data = adata.X.data.round(decimals)
    assert choice(adata)[1].log_scale == pytest.approx(log(base))


def test_deep_data_scaled_without_centring(real):
    adata = real("hsiao2020")
    with pytest.raises(GpucycleError, match="scaled per gene"):
        open_atlas(holding(adata, scaled(adata.X, centre=False)))


@pytest.mark.parametrize(("target", "base"), [(1e4, np.e), (None, np.e), (1e6, 2), (1e4, 10)])
def test_recovered_counts_give_the_result_of_the_counts(cells, target, base, caplog):
    with caplog.at_level(logging.INFO, "gpucycle"):
        result = gpucycle.annotate(holding(cells, logged(cells.X, target, base)))
    assert "counts are recovered" in caplog.text
    np.testing.assert_array_equal(result.cells["cc_total_counts"], cells.X.sum(axis=1).A1)
    np.testing.assert_allclose(
        result.cells["cc_theta"], gpucycle.annotate(cells).cells["cc_theta"], atol=1e-5
    )


def test_logs_of_estimated_counts_show_their_base_in_their_totals(tiny):
    assert choice(holding(tiny, logged(blurred(tiny.X), base=2))) == ("X", Values("logged", log(2)))


def test_small_fractional_counts_are_not_taken_for_logs(tiny):
    tiny.X.data = tiny.X.data.clip(max=12)
    assert choice(holding(tiny, blurred(tiny.X, 0.04))) == ("X", FRACTIONAL)
    assert choice(holding(tiny, normalised(blurred(tiny.X), 1))) == ("X", FRACTIONAL)


@pytest.mark.parametrize("save", [lambda adata, folder: adata, layouts.to_h5ad, layouts.to_zarr])
def test_cellxgene_keeps_whole_floats_in_raw_with_its_own_genes(tiny, save, tmp_path, caplog):
    tiny.raw = tiny
    adata = tiny[:, ::-1][:, :180].copy()
    adata.X = logged(adata.X)
    with caplog.at_level(logging.INFO, "gpucycle"):
        (source,) = open_atlas(save(adata, tmp_path)).sources
    assert (source.matrix.name, source.values) == ("raw/X", COUNTS)
    assert source.genes.names == {"index": tiny.var_names.tolist()}
    assert "Reading raw/X" in caplog.text


def test_tabula_sapiens_has_a_scaled_x_a_logged_raw_and_two_layers(tiny, tmp_path):
    adata = holding(tiny, scaled(tiny.X))
    adata.raw = holding(tiny, logged(tiny.X))
    adata.layers.update({"decontXcounts": blurred(tiny.X).rint(), "raw_counts": tiny.X})
    path = layouts.to_h5ad(adata, tmp_path)
    assert choice(path) == ("layers/raw_counts", COUNTS)
    assert choice(path, prefer_counts=False) == ("layers/raw_counts", COUNTS)
    assert choice(path, layer="raw") == ("raw/X", Values("recoverable", 1.0))
    assert choice(path, layer="raw", prefer_counts=False) == ("raw/X", Values("logged", log(2)))
    assert choice(path, layer="decontXcounts") == ("layers/decontXcounts", COUNTS)
    with pytest.raises(GpucycleError, match=r"X holds negative values.* --layer: .*raw_counts"):
        open_atlas(path, layer="X")
    with pytest.raises(GpucycleError, match="Did you mean 'raw_counts'"):
        open_atlas(path, layer="rawcounts")


def test_a_smart_seq_loom_has_tpm_and_fractional_counts(tiny, tmp_path):
    adata = holding(tiny, normalised(blurred(tiny.X), 1e6))
    adata.layers["estimated_counts"] = blurred(tiny.X * 40)
    assert choice(layouts.loom(adata, tmp_path)) == ("layers/estimated_counts", FRACTIONAL)


def test_layers_that_hold_part_of_the_counts_or_flags_are_passed_over(tiny):
    adata = holding(tiny, logged(tiny.X))
    adata.layers.update({"spliced": tiny.X, "unspliced": (tiny.X / 3).floor(), "detected": tiny.X > 0})
    assert choice(adata) == ("X", Values("recoverable", 1.0))
    assert choice(adata, layer="spliced") == ("layers/spliced", COUNTS)


def test_all_genes_in_raw_beat_the_variable_genes_alone(tiny):
    tiny.raw = holding(tiny, logged(tiny.X))
    assert choice(tiny) == ("X", COUNTS)
    assert choice(tiny[:, :50].copy()) == ("raw/X", Values("recoverable", 1.0))


@pytest.mark.parametrize("save", [lambda adata, folder: adata, layouts.to_h5ad, layouts.to_zarr])
def test_x_can_be_absent(tiny, save, tmp_path):
    adata = anndata.AnnData(obs=tiny.obs, var=tiny.var, layers={"counts": tiny.X})
    assert choice(save(adata, tmp_path)) == ("layers/counts", COUNTS)
    del adata.layers["counts"]
    with pytest.raises(GpucycleError, match="has no X"):
        open_atlas(save(adata, tmp_path))


def test_empty_droplets_do_not_hide_the_cells(tiny):
    empty = sparse.csr_matrix((3000, 200), dtype=np.float32)
    adata = anndata.AnnData(sparse.vstack([empty[:700], logged(tiny.X), empty], format="csr"))
    assert choice(adata) == ("X", Values("recoverable", 1.0))
    with pytest.raises(GpucycleError, match="only zeros"):
        open_atlas(anndata.AnnData(empty))


def test_counts_joined_to_logs_are_refused(tiny):
    with pytest.raises(GpucycleError, match=r"counts in some cells and logs in others\. .* separate inputs"):
        open_atlas(holding(tiny, sparse.vstack([tiny.X[:60], logged(tiny.X[60:])], format="csr")))
