"""Sharing and allocating PyTorch's tensors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack

from .. import _core
from .._frameworks import HOST, TYPE_NAMES, Framework, Scratch


def _is_lazy(tensor: Any) -> bool:
    """Whether its memory does not hold its values. Autograd passes zero tensors that have none."""
    return bool(tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor())


class Tensors(Framework):
    """A call through this class works on the tensors' memory, and PyTorch does not learn of it."""

    name = "PyTorch"
    array_type = torch.Tensor

    def __init__(self) -> None:
        self.types = [getattr(torch, name, None) for name in TYPE_NAMES]
        self.wants_same_bits = torch._C._get_deterministic_algorithms
        self.plain_dispatch = torch.Tensor.__torch_dispatch__
        # The last one is at position HOST.
        self.devices = [
            *(torch.device("cuda", n) for n in range(torch.cuda.device_count())),
            torch.device("cpu"),
        ]
        self.scratches = [*(self._scratch_on(n) for n in range(len(self.devices) - 1)), None]
        self.allocators = [*map(self._allocator_on, self.devices)]
        self.plain_types = (torch.Tensor, torch.nn.Parameter)
        # Whether a tracer, a mode or a transform is active. Asking PyTorch's C++ directly is quick.
        self.recorders = (
            torch._C._len_torch_dispatch_stack,
            torch._C._is_tracing,
            torch._C._are_functorch_transforms_active,
            functools.partial(
                torch._C._dispatch_tls_is_dispatch_key_included, torch._C.DispatchKey.PreDispatch
            ),
        )
        self.switches = (*self.recorders, self.wants_same_bits)
        self.has_autocast = torch._C._is_any_autocast_enabled
        self.is_grad_enabled = torch.is_grad_enabled
        self.forward_mode = forward_ad
        # The public `torch.cuda.current_stream` alone takes longer than a launch.
        self.stream_on: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)
        self.shortcut: _core.Shortcut = _core.Shortcut(self)

    def _allocator_on(self, device: torch.device) -> Callable[..., torch.Tensor]:
        """Of a shape, strides and a type. Inductor's own allocators skip the dispatcher."""

        def general(shape: Any, strides: Any, dtype: torch.dtype) -> torch.Tensor:
            return torch.empty_strided(shape, strides, dtype=dtype, device=device)

        direct = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}", general)
        if device.type == "cpu" or torch.cuda.device_count() == 1:
            return direct
        return lambda *form: (direct if torch._C._cuda_getDevice() == device.index else general)(*form)

    def _scratch_on(self, device: int) -> Scratch:
        return lambda size: self.empty(TYPE_NAMES.index("uint8"), [size], device)

    def device_of(self, array: Any) -> int:
        return array.get_device() if array.is_cuda else HOST

    def stream(self, device: int) -> int:
        return 0 if device == HOST else self.stream_on(device)

    def export(self, array: Any) -> object:
        if _is_lazy(array):
            array = torch.empty(array.shape, dtype=array.dtype, device=array.device).copy_(array.detach())
        return to_dlpack(array)

    def empty(self, type_number: int, shape: list[int], device: int) -> tuple[Any, int]:
        # By keyword, PyTorch parses the shape once and not twice.
        array = torch.empty(size=shape, dtype=self.types[type_number], device=self.devices[device])
        return array, array.data_ptr()

    def scratch(self, device: int) -> Scratch | None:
        return self.scratches[device]

    def has_recorder(self) -> bool:
        return any(is_active() for is_active in self.recorders)

    def needs_operators(self, value: Any) -> bool:
        """Whether only operators can read `value`, as with a fake tensor."""
        return (
            isinstance(value, self.array_type) and type(value).__torch_dispatch__ is not self.plain_dispatch
        )

    def are_meta(self, values: Sequence[Any]) -> bool:
        """Whether the tensors lie on the device `meta`, but for scalars on the host."""
        tensors = [value for value in values if isinstance(value, self.array_type)]
        return any(one.is_meta for one in tensors) and all(
            one.is_meta or (one.is_cpu and one.dim() == 0) for one in tensors
        )

    def is_recorded(self, values: Sequence[Any]) -> bool:
        return self.has_recorder() or any(map(self.needs_operators, values))

    def tracks_gradient(self, values: Sequence[Any]) -> bool:
        if torch.is_grad_enabled():
            for value in values:
                if getattr(value, "requires_grad", False):
                    return True
        return self.has_tangent(values)

    def learning(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        """The positions of the inputs for which a call would start a training step."""
        if not torch.is_grad_enabled():
            return ()
        return tuple([p for p, value in enumerate(inputs) if getattr(value, "requires_grad", False)])

    def has_tangent(self, values: Sequence[Any], in_operator: bool = False) -> bool:
        """The tangent of a tensor under `vmap` shows only once an operator has unwrapped it. A graph of
        `torch.compile` enters forward mode without telling Python."""
        may_have = forward_ad._current_level >= 0 or (
            in_operator and (torch._C._are_functorch_transforms_active() or torch.compiler.is_compiling())
        )
        return may_have and any(
            forward_ad.unpack_dual(value, level=0).tangent is not None
            for value in values
            if isinstance(value, self.array_type) and not torch._C._functorch.is_batchedtensor(value)
        )

    def claim(self, buffer: Any, name: str) -> None:
        if self.tracks_gradient([buffer]):
            raise _core.ArgumentError(
                f"the buffer for `{name}` requires a gradient, which writing would lose"
            )
        if _is_lazy(buffer):
            raise _core.ArgumentError(
                f"the buffer for `{name}` is a negated view, a conjugate one or a zero tensor"
            )
        torch.autograd.graph.increment_version(buffer)


TENSORS = Tensors()
