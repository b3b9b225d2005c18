"""Cut an atlas into blocks, and read them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from gpucycle.backends.rows import ScanPlan, Selection
from gpucycle.engine.panel import Kept, Panel
from gpucycle.engine.scan import Columns, Reader, Skipped, Span, Tap, scan_block
from gpucycle.engine.scheduler import Handle
from gpucycle.engine.workers import Workers
from gpucycle.errors import GpucycleError
from gpucycle.io.types import Block
from gpucycle.machine import usable_cores

if TYPE_CHECKING:
    from distributed import Client

    from gpucycle.atlas import Atlas

# Sizes are in stored entries. A block should not be small, since each costs a task, and the chunks at its two
# ends are decoded twice. But the last block keeps the other threads waiting, so each thread gets several.
_SMALLEST_BLOCK, _LARGEST_BLOCK, _BLOCKS_PER_THREAD = 2**23, 2**25, 12


class Engine(Workers):
    """Workers with an atlas to read.

    ``block_size`` is about how many stored entries of the matrix a block holds. It changes no result.
    """

    def __init__(
        self,
        atlas: Atlas,
        *,
        device: str = "auto",
        scheduler: str | Client | None = None,
        threads: int | None = None,
        block_size: int | None = None,
    ) -> None:
        if block_size is not None and block_size < 1:
            raise GpucycleError(f"block_size must be at least 1, not {block_size}.")
        if threads is None and atlas.remote:  # While one thread waits for the network, another has the core.
            threads = 2 * usable_cores()
        n_stored = sum(source.matrix.n_stored for source in atlas.sources)
        on_device = any(source.matrix.on_device for source in atlas.sources)
        super().__init__(
            device=device, scheduler=scheduler, threads=threads, n_stored=n_stored, on_device=on_device
        )
        self.atlas, n_threads = atlas, self.scheduler.n_threads
        # The blocks come in whole waves, so that all threads get the same number.
        waves = max(_BLOCKS_PER_THREAD, -(-n_stored // (_LARGEST_BLOCK * n_threads)))
        self.block_size = block_size or max(n_stored // (waves * n_threads), _SMALLEST_BLOCK)

    def read(
        self, first: Reader, fold: Callable[[Span, Any], object], taps: Sequence[Tap] = ()
    ) -> tuple[Kept, list[Span], list[Any]]:
        """Read the atlas once, for the reader ``first`` and for each of ``taps``.

        ``fold`` is called with what ``first`` sends back from each block, on any thread and in any order.
        Three things are returned: what ``first`` left with the blocks, the blocks' spans, and one item for
        each tap. That item is a list of its results by block if the tap reduces, and else its panel.
        """
        blocks, scan = self._plan([first, *taps])

        def one(block: tuple[Span, Block]) -> tuple[Handle, list[Any]]:
            handle, (summary, *reduced) = scan(*block)
            fold(block[0], summary)
            return handle, reduced

        handles, reduced = zip(*self.gather(one, blocks, "Reading"), strict=True)
        spans = [span for span, _ in blocks]
        kept = [
            Kept(self, [span.cells for span in spans], handles, number) for number in range(len(taps) + 1)
        ]
        tapped = [
            [own[number] for own in reduced] if tap.reduce else Panel(kept[number + 1], _n_slots(tap.columns))
            for number, tap in enumerate(taps)
        ]
        return kept[0], spans, tapped

    def scan(self, columns: Columns, taps: Sequence[Tap] = ()) -> Panel:
        """Read the atlas once, and keep the genes in ``columns``."""
        kept, _, tapped = self.read(Tap(columns), lambda *_: None, taps)
        return Panel(kept, _n_slots(columns), tapped)

    def fold(self, tap: Tap, fold: Callable[[Any], object]) -> None:
        """Read the atlas and keep nothing: ``fold`` gets each block's result, in order."""
        blocks, scan = self._plan([tap])
        for _, (reduced,) in self.stream(lambda block: scan(*block), blocks, "Reading"):
            fold(reduced)

    def _plan(
        self, readers: Sequence[Reader]
    ) -> tuple[list[tuple[Span, Block]], Callable[[Span, Block], tuple[Handle, list[Any]]]]:
        """The blocks, and the function that scans one."""
        sources, where = self.atlas.sources, self.atlas.where
        plans = [self._scan_plan(number, readers) for number in range(len(sources))]
        by_source = self.stream(lambda source: source.matrix.blocks(self.block_size), sources)
        blocks = [
            (Span(number, slice(source.start + block.start, source.start + block.stop)), block)
            for number, (source, own) in enumerate(zip(sources, by_source, strict=True))
            for block in own
        ]

        def scan(span: Span, block: Block) -> tuple[Handle, list[Any]]:
            if where is not None and not where(span.cells).any():
                block = Skipped(block.start, block.stop)
            steps = [reader.step(span) for reader in readers]
            return self.scheduler.keep(scan_block, self.device, block, plans[span.source], steps, self.shelf)

        return blocks, scan

    def _scan_plan(self, number: int, readers: Sequence[Reader]) -> ScanPlan:
        source = self.atlas.sources[number]
        selections = [
            own
            if isinstance(own := reader.columns[number], Selection)
            else Selection.of(own, source.matrix.shape[1])
            for reader in readers
        ]
        named = source.location or "the AnnData", source.matrix.name
        return ScanPlan(
            *named, source.start, source.values, source.genes.counted, source.genes.foreign, selections
        )


def _n_slots(columns: Columns) -> int:
    return columns[0].n_slots if isinstance(columns[0], Selection) else len(columns[0])
