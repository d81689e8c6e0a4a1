"""Matrix products and attention."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

from ...._einsum import labels_of
from ..indices import Index, Indices
from ..sizes import hint_of
from ..values import (
    Element,
    Factors,
    Form,
    Result,
    Unsupported,
    Value,
    broadcast,
    element,
    finest,
    floating,
    literal,
    name_of,
    whole,
)
from ..writer import Term, Writer
from .pointwise import convert
from .reductions import Rows, shaped, softmax
from .table import rule
from .views import replaced


def _unrounded(writer: Writer, x: Value) -> Element:
    """A formula that only the product reads goes inside its cast, as a person would write it. The cast of an
    input, as under autocast, stays a statement, which the products of the backward pass share."""
    if x.origin is None or not x.origin.call.computes:
        return x.at
    source = x.origin.operands[0] if x.origin.call.rule is convert else x
    return x.at if writer.is_copy_of_input(source) else functools.partial(writer.written_out, source)


def operand(writer: Writer, x: Value) -> Value:
    """Rounded to its 16 bits, as in PyTorch, which lets it reach the tensor cores."""
    own = writer.copy(x) if writer.is_part(x) else x
    if writer.is_copy_of_input(own) or not (x.dtype.is_floating_point and x.dtype.itemsize == 2):
        return own
    unrounded = _unrounded(writer, own)
    return Value(x.form, lambda indices: f"{name_of(x.dtype)}({unrounded(indices)})")


def _joined(writer: Writer, x: Value, d: int) -> Value:
    """With one index for the dimension `d`."""
    if len(x.form.factors[d]) < 2:
        return x
    return writer.copy(Value(x.form.but(factors=tuple(replaced(x.form.factors, d, whole(x.shape[d])))), x.at))


def contract(writer: Writer, form: Form, reduced: Sequence[Factors], term: Term) -> Value:
    writer.depths.append(hint_of(math.prod(map(math.prod, reduced))))
    total = writer.reduce("+", form, reduced, term)
    if form.dtype.is_floating_point or form.dtype.itemsize >= 4:
        return total
    return writer.define(form, lambda indices: f"{name_of(form.dtype)}({total.at(indices)})")


def _batch_factors(left: Value, right: Value) -> list[Factors]:
    shape = broadcast(left.shape[:-2], right.shape[:-2])
    return [
        finest([one.form.factors[d - 2] for one in (left, right) if one.rank >= 2 - d], shape[d])
        for d in range(-len(shape), 0)
    ]


def _multiply(writer: Writer, left: Value, right: Value, order: tuple[int, ...] | None = None) -> Value:
    """Both have at least rank 2."""
    factors = (*_batch_factors(left, right), left.form.factors[-2], right.form.factors[-1])
    depth = whole(left.shape[-1])
    rows, columns = operand(writer, _joined(writer, left, -1)), operand(writer, _joined(writer, right, -2))

    def term(outer: Indices, inner: Indices) -> str:
        first = rows.broadcast_at([*outer[:-1], *inner])
        return f"{first} * {columns.broadcast_at(replaced(outer, -2, *inner))}"

    return contract(writer, Form(left.dtype, factors, order or tuple(range(len(factors)))), [depth], term)


@rule("matmul", "mm.default", "bmm.default", "mv", "dot")
def matmul(writer: Writer, result: Result, left: Value, right: Value) -> Value:
    if left.dtype != right.dtype:
        raise Unsupported("operands of two types")
    a, b = left, right
    if left.rank == 1:
        a = Value(Form(left.dtype, ((), *left.form.factors), (0, 1)), lambda indices: left.at(indices[1:]))
    if right.rank == 1:
        b = Value(Form(right.dtype, (*right.form.factors, ()), (0, 1)), lambda indices: right.at(indices[:1]))
    return shaped(writer, result, _multiply(writer, a, b))


@rule("einsum")
def einsum(
    writer: Writer, result: Result, subscripts: str, values: Sequence[Value], path: Any = None
) -> Value:
    if len(values) != 2 or values[0].dtype != values[1].dtype:
        raise Unsupported("not two operands of one type")
    terms, kept = labels_of(subscripts, [value.rank for value in values])
    candidates = defaultdict(list)
    for labels, value in zip(terms, values, strict=True):
        for label, factors in zip(labels, value.form.factors, strict=True):
            candidates[label].append(factors)
    factors_of = {label: finest(all, max(map(math.prod, all))) for label, all in candidates.items()}
    operands = [operand(writer, value) for value in values]
    summed = [label for label in factors_of if label not in kept]

    def term(outer: Indices, inner: Indices) -> str:
        indices = dict(zip((*kept, *summed), (*outer, *inner), strict=True))
        pairs = zip(operands, terms, strict=True)
        return " * ".join(value.broadcast_at([indices[label] for label in labels]) for value, labels in pairs)

    form = Form(result.dtype, tuple(factors_of[label] for label in kept), tuple(range(len(kept))))
    return contract(writer, form, [factors_of[label] for label in summed], term)


def _transposed(x: Value) -> Value:
    form = x.form.but(factors=(*x.form.factors[:-2], *x.form.factors[:-3:-1]))
    return Value(form, lambda indices: x.at([*indices[:-2], indices[-1], indices[-2]]))


def _shared_by(x: Value, heads: int) -> Value:
    """Each head of `x` serves several."""
    form = x.form.but(factors=tuple(replaced(x.form.factors, -3, whole(heads))))
    return Value(
        form, lambda indices: x.at(replaced(indices, -3, divmod(indices[-3], heads // x.shape[-3])[0]))
    )


def _live_rows(writer: Writer, mask: Value) -> Value | None:
    """Whether a row sees any column. None if all are known to."""
    hidden = False if mask.dtype == torch.bool else -math.inf
    if mask.known and mask.known(lambda elements: bool((elements != hidden).any(-1).all())):
        return None
    rows = Rows(writer, mask, -1)
    return writer.reduce(
        "max",
        rows.form.but(dtype=torch.bool),
        rows.reduced,
        lambda outer, inner: mask.at(rows.place(outer, inner)) + " != -INFINITY" * (mask.dtype != torch.bool),
    )


@rule("scaled_dot_product_attention")
def attention(
    writer: Writer,
    result: Result,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    """A row that sees nothing gives zeros. It is left unmasked, so that its gradient holds no NaN."""
    if dropout:
        raise Unsupported("dropout")
    if enable_gqa:
        key, value = (_shared_by(one, query.shape[-3]) for one in (key, value))
    scores = _multiply(writer, query, _transposed(key))
    live = mask and _live_rows(writer, mask)
    factor = literal(floating(query.shape[-1]) ** -0.5 if scale is None else floating(scale))

    def seen(indices: Indices) -> str:
        text = f"{scores.at(indices)} * {factor}"
        if mask is not None and mask.dtype == torch.bool:
            spared = f" || !{live.broadcast_at(indices)}" if live else ""
            text = f"({mask.broadcast_at(indices)}{spared} ? {text} : -INFINITY)"
        elif mask is not None:
            bias = element(mask, scores.dtype, indices)
            text += f" + ({live.broadcast_at(indices)} ? {bias} : 0)" if live else f" + {bias}"
        return f"{indices[-1]} <= {indices[-2]} ? {text} : -INFINITY" if is_causal else text

    if mask is not None and broadcast(scores.shape, mask.shape) != scores.shape:
        raise Unsupported("a mask that is larger than the scores")
    weights = softmax(writer, writer.define(scores.form, seen), -1)
    mixed = _multiply(writer, weights, value, query.form.order if query.rank == result.dim() else None)
    if live is None:
        return mixed
    return writer.define(
        mixed.form,
        lambda indices: f"{live.broadcast_at(replaced(indices, -1, Index()))} ? {mixed.at(indices)} : 0",
    )
