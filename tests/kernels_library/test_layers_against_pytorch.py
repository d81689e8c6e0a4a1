"""The layers of neural networks and the searches: values and gradients beside PyTorch's."""

import re
from collections.abc import Callable
from typing import Any

import pytest

import tensor_comprehensions as tc

torch = pytest.importorskip("torch")
functional = torch.nn.functional
generator = torch.Generator().manual_seed(0)


def real(*shape: int) -> Any:
    return torch.randn(shape, dtype=torch.double, generator=generator)


def attention(is_seen: Callable[..., Any]) -> Callable[..., Any]:
    def formula(q: Any, k: Any, v: Any, *rest: Any) -> Any:
        i, j = torch.meshgrid(torch.arange(q.shape[2]), torch.arange(k.shape[2]), indexing="ij")
        return functional.scaled_dot_product_attention(q, k, v, is_seen(i, j, *rest), enable_gqa=True)

    return formula


def rotary(x: Any) -> Any:
    half = x.shape[-1] // 2
    angles = torch.outer(torch.arange(x.shape[-2]), 10000 ** (-torch.arange(half).double() / half))
    turned = torch.complex(x[..., :half], x[..., half:]) * torch.exp(1j * angles)
    return torch.cat([turned.real, turned.imag], -1)


def selective_scan(x: Any, delta: Any, a: Any, into: Any, out_of: Any, skip: Any) -> Any:
    state, rows = 0, []
    for t in range(len(x)):
        state = (delta[t, ..., None] * a).exp() * state + (delta[t] * x[t])[..., None] * into[t, :, None]
        rows.append((state * out_of[t, :, None]).sum(-1) + skip * x[t])
    return torch.stack(rows)


def lstm(x: Any, h: Any, c: Any, wx: Any, wh: Any, bias: Any) -> Any:
    y, h, c = torch.lstm(x, (h[None], c[None]), (wx, wh, bias, 0 * bias), True, 1, 0.0, False, False, False)
    return y, h[0], c[0]


def gru(x: Any, h: Any, *weights: Any) -> Any:
    y, h = torch.gru(x, h[None], weights, True, 1, 0.0, False, False, False)
    return y, h[0]


def kmeans_step(x: Any, centres: Any) -> Any:
    labels = torch.cdist(x, centres).argmin(1)
    means = [x[labels == k].mean(0) if k in labels else centre for k, centre in enumerate(centres)]
    return torch.stack(means), labels


def dropout(x: Any, p: float, seed: int) -> Any:
    source = "def f(int64 seed, int N) -> (U) { U(i) = random(seed, i) where i in 0:N }"
    uniform = torch.as_tensor(tc.define(source, device="reference").f(seed, x.numel()))
    return x * (uniform.view(x.shape) >= p) / (1 - p)


QKV = real(2, 4, 6, 3), real(2, 2, 6, 3), real(2, 2, 6, 5)
FIRST = torch.tensor([[0, 0, 2, 2, 2, 2], [0, 1, 1, 1, 4, 4]], dtype=torch.int32)
TARGETS = torch.tensor([4, 0, 2])
LAYERS: dict[str, tuple[Any, ...]] = {
    "silu": (functional.silu, real(7)),
    "softmax": (lambda x: x.softmax(-1), real(2, 3, 5)),
    "log_sum_exp": (lambda x: x.logsumexp(-1), 900 * real(3, 5)),
    "layer_norm": (lambda x, w, b: functional.layer_norm(x, [5], w, b), real(2, 3, 5), real(5), real(5)),
    "rms_norm": (lambda x, w: functional.rms_norm(x, [5], w, 1e-6), real(3, 5), real(5)),
    "rotary": (rotary, real(2, 5, 6)),
    "swiglu": (lambda x, g, u: functional.silu(x @ g.T) * (x @ u.T), real(2, 3, 4), real(5, 4), real(5, 4)),
    "dropout": (dropout, real(6, 7), 0.5, 3),
    "cross_entropy": (lambda x, t: functional.cross_entropy(x, t, reduction="none"), real(3, 5), TARGETS),
    "linear_cross_entropy": (
        lambda x, w, t: functional.cross_entropy(x @ w.T, t, reduction="none"),
        real(3, 4),
        real(5, 4),
        TARGETS,
    ),
    "attention_scores": (lambda q, k: q @ k.repeat_interleave(2, 1).mT / 3**0.5, *QKV[:2]),
    "attend": (lambda s, v: s.softmax(-1) @ v.repeat_interleave(2, 1), real(2, 4, 3, 6), QKV[2]),
    "attention": (attention(lambda i, j: None), real(2, 4, 5, 3), *QKV[1:]),
    "causal_attention": (attention(lambda i, j: j <= i), *QKV),
    "window_attention": (attention(lambda i, j, window: (j <= i) & (i - j < window)), *QKV, 3),
    "packed_attention": (
        attention(lambda i, j, first, _: (j <= i) & (j >= first[:, None, :, None])),
        *QKV,
        FIRST,
        4,
    ),
    "selective_scan": (
        selective_scan,
        real(5, 2, 3),
        real(5, 2, 3),
        real(3, 4),
        real(5, 2, 4),
        real(5, 2, 4),
        real(3),
    ),
    "lstm": (lstm, real(5, 2, 4), real(2, 3), real(2, 3), real(12, 4), real(12, 3), real(12)),
    "gru": (gru, real(5, 2, 4), real(2, 3), real(9, 4), real(9, 3), real(9), real(9)),
    "nearest_neighbours": (
        lambda x, y, k: tuple(torch.cdist(x, y).square().topk(k, largest=False)),
        real(5, 3),
        real(20, 3),
        4,
    ),
    "kmeans_step": (kmeans_step, real(20, 3), torch.cat([real(3, 3), 99 + real(1, 3)])),
}
# Without a GPU each costs runs of the host's compiler.
COMPILED = ["packed_attention", "lstm", "gru", "nearest_neighbours", "kmeans_step", "dropout"]
CALLS = [
    *((name, "reference") for name in LAYERS),
    *((name, device) for name in COMPILED for device in ("emulator", "cpu")),
    *((name, "cuda:0") for name in LAYERS if tc.cuda_device_count()),
]


@pytest.mark.parametrize(("name", "device"), CALLS)
def test_a_layer_and_its_gradients_are_pytorchs(name: str, device: str) -> None:
    formula, *inputs = LAYERS[name]
    learning = [one.requires_grad_() for one in inputs if torch.is_tensor(one) and one.is_floating_point()]
    moved = [one.to(device) if torch.is_tensor(one) and "cuda" in device else one for one in inputs]
    found = []
    for result in (tc.library(device=device)[name](*moved), formula(*inputs)):
        outputs = [one.cpu() for one in (result if isinstance(result, tuple) else [result])]
        loss = sum(one.sin().sum() for one in outputs if one.requires_grad)
        found.append([*outputs, *torch.autograd.grad(loss, learning)])
    torch.testing.assert_close(*found)


DEVICES = ["reference", "emulator", "cpu"]


@pytest.mark.parametrize("device", DEVICES)
def test_kmeans_tells_centres_apart_far_from_zero(device: str) -> None:
    points = torch.tensor([[10000.0, -30000.0], [10001.0, -30000.0], [10002.0, -30001.0]])
    centres, labels = tc.library(device=device).kmeans_step(points, points)
    assert labels.tolist() == [0, 1, 2]
    assert torch.equal(centres, points)


@pytest.mark.parametrize("stray", [1e7, -1e7, torch.inf, torch.nan])
def test_a_stray_centre_changes_no_label_of_kmeans(stray: float) -> None:
    points = torch.tensor([[1.0], [2.0], [3.0]])
    _, labels = tc.library(device="cpu").kmeans_step(points, torch.cat([points, torch.tensor([[stray]])]))
    assert labels.tolist() == [0, 1, 2]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half, torch.uint8])
def test_kmeans_rounds_no_differences_of_a_narrow_type(dtype: Any) -> None:
    centres = torch.tensor([[3.25], [200], [201], [202]]).to(dtype)
    points = torch.tensor([[0], [200], [201], [202]]).to(dtype)
    assert tc.library(device="reference").kmeans_step(points, centres)[1].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("device", DEVICES)
def test_kmeans_drops_a_point_that_holds_a_nan(device: str) -> None:
    points = torch.tensor([[1.0, 2.0], [torch.nan, 2.0], [3.0, 4.0]], requires_grad=True)
    start = torch.tensor([[0.0, 0.0], [20.0, 20.0], [30.0, 30.0]])
    centres, labels = tc.library(device=device).kmeans_step(points, start)
    assert labels.tolist() == [0, -1, 0]
    assert centres.tolist() == [[2, 3], [20, 20], [30, 30]]
    assert torch.autograd.grad(centres.sum(), points)[0].tolist() == [[0.5, 0.5], [0, 0], [0.5, 0.5]]


def test_kmeans_stores_no_scores_and_keeps_the_tensor_cores(tcc: Callable[..., Any]) -> None:
    call = ("library:kmeans_step", "--in=X=1048576x64", "--in=Centres=1024x64", "--arch=sm_90")
    schedule = tcc("compile", *call, "--emit=schedule").stdout
    assert "a sweep on tensor cores" in schedule
    assert int(re.search(r"(\d+) bytes of temporaries", schedule)[1]) < 2**20


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize(
    "shape", [(), (9,), (0, 3), (2, 1, 3, 5), (2, 1, 3, 1, 1, 1, 1, 2, 3, 1, 1, 1, 1, 1, 2, 2)], ids=str
)
def test_dropout_takes_any_rank(shape: tuple[int, ...], device: str) -> None:
    x = real(*shape)
    torch.testing.assert_close(tc.library(device=device).dropout(x, 0.5, 3), dropout(x, 0.5, 3))


def test_dropout_in_a_loop_has_a_gradient() -> None:
    source = "def f(double(M,N) X) -> (Y) { Y(m,n) = X(m,n)  for t in 0:2 { Y = dropout(Y, 0.5, t) } }"
    x = real(4, 9).requires_grad_()
    (gradient,) = torch.autograd.grad(tc.define(source, device="reference").f(x).sum(), x)
    torch.testing.assert_close(gradient, dropout(dropout(torch.ones_like(x), 0.5, 0), 0.5, 1))


@pytest.mark.parametrize("device", DEVICES)
def test_an_offset_of_the_logits_costs_cross_entropy_no_accuracy(device: str) -> None:
    logits = (100_000 + real(3, 5)).float()
    expected = functional.cross_entropy(logits.double(), TARGETS, reduction="none").float()
    torch.testing.assert_close(tc.library(device=device).cross_entropy(logits, TARGETS), expected)
