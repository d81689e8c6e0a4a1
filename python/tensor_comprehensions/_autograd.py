"""Definitions in PyTorch's autograd. Importing this imports PyTorch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import _core
from ._program import Function, Request


def save_inputs(context: Any, inputs: Sequence[Any]) -> None:
    context.save_for_backward(*(value for value in inputs if isinstance(value, torch.Tensor)))
    context.numbers = [None if isinstance(value, torch.Tensor) else value for value in inputs]


def input_gradients(context: Any, backward: Callable[..., Any], gradients: Sequence[Any]) -> list[Any]:
    """Calls `backward` on the saved inputs and the outputs' gradients, and gives an entry per input."""
    tensors = iter(context.saved_tensors)
    inputs = [next(tensors) if number is None else number for number in context.numbers]
    results = backward(*inputs, *gradients)
    results = list(results) if isinstance(results, tuple | list) else [results]
    found = dict(zip(_receivers(inputs, len(results)), results, strict=True))
    needs = context.needs_input_grad[-len(inputs) :]
    for position, is_needed in enumerate(needs):
        if is_needed and found.get(position) is None:
            raise _core.ArgumentError(f"input {position} requires a gradient, but the backward gives none")
    return [found[position] if is_needed else None for position, is_needed in enumerate(needs)]


def _receivers(inputs: Sequence[Any], count: int) -> list[int]:
    """The positions of the inputs that `count` gradients belong to."""
    everything = list(range(len(inputs)))
    tensors = [position for position in everything if isinstance(inputs[position], torch.Tensor)]
    floating = [position for position in tensors if inputs[position].is_floating_point()]
    for positions in (everything, tensors, floating):
        if len(positions) == count:
            return positions
    raise _core.ArgumentError(
        f"the backward gives {count} gradients; it must give one per input ({len(inputs)}), "
        f"per tensor ({len(tensors)}) or per floating tensor ({len(floating)})"
    )


class Joined(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, forward: Callable[..., Any], backward: Callable[..., Any], *inputs: Any) -> Any:
        context.backward_function = backward
        save_inputs(context, inputs)
        return forward(*inputs)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        return None, None, *input_gradients(context, context.backward_function, gradients)


class WithoutBackward(torch.autograd.Function):  # type: ignore[misc]
    """Inference on a model's parameters works, and only asking for their gradients fails."""

    @staticmethod
    def forward(context: Any, function: Function, requests: list[Request] | None, *inputs: Any) -> Any:
        context.definition = function.__name__
        return function(*inputs, outputs=requests)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> None:
        raise _core.Error(
            f"`{context.definition}` has no gradient; join it with a backward definition by make_autograd"
        )


def call_without_backward(function: Function, inputs: Sequence[Any], requests: list[Request] | None) -> Any:
    if any(request.buffer is not None for request in requests or ()):
        raise _core.ArgumentError(
            f"an input of `{function.__name__}` requires a gradient, which a buffer in `outputs` would lose"
        )
    return WithoutBackward.apply(function, requests, *inputs)
