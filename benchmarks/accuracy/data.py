"""The public sets, and thinned and mixed ones made from their cells."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import anndata
import numpy as np
from anndata import AnnData
from scipy.sparse import csr_matrix

from gpucycle.genes import Genes, gene_list, match


def read(folder: Path, name: str) -> AnnData:
    return anndata.read_h5ad(folder / "data" / f"{name}.h5ad")


def library_size(adata: AnnData) -> str | None:
    return "library_size" if "library_size" in adata.obs else None


def totals(adata: AnnData) -> Any:
    key = library_size(adata)
    return adata.obs[key].to_numpy(float) if key else np.asarray(adata.X.sum(axis=1), float).ravel()


def thin(adata: AnnData, depth: Any, rng: np.random.Generator) -> AnnData:
    """Keep each molecule with the chance that leaves its cell about ``depth``. Shallower cells stay whole."""
    kept = np.minimum(depth / np.maximum(totals(adata), 1), 1)
    counts = csr_matrix(adata.X, copy=True)
    draws = rng.binomial(np.rint(counts.data).astype(np.int64), np.repeat(kept, np.diff(counts.indptr)))
    counts.data = draws.astype(np.float32)
    counts.eliminate_zeros()
    obs = adata.obs.copy()
    if key := library_size(adata):
        obs[key] = obs[key] * kept
    return AnnData(counts, obs=obs, var=adata.var)


def share_genes(parts: Sequence[AnnData]) -> list[AnnData]:
    """Give sets of either species one table of genes.

    The cell-cycle genes that all of them have take their human symbols. Every other gene gets a column of its
    own under a blank name, so that totals are kept.
    """
    symbols = sorted(set(gene_list("identifiers")["human_symbol"]) - {""})
    found = np.array([match(Genes({"name": list(part.var_names)}), symbols).columns for part in parts])
    shared = (found >= 0).all(axis=0)
    n_other = max(part.n_vars for part in parts) - shared.sum()
    names = [*np.array(symbols)[shared], *(f"other{i}" for i in range(n_other))]
    joined = []
    for part, columns in zip(parts, found[:, shared], strict=True):
        place = np.argsort(np.append(columns, np.setdiff1d(np.arange(part.n_vars), columns)))
        counts = csr_matrix(part.X)
        counts = csr_matrix((counts.data, place[counts.indices], counts.indptr), (part.n_obs, len(names)))
        joined.append(AnnData(counts.astype(np.float32)))
        joined[-1].var_names = names
    return joined


def resample(adata: AnnData, n: int, rng: np.random.Generator) -> AnnData:
    """``n`` of the cells, with repeats only once all are used."""
    cells = np.resize(rng.permutation(adata.n_obs), n)
    return AnnData(adata.X[cells], var=adata.var)


def stack(parts: dict[str, AnnData], key: str) -> AnnData:
    return anndata.concat(parts, label=key, index_unique="-")


def plant(cycling: AnnData, resting: AnnData, share: float, n: int, depth: float, rng: Any) -> AnnData:
    """``n`` cells thinned to ``depth``, with ``obs["kind"]`` "cycling" for ``share`` of them."""
    k = round(share * n)
    mixed = stack({"cycling": resample(cycling, k, rng), "resting": resample(resting, n - k, rng)}, "kind")
    return thin(mixed, depth, rng)
