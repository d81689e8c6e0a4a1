"""The compiler's formulas for the shapes of a call, worked out on PyTorch's symbols."""

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .. import _core

Place = tuple[int, int | None, int]
"""A slot, its dimension or None for a scalar's value, and the number of the symbol there."""

_BOUNDS = (2**40, 2**30, 2**20, 2**15, 2**12)
"""On each size. The compiler needs smaller ones, the more sizes an extent multiplies."""
_UNGUARDED = 2**30
"""A guard for such a bound would make `torch.export` refuse each `Dim` that has no maximum."""

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
    "abs": abs,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    "&&": operator.and_,
    "||": operator.or_,
    "!": torch.sym_not,
    "select": lambda condition, one, other: one if condition else other,
}


class Formulas(NamedTuple):
    """As `Call.shape_formulas` gives them."""

    bounds: list[tuple[int, int] | None]
    conditions: list[Any]
    shapes: list[list[Any]]

    def count_pinned(self) -> int:
        return sum(
            one[0] == "==" and any(isinstance(side, int) for side in one[1]) for one in self.conditions
        )

    def are_known(self) -> bool:
        return all(map(_is_known, [*self.conditions, *(extent for shape in self.shapes for extent in shape)]))

    def shapes_for(self, sizes: Sequence[torch.SymInt]) -> list[Sequence[Any]]:
        """Makes PyTorch guard on all that the formulas assume."""
        for size, bounds in zip(sizes, self.bounds, strict=True):
            if bounds and size.node.hint is not None:
                torch._check(bounds[0] <= -_UNGUARDED or size >= bounds[0])
                torch._check(bounds[1] >= _UNGUARDED or size <= bounds[1])
        for condition in self.conditions:
            torch._check(_value_of(condition, sizes))
        return [[_value_of(extent, sizes) for extent in shape] for shape in self.shapes]


def _is_known(formula: Any) -> bool:
    if isinstance(formula, int) or formula[0] == "size":
        return True
    return (formula[0] == "linear" or formula[0] in _OPERATIONS) and all(map(_is_known, formula[1]))


def _value_of(formula: Any, sizes: Sequence[torch.SymInt]) -> Any:
    if isinstance(formula, int):
        return formula
    if formula[0] == "size":
        return sizes[formula[1]]
    operands = [_value_of(operand, sizes) for operand in formula[1]]
    if formula[0] == "linear":
        return sum(map(operator.mul, operands, formula[2]), formula[3])
    return _OPERATIONS[formula[0]](*operands)


def find_formulas(call: _core.Call, places: list[Place]) -> Formulas | None:
    """Those that leave most sizes free, and of these the widest. None if all sizes must stay as they are."""
    found = []
    for most in _BOUNDS:
        with contextlib.suppress(_core.ArgumentError, _core.ProgramError):  # Sizes that large pass a limit.
            found.append(Formulas(*call.shape_formulas(places, most)))
            if found[-1].count_pinned() == 0:
                break
    return min(filter(Formulas.are_known, found), key=Formulas.count_pinned, default=None)
