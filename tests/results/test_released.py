"""What earlier releases stored still opens, whole.

Each archive in ``released`` was written by that release from simulated cells: a converted store, its result
with ``--groupby tissue --library-size total_counts``, and a learned reference.
"""

import json
import shutil
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gpucycle


@pytest.fixture(params=sorted(Path(__file__).with_name("released").glob("*.zip")), ids=lambda path: path.stem)
def released(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


def test_a_result_opens_and_regroups(released):
    result = gpucycle.read_result(released / "result")
    stored = pd.read_csv(released / "result/groups.csv")
    assert result.cells.shape == pd.read_parquet(released / "result/cells.parquet").shape == (300, 12)
    for groups in (result.groups, gpucycle.regroup(released / "result", groupby="tissue").groups):
        assert_frame_equal(groups.iloc[1:], stored.iloc[1:], check_dtype=False, atol=1e-4)


def test_a_converted_store_gives_its_counts(released):
    store = released / "converted.zarr"
    result = gpucycle.annotate(store, library_size="total_counts")
    assert_frame_equal(
        result.cells, gpucycle.annotate(anndata.read_zarr(store), library_size="total_counts").cells
    )
    stored = gpucycle.read_result(released / "result").cells
    assert_frame_equal(result.cells, stored[result.cells.columns], atol=1e-4)


def test_a_reference_opens(released):
    stored = json.loads((released / "reference.json").read_bytes())
    reference = gpucycle.load_reference(released / "reference.json")
    assert (reference.genes, reference.record) == (stored["genes"], stored["record"])
    np.testing.assert_array_equal(reference.weights, stored["weights"])
