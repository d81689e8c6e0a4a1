"""Writes the definition of one region, and calls it."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from ..._frameworks import HOST
from ..._program import Function
from ..._signature import Described
from ..derived import train
from ..tensors import TENSORS
from .capture import Capture, Kind, Step
from .constants import Constants
from .recording import Call, tensors_in
from .values import Form, Value, memory_order
from .writer import Writer


def _moves(shape: Sequence[int], order: Sequence[int]) -> bool:
    moving = [d for d in order if shape[d] > 1]
    return moving != sorted(moving)


def _is_misaligned(tensor: torch.Tensor) -> bool:
    """As weights can be that are mapped from a file."""
    return bool(tensor.data_ptr() % tensor.element_size())


class Entry(NamedTuple):
    """What a tensor needs to become an argument."""

    order: tuple[int, ...] | None
    is_vector: bool
    """The value of an integer scalar could tie the kernels to it, so that is passed as one element."""
    is_copied: bool
    """It will be overwritten, though the backward pass may read it."""


class Exit(NamedTuple):
    """What a result needs to become the tensor that PyTorch expects."""

    shape: tuple[int, ...] | None
    order: tuple[int, ...] | None
    is_detached: bool
    is_copied: bool


@dataclasses.dataclass
class Region:
    function: Function
    device: torch.device
    entries: list[Entry]
    exits: list[Exit]
    draws: bool
    """It takes a seed for its random numbers."""
    anchors: list[torch.Tensor]
    """An empty argument, where no other tells the device."""
    inputs: list[Described]
    learning: list[int]

    def __call__(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        """Small layers leave the GPU waiting for this, so it skips the checks that Dynamo's guards have
        made."""
        is_plain = not TENSORS.has_recorder() and forward_ad._current_level < 0
        tracks = torch.is_grad_enabled()
        inputs = []
        for tensor, (order, is_vector, is_copied) in zip(tensors, self.entries, strict=True):
            if (is_copied and tracks) or (tensor.is_cpu and is_plain and _is_misaligned(tensor)):
                tensor = tensor.clone()
            inputs.append(tensor.permute(order) if order else tensor.view(1) if is_vector else tensor)
        if self.draws:
            inputs.append(torch.randint(2**62, (1,), device=self.device))
        inputs += self.anchors
        if is_plain and tracks and any(tensor.requires_grad for tensor in inputs):
            outputs = train(self.function, self.ordinal, inputs, has_one_form=True)
        else:
            outputs = self.function._dispatch(inputs)
        results = []
        for tensor, (shape, order, is_detached, is_copied) in zip(outputs, self.exits, strict=True):
            tensor = tensor.detach() if is_detached and tensor.requires_grad else tensor
            tensor = tensor if shape is None else tensor.view(shape)
            tensor = tensor.permute(order) if order else tensor
            results.append(tensor.clone() if is_copied and tensor.requires_grad else tensor)
        return results

    @functools.cached_property
    def ordinal(self) -> int:
        return HOST if self.device.type == "cpu" else int(self.device.index)


def _regroups(call: Call, result: torch.Tensor) -> bool:
    """Whether a view takes a part of its operand, splits a dimension, or joins the last one to another."""
    old, new = ([extent for extent in one.shape if extent > 1] for one in (call.operands()[0], result))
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
            if not call.is_view() or tensor.numel() > call.operands()[0].numel():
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
            for tensor, value in zip(
                tensors_in(call.result), call.lower(self._writer, self._value_of), strict=True
            ):
                is_shared = readers[id(tensor)] > 1
                self._values[id(tensor)] = (
                    self._writer.shared(value) if is_shared else dataclasses.replace(value, known=None)
                )
                self.made[id(tensor)] = tensor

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
            values = dict(
                zip(map(id, tensors_in(call.result)), call.lower(self._writer, self._value_of), strict=True)
            )
            value = values[id(tensor)]
            if is_constant and value.dtype == torch.bool and "?" in self._writer.spelling(value):
                value = self._constants.as_band(tensor) or value
        if is_constant:
            value = dataclasses.replace(value, known=functools.partial(self._constants.compute, tensor))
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
        for tensor in outputs:
            value = self._values[id(tensor)]
            value = self._writer.output(
                value, memory_order(tensor) if id(tensor) in seen else value.form.order, names
            )
            names.append(value.name)
            order = value.form.order if _moves(value.shape, value.form.order) else tuple(range(value.rank))
            self._orders[id(tensor)] = order
            shape = tuple(value.shape[d] for d in order)
            inverse = tuple(map(order.index, range(value.rank))) if _moves(value.shape, order) else None
            is_detached = id(tensor) not in self._capture.learning
            exits.append(
                Exit(
                    None if list(shape) == value.form.axes else shape,
                    inverse,
                    is_detached,
                    id(tensor) in later - kept,
                )
            )

        read = [name for name in self._writer.behind(names) if name in self._inputs]
        saved = self._writer.behind(
            name for name, one in zip(names, exits, strict=True) if not one.is_detached
        )
        inputs = [self._inputs[name][0] for name in read]
        entries = [
            self._inputs[name][1]._replace(
                is_copied=name in saved and id(self._capture.owner_of(tensor)) in kept | later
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
                strides = tuple(tensor.stride(d) for d in entry.order or range(tensor.dim()))
                described[position] = described[position]._replace(strides=strides)
        learning = [
            p
            for p, tensor in enumerate(inputs)
            if id(self._capture.owner_of(tensor)) in self._capture.learning
        ]
        function = define(self._writer.source("region", read, names))
        return Region(function, self._device, entries, exits, draws, anchors, described, learning), inputs
