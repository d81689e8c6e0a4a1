"""What a call needs from the framework that its arrays belong to, and how that framework is found."""

import functools
import numbers
import sys
from collections.abc import Callable, Sequence
from typing import Any

from . import _core

TYPE_NAMES = tuple(_core.type_names())
HOST = -1
NUMBER_TYPES = {float, int, bool}

Scratch = Callable[[int], tuple[object, int]]


class Framework:
    """A device is a CUDA ordinal or `HOST`. The defaults suit a framework of host arrays."""

    name: str
    array_type: type
    wants_same_bits: Callable[[], bool] | None = None
    """Reads the framework's switch for results that are the same on every run, if it has one."""
    shortcut: _core.Shortcut | None = None
    """Carries out its common calls in C++."""

    def device_of(self, array: Any) -> int:
        return HOST

    def stream(self, device: int) -> int:
        return 0

    def export(self, array: Any) -> object:
        """Something that DLPack can import without a copy."""
        return array

    def share(self, value: Any, name: str) -> object:
        """An argument as `_core.Call` takes it."""
        if type(value) in NUMBER_TYPES:
            return value
        if isinstance(value, self.array_type):
            try:
                return self.export(value)
            except (BufferError, RuntimeError, TypeError) as error:
                raise _core.ArgumentError(f"`{name}` cannot be shared through DLPack: {error}") from error
        if isinstance(value, numbers.Real):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        raise self.mismatch(value, f"`{name}`")

    def mismatch(self, value: Any, subject: str) -> Exception:
        if other := framework_of(value):
            return _core.ArgumentError(
                f"{subject} is a {other.name} array, but this call works on {self.name}"
            )
        return _core.ArgumentError(
            f"{subject} is a {type(value).__name__}, not an array of PyTorch, NumPy, CuPy or JAX"
        )

    def empty(self, type_number: int, shape: list[int], device: int) -> tuple[Any, int]:
        """A new array and its address."""
        raise NotImplementedError

    def scratch(self, device: int) -> Scratch | None:
        """Where temporaries come from, if not from the compiler's own pool."""
        return None

    def must_see(self, inputs: Sequence[Any]) -> bool:
        """Whether the framework differentiates or records this call, which therefore cannot bypass it."""
        return False

    def converted(self, function: Any, device: int, inputs: Sequence[Any], requests: Any) -> Sequence[Any]:
        """The inputs of a call that the framework `must_see`, in the types that its own rules give them."""
        return inputs

    def call_in_sight(self, function: Any, inputs: Sequence[Any], requests: Any) -> Any:
        """Carries out a call that the framework `must_see`."""
        raise NotImplementedError

    def call_as_operator(self, function: Any, inputs: Sequence[Any]) -> Any:
        """Carries out a call through the framework's dispatcher, whatever the inputs look like."""
        raise NotImplementedError

    def call_unshared(self, function: Any, inputs: Sequence[Any], requests: Any) -> Any:
        """Carries out a call whose arguments `share` has refused, or else gives `NotImplemented`. Asking only
        then costs other calls nothing."""
        return NotImplemented

    def training_passes(
        self, function: Any, inputs: Sequence[Any], shared: Sequence[Any], device: int
    ) -> Callable[[list[Any]], list[_core.Arguments]] | None:
        """If a call would start a training step: the passes of that step, given the inputs at other sizes."""
        return None

    def claim(self, buffer: Any, name: str) -> None:
        """Announces that the call writes `buffer`."""

    def finish(self, results: list[Any], device: int) -> list[Any]:
        """The caller's arrays, from what `empty` gave, once the call is queued."""
        return results


class Own(Framework):
    """The package's own tensors, as inputs and buffers. Calls from different threads overlap."""

    name = "tensor_comprehensions"
    array_type = _core.Tensor
    STREAM_PER_THREAD = 2  # CUDA's CU_STREAM_PER_THREAD.

    def device_of(self, array: Any) -> int:
        return int(array.ordinal)

    def stream(self, device: int) -> int:
        return self.STREAM_PER_THREAD

    def export(self, array: Any) -> object:
        return array.to_dlpack()


_loaders: dict[str, Callable[[], Framework]] = {}
_by_array_type: dict[type, Framework] = {_core.Tensor: Own()}


def support(module: str, load: Callable[[], Framework]) -> None:
    """Lets calls take the arrays of `module`. `load` waits until the caller has imported that module."""
    _loaders[module] = load


@functools.cache
def framework_named(module: str) -> Framework:
    return _loaders[module]()


def framework_of(value: object) -> Framework | None:
    """None for what is not an array."""
    known = _by_array_type.get(type(value))
    if known is not None:
        return known
    for module in _loaders:
        if module in sys.modules and isinstance(value, framework_named(module).array_type):
            return _by_array_type.setdefault(type(value), framework_named(module))
    return None


def synchronize(array: Any) -> None:
    """Waits for the calls on the current stream of `array`'s device. Raises `ArgumentError` if one of them
    met a subscript out of range."""
    framework = framework_of(array)
    if framework is None:
        raise _core.ArgumentError(f"`array` is a {type(array).__name__}, not an array")
    device = framework.device_of(array)
    if device != HOST:
        _core.synchronize(device, framework.stream(device))
