"""How a call gets into the graph of `torch.compile` as one node.

Dynamo, which reads the Python code, could not follow a call into the compiler. So it is shown a function that
it does not look into, with a text that names the callee. The tracers behind it run that function, and find
operators.
"""

import hashlib
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

from ._requests import Request, request_of

Method = TypeVar("Method", bound=Callable[..., Any])
Made = TypeVar("Made")

_published: dict[str, Any] = {}
_constants = types.SimpleNamespace()
"""Dynamo would not see a key that is added to a dictionary while it traces, but it sees an attribute."""


def is_tracing() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


def while_tracing(method: Method) -> Method:
    """Dynamo runs such a method and records nothing. This is `torch.compiler.assume_constant_result`, without
    the import."""
    method._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return method


def constant(make: Callable[..., Made], *arguments: Any) -> Made:
    """For code that Dynamo traces: `make(*arguments)`, which runs once for equal arguments."""
    made: Made = getattr(_constants, _keep(make, *arguments))
    return made


@while_tracing
def _keep(make: Callable[..., Any], *arguments: Any) -> str:
    name = f"made_{hashlib.sha256(repr((make, arguments)).encode()).hexdigest()[:16]}"
    if not hasattr(_constants, name):
        setattr(_constants, name, make(*arguments))
    return name


class Published:
    """A callable that a graph can name."""

    _key: str
    """Equal only for callables that do the same. Reading it makes Dynamo guard on it."""

    @while_tracing
    def _publish(self) -> bool:
        _published.setdefault(self._key, self)
        compiler = sys.modules["torch"].compiler
        compiler.allow_in_graph(call_published)
        self._call_untraced = compiler.disable(call_published)
        return True

    def _call_in_graph(self, inputs: Any, outputs: Any = None, settings: Any = None) -> Any:
        """In place of `outputs` there may be `settings`: keyword arguments, made of constants and tensors."""
        self._publish()
        tensors = [value for value in inputs if isinstance(value, sys.modules["torch"].Tensor)]
        call = call_published if tensors else self._call_untraced  # Other arrays break the graph.
        if settings is not None:
            return call(self._key, *inputs, **settings)
        if outputs is None:
            return call(self._key, *inputs)
        requests = [request_of(one) for one in (outputs if isinstance(outputs, (tuple, list)) else [outputs])]
        kinds, buffers = [one.kind for one in requests], [one.buffer for one in requests]
        return call(self._key, *inputs, kinds=kinds, buffers=buffers)


def call_published(key: str, *inputs: Any, kinds: Any = None, buffers: Any = None, **settings: Any) -> Any:
    if kinds is None:
        return _published[key](*inputs, **settings)
    return _published[key](*inputs, outputs=[*map(Request, kinds, buffers)])
