"""A result that a user has sorted, trimmed or saved again gives the same answer, or one clear error."""

import json
import re
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import gpucycle
from gpucycle import GpucycleError, GpucycleWarning
from gpucycle.cli import app
from gpucycle.report import write_report

pytestmark = pytest.mark.filterwarnings("ignore:Figures are left blank")


@pytest.fixture(scope="module")
def original(cells, tmp_path_factory):
    """With every optional column: a selection, batches, replicates and blank figures."""
    adata, out = cells[::2].copy(), tmp_path_factory.mktemp("original")
    adata.obs["assay"] = np.resize(["10x", "10x", "Drop-seq", "Drop-seq", "Visium"], adata.n_obs)
    with warnings.catch_warnings(action="ignore", category=GpucycleWarning):
        options = {"where": "cell_type != 'immune'", "replicate": "donor"}
        gpucycle.annotate(adata, groupby=["tissue", "condition,assay"], out=out, **options)
    return out


@pytest.fixture
def out(original, tmp_path):
    return shutil.copytree(original, tmp_path / "out")


def ordered(groups):
    keys = list(groups.columns[: groups.columns.get_loc("n_cells")])
    assert groups["groupby"][0] == "all"
    return groups.sort_values(keys, ignore_index=True).to_csv(float_format="%.6g")


def report(out):
    page = out.with_name("page.html")
    write_report(gpucycle.read_result(out), page)
    return sorted(re.sub(r' data-v="[^"]*"', "", page.read_text("utf-8")).splitlines())


def regroup(out):
    result = gpucycle.regroup(out, groupby="condition", out=out.with_name("regrouped"))
    return ordered(result.groups)


def join(out):
    return ordered(gpucycle.annotate(out, groupby="condition", out=out.with_name("joined")).groups)


def read(out):
    result = gpucycle.read_result(out)
    return ordered(result.groups), result.cells["cc_phase"].value_counts(sort=False).to_dict()


USES = [report, regroup, join, read]


@pytest.fixture(scope="module")
def answers(original):
    with warnings.catch_warnings(action="ignore", category=GpucycleWarning):
        return {use: use(original) for use in USES}


def edit_groups(out, change, **options):
    change(pd.read_csv(out / "groups.csv")).to_csv(out / "groups.csv", **{"index": False} | options)


def edit_cells(out, change):
    change(pd.read_parquet(out / "cells.parquet")).to_parquet(out / "cells.parquet")


def with_mark(out):
    for name in ("groups.csv", "run.json"):
        (out / name).write_bytes(b"\xef\xbb\xbf" + (out / name).read_bytes())


def backwards(cells):
    labels = cells.select_dtypes("category")
    return cells.assign(
        **{name: own.cat.reorder_categories(own.cat.categories[::-1]) for name, own in labels.items()}
    )


HARMLESS = {
    "sorted groups": lambda out: edit_groups(out, lambda g: g.sort_values("proliferative_index")),
    "moved columns": lambda out: edit_groups(out, lambda g: g.iloc[:, ::-1].assign(mine="x"), index=True),
    "byte-order marks": with_mark,
    "categories backwards": lambda out: edit_cells(out, backwards),
    "plain strings": lambda out: edit_cells(
        out, lambda c: c.astype(dict.fromkeys(c.select_dtypes("category"), object))
    ),
    "an added column": lambda out: edit_cells(out, lambda c: c.assign(mine=np.arange(len(c)))),
    "names as the index": lambda out: edit_cells(out, lambda c: c.set_index("cell")),
    "doubles": lambda out: edit_cells(
        out, lambda c: c.astype(dict.fromkeys(c.select_dtypes("float32"), float))
    ),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("change", HARMLESS)
def test_harmless_changes_change_nothing(out, answers, change, use):
    HARMLESS[change](out)
    assert use(out) == answers[use]


@pytest.mark.parametrize("use", [regroup, join, read])
def test_sorted_cells_change_no_figure(out, answers, use):
    edit_cells(out, lambda cells: cells.sort_values("cc_theta"))
    assert use(out) == answers[use]


def assert_same_or_refused(out, answers, name):
    for use in (report, regroup, join):
        try:
            answer = use(out)
        except GpucycleError as error:
            answer = answers[use] if name in str(error) else error
        assert answer == answers[use], (name, use.__name__)


def test_a_dropped_column_of_cells_is_named_if_it_is_needed(out, answers):
    whole = pd.read_parquet(out / "cells.parquet")
    for name in whole:
        whole.drop(columns=name).to_parquet(out / "cells.parquet")
        assert_same_or_refused(out, answers, name)


def test_a_dropped_column_of_groups_is_named(out):
    whole = pd.read_csv(out / "groups.csv")
    for name in whole:
        whole.drop(columns=name).to_csv(out / "groups.csv", index=False)
        with pytest.raises(GpucycleError, match=f"no column '{name}'"):
            gpucycle.read_result(out)


def paths(value, above=()):
    """The keys of an object, and those of its objects and of the first in each of its lists."""
    for key, inner in value.items():
        yield (*above, key)
        if not above and isinstance(inner, dict):
            yield from paths(inner, (key,))
        elif not above and isinstance(inner, list) and inner and isinstance(inner[0], dict):
            yield from paths(inner[0], (key, 0))


def test_a_missing_key_is_named_or_changes_no_figure(out, answers):
    text = (out / "run.json").read_bytes()
    for *above, key in paths(json.loads(text)):
        run = inner = json.loads(text)
        for step in above:
            inner = inner[step]
        del inner[key]
        (out / "run.json").write_text(json.dumps(run))
        try:
            gpucycle.read_result(out)
        except GpucycleError as error:
            assert key in str(error)  # noqa: PT017 (only some keys are needed)
            continue
        if above in ([], ["batches", 0], ["inputs", 0]):
            assert (regroup(out), join(out)) == (answers[regroup], answers[join]), (above, key)


DAMAGE = {
    "lost or gained rows": lambda out: edit_groups(out, lambda g: g.iloc[:-1]),
    "has lost or": lambda out: edit_groups(out, lambda g: g.iloc[1:]),
    "number of commas": lambda out: edit_groups(out, lambda g: g, sep=";"),
    "groups.csv is not as it was written": lambda out: edit_groups(out, lambda g: g, encoding="utf-16"),
    "rows, but the result has": lambda out: edit_cells(out, lambda c: c.dropna(subset="cc_theta")),
    "cc_phase has been changed": lambda out: edit_cells(
        out, lambda c: c.assign(cc_phase=c["cc_phase"].cat.rename_categories({"G2M": "G2/M"}))
    ),
    "'cc_theta' has been changed": lambda out: edit_cells(out, lambda c: c.astype({"cc_theta": str})),
    "cells.parquet": lambda out: (out / "cells.parquet").write_bytes(b"PAR1"),
    "has no groups.csv": lambda out: (out / "groups.csv").unlink(),
    "run.json is not as": lambda out: (out / "run.json").write_bytes((out / "run.json").read_bytes()[:200]),
}


@pytest.mark.parametrize(
    "command", [["report"], ["regroup", "--groupby", "condition"]], ids=lambda own: own[0]
)
@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_one_error_and_loses_nothing(out, command, message):
    DAMAGE[message](out)
    before = {file: file.read_bytes() for file in out.iterdir()}
    done = CliRunner().invoke(app, [*command, str(out), "--quiet"])
    assert (done.exit_code, done.output[:6]) == (1, "Error:")
    assert message in done.output
    assert {file: file.read_bytes() for file in out.iterdir()} == before


def test_evidence_saved_as_text_is_refused(out):
    edit_cells(out, lambda cells: cells.assign(cc_evidence_x="high"))
    with pytest.raises(GpucycleError, match="'cc_evidence_x' has been changed"):
        join(out)


def test_a_touched_result_can_be_saved_again(out, original, tmp_path):
    HARMLESS["plain strings"](out)
    gpucycle.read_result(out).write(tmp_path / "again")
    found, wanted = (gpucycle.read_result(own).cells.to_csv() for own in (tmp_path / "again", original))
    assert found == wanted
