"""Functions under JAX's transforms, against the same mathematics in `jax.numpy`."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tensor_comprehensions as tc

SOURCE = """
def dense<T>(T(M,D) X, T(F,D) W, T gain) -> (O) { A(m,f) +=! X(m,d) * W(f,d)  O(m,f) = gain * tanh(A(m,f)) }
def stats(float(N) X) -> (Count, Total, Squares) {
    Count +=! int64(X(i) > 0)  Total +=! X(i)  Squares +=! X(i) * X(i)
}
def gather(float(N) X, int32(M) Ids) -> (O) { O(m) = X(Ids(m)) }
def first(float(N) X, int count) -> (O) { O(i) = X(i) where i in 0:count }
def join(float(N) X, float(N) Y, float(N) Z) -> (O) { S(i) = X(i) + Y(i)  O(i) = sin(S(i)) * Z(i) }
def widen(float(N) X) -> (O) { O(i) = double(X(i)) }
"""
INTERPRETED = tc.define(SOURCE, device="reference")
RANDOM = np.random.default_rng(0)
# The product is long enough for a training step to save it.
X, W = (RANDOM.normal(size=(rows, 300)).astype(np.float32) / 4 for rows in (2, 3))
Layer = Callable[..., Any]


@pytest.fixture(params=["cpu", "gpu"])
def ops(request: pytest.FixtureRequest) -> Iterator[tc.Program]:
    if request.param == "gpu" and jax.default_backend() != "gpu":
        pytest.skip("no GPU")
    with jax.default_device(jax.devices(request.param)[0]), jax.default_matmul_precision("highest"):
        yield INTERPRETED if request.param == "cpu" else tc.define(SOURCE)


def dense(x: Any, w: Any, gain: Any) -> Any:
    return gain * jnp.tanh(x @ w.T)


def loss(f: Layer) -> Layer:
    return lambda x, w, gain=2: jnp.sin(f(x, w, gain)).sum()


def scanned(f: Layer) -> Layer:
    return lambda x, w: jax.lax.scan(lambda state, gain: (f(state, w, gain) @ w / 8, None), x, jnp.ones(3))[
        0
    ].sum()


def twice(x: Any) -> Any:
    return jnp.stack([x, 2 * x], 1)


TRANSFORMS: dict[str, Callable[..., Any]] = {
    "jit": lambda f, x, w: f(x, w, 2),
    "grad": lambda f, x, w: jax.grad(loss(f), (0, 1, 2))(x, w, 0.5),
    "jvp": lambda f, x, w: jax.jvp(lambda x: f(x, w, 2), (x,), (x,)),
    "vmap": lambda f, x, w: jax.vmap(f, (1, None, 0))(twice(x), w, jnp.arange(2.0)),
    "vmap_of_grad": lambda f, x, w: jax.vmap(jax.grad(loss(f), 1), (1, None))(twice(x), w),
    "grad_of_vmap": lambda f, x, w: jax.grad(lambda w: jax.vmap(loss(f), (1, None))(twice(x), w).sum())(w),
    "jacrev": lambda f, x, w: jax.jacrev(f)(x, w, 2),
    "hessian": lambda f, x, w: jax.hessian(lambda s: loss(f)(x * s, w))(x[:, :1]),
    "grad_of_grad": lambda f, x, w: jax.grad(lambda x: jnp.square(jax.grad(loss(f), 1)(x, w)).mean())(x),
    "scan": lambda f, x, w: jax.value_and_grad(scanned(f), (0, 1))(x, w),
    "checkpoint": lambda f, x, w: jax.grad(jax.checkpoint(loss(f)))(x, w),
    "transpose_of_vmap": lambda f, x, w: jax.linear_transpose(
        jax.vmap(jax.linearize(lambda x: f(x, w, 2), x)[1]), x[None]
    )(jnp.ones((1, 2, 3))),
}


def assert_close(actual: Any, expected: Any) -> None:
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4, strict=True), actual, expected
    )


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_give_jaxs_own_results(ops: tc.Program, name: str) -> None:
    run = jax.jit(TRANSFORMS[name], static_argnums=0)
    assert_close(run(ops.dense, X, W), run(dense, X, W))


def test_a_gradient_needs_no_jit(ops: tc.Program) -> None:
    x, w = jnp.asarray(X), jnp.asarray(W)
    assert_close(jax.grad(loss(ops.dense))(x, w), jax.grad(loss(dense))(x, w))


def test_a_numpy_array_is_a_constant(ops: tc.Program) -> None:
    def results(f: Layer) -> Any:
        first, last = (lambda w: f(X.astype(np.float64), w, 2)), (lambda x: f(x, W, 2))
        return [
            (g(value), jax.jit(g)(value), jax.grad(lambda value, g=g: g(value).sum())(value))
            for g, value in ((first, jnp.asarray(W)), (last, jnp.asarray(X)))
        ]

    assert_close(results(ops.dense), results(dense))


def test_a_step_saves_a_long_product() -> None:
    text = str(jax.make_jaxpr(jax.grad(loss(INTERPRETED.dense)))(X, W))
    assert re.search(r"forward\(dense, \w+, X\)", text)
    assert re.search(r"backward\(dense, \w+, X, O\)", text)


def test_equal_gradients_are_one_array(ops: tc.Program) -> None:
    def plain(x: Any, y: Any, z: Any) -> Any:
        return jnp.sin(x + y) * z

    def gradients(f: Layer, *inputs: Any) -> Any:
        output, backward = jax.vjp(f, *inputs)
        return backward(output)

    def second(f: Layer, *inputs: Any) -> Any:
        return jax.grad(lambda *all: jnp.prod(jnp.stack(gradients(f, *all)), 0).sum(), (0, 1, 2))(*inputs)

    inputs = [*jnp.asarray(W[:, :5])]
    first, twin, _ = gradients(ops.join, *inputs)
    assert first is twin
    for transform in (gradients, second):
        run = jax.jit(transform, static_argnums=0)
        assert_close(run(ops.join, *inputs), run(plain, *inputs))


def test_outputs_may_be_integers_unused_or_skipped(ops: tc.Program) -> None:
    x = jnp.array([1.0, -2, 3])
    count, total, skipped = jax.jit(lambda x: ops.stats(x, outputs=[None, None, tc.SKIP]))(x)
    assert (count.dtype, count.item(), total.item(), skipped) == (np.int32, 2, 2, None)
    assert jax.grad(lambda x: ops.stats(x)[2])(x).tolist() == [2, -4, 6]
    assert jax.grad(lambda x: ops.gather(x, jnp.array([2, 2, 0])).sum())(x).tolist() == [1, 0, 2]


def test_a_traced_number_takes_its_parameters_type(ops: tc.Program) -> None:
    ones = jnp.ones((1, 1), jnp.bfloat16)
    result = jax.jit(ops.dense)(ones * 100, ones, 3)
    assert (result.dtype, result.item()) == (jnp.bfloat16, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: INTERPRETED.first(x, x.argmax()), "`count` .* must be given as a number"),
        (lambda x: INTERPRETED.widen(x), "jax_enable_x64"),
        (lambda x: INTERPRETED.first(x, 2, outputs=x), "read-only"),
        (lambda x: INTERPRETED.gather(x, np.ma.array(np.int32([0]))), "NumPy array"),
        (lambda x: INTERPRETED.stats(x[None]), "`X` is float"),
    ],
)
def test_bad_input_is_refused_while_tracing(call: Layer, message: str) -> None:
    with pytest.raises(tc.ArgumentError, match=message):
        jax.make_jaxpr(call)(jnp.ones(3))


def test_a_bad_subscript_fails_the_computation() -> None:
    with jax.default_device(jax.devices("cpu")[0]), pytest.raises(Exception, match="41"):
        jax.jit(INTERPRETED.gather)(jnp.ones(3), jnp.array([41])).block_until_ready()


def test_a_factory_chooses_the_options_of_compiled_kernels() -> None:
    shapes = []
    ops = tc.define(SOURCE, lambda source, name, x, count: shapes.append(x.shape) or {})
    assert jax.jit(ops.first, static_argnums=1)(jnp.arange(3.0), 2).tolist() == [0, 1]
    assert shapes == [(3,)]


SHARDED = """
import jax, jax.numpy as jnp, numpy as np, tensor_comprehensions as tc
from jax.sharding import PartitionSpec as P
f = tc.define("def f(float(M,D) X, float(D) W) -> (O) { O(m) +=! sin(X(m,d) * W(d)) }", device="reference").f
mesh = jax.sharding.Mesh(jax.devices("cpu"), "rows")
mapped = jax.shard_map(f, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P("rows"))
x, w = jnp.arange(12.0).reshape(4, 3), jnp.arange(3.0)
actual, expected = (
    jax.jit(jax.value_and_grad(lambda x, w: jnp.square(g(x, w)).sum(), 1))(x, w)
    for g in (mapped, lambda x, w: jnp.sin(x * w).sum(1))
)
np.testing.assert_allclose(np.hstack(actual), np.hstack(expected), rtol=1e-5)
np.testing.assert_allclose(f(jax.device_put(x, jax.NamedSharding(mesh, P("rows"))), w), f(x, w))
"""


def test_shard_map_sums_the_gradient_of_a_shared_input(command: Callable[..., Any]) -> None:
    command(
        sys.executable, "-c", SHARDED, env=os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    )


EXPLICIT = """
import contextlib, jax, jax.numpy as jnp, numpy as np, tensor_comprehensions as tc
from jax.sharding import AxisType, PartitionSpec as P
f = tc.define("def f(float(D) W, float(M,D) X) -> (O) { O(m) +=! sin(X(m,d) * W(d)) }", device="reference").f
mesh = jax.make_mesh((2,), ("rows",), axis_types=(AxisType.Explicit,))
w, x = jnp.arange(3.0), jnp.arange(12.0).reshape(4, 3)
sharded = jax.device_put(x, jax.NamedSharding(mesh, P("rows")))
plain = lambda w, x: jnp.sin(x * w).sum(1)
gradient = lambda g: jax.grad(lambda w, x: jnp.square(g(w, x)).sum(), (0, 1))
by_row = lambda g: jax.vmap(lambda w, row: g(w, row[None]), (None, 0))
transforms = [
    lambda g: jax.jit(gradient(g)),
    lambda g: jax.jit(gradient(lambda w, x: gradient(g)(w, x)[1])),
    lambda g: jax.jit(gradient(by_row(g))),
]
for transform in transforms:
    expected = transform(plain)(w, x)
    for scope in (contextlib.nullcontext, lambda: jax.set_mesh(mesh)):
        with scope():
            actual = transform(f)(w, sharded)
        assert jax.typeof(actual[1]).sharding.spec[0] == "rows"
        for pair in zip(actual, expected):
            np.testing.assert_allclose(*pair, rtol=1e-3, atol=1e-3)
with jax.set_mesh(mesh):
    actual = gradient(f)(w, sharded)[1]
np.testing.assert_allclose(actual, gradient(plain)(w, x)[1], rtol=1e-3, atol=1e-3)
"""


def test_a_gradient_is_sharded_like_its_input(command: Callable[..., Any]) -> None:
    command(
        sys.executable, "-c", EXPLICIT, env=os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    )


SAVED = """
import pickle, sys, jax, jax.numpy as jnp, pytest, tensor_comprehensions as tc
from jax.experimental.serialize_executable import deserialize_and_load, serialize
def lowered(sign, number, count):
    f = tc.define(f"def f(float(N) X, float a) -> (O) {{ O(i) = X(i) {sign} a }}", device="reference").f
    return jax.jit(lambda x: f(x, number)).lower(jax.ShapeDtypeStruct((count,), jnp.float32))
if sys.argv[2] == "save":
    with open(sys.argv[1], "wb") as file:
        pickle.dump(serialize(lowered("*", 2, 3).compile()), file)
    sys.exit()
lowered("+", 2, 3), lowered("*", 5, 3), lowered("*", 2, 2)
with open(sys.argv[1], "rb") as file:
    loaded = deserialize_and_load(*pickle.load(file))
with pytest.raises(Exception, match="has not defined its call `f "):
    loaded(jnp.arange(3.0)).block_until_ready()
lowered("*", 2, 3)
assert loaded(jnp.arange(3.0)).tolist() == [0, 2, 4]
"""


def test_a_saved_executable_runs_only_its_own_function(command: Callable[..., Any], tmp_path: Path) -> None:
    for action in ("save", "load"):
        command(
            sys.executable, "-c", SAVED, tmp_path / "f", action, env=os.environ | {"JAX_PLATFORMS": "cpu"}
        )
