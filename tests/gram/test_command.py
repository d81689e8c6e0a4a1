import os
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tensor_comprehensions._gram.command import main

VALUES = np.load(Path(__file__).parent / "data/neural_tangents.npz")
TWO = """def dot<T>(T(N,H,W,C) X, T(M,H,W,C) Y, T s) -> (G) { G(n,m) +=! s * X(n,h,w,c) * Y(m,h,w,c) }
         def copy(float(N) X) -> (Y) { Y(n) = X(n) }"""


@pytest.fixture(autouse=True)
def folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", VALUES["x"])
    np.save("y.npy", VALUES["y"])
    np.savez("both.npz", x=VALUES["x"], y=VALUES["y"])
    Path("two.tc").write_text(TWO)
    Path("bad.tc").write_text("def f(float(N) X) -> (Y) {\n  Y(n) = Z(n)\n}")


def test_the_command_writes_a_library_networks_matrix(command: Any) -> None:
    line = "tc-gram library:myrtle5 x.npy --dtype float32 y.npy -o k.npy --device reference"
    result = command(*line.split())
    assert result.stdout == "k.npy: float32(3,2)\n"
    assert "100%" in result.stderr
    assert_allclose(np.load("k.npy"), VALUES["myrtle5"], rtol=1e-4)


def test_a_file_may_hold_several_definitions() -> None:
    assert main(["two.tc", "x.npy", "--def=dot", "--in=s=0.5", "--out=k.npy", "--device=reference"]) == 0
    assert_allclose(np.load("k.npy"), np.einsum("nhwc,mhwc->nm", VALUES["x"], VALUES["x"]) / 2)


@pytest.mark.parametrize("is_piped", [False, True])
def test_reads_bfloat16_in_column_order_as_tcc_does(is_piped: bool) -> None:
    x = np.arange(24, dtype=np.float32).reshape(2, 2, 2, 3)
    np.save("narrow.npy", np.asfortranarray((x.view(np.uint32) >> 16).astype(np.uint16).view("V2")))
    reading, writing = os.pipe()
    with open(reading), open(writing, "wb") as pipe:
        pipe.write(Path("narrow.npy").read_bytes())
        pipe.close()
        path = f"/dev/fd/{reading}" if is_piped else "narrow.npy"
        assert (
            main(
                [
                    "two.tc",
                    path,
                    "--def=dot",
                    "--in=s=1",
                    "--layout=NHWC",
                    "--out=k.npy",
                    "--device=reference",
                ]
            )
            == 0
        )
    assert_allclose(np.load("k.npy"), np.einsum("nhwc,mhwc->nm", x, x))


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_reads_every_finite_float8(dtype: type) -> None:
    x = np.arange(256, dtype=np.uint8).view(dtype)
    x = x[np.isfinite(x)]
    np.save("narrow.npy", x.reshape(-1, 1, 1, 1))
    flags = ["--def=dot", "--in=s=1", "--layout=NHWC", "--out=k.npy", "--device=reference"]
    assert main(["two.tc", "narrow.npy", *flags]) == 0
    assert_allclose(np.load("k.npy"), np.outer(x.astype(float), x.astype(float)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("two.tc x.npy", "tc-gram: two.tc defines (dot, copy): choose one with --def"),
        ("bad.tc x.npy", "bad.tc:2:10: error:"),
        ("x.npy x.npy", "tc-gram: x.npy is not a program"),
        ("library:myrtle5 none.npy", "No such file or directory: 'none.npy'"),
        ("library:myrtle5 two.tc", "two.tc is not a .npy file"),
        ("library:myrtle5 both.npz", "both.npz is an archive such as .npz"),
        ("library:myrtle5 x.npy --out y.npy", "y.npy exists"),
        ("library:myrtle5 x.npy --device cuda:99", "tc-gram: "),
    ],
)
def test_a_fault_gets_a_message_and_status_1(arguments: str, message: str, capsys: Any) -> None:
    assert main(["--out=k.npy", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert not list(Path().glob("k.npy*"))


@pytest.mark.parametrize("arguments", ["two.tc x.npy", "two.tc x.npy -o k.npy --in s"])
def test_a_wrong_command_line_gets_status_2(arguments: str) -> None:
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
