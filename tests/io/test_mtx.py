"""Matrix Market files, as each tool writes them and as they get damaged."""

import numpy as np
import pytest
from scipy import sparse

from gpucycle import GpucycleError
from gpucycle.atlas import open_atlas
from gpucycle.io.files import open_files
from gpucycle.io.formats import mtx
from gpucycle.io.transposed import join
from tests.io import layouts
from tests.io.layouts import read_matrix

MTX_LINES = {
    "as Cell Ranger": lambda lines: lines,
    "by gene": lambda lines: sorted(lines, key=lambda line: int(line.split()[0])),
    "shuffled": lambda lines: np.random.default_rng(0).permutation(lines).tolist(),
    "no last newline": lambda lines: [*lines[:-1], lines[-1].strip()],
    "blank lines at the end": lambda lines: [*lines, "\n" * 7000],
    "from Windows": lambda lines: [line.replace("\n", "\r\n") for line in lines],
    "aligned": lambda lines: [" " + line.replace(" ", "\t ") for line in lines],
}


@pytest.mark.parametrize("style", MTX_LINES)
def test_matrix_market_in_any_order_and_spacing(tiny, style, tmp_path, monkeypatch):
    monkeypatch.setattr(mtx, "_TEXT", 3000)
    path = layouts.mtx(tiny, tmp_path, compressed=False) / "matrix.mtx"
    lines = path.read_text().splitlines(keepends=True)
    path.write_bytes("".join(lines[:3] + MTX_LINES[style](lines[3:])).encode())
    assert (read_matrix(path) != tiny.X).nnz == 0


@pytest.mark.parametrize(
    ("field", "value"), [("integer", 999_999_999), ("integer", 2**40), ("real", 2.5), ("real", 1e-30)]
)
def test_matrix_market_with_one_value_unlike_the_rest(tiny, field, value, tmp_path, monkeypatch):
    monkeypatch.setattr(mtx, "_TEXT", 3000)
    path = layouts.mtx(tiny, tmp_path, compressed=False) / "matrix.mtx"
    lines = path.read_text().replace("integer", field).splitlines(keepends=True)
    gene, cell, _ = map(int, lines[2000].split())
    lines[2000] = f"{gene} {cell} {value}\n"
    path.write_text("".join(lines))
    expected = tiny.X.toarray().astype(np.float64)
    expected[cell - 1, gene - 1] = value
    indptr, indices, data = join(mtx.open_mtx(open_files(str(path.parent)), None)[0].rows(0, 120).pieces())
    np.testing.assert_array_equal(sparse.csr_array((data, indices, indptr), tiny.shape).toarray(), expected)


def test_whole_numbers_in_any_notation_are_parsed_and_the_rest_is_left_to_scipy():
    def parse(word):
        out = np.empty((3, 1), np.int32)
        count = mtx._parse_counts(np.frombuffer(bytearray(f"1 1 {word}\n".encode()), np.uint8), 1, 1, out)
        return out[2, 0] if count == 1 else None

    for value in (0, 1, 10, 12, 305, 70_000, 999_999_999):
        for word in (f"{value:{form}}" for form in ("d", ".1f", "#.0f", ".8E", ".18e")):
            assert parse(word) == value, word
    assert [parse(word) for word in ("1.2E1", "1e3", ".5e1", "0e999999999")] == [12, 1000, 5, 0]
    others = ". e1 1e 1e+ 1e-1 1.5 1.25e1 1.0.0 -1 1e9 1e999999999 nan 1.0000000000000000000001"
    assert {parse(word) for word in ["", "1 1", "1" * 30, *others.split()]} == {None}


def test_a_matrix_market_file_that_ends_early_or_lacks_its_names(tiny, tmp_path):
    folder = layouts.mtx(tiny, tmp_path, compressed=False)
    lines = (folder / "matrix.mtx").read_text().splitlines(keepends=True)
    (folder / "matrix.mtx").write_text("".join(lines[:-5]))
    with pytest.raises(GpucycleError, match=rf"matrix.mtx is damaged: it holds {tiny.X.nnz - 5:,} entries"):
        open_atlas(folder)
    (folder / "barcodes.tsv").unlink()
    with pytest.raises(GpucycleError, match=r"no barcodes\.tsv"):
        open_atlas(folder)


@pytest.mark.parametrize(
    "line", ["0 1 1", "1 121 1", "99999 1 1", "4294967297 1 1", "1 1", "1 1 x", "1 -1 1", "1 1 " + "0" * 9000]
)
def test_a_bad_line_of_matrix_market(tiny, line, tmp_path, monkeypatch):
    monkeypatch.setattr("gpucycle.io.formats.mtx._TEXT", 3000)
    path = layouts.mtx(tiny, tmp_path, compressed=False) / "matrix.mtx"
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[:-1], line]))
    cause = "a line is longer" if len(line) > 100 else f"the line '{line}' is wrong or cut short"
    with pytest.raises(GpucycleError, match=f"matrix.mtx is damaged: {cause}"):
        open_atlas(path)


@pytest.mark.parametrize("ending", [b"", b"\0" * 8], ids=["cut short", "wrong checksum"])
def test_a_damaged_gzip_of_matrix_market(tiny, ending, tmp_path):
    path = layouts.mtx(tiny, tmp_path) / "matrix.mtx.gz"
    path.write_bytes(path.read_bytes()[:-8] + ending)
    with pytest.raises(GpucycleError, match=r"matrix.mtx.gz is damaged"):
        open_atlas(path)
