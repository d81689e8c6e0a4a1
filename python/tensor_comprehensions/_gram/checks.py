"""Tests, on computed values, what tiling and resuming take for granted about a definition."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core import ArgumentError
from .tiling import Tile, mirrored

Compute = Callable[[Any, Any], Any]

# Rounding errors come in steps, so one trial may well repeat them. Only a refusal takes all the trials.
_TRIALS = 24
# An integer cannot change by less than 1, which does far more than rounding. This share of the effect counts.
_SHARE_OF_A_STEP = 1 / 32


def check_no_nan(name: str, tile: Tile, values: Any) -> None:
    if np.isnan(values).any():
        row, column = np.argwhere(np.isnan(values))[0, -2:]
        pair = int(tile.rows.computed.start + row), int(tile.columns.computed.start + column)
        raise ArgumentError(f"`{name}` gives a NaN for the pair {pair}, though both items are finite")


def _disturb(block: Any, epsilon: float, random: Any) -> tuple[Any, float]:
    """Changes the last third of the digits. Also gives the factor from that change to one of the last half.

    A value that serves as a subscript stays in range: a float grows and keeps its whole part, and an integer
    moves towards zero.
    """
    if block.dtype.kind != "f":
        steps = random.integers(0, 2, block.shape) * np.sign(block * 1).astype(np.int64)
        return (block - steps).astype(block.dtype), _SHARE_OF_A_STEP
    change = epsilon ** (2 / 3)
    return (block * random.uniform(1, 1 + change, block.shape)).astype(block.dtype), epsilon**0.5 / change


class Checks:
    def __init__(self, name: str, compute: Compute) -> None:
        self._name = name
        self._compute = compute
        self._largest: Any = 0.0

    def note_magnitude(self, values: Any) -> None:
        """Learns how large each output's values get, which a small tile does not show."""
        sizes = np.abs(np.where(np.isfinite(values), values, 0).astype(np.float64))
        self._largest = np.maximum(self._largest, sizes.max((-2, -1), keepdims=True, initial=0))

    def _differ_by_rounding(
        self, blocks: Sequence[Any], first: Any, second: Any, again: Callable[..., Sequence[Any]]
    ) -> bool:
        """Holds each entry to the first half of its own digits.

        An entry that is small by cancellation has fewer sound digits; one that is small by a product or an
        exponential does not. To tell them apart, `again` computes `first`, and `second` if it can, from
        slightly disturbed blocks: an entry may be off by as much as that moves it. Since a comparison in the
        definition can make it jump, no entry may be off in the first third of the largest value's digits.
        """
        if first.dtype.kind != "f":
            return bool(np.array_equal(first, second))
        self.note_magnitude(first)
        epsilon = max(float(np.finfo(one.dtype).eps) for one in (first, *blocks) if one.dtype.kind == "f")
        with np.errstate(invalid="ignore", over="ignore"):
            gap = np.abs(first - second)
            allowed = epsilon**0.5 * np.minimum(np.abs(first), np.abs(second)) + np.finfo(first.dtype).tiny
            is_open = ~((first == second) | (gap <= allowed) | (np.isnan(first) & np.isnan(second)))
            if not (gap <= epsilon ** (1 / 3) * self._largest)[is_open].all():
                return False
            random = np.random.default_rng(0)
            for _ in range(_TRIALS):
                if not is_open.any():
                    break
                disturbed, factors = zip(*(_disturb(one, epsilon, random) for one in blocks), strict=True)
                for before, after in zip((first, second), again(*disturbed), strict=False):
                    is_open &= ~(gap <= min(factors) * np.abs(after - before))
        return not is_open.any()

    def agree(self, blocks: Sequence[Any], values: Any, others: Any, crop: Callable[[Any], Any]) -> bool:
        """Whether `others` equal `values`, which `crop` took from the matrix of `blocks`, up to rounding."""
        return self._differ_by_rounding(blocks, values, others, lambda x, y: [crop(self._compute(x, y))])

    def check_symmetric(self, items: Any, values: Any, compute: Compute) -> None:
        """`values` is what `compute` gives for `items` with themselves."""
        self._check_orders(
            [items], values, mirrored(values), lambda x: (again := compute(x, x), mirrored(again))
        )

    def check_mirrored(self, x: Any, y: Any, values: Any) -> None:
        def swapped(x: Any, y: Any) -> Any:
            return mirrored(self._compute(y, x))

        self._check_orders([x, y], values, swapped(x, y), lambda x, y: (self._compute(x, y), swapped(x, y)))

    def _check_orders(
        self, blocks: Sequence[Any], values: Any, others: Any, again: Callable[..., Sequence[Any]]
    ) -> None:
        if not self._differ_by_rounding(blocks, values, others, again):
            raise ArgumentError(f"`{self._name}` is not symmetric: give the data as both `x` and `y`")

    def check_pairwise(self, x: Any, y: Any, values: Any) -> None:
        """Moves some items of `x` and `y` and drops others. The `values` of their pairs must follow."""
        rows, columns = np.arange(len(x))[::-1] // 2, (np.arange(len(y)) // 2 - 1) % len(y)
        moved = self._compute(x[rows], y[columns])
        places = (..., *np.ix_(rows, columns))
        if not self.agree((x, y), values[places], moved, lambda matrix: matrix[places]):
            raise ArgumentError(
                f"`{self._name}` cannot be computed in tiles: its value at (n, m) must depend on nothing but "
                "item n of its first argument and item m of its second"
            )
