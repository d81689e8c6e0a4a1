"""Definitions as PyTorch custom operators. Importing this imports PyTorch."""

from typing import Any

import torch

from . import _core
from ._autograd import input_gradients, save_inputs
from ._frameworks import TYPE_NAMES
from ._program import Function


def _schema(function: Function) -> str:
    parameters = (f"{'Scalar' if flag else 'Tensor'} p{p}" for p, flag in enumerate(function._is_scalar))
    count = len(function.output_names)
    return f"({', '.join(parameters)}) -> " + (
        "Tensor" if count == 1 else f"({', '.join(['Tensor'] * count)})"
    )


def _describe(value: Any) -> object:
    """Kernels are specialised by shape, so a symbolic size is fixed to its present value."""
    if isinstance(value, torch.Tensor):
        return TYPE_NAMES.index(str(value.dtype).removeprefix("torch.")), [int(size) for size in value.shape]
    return float(value) if isinstance(value, float | torch.SymFloat) else int(value)


def register(name: str, forward: Function, backward: Function | None) -> Any:
    def run(*inputs: Any) -> Any:
        return forward(*inputs)

    def infer(*inputs: Any) -> Any:
        call = _core.Call(forward._native, [_describe(value) for value in inputs], None, 0)
        like = next(value for value in inputs if isinstance(value, torch.Tensor))
        results = [
            like.new_empty(shape, dtype=getattr(torch, TYPE_NAMES[number]))
            for number, shape in call.output_types
        ]
        return results[0] if len(results) == 1 else tuple(results)

    operator = torch.library.custom_op(name, run, mutates_args=(), schema=_schema(forward))
    operator.register_fake(infer)
    if backward is not None:
        backward_operator = register(f"{name}_backward", backward, None)
        operator.register_autograd(
            lambda context, *gradients: tuple(input_gradients(context, backward_operator, gradients)),
            setup_context=lambda ctx, inputs, output: save_inputs(ctx, inputs),
        )
    return operator
