"""``gpucycle sc1cc``, ``tl.sc1cc`` and the plots."""

import json

import anndata
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import gpucycle
from gpucycle import GpucycleError, GpucycleWarning
from gpucycle.genes import gene_list

mpl.use("Agg")

COLUMNS = ["sc1cc_cluster", "sc1cc_order", "sc1cc_phase", "sc1cc_dividing"]
MARKERS = gene_list("tirosh2016")["symbol"]


@pytest.fixture(scope="module")
def done(simulated):
    return gpucycle.tl.sc1cc(simulated, n_landmarks=300, copy=True)


@pytest.fixture
def few(simulated):
    return simulated[:200].copy()


def test_command(cli, store, done, tmp_path):
    finished = cli("sc1cc", store, "-o", tmp_path / "out", "--n-landmarks", 300)
    assert finished.returncode == 0, finished.stderr
    assert "in dividing clusters" in finished.stdout
    cells = pd.read_parquet(tmp_path / "out/cells.parquet", dtype_backend="numpy_nullable")
    assert list(cells) == ["cell", *COLUMNS]
    assert cells["cell"].tolist() == done.obs_names.tolist()
    for column in COLUMNS:
        stored = cells[column].dropna()
        assert (
            done.obs[column].iloc[stored.index].astype(object).astype(stored.dtype).tolist()
            == stored.tolist()
        )
    clusters = pd.read_csv(tmp_path / "out/clusters.csv", index_col="cluster")
    assert clusters["n_cells"].to_dict() == cells["sc1cc_cluster"].value_counts().to_dict()
    np.testing.assert_allclose(clusters["gss"], done.uns["sc1cc"]["clusters"]["gss"], rtol=1e-6)
    run = json.loads((tmp_path / "out/run.json").read_bytes(), parse_constant=pytest.fail)
    assert run["qc"]["n_failed"] == cells["sc1cc_order"].isna().sum()
    assert run["stages"][0]["n_landmarks"] == 300


def test_a_failed_command_writes_nothing(cli, store, tmp_path):
    finished = cli("sc1cc", store, "-o", tmp_path / "out", "--min-genes", 20_000)
    assert finished.returncode == 1
    assert "Lower --min-genes" in finished.stderr
    assert "Traceback" not in finished.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("seed", range(4))
def test_simulated_cycling_cells_are_found(simulated, seed):
    """Whatever the seed: t-SNE is chaotic, so another compiler or processor acts like another one."""
    done = gpucycle.tl.sc1cc(simulated, n_landmarks=300, random_state=seed, copy=True)
    obs = done.obs.dropna(subset="sc1cc_order")
    assert (obs["sc1cc_dividing"] == obs["theta_truth"].notna()).mean() > 0.95


def test_blocks_threads_and_gene_order_change_nothing(simulated, done):
    shuffled = simulated[:, np.random.default_rng(0).permutation(simulated.n_vars)].copy()
    gpucycle.tl.sc1cc(shuffled, n_landmarks=300, block_size=200_000, threads=2)
    pd.testing.assert_frame_equal(shuffled.obs[COLUMNS], done.obs[COLUMNS])


def test_fields_survive_saving(simulated, done, tmp_path):
    assert "sc1cc" not in simulated.uns
    done.copy().write_h5ad(tmp_path / "done.h5ad")
    saved = anndata.read_h5ad(tmp_path / "done.h5ad", backed="r")
    assert saved.obs[COLUMNS].astype(str).equals(done.obs[COLUMNS].astype(str))
    assert saved.uns["sc1cc"]["params"]["n_landmarks"] == 300
    for plot in (gpucycle.pl.sc1cc_heatmap, gpucycle.pl.sc1cc_scores, gpucycle.pl.sc1cc_gss):
        plt.close(plot(saved, show=False).figure)
    saved.file.close()


def test_cells_that_fail_qc_or_are_not_selected_get_nulls(few):
    detected = few.X.getnnz(axis=1)
    least = int(np.quantile(detected, 0.3))
    selected = (few.obs["condition"] == "control").to_numpy()
    kept = selected & (detected >= least)
    with pytest.warns(GpucycleWarning, match=f"{(selected & ~kept).sum()} of {selected.sum()} cells fail"):
        gpucycle.tl.sc1cc(few, min_genes=least, where="condition == 'control'", key_added="own")
    assert few.obs["own_order"].notna().tolist() == kept.tolist()
    assert few.obs.loc[~kept, ["own_cluster", "own_order", "own_phase"]].isna().all(axis=None)
    assert not few.obs.loc[~kept, "own_dividing"].any()
    alone = gpucycle.tl.sc1cc(few[kept], min_genes=0, second_stage=False, copy=True)
    assert alone.uns["sc1cc"]["qc"]["genes_passed"] == few.uns["own"]["qc"]["genes_passed"]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(MARKERS),
        "\ufeffrank;Gene\r\n" + "".join(f"{i};{name.title()} \r\n" for i, name in enumerate(MARKERS[::-1])),
    ],
    ids=["plain", "spreadsheet"],
)
def test_a_users_file_of_genes(few, tmp_path, text):
    (tmp_path / "genes.csv").write_text(text, encoding="utf-8", newline="")
    gpucycle.tl.sc1cc(few, genes=MARKERS, key_added="listed")
    gpucycle.tl.sc1cc(few, genes=tmp_path / "genes.csv")
    assert few.obs["sc1cc_order"].equals(few.obs["listed_order"])
    assert few.uns["sc1cc"]["qc"]["genes_found"] == len(MARKERS)


def test_another_species_needs_only_its_own_list(simulated):
    other = simulated.copy()
    other.var_names = [f"XSP{i:07d}" for i in range(other.n_vars)]
    with pytest.raises(GpucycleError, match=r"has 0 genes .* like 'XSP0000000'"):
        gpucycle.tl.sc1cc(other)
    with pytest.warns(GpucycleWarning, match="rest on GSS alone"):
        gpucycle.tl.sc1cc(other, genes=other.var_names[simulated.var_names.isin(MARKERS)], n_landmarks=300)
    clusters = other.uns["sc1cc"]["clusters"]
    assert clusters.filter(regex="score|cycling").isna().all(axis=None)
    truth = other.obs["theta_truth"].notna()
    assert gpucycle.stats.macro_accuracy(truth, other.obs["sc1cc_cluster"]) > 0.8


def test_too_few_cells_for_two_clusters(few):
    cycling = few[few.obs["theta_truth"].notna()][:23].copy()
    gpucycle.tl.sc1cc(cycling, min_genes=1)
    assert sorted(cycling.obs["sc1cc_order"]) == list(range(23))
    assert set(cycling.obs["sc1cc_cluster"]) == {"1"}
    assert cycling.obs["sc1cc_phase"].isna().all()
    plt.close(gpucycle.pl.sc1cc_scores(cycling, show=False).figure)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"linkage": "wards"}, "Did you mean 'ward'"),
        ({"n_pcs": 1}, "--n-pcs must be a whole number of at least 2"),
        ({"min_correlation": float("nan")}, "--min-correlation must be a number"),
        ({"n_landmarks": 10**6}, "--n-landmarks must be a whole number from 100"),
        ({"min_cells": 10**6}, "Lower --min-cells"),
        ({"genes": MARKERS[:4]}, "has 4 genes of the cell-cycle list"),
        ({"genes": "absent.csv"}, "absent.csv"),
        ({"batch_key": "donor"}, "takes no batch"),
        ({"layer": "X", "use_raw": True}, "not both"),
    ],
)
def test_bad_options(few, options, message):
    with pytest.raises(GpucycleError, match=message):
        gpucycle.tl.sc1cc(few, **options)
    assert "sc1cc" not in few.uns


def test_plots_draw_the_result(done):
    clusters = done.uns["sc1cc"]["clusters"]
    figure, (heatmap, scores, bars) = plt.subplots(3)
    assert gpucycle.pl.sc1cc_gss(done, ax=bars) is bars
    assert [bar.get_height() for bar in bars.patches] == clusters["gss"].tolist()
    gpucycle.pl.sc1cc_scores(done, ax=scores)
    np.testing.assert_array_equal(scores.images[0].get_array(), clusters.filter(like="score_").T)

    gpucycle.pl.sc1cc_heatmap(done, ["TOP2A", "MCM6"], groupby="tissue", max_cells=10**6, ax=heatmap)
    ordered = done[done.obs["sc1cc_order"].dropna().sort_values().index]
    assert [label.get_text() for label in heatmap.get_yticklabels()] == ["TOP2A", "MCM6"]
    drawn = heatmap.images[0].get_array()[0]
    np.testing.assert_array_equal(drawn > drawn.min(), ordered[:, "TOP2A"].X.toarray().ravel() > 0)
    figure.canvas.draw()
    plt.close(figure)


def test_plots_need_a_result(simulated):
    with pytest.raises(GpucycleError, match=r"Run gpucycle\.tl\.sc1cc"):
        gpucycle.pl.sc1cc_gss(simulated)
