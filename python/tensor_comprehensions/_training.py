"""The entry points to PyTorch's autograd and compiler, which import PyTorch only when used."""

import functools
from collections.abc import Callable
from typing import Any

from ._program import Function


def make_autograd(forward_fun: Callable[..., Any], backward_fun: Callable[..., Any]) -> Callable[..., Any]:
    """A differentiable function from two definitions.

    `backward_fun` takes the inputs of `forward_fun`, then a gradient for each of its outputs. It returns a
    gradient for each input, for each tensor input, or for each floating tensor input.
    """
    return functools.partial(_apply_joined, forward_fun, backward_fun)


def _apply_joined(*arguments: Any) -> Any:
    from ._autograd import Joined

    return Joined.apply(*arguments)


def make_torch_op(name: str, forward: Function, backward: Function | None = None) -> Callable[..., Any]:
    """Registers `forward` as the custom operator `name`, as in "my_model::dense", which `torch.compile`
    keeps in its graph. `backward` is as for `make_autograd`. Scalar parameters take Python numbers."""
    from ._torch_op import register

    operator: Callable[..., Any] = register(name, forward, backward)
    return operator
