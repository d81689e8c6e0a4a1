"""Collects the statements of one definition."""

import contextlib
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from ..._signature import Described
from ..shapes import type_number
from .indices import Index, Indices, digits_of, joined
from .sizes import Names, Symbols, hints_of
from .values import Element, Factors, Form, Unsupported, Value, name_of

_MOST_AXES = 16
_LONGEST_ELEMENT = 400
"""Characters, beyond which a map is never written out."""
_LONGEST_TERM = 4000
"""The same where there can be no statement. A gradient of an operator's own repeats its operands."""
_TENSOR = re.compile(r"\b[XT]\d+\b")

Term = Callable[[Indices, Indices], str]
"""Of the result's indices, and of those that are reduced."""


class _Tensor(NamedTuple):
    dtype: torch.dtype
    axes: Sequence[int]
    statements: Sequence[str] = ()
    is_scattered: bool = False
    """Only an output can be, so it gets a definition of its own."""


def _extents(axes: Sequence[int]) -> str:
    return f"({','.join(map(str, axes))})" if axes else ""


class Space:
    """Indices that run through some dimensions."""

    def __init__(self, letter: str, factors: Sequence[Factors], order: Iterable[int] | None = None) -> None:
        numbers = itertools.count()
        digits = {
            d: [Index.of(f"{letter}{next(numbers)}", 0, extent - 1) for extent in factors[d]]
            for d in (range(len(factors)) if order is None else order)
        }
        self.indices = [joined(digits[d], factors[d]) for d in range(len(factors))]
        self.ranges = [
            f"{digit} in 0:{extent}"
            for d in digits
            for digit, extent in zip(digits[d], factors[d], strict=True)
        ]


def _statement(target: str, operator: str, value: str, *spaces: Space) -> str:
    ranges = ", ".join(one for space in spaces for one in space.ranges)
    return f"{target} {operator} {value}" + f" where {ranges}" * bool(ranges)


def _stored(name: str, form: Form, has_axis: bool = False) -> Value:
    def at(indices: Indices) -> str:
        digits = [digit for d in form.order for digit in digits_of(indices[d], form.factors[d])]
        return f"{name}({','.join(map(str, digits or [Index()]))})" if digits or has_axis else name

    return Value(form, at, name)


def _length(form: Form, element: Element) -> int:
    return len(element(Space("i", form.factors).indices))


def _expression(form: Form, element: Element) -> Value:
    return Value(form, lambda indices: f"({element(indices)})")


class Writer:
    def __init__(self) -> None:
        self._tensors: dict[str, _Tensor] = {}
        self._copies: set[str | None] = set()
        self._writes_out = False
        self._drawn = 0
        self.reduces_rows = False
        """Whether some reduction runs over its operand's first dimension."""
        self.seed: Value | None = None
        self.depths: list[int] = []
        """The length of each product's sum."""

    def __len__(self) -> int:
        return len(self._tensors)

    def input(self, form: Form, is_scalar: bool = True) -> Value:
        """It has every dimension, in memory order. One of rank 0 that is no scalar has the shape (1)."""
        name = f"X{len(self._tensors)}"
        form = form.but(factors=tuple((extent,) for extent in form.shape))
        has_axis = not form.factors and not is_scalar
        self._tensors[name] = _Tensor(form.dtype, [1] if has_axis else form.axes)
        plain = form.but(factors=tuple(one if one != (1,) else () for one in form.factors))
        return Value(plain, _stored(name, form, has_axis).at, name)

    @staticmethod
    def spelling(x: Value) -> str:
        return x.at(Space("i", x.form.factors).indices)

    def uniform(self, shape: Sequence[int]) -> Element:
        """Random numbers, which follow from the input `seed`. So the backward pass can draw them again."""
        self.seed = self.seed or self.input(Form(torch.int64, (), ()), is_scalar=False)
        seed, first = self.seed.at([]), self._drawn
        self._drawn += math.prod(shape)
        return lambda indices: f"random({seed}, {joined(indices, shape) + first})"

    def computes(self) -> bool:
        return any(tensor.statements and name not in self._copies for name, tensor in self._tensors.items())

    def is_copy_of_input(self, x: Value) -> bool:
        read = _TENSOR.match(self.spelling(x))
        return read is not None and (read[0] in self._copies or not self._tensors[read[0]].statements)

    def is_part(self, x: Value) -> bool:
        """Whether it reads only some elements of a tensor."""
        read = _TENSOR.match(self.spelling(x))
        return read is not None and math.prod(x.shape) < math.prod(self._tensors[read[0]].axes)

    def copy(self, x: Value) -> Value:
        """`x` in a tensor of its own. The compiler need not store it, but its gradient is then a plain
        sum."""
        value = self.define(x.form, x.at)
        if self.is_copy_of_input(x):
            self._copies.add(value.name)
        return value

    def _add(
        self, form: Form, write: Callable[[Value, Space], list[str]], is_scattered: bool = False
    ) -> Value:
        if len(form.axes) > _MOST_AXES:
            raise Unsupported(f"a rank above {_MOST_AXES}")
        name = f"T{len(self._tensors)}"
        self._tensors[name] = _Tensor(form.dtype, form.axes)  # Keeps the name, since `write` may add others.
        value = _stored(name, form)
        statements = write(value, Space("i", form.factors, form.order))
        del self._tensors[name]
        self._tensors[name] = _Tensor(form.dtype, form.axes, statements, is_scattered)
        return value

    def recurrence(self, form: Form, element: Callable[[Value, Indices], str]) -> Value:
        """`element` may read other elements of the result."""
        return self._add(
            form,
            lambda own, space: [_statement(own.at(space.indices), "=", element(own, space.indices), space)],
        )

    def define(self, form: Form, element: Element) -> Value:
        return self.recurrence(form, lambda _, indices: element(indices))

    def map(self, form: Form, element: Element, operands: Sequence[object]) -> Value:
        """As `define`, but other maps get its expression, so that a formula becomes one statement, as a
        person would write it. What depends on indices alone gets none, since a mask must be an expression."""
        with self._writing_out(True):
            is_short = _length(form, element) <= _LONGEST_ELEMENT
            if is_short and all(one.known for one in operands if isinstance(one, Value)):
                return _expression(form, element)
            stored = self.define(form, element)

        def at(indices: Indices) -> str:
            return f"({element(indices)})" if self._writes_out else stored.at(indices)

        return Value(form, at, stored.name) if is_short else stored

    def shared(self, x: Value) -> Value:
        """`x` for several readers, none of which gets its expression."""

        def at(indices: Indices) -> str:
            with self._writing_out(False):
                return x.at(indices)

        return Value(x.form, at, x.name)

    def written_out(self, x: Value, indices: Indices) -> str:
        """An element of `x` as a map gets it."""
        with self._writing_out(True):
            return x.at(indices)

    @contextlib.contextmanager
    def _writing_out(self, is_on: bool) -> Iterator[None]:
        was_on, self._writes_out = self._writes_out, is_on
        yield
        self._writes_out = was_on

    def reduce(self, operator: str, form: Form, reduced: Sequence[Factors], term: Term) -> Value:
        """`operator` is as in the language, without its `=!`."""
        inner = Space("k", reduced)
        sign = f"{operator}=!" if inner.ranges else "="
        return self._add(
            form,
            lambda own, space: [
                _statement(own.at(space.indices), sign, term(space.indices, inner.indices), space, inner)
            ],
        )

    def scatter(
        self,
        start: Value,
        operator: str,
        points: Sequence[Factors],
        place: Callable[[Indices], Indices],
        value: Element,
    ) -> Value:
        """Updates `start` once for each of `points`. `operator` is empty for an assignment."""
        inner = Space("k", points)
        return self._add(
            start.form.but(factors=tuple((extent,) for extent in start.shape)),
            lambda own, space: [
                _statement(own.at(space.indices), "=", start.at(space.indices), space),
                _statement(own.at(place(inner.indices)), f"{operator}=", value(inner.indices), inner),
            ],
            is_scattered=True,
        )

    def output(self, value: Value, order: tuple[int, ...], taken: Sequence[str]) -> Value:
        """`value` in a tensor that can be an output beside those `taken`."""
        fits = value.name is not None and value.name.startswith("T") and value.name not in taken
        moving = [[d for d in one if value.shape[d] > 1] for one in (order, value.form.order)]
        return (
            value if fits and moving[0] == moving[1] else self.define(value.form.but(order=order), value.at)
        )

    def described(self, name: str) -> Described:
        return Described(type_number(self._tensors[name].dtype), hints_of(self._tensors[name].axes))

    def behind(self, names: Iterable[str]) -> list[str]:
        """Those tensors, and all on which they depend, in order."""
        needed = set(names)
        for name, tensor in reversed(self._tensors.items()):
            if name in needed:
                needed.update(_TENSOR.findall(" ".join(tensor.statements)))
        return [name for name in self._tensors if name in needed]

    def _declaration(self, name: str) -> str:
        return f"{name_of(self._tensors[name].dtype)}{_extents(self._tensors[name].axes)} {name}"

    def _names(self, symbols: Symbols, inputs: Sequence[str]) -> Names:
        """A floating scalar is not to widen the arithmetic around it."""
        is_wide = any(tensor.dtype == torch.float64 for tensor in self._tensors.values())
        extents = [extent for name in inputs for extent in self._tensors[name].axes]
        return Names(symbols, extents, "float64" if is_wide else "float32")

    def _definition(
        self, name: str, inputs: Sequence[str], outputs: Sequence[str], body: Iterable[str], names: Names
    ) -> str:
        parameters, results = (
            [names.spell(self._declaration(one)) for one in some] for some in (inputs, outputs)
        )
        statements = "".join(f"    {names.spell(statement)};\n" for statement in body)
        header = f"({', '.join([*parameters, *names.declarations()])}) -> ({', '.join(results)})"
        return f"def {name}{header} {{\n{statements}}}\n"

    def source(
        self, name: str, inputs: Sequence[str], outputs: Sequence[str], symbols: Symbols
    ) -> tuple[str, list[Any]]:
        """Also gives the formulas of the scalars that the definition takes after `inputs`."""
        helpers, body, names = [], list[str](), self._names(symbols, inputs)
        for target in self.behind(outputs):
            statements = self._tensors[target].statements
            if self._tensors[target].is_scattered:
                read = [one for one in dict.fromkeys(_TENSOR.findall(" ".join(statements))) if one != target]
                own = self._names(symbols, read)
                helpers.append(self._definition(f"scatter_{target}", read, [target], statements, own))
                arguments = [*read, *map(names.text_of, own.scalars)]
                statements = [f"{target} = scatter_{target}({', '.join(arguments)})"]
            body += statements
        return "".join([*helpers, self._definition(name, inputs, outputs, body, names)]), names.scalars


class Expressions(Writer):
    """Refuses whatever needs a statement. Its values may thus depend on the indices of their reader."""

    def _add(self, *_: Any, **_settings: Any) -> Value:
        raise Unsupported("a statement")

    def map(self, form: Form, element: Element, operands: Sequence[object]) -> Value:
        if _length(form, element) > _LONGEST_TERM:
            raise Unsupported("a long expression")
        return _expression(form, element)
