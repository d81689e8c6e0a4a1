"""PyTorch's tracers, transforms and switches, on each route by which a definition can be called."""

from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor

import tensor_comprehensions as tc

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*torch.jit.*deprecated", "ignore:There is a performance drop"
)

SOURCE = """
def cube(float(N) X, float gain) -> (O) { O(i) = gain * X(i) * X(i) * X(i) }
def cube_backward(float(N) X, float gain, float(N) dO) -> (dX) { dX(i) = 3 * gain * X(i) * X(i) * dO(i) }
def powers(float(N) X) -> (A, B, C) { A(i) = X(i)  B(i) = X(i) * X(i)  C(i) = B(i) * X(i) }
def bins(float(N) X, int64(N) I) -> (float(8) O) { O(I(n)) +=! X(n) }
def bins_backward(float(N) X, int64(N) I, float(8) dO) -> (dX) { dX(n) = dO(I(n)) }
"""
OPS = tc.define(SOURCE)
ROUTES = {
    "plain": lambda name, forward, backward: forward,
    "make_autograd": lambda name, forward, backward: tc.make_autograd(forward, backward),
    "make_torch_op": tc.make_torch_op,
}
CUBES = {route: join("transforms::cube", OPS.cube, OPS.cube_backward) for route, join in ROUTES.items()}

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
Layer = Callable[..., Any]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def x(request: pytest.FixtureRequest) -> torch.Tensor:
    return torch.tensor([1.0, 2.0, 3.0], device=request.param)


@pytest.fixture(params=ROUTES)
def layer(request: pytest.FixtureRequest) -> Layer:
    cube = CUBES[request.param]
    return lambda x: cube(x + 1, 2) + x


def expected(x: torch.Tensor) -> torch.Tensor:
    return 2 * (x + 1) ** 3 + x


class Model(torch.nn.Module):
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x)


TRACERS = {
    "make_fx": lambda f, x: make_fx(f)(x),
    "fake": lambda f, x: make_fx(f, tracing_mode="fake")(x),
    "symbolic": lambda f, x: make_fx(f, tracing_mode="symbolic")(x),
    "pre_dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
    # What `torch.jit.trace` does, which the newest PyTorch no longer offers by that name.
    "jit": lambda f, x: torch._C._create_function_from_trace("f", f, (x,), lambda _: "", True, False, ["x"]),
    "export": lambda f, x: torch.export.export(Model(f), (x,)).module(),
    "decomposed": lambda f, x: torch.export.export(Model(f), (x,)).run_decompositions({}).module(),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_replays_the_call(layer: Layer, x: torch.Tensor, tracer: str) -> None:
    torch.testing.assert_close(TRACERS[tracer](layer, x)(5 * x), expected(5 * x))


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_replays_writes_to_buffers(x: torch.Tensor, tracer: str) -> None:
    def write(x: torch.Tensor) -> torch.Tensor:
        total, cubes = x + 1, torch.empty_like(x)
        skipped, _, new = OPS.powers(x, outputs=[tc.SKIP, tc.add_to(total), None])
        OPS.cube(x, 2, outputs=cubes)
        assert skipped is None
        return total + new + cubes

    y = 5 * x
    torch.testing.assert_close(TRACERS[tracer](write, x)(y), y + 1 + y**2 + 3 * y**3)


@pytest.mark.parametrize("route", ["make_autograd", "make_torch_op"])
def test_a_trace_replays_the_backward(x: torch.Tensor, route: str) -> None:
    traced = make_fx(lambda x: torch.autograd.grad(CUBES[route](x, 2).sum(), x)[0])(x.requires_grad_())
    torch.testing.assert_close(traced(5 * x.detach()), 6 * (5 * x) ** 2)


def test_tensors_without_memory_of_their_own_go_through_the_operator(layer: Layer, x: torch.Tensor) -> None:
    both = layer(TwoTensor(x, 2 * x))
    torch.testing.assert_close([both.a, both.b], [expected(x), expected(2 * x)])
    result = layer(FakeTensorMode().from_tensor(x))
    assert (result.shape, result.device) == (x.shape, x.device)


@pytest.mark.parametrize("route", ["plain", "make_torch_op"])
def test_vmap_and_functionalize_give_the_values(x: torch.Tensor, route: str) -> None:
    batch = torch.stack([x, 2 * x])
    torch.testing.assert_close(torch.func.vmap(CUBES[route], (0, None))(batch, 2), 2 * batch**3)
    torch.testing.assert_close(torch.func.functionalize(CUBES[route])(x, 2), 2 * x**3)


@pytest.mark.parametrize("is_python", [False, True])
def test_vmap_keeps_a_backward_of_ones_own(x: torch.Tensor, is_python: bool) -> None:
    """The backward is not the true one, and an input that is shared gets the sum over the batch."""
    ops = tc.define("""def f(float(N) X, float(N) W) -> (O) { O(i) = X(i) * W(i) }
        def g(float(N) X, float(N) W, float(N) dO) -> (dX, dW) {
            dX(i) = -W(i) * dO(i)  dW(i) = X(i) + dO(i)
        }""")
    passes = (lambda *inputs: ops.f(*inputs), lambda *inputs: ops.g(*inputs)) if is_python else (ops.f, ops.g)
    joined = tc.make_autograd(*passes)
    batch, w = torch.stack([x, 2 * x], 1).requires_grad_(), x.clone().requires_grad_()
    result = torch.vmap(joined, (1, None))(batch, w)
    torch.testing.assert_close(result, batch.T * w)
    torch.testing.assert_close(
        torch.autograd.grad(result.sum(), (batch, w)), (-torch.stack([x, x], 1), 3 * x + 2)
    )
    per_item = torch.vmap(torch.func.grad(lambda w, x: joined(x, w).sum()), (None, 1))(w, batch)
    torch.testing.assert_close(per_item, batch.T + 1)


def test_vmap_writes_batched_buffers(x: torch.Tensor) -> None:
    batch = torch.stack([x, 2 * x])
    cubes, totals = torch.zeros_like(batch), torch.ones_like(batch.T)
    torch.vmap(lambda x, cube: OPS.cube(x, 2, outputs=[cube]))(batch, cubes)
    new = torch.vmap(lambda x, total: OPS.powers(x, outputs=[tc.SKIP, tc.add_to(total), None])[2], (0, 1))(
        batch, totals
    )
    torch.testing.assert_close((cubes, totals.T, new), (2 * batch**3, 1 + batch**2, batch**3))
    with pytest.raises(tc.ArgumentError, match="pass the buffer as a batched argument"):
        torch.vmap(lambda row: OPS.cube(row, 2, outputs=[x]))(batch)
    with pytest.raises(tc.ArgumentError, match="not empty"):
        torch.vmap(lambda x, cube: OPS.cube(x, 2, outputs=[cube]))(batch[:0], cubes[:0])


def dual_tangent(f: Layer, x: torch.Tensor) -> Any:
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, x))).tangent


def jvp(f: Layer, x: torch.Tensor) -> Any:
    return torch.func.jvp(f, (x,), (x,))[1]


DERIVATIVES = {
    "dual": dual_tangent,
    "jvp": jvp,
    "no_grad": lambda f, x: jvp(torch.no_grad()(f), x),
    "jacfwd": lambda f, x: torch.func.jacfwd(f)(x),
    "linearize": lambda f, x: torch.func.linearize(f, x)[1](x),
    "hessian": lambda f, x: torch.func.hessian(f)(x),
    "jvp_of_vmap": lambda f, x: jvp(torch.func.vmap(f), x[None]),
    "dual_of_vmap": lambda f, x: dual_tangent(torch.func.vmap(f), x[None]),
    "outer_jvp": lambda f, x: jvp(lambda x: torch.func.grad(lambda w: (w * f(x)).sum())(x), x),
    "outer_grad": lambda f, x: torch.func.grad(lambda x: jvp(lambda w: w * f(x), x).sum())(x),
    "jvp_of_trace": lambda f, x: jvp(make_fx(f)(x), x),
    "grad": lambda f, x: torch.func.grad(lambda x: f(x).sum())(x),
    "grad_of_vmap": lambda f, x: torch.func.grad(lambda x: torch.func.vmap(f)(x).sum())(x[None]),
    "vjp": lambda f, x: torch.func.vjp(f, x)[1](x),
    "jacrev": lambda f, x: torch.func.jacrev(f)(x),
    "double_backward": lambda f, x: torch.autograd.functional.jvp(f, x, x)[1],
}


@pytest.mark.parametrize("name", DERIVATIVES)
def test_a_derivative_is_right_or_refused(layer: Layer, x: torch.Tensor, name: str) -> None:
    try:
        actual = DERIVATIVES[name](layer, x)
    except RuntimeError as error:
        assert any(word in str(error) for word in ("jvp", "functorch", "no gradient", "no autograd formula"))
    else:
        torch.testing.assert_close(actual, DERIVATIVES[name](expected, x))


@pytest.mark.parametrize("route", ["plain", "make_autograd"])
def test_the_function_that_vjp_returns_can_be_called(x: torch.Tensor, route: str) -> None:
    _, backward = torch.func.vjp(lambda x: CUBES[route](x, 2), x)
    torch.testing.assert_close(backward(x), (6 * x**3,))


def test_a_call_on_constants_works_inside_a_derivative(x: torch.Tensor) -> None:
    torch.testing.assert_close(jvp(lambda w: w * OPS.cube(x, 2), x.clone()), 2 * x**4)


@pytest.fixture
def restored_determinism() -> Iterator[None]:
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("restored_determinism")
@pytest.mark.parametrize("route", ROUTES)
def test_deterministic_algorithms_switch_strict_mode_on_and_off(x: torch.Tensor, route: str) -> None:
    """The values are those of a program in each mode, on a definition that tells the modes apart."""
    source = """def f(float(N) X) -> (O) { O(i) = exp(acos(X(i)) / sqrt(X(i) + 3)) }
                def g(float(N) X, float(N) dO) -> (dX) { dX(i) = dO(i) * exp(acos(X(i)) / sqrt(X(i) + 3)) }"""
    device = None if x.is_cuda else "emulator"
    ops, values = tc.define(source, device=device), torch.linspace(-1, 1, 1000, device=x.device)
    by_mode = {strict: tc.define(source, device=device, strict=strict).f(values) for strict in (False, True)}
    assert not torch.equal(*by_mode.values())
    layer = ROUTES[route](f"transforms::f_{x.device.type}", ops.f, ops.g)
    for is_on in (False, True, False, True):
        torch.use_deterministic_algorithms(is_on)
        result = layer(values.requires_grad_())
        assert torch.equal(result, by_mode[is_on])
        if route != "plain":
            assert torch.equal(torch.autograd.grad(result.sum(), values)[0], by_mode[is_on])


@needs_gpu
@pytest.mark.usefixtures("restored_determinism")
@pytest.mark.parametrize("route", ROUTES)
def test_a_deterministic_scatter_gives_the_same_bits_on_each_run(route: str) -> None:
    layer = ROUTES[route]("transforms::bins", OPS.bins, OPS.bins_backward)
    values, places = torch.randn(1 << 18, device="cuda"), torch.randint(8, (1 << 18,), device="cuda")
    loose = layer(values, places)
    torch.use_deterministic_algorithms(True)
    results = torch.stack([layer(values, places) for _ in range(10)])
    assert (results == results[0]).all()
    torch.testing.assert_close(results[0], loose, rtol=0, atol=0.05)
