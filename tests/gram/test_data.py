from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensor_comprehensions as tc

# Each axis has a weight of its own, so that two axes mixed up show.
WEIGHTED = tc.define(
    """def weighted<T>(T(N,H,W,C) X, T(M,H,W,C) Y) -> (G) {
        G(n,m) +=! X(n,h,w,c) * Y(m,h,w,c) * (1 + h + 10*w + 100*c)
    }""",
    device="reference",
).weighted
COLOUR = np.random.default_rng(0).integers(0, 256, (7, 5, 6, 3), np.uint8)
GREY = COLOUR[..., :1]


def weighted(images: Any) -> Any:
    h, w, c = np.indices(images.shape[1:])
    return np.einsum("nhwc,mhwc,hwc->nm", images / 255, images / 255, 1 + h + 10 * w + 100 * c)


@pytest.mark.parametrize(
    ("given", "layout", "meant"),
    [
        (COLOUR, None, COLOUR),
        (COLOUR / 255, None, COLOUR),
        ((COLOUR / 255).astype(">f4"), None, COLOUR),
        (np.asfortranarray(COLOUR), None, COLOUR),
        ((COLOUR / 255).tolist(), None, COLOUR),
        (COLOUR.transpose(0, 3, 1, 2), None, COLOUR),
        (COLOUR.transpose(1, 2, 3, 0), "HWCN", COLOUR),
        (COLOUR[:, :3], "nhwc", COLOUR[:, :3]),
        (COLOUR[0], "HWC", COLOUR[:1]),
        (GREY, None, GREY),
        (GREY[..., 0], None, GREY),
        (GREY[..., 0] > 99, None, (GREY > 99) * 255),
        (GREY[0, ..., 0], "HW", GREY[:1]),
    ],
)
def test_images_come_in_any_usual_form(given: Any, layout: str | None, meant: Any) -> None:
    assert_allclose(tc.gram(WEIGHTED, given, layout=layout, tile=3), weighted(meant), rtol=1e-5)


def test_a_path_stands_for_its_array(tmp_path: Path) -> None:
    np.save(tmp_path / "x.npy", COLOUR)
    assert_allclose(tc.gram(WEIGHTED, tmp_path / "x.npy", str(tmp_path / "x.npy")), weighted(COLOUR), 1e-5)
    np.savez(tmp_path / "x.npz", COLOUR)
    with pytest.raises(tc.ArgumentError, match=r"x\.npz is an archive"):
        tc.gram(WEIGHTED, tmp_path / "x.npz")


def test_double_data_stays_double_unless_told_otherwise() -> None:
    assert tc.gram(WEIGHTED, GREY).dtype == np.float32
    assert tc.gram(WEIGHTED, GREY / 255).dtype == np.float64
    assert tc.gram(WEIGHTED, GREY / 255, dtype=np.float32).dtype == np.float32
    assert_allclose(tc.gram(WEIGHTED, GREY, dtype="float64"), weighted(GREY), rtol=1e-13)


def test_only_images_for_a_floating_definition_are_scaled(kernels: Any) -> None:
    counts = COLOUR[:, 0, 0]
    assert_array_equal(tc.gram(kernels.dot, counts), counts.astype(int) @ counts.T)
    source = "def f(byte(N,H,W,C) X, byte(M,H,W,C) Y) -> (G) { G(n,m) +=! X(n,h,w,c) < Y(m,h,w,c) }"
    darker = tc.define(source, device="reference").f
    assert_array_equal(tc.gram(darker, COLOUR, COLOUR), (COLOUR[:, None] < COLOUR).sum((2, 3, 4)))
    with pytest.raises(tc.ArgumentError, match="holds float64, but the definition takes uint8"):
        tc.gram(darker, COLOUR / 255)
    with pytest.raises(tc.ArgumentError, match="takes uint8, so `dtype` cannot be float32"):
        tc.gram(darker, COLOUR, dtype="float32")


def test_a_definition_for_any_rank_gets_the_data_as_it_is() -> None:
    source = "def f(float(N,...) X, float(M,...) Y) -> (G) { G(n,m) +=! X(n,...) * Y(m,...) }"
    flat = COLOUR.reshape(7, -1).astype(int)
    assert_array_equal(tc.gram(tc.define(source, device="reference").f, COLOUR, tile=3), flat @ flat.T)


def spoilt(value: float) -> Any:
    images = COLOUR / 255
    images[5, 1, 4, 2] = value
    return images


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"x": COLOUR[:, :3]}, r"`x` is ambiguous: \(7, 3, 6, 3\) could be NHWC or NCHW"),
        ({"x": np.zeros((2, 8, 8, 8))}, "could be NHWC or NCHW"),
        ({"y": COLOUR[0]}, r"`y` is ambiguous: \(5, 6, 3\) could be NHW or HWC"),
        ({"x": np.zeros((3, 8, 8))}, "could be NHW or CHW"),
        ({"x": np.zeros((7, 64))}, r"shape \(7, 64\), but images are"),
        ({"layout": "NHW"}, "does not fit the layout NHW"),
        ({"layout": "NHWW"}, "once each"),
        ({"x": spoilt(np.nan)}, r"item 5 of `x` has a NaN at \(1, 4, 2\)"),
        ({"x": COLOUR / 255, "y": spoilt(-np.inf)}, "item 5 of `y` has an infinity"),
        ({"x": spoilt(1e39), "dtype": "float32"}, r"1e\+39, too large for float32"),
        ({"x": COLOUR.astype(np.int64)}, "int64, whose white level is unknown"),
        ({"y": COLOUR.astype(np.float32)}, "only bytes are divided by 255"),
        ({"x": COLOUR * 1j}, "real numbers, not complex128"),
        ({"x": [COLOUR[0], GREY[0]]}, "`x` is not a host array"),
        ({"x": COLOUR[:0]}, "`x` has no items"),
    ],
)
def test_unusable_data_gets_its_cause_named(settings: dict[str, Any], message: str) -> None:
    with pytest.raises(tc.ArgumentError, match=message):
        tc.gram(WEIGHTED, **{"x": COLOUR, **settings})


def test_grey_beside_colour_is_refused() -> None:
    with pytest.raises(tc.Error, match="`C`"):
        tc.gram(WEIGHTED, COLOUR, GREY)
