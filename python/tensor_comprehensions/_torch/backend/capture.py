"""Decides for each node of Dynamo's graph whether a definition can take its place."""

import contextlib
import dataclasses
import enum
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from ..._dynamo import call_published
from .checkpoints import call_checkpointed
from .examples import UNKNOWN, Examples, Sizes
from .recording import Call, Recorder, Reshaped, storage_of, tensors_in
from .sizes import SYMBOLIC

_PYTORCHS_OWN = {
    *("torch", "torch.functional", "torch.nn.functional", "torch._ops.aten", "torch._tensor"),
    *("torch._C._nn", "torch._C._linalg", "torch._C._special", "torch._C._fft"),
    *("_operator", "builtins", "math"),
}
"""The modules whose functions do nothing but call operators. Any other may have a gradient of its own."""


class Kind(enum.Enum):
    INPUT = enum.auto()
    OPAQUE = enum.auto()
    """PyTorch runs it, just as it was written."""
    NUMBER = enum.auto()
    """It gives numbers that are known now, or follow from the sizes."""
    FLOATING = enum.auto()
    """It gives views or constants, which belong to no region. Whoever needs them makes them."""
    LOWERED = enum.auto()


@dataclasses.dataclass
class Step:
    node: Node
    kind: Kind
    value: Any
    operands: list[torch.Tensor] = dataclasses.field(default_factory=list)
    calls: list[Call] = dataclasses.field(default_factory=list)
    written: list[torch.Tensor] = dataclasses.field(default_factory=list)
    reason: str | None = None
    """Why PyTorch runs it, if that is worth telling."""


def _is_pytorchs_own(node: Node) -> bool:
    if node.op == "call_method":
        return True
    return node.op == "call_function" and getattr(node.target, "__module__", None) in _PYTORCHS_OWN


def _name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


class Capture:
    """Tensors are those without data that stand for the graph's values, and are known by their `id`."""

    def __init__(
        self,
        graph: torch.fx.Graph,
        examples: Examples,
        inputs: Sequence[Any],
        sizes: Sizes,
        numbers: Mapping[Node, float],
    ) -> None:
        """`numbers` has the values of some nodes. Raises `Reshaped`."""
        self.steps: dict[Node, Step] = {}
        self.sources: dict[int, Step] = {}
        """Per tensor, the step that first gave it."""
        self.makers: dict[int, Call] = {}
        """Per view or constant, the call that gives it."""
        self.learning: set[int] = set()
        self._owners: dict[int, torch.Tensor] = {}  # Per storage, the tensor of which all others are views.
        self._shared: set[int] = set()  # The storages that PyTorch may see under another name.
        self._exposed: set[int] = set()  # The storages that are or may be written.
        self.symbols = sizes.symbols
        self._examples, self._sizes = examples, sizes
        self._tracks_gradients = torch.is_grad_enabled()
        self._switches_gradients = any(node.target is torch._C._set_grad_enabled for node in graph.nodes)

        given = iter(inputs)
        with (
            _disable_current_modes(),
            contextlib.ExitStack() as self._scopes,
            torch.inference_mode(False),
            FakeTensorMode(
                allow_non_fake_inputs=True,
                allow_fallback_kernels=False,
                shape_env=self.symbols if self.symbols.own else None,
                static_shapes=True,
            ),
        ):
            if self.symbols.own:  # Without it, PyTorch finds the shapes of some results only from numbers.
                self._scopes.enter_context(enable_python_dispatcher())
            for node in graph.nodes:
                if node.op == "placeholder":
                    self._add(Step(node, Kind.INPUT, examples.like_input(node, next(given), sizes)))
                elif node in numbers:
                    self._add(Step(node, Kind.NUMBER, numbers[node]))
                else:
                    self._add(self._step_for(node))
        self._find_constants()

    def owner_of(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor that it is a view of, or else itself."""
        while id(tensor) in self.makers and self.makers[id(tensor)].is_view():
            tensor = self.makers[id(tensor)].operands()[0]
        return tensor

    def learns(self, tensor: torch.Tensor) -> bool:
        """Whether it requires a gradient. A view that only one node knows does if its operand does."""
        while id(tensor) not in self.sources and (call := self.makers.get(id(tensor))) and call.is_view():
            tensor = call.operands()[0]
        return id(tensor) in self.learning

    def is_constant(self, tensor: torch.Tensor) -> bool:
        return id(self.owner_of(tensor)) in self.makers

    def _add(self, step: Step) -> None:
        self.steps[step.node] = step
        self._exposed.update(map(storage_of, step.written))
        for tensor in tensors_in(step.value):
            if id(tensor) not in self.sources:
                self.sources[id(tensor)] = step
                if step.kind is Kind.OPAQUE and storage_of(tensor) in self._owners:
                    self._shared.add(storage_of(tensor))
                self._owners.setdefault(storage_of(tensor), tensor)
        self.learning.update(map(id, self._examples.learning(step.node, step.value)))

    def _step_for(self, node: Node) -> Step:
        arguments, settings = map_arg((node.args, node.kwargs), lambda one: self.steps[one].value)
        given = [self.steps[one].value for one in node.all_input_nodes]
        expected = self._examples.value_of(node, self._sizes)
        step = Step(node, Kind.OPAQUE, expected, tensors_in(given))
        if node.target is torch._C._set_grad_enabled:
            self._tracks_gradients = arguments[0]
        if node.target is _enter_autocast:
            step.value = self._scopes.enter_context(contextlib.ExitStack())
            step.value.callback(_exit_autocast, _enter_autocast(*arguments, **settings))
        if node.target is _exit_autocast:
            arguments[0].close()
        has_result = self._examples.has_result(node) or node.target is operator.setitem
        is_ours = node.target in (call_published, call_checkpointed)
        if has_result and node.op != "get_attr" and not is_ours:
            step.reason = f"{_name_of(node)}: it is no operator of PyTorch"
        if has_result and _is_pytorchs_own(node):
            step.reason = f"{_name_of(node)}: it depends on data, or on a tensor of another kind"
            is_known = not any(leaf is UNKNOWN for leaf in tree_leaves(given))
            if is_known and self._run(step, arguments, settings):
                return step
        if not self._examples.has_tensor(node):
            step.reason = None
        # It may write to any operand, or give a view of one.
        if node.op != "output":
            self._shared.update(map(storage_of, tensors_in((given, step.value))))
            self._exposed.update(map(storage_of, step.operands))
        return step

    def _run(self, step: Step, arguments: Any, settings: Any) -> bool:
        """Whether that has shown what the node does."""
        node = step.node
        try:
            with torch._C._AutoDispatchBelowAutograd(), Recorder() as recorder:
                function = getattr(arguments[0], node.target) if node.op == "call_method" else node.target
                value = function(*arguments[node.op == "call_method" :], **settings)
        except Reshaped as error:
            if id(error.args[0]) in self.sources:
                raise
            return False
        except (RuntimeError, AssertionError, TypeError, ValueError, IndexError):
            return False  # PyTorch raises it again if it is the user's fault, and not that of lacking data.
        results = tensors_in(value)
        if not all(isinstance(tensor, FakeTensor) and not tensor.requires_grad for tensor in results):
            return False
        if not results and node.target is not operator.setitem:
            value = bool(value) if isinstance(value, torch.SymBool) else value
            if not all(isinstance(leaf, (int, float, torch.Size, *SYMBOLIC)) for leaf in tree_leaves(value)):
                return False
            step.kind, step.value, step.reason = Kind.NUMBER, value, None
            return True
        if results and self._examples.differs(step.value, value):
            return False
        step.value, step.written = value, recorder.written
        step.reason = recorder.lacks or self._objection(step, recorder.calls)
        if step.reason is None:
            self._accept(step, recorder.calls)
        return True

    def _objection(self, step: Step, calls: Sequence[Call]) -> str | None:
        name, known = _name_of(step.node), set(map(id, step.operands))
        owners = dict(self._owners) if step.written else {}
        for call in calls:
            if not known.issuperset(map(id, call.operands())):
                return f"{name}: it holds a tensor of its own"
            for tensor in tensors_in(call.result):
                known.add(id(tensor))
                owners.setdefault(storage_of(tensor), tensor)
        for tensor in step.written:
            if owners.get(storage_of(tensor)) is not tensor or storage_of(tensor) in self._shared:
                return f"{name}: it writes through a view"
            # The tensor keeps its place in autograd's graph, which a region's new result would not have.
            is_untracked = self._switches_gradients and not self._tracks_gradients
            if is_untracked and id(tensor) in self.learning and self.sources[id(tensor)].kind is Kind.LOWERED:
                return f"{name}: it writes without a gradient to a result that has one"
        results = tensors_in(step.value)
        if not known.issuperset(map(id, results)) or (
            name.endswith("_") and not name.endswith("__") and not calls
        ):
            return f"{name}: it is no operator of PyTorch"
        storages = [storage_of(one) for one in results if storage_of(one) not in self._owners]
        if len(set(storages)) < len(storages) or (storages and len(storages) < len(results)):
            return f"{name}: its results share memory"
        # Made again while gradients are tracked, such a view would pass them on.
        is_cut = self._switches_gradients and not self._tracks_gradients and not storages and not step.written
        if is_cut and calls and self.learning.intersection(map(id, step.operands)):
            return f"{name}: it is a view without a gradient"
        return None

    def _accept(self, step: Step, calls: list[Call]) -> None:
        step.calls = calls
        new = [tensor for tensor in tensors_in(step.value) if storage_of(tensor) not in self._owners]
        step.kind = Kind.LOWERED if new or step.written else Kind.FLOATING
        for call in calls:
            if call.is_view():  # One of a tensor that only this node knows counts as a new tensor.
                self.makers.update(
                    {
                        id(one): call
                        for one in tensors_in(call.result)
                        if not any(one is other for other in new)
                    }
                )

    def _find_constants(self) -> None:
        for step in self.steps.values():
            made = [tensor for call in step.calls for tensor in tensors_in(call.result)]
            if step.kind is not Kind.LOWERED or self._exposed.intersection(map(storage_of, made)):
                continue
            inner = set(map(id, made))
            read = (tensor for call in step.calls for tensor in call.operands() if id(tensor) not in inner)
            if all(call.is_plain() for call in step.calls) and all(map(self.is_constant, read)):
                step.kind = Kind.FLOATING
                self.makers.update({id(one): call for call in step.calls for one in tensors_in(call.result)})
