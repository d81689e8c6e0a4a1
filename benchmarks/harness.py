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
import sys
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
PEERS = ("torch", "torch.compile", "jax")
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


Job = tuple[Case, str]  # with one of its peers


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
    if compiles:
        function(*inputs)
        torch.cuda.empty_cache()

    def measure() -> float:
        function(*inputs)  # cuDNN picks its algorithm here, with the GPU to itself.
        microseconds = time_on_stream(lambda: function(*inputs))
        torch.cuda.empty_cache()
        return microseconds

    return measure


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


def time_share(jobs: Sequence[Job], all_compiled: Any, gpu: Any, results: Any) -> None:
    """Compiles its jobs while the other processes compile theirs, and times them with the GPU to itself."""
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", TORCHINDUCTOR_COMPILE_THREADS="1")
    rows: list[dict[str, Any]] = [{"case": case.name, "peer": peer} for case, peer in jobs]
    ready = []
    start = time.perf_counter()
    for row, (case, peer) in zip(rows, jobs, strict=True):
        with noting_failure(row):
            ready.append(
                (row, prepare_jax(case) if peer == "jax" else prepare_torch(case, peer == "torch.compile"))
            )
        print(f"{case.name} is ready for {peer} after {time.perf_counter() - start:.0f} s", file=sys.stderr)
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


def deal(jobs: Sequence[Job]) -> list[list[Job]]:
    """Shares for about a process per core. Each has one peer; those that compile get the most."""
    by_peer = {peer: [job for job in jobs if job[1] == peer] for peer in PEERS}
    uncompiled = by_peer.pop("torch")
    compiled = sum(map(len, by_peer.values()))
    cores = len(os.sched_getaffinity(0)) - bool(uncompiled)
    shares = [uncompiled]
    for own in by_peer.values():
        width = max(1, cores * len(own) // max(1, compiled))
        shares += [own[first::width] for first in range(width)]
    return [share for share in shares if share]


def time_peers(jobs: Sequence[Job]) -> Iterator[list[dict[str, Any]]]:
    """Yields the rows of one process after another."""
    context = multiprocessing.get_context("fork")
    shares = deal(jobs)
    all_compiled, gpu, results = context.Barrier(len(shares)), context.Semaphore(), context.Queue()
    workers = [
        context.Process(target=time_share, args=(share, all_compiled, gpu, results)) for share in shares
    ]
    for worker in workers:
        worker.start()
    for _ in workers:
        pid, timed = results.get()
        next(worker for worker in workers if worker.pid == pid).join()
        gpu.release()
        yield timed


def record_peers(jobs: Sequence[Job], rows: dict[tuple[str, str], dict[str, Any]], record: Path) -> None:
    """Saves each time as it comes, so that an interruption loses few."""
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "-i", "0"]
    card = subprocess.check_output(query, text=True).strip()
    for timed in time_peers(jobs):
        rows.update({(row["case"], row["peer"]): row | {"card": card} for row in timed})
        record.write_text("".join(json.dumps(rows[key]) + "\n" for key in sorted(rows)))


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
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, help=f"time these peers again, or all, into {record.name}"
    )
    parser.add_argument("--only-peers", action="store_true", help="stop once the peers are timed")
    args = parser.parse_args()
    chosen = [case for case in cases if not args.names or case.name in args.names]
    lines = record.read_text().splitlines() if record.exists() else []
    rows = {(row["case"], row["peer"]): row for row in map(json.loads, lines)}
    if args.peers is not None:
        wanted = args.peers or PEERS
        record_peers([(case, peer) for case in chosen for peer in case.peers if peer in wanted], rows, record)
    if args.only_peers:
        return
    ratios = []
    for case in chosen:
        ours = time_ours(case)
        line = f"{case.name:28}{ours['us']:10.1f} us, {ours['kernels']:2} kernels"
        line += f", compiled in {ours['compile_ms']:4.0f} ms"
        if times := [
            (row["us"], peer) for (name, peer), row in rows.items() if name == case.name and "us" in row
        ]:
            ratios.append(min(times)[0] / ours["us"])
            line += f" {ratios[-1]:6.2f}x {min(times)[1]} ({min(times)[0]} us)"
        print(line, flush=True)
    if ratios:
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")
