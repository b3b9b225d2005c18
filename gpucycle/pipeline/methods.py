"""The default method and the published one: what each takes from a block, and how that becomes evidence.

This is the one place where ``--preset`` and ``--reference`` choose between them.
"""

from __future__ import annotations

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpucycle.atlas import Atlas, Source
from gpucycle.atlas.matching import find_genes
from gpucycle.backends.rows import Rows
from gpucycle.backends.tables import Evidence, Frames, PerCell, Role, UnitSum, Weighing
from gpucycle.engine.scheduler import Call
from gpucycle.errors import GpucycleError, listing, warn
from gpucycle.genes import Match
from gpucycle.model import cautions, frames
from gpucycle.model.moments import Floats
from gpucycle.model.profile import Profile, load_profile
from gpucycle.model.rules import PUBLISHED_RULES, default_rules
from gpucycle.pipeline.crossing import Codes
from gpucycle.pipeline.evidence import Method
from gpucycle.pipeline.options import Options
from gpucycle.pipeline.units import Batches, Local, Units
from gpucycle.references import Reference, load_reference
from gpucycle.results.schema import DEFAULT, PUBLISHED

if TYPE_CHECKING:
    from gpucycle.backends.protocol import Backend

_FEWEST_GENES, _LEAST_WEIGHT = 3, 0.2
"""The default method refuses an input with fewer cycle genes, and the published one with less weight."""
_FRACTION = 2**24
_UNITS_AT_ONCE = 256
"""Making a unit's frame takes about 100 kB, so thousands of them are made in parts."""


class Tallies(NamedTuple):
    """What the read of a block sends back, with a row for each unit.

    The ``totals`` of all blocks are added up. A gene is ``seen`` if it has a count in any block.
    """

    totals: NDArray[np.int64]
    seen: NDArray[np.bool_]


class Settled(NamedTuple):
    """What is known of each unit after the read. ``Gathered`` describes the fields."""

    n_scored: NDArray[np.int64]
    weight: Floats
    caution: Codes
    loader: Callable[[Local], Call]
    """Given a block's units, this says how to turn what the block kept into evidence. It returns a function
    and its tables, which the block's task calls as ``function(backend, kept, totals, *tables)``."""
    record: dict[str, Any]


class Reading(ABC):
    """How one method reads counts: which genes it takes, what it keeps of them, and what they mean."""

    method: Method
    genes: list[str]
    """The genes to take from the matrix, by slot."""
    reduce: Callable[..., tuple[object, Tallies]]
    """Each block's task calls ``reduce(backend, rows, unit, n_units, library, totals)``.
    It returns what stays with the block, and the block's tallies."""
    finds_batches: bool
    """Whether studies are calibrated apart without being asked."""
    totals_as_given: bool

    def __init__(self, reference: Reference | None, periodic: NDArray[np.bool_], *, exact: bool) -> None:
        self.orthologs: Mapping[str, str] | None = reference.orthologs if reference else None
        self._ids = reference.ids if reference else None
        self._periodic, self._exact = periodic, exact

    def match(self, source: Source) -> Match:
        return find_genes(source, self.genes, exact=self._exact, ids=self._ids)

    def describe(self, source: Source) -> dict[str, Any]:
        found = self.match(source)
        missing = [self.genes[slot] for slot in np.flatnonzero(self._periodic & (found.columns < 0))]
        return {
            "source": source.label,
            "location": source.location,
            "matrix": source.matrix.name,
            "values": source.values.kind,
            "n_cells": source.matrix.shape[0],
            "n_genes": source.matrix.shape[1],
            "species": found.species,
            "identifier": found.identifier,
            "genes_found": int(self._periodic.sum()) - len(missing),
            "genes_wanted": int(self._periodic.sum()),
            "genes_missing": missing,
        }

    def _refusal(self, source: Source, lack: str) -> GpucycleError:
        own = self.describe(source)
        where, missing = source.location or "The AnnData", listing(own["genes_missing"], 6)
        return GpucycleError(
            f"{where} has too few cell-cycle genes: {own['genes_found']} of the reference's "
            f"{own['genes_wanted']}, {lack}. Its {own['n_genes']:,} genes do not include {missing}. A panel "
            "without them cannot show the cycle. If genes were filtered out, give the whole matrix."
        )

    def suited_to(self, atlas: Atlas) -> Reading:
        """This method, or another one if this one cannot run on these inputs."""
        return self

    @abstractmethod
    def check(self, source: Source) -> Match:
        """Find the genes, or refuse an input that lacks them."""

    @abstractmethod
    def protocols(self, atlas: Atlas) -> list[str]:
        """For each input, a label. Inputs with different ones are calibrated apart."""

    @abstractmethod
    def no_tallies(self, n_units: int) -> Tallies: ...

    @abstractmethod
    def settle(
        self, tallies: Tallies, atlas: Atlas, units: Units, batches: Batches, *, has_library: bool
    ) -> Settled: ...


def choose_reading(options: Options) -> Reading:
    reference = options.reference or (PUBLISHED if options.published else "builtin")
    chosen = load_profile() if reference == "builtin" else reference
    if isinstance(chosen, Profile):
        return Published(chosen.as_reference(), exact=False) if options.published else Default(chosen.used())
    loaded = load_reference(chosen)
    return Published(loaded) if options.published else Default(load_profile().with_axes(loaded), loaded)


def protocol_of(species: str, values: str) -> str:
    """Inputs of different species, or with counts and without, were not made by one protocol."""
    kind = {"counts": "counts", "recoverable": "counts", "binary": "zeros and ones"}.get(values, "normalised")
    return f"{species.removesuffix('-like')} {kind}"


def default_method(profile: Profile) -> Method:
    numbers = [profile.genes, profile.cycling.tolist(), profile.weights.tolist(), profile.centre]
    checksum = hashlib.sha256(json.dumps(numbers).encode()).hexdigest()[:16]
    return Method(DEFAULT, profile.name, default_rules(profile), not profile.given, checksum)


class Default(Reading):
    finds_batches, totals_as_given = True, False

    def __init__(self, profile: Profile, reference: Reference | None = None) -> None:
        super().__init__(reference, np.count_nonzero(profile.waves, axis=1) > 0, exact=False)
        self.genes, self._profile, self._reference = profile.genes, profile, reference
        self.method = default_method(profile)
        self.reduce = partial(_weigh, weighing=frames.weighing(profile))

    def check(self, source: Source) -> Match:
        found = self.match(source)
        if np.count_nonzero(self._periodic & (found.columns >= 0)) < _FEWEST_GENES:
            raise self._refusal(source, f"where an angle needs {_FEWEST_GENES}")
        return found

    def suited_to(self, atlas: Atlas) -> Reading:
        """Fall back on the published method if a user's reference comes with hardly any known genes.

        That happens in a species whose genes have no known human counterparts. The user's axes still give θ.
        A panel that has markers stays with this method, which leaves its figures blank.
        If only some inputs lack the genes, they are refused, since they must not change the others' method.
        """
        known = self._profile.role != Role.NONE
        lacking = [
            source.label
            for source in atlas.sources
            if np.count_nonzero(self.check(source).columns[known] >= 0) < cautions.FEWEST_GENES
        ]
        if self._reference is None or not lacking:
            return self
        if len(lacking) < len(atlas.sources):
            raise GpucycleError(
                f"With --reference, resting cells can be told in some inputs but not in {listing(lacking)}, "
                "where too few other genes were found. Annotate those apart, or leave out --reference."
            )
        warn(
            "The input lacks the genes that tell cycling cells from resting ones, so every cell is taken to "
            "cycle, as in tricycle. The index is too high if many cells rest. --orthologs names those genes."
        )
        return Published(self._reference, exact=False)

    def protocols(self, atlas: Atlas) -> list[str]:
        return [protocol_of(self.match(source).species, source.values.kind) for source in atlas.sources]

    def no_tallies(self, n_units: int) -> Tallies:
        return Tallies(
            np.zeros((n_units, len(UnitSum)), np.int64), np.zeros((n_units, len(self.genes)), bool)
        )

    def settle(
        self, tallies: Tallies, atlas: Atlas, units: Units, batches: Batches, *, has_library: bool
    ) -> Settled:
        profile, sources = self._profile, atlas.sources

        def frame(some: slice) -> tuple[NDArray[Any], ...]:
            measured = frames.measured_genes(profile, tallies.seen[some], tallies.totals[some])
            coverage = frames.coverage(profile, measured)
            by_steady = coverage.n_steady >= cautions.FEWEST_GENES
            own = frames.make_frames(profile, measured, by_steady, ~by_steady & has_library)
            return coverage.angle, coverage.n_markers, by_steady, *own

        parts = [frame(slice(k, k + _UNITS_AT_ONCE)) for k in range(0, len(units), _UNITS_AT_ONCE)]
        angle, n_markers, by_steady, expected, maps = map(np.concatenate, zip(*parts, strict=True))
        species = [self.match(source).species for source in sources]
        applies = {
            cautions.SPOTS: units.are_spots(),
            cautions.BINARY: np.array([source.values.kind == "binary" for source in sources])[units.source],
            cautions.FEW_CYCLE_GENES: angle < cautions.LEAST_ANGLE,
            cautions.SPECIES: np.isin(species, cautions.UNMARKED_SPECIES)[units.source],
            cautions.FEW_MARKERS: n_markers < cautions.FEWEST_GENES,
            cautions.NO_SIZE: ~(by_steady | has_library),
        }
        n_scored = tallies.totals[:, UnitSum.N_SCORED]
        reasons = [applies[caution] & (n_scored > 0) for caution in cautions.CAUTIONS]
        caution = np.select(reasons, range(len(reasons)), -1).astype(np.int32)
        near_empty, foreign = (
            tallies.totals[:, [UnitSum.N_NEAR_EMPTY, UnitSum.N_FOREIGN]].sum(axis=0).tolist()
        )

        def loader(local: Local) -> Call:
            return _settle, Frames(expected[local.numbers], maps[local.numbers])

        return Settled(
            n_scored, angle, caution, loader, {"n_near_empty": near_empty, "n_other_genome": foreign}
        )


def _weigh(
    backend: Backend,
    rows: Rows,
    unit: Codes,
    n_units: int,
    library: Floats | None,
    _: Floats,
    weighing: Weighing,
) -> tuple[PerCell, Tallies]:
    weighed = backend.weigh(rows, unit, n_units, library, weighing)
    return backend.keep(weighed.sums), Tallies(weighed.totals, weighed.seen)


def _settle(backend: Backend, sums: PerCell, _: Floats, own: Frames) -> PerCell:
    return backend.settle(sums, own)


class Published(Reading):
    """Zheng et al. 2022: log-normalise within each batch, project, and centre on the batch's mean.

    A cell's size factor depends on its batch's mean total, so its counts are kept until that is known.
    """

    finds_batches, totals_as_given = False, True

    def __init__(self, reference: Reference, *, exact: bool = True) -> None:
        super().__init__(reference, np.ones(len(reference.genes), bool), exact=exact)
        self.genes, self._weights = reference.genes, np.ascontiguousarray(reference.weights, float)
        self.method = Method(PUBLISHED, reference.name, PUBLISHED_RULES, anchored=False)
        self.reduce = _keep_rows

    def _weight(self, source: Source) -> float:
        return float(np.sum(self._weights[self.match(source).columns >= 0] ** 2) / np.sum(self._weights**2))

    def check(self, source: Source) -> Match:
        if (weight := self._weight(source)) < _LEAST_WEIGHT:
            lack = f"with {np.floor(1000 * weight) / 10}% of the weight where {_LEAST_WEIGHT:.0%} is needed"
            raise self._refusal(source, lack)
        return self.match(source)

    def protocols(self, atlas: Atlas) -> list[str]:
        """Projections on different genes cannot share a mean, so inputs with different genes are kept apart.

        Each kind of input is labelled after the first input of that kind.
        """
        first: dict[tuple[str, bytes], str] = {}
        return [
            first.setdefault(
                (protocol_of("", source.values.kind), (self.match(source).columns >= 0).tobytes()),
                source.label,
            )
            for source in atlas.sources
        ]

    def no_tallies(self, n_units: int) -> Tallies:
        return Tallies(np.zeros((n_units, 3), np.int64), np.zeros((n_units, 0), bool))

    def settle(
        self, tallies: Tallies, atlas: Atlas, units: Units, batches: Batches, *, has_library: bool
    ) -> Settled:
        n_cells, whole, fraction = (np.bincount(batches.of_unit, column) for column in tallies.totals.T)
        mean = ((whole + fraction / _FRACTION) / np.maximum(n_cells, 1))[batches.of_unit]
        logged = np.array([source.values.kind == "logged" for source in atlas.sources])[units.source]
        target = np.where(logged, np.nan, mean)
        weight = np.array([self._weight(source) for source in atlas.sources])[units.source]

        def loader(local: Local) -> Call:
            return _project, target[local.numbers], self._weights

        return Settled(tallies.totals[:, 0], weight, np.full(len(units), -1, np.int32), loader, {})


def _keep_rows(
    backend: Backend, rows: Rows, unit: Codes, n_units: int, library: Floats | None, totals: Floats
) -> tuple[tuple[Rows, Codes], Tallies]:
    """Keep a block's counts, and tally each unit's cells and the sum of their totals.

    The sum is kept as two integers, a whole part and a fraction, so that the order of adding changes nothing.
    """
    library = totals if library is None else library
    unit = np.where((totals > 0) & (library > 0) & np.isfinite(library), unit, np.int32(-1))
    fraction, whole = np.modf(library[unit >= 0])
    sums = [
        np.bincount(unit[unit >= 0], own, n_units) for own in (None, whole, np.rint(fraction * _FRACTION))
    ]
    return (backend.keep(rows), unit), Tallies(
        np.column_stack(sums).astype(np.int64), np.zeros((n_units, 0), bool)
    )


def _project(
    backend: Backend, kept: tuple[Rows, Codes], library: Floats, target: Floats, weights: Floats
) -> PerCell:
    """tricycle's evidence: each cell's log-normalised counts, projected on the axes.

    ``target`` is the total that each unit's cells are scaled to. It is NaN for values that were logged
    already, which are not scaled.
    """
    rows, unit = kept
    own = np.append(target, np.nan)[unit]
    evidence = np.full((len(Evidence), len(unit)), np.nan, np.float32)
    scale = np.divide(own, library, out=np.ones(len(own)), where=~np.isnan(own))
    evidence[[Evidence.X, Evidence.Y]], evidence[Evidence.ERROR] = backend.project(rows, scale, weights), 1
    return PerCell(evidence, unit)
