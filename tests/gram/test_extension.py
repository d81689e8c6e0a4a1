"""Several outputs, and matrices that grow."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensor_comprehensions as tc
from tensor_comprehensions._gram.command import main


def powers(x: Any, y: Any) -> Any:
    return np.stack([x @ y.T, (x @ y.T + 1) ** 2])


@pytest.mark.parametrize("tile", [1, 3, 20])
@pytest.mark.parametrize("is_symmetric", [False, True])
def test_two_outputs_are_saved_and_extended(
    kernels: Any, points: Any, tmp_path: Path, tile: int, is_symmetric: bool
) -> None:
    x = points(11, 3)
    y = x if is_symmetric else points(9, 3)
    first, whole = ((x[:7],), (x,)) if is_symmetric else ((x[:7], y[:4]), (x, y))
    old = tmp_path / "old.npy"
    for _ in range(2):
        assert_array_equal(tc.gram(kernels.powers, *first, tile=2, out=old), powers(first[0], first[-1]))
    for out in (None, tmp_path / "new.npy", tmp_path / "new.npy"):
        actual = tc.gram(kernels.powers, *whole, tile=tile, out=out, extends=old)
        assert_array_equal(actual, powers(x, y), strict=True)


def test_only_the_new_pairs_are_computed(kernels: Any, points: Any, tmp_path: Path, computed: Any) -> None:
    x, y = points(44, 3), points(40, 3)
    tc.gram(kernels.dot, x[:40], y, out=tmp_path / "k.npy")
    computed.clear()
    assert_array_equal(tc.gram(kernels.dot, x, y, tile=4, extends=tmp_path / "k.npy"), x @ y.T)
    assert computed == [(4, 4)] * (10 + 2)  # The new tiles, and an old one twice for the tests.


def test_a_matrix_of_anything_else_is_refused(kernels: Any, points: Any, tmp_path: Path) -> None:
    x, old = points(9, 3), tmp_path / "k.npy"
    with pytest.raises(tc.ArgumentError, match="finished matrix"):
        tc.gram(kernels.dot, x, extends=old)
    values = np.array(tc.gram(kernels.dot, x[:5], out=old))
    for network, data, words in [
        (kernels.cosine, x, "`network` differs"),
        (kernels.dot, x[1:], "must begin with its 5 items"),
        (kernels.dot, x[:4], "must begin with its 5 items"),
    ]:
        with pytest.raises(tc.ArgumentError, match=words):
            tc.gram(network, data, extends=old)
    np.save(old, values + 9)
    with pytest.raises(tc.ArgumentError, match="other values"):
        tc.gram(kernels.dot, x, extends=old)


def test_outputs_share_a_type(points: Any) -> None:
    source = "def f(float(N,D) X, float(M,D) Y) -> (A, B) { A(n,m) = X(n,0) * Y(m,0)  B(n,m) = A(n,m) > 0 }"
    with pytest.raises(tc.ArgumentError, match="declare one type"):
        tc.gram(tc.define(source, device="reference").f, points(3, 2))


def test_the_command_extends(points: Any, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    images = points(3, 4, 4, 1)
    for name, data, more in (("a", images[:2], []), ("b", images, ["--extends", "a.npy"])):
        np.save("x.npy", data)
        flags = ["--layout", "NHWC", "--device", "reference", "--out", f"{name}.npy", *more]
        assert main(["library:myrtle5_ntk", "x.npy", *flags]) == 0
    assert_array_equal(np.load("b.npy")[:, :2, :2], np.load("a.npy"), strict=True)
