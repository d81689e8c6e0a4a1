"""The types and shapes of a call on tensors that have no data, and whose sizes may be symbols."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import _core
from .._frameworks import TYPE_NAMES
from .._program import Function
from .._requests import Request
from .._signature import Described
from .formulas import Place, find_formulas

_UNKNOWN_SIZE = 720
"""Stands for a size that comes from data."""


def _hint(size: Any) -> Any:
    if not isinstance(size, torch.SymInt):
        return size
    return _UNKNOWN_SIZE if size.node.hint is None else int(size.node.hint)


def type_number(dtype: torch.dtype) -> int:
    name = str(dtype).removeprefix("torch.")
    if name not in TYPE_NAMES:
        raise _core.ArgumentError(f"the language lacks the type {name}")
    return TYPE_NAMES.index(name)


def describe(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return Described(type_number(value.dtype), tuple(value.shape))
    return float(value) if isinstance(value, torch.SymFloat) else value


def _map_sizes(change: Any, value: Any) -> Any:
    return (
        value._replace(shape=tuple(map(change, value.shape)))
        if isinstance(value, Described)
        else change(value)
    )


def has_symbols(values: Sequence[Any]) -> bool:
    sizes = (size for value in values for size in getattr(value, "shape", [value]))
    return any(isinstance(size, torch.SymInt) for size in sizes)


def _prepare(function: Function, values: Sequence[Any], kinds: Sequence[str]) -> _core.Call:
    """`values` are the inputs, then a buffer or None for each output."""
    count = len(function.parameter_names)
    return function._prepare_described(values[:count], [*map(Request, kinds, values[count:])])


def _symbolic_shapes(
    function: Function, values: Sequence[Any], kinds: tuple[str, ...]
) -> list[Sequence[Any]]:
    symbols: dict[Any, torch.SymInt] = {}
    places: list[Place] = []
    count = len(function.parameter_names)
    for position, value in enumerate(values):
        # The slots of the buffers that a call starts from come before those of all that it writes.
        slots = [position, position + len(kinds)] if position >= count else [position]
        for dimension, size in enumerate(value.shape) if isinstance(value, Described) else [(None, value)]:
            if isinstance(size, torch.SymInt) and not size.node.expr.is_number:
                symbols.setdefault(size.node.expr, size)
                places += [(slot, dimension, list(symbols).index(size.node.expr)) for slot in slots]
    call = _prepare(function, [_map_sizes(_hint, value) for value in values], kinds)
    if formulas := find_formulas(call, places):
        return formulas.shapes_for(list(symbols.values()))
    for size in symbols.values():
        torch._check(size == _hint(size))
    return [shape for _, shape in call.output_types]


def _shapes(function: Function, values: Sequence[Any], kinds: tuple[str, ...]) -> list[Sequence[Any]]:
    """Those of a derived function follow from its primal's."""

    def of_primal(inputs: Sequence[Any]) -> list[Sequence[Any]]:
        count = len(primal.output_names)
        return _shapes(primal, [*inputs[: len(primal.parameter_names)], *[None] * count], ("new",) * count)

    if function._origin is None or function._origin.kind == "forward":
        return _symbolic_shapes(function, values, kinds)
    kind, primal, inputs, outputs = function._origin
    if kind == "vmap":
        items = [one._replace(shape=one.shape[1:]) if p in inputs else one for p, one in enumerate(values)]
        return [[values[inputs[0]].shape[0], *shape] for shape in of_primal(items)]
    if kind == "jvp":
        return [shape for position, shape in enumerate(of_primal(values)) if position in outputs]
    return [() if primal._is_scalar[position] else values[position].shape for position in inputs]


def without_float_symbols(
    function: Function, inputs: Sequence[Any], requests: Sequence[Request]
) -> Sequence[Any]:
    """An operator would tie the graph to the value of such a number, but not to that of a tensor."""
    if not any(isinstance(value, torch.SymFloat) for value in inputs):
        return inputs
    given = [*inputs, *(request.buffer for request in requests)]
    numbers = [
        0.0 if isinstance(value, torch.SymFloat) else _map_sizes(_hint, describe(value)) for value in given
    ]
    types, like = (
        _prepare(function, numbers, [request.kind for request in requests]).input_types,
        _leading(given),
    )
    return [
        (like.new_ones((), dtype=torch.float64) * value).to(getattr(torch, TYPE_NAMES[number]))
        if isinstance(value, torch.SymFloat)
        else value
        for value, number in zip(inputs, types, strict=True)
    ]


def _leading(values: Sequence[Any]) -> torch.Tensor:
    """A tensor on the call's device."""
    return min((one for one in values if isinstance(one, torch.Tensor)), key=lambda one: one.is_cpu)


def new_outputs(function: Function, inputs: Sequence[Any], requests: Sequence[Request]) -> list[torch.Tensor]:
    """Empty tensors like those that the call would make."""
    given = [*inputs, *(request.buffer for request in requests)]
    values, kinds = [describe(value) for value in given], tuple(request.kind for request in requests)
    types = _prepare(function, [_map_sizes(_hint, value) for value in values], kinds).output_types
    shapes = _shapes(function, values, kinds) if has_symbols(given) else [shape for _, shape in types]
    like = _leading(given)
    return [
        like.new_empty(shape, dtype=getattr(torch, TYPE_NAMES[number]))
        for (number, _), shape, kind in zip(types, shapes, kinds, strict=True)
        if kind == "new"
    ]
