"""Finds the calls that stand behind some PyTorch code, by running it on tensors without data."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from .rules import decompositions, indexing, pointwise, products, reductions, views, windows  # noqa: F401
from .rules.table import DECOMPOSITIONS, RULES, Rule
from .sizes import sized
from .values import TYPES, Form, Result, Unsupported, Value
from .writer import Writer

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class Reshaped(Exception):
    """Some tensor gets another shape in place."""


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


@dataclasses.dataclass
class Call:
    operator: Callable[..., Any]
    rule: Rule
    arguments: Any
    settings: dict[str, Any]
    result: Any
    is_write: bool = False
    """The result is an older tensor, which it overwrites."""
    depths: Sequence[int] = ()
    computes: bool = False
    reduces_rows: bool = False
    statements: int = 0

    def operands(self) -> list[torch.Tensor]:
        return tensors_in((self.arguments, self.settings))

    def is_plain(self) -> bool:
        """Whether it is neither a product nor random."""
        return not self.depths and torch.Tag.nondeterministic_seeded not in getattr(self.operator, "tags", ())

    def is_view(self) -> bool:
        operands = self.operands()
        return (
            bool(operands)
            and not self.is_write
            and storage_of(tensors_in(self.result)[0]) == storage_of(operands[0])
        )

    def lower(self, writer: Writer, operands: Iterable[Value]) -> list[Value]:
        """A value for each tensor of the result, from one for each of the `operands()`."""
        given = iter(operands)
        arguments, settings = tree_map(
            lambda leaf: next(given) if isinstance(leaf, torch.Tensor) else sized(leaf),
            (self.arguments, self.settings),
        )
        values = self.rule(writer, tree_map_only(torch.Tensor, Result, self.result), *arguments, **settings)
        return [values] if isinstance(values, Value) else list(values)


def _same(writer: Writer, result: Result, x: Value) -> Value:
    return pointwise.copy(writer, result, x, x)


def _entry(table: dict[str, Rule], operator: Any) -> Rule | None:
    name = operator._opname
    if operator.namespace == "prims" and name in ("broadcast_in_dim", "convert_element_type", "iota"):
        return table.get(name)
    if operator.namespace != "aten":
        return None
    return table.get(f"{name}.{operator._overloadname}") or table.get(name)


def _check_tensors(operands: list[torch.Tensor], results: list[torch.Tensor]) -> None:
    if not results or results[0].device.type not in ("cpu", "cuda"):
        raise Unsupported("no tensor on the host or a GPU")
    for tensor in (*operands, *results):
        if tensor.dtype not in TYPES or tensor.layout != torch.strided:
            raise Unsupported(f"a tensor of {tensor.dtype} and {tensor.layout}")
        if tensor.numel() == 0:
            raise Unsupported("an empty tensor")
        if tensor.device != results[0].device and not (
            tensor.is_cpu and tensor.dim() == 0 and len(operands) > 1
        ):
            raise Unsupported("two devices")


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Below autograd, it sees even those operators that PyTorch builds from others, such as `linear`."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.written: list[torch.Tensor] = []
        self.lacks: str | None = None
        """The first operator for which there is no rule."""
        self._casts_on_host = torch.is_autocast_enabled("cpu")  # While a mode runs, autocast is off.

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), settings: Any = None) -> Any:
        settings = settings or {}
        if operator.namespace == "prim":  # Questions, as for the device.
            return operator(*arguments, **settings)
        if (
            operator is torch.ops.aten.lift_fresh.default and arguments[0].dim() == 0
        ):  # From `torch.tensor(1.5)`.
            number = arguments[0]
            with _disable_current_modes():
                arguments, settings = (number.item(),), {"dtype": number.dtype, "device": number.device}
            operator = torch.ops.aten.scalar_tensor.default
        if operator is torch.ops.aten.detach_.default and self.calls and not self.calls[-1].operands():
            return arguments[0]
        if operator is torch.ops.aten.cat.default:  # A cache of keys starts as an empty tensor.
            filled = [piece for piece in arguments[0] if piece.numel() > 0]
            if {piece.dtype for piece in filled} == {piece.dtype for piece in arguments[0]}:
                arguments = (filled, *arguments[1:])
        if operator is torch.ops.aten.einsum.default and self._casts_on_host and arguments[1][0].is_cpu:
            # There, autocast leaves `einsum` alone, but casts for the products inside it.
            with self, torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutocastCPU, False):
                return operator._op_dk(_COMPOSITE, *arguments, **settings)
        if torch.Tag.inplace_view in operator.tags:
            raise Reshaped(arguments[0])
        try:
            return self._record(operator, arguments, settings)
        except Unsupported as error:
            self.lacks = self.lacks or f"{operator}: {error}"
        named = (
            dict(zip((one.name for one in operator._schema.arguments), arguments, strict=False)) | settings
        )
        for parameter in operator._schema.arguments:
            if parameter.alias_info is not None and parameter.alias_info.is_write:
                self.written += tensors_in(named.get(parameter.name))
        return operator(*arguments, **settings)

    def _record(self, operator: Any, arguments: Any, settings: dict[str, Any]) -> Any:
        is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), _COMPOSITE)
        if operator._schema.is_mutable and not is_composite:
            return self._record_write(operator, arguments, settings)
        if not operator._schema.is_mutable:
            if rule := _entry(RULES, operator):
                try:
                    return self._add(
                        Call(operator, rule, arguments, settings, operator(*arguments, **settings))
                    )
                except Unsupported:
                    if not is_composite:
                        raise
            own = _entry(DECOMPOSITIONS, operator)
            usual = None if is_composite or operator.is_view else decomposition_table.get(operator)
            if decompose := own or usual:
                result = self._decompose(operator, decompose, arguments, settings)
                if result is not NotImplemented:
                    return result
        if not is_composite:
            raise Unsupported("it has no rule")
        with self:
            return operator._op_dk(_COMPOSITE, *arguments, **settings)

    def _add(self, call: Call) -> Any:
        """Tries the rule, which may refuse these arguments."""
        _check_tensors(call.operands(), tensors_in(call.result))
        writer = Writer()
        call.lower(writer, [writer.input(Form.of(tensor)) for tensor in call.operands()])
        call.depths, call.computes = writer.depths, writer.computes()
        call.reduces_rows = writer.reduces_rows
        call.statements = len(writer) - len(call.operands())
        self.calls.append(call)
        return call.result

    def _decompose(self, operator: Any, decompose: Callable[..., Any], arguments: Any, settings: Any) -> Any:
        """The results are the operator's own, since a decomposition may give other strides or an operand."""
        results, lacked = operator(*arguments, **settings), self.lacks
        _check_tensors(tensors_in((arguments, settings)), tensors_in(results))
        with self:
            parts = decompose(*arguments, **settings)
        if parts is NotImplemented:
            return parts
        if self.lacks != lacked:
            self.lacks = lacked
            raise Unsupported("it has no rule")
        for result, part in zip(tensors_in(results), tensors_in(parts), strict=True):
            if part.shape != result.shape:
                raise Unsupported("it has no rule")
            self._add(Call(lambda x, dtype=result.dtype: x.to(dtype), _same, [part], {}, result))
        return results

    def _record_write(self, operator: Any, arguments: Any, settings: dict[str, Any]) -> Any:
        name = operator._opname
        pure = name.replace("__i", "__", 1) if name.startswith("__i") else name.removesuffix("_")
        overload = getattr(getattr(torch.ops.aten, pure, None), operator._overloadname, None)
        target = arguments[0] if arguments else None
        if (
            pure == name
            or overload is None
            or operator.namespace != "aten"
            or not isinstance(target, torch.Tensor)
        ):
            raise Unsupported("it writes to a tensor")
        new = self._record(overload, arguments, settings)
        self._add(Call(operator, _same, [new], {}, target, is_write=True))
        self.written.append(target)
        return target
