import json

import numpy as np
import pytest

from gpucycle import GpucycleError, Reference, load_reference

FORMAT_1 = {
    "format": "gpucycle-reference",
    "version": 1,
    "name": "fish",
    "genes": ["top2a", "pcna"],
    "weights": [[-0.5, -0.25], [0.0, 1.0]],
    "record": {"n_cells": 3},
    "orthologs": {"top2a": "TOP2A"},
    "ids": None,
}


def test_format_1_opens_and_is_written(tmp_path):
    (tmp_path / "old.json").write_text(json.dumps(FORMAT_1))
    reference = load_reference(tmp_path / "old.json")
    assert (reference.genes, reference.orthologs) == (FORMAT_1["genes"], FORMAT_1["orthologs"])
    reference.save(tmp_path / "new.json")
    assert json.loads((tmp_path / "new.json").read_text()) == FORMAT_1


@pytest.mark.parametrize(
    "text",
    [
        "gene,pc1,pc2\ntop2a,-0.5,-0.25\npcna,0,1\n",
        "\ufeffMy reference\n\nSymbol;PC1;PC2\r\ntop2a;-0,5;-0,25\r\n;;\r\npcna;0;1\r\n",
        '"","pc1.rot","pc2.rot"\n"top2a",-0.5,-0.25\n"pcna",0,1\n',
    ],
)
def test_tables_as_saved(tmp_path, text):
    (tmp_path / "axes.csv").write_text(text, encoding="utf-8", newline="")
    reference = load_reference(tmp_path / "axes.csv")
    assert (reference.genes, reference.weights.tolist()) == (FORMAT_1["genes"], FORMAT_1["weights"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("axes.csv", "gene,pc1,pc2\nTOP2A,high,1\nPCNA,2,1\n", "'pc1' and 'pc2'"),
        ("axes.csv", "gene,pc1,pc2\nTOP2A,,1\nPCNA,2,1\n", "'pc1' and 'pc2'"),
        ("axes.csv", "gene,a,b\nTOP2A,1,1\n", "'pc1' and 'pc2'"),
        ("axes.csv", "gene,pc1,pc2\nTOP2A,0,0\nPCNA,0,0\n", "two directions"),
        ("axes.rda", "not R", "'pc1' and 'pc2'"),
        ("axes.json", "[1, 2]", "not a reference"),
        ("axes.json", json.dumps(FORMAT_1 | {"version": 2}), "newer"),
    ],
)
@pytest.mark.filterwarnings("ignore:Unknown file type", "ignore:Wrong extension")
def test_bad_files_are_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(GpucycleError, match=message) as caught:
        load_reference(tmp_path / name)
    assert name in str(caught.value)


def test_saving_spares_another_file(tmp_path):
    (tmp_path / "notes.json").write_text("{}")
    with pytest.raises(GpucycleError, match="exists"):
        Reference("mine", ["A"], np.ones((1, 2))).save(tmp_path / "notes.json")
    assert (tmp_path / "notes.json").read_text() == "{}"
