"""The host's time for one call from Python, beside PyTorch and torch.compile. Needs a GPU.

Run it twice, so that the first call finds its kernel on disk.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch

import tensor_comprehensions as tc

SOURCE = "def bias_relu(float(B,N) X, float(N) Bias) -> (O) { O(b,n) = max(X(b,n) + Bias(n), 0) }"


def bias_relu(x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return torch.relu(x + bias)


def report(label: str, function: Callable[..., object], *inputs: torch.Tensor, burst: int = 200) -> None:
    """Prints the median over bursts that are short enough never to fill CUDA's queue."""
    samples = []
    for _ in range(101):
        start = time.perf_counter()
        for _ in range(burst):
            function(*inputs)
        samples.append((time.perf_counter() - start) / burst)
        torch.cuda.synchronize()
    print(f"{label:26}{statistics.median(samples) * 1e6:8.2f} us")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip-torch-compile", action="store_true")
    arguments = parser.parse_args()
    x, bias = torch.rand(32, 64, device="cuda"), torch.rand(64, device="cuda")
    torch.cuda.synchronize()

    start = time.perf_counter()
    ours = tc.define(SOURCE).bias_relu
    result = ours(x, bias)
    torch.cuda.synchronize()
    print(f"{'define and first call':26}{(time.perf_counter() - start) * 1e3:8.2f} ms")
    torch.testing.assert_close(result, bias_relu(x, bias))

    report("warm, this compiler", ours, x, bias)
    report("warm, PyTorch, one kernel", torch.add, x, bias)
    report("warm, PyTorch", bias_relu, x, bias)
    if not arguments.skip_torch_compile:
        report("warm, torch.compile", torch.compile(bias_relu), x, bias)


if __name__ == "__main__":
    main()
