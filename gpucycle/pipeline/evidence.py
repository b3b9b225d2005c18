"""What the steps after the read start from, whether it came from counts or from earlier results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpucycle.backends.tables import PerCell, Rules
from gpucycle.engine import Workers
from gpucycle.engine.scan import Span
from gpucycle.model.moments import Floats
from gpucycle.pipeline.crossing import Codes
from gpucycle.pipeline.units import Local

T = TypeVar("T")


class Method(NamedTuple):
    """How cells are placed."""

    name: str
    """The value of ``method`` in ``run.json``."""
    reference: str
    rules: Rules
    anchored: bool
    """Whether the reference says where the origin usually lies. If not, each batch is centred on its mean."""
    checksum: str | None = None
    """A hash of the reference's numbers. Evidence from different references must not be joined, and their
    names alone would not tell them apart."""


class Loaded(NamedTuple):
    """A block's evidence, as a task gets it on the device or worker that holds the block."""

    evidence: PerCell
    totals: Floats
    """Each cell's total counts, on the host."""


class OnEvidence(Protocol):
    def __call__(self, block: int, local: Local, function: Callable[..., T], *arguments: object) -> T:
        """Run ``function(backend, loaded, *arguments)`` where a block's evidence is."""


class Gathered(NamedTuple):
    """The evidence of all blocks, which is reached through ``call``, and what is known of each unit."""

    workers: Workers
    method: Method
    spans: Sequence[Span]
    call: OnEvidence
    n_scored: NDArray[np.int64]
    """Each unit's number of scored cells."""
    weight: Floats
    """The share of the reference's information that each unit measured."""
    caution: Codes
    """Each unit's reason for blank figures, as its place in ``CAUTIONS``, or -1."""
    record: dict[str, Any]
    """Entries for ``run.json``."""
    probe: NDArray[np.float32] | None = None
    """The counts of a few well-known genes in an even sample of the cells, for the report."""
    tapped: Sequence[Any] = ()
    """What each further tap of the read gave."""
