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
    """As in ``run.json``."""
    reference: str
    rules: Rules
    anchored: bool
    """Whether the reference says where the origin usually lies. If not, each batch is centred on its mean."""
    checksum: str | None = None
    """Of the reference's numbers. Two references may have one name, but their evidence does not mix."""


class Loaded(NamedTuple):
    """A block's evidence, where its task runs."""

    evidence: PerCell
    totals: Floats
    """On the host."""


class OnEvidence(Protocol):
    def __call__(self, block: int, local: Local, function: Callable[..., T], *arguments: object) -> T:
        """Run ``function(backend, loaded, *arguments)`` where a block's evidence is."""


class Gathered(NamedTuple):
    workers: Workers
    method: Method
    spans: Sequence[Span]
    call: OnEvidence
    n_scored: NDArray[np.int64]
    """For each unit, as are the next two."""
    weight: Floats
    """The share of the reference's information that it measured."""
    caution: Codes
    """Its place in ``CAUTIONS``, or -1."""
    record: dict[str, Any]
    """For ``run.json``."""
    probe: NDArray[np.float32] | None = None
    """The counts of a few well-known genes in an even sample of the cells, for the report."""
    tapped: Sequence[Any] = ()
    """What each further tap of the read gave."""
