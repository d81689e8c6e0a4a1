"""Computes tiles on a Ray cluster. Blocks and tiles travel through Ray, so workers need no shared disk."""

import contextlib
import queue
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import ray

from .._core import ArgumentError, DeviceError, Error
from .devices import LANES_PER_GPU, LocalWorkers, is_gpu
from .network import Network
from .tiling import Entries

# Besides these, a tile may be handed to each worker once before that worker is known to be lost.
_ATTEMPTS = 3


@contextlib.contextmanager
def connection(address: str) -> Iterator[None]:
    """Keeps a connection that the caller has made."""
    with contextlib.nullcontext() if ray.is_initialized() else ray.init(address):
        yield


def choose_device(device: str | Sequence[str] | None) -> str:
    """The device of each worker, as that worker sees it."""
    if device is None:
        device = "cuda" if "GPU" in ray.cluster_resources() else "cpu"
    name = device if isinstance(device, str) else ", ".join(device)
    if name not in ("cuda", "cpu", "reference"):
        raise ArgumentError(f"on a Ray cluster the device is cuda, cpu or reference, not {name}")
    return "cuda:0" if name == "cuda" else name


class ClusterWorkers:
    """An actor for each GPU, or each core, that the cluster has at the start.

    A lost actor's tiles go to the others. Its replacement joins them once Ray has found it a place: an actor
    that Ray itself restarts would hold its tiles for as long as its machine is away.
    """

    def __init__(self, network: Network, entries: Entries, device: str) -> None:
        resource = "GPU" if is_gpu(device) else "CPU"
        self._count = int(ray.cluster_resources().get(resource, 0))
        if self._count == 0:
            raise DeviceError(f"the Ray cluster has no {resource}")
        self._lanes = LANES_PER_GPU if is_gpu(device) else 1
        self.width = self._count * self._lanes
        self._actor_class = ray.remote(
            num_gpus=int(is_gpu(device)), num_cpus=int(not is_gpu(device)), max_concurrency=self._lanes
        )(LocalWorkers)
        self._actor_arguments = (network, entries, [device])
        self._lock = threading.Lock()
        self._calls = threading.Semaphore(self.width)
        self._actors: set[Any] = set()
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()  # An actor per free lane; None once closed.
        for _ in range(self._count):
            self._start_actor()

    def _start_actor(self) -> None:
        actor = self._actor_class.remote(*self._actor_arguments)
        self._actors.add(actor)
        placed = actor.__ray_ready__.remote().future()
        for _ in range(self._lanes):
            placed.add_done_callback(lambda _: self._idle.put(actor))

    def _replace(self, actor: Any) -> None:
        with self._lock:
            if actor in self._actors:
                self._actors.remove(actor)
                ray.kill(actor)
                self._start_actor()

    def _take_actor(self) -> Any:
        while (actor := self._idle.get()) is not None:
            if actor in self._actors:
                return actor
        self._idle.put(None)
        raise DeviceError("the run was stopped")

    def compute(self, x: Any, y: Any) -> Any:
        for _ in range(self._count + _ATTEMPTS):
            with self._calls:
                actor = self._take_actor()
                try:
                    values = ray.get(actor.compute.remote(x, y))
                except ray.exceptions.RayTaskError as error:
                    raise (error.cause if isinstance(error.cause, Error) else error) from None
                except ray.exceptions.RayError as error:
                    loss = error
                    self._replace(actor)
                else:
                    self._idle.put(actor)
                    return values
        raise DeviceError(f"Ray lost every worker that was given one of the tiles; the last: {loss}")

    def close(self) -> None:
        """Ends the calls of `compute`, and waits for them: after disconnecting, one would start a new Ray."""
        with self._lock:
            while self._actors:
                ray.kill(self._actors.pop())
        self._idle.put(None)
        for _ in range(self.width):
            self._calls.acquire()
        self._calls.release(self.width)
