"""Which calls PyTorch must see, because it differentiates or records them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch.autograd import forward_ad

from .. import _core
from .._derivation import passes_in_range
from .._frameworks import HOST, NUMBER_TYPES
from .._program import Function
from .._requests import Request
from .autocast import autocast
from .tensors import Tensors


class PyTorch(Tensors):
    def must_see(self, inputs: Sequence[Any]) -> bool:
        """Runs on every call, so it looks at each input once."""
        if self.has_recorder() or self.has_autocast():
            return True
        needs_a_look = forward_ad._current_level >= 0
        for value in inputs:
            kind = type(value)
            if kind in self.plain_types:
                needs_a_look = needs_a_look or value.requires_grad
            elif kind not in NUMBER_TYPES and isinstance(value, self.array_type):
                if self.needs_operators(value):
                    return True
                needs_a_look = True
        return needs_a_look and self.tracks_gradient(inputs)

    def converted(
        self, function: Function, device: int, inputs: Sequence[Any], requests: list[Request] | None
    ) -> Sequence[Any]:
        """As with PyTorch's `out=`, a call that is given a buffer casts nothing."""
        if not self.has_autocast() or any(request.has_buffer for request in requests or ()):
            return inputs
        return autocast(function, "cpu" if device == HOST else "cuda", inputs)

    def training_passes(
        self, function: Function, inputs: Sequence[Any], shared: Sequence[Any], device: int
    ) -> Callable[[list[Any]], list[_core.Arguments]] | None:
        learning = self.learning(inputs)
        return functools.partial(passes_in_range, function, learning, shared, device) if learning else None

    def call_in_sight(self, function: Function, inputs: Sequence[Any], requests: list[Request] | None) -> Any:
        # Operators rest on private parts of PyTorch, which a plain call should not need.
        from .derived import call_in_sight

        return call_in_sight(function, inputs, requests)

    def call_unshared(self, function: Function, inputs: Sequence[Any], requests: list[Request] | None) -> Any:
        if not self.are_meta([*inputs, *(request.buffer for request in requests or ())]):
            return NotImplemented
        from .derived import call_as_operator

        return call_as_operator(function, inputs, requests)

    def call_as_operator(self, function: Function, inputs: Sequence[Any]) -> Any:
        from .derived import call_as_operator

        return call_as_operator(function, inputs, None)
