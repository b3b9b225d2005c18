from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from gpucycle.results.fields import fill
from gpucycle.tools.sc1cc import run_sc1cc

if TYPE_CHECKING:
    from anndata import AnnData

    from gpucycle.tools.sc1cc.genes import GeneList


def sc1cc(
    adata: AnnData,
    *,
    genes: GeneList = "go",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    min_genes: int = 500,
    min_cells: int = 10,
    min_correlation: float = 0.25,
    n_pcs: int | None = None,
    linkage: str = "average",
    max_clusters: int = 7,
    min_cluster_size: int = 25,
    gap_statistic: bool = False,
    gss_threshold: float = 0.05,
    marker_check: bool = True,
    second_stage: bool = True,
    second_genes: GeneList | None = None,
    n_landmarks: int = 2000,
    random_state: int = 0,
    key_added: str = "sc1cc",
    copy: bool = False,
    **options: Any,
) -> AnnData | None:
    """Cluster and order cells by their cell-cycle genes, and find the clusters that divide.

    This is SC1CC (Moussa and Măndoiu). The matrix is read once. It is not changed or copied, and a lazy or
    backed one is not loaded.

    Parameters
    ----------
    adata
        Counts or log-normalised values, in memory, backed, in Dask or on a GPU.
    genes
        ``"go"``, ``"cyclebase"``, a file of names, or a list of them.
    layer, use_raw
        The matrix. By default, whichever of ``X``, ``raw`` and the layers holds counts.
    gene_symbols
        The column of ``var`` with symbols or Ensembl ids. By default, worked out.
    min_genes
        Cells with fewer detected genes get nulls. Lower it for shallow data and targeted panels.
    min_cells
        Genes detected in fewer cells are left out.
    min_correlation
        PCA takes the genes that correlate with another above this: the paper's α.
    n_pcs
        The number of principal components. By default 5 to 10, by the drops in their variances.
    linkage
        ``"average"`` or ``"ward"``.
    max_clusters, min_cluster_size
        The tree is cut into as many clusters as these allow.
    gap_statistic
        Choose among those cuts by the gap statistic.
    gss_threshold
        A cluster with a higher gene-smoothness score is dividing: the paper's ε.
    marker_check
        Let proliferation markers overrule GSS where they are clear. GSS alone, the paper's rule, calls most
        small clusters dividing and most large ones resting.
    second_stage, second_genes
        Cluster and order the dividing cells again, by default with the same genes.
    n_landmarks
        Past this many cells, the method runs on this many, and the rest are placed along their order.
    random_state
        The seed for the landmarks and the start of t-SNE.
    key_added
        Replaces ``sc1cc`` in the name of every field.
    copy
        Return a changed copy, and leave ``adata`` alone.
    **options
        As for :func:`gpucycle.annotate`: ``where``, ``library_size``, ``genome``, ``obs``, ``device``,
        ``scheduler`` and ``threads``.

    Returns
    -------
    None, or the copy. These fields are set:

    - ``obs["sc1cc_cluster"]``: from ``"1"``, along the order
    - ``obs["sc1cc_order"]``: each cell's rank, from 0
    - ``obs["sc1cc_phase"]``: the cluster's phase, or ``G0`` if it is not dividing
    - ``obs["sc1cc_dividing"]``
    - ``uns["sc1cc"]``: ``params``, the ``clusters`` table, the whole order's ``gss``, the ``qc`` counts, and
      the ``genes`` of the last PCA
    """
    own = ("adata", "key_added", "copy", "options", "own")
    result = run_sc1cc(
        adata, **{name: v for name, v in locals().copy().items() if name not in own}, **options
    )

    clusters = pd.DataFrame(result.clusters).astype({"cluster": str}).set_index("cluster")
    clusters["phase"] = pd.Categorical(clusters["phase"].astype(object))
    cells = result.table.to_pandas()
    obs = {
        "cluster": pd.Categorical.from_codes(
            cells["sc1cc_cluster"].fillna(0).astype(int) - 1, clusters.index.tolist()
        ),
        "order": pd.array(cells["sc1cc_order"], "Int64"),
        "phase": cells["sc1cc_phase"].array,
        "dividing": pd.array(cells["sc1cc_dividing"], "boolean"),
    }
    run = result.run
    record = {
        "params": {name: value for name, value in run["parameters"].items() if value is not None},
        "clusters": clusters,
        "gss": run["gss"] or float("nan"),
        "qc": run["qc"],
        "genes": run["stages"][-1]["genes_correlated"],
    }
    adata = adata.copy() if copy else adata
    fill(adata, {f"{key_added}_{name}": values for name, values in obs.items()}, {}, {key_added: record})
    return adata if copy else None
