#!/usr/bin/env python3
"""Searches, sparse rows, loops, bits, complex numbers and 8-bit floats, beside the peers. Needs a GPU.

Each side is timed from Python with the device waited for, so launches count. Results are compared first.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import tensor_comprehensions as tc

SOURCE = """
def sparse(int(R) Start, int(P) Column, float(P) Value, float(N,C) X) -> (O) {
    O(r,c) +=! Value(p) * X(Column(p),c) where p in Start(r):Start(r+1)
}

def packed<T>(T(B,H,N,D) Q, T(B,H,N,D) K, T(B,H,N,D) V, int(B,N) First, int longest, float p, int64 seed)
    -> (T O) {
    S = attention_scores(Q, K)
    Own(b,h,i,j) = j >= First(b,i) ? S(b,h,i,j) : -INFINITY
    Seen(b,h,i,j) = j <= i && i - j < longest ? Own(b,h,i,j) : -INFINITY where exists S(b,h,i,j)
    P = softmax(Seen)
    Kept(b,h,i,j) = T(P(b,h,i,j) * dropout_factor(p, seed, ((b*H + h)*N + i)*N + j))
    O(b,h,i,d) +=! Kept(b,h,i,j) * V(b,h,j,d)
}

def heat(float(H,W) Start, int steps) -> (U) {
    U(y,x) = Start(y,x)
    for t in 0:steps {
        Next(y,x) = 0.2 * (U(y,x) + pad(U(y-1,x), 0) + pad(U(y+1,x), 0) + pad(U(y,x-1), 0) + pad(U(y,x+1), 0))
        U(y,x) = Next(y,x)
    }
}

def fourier(complex64(N) X, float(N) Place, float(K) Frequency) -> (F) {
    F(k) +=! X(n) * exp(complex(0, Frequency(k) * Place(n)))
}

def hamming(int64(N,W) A, int64(M,W) B) -> (O) { O(n,m) +=! popcount(A(n,w) ^ B(m,w)) }

def scaled(float8_e4m3(M,K) A, float8_e4m3(N,K) B, float Sa, float Sb) -> (bfloat16 O) {
    P(m,n) +=! A(m,k) * B(n,k)
    O(m,n) = P(m,n) * Sa * Sb
}
"""
OURS, LIBRARY = tc.define(SOURCE), tc.library()
Call = Callable[[], Any]
randn = partial(torch.randn, device="cuda")
randint = partial(torch.randint, device="cuda")


class Job(NamedTuple):
    ours: Call
    peers: dict[str, Call]


def in_jax(function: Callable[..., Any], *tensors: Any) -> Call:
    """`function` takes `jax` first."""
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")
    compiled, arrays = jax.jit(partial(function, jax)), [jax.dlpack.from_dlpack(one) for one in tensors]
    return lambda: torch.from_dlpack(jax.block_until_ready(compiled(*arrays)))


def with_gradients(function: Callable[..., Any], *inputs: Any) -> Call:
    def step() -> Any:
        output = function(*inputs)
        return torch.autograd.grad(output, inputs, output.detach())[0]

    for one in inputs:
        one.requires_grad_()
    return step


def neighbours(dimensions: int) -> Job:
    x, y = randn(100_000, dimensions), randn(100_000, dimensions)

    def in_chunks() -> Any:
        lengths = y.square().sum(1)
        found = [
            torch.addmm(lengths, part, y.T, alpha=-2).topk(10, largest=False)[0] for part in x.split(8192)
        ]
        return torch.cat(found) + x.square().sum(1, keepdim=True)

    return Job(lambda: LIBRARY.nearest_neighbours(x, y, 10)[0], {"torch": in_chunks})


def kmeans() -> Job:
    x, centres = randn(1 << 20, 64), randn(1024, 64)

    def eager() -> Any:
        labels = torch.addmm(centres.square().sum(1), x, centres.T, alpha=-2).argmin(1)
        counts = torch.bincount(labels, minlength=len(centres))[:, None]
        return torch.where(counts > 0, torch.zeros_like(centres).index_add_(0, labels, x) / counts, centres)

    def traced(jax: Any, x: Any, centres: Any) -> Any:
        labels = ((centres * centres).sum(1) - 2 * x @ centres.T).argmin(1)
        counts = jax.numpy.bincount(labels, length=len(centres))[:, None]
        return jax.numpy.where(counts > 0, (0 * centres).at[labels].add(x) / counts, centres)

    return Job(
        lambda: LIBRARY.kmeans_step(x, centres)[0], {"torch": eager, "jax": in_jax(traced, x, centres)}
    )


def sparse(is_even: bool) -> Job:
    rows = 1 << 18
    ranks = torch.randperm(rows, device="cuda") + 1
    lengths = torch.full_like(ranks, 32) if is_even else (600_000 // ranks).clamp(1, rows // 2)
    starts = functional.pad(lengths.cumsum(0), (1, 0)).int()
    count = int(starts[-1])
    columns, values, x = randint(rows, (count,)).int(), randn(count), randn(rows, 64)
    matrix = torch.sparse_csr_tensor(starts, columns, values, (rows, rows), check_invariants=False)
    return Job(lambda: OURS.sparse(starts, columns, values, x), {"cuSPARSE": lambda: matrix @ x})


def packed_attention() -> Job:
    """The two sides drop different elements, so their results differ."""
    lengths = torch.tensor([1024, 128, 512, 896, 256, 640, 384, 256] * 4, device="cuda")
    starts = functional.pad(lengths.cumsum(0), (1, 0)).int()
    first = starts[:-1].repeat_interleave(lengths)[None]
    inputs = [randn(1, 16, first.numel(), 64, dtype=torch.bfloat16) for _ in range(3)]

    def flash(*heads_first: Any) -> Any:
        q, k, v = (one[0].transpose(0, 1) for one in heads_first)
        return torch.ops.aten._flash_attention_forward(q, k, v, starts, starts, 1024, 1024, 0.1, True, False)[
            0
        ]

    ours = with_gradients(lambda *three: OURS.packed(*three, first, 1024, 0.1, 7), *inputs)
    return Job(ours, {"FlashAttention": with_gradients(flash, *inputs)})


def lstm() -> Job:
    layer = torch.nn.LSTM(512, 512).cuda()
    x, zeros = randn(128, 64, 512), torch.zeros(64, 512, device="cuda")

    def ours(x: Any, wx: Any, wh: Any, bias_x: Any, bias_h: Any) -> Any:
        return LIBRARY.lstm(x, zeros, zeros, wx, wh, bias_x + bias_h)[0]

    peer = with_gradients(lambda x, *_: layer(x)[0], x, *layer.parameters())
    return Job(with_gradients(ours, x, *layer.parameters()), {"cuDNN": peer})


def heat() -> Job:
    start = randn(1024, 1024)

    def traced(jax: Any, start: Any) -> Any:
        def step(_: Any, u: Any) -> Any:
            p = jax.numpy.pad(u, 1)
            return 0.2 * (u + p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:])

        return jax.lax.fori_loop(0, 1000, step, start)

    return Job(lambda: OURS.heat(start, 1000), {"jax": in_jax(traced, start)})


def fourier() -> Job:
    inputs = randn(32768, dtype=torch.complex64), randn(32768), 10 * randn(32768)

    def eager(x: Any, place: Any, frequency: Any) -> Any:
        return torch.cat([torch.exp(1j * torch.outer(part, place)) @ x for part in frequency.split(8192)])

    def traced(jax: Any, x: Any, place: Any, frequency: Any) -> Any:
        return (jax.numpy.exp(1j * frequency[:, None] * place) * x).sum(1)

    return Job(
        lambda: OURS.fourier(*inputs), {"torch": lambda: eager(*inputs), "jax": in_jax(traced, *inputs)}
    )


def hamming() -> Job:
    a, b = (randint(-(2**63), 2**63 - 1, (16384, 8)) for _ in range(2))

    def traced(jax: Any, a: Any, b: Any) -> Any:
        return jax.lax.population_count(a[:, None] ^ b).astype("int32").sum(2, dtype="int32")

    return Job(lambda: OURS.hamming(a, b), {"jax": in_jax(traced, a, b)})


def float8() -> Job:
    a, b = (randn(8192, 8192).to(torch.float8_e4m3fn) for _ in range(2))
    scales = randn(()), randn(())
    peer = partial(torch._scaled_mm, a, b.T, *scales, out_dtype=torch.bfloat16)
    return Job(lambda: OURS.scaled(a, b, *scales), {"cuBLASLt": peer})


def tangent_kernel() -> Job:
    x, y = randn(64, 32, 32, 3), randn(64, 32, 32, 3)
    return Job(lambda: LIBRARY.myrtle10_ntk(x, y)[0], {"myrtle10 alone": lambda: LIBRARY.myrtle10(x, y)})


JOBS: dict[str, Callable[[], Job]] = {
    "neighbours_3": partial(neighbours, 3),
    "neighbours_64": partial(neighbours, 64),
    "kmeans": kmeans,
    "sparse_even": partial(sparse, True),
    "sparse_uneven": partial(sparse, False),
    "packed_attention": packed_attention,
    "lstm": lstm,
    "heat": heat,
    "fourier": fourier,
    "hamming": hamming,
    "float8": float8,
    "tangent_kernel": tangent_kernel,
}


def microseconds(call: Call) -> float:
    def sample(repeats: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e6 / repeats

    once = sample(1)
    return once if once > 2e5 else statistics.median(sample(int(2e4 / once) + 1) for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(JOBS)}; all by default")
    torch.backends.cudnn.allow_tf32 = False
    for name in parser.parse_args().names or JOBS:
        job = JOBS[name]()
        result, ours = job.ours(), microseconds(job.ours)
        for peer, call in job.peers.items():
            expected, theirs = call(), microseconds(call)
            gap = float((result - expected).abs().max() / expected.abs().max())
            print(
                f"{name:17}{ours:10.0f} us {theirs / ours:6.2f}x {peer} ({theirs:.0f} us), off by {gap:.0e}",
                flush=True,
            )


if __name__ == "__main__":
    main()
