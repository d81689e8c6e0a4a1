"""Computes tiles on the devices of this machine."""

import queue
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from .. import _core
from .._frameworks import HOST, TYPE_NAMES, Own
from .._program import Function
from .._requests import overwrite
from .network import Network
from .tiling import Entries, compute_in_tiles

# While one lane copies, the other keeps the GPU busy.
LANES_PER_GPU = 2


class Workers(Protocol):
    width: int
    """How many tiles can be under way at once."""

    def compute(self, x: Any, y: Any) -> Any:
        """The matrix of two blocks. Thread-safe; waits for a free worker."""


def _gpus() -> list[str]:
    """Raises `DeviceError`, with the cause, if a driver is there but cannot be used."""
    return [f"cuda:{ordinal}" for ordinal in range(_core.cuda_device_count())]


def choose_devices(device: str | Sequence[str] | None) -> list[str]:
    """Every GPU for `cuda`, and by default. Without one, the default is the cpu."""
    if device is None:
        return _gpus() or ["cpu"]
    chosen = []
    for name in [device] if isinstance(device, str) else device:
        chosen += (_gpus() or ["cuda:0"]) if name == "cuda" else [name]
    if not chosen:
        raise _core.ArgumentError("`device` lists no device")
    return chosen


def is_gpu(device: str) -> bool:
    return device.startswith("cuda")


class _Lane:
    """Buffers on one device, for one tile at a time. The calling thread's own stream does the work."""

    def __init__(self, function: Function, arguments: Sequence[Any], entries: Entries, device: str) -> None:
        self._function = function
        self._entries = entries
        self._ordinal = int(device.removeprefix("cuda:")) if is_gpu(device) else HOST
        self._arguments = [self._resident(value) for value in arguments]
        self._buffers: list[_core.Tensor] = []
        self._piece_side: int | None = None

    def _allocate(self, like: Any) -> _core.Tensor:
        return _core.make_tensor(TYPE_NAMES.index(like.dtype.name), list(like.shape), self._ordinal)

    def _resident(self, argument: Any) -> Any:
        if not isinstance(argument, np.ndarray):
            return argument
        tensor = self._allocate(argument)
        tensor.write(argument, Own.STREAM_PER_THREAD)
        return tensor

    def compute(self, x: Any, y: Any) -> Any:
        """Goes over to smaller pieces, for good, whenever the device's memory runs out."""
        while True:
            side = self._piece_side or max(len(x), len(y))
            try:
                return compute_in_tiles(self._run, x, y, (min(side, len(x)), min(side, len(y))))
            except _core.OutOfMemoryError:
                if side == 1:
                    raise
            self._piece_side, self._buffers = (side + 1) // 2, []

    def _run(self, x: Any, y: Any) -> Any:
        values = np.empty(self._entries.shape_for(len(x), len(y)), self._entries.dtype)
        matrices = values.reshape(-1, len(x), len(y))
        self._buffers = self._buffers or [self._allocate(like) for like in (x, y, *matrices)]
        x_buffer, y_buffer, *outputs = self._buffers
        x_buffer.write(x, Own.STREAM_PER_THREAD)
        y_buffer.write(y, Own.STREAM_PER_THREAD)
        self._function(x_buffer, y_buffer, *self._arguments, outputs=[overwrite(one) for one in outputs])
        for output, matrix in zip(outputs, matrices, strict=True):
            output.read(matrix, Own.STREAM_PER_THREAD)
        return values


class LocalWorkers:
    """All tiles must have one shape."""

    def __init__(self, network: Network, entries: Entries, devices: Sequence[str]) -> None:
        self._idle: queue.SimpleQueue[_Lane] = queue.SimpleQueue()
        for device in devices:
            function = network.on(device)
            for _ in range(LANES_PER_GPU if is_gpu(device) else 1):
                self._idle.put(_Lane(function, list(network.arguments.values()), entries, device))
        self.width = self._idle.qsize()

    def compute(self, x: Any, y: Any) -> Any:
        lane = self._idle.get()
        try:
            return lane.compute(x, y)
        finally:
            self._idle.put(lane)
