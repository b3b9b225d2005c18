"""GSS and the accuracies, against their definitions."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csc_matrix, csr_array

from gpucycle import GpucycleError
from gpucycle.stats import _gss, gss, macro_accuracy, micro_accuracy


@pytest.fixture
def cycle():
    rng = np.random.default_rng(0)
    theta = rng.uniform(0, 2 * np.pi, 300)
    means = np.exp(np.cos(theta[:, None] - rng.uniform(0, 2 * np.pi, 80)))
    return theta, np.log2(rng.poisson(means) + 1).astype(np.float32)


def autocorrelation(values):
    centred = values - values.mean(axis=0, dtype=float)
    return (centred[1:] * centred[:-1]).sum(axis=0) / (centred**2).sum(axis=0)


def test_gss_is_the_papers_formula(cycle):
    theta, values = cycle
    rng = np.random.default_rng(1)
    ordered = autocorrelation(values[np.argsort(theta)])
    for n_random, tolerance in ((50, 0.01), (3000, 0.001)):
        chance = np.mean([autocorrelation(rng.permutation(values)) for _ in range(n_random)], axis=0)
        assert gss(values, theta) == pytest.approx(np.median(np.abs(ordered - chance)), abs=tolerance)
    assert gss(values, theta) > 0.25
    assert gss(values) == pytest.approx(0.6745 / np.sqrt(300), rel=0.25)


@pytest.mark.parametrize("form", [np.asarray, csr_array, csc_matrix, pd.DataFrame])
@pytest.mark.parametrize("rows_at_once", [1, 23, 299, 300])
def test_gss_of_any_matrix_in_any_pieces(cycle, form, rows_at_once, monkeypatch):
    theta, values = cycle
    monkeypatch.setattr(_gss, "_ENTRIES_AT_ONCE", 80 * (rows_at_once - 1))
    expected = np.median(np.abs(autocorrelation(values[np.argsort(theta)]) + 1 / 300))
    assert gss(form(values), theta) == pytest.approx(expected, abs=1e-9)


def test_gss_leaves_out_unplaced_cells_and_silent_genes(cycle):
    theta, values = cycle
    rare = np.eye(300, 200, dtype=np.float32)
    padded = np.hstack([values, rare, 0 * rare, 0 * rare + 0.1])
    places = pd.array(np.argsort(np.argsort(theta)), "Int64")
    places[:50] = pd.NA
    assert gss(padded, pd.Series(places)) == pytest.approx(gss(values[50:], theta[50:]))
    assert np.isnan(gss(rare))


def test_gss_refuses_bad_arguments(cycle):
    theta, values = cycle
    for arguments, message in (
        ((values, theta[1:]), "one place per cell"),
        ((values[:, 0],), "cells by genes"),
        ((values[:2],), "at least 3"),
        ((values * np.nan,), "missing or infinite"),
    ):
        with pytest.raises(GpucycleError, match=message):
            gss(*arguments)


def test_accuracies_match_clusters_to_labels_by_majority():
    truth = ["G1"] * 6 + ["S"] * 2 + ["G2M"] * 2 + [None, "S"]
    clusters = [1, 1, 1, 2, 2, 3, 3, 3, 1, 2, 1, None]
    assert micro_accuracy(truth, clusters) == pytest.approx(7 / 10)
    assert macro_accuracy(truth, clusters) == pytest.approx((5 / 6 + 1 + 0) / 3)
    with pytest.raises(GpucycleError, match="one of each per cell"):
        micro_accuracy(truth, clusters[1:])
