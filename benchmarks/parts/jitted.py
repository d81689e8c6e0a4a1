"""One function's time on the device under `jax.jit`, beside its time from PyTorch.

Both sides run bursts of calls right behind each other, which keeps the device busy while the host queues.
"""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import torch

from ..harness import markdown, peers, timers
from ..harness.comparing import relative_error
from ..harness.results import Results
from ..harness.rows import Figures, Measurement, Part, Row, Settings
from ..workloads.training import WORKLOADS, Workload

NAMES = ("causal_128", "swiglu", "conv_silu", "add_rms_norm")  # All their inputs learn.
BURST = 8
REST_S = 0.02  # Before each sample. PyTorch must queue all its bursts in this time.
SAMPLE_US = 15_000  # Waking up from a wait takes JAX about 200, give or take as much.
TOLERANCE = 1e-2  # Atomic additions may round a `bfloat16` result either way.


def distinct(results: Iterable[Any]) -> list[Any]:
    """Two inputs may get the same array as their gradient. `jax.jit` would copy it if it were returned twice,
    as PyTorch would to fill two `grad`s."""
    return [*{id(one): one for one in results}.values()]


def from_torch(function: Callable[..., Any], inputs: list[Any], kind: str) -> list[Any]:
    """In a step, the output stands for its own gradient."""
    with torch.set_grad_enabled(kind == "step"):
        output = function(*inputs)
    gradients = torch.autograd.grad(output, inputs, output.detach()) if kind == "step" else ()
    return [output.detach(), *distinct(gradients)]


def burst_in_jax(function: Callable[..., Any], inputs: list[Any], kind: str) -> timers.Call:
    """Each call has parameters of its own and its results are returned, so XLA can neither merge nor drop
    any."""
    jax = peers.set_up_jax()

    def one(arrays: list[Any]) -> list[Any]:
        if kind == "forward":
            return [function(*arrays)]
        output, backward = jax.vjp(function, *arrays)
        return [output, *distinct(backward(output))]

    arrays = [jax.dlpack.from_dlpack(tensor.detach()) for tensor in inputs]
    return partial(jax.jit(lambda calls: [*map(one, calls)]), [arrays] * BURST)


def jax_us(burst: timers.Call, bursts: int) -> float:
    """How much longer `bursts` more take than one alone, which leaves out starting and waking up."""

    def run(count: int) -> None:
        for _ in range(count - 1):
            burst()
        burst()[-1][-1].block_until_ready()  # A burst's results all become ready together.

    def us_of(count: int) -> float:
        time.sleep(REST_S)
        return timers.wall_us(partial(run, count))

    return (us_of(1 + bursts) - us_of(1)) / (bursts * BURST)


def torch_us(call: timers.Call, bursts: int) -> float:
    torch.cuda._sleep(int(REST_S * timers.CYCLES_PER_SECOND))
    for _ in range(BURST):
        call()
    return timers.device_us(call, bursts * BURST)


def prepare(workload: Workload, kind: str, settings: Settings) -> Measurement:
    function = settings.define(workload.source)[workload.definition]
    inputs = workload.make_tensors(settings.small, settings.torch_device, settings.seed)
    settings.synchronize()
    call, burst = partial(from_torch, function, inputs, kind), burst_in_jax(function, inputs, kind)
    for position, (actual, expected) in enumerate(zip(burst()[-1], call(), strict=True)):
        error = relative_error(torch.from_dlpack(actual.block_until_ready()), expected)
        if not error <= TOLERANCE:
            raise AssertionError(f"result {position} differs between JAX and PyTorch by {error:.1e}")

    def sample(bursts: int) -> tuple[float, float]:
        if settings.is_gpu:
            return jax_us(burst, bursts), torch_us(call, bursts)
        return timers.wall_us(lambda: burst()[-1][-1].block_until_ready()) / BURST, timers.wall_us(call)

    def measure() -> Figures:
        sample(2)  # Both allocators grow.
        bursts = math.ceil(SAMPLE_US / (BURST * sample(1)[1]))
        us, peer_us = map(statistics.median, zip(*(sample(bursts) for _ in range(7)), strict=True))
        return {"us": us, "peer": "from PyTorch", "peer_us": peer_us}

    return measure


def rows(settings: Settings) -> Iterator[Row]:
    for name in NAMES:
        for kind in WORKLOADS[name].passes:
            yield Row(name, partial(prepare, WORKLOADS[name], kind, settings), variant=kind, alone=True)


def tables(results: Results) -> Iterator[tuple[str, str]]:
    lines = (
        [markdown.code(one["name"]), *markdown.fields(one, "variant", "peer_us", "us", "x")]
        for one in results.ours()
    )
    yield "jax", markdown.table(["workload", "pass", "from PyTorch", "under `jax.jit`", "x"], lines)


PART = Part("jax", "four training workloads under jax.jit, beside the same calls from PyTorch", rows, tables)
