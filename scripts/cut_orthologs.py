"""Cut the shipped ortholog tables from HCOP's pairs.

    python scripts/cut_orthologs.py orthologs.tsv.gz

The input is the table `orthologs_df` of the R package babelgene, written as tab-separated text.
`gpucycle/genes/data/README.md` describes the files that this writes.
"""

import argparse
import bz2
from pathlib import Path

import pandas as pd

from gpucycle.genes import canonical, gene_list, identifiers
from gpucycle.genes.orthologs import SAME, file_of
from gpucycle.genes.species import HUMAN, LOWER, SPECIES, Species

UNNAMED = r"$|LOC\d+|RGD\d+|C\w+H\w+orf\d+|si:|zgc:|wu:|im:|XB\d+"
"""Placeholders, which say nothing of what a gene is."""


def is_copy(pairs: pd.DataFrame) -> pd.Series:
    """Whether a symbol is the human one with the ending of a duplicated gene."""
    stem = pairs.symbol.str.upper().str.replace(r"\.\d+$", "", regex=True)
    return (stem == pairs.human) | (stem == pairs.human + "A") | (stem == pairs.human + "B")


def orthologs_of(pairs: pd.DataFrame, species: Species) -> pd.DataFrame:
    """The pairs that are orthologs. HCOP also lists paralogs that a few of its databases confuse."""
    symbol, gene = pairs.symbol.str.upper(), pairs.entrez.where(pairs.entrez != "", pairs.ensembl)
    same = (symbol == pairs.human) & bool(species.spelling)
    support = pairs.support_n.astype(int)
    best = pd.concat([support.groupby(key).transform("max") for key in (pairs.human, gene)], axis=1)
    kept = 2 * support > best.max(axis=1)
    if species.spelling:
        # Beside a gene of the human name, only its copies (ccnb1.2, srsf10b) and unnamed genes count.
        has_namesake = same.groupby(pairs.human).transform("any")
        kept &= ~has_namesake | is_copy(pairs) | pairs.symbol.str.match(UNNAMED)
        kept &= ~same.groupby(gene).transform("any")
    pairs = pairs.assign(support=support, symbol=pairs.symbol.mask(same, SAME))[kept | same]
    return pairs[["human", "symbol", "ensembl", "entrez", "support"]].sort_values(["human", "ensembl"])


def particular_symbols(tables: dict[Species, pd.DataFrame]) -> pd.DataFrame:
    """The symbols that tell a species from all the others."""
    own = pd.concat(
        [table[["human", "symbol"]].assign(species=species.name) for species, table in tables.items()]
    )
    own = own.drop_duplicates(["symbol", "species"]).drop_duplicates("symbol", keep=False)
    own = own[[identifiers.row_of(symbol) is None for symbol in own.symbol]]
    # A vertebrate's other named genes are likely to have namesakes that these tables do not list.
    spelling = own.species.map({species.name: species.spelling for species in tables})
    unnamed = own.symbol.str.match(r"LOC\d+$|si:|zgc:")
    own = own[(spelling == "") | unnamed | ((spelling == LOWER) & is_copy(own))]
    return own.groupby("species").symbol.agg(lambda symbols: "|".join(sorted(symbols))).reset_index()


def write(table: pd.DataFrame, path: Path) -> None:
    text = table.to_csv(sep="\t", index=False, lineterminator="\n")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(bz2.compress(text.encode()) if path.suffix == ".bz2" else text.encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path)
    pairs = pd.read_csv(parser.parse_args().table, sep="\t", dtype=str, keep_default_na=False)
    known = gene_list("identifiers")
    by_id = dict(zip(known["human_entrez"], known["human_symbol"], strict=True)) | {"": ""}
    pairs["human"] = pairs.human_entrez.map(by_id).fillna(pairs.human_symbol.map(canonical))
    pairs = pairs[pairs.human.isin(set(known["human_symbol"]) - {""})]
    tables = {
        species: orthologs_of(pairs[pairs.species.str.startswith(species.latin)], species)
        for species in SPECIES
        if species != HUMAN
    }
    for species, table in tables.items():
        write(table, file_of(species))
        print(f"{species.name}: {len(table):,} pairs for {table.human.nunique():,} human genes")
    write(particular_symbols(tables), identifiers.DATA / "particular_symbols.tsv")


if __name__ == "__main__":
    main()
