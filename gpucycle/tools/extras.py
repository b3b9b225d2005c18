"""Optional columns of ``cells.parquet`` that come from the same read: ``--stages`` and ``--scores``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpucycle.engine import Engine, Tap
from gpucycle.io.types import Labels
from gpucycle.pipeline.placing import Placed, Placing


class Extra(NamedTuple):
    tap: Tap
    columns: Callable[[Any, Placed], dict[str, Any]]
    """Makes the columns from what the tap gave."""


def stages_extra(engine: Engine, placing: Placing, published: bool) -> Extra:
    from gpucycle.tools.stages import call_stages, stage_genes

    genes = stage_genes(engine.atlas, published=published)

    def columns(tapped: Any, placed: Placed) -> dict[str, Any]:
        batches, cells = placed.batches, placed.cells
        as_they_stand = published & (np.array(batches.kinds) == "logged")[batches.codes]
        sizes = np.where(np.isnan(cells["cc_theta"]), 0, np.where(as_they_stand, 1, cells["cc_total_counts"]))
        cycling = None if published else cells["cc_cycling"] >= 0.5
        return {"cc_stage": call_stages(tapped, genes, sizes, Labels(batches.codes, batches.names), cycling)}

    return Extra(Tap(genes.columns), columns)


def scores_extra(engine: Engine, placing: Placing, published: bool) -> Extra:
    from gpucycle.tools.scores import score_columns, scores_tap

    tap = scores_tap(engine, sizes=placing.library)
    return Extra(tap, lambda tapped, placed: score_columns(tapped, ~np.isnan(placed.cells["cc_theta"])))
