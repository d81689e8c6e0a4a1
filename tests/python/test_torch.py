"""What is particular to PyTorch: gradients, torch.compile, streams and graphs."""

from collections.abc import Iterator
from typing import Any

import pytest
import torch
from torch.autograd import forward_ad

import tensor_comprehensions as tc

OPS = tc.define("""
def weigh<T>(T(M,N) X, T(N) W, T gain) -> (O) { O(m) +=! gain * X(m,n) * X(m,n) * W(n) }
def weigh_backward<T>(T(M,N) X, T(N) W, T gain, T(M) dO) -> (dX, dW) {
    dX(m,n) = 2 * gain * dO(m) * X(m,n) * W(n)
    dW(n) +=! gain * dO(m) * X(m,n) * X(m,n)
}
def negate<T>(T(N) X) -> (O) { O(i) = -X(i) }
def two_products(float(N,N) A) -> (O) {
    Square(i,j) +=! A(i,k) * A(k,j)
    O(i,j) +=! Square(i,k) * Square(k,j)
}
""")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def inputs(request: pytest.FixtureRequest) -> tuple[torch.Tensor, torch.Tensor, float]:
    torch.manual_seed(0)
    settings = {"dtype": torch.double, "device": request.param, "requires_grad": True}
    return torch.rand(3, 4, **settings), torch.rand(4, **settings), 0.5


@pytest.fixture
def side_stream() -> Iterator[torch.cuda.Stream]:
    with torch.cuda.stream(torch.cuda.Stream()):
        yield torch.cuda.current_stream()


def weigh(x: torch.Tensor, w: torch.Tensor, gain: float) -> torch.Tensor:
    return gain * (x * x) @ w


def value_and_gradients(function: Any, inputs: Any) -> tuple[torch.Tensor, ...]:
    value = function(*inputs)
    return value, *torch.autograd.grad(value.sin().sum(), inputs[:2])


def test_make_autograd_gives_pytorchs_gradients(inputs: Any) -> None:
    joined = tc.make_autograd(OPS.weigh, OPS.weigh_backward)
    torch.testing.assert_close(value_and_gradients(joined, inputs), value_and_gradients(weigh, inputs))


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_a_gradient_is_never_lost_silently(inputs: Any) -> None:
    w = inputs[1]
    torch.testing.assert_close(value_and_gradients(OPS.weigh, inputs), value_and_gradients(weigh, inputs))
    with pytest.raises(tc.ArgumentError, match="gradient"):
        OPS.negate(w, outputs=w.detach().clone())
    with pytest.raises(tc.ArgumentError, match="`O` requires a gradient"):
        OPS.negate(w.detach(), outputs=w * 1)
    with forward_ad.dual_level():
        result = OPS.negate(forward_ad.make_dual(w.detach(), w.detach()))
        torch.testing.assert_close(forward_ad.unpack_dual(result).tangent, -w)


def test_a_backward_must_cover_each_input_that_needs_it(inputs: Any) -> None:
    x, w, _ = inputs
    joined = tc.make_autograd(OPS.weigh, OPS.weigh_backward)
    with pytest.raises(tc.ArgumentError, match="2 gradients"):
        joined(x, w, torch.tensor(0.5, dtype=torch.double, requires_grad=True)).sum().backward()


def test_a_written_backward_has_a_derived_gradient(inputs: Any) -> None:
    assert torch.autograd.gradgradcheck(
        tc.make_autograd(OPS.weigh, OPS.weigh_backward), inputs, fast_mode=True
    )


def test_autograd_notices_a_buffer_that_was_overwritten(inputs: Any) -> None:
    w = inputs[1]
    factor = w.detach().clone()
    product = (w * factor).sum()
    OPS.negate(factor, outputs=factor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_works_in_inference_mode(inputs: Any) -> None:
    w = inputs[1]
    with torch.inference_mode():
        torch.testing.assert_close(OPS.negate(w, outputs=torch.empty_like(w)), -w)


def test_takes_bfloat16_and_lazily_negated_views() -> None:
    assert OPS.negate(torch.ones(2, dtype=torch.bfloat16)).tolist() == [-1, -1]
    assert OPS.negate(torch.tensor([1j, 2j]).conj().imag).tolist() == [1, 2]


def test_refuses_tensors_without_strided_memory() -> None:
    with pytest.raises(tc.ArgumentError, match="`X`"):
        OPS.negate(torch.ones(2).to_sparse())
    with pytest.raises(tc.ArgumentError, match="`X`"):
        OPS.negate(torch.ones(2, device="meta"), outputs=[torch.ones(2)])


def test_meta_tensors_give_meta_results_and_gradients() -> None:
    f = tc.define("def f<T>(T(M,N) X, T(N) W, T gain) -> (O) { O(m) +=! gain * sin(X(m,n)) * W(n) }").f
    x, w, buffer = (torch.ones(shape, device="meta", dtype=torch.half) for shape in [(2, 3), (3,), (2,)])
    assert f(x, w, 2, outputs=[buffer]) is buffer
    results = [f(x, w, 2), f(x.requires_grad_(), w, 2)]
    results += torch.autograd.grad(results[1].sum(), x)
    assert [(one.shape, one.dtype, one.is_meta) for one in results] == [
        (shape, torch.half, True) for shape in [(2,), (2,), (2, 3)]
    ]
    with pytest.raises(tc.ArgumentError, match="`N`"):
        f(x.detach(), buffer, 2)


def test_a_registered_operator_stays_in_the_graph_of_torch_compile(inputs: Any) -> None:
    operator = tc.make_torch_op(f"tests::weigh_{inputs[0].device.type}", OPS.weigh, OPS.weigh_backward)
    torch.library.opcheck(operator, inputs, test_utils=("test_schema", "test_faketensor"))
    compiled = torch.compile(lambda *values: operator(*values), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(value_and_gradients(compiled, inputs), value_and_gradients(weigh, inputs))


@needs_gpu
def test_refuses_tensors_on_two_devices_but_takes_a_scalar_from_the_host() -> None:
    x = torch.ones(3, 4, device="cuda")
    with pytest.raises(tc.ArgumentError, match="`W` is on cpu, but `X` is on cuda:0"):
        OPS.weigh(x, x[0].cpu(), 1)
    assert OPS.weigh(x, x[0], torch.tensor(2.0)).tolist() == [8, 8, 8]


@needs_gpu
def test_a_warm_call_queues_behind_the_current_stream(side_stream: torch.cuda.Stream) -> None:
    x = torch.zeros(4, device="cuda")
    OPS.negate(x.fill_(0))
    torch.cuda._sleep(200_000_000)
    result = OPS.negate(x.fill_(1))
    assert not side_stream.query()
    assert result.tolist() == [-1] * 4


@needs_gpu
def test_a_call_with_temporaries_replays_from_a_cuda_graph() -> None:
    a = torch.zeros(200, 200, device="cuda")
    result = OPS.two_products(a)
    torch.cuda.reset_peak_memory_stats()
    OPS.two_products(a, outputs=result)
    assert torch.cuda.max_memory_allocated() >= torch.cuda.memory_allocated() + a.nbytes
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = OPS.two_products(a)
    a.uniform_()
    graph.replay()
    torch.testing.assert_close(result, a.double().matrix_power(4).float(), rtol=1e-5, atol=0)


def test_a_buffer_whose_memory_is_not_its_values_is_refused() -> None:
    x = torch.tensor([1 + 2j, 3 + 4j])
    for value, buffer in ((x, torch.zeros_like(x).conj()), (x.real, torch.zeros_like(x).conj().imag)):
        OPS.negate(value, outputs=torch.zeros_like(value))
        with pytest.raises(tc.ArgumentError, match="buffer for `O`"):
            OPS.negate(value, outputs=buffer)


def test_gradients_pass_through_the_zero_tensors_of_autograd() -> None:
    square = tc.define("def square(float(N) X) -> (Y) { Y(n) = X(n) * X(n) }").square
    for _ in range(2):  # The second call is warm.
        x = torch.ones(4, requires_grad=True)
        square(x).sum().backward()
        square(x).sgn().sum().backward()
        assert x.grad.tolist() == [2] * 4
        (slope,) = torch.autograd.grad(square(x).abs().sum(), x, create_graph=True)
        assert torch.autograd.grad(slope.square().sum(), x)[0].tolist() == [8] * 4
