"""Turns a sum that a Python loop has unrolled, such as `sum(x[:, k] * w[k] for k in range(4))`, into a
reduction. Its gradient is then one statement, and not one for each term."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from .indices import Index
from .recording import Call
from .rules import pointwise, views
from .sizes import sized
from .values import Unsupported, Value
from .writer import Expressions, Space, Writer

_LEAST_TERMS = 3


class Origin(NamedTuple):
    """How a value with one reader came about."""

    call: Call
    operands: Sequence[Value]
    series: "_Series | None" = None
    """If it is a sum, unless its terms have turned out to have no general one."""


class _Series(NamedTuple):
    """The first two terms fix the general one, so each later term need only be compared with them."""

    head: tuple[Value, ...]
    length: int


def _settings(origin: Origin) -> list[Any]:
    leaves = tree_leaves((origin.call.arguments, origin.call.settings))
    return [torch.Tensor if isinstance(leaf, torch.Tensor) else sized(leaf) for leaf in leaves]


def _place(origin: Origin) -> tuple[list[Any], Any]:
    """What a call shares with its like in the other terms, and the first element that it picks. If it picks
    any, the former begins with the dimension."""
    call, x = origin.call, origin.operands[0]
    if call.rule not in (views.select, views.take_slice) or call.settings:
        return [*_settings(origin), *call.settings], 0
    defaults: list[Any] = [None, 0, None, None, 1]
    _, d, start, _, step = _settings(origin) + defaults[len(call.arguments) :]
    return [d % x.rank, step], views.first_position(start, x.shape[d])


def _general_term(terms: Sequence[Value], last: int, k: Index) -> Value:
    """The one that gives the three `terms` where `k` is 0, 1 and `last`."""
    first = terms[0]
    if all(one is first for one in terms):
        return first
    if not all(one.origin and one.origin.operands and one.origin.call.is_plain() for one in terms):
        raise Unsupported("different tensors, products or random numbers")
    kinds = [(one.origin.call.rule, one.dtype, one.shape) for one in terms]
    shared, starts = zip(*(_place(one.origin) for one in terms), strict=True)
    if kinds.count(kinds[0]) < len(terms) or shared.count(shared[0]) < len(terms):
        raise Unsupported("different operators")
    step = starts[1] - starts[0]
    if not all(isinstance(start, int) for start in starts) or starts[2] != starts[0] + last * step:
        raise Unsupported("uneven steps")

    columns = zip(*(one.origin.operands for one in terms), strict=True)
    operands = [_general_term(ones, last, k) for ones in columns]
    if step:
        x, d = operands[0], shared[0][0]
        operands = [Value(x.form, lambda indices: x.at(views.replaced(indices, d, indices[d] + k * step)))]
    if all(new is old for new, old in zip(operands, first.origin.operands, strict=True)):
        return first
    call: Call = first.origin.call
    return call.lower(Expressions(), operands)[0]


def _is_sum(x: Value) -> bool:
    """Python's `sum` begins by adding 0."""
    return (
        x.origin is not None
        and x.origin.call.rule is pointwise.add
        and _settings(x.origin) in ([torch.Tensor, torch.Tensor], [torch.Tensor, 0])
        and all((one.dtype, one.shape) == (x.dtype, x.shape) for one in x.origin.operands)
    )


def rolled_up(writer: Writer, x: Value) -> Value:
    """`x` itself, unless it is such a sum. It must have seen each partial sum before."""
    if not (x.dtype.is_floating_point and _is_sum(x)):
        return x
    before, *added = x.origin.operands
    series = before.origin.series if _is_sum(before) else _Series((before,), 1)
    if series is None:
        return x
    terms, length = (*series.head, *added), series.length + len(added)
    origin = x.origin._replace(series=_Series(terms[:2], length))
    if len(terms) < _LEAST_TERMS:
        return dataclasses.replace(x, origin=origin)
    reduced = [(length,)]
    try:
        term = _general_term(terms, length - 1, Space("k", reduced).indices[0])
    except Unsupported:
        return x
    total = writer.reduce("+", x.form, reduced, lambda outer, _: term.at(outer))
    return Value(total.form, total.at, total.name, origin=origin)
