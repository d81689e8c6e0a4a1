"""The entry points to PyTorch's autograd and compiler, which import PyTorch only when used."""

from collections.abc import Callable, Sequence
from typing import Any

from . import _dynamo
from ._pairing import pair
from ._program import Function


def make_autograd(forward_fun: Callable[..., Any], backward_fun: Callable[..., Any]) -> Callable[..., Any]:
    """A differentiable function from two definitions.

    The parameters of `backward_fun` are matched by name with the inputs and outputs of `forward_fun`, and
    with the gradients of its outputs (`dY` or `GY` for `Y`). Its outputs are matched likewise (`dX` for `X`).
    Where names say nothing, it takes the inputs, then a gradient for each output, and returns a gradient for
    each input, for each tensor input, or for each floating tensor input. What is ambiguous is an error.
    """
    return _Layer(forward_fun, backward_fun)


class _Layer(_dynamo.Published):
    def __init__(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        self._forward, self._backward = forward, backward
        self._pairing = pair(forward, backward) if isinstance(forward, Function) else None
        self._key = " with ".join(getattr(one, "_key", str(id(one))) for one in (forward, backward))

    def __call__(self, *inputs: Any) -> Any:
        if _dynamo.is_tracing():
            return self._call_in_graph(inputs)
        from ._torch.autograd import call_joined

        values: Sequence[Any] = inputs
        if isinstance(self._forward, Function):  # The backward takes the inputs as autocast leaves them.
            framework, device = self._forward._place(inputs, None)
            values = framework.converted(self._forward, device, inputs, None)
        return call_joined(self._forward, self._backward, self._pairing, *values)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Layer, (self._forward, self._backward)


def make_torch_op(name: str, forward: Function, backward: Function | None = None) -> Callable[..., Any]:
    """Registers `forward` as the custom operator `name`, as in "my_model::dense", by which a saved
    graph can find it. `backward` is as for `make_autograd`. Scalar parameters take Python numbers."""
    from ._torch.autograd import register_with_backward

    operator: Callable[..., Any] = register_with_backward(name, forward, backward)
    return operator
