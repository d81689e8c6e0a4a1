"""Random layers and their gradients beside PyTorch's. On a GPU they have the sizes that people train at.

`python tests/python/test_random_layers.py FIRST COUNT` tries other seeds there.
"""

import sys

import pytest
import torch

import tensor_comprehensions as tc
from random_layers import Layer


def step(function, arguments, wanted, slopes):
    """The outputs, and then the gradients of the arguments whose numbers are `wanted`."""
    leaves = [value.detach().requires_grad_(at in wanted) for at, value in enumerate(arguments)]
    outputs = function(*leaves)
    outputs = [outputs] if torch.is_tensor(outputs) else list(outputs)
    slopes = [slope.to(output.dtype) for slope, output in zip(slopes, outputs, strict=True)]
    return [*outputs, *torch.autograd.grad(outputs, [leaves[at] for at in wanted], slopes)]


def distance(values, exact):
    return torch.dist(values.double(), exact).item()


def faults_of_call(layer, function, wanted, device):
    arguments = layer.arguments(device)
    shapes = [[layer.extents[letter] for letter in indices] for indices in layer.outputs.values()]
    slopes = [torch.randn(shape, device=device).to(layer.dtype) for shape in shapes]
    exact = step(layer.formula, [value.double() for value in arguments], wanted, slopes)
    theirs = step(layer.formula, arguments, wanted, slopes)
    ours = step(function, arguments, wanted, slopes)
    names = [*layer.outputs, *(f"dX{at}" for at in wanted)]
    with torch.no_grad():  # This call saves nothing, so it has kernels of its own.
        alone = function(*arguments)
    alone = [alone] if torch.is_tensor(alone) else alone
    results = [*zip(names, ours, theirs, exact, strict=True), *zip(names, alone, theirs, exact, strict=False)]
    for name, mine, peer, right in results:
        factor = 3 + 30 / right.numel() ** 0.5  # In a few numbers, PyTorch's error may be small by luck.
        allowed = factor * distance(peer, right) + 2 * torch.finfo(layer.dtype).eps * right.norm().item()
        if not distance(mine, right) <= allowed:
            yield f"{name} is off by {distance(mine, right):.3g}, over {allowed:.3g}, of {right.norm():.3g}"


def faults(seed, device):
    """What is wrong with a seed's layer. One in four is called again with other lengths."""
    torch.manual_seed(seed)
    layer = Layer(seed, large=device == "cuda")
    function = tc.define(layer.source(), device="emulator" if device == "emulator" else None).layer
    wanted = [at for at in range(len(layer.inputs)) if at == 0 or layer.chance(0.8)]
    for _ in range(layer.pick(1, 1, 1, 2)):
        if found := list(faults_of_call(layer, function, wanted, "cuda" if device == "cuda" else "cpu")):
            return "\n".join([f"seed {seed}", layer.source(), str(layer.extents), str(layer.inputs), *found])
        layer.extents |= {k: layer.extents[k] + 9 for k in "ij" if k in layer.extents}
    return ""


@pytest.mark.parametrize("device", ["cpu", "emulator", *["cuda"] * torch.cuda.is_available()])
@pytest.mark.parametrize("seed", range(4))
def test_a_layer_and_its_gradients_are_as_accurate_as_pytorchs(seed, device):
    assert not faults(seed, device)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    reports = [report for seed in range(first, first + count) if (report := faults(seed, "cuda"))]
    sys.exit("\n\n".join(reports) or 0)
