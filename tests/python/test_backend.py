"""Plain PyTorch through `tc.backend`, against the same code run eagerly."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import tensor_comprehensions as tc

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
RANDOM = torch.Generator().manual_seed(0)
NAN, INF = math.nan, math.inf


@pytest.fixture(autouse=True)
def fresh_compiler() -> Iterator[None]:
    yield
    torch.compiler.reset()


def real(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=RANDOM, dtype=torch.double)


def step(function: Callable[..., Any], *values: Any) -> list[Any]:
    """The results, the inputs afterwards, and the gradients."""
    leaves = [one.clone().requires_grad_(one.is_floating_point()) for one in values]
    inputs = [leaf.clone() for leaf in leaves]
    results = tree_leaves(function(*inputs))
    learning = [result for result in results if result.requires_grad]
    seeds = [
        torch.arange(one.numel(), device=one.device).cos().view(one.shape).to(one.dtype) for one in learning
    ]
    wanted = [leaf for leaf in leaves if leaf.requires_grad and leaf.numel() > 0]
    gradients = torch.autograd.grad(learning, wanted, seeds, allow_unused=True) if learning else []
    strides = [
        [s for s, extent in zip(one.stride(), one.shape, strict=True) if extent > 1] for one in results
    ]
    return [results, inputs, gradients, strides, [result.requires_grad for result in results]]


def check(
    function: Callable[..., Any], *values: Any, device: str | None = "reference", **tolerances: float
) -> tc.Backend:
    backend = tc.Backend(device=device)
    compiled = torch.compile(function, backend=backend, fullgraph=True)
    torch.testing.assert_close(step(compiled, *values), step(function, *values), equal_nan=True, **tolerances)
    return backend


def in_place(x: torch.Tensor, y: torch.Tensor) -> Any:
    x.mul_(2).relu_()
    z = x * y
    row = z[0]
    z += 1
    z[z > 2] = 0.5
    total = torch.zeros(3, dtype=x.dtype)
    total += row
    return z.sin(), row, total, x * y


def without_gradients(x: torch.Tensor) -> Any:
    with torch.no_grad():
        scale = x.abs().sum()
    return x / scale + x.detach() * x, scale


def attend(q: torch.Tensor, k: torch.Tensor, seen: torch.Tensor) -> Any:
    bias = torch.where(seen, q[0, 0, :, :1], -INF)
    return (
        F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True),
        F.scaled_dot_product_attention(q, q, q, seen, scale=0.3),
        F.scaled_dot_product_attention(q, q, q, bias),
    )


def positions(x: torch.Tensor) -> Any:
    steps = torch.arange(4)
    groups = (steps.diff(prepend=steps[:1] - 1) != 1).cumsum(0)
    ones = torch.ones(4, 4)
    bands = [
        torch.where(mask, x, torch.tensor(2.0)) for mask in (ones.triu(1).bool(), ones.tril(1).triu(-2) == 0)
    ]
    return (
        x.masked_fill((groups[:, None] != groups) | (steps[:, None] < steps), -INF).softmax(-1),
        (steps * steps)[1:],
        *bands,
    )


def loops(x: torch.Tensor, y: torch.Tensor) -> Any:
    padded = F.pad(x, (0, 0, 2, 0))
    return (
        sum((x[:, d, None] - y[:, d]) ** 2 for d in range(4)),
        sum(padded[w : w + 3] * y[-1 - w] for w in range(3)).sin(),
        x[:, -2:] + x[:, 1:3] + x[:, :2],
        sum(x[:, d] for d in (0, 1, 3)),
        sum(x[d] * d for d in range(3)),
        sum(x[d] * y[0 if d < 2 else 1] for d in range(3)),
        sum(x[d] @ y[d] for d in range(3)),
        x[0].sin() + x[1].sin() + x[2].cos(),
        x[0] + x[1] + y[2],
        x + x + x,
        sum(x[:, d] for d in (0, 1, 2, 2, 3)),
        x[0] + x[1] + x[2] + 0 + x[0],
    )


IDS, X, IMAGE = torch.tensor([2, 0, 2]), real(3, 4), real(2, 4, 5, 6)
TIES = torch.tensor([[1, 3, 3, 0], [0, 0, -1, 0], [2, 2, 2, 2]]).double()
SMALL = torch.tensor([-128, -7, 0, 7, 127], dtype=torch.int8)
PROGRAMS: dict[str, tuple[Any, ...]] = {
    "activations": (
        lambda x: (F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.elu(x), F.softplus(x), x**3, 2**x),
        X,
    ),
    "kinks": (
        lambda x: (x.relu(), x.clamp(0, 2), F.relu6(x), x.abs(), torch.maximum(x, x[0]), (x - x).norm()),
        TIES,
    ),
    "ties": (lambda x: (x.amax(1), *x.max(1), x.argmin(), x.min(), F.max_pool2d(x[None], 2, 1, 1)), TIES),
    "views": (
        lambda x: (x.T.reshape(2, 6)[:, ::2] + 1, x.flatten().unfold(0, 3, 2).sum(0), x.diagonal(1).exp()),
        X,
    ),
    "pieces": (
        lambda x: (torch.cat(x.chunk(2, 1)[::-1], 1), torch.stack(x.unbind()), F.pad(x, (1, -1)).flip(0)),
        X,
    ),
    "cache": (lambda x, empty: torch.cat([empty, x], -2).sin(), X, real(0)),
    "heads": (lambda x: torch.matmul(*x.view(2, 2, 3, 3).permute(1, 0, 3, 2).unbind()), real(2, 18)),
    "layouts": (lambda x: (x.permute(0, 2, 3, 1).sin(), x.mT.contiguous(), x.repeat_interleave(2, 1)), IMAGE),
    "reductions": (
        lambda x: (x.sum(), x.mean(0), x.prod(1), x.std(1), x.cumsum(1), x.logsumexp(0), (x > 0).any(1)),
        X,
    ),
    "softmax": (lambda x: (x.softmax(0), x.log_softmax(1)), X),
    "products": (
        lambda x, y: (x @ y, y @ y[0], F.linear(y, y, y[0]), torch.einsum("ij,...jk->k...i", x, y[None])),
        X,
        real(4, 4),
    ),
    "cells": (
        lambda x, w, u: (
            torch.gru_cell(x, x[:, :2], w[:6], u[:6], w[:6, 0], u[:6, 1]),
            *torch.lstm_cell(x, (x[:, :2], x[:, 2:]), w, u),
        ),
        X,
        real(8, 4),
        real(8, 2),
    ),
    "attention": (
        attend,
        real(1, 4, 3, 2),
        real(1, 2, 3, 2),
        torch.tensor([[0, 0, 0], [1, 0, 1], [1, 1, 1]]).bool(),
    ),
    "positions": (positions, real(4, 4)),
    "convolutions": (
        lambda x, w: (
            F.conv2d(x, w, w[:, 0, 0, 0], 2, 1, (1, 2), 2),
            F.conv_transpose2d(x, w, None, 2, 1, 1, 2),
        ),
        IMAGE,
        real(4, 2, 3, 2),
    ),
    "pooling": (
        lambda x: (
            F.avg_pool2d(x, 3, 2, 1, True, False),
            F.adaptive_avg_pool2d(x, 1),
            *F.max_pool2d(x, 3, 2, 1, return_indices=True),
        ),
        IMAGE,
    ),
    "norms": (
        lambda x, w: (
            F.layer_norm(x, [6], w, w),
            F.rms_norm(x, [5, 6]),
            F.instance_norm(x),
            F.group_norm(x, 2, w[:4]),
            F.batch_norm(x, None, None, w[:4], training=True),
        ),
        IMAGE,
        real(6),
    ),
    "gathers": (
        lambda x, i: (x[i - 1], x[:, i], x.gather(1, i[:, None]), F.embedding(i, x, 2), x.index_select(0, i)),
        X,
        IDS,
    ),
    "scatters": (
        lambda x, i: (
            x.index_add(0, i, x),
            x.scatter(1, i[:, None], 5.0),
            x.index_put((i,), x[0]),
            x.scatter_reduce(0, i[:, None], x.sin(), "amax"),
        ),
        X,
        IDS,
    ),
    "losses": (
        lambda x, i: (
            F.cross_entropy(x, i, ignore_index=0),
            F.cross_entropy(x, i, label_smoothing=0.1),
            F.mse_loss(x, x.cos()),
        ),
        X,
        IDS,
    ),
    "robust_losses": (lambda x: (F.huber_loss(x, x.cos(), "sum", 0.5), F.smooth_l1_loss(x, -x, beta=2.0)), X),
    "promotion": (
        lambda n, x: (
            n + 0.5,
            n / 3,
            n * n,
            n // 2,
            n % 3,
            n.fmod(3),
            n.sum(),
            n > 0.5,
            (n > 0) + (n < 7),
            x[0, 0] * n.float(),
        ),
        SMALL,
        X,
    ),
    "bits": (lambda n: (n & 5, ~n, n >> 1, n << 2, (n > 0) ^ (n < 7)), SMALL),
    "loops": (loops, X, real(5, 4)),
    "in_place": (in_place, real(2, 3), real(2, 3)),
    "no_grad": (without_gradients, X),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_gradients_and_strides_are_pytorchs(name: str) -> None:
    assert check(*PROGRAMS[name]).fallbacks == []


def overwritten(x: torch.Tensor, w: torch.Tensor) -> Any:
    early = x.detach() * 2
    order = early.sort().values
    early += x
    return (w * 2).zero_(), early, order


def changed_without_gradients(x: torch.Tensor, w: torch.Tensor) -> Any:
    y = x * 2
    with torch.no_grad():
        y += w
    return y * 3


def distilled(x: torch.Tensor, w: torch.Tensor) -> Any:
    """One region gives both, and only a later one detaches the teacher."""
    student, teacher = x.sin(), w.cos()
    return student.sort().values * teacher.sort().values.detach()


PATHS: dict[str, Callable[..., Any]] = {
    "detach": lambda x, w: (x * w.detach(), w.detach() * 2),
    "comparison": lambda x, w: (x * (w > 0), (w > 0).double()),
    "integers": lambda x, w: x * w.long() + w.argmax(),
    "forms": lambda x, w: x[0].expand_as(w).type_as(w) + torch.ones_like(w) + w.new_zeros(4),
    "product": lambda x, w: F.linear(x, w.detach().view(6, 2).view(3, 4)),
    "zero_slope": lambda x, w: (x.sign(), w.floor()),
    "several_results": lambda x, w: torch.broadcast_tensors(x * 2, (w > 0).double()),
    "overwritten": overwritten,
    "no_grad": changed_without_gradients,
    "later_region": distilled,
}


@pytest.mark.parametrize("name", PATHS)
def test_a_gradient_is_none_where_pytorchs_is(name: str) -> None:
    def gradients(function: Callable[..., Any]) -> Any:
        x, w = (X.clone().requires_grad_() for _ in range(2))
        results = tree_leaves(function(x, w))
        sum(one.sum() for one in results if one.requires_grad).backward()
        return results, [one.requires_grad for one in results], x.grad, w.grad

    compiled = torch.compile(PATHS[name], backend=tc.Backend(device="reference"), fullgraph=True)
    for _ in ("cold", "warm"):
        torch.testing.assert_close(gradients(compiled), gradients(PATHS[name]))


@pytest.mark.parametrize("is_strict", [False, True])
def test_a_result_that_the_loss_ignores_sends_no_gradient(is_strict: bool) -> None:
    compiled = torch.compile(lambda x, w: (x.sin(), w * x), backend=tc.Backend(device="reference"))
    torch.use_deterministic_algorithms(is_strict)
    try:
        for used in (0, 0, 1, 1):
            x, w = (X.clone().requires_grad_() for _ in range(2))
            compiled(x, w)[used].sum().backward()
            torch.testing.assert_close((x.grad, w.grad), (X, X) if used else (X.cos(), None))
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_sum_that_python_has_unrolled_is_one_reduction() -> None:
    def model(x: torch.Tensor) -> Any:
        return sum((x[:, d, None] - x[:, 3 - d]).abs().clamp(0.1, 2).cos() for d in range(4))

    (source,) = check(model, X).sources
    assert source.count("cos(") == 1


def test_each_term_of_such_a_sum_draws_its_own_dropout() -> None:
    backend = tc.Backend(device="reference")
    compiled = torch.compile(lambda x: sum(F.dropout(x, 0.5) for _ in range(3)), backend=backend)
    assert (compiled(torch.ones(512)).unique().tolist(), backend.fallbacks) == ([0, 2, 4, 6], [])


def test_casts_to_16_bits_round_operands_and_keep_bytes() -> None:
    def model(codes: torch.Tensor, x: torch.Tensor) -> Any:
        narrow = x.detach()
        return codes.bfloat16() - 100, (codes >> 4).half() - 8, narrow.bfloat16() @ narrow.T.bfloat16()

    x = torch.tensor([[1 + 2**-10, -1], [1024, 1024]])
    check(model, torch.arange(256, dtype=torch.uint8), x, device=None)


def test_second_derivatives_are_right() -> None:
    def model(x: torch.Tensor) -> Any:
        return F.batch_norm(x, None, None, x[0], training=True).logsumexp(1), x.var(1), x.max(0).values ** 2

    compiled = torch.compile(model, backend=tc.Backend(device="reference"))
    assert torch.autograd.gradgradcheck(compiled, [X.clone().requires_grad_()])


def test_nan_and_infinity_go_where_pytorch_sends_them() -> None:
    def spread(x: torch.Tensor) -> Any:
        extremes = x.amax(1), *x.min(1), x.argmax(1), F.max_pool1d(x, 2)
        return (
            x.relu(),
            x.clamp(0, 1),
            torch.minimum(x, x[0]),
            x.softmax(1),
            x.logsumexp(1),
            x.sign(),
            *extremes,
        )

    x = torch.tensor([[1, NAN, 2], [-INF, -INF, -INF], [INF, 0, -INF], [NAN, NAN, -INF]])
    actual = torch.compile(spread, backend=tc.Backend(device="reference"))(x)
    torch.testing.assert_close(actual, spread(x), equal_nan=True)


EDGES = torch.tensor([NAN, INF, -INF, 0, 1, -2, 0.5, 200])
PAIRS = torch.cartesian_prod(EDGES, EDGES).unbind(1)
FINITE_PAIRS = torch.cartesian_prod(EDGES[3:], EDGES[3:]).unbind(1)
ROWS = torch.tensor([[200, 2, INF], [INF, INF, -INF], [-INF] * 3, [-INF, 1, 2], [1, NAN, INF], [0, 0, 0]])
AT_THE_EDGES: dict[str, tuple[Any, ...]] = {
    "elements": (
        [
            torch.abs,
            torch.logit,
            torch.special.entr,
            F.logsigmoid,
            F.hardsigmoid,
            lambda x: x.logit(0.5),
            lambda x: x.clamp(0, 1),
            lambda x: x.clamp(max=1),
            lambda x: x**-2,
            lambda x: (x * 1e-20).clamp(max=0.5).sinc() + x.sinc(),
        ],
        EDGES,
    ),
    "pairs": (
        [
            torch.maximum,
            torch.minimum,
            torch.fmax,
            torch.fmin,
            torch.clamp_max,
            torch.special.xlog1py,
            lambda x, y: torch.xlogy(x, y + 0.25),
            lambda x, y: x.detach() // y.detach(),
            lambda x, y: F.huber_loss(x, y, "none"),
            lambda x, y: F.smooth_l1_loss(x, y, reduction="none", beta=0.5),
        ],
        *PAIRS,
    ),
    "finite_pairs": (
        [torch.atan2, lambda x, y: x.clamp(y, 2 - y), F.binary_cross_entropy_with_logits],
        *FINITE_PAIRS,
    ),
    "rows": (
        [
            lambda x: x.logsumexp(1),
            lambda x: x.softmax(1),
            lambda x: x.log_softmax(1),
            lambda x: x.norm(1, 1),
            lambda x: x.norm(2, 1),
            lambda x: x.norm(3, 1),
            lambda x: F.layer_norm(x, [3]),
            lambda x: F.cross_entropy(x, torch.ones(6, dtype=torch.long), reduction="none"),
        ],
        ROWS,
    ),
}


@pytest.mark.parametrize("name", AT_THE_EDGES)
def test_gradients_at_zeros_ties_infinities_and_nan_are_pytorchs(name: str) -> None:
    """Each function has operands of its own, so that no NaN hides another's gradient."""
    functions, *operands = AT_THE_EDGES[name]

    def model(*copies: torch.Tensor) -> Any:
        return [one(*copies[n * len(operands) : (n + 1) * len(operands)]) for n, one in enumerate(functions)]

    assert check(model, *operands * len(functions)).fallbacks == []


def test_dropout_follows_the_seed_and_keeps_its_mask_for_the_gradient() -> None:
    backend = tc.Backend(device="reference")
    compiled = torch.compile(lambda x: (F.dropout(x, 0.75), F.dropout(x, 0.75)), backend=backend)
    x = torch.ones(40, 50, requires_grad=True)
    torch.manual_seed(0)
    first, second = compiled(x)
    assert (first.unique().tolist(), backend.fallbacks) == ([0, 4], [])
    assert [one.mean().item() for one in (first, first * second, first * compiled(x)[0])] == pytest.approx(
        [1] * 3, abs=0.3
    )
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    torch.manual_seed(0)
    assert torch.equal(compiled(x)[0], first)


def test_a_checkpoint_is_lowered_and_draws_the_same_numbers_again() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return checkpoint(lambda y: F.dropout(y * y, 0.5) * y, x + 0, use_reentrant=False)

    backend, x = tc.Backend(device="reference"), torch.ones(100, requires_grad=True)
    y = torch.compile(model, backend=backend, fullgraph=True)(x)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], 3 * y)
    assert (backend.fallbacks, any("random(" in source for source in backend.sources)) == ([], True)


@pytest.mark.parametrize("shape", [(4, 4), (3, 5)])
def test_a_checkpoint_of_a_transposed_tensor_is_right_from_its_first_call(shape: tuple[int, int]) -> None:
    check(lambda x: checkpoint(lambda y: (y * y).exp(), x.t(), use_reentrant=False), real(*shape))


def test_a_transposed_result_can_be_overwritten() -> None:
    double = torch.compile(lambda x: x * 2, backend=tc.Backend(device="reference"))
    for _ in range(2):
        x = real(3, 4).t().requires_grad_()
        double(x).mul_(3).sum().backward()
        torch.testing.assert_close(x.grad, torch.full_like(x, 6))


class Stack(torch.nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x).tanh()


def test_the_buckets_of_distributed_training_are_lowered(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        eager = Stack(*(torch.nn.Linear(600, 600) for _ in range(3)))
        ours, backend, x = copy.deepcopy(eager), tc.Backend(device="reference"), torch.randn(1, 600)
        wrapped = torch.nn.parallel.DistributedDataParallel(ours, bucket_cap_mb=1)
        for function in (eager, torch.compile(wrapped, backend=backend)):
            function(x).sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    torch.testing.assert_close(*([weight.grad for weight in one.parameters()] for one in (ours, eager)))
    assert (backend.fallbacks, bool(backend.sources)) == ([], True)


class Reversing(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor) -> torch.Tensor:
        return x * 2

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        return -gradient


def written_by_pytorch(x: torch.Tensor) -> Any:
    y, mask = x @ x.T, torch.ones(3, 3, dtype=x.dtype)
    before = (y + 1).sin()
    y[0] = 1
    mask[1] = 0
    return before, y * mask


@pytest.mark.parametrize(
    ("function", "fallback"),
    [
        (lambda x: torch.linalg.inv(x @ x.T).cos(), "linalg_inv"),
        (lambda x: Reversing.apply(x.sin()).cos(), "autograd_function_apply"),
        (written_by_pytorch, "writes through a view"),
        (lambda x: (x + 1).unsqueeze_(0).cos(), "in place"),
    ],
)
def test_what_it_lacks_runs_in_pytorch_and_is_named(function: Callable[..., Any], fallback: str) -> None:
    backend = check(function, X)
    assert any(fallback in line for line in backend.fallbacks)
    assert fallback in backend.explain("sm_90")


def test_inputs_that_share_memory_see_each_others_writes() -> None:
    compiled = torch.compile(lambda x, y: x.add_(1) * y, backend=tc.Backend(device="reference"))
    assert compiled(torch.ones(2), torch.ones(2)).tolist() == [2, 2]
    x = torch.ones(2)
    assert compiled(x, x.view(2)).tolist() == [4, 4]


def test_takes_a_tensor_at_an_odd_address() -> None:
    x = torch.frombuffer(bytearray(17), dtype=torch.float, offset=1)
    assert torch.compile(lambda x: x + 1, backend=tc.Backend(device="reference"))(x).tolist() == [1] * 4


def test_a_subscript_beyond_a_slice_is_an_error() -> None:
    with pytest.raises(tc.ArgumentError, match="2"):
        torch.compile(lambda x: x[:2][IDS], backend=tc.Backend(device="reference"))(X)


def test_one_graph_serves_all_sizes_and_numbers() -> None:
    def model(x: torch.Tensor, gain: float) -> torch.Tensor:
        return F.layer_norm(x.view(len(x), -1, 2).sum(2), [2]).cos() * gain / len(x)

    counter = CompileCounterWithBackend(backend := tc.Backend(device="reference"))
    compiled = torch.compile(model, backend=counter, dynamic=True, fullgraph=True)
    for rows, gain in [(3, 0.5), (5, 0.5), (7, 0.25), (7, 1.5)]:
        x = real(rows, 4)
        torch.testing.assert_close(compiled(x, gain), model(x, gain))
    assert (counter.frame_count, len(backend.sources) >= 3) == (1, True)


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_checkpoint_takes_a_number_that_changes_within_a_step(is_inside: bool) -> None:
    def layer(x: torch.Tensor, gain: float) -> torch.Tensor:
        return (x * gain).sin()

    def checkpointed(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda x, gain: checkpoint(function, x, gain, use_reentrant=False)

    compile_it = torch.compile(backend=tc.Backend(device="reference"), dynamic=True)
    fast = compile_it(checkpointed(layer)) if is_inside else checkpointed(compile_it(layer))
    torch.testing.assert_close(
        step(lambda x: fast(fast(x, 0.5), 1.5), X), step(lambda x: layer(layer(x, 0.5), 1.5), X)
    )


def test_autocast_and_functions_work_inside_a_model() -> None:
    square = tc.library(device="reference").square

    def model(x: torch.Tensor) -> Any:
        with torch.autocast("cpu", torch.bfloat16):
            y = x @ x.T
            sums = torch.einsum("ij,jk", y, x), torch.einsum("ij,ij->ij", x, x)
        return y, *sums, square(x.sin()) @ x.T

    assert check(model, X.float(), rtol=0.02, atol=0.02).fallbacks == []


def test_it_has_a_name_and_compiles_kernels() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return (x @ x.T).softmax(1)

    torch.testing.assert_close(step(torch.compile(model, backend="tc"), X), step(model, X))
    assert tc.backend.sources


@pytest.mark.parametrize("softmax_type", [torch.bfloat16, torch.float32])
def test_attention_that_is_written_out_has_a_fused_backward_pass(softmax_type: torch.dtype) -> None:
    def attention(q: torch.Tensor) -> torch.Tensor:
        scores = (q @ q.mT / 8).masked_fill(torch.ones(4096, 4096).triu(1).bool(), -INF)
        return scores.softmax(-1, softmax_type).to(q.dtype) @ q

    class Lowered(Exception):
        """Running it would take long."""

    def stop(*_: Any) -> Any:
        raise Lowered

    backend = tc.Backend(stop)
    with pytest.raises(Lowered):
        torch.compile(attention, backend=backend)(
            torch.zeros(8, 4096, 64, dtype=torch.bfloat16, requires_grad=True)
        )
    report = backend.explain("sm_90")
    assert report.count("skipping masked tiles") >= 2
    assert "1 step, 0 bytes of temporaries" in report
    assert "(8,4096,4096)" not in report


@pytest.mark.parametrize("terms", ["Short(m,f) + Long(m,f)", "Long(m,f) + Short(m,f)"])
def test_a_sum_of_products_is_one_kernel_in_either_order(terms: str) -> None:
    """Gradients add up in the order of the user's formula."""
    function = tc.define(f"""def f<T>(T(M,D) X, T(R,D) Down, T(F,R) Up, T(F,D) W) -> (O) {{
        Low(m,r) +=! X(m,d) * Down(r,d)  Short(m,f) +=! Low(m,r) * Up(f,r)  Long(m,f) +=! X(m,d) * W(f,d)
        O(m,f) = {terms} }}""").f
    shapes = (8192, 2048), (16, 2048), (2048, 16), (2048, 2048)
    report = function.explain(*(torch.empty(shape, dtype=torch.bfloat16) for shape in shapes), arch="sm_90")
    assert "(8192,2048)" not in report


def test_equal_layers_share_their_programs_and_large_operands_end_a_region() -> None:
    def model(x: torch.Tensor, weights: list[torch.Tensor]) -> torch.Tensor:
        for weight in weights:
            heads = (x @ weight).view(512, 8, 64).transpose(0, 1)
            x = (heads[:, :, :32] @ heads[:, :64, 32:].mT).tanh().transpose(0, 1).flatten(1)
        return x

    backend, values = tc.Backend(), [real(512, 512).float() / 16 for _ in range(4)]
    compiled = torch.compile(model, backend=backend)
    actual, expected = (
        step(lambda x, *weights, f=f: f(x, list(weights)), *values) for f in (compiled, model)
    )
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)
    assert 2 <= len(backend.sources) <= 3


def make_model(name: str) -> tuple[torch.nn.Module, Callable[[Any, str], Any]]:
    """With a function from the model and its device to its output."""
    torch.manual_seed(0)
    ids, images = torch.randint(30, (2, 6)), real(3, 3, 32, 32)
    mask = torch.tensor([[1] * 6, [0, 0, 1, 1, 1, 1]]) if name == "padded_gpt2" else None
    if name in ("vit", "resnet"):
        timm = pytest.importorskip("timm")
        sizes = (
            {"img_size": 32, "embed_dim": 8, "depth": 2, "num_heads": 2}
            if name == "vit"
            else {"channels": (4, 4, 6, 6)}
        )
        model = timm.create_model(
            "vit_base_patch16_224" if name == "vit" else "resnet18", num_classes=3, **sizes
        )
        for weight in model.parameters():
            torch.nn.init.normal_(weight, std=0.3)
        return model.double(), lambda f, device: f(images[..., : 32 if name == "vit" else 12, :].to(device))
    library = pytest.importorskip("transformers")
    common = {
        "vocab_size": 30,
        "use_cache": False,
        "bos_token_id": 0,
        "eos_token_id": 0,
        "initializer_range": 0.3,
    }
    if name == "llama":
        sizes = {
            "hidden_size": 16,
            "intermediate_size": 12,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
        }
        model = library.LlamaForCausalLM(library.LlamaConfig(num_hidden_layers=2, **sizes, **common))
    else:
        model = library.GPT2LMHeadModel(library.GPT2Config(n_layer=2, n_embd=8, n_head=2, **common)).eval()
    return (
        model.double(),
        lambda f, device: f(ids.to(device), attention_mask=mask if mask is None else mask.to(device)).logits,
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("name", ["gpt2", "padded_gpt2", "llama", "vit", "resnet"])
def test_a_model_of_a_library_gives_pytorchs_outputs_and_gradients(name: str, device: str) -> None:
    eager, run = make_model(name)
    ours, backend = (
        copy.deepcopy(eager.to(device)),
        tc.Backend(device="reference" if device == "cpu" else None),
    )
    results = []
    for model, function in ((ours, torch.compile(ours, backend=backend)), (eager, eager)):
        output = run(function, device)
        output.sin().sum().backward()
        results.append([output, [weight.grad for weight in model.parameters()], model.state_dict()])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)  # A Llama computes its norms in float.
    assert backend.fallbacks == []
