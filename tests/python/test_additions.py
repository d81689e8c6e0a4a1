"""Loops, orders, ragged ranges, bits, small floats, complex and random numbers, on every device."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensor_comprehensions as tc

torch = pytest.importorskip("torch")
DEVICES = ["reference", "emulator", "cpu", *["cuda:0"] * (tc.cuda_device_count() > 0)]
on_each_device = pytest.mark.parametrize("device", DEVICES)


def real(*shape: int, dtype: Any = torch.float64) -> Any:
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple) else (values,)


def run(source: str, device: str, *inputs: Any) -> tuple[Any, ...]:
    place = device if device.startswith("cuda") else "cpu"
    moved = [torch.as_tensor(one).to(place) if hasattr(one, "shape") else one for one in inputs]
    return tuple(torch.as_tensor(one).cpu() for one in as_tuple(tc.define(source, device=device).f(*moved)))


def check(source: str, device: str, formula: Callable[..., Any], *inputs: Any) -> None:
    """Compares the values, and the gradients of all floating inputs, with PyTorch's."""
    learning = [one for one in inputs if torch.is_tensor(one) and one.dtype in (torch.double, torch.cdouble)]
    for one in learning:
        one.requires_grad_()
    results = []
    for outputs in (run(source, device, *inputs), as_tuple(formula(*inputs))):
        smooth = [one for one in outputs if one.requires_grad]
        weights = [real(*one.shape, dtype=one.dtype) for one in smooth]
        results.append([*outputs, *(torch.autograd.grad(smooth, learning, weights) if smooth else ())])
    torch.testing.assert_close(*results, equal_nan=True)


def heat(u: Any, rate: Any, steps: int) -> Any:
    for _ in range(steps):
        padded = torch.nn.functional.pad(u, (1, 1))
        u = u + rate * torch.tanh(padded[:-2] + padded[2:] - 2 * u)
    return u + 0 * rate


def nested(x: Any) -> Any:
    state, rows = x[0], []
    for row in x:
        for k in range(1, 4):
            state = torch.sin(state * k) + row
        rows.append(state)
    return torch.stack(rows)


@on_each_device
@pytest.mark.parametrize("steps", [0, 1, 6, 23])
def test_a_loop_reads_the_pass_before(device: str, steps: int) -> None:
    source = """def f(double(N) Start, double(N) Rate, int steps) -> (U) {
        U(i) = Start(i)
        for t in 0:steps {
            Next(i) = U(i) + Rate(i) * tanh(pad(U(i-1), 0) + pad(U(i+1), 0) - 2 * U(i))
            U(i) = Next(i)
        }
    }"""
    check(source, device, heat, real(9), real(9) / 4, steps)


@on_each_device
def test_loops_nest(device: str) -> None:
    source = """def f(double(L,N) X) -> (Y) {
        S(i) = X(0,i)
        for t in 0:L {
            for k in 1:4 { S(i) = sin(S(i) * k) + X(t,i) }
            Y(t,i) = S(i)
        }
    }"""
    check(source, device, nested, real(4, 5))


@on_each_device
def test_a_range_may_grow_with_the_loop(device: str) -> None:
    source = """def f(double(N,N) A, double(N) B) -> (X) {
        X(i) = 0 * B(i)
        for t in 0:N {
            Known +=! A(t,j) * X(j) where j in 0:t
            X(t) = (B(t) - Known) / A(t,t)
        }
    }"""

    def solve(a: Any, b: Any) -> Any:
        return torch.linalg.solve_triangular(a, b[:, None], upper=False)[:, 0]

    check(source, device, solve, real(5, 5) + 4 * torch.eye(5), real(5))


@on_each_device
@pytest.mark.parametrize(("length", "count"), [(7, 3), (300, 10), (100, 70)])
def test_topk_and_its_gradient(device: str, length: int, count: int) -> None:
    source = "def f<T>(T(B,N) X, int k) -> (V, P) { V, P = topk(X, k) }"
    x = real(3, length, dtype=torch.float32).requires_grad_()
    ours, theirs = run(source, device, x, count), tuple(torch.topk(x, count))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    torch.testing.assert_close(*(torch.autograd.grad(v.square().sum(), x) for v, _ in (ours, theirs)))


@on_each_device
def test_orders_put_nan_last_and_ties_by_place(device: str) -> None:
    source = "def f<T>(T(N) X) -> (S, P, V, Q) { S, P = sort(X)  V, Q = topk(X, 4) }"
    x = np.float32([np.nan, 0.0, -np.inf, 2, -0.0, np.nan, 2, -1])
    ordered, places, top, top_places = run(source, device, x)
    assert places.tolist() == [2, 7, 1, 4, 3, 6, 0, 5] and top_places.tolist() == [3, 6, 1, 4]
    assert_array_equal(ordered, x[places])
    assert top.numpy().tobytes() == x[top_places].tobytes()


@on_each_device
@pytest.mark.parametrize("dtype", [torch.half, torch.double, torch.int8, torch.int64])
def test_argmax_in_any_type(device: str, dtype: Any) -> None:
    source = "def f<T>(T(B,N) X) -> (High, Low) { High(b) argmax=! X(b,i)  Low(i) argmin=! X(b,i) }"
    x = (3 * real(40, 700)).round().to(dtype)
    torch.testing.assert_close(run(source, device, x), (x.argmax(1), x.argmin(0)))


@on_each_device
@pytest.mark.parametrize("starts", [[0, 2, 2, 9, 12], [1, 1, 3000, 3001, 3500], [5, 2, 7]])
def test_ragged_rows(device: str, starts: list[int]) -> None:
    source = """def f(int(R) Start, int(P) Column, double(P) Value, double(N,C) X) -> (O) {
        O(r,c) +=! Value(p) * X(Column(p),c) where p in Start(r):Start(r+1)
    }"""

    def product(start: Any, column: Any, value: Any, x: Any) -> Any:
        return torch.stack([value[a:b] @ x[column[a:b]] for a, b in pairwise(start)])

    count = max(starts) + 1
    columns = torch.arange(count, dtype=torch.int32) * 5 % 6
    check(source, device, product, torch.tensor(starts, dtype=torch.int32), columns, real(count), real(6, 3))


@on_each_device
def test_scatters_into_temporaries_and_past_the_edge(device: str) -> None:
    source = """def f(double(N) G, int(N) I) -> (O, Top) {
        Sum(k) = double(1) where k in 0:4
        pad(Sum(I(n))) += G(n)
        O(k) = Sum(k) ** 2
        Top(k) = double(-9) where k in 0:4
        pad(Top(I(n))) maximum= G(n)
    }"""

    def scatter(g: Any, i: Any) -> Any:
        kept = (i >= 0) & (i < 4)
        ones, g, i = torch.ones(4, dtype=g.dtype), g[kept], i[kept].long()
        return ones.index_add(0, i, g) ** 2, (-9 * ones).scatter_reduce(0, i, g, "amax")

    check(source, device, scatter, real(7), torch.tensor([0, 3, -1, 4, 3, 1, 99], dtype=torch.int32))


@on_each_device
def test_minimum_and_maximum_keep_nan(device: str) -> None:
    source = """def f(float(B,N) X) -> (Low, High, Pair) {
        Low(b) minimum=! X(b,i)  High(i) maximum=! X(b,i)  Pair(i) = minimum(X(0,i), X(1,i))
    }"""
    x = real(3, 5000, dtype=torch.float32)
    x[1, 4321] = torch.nan
    expected = x.amin(1), x.amax(0), torch.minimum(x[0], x[1])
    torch.testing.assert_close(run(source, device, x), expected, equal_nan=True)


@on_each_device
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_bits(device: str, dtype: Any) -> None:
    source = """def f<T>(T(N) X, T(N) Y, T(N) By) -> (T Mixed, T Left, T Right, Ones) {
        Mixed(i) = X(i) & ~Y(i) | X(i) ^ 0x15
        Left(i) = X(i) << By(i)
        Right(i) = X(i) >> By(i)
        Ones(i) = popcount(X(i))
    }"""
    x, y = np.random.default_rng(0).integers(-(2**63), 2**63, (2, 70)).astype(dtype)
    by = np.arange(70).astype(dtype)
    ones = np.unpackbits(x[:, None].view(np.uint8), axis=1).sum(1)
    for actual, expected in zip(
        run(source, device, x, y, by), (x & ~y | x ^ 0x15, x << by, x >> by, ones), strict=True
    ):
        assert_array_equal(actual, expected)


@on_each_device
@pytest.mark.parametrize(("name", "dtype"), [("e4m3", torch.float8_e4m3fn), ("e5m2", torch.float8_e5m2)])
def test_every_eight_bit_float(device: str, name: str, dtype: Any) -> None:
    source = f"""def f(float8_{name}(N) X, float(M) Y) -> (float Wide, float8_{name} Narrow) {{
        Wide(i) = X(i)  Narrow(j) = Y(j)
    }}"""
    x = torch.arange(256, dtype=torch.uint8).view(dtype)
    finite = x.float()[x.float().isfinite()].sort().values
    y = torch.cat([finite, (finite[1:] + finite[:-1]) / 2, finite * 1.01, 2 * finite[[0, -1]]])
    wide, narrow = run(source, device, x, y)
    assert_array_equal(wide, x.float())
    assert_array_equal(narrow.float(), y.clamp(finite[0], finite[-1]).to(dtype).float())


@on_each_device
@pytest.mark.parametrize("depth", [40, 512])
def test_a_product_of_eight_bit_floats(device: str, depth: int) -> None:
    source = """def f(float8_e4m3(M,K) A, float8_e4m3(N,K) B, float(M) Sa, float(N) Sb) -> (float O) {
        P(m,n) +=! A(m,k) * B(n,k)
        O(m,n) = P(m,n) * Sa(m) * Sb(n)
    }"""
    a, b = (real(rows, depth).to(torch.float8_e4m3fn) for rows in (128, 64))
    scales = real(128).float(), real(64).float()
    expected = a.float() @ b.float().T * torch.outer(*scales)
    torch.testing.assert_close(
        run(source, device, a, b, *scales)[0], expected, rtol=1e-3, atol=1e-3 * expected.abs().max().item()
    )


COMPLEX = """def f(complex128(M,N) A, complex128(N) Z, double(N) X) -> (Product, Mixed, Size) {
    Product(m) +=! A(m,n) * conj(Z(n))
    Mixed(n) = exp(Z(n)) / (Z(n) + 3) + sqrt(Z(n)) * log(Z(n)) + complex(X(n), 1) ** 2
    Size(n) = abs(Z(n)) * X(n) + angle(Z(n)) + imag(Z(n))
}"""


def of_complex(xp: Any, a: Any, z: Any, x: Any) -> Any:
    mixed = xp.exp(z) / (z + 3) + xp.sqrt(z) * xp.log(z) + (x + 1j) ** 2
    return a @ z.conj(), mixed, abs(z) * x + xp.angle(z) + z.imag


@on_each_device
def test_complex_numbers_and_pytorchs_gradients(device: str) -> None:
    a, z = real(5, 3, dtype=torch.cdouble).T, real(5, dtype=torch.cdouble).conj()
    check(COMPLEX, device, lambda *inputs: of_complex(torch, *inputs), a, z, real(5))


def test_complex_gradients_follow_jax_there() -> None:
    jax = pytest.importorskip("jax")
    single = COMPLEX.replace("complex128", "complex64").replace("double", "float")
    inputs = [real(*shape, dtype=torch.cfloat).numpy() for shape in ((3, 5), (5,))] + [
        real(5).float().numpy()
    ]
    found = []
    for function in (tc.define(single).f, lambda *inputs: of_complex(jax.numpy, *inputs)):
        outputs, pull = jax.vjp(function, *map(jax.numpy.asarray, inputs))
        found.append([*outputs, *pull(outputs)])
    for ours, theirs in zip(*found, strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@on_each_device
def test_random_bits_are_those_of_philox(device: str) -> None:
    source = """def f(int64 seed) -> (Bits, U) {
        Bits(i) = random_bits(seed, i) where i in 0:4
        U(i) = random(seed, i) where i in 0:4
    }"""
    bits, uniform = run(source, device, torch.tensor(0))
    expected = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]  # Random123's known answer for all zeros.
    assert bits.tolist() == expected and uniform.tolist() == [(word >> 8) / 2**24 for word in expected]


def test_a_type_of_pytorch_gets_help() -> None:
    with pytest.raises(tc.ProgramError, match=r"help: .*int64"):
        tc.define("def f(long(N) X) -> (O) { O(i) = X(i) }")


def test_scalars_have_defaults() -> None:
    program = tc.define(
        """def scale(float(N) X, float gain = 2, int shift = -1) -> (Y) { Y(i) = gain * X(i) + shift }
        def outer(float(N) X) -> (Y) { Y = scale(X, 3) }""",
        device="reference",
    )
    x = np.float32([1])
    assert [program.scale(x), program.scale(x, shift=5), program.scale(x, 4), program.outer(x)] == [
        1,
        7,
        3,
        2,
    ]
    assert program["grad(scale, X)"](x, 4, 0, x) == 4


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("O(i) = max(X(i,0), -inf)", "INFINITY"),
        ("O(i) = X(i,0) > 0 ? True : 0", r"bool\(1\)"),
        ("O(i) = min(X(i,0), X(i,1), 2)", "nest it"),
        ("O(i) = minimum(X(i,0), X(i,1), 2)", r"`minimum\(a, minimum\(b, c\)\)`.*`minimum=!`"),
        ("O(i) = maximum(X(i,0), X(i,1), 2)", r"`maximum\(a, maximum\(b, c\)\)`.*`maximum=!`"),
        ("O = silu(X, 2)", "takes 1"),
        ("O(i) = X(i,-1)", "- 1"),
        ("O(i) = not X(i,0)", "`!`"),
        ("O(i) = X(i,0) or X(i,1)", r"\|\|"),
        ("O(i) = X(i,1:3)", " in "),
        ("O(i) = where(X(i,0) > 0, 1, 2)", r"\?"),
        ("O(i) +=! X(i,j) where j <= i", r"in 0:|\?"),
        ("O = X @ X", r"\+=!"),
        ("O(i) = X(i,0) / X.shape[1]", r"X\.1"),
        ("O(i) = X(i,0) & 1", "integer"),
        ("O(i) = popcount(X(i,0))", r"integer.*\n.*bitcast\(uint32, "),
        ("O(i) = popcount(half(X(i,0)))", r"bitcast\(uint16, "),
        ("O(i) = bitcast(int64, X(i,0))", "bits|size|width"),
        ("O(i) = complex(X(i,0), 1) < 2", "complex"),
        ("O(i) max=! complex(X(i,j), 1)", "complex"),
        ("O(i) argmax= X(i,j)", "argmax=!"),
        ("O, P = topk(X, 9)", "9"),
        ("O(i) +=! X(i,j) where j in 0:X(i,0)", "integer"),
        ("O(i) = 0 * X(i,0)  for t in 0:2.5 { O(i) += 1 }", "integer"),
        ("O(i) = 0 * X(i,0)  for t in 0:5 { O(i) += X(i,t) }", "range"),
        ("O(i) = X(i,0)  for t in 0:2 { O = slice_last(O, 0, 2, 1) }", "shape"),
        ("pad(O(i)) = X(i,0)", "pad"),
    ],
)
def test_misuse_gets_help(body: str, words: str) -> None:
    with pytest.raises(tc.Error) as caught:
        run(f"def f(float(N,M) X) -> (O) {{ {body} }}", "reference", torch.ones(3, 4))
    said = [line for line in str(caught.value).splitlines() if not line.startswith(" ")]
    assert re.search(words, "\n".join(said)), caught.value


def test_a_search_stores_no_distances() -> None:
    points = np.empty((100_000, 3), np.float32)
    assert (
        "Square"
        not in tc.library().nearest_neighbours.explain(points, points, 10, arch="sm_90").split("notes:")[0]
    )
