import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import gpucycle
from gpucycle import GpucycleError, tl
from gpucycle.cli import app
from gpucycle.errors import GpucycleWarning
from gpucycle.genes import gene_list


def theta(adata, **options):
    return gpucycle.annotate(adata, **options).cells["cc_theta"].to_numpy()


def assert_same_meaning(first, second, least=0.8, within=0.12):
    """Angles agree with no turning at all."""
    mean = np.nanmean(np.exp(1j * (first - second)))
    assert abs(mean) > least
    assert abs(np.angle(mean)) < within * np.pi


@pytest.fixture(scope="module")
def line(real):
    return real("tian2019_celseq2_3cl")


@pytest.mark.filterwarnings("ignore:With signs alone")
@pytest.mark.parametrize("rotate", [None, True])
def test_loadings_equal_rs(real, expected, rotate):
    ours = tl.learn_reference(real("friedman2018_ipsc_day2"), preset="tricycle", rotate=rotate)
    theirs = expected("learned_friedman2018_ipsc_day2").set_index("gene")
    assert sorted(ours.genes) == sorted(theirs.index)
    loadings = ours.weights @ np.transpose(ours.record["turn"]) if rotate else ours.weights
    theirs = theirs.loc[ours.genes].to_numpy()
    np.testing.assert_allclose(loadings * np.sign((loadings * theirs).sum(axis=0)), theirs, atol=1e-7)


def test_a_learned_file_keeps_the_meaning_of_theta_in_another_species(shared, real, tmp_path):
    path = tmp_path / "ipsc.json"
    data = shared / "data" / "friedman2018_ipsc_day2.h5ad"
    done = CliRunner().invoke(app, ["learn", str(data), "-o", str(path), "--batch", "sample"])
    assert done.exit_code == 0, done.output
    assert json.loads(path.read_text())["version"] == 1
    mouse = real("zheng2022_neurosphere")
    for preset in ("default", "tricycle"):
        found, builtin = (
            tl.gene_dynamics(mouse, genes=["Mcm6", "Top2a"], preset=preset, reference=own).genes.peak
            for own in (path, "builtin")
        )
        np.testing.assert_allclose(found / np.pi, builtin / np.pi, atol=0.12)


def test_only_cycling_cells_teach(mixed):
    reference = tl.learn_reference(mixed, max_cells=200)
    assert (reference.record["cells"], reference.record["n_cells"]) == ("cycling", 200)
    line = mixed[mixed.obs["origin"] == "cycling"].copy()
    assert_same_meaning(theta(line, reference=reference), theta(line))


def test_a_list_too_long_to_keep_is_read_again_to_the_same_end(mixed, monkeypatch):
    once = tl.learn_reference(mixed, max_cells=200, block_size=200_000)
    monkeypatch.setattr("gpucycle.tools.learn.MOST_KEPT_GENES", 0)
    twice = tl.learn_reference(mixed, max_cells=200)
    assert list(once.genes) == list(twice.genes)
    np.testing.assert_array_equal(once.weights, twice.weights)


@pytest.mark.filterwarnings("ignore:tricycle's own check")
def test_the_cycle_is_found_behind_cell_types(real, published):
    lines = real("tian2019_celseq2_5cl")
    by_batch, searched = tl.learn_reference(lines, batch="cell_type"), tl.learn_reference(lines)
    assert (len(by_batch.record["turn"]), len(searched.record["turn"])) == (2, 10)
    for reference in (by_batch, searched):
        learned = theta(lines, reference=reference, preset="tricycle")
        assert_same_meaning(learned, theta(lines, **published), least=0.9)
        assert_same_meaning(theta(lines, reference=reference), theta(lines))


def test_genes_that_do_not_cycle_are_refused(line):
    genes = line.var_names[np.argsort(-line.X.sum(axis=0).A1)[:15]]
    with pytest.raises(GpucycleError, match="do not follow the cycle"):
        tl.learn_reference(line, genes=genes)


def test_an_ortholog_table_serves_another_species(foreign, line, tmp_path):
    adata, human = foreign
    table = pd.DataFrame({"Human gene name": human.values(), "%id": 71.5, "Gene stable ID": human.keys()})
    table.to_csv(tmp_path / "mart_export.txt", sep="\t", index=False)
    with pytest.raises(GpucycleError, match="--orthologs or --genes"):
        tl.learn_reference(adata)
    tl.learn_reference(adata, orthologs=tmp_path / "mart_export.txt", batch="cell_type").save(
        tmp_path / "x.json"
    )
    ours = gpucycle.annotate(adata, reference=tmp_path / "x.json")
    assert_same_meaning(ours.cells["cc_theta"].to_numpy(), theta(line), least=0.7)
    assert ours.groups["cycling_fraction"][0] > 0.85


@pytest.mark.filterwarnings(
    "ignore:Too few known markers", "ignore:The input lacks the genes", "ignore:tricycle.s own"
)
@pytest.mark.parametrize("with_phases", [True, False])
def test_a_gene_list_serves_another_species(foreign, line, published, tmp_path, with_phases):
    adata, human = foreign
    tirosh = pd.DataFrame(gene_list("tirosh2016")).set_index("symbol")["phase"].replace("G2M", "G2/M")
    table = pd.Series(human, name="symbol").rename_axis("gene").reset_index()
    table = table[table.symbol.isin(gene_list("go")["symbol"])].assign(phase=lambda t: t.symbol.map(tirosh))
    table[["phase", "gene"] if with_phases else ["gene"]].to_csv(tmp_path / "genes.csv", index=False)
    with pytest.warns(GpucycleWarning, match="all cells are used" if with_phases else "No marker genes"):
        reference = tl.learn_reference(adata, genes=tmp_path / "genes.csv", batch="cell_type")
    for preset in ("tricycle", "default"):
        ours = theta(adata, reference=reference, preset=preset)
        assert_same_meaning(ours, theta(line, **published), least=0.8 if with_phases else 0.7)


@pytest.mark.filterwarnings("ignore:Observation names are not unique", "ignore:Too few known markers")
def test_bad_input_is_refused(real, simulated, foreign):
    with pytest.raises(GpucycleError, match="50 cycling cells"):
        tl.learn_reference(real("pbmc8k"))
    with pytest.raises(GpucycleError, match="two columns"):
        tl.learn_reference(simulated, orthologs=["TOP2A"])
    with pytest.raises(GpucycleError, match="No row"):
        tl.learn_reference(simulated, orthologs={"XSP1": "TOP2A"})
    with pytest.raises(GpucycleError, match="two phases"):
        tl.learn_reference(simulated, genes=dict.fromkeys(gene_list("tirosh2016")["symbol"], "S"))
    alike = foreign[0][[0] * 60].copy()
    with pytest.raises(GpucycleError, match="vary"):
        tl.learn_reference(alike, genes=alike.var_names[:500], all_cells=True)
