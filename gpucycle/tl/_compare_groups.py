from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from gpucycle.tools.compare import compare_inputs
from gpucycle.tools.positions import Earlier


def compare_groups(
    adata: Any,
    *,
    condition: str,
    replicate: str,
    baseline: Any = None,
    groupby: str | Sequence[str] | None = None,
    paired: bool = True,
    all_cells: bool = False,
    result: Earlier = None,
    key: str = "cc",
    **options: Any,
) -> pd.DataFrame:
    """Test whether conditions differ in proliferative index, or in how their cells spread over the cycle.

    Each replicate gives one value per condition, and t-tests compare those: paired where replicates span
    both conditions, and Welch's where they do not. The matrix is read once if the cells have no positions
    yet, and otherwise not at all. An AnnData is not changed.

    Parameters
    ----------
    adata
        An AnnData, a path or a URL, or a list of them. Also a result of :func:`gpucycle.annotate`, or its
        folder, if that run was given the columns needed as ``groupby`` or ``replicate``.
    condition
        The column of ``obs`` to compare by.
    replicate
        The column of donors or samples. Each condition needs two or more.
    baseline
        The condition that each of the others is compared with. By default, the first.
    groupby
        Columns of ``obs``, such as the cell type: each combination is tested on its own.
    paired
        Set it to false if conditions reuse names, such as ``rep1``, for different individuals.
    all_cells
        Compare the θ of resting cells too, although it is noise. ``preset="tricycle"`` always does.
    result, key, **options
        As for :func:`gene_dynamics`.

    Returns
    -------
    A row for each group, condition and ``measure``:

    - ``proliferative_index``
    - ``theta_spread``: the mean of ``1 - cos(θi - θj)`` over pairs of cycling cells, from 0 to 1
    - ``theta_distribution``: any change in the means of cos θ, sin θ, cos 2θ and sin 2θ, such as an arrest.
      Its ``difference`` is the distance between them.

    The columns are the ``test``, the numbers of replicates and their means in ``baseline`` and ``condition``,
    the ``difference`` with its 95% interval, ``p_value``, and ``p_adjusted`` (Benjamini–Hochberg, within a
    measure). A replicate with under 10 cells is left out, and a test without enough replicates is NaN.
    """
    design = {"condition": condition, "replicate": replicate, "baseline": baseline, "groupby": groupby}
    return pd.DataFrame(
        compare_inputs(adata, **design, paired=paired, all_cells=all_cells, result=result, key=key, **options)
    )
