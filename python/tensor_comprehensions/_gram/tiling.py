"""Cuts a matrix into tiles that all compile to the same kernels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

# The lower half of a tile on the diagonal is wasted: with this many blocks, 2.5% of all work.
_BLOCKS = 40
_LARGEST_SIDE = 1024
_LARGEST_BLOCK_BYTES = 64 << 20
_SIDE_STEP = 8


class Entries(NamedTuple):
    """What a definition gives for a pair. The matrices of several outputs lie along a first axis."""

    dtype: Any
    outputs: int

    def shape_for(self, rows: int, columns: int) -> tuple[int, ...]:
        return (rows, columns) if self.outputs == 1 else (self.outputs, rows, columns)


def mirrored(values: Any) -> Any:
    return values.swapaxes(-1, -2)


def _count(extent: int, side: int) -> int:
    return -(-extent // side)


def choose_side(extent: int, item_bytes: int, is_gpu: bool) -> int:
    """A tile's side along `extent` items: enough work to fill the device, and little overlap at the end."""
    least = min(max(extent // _BLOCKS, 48 if is_gpu else 8), _LARGEST_SIDE)
    first = _count(least, _SIDE_STEP) * _SIDE_STEP
    side = min(range(first, first * 3 // 2, _SIDE_STEP), key=lambda side: _count(extent, side) * side)
    return max(min(side, _LARGEST_BLOCK_BYTES // item_bytes), 1)


class Block(NamedTuple):
    """The items of one side of a tile. A short last block computes some before its own, to keep its shape."""

    own: slice
    computed: slice

    @property
    def size(self) -> int:
        return int(self.own.stop - self.own.start)


def _blocks(extent: int, side: int) -> list[Block]:
    bounds = [(start, min(start + side, extent)) for start in range(0, extent, side)]
    return [Block(slice(start, stop), slice(stop - side, stop)) for start, stop in bounds]


class Tile(NamedTuple):
    number: int
    rows: Block
    columns: Block

    def crop(self, computed: Any) -> Any:
        return computed[..., -self.rows.size :, -self.columns.size :]


@dataclass(frozen=True)
class Tiling:
    """Tiles are numbered row by row. A symmetric matrix has none below the diagonal."""

    shape: tuple[int, int]
    tile_shape: tuple[int, int]
    is_symmetric: bool = False

    def __iter__(self) -> Iterator[Tile]:
        rows, columns = map(_blocks, self.shape, self.tile_shape)
        pairs = ((row, column) for r, row in enumerate(rows) for column in columns[r * self.is_symmetric :])
        return (Tile(number, row, column) for number, (row, column) in enumerate(pairs))

    def __len__(self) -> int:
        rows, columns = map(_count, self.shape, self.tile_shape)
        return rows * (rows + 1) // 2 if self.is_symmetric else rows * columns

    def is_valid(self) -> bool:
        fits = all(
            side in range(1, extent + 1) for side, extent in zip(self.tile_shape, self.shape, strict=True)
        )
        return fits and (not self.is_symmetric or self.tile_shape[0] == self.tile_shape[1])

    def is_diagonal(self, tile: Tile) -> bool:
        return self.is_symmetric and tile.rows == tile.columns

    def pairs_in(self, tile: Tile) -> int:
        """Counts a pair and its mirror image once."""
        rows, columns = tile.rows.size, tile.columns.size
        return rows * (rows + 1) // 2 if self.is_diagonal(tile) else rows * columns


def compute_in_tiles(compute: Callable[[Any, Any], Any], x: Any, y: Any, tile_shape: tuple[int, int]) -> Any:
    """The matrix of `x` and `y`, from calls of `compute` that all have one shape."""
    values = None
    for tile in Tiling((len(x), len(y)), tile_shape):
        rows, columns = tile.rows.computed, tile.columns.computed
        piece = compute(x[rows], y[columns])
        if values is None:
            values = np.empty((*piece.shape[:-2], len(x), len(y)), piece.dtype)
        values[..., rows, columns] = piece
    return values
