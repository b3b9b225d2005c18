"""What a method of placing cells is given, and what it returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpucycle.backends import Backend, load_backend

if TYPE_CHECKING:
    from gpucycle.engine import Engine, Panel, Rows
    from gpucycle.results.columns import Column

PHASES = ["G0", "G1", "S", "G2M"]
CUTS = np.array([0.5, 1.0, 1.625]) * np.pi
"""Where S, G2M and G1 begin. The paper ends M at 1.75π in its rule of thumb, and at 1.5π in its index."""
WINDOW = (0.25 * np.pi, 1.5 * np.pi)
"""The paper calls a cell proliferating if θ lies between these."""


@dataclass(frozen=True)
class Batches:
    """Cells normalised together: the user's batches, split where inputs differ in genes or values."""

    codes: NDArray[np.int32]
    """Each cell's batch, or -1 if it is not selected or has no counts. A batch may have no cells."""
    names: list[str]
    present: NDArray[np.bool_]
    """Batches by slots: whether the batch's input has the gene."""
    kinds: list[str]
    """Each batch's ``Values.kind``."""


@dataclass(frozen=True)
class Placement:
    """``columns`` are the ``cc_`` columns of ``cells.parquet``; ``record`` goes into ``run.json``."""

    columns: dict[str, Column]
    record: dict[str, Any] = field(default_factory=dict)


class Method(Protocol):
    reference_name: str
    genes: list[str]
    """The panel, by slot."""
    ids: list[str] | None
    exact: bool
    """Whether names are matched as R does."""
    least_weight: float
    """With a smaller ``weight_found`` an input is refused."""

    def weight_found(self, present: NDArray[np.bool_]) -> float:
        """The share of the reference's information that these slots hold."""

    def place(
        self, engine: Engine, panel: Panel, batches: Batches, library: NDArray[np.float64]
    ) -> Placement:
        """``library`` is each cell's total: the panel's, or the user's ``--library-size``."""


def batch_sums(codes: NDArray[np.int32], n_batches: int, *values: NDArray[Any] | None) -> NDArray[np.float64]:
    """Batches by ``values``: their sums, or for None the number of cells."""
    shifted = np.add(codes, 1, dtype=np.intp)
    return np.stack([np.bincount(shifted, v, n_batches + 1)[1:] for v in values], axis=1, dtype=float)


def project(
    panel: Panel, scale: NDArray[Any], frame: NDArray[np.int32], **tables: Any
) -> NDArray[np.float64]:
    """Run the back end's ``project`` on every block."""
    places = np.empty((2, len(scale)))
    panel.fill([[places[:, span]] for span in panel.spans], partial(_project, **tables), scale, frame)
    return places


def summarise(engine: Engine, *per_cell: NDArray[Any], **tables: Any) -> tuple[Any, Any]:
    """Run the back end's ``summarise`` on all cells."""
    placed, phase = np.empty((4, len(per_cell[0])), np.float32), np.empty(len(per_cell[0]), np.int8)
    engine.fill((placed, phase), partial(load_backend(engine.local_device).summarise, **tables), *per_cell)
    return placed, phase


def _project(backend: Backend, rows: Rows, scale: Any, frame: Any, weights: Any, frames: Any) -> Any:
    return [backend.project(rows, np.asarray(scale, float), weights, frame, frames)]
