"""Times definitions through `tcc` beside torch.compile and JAX. Needs a GPU.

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
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Shape = tuple[int, ...]
TCC = os.environ.get("TCC", str(Path(__file__).parent.parent / "build/bin/tcc"))
TYPES = {"float16": "half", "float32": "float", "float64": "double"}


@dataclass(frozen=True)
class Case:
    """The definition `f` of `source`, and the same function for the peers."""

    name: str
    source: str
    inputs: dict[str, Shape | int | float]
    formula: Callable[..., Any]  # takes `torch` or `jax.numpy`, then the inputs
    dtype: str = "float32"
    peers: Sequence[str] = field(default=("torch.compile", "jax"))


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


def prepare_torch(case: Case) -> Callable[[], float]:
    import torch

    torch.backends.cudnn.allow_tf32 = False
    dtype = getattr(torch, case.dtype)
    inputs = [
        torch.rand(v, dtype=dtype, device="cuda") if isinstance(v, tuple) else v for v in case.inputs.values()
    ]
    compiled = torch.compile(lambda *values: case.formula(torch, *values), dynamic=False)
    compiled(*inputs)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return lambda: (compiled(*inputs), time_on_stream(lambda: compiled(*inputs)))[1]


def prepare_jax(case: Case) -> Callable[[], float]:
    """JAX is timed over a queue of calls, which overstates those under about 30 microseconds."""
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")
    shapes = {name: v for name, v in case.inputs.items() if isinstance(v, tuple)}
    arrays = {
        name: jax.random.uniform(jax.random.key(0), shape, case.dtype) for name, shape in shapes.items()
    }
    traced = jax.jit(
        lambda given: case.formula(jax.numpy, *(given.get(k, v) for k, v in case.inputs.items()))
    )
    compiled = traced.lower(arrays).compile()

    def microseconds(repeats: int) -> float:
        start = time.perf_counter()
        jax.block_until_ready([compiled(arrays) for _ in range(repeats)])
        return (time.perf_counter() - start) * 1e6 / repeats

    return lambda: statistics.median([microseconds(5) for _ in range(6)][1:])


def time_peer(case: Case, peer: str, all_compiled: Any, gpu: Any, rows: Any) -> None:
    row: dict[str, Any] = {"case": case.name, "peer": peer}
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", TORCHINDUCTOR_COMPILE_THREADS="1")
    measure = None
    try:
        try:
            measure = prepare_jax(case) if peer == "jax" else prepare_torch(case)
        finally:
            all_compiled.wait()
        gpu.acquire()  # Released by the parent, once this process and its memory are gone.
        row["us"] = round(measure(), 2)
    except Exception as error:  # One peer's failure must not lose the others' times.
        row["error"] = repr(error)[:200]
    rows.put((os.getpid(), measure is not None, row))


def time_peers(cases: Sequence[Case]) -> list[dict[str, Any]]:
    """Compiles a batch of peers at once, each in a process, and then times one after another."""
    context = multiprocessing.get_context("fork")
    jobs = [(case, peer) for case in cases for peer in case.peers]
    width = os.cpu_count() or 1
    results = []
    for batch in (jobs[first : first + width] for first in range(0, len(jobs), width)):
        shared = (context.Barrier(len(batch)), context.Semaphore(), context.Queue())
        workers = [context.Process(target=time_peer, args=(*job, *shared)) for job in batch]
        for worker in workers:
            worker.start()
        for _ in workers:
            pid, held_gpu, row = shared[2].get()
            next(worker for worker in workers if worker.pid == pid).join()
            if held_gpu:
                shared[1].release()
            results.append(row)
    return results


def time_ours(case: Case) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile("w", suffix=".tc") as source:
        source.write(case.source)
        source.flush()
        command = [TCC, "bench", source.name, "--def", "f", "--json"]
        for name, value in case.inputs.items():
            text = f"{TYPES[case.dtype]}:{'x'.join(map(str, value))}" if isinstance(value, tuple) else value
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
