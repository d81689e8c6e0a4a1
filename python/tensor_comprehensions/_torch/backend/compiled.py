"""What `torch.compile` calls in the place of a graph."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from ... import _core
from ..._derivation import backward_of, plan_step
from ..._program import Function
from ..._signature import Described
from ..tensors import TENSORS
from .capture import Capture, Kind
from .checkpoints import restore_checkpoints
from .examples import Examples
from .graph import Rewriting
from .recording import Reshaped
from .regions import Region

_KEPT_SHAPES = 256

Pass = tuple[Function, _core.Call]
Report = Callable[[Sequence[Region], Sequence[str]], None]


def passes_of(region: Region, trains: bool) -> list[Pass]:
    """The calls that a region makes if its arguments and gradients lie densely."""
    device = region.ordinal
    function = region.function._in_mode(TENSORS)
    call = function._prepare_described(region.inputs, device=device)
    outputs = [o for o, one in enumerate(region.exits) if not one.is_detached]
    if not (trains and region.learning and outputs):
        return [(function, call)]
    step = plan_step(function, call, region.learning)
    forward = step.forward._prepare_described(region.inputs, device=device)
    results = [Described(number, tuple(shape)) for number, shape in forward.output_types]
    saved = step.saved_of(results)
    backward = backward_of(function, region.learning, outputs, len(saved))
    inputs = [
        one if p in step.read_inputs else one._replace(strides=(0,) * len(one.shape))
        for p, one in enumerate(region.inputs)
    ]
    arguments = [*inputs, *saved, *(results[o] for o in outputs)]
    return [(step.forward, forward), (backward, backward._prepare_described(arguments, device=device))]


def _compile_side_by_side(regions: Sequence[Region]) -> None:
    """The first call would compile them one after another."""
    distinct = {
        (region.function, tuple(region.learning)): region
        for region in regions
        if region.device.type == "cuda"
    }
    untuned = [region for region in distinct.values() if region.function._program._factory is None]
    if len(untuned) > 1:
        trains = torch.is_grad_enabled()
        with ThreadPoolExecutor() as pool:
            calls = [
                call for passes in pool.map(lambda one: passes_of(one, trains), untuned) for _, call in passes
            ]
            list(pool.map(lambda call: call.load({}), calls))


def _share_memory(inputs: Sequence[Any], written: Sequence[int]) -> bool:
    addresses = [
        value.untyped_storage().data_ptr()
        if type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
        else None
        for value in inputs
    ]
    own = {addresses[position] for position in written}
    return sum(address in own for address in addresses) > len(own)


class Compiled:
    """Lowers the graph when it is called, and again for each new set of sizes, so that one graph serves them
    all."""

    def __init__(
        self, module: torch.fx.GraphModule, define: Callable[[str], Function], report: Report
    ) -> None:
        self._module, self._define, self._report = module, define, report
        restore_checkpoints(module, lambda part: Compiled(part, define, report))
        self._examples = Examples(module.graph)
        self._numbers: dict[torch.fx.Node, float] | None = (
            None  # The floating inputs that have never changed.
        )
        self._versions: dict[Any, tuple[Callable[..., Any], Sequence[int]]] = {}

    def __call__(self, *inputs: Any) -> Any:
        if self._examples.floats:
            self._note_numbers(inputs)
        sizes = (inputs[position] for position in self._examples.dynamic_inputs)
        key = tuple((one.shape, one.stride()) if isinstance(one, torch.Tensor) else one for one in sizes)
        version = self._versions.get(key)
        if version is None:
            if len(self._versions) >= _KEPT_SHAPES:
                self._versions.clear()
            version = self._versions[key] = self._lower(inputs)
        run, written = version
        return (self._module.forward if written and _share_memory(inputs, written) else run)(*inputs)

    def _note_numbers(self, inputs: Sequence[Any]) -> None:
        """One that changes, such as a learning rate, is left to PyTorch from then on."""
        floats = self._examples.floats
        now = {
            node: inputs[floats[node]].item() for node in (floats if self._numbers is None else self._numbers)
        }
        if self._numbers is not None and now != self._numbers:
            now = {node: value for node, value in now.items() if value == self._numbers[node]}
            self._versions.clear()
        self._numbers = now

    def _lower(self, inputs: Sequence[Any]) -> tuple[Callable[..., Any], Sequence[int]]:
        try:
            capture = Capture(self._module.graph, self._examples, inputs, self._numbers or {})
        except Reshaped:
            self._report([], ["a whole graph: it changes the shape of a tensor in place"])
            return self._module.forward, ()
        rewriting = Rewriting(self._module, capture, self._define)
        opaque = [step for step in capture.steps.values() if step.kind is Kind.OPAQUE]
        self._report(rewriting.regions, [step.reason for step in opaque if step.reason])
        _compile_side_by_side(rewriting.regions)
        return rewriting.module.forward, rewriting.written_inputs
