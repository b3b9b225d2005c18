"""Which columns of ``var`` name the genes, and which features are gene expression."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from gpucycle.errors import GpucycleError, listing, unknown, warn
from gpucycle.genes import Genes
from gpucycle.genes.orthologs import read_orthologs
from gpucycle.genes.species import find_species
from gpucycle.io.arrow import is_text, to_strings
from gpucycle.io.frames import Frame
from gpucycle.io.genomes import choose_genome

_TYPE_COLUMNS = ("feature_types", "feature_type", "type")
_EXPRESSION = {"gene expression", "gex"}

_CONTROL = (
    r"ERCC[-_.]\d{5}"  # spike-ins
    r"|NegControl|(?:Unassigned|Deprecated)Codeword|BLANK[-_.]\d|Intergenic[-_.]Region|antisense_"  # Xenium
    r"|Blank[-_.]?\d"  # MERSCOPE
    r"|NegPrb|NegProbe|Negative ?\d|SystemControl|FalseCode"  # CosMx and GeoMx
)
_TAG_FIRST = r"(?:ADT|adt|HTO|hto|CITE|prot)_|(?:ADT|HTO|CITE)[-.]|(?:HTO|CMO)\d|[Hh]ashtag|[Aa]nti[-_.]"
_NOT_GENES = (
    re.compile(rf"\n((?:{_CONTROL}|{_TAG_FIRST}).*)"),
    re.compile(r"\n((?:chr|GL\d|KI\d)[\w.]*[-:_.]\d+[-_.]\d+)(?=\n)"),  # peaks
    re.compile(r"\n((?:\d\d?|[XY])[-_]\d{3,}[-_]\d{3,})(?=\n)"),  # peaks on Ensembl's chromosomes
)
_TOLD_BY_END = {
    ":": r"[\w.]+:\d+-\d+",  # peaks on chromosomes of any name
    "TotalSeq": r".*TotalSeq.*",
    "pAbO": r".*pAbO",
    "ADT\n": r".+[-_.]ADT",
    "PROT\n": r".+[-_.]PROT",
    "prot\n": r".+[-_.]prot",
}
"""Patterns that are slow to search for, each under a text that its names contain."""

_ASSEMBLIES = (
    "GRC[a-z]|hg|mm|rn|mRatBN|Rnor_?|Mmul_?|rheMac|macFas|panTro|Sscrofa|susScr|bosTau|[Cc]anFam|galGal"
    "|danRer|dm|BDGP|WBcel|ce"
)
_VERSION = r"(?:-20\d\d-[A-Z])?[_-]+"
_PREFIX = re.compile(rf"((?:{_ASSEMBLIES})\d[A-Za-z\d.]*|[Hh]uman|[Mm]ouse){_VERSION}")
"""What Cell Ranger puts before names in a mixed reference. Seurat turns its underscores into dashes."""
_MINOR = 0.01
"""A genome with a smaller share of the features is a virus or a transgene, not a second species."""


def read_genes(
    var: Frame,
    described: str,
    gene_column: str | None,
    genome: str | None,
    *,
    species: str | None = None,
    orthologs: object = None,
) -> Genes:
    """The names of the features. Those that are not counted get no name, so that nothing matches them.

    ``species`` names a built-in species, and ``orthologs`` is a file, data frame or mapping that pairs the
    genes with human or mouse ones.
    """
    index_name = "index" if var.index_name == "_index" or var.index_name in var.columns else var.index_name
    text = {index_name: to_strings(var.index())}
    for key, read in var.columns.items():
        if key == gene_column or var.may_be_text(key):
            column = read()
            if key == gene_column or is_text(column.type):
                text[key if key != index_name or key == gene_column else f"{key} (column)"] = to_strings(
                    column
                )

    if gene_column is None:  # Names are mostly distinct, unlike biotypes and chromosomes.
        names = {key: values for key, values in text.items() if key == index_name or _mostly_distinct(values)}
    elif gene_column in (*text, "index", "_index", "var_names"):
        names = {gene_column: text.get(gene_column, text[index_name])}
    else:
        raise unknown("gene column", gene_column, [index_name, *var.columns])

    counted, foreign = _expression(text, names), None
    genomes = _genomes(text)
    sizes = (
        Counter(name for name, kept in zip(genomes, counted.tolist(), strict=True) if name and kept)
        if genomes
        else {}
    )
    if genomes and sizes:
        major = [name for name, size in sizes.items() if size >= _MINOR * sum(sizes.values())]
        chosen = choose_genome(list(sizes) if genome else major or list(sizes), genome, described)
        if len(major) > 1 or chosen not in major:
            foreign = counted & [name != chosen and name in major for name in genomes]
            counted &= [name == chosen for name in genomes]
        names = {key: _without_prefix(values, chosen) for key, values in names.items()}
    elif genome is not None:
        warn(f"{described} names no genomes, so --genome {genome} has no effect on it.")

    if var.length and not counted.any():
        raise GpucycleError(
            f"{described} holds no gene expression: its features, such as "
            f"{listing(text[index_name][:3])}, are peaks, antibodies or controls. Give the RNA counts, "
            "or name the column of var that holds the genes with --gene-column."
        )
    if not counted.all():
        kept = counted.tolist()
        names = {key: [v if k else "" for v, k in zip(own, kept, strict=True)] for key, own in names.items()}
    genes = Genes(
        names,
        None if counted.all() else counted,
        foreign,
        None if species is None else find_species(species),
        None if orthologs is None else read_orthologs(orthologs),
    )
    if genes.orthologs is not None and genes.index.pairs is not None and not genes.index.pairs.human:
        raise GpucycleError(
            f"No row of --orthologs pairs a gene of {described} with a known human or mouse gene. The table "
            f"has names like {listing(column[-1] for column in genes.orthologs.own)}, and the input like "
            f"{listing(name for own in names.values() for name in own[:1])}."
        )
    return genes


def _expression(text: dict[str, list[str]], names: dict[str, list[str]]) -> NDArray[np.bool_]:
    """The features that are genes: by their stated type, and by their names, as a join loses the types."""
    first, *others = names.values()
    counted = np.ones(len(first), bool)
    for key in _TYPE_COLUMNS:  # CELLxGENE's feature_type holds biotypes, and never says "Gene Expression".
        if expression := {kind for kind in set(text.get(key, ())) if kind.lower() in _EXPRESSION}:
            counted &= [kind in expression or not kind for kind in text[key]]
    if "feature_biotype" in text:
        counted &= [kind != "spike-in" for kind in text["feature_biotype"]]

    # Other columns may give a gene's coordinates or describe it, so only controls are looked for in them.
    joined = "\n".join(["", *first, ""])
    slow = [re.compile(rf"\n({pattern})(?=\n)") for hint, pattern in _TOLD_BY_END.items() if hint in joined]
    found = [(first, {name for pattern in (*_NOT_GENES, *slow) for name in pattern.findall(joined)})]
    found += [(own, set(re.findall(rf"\n((?:{_CONTROL}).*)", "\n".join(["", *own])))) for own in others]
    for own, excluded in found:
        if excluded:
            counted &= [name not in excluded for name in own]
    return counted


def _genomes(text: dict[str, list[str]]) -> list[str] | None:
    """Each feature's genome, from a column or from prefixes."""
    if any(text.get("genome", ())):
        return text["genome"]
    for names in text.values():
        probe = names[:: max(1, len(names) // 64)]
        if 4 * sum(bool(_PREFIX.match(name)) for name in probe) > len(probe):
            return [found[1] if (found := _PREFIX.match(name)) else "" for name in names]
    return None


def _without_prefix(names: list[str], genome: str) -> list[str]:
    prefix = re.compile(re.escape(genome) + _VERSION)
    return [prefix.sub("", name, 1) if name.startswith(genome) else name for name in names]


def _mostly_distinct(values: list[str]) -> bool:
    distinct = len(set(values) - {""})
    return distinct > 1 and 4 * distinct >= len(values) - values.count("")
