"""Times definitions through `tcc` beside PyTorch, torch.compile and JAX. Needs a GPU.

A benchmark lists its cases and calls `main`. The peers take far longer to compile than to run, so their times
are recorded in a JSON-lines file, which holds for the card named in it, and measured again only with --peers.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

Shape = tuple[int, ...]
TCC = os.environ.get("TCC", str(Path(__file__).parent.parent / "build/bin/tcc"))
TYPES = {"float16": "half", "float32": "float", "float64": "double"}


@dataclass(frozen=True)
class Ids:
    """Random `int32` values from 0 to `bound - 1`."""

    shape: Shape
    bound: int


@dataclass(frozen=True)
class Case:
    """The definition `f` of `source`, and the same function for the peers."""

    name: str
    source: str
    inputs: dict[str, Shape | Ids | int | float]
    formula: Callable[..., Any]  # takes `torch` or `jax.numpy`, then the inputs
    dtype: str = "float32"
    peers: Sequence[str] = field(default=("torch.compile", "jax"))  # "torch" is PyTorch uncompiled


def time_on_stream(call: Callable[[], Any]) -> float:
    """The median microseconds of a PyTorch call, replayed from a CUDA graph as `tcc bench` does."""
    import torch

    def microseconds(work: Callable[[], Any]) -> float:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
        events[0].record()
        work()
        events[1].record()
        torch.cuda.synchronize()
        return float(events[0].elapsed_time(events[1])) * 1000

    repeats = max(1, min(50, int(2000 / microseconds(call))))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            call()
    return statistics.median([microseconds(graph.replay) for _ in range(8)][1:]) / repeats


def host_inputs(case: Case) -> dict[str, Any]:
    """The case's inputs, with arrays in the place of `Ids`."""
    random = np.random.default_rng(0)
    return {
        name: random.integers(0, v.bound, v.shape, dtype=np.int32) if isinstance(v, Ids) else v
        for name, v in case.inputs.items()
    }


def prepare_torch(case: Case, compiles: bool) -> Callable[[], float]:
    import torch

    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch._dynamo.config.recompile_limit = 1000  # All cases of a process share the code of `eager`.

    def on_gpu(value: Any) -> Any:
        if isinstance(value, tuple):
            return torch.rand(value, dtype=getattr(torch, case.dtype), device="cuda")
        return torch.from_numpy(value).cuda() if isinstance(value, np.ndarray) else value

    def eager(*values: Any) -> Any:
        return case.formula(torch, *values)

    inputs = [on_gpu(value) for value in host_inputs(case).values()]
    function = torch.compile(eager, dynamic=False) if compiles else eager
    function(*inputs)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return lambda: (function(*inputs), time_on_stream(lambda: function(*inputs)), torch.cuda.empty_cache())[1]


def prepare_jax(case: Case) -> Callable[[], float]:
    """JAX is timed over a queue of calls, which overstates those under about 30 microseconds."""
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")
    inputs = host_inputs(case)
    arrays = {
        name: jax.device_put(
            np.random.default_rng(0).random(v, np.float32).astype(case.dtype) if isinstance(v, tuple) else v
        )
        for name, v in inputs.items()
        if isinstance(v, tuple | np.ndarray)
    }
    traced = jax.jit(lambda given: case.formula(jax.numpy, *(inputs | given).values()))
    compiled = traced.lower(arrays).compile()

    def microseconds(repeats: int) -> float:
        start = time.perf_counter()
        jax.block_until_ready([compiled(arrays) for _ in range(repeats)])
        return (time.perf_counter() - start) * 1e6 / repeats

    def measure() -> float:
        repeats = max(5, min(40, int(8000 / min(microseconds(1) for _ in range(2)))))
        return statistics.median([microseconds(repeats) for _ in range(6)][1:])

    return measure


def time_share(jobs: Sequence[tuple[Case, str]], all_compiled: Any, gpu: Any, results: Any) -> None:
    """Compiles its jobs while the other processes compile theirs, and times them with the GPU to itself."""
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", TORCHINDUCTOR_COMPILE_THREADS="1")
    rows: list[dict[str, Any]] = [{"case": case.name, "peer": peer} for case, peer in jobs]
    ready = []
    for row, (case, peer) in zip(rows, jobs, strict=True):
        with noting_failure(row):
            ready.append(
                (row, prepare_jax(case) if peer == "jax" else prepare_torch(case, peer == "torch.compile"))
            )
    all_compiled.wait()
    gpu.acquire()  # Released by the parent, once this process and its memory are gone.
    for row, measure in ready:
        with noting_failure(row):
            row["us"] = round(measure(), 2)
    results.put((os.getpid(), rows))


@contextmanager
def noting_failure(row: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # One peer's failure must not lose the others' times.
        row["error"] = repr(error)[:200]


def time_peers(cases: Sequence[Case]) -> list[dict[str, Any]]:
    """Deals the cases out to a process per core, half of them for JAX and half for PyTorch."""
    context = multiprocessing.get_context("fork")
    width = max(1, len(os.sched_getaffinity(0)) // 2)
    shares = [
        [(case, peer) for case in cases[first::width] for peer in case.peers if (peer == "jax") == is_jax]
        for first in range(width)
        for is_jax in (False, True)
    ]
    shares = [share for share in shares if share]
    all_compiled, gpu, results = context.Barrier(len(shares)), context.Semaphore(), context.Queue()
    workers = [
        context.Process(target=time_share, args=(share, all_compiled, gpu, results)) for share in shares
    ]
    for worker in workers:
        worker.start()
    rows = []
    for _ in workers:
        pid, timed = results.get()
        next(worker for worker in workers if worker.pid == pid).join()
        gpu.release()
        rows += timed
    return sorted(rows, key=lambda row: (row["case"], row["peer"]))


def time_ours(case: Case) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "f.tc")
        source.write_text(case.source)
        command = [TCC, "bench", str(source), "--def", "f", "--json"]
        for name, value in host_inputs(case).items():
            text = f"{TYPES[case.dtype]}:{'x'.join(map(str, value))}" if isinstance(value, tuple) else value
            if isinstance(value, np.ndarray):
                text = Path(folder, f"{name}.npy")
                np.save(text, value)
            command += ["--in", f"{name}={text}"]
        return dict(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))


def main(cases: Sequence[Case], record: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="cases to run; all by default")
    parser.add_argument("--peers", action="store_true", help=f"time the peers again, into {record.name}")
    args = parser.parse_args()
    chosen = [case for case in cases if not args.names or case.name in args.names]
    rows = [json.loads(line) for line in record.read_text().splitlines()] if record.exists() else []
    if args.peers:
        card = subprocess.check_output(
            ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "-i", "0"], text=True
        )
        rows = [row for row in rows if all(row["case"] != case.name for case in chosen)]
        rows += [row | {"card": card.strip()} for row in time_peers(chosen)]
        record.write_text("".join(json.dumps(row) + "\n" for row in rows))
    ratios = []
    for case in chosen:
        ours = time_ours(case)
        line = f"{case.name:28}{ours['us']:10.1f} us, {ours['kernels']:2} kernels"
        line += f", compiled in {ours['compile_ms']:4.0f} ms"
        if times := [(row["us"], row["peer"]) for row in rows if row["case"] == case.name and "us" in row]:
            ratios.append(min(times)[0] / ours["us"])
            line += f" {ratios[-1]:6.2f}x {min(times)[1]} ({min(times)[0]} us)"
        print(line, flush=True)
    if ratios:
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")
