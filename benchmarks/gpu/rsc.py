"""The peer, rapids-singlecell, at its nearest job: ``python -m benchmarks.gpu.rsc SETTING OUT STORE...``.

It normalises to a fixed total, takes logs, scores S and G2M, and counts each tissue's phases. The parts of
RAPIDS that it imports but does not use for this are stubbed where they are missing, which only saves it time.
"""

from __future__ import annotations

import sys
import time
import warnings
from importlib.machinery import ModuleSpec
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import Any
from unittest.mock import MagicMock

from gpucycle.genes import gene_list
from gpucycle.machine import usable_cores

SETTINGS = ("persist", "memory", "dask")
"""Read once in Dask blocks that stay on the device; read whole and then moved; or read in every pass."""
_UNUSED = ("cudf", "cuml", "cuvs", "docrep")


class _Stubs:
    def __init__(self, packages: list[str]) -> None:
        self._packages = packages

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] in self._packages else None

    def create_module(self, spec: ModuleSpec) -> Any:
        return MagicMock(__name__=spec.name, __path__=[], __spec__=spec, __version__="26.10.0")

    def exec_module(self, module: Any) -> None:
        pass


_MISSING = [package for package in _UNUSED if not find_spec(package)]


def is_installed() -> bool:
    return bool(find_spec("rapids_singlecell"))


def describe() -> dict[str, Any]:
    names = ((str(each.name).replace("_", "-"), each.version) for each in distributions())
    return {name: version for name, version in names if name.startswith("rapids-singlecell")} | {
        "stubbed": _MISSING
    }


def imported() -> Any:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    load_nvidia_dynamic_lib("cudart")  # its extensions look for this only in their own site-packages
    sys.meta_path.append(_Stubs(_MISSING))
    import rapids_singlecell

    return rapids_singlecell


def load(store: Any, lazily: bool) -> Any:
    """An open store's counts as float32, and its tissues."""
    import numpy as np
    from anndata import AnnData
    from anndata.experimental import read_elem_lazy
    from anndata.io import read_elem

    from benchmarks.peers import annotations, rows_per_block

    obs, var = annotations(store, "tissue")
    counts = (
        read_elem_lazy(store["X"], (rows_per_block(store), len(var))) if lazily else read_elem(store["X"])
    )
    return AnnData(counts if counts.dtype == np.float32 else counts.astype(np.float32), obs=obs, var=var)


def score(rsc: Any, adata: Any, persist: bool) -> Any:
    genes = gene_list("tirosh2016")
    s_genes, g2m_genes = (
        [gene for gene, phase in zip(genes["symbol"], genes["phase"], strict=True) if (phase == "S") == in_s]
        for in_s in (True, False)
    )
    rsc.pp.normalize_total(adata, target_sum=1e4)
    rsc.pp.log1p(adata)
    if persist:
        adata.X = adata.X.persist()
    rsc.tl.score_genes_cell_cycle(adata, s_genes=s_genes, g2m_genes=g2m_genes)
    return adata.obs.groupby(["tissue", "phase"], observed=True).size()


def main(setting: str, out: str, *paths: str) -> None:
    """Print the seconds that each store takes. After the first, CUDA has started and loaded its kernels."""
    warnings.simplefilter("ignore")
    rsc = imported()
    import dask

    from benchmarks.peers import open_store  # through zarrs, the fastest codec pipeline

    for path in paths:
        began = time.perf_counter()
        with dask.config.set(scheduler="threads", num_workers=usable_cores()):
            adata = load(open_store(path), lazily=setting != "memory")
            rsc.get.anndata_to_GPU(adata)
            score(rsc, adata, persist=setting == "persist").to_csv(out)
        print(round(time.perf_counter() - began, 3))
        del adata


if __name__ == "__main__":
    main(*sys.argv[1:])
