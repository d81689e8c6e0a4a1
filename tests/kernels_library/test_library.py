"""Every definition of the library against NumPy, and every backward one against finite differences."""

import math
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

Array = Any
Tcc = Callable[..., subprocess.CompletedProcess[str]]
rng = np.random.default_rng(7)


@dataclass(frozen=True)
class Entry:
    """The arguments of a definition in order, and a function that gives its outputs."""

    inputs: tuple[Any, ...]
    expected: Callable[[], Any]


ENTRIES: dict[str, Entry] = {}


def real(*shape: int, low: float = -1, high: float = 1) -> Array:
    """Doubles that a float holds exactly."""
    return rng.uniform(low, high, shape).astype(np.float32).astype(np.float64)


def as_tuple(outputs: Any) -> tuple[Array, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)


def forward(name: str, formula: Callable[..., Any], *inputs: Any) -> None:
    ENTRIES[name] = Entry(inputs, partial(formula, *inputs))


def backward(
    name: str,
    formula: Callable[..., Any],
    inputs: tuple[Any, ...],
    positions: range,
    rest: tuple[Any, ...] | None = None,
) -> None:
    """It takes a gradient for each output of `formula`, then `rest` or else `inputs`. It gives the gradients
    of the inputs at `positions`."""
    weights = [real(*np.shape(output)) for output in as_tuple(formula(*inputs))]

    def loss(position: int, element: tuple[int, ...], step: float) -> float:
        moved = [*inputs[:position], inputs[position].copy(), *inputs[position + 1 :]]
        moved[position][element] += step
        return float(sum(np.sum(w * y) for w, y in zip(weights, as_tuple(formula(*moved)), strict=True)))

    def gradient(position: int) -> Array:
        shape = inputs[position].shape
        slopes = [(loss(position, at, 1e-6) - loss(position, at, -1e-6)) / 2e-6 for at in np.ndindex(shape)]
        return np.reshape(slopes, shape)

    ENTRIES[name] = Entry((*weights, *(rest or inputs)), lambda: tuple(map(gradient, positions)))


# Image kernels. The oracle works on features, or on K as a matrix with a row for each pixel of each image.


def covariance(x: Array, y: Array) -> Array:
    return np.einsum("nijc,mklc->nmijkl", x, y)


def patches(x: Array, size: int, is_padded: bool = True) -> Array:
    border = (size // 2, (size - 1) // 2) if is_padded else (0, 0)
    windows = sliding_window_view(np.pad(x, [(0, 0), border, border, (0, 0)]), (size, size), (1, 2))
    return windows.reshape(*windows.shape[:3], -1) / size


def centred(x: Array) -> Array:
    return x - x.mean((1, 2), keepdims=True)


def grey(x: Array) -> Array:
    return x.sum(-1, keepdims=True)


def pooled(x: Array, size: int) -> Array:
    return sliding_window_view(x, (size, size), (1, 2))[:, ::size, ::size].mean((-1, -2))


def scaled(x: Array) -> Array:
    variance = (x * x).sum(-1).mean((1, 2))
    return x / np.sqrt(np.where(variance > 0, variance, 1))[:, None, None, None]


def angles(x: Array, y: Array) -> tuple[Array, Array]:
    norm = covariance(*(np.linalg.norm(images, axis=-1, keepdims=True) for images in (x, y)))
    return norm, np.where(norm > 0, np.clip(covariance(x, y) / np.where(norm > 0, norm, 1), -1, 1), -1)


def relu_dual(cosine: Array) -> Array:
    angle = np.arccos(cosine)
    return (np.sin(angle) + (np.pi - angle) * np.cos(angle)) / np.pi


def activated(dual: Callable[[Array], Array], is_projected: bool, x: Array, y: Array) -> Array:
    norm, cosine = angles(x, y)
    return (norm > 0 if is_projected else norm) * dual(cosine)


def through_dual(dual: Callable[[Array], Array], images: Array) -> Array:
    """Features whose products are the activated covariances: a root of their matrix."""
    matrix = activated(dual, False, images, images).transpose(0, 2, 3, 1, 4, 5)
    values, vectors = np.linalg.eigh(matrix.reshape(math.prod(images.shape[:3]), -1))
    features = (
        vectors * np.sqrt(np.maximum(values, 0)) * (np.diag(matrix.reshape(len(values), -1)) > 0)[:, None]
    )
    return features.reshape(*images.shape[:3], -1)


def myrtle(depths: tuple[int, ...], dual: Callable[[Array], Array], x: Array, y: Array) -> Array:
    features = np.concatenate([x, y])
    for stage, depth in enumerate(depths):
        features = pooled(features, 2) if stage else features
        for _ in range(depth):
            features = through_dual(dual, patches(features, 3))
    means = features.mean((1, 2))
    return means[: len(x)] @ means[len(x) :].T


def add_image_kernels() -> None:
    x, y = real(2, 4, 5, 3), real(2, 4, 5, 3)
    x[1] = 0  # A black image.
    k, kxx, kyy = covariance(x, y), covariance(x, x), covariance(y, y)

    def layer(name: str, features: Callable[[Array], Array], *inputs: Any) -> None:
        ENTRIES[name] = Entry(inputs, lambda: covariance(features(x), features(y)))

    def triple(name: str, features: Callable[[Array], Array], *inputs: Any) -> None:
        def expected() -> tuple[Array, ...]:
            a, b = np.split(features(np.concatenate([x, y])), [len(x)])
            return covariance(a, b), covariance(a, a), covariance(b, b)

        ENTRIES[name] = Entry(inputs, expected)

    layer("pixel_products", lambda v: v, x, y)
    layer("pixel_products_all_channels", grey, x, y)
    layer("patch_products_valid", lambda v: patches(v, 3, False), x, y, 3)
    layer("patch_products", lambda v: patches(v, 3), x, y, 3)
    layer("patch_products_all_channels", lambda v: patches(grey(v), 3), x, y, 3)
    layer("patch_products_instance_norm", lambda v: centred(patches(v, 3)), x, y, 3)
    layer("conv_valid", lambda v: patches(v, 2, False), k, 2)
    layer("conv", lambda v: patches(v, 4), k, 4)
    layer("conv_layer", lambda v: 2 * patches(v, 3)[:, 1::2, ::2], k, 3, 2, 4.0, 0.0)
    layer("conv_instance_norm", lambda v: centred(patches(v, 5)), k, 5)
    layer("instance_norm", centred, k)
    layer("group_norm", scaled, k, kxx, kyy)
    layer("pool", lambda v: pooled(v, 2), k, 2)
    ENTRIES["mean_over_pixels"] = Entry((k,), lambda: x.mean((1, 2)) @ y.mean((1, 2)).T)
    ENTRIES["cosines"] = Entry((k, kxx, kyy), partial(angles, x, y))
    forward("relu_dual", relu_dual, real(9))
    forward("relu_dual_slope", lambda c: 0.5 + np.arcsin(c) / np.pi, real(9))
    duals: dict[str, tuple[Any, ...]] = {
        "arccos_relu": (relu_dual,),
        "quadratic": (lambda c: c**2,),
        "quartic": (lambda c: c**4,),
        "exponential": (np.exp,),
        "gaussian": (lambda c: np.exp(c - 1) ** 1.5, 1.5),
    }
    for (name, (dual, *scalars)), suffix in product(duals.items(), ("", "_projected")):
        ENTRIES[name + suffix] = Entry((k, kxx, kyy, *scalars), partial(activated, dual, bool(suffix), x, y))

    def residual(v: Array) -> Array:
        return np.concatenate([v, patches(through_dual(relu_dual, patches(v, 3)), 3)], -1)

    triple("residual_block", residual, k, kxx, kyy)
    triple("embed", lambda v: v, x, y)
    triple("halve", lambda v: pooled(v, 2), k, kxx, kyy)
    for suffix, dual in (("", relu_dual), ("_gaussian", lambda c: np.exp(c - 1))):
        step = partial(lambda dual, v: through_dual(dual, patches(v, 3)), dual)
        triple("conv" + (suffix or "_relu"), step, k, kxx, kyy)
        for count, depths in ((5, (2, 1, 1)), (7, (2, 2, 2)), (10, (3, 3, 3))):
            wide = real(2, 4, 8, 3) * np.reshape([1, 0], (2, 1, 1, 1))
            forward(f"myrtle{count}{suffix}", partial(myrtle, depths, dual), wide, real(1, 4, 8, 3))


# Pointwise operators

erf = np.vectorize(math.erf)


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def selu(x: Array) -> Array:
    return 1.0507009873554805 * (np.maximum(x, 0) + 1.6732632423543772 * (np.exp(np.minimum(x, 0)) - 1))


def erfinv(y: Array) -> Array:
    x = np.zeros_like(y)
    for _ in range(12):
        x -= (erf(x) - y) * np.exp(x * x) * math.sqrt(math.pi) / 2
    return x


DEFINED: dict[str, tuple[Any, ...]] = {
    "relu": (lambda x: np.maximum(x, 0),),
    "leaky_relu": (lambda x, slope: np.maximum(x, slope * x), 0.25),
    "gelu": (lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,),
    "selu": (selu,),
    "softplus": (lambda x: np.logaddexp(0, x),),
    "soft_sign": (lambda x: x / (1 + abs(x)),),
    "log_sigmoid": (lambda x: np.log(sigmoid(x)),),
    "mish": (lambda x: x * np.tanh(np.logaddexp(0, x)),),
    "smooth_l1": (lambda x, s: np.where(abs(x) < s**-2, (s * x) ** 2 / 2, abs(x) - s**-2 / 2), 1.25),
    "clip": (np.clip, -0.5, 1.0),
    "square": (np.square,),
    "reciprocal": (np.reciprocal,),
    "degrees": (np.degrees,),
    "radians": (np.radians,),
    "sign": (np.sign,),
}
BUILT_IN: dict[str, Callable[[Array], Array]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "abs")},
    **{"a" + name: getattr(np, "arc" + name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"rsqrt": lambda x: x**-0.5, "rcbrt": lambda x: 1 / np.cbrt(x), "sigmoid": sigmoid},
    **{"erf": erf, "erfinv": erfinv},
}
BINARY = {
    **{"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide},
    **{"modulo": np.mod, "pow": np.power, "max": np.maximum, "min": np.minimum, "hypot": np.hypot},
}


def add_pointwise_operators() -> None:
    x = real(2, 9, low=-3, high=3)
    for name, (formula, *scalars) in DEFINED.items():
        forward(name, formula, x, *scalars)
        if name != "sign":
            backward(f"{name}_backward", formula, (x, *scalars), range(1))
    for name, formula in BUILT_IN.items():
        low, high = (
            (1.1, 3) if name == "acosh" else (0.1, 3) if "log" in name or "sqrt" in name else (-0.9, 0.9)
        )
        backward(f"{name}_backward", formula, (real(2, 5, low=low, high=high),), range(1))
    for name, formula in BINARY.items():
        operands = (real(3, 1, 4, low=0.2, high=3), real(2, 1, low=0.2, high=3))
        backward(f"{name}_backward", formula, operands, range(2))

    counts = np.zeros((3, 2, 4), np.int16)
    forward("detach", lambda x: x, x)
    forward("cast_like", lambda x, like: x.astype(like.dtype), x, counts)
    forward("full_like", np.full_like, x, 2.5)
    forward("broadcast_like", lambda x, like: np.broadcast_to(x, like.shape), real(2, 1), counts)
    forward("sum_like", lambda x, _: x.sum((0, 2))[:, None], real(3, 2, 4), counts[0, :, :1])
    forward("slice_like", lambda x, _: x[:, :4], x, counts)
    forward("slice_first", lambda x, *span: x[slice(*span)], x.T, 1, 8, 3)
    forward("slice_last", lambda x, *span: x[:, slice(*span)], x, 7, 0, -2)
    backward("slice_first_backward", lambda x: x[1:8:3], (x.T,), range(1), (x.T, 1, 3))
    backward("slice_last_backward", lambda x: x[:, 7:0:-2], (x,), range(1), (x, 7, -2))


# Recurrences, one step at a time


def scan(step: Callable[..., Array], start: Array, *sequences: Array) -> Array:
    states = [start]
    for values in zip(*sequences, strict=True):
        states.append(step(states[-1], *values))
    return np.stack(states[1:])


def linear_recurrence(a: Array, b: Array, start: Array) -> Array:
    return scan(lambda state, a, b: a * state + b, start, a, b)


def forget_mult(f: Array, x: Array, start: Array) -> Array:
    return scan(lambda state, f, x: state + f * (x - state), start, f, x)


SEMIRINGS = [(np.add, np.multiply), (np.maximum, np.add), (np.maximum, np.multiply)]


def semiring_state(f: Array, u: Array, start: Array, semiring: int) -> Array:
    plus, times = SEMIRINGS[semiring]
    return scan(lambda state, f, u: plus(times(state, f), u), start, f, u)


def rrnn(*inputs: Any) -> tuple[Array, Array]:
    *sequences, eps, start1, start2, semiring = inputs
    plus, times = SEMIRINGS[semiring]

    def step(c: Array, u1: Array, u2: Array, f1: Array, f2: Array) -> Array:
        return np.stack([plus(times(c[0], f1), u1), plus(times(c[1], f2), times(plus(c[0], eps), u2))])

    states = scan(step, np.stack([start1, start2]), *sequences)
    return states[:, 0], states[:, 1]


ACTIVATIONS = [lambda x: x, np.tanh, lambda x: np.maximum(x, 0), selu]


def sru_split(*inputs: Any) -> tuple[Array, Array, Array]:
    u, x, bias, start, keep, skip, activation, split = inputs
    h, c, last = np.zeros_like(x), np.zeros_like(x), start.copy()
    for b, d in np.ndindex(start.shape):
        for t in range(len(x))[:: 1 if d < split else -1]:
            if not skip[t, b]:
                forget, reset = sigmoid(u[t, b, d, 1:] + bias[:, d])
                last[b, d] = forget * last[b, d] + (1 - forget) * u[t, b, d, 0]
                h[t, b, d] = (
                    reset * keep[b, d] * ACTIVATIONS[activation](last[b, d]) + (1 - reset) * x[t, b, d]
                )
            c[t, b, d] = last[b, d]
    return h, c, last


def add_recurrences() -> None:
    inputs: tuple[Any, ...] = (real(5, 3), real(5, 2, 3), real(2, 1))
    forward("linear_recurrence", linear_recurrence, *inputs)
    rest = (inputs[0], inputs[2], linear_recurrence(*inputs))
    backward("linear_recurrence_backward", linear_recurrence, inputs, range(3), rest)
    inputs = (real(5, 2, 3, low=0), real(5, 2, 3), real(2, 3))
    forward("forget_mult", forget_mult, *inputs)
    backward("forget_mult_backward", forget_mult, inputs, range(3), (*inputs, forget_mult(*inputs)))
    for semiring, (plus, times) in enumerate(SEMIRINGS):
        inputs = (*real(4, 4, 2, 3), real(3), *real(2, 2, 3), semiring)
        forward(f"rrnn:{semiring}", rrnn, *inputs)
        backward(f"rrnn_backward:{semiring}", rrnn, inputs, range(7), (*inputs, *rrnn(*inputs)))
        inputs = (*real(2, 4, 2, 3), real(2, 3), semiring)
        states = semiring_state(*inputs)
        backward(f"semiring_state_backward:{semiring}", semiring_state, inputs, range(3), (*inputs, states))
        ENTRIES[f"semiring_plus:{semiring}"] = Entry((*inputs[:2], semiring), partial(plus, *inputs[:2]))
        ENTRIES[f"semiring_times:{semiring}"] = Entry((*inputs[:2], semiring), partial(times, *inputs[:2]))


def add_sru(name: str, activation: int, split: int) -> None:
    skip = np.array([[0, 1], [0, 0], [1, 0], [0, 1]], bool)
    inputs = (
        real(4, 2, 4, 3),
        real(4, 2, 4),
        real(2, 4),
        real(2, 4),
        2.0 * (real(2, 4) > -0.5),
        skip,
        activation,
    )
    given = (*inputs, split) if name == "sru_split" else inputs
    ENTRIES[f"{name}:{activation}"] = Entry(given, partial(sru_split, *inputs, split))
    rest = (*given, sru_split(*inputs, split)[1])
    backward(f"{name}_backward:{activation}", lambda *v: sru_split(*v, split)[::2], inputs, range(4), rest)


def add_sru_parts() -> None:
    u, bias, skip = real(4, 2, 3, 3), real(2, 3), real(4, 2) > 0
    gates = sigmoid(np.moveaxis(u, -1, 0)[1:] + bias[:, None, None])
    ENTRIES["sru_gates"] = Entry((u, bias, skip), lambda: (np.where(skip[..., None], 1, gates[0]), gates[1]))
    for kind in range(4):
        forward(f"sru_activation:{kind}", lambda x, kind: ACTIVATIONS[kind](x), u, kind)
        backward(
            f"sru_activation_backward:{kind}", lambda x, kind: ACTIVATIONS[kind](x), (bias, kind), range(1)
        )


# Signals and photographs


def conv2d_full(x: Array, filters: Array) -> Array:
    shape = tuple(np.add(x.shape[2:], filters.shape[2:]) - 1)
    spectra = np.einsum("nchw,fchw->nfhw", np.fft.fft2(x, shape), np.fft.fft2(filters, shape))
    return np.fft.ifft2(spectra).real


def periodize(z: Array, step: int) -> Array:
    spectrum = np.fft.fft2(np.fft.ifft2(z @ [1, 1j])[..., ::step, ::step])
    return np.stack([spectrum.real, spectrum.imag], -1)


def per_window(function: Callable[..., Array], radius: int, *images: Array) -> Array:
    """`function` takes the centre's position, the window's positions, and its pixels in each image."""
    shape = images[0].shape[-2:]
    places = np.array(list(np.ndindex(shape)))
    results = []
    for centre in places:
        window = places[abs(places - centre).max(1) <= radius]
        results.append(
            function(centre, window, *(image[..., window[:, 0], window[:, 1]] for image in images))
        )
    return np.stack(results, -1).reshape(*np.shape(results[0]), *shape)


def bilateral(x: Array, guide: Array, radius: int, sigma_space: float, sigma_colour: float) -> Array:
    def mean(centre: Array, window: Array, values: Array, colours: Array) -> Array:
        space = ((window - centre) ** 2).sum(1) / sigma_space**2
        colour = ((colours.T - guide[:, centre[0], centre[1]]) ** 2).mean(1) / sigma_colour**2
        return np.average(values, -1, np.exp(-(space + colour) / 2))

    return per_window(mean, radius, x, guide)


def local_affine_fit(x: Array, y: Array, radius: int, epsilon: float) -> Array:
    def fit(_centre: Array, window: Array, source: Array, target: Array) -> Array:
        design = np.vstack([source, np.ones(len(window))])
        return np.linalg.solve(design @ design.T + np.diag([epsilon] * 3 + [0]), design @ target.T).T

    return per_window(fit, radius, x, y)


def local_affine_apply(model: Array, x: Array) -> Array:
    return (model[:, :3] * x).sum(1) + model[:, 3]


def add_signals_and_photos() -> None:
    images, filters = real(2, 3, 6, 7), real(2, 3, 2, 4)
    forward("conv2d_full", conv2d_full, images, filters)
    forward("conv2d_valid", lambda *both: conv2d_full(*both)[..., 1:-1, 3:-3], images, filters)
    z = real(2, 3, 4, 6, 2)
    forward("modulus", lambda z: abs(z @ [1, 1j]), z)
    forward("complex_modulus", lambda z: abs(z @ [1, 1j])[..., None] * [1, 0], z)
    forward("periodize", periodize, z, 2)

    x, y = real(3, 5, 6, low=0), real(2, 5, 6, low=0)
    means = [per_window(lambda _, __, pixels: pixels.mean(-1), 1, image) for image in (x, y)]
    ENTRIES["window_mean"] = Entry((x, 1), lambda: means[0])
    scatter = partial(per_window, lambda _, window, a, b: np.cov(a, b)[:3, 3:] * (len(window) - 1), 1, x, y)
    ENTRIES["window_scatter"] = Entry((x, means[0], y, means[1], 1), scatter)
    forward("inverse3x3", lambda a: np.linalg.inv(a.T).T, real(3, 3, 4) + 2 * np.eye(3)[..., None])
    forward("bilateral", bilateral, real(2, 2, 5, 6), x, 2, 1.5, 0.25)
    forward("local_affine_fit", local_affine_fit, x, y, 1, 2.0**-7)
    forward("local_affine_apply", local_affine_apply, real(2, 4, 5, 6), x)
    ENTRIES["smooth_local_affine"] = Entry(
        (x, y, 1, 2.0**-7, 2, 1.5, 0.25),
        lambda: local_affine_apply(bilateral(local_affine_fit(x, y, 1, 2.0**-7), x, 2, 1.5, 0.25), x),
    )


add_image_kernels()
add_pointwise_operators()
add_recurrences()
add_sru("sru", 1, split=4)
add_sru("sru", 2, split=4)
add_sru("sru_bidirectional", 3, split=2)
add_sru("sru_split", 0, split=1)
add_sru_parts()
add_signals_and_photos()


def run(tcc: Tcc, folder: Path, name: str, inputs: tuple[Any, ...], device: str, dtype: Any) -> list[Array]:
    shown = re.sub(r"#.*", "", tcc("library", "show", name).stdout)
    parameters = re.findall(r"[\w)] (\w+)(?: = [^,)]+)?[,)]", shown.split("->")[0])
    call = [f"library:{name}", "--device", device]
    for parameter, value in zip(parameters, inputs, strict=True):
        if isinstance(value, np.ndarray):
            np.save(folder / f"{parameter}.npy", value.astype(dtype) if value.dtype == np.float64 else value)
            value = f"{parameter}.npy"
        call += ["--in", f"{parameter}={value}"]
    outputs = re.findall(r"^(\w+): ", tcc("check", *call).stdout, re.MULTILINE)
    tcc("run", *call, *(f"--out={output}={output}.out.npy" for output in outputs))
    return [np.load(folder / f"{output}.out.npy") for output in outputs]


def check(tcc: Tcc, folder: Path, label: str, device: str, dtype: Any, tolerance: float) -> None:
    entry = ENTRIES[label]
    outputs = run(tcc, folder, label.partition(":")[0], entry.inputs, device, dtype)
    for actual, expected in zip(outputs, as_tuple(entry.expected()), strict=True):
        assert (actual.dtype, actual.shape) == (
            dtype if expected.dtype == float else expected.dtype,
            expected.shape,
        )
        np.testing.assert_allclose(
            actual, expected, rtol=0, atol=tolerance * abs(expected).max(), equal_nan=False
        )


LAYER_TESTS = "test_layers_against_pytorch.py"
# In tests/gram/test_matrix.py against Neural Tangents, and in tests/python/test_additions.py.
TESTED_IN_NETWORKS = [
    *(f"myrtle{depth}{suffix}_ntk" for depth in (5, 7, 10) for suffix in ("", "_gaussian")),
    *(
        f"{name}_ntk"
        for name in (
            "conv_layer",
            "first_conv",
            "conv",
            "relu",
            "gaussian",
            "conv_relu",
            "conv_gaussian",
            "halve",
            "residual_block",
            "read_out",
        )
    ),
    *("philox_round", "random_bits", "random", "dropout_factor", "flat_index", "flat_index_in_blocks"),
]


def test_every_definition_is_tested_and_described(tcc: Tcc) -> None:
    lines = [line.split(maxsplit=1) for line in tcc("library", "list").stdout.splitlines()]
    elsewhere = re.findall(
        r'^    "(\w+)": \(', Path(__file__).with_name(LAYER_TESTS).read_text(), re.MULTILINE
    )
    tested = {*(label.partition(":")[0] for label in ENTRIES), *elsewhere, *TESTED_IN_NETWORKS}
    assert {line[0] for line in lines} == tested
    assert all(len(line) == 2 for line in lines)


@pytest.mark.parametrize("label", ENTRIES)
def test_the_interpreter_gives_the_formula_in_double(tcc: Tcc, tmp_path: Path, label: str) -> None:
    check(tcc, tmp_path, label, "reference", np.float64, 1e-7)


HAS_GPU = (
    bool(shutil.which("nvidia-smi")) and subprocess.run(["nvidia-smi"], capture_output=True).returncode == 0
)
# Without a GPU each costs a run of the host's compiler.
ON_THE_CPU = ["conv_instance_norm", "pow_backward", "sru_bidirectional_backward:3", "smooth_local_affine"]


@pytest.mark.parametrize("label", ENTRIES if HAS_GPU else ON_THE_CPU)
def test_the_kernels_give_the_formula_in_float(tcc: Tcc, tmp_path: Path, label: str) -> None:
    check(tcc, tmp_path, label, "cuda:0" if HAS_GPU else "cpu", np.float32, 2e-5)


@pytest.mark.parametrize("name", ["myrtle5", "myrtle7_gaussian"])
def test_a_black_image_gives_exact_zeros(tcc: Tcc, tmp_path: Path, name: str) -> None:
    (matrix,) = run(tcc, tmp_path, name, ENTRIES[name].inputs, "reference", np.float32)
    assert matrix[0, 0] > 0 == matrix[1, 0]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("relu", [0, 1e30, np.nan]),
        ("softplus", [0, 1e30, np.nan]),
        ("log_sigmoid", [-1e30, 0, np.nan]),
        ("mish", [0, 1e30, np.nan]),
        ("gelu", [0, 1e30, np.nan]),
        ("sign", [-1, 1, np.nan]),
    ],
)
def test_activations_survive_extremes(tcc: Tcc, tmp_path: Path, name: str, expected: list[float]) -> None:
    (actual,) = run(tcc, tmp_path, name, (np.array([-1e30, 1e30, np.nan]),), "reference", np.float32)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int32", "int64", "half", "bfloat16", "double"])
def test_a_chain_of_operators_is_one_kernel_in_every_type(tcc: Tcc, tmp_path: Path, dtype: str) -> None:
    (tmp_path / "chain.tc").write_text("""def f<T>(T(...) X, T(...) Bias) -> (O) {
        Part = slice_last(X, 0, 64, 1)
        Part = relu(Part)
        Wide = broadcast_like(Bias, Part)
        Sum(...) = square(Part(...)) + clip(Wide(...), T(0), T(1))
        Sum = gelu(Sum)
        O = cast_like(Sum, X)
    }""")
    call = ["chain.tc", "--in", f"X={dtype}:512x128", "--in", f"Bias={dtype}:64"]
    assert tcc("check", *call).stdout == f"O: {dtype}(512,64)\n"
    assert '"kernels":1,' in tcc("compile", *call, "--emit", "schedule", "--json").stdout
