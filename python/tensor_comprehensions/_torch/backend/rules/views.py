"""Operators that only move elements. A view is a subscript, and so needs no statement."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..indices import Index, Indices, digits_of, joined
from ..values import Factors, Form, Result, Value, element, finest, whole
from ..writer import Writer
from .table import rule


def replaced(items: Sequence[Any], position: int, *new: Any) -> list[Any]:
    """`items` with any number of others in the place of one."""
    position %= max(len(items), 1)
    return [*items[:position], *new, *items[position + 1 :]]


def _view(result: Result, x: Value, factors: Sequence[Factors], place: Callable[[Indices], Indices]) -> Value:
    return Value(Form.of(result, factors), lambda indices: x.at(place(indices)))


def _regrouped(factors: Sequence[Factors], shape: Sequence[int]) -> list[Factors]:
    """Splits factors where it must, and joins none."""
    rest = [extent for one in factors for extent in one]
    groups = []
    for extent in shape:
        group: list[int] = []
        while (missing := extent // math.prod(group)) > 1:
            if missing % rest[0] == 0:
                group.append(rest.pop(0))
            elif rest[0] % missing == 0:
                rest[0] //= missing
                group.append(missing)
            else:
                return [whole(extent) for extent in shape]
        groups.append(tuple(group))
    return groups


def _runs(old: Sequence[int], new: Sequence[int]) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of dimensions that hold the same elements in both shapes, without those of extent
    1."""
    ends = sorted(set(itertools.accumulate(old, operator.mul)) & set(itertools.accumulate(new, operator.mul)))

    def run(shape: Sequence[int], start: int, end: int) -> list[int]:
        return [d for d in range(len(shape)) if shape[d] > 1 and start < math.prod(shape[: d + 1]) <= end]

    return [
        (run(old, start, end), run(new, start, end)) for start, end in zip([1, *ends], ends, strict=False)
    ]


@rule("view.default", "_unsafe_view", "squeeze", "unsqueeze", "alias")
def reshape(writer: Writer, result: Result, x: Value, *_: Any) -> Value:
    if result.shape == x.shape:
        return x
    runs = _runs(x.shape, result.shape)

    def place(indices: Indices) -> Indices:
        digits = [Index()] * x.rank
        for old, new in runs:
            position = joined([indices[d] for d in new], [result.shape[d] for d in new])
            for d, digit in zip(old, digits_of(position, [x.shape[d] for d in old]), strict=True):
                digits[d] = digit
        return digits

    factors: list[Factors] = [()] * result.dim()
    for old, new in runs:
        shape = [result.shape[d] for d in new]
        # A repeated element is better read through a quotient than by an index of its own.
        is_repeated = len(old) > 1 and any(
            x.at([Index.of("?") if d == k else Index() for k in range(x.rank)]).count("?") == 0 for d in old
        )
        own = [*map(whole, shape)] if is_repeated else _regrouped([x.form.factors[d] for d in old], shape)
        for d, one in zip(new, own, strict=True):
            factors[d] = one
    view = _view(result, x, factors, place)
    is_split = sum(map(len, factors)) > sum(map(len, x.form.factors))
    return writer.copy(view) if is_split else view


@rule("detach")
def detach(writer: Writer, result: Result, x: Value) -> Value:
    if x.known or not x.dtype.is_floating_point:
        return x
    return Value(x.form, lambda indices: f"detach({x.at(indices)})")


@rule("permute")
def permute(writer: Writer, result: Result, x: Value, dimensions: Sequence[int]) -> Value:
    sources = [d % x.rank for d in dimensions]
    factors = [x.form.factors[d] for d in sources]
    return _view(result, x, factors, lambda indices: [indices[sources.index(d)] for d in range(x.rank)])


@rule("transpose.int", "t")
def transpose(writer: Writer, result: Result, x: Value, first: int = 0, second: int = -1) -> Value:
    dimensions = list(range(x.rank))
    if dimensions:
        dimensions[first], dimensions[second] = dimensions[second], dimensions[first]
    return permute(writer, result, x, dimensions)


@rule("expand")
def expand(writer: Writer, result: Result, x: Value, *_: Any, **_settings: Any) -> Value:
    own = [()] * (result.dim() - x.rank) + list(x.form.factors)
    return Value(
        Form.of(result, [finest([one], extent) for one, extent in zip(own, result.shape, strict=True)]),
        x.broadcast_at,
    )


def first_position(start: Any, extent: int) -> Any:
    return max(start + extent, 0) if start and start < 0 else start or 0


@rule("slice.Tensor")
def take_slice(
    writer: Writer,
    result: Result,
    x: Value,
    d: int = 0,
    start: Any = None,
    end: Any = None,
    step: int = 1,
) -> Value:
    if result.shape == x.shape:
        return x
    first = first_position(start, x.shape[d])
    factors = replaced(x.form.factors, d, whole(result.shape[d]))
    return _view(result, x, factors, lambda indices: replaced(indices, d, indices[d] * step + first))


@rule("select.int")
def select(writer: Writer, result: Result, x: Value, d: int, position: int) -> Value:
    d, fixed = d % x.rank, Index(offset=first_position(position, x.shape[d]))
    return _view(result, x, replaced(x.form.factors, d), lambda indices: [*indices[:d], fixed, *indices[d:]])


@rule("split.Tensor", "split_with_sizes", "unsafe_split")
def split(writer: Writer, results: Sequence[Result], x: Value, _sizes: Any, d: int = 0) -> list[Value]:
    starts = itertools.accumulate((result.shape[d] for result in results), initial=0)
    return [take_slice(writer, result, x, d, start) for result, start in zip(results, starts, strict=False)]


@rule("unbind.int")
def unbind(writer: Writer, results: Sequence[Result], x: Value, d: int = 0) -> list[Value]:
    return [select(writer, result, x, d, position) for position, result in enumerate(results)]


@rule("diagonal.default")
def diagonal(
    writer: Writer, result: Result, x: Value, offset: int = 0, first: int = 0, second: int = 1
) -> Value:
    def place(indices: Indices) -> Indices:
        along = {first % x.rank: indices[-1] + max(-offset, 0), second % x.rank: indices[-1] + max(offset, 0)}
        others = iter(indices)
        return [along[d] if d in along else next(others) for d in range(x.rank)]

    return _view(result, x, Form.of(result).factors, place)


@rule("unfold")
def unfold(writer: Writer, result: Result, x: Value, d: int, _size: int, step: int) -> Value:
    if x.rank == 0:
        return reshape(writer, result, x)
    d %= x.rank
    return _view(
        result,
        x,
        Form.of(result).factors,
        lambda indices: replaced(indices[:-1], d, indices[d] * step + indices[-1]),
    )


def _moved(result: Result, x: Value, text: Callable[[Indices], str]) -> Value:
    """A result with the dimensions of `x`, some of which have other extents."""
    factors = [finest([one], extent) for one, extent in zip(x.form.factors, result.shape, strict=True)]
    return Value(Form(result.dtype, tuple(factors), x.form.order), text)


@rule("flip")
def flip(writer: Writer, result: Result, x: Value, dimensions: Sequence[int]) -> Value:
    flipped = {d % max(x.rank, 1) for d in dimensions}
    return _moved(
        result,
        x,
        lambda indices: x.at(
            [index * -1 + (x.shape[d] - 1) if d in flipped else index for d, index in enumerate(indices)]
        ),
    )


def padded(x: Value, indices: Indices, fill: str, conditions: Sequence[str] = ()) -> str:
    """The element, or `fill` where it is out of range or a condition fails."""
    tests = [
        *conditions,
        *(test for index, extent in zip(indices, x.shape, strict=True) for test in index.within(extent)),
    ]
    return f"({' && '.join(tests)} ? {x.at(indices)} : {fill})" if tests else x.at(indices)


@rule("constant_pad_nd")
def pad(writer: Writer, result: Result, x: Value, widths: Sequence[int], fill: Any = 0) -> Value:
    before = [0] * (x.rank - len(widths) // 2) + list(widths[-2::-2])
    return _moved(
        result,
        x,
        lambda indices: padded(
            x,
            [index - width for index, width in zip(indices, before, strict=True)],
            element(fill, x.dtype, ()),
        ),
    )


@rule("cat")
def concatenate(writer: Writer, result: Result, pieces: Sequence[Value], d: int = 0) -> Value:
    ends = list(itertools.accumulate(piece.shape[d] for piece in pieces))

    def text(indices: Indices) -> str:
        arms = [
            piece.to(result.dtype).at(replaced(indices, d, indices[d] - (end - piece.shape[d])))
            for piece, end in zip(pieces, ends, strict=True)
        ]
        return (
            "".join(f"{indices[d]} < {end} ? {arm} : " for arm, end in zip(arms, ends[:-1], strict=False))
            + arms[-1]
        )

    factors = [
        finest([piece.form.factors[k] for piece in pieces], extent) for k, extent in enumerate(result.shape)
    ]
    return writer.map(Form.of(result, factors), text, pieces)
