"""Takes the unfinished tiles of a matrix to the workers, and their values to where it is kept."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np
from tqdm import tqdm

from .checks import Checks, check_no_nan
from .data import DataSet
from .devices import Workers
from .extension import Corner
from .saved_run import SavedRun
from .tiling import Entries, Tile, Tiling, compute_in_tiles, mirrored

_LOG_INTERVAL_S = 30
_LEAST_SAMPLE = 16  # Items whose pairs are all computed in both orders.
_TILES_AHEAD = 4  # Per worker, to go on with while the disk is busy.


class InMemory:
    """Stands in for a `SavedRun`."""

    def __init__(self, tiling: Tiling, entries: Entries) -> None:
        self.tiling = tiling
        self._values = np.empty(entries.shape_for(*tiling.shape), entries.dtype)
        self._finished: set[int] = set()

    def is_finished(self, tile: Tile) -> bool:
        return tile.number in self._finished

    def write(self, rows: slice, columns: slice, values: Any) -> None:
        self._values[..., rows, columns] = values

    def mark(self, tiles: Iterable[Tile]) -> None:
        self._finished.update(tile.number for tile in tiles)

    def publish(self) -> Any:
        return self._values


class Run:
    def __init__(
        self,
        name: str,
        x: DataSet,
        y: DataSet,
        store: SavedRun | InMemory,
        workers: Workers,
        corner: Corner | None,
    ) -> None:
        self.name = name
        self.x, self.y = x, y
        self.store = store
        self.workers = workers
        self._corner = corner
        self._checks = Checks(name, workers.compute)

    def _compute(self, tile: Tile) -> Any:
        """The tile's own values."""
        blocks = self._blocks(tile)
        return self._accept(tile, blocks, self.workers.compute(*blocks))

    def _blocks(self, tile: Tile) -> tuple[Any, Any]:
        return self.x[tile.rows.computed], self.y[tile.columns.computed]

    def _accept(self, tile: Tile, blocks: tuple[Any, Any], computed: Any) -> Any:
        tiling = self.store.tiling
        check_no_nan(self.name, tile, computed)
        if tiling.is_diagonal(tile):
            self._checks.check_symmetric(blocks[0], computed, self.workers.compute)
            computed = np.where(np.tri(computed.shape[-1], dtype=bool), mirrored(computed), computed)
        elif tiling.is_symmetric and computed.shape[-1] == 1 and tile.rows.own.stop == tile.columns.own.start:
            # A diagonal tile of one item holds no pair, so each item is tested with its neighbour.
            self._checks.check_mirrored(*blocks, computed)
        return tile.crop(computed)

    def _compute_all_pairs(self, x: Any, y: Any) -> Any:
        return compute_in_tiles(self.workers.compute, x, y, self.store.tiling.tile_shape)

    def check_definition(self) -> None:
        """Computes one tile ahead of the others, which also compiles the kernels, and tests the definition.

        A saved tile is compared, which shows a change in the library that its names do not.
        """
        store, tiling = self.store, self.store.tiling
        sample = self._sample() if tiling.is_symmetric and len(tiling) > 1 else None
        tile = next(filter(store.is_finished, tiling), next(iter(tiling)))
        blocks = self._blocks(tile)
        computed = self.workers.compute(*blocks)
        values = self._accept(tile, blocks, computed)
        if len(tiling) > 1 and not store.is_finished(tile):
            self._checks.check_pairwise(*blocks, computed)
        if sample is not None:
            self._checks.check_symmetric(*sample, self._compute_all_pairs)
        if self._corner is not None:
            self._compare_corner(self._corner, tile, values)
        if not (isinstance(store, SavedRun) and store.is_finished(tile)):
            self._save([(tile, values)])
        elif store.is_source_in_doubt:
            for batch in self._batches(filter(store.is_finished, tiling)):
                self._compare(store, batch)
            store.confirm_source()
        else:
            self._compare(store, [(tile, values)])

    def _sample(self) -> tuple[Any, Any]:
        """Items from all over the data, and their matrix. A diagonal tile pairs only items that lie close."""
        count = min(max(self.store.tiling.tile_shape[0], _LEAST_SAMPLE), len(self.x))
        items = self.x[sorted(np.random.default_rng(0).choice(len(self.x), count, replace=False))]
        values = self._compute_all_pairs(items, items)
        self._checks.note_magnitude(values)
        return items, values

    def _compare(self, store: SavedRun, batch: Sequence[tuple[Tile, Any]]) -> None:
        for tile, values in batch:
            if not self._checks.agree(self._blocks(tile), values, store.read(tile), tile.crop):
                raise store.refusal(f"`{self.name}` now gives other values than those saved")

    def _compare_corner(self, corner: Corner, tile: Tile, values: Any) -> None:
        part, known = corner.part_of(tile)
        is_alike = (known.shape, known.dtype) == (values[part].shape, values.dtype)
        if not is_alike or not self._checks.agree(
            self._blocks(tile), values[part], known, lambda computed: tile.crop(computed)[part]
        ):
            raise corner.refusal(f"`{self.name}` now gives other values than those saved")

    def _copy_corner(self, corner: Corner) -> None:
        tiles = [
            tile for tile in self.store.tiling if corner.holds(tile) and not self.store.is_finished(tile)
        ]
        if tiles:
            for stripe in corner.stripes():
                self.store.write(*stripe)
            self.store.mark(tiles)

    def _save(self, batch: Sequence[tuple[Tile, Any]]) -> None:
        for tile, values in batch:
            if self._corner is not None:  # What was known keeps its bits.
                part, known = self._corner.part_of(tile)
                values = values.copy()
                values[part] = known
            self.store.write(tile.rows.own, tile.columns.own, values)
            if self.store.tiling.is_symmetric and tile.rows != tile.columns:
                self.store.write(tile.columns.own, tile.rows.own, mirrored(values))
        self.store.mark(tile for tile, _ in batch)

    def finish(self, shows_progress: bool) -> None:
        tiling = self.store.tiling
        if self._corner is not None:
            self._copy_corner(self._corner)
        with tqdm(
            desc=self.name,
            total=sum(map(tiling.pairs_in, tiling)),
            initial=sum(map(tiling.pairs_in, filter(self.store.is_finished, tiling))),
            unit=" pairs",
            unit_scale=True,
            smoothing=0.05,
            mininterval=0.2 if sys.stderr.isatty() else _LOG_INTERVAL_S,
            disable=not shows_progress,
        ) as bar:
            for batch in self._batches(itertools.filterfalse(self.store.is_finished, tiling)):
                self._save(batch)
                bar.update(sum(tiling.pairs_in(tile) for tile, _ in batch))

    def _batches(self, tiles: Iterator[Tile]) -> Iterator[list[tuple[Tile, Any]]]:
        """Whatever has been computed since the last batch, so that a slow disk is synchronised less often."""
        threads = ThreadPoolExecutor(self.workers.width, "gram")
        pending: dict[Future[Any], Tile] = {}

        def top_up() -> None:
            for tile in itertools.islice(tiles, _TILES_AHEAD * self.workers.width - len(pending)):
                pending[threads.submit(self._compute, tile)] = tile

        try:
            top_up()
            while pending:
                done = wait(pending, return_when=FIRST_COMPLETED).done
                batch = [(pending.pop(future), future.result()) for future in done if not future.exception()]
                top_up()
                yield batch
                for future in done:
                    future.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
