"""Calibrate each batch from the sums of its cells, or take its calibration from an earlier result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpucycle.atlas import CellTable, Condition
from gpucycle.backends.tables import N_ERRORS, SIDE, BatchSum, Rules, Survey, Verdict
from gpucycle.errors import GpucycleError, listing, warn
from gpucycle.model.calibration import Calibration, by_mean, by_ring
from gpucycle.model.cautions import CAUTIONS
from gpucycle.pipeline.crossing import Codes
from gpucycle.pipeline.evidence import Gathered, Loaded, Method
from gpucycle.pipeline.options import PathLike
from gpucycle.pipeline.units import PROTOCOL, Batches, Units
from gpucycle.results.reading import read_run
from gpucycle.results.result import Result
from gpucycle.results.schema import DEFAULT

if TYPE_CHECKING:
    from gpucycle.backends.protocol import Backend

_BATCHES_PER_TASK = 16


def verdicts(gathered: Gathered) -> NDArray[np.uint8]:
    """The :class:`Verdict` of each unit: how much can be said of its cells."""
    plain = Verdict.CYCLING if gathered.method.name == DEFAULT else Verdict.PHASE
    return np.array([*(caution.verdict for caution in CAUTIONS), plain], np.uint8)[gathered.caution]


def calibrate(
    gathered: Gathered, units: Units, batches: Batches, control: Condition | None
) -> list[Calibration]:
    """Survey the evidence of every block, and fit each batch's calibration.

    With ``control``, only the cells that it selects are surveyed. A batch without any takes the calibration
    of all controls together.
    """
    method, verdict, n_batches = gathered.method, verdicts(gathered), len(batches.labels)
    sums = np.zeros((n_batches + 1, len(BatchSum)), np.int64)
    places = np.zeros((n_batches + 1, N_ERRORS, SIDE, SIDE), np.int32)

    def survey(block: int) -> tuple[NDArray[np.integer], Survey] | None:
        span = gathered.spans[block]
        local, used = units.of(span), control(span.cells) if control else None
        if not len(local.numbers):
            return None
        numbers, batch = np.unique(batches.of_unit[local.numbers], return_inverse=True)
        tables = batch.astype(np.int32), verdict[local.numbers], method.rules
        return numbers, gathered.call(block, local, _survey, used, *tables)

    for numbers, own in filter(None, gathered.workers.stream(survey, range(len(gathered.spans)))):
        sums[numbers] += own.sums
        places[numbers] += own.places
    # A batch in which no cell can get a phase is never surveyed, and needs no controls.
    needs = np.bincount(batches.of_unit, gathered.n_scored * (verdict != Verdict.ANGLE)) > 0
    surveyed = sums[:-1, [BatchSum.N_JUDGED, BatchSum.N_CLEAR]].any(axis=1)
    has_controls = surveyed | ~needs | (control is None)
    if not (has_controls.all() or surveyed.any()):
        raise GpucycleError(
            "--control selects none of the cells that --where keeps and that can be given a phase. "
            "Choose other controls."
        )
    sums[-1], places[-1] = sums.sum(axis=0), places.sum(axis=0)

    def fit(first: int) -> list[Calibration]:
        some = slice(first, min(first + _BATCHES_PER_TASK, n_fitted))
        own = Survey(sums[some], places[some])
        if method.anchored:
            return by_ring(own, method.rules.stretch)
        return by_mean(own, "mean of the cycling cells" if method.name == DEFAULT else "mean of the batch")

    n_fitted = n_batches + (not has_controls.all())
    fitted = [
        own for some in gathered.workers.stream(fit, range(0, n_fitted, _BATCHES_PER_TASK)) for own in some
    ]
    if lacking := [name for name, has in zip(batches.names, has_controls, strict=True) if not has]:
        warn(
            f"The batches {listing(lacking)} have no control cells, and are calibrated on those of the rest."
        )
    pooled = fitted[-1]._replace(origin_from="other batches")
    return [own if has else pooled for own, has in zip(fitted, has_controls, strict=False)]


def _survey(
    backend: Backend,
    loaded: Loaded,
    used: NDArray[np.bool_] | None,
    batch: Codes,
    verdict: NDArray[np.uint8],
    rules: Rules,
) -> Survey:
    return backend.survey(loaded.evidence, used, batch, verdict, rules)


class Earlier:
    """The calibrations of an earlier result, for ``--calibration``.

    If that result has one batch, its calibration serves all cells. Otherwise batches are matched by label.
    """

    def __init__(self, result: Result | PathLike, method: Method, cells: CellTable) -> None:
        run = result.run if isinstance(result, Result) else read_run(result)
        self._name = "The earlier result" if isinstance(result, Result) else str(result)
        if run["method"] != DEFAULT:
            raise GpucycleError(
                f"{self._name} has no calibration to reuse: it is from --preset tricycle, or from gpucycle "
                "0.2.0 or earlier. Annotate its inputs again."
            )
        if run["reference_checksum"] != method.checksum:
            raise GpucycleError(
                f"{self._name} has another reference ({run['reference']!r}, in gpucycle "
                f"{run['versions']['gpucycle']}). Give the same --reference, or annotate its inputs again."
            )
        try:
            self._batches: list[dict[str, Any]] = [
                {"labels": dict(own["labels"]), "calibration": Calibration.of(own)} for own in run["batches"]
            ]
            labels = self._batches[0]["labels"] if len(self._batches) > 1 else {}
        except (LookupError, TypeError, ValueError) as error:
            raise GpucycleError(f"{self._name} has a damaged run.json: its batches lack {error}.") from None
        self._differing = list(labels)
        self.keys = [key for key in labels if key != PROTOCOL]
        if missing := [key for key in self.keys if key not in cells.columns()]:
            raise GpucycleError(
                f"{self._name} has a calibration for each {listing(missing)}, but these cells have no such "
                "column. Add it with --obs."
            )

    def for_units(self, units: Units, protocols: list[str]) -> tuple[Batches, list[Calibration]]:
        def named(labels: dict[str, Any]) -> tuple[str | None, ...]:
            return tuple(labels[key] for key in self._differing)

        known = {named(own["labels"]): number for number, own in enumerate(self._batches)}
        wanted = [named(own | {PROTOCOL: kind}) for own, kind in zip(units.labels, protocols, strict=True)]
        if new := [" / ".join(map(str, own)) for own in dict.fromkeys(wanted) if own not in known]:
            raise GpucycleError(
                f"{self._name} has no calibration for the batches {listing(new)}. Leave those cells out with "
                "--where, or run without --calibration."
            )
        used, batch = np.unique([known[own] for own in wanted], return_inverse=True)
        batches = Batches(batch.astype(np.int32), [self._batches[number]["labels"] for number in used])
        return batches, [self._batches[k]["calibration"]._replace(origin_from="earlier result") for k in used]
