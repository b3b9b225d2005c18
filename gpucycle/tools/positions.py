"""The cells' positions for an analysis that builds on them: from a result, from ``obs``, or from a read."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpucycle.atlas import Atlas, open_atlas
from gpucycle.engine import Engine
from gpucycle.errors import GpucycleError, unknown, warn
from gpucycle.io.types import Labels
from gpucycle.model import PHASES, choose_method
from gpucycle.pipeline.placing import Placing
from gpucycle.results.result import Result, read_result

logger = logging.getLogger("gpucycle")

Cells = dict[str, Any]
"""The ``cc_`` columns of ``cells.parquet``."""
Earlier = Result | str | os.PathLike[str] | None

_INPUT = ("layer", "gene_column", "genome", "obs", "where", "species", "orthologs")
_METHOD = ("preset", "reference", "batch")
_MACHINE = ("device", "scheduler", "threads", "block_size")
_SCANPY_NAMES = {"batch_key": "batch", "gene_symbols": "gene_column"}


def layer_named(layer: str | None, use_raw: bool | None) -> str | None:
    """scanpy's two keywords as one."""
    if use_raw and layer is not None:
        raise GpucycleError("Give either layer or use_raw=True, not both.")
    return layer if layer is not None or use_raw is None else "raw" if use_raw else "X"


class Options(dict[str, Any]):
    """The keywords that analyses share with ``annotate``, also by scanpy's names. An absent one is None."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__({_SCANPY_NAMES.get(key, key): v for key, v in given.items() if v is not None})
        if (layer := layer_named(self["layer"], self.pop("use_raw", None))) is not None:
            self["layer"] = layer
        known = (*_INPUT, *_METHOD, *_MACHINE, "library_size")
        if strange := sorted(self.keys() - set(known)):
            raise unknown("option", strange[0], known)
        if self["preset"] not in (None, "default", "tricycle"):
            raise unknown("preset", self["preset"], ("default", "tricycle"))

    def __missing__(self, key: str) -> None:
        return None

    def open(self, inputs: Any) -> Atlas:
        counts = self["preset"] != "tricycle"
        return open_atlas(inputs, prefer_counts=counts, **{name: self[name] for name in _INPUT})

    def engine(self, atlas: Atlas) -> Engine:
        return Engine(atlas, **{name: self[name] for name in _MACHINE if name in self})

    def record(self) -> dict[str, Any]:
        """As JSON and AnnData can hold them."""
        return {k: v if isinstance(v, int) else str(getattr(v, "name", v)) for k, v in sorted(self.items())}


class Positions(NamedTuple):
    """Made before the counts are read, so that a mistake shows at once."""

    atlas: Atlas
    options: Options
    known: Cells | Placing

    @contextmanager
    def reading(self) -> Iterator[tuple[Engine, Cells]]:
        """An open engine and the cells. The counts are read only if the cells have no positions yet."""
        with self.options.engine(self.atlas) as engine:
            yield engine, self.known.run(engine).cells if isinstance(self.known, Placing) else self.known


def find_positions(inputs: Any, result: Earlier, key: str, options: Options) -> Positions:
    """Take ``result``; else ``obs``, unless a method is named; else get ready to place the cells."""
    if result is not None:
        result = result if isinstance(result, Result) else read_result(result)
        if named := [name for name in _METHOD if name in options]:
            raise GpucycleError(f"The result's positions are fixed. Leave out --{named[0]}, or the result.")
        _inherit(options, result.run["parameters"])
        atlas = options.open(inputs)
        _check_same_cells(atlas, result)
        return Positions(atlas, options, _selected(cells_of(result), atlas))

    reuse = not any(name in options for name in _METHOD)
    if reuse and f"{key}_theta" in getattr(inputs, "obs", ()):
        _inherit(options, inputs.uns.get(key, {}).get("params", {}))
    atlas = options.open(inputs)
    stored = [name for name in atlas.columns() if name.startswith(f"{key}_")]
    needed = {f"{key}_{name}" for name in ("theta", "cycling", "phase", "total_counts")}
    having = [needed <= source.obs.columns.keys() for source in atlas.sources]
    if reuse and needed <= set(stored) and any(having) == all(having):
        logger.info("Positions: from obs[%r]. Name a preset to place the cells afresh.", f"{key}_theta")
        cells = {"cc" + name.removeprefix(key): _stored(atlas, name) for name in stored}
        absent = np.isnan(cells["cc_total_counts"]) | (cells.get("cc_selected", 1) == 0)
        if n_absent := np.count_nonzero(absent if atlas.selected is None else absent & atlas.selected):
            warn(
                f"The run that wrote obs['{key}_theta'] left out {n_absent:,} of these cells, so they are "
                "left out here too. To place all cells afresh, add --preset default."
            )
        return Positions(atlas, options, _selected(cells, atlas))
    if key != "cc":
        raise GpucycleError(
            f"obs has no positions under key {key!r}, or a method is named too. Leave out key."
        )
    method = choose_method(options["preset"] or "default", options["reference"], None)
    return Positions(atlas, options, Placing(atlas, method, options["batch"], options["library_size"]))


def cells_of(result: Result) -> Cells:
    return {name: result.column(name) for name in result.table.column_names if name.startswith("cc_")}


def cycling(cells: Cells, *, all_cells: bool = False) -> NDArray[np.bool_]:
    """The cells whose θ means something. The published method takes every scored cell as cycling."""
    return np.isfinite(cells["cc_theta"]) & (all_cells | ~(cells["cc_cycling"] < 0.5))


def _inherit(options: Options, parameters: Mapping[str, Any]) -> None:
    """Take over what the earlier run was told about the input."""
    for name in ("layer", "gene_column", "genome", "library_size", "preset", "batch"):
        if parameters.get(name) is not None:
            options.setdefault(name, parameters[name])


def _check_same_cells(atlas: Atlas, result: Result) -> None:
    own, theirs = (names.cast(pa.large_string()) for names in (atlas.cell_names(), result.table["cell"]))
    if not own.equals(theirs):
        raise GpucycleError(
            f"The result's {len(theirs):,} cells are not the input's {len(own):,}, in the same order. Give "
            "the inputs that it was made from, or leave out --result."
        )


def _stored(atlas: Atlas, name: str) -> Any:
    kind = atlas.column(name).type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind):
        return atlas.numbers(name)
    if pa.types.is_boolean(kind):
        return np.nan_to_num(atlas.numbers(name), nan=-1).astype(np.int8)
    labels = atlas.labels(name)  # AnnData drops unused categories from a subset
    codes = [PHASES.index(label) if label in PHASES else -1 for label in labels.categories]
    return Labels(np.array([*codes, -1], np.int32)[labels.codes], PHASES)


def _selected(cells: Cells, atlas: Atlas) -> Cells:
    if atlas.selected is None:
        return cells
    return cells | {"cc_theta": np.where(atlas.selected, cells["cc_theta"], np.nan)}
