"""The types in which `torch.autocast` runs a function."""

from collections.abc import Sequence
from typing import Any

import torch

from .._frameworks import TYPE_NAMES
from .._program import Function

_ELIGIBLE = (torch.float32, torch.float16, torch.bfloat16)


def autocast(function: Function, device_type: str, inputs: Sequence[Any]) -> Sequence[Any]:
    """Casts as PyTorch does for a product, but to its declared type where a parameter has one."""
    if not torch.is_autocast_enabled(device_type):
        return inputs

    def cast(position: int, value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or value.dtype not in _ELIGIBLE:
            return value
        declared, _ = function._native.declaration(position)
        dtype = (
            torch.get_autocast_dtype(device_type)
            if declared is None
            else getattr(torch, TYPE_NAMES[declared], None)
        )
        return value.to(dtype) if dtype in _ELIGIBLE else value

    return [cast(position, value) for position, value in enumerate(inputs)]
