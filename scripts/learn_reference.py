"""Learn the built-in reference from public data.

    python scripts/learn_reference.py DATA_FOLDER

It starts from the S and G2M lists of Tirosh et al. 2016, and uses nothing of tricycle's but the angle at
which its paper puts TOP2A. ``docs/method.md`` describes the steps.
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpucycle
from gpucycle.atlas import open_atlas
from gpucycle.engine import Engine
from gpucycle.genes import gene_list, match
from gpucycle.model import mixture, sample
from gpucycle.model.axes import fit_axes
from gpucycle.model.default import LEAST_DEPTH
from gpucycle.model.evidence import to_molecules
from gpucycle.model.moments import SCALE
from gpucycle.model.profile import BUILTIN, Profile

# What each set teaches. "cycling" and "resting" are the genes' levels in its cells of that kind, and need
# whole totals; "waves" needs many cycling cells. "mixed" sets have both kinds. No phase label is used.
SETS = {
    "tian2019_celseq2_3cl": {"cycling", "waves"},
    "tian2019_celseq2_5cl": {"cycling", "waves"},
    "zheng2017_jurkat_293t": {"cycling", "waves"},
    "schwabe2020_hela": {"cycling", "waves"},
    "friedman2018_ipsc_day2": {"cycling", "waves"},
    "mahata2014_th2": {"cycling", "waves"},
    "leng2015_fucci": {"cycling", "waves"},
    "buettner2015": {"waves"},
    "hsiao2020": {"waves"},
    "zheng2022_neurosphere": {"waves"},
    "grun2016_intestine": {"cycling", "waves", "mixed"},
    "bastidas2019_pancreas": {"cycling", "resting", "waves", "mixed"},
    "gao2021_tnbc": {"cycling", "resting", "waves", "mixed"},
    "hochgerner2018_dentate": {"cycling", "resting", "mixed"},
    "zilionis2019": {"resting", "mixed"},
    "pbmc8k": {"resting"},
    "baron2016_mouse": {"resting"},
    "census_retina": {"resting"},
}
TOP2A_PEAK = 1.17 * np.pi
N_PERIODIC, HIGHEST_LEVEL = 280, 8e-4
"""The most informative genes are kept, except those that would add a count to nearly every cell's row."""
MARKER_RATIO, MARKER_AMPLITUDE, MARKER_SETS = 6.0, 0.2, 5
"""A marker is this much higher in cycling cells, swings this far with the cycle, and is in this many sets."""
N_FOLDS, N_ROUNDS = 5, 4

_TABLE = gene_list("identifiers")
_ROWS = [
    row
    for row, pair in enumerate(zip(_TABLE["human_symbol"], _TABLE["mouse_symbol"], strict=True))
    if any(pair)
]
GENES = [_TABLE["human_symbol"][row] or _TABLE["mouse_symbol"][row] for row in _ROWS]
HISTONE = np.array([_TABLE["replication_histone"][row] == "1" for row in _ROWS])


@dataclass(frozen=True)
class DataSet:
    roles: set[str]
    molecules: NDArray[np.float64]
    """Cells by candidate genes."""
    depth: NDArray[np.float32]
    present: NDArray[np.bool_]


def read(folder: Path) -> dict[str, DataSet]:
    sets = {}
    for name, roles in SETS.items():
        atlas = open_atlas(folder / f"{name}.h5ad")
        columns = match(atlas.sources[0].genes, GENES).columns
        with Engine(atlas, device="cpu") as engine:
            panel = engine.scan([columns])
            library = atlas.numbers("library_size") if "library_size" in atlas.columns() else panel.totals
            scale, depth = to_molecules(panel.totals, panel.detected, library)
            cells = np.flatnonzero(depth >= 3 * LEAST_DEPTH)
            molecules = panel.take(cells).to_scipy().toarray() * scale[cells, None].astype(float)
        sets[name] = DataSet(roles, molecules, depth[cells], columns >= 0)
    return sets


def learn(sets: Mapping[str, DataSet]) -> Profile:
    """Levels from the pure sets call the cells of the mixed ones; then all of them give levels and waves."""
    profile = _with_levels(_seed(), {name: s for name, s in sets.items() if "mixed" not in s.roles}, {})
    calls = {name: _call(profile, s) for name, s in sets.items() if "mixed" in s.roles}
    profile = _with_levels(profile, sets, calls)
    samples = [_sample(profile, s, calls.get(name)) for name, s in sets.items() if "waves" in s.roles]
    periodic = np.flatnonzero(profile.waves.any(axis=1))
    for _ in range(N_ROUNDS):
        profile, periodic = _with_waves(profile, samples, periodic)
    profile = _with_levels(profile, sets, calls)
    kept = np.union1d(periodic, np.flatnonzero(profile.marker))
    profile = profile.take(np.array(sorted(kept, key=GENES.__getitem__)))
    record = {
        role: sorted(name for name, s in sets.items() if role in s.roles)
        for role in ("cycling", "resting", "waves")
    }
    return replace(
        profile,
        **{name: _rounded(getattr(profile, name)) for name in ("cycling", "resting", "waves")},
        record={"script": "scripts/learn_reference.py", "learned_from": record},
    )


def _seed() -> Profile:
    lists = gene_list("tirosh2016")
    peak = {
        gene: 0.6 if phase == "S" else 1.2
        for gene, phase in zip(lists["symbol"], lists["phase"], strict=True)
    }
    wave = np.array([0.6 * np.exp(1j * np.pi * peak[gene]) if gene in peak else 0 for gene in GENES])
    none = np.zeros(len(GENES))
    return Profile(GENES, none, none, np.column_stack([wave.real, wave.imag]), none > 0, HISTONE)


def _with_levels(profile: Profile, sets: Mapping[str, DataSet], calls: Mapping[str, Any]) -> Profile:
    """Pool the sets: one high set counts for little in the cycling level, and for much in the resting."""

    def levels(kind: str) -> np.ma.MaskedArray:
        """Sets by genes."""
        rows = []
        for name, s in sets.items():
            if kind in s.roles:
                chance = calls.get(name, np.full(len(s.depth), kind == "cycling"))
                cells = chance > 0.9 if kind == "cycling" else chance < 0.1
                level = (s.molecules[cells].sum(axis=0) + 0.5) / s.depth[cells].sum()
                rows.append(np.ma.array(level, mask=~s.present))
        return np.ma.stack(rows)

    in_cycling, at_rest = levels("cycling"), levels("resting")
    cycling = (np.sqrt(in_cycling).mean(axis=0) ** 2).filled(0)
    resting = np.sqrt((at_rest**2).mean(axis=0)).filled(1e-7)
    marker = (
        (cycling > MARKER_RATIO * resting)
        & ((in_cycling > 2 * resting).mean(axis=0).filled(0) >= 0.75)  # not the gene of a few cell lines
        & (cycling < HIGHEST_LEVEL / 2)
        & (np.hypot(*profile.waves.T) > MARKER_AMPLITUDE)
        & (in_cycling.count(axis=0) >= MARKER_SETS)
        & (at_rest.count(axis=0) > 1)
        & ~HISTONE  # how many of their molecules are seen depends on the protocol
    )
    return replace(profile, cycling=np.maximum(cycling, 1e-7), resting=resting, marker=marker)


def _call(profile: Profile, s: DataSet) -> NDArray[np.float32]:
    used = profile.marker & s.present
    counts, expected = s.molecules[:, used].sum(axis=1), profile.cycling[used].sum() * s.depth
    return mixture.call(np.zeros(len(counts), np.int32), 1, mixture.encode(counts, expected))[1]


def _sample(profile: Profile, s: DataSet, chance: NDArray[np.float32] | None) -> sample.Sample:
    cells = slice(None) if chance is None else chance > 0.9
    depths = sample.depth_grid(s.depth[cells])
    step, to_step = sample.to_steps(s.depth[cells], depths)
    values = np.log2(s.molecules[cells] * (SCALE * to_step)[:, None] + 1)
    measured = np.broadcast_to(1.0 * (np.count_nonzero(values, axis=0) >= 3), values.shape)
    return sample.describe(values, np.ones(len(values)), measured, step, depths, profile.cycling)


def _with_waves(
    profile: Profile, samples: list[sample.Sample], periodic: NDArray[np.intp]
) -> tuple[Profile, NDArray[np.intp]]:
    """Pool each set's waves as random effects, turn them to the paper's angles, and choose the best genes."""
    waves, errors = (
        np.array(part) for part in zip(*(_waves(profile, s, periodic) for s in samples), strict=True)
    )
    pooled = profile.waves
    for _ in range(3):
        weight = 1 / (errors + 0.01 + 0.08 * (pooled**2).sum(axis=1))
        pooled = (weight[..., None] * waves).sum(axis=0) / (weight.sum(axis=0)[:, None] + 10)
    wave = pooled @ np.array([1, 1j])
    wave *= np.exp(1j * (TOP2A_PEAK - np.angle(wave[GENES.index("TOP2A")])))
    profile = replace(profile, waves=np.column_stack([wave.real, wave.imag]))
    sure = np.maximum(1 - 4 / weight.sum(axis=0) / (np.abs(wave) ** 2 + 1e-12), 0)
    information = np.trace(profile.information(profile.cycling, profile.waves), axis1=1, axis2=2)
    return profile, np.argsort(-information * sure * (profile.cycling < HIGHEST_LEVEL), kind="stable")[
        :N_PERIODIC
    ]


def _waves(profile: Profile, s: sample.Sample, periodic: NDArray[np.intp]) -> tuple[Any, Any]:
    """Regress each gene on angles that were found without it, so that its noise does not pass for a wave."""
    n, fold = len(s.weight), np.arange(len(GENES)) % N_FOLDS
    waves, errors = np.zeros((len(GENES), 2)), np.zeros(len(GENES))
    for left_out in range(N_FOLDS):
        used, own = periodic[fold[periodic] != left_out], fold == left_out
        part = sample.Sample(*(field if field is s.weight else field[..., used] for field in s))
        axes = fit_axes(part, np.zeros(n, np.int32), profile.take(used))
        gain = axes.weights.T @ (axes.waves * (part.slope * part.measured[0])[:, None])
        angle = np.angle(np.linalg.solve(gain, axes.weights.T @ part.residuals.T).T @ np.array([1, 1j]))
        even = np.exp(2j * np.pi * np.argsort(np.argsort(angle)) / n)  # time, if the cells are not in step
        even *= np.exp(1j * np.angle(np.sum(np.exp(1j * angle) / even)))
        design = np.column_stack([even.real, even.imag])
        terms = design.T @ s.residuals[:, own] * 2 / n
        noise = (s.residuals[:, own] - design @ terms).var(axis=0) + 0.1 * s.slope[own]
        waves[own], errors[own] = (terms / s.slope[own]).T, noise / s.slope[own] ** 2 * 2 / n
    return waves, np.where(s.measured[0] > 0, errors, 1e9)


def _rounded(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.array([float(f"{value:.3g}") for value in values.ravel()]).reshape(values.shape)


def main() -> None:
    parser = argparse.ArgumentParser(description="Learn gpucycle's built-in reference.")
    parser.add_argument("folder", type=Path, help="holds NAME.h5ad for each set")
    parser.add_argument("-o", "--out", type=Path, default=BUILTIN)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", gpucycle.GpucycleWarning)
    profile = learn(read(arguments.folder))
    profile.save(arguments.out)
    print(f"{arguments.out}: {len(profile.genes)} genes, {profile.marker.sum()} of them markers")


if __name__ == "__main__":
    main()
