"""Calls on JAX's arrays."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy
from jax.core import Tracer

from .. import _core
from .._frameworks import HOST, TYPE_NAMES, Framework
from .._program import Function
from .._requests import Request
from .types import too_wide


def _is_numpys(value: Any) -> bool:
    return isinstance(value, numpy.ndarray) and not hasattr(value, "mask") and value.dtype.name in TYPE_NAMES


def _without_numpy(inputs: Sequence[Any]) -> list[Any]:
    """As in `jax.numpy`, a NumPy array is a constant, which goes where the other arrays lie."""
    placed = (one for one in inputs if isinstance(one, jax.Array) and not isinstance(one, Tracer))
    device = next((one.device for one in placed if one.committed and one.sharding.num_devices == 1), None)
    return [jax.numpy.asarray(one, device=device) if _is_numpys(one) else one for one in inputs]


class Jax(Framework):
    """JAX shows its stream only to a primitive. Any other call waits for its inputs, and then for its
    results."""

    name = "JAX"
    DLPACK_CUDA = 2
    array_type = jax.Array

    def device_of(self, array: Any) -> int:
        if self.must_see([array]):
            return HOST  # XLA will say where the call runs.
        kind, ordinal = array.__dlpack_device__()
        return int(ordinal) if kind == self.DLPACK_CUDA else HOST

    def must_see(self, inputs: Sequence[Any]) -> bool:
        for value in inputs:
            if isinstance(value, Tracer) or (isinstance(value, jax.Array) and value.sharding.num_devices > 1):
                return True
        return False

    def call_in_sight(self, function: Function, inputs: Sequence[Any], requests: list[Request] | None) -> Any:
        from .primitive import call_primitive

        names = function.output_names
        for request, name in zip(requests or (), names, strict=False):
            if request.has_buffer:
                request.claim(self, name)
        values = [
            value if isinstance(value, jax.Array) else self.share(value, name)
            for value, name in zip(_without_numpy(inputs), function.parameter_names, strict=True)
        ]
        wanted = tuple(o for o in range(len(names)) if requests is None or requests[o].kind == "new")
        found = dict(zip(wanted, call_primitive(function, values, wanted), strict=True))
        return found.get(0) if len(names) == 1 else tuple(found.get(o) for o in range(len(names)))

    def call_unshared(self, function: Function, inputs: Sequence[Any], requests: list[Request] | None) -> Any:
        if not any(map(_is_numpys, inputs)):
            return NotImplemented
        return function(*_without_numpy(inputs), outputs=requests)

    def export(self, array: Any) -> object:
        array.block_until_ready()
        return array.__dlpack__()

    def empty(self, type_number: int, shape: list[int], device: int) -> tuple[Any, int]:
        tensor = _core.make_tensor(type_number, shape, device)
        return tensor, tensor.address

    def claim(self, buffer: Any, name: str) -> None:
        raise _core.ArgumentError(f"the buffer for `{name}` is read-only, as all JAX arrays are")

    def finish(self, results: list[Any], device: int) -> list[Any]:
        if device != HOST:
            _core.synchronize(device, 0)
        return [None if result is None else self._adopt(result) for result in results]

    def _adopt(self, tensor: _core.Tensor) -> Any:
        """Unless 64 bits are enabled, JAX would cut them to 32 in silence, here or in its next operation."""
        with jax.enable_x64(True):
            array = tensor.to_jax()
        allowed = jax.dtypes.canonicalize_dtype(array.dtype)
        if allowed == array.dtype:
            return array
        if allowed.kind != "f":
            with jax.enable_x64(True), jax.core.eval_context():  # The caller may be inside `jit`.
                narrow = array.astype(allowed)
                if (narrow == array).all():
                    return narrow
        raise too_wide(array.dtype)
