"""Choose among the genomes of a mixed reference."""

from __future__ import annotations

from gpucycle.errors import GpucycleError, listing, unknown


def choose_genome(genomes: list[str], genome: str | None, described: str) -> str:
    """The genome that the user named, or the only one."""
    if genome is None:
        if len(genomes) > 1:
            raise GpucycleError(
                f"{described} holds genes of the genomes {listing(genomes)}. Choose one with --genome."
            )
        return genomes[0]
    for name in genomes:
        if name.lower() == genome.lower().rstrip("_"):
            return name
    raise unknown("genome", genome, genomes)
