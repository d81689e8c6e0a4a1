"""Derived gradients in PyTorch's autograd, against finite differences and PyTorch's own."""

import math
import pickle
from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import tensor_comprehensions as tc

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*torch.jit.*deprecated", "ignore:There is a performance drop"
)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
LIBRARY = tc.library(device="reference")
RANDOM = torch.Generator().manual_seed(0)


def real(*shape: int, dtype: torch.dtype = torch.double) -> torch.Tensor:
    return torch.randn(shape, generator=RANDOM, dtype=dtype)


def learning(*values: Any, device: str = "cpu") -> list[Any]:
    return [
        value.detach().to(device).requires_grad_(value.is_floating_point())
        if torch.is_tensor(value)
        else value
        for value in values
    ]


def function(parameters: str, body: str, outputs: str = "O", device: str | None = "reference") -> tc.Function:
    return tc.define(f"def f<T>({parameters}) -> ({outputs}) {{ {body} }}", device=device).f


def gradients(f: Callable[..., Any], *values: Any) -> list[Any]:
    """Of the sum of the only output."""
    inputs = learning(*values)
    f(*inputs).sum().backward()
    return [value.grad for value in inputs if getattr(value, "requires_grad", False)]


ATTENTION = (
    "T(N,D) Q, T(N,D) K, T(N,D) V",
    """S(i,j) +=! Q(i,d) * K(j,d)
       Seen(i,j) = j <= i ? S(i,j) / sqrt(D) : -INFINITY where exists S(i,j)
       Top(i) max=! Seen(i,j)
       Sum(i) +=! exp(Seen(i,j) - Top(i))
       O(i,d) +=! T(exp(Seen(i,j) - Top(i)) / Sum(i)) * V(j,d)""",
)
ZEROS = torch.tensor([[1, 1, 1, 1], [1, 0, 1, 1], [0, 1, 0, 1]])
IDS = torch.tensor([2, 0, 2, 2, 1])
PROGRAMS: dict[str, tuple[tuple[str, ...], tuple[Any, ...]]] = {
    "attention": (ATTENTION, (real(5, 2), real(5, 2), real(5, 2))),
    "scaled_mask": (
        (
            "T(N,N) X, T s",
            "Z(i,j) = j <= i ? X(i,j) : -INFINITY where exists X(i,j)  O(i) +=! exp(s * s * Z(i,j))",
        ),
        (real(3, 3), real()),
    ),
    "infinite_padding": (
        ("T(N) X", "Gap(i) = square(pad(X(i+1), INFINITY) - X(i))  O(i) = exp(-Gap(i))"),
        (real(4),),
    ),
    "log_sum_exp": (
        ("T(N,D) X, T(D) V", "L(i) +=! exp(X(i,j))  M(i) = log(L(i))  O(i) +=! exp(X(i,j) - M(i)) * V(j)"),
        (real(3, 4), real(4)),
    ),
    "log_sum_from_its_maximum": (
        (
            "T(N,D) X, T(D) V",
            """M(i) max=! X(i,j)  L(i) +=! exp(X(i,j) - M(i))  Norm(i) = M(i) + log(L(i))
               P(i,j) = X(i,j) - Norm(i)  O(i) +=! exp(P(i,j)) * (V(j) + P(i,j))""",
        ),
        (real(3, 4), real(4)),
    ),
    "log_sum_of_other_terms": (
        ("T(N,N) X", "L(i) +=! exp(X(j,i))  O(i) +=! exp(X(i,j) - log(L(i))) * X(j,j)"),
        (real(3, 3),),
    ),
    "divided_last": (
        (
            "T(N,D) X, T(D,E) V",
            "S(i) +=! exp(X(i,j))  M(i,e) +=! exp(X(i,j)) * V(j,e)  O(i,e) = M(i,e) / S(i)",
        ),
        (real(3, 4), real(4, 2)),
    ),
    **{
        name: (
            (
                "T(N,D) X, T(D,E) V",
                f"""Top(i) max=! X(i,j)  S(i) +=! exp(X(i,j) - Top(i))  M(i,e) +=! exp(X(i,j)) * exp(V(j,e))
                    R(e) +=! square(V(j,e))  P(i,e) +=! X(i,j) * V(j,e)  O(i,e) = {result}""",
            ),
            (real(3, 4), real(4, 2)),
        )
        for name, result in {
            "product_plus_a_sum": "P(i,e) + S(i)",
            "product_less_a_log_sum": "P(i,e) - Top(i) - log(S(i))",
            "distances": "S(i) + R(e) - 2 * P(i,e)",
            "log_of_a_quotient": "log(M(i,e) / S(i))",
            "product_times_a_power": "P(i,e) * exp(-S(i))",
        }.items()
    },
    "log_sum_beside_a_formula_of_indices": (
        (
            "T(N,D) X",
            """M(i) max=! X(i,j)  S(i) +=! exp(X(i,j) - M(i))
               O(i,j) = exp(X(i,j) - M(i) - log(S(i))) * X(i,D-1-j)""",
        ),
        (real(3, 4),),
    ),
    "diagonals_under_a_sum": (
        (
            "T(N,D) X, T(N,D) Y",
            """R(i,j) = sqrt(Y(i,j) * Y(i,j) + 1)
               O(i) +=! (j < i ? X(i,j) * R(i,i) : 0) + min(X(i,j), Y(i,D-1-i))""",
        ),
        (real(3, 4), real(3, 4)),
    ),
    "divisor_with_a_sink": (
        (
            "T(N,D) X, T(D,E) V, T s",
            """S(i) +=! exp(X(i,j))  P(i,j) = exp(X(i,j)) / (S(i) * exp(s) + exp(s * s))
               O(i,e) +=! P(i,j) * V(j,e)  R(i) +=! P(i,j) * P(i,j)
               U(i,e) +=! exp(X(i,j)) / (S(i) + s * s) * V(j,e)""",
            "O, R, U",
        ),
        (real(3, 4), real(4, 2), real()),
    ),
    "divisor_that_stands_twice": (
        (
            "T(N,D) X, T(D,E) V",
            "S(i) +=! exp(X(i,j))  O(i,e) +=! X(i,j) / s * (V(j,e) / s) where s = 1 + S(i)",
        ),
        (real(3, 4), real(4, 2)),
    ),
    "shift_that_stays": (("T(N,D) X", "M(i) max=! X(i,j)  O(i) +=! exp(X(i,j) - M(i))"), (real(3, 4),)),
    "sum_that_is_also_an_output": (
        (
            "T(N,D) X, T(D) V",
            "S(i) +=! exp(X(i,j))  R(i) = 1 / S(i)  O(i) +=! exp(X(i,j)) * R(i) * V(j)",
            "O, S",
        ),
        (real(3, 4), real(4)),
    ),
    "broadcast": (
        ("T(...) X, T(...) Y, T s", "O(...) = s * X(...) * tanh(Y(...))"),
        (real(2, 3), real(2, 1), real(1)),
    ),
    "strided_window": (
        ("T(C,H) X, T(K,C,R) W", "O(k,h) +=! pad(X(c,2*h+3*r-2), 0) * W(k,c,r) where h in 0:5"),
        (real(2, 9), real(3, 2, 3)),
    ),
    "divided": (("T(N) X, T(G) Y", "O(i) = X(i) * Y(i/2) * Y(i%3)"), (real(6), real(3))),
    "triangle": (("T(N) X", "O(i) +=! sin(X(j) * X(i)) where j in 0:i+1"), (real(4),)),
    "reflected": (("T(N) X", "O(i) +=! square(X(abs(i+k))) where i in 0:N-1, k in -1:2"), (real(5),)),
    "picked": (("T(N,C) X, int64(N) I", "O(n) = I(n) > 0 ? exp(X(n,I(n)-1)) : 0"), (real(5, 2), IDS)),
    "padded_gather": (("T(E) X, int64(N) I", "O(n) = square(pad(X(I(n)), 1))"), (real(2), IDS)),
    "scattered_maximum": (("T(N) X, int64(N) I", "O(I(n)) max=! sin(X(n))", "T(3) O"), (real(5), IDS)),
    "scattered_product": (
        ("T(N) X, int64(N) I", "O(I(n)) *=! X(n)", "T(3) O"),
        (real(5) * torch.tensor([0, 1, 1, 0, 1]), IDS),
    ),
    "scattered_assignment": (
        ("T(N) X, T(4) Y, int64(N) I", "O(i) = exp(Y(i))  O(I(n)) = X(I(n)) * O(I(n))", "T(4) O"),
        (real(5), real(4), IDS),
    ),
    "slices": (
        ("T(N) X, T(M) Y", "O(i) = sin(X(i))  P(j) = O(j+1)  O(2*j+1) = O(2*j+1) * Y(j)  O(0) = P(1)"),
        (real(7), real(3)),
    ),
    "continued": (
        ("T(B,N) X, T(B) Y", "O(b) = Y(b)  O(b) *= X(b,i)  O(b) min= X(b,i) + 0.1  O(b) += X(b,i)"),
        (real(3, 4), real(3)),
    ),
    "product": (("T(B,N) X", "O(b) *=! X(b,i)"), (real(3, 4) * ZEROS,)),
    "both_ways": (
        ("T(L,2) X", "O(t,d) = tanh(X(t,d) * (d == 0 ? pad(O(t-1,d), 1) : pad(O(t+1,d), 1)))"),
        (real(4, 2),),
    ),
    "dense_recurrence": (
        ("T(L,D) X, T(D,D) W", "O(t,i) +=! W(i,j) * tanh(X(t,j) + pad(O(t-1,j), 0)) + pad(O(t-2,i), 0) / 4"),
        (real(4, 3), real(3, 3)),
    ),
    "best_path": (
        ("T(L,D) X, T(D,D) A", "O(t,i) max=! pad(O(t-1,j), 0) + A(j,i) * X(t,i)"),
        (real(4, 3), real(3, 3)),
    ),
    "started_recurrence": (
        ("T(L) X, T s", "O(0) = s  O(t+1) = sin(O(t)) * X(t)"),
        (real(4), real()),
    ),
    "grid": (
        ("T(H,W) C", "O(y,x) = C(y,x) + sin(pad(O(y-1,x), 0)) * cos(pad(O(y,x+1), 1))"),
        (real(3, 4),),
    ),
    "gamma": (
        ("T(N) X", "O(i) = lgamma(X(i)) + tgamma(X(i))"),
        (torch.tensor([-1.5, 0.3, 0.5, 2, 4.5]).double(),),
    ),
    "integer_output": (
        ("T(N) X, int k", "Count +=! X(i) > 0  O(i) = X(i+k) * X(i) * Count", "O, Count"),
        (real(5), 2),
    ),
    "empty": (("T(N,M) X, T(N) Y", "O(i) +=! X(i,j) * Y(i)  O(i) += square(Y(i))"), (real(2, 0), real(2))),
    "one_step": (("T(L,D) X", "O(t,d) = sin(X(t,d) + pad(O(t-1,d), 1))"), (real(1, 1),)),
    "formula": (
        ("T(N) X", "O(i) = grad(gelu)(X(i), X(i)) + jvp(grad(mish, X))(X(i), 2, X(i), 1)"),
        (real(3),),
    ),
}


def check_derivatives(f: Callable[..., Any], inputs: list[Any]) -> None:
    assert torch.autograd.gradcheck(f, inputs, check_forward_ad=True, nondet_tol=1e-10)
    assert torch.autograd.gradgradcheck(f, inputs, check_fwd_over_rev=True, nondet_tol=1e-10)


@pytest.mark.parametrize("name", PROGRAMS)
def test_two_orders_in_both_modes_match_finite_differences(name: str) -> None:
    text, values = PROGRAMS[name]
    check_derivatives(function(*text), learning(*values))


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_batch_of_any_input_gives_the_values_and_gradients_of_its_items(name: str) -> None:
    text, values = PROGRAMS[name]
    f = function(*text)
    for position in (p for p, value in enumerate(values) if torch.is_tensor(value)):
        value = values[position]
        batch = torch.stack([value, value * 1.25 if value.is_floating_point() else value.flip(0)])

        def item(x: torch.Tensor, *others: Any, position: int = position) -> torch.Tensor:
            results = f(*others[:position], x, *others[position + 1 :])
            return results[0] if isinstance(results, tuple) else results

        def at_once(xs: torch.Tensor, *others: Any) -> torch.Tensor:
            return torch.vmap(lambda x: item(x, *others))(xs).sin()

        def in_turn(xs: torch.Tensor, *others: Any) -> torch.Tensor:
            return torch.stack([item(x, *others) for x in xs]).sin()

        torch.testing.assert_close(at_once(batch, *values), in_turn(batch, *values))
        torch.testing.assert_close(gradients(at_once, batch, *values), gradients(in_turn, batch, *values))


def test_a_batch_has_a_name_in_programs() -> None:
    ops = tc.define(
        """def f(double(N) X, double s) -> (O, Same) { O +=! s * X(i) * X(i)  Same = 2 * s }
           def g(double(B,N) X) -> (dX) { dX = vmap(grad(f, X, O), X)(X, 3, 1) }""",
        device="reference",
    )
    x = real(2, 3)
    torch.testing.assert_close(ops.g(x), 6 * x)
    torch.testing.assert_close(ops["vmap(f)"](x, 3), (3 * x.square().sum(1), torch.full((2,), 6.0).double()))
    assert [one.shape for one in ops["vmap(f)"](x[:0], 3)] == [(0,), (0,)]
    with pytest.raises(tc.ArgumentError, match=r"`batch of f` is 2 in `X`.* 3 in `s`"):
        ops["vmap(f, X, s)"](x, x[0])
    with pytest.raises(tc.ArgumentError, match="`O` is no input of `f`"):
        ops["vmap(f, O)"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("name", ["attention", "padded_gather", "product", "best_path", "broadcast"])
def test_the_kernels_give_the_interpreters_gradients(name: str, device: str) -> None:
    text, values = PROGRAMS[name]
    inputs = learning(*values, device=device)
    function(*text, device=None)(*inputs).square().sum().backward()
    actual = [value.grad.cpu() for value in inputs if value.requires_grad]
    torch.testing.assert_close(actual, gradients(lambda *x: function(*text)(*x).square(), *values))


@needs_gpu
def test_a_scalar_on_the_host_gets_its_gradient_there() -> None:
    x, gain = torch.ones(3, device="cuda"), torch.tensor(2.0, requires_grad=True)
    function("T(N) X, T s", "O(i) = s * X(i)", device=None)(x, gain).sum().backward()
    torch.testing.assert_close(gain.grad, torch.tensor(3.0))


@pytest.mark.parametrize(
    ("body", "values", "expected"),
    [
        ("O max=! X(i)", [1, 3, 3, 3], [0, 1 / 3, 1 / 3, 1 / 3]),
        ("O = X(0)  O min= X(i+1)", [1, 1, 1, math.nan], [1 / 3, 1 / 3, 1 / 3, 0]),
        ("O(i) = max(X(i), 1)", [0, 1, 2], [0, 0.5, 1]),
        ("O(i) = X(i) > 0 ? sqrt(X(i)) : 0", [-1, 0, 4], [0, 0, 0.25]),
        ("Y(i) = sqrt(X(i))  Z(i) = exp(Y(i) - 2)  O(i) = X(i) > 0 ? Z(i) : 0", [-1, 0, 4], [0, 0, 0.25]),
        ("Y(i) = log(X(i))  O(i) = Y(i+1)", [0, 2], [0, 0.5]),
        ("S +=! X(i) * X(i)  L = sqrt(S)  O(i) = L > 0 ? X(i) / L : 0", [0, 0], [0, 0]),
        ("O(i) = sqrt(X(i))", [0, 4], [math.inf, 0.25]),
        ("O *=! X(i)", [1e-200, 1e-200, 1e300], [1e100, 1e100, 0]),
        ("O(i) = floor(X(i)) + half(X(i)) + int(X(i))", [0.3, 2.5], [1, 1]),
        ("O(i) = X(i) * detach(X(i))", [2, 3], [2, 3]),
        ("Y = detach(X)  O(i) = Y(i) + with_slope(round(X(i)), X(i), 2)", [0.2, 3], [2, 2]),
        ("O(i) = relu(X(i)) + 10 * softplus(X(i)) + sign(X(i))", [0], [5]),
    ],
)
def test_the_rules_at_ties_gaps_and_jumps(body: str, values: list[float], expected: list[float]) -> None:
    (actual,) = gradients(function("T(N) X", body), torch.tensor(values, dtype=torch.double))
    torch.testing.assert_close(actual, torch.tensor(expected, dtype=torch.double))


@pytest.mark.parametrize(
    "steps",
    [
        "S(i) = sqrt(X(i) + pad(S(i-1), 0))",
        "S(i) = sqrt(X(i) + pad(S(i-1), 0) + 0 * pad(S(i-2), 0))",
        "S(i) +=! k == 0 ? sqrt(X(i) + pad(S(i-1-k), 0)) : 0 where k in 0:2",
        "H = T(0)  S(i) = T(0) where i in 0:N  for t in 0:N { H = sqrt(X(t) + H)  S(t) = H }",
    ],
    ids=["chain", "two_reads", "sum", "loop"],
)
@pytest.mark.parametrize("end", ["O = S(1)", "O +=! X(i) < 0 || i != 1 ? 0 : S(i)"])
@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_steps_that_nothing_uses_add_no_nan(steps: str, end: str, device: str) -> None:
    f = function("T(N) X", f"{steps}  {end}", device=device)
    (actual,) = gradients(f, torch.tensor([1.0, 3, -5, 1, math.nan]))
    torch.testing.assert_close(actual, torch.tensor([0.125, 0.25, 0, 0, 0]))


def test_a_used_step_keeps_its_nan() -> None:
    f = function("T(N) X", "S(i) = sqrt(X(i) + pad(S(i-1), 0))  O = S(1)")
    assert gradients(f, torch.tensor([1.0, -5, 1]))[0].isnan().tolist() == [True, True, False]


def test_a_continued_product_that_nothing_uses_adds_no_nan() -> None:
    f = function("T(2) X, T(2,N) Y", "P(b) = X(b)  P(b) *= Y(b,i)  O = P(0)")
    assert gradients(f, torch.ones(2), torch.tensor([[2, 3], [math.inf, 1]]))[0].tolist() == [6, 0]


def test_a_recurrence_with_unused_steps_has_two_orders_where_its_gradient_is_zero() -> None:
    f = function("T(N) X", "S(i) = sin(X(i) + pad(S(i-1), 0))  O = S(2)")
    inputs = learning(real(5))
    check_derivatives(f, inputs)
    assert torch.autograd.gradgradcheck(f, inputs, learning(0 * real()))


UNORDERED_PRODUCTS = {
    "ragged": ("T(N) X, int64(R) I", "O(r) *=! X(p) where p in I(r):I(r+1)", "O", torch.tensor([0, 3])),
    "scattered": ("T(N) X, int64(N) I", "O(I(n)) *=! X(n)", "T(1) O", torch.tensor([0, 0, 0])),
}


@pytest.mark.parametrize("name", UNORDERED_PRODUCTS)
@pytest.mark.parametrize(("dtype", "far"), [(torch.float, 1e30), (torch.double, 1e300)])
@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_a_product_in_any_order_gives_the_other_factors_at_the_ends_of_the_range(
    name: str, dtype: torch.dtype, far: float, device: str
) -> None:
    parameters, body, output, places = UNORDERED_PRODUCTS[name]
    f = function(parameters, body, output, device)
    for values in [
        [1 / far, -(far**-0.7), 2],
        [far, far**0.7, -2],
        [1 / far, 1e-14 if far < 1e100 else 1e-20, far],
        [math.inf, -2, 3],
        [-math.inf, math.inf, 3],
        [math.inf, 0, 3],
        [math.nan, 2, 3],
        [0, far, far],
        [0, 0, 3],
    ]:
        x = torch.tensor(values, dtype=dtype)
        (actual,) = gradients(f, x, places)
        torch.testing.assert_close(
            actual, x.roll(1) * x.roll(2), rtol=1e-6 if far < 1e100 else 1e-12, atol=0, equal_nan=True
        )


@pytest.mark.parametrize("name", UNORDERED_PRODUCTS)
def test_a_product_in_any_order_has_its_third_derivative_at_three_zeros(name: str) -> None:
    parameters, body, output, places = UNORDERED_PRODUCTS[name]
    (x,) = learning(torch.zeros(3))
    y = function(parameters, body, output)(x, places)[0]
    for k in range(3):
        y = torch.autograd.grad(y, x, create_graph=k < 2)[0][k]
    assert y.item() == 1


@pytest.mark.parametrize(
    ("body", "scores"),
    [
        ("S(n,m) +=! X(n,d) * Y(m,d)", lambda x, y: x @ y.T),
        (
            "Q(n,m) +=! square(X(n,d) - Y(m,d))  S(n,m) = -sqrt(Q(n,m))",
            lambda x, y: -(x[:, None] - y).norm(dim=2),
        ),
        (
            "P(n,m) +=! X(n,d) * Y(m,d)  A(n,m) = sin(P(n,m))  S(n,m) = m < 150 ? A(n,m) + P(n,m) : -9",
            lambda x, y: ((x @ y.T).sin() + x @ y.T)[:, :150],
        ),
        ("P(n,m) +=! X(n,d) * Y(m,d)  S = softmax(P)", lambda x, y: (x @ y.T).softmax(1)),
        (
            "P(n,m) +=! X(n,d) * Y(m,d)  Z(n) +=! exp(P(n,m))  S(n,m) = P(n,m) - log(Z(n))",
            lambda x, y: (x @ y.T).log_softmax(1),
        ),
    ],
    ids=["product", "distance", "fork", "softmax", "log_softmax"],
)
@pytest.mark.parametrize("dtype", [torch.float, torch.double])
def test_a_few_winners_of_many_have_pytorchs_derivatives(body: str, scores: Any, dtype: torch.dtype) -> None:
    f = function("T(N,D) X, T(M,D) Y", f"{body}  O, Place = topk(S, 2)")
    values = real(3, 4, dtype=dtype), real(200, 4, dtype=dtype)

    def two_orders(best: Callable[..., Any]) -> Any:
        inputs = learning(*values)
        first = torch.autograd.grad(best(*inputs).sin().sum(), inputs, create_graph=True)
        return first, torch.autograd.grad(sum(one.square().sum() for one in first), inputs)

    expected = two_orders(lambda x, y: scores(x, y).topk(2).values)
    torch.testing.assert_close(two_orders(f), expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(gradients(lambda *x: f(*x).sin(), *values), expected[0], rtol=1e-4, atol=1e-4)


def test_an_angle_has_no_slope_at_the_origin() -> None:
    z = torch.tensor([0, 1 + 2j, 1j], requires_grad=True)
    angle = tc.define("def f(complex64(N) Z) -> (O) { O(i) = angle(Z(i)) }", device="reference").f
    torch.testing.assert_close(*(torch.autograd.grad(f(z).sum(), z) for f in (angle, torch.angle)))
    atan2 = function("T(N) Y, T(N) X", "O(i) = atan2(Y(i), X(i))")
    torch.testing.assert_close(*(gradients(f, z.imag, z.real) for f in (atan2, torch.atan2)))


def test_autograd_reaches_the_limit_of_order() -> None:
    (x,) = learning(real(1))
    y = function("T(N) X", "O(i) = exp(X(i))")(x)
    for _ in range(8):
        (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    torch.testing.assert_close(y, x.exp())
    with pytest.raises(tc.ArgumentError, match="limit of order 8"):
        torch.autograd.grad(y.sum(), x)


def test_detach_holds_in_every_order() -> None:
    x = real(3)
    hessian = torch.func.hessian(function("T(N) X", "O +=! X(i) * X(i) * detach(X(i))"))(x)
    torch.testing.assert_close(hessian, torch.diag(2 * x))


def test_an_output_that_is_not_used_adds_no_nan() -> None:
    f = function("T(N) X", "A(i) = 2 * X(i)  B(i) = sqrt(X(i))", "A, B")
    assert gradients(lambda x: f(x)[0], torch.zeros(2))[0].tolist() == [2, 2]
    assert gradients(lambda x: f(x, outputs=[None, tc.SKIP])[0], torch.zeros(2))[0].tolist() == [2, 2]


def test_huge_scores_keep_their_gradient() -> None:
    """A row that is masked by a huge number has equal weights, which its log-sum-exp alone would lose."""
    f = function(
        "T(N,M) S, T(M) V",
        "Top(i) max=! S(i,j)  Sum(i) +=! exp(S(i,j) - Top(i))  O(i) +=! exp(S(i,j) - Top(i)) / Sum(i) * V(j)",
    )
    values = (torch.full((2, 64), -1e30), real(64, dtype=torch.float))
    torch.testing.assert_close(gradients(f, *values), gradients(lambda s, v: s.softmax(1) @ v, *values))


def saved_by(f: tc.Function, *inputs: Any) -> list[tuple[tuple[int, ...], torch.dtype]]:
    """Apart from the inputs."""
    saved: list[torch.Tensor] = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor), lambda _: None):
        f(*inputs)
    own = [one for one in saved if all(one is not value for value in inputs)]
    return [(tuple(one.shape), one.dtype) for one in own]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half, torch.float])
@pytest.mark.parametrize("length", [24, 200])
@pytest.mark.parametrize(
    "end",
    [
        "O(i,d) +=! T(exp(Seen(i,j) - Top(i)) / Sum(i)) * V(j,d)",
        "O(i,d) +=! T(exp(Seen(i,j) - Top(i)) / (Sum(i) + exp(-Top(i)))) * V(j,d)",
        "Norm(i) = Top(i) + log(Sum(i))  O(i,d) +=! T(exp(Seen(i,j) - Norm(i))) * V(j,d)",
        "Mixed(i,d) +=! T(exp(Seen(i,j) - Top(i))) * V(j,d)  O(i,d) = Mixed(i,d) / Sum(i)",
    ],
    ids=["plain", "sink", "log_sum", "divided_last"],
)
def test_attention_saves_its_output_and_the_statistics_of_its_rows(
    dtype: torch.dtype, length: int, end: str
) -> None:
    parameters, body = ATTENTION
    attention = function(parameters, body[: body.index("O(i,d)")] + end)
    inputs = learning(*real(3, length, 8, dtype=dtype))
    rows = ((length,), torch.float)
    assert saved_by(attention, *inputs) == [((length, 8), dtype), rows, rows]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        attention(*inputs).add_(1).sum().backward()


def test_a_divisor_in_an_arm_that_is_not_taken_has_no_tangent() -> None:
    f = function("T(N,D) X, T(N) B", "O(i) +=! B(i) > 0 ? X(i,j) / sqrt(B(i)) : 0")
    inputs = (torch.ones(2, 2), torch.tensor([4.0, -1]))
    assert torch.func.jvp(f, inputs, (torch.ones(2, 2), torch.ones(2)))[1].tolist() == [0.875, 0]


def test_a_log_sum_that_overflows_is_the_same_with_a_gradient() -> None:
    f = function("T(N,D) X", "L(i) +=! exp(X(i,j))  O(i,j) = exp(X(i,j) - log(L(i)))")
    x = torch.tensor([[100.0, 1]])
    assert f(*learning(x)).tolist() == f(x).tolist() == [[0, 0]]


@pytest.mark.parametrize("scale", [1e-8, 1e6])
@pytest.mark.parametrize(
    "body",
    [
        "M(i,e) +=! X(i,j) * V(j,e)  O(i,e) = float(half(M(i,e) / S(i)))",
        "O(i,e) +=! float(half(X(i,j) / S(i) * V(j,e)))",
        "O(i,e) +=! float(half(X(i,j) / (S(i) + 1) * V(j,e)))",
    ],
)
def test_a_cast_that_loses_a_quotient_keeps_its_gradient(body: str, scale: float) -> None:
    def gradient(body: str) -> torch.Tensor:
        (x,) = learning(torch.ones(2, 2))
        f = function("T(N,D) X, T(D,E) V", "S(i) +=! X(i,j)  " + body)
        result = f(x, scale * torch.tensor([[1.0, 1], [3, 3]]))
        return torch.autograd.grad(result, x, torch.ones(2, 2))[0] / scale

    torch.testing.assert_close(gradient(body), gradient(body.replace("half", "float")))


def test_a_long_product_is_saved_and_a_map_is_not() -> None:
    f = function(
        "T(M,D) X, T(F,D) W", "A(m,f) +=! X(m,d) * W(f,d)  B(m,f) = gelu(A(m,f))  O(m,f) = B(m,f) * B(m,f)"
    )
    assert saved_by(f, *learning(*real(2, 8, 1024, dtype=torch.bfloat16))) == [((8, 8), torch.bfloat16)]


def test_only_a_change_to_what_is_saved_is_an_error() -> None:
    f = function("T(N) X, T(N) Y", "O(i) = X(i) + exp(Y(i))")
    leaves = learning(real(3), real(3))
    x, y = (1 * leaf for leaf in leaves)
    result = f(x, y).sum()
    x += 1
    torch.testing.assert_close(torch.autograd.grad(result, leaves, retain_graph=True)[1], y.exp())
    y += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.backward()


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_works_under_checkpointing(is_reentrant: bool) -> None:
    f, values = function(*ATTENTION), real(3, 20, 2)
    actual = gradients(lambda *inputs: checkpoint(f, *inputs, use_reentrant=is_reentrant), *values)
    torch.testing.assert_close(actual, gradients(f, *values))


@pytest.mark.parametrize("switches", [(True, True), (False, True), (True, False)])
def test_strict_mode_may_be_switched_between_the_passes(switches: tuple[bool, bool]) -> None:
    f = function("T(M,D) X, T(F,D) W", "A(m,f) +=! X(m,d) * W(f,d) / 32  O(m,f) = A(m,f) * A(m,f)")
    values = real(2, 8, 1024, dtype=torch.bfloat16)
    inputs = learning(*values)
    try:
        torch.use_deterministic_algorithms(switches[0])
        result = f(*inputs).sum()
        torch.use_deterministic_algorithms(switches[1])
        result.backward()
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(
        [one.grad.float() for one in inputs], gradients(f, *values.float()), rtol=0.02, atol=0.02
    )


@pytest.mark.parametrize(
    ("term", "is_strict"), [("X(m,d) * W(f,d)", True), ("float(X(m,d)) * W(f,d)", False)]
)
def test_strict_mode_and_a_cast_keep_the_gradient_of_a_16_bit_product_wide(
    term: str, is_strict: bool
) -> None:
    """The two gradients by `A` differ by less than `bfloat16` can tell."""
    source = "def f<T>(T(M,D) X, T(F,D) W, float(F) G) -> (O) { A(m,f) +=! TERM  O +=! A(m,f) * G(f) }"
    values = (
        torch.ones(2, 2).bfloat16(),
        torch.tensor([[1, 1], [-1, -1]]).bfloat16(),
        torch.tensor([1 + 2**-10, 1]),
    )
    rounding = tc.define(source.replace("TERM", "X(m,d) * W(f,d)"), device="reference").f
    wide = tc.define(source.replace("TERM", term), device="reference", strict=is_strict).f
    assert [gradients(f, *values)[0][0, 0].item() for f in (rounding, wide)] == [0, 2**-10]


def test_only_the_needed_gradients_are_compiled() -> None:
    names = []
    ops = tc.define(
        "def f(double(N) X, double(N) Y) -> (O) { O(i) = X(i) * Y(i) }",
        lambda _, name, *inputs: names.append(name) or {},
    )
    x, y = real(3), real(3).requires_grad_()
    ops.f(x, y).sum().backward()
    assert names == ["f", "grad(f, Y, O)"]
    torch.testing.assert_close(y.grad, x)


TRANSFORMS: dict[str, Callable[[Any], Any]] = {
    "grad": lambda f: torch.func.grad(lambda x: f(x).sum()),
    "jacrev": torch.func.jacrev,
    "jacfwd": torch.func.jacfwd,
    "hessian": torch.func.hessian,
    "reverse_of_forward": lambda f: torch.func.jacrev(torch.func.jacfwd(f)),
    "forward_of_forward": lambda f: torch.func.jacfwd(torch.func.jacfwd(f)),
    "third": lambda f: torch.func.jacrev(torch.func.hessian(f)),
    "per_sample": lambda f: (
        lambda x: torch.func.vmap(torch.func.grad(lambda y: f(y).sum()))(torch.stack([x, 2 * x]))
    ),
    "vectorized": lambda f: lambda x: torch.autograd.functional.jacobian(f, x, vectorize=True),
    "backward_of_vmap": lambda f: lambda x: gradients(torch.func.vmap(f), torch.stack([x, 2 * x])),
    "compiled": lambda f: lambda x: gradients(torch.compile(lambda y: 2 * f(y + 1), backend="aot_eager"), x),
}


@pytest.mark.filterwarnings("ignore:The .grad attribute")
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_give_pytorchs_derivatives(name: str) -> None:
    f, x = function("T(N) X", "S +=! exp(X(i))  O(i) = sin(X(i)) / S"), real(2)
    torch.testing.assert_close(TRANSFORMS[name](f)(x), TRANSFORMS[name](lambda y: y.sin() / y.exp().sum())(x))


def test_an_operator_without_a_backward_has_the_derived_one() -> None:
    f, values = function(*ATTENTION), real(3, 4, 2)
    operator = tc.make_torch_op("derived::attention", f)
    compiled = torch.compile(lambda *inputs: operator(*inputs), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(gradients(compiled, *values), gradients(f, *values))


def test_a_derivative_is_a_function_like_any_other() -> None:
    ops = tc.define(
        "def f(double(N) X, int k, double s) -> (O) { O +=! s * pow(X(i), k) }", device="reference"
    )
    gradient = pickle.loads(pickle.dumps(ops["grad(f)"]))
    assert (gradient.parameter_names, gradient.output_names) == (("X", "k", "s", "dO"), ("dX", "ds"))
    x = real(3)
    torch.testing.assert_close(gradient(x, 3, 2, 0.1), (0.6 * x**2, 0.1 * (x**3).sum()), rtol=1e-14, atol=0)
    torch.testing.assert_close(ops["jvp(f, X)"](x.numpy(), 3, 2, x.numpy()).item(), 6 * (x**3).sum().item())


@pytest.mark.parametrize("network", ["myrtle5", "myrtle7_gaussian"])
def test_an_image_network_has_its_gradient_where_cosines_are_one(network: str) -> None:
    """An image meets itself, and so does each of its pixels."""
    (images,) = learning(real(2, 4, 4, 2))
    assert torch.autograd.gradcheck(
        lambda x: LIBRARY[network](x, x), [images], fast_mode=True, atol=1e-7, rtol=1e-6
    )
    assert torch.autograd.gradgradcheck(LIBRARY[network], [images, real(1, 4, 4, 2)], fast_mode=True)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_black_pixels_leave_an_image_networks_gradient_finite(device: str) -> None:
    images = real(2, 8, 8, 3)
    images[0, :5] = images[1] = 0
    (x,) = learning(images.float(), device=device)
    tc.library().myrtle5(x, x.detach()).sum().backward()
    (expected,) = gradients(lambda y: LIBRARY.myrtle5(y, y.detach()), images)
    assert expected.isfinite().all()
    torch.testing.assert_close(
        x.grad.cpu(), expected.float(), rtol=1e-3, atol=1e-3 * expected.abs().max().item()
    )


@pytest.mark.parametrize("residual", [torch.float, torch.double])
@pytest.mark.parametrize("weight", [1, 2])
def test_inputs_that_are_added_accumulate_their_gradients_apart(residual: Any, weight: int) -> None:
    norm = tc.define(
        f"""def norm<T,U>(T(N,D) X, U(N,D) Residual) -> (O) {{
              Sum(n,d) = X(n,d) + {weight} * Residual(n,d)
              Squares(n) +=! Sum(n,d) * Sum(n,d)
              O(n,d) = Sum(n,d) * rsqrt(Squares(n)) }}""",
        device="reference",
    ).norm

    def plain(x: Any, r: Any) -> Any:
        total = x + weight * r
        return total * total.square().sum(1, keepdim=True).rsqrt()

    def accumulated(f: Callable[..., Any], values: Any) -> Any:
        x, r = learning(*values)
        f(x, r).sum().backward()
        x.grad.mul_(3)
        f(x, r).square()[:, 0].sum().backward()
        return x.grad, r.grad

    values = real(3, 5), real(3, 5, dtype=residual)
    torch.testing.assert_close(accumulated(norm, values), accumulated(plain, values))


def test_a_complex_input_does_not_share_the_gradient_of_a_real_one() -> None:
    f = tc.define(
        "def f(complex64(N) Z, float(N,2) X, float(N) W) -> (O) { O(n) = W(n) * 2 }", device="reference"
    ).f
    z, x, w = (real(3, dtype=torch.cfloat), real(3, 2).float(), real(3).float())
    z, x, w = (one.requires_grad_() for one in (z, x, w))
    f(z, x, w).sum().backward()
    torch.testing.assert_close([z.grad, x.grad, w.grad], [0 * z, 0 * x, torch.full_like(w, 2)])
