"""Definitions in PyTorch's autograd, with a backward that the user has written."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._functorch.config
from torch._functorch.utils import unwrap_dead_wrappers
from torch._library.autograd import make_autograd_impl

from .. import _core
from .._pairing import Kind, Pairing, pair
from .._program import Function, as_tuple
from .derived import with_derived_rules
from .operators import Operator
from .tensors import TENSORS

Form = tuple[torch.Size, torch.dtype, torch.device]
"""What a gradient shares with its tensor."""


def _forms(values: Sequence[Any]) -> dict[int, Form]:
    return {
        position: (value.shape, value.dtype, value.device)
        for position, value in enumerate(values)
        if isinstance(value, torch.Tensor)
    }


def _save(
    context: Any, forward: Callable[..., Any], pairing: Pairing, inputs: Any, output: Any
) -> list[torch.Tensor]:
    """Keeps the inputs and results that the backward takes, and gives the tensors among them."""
    results = as_tuple(output)
    values = (*inputs, *results)
    kept = [values[position] for position in pairing.kept]
    tensors = [value for value in kept if isinstance(value, torch.Tensor)]
    context.save_for_backward(*tensors)
    context.numbers = [None if isinstance(value, torch.Tensor) else value for value in kept]
    context.forward_function, context.pairing, context.input_forms = forward, pairing, _forms(inputs)
    if pairing.unheard:
        context.set_materialize_grads(False)  # An output that nothing depends on then has the gradient None.
        context.output_forms = _forms(results)
    return tensors


def _backward_arguments(context: Any, gradients: Sequence[Any]) -> list[Any]:
    pairing: Pairing = context.pairing
    for position in pairing.unheard:
        if gradients[position] is not None:
            raise _core.ArgumentError(
                f"the backward takes no gradient for `{pairing.outputs[position]}`, but one flows into that "
                "output; detach it, or give the backward a parameter for it"
            )

    def gradient_of(position: int) -> Any:
        if gradients[position] is not None or not pairing.unheard:
            return gradients[position]
        shape, dtype, device = context.output_forms[position]
        return torch.zeros(shape, dtype=dtype, device=device)

    tensors = iter(context.saved_tensors)
    kept = (next(tensors) if number is None else number for number in context.numbers)
    return [
        gradient_of(position) if kind is Kind.GRADIENT else next(kept) for kind, position in pairing.roles
    ]


def _input_gradients(context: Any, backward: Callable[..., Any], gradients: Sequence[Any]) -> tuple[Any, ...]:
    """Calls `backward`, and gives an entry per input of the forward."""
    pairing: Pairing = context.pairing
    forms = context.input_forms
    results = as_tuple(backward(*_backward_arguments(context, gradients)))
    floating = (
        position for position, (_, dtype, _) in forms.items() if dtype.is_floating_point or dtype.is_complex
    )
    found = dict(zip(pairing.receivers(len(results), forms, floating), results, strict=True))
    entries = [None] * len(pairing.inputs)
    for position, is_needed in enumerate(context.needs_input_grad[-len(entries) :]):
        if not is_needed:
            continue
        if found.get(position) is None:
            raise _core.ArgumentError(
                f"`{pairing.inputs[position]}` requires a gradient, but it is not among the "
                f"{len(results)} gradients that the backward gives"
            )
        entries[position] = _fit(found[position], forms[position], context.forward_function, position)
    return tuple(entries)


def _fit(gradient: Any, form: Form, forward: Callable[..., Any], position: int) -> Any:
    """Undoes the liberties that a definition takes with an input. Autograd converts the type."""
    shape, _, device = form
    if shape.numel() == 1 == gradient.numel():
        return gradient.reshape(shape).to(device)  # A scalar has any rank, and may lie on the host.
    extra = gradient.dim() - len(shape)
    # Broadcasting adds dimensions at the `...`, where autograd would look for them in front.
    if extra > 0 and isinstance(forward, Function) and (first := forward._native.ellipsis_position(position)):
        return gradient.sum(tuple(range(first, first + extra)))
    return gradient


def _join(
    context: Any,
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    pairing: Pairing | None,
    inputs: Sequence[Any],
    output: Any,
) -> list[torch.Tensor]:
    context.backward_function = backward
    pairing = pairing or pair((len(inputs), len(as_tuple(output))), backward)
    return _save(context, forward, pairing, inputs, output)


class Joined(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any,
        forward: Callable[..., Any],
        backward: Callable[..., Any],
        pairing: Pairing | None,
        *inputs: Any,
    ) -> Any:
        output = forward(*inputs)
        if any(context.needs_input_grad):
            _join(context, forward, backward, pairing, inputs, output)
        return output

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        return None, None, None, *_input_gradients(context, context.backward_function, gradients)


class _Transformed(Joined):
    """The form that `torch.func` needs, whose calls cost more. PyTorch batches both passes by itself."""

    generate_vmap_rule = True

    @staticmethod
    def forward(forward: Callable[..., Any], _backward: Any, _pairing: Any, *inputs: Any) -> Any:  # type: ignore[override]
        return forward(*inputs)

    @staticmethod
    def setup_context(context: Any, arguments: Sequence[Any], output: Any) -> None:
        forward, backward, pairing, *inputs = arguments
        saved = _join(context, forward, backward, pairing, inputs, output)
        context.save_for_forward(*saved)  # Else an assertion fails before PyTorch can refuse forward mode.
        # After `vjp` has returned, what it saved is still wrapped, and has no memory to share.
        context.backward_function = lambda *values: backward(*unwrap_dead_wrappers(values))


def call_joined(*arguments: Any) -> Any:
    """Takes what `Joined.forward` does after its context."""
    return (_Transformed if torch._C._are_functorch_transforms_active() else Joined).apply(*arguments)


def register_with_backward(name: str, forward: Function, backward: Function | None) -> Any:
    are_tensors = [not flag for flag in forward._is_scalar]
    if backward is None:
        operator = with_derived_rules(Operator(name, forward, are_tensors))
        # Its derivatives become operators while a graph is traced. That cache knows the graph by the name
        # alone, and would let another process skip the tracing and call operators that it does not have.
        torch._functorch.config.enable_autograd_cache = False
    else:
        operator = _with_backward(name, forward, backward, are_tensors)
    operator.follow_autocast()
    return operator.definition


def _with_backward(name: str, forward: Function, backward: Function, are_tensors: Sequence[bool]) -> Operator:
    pairing = pair(forward, backward)
    operator = Operator(name, forward, are_tensors)
    # A scalar output is a tensor to PyTorch, and so is its gradient, however the backward declares it.
    takes_tensors = [role.kind is not Kind.INPUT or are_tensors[role.position] for role in pairing.roles]
    backward_operator = with_derived_rules(Operator(f"{name}_backward", backward, takes_tensors))
    operator.definition.register_autograd(
        lambda context, *gradients: _input_gradients(context, backward_operator.definition, gradients),
        setup_context=lambda ctx, inputs, output: _save(ctx, forward, pairing, inputs, output),
    )
    general = make_autograd_impl(operator.overload, operator.definition)

    def refusing_tangents(keys: Any, *values: Any) -> Any:
        """A custom operator would drop them, and they would count as zeros."""
        if TENSORS.has_tangent(values):
            raise NotImplementedError(f"`{forward.__name__}` has no forward-mode derivative (jvp)")
        return general(keys, *values)

    operator.set_autograd_kernel(refusing_tangents)
    return operator
