"""A saved result reads its cells when they are asked for, from a folder or from behind a URL."""

import os
import pickle
import shutil

import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import gpucycle
from gpucycle.results import result as results
from tests.io.test_remote import http, quick_retries  # noqa: F401 (fixtures)


def test_cells_are_read_only_when_asked_for(cells, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(results, "_SMALL", 0)
    gpucycle.annotate(cells, groupby="tissue", out=tmp_path, report=False)
    before = pa.total_allocated_bytes()
    saved = gpucycle.read_result(tmp_path)
    assert len(saved.groups) == 4
    assert pa.total_allocated_bytes() - before < expected.table.nbytes / 10
    assert_frame_equal(saved.cells, expected.cells)
    assert pa.total_allocated_bytes() - before > expected.table.nbytes / 2


@pytest.mark.parametrize(
    "small",
    [2**24, pytest.param(0, marks=pytest.mark.skipif(os.name != "posix", reason="needs POSIX files"))],
)
def test_a_result_outlives_its_folder(cells, expected, tmp_path, monkeypatch, small):
    monkeypatch.setattr(results, "_SMALL", small)
    out = tmp_path / "out"
    returned, opened = (
        gpucycle.annotate(cells, groupby="tissue", out=out, report=False),
        gpucycle.read_result(out),
    )
    gpucycle.annotate(cells[::-1].copy(), out=out, report=False)
    assert_frame_equal(returned.cells, expected.cells)
    shutil.rmtree(out)
    assert gpucycle.regroup(opened, groupby="tissue").groups.equals(expected.groups)
    assert_frame_equal(pickle.loads(pickle.dumps(opened)).cells, expected.cells)


def test_a_result_can_be_saved_over_itself(expected, tmp_path):
    expected.write(tmp_path, report=False)
    gpucycle.read_result(tmp_path).write(tmp_path)
    assert_frame_equal(gpucycle.read_result(tmp_path).cells, expected.cells)


@pytest.mark.parametrize("signature", ["", "sig=SECRET"])
@pytest.mark.parametrize("name", ["out", "run_1.5"])
def test_a_result_behind_a_url(http, cells, expected, tmp_path, name, signature):  # noqa: F811
    expected.write(tmp_path / name, report=False)
    http.signature = signature
    url = f"{http.url.replace('//', '//ann:SECRET@')}/{name}{'?' * bool(signature)}{signature}"
    assert_frame_equal(gpucycle.read_result(url).cells, expected.cells)
    later = [
        gpucycle.regroup(url, groupby="tissue", out=tmp_path / "0"),
        gpucycle.annotate(url, groupby="tissue", out=tmp_path / "1"),
        gpucycle.annotate(cells, groupby="tissue", calibration=url, out=tmp_path / "2"),
    ]
    for result in later:
        assert_frame_equal(result.groups, expected.groups)
        assert "SECRET" not in str(result.run)
    assert not [file for file in tmp_path.rglob("*.*") if file.is_file() and b"SECRET" in file.read_bytes()]
