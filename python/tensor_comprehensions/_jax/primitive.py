"""Any function as a JAX primitive, which XLA runs as a custom call on its own stream."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .. import _core
from .._derivation import backward_of, derive, plan_step
from .._program import Function
from .._requests import SKIP, Request
from .._signature import Described
from .types import dtype_of, too_wide, type_number

_TARGET = "tensor_comprehensions"


@dataclasses.dataclass(frozen=True, repr=False)
class Site:
    """All of a call but its arrays. The operands are those among the function's inputs, then the
    `passengers`."""

    function: Function
    numbers: tuple[Any, ...] = dataclasses.field(compare=False)
    """Per input, its number, or None for an array."""
    spelling: str
    """Of `numbers`. Unlike them, it tells 1 from 1.0."""
    outputs: tuple[int, ...]
    plain: Function
    """What is differentiated in place of a pass of a training step. It lacks the inputs at `saved`, and the
    outputs that a forward pass adds. For any other function it is that function."""
    saved: range
    passengers: tuple[str, ...]
    """Of `jvp(f)`: the names of the arrays that were saved for its transpose, the backward pass of `f`."""
    twins: tuple[tuple[int, int], ...]
    """Of `jvp(f)`: pairs of an input of `f` and an earlier one, whose gradient is its own too."""

    def __repr__(self) -> str:
        return self.function.__name__

    def inputs_of(self, operands: Sequence[Any]) -> list[Any]:
        arrays = iter(operands)
        return [next(arrays) if number is None else number for number in self.numbers]

    def places(self) -> list[int]:
        """Per operand but the passengers, its position among the inputs."""
        return [position for position, number in enumerate(self.numbers) if number is None]

    def unsaved(self, entries: Sequence[Any]) -> list[Any]:
        """Of an entry per input, those for the inputs of `plain`."""
        return [entry for position, entry in enumerate(entries) if position not in self.saved]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _describe(value: Any) -> Any:
    return value if _is_number(value) else Described(type_number(value.dtype), tuple(value.shape))


def _requests(function: Function, outputs: Sequence[int]) -> list[Request]:
    return [Request("new") if o in outputs else SKIP for o in range(len(function.output_names))]


def _prepare(function: Function, inputs: Sequence[Any], outputs: Sequence[int]) -> _core.Call:
    return function._prepare_described([*map(_describe, inputs)], _requests(function, outputs))


@functools.partial(jax.jit, inline=True)
def _gather(array: Any) -> Any:
    """It is compiled, because outside `jit` and `set_mesh` the mesh of a type names no devices."""
    return jax.sharding.reshard(array, jax.typeof(array).sharding.update(spec=jax.sharding.PartitionSpec()))


def _whole(array: Any) -> Any:
    """On a mesh with explicit axes, a sharding is part of the type, and a gradient must have its input's
    type. If the gathering is an operation of its own, JAX shards the gradient again by itself."""
    form = jax.typeof(array)
    return array if form.sharding.spec == jax.sharding.PartitionSpec(*[None] * form.ndim) else _gather(array)


def _bind(
    function: Function,
    inputs: Sequence[Any],
    outputs: Sequence[int] | None = None,
    plain: Function | None = None,
    saved: range = range(0),
    passengers: Mapping[str, Any] | None = None,
    twins: tuple[tuple[int, int], ...] = (),
) -> list[Any]:
    numbers = tuple(value if _is_number(value) else None for value in inputs)
    outputs = tuple(range(len(function.output_names)) if outputs is None else outputs)
    passengers = passengers or {}
    site = Site(function, numbers, repr(numbers), outputs, plain or function, saved, tuple(passengers), twins)
    operands = [*(value for value in inputs if not _is_number(value)), *passengers.values()]
    operands = [*map(_whole, operands)]
    # Under `shard_map`, all operands must vary along the same axes of the mesh.
    own = [jax.typeof(operand).manual_axis_type.varying for operand in operands]
    axes = frozenset().union(*own)
    operands = [
        operand if has == axes else jax.lax.pcast(operand, tuple(sorted(axes - has)), to="varying")
        for operand, has in zip(operands, own, strict=True)
    ]
    return list(_call.bind(*operands, site=site))


def call_primitive(function: Function, values: Sequence[Any], outputs: Sequence[int]) -> list[Any]:
    """A number that JAX has traced takes the type that it would have as a number."""
    inputs = [
        value.reshape(()) if is_scalar and not _is_number(value) and value.size == 1 else value
        for value, is_scalar in zip(values, function._is_scalar, strict=True)
    ]
    weak = [
        p for p, value in enumerate(inputs) if not _is_number(value) and value.weak_type and not value.shape
    ]
    if weak:
        ones = [np.ones((), value.dtype).item() if p in weak else value for p, value in enumerate(inputs)]
        types = _prepare(function, ones, outputs).input_types
        inputs = [value.astype(dtype_of(types[p])) if p in weak else value for p, value in enumerate(inputs)]
    return _bind(function, inputs, outputs)


def _abstract(*operands: Any, site: Site) -> list[Any]:
    types = _prepare(site.function, site.inputs_of(operands), site.outputs).output_types
    like = next((operand for operand in operands if not operand.sharding.mesh.empty), operands[0])
    sharding = like.sharding.update(spec=jax.sharding.PartitionSpec())
    results = []
    for number, shape in (types[position] for position in site.outputs):
        dtype = jax.dtypes.canonicalize_dtype(dtype_of(number))
        if dtype != dtype_of(number) and dtype.kind not in "iu":
            raise too_wide(dtype_of(number))
        results.append(
            operands[0].update(shape=tuple(shape), dtype=dtype, weak_type=False, sharding=sharding)
        )
    return results


def _key_of(site: Site, described: tuple[Described, ...], options: dict[str, int] | None) -> str:
    """All that decides what a call computes. It is the same in every process, since graphs are saved."""
    program = site.function._program
    source, _, device, strict = program._arguments
    settings = (device, strict, program._policy, options)
    text = repr((_core.version, source, settings, site.spelling, site.outputs, described))
    return f"{site.function.__name__} {hashlib.sha256(text.encode()).hexdigest()[:32]}"


@functools.cache
def _register(site: Site, described: tuple[Described, ...]) -> tuple[str, _core.Call]:
    function, requests = site.function, _requests(site.function, site.outputs)
    options = None
    function._program._warn()
    if function._program._policy is None:  # It may look at the arrays, or tune on them.
        with jax.core.eval_context():
            zeros = [jnp.zeros(one.shape, dtype_of(one.type_number)) for one in described]
            _, options = function._planned(site.inputs_of(zeros), requests)
    call = function._prepare_described(site.inputs_of(described), requests)
    key = _key_of(site, described, options)
    _core.add_xla_call(key, call, options)
    return key, call


def _custom_call(*operands: Any, site: Site) -> list[Any]:
    operands = operands[: len(operands) - len(site.passengers)]
    key, call = _register(site, tuple(map(_describe, operands)))
    types = [call.output_types[position] for position in site.outputs]
    like = [jax.ShapeDtypeStruct(shape, dtype_of(dtype)) for dtype, shape in types]
    results = jax.ffi.ffi_call(_TARGET, like)(*operands, site=key)
    return [jax.lax.convert_element_type(one, jax.dtypes.canonicalize_dtype(one.dtype)) for one in results]


def _is_floating(value: Any) -> bool:
    return bool(jnp.issubdtype(value.dtype, jnp.inexact))


def _conjugate(value: Any) -> Any:
    """A complex cotangent of JAX is the conjugate of the language's gradient."""
    return jnp.conj(value) if jnp.iscomplexobj(value) else value


def _forward(
    site: Site, inputs: Sequence[Any], learning: tuple[int, ...]
) -> tuple[list[Any], dict[str, Any], dict[int, int]]:
    """The outputs, what is saved for the backward pass, and the step's `twins`."""
    function, count = site.function, len(site.function.output_names)
    if function is site.plain and len(site.outputs) == count and learning:
        step, described = plan_step(function, learning, [*map(_describe, inputs)])
        added = [dtype_of(one.type_number) for one in described[count:]]
        if all(jax.dtypes.canonicalize_dtype(dtype) == dtype for dtype in added):
            results = _bind(step.forward, inputs, plain=function)
            saved = {name: results[o] for name, o in zip(step.saved, step.saved_results, strict=True)}
            return results[:count], saved, step.twins
    return _bind(function, inputs, site.outputs, site.plain, site.saved), {}, {}


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, site: Site) -> tuple[list[Any], list[Any]]:
    inputs = site.inputs_of(operands)
    per_input = dict(zip(site.places(), tangents, strict=False))
    moving = {
        position: tangent
        for position, tangent in enumerate(site.unsaved([per_input.get(p) for p in range(len(inputs))]))
        if tangent is not None and not isinstance(tangent, ad.Zero)
    }
    results, saved, twins = _forward(site, inputs, tuple(moving))
    named = dict(zip(site.outputs, results, strict=True))
    wanted = [o for o, result in named.items() if o < len(site.plain.output_names) and _is_floating(result)]
    found = {}
    if moving and wanted:
        linear = derive("jvp", site.plain, moving, wanted)
        arguments = [*site.unsaved(inputs), *moving.values()]
        values = _bind(linear, arguments, passengers=saved, twins=tuple(twins.items()))
        found = dict(zip(wanted, values, strict=True))
    return results, [found.get(o, ad.Zero(jax.typeof(one).to_tangent_aval())) for o, one in named.items()]


def _transpose(cotangents: Sequence[Any], *operands: Any, site: Site) -> list[Any]:
    """The transpose of a function that is linear in some inputs is its gradient by those."""
    function, inputs = site.function, site.inputs_of(operands)
    linear = [position for position, value in enumerate(inputs) if ad.is_undefined_primal(value)]
    given = {
        o: _conjugate(one)
        for o, one in zip(site.outputs, cotangents, strict=True)
        if not isinstance(one, ad.Zero)
    }
    if not given:
        return [None] * len(operands)
    origin = function._origin
    if origin and origin.kind == "jvp" and linear[0] >= (count := len(origin.primal.parameter_names)):
        learning = [origin.inputs[position - count] for position in linear]
        twins = {position: first for position, first in site.twins if first in learning}
        wanted = [position for position in learning if position not in twins]
        names = site.passengers if len(learning) == len(origin.inputs) else ()
        saved = operands[len(operands) - len(names) :]
        outputs = [origin.outputs[o] for o in given]
        gradients = _bind(
            backward_of(origin.primal, wanted, outputs, names),
            [*inputs[:count], *saved, *given.values()],
            plain=backward_of(origin.primal, wanted, outputs),
            saved=range(count, count + len(saved)),
        )
        gradients = [gradients[wanted.index(twins.get(position, position))] for position in learning]
    else:
        filled = [ad.zeros_like_aval(value.aval) if p in linear else value for p, value in enumerate(inputs)]
        wanted = [position - sum(other < position for other in site.saved) for position in linear]
        gradients = _bind(derive("grad", site.plain, wanted, given), [*site.unsaved(filled), *given.values()])
    found = dict(zip(linear, map(_conjugate, gradients), strict=True))
    return [found.get(position) for position in site.places()] + [None] * len(site.passengers)


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, site: Site) -> tuple[list[Any], list[Any]]:
    inputs = site.inputs_of(operands)
    batched = {
        position: axis for position, axis in zip(site.places(), axes, strict=False) if axis is not None
    }
    for position, axis in batched.items():
        inputs[position] = jnp.moveaxis(inputs[position], axis, 0)
    flags = site.unsaved([position in batched for position in range(len(inputs))])
    if not any(flags):  # What was saved follows from the inputs, so it is the same for all items too.
        outputs = _bind(site.plain, site.unsaved(inputs), site.outputs)
        return outputs, [None] * len(outputs)
    plain = derive("vmap", site.plain, [position for position, flag in enumerate(flags) if flag])
    outputs = _bind(derive("vmap", site.function, batched), inputs, site.outputs, plain, site.saved)
    return outputs, [0] * len(outputs)


@functools.partial(jax.jit, static_argnames="site")
def _compiled(*operands: Any, site: Site) -> Any:
    return _call.bind(*operands, site=site)


def _run(*operands: Any, site: Site) -> Any:
    with jax.disable_jit(False):
        return _compiled(*operands, site=site)


_call = Primitive(_TARGET)
_call.multiple_results = True
_call.def_impl(_run)
_call.def_abstract_eval(_abstract)
mlir.register_lowering(_call, mlir.lower_fun(_custom_call, multiple_results=True))
ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transpose
batching.primitive_batchers[_call] = _batch
for _platform, _handler in _core.xla_handlers().items():
    jax.ffi.register_ffi_target(_TARGET, _handler, platform=_platform)
