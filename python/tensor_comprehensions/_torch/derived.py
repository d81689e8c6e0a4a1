"""Any function in PyTorch's autograd and `vmap`, by the definitions that the compiler derives from it."""

import functools
import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from .. import _core
from .._derivation import Step, backward_of, derive, plan_step
from .._program import Function, as_tuple
from .._requests import Request
from .operators import Operator
from .shapes import describe, has_symbols, without_float_symbols
from .tensors import TENSORS

KEPT_STEPS = 256

_unnamed: dict[tuple[Any, ...], Operator] = {}
_unnamed_lock = threading.Lock()
os.register_at_fork(
    before=_unnamed_lock.acquire, after_in_parent=_unnamed_lock.release, after_in_child=_unnamed_lock.release
)


def _call_as_operator(function: Function, inputs: Sequence[Any], requests: list[Request] | None) -> Any:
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


def _call(function: Function, *values: Any) -> tuple[Any, ...]:
    """The batches of `is_grads_batched` and `vectorize` look like plain tensors, but need an operator."""
    is_batched = torch._C._functorch.is_legacy_batchedtensor
    if any(isinstance(value, torch.Tensor) and is_batched(value) for value in values):
        return as_tuple(_call_as_operator(function, values, None))
    return function._dispatch(values)


def _present(values: Iterable[Any], positions: Iterable[int]) -> dict[int, Any]:
    return {position: value for position, value in zip(positions, values, strict=True) if value is not None}


def _save(context: Any, values: Sequence[Any], stand_ins: dict[int, torch.Tensor]) -> list[torch.Tensor]:
    """Hands autograd the tensors among `values` that have no stand-in, and gives them."""
    context.others = [
        stand_ins.get(position) if isinstance(value, torch.Tensor) else value
        for position, value in enumerate(values)
    ]
    tensors = [value for value, other in zip(values, context.others, strict=True) if other is None]
    context.save_for_backward(*tensors)
    context.set_materialize_grads(False)  # An output that nothing depends on then has the gradient None.
    return tensors


def _restore(context: Any) -> list[Any]:
    tensors = iter(context.saved_tensors)
    return [next(tensors) if other is None else other for other in context.others]


def _gradients(
    function: Function,
    inputs: Sequence[Any],
    needed: Sequence[bool],
    given: dict[int, Any],
    saved: Sequence[Any] = (),
) -> list[Any]:
    """An entry per input, from the gradients `given` for some outputs."""
    entries: list[Any] = [None] * len(inputs)
    wanted = [position for position, is_needed in enumerate(needed) if is_needed]
    if not given or not wanted:
        return entries
    backward = backward_of(function, wanted, given, len(saved))
    for position, gradient in zip(wanted, _call(backward, *inputs, *saved, *given.values()), strict=True):
        like = inputs[position]
        # A scalar has any rank, and may lie on the host.
        entries[position] = (
            gradient.reshape(like.shape).to(like.device) if function._is_scalar[position] else gradient
        )
    return entries


class Recomputing(torch.autograd.function._SingleLevelFunction):  # type: ignore[misc]
    """Saves only the inputs, so it works in either mode and for any sizes. Like PyTorch's own formulas, it
    serves one level of the transforms, and leaves the outer ones to the dispatcher."""

    @staticmethod
    def forward(context: Any, operator: Operator, below: Callable[[], Any], *inputs: Any) -> tuple[Any, ...]:
        with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):  # For the outer levels.
            results = as_tuple(below())
        context.operator = operator
        context.are_floating = [result.is_floating_point() or result.is_complex() for result in results]
        context.save_for_forward(*_save(context, inputs, {}))
        return results

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        given, needed = _present(gradients, context.operator.new), context.needs_input_grad[2:]
        return None, None, *_gradients(context.operator.function, _restore(context), needed, given)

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
            results = iter(_call(derive("jvp", function, given, wanted), *inputs, *moved))
        return tuple(next(results) if flag else None for flag in context.are_floating)


class Saving(torch.autograd.Function):  # type: ignore[misc]
    """A training step, whose forward pass saves what is worth saving."""

    @staticmethod
    def forward(
        context: Any,
        run: Callable[..., tuple[Any, ...]],
        step: Step,
        stand_ins: dict[int, torch.Tensor],
        *inputs: Any,
    ) -> tuple[Any, ...]:
        results = run(inputs)
        _save(context, [*inputs, *step.saved_of(results)], stand_ins)
        context.function, context.twins = step.function, step.twins
        return results[: len(step.function.output_names)]

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        values, count = _restore(context), len(context.function.parameter_names)
        # Autograd does not know how saved temporaries depend on the inputs, which a second derivative needs.
        # And strict mode, if it has been switched on since, would have saved others.
        starts_anew = torch.is_grad_enabled() or context.function._in_mode(TENSORS) is not context.function
        saved = () if starts_anew else values[count:]
        given = _present(gradients, range(len(gradients)))
        needed = context.needs_input_grad[3:]
        twins = {later: first for later, first in context.twins.items() if needed[later] and needed[first]}
        computed = [is_needed and position not in twins for position, is_needed in enumerate(needed)]
        entries = _gradients(context.function, values[:count], computed, given, saved)
        return None, None, None, *(entries[twins.get(position, position)] for position in range(count))


def _stand_ins(step: Step, inputs: Sequence[Any]) -> dict[int, torch.Tensor]:
    """For the inputs that the backward pass does not read. They take no memory."""
    return {
        position: value.new_zeros((), requires_grad=False).expand(value.shape)
        for position, value in enumerate(inputs)
        if isinstance(value, torch.Tensor)
        and position not in step.read_inputs
        and not step.function._is_scalar[position]
    }


def _learning(inputs: Sequence[Any]) -> tuple[int, ...]:
    return tuple([p for p, value in enumerate(inputs) if getattr(value, "requires_grad", False)])


def _train_recorded(function: Function, inputs: Sequence[Any]) -> tuple[Any, ...]:
    """A tracer must see the stand-ins being made, so they are not kept."""
    function = function._in_mode(TENSORS)
    if any(map(TENSORS.needs_operators, inputs)):
        call = function._prepare_described([describe(value) for value in inputs])
    else:
        call = function._prepare_inputs(inputs)
    step = _remembered(
        function,
        (call.problem_number, _learning(inputs), None),
        lambda: plan_step(function, call, _learning(inputs)),
    )
    return as_tuple(Saving.apply(step.forward._dispatch, step, _stand_ins(step, inputs), *inputs))


def _remembered(function: Function, key: Any, make: Callable[[], Any]) -> Any:
    known = function._steps.get(key)
    if known is None:
        if len(function._steps) >= KEPT_STEPS:
            function._steps.clear()
        known = function._steps[key] = make()
    return known


def train(
    function: Function, device: int, inputs: Sequence[Any], has_one_form: bool = False
) -> tuple[Any, ...]:
    """For a call that nothing records. A definition that fixes all types and shapes `has_one_form`."""
    function, learning = function._in_mode(TENSORS), _learning(inputs)

    def plan() -> tuple[Any, ...]:
        step = plan_step(function, function._prepare(TENSORS, device, inputs, None), learning)
        return (
            lambda values: as_tuple(step.forward._run(TENSORS, device, values, None)),
            step,
            _stand_ins(step, inputs),
        )

    form = None if has_one_form else function._prepare(TENSORS, device, inputs, None).problem_number
    results: tuple[Any, ...] = Saving.apply(*_remembered(function, (form, learning, device), plan), *inputs)
    return results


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
        return operator.packed(_train_recorded(operator.function, values))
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
    results = as_tuple(_call_as_operator(derive("vmap", function, batched), inputs, operator.blanks))
    return operator.new_of(results), operator.packed([0] * len(operator.new))


def with_derived_rules(operator: Operator) -> Operator:
    operator.set_autograd_kernel(functools.partial(_differentiate, operator))
    if not operator.buffers:
        operator.definition.register_vmap(functools.partial(_batch, operator))
    return operator


def call_in_sight(function: Function, inputs: Sequence[Any], requests: list[Request] | None) -> Any:
    """A call that autograd may track, or that something records. The dispatcher is left out where it can
    be."""
    if TENSORS.is_recorded(inputs) or TENSORS.has_tangent(inputs):
        return _call_as_operator(function, inputs, requests)
    if not TENSORS.tracks_gradient(inputs):
        return function._run(TENSORS, function._place(inputs, requests)[1], inputs, requests)
    if any(request.kind != "new" for request in requests or ()):
        return _call_as_operator(function, inputs, requests)
    return Operator.packed(train(function, function._place(inputs, None)[1], inputs))
