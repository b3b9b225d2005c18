"""A result as fields of an AnnData, in memory or on disk."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpucycle.errors import GpucycleError

if TYPE_CHECKING:
    from anndata import AnnData

    from gpucycle.atlas import Atlas
    from gpucycle.results.result import Result


_QUALIFIERS = {"theta_sd": np.nan, "marker_counts": np.nan, "marker_expected": np.nan, "selected": True}


class Fields(NamedTuple):
    obs: dict[str, Any]
    obsm: dict[str, Any]
    uns: dict[str, Any]


def fields_of(
    result: Result, existing: Collection[str] = (), key: str = "cc", cells: slice = slice(None)
) -> Fields:
    """The fields for some of the result's cells, with ``key`` in place of ``cc``.

    Of the ``existing`` columns of ``obs``, those that qualified an earlier run's θ and calls are reset.
    """
    import pandas as pd

    obs: dict[str, Any] = {}
    for name in result.table.column_names:
        if name.startswith("cc_"):
            column = result.column(name)
            if not isinstance(column, np.ndarray):
                values = pd.Categorical.from_codes(column.codes[cells], column.categories)
            elif column.dtype == np.int8:
                values = pd.arrays.BooleanArray(column[cells] > 0, column[cells] < 0)
            else:
                values = column[cells].copy()
            obs[key + name.removeprefix("cc")] = values
    for name, neutral in _QUALIFIERS.items():
        if f"{key}_{name}" in existing:
            obs.setdefault(f"{key}_{name}", np.full(len(obs[f"{key}_x"]), neutral))
    groups = result.groups.copy()
    for name in groups.columns[: groups.columns.get_loc("n_cells")]:
        groups[name] = pd.Categorical(groups[name].astype(object))
    groups.index = groups.index.astype(str)
    parameters = result.run["parameters"] | {
        "groupby": [",".join(k) for k in result.run["parameters"]["groupby"]]
    }
    first = result.run["inputs"][0]
    record = {
        "params": {name: value for name, value in parameters.items() if value not in (None, [])},
        "groups": groups.rename(columns=lambda name: name.replace("/", "_")),
        "version": result.run["versions"]["gpucycle"],
        "reference": result.run["reference"],
        **{name: first[name] for name in ("matrix", "values", "species", "genes_found", "weight_found")},
    }
    return Fields(obs, {f"X_{key}": np.column_stack([obs[f"{key}_x"], obs[f"{key}_y"]])}, {key: record})


def fill(adata: AnnData, obs: dict[str, Any], obsm: dict[str, Any], uns: dict[str, Any]) -> None:
    """Set fields of an AnnData in memory."""
    for name, values in obs.items():
        adata.obs[name] = values if hasattr(adata.obs, "insert") else (adata.obs.index_dim, values)
    adata.obsm.update(obsm)
    adata.uns.update(uns)


def prepare_inplace(inputs: Any, atlas: Atlas) -> Callable[[Result], None]:
    """Check that every input can be written, and return the function that writes them."""
    from gpucycle.io.write.inplace import check_writable, write_inplace

    given = list(inputs.values()) if isinstance(inputs, Mapping) else inputs
    given = given if isinstance(given, list | tuple) else [given]
    if len(given) != len(atlas.sources):
        raise GpucycleError("--inplace cannot write to a collection of data sets. Leave it out and use OUT.")
    writers: list[Callable[..., None]] = []
    for item in given:
        if isinstance(item, str | os.PathLike):
            check_writable(os.fspath(item))
            writers.append(partial(write_inplace, os.fspath(item)))
        else:
            writers.append(partial(fill, item))

    def write(result: Result) -> None:
        for writer, source in zip(writers, atlas.sources, strict=True):
            own = slice(source.start, source.start + source.matrix.shape[0])
            writer(*fields_of(result, source.obs.columns, cells=own))

    return write
