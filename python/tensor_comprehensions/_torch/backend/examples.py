"""What Dynamo has found out about each node's value, for the nodes that cannot be run without data."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map

from .sizes import LEAST_SYMBOL, Symbols

UNKNOWN = object()
"""A value that comes from data, or a tensor that is more than strided memory."""


class _Tensor:
    """Sizes and strides are numbers, or expressions of Dynamo's symbols."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.shape, self.strides = ([*map(_expression, sizes)] for sizes in (tensor.shape, tensor.stride()))
        self.dtype, self.device = tensor.dtype, tensor.device


class _Example(NamedTuple):
    value: Any
    requires_grad: list[bool]
    """Per leaf of the value."""
    has_result: bool
    has_tensor: bool


def _expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else size


def _summary(leaf: Any) -> Any:
    if type(leaf) is FakeTensor and leaf.layout == torch.strided and not (leaf.is_conj() or leaf.is_nested):
        return _Tensor(leaf)
    return _expression(leaf) if isinstance(leaf, torch.SymInt) else UNKNOWN


class Sizes:
    """What Dynamo's symbols are in one lowering: numbers, or symbols of its own if they have `changed`."""

    def __init__(self, given: Mapping[Any, int], changed: Container[Any] = ()) -> None:
        varying = {key: value for key, value in given.items() if key in changed and value >= LEAST_SYMBOL}
        self.symbols = Symbols(varying)
        self.fixed = {symbol: value for symbol, value in given.items() if symbol not in varying}

    def of(self, size: Any) -> Any:
        if isinstance(size, int):
            return size
        if not size.free_symbols <= self.fixed.keys() | self.symbols.own.keys():
            return UNKNOWN
        numbers = {symbol: sympy.Integer(value) for symbol, value in self.fixed.items()}
        return self.symbols.size_of(size.xreplace(numbers | self.symbols.own))


class Examples:
    def __init__(self, graph: torch.fx.Graph) -> None:
        self._examples = {}
        self.floats: dict[Node, int] = {}
        """The nodes that give a Python number which Dynamo passes in a tensor, with that input's position."""
        self._inputs = [node for node in graph.nodes if node.op == "placeholder"]
        for node in graph.nodes:
            value = node.meta.get("example_value")
            learns = [getattr(leaf, "requires_grad", False) for leaf in tree_leaves(value)]
            has_tensor = any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(value))
            self._examples[node] = _Example(tree_map(_summary, value), learns, value is not None, has_tensor)
            is_backed = isinstance(value, float) or (
                isinstance(value, torch.SymFloat) and value.node.has_hint()
            )
            is_item = (node.op, node.target) == ("call_method", "item")
            if is_item and node.args[0] in self._inputs and is_backed:
                self.floats[node] = self._inputs.index(node.args[0])
        self.dynamic_inputs = [p for p, node in enumerate(self._inputs) if self._has_symbols(node)]

    def _has_symbols(self, node: Node) -> bool:
        value = self._examples[node].value
        sizes = [*value.shape, *value.strides] if isinstance(value, _Tensor) else [value]
        return not all(size is UNKNOWN or isinstance(size, int) for size in sizes)

    def learning(self, node: Node, value: Any) -> list[torch.Tensor]:
        """The tensors in the node's `value` that require a gradient by the end of the graph."""
        flags, leaves = self._examples[node].requires_grad, tree_leaves(value)
        if len(flags) != len(leaves):
            flags = [any(flags)] * len(leaves)
        return [leaf for leaf, flag in zip(leaves, flags, strict=True) if flag and torch.is_tensor(leaf)]

    def has_result(self, node: Node) -> bool:
        return self._examples[node].has_result

    def has_tensor(self, node: Node) -> bool:
        return self._examples[node].has_tensor

    def symbols_for(self, inputs: Sequence[Any]) -> dict[Any, int]:
        symbols: dict[Any, int] = {}
        for position in self.dynamic_inputs:
            example, given = self._examples[self._inputs[position]].value, inputs[position]
            if isinstance(example, _Tensor):
                symbols.update(
                    zip([*example.shape, *example.strides], [*given.shape, *given.stride()], strict=True)
                )
            else:
                symbols[example] = given
        return {symbol: value for symbol, value in symbols.items() if getattr(symbol, "is_symbol", False)}

    def are_given_by(self, symbols: Mapping[Any, int]) -> bool:
        """Whether the inputs' sizes follow from those."""
        values = [self._examples[self._inputs[position]].value for position in self.dynamic_inputs]
        sizes = [
            size
            for one in values
            for size in ([*one.shape, *one.strides] if isinstance(one, _Tensor) else [one])
        ]
        return all(isinstance(size, int) or size.free_symbols <= symbols.keys() for size in sizes)

    def like_input(self, node: Node, given: Any, sizes: Sizes) -> Any:
        example = self._examples[node].value
        is_symbolic = bool(sizes.symbols.own) and self._has_symbols(node)
        if isinstance(given, torch.Tensor) and isinstance(example, _Tensor):
            if is_symbolic:
                return self.value_of(node, sizes)
            return torch.empty_strided(given.shape, given.stride(), dtype=given.dtype, device=given.device)
        if not isinstance(given, int):
            return UNKNOWN
        return sizes.of(example) if is_symbolic else given

    def value_of(self, node: Node, sizes: Sizes) -> Any:
        def make(leaf: Any) -> Any:
            if not isinstance(leaf, _Tensor):
                return UNKNOWN
            numbers, rank = [*map(sizes.of, (*leaf.shape, *leaf.strides))], len(leaf.shape)
            if any(number is UNKNOWN for number in numbers):
                return UNKNOWN
            return torch.empty_strided(numbers[:rank], numbers[rank:], dtype=leaf.dtype, device=leaf.device)

        return tree_map(make, self._examples[node].value)

    @staticmethod
    def differs(expected: Any, actual: Any) -> bool:
        """As it would under some switch of PyTorch that the graph sets."""
        pairs = zip(tree_leaves(expected), tree_leaves(actual), strict=False)
        return any(
            one is UNKNOWN or (one.dtype, one.shape, one.device) != (other.dtype, other.shape, other.device)
            for one, other in pairs
            if isinstance(other, torch.Tensor)
        )
