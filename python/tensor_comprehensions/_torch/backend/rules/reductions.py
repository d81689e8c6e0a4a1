"""Sums, extremes, softmax and scans."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..indices import Indices, joined
from ..values import Factors, Form, Result, Value, literal, name_of, whole
from ..writer import Term, Writer
from .pointwise import ABS
from .table import RULES, rule
from .views import replaced, reshape


class Rows:
    """A value whose `dimensions` are reduced: by default all. Results keep them, with the extent 1."""

    def __init__(self, writer: Writer, x: Value, dimensions: Any = None) -> None:
        listed = [dimensions] if isinstance(dimensions, int) else dimensions or range(x.rank)
        self.writer, self.x = writer, x
        self.dimensions = [d for d in x.form.order if d in listed or d - x.rank in listed]
        writer.reduces_rows |= 0 in self.dimensions
        self.reduced = [x.form.factors[d] for d in self.dimensions]
        self.count = math.prod(x.shape[d] for d in self.dimensions)
        self.form = x.form.but(
            factors=tuple(() if d in self.dimensions else one for d, one in enumerate(x.form.factors))
        )

    def place(self, outer: Indices, inner: Indices) -> Indices:
        along = dict(zip(self.dimensions, inner, strict=True))
        return [along.get(d, index) for d, index in enumerate(outer)]

    def reduce(self, operator: str, template: str = "{0}", *others: Value) -> Value:
        """`template` has a `{}` for the element, and one for each of the earlier results `others`."""

        def term(outer: Indices, inner: Indices) -> str:
            return template.format(self.x.at(self.place(outer, inner)), *(one.at(outer) for one in others))

        return self.writer.reduce(operator, self.form, self.reduced, term)

    def finish(self, result: Result, template: str, *totals: Value) -> Value:
        """In the shape of `result`, whether or not that keeps the dimensions."""
        form = self.form.but(dtype=result.dtype)
        if template == "{0}":
            return shaped(self.writer, result, totals[0])
        return shaped(
            self.writer,
            result,
            self.writer.define(form, lambda indices: template.format(*(one.at(indices) for one in totals))),
        )


def shaped(writer: Writer, result: Result, x: Value) -> Value:
    """Dropping dimensions of extent 1 leaves the tensor that holds `x` as it is."""
    value = reshape(writer, result, x)
    places = iter(d for d in range(value.rank) if value.shape[d] > 1)
    moved = {d: next(places) for d in range(x.rank) if x.shape[d] > 1}
    order = iter(moved[d] for d in x.form.order if d in moved)
    form = value.form.but(order=tuple(next(order) if value.shape[d] > 1 else d for d in range(value.rank)))
    return Value(form, value.at, x.name)


def _total(
    operator: str,
    writer: Writer,
    result: Result,
    x: Value,
    dimensions: Any = None,
    *_: Any,
    **_settings: Any,
) -> Value:
    rows = Rows(writer, x.to(result.dtype), dimensions)
    wraps = not result.is_floating_point() and result.dtype.itemsize < 4 and operator in "+*"
    return rows.finish(result, f"{name_of(result.dtype)}({{0}})" if wraps else "{0}", rows.reduce(operator))


for _name, _operator in {
    "sum": "+",
    "prod": "*",
    "amax": "maximum",
    "amin": "minimum",
    "max.default": "maximum",
    "min.default": "minimum",
}.items():
    RULES[_name] = functools.partial(_total, _operator)


def _truth(
    operator: str,
    writer: Writer,
    result: Result,
    x: Value,
    dimensions: Any = None,
    _keeps: bool = False,
) -> Value:
    if dimensions == []:
        return x.to(torch.bool).to(result.dtype)
    rows = Rows(writer, x.to(torch.bool), dimensions)
    return rows.finish(result, f"{name_of(result.dtype)}({{0}})", rows.reduce(operator))


RULES.update(any=functools.partial(_truth, "max"), all=functools.partial(_truth, "min"))


@rule("mean")
def mean(
    writer: Writer, result: Result, x: Value, dimensions: Any = None, *_: Any, **_settings: Any
) -> Value:
    rows = Rows(writer, x.to(result.dtype), dimensions)
    return rows.finish(result, "{0}", rows.reduce("+", f"{{0}} / {rows.count}"))


def _reciprocal(count: Any) -> str:
    """Before a comparison, such as a ReLU's, each term's quotient would be correctly rounded, and slow."""
    return literal(1 / count if count else math.inf)


@rule("var.correction", "var_mean.correction")
def _variance(
    writer: Writer,
    results: Any,
    x: Value,
    dimensions: Any = None,
    correction: Any = None,
    keepdim: bool = False,
    template: str = "{0}",
) -> Any:
    rows = Rows(writer, x, dimensions)
    average = rows.reduce("+", f"{{0}} * {_reciprocal(rows.count)}")
    freedom = max(rows.count - (1 if correction is None else correction), 0)
    squares = rows.reduce("+", f"square({{0}} - detach({{1}})) * {_reciprocal(freedom)}", average)

    def text(indices: Indices) -> str:
        """A variance is the same about any origin, less that origin's square distance from the mean. Written
        so, its gradient needs no pass to find that the distances from the mean add up to 0."""
        total, centre = squares.at(indices), average.at(indices)
        distance = f"square({centre} - detach({centre})) * {rows.count / (freedom or 1)}"
        return f"with_slope({total}, {total} - {distance}, 1)"

    spread = writer.map(rows.form, text, [squares, average])
    if isinstance(results, Result):
        return rows.finish(results, template, spread)
    return rows.finish(results[0], template, spread), rows.finish(results[1], "{0}", average)


def _root(template: str) -> str:
    """As in PyTorch, a length of 0 has the gradient 0. A choice would also clear the NaN of an infinite
    length's gradient."""
    return f"with_slope({template}, {template.format('({0} + ({0} == 0))')}, {{0}} != 0)"


_ROOT = _root("sqrt({0})")
RULES.update(
    dict.fromkeys(["std.correction", "std_mean.correction"], functools.partial(_variance, template=_ROOT))
)


@rule("linalg_vector_norm")
def norm(
    writer: Writer,
    result: Result,
    x: Value,
    order: Any = 2,
    dimensions: Any = None,
    *_: Any,
    **_settings: Any,
) -> Value:
    rows = Rows(writer, x.to(result.dtype), dimensions)
    operator, term, finish = {
        0: ("+", f"{name_of(result.dtype)}({{0}} != 0)", "{0}"),
        1: ("+", ABS, "{0}"),
        2: ("+", "square({0})", _ROOT),
        math.inf: ("maximum", "abs({0})", "{0}"),
        -math.inf: ("minimum", "abs({0})", "{0}"),
    }.get(order) or (
        "+",
        f"pow(abs({{0}}), {literal(order)})",
        (_root if order > 0 else str)(f"pow({{0}}, {literal(1 / order)})"),
    )
    return rows.finish(result, finish, rows.reduce(operator, term))


def first_extreme(
    writer: Writer,
    operator: str,
    form: Form,
    reduced: Sequence[Factors],
    term: Term,
    position: Callable[[Indices, Indices], Any],
    limit: int,
) -> tuple[Value, Value]:
    """The extreme and its least position, which is under `limit`. Only that term gets the gradient."""
    top = writer.reduce(operator, form, reduced, term)
    place_type = torch.int32 if limit < 2**31 else torch.int64

    def candidate(outer: Indices, inner: Indices) -> str:
        wins = (
            f"{term(outer, inner)} == {top.at(outer)}"
            + f" || isnan({term(outer, inner)})" * form.dtype.is_floating_point
        )
        return f"{wins} ? {name_of(place_type)}({position(outer, inner)}) : {limit}"

    place = writer.reduce("min", form.but(dtype=place_type), reduced, candidate)
    if form.dtype.is_floating_point:
        picked = writer.reduce(
            "+",
            form,
            reduced,
            lambda outer, inner: f"{position(outer, inner)} == {place.at(outer)} ? {term(outer, inner)} : 0",
        )
        bare = top
        top = writer.define(form, lambda indices: f"with_slope({bare.at(indices)}, {picked.at(indices)}, 1)")
    return top, place.to(torch.int64)


def _extreme(
    operator: str, writer: Writer, results: Any, x: Value, dimension: Any = None, _keeps: bool = False
) -> Any:
    rows = Rows(writer, x, dimension)

    def position(outer: Indices, inner: Indices) -> Any:
        dimensions = sorted(rows.dimensions)
        return joined([rows.place(outer, inner)[d] for d in dimensions], [x.shape[d] for d in dimensions])

    top, place = first_extreme(
        writer,
        operator,
        rows.form,
        rows.reduced,
        lambda outer, inner: x.at(rows.place(outer, inner)),
        position,
        rows.count,
    )
    if isinstance(results, Result):
        return shaped(writer, results, place)
    return shaped(writer, results[0], top), shaped(writer, results[1], place)


RULES.update(dict.fromkeys(["max.dim", "argmax"], functools.partial(_extreme, "maximum")))
RULES.update(dict.fromkeys(["min.dim", "argmin"], functools.partial(_extreme, "minimum")))


def softmax(writer: Writer, x: Value, dimension: int, template: str = "exp({0} - {1}) / {2}") -> Value:
    """`template` has the element, its row's maximum and its row's sum. A NaN spreads through the sum."""
    rows = Rows(writer, x, dimension)
    top = rows.reduce("max")
    total = rows.reduce("+", "exp({0} - {1})", top)
    return writer.define(
        x.form, lambda indices: template.format(*(one.broadcast_at(indices) for one in (x, top, total)))
    )


@rule("_softmax")
def _softmax(writer: Writer, result: Result, x: Value, dimension: int, _widens: bool) -> Value:
    return softmax(writer, x.to(result.dtype), dimension)


@rule("_log_softmax")
def _log_softmax(writer: Writer, result: Result, x: Value, dimension: int, _widens: bool) -> Value:
    return softmax(writer, x.to(result.dtype), dimension, "{0} - {1} - log({2})")


@rule("logsumexp")
def log_sum_exp(writer: Writer, result: Result, x: Value, dimensions: Any, _keeps: bool = False) -> Value:
    rows = Rows(writer, x.to(result.dtype), dimensions)
    top = rows.reduce("max", "detach({0})")  # A NaN spreads through the sum.
    # Beside an infinite term no other may overflow, or its share of the gradient would be NaN instead of 0.
    largest = literal(torch.finfo(result.dtype).max)
    shift = writer.define(
        rows.form, lambda indices: f"isinf({top.at(indices)}) ? {largest} : {top.at(indices)}"
    )
    return rows.finish(result, "{0} + log({1})", shift, rows.reduce("+", "exp({0} - {1})", shift))


def _scan(sign: str, writer: Writer, result: Result, x: Value, d: int, dtype: Any = None) -> Value:
    x = x.to(result.dtype)
    if x.rank == 0 or x.shape[d] == 1:
        return x

    def text(own: Value, indices: Indices) -> str:
        before = f"pad({own.at(replaced(indices, d, indices[d] - 1))}, {int(sign == '*')})"
        wraps = not x.dtype.is_floating_point and x.dtype.itemsize < 4
        return f"{name_of(x.dtype) * wraps}({x.at(indices)} {sign} {before})"

    return writer.recurrence(x.form.but(factors=tuple(replaced(x.form.factors, d, whole(x.shape[d])))), text)


RULES.update(cumsum=functools.partial(_scan, "+"), cumprod=functools.partial(_scan, "*"))
