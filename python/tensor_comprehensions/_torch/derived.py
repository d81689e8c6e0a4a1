"""Any function in PyTorch's autograd, by the definitions that the compiler derives from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._frameworks import TYPE_NAMES
from .._program import Function
from .._requests import SKIP, Request
from .operators import as_tuple, call_as_operator
from .tensors import TENSORS

KEPT_STEPS = 256
FLOATING = {number for number, name in enumerate(TYPE_NAMES) if "float" in name}


def _derive(
    kind: str,
    function: Function,
    inputs: Iterable[int],
    outputs: Iterable[int] = (),
    saved: int | None = None,
) -> Function:
    words = [function.__name__] if saved is None else [function.__name__, str(saved)]
    words += [function.parameter_names[position] for position in inputs]
    words += [function.output_names[position] for position in outputs]
    return function._program[f"{kind}({', '.join(words)})"]


def _call(function: Function, *values: Any) -> tuple[Any, ...]:
    """The batches of `is_grads_batched` and `vectorize` look like plain tensors, but need an operator."""
    is_batched = torch._C._functorch.is_legacy_batchedtensor
    if any(isinstance(value, torch.Tensor) and is_batched(value) for value in values):
        return as_tuple(call_as_operator(function, values, None))
    return as_tuple(function(*values))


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
    backward = _derive("backward" if saved else "grad", function, wanted, given, len(saved) or None)
    for position, gradient in zip(wanted, _call(backward, *inputs, *saved, *given.values()), strict=True):
        like = inputs[position]
        # A scalar has any rank, and may lie on the host.
        entries[position] = (
            gradient.reshape(like.shape).to(like.device) if function._is_scalar[position] else gradient
        )
    return entries


@dataclass(frozen=True)
class Selection:
    """A function, and the positions of the outputs that a call asks for."""

    function: Function
    outputs: tuple[int, ...]


class Recomputing(torch.autograd.Function):  # type: ignore[misc]
    """Saves only the inputs, so it works in either mode, under every transform and under tracers."""

    generate_vmap_rule = True

    @staticmethod
    def forward(selection: Selection, *inputs: Any) -> tuple[Any, ...]:
        function = selection.function
        requests = [
            Request("new") if o in selection.outputs else SKIP for o in range(len(function.output_names))
        ]
        if TENSORS.is_recorded(inputs):
            results = call_as_operator(function, inputs, requests)
        else:
            results = function._run(TENSORS, function._place(inputs, None)[1], inputs, requests)
        return tuple(result for result in as_tuple(results) if result is not None)

    @staticmethod
    def setup_context(context: Any, arguments: Sequence[Any], results: Sequence[Any]) -> None:
        context.selection = arguments[0]
        context.are_floating = [result.is_floating_point() for result in results]
        context.save_for_forward(*_save(context, arguments[1:], {}))

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        given = _present(gradients, context.selection.outputs)
        return None, *_gradients(
            context.selection.function, _restore(context), context.needs_input_grad[1:], given
        )

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        function, outputs = context.selection.function, context.selection.outputs
        given = _present(tangents, range(len(tangents)))
        wanted = [position for position, flag in zip(outputs, context.are_floating, strict=True) if flag]
        if not given or not wanted:
            return (None,) * len(outputs)
        inputs = _restore(context)
        device = max(
            (value.device for value in inputs if isinstance(value, torch.Tensor)),
            key=lambda one: one.type != "cpu",
        )
        moved = [tangent.to(device) for tangent in given.values()]
        results = iter(_call(_derive("jvp", function, given, wanted), *inputs, *moved))
        return tuple(next(results) if flag else None for flag in context.are_floating)


@dataclass(frozen=True)
class Step:
    """How calls with one set of types and shapes, and the same inputs to learn, divide their work."""

    function: Function
    forward: Function
    """Gives the function's outputs, then the temporaries to save."""
    saved_outputs: list[int]
    stand_ins: dict[int, torch.Tensor]
    """For the inputs of which the backward pass needs only the type and shape. They take no memory."""


class Saving(torch.autograd.Function):  # type: ignore[misc]
    """A training step, whose forward pass saves what is worth saving."""

    @staticmethod
    def forward(context: Any, step: Step, device: int, *inputs: Any) -> tuple[Any, ...]:
        results = as_tuple(step.forward._run(TENSORS, device, inputs, None))
        count = len(step.function.output_names)
        _save(
            context,
            [*inputs, *(results[position] for position in step.saved_outputs), *results[count:]],
            step.stand_ins,
        )
        context.function = step.function
        return results[:count]

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        values, count = _restore(context), len(context.function.parameter_names)
        # Autograd does not know how saved temporaries depend on the inputs, which a second derivative needs.
        # And strict mode, if it has been switched on since, would have saved others.
        starts_anew = torch.is_grad_enabled() or context.function._in_mode(TENSORS) is not context.function
        saved = () if starts_anew else values[count:]
        given = _present(gradients, range(len(gradients)))
        return (
            None,
            None,
            *_gradients(context.function, values[:count], context.needs_input_grad[2:], given, saved),
        )


def _step_for(function: Function, device: int, inputs: Sequence[Any]) -> Step:
    call = function._prepare(TENSORS, device, inputs, None)
    learning = tuple(p for p, value in enumerate(inputs) if getattr(value, "requires_grad", False))
    key = (call.problem_number, learning)
    step: Step | None = function._steps.get(key)
    if step is not None:
        return step
    read: Sequence[int] = ()
    outputs: list[int] = []
    count = 0
    if any(number in FLOATING for number, _ in call.output_types):
        read, outputs, count = call.saving(_derive("forward", function, learning, saved=0).__name__)
    stand_ins = {
        position: value.new_zeros((), requires_grad=False).expand(value.shape)
        for position, value in enumerate(inputs)
        if isinstance(value, torch.Tensor) and position not in read and not function._is_scalar[position]
    }
    if len(function._steps) >= KEPT_STEPS:
        function._steps.clear()
    forward = _derive("forward", function, learning, saved=count) if count else function
    function._steps[key] = step = Step(function, forward, outputs, stand_ins)
    return step


def call_with_derivatives(function: Function, inputs: Sequence[Any], requests: list[Request] | None) -> Any:
    """No request has a buffer."""
    kinds = [request.kind for request in requests] if requests else ["new"] * len(function.output_names)
    if "skip" in kinds or TENSORS.is_recorded(inputs) or TENSORS.has_tangent(inputs):
        outputs = tuple(position for position, kind in enumerate(kinds) if kind == "new")
        new = iter(Recomputing.apply(Selection(function, outputs), *inputs))
        results = tuple(next(new) if kind == "new" else None for kind in kinds)
    else:
        device = function._place(inputs, None)[1]
        results = Saving.apply(_step_for(function._in_mode(TENSORS), device, inputs), device, *inputs)
    return results[0] if len(results) == 1 else results


def register_derived_backward(operator: Any, function: Function) -> None:
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        given = _present(gradients, range(len(gradients)))
        return tuple(_gradients(function, _restore(context), context.needs_input_grad, given))

    operator.register_autograd(backward, setup_context=lambda ctx, inputs, output: _save(ctx, inputs, {}))
