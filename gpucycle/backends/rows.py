"""The panel's data structure, and what a scan is asked to put in it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpucycle.errors import GpucycleError
from gpucycle.io.damage import bad_index, bad_value

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from gpucycle.io.types import Values


@dataclass(frozen=True)
class Rows:
    """The counts of chosen genes in some cells, as CSR. The arrays are all NumPy's or all CuPy's.

    Values are float32 on a linear scale, with repeated entries summed and no zeros. A gene's column
    is its *slot*: its place in the list of chosen genes. Slots need not be sorted within a row.
    """

    start: int
    """The first cell's number in the atlas."""
    indptr: Any
    slots: Any
    values: Any
    totals: Any
    """Each cell's sum over all genes, chosen or not, as float64."""
    n_slots: int

    def __len__(self) -> int:
        return len(self.totals)

    @property
    def arrays(self) -> dict[str, Any]:
        return {"indptr": self.indptr, "slots": self.slots, "values": self.values, "totals": self.totals}

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    def take(self, rows: NDArray[np.integer], xp: Any = np) -> Rows:
        """Copy some rows. ``xp`` is the module that owns the arrays."""
        rows = xp.asarray(rows)
        first = self.indptr[rows]
        lengths = self.indptr[rows + 1] - first
        indptr = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(lengths)])
        entries = xp.arange(int(indptr[-1])) + xp.repeat(first - indptr[:-1], lengths)
        slots, values = self.slots[entries], self.values[entries]
        return replace(self, indptr=indptr, slots=slots, values=values, totals=self.totals[rows])

    def to_scipy(self) -> csr_array:
        """A copy as cells by slots."""
        from scipy.sparse import csr_array

        arrays = self.values.copy(), self.slots.astype(np.int32), self.indptr.copy()
        return csr_array(arrays, shape=(len(self), self.n_slots))

    @staticmethod
    def concatenate(parts: Sequence[Rows], xp: Any = np) -> Rows:
        """Stack rows. ``xp`` is the module that owns the arrays."""
        offsets = np.cumsum([0] + [len(part.slots) for part in parts]).tolist()
        ends = [part.indptr[1:] + offset for part, offset in zip(parts, offsets, strict=False)]
        return replace(
            parts[0],
            indptr=xp.concatenate([xp.zeros(1, np.int64), *ends]),
            slots=xp.concatenate([part.slots for part in parts]),
            values=xp.concatenate([part.values for part in parts]),
            totals=xp.concatenate([part.totals for part in parts]),
        )


@dataclass(frozen=True)
class Selection:
    """The genes to keep from one matrix."""

    slot_of: NDArray[np.int32]
    """For each column of the matrix its slot, or -1."""
    n_slots: int

    @classmethod
    def of(cls, columns: NDArray[np.integer], n_genes: int) -> Selection:
        """From each slot's column, or -1 for a gene that the matrix lacks."""
        slots = np.flatnonzero(columns >= 0)
        slot_of = np.full(n_genes, -1, np.int32)
        slot_of[columns[slots]] = slots
        if np.count_nonzero(slot_of >= 0) != len(slots):
            raise ValueError("a column can fill only one slot")
        return cls(slot_of, len(columns))

    @property
    def slot_type(self) -> type[np.unsignedinteger]:
        return np.uint16 if self.n_slots <= 2**16 else np.uint32


BAD_INDEX, BAD_VALUE = 1, 2
"""The faults that a scan kernel reports."""


@dataclass(frozen=True)
class ScanPlan:
    """What every block of one matrix is scanned for."""

    where: str
    """The matrix and its input, for messages."""
    name: str
    first_cell: int
    """The number in the atlas of the matrix's first row."""
    values: Values
    counted: NDArray[np.bool_] | None
    selections: Sequence[Selection]

    @property
    def n_genes(self) -> int:
        return len(self.selections[0].slot_of)

    @property
    def stored_as_counted(self) -> bool:
        """Whether values can be summed as they are stored."""
        return self.counted is None and not self.values.log_scale

    def error(self, fault: int, row: int) -> GpucycleError:
        """Explain a kernel's fault in a row of the matrix."""
        if fault == BAD_INDEX:
            return bad_index(self.name, self.where, self.n_genes, row)
        return bad_value(self.name, self.where, row)
