"""Definitions as PyTorch operators, which tracers and transforms see."""

import hashlib
import os
import re
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch._library.autograd import make_autograd_impl

from .. import _core
from .._frameworks import HOST, TYPE_NAMES
from .._program import Function
from .._requests import Request
from .tensors import TENSORS

_unnamed: dict[str, Any] = {}
_unnamed_lock = threading.Lock()
os.register_at_fork(
    before=_unnamed_lock.acquire, after_in_parent=_unnamed_lock.release, after_in_child=_unnamed_lock.release
)


def _schema(are_tensors: Sequence[bool], requests: Sequence[Request]) -> str:
    parameters = [f"{'Tensor' if flag else 'Scalar'} p{p}" for p, flag in enumerate(are_tensors)]
    parameters += [f"Tensor({name}!) {name}" for name in _buffer_names(requests)]
    count = sum(request.kind == "new" for request in requests)
    return f"({', '.join(parameters)}) -> " + (
        "Tensor" if count == 1 else f"({', '.join(['Tensor'] * count)})"
    )


def _buffer_names(requests: Sequence[Request]) -> list[str]:
    return [f"b{o}" for o, request in enumerate(requests) if request.has_buffer]


def _type_and_shape(tensor: torch.Tensor) -> tuple[int, list[int]]:
    """Kernels are specialised by shape, so a symbolic size is fixed to its present value."""
    return TYPE_NAMES.index(str(tensor.dtype).removeprefix("torch.")), [int(size) for size in tensor.shape]


def _describe(value: Any) -> object:
    if isinstance(value, torch.Tensor):
        return _type_and_shape(value)
    return float(value) if isinstance(value, float | torch.SymFloat) else int(value)


def _stand_in(buffer: torch.Tensor) -> object:
    """A buffer can decide the shapes of other outputs. This one's memory is never touched."""
    return _core.make_tensor(*_type_and_shape(buffer), HOST).to_dlpack()


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, (tuple, list)) else (results,)


def register(
    name: str, function: Function, are_tensors: Sequence[bool], kinds: Sequence[str] | None = None
) -> Any:
    """The operator takes the inputs, then the buffers that the `kinds` of request need. It returns the new
    outputs, which by default are all."""
    blanks = [Request(kind) for kind in kinds or ["new"] * len(function.output_names)]
    count = len(are_tensors)

    def split(values: Sequence[Any]) -> tuple[Sequence[Any], list[Request]]:
        buffers = iter(values[count:])
        return values[:count], [Request(one.kind, next(buffers)) if one.has_buffer else one for one in blanks]

    def select_new(results: Sequence[Any]) -> Any:
        new = tuple(result for result, one in zip(results, blanks, strict=True) if one.kind == "new")
        return new[0] if len(new) == 1 else new or None

    def run(*values: Any) -> Any:
        inputs, requests = (values, None) if kinds is None else split(values)
        results = function._run(TENSORS, function._place(inputs, requests)[1], inputs, requests)
        return results if kinds is None else select_new(as_tuple(results))

    def infer(*values: Any) -> Any:
        inputs, requests = split(values)
        outputs = [(one.kind, _stand_in(one.buffer) if one.has_buffer else None) for one in requests]
        call = _core.Call(function._native, [_describe(value) for value in inputs], outputs, 0)
        like = min((one for one in values if isinstance(one, torch.Tensor)), key=lambda one: one.is_cpu)
        types = [(getattr(torch, TYPE_NAMES[number]), shape) for number, shape in call.output_types]
        return select_new([like.new_empty(shape, dtype=dtype) for dtype, shape in types])

    schema = _schema(are_tensors, blanks)
    operator = torch.library.custom_op(name, run, mutates_args=_buffer_names(blanks), schema=schema)
    operator.register_fake(infer)
    _refuse_tangents(operator, function.__name__)
    return operator


def _refuse_tangents(operator: Any, definition: str) -> None:
    """A custom operator drops tangents, which then count as zeros. Only its autograd kernel sees them under
    every nesting of transforms, and a kernel for one backend takes precedence over PyTorch's general one."""
    general = make_autograd_impl(operator._opoverload, operator)

    def kernel(keys: Any, *values: Any) -> Any:
        if TENSORS.has_tangent(values):
            raise NotImplementedError(f"`{definition}` has no forward-mode derivative (jvp)")
        return general(keys, *values)

    for key in ("AutogradCPU", "AutogradCUDA"):
        operator._lib.impl(operator._name, kernel, key, with_keyset=True)


def call_as_operator(function: Function, inputs: Sequence[Any], requests: list[Request] | None) -> Any:
    """Registers the operator on first use. Its name stands for all that decides its results, so that a saved
    graph can never call another definition."""
    requests = requests or [Request("new")] * len(function.output_names)
    are_tensors = [isinstance(value, torch.Tensor) for value in inputs]
    kinds = [request.kind for request in requests]
    source, _, device, strict = function._program._arguments
    digest = hashlib.sha256(
        repr((source, function.__name__, device, strict, are_tensors, kinds)).encode()
    ).hexdigest()
    stem = re.sub(r"\W+", "_", function.__name__)  # That of a derivative has brackets.
    name = f"tensor_comprehensions::{stem}_{digest[:16]}"
    with _unnamed_lock:
        if name not in _unnamed:
            _unnamed[name] = register(name, function, are_tensors, kinds)

    as_they_are = (torch.Tensor, torch.SymInt, torch.SymFloat)
    values = [
        value if isinstance(value, as_they_are) else TENSORS.share(value, parameter)
        for value, parameter in zip(inputs, function.parameter_names, strict=True)
    ]
    for request, output in zip(requests, function.output_names, strict=True):
        if request.has_buffer:
            values.append(request.claim(TENSORS, output))
    new = iter(as_tuple(_unnamed[name](*values)))
    results = tuple(next(new) if request.kind == "new" else request.buffer for request in requests)
    return results[0] if len(results) == 1 else results
