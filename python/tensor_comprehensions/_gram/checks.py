"""Tests, on computed values, what tiling and resuming take for granted about a definition."""

from typing import Any

import numpy as np

from .._core import ArgumentError
from .devices import Workers
from .tiling import Tile


def agree(first: Any, second: Any) -> bool:
    """Up to rounding: in the first half of the digits of the largest value."""
    if first.dtype.kind != "f":
        return bool(np.array_equal(first, second))
    scale = np.abs(first[np.isfinite(first)]).max(initial=0)
    return bool(np.allclose(first, second, rtol=0, atol=scale * np.finfo(first.dtype).eps ** 0.5))


def check_no_nan(name: str, tile: Tile, values: Any) -> None:
    if np.isnan(values).any():
        row, column = np.argwhere(np.isnan(values))[0]
        pair = int(tile.rows.computed.start + row), int(tile.columns.computed.start + column)
        raise ArgumentError(f"`{name}` gives a NaN for the pair {pair}, though both items are finite")


def check_symmetric(name: str, values: Any) -> None:
    if not agree(values, values.T):
        raise ArgumentError(f"`{name}` is not symmetric: give the data as both `x` and `y`")


def check_pairwise(name: str, workers: Workers, x: Any, y: Any, values: Any) -> None:
    """Moves some items of `x` and `y` and drops others. The `values` of their pairs must move with them."""
    rows, columns = np.arange(len(x))[::-1] // 2, (np.arange(len(y)) // 2 - 1) % len(y)
    if not agree(values[np.ix_(rows, columns)], workers.compute(x[rows], y[columns])):
        raise ArgumentError(
            f"`{name}` cannot be computed in tiles: its value at (n, m) must depend on nothing but "
            "item n of its first argument and item m of its second"
        )
