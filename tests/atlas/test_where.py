import numpy as np
import pandas as pd
import pytest

from gpucycle.atlas import CellTable, stacked
from gpucycle.errors import GpucycleError, GpucycleWarning
from gpucycle.io.frames import memory_frame

rng = np.random.default_rng(0)
OBS = pd.DataFrame(
    {
        "is_primary_data": rng.random(200) < 0.7,
        "tissue": pd.Categorical(rng.choice(["lung", "liver", "a & `b`", None], 200)),
        "donor": rng.choice(["d1", "d2", "x3"], 200),
        "n_genes": rng.integers(0, 1000, 200).astype(np.uint16),
        "percent.mt": rng.choice([0.1, 0.2, 0.7, np.nan], 200).astype(np.float32),
        "cell type": rng.choice(["T", "B"], 200),
        "leiden": pd.Categorical(rng.choice(["1", "2", "10"], 200)),
        "rare": ["1"] * 199 + ["10"],
        "doublet": pd.Categorical(rng.choice(["True", "False"], 200)),
    }
)
pytestmark = pytest.mark.filterwarnings("ignore:is_primary_data marks")


@pytest.fixture(autouse=True, params=[7, 200])
def stride(request, monkeypatch):
    """The result must not depend on the ranges in which cells are looked at."""
    monkeypatch.setattr(stacked, "STRIDE", request.param)


def run(expression, obs=OBS):
    return CellTable([("a", memory_frame(obs))], where=expression).selected


@pytest.mark.parametrize(
    "expression",
    [
        "is_primary_data",
        "~is_primary_data",
        'is_primary_data == True and tissue in ["lung"]',
        "not is_primary_data or tissue not in ('lung', 'liver')",
        "n_genes > 500 & tissue == 'lung' | donor == 'd1'",
        "tissue != 'lung'",
        "'lung' == tissue",
        "tissue == ['lung', 'liver']",
        "tissue == 'a & `b`'",
        "100 <= n_genes < 500.5",
        "n_genes > -1",
        "`percent.mt` <= 0.1",
        "`percent.mt` == 0.7",
        "not `percent.mt` > 0.15",
        "`cell type` == 'T' and n_genes / 2 + 1 > 3 * 50",
        "n_genes * `percent.mt` > 100",
        "leiden in rare",
        "tissue.isna() | `percent.mt`.isna()",
        "tissue.notna() and donor.isin(['d1', 'x3'])",
        "donor.str.startswith('d') and ~donor.str.contains('[2-9]')",
    ],
)
def test_agrees_with_pandas(expression):
    np.testing.assert_array_equal(run(expression), OBS.eval(expression, engine="python"))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("leiden == 2", "leiden == '2'"),
        ("leiden > 1", "leiden != '1'"),
        ("doublet == False", "doublet == 'False'"),
        ("not doublet", "doublet == 'False'"),
        ("is_primary_data == 'True'", "is_primary_data"),
        ("is_primary_data is TRUE", "is_primary_data"),
        (" percent.mt < 0.5\n&& Tissue == 'lung'", "`percent.mt` < 0.5 and tissue == 'lung'"),
    ],
)
def test_means_what_the_user_meant(typed, meant):
    np.testing.assert_array_equal(run(typed), OBS.eval(meant, engine="python"))


def test_a_label_that_no_cell_has_is_pointed_out():
    with pytest.warns(GpucycleWarning, match="No cell has tissue 'Lung'.*'lung'"):
        assert run("tissue != 'Lung'").all()


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("tissue = 'lung'", "Compare with =="),
        ("tissue == lung", "needs quotes"),
        ("tisue == 'lung'", "Did you mean 'tissue'"),
        ("tissue == 'Lung'", "selects none of the 200 cells. No cell has"),
        ("n_genes", "compare it with a value"),
        ("tissue > 3", "tissue must hold numbers"),
        ("'tissue' == 'lung'", "backticks"),
        ("", "compare it with a value"),
        ("len(tissue) > 1", "not supported"),
        ("tissue.__class__", "no column"),
        ("n_genes ** 9 > 1", "not supported"),
    ],
)
def test_faults_are_named(expression, message):
    with pytest.raises(GpucycleError, match=message):
        run(expression)


def test_a_thousands_separator_is_not_taken_for_a_decimal_point():
    with pytest.raises(GpucycleError, match="thousands separator"):
        run("umis < 1000", pd.DataFrame({"umis": ["900", "1.037"]}))
