"""Which samples there are, and which condition is the baseline. Only the cells' labels are read."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpucycle.atlas import CellTable, Condition
from gpucycle.atlas.stacked import strides
from gpucycle.errors import GpucycleError, listing, unknown, warn
from gpucycle.pipeline.crossing import Codes, cross_codes
from gpucycle.pipeline.grouping import parse_groupby

logger = logging.getLogger("gpucycle")

MOST_SAMPLES = 2_000_000
_CONTROL = r"controls?|ctrl|dmso|vehicle|non ?targeting|untreated|unperturbed"
_ALSO_ALONE = r"ctl|veh|ntc?|mock|scrambled?|wt|wild ?type|baseline|placebo|sham|neg(ative)?"
_ONLY_CONTROL = re.compile(rf"(({_CONTROL}|{_ALSO_ALONE}) ?)+")
_HAS_CONTROL = re.compile(rf"(?!.*(\bpos(itive)?\b|\+)).*\b({_CONTROL})\b.*")


class Design(NamedTuple):
    """What the user asked for. :func:`gpucycle.tl.compare_groups` describes each."""

    condition: str
    replicate: str | None = None
    baseline: object = None
    groupby: str | Sequence[str] | None = None
    paired: bool = True
    all_cells: bool = False


class Samples:
    """A *sample* is the selected cells of one group, condition and replicate. They are sorted by those.

    Attributes
    ----------
    group, condition, replicate
        Each sample's codes. Without replicates, all have replicate 0.
    groups
        For each key of ``groupby``, every group's label.
    conditions, baseline
        The labels of the conditions, and the baseline's place among them.
    """

    def __init__(self, labels: CellTable, selected: Condition | None, design: Design) -> None:
        keys = list(
            dict.fromkeys(key for keys in parse_groupby(design.groupby, labels.columns()) for key in keys)
        )
        self._keys = [*keys, design.condition, *filter(None, [design.replicate])]
        if len(set(self._keys)) < len(self._keys):
            raise GpucycleError("--condition, --replicate and --groupby must name different columns.")
        self._labels, self._selected, self._n_group_keys = labels, selected, len(keys)
        names: list[list[str | None]] = [[*labels.categories(key), None] for key in self._keys]
        self._shape = [len(own) for own in names]
        self._numbers = self._find()

        codes = np.unravel_index(self._numbers, self._shape)
        self.group, groups = cross_codes(codes[: len(keys)], len(self._numbers))
        self.groups = {key: [names[k][code] for code in groups[:, k]] for k, key in enumerate(keys)}
        self.condition = codes[len(keys)]
        self.replicate = codes[-1] if design.replicate else np.zeros_like(self.condition)
        self.conditions = labels.categories(design.condition)
        present = [self.conditions[code] for code in np.unique(self.condition)]
        self.baseline = self.conditions.index(choose_baseline(present, design.baseline))

    def __len__(self) -> int:
        return len(self._numbers)

    def of(self, cells: slice) -> Codes:
        """Each cell's sample, or -1."""
        numbers, used, _ = self._number(cells)
        return np.where(used, np.searchsorted(self._numbers, numbers), -1).astype(np.int32)

    def in_baseline(self, cells: slice) -> NDArray[np.bool_]:
        return self._labels.codes(self._keys[self._n_group_keys], cells) == self.baseline

    def _number(self, cells: slice) -> tuple[NDArray[np.intp], NDArray[np.bool_], int]:
        """A number for each cell's labels, whether it is in a sample, and how many selected cells are not."""
        codes = [self._labels.codes(key, cells) for key in self._keys]
        labelled = np.min(codes[self._n_group_keys :], axis=0) >= 0
        selected = self._selected(cells) if self._selected else np.True_
        numbers = np.ravel_multi_index(codes, self._shape, mode="wrap")  # A missing label comes last.
        return np.asarray(numbers), labelled & selected, int(np.count_nonzero(~labelled & selected))

    def _find(self) -> NDArray[np.intp]:
        too_many = GpucycleError(
            f"The columns {listing(self._keys)} part the cells into more than {MOST_SAMPLES:,} samples. Name "
            "columns of labels, not of measurements or cell names."
        )
        if math.prod(self._shape) > np.iinfo(np.intp).max:
            raise too_many
        found, n_unlabelled = np.zeros(0, np.intp), 0
        for cells in strides(self._labels.n_cells):
            numbers, used, n = self._number(cells)
            found = np.sort(np.append(found, numbers[used]))
            found, n_unlabelled = found[np.diff(found, prepend=-1) > 0], n_unlabelled + n
            if len(found) > MOST_SAMPLES:
                raise too_many
        if n_unlabelled:
            lacking = " or no ".join(self._keys[self._n_group_keys :])
            warn(f"{n_unlabelled:,} cells have no {lacking}, and are left out of the comparison.")
        return found


def choose_baseline(present: Sequence[str], given: object) -> str:
    """The label that was given; else the one that plainly names a control; else the first."""
    if len(present) < 2:
        raise GpucycleError(
            f"A comparison needs cells of two conditions, but they are of {len(present)}. Name another "
            "column with --condition."
        )
    if given is not None:
        for label in (str(given), str(given).removesuffix(".0")):  # A dose of 0.0 has the label "0".
            if label in present:
                return label
        raise unknown("condition", str(given), present)
    words = [re.sub(r"[^a-z\d+]+", " ", label.lower()).strip() for label in present]
    for pattern in (_ONLY_CONTROL, _HAS_CONTROL):
        found = [label for label, own in zip(present, words, strict=True) if pattern.fullmatch(own)]
        if len(found) > 1:
            raise GpucycleError(
                f"Several conditions look like controls: {listing(found, 6)}. Choose one with --baseline, or "
                "name a column in which they share a label."
            )
        if found:
            logger.info("Baseline: %r, which names a control. --baseline chooses another.", found[0])
            return found[0]
    warn(
        f"No condition plainly names a control, so the first, {present[0]!r}, is the baseline. Choose it or "
        "another with --baseline."
    )
    return present[0]
