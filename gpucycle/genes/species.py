"""The species whose genes are known, and what their names look like."""

from __future__ import annotations

from typing import NamedTuple

from gpucycle.errors import unknown


class Species(NamedTuple):
    """A species, and the habits of those who name its genes."""

    name: str
    latin: str = ""
    spelling: str = ""
    """How it spells the symbols that vertebrates share: ``TOP2A``, ``Top2a`` or ``top2a``. Empty for an
    invertebrate or a yeast, where a symbol that looks human may be another gene altogether."""
    ids: str = ""
    """A pattern for its stable gene ids."""
    marks: str = ""
    """A pattern for symbols that only it has, such as those of its MHC genes or of its unnamed genes."""


UPPER, TITLE, LOWER = "TOP2A", "Top2a", "top2a"

HUMAN = Species("human", "Homo sapiens", UPPER, r"ENSG\d{11}", r"HLA-[ABCEFG]\b|LINC\d{5}|RP11-\d")
MOUSE = Species("mouse", "Mus musculus", TITLE, r"ENSMUSG\d{11}", r"Gm\d+\b|X?\d{7}\w\d\dRik|H2[-.][ADEKQT]")
FLY = Species("fly", "Drosophila melanogaster", "", r"FBgn\d{7}", r"CG\d{4,5}\b")

SPECIES = (
    HUMAN,
    MOUSE,
    Species("rat", "Rattus norvegicus", TITLE, r"ENSRNOG\d{11}", r"RT1[-.]|RGD\d{7}|AABR\d{8}"),
    Species("macaque", "Macaca mulatta", UPPER, r"ENSMMUG\d{11}", r"MAMU[-.]"),
    Species("chimpanzee", "Pan troglodytes", UPPER, r"ENSPTRG\d{11}", r"PATR[-.]"),
    Species("pig", "Sus scrofa", UPPER, r"ENSSSCG\d{11}", r"SLA[-.](?:D|\d)"),
    Species("cow", "Bos taurus", UPPER, r"ENSBTAG\d{11}", r"BOLA[-.][DN]"),
    Species("horse", "Equus caballus", UPPER, r"ENSECAG\d{11}", r"EQMH|EQMCE"),
    Species("dog", "Canis lupus familiaris", UPPER, r"ENSCAFG\d{11}", r"DLA[-.]?(?:D[MOQR]|\d\d)"),
    Species("cat", "Felis catus", UPPER, r"ENSFC[AT]G\d{11}", r"FLA[-.]"),
    Species("opossum", "Monodelphis domestica", UPPER, r"ENSMODG\d{11}"),
    Species("platypus", "Ornithorhynchus anatinus", UPPER, r"ENSOANG\d{11}"),
    Species("chicken", "Gallus gallus", UPPER, r"ENSGALG\d{11}", r"BLB[12]\b|BF[12]\b|AvBD\d|CHIR-"),
    Species("anole", "Anolis carolinensis", LOWER, r"ENSACAG\d{11}"),
    Species("frog", "Xenopus tropicalis", LOWER, r"ENSXETG\d{11}", r"Xetrov|Xelaev|XB\d{6}|\w+\.[LS]\b"),
    Species("zebrafish", "Danio rerio", LOWER, r"ENSDARG\d{11}", r"si[:.](?:ch|dkey)|zgc[:.]\d"),
    FLY,
    Species("worm", "Caenorhabditis elegans", "", r"WBGene\d{8}"),
    Species("budding yeast", "Saccharomyces cerevisiae", "", r"Y[A-P][LR]\d{3}[CW](?:-[A-Z]\b)?"),
    Species("fission yeast", "Schizosaccharomyces pombe", "", r"SP[ABC][CP]\w+\.\d\dc?"),
)

LOOKALIKES = {
    UPPER: Species("human-like", spelling=UPPER),
    TITLE: Species("mouse-like", spelling=TITLE),
    LOWER: Species("zebrafish-like", spelling=LOWER),
}
"""What can be said of symbols that many vertebrates share, when no name tells which of them it is."""
OTHER = Species("other")


def find_species(name: str) -> Species:
    """The species with this common name, Latin name or genus, in any case."""
    wanted = " ".join(name.lower().replace("_", " ").split())
    for species in SPECIES:
        if wanted in (species.name, species.latin.lower(), species.latin.lower().split()[0]):
            return species
    error = unknown("built-in species", name, [species.name for species in SPECIES])
    error.args = (f"{error} For any other, give a table of its orthologs with --orthologs.",)
    raise error
