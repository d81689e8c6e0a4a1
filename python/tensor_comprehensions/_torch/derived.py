"""Any function in PyTorch's autograd and `vmap`, by the definitions that the compiler derives from it."""

import functools
import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function, unwrap_dead_wrappers
from torch.autograd import forward_ad

from .. import _core
from .._derivation import derive
from .._program import Function, as_tuple
from .._requests import Request
from .operators import Operator
from .shapes import has_symbols, without_float_symbols
from .steps import call_pass, gradients_of, train, train_quickly, train_recorded
from .tensors import TENSORS

_unnamed: dict[tuple[Any, ...], Operator] = {}
_unnamed_lock = threading.Lock()
os.register_at_fork(
    before=_unnamed_lock.acquire, after_in_parent=_unnamed_lock.release, after_in_child=_unnamed_lock.release
)


def call_as_operator(function: Function, inputs: Sequence[Any], requests: list[Request] | None) -> Any:
    """Registers the operator on first use. Its name stands for all that decides its results, so that a saved
    graph can never call another definition."""
    requests = requests or [Request("new")] * len(function.output_names)
    inputs = without_float_symbols(function, inputs, requests)
    are_tensors = tuple(isinstance(value, torch.Tensor) for value in inputs)
    kinds = tuple(request.kind for request in requests)
    key = (function._key, are_tensors, kinds)
    with _unnamed_lock:
        if key not in _unnamed:
            stem = re.sub(r"\W+", "_", function.__name__)  # That of a derivative has brackets.
            digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
            operator = Operator(f"tensor_comprehensions::{stem}_{digest}", function, are_tensors, kinds)
            _unnamed[key] = with_derived_rules(operator)
    return _unnamed[key](inputs, requests)


def _present(values: Iterable[Any], positions: Iterable[int]) -> dict[int, Any]:
    return {position: value for position, value in zip(positions, values, strict=True) if value is not None}


def _save(context: Any, values: Sequence[Any]) -> list[torch.Tensor]:
    """Hands autograd the tensors among `values`, and gives them."""
    context.others = [None if isinstance(value, torch.Tensor) else value for value in values]
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    context.save_for_backward(*tensors)
    context.set_materialize_grads(False)  # An output that nothing depends on then has the gradient None.
    return tensors


def _restore(context: Any) -> list[Any]:
    """After `torch.func.vjp` has returned, what it saved is still wrapped, and has no memory to share."""
    tensors = iter(unwrap_dead_wrappers(context.saved_tensors))
    return [next(tensors) if other is None else other for other in context.others]


class Recomputing(torch.autograd.function._SingleLevelFunction):  # type: ignore[misc]
    """Saves only the inputs, so it works in either mode and for any sizes. Like PyTorch's own formulas, it
    serves one level of the transforms, and leaves the outer ones to the dispatcher."""

    @staticmethod
    def forward(context: Any, operator: Operator, below: Callable[[], Any], *inputs: Any) -> tuple[Any, ...]:
        with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):  # For the outer levels.
            results = as_tuple(below())
        context.operator = operator
        context.are_floating = [result.is_floating_point() or result.is_complex() for result in results]
        context.save_for_forward(*_save(context, inputs))
        return results

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        given, needed = _present(gradients, context.operator.new), context.needs_input_grad[2:]
        wanted = [position for position, is_needed in enumerate(needed) if is_needed]
        found = gradients_of(context.operator.function, _restore(context), wanted, given, {})
        return None, None, *map(found.get, range(len(needed)))

    @staticmethod
    def jvp(context: Any, _operator: None, _below: None, *tangents: Any) -> tuple[Any, ...]:
        function, outputs = context.operator.function, context.operator.new
        given = _present(tangents, range(len(tangents)))
        wanted = [position for position, flag in zip(outputs, context.are_floating, strict=True) if flag]
        if not given or not wanted:
            return (None,) * len(outputs)
        with forward_ad._set_fwd_grad_enabled(True):
            inputs = [
                forward_ad.unpack_dual(value, level=0).primal if position in given else value
                for position, value in enumerate(_restore(context))
            ]
            device = TENSORS.devices[function._place(inputs, None)[1]]
            moved = [tangent.to(device) for tangent in given.values()]
            results = iter(call_pass(derive("jvp", function, given, wanted), *inputs, *moved))
        return tuple(next(results) if flag else None for flag in context.are_floating)


def _differentiate(operator: Operator, keys: Any, *values: Any) -> Any:
    has_tangent = TENSORS.has_tangent(values, in_operator=True)
    if not has_tangent and not TENSORS.tracks_gradient(values):
        return operator.below_autograd(keys, *values)
    if operator.buffers:
        raise _core.ArgumentError(
            f"an input of `{operator.function.__name__}` requires a gradient, "
            "which a buffer in `outputs` would lose"
        )
    # What is worth saving depends on the sizes, and a second derivative or a tangent could not use it.
    if (
        len(operator.new) == len(operator.blanks)
        and not torch._C._are_functorch_transforms_active()
        and not has_tangent
        and not has_symbols(values)
    ):
        return operator.packed(train_recorded(operator.function, values))
    with enable_single_level_autograd_function():
        return operator.packed(
            Recomputing.apply(operator, lambda: operator.below_autograd(keys, *values), *values)
        )


def _batch(operator: Operator, _info: Any, dimensions: Sequence[int | None], *values: Any) -> tuple[Any, Any]:
    function = operator.function
    batched = _present(dimensions, range(len(values)))
    inputs = list(values)
    for position, dimension in batched.items():
        inputs[position] = inputs[position].movedim(dimension, 0)
        if function._is_scalar[position]:  # It has any rank, and may lie on the host.
            device = TENSORS.devices[function._place(values, None)[1]]
            inputs[position] = inputs[position].unsqueeze(1).flatten(1).squeeze(1).to(device)
    results = as_tuple(call_as_operator(derive("vmap", function, batched), inputs, operator.blanks))
    return operator.new_of(results), operator.packed([0] * len(operator.new))


def _call_per_item(
    operator: Operator, info: Any, dimensions: Sequence[int | None], *values: Any
) -> tuple[Any, Any]:
    """Each item of the batch updates its own part of the buffers."""
    name = operator.function.__name__
    if None in dimensions[-len(operator.buffers) :]:
        raise _core.ArgumentError(
            f"under `vmap`, each item would write the same buffer of `{name}`; pass the buffer as a batched "
            "argument, or use the call's result"
        )
    if info.batch_size == 0:
        raise _core.ArgumentError(
            f"under `vmap`, a call of `{name}` with buffers needs a batch that is not empty"
        )
    results = []
    for item in range(info.batch_size):
        own = [one if d is None else one.select(d, item) for one, d in zip(values, dimensions, strict=True)]
        results.append(as_tuple(operator.overload(*own))[: len(operator.new)])
    stacked = [*map(torch.stack, zip(*results, strict=True))]
    return operator.packed(stacked), operator.packed([0] * len(stacked))


def with_derived_rules(operator: Operator) -> Operator:
    operator.set_autograd_kernel(functools.partial(_differentiate, operator))
    operator.definition.register_vmap(
        functools.partial(_call_per_item if operator.buffers else _batch, operator)
    )
    return operator


def call_in_sight(function: Function, inputs: Sequence[Any], requests: list[Request] | None) -> Any:
    """A call that autograd may track, or that something records. The dispatcher is left out where it can
    be."""
    if requests is None and (learning := TENSORS.shortcut.learning(inputs)):
        results = train_quickly(function, learning, inputs)
        if results is not None:
            return Operator.packed(results)
    if TENSORS.is_recorded(inputs) or TENSORS.has_tangent(inputs) or TENSORS.are_meta(inputs):
        return call_as_operator(function, inputs, requests)
    if not TENSORS.tracks_gradient(inputs):
        return function._run(TENSORS, function._place(inputs, requests)[1], inputs, requests)
    if any(request.kind != "new" for request in requests or ()):
        return call_as_operator(function, inputs, requests)
    return Operator.packed(train(function, inputs))
