"""How a backward definition is joined with its forward."""

import itertools
from collections.abc import Callable
from typing import Any

import pytest
import torch

import tensor_comprehensions as tc

LIBRARY = tc.library(device="reference")
PAIRS = [name for name in LIBRARY if f"{name}_backward" in list(LIBRARY)]
FORWARD = "def f(double(N) A, double(N) B) -> (P, Q) { P(i) = A(i) * B(i) * B(i)  Q(i) = exp(A(i)) }"
OPERATOR_NAMES = (f"gradients::operator{number}" for number in itertools.count())

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
Join = Callable[[Any, Any], Any]


@pytest.fixture(params=["make_autograd", "make_torch_op"])
def join(request: pytest.FixtureRequest) -> Join:
    torch.manual_seed(0)
    if request.param == "make_autograd":
        return tc.make_autograd
    return lambda forward, backward: tc.make_torch_op(next(OPERATOR_NAMES), forward, backward)


def variable(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.double, requires_grad=True)


def library_inputs(name: str) -> list[Any]:
    steps, state = (3, 2, 2), (2, 2)
    special = {"slope": 0.1, "sigma": 1.5, "low": -0.5, "high": 0.5, "begin": 1, "end": 2, "step": 1}
    special |= {"semiring": 0, "activation": 1, "kind": 1, "split": 1}
    special |= {"Keep": variable(*state).detach(), "Skip": torch.eye(3, 2, dtype=torch.bool)}
    shapes = {"U": (*steps, 3), "Eps": (2,), **dict.fromkeys(["Bias", "Start", "Start1", "Start2"], state)}
    names = LIBRARY[name].parameter_names
    return [special[one] if one in special else variable(*shapes.get(one, steps)) for one in names]


def test_the_library_has_pairs_of_each_family() -> None:
    assert {"relu", "clip", "slice_last", "linear_recurrence", "rrnn", "sru"} <= set(PAIRS)


@pytest.mark.parametrize("name", PAIRS)
def test_each_pair_of_the_library_gives_the_true_gradient(join: Join, name: str) -> None:
    layer = join(LIBRARY[name], LIBRARY[f"{name}_backward"])
    without_states = (lambda *inputs: layer(*inputs)[::2]) if "Last" in LIBRARY[name].output_names else layer
    assert torch.autograd.gradcheck(without_states, library_inputs(name), fast_mode=True)


@pytest.mark.parametrize("name", PAIRS)
def test_each_backward_of_the_library_gives_the_derived_gradient(name: str) -> None:
    inputs = library_inputs(name)
    learning = [value for value in inputs if getattr(value, "requires_grad", False)]

    def gradients(layer: Callable[..., Any]) -> Any:
        results = layer(*inputs)
        results = results[::2] if "Last" in LIBRARY[name].output_names else results
        loss = sum(one.sin().sum() for one in (results if isinstance(results, tuple) else [results]))
        return torch.autograd.grad(loss, learning)

    written = tc.make_autograd(LIBRARY[name], LIBRARY[f"{name}_backward"])
    torch.testing.assert_close(gradients(written), gradients(LIBRARY[name]), rtol=1e-12, atol=1e-12)


OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "modulo": "%"}
OF_BUILT_INS = [
    name for name in LIBRARY if name.endswith("_backward") and name[:-9] not in [*PAIRS, "semiring_state"]
]


@pytest.mark.parametrize("name", OF_BUILT_INS)
def test_each_backward_of_a_built_in_gives_the_derived_gradient(name: str) -> None:
    stem, names = name.removesuffix("_backward"), LIBRARY[name].parameter_names[1:]
    reads = [f"{one}(...)" for one in names]
    value = f" {OPERATORS[stem]} ".join(reads) if stem in OPERATORS else f"{stem}({', '.join(reads)})"
    parameters = ", ".join(f"double(...) {one}" for one in names)
    derived = tc.define(f"def f({parameters}) -> (O) {{ O(...) = {value} }}", device="reference")["grad(f)"]
    seed, *inputs = (
        torch.rand(shape, dtype=torch.double) + (stem == "acosh") for shape in [(2, 3), (2, 3), (3,)]
    )
    inputs = inputs[: len(names)]
    torch.testing.assert_close(LIBRARY[name](seed, *inputs), derived(*inputs, seed), rtol=1e-10, atol=1e-12)


def test_an_output_whose_gradient_the_backward_lacks_cannot_be_differentiated(join: Join) -> None:
    outputs, states, _ = join(LIBRARY.sru, LIBRARY.sru_backward)(*library_inputs("sru"))
    with pytest.raises(tc.ArgumentError, match="no gradient for `C`"):
        (outputs + states).sum().backward()


def test_an_input_may_be_broadcast_after_its_first_dimension(join: Join) -> None:
    layer = join(LIBRARY.linear_recurrence, LIBRARY.linear_recurrence_backward)
    assert torch.autograd.gradcheck(layer, [variable(3, 3, 2), variable(3, 2), variable(2)])


def test_a_backward_of_the_library_serves_a_forward_with_other_names() -> None:
    own = tc.define("def f(double(N) U, double(N) V) -> (W) { W(i) = U(i) / V(i) }", device="reference").f
    for forward in (own, torch.div):
        layer = tc.make_autograd(forward, LIBRARY.divide_backward)
        assert torch.autograd.gradcheck(layer, [variable(3), variable(3)])


def test_a_python_function_takes_the_inputs_and_then_the_gradients() -> None:
    layer = tc.make_autograd(LIBRARY.square, lambda x, gradient: LIBRARY.square_backward(gradient, x))
    assert torch.autograd.gradcheck(layer, [variable(3)])


def program(parameters: str, outputs: str, meant: str = "A B dP dQ dA dB") -> tc.Program:
    """`meant` has the names that the backward's text uses for these six."""
    a, b, dp, dq, da, db = meant.split()
    header = ", ".join(f"double(N) {name}" for name in parameters.split())
    exponential = "Q(i)" if "Q" in set(parameters.split()) - {dq} else f"exp({a}(i))"
    backward = f"""def g({header}) -> ({", ".join(outputs.split())}) {{
        {da}(i) = {dp}(i) * {b}(i) * {b}(i) + {dq}(i) * {exponential}
        {db}(i) = 2 * {dp}(i) * {a}(i) * {b}(i)
    }}"""
    return tc.define(FORWARD + backward, device="reference")


@pytest.mark.parametrize(
    "names",
    [
        ("A B dP dQ", "dA dB"),
        ("dQ B dP A", "dB dA"),
        ("Q dP dQ A B", "dA dB"),
        ("grad_q p_grad b a", "GB GA", "a b p_grad grad_q GA GB"),
        ("U V A B", "R S", "A B U V R S"),
        ("U V W X", "R S", "U V W X R S"),
        ("U V W X", "dV dU", "U V W X dU dV"),
        ("A V W dQ", "dA S", "A V W dQ dA S"),
        ("A B P Q", "R S", "A B P Q R S"),
    ],
)
def test_names_decide_and_else_positions(join: Join, names: tuple[str, ...]) -> None:
    ops = program(*names)
    layer, inputs = join(ops.f, ops.g), [variable(3), variable(3)]
    assert torch.autograd.gradcheck(layer, inputs)


@pytest.mark.parametrize(
    "names",
    [
        ("B U dP dQ", "dA dB", "U B dP dQ dA dB"),
        ("U V W A", "dA dB", "A W U V dA dB"),
        ("G1 G2 U V", "dA dB", "U V G1 G2 dA dB"),
        ("A B dP Q", "dA dB", "A B dP Q dA dB"),
        ("A B dP dQ", "dB R", "A B dP dQ R dB"),
        ("B A dP dQ", "R S", "A B dP dQ S R"),
    ],
)
def test_what_is_ambiguous_is_refused(join: Join, names: tuple[str, ...]) -> None:
    ops = program(*names)
    with pytest.raises(tc.ArgumentError, match="ambiguous"):
        sum(join(ops.f, ops.g)(variable(3), variable(3))).sum().backward()


LOSS = tc.define("""
def loss<T>(T(N) X, T gain) -> (L) { L +=! gain * X(i) * X(i) }
def loss_backward<T>(T(N) X, T gain, T dL) -> (dX, dgain) {
    dX(i) = 2 * gain * dL * X(i)
    dgain +=! dL * X(i) * X(i)
}""")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
def test_a_scalar_gets_a_gradient_like_itself(device: str, shape: tuple[int, ...]) -> None:
    x = torch.tensor([1.0, 2.0], device=device)
    for place in {"cpu", device}:
        gain = torch.full(shape, 2.0, device=place, requires_grad=True)
        (gradient,) = torch.autograd.grad(3 * tc.make_autograd(LOSS.loss, LOSS.loss_backward)(x, gain), gain)
        torch.testing.assert_close(gradient, torch.full_like(gain, 15))


@pytest.mark.parametrize("device", DEVICES)
def test_the_output_may_be_a_scalar(join: Join, device: str) -> None:
    x = torch.tensor([1.0, 2.0], device=device, requires_grad=True)
    assert torch.autograd.grad(3 * join(LOSS.loss, LOSS.loss_backward)(x, 2), x)[0].tolist() == [12, 24]


def test_torch_compile_differentiates_a_loss_of_a_recurrence() -> None:
    states = tc.make_torch_op("gradients::states", LIBRARY.forget_mult, LIBRARY.forget_mult_backward)
    loss = tc.make_torch_op("gradients::loss", LOSS.loss, LOSS.loss_backward)
    compiled = torch.compile(
        lambda *all: loss(states(*all).flatten(), 2), backend="aot_eager", fullgraph=True
    )
    assert torch.autograd.gradcheck(compiled, library_inputs("forget_mult"), check_undefined_grad=False)
