"""What a user can choose in SC1CC, with the paper's defaults."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral, Real

from gpucycle.errors import GpucycleError, unknown

FEWEST_CELLS = 10
MOST_LANDMARKS = 10_000
"""Memory grows with the square of the landmarks, and time with their cube."""


@dataclass(frozen=True)
class Settings:
    """The parameters of the method. :func:`gpucycle.tl.sc1cc` describes each."""

    min_genes: int = 500
    min_cells: int = 10
    min_correlation: float = 0.25
    n_pcs: int | None = None
    linkage: str = "average"
    max_clusters: int = 7
    min_cluster_size: int = 25
    gap_statistic: bool = False
    gss_threshold: float = 0.05
    marker_check: bool = True
    second_stage: bool = True
    n_landmarks: int = 2000
    random_state: int = 0

    def __post_init__(self) -> None:
        if self.linkage not in ("average", "ward"):
            raise unknown("linkage", str(self.linkage), ("average", "ward"))
        for name, kind, least, most in (
            ("min_genes", Integral, 0, None),
            ("min_cells", Integral, 0, None),
            ("min_correlation", Real, -1, 1),
            ("n_pcs", Integral, 2, None),
            ("max_clusters", Integral, 1, None),
            ("min_cluster_size", Integral, 3, None),
            ("gss_threshold", Real, 0, 1),
            ("n_landmarks", Integral, 100, MOST_LANDMARKS),
            ("random_state", Integral, 0, None),
        ):
            value = getattr(self, name)
            if value is None and name == "n_pcs":
                continue
            if not (isinstance(value, kind) and least <= float(value) <= (most or float("inf"))):
                what = "a whole number" if kind is Integral else "a number"
                bounds = f"from {least} to {most:,}" if most else f"of at least {least}"
                raise GpucycleError(f"--{name.replace('_', '-')} must be {what} {bounds}, not {value!r}.")
