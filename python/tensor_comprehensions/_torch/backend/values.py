"""What a tensor of PyTorch's graph is to a definition: an expression for each element."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .indices import Index, Indices
from .sizes import Size, hint_of, sized

Factors = tuple[int, ...]
"""The extents of the indices that run through one dimension, the slowest first. Dimensions that a reshape has
joined stay apart in this way, so that splitting them again needs no division."""

Element = Callable[[Indices], str]

TYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
)


class Unsupported(Exception):
    """PyTorch must run this call."""


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def whole(extent: int) -> Factors:
    return () if extent == 1 else (extent,)


class Result:
    """What a rule may know of a tensor."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.dtype, self.shape = tensor.dtype, shape_of(tensor)
        self.order = memory_order(tensor)

    def dim(self) -> int:
        return len(self.shape)

    def is_floating_point(self) -> bool:
        return bool(self.dtype.is_floating_point)


def shape_of(tensor: torch.Tensor) -> tuple[int, ...]:
    return tuple(map(sized, tensor.shape))


def broadcast(*shapes: Sequence[int]) -> tuple[int, ...]:
    """Of shapes that are known to go together."""
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(next((extent for extent in column if extent != 1), 1) for column in columns)[::-1]


def memory_order(tensor: torch.Tensor) -> tuple[int, ...]:
    """The dimensions from the slowest to the fastest. Those whose stride says nothing keep their places."""
    telling = [d for d in range(tensor.dim()) if tensor.shape[d] > 1 and tensor.stride(d) > 0]
    by_stride = iter(sorted(telling, key=lambda d: -hint_of(tensor.stride(d))))
    return tuple(next(by_stride) if d in telling else d for d in range(tensor.dim()))


@dataclasses.dataclass(frozen=True)
class Form:
    dtype: torch.dtype
    factors: tuple[Factors, ...]
    order: tuple[int, ...]
    """As from `memory_order`."""

    @staticmethod
    def of(tensor: Result | torch.Tensor, factors: Sequence[Factors] | None = None) -> "Form":
        result = tensor if isinstance(tensor, Result) else Result(tensor)
        return Form(
            result.dtype, tuple(map(whole, result.shape) if factors is None else factors), result.order
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(math.prod, self.factors))

    @property
    def axes(self) -> list[int]:
        """The shape of the tensor that holds it in a definition."""
        return [extent for dimension in self.order for extent in self.factors[dimension]]

    def but(self, **changes: Any) -> "Form":
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True)
class Value:
    form: Form
    at: Element
    """Gives a text that needs no brackets as an operand."""
    name: str | None = None
    """Of the tensor that holds it in exactly this form, if there is one."""
    known: Callable[..., Any] | None = None
    """If it depends on no input, this takes a function of its elements and of some extents, and then those
    extents. It gives that function's answer, or else None."""
    origin: Any = None
    """See `series.py`."""

    @property
    def dtype(self) -> torch.dtype:
        return self.form.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.form.shape

    @property
    def rank(self) -> int:
        return len(self.form.factors)

    def broadcast_at(self, indices: Indices) -> str:
        own = indices[len(indices) - self.rank :]
        return self.at(
            [Index() if extent == 1 else index for index, extent in zip(own, self.shape, strict=True)]
        )

    def to(self, dtype: torch.dtype) -> "Value":
        if dtype == self.dtype:
            return self
        # The language carries a byte in 32 bits, and must be told that 16 floating bits hold it exactly.
        is_byte = self.dtype in (torch.uint8, torch.int8) and dtype in (torch.float16, torch.bfloat16)
        template = f"{name_of(dtype)}({name_of(self.dtype)}({{}}))" if is_byte else f"{name_of(dtype)}({{}})"
        return Value(
            self.form.but(dtype=dtype), lambda indices: template.format(self.at(indices)), None, self.known
        )


def literal(number: Any) -> str:
    """A weak number, which takes the type of the other operand."""
    if isinstance(number, Size):
        return str(number)
    if isinstance(number, bool | int) and abs(number) < 2**63:
        text = str(int(number))
    elif isinstance(number, float):
        text = repr(number).replace("inf", "INFINITY").replace("nan", "NAN")
    else:
        raise Unsupported(f"the number {number}")
    return f"({text})" if text.startswith("-") else text


def floating(number: Any) -> Any:
    return number * 1.0 if isinstance(number, Size) else float(number)


def element(operand: Any, dtype: torch.dtype, indices: Indices) -> str:
    """Of a value or a number, converted and broadcast."""
    if isinstance(operand, Value):
        return operand.to(dtype).broadcast_at(indices)
    is_integer = dtype != torch.bool and not dtype.is_floating_point
    if is_integer and not torch.iinfo(dtype).min <= operand <= torch.iinfo(dtype).max:
        raise Unsupported(f"a number that {name_of(dtype)} cannot hold")
    return f"{name_of(dtype)}({literal(operand)})"


def finest(candidates: Sequence[Factors], extent: int) -> Factors:
    """For a dimension that several operands share."""
    return max((one for one in candidates if math.prod(one) == extent), key=len, default=whole(extent))


def form_like(result: Result, operands: Sequence[Any]) -> Form:
    """For an elementwise result, which follows its operands."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    factors = [
        finest([one.form.factors[d] for one in values if one.rank >= -d], result.shape[d])
        for d in range(-result.dim(), 0)
    ]
    form = Form.of(result, factors)
    return form.but(
        order=next((one.form.order for one in values if one.name and one.shape == form.shape), form.order)
    )
