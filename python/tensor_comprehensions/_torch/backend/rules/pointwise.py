"""Operators that work element by element, and those that make a tensor from nothing."""

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from ..indices import Index, Indices
from ..sizes import hint_of
from ..values import Form, Result, Unsupported, Value, element, floating, form_like, literal, name_of
from ..writer import Writer
from .table import RULES, rule

_SAME_NAMES = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "sin", "sinh", "tan", "tanh"),
    *("erf", "erfc", "erfinv", "exp", "exp2", "expm1", "lgamma", "log", "log10", "log1p", "log2"),
    *("abs", "mish", "rsqrt", "sigmoid", "sqrt"),
)
_ON_BOOL = {
    "bitwise_and": "{0} && {1}",
    "bitwise_or": "{0} || {1}",
    "bitwise_xor": "{0} != {1}",
    "bitwise_not": "!{0}",
}
_ON_FLOATS = {"ceil": "ceil({0})", "floor": "floor({0})", "trunc": "trunc({0})", "round.default": "rint({0})"}
_TURN = f"{math.pi} * {{0}}"
_TEMPLATES = {
    **{name: f"{name}({{0}})" for name in _SAME_NAMES},
    **{name: f"{name}({{0}}, {{1}})" for name in ("atan2", "copysign", "hypot", "maximum", "minimum")},
    "bitwise_and": "{0} & {1}",
    "bitwise_left_shift": "{0} << {1}",
    "bitwise_not": "~{0}",
    "bitwise_or": "{0} | {1}",
    "bitwise_right_shift": "{0} >> {1}",
    "bitwise_xor": "{0} ^ {1}",
    "__lshift__": "{0} << {1}",
    "__rshift__": "{0} >> {1}",
    "fmax": "isnan({1}) || {0} >= {1} ? {0} : {1}",
    "fmin": "isnan({1}) || {0} <= {1} ? {0} : {1}",
    "log_sigmoid": "-softplus(-{0})",
    "logical_and": "{0} && {1}",
    "logical_not": "!{0}",
    "logical_or": "{0} || {1}",
    "logical_xor": "{0} != {1}",
    "neg": "-{0}",
    "reciprocal": "1 / {0}",
    "relu": "{0} <= 0 ? 0 : {0}",
    "remainder": "{0} % {1}",
    "sign": "{0} > 0 ? {type}(1) : {0} < 0 ? {type}(-1) : {type}(0)",
    "silu": "{0} * sigmoid({0})",
    # Near 0, the two parts of the quotient's gradient would cancel.
    "sinc": f"abs({{0}}) < 0.001 ? 1 - square({_TURN}) / 6 * (1 - square({_TURN}) / 20)"
    f" : sin({_TURN}) / ({_TURN})",
    "special_entr": "{0} < 0 ? -INFINITY : {0} == 0 ? 0 : -{0} * log({0})",
    "special_erfcx": "erfcx({0})",
    "special_ndtri": "normcdfinv({0})",
    "special_xlog1py": "{0} == 0 && !isnan({1}) ? 0 : {0} * log1p({1})",
    "xlogy": "{0} == 0 && !isnan({1}) ? 0 : {0} * log({1})",
}


def _slopes_at_a_tie() -> dict[str, float]:
    """Of the first operand. They differ between versions of PyTorch."""
    x = torch.zeros(1, requires_grad=True, device="cpu")
    results = {"number": x.clamp(min=0), "tensor": x.clamp(min=x.detach()), "fmax": x.fmax(x.detach())}
    return {name: torch.autograd.grad(result, x)[0].item() for name, result in results.items()}


with ThreadPoolExecutor() as _pool:  # A new thread is free of the importer's modes, and of its checkpoint.
    _SLOPES_AT_A_TIE = _pool.submit(_slopes_at_a_tie).result()


def _at_a_tie(case: str, other: str = "{1}") -> str:
    """The start of a choice, whose first arm divides the gradient as PyTorch does."""
    share = _SLOPES_AT_A_TIE[case]
    return f"{{0}} == {other} ? {share} * {{0}} + {1 - share} * {other} : "


def _unless_beaten(sign: str, share: float = 0.5, other: str = "{1}") -> str:
    """Each operand gets the gradient unless `sign` puts the other first, so beside a NaN both get it."""
    return " + ".join(
        f"with_slope(0.0, {own}, {rival} {sign} {own} ? 0 : {{0}} == {other} ? {part} : 1)"
        for own, rival, part in (("{0}", other, share), (other, "{0}", 1 - share))
    )


_GRADIENTS_OF = {
    "abs": "{0} > 0 ? {0} : {0} < 0 ? -{0} : 0",
    "atan2": "{0} == 0 && {1} == 0 ? 0 : atan2({0}, {1})",
    **{name: _at_a_tie("fmax") + _TEMPLATES[name] for name in ("fmax", "fmin")},
    "maximum": _unless_beaten(">"),
    "minimum": _unless_beaten("<"),
    "special_entr": "with_slope({0}, {0}, -1 - log({0}))",
    "special_xlog1py": "{0} == 0 && {1} <= -1 ? 0 : {0} * log1p({1})",
    "xlogy": "{0} == 0 && {1} <= 0 ? 0 : {0} * log({1})",
}
"""Expressions that have PyTorch's gradient, where the template's own differs at 0, at a tie or at NaN."""
_IN_RANGE = {"bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_right_shift", "__rshift__"}
"""Their results never need to wrap."""
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def _with_gradient_of(other: str, template: str) -> str:
    return f"with_slope({template}, {other}, 1)"


ABS = _with_gradient_of(_GRADIENTS_OF["abs"], _TEMPLATES["abs"])


def apply(
    writer: Writer, result: Result, template: str, *operands: Any, dtype: Any = None, like: str | None = None
) -> Value:
    """`template` has a `{}` for each operand, which is converted to `dtype` or else to the result's type.
    The gradient is that of the template `like`, if there is one."""
    own = dtype or result.dtype
    if like and own.is_floating_point and any(isinstance(one, Value) and not one.known for one in operands):
        template = _with_gradient_of(like, template)

    def text(indices: Indices) -> str:
        value = template.format(*(element(operand, own, indices) for operand in operands), type=name_of(own))
        # The language would carry these in 32 bits, where PyTorch wraps.
        wraps = dtype is None and not own.is_floating_point and own.itemsize < 4
        return f"{name_of(own)}({value})" if wraps else value

    return writer.map(form_like(result, operands), text, operands)


def _by_template(name: str, writer: Writer, result: Result, *operands: Any) -> Value:
    if result.dtype == torch.bool and name in _ON_BOOL:
        return apply(writer, result, _ON_BOOL[name], *operands, dtype=torch.bool)
    if name in _ON_FLOATS:
        return apply(writer, result, _ON_FLOATS[name] if result.is_floating_point() else "{0}", *operands)
    dtype = result.dtype if name in _IN_RANGE else None
    return apply(writer, result, _TEMPLATES[name], *operands, dtype=dtype, like=_GRADIENTS_OF.get(name))


def _compare(sign: str, writer: Writer, result: Result, left: Any, right: Any) -> Value:
    stand_ins = [
        torch.empty((1,) * min(one.rank, 1), dtype=one.dtype, device="meta")
        if isinstance(one, Value)
        else hint_of(one)
        for one in (left, right)
    ]
    return apply(writer, result, f"{{0}} {sign} {{1}}", left, right, dtype=torch.result_type(*stand_ins))


RULES.update({name: functools.partial(_by_template, name) for name in _TEMPLATES | _ON_FLOATS})
RULES.update({name: functools.partial(_compare, sign) for name, sign in _COMPARISONS.items()})


def _arithmetic(writer: Writer, result: Result, template: str, left: Any, right: Any) -> Value:
    """A number keeps the digits that a 16-bit type would lose."""
    if not result.is_floating_point() or not any(isinstance(one, Value) for one in (left, right)):
        return apply(writer, result, template, left, right)
    places = ("{0}", "{1}" if isinstance(left, Value) else "{0}")
    texts = [
        place if isinstance(one, Value) else literal(floating(one))
        for place, one in zip(places, (left, right), strict=True)
    ]
    return apply(
        writer, result, template.format(*texts), *(one for one in (left, right) if isinstance(one, Value))
    )


def _times(alpha: Any) -> str:
    return "" if alpha == 1 else f"{literal(alpha)} * "


@rule("add")
def add(writer: Writer, result: Result, left: Any, right: Any, alpha: Any = 1) -> Value:
    return _arithmetic(writer, result, f"{{0}} + {_times(alpha)}{{1}}", left, right)


@rule("sub")
def subtract(writer: Writer, result: Result, left: Any, right: Any, alpha: Any = 1) -> Value:
    return _arithmetic(writer, result, f"{{0}} - {_times(alpha)}{{1}}", left, right)


@rule("rsub")
def subtract_from(writer: Writer, result: Result, right: Any, left: Any, alpha: Any = 1) -> Value:
    return subtract(writer, result, left, right, alpha)


@rule("mul")
def multiply(writer: Writer, result: Result, left: Any, right: Any) -> Value:
    return _arithmetic(writer, result, "{0} * {1}", left, right)


@rule("div")
def divide(writer: Writer, result: Result, left: Any, right: Any, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return _arithmetic(writer, result, "{0} / {1}", left, right)
    if not result.is_floating_point():
        correction = " + ({0} % {1} != 0 && ({0} < 0) != ({1} < 0))" * (rounding_mode == "trunc")
        return apply(writer, result, "{0} / {1}" + correction, left, right)
    if rounding_mode == "trunc":
        return _arithmetic(writer, result, "trunc({0} / {1})", left, right)
    # As in Python, a quotient that rounds up to a whole number does not count as that number.
    usual = "{0} % {1} == {1} ? -1 : rint(({0} - {0} % {1}) / {1})"
    return _arithmetic(writer, result, f"{{1}} == 0 ? floor({{0}} / {{1}}) : {usual}", left, right)


RULES["floor_divide"] = functools.partial(divide, rounding_mode="floor")


@rule("fmod")
def fmod(writer: Writer, result: Result, left: Any, right: Any) -> Value:
    of_integers = "{0} % {1} != 0 && ({0} < 0) != ({1} < 0) ? {0} % {1} - {1} : {0} % {1}"
    return apply(writer, result, "fmod({0}, {1})" if result.is_floating_point() else of_integers, left, right)


@rule("pow")
def power(writer: Writer, result: Result, base: Any, exponent: Any) -> Value:
    shorter = {1: "{0}", 2: "{0} * {0}", 3: "{0} * {0} * {0}"}
    if result.is_floating_point():
        shorter |= {2: "square({0})"}
        shorter |= {0.5: "sqrt({0})", -0.5: "rsqrt({0})", -1: "1 / {0}"}  # type: ignore[dict-item]
        shorter |= {-2: "with_slope(1 / square({0}), square(1 / {0}), 1)"}  # Keeps NaN from 0 and infinity.
    if not isinstance(exponent, Value) and exponent in shorter:
        return apply(writer, result, shorter[exponent], base)
    if not result.is_floating_point():
        raise Unsupported("a power of integers")
    return _arithmetic(writer, result, "pow({0}, {1})", base, exponent)


@rule("gelu")
def gelu(writer: Writer, result: Result, x: Value, approximate: str = "none") -> Value:
    by_tanh = (
        f"0.5 * {{0}} * (1 + tanh({math.sqrt(2 / math.pi)} * ({{0}} + 0.044715 * {{0}} * {{0}} * {{0}})))"
    )
    return apply(writer, result, by_tanh if approximate == "tanh" else "gelu({0})", x)


@rule("logit")
def logit(writer: Writer, result: Result, x: Value, eps: float | None = None) -> Value:
    low, beyond = (0.0, "NAN") if eps is None or eps < 0 else (eps, "0")
    inner = "{0}" if beyond == "NAN" else "({0} < {1} ? {1} : {0} > {2} ? {2} : {0})"
    slope = f"{{0}} >= {{1}} && {{0}} <= {{2}} ? 1 / ({{0}} * (1 - {{0}})) : {beyond}"
    return apply(writer, result, f"with_slope(log({inner} / (1 - {inner})), {{0}}, {slope})", x, low, 1 - low)


@rule("clamp", "clamp_min")
def clamp(writer: Writer, result: Result, x: Value, low: Any = None, high: Any = None) -> Value:
    sides = [("{1}", ">", "maximum")] * (low is not None) + [("{2}", "<", "minimum")] * (high is not None)
    bounds = [0 if bound is None else bound for bound in (low, high)]
    value = chosen = "{0}"
    for bound, sign, extreme in sides:
        value = f"{extreme}({value}, {bound})"
        chosen = f"{bound} {sign} {{0}} ? {bound} : {_at_a_tie('tensor', bound)}{chosen}"
    if not any(isinstance(bound, Value) for bound in bounds):
        closed = "=" * (_SLOPES_AT_A_TIE["number"] == 1)
        chosen = " && ".join(f"{{0}} {sign}{closed} {bound}" for bound, sign, _ in sides) + " ? {0} : 0"
    elif len(sides) == 2:
        chosen = f"{{1}} > {{2}} ? {{2}} : {{0}} == {{1}} && {{0}} == {{2}} ? {{0}} : {chosen}"
    else:
        chosen = _unless_beaten(sign, _SLOPES_AT_A_TIE["tensor"], bound)
    return apply(writer, result, value, x, *bounds, like=chosen)


@rule("clamp_max")
def clamp_max(writer: Writer, result: Result, x: Value, high: Any) -> Value:
    return clamp(writer, result, x, None, high)


@rule("hardtanh")
def hardtanh(writer: Writer, result: Result, x: Value, low: Any = -1, high: Any = 1) -> Value:
    return apply(writer, result, "{0} <= {1} ? {1} : {0} >= {2} ? {2} : {0}", x, low, high)


def _test(name: str, writer: Writer, result: Result, x: Value) -> Value:
    return apply(
        writer, result, f"{name}({{0}})" if x.dtype.is_floating_point else "bool(0)", x, dtype=x.dtype
    )


RULES.update({name: functools.partial(_test, name) for name in ("isnan", "isinf")})


@rule("where.self")
def where(writer: Writer, result: Result, condition: Value, chosen: Any, otherwise: Any) -> Value:
    def text(indices: Indices) -> str:
        arms = (element(arm, result.dtype, indices) for arm in (chosen, otherwise))
        return f"{element(condition, torch.bool, indices)} ? {' : '.join(arms)}"

    operands = (chosen, otherwise, condition)
    return writer.map(form_like(result, operands), text, operands)


@rule("masked_fill")
def masked_fill(writer: Writer, result: Result, x: Value, mask: Value, fill: Any) -> Value:
    return where(writer, result, mask, fill, x)


@rule("dropout")
def dropout(writer: Writer, result: Result, x: Value, share: float, is_training: bool) -> Value:
    if not (is_training and 0 < share < 1 and x.dtype.is_floating_point):
        raise Unsupported("nothing random")
    uniform = writer.uniform(x.shape)
    return writer.define(
        form_like(result, [x]),
        lambda indices: f"{x.at(indices)} * ({uniform(indices)} < {share} ? 0 : {1 / (1 - share)})",
    )


def _triangle(sign: str, writer: Writer, result: Result, x: Value, diagonal: int = 0) -> Value:
    def text(indices: Indices) -> str:
        return f"{indices[-1]} {sign} {indices[-2] + diagonal} ? {x.at(indices)} : {element(0, x.dtype, ())}"

    return writer.map(form_like(result, [x]), text, [x])


RULES.update(tril=functools.partial(_triangle, "<="), triu=functools.partial(_triangle, ">="))


@rule("_to_copy", "convert_element_type", "clone")
def convert(writer: Writer, result: Result, x: Value, *_: Any, **_settings: Any) -> Value:
    return x if x.dtype == result.dtype else apply(writer, result, "{0}", x, dtype=result.dtype)


@rule("alias_copy")
def own_statement(writer: Writer, result: Result, x: Value) -> Value:
    return writer.define(x.form, x.at)


@rule("copy", "fill")
def copy(writer: Writer, result: Result, _old: Value, new: Any, _is_non_blocking: bool = False) -> Value:
    if isinstance(new, Value) and (new.dtype, new.shape) == (result.dtype, result.shape):
        return new
    return apply(writer, result, "{0}", new, dtype=result.dtype)


def _filled(fill: Any, writer: Writer, result: Result, *arguments: Any, **_settings: Any) -> Value:
    """Without a `fill`, that is the last argument."""
    return apply(writer, result, "{0}", arguments[-1] if fill is None else fill, dtype=result.dtype)


for _fill, _names in {
    0: "zeros zeros_like new_zeros zero empty empty_like new_empty empty_strided",
    1: "ones ones_like new_ones",
    None: "full full_like new_full scalar_tensor",
}.items():
    RULES.update(dict.fromkeys(_names.split(), functools.partial(_filled, _fill)))


@rule("arange")
def arange(writer: Writer, result: Result, *numbers: Any, **_settings: Any) -> Value:
    start, _, step = (0, 0, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    if not result.is_floating_point():
        start, step = (int(one) if isinstance(hint_of(one), float) else one for one in (start, step))

    def text(indices: Indices) -> str:
        if isinstance(hint_of(start), int) and isinstance(hint_of(step), int):
            return f"{name_of(result.dtype)}({indices[0] * step + Index(offset=start)})"
        return (
            f"{name_of(result.dtype)}({literal(floating(start))} + {literal(floating(step))} * {indices[0]})"
        )

    return Value(Form.of(result), text)


@rule("iota")
def iota(writer: Writer, result: Result, _length: int, start: int, step: int, **_settings: Any) -> Value:
    return arange(writer, result, start, None, step)
