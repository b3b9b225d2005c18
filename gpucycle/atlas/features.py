"""Which columns of ``var`` name the genes, and which features are gene expression."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np

from gpucycle.errors import unknown, warn
from gpucycle.genes import Genes
from gpucycle.io.arrow import is_text, to_strings
from gpucycle.io.frames import Frame
from gpucycle.io.genomes import choose_genome

_TYPE_COLUMNS = ("feature_types", "feature_type", "type")
_EXPRESSION = {"gene expression", "gex"}
_SPIKE_IN = re.compile(r"ERCC[-_.]\d{5}")
_PREFIX = re.compile(
    r"(GRC[a-z]\d+|hg\d+|mm\d+|mRatBN[\d.]+|Rnor[\d.]*|[Hh]uman|[Mm]ouse)(?:-20\d\d-[A-Z])?[_-]+"
)
"""What Cell Ranger puts before names in a mixed reference. Seurat turns its underscores into dashes."""
_MINOR = 0.01
"""A genome with a smaller share of the features is a virus or a transgene, not a second species."""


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
    prefix = re.compile(rf"{re.escape(genome)}(?:-20\d\d-[A-Z])?[_-]+")
    return [prefix.sub("", name, 1) if name.startswith(genome) else name for name in names]


def read_genes(var: Frame, described: str, gene_column: str | None, genome: str | None) -> Genes:
    """The names of the features. Those that are not counted get no name, so that nothing matches them."""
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

    counted = np.ones(var.length, bool)
    for key in _TYPE_COLUMNS:  # CELLxGENE's feature_type holds biotypes, and never says "Gene Expression".
        if expression := {kind for kind in set(text.get(key, ())) if kind.lower() in _EXPRESSION}:
            counted &= [kind in expression or not kind for kind in text[key]]
    if "feature_biotype" in text:
        counted &= [kind != "spike-in" for kind in text["feature_biotype"]]
    for values in names.values():
        if "ERCC" in (joined := "\n".join(values)) and _SPIKE_IN.search(joined):
            counted &= [not _SPIKE_IN.match(name) for name in values]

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
            counted &= [name == chosen for name in genomes]
        names = {key: _without_prefix(values, chosen) for key, values in names.items()}
    elif genome is not None:
        warn(f"{described} names no genomes, so --genome {genome} has no effect on it.")

    if counted.all():
        return Genes(names)
    kept = counted.tolist()
    return Genes(
        {key: [v if k else "" for v, k in zip(values, kept, strict=True)] for key, values in names.items()},
        counted,
    )


def _mostly_distinct(values: list[str]) -> bool:
    distinct = len(set(values) - {""})
    return distinct > 1 and 4 * distinct >= len(values) - values.count("")
