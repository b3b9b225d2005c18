import numpy as np
import pytest

from gpucycle import GpucycleWarning
from gpucycle.genes import Genes, canonical, match

WANTED = ["TOP2A", "CENPU", "PIMREG", "JPT1", "H1-5"]


@pytest.mark.parametrize(
    ("names", "species", "identifier"),
    [
        ("TOP2A CENPU PIMREG JPT1 H1-5", "human", "symbol"),
        ("TOP2A MLF1IP FAM64A HN1 HIST1H1B", "human", "symbol"),
        ("TOP2A CENPU PIMREG JPT1 H1.5", "human", "symbol"),
        ("Top2a Cenpu Pimreg Jpt1", "mouse", "symbol"),
        ("Top2a Mlf1ip Fam64a Hn1", "mouse", "symbol"),
        ("Top2a__chr11 Cenpu__chr8", "mouse", "symbol"),
        ("ENSG00000131747 ENSG00000151725", "human", "ensembl"),
        ("ENSG00000131747.15 ENSG00000151725.12", "human", "ensembl"),
        ("TOP2A_ENSG00000131747 ENSG00000151725|CENPU", "human", "ensembl"),
        ("ENSMUSG00000020914.17 ENSMUSG00000031629", "mouse", "ensembl"),
    ],
)
def test_names_of_every_kind(names, species, identifier):
    names = names.split()
    found = match(Genes({"index": ["other", *names]}), WANTED)
    assert found.columns.tolist() == [*range(1, len(names) + 1), *[-1] * (len(WANTED) - len(names))]
    assert found.species == (species if identifier == "ensembl" else f"{species}-like")
    assert (found.identifier, found.missing) == (identifier, WANTED[len(names) :])


def test_a_current_name_beats_a_former_one():
    assert match(Genes({"index": ["MLF1IP", "CENPU"]}), ["CENPU"]).columns.tolist() == [1]


def test_exact_matching_knows_no_aliases():
    found = match(Genes({"index": ["MLF1IP", "TOP2A"]}), ["Top2a", "Cenpu"], exact=True)
    assert found.columns.tolist() == [1, -1]


def test_the_first_of_two_columns_is_used():
    with pytest.warns(GpucycleWarning, match="TOP2A"):
        assert match(Genes({"index": ["A", "TOP2A", "TOP2A"]}), ["TOP2A"], exact=True).slot_of.tolist() == [
            -1,
            0,
            -1,
        ]


def test_the_main_id_settles_a_repeated_symbol():
    genes = Genes({"index": ["ENSG00000999999", "ENSG00000131747"], "symbol": ["TOP2A", "TOP2A"]})
    assert match(genes, ["TOP2A"]).columns.tolist() == [1]


def test_no_gene_is_weighted_twice():
    assert match(Genes({"index": ["CENPU"]}), ["CENPU", "MLF1IP"]).columns.tolist() == [0, -1]
    both = match(Genes({"index": ["CENPU", "MLF1IP"]}), ["CENPU"])
    assert both.columns.tolist() == [0]


def test_an_antibody_is_not_its_gene():
    genes = Genes({"index": ["MKI67", "MKI67"]}, counted=np.array([False, True]))
    assert match(genes, ["MKI67"]).columns.tolist() == [1]


def test_other_species_match_literally():
    found = match(Genes({"index": ["ENSDARG00000024488", "ENSDARG00000054155"]}), ["ENSDARG00000054155"])
    assert (found.columns.tolist(), found.species) == ([1], "zebrafish")


def test_canonical_names():
    assert [canonical(n) for n in ("Mlf1ip", "ENSMUSG00000020914", "nothing")] == [
        "CENPU",
        "TOP2A",
        "nothing",
    ]
