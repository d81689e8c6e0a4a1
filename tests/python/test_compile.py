"""A plain function under PyTorch's compiler, exporter, autocast and distributed training."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
import torch._functorch.config
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import tensor_comprehensions as tc

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

SOURCE = """
def dense<T>(T(M,D) X, T(F,D) W, T gain) -> (O) { A(m,f) +=! X(m,d) * W(f,d)  O(m,f) = gain * tanh(A(m,f)) }
def dense_backward<T>(T(M,D) X, T(F,D) W, T gain, T(M,F) dO) -> (dX, dW) {
    dX, dW = grad(dense, X, W)(X, W, gain, dO)
}
def powers(float(N) X) -> (A, B, C) { A(i) = X(i)  B(i) = X(i) * X(i)  C(i) = B(i) * X(i) }
def remember(float(D) K, int64(1) Place) -> (float Cache) { Cache(Place(0),d) = K(d) }
def window(float(N) X, float(K) W) -> (O) { O(i) +=! X(2*i+k) * W(k) }
def join(float(N) X, float(K) W) -> (O) { O(i) = X(i)  O(N+j) = W(j) }
def pairs(float(N) X, float(K) W) -> (O) { O(i*K+k) = X(i) * W(k) }
def shorter(float(N) X, float(K) W) -> (O) { O(i) = X(i) * W(i) }
def odd_shape(float(N) X, float(K) W) -> (O) { O(i) = X(i%N) * W(0) where i in 0:N*N%K+1 }
def first(float(N) X, int count) -> (O) { O(i) = X(i) * X(i) where i in 0:count }
"""


@pytest.fixture
def ops() -> Iterator[tc.Program]:
    """No function of it has been looked up yet."""
    torch.manual_seed(0)
    yield tc.define(SOURCE, device="reference")
    torch.compiler.reset()


def dense(x: torch.Tensor, w: torch.Tensor, gain: float) -> torch.Tensor:
    return gain * torch.tanh(x @ w.T)


def step(function: Callable[..., Any], *values: Any) -> list[torch.Tensor]:
    inputs = [one.detach().requires_grad_() if torch.is_tensor(one) else one for one in values]
    result = function(*inputs)
    return [result, *torch.autograd.grad(result.sin().sum(), [one for one in inputs if torch.is_tensor(one)])]


def operators_in(graph: torch.fx.GraphModule) -> list[Any]:
    targets = [node.target for node in graph.graph.nodes]
    return [target for target in targets if getattr(target, "namespace", "") == "tensor_comprehensions"]


class Dense(torch.nn.Module):
    def __init__(self, layer: Callable[..., Any]) -> None:
        super().__init__()
        self.layer, self.weight = layer, torch.nn.Parameter(torch.linspace(-1, 1, 12).reshape(4, 3))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x + 1, self.weight, 2.0).flatten()


CALLS: dict[str, Callable[..., Any]] = {
    "attribute": lambda ops, x, w: ops.dense(x, w, 2),
    "names": lambda ops, x, w: ops["dense"](x, gain=2, W=w),
    "einsum": lambda ops, x, w: 2 * tc.einsum("md,fd", x, w).T.tanh(),
    "define": lambda ops, x, w: tc.define(SOURCE, device="reference").dense(x, w, 2),
    "layer": lambda ops, x, w: tc.define(SOURCE, name="dense", device="reference")(x, w, 2),
    "checkpoint": lambda ops, x, w: checkpoint(ops.dense, x, w, 2, use_reentrant=False),
    "vmap": lambda ops, x, w: torch.vmap(lambda row: ops.dense(row[None], w, 2)[0])(x),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_breaks_no_graph(ops: tc.Program, name: str) -> None:
    compiled = torch.compile(lambda x, w: CALLS[name](ops, x, w), backend="aot_eager", fullgraph=True)
    x, w = torch.randn(2, 3), torch.randn(4, 3)
    torch.testing.assert_close(step(compiled, x, w), step(dense, x, w, 2))


def test_the_library_is_a_constant_of_compiled_code() -> None:
    compiled = torch.compile(
        lambda x: tc.library(device="reference").softmax(x), backend="aot_eager", fullgraph=True
    )
    x = torch.randn(2, 3)
    torch.testing.assert_close(step(compiled, x), step(lambda x: x.softmax(1), x))


def test_forward_mode_and_other_arrays_work_in_compiled_code(ops: tc.Program) -> None:
    x = torch.tensor([1.0, 2])
    tangents = torch.compile(
        lambda x: torch.func.jvp(ops.powers, (x,), (x,))[1], backend="aot_eager", fullgraph=True
    )
    torch.testing.assert_close(tangents(x), (x, 2 * x**2, 3 * x**3))
    array = np.float32([1, 2])
    result = torch.compile(lambda x: (x + 1, ops.first(array, 2)), backend="eager")(x)[1]
    assert (type(result), result.tolist()) == (np.ndarray, [1, 4])


def test_a_layer_with_its_own_backward_breaks_no_graph(ops: tc.Program) -> None:
    layer = tc.make_autograd(ops.dense, ops.dense_backward)
    compiled = torch.compile(lambda *inputs: layer(*inputs), backend="aot_eager", fullgraph=True)
    inputs = (torch.randn(2, 3), torch.randn(4, 3), 2)
    torch.testing.assert_close(step(compiled, *inputs), step(dense, *inputs))


def test_another_program_gets_another_graph() -> None:
    compiled = torch.compile(lambda ops, x: ops.f(x), backend="eager", fullgraph=True)
    for factor in (2, 3):
        ops = tc.define(f"def f(float(N) X) -> (O) {{ O(i) = {factor} * X(i) }}", device="reference")
        assert compiled(ops, torch.ones(2)).tolist() == [factor, factor]


@pytest.mark.parametrize("name", ["window", "join", "pairs", "shorter"])
def test_one_graph_serves_all_sizes(ops: tc.Program, name: str) -> None:
    def model(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        result = ops[name](x, w)
        return result * torch.arange(len(result))

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, backend=counter, fullgraph=True, dynamic=True)
    for sizes in [(9, 3), (12, 5), (31, 2), *[(4, 7)] * (name != "window")]:
        x, w = map(torch.randn, sizes)
        torch.testing.assert_close(step(compiled, x, w), step(model, x, w))
    assert counter.frame_count == 1


@pytest.mark.parametrize(
    ("extent", "lengths"),
    [
        ("min(N, 65536)", [8, 100_000]),
        ("(N == 777 ? 5 : N)", [8, 777, 9]),
        ("(N + 7) / 8 * 8", range(3, 20)),
        ("N * N", range(3, 20)),
        ("N * N * N", range(3, 20)),
        ("N - 5", [9, 4, 5, 6]),
        ("N >> 1 | 1", [8, 10, 13]),
    ],
)
def test_a_graph_has_the_right_shapes_far_from_the_traced_sizes(extent: str, lengths: Any) -> None:
    source = f"def f(float(N) X) -> (O) {{ O(i) = pad(X(i), 0) where i in 0:{extent} }}"
    function = tc.define(source, device="reference").f
    torch.compiler.reset()
    compiled = torch.compile(
        lambda x: torch.ones(function(x).shape), backend="aot_eager", fullgraph=True, dynamic=True
    )
    for x in map(torch.ones, lengths):
        assert compiled(x).shape == function(x).shape


def test_a_shape_may_be_any_formula_of_the_sizes(ops: tc.Program) -> None:
    def model(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return torch.ones(len(ops.odd_shape(x, w)))

    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    for n, k in [(4, 7), (5, 7)]:
        assert len(compiled(torch.ones(n), torch.ones(k))) == n * n % k + 1


def test_one_graph_serves_all_values_of_a_number(ops: tc.Program) -> None:
    counter, x = CompileCounterWithBackend("aot_eager"), torch.randn(2, 3)
    compiled = torch.compile(
        lambda x, gain: ops.dense(x, x, gain), backend=counter, fullgraph=True, dynamic=True
    )
    for gain in (0.5, 1.5, 2.5):
        torch.testing.assert_close(step(compiled, x, gain), step(lambda x, gain: dense(x, x, gain), x, gain))
    assert counter.frame_count == 1


def test_a_symbolic_scalar_may_decide_a_shape(ops: tc.Program) -> None:
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda x: ops.first(x, len(x) - 2) + x[2:], backend=counter, dynamic=True)
    for x in (torch.randn(7), torch.randn(12)):
        torch.testing.assert_close(compiled(x), x[:-2] ** 2 + x[2:])
    assert counter.frame_count == 1


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=needs_gpu)])
def test_a_compiled_graph_writes_the_callers_buffers(backend: str) -> None:
    device = "cuda" if backend == "inductor" else "cpu"
    ops = tc.define(SOURCE, device=None if backend == "inductor" else "reference")

    @torch.compile(backend=backend, fullgraph=True, dynamic=True)
    def write(x: torch.Tensor, total: torch.Tensor, cache: torch.Tensor, place: torch.Tensor) -> Any:
        skipped, _, cubes = ops.powers(x, outputs=[tc.SKIP, tc.add_to(total), None])
        return skipped, ops.remember(cubes, place, outputs=cache).sum(1)

    x, total, cache = (torch.full(shape, 2.0, device=device) for shape in [(3,), (3,), (2, 3)])
    skipped, sums = write(x, total, cache, torch.tensor([1], device=device))
    assert (skipped, sums.tolist(), total.tolist()) == (None, [6, 24], [6] * 3)
    assert cache.tolist() == [[2] * 3, [8] * 3]


def test_a_traced_step_saves_what_an_eager_one_does(ops: tc.Program) -> None:
    x, w = torch.randn(2, 1024), torch.randn(4, 1024)
    graph = make_fx(lambda *inputs: step(ops.dense, *inputs, 2), tracing_mode="fake")(x, w)
    assert [target.__name__.split("_")[0] for target in operators_in(graph)] == ["forward", "backward"]
    torch.testing.assert_close(graph(x / 32, w), step(dense, x / 32, w, 2))


@pytest.mark.parametrize("is_strict", [False, True])
def test_an_exported_model_takes_any_batch_and_learns(ops: tc.Program, is_strict: bool) -> None:
    shapes = {"x": {0: torch.export.Dim("batch")}}
    program = torch.export.export(
        Dense(ops.dense), (torch.randn(2, 3),), dynamic_shapes=shapes, strict=is_strict
    )
    torch.export.save(program, saved := io.BytesIO())
    x = torch.randn(5, 3)
    torch.testing.assert_close(step(torch.export.load(saved).module(), x), step(Dense(dense), x))


def test_the_operators_pass_opcheck(ops: tc.Program) -> None:
    x, w = (torch.randn(shape, requires_grad=True) for shape in [(2, 3), (4, 3)])
    (unnamed,) = operators_in(make_fx(lambda *inputs: ops.dense(*inputs, 2.0))(x.detach(), w.detach()))
    for operator in (unnamed, tc.make_torch_op("compile::dense", ops.dense)):
        assert set(torch.library.opcheck(operator, (x, w, 2.0)).values()) == {"SUCCESS"}
    v = torch.randn(3)
    (writing,) = operators_in(make_fx(lambda v: ops.powers(v, outputs=[None, tc.add_to(v + 1), None]))(v))
    assert set(torch.library.opcheck(writing, (v, torch.ones(3))).values()) == {"SUCCESS"}


def test_only_an_operator_with_derived_gradients_turns_off_aot_autograds_cache(ops: tc.Program) -> None:
    """A graph from that cache would call derivatives that only the process that traced it has registered."""
    with torch._functorch.config.patch(enable_autograd_cache=True):
        tc.make_torch_op("compile::written", ops.dense, ops.dense_backward)
        assert torch._functorch.config.enable_autograd_cache
        tc.make_torch_op("compile::derived", ops.dense)
        assert not torch._functorch.config.enable_autograd_cache


ROUTES: dict[str, Callable[[tc.Program], Any]] = {
    "plain": lambda ops: ops.dense,
    "compiled": lambda ops: torch.compile(ops.dense, backend="aot_eager", fullgraph=True),
    "make_autograd": lambda ops: tc.make_autograd(ops.dense, ops.dense_backward),
    "make_torch_op": lambda ops: tc.make_torch_op("compile::cast", ops.dense),
}


@pytest.mark.parametrize("route", ROUTES)
def test_autocast_casts_as_for_a_product(ops: tc.Program, route: str) -> None:
    cast = torch.autocast("cpu", torch.bfloat16)
    layer, x, w = ROUTES[route](ops), torch.randn(2, 3).bfloat16(), torch.randn(4, 3)
    torch.testing.assert_close(step(cast(layer), x, w, 2), step(cast(dense), x, w, 2), rtol=0.03, atol=0.03)
    assert cast(layer)(x.double(), w.double(), 2).dtype == torch.double


def test_autocast_keeps_a_declared_type(ops: tc.Program) -> None:
    with torch.autocast("cpu", torch.bfloat16):
        assert (
            ops.powers(torch.ones(2).bfloat16())[0].dtype == ops.powers(torch.ones(2))[0].dtype == torch.float
        )


def test_vmap_makes_one_call_for_any_mix_of_batches(ops: tc.Program) -> None:
    x, w, gains = torch.randn(2, 5, 3), torch.randn(6, 4, 3), torch.randn(5, 1)

    def nested(layer: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *inputs: torch.vmap(torch.vmap(layer, (1, None, 0)), (None, 0, None))(*inputs)

    torch.testing.assert_close(step(nested(ops.dense), x, w, gains), step(nested(dense), x, w, gains))
    assert len(operators_in(make_fx(nested(ops.dense))(x, w, gains))) == 1


def test_distributed_training_sees_the_gradients(ops: tc.Program, tmp_path: Path, monkeypatch: Any) -> None:
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path / 'store'}", rank=0, world_size=1)
    try:
        models, x = [Dense(ops.dense), Dense(dense)], torch.randn(2, 3)
        for model in models:
            wrapped = torch.nn.parallel.DistributedDataParallel(model)
            for run in (wrapped, torch.compile(wrapped, backend="aot_eager")):
                run(x).sum().backward()
        torch.testing.assert_close(*(model.weight.grad for model in models))
    finally:
        torch.distributed.destroy_process_group()


@needs_gpu
@pytest.mark.parametrize("settings", [{"dynamic": True}, {"mode": "reduce-overhead"}])
def test_inductor_trains_a_model_with_a_function(settings: dict[str, Any]) -> None:
    compiled = torch.compile(Dense(tc.define(SOURCE).dense).cuda(), fullgraph=True, **settings)
    for rows in (5, 5, 5, 5, 7):
        x = torch.randn(rows, 3, device="cuda")
        torch.testing.assert_close(step(compiled, x), step(Dense(dense).cuda(), x))


@needs_gpu
def test_a_training_step_replays_from_a_cuda_graph() -> None:
    ours, x = Dense(tc.define(SOURCE).dense).cuda(), torch.randn(5, 3, device="cuda")
    graphed = torch.cuda.make_graphed_callables(ours, (torch.zeros_like(x, requires_grad=True),))
    torch.testing.assert_close(step(graphed, x), step(Dense(dense).cuda(), x))
