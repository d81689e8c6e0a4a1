"""The kernel matrix of whole data sets."""

import contextlib
import importlib.util
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._core import ArgumentError, DeviceError
from .._program import Function
from .devices import LocalWorkers, Workers, choose_devices, is_gpu
from .extension import Corner
from .network import Network
from .run import InMemory, Run
from .saved_run import SavedRun
from .tiling import Entries, Tiling, choose_side


def gram(
    network: str | Function,
    x: Any,
    y: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    extends: str | os.PathLike[str] | None = None,
    arguments: Mapping[str, Any] | None = None,
    layout: str | None = None,
    dtype: Any = None,
    device: str | Sequence[str] | None = None,
    tile: int | None = None,
    ray: str | None = None,
    progress: bool = True,
) -> Any:
    """The value of `network` for each item of `x` with each item of `y`, or of `x` itself, as a NumPy array.

    The matrices of several outputs lie along a first axis.

    network: a name from the library, such as "myrtle10", or a definition that takes two data sets first.
    x, y: host arrays, or paths of .npy files. Images are grey or colour, floats or bytes (divided by 255).
    out: the .npy file to write, and to return mapped. It appears once finished; the same call resumes it.
    extends: the .npy file of a finished run on the first items of the data, whose values are taken over.
    arguments: the definition's other parameters, by name.
    layout: the images' axes, such as "NCHW", where the shape leaves doubt.
    dtype: the type to compute in. By default float64 for float64 data, else float32.
    device: one device or several. By default every GPU, or the cpu if there is none.
    tile: how many items of each data set a tile takes. A resumed run keeps its own.
    ray: the address of a Ray cluster to compute on, or "auto". A connection that is open is used as it is.
    progress: whether to show a progress bar on standard error.
    """
    if tile is not None and tile < 1:
        raise ArgumentError(f"`tile` must be at least 1, not {tile}")
    definition = Network(network, arguments or {})
    rows, columns = definition.data_sets(x, y, layout, dtype)
    identity = {**definition.describe(), "x": rows.scan(), "y": None if y is None else columns.scan()}
    corner = None
    if extends is not None:
        corner = Corner(Path(extends).resolve(), definition.describe(), rows, None if y is None else columns)
    with contextlib.ExitStack() as stack:
        on_gpus, start_workers = _connect(stack, ray, definition.device if device is None else device)
        known = (0, 0) if corner is None else corner.shape
        height, width = (
            min(tile or choose_side(len(s) - old or len(s), s.item_bytes, on_gpus), len(s))
            for s, old in zip((rows, columns), known, strict=True)
        )
        tiling = Tiling((len(rows), len(columns)), (height, width), y is None)
        entries = definition.entries(rows[:height], columns[:width])
        store: SavedRun | InMemory
        if out is None:
            store = InMemory(tiling, entries)
        else:
            saved = SavedRun(Path(out).resolve(), identity, definition.short_digest, tiling, entries)
            store = stack.enter_context(saved.opened())
        run = Run(definition.name, rows, columns, store, start_workers(definition, entries), corner)
        run.check_definition()
        run.finish(progress)
        return store.publish()


def _connect(
    stack: contextlib.ExitStack, address: str | None, device: str | Sequence[str] | None
) -> tuple[bool, Callable[[Network, Entries], Workers]]:
    """Whether the work goes to GPUs, and how to start the workers."""
    if address is None:
        devices = choose_devices(device)
        return any(map(is_gpu, devices)), lambda network, entries: LocalWorkers(network, entries, devices)
    if importlib.util.find_spec("ray") is None:
        raise DeviceError("running on a cluster needs Ray: pip install ray")
    from . import cluster

    stack.enter_context(cluster.connection(address))
    each = cluster.choose_device(device)
    return is_gpu(each), lambda network, entries: stack.enter_context(
        contextlib.closing(cluster.ClusterWorkers(network, entries, each))
    )
