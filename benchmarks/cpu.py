#!/usr/bin/env python3
"""Times the `cpu` device from Python beside PyTorch and torch.compile, on all cores.

cpu.py [NAME ...]
"""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

import tensor_comprehensions as tc

SOURCE = """
def bias_relu(float(M,N) X, float(N) Bias) -> (O) { O(m,n) = max(X(m,n) + Bias(n), 0) }
def linear<T>(T(M,K) X, T(N,K) W) -> (O) { O(m,n) +=! X(m,k) * W(n,k) }
def batched(float(B,M,K) X, float(B,N,K) Y) -> (O) { O(b,m,n) +=! X(b,m,k) * Y(b,n,k) }
def weights<T>(T(..., N) S) -> (P) {
    Top(...) max=! S(..., j)
    Sum(...) +=! exp(S(..., j) - Top(...))
    P(..., j) = T(exp(S(..., j) - Top(...)) / Sum(...))
}
def attend<T>(T(B,H,N,D) Q, T(B,H,N,D) K, T(B,H,N,D) V) -> (O) {
    S(b,h,i,j) +=! Q(b,h,i,d) * K(b,h,j,d)
    Seen(b,h,i,j) = j <= i ? S(b,h,i,j) / sqrt(D) : -INFINITY where exists S(b,h,i,j)
    P = weights(Seen)
    O(b,h,i,d) +=! P(b,h,i,j) * V(b,h,j,d)
}
def two_layers(float(M,I) X, float(J,I) W1, float(K,J) W2) -> (O) {
    A(m,j) +=! X(m,i) * W1(j,i)
    O(m,k) +=! tanh(A(m,j)) * W2(k,j)
}
def normalise(float(M,N) X, float(N) Gain) -> (O) {
    Mean(m) +=! X(m,n) / N
    Var(m) +=! square(X(m,n) - Mean(m)) / N
    O(m,n) = (X(m,n) - Mean(m)) * rsqrt(Var(m) + 1e-5) * Gain(n)
}
def convolve(float(N,C,H,W) X, float(K,C,3,3) Filter) -> (O) {
    O(n,k,h,w) +=! pad(X(n,c,h+r-1,w+s-1), 0) * Filter(k,c,r,s) where h in 0:H, w in 0:W
}
def transpose(float(M,N) X) -> (O) { O(n,m) = X(m,n) }
def running_sum(float(B,T) X) -> (O) { O(b,t) = X(b,t) + pad(O(b,t-1), 0) }
def recur(float(T,B,D) X, float(D,D) W) -> (H) {
    H(0,b,d) = X(0,b,d)
    for t in 1:T {
        A(b,d) +=! H(t-1,b,k) * W(d,k)
        H(t,b,d) = tanh(A(b,d) + X(t,b,d))
    }
}
def bags(float(E,D) Table, int64(B,L) Ids) -> (O) { O(b,d) +=! Table(Ids(b,l),d) }
def add_rows(float(N,D) X, int64(N) Ids) -> (float(1000,D) O) { O(Ids(n),d) +=! X(n,d) }
"""


@dataclass
class Workload:
    definition: str
    formula: Callable[..., torch.Tensor]
    inputs: list[torch.Tensor]
    trains: bool = False


def real(*shapes: tuple[int, ...], dtype: torch.dtype = torch.float32) -> list[torch.Tensor]:
    return [(torch.randn(shape) / 4).to(dtype) for shape in shapes]


def recur(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    states = [x[0]]
    for step in x[1:]:
        states.append(torch.tanh(states[-1] @ w.T + step))
    return torch.stack(states)


def workloads() -> dict[str, Workload]:
    def attend(*heads: torch.Tensor) -> torch.Tensor:
        return F.scaled_dot_product_attention(*heads, is_causal=True)

    def normalise(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
        return F.layer_norm(x, gain.shape, gain)

    def convolve(x: torch.Tensor, filters: torch.Tensor) -> torch.Tensor:
        return F.conv2d(x, filters, padding=1)

    heads, images = [(1, 8, 512, 64)] * 3, [(4, 64, 28, 28), (64, 64, 3, 3)]
    return {
        "bias_relu_32x64": Workload("bias_relu", lambda x, b: (x + b).relu(), real((32, 64), (64,))),
        "product_64": Workload("linear", F.linear, real((64, 64), (64, 64))),
        "product_of_a_vector": Workload("linear", F.linear, real((1, 4096), (2048, 4096))),
        "product_double": Workload("linear", F.linear, real(*[(512, 512)] * 2, dtype=torch.float64)),
        "product_bfloat16": Workload("linear", F.linear, real(*[(1024, 1024)] * 2, dtype=torch.bfloat16)),
        "small_products": Workload("batched", lambda x, y: x @ y.mT, real(*[(500, 26, 72)] * 2)),
        "softmax": Workload("weights", lambda x: x.softmax(-1), real((2048, 1000))),
        "attention_4096": Workload("attend", attend, real(*[(1, 2, 4096, 64)] * 3)),
        "attention_bfloat16": Workload("attend", attend, real(*heads, dtype=torch.bfloat16)),
        "attention_training": Workload("attend", attend, real(*heads), trains=True),
        "two_layers_training": Workload(
            "two_layers",
            lambda x, a, b: (x @ a.T).tanh() @ b.T,
            real((4096, 64), (256, 64), (64, 256)),
            trains=True,
        ),
        "layer_norm_training": Workload("normalise", normalise, real((1024, 2048), (2048,)), trains=True),
        "convolution": Workload("convolve", convolve, real(*images)),
        "convolution_training": Workload("convolve", convolve, real(*images), trains=True),
        "transpose": Workload("transpose", lambda x: x.T.contiguous(), real((2048, 2048))),
        "running_sum": Workload("running_sum", lambda x: x.cumsum(1), real((256, 4096))),
        "recurrent_layer": Workload("recur", recur, [*real((16, 32, 256)), torch.randn(256, 256) / 32]),
        "embedding_bags": Workload(
            "bags",
            lambda t, i: F.embedding_bag(i, t, mode="sum"),
            [*real((100_000, 64)), torch.randint(100_000, (2048, 32))],
        ),
        "scatter_rows": Workload(
            "add_rows",
            lambda x, i: x.new_zeros(1000, 64).index_add_(0, i, x),
            [*real((50_000, 64)), torch.randint(1000, (50_000,))],
        ),
    }


def call_of(function: Callable[..., Any], workload: Workload) -> Callable[[], Any]:
    """With the gradients of all inputs, for a workload that trains."""
    if not workload.trains:
        return lambda: function(*workload.inputs)
    inputs = [x.detach().requires_grad_() for x in workload.inputs]
    slope = workload.formula(*workload.inputs)
    return lambda: torch.autograd.grad(function(*inputs), inputs, slope)


def least_us(call: Callable[[], Any]) -> float:
    call()
    times, start = [], time.perf_counter()
    while len(times) < 3 or time.perf_counter() - start < 0.2:
        before = time.perf_counter()
        call()
        times.append(time.perf_counter() - before)
    return min(times) * 1e6


def main() -> None:
    program = tc.define(SOURCE)
    ratios = []
    for name, workload in workloads().items():
        if sys.argv[1:] and name not in sys.argv[1:]:
            continue
        own, eager = call_of(program[workload.definition], workload), call_of(workload.formula, workload)
        for actual, expected in zip(
            *(call() if workload.trains else [call()] for call in (own, eager)), strict=True
        ):
            tolerance = 2e-2 if expected.dtype == torch.bfloat16 else 1e-4
            torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * float(expected.abs().max()))
        compiled = call_of(torch.compile(workload.formula, dynamic=False), workload)
        own_us, eager_us, compiled_us = map(least_us, (own, eager, compiled))
        ratios.append(min(eager_us, compiled_us) / own_us)
        print(
            f"| `{name}` | {own_us:,.1f} | {eager_us:,.1f} | {compiled_us:,.1f} | {ratios[-1]:.2f} |",
            flush=True,
        )
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
