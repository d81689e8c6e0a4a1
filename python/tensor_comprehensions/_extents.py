"""The extents of a function's outputs as formulas of its sizes, for a tracer whose sizes are symbols.

The compiler infers shapes from numbers. So it is asked about many sizes around those of the traced call, and
a formula is accepted if it gives every answer.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

Sizes = tuple[int, ...]
Infer = Callable[[Sizes], Sequence[int] | None]
"""All extents of all outputs, or None where these sizes make no valid call."""

_FAR = 5040  # Keeps the remainder by any usual stride.
_LARGEST_DIVISOR = 1024
_JOINT_TRIALS = 8


class Formula(NamedTuple):
    """`(offset + combine(weight * size, ...)) // divisor`."""

    combine: str
    """"sum", "product", "min" or "max"."""
    weights: dict[int, int]
    offset: int = 0
    divisor: int = 1

    def __call__(self, sizes: Sequence[Any], least: Any = min, greatest: Any = max) -> Any:
        terms = [weight * sizes[position] for position, weight in self.weights.items()]
        combine = {"sum": sum, "product": math.prod, "min": least, "max": greatest}[self.combine]
        return (self.offset + combine(terms)) // self.divisor


class Formulas(NamedTuple):
    groups: list[list[int]]
    """The formulas hold while the sizes of each group are equal, and those of no group stay as they are."""
    extents: list[Formula]
    """A negative value stands for 0."""


def _with(sizes: Sizes, group: Sequence[int], value: int) -> Sizes:
    return tuple(value if position in group else size for position, size in enumerate(sizes))


def _moves(infer: Infer, sizes: Sizes, group: Sequence[int]) -> dict[Sizes, Sequence[int]]:
    """The answers where only `group` differs. An extent of 1 would be broadcast, so none is tried."""
    size = sizes[group[0]]
    values = {
        2,
        3,
        size // 2,
        size - 1,
        size + 1,
        size + 2,
        size + 3,
        2 * size,
        3 * size,
        size + _FAR,
        size * _FAR,
    }
    trials = [_with(sizes, group, value) for value in sorted(values) if value > 1 and value != size]
    return {trial: answer for trial in trials if (answer := infer(trial)) is not None}


def _candidates(sizes: Sizes, slopes: dict[int, float], extents: dict[Sizes, int]) -> Iterator[Formula]:
    """The simplest first."""
    for divisor in range(1, _LARGEST_DIVISOR + 1):
        weights = {position: round(slope * divisor) for position, slope in slopes.items()}
        if all(weights.values()):
            total = Formula("sum", weights)
            offsets = [divisor * extent - total(trial) for trial, extent in extents.items() if extent > 0]
            yield Formula("sum", weights, max(offsets, default=0), divisor)
    ones = dict.fromkeys(slopes, 1)
    yield from (Formula(combine, ones) for combine in ("min", "max") if ones)
    if ones and (product := Formula("product", ones)(sizes)):
        yield Formula("product", ones | {min(ones): extents[sizes] // product})


def _fit(sizes: Sizes, moves: dict[int, list[Sizes]], extents: dict[Sizes, int]) -> Formula | None:
    slopes = {}
    for position, trials in moves.items():
        if any(extents[trial] != extents[sizes] for trial in trials):
            filled = [trial for trial in (sizes, *trials) if extents[trial] > 0]
            low, high = min(filled), max(filled)
            slopes[position] = (extents[high] - extents[low]) / max(high[position] - low[position], 1)
    for formula in _candidates(sizes, slopes, extents):
        if all(max(formula(trial), 0) == extent for trial, extent in extents.items()):
            return formula
    return None


def find_formulas(infer: Infer, sizes: Sizes, answer: Sequence[int]) -> Formulas:
    """`answer` is that for `sizes`. If some extent fits no formula, no size is free."""
    alone = {position: _moves(infer, sizes, [position]) for position in range(len(sizes))}
    found: dict[Sizes, dict[Sizes, Sequence[int]]] = {
        (position,): moves for position, moves in alone.items() if len(moves) > 1
    }
    tied = [position for position in alone if (position,) not in found]
    for group in sorted({tuple(other for other in tied if sizes[other] == sizes[one]) for one in tied}):
        if len(group) > 1 and len(moves := _moves(infer, sizes, group)) > 1:
            found[group] = moves

    answers = {sizes: answer} | {trial: one for moves in found.values() for trial, one in moves.items()}
    dice = random.Random(0)
    for _ in range(_JOINT_TRIALS if len(found) > 1 else 0):
        trial = sizes
        for group, moves in found.items():
            trial = _with(trial, group, dice.choice(list(moves))[group[0]])
        if (one := infer(trial)) is not None:
            answers[trial] = one

    trials = {group[0]: list(moves) for group, moves in found.items()}
    fits = [
        _fit(sizes, trials, {trial: one[k] for trial, one in answers.items()}) for k in range(len(answer))
    ]
    formulas = [formula for formula in fits if formula is not None]
    if len(formulas) < len(answer):
        return Formulas([], [Formula("sum", {}, extent) for extent in answer])
    return Formulas([list(group) for group in found], formulas)
