"""Writes the definition of one region, and calls it."""

import dataclasses
import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from ..._frameworks import HOST
from ..._program import Function
from ..lenses import Lens, behind, seen_through
from ..steps import Outline, train, train_quickly
from ..tensors import TENSORS
from .capture import Capture, Kind, Step
from .constants import Constants
from .paths import Paths
from .recording import Call, tensors_in
from .series import Origin, rolled_up
from .sizes import evaluate, hint_of, hints_of
from .values import Form, Value, memory_order
from .writer import Writer

_KEPT_OUTLINES = 1024


def _moves(shape: Sequence[int], order: Sequence[int]) -> bool:
    moving = [d for d in order if shape[d] > 1]
    return moving != sorted(moving)


def _aligned(value: Any) -> Any:
    """Weights that are mapped from a file may not be."""
    is_misaligned = torch.is_tensor(value) and value.is_cpu and value.data_ptr() % value.element_size()
    return value.clone() if is_misaligned else value


class Entry(NamedTuple):
    """What a tensor needs to become an argument."""

    lens: Lens
    is_vector: bool
    """The value of an integer scalar could tie the kernels to it, so that is passed as one element."""
    is_copied: bool
    """It will be overwritten, though the backward pass may read it."""
    is_detached: bool = False
    """It requires a gradient, but no result would send it one."""


class Exit(NamedTuple):
    """What a result needs to become the tensor that PyTorch expects."""

    counts: tuple[int, ...] | None
    """If some dimension has several axes: how many each has, of those that have any."""
    lens: Lens
    is_detached: bool
    is_copied: bool


@functools.lru_cache(maxsize=_KEPT_OUTLINES)
def _shared(outline: Outline) -> Outline:
    """One object for all that are equal, so that each call compares them by identity."""
    return outline


def _joined(tensor: torch.Tensor, counts: Sequence[int]) -> torch.Tensor:
    extents = iter(tensor.shape)
    return tensor.view([math.prod(itertools.islice(extents, count)) for count in counts])


@dataclasses.dataclass(eq=False)
class Region:
    function: Function
    device: torch.device
    entries: list[Entry]
    exits: list[Exit]
    draws: bool
    """It takes a seed for its random numbers."""
    anchors: list[torch.Tensor]
    """An empty argument, where no other tells the device."""
    scalars: list[Any]
    """The formulas of its last arguments."""
    inputs: list[Any]
    """Described, at the sizes for which it was lowered."""
    learning: tuple[int, ...]
    unrelated: frozenset[tuple[int, int]]
    """See `Outline`."""

    def __post_init__(self) -> None:
        self.ordinal = HOST if self.device.type == "cpu" else int(self.device.index)
        outline = Outline(
            tuple(entry.lens for entry in self.entries),
            tuple(None if one.counts else one.lens for one in self.exits),
            tuple(o for o, one in enumerate(self.exits) if one.is_detached),
            self.unrelated,
        )
        self.outline = _shared(outline)
        self._vectors = [p for p, entry in enumerate(self.entries) if entry.is_vector]
        self._guarded = [(p, one) for p, one in enumerate(self.entries) if one.is_copied or one.is_detached]
        self._unfinished = [(o, one) for o, one in enumerate(self.exits) if one.counts or one.is_copied]

    def run(self, inputs: list[Any], numbers: list[Any]) -> Sequence[torch.Tensor]:
        """Small layers leave the GPU waiting for this, so it does nothing per tensor in the common case."""
        for position in self._vectors:
            inputs[position] = inputs[position].view(1)
        for position, entry in self._guarded if torch.is_grad_enabled() else ():
            tensor = inputs[position].detach() if entry.is_detached else inputs[position]
            inputs[position] = tensor.clone() if entry.is_copied else tensor
        if self.draws:
            inputs.append(torch.randint(2**62, (1,), device=self.device))
        inputs += self.anchors + numbers
        outputs, outline, learning = None, self.outline, TENSORS.shortcut.learning(inputs)
        if learning:
            outputs = train_quickly(self.function, learning, inputs, outline)
            outputs = outputs or train(self.function, [*map(_aligned, inputs)], outline)
        elif learning is not None:
            outputs = TENSORS.shortcut.run(self.function._native, inputs, outline.entries, outline.exits)
        if outputs is None:
            outputs = self._run_by_views(inputs)
        if not self._unfinished:
            return outputs
        results = [*outputs]
        for o, (counts, lens, _, is_copied) in self._unfinished:
            tensor = behind(lens, _joined(results[o], counts)) if counts else results[o]
            results[o] = tensor.clone() if is_copied and tensor.requires_grad else tensor
        return results

    def _run_by_views(self, inputs: list[Any]) -> tuple[torch.Tensor, ...]:
        is_plain = not TENSORS.has_recorder() and forward_ad._current_level < 0
        if is_plain and TENSORS.learning(inputs) and not any(map(TENSORS.needs_operators, inputs)):
            return train(self.function, [*map(_aligned, inputs)], self.outline)
        for position, entry in enumerate(self.entries):
            tensor = inputs[position]
            inputs[position] = seen_through(entry.lens, _aligned(tensor) if is_plain else tensor)
        outputs = self.function._dispatch(inputs)
        return tuple(
            behind(lens, tensor.detach() if one.is_detached else tensor)
            for tensor, lens, one in zip(outputs, self.outline.exits, self.exits, strict=True)
        )


def _exit_for(form: Form, order: tuple[int, ...]) -> tuple[tuple[int, ...] | None, Lens]:
    counts = tuple(len(form.factors[d]) for d in order if form.factors[d])
    lens = tuple(d if form.factors[d] else ~d for d in order)
    return counts if max(counts, default=1) > 1 else None, None if lens == (*range(len(lens)),) else lens


def _regroups(call: Call, result: torch.Tensor) -> bool:
    """Whether a view takes a part of its operand, splits a dimension, or joins the last one to another."""
    old, new = (
        [extent for extent in hints_of(one.shape) if extent > 1] for one in (call.operands()[0], result)
    )
    if sorted(old) == sorted(new) or math.prod(new) > math.prod(old):
        return False
    return math.prod(new) < math.prod(old) or len(new) >= len(old) or new[-1] != old[-1]


def _views_to_pass(capture: Capture, calls: Sequence[Call]) -> set[int]:
    """The views of other regions' tensors that PyTorch is to make, at no cost. A product then has plain
    subscripts, such as one for the heads of attention, and so has its gradient."""
    producers = capture.makers | {id(tensor): call for call in calls for tensor in tensors_in(call.result)}
    written = {id(call.result) for call in calls if call.is_write}
    chosen = set()
    for tensor in (tensor for call in calls if call.depths for tensor in call.operands()):
        last = None
        while id(tensor) not in written and (call := producers.get(id(tensor))):
            if call.computes or len(call.operands()) != 1:
                break
            if not call.is_view() or hint_of(tensor.numel()) > hint_of(call.operands()[0].numel()):
                last = None
            elif last is None and _regroups(call, tensor):
                last = tensor
            tensor = call.operands()[0]
        if last is not None and id(tensor) not in producers:
            chosen.add(id(last))
    return chosen


class Lowering:
    """The values of the tensors that some steps read and write."""

    def __init__(
        self,
        capture: Capture,
        constants: Constants,
        orders: dict[int, tuple[int, ...]],
        steps: Sequence[Step],
    ) -> None:
        """`orders` has the layouts that earlier regions chose for their results, and gains those of this
        one."""
        self._capture, self._constants, self._orders = capture, constants, orders
        self._writer = Writer()
        self._values: dict[int, Value] = {}
        self._inputs: dict[str | None, tuple[torch.Tensor, Entry]] = {}
        self.made: dict[int, torch.Tensor] = {}
        """The tensors that get new values."""
        calls = [call for step in steps if step.kind is Kind.LOWERED for call in step.calls]
        self._device = tensors_in(calls[-1].result)[0].device
        self._outside = _views_to_pass(capture, calls)
        calls = [
            call
            for call in calls
            if not all(id(tensor) in capture.makers for tensor in tensors_in(call.result))
        ]
        readers = Counter(
            key for call in calls for key in {id(capture.owner_of(tensor)) for tensor in call.operands()}
        )
        for call in calls:
            for tensor, value in zip(tensors_in(call.result), self._lower(call), strict=True):
                is_shared = readers[id(tensor)] > 1
                self._values[id(tensor)] = (
                    self._writer.shared(value) if is_shared else dataclasses.replace(value, known=None)
                )
                self.made[id(tensor)] = tensor
        self._paths = Paths(capture, steps, (tensor for tensor, _ in self._inputs.values()))

    def _lower(self, call: Call) -> list[Value]:
        operands = [*map(self._value_of, call.operands())]
        values = call.lower(self._writer, operands)
        if len(values) > 1:
            return [dataclasses.replace(value, origin=None) for value in values]
        return [rolled_up(self._writer, dataclasses.replace(values[0], origin=Origin(call, operands)))]

    def _value_of(self, tensor: torch.Tensor) -> Value:
        """A view is made anew each time, since its owner may have been written in between."""
        if id(tensor) in self._values:
            return self._values[id(tensor)]
        if id(tensor) not in self._capture.makers or id(tensor) in self._outside:
            return self._values.setdefault(id(tensor), self._input(tensor))
        is_constant = self._capture.is_constant(tensor)
        value = self._constants.as_affine(tensor) if is_constant else None
        if value is None:
            call = self._capture.makers[id(tensor)]
            value = self._lower(call)[[*map(id, tensors_in(call.result))].index(id(tensor))]
            if is_constant and value.dtype == torch.bool and "?" in self._writer.spelling(value):
                value = self._constants.as_band(tensor) or value
        if is_constant:
            value = dataclasses.replace(value, known=functools.partial(self._constants.ask, tensor))
            self._values[id(tensor)] = value
        return value

    def _input(self, tensor: torch.Tensor) -> Value:
        order = self._orders.get(id(tensor)) or memory_order(tensor)
        order = order if _moves(tensor.shape, order) else tuple(range(tensor.dim()))
        is_vector = tensor.dim() == 0 and not tensor.is_floating_point() and tensor.device == self._device
        value = self._writer.input(Form.of(tensor).but(order=order), is_scalar=not is_vector)
        self._inputs[value.name] = (
            tensor,
            Entry(order if _moves(tensor.shape, order) else None, is_vector, False),
        )
        return value

    def tensors(self) -> list[torch.Tensor]:
        return [*self.made.values(), *(self._capture.owner_of(tensor) for tensor, _ in self._inputs.values())]

    def finish(
        self,
        outputs: Sequence[torch.Tensor],
        seen: set[int],
        kept: set[int],
        later: set[int],
        define: Callable[[str], Function],
    ) -> tuple[Region, list[torch.Tensor]]:
        """The region and its inputs. Outputs that PyTorch's own operators have `seen` get PyTorch's strides.
        The memory of the `kept` ones is overwritten right after the call, and that of some tensors
        `later`."""
        names: list[Any] = []
        exits = []
        ends = [*map(self._paths.ends_of, outputs)]
        reached = frozenset[int]().union(*ends)
        for tensor, own_ends in zip(outputs, ends, strict=True):
            value = self._values[id(tensor)]
            value = self._writer.output(
                value, memory_order(tensor) if id(tensor) in seen else value.form.order, names
            )
            names.append(value.name)
            order = value.form.order if _moves(value.shape, value.form.order) else tuple(range(value.rank))
            self._orders[id(tensor)] = order
            exits.append(Exit(*_exit_for(value.form, order), not own_ends, id(tensor) in later - kept))

        # An input that `zero_` has wiped out is not read, but gets a gradient of zeros.
        learners = [str(name) for name, (tensor, _) in self._inputs.items() if id(tensor) in reached]
        read = [name for name in self._writer.behind([*names, *learners]) if name in self._inputs]
        saved = self._writer.behind(
            name for name, one in zip(names, exits, strict=True) if not one.is_detached
        )
        inputs = [self._inputs[name][0] for name in read]
        entries = [
            self._inputs[name][1]._replace(
                is_copied=name in saved and id(self._capture.owner_of(tensor)) in kept | later,
                is_detached=self._capture.learns(tensor) and id(tensor) not in reached,
            )
            for name, tensor in zip(read, inputs, strict=True)
        ]
        seed = self._writer.seed
        draws = seed is not None and seed.name in self._writer.behind(names)
        read += [str(seed.name)] if seed and draws else []
        anchors = []
        if not any(tensor.device == self._device for tensor in inputs):
            anchors.append(torch.empty(0, dtype=torch.uint8, device=self._device))
            read.append(str(self._writer.input(Form.of(anchors[0])).name))
        described = [*map(self._writer.described, read)]
        for position, (tensor, entry) in enumerate(zip(inputs, entries, strict=True)):
            if id(tensor) in self._outside:
                strides = hints_of([tensor.stride(d) for d in entry.lens or range(tensor.dim())])
                described[position] = described[position]._replace(strides=strides)
        learning = tuple(p for p, tensor in enumerate(inputs) if id(tensor) in reached)
        unrelated = frozenset(
            (o, p) for o, own_ends in enumerate(ends) for p in learning if id(inputs[p]) not in own_ends
        )
        symbols = self._capture.symbols
        source, scalars = self._writer.source("region", read, names, symbols)
        examples = [*described, *(evaluate(formula, symbols.hints) for formula in scalars)]
        return Region(
            define(source),
            self._device,
            entries,
            exits,
            draws,
            anchors,
            scalars,
            examples,
            learning,
            unrelated,
        ), inputs
