import threading
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensor_comprehensions as tc
from tensor_comprehensions._gram import devices
from tensor_comprehensions._gram.tiling import Tiling, choose_side

HAS_GPU = tc.cuda_device_count() > 0
NETWORKS = [f"myrtle{depth}{suffix}" for depth in (5, 7, 10) for suffix in ("", "_gaussian")]


@pytest.mark.parametrize("network", NETWORKS)
def test_myrtle_agrees_with_neural_tangents(network: str) -> None:
    expected = np.load(Path(__file__).parent / "data/neural_tangents.npz")
    actual = tc.gram(network, expected["x"], expected["y"], device="cuda" if HAS_GPU else "reference")
    assert_allclose(actual, expected[network], rtol=1e-9)


RESIDUAL = """def residual<T>(T(N,H,W,C) X, T(M,H,W,C) Y) -> (G, NTK) {
    K, Kxx, Kyy = embed(X, Y)
    Tangent = full_like(K, 0)
    K, Tangent = conv_layer_ntk(K, Tangent, 3, 2, 1.5, 0.25)
    Kxx = conv_layer(Kxx, 3, 2, 1.5, 0.25)
    Kyy = conv_layer(Kyy, 3, 2, 1.5, 0.25)
    K, Kxx, Kyy, Tangent = residual_block_ntk(K, Kxx, Kyy, Tangent)
    K, Tangent = conv_layer_ntk(K, Tangent, 4, 3, 0.5, 0.125)
    G, NTK = read_out_ntk(K, Tangent)
}"""


@pytest.mark.parametrize("name", [*(f"{network}_ntk" for network in NETWORKS), "residual"])
def test_tangent_kernels_agree_with_neural_tangents(name: str) -> None:
    expected = np.load(Path(__file__).parent / "data/neural_tangents.npz")
    network = tc.define(RESIDUAL).residual if name == "residual" else name
    actual = tc.gram(network, expected["x"], expected["y"], device="cuda" if HAS_GPU else "reference")
    assert_allclose(actual, expected[name], rtol=1e-9, strict=True)


@pytest.mark.parametrize("on_disk", [False, True])
def test_any_tiling_gives_the_whole_matrix(kernels: Any, points: Any, tmp_path: Path, on_disk: bool) -> None:
    for case, (rows, columns, tile) in enumerate(np.random.default_rng(1).integers(1, 12, (20, 3)).tolist()):
        x, y = points(rows, 3), points(columns, 3) if case % 2 else None
        out = tmp_path / f"{case}.npy" if on_disk else None
        actual = tc.gram(kernels.dot, x, y, tile=tile, out=out)
        assert_array_equal(actual, x @ (x if y is None else y).T, strict=True)


def test_one_data_set_takes_half_the_tiles_in_one_shape(kernels: Any, points: Any, computed: Any) -> None:
    tc.gram(kernels.dot, points(18, 3), tile=4)
    assert computed == [(4, 4)] * (15 + 1 + 16)  # The tiles, and the tests of pairs and of symmetry.


def test_the_matrix_is_symmetric_to_the_bit() -> None:
    source = "def f(float(N,D) X, float(M,D) Y) -> (G) { G(n,m) = X(n,0) + 0.3 + Y(m,0) }"
    x = np.random.default_rng(0).random((11, 1), np.float32)
    actual = tc.gram(tc.define(source, device="reference").f, x, tile=4)
    assert_array_equal(actual, actual.T)
    assert_allclose(actual, x + 0.3 + x.T, rtol=1e-6)


def kernel_of(body: str, kind: str = "float") -> tc.Function:
    return tc.define(f"def f({kind}(N,D) X, {kind}(M,D) Y) -> (G) {{ {body} }}", device="reference").f


def histograms(count: int) -> Any:
    return np.random.default_rng(0).dirichlet(np.ones(32), count).astype(np.float32)


DIVERGENCE = "S(n,m) +=! X(n,d) * log(X(n,d) / Y(m,d))"


@pytest.mark.parametrize("tile", [None, 1, 2, 50])
@pytest.mark.parametrize(
    "body",
    [
        DIVERGENCE + "  G(n,m) = exp(-15 * S(n,m))",
        DIVERGENCE + "  G(n,m) = exp(-60 * S(n,m))",
        "G(n,m) +=! X(n,d) * Y(m,d) * (X(n,d) > Y(m,d) ? 1.01 : 1)",
        "G(n,m) +=! float(ceil(8 * X(n,d)) > ceil(8 * Y(m,d)))",
    ],
)
def test_a_lopsided_kernel_is_refused(body: str, tile: int | None) -> None:
    with pytest.raises(tc.ArgumentError, match="not symmetric"):
        tc.gram(kernel_of(body), histograms(300), tile=tile)


@pytest.mark.parametrize("kind", ["float", "uint8"])
@pytest.mark.parametrize("tile", [1, 4])
def test_a_lopsided_kernel_of_counts_is_refused(points: Any, kind: str, tile: int) -> None:
    x = points(20, 16).astype(kind.replace("float", "float32"))
    sharp = "S(n,m) +=! float(X(n,d)) * log(float(X(n,d)) / Y(m,d))  G(n,m) = exp(-0.2 * fabs(S(n,m)))"
    for body in (sharp, "G(n,m) +=! float(X(n,d) > Y(m,d))"):
        with pytest.raises(tc.ArgumentError, match="not symmetric"):
            tc.gram(kernel_of(body, kind), x, tile=tile)


def test_symmetry_is_tested_between_tiles_and_for_each_item() -> None:
    lopsided = kernel_of("G(n,m) = X(n,0) + 2 * Y(m,0)")
    with pytest.raises(tc.ArgumentError, match="not symmetric"):
        tc.gram(lopsided, np.repeat(np.float32([[1], [2]]), 20, axis=0), tile=4)
    for odd in range(24):
        with pytest.raises(tc.ArgumentError, match="not symmetric"):
            tc.gram(lopsided, np.eye(24, 1, -odd), tile=1)


@pytest.mark.parametrize("tile", [1, 3, 24])
@pytest.mark.parametrize("kind", ["float", "double", "int8"])
def test_entries_that_cancel_may_differ_by_rounding(kind: str, tile: int) -> None:
    """Nothing but rounding errors is off the diagonal."""
    signs = np.kron(np.kron([[1, 1], [1, -1]], 1 - 2 * np.eye(4)), 1 - 2 * np.eye(4))[:24]
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(32, 32)))[0]
    weights = np.arange(32) % 5 + 1
    x = np.int8(signs * np.arange(1, 25)[:, None] * weights) if kind == "int8" else signs @ rotation * weights
    real = "double" if kind == "double" else "float"
    body = f"G(n,m) +=! {real}(X(n,d)) / (7 * w * w) * {real}(Y(m,d)) where w = d % 5 + 1"
    function = kernel_of(body, kind)
    both_orders = tc.gram(function, x, x, tile=tile)
    assert not np.allclose(both_orders, both_orders.T, rtol=0.01, atol=0)
    assert_allclose(tc.gram(function, x, tile=tile), x / weights**2 @ x.T / 7, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("tile", [1, 4])
@pytest.mark.parametrize("finish", ["s", "sqrt(max(s, 0))"])
def test_the_distance_of_near_copies_may_differ_by_rounding(finish: str, tile: int) -> None:
    random = np.random.default_rng(0)
    x = np.repeat(random.normal(size=(6, 8)), 4, axis=0) + 1e-4 * random.normal(size=(24, 8))
    function = kernel_of(
        "A(n) +=! X(n,d) * X(n,d)  B(m) +=! Y(m,d) * Y(m,d)  C(n,m) +=! X(n,d) * Y(m,d)"
        f"  G(n,m) = {finish} where s = A(n) - 2 * C(n,m) + B(m)"
    )
    squares = ((x[:, None] - x) ** 2).sum(axis=2)
    assert_allclose(tc.gram(function, x, tile=tile), squares if finish == "s" else squares**0.5, atol=3e-3)


@pytest.mark.parametrize("count", [1500, 1797, 2000, 9973, 60_000, 1_281_167])
def test_chosen_tiles_waste_little_work(count: int) -> None:
    side = choose_side(count, 32 * 32 * 3 * 4, is_gpu=True)
    assert len(Tiling((count, count), (side, side), True)) * side**2 < 1.07 * count * (count + 1) / 2


def test_large_items_get_small_tiles() -> None:
    assert choose_side(10_000, 1 << 24, is_gpu=True) == 4
    assert choose_side(10_000, 1 << 30, is_gpu=True) == 1


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * HAS_GPU])
def test_compiled_kernels_take_numbers_and_arrays_as_arguments(points: Any, device: str) -> None:
    source = """def weighted(float(N,D) X, float(M,D) Y, float(D) W, float shift) -> (G) {
        G(n,m) +=! X(n,d) * W(d) * Y(m,d) + shift
    }"""
    x, weights = points(50, 3), points(3)
    arguments = {"shift": 2, "W": weights}
    actual = tc.gram(tc.define(source).weighted, x, arguments=arguments, device=[device] * 2, tile=8)
    assert_array_equal(actual, x * weights @ x.T + 6)


def test_all_devices_work_at_once(kernels: Any, points: Any, monkeypatch: pytest.MonkeyPatch) -> None:
    compute, meeting, lanes = devices._Lane.compute, threading.Barrier(3, timeout=30), set()

    def meet(lane: Any, x: Any, y: Any) -> Any:
        if threading.current_thread() is not threading.main_thread():
            lanes.add(lane)
            meeting.wait()
        return compute(lane, x, y)

    monkeypatch.setattr(devices._Lane, "compute", meet)
    x = points(8, 3)
    assert_array_equal(tc.gram(kernels.dot, x, tile=2, device=["reference"] * 3), x @ x.T)
    assert len(lanes) == 3


def test_the_default_is_every_gpu(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(tc._core, "cuda_device_count", lambda: 3)
    assert devices.choose_devices(None) == devices.choose_devices("cuda") == ["cuda:0", "cuda:1", "cuda:2"]
    monkeypatch.setattr(tc._core, "cuda_device_count", lambda: 0)
    assert devices.choose_devices(None) == ["cpu"]


def test_an_unusable_driver_is_named_unless_the_host_is_asked_for(
    points: Any, monkeypatch: pytest.MonkeyPatch
) -> None:
    def count() -> int:
        raise tc.DeviceError("the CUDA driver is too old")

    monkeypatch.setattr(tc._core, "cuda_device_count", count)
    x, images = points(3, 3), points(2, 4, 4, 1)
    with pytest.raises(tc.DeviceError, match="too old"):
        tc.gram("myrtle5", images, layout="NHWC")
    assert_array_equal(tc.gram(kernel_of("G(n,m) +=! X(n,d) * Y(m,d)"), x, device="cpu"), x @ x.T)


def test_a_tile_too_large_for_the_device_is_computed_in_pieces(
    kernels: Any, points: Any, monkeypatch: pytest.MonkeyPatch
) -> None:
    make_tensor, most_elements = tc._core.make_tensor, 12

    def make_small_tensor(type_number: int, shape: list[int], ordinal: int) -> Any:
        if np.prod(shape) > most_elements:
            raise tc.OutOfMemoryError("out of memory on cuda:0")
        return make_tensor(type_number, shape, ordinal)

    monkeypatch.setattr(tc._core, "make_tensor", make_small_tensor)
    x = points(13, 3)
    assert_array_equal(tc.gram(kernels.dot, x, tile=11), x @ x.T)
    most_elements = 2
    with pytest.raises(tc.DeviceError, match="out of memory"):
        tc.gram(kernels.dot, x)


def test_the_bar_counts_pairs_and_shows_the_time_left(kernels: Any, points: Any, capsys: Any) -> None:
    tc.gram(kernels.dot, points(20, 3), tile=4)
    assert "210/210 [" in (last := capsys.readouterr().err.split("\r")[-1])
    assert "<00:00" in last
    tc.gram(kernels.dot, points(20, 3), tile=4, progress=False)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (") -> (G) { G(n,m) = X(n,0) - Y(m,1) }", "not symmetric"),
        (") -> (G) { G(n,m) = X(n,0) * Y(m,0) + (n == m) }", "cannot be computed in tiles"),
        (") -> (G) { G(m,n) = X(n,0) * Y(m,0) }", "cannot be computed in tiles"),
        (") -> (G) { S +=! X(n,0)  G(n,m) = X(n,0) * Y(m,0) / S }", "cannot be computed in tiles"),
        (") -> (G) { G(n) = X(n,0) }", r"one value for each pair.*\(4,\)"),
        (") -> (G, H) { G(n,m) = X(n,0) * Y(m,0)  H = X(0,0) }", "one value for each pair.*`H`"),
        (", float s) -> (G) { G(n,m) = s * X(n,0) * Y(m,0) }", r"takes \(s\), not \(\)"),
    ],
)
def test_an_unsuitable_definition_is_refused(points: Any, tmp_path: Path, rest: str, message: str) -> None:
    function = tc.define("def f(float(N,D) X, float(M,D) Y" + rest, device="reference").f
    with pytest.raises(tc.ArgumentError, match=message):
        tc.gram(function, points(10, 2), tile=4, out=tmp_path / "k.npy")
    assert not list(tmp_path.iterdir())


def test_a_nan_in_the_matrix_names_its_pair(kernels: Any, points: Any) -> None:
    y = points(9, 3)
    y[8] = 0
    with pytest.raises(tc.ArgumentError, match=r"`cosine` gives a NaN for the pair \(0, 8\)"):
        tc.gram(kernels.cosine, points(3, 3), y, tile=4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": "myrtle6"}, "no definition `myrtle6`"),
        ({"network": len}, "a name from the library"),
        ({"tile": 0}, "at least 1"),
        ({"device": "gpu"}, "unknown device `gpu`"),
        ({"device": []}, "no device"),
        ({"dtype": "complex64"}, "not a type"),
        ({"dtype": "real"}, "not a type"),
        ({"layout": "NHW"}, "is for images"),
    ],
)
def test_a_wrong_setting_is_named(kernels: Any, points: Any, settings: dict[str, Any], message: str) -> None:
    with pytest.raises(tc.ArgumentError, match=message):
        tc.gram(**{"network": kernels.dot, "x": points(3, 3), **settings})


def test_both_kernels_share_their_streams() -> None:
    x, y = np.random.default_rng(0).standard_normal((2, 2, 8, 8, 3), np.float32)
    fused = tc.library(device="cuda:0" if HAS_GPU else "emulator").myrtle7_ntk
    assert (
        tc.library()
        .myrtle7_ntk.explain(*np.empty((2, 8, 32, 32, 3), np.float32), arch="sm_90")
        .count(": a stream")
        == 3
    )
    assert_allclose(tc.gram(fused, x, y), tc.library(device="reference").myrtle7_ntk(x, y), rtol=1e-4)
