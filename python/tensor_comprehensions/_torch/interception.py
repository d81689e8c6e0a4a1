"""Which calls PyTorch must see, because it differentiates or records them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from .._frameworks import NUMBER_TYPES
from .._program import Function
from .._requests import Request
from .tensors import Tensors


class PyTorch(Tensors):
    def __init__(self) -> None:
        super().__init__()
        self.plain_tensors = {torch.Tensor, torch.nn.Parameter}

    def must_see(self, inputs: Sequence[Any]) -> bool:
        """Runs on every call, so it looks at each input once."""
        # Dynamo steps around the call, and cannot trace this question.
        if not is_dynamo_compiling() and self.has_recorder():
            return True
        needs_a_look = forward_ad._current_level >= 0
        for value in inputs:
            kind = type(value)
            if kind in self.plain_tensors:
                needs_a_look = needs_a_look or value.requires_grad
            elif kind not in NUMBER_TYPES and isinstance(value, self.array_type):
                if self.needs_operators(value):
                    return True
                needs_a_look = True
        return needs_a_look and self.tracks_gradient(inputs)

    def call_in_sight(self, function: Function, inputs: Sequence[Any], requests: list[Request] | None) -> Any:
        # Operators rest on private parts of PyTorch, which a plain call should not need.
        from .autograd import call_in_sight

        return call_in_sight(function, inputs, requests)
