"""What a matrix means: counts or logs, its genes, and the annotations of its cells."""

from gpucycle.atlas.atlas import Atlas, Source, open_atlas
from gpucycle.atlas.cells import CellTable, Condition

__all__ = ["Atlas", "CellTable", "Condition", "Source", "open_atlas"]
