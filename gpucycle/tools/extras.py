"""Optional columns of ``cells.parquet`` that come from the same read: ``--stages`` and ``--scores``."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpucycle.engine import Engine, Panel, Tap
from gpucycle.io.types import Labels
from gpucycle.pipeline.counts import Opened
from gpucycle.pipeline.run import Extra
from gpucycle.results.columns import Column
from gpucycle.results.schema import PUBLISHED


def stages_extra(engine: Engine, opened: Opened) -> Extra:
    from gpucycle.tools.stages import call_stages, stage_genes

    published, sources = opened.reading.method.name == PUBLISHED, opened.atlas.sources
    genes = stage_genes(opened.atlas, published=published)

    def columns(panel: Panel, cells: dict[str, Any], batches: Labels) -> dict[str, Column]:
        logged = np.repeat(
            [own.values.kind == "logged" for own in sources], [own.matrix.shape[0] for own in sources]
        )
        scored = ~np.isnan(cells["cc_theta"])
        sizes = np.where(scored, np.where(published & logged, 1, cells["cc_total_counts"]), 0)
        batches = Labels(np.where(scored, batches.codes, np.int32(-1)), batches.categories)
        return {
            "cc_stage": call_stages(
                panel, genes, sizes, batches, None if published else cells["cc_phase"].codes > 0
            )
        }

    return Extra(Tap(genes.columns), columns)


def scores_extra(engine: Engine, opened: Opened) -> Extra:
    from gpucycle.tools.scores import score_columns, scores_tap

    sizes = opened.atlas.numbers(opened.library) if opened.library else None
    tap = scores_tap(engine, sizes, exact=opened.reading.method.name == PUBLISHED)
    return Extra(tap, lambda tapped, cells, _: score_columns(tapped, ~np.isnan(cells["cc_theta"])))
