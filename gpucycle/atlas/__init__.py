"""What a matrix means: counts or logs, its genes, and the annotations of its cells."""

from gpucycle.atlas.atlas import Atlas, Source, open_atlas

__all__ = ["Atlas", "Source", "open_atlas"]
