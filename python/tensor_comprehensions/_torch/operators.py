"""Definitions as PyTorch operators, which tracers and transforms see."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._program import Function, as_tuple
from .._requests import Request
from .autocast import autocast
from .shapes import new_outputs
from .tensors import TENSORS


class Operator:
    """Takes the inputs, then the buffers that the `kinds` of request need. It returns the new outputs, which
    by default are all."""

    def __init__(
        self, name: str, function: Function, are_tensors: Sequence[bool], kinds: Sequence[str] | None = None
    ) -> None:
        self.function = function
        self.blanks = [Request(kind) for kind in kinds or ["new"] * len(function.output_names)]
        self.new = tuple(o for o, blank in enumerate(self.blanks) if blank.kind == "new")
        self.buffers = [f"b{o}" for o, blank in enumerate(self.blanks) if blank.has_buffer]
        parameters = [f"{'Tensor' if flag else 'Scalar'} p{p}" for p, flag in enumerate(are_tensors)]
        parameters += [f"Tensor({buffer}!) {buffer}" for buffer in self.buffers]
        returns = "Tensor" if len(self.new) == 1 else f"({', '.join(['Tensor'] * len(self.new))})"
        self.definition = torch.library.custom_op(
            name, self._run, mutates_args=self.buffers, schema=f"({', '.join(parameters)}) -> {returns}"
        )
        self.definition.register_fake(
            lambda *values: self.packed(new_outputs(function, *self._split(values)))
        )
        self.overload = self.definition._opoverload

    def _split(self, values: Sequence[Any]) -> tuple[Sequence[Any], list[Request]]:
        count = len(self.function.parameter_names)
        buffers = iter(values[count:])
        return values[:count], [
            Request(one.kind, next(buffers)) if one.has_buffer else one for one in self.blanks
        ]

    def _run(self, *values: Any) -> Any:
        inputs, requests = self._split(values)
        device = self.function._place(inputs, requests)[1]
        return self.new_of(as_tuple(self.function._run(TENSORS, device, inputs, requests)))

    @staticmethod
    def packed(new: Sequence[Any]) -> Any:
        return new[0] if len(new) == 1 else tuple(new) or None

    def new_of(self, results: Sequence[Any]) -> Any:
        """What the operator returns, given an entry per output."""
        return self.packed([results[position] for position in self.new])

    def __call__(self, inputs: Sequence[Any], requests: Sequence[Request]) -> Any:
        """As a call of the function."""
        as_they_are = (torch.Tensor, torch.SymInt, torch.SymFloat)
        values = [
            value if isinstance(value, as_they_are) else TENSORS.share(value, parameter)
            for value, parameter in zip(inputs, self.function.parameter_names, strict=True)
        ]
        for request, output in zip(requests, self.function.output_names, strict=True):
            if request.has_buffer:
                values.append(request.claim(TENSORS, output))
        new = iter(as_tuple(self.overload(*values)))
        results = tuple(next(new) if request.kind == "new" else request.buffer for request in requests)
        return results[0] if len(results) == 1 else results

    def set_autograd_kernel(self, kernel: Callable[..., Any]) -> None:
        """A kernel for one backend takes precedence over PyTorch's general one. It gets the dispatch keys
        first."""
        for key in ("AutogradCPU", "AutogradCUDA", "AutogradMeta"):
            self.definition._lib.impl(self.definition._name, kernel, key, with_keyset=True)

    def below_autograd(self, keys: Any, *values: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self.overload.redispatch(keys & torch._C._after_autograd_keyset, *values)

    def follow_autocast(self) -> None:
        def kernel(device_type: str, *inputs: Any) -> Any:
            values = autocast(self.function, device_type, inputs)
            with torch._C._DisableAutocast():
                return self.overload(*values)

        for key, device_type in (("AutocastCPU", "cpu"), ("AutocastCUDA", "cuda")):
            self.definition._lib.impl(self.definition._name, functools.partial(kernel, device_type), key)
