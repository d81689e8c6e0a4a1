"""The .npy files that tcc reads and writes."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

Command = Callable[..., Any]
X = np.arange(6).reshape(2, 3)
COPY = ("ops.tc", "--def", "copy", "--in", "X=x.npy")


def saved(array: np.ndarray, version: tuple[int, int] | None = None) -> bytes:
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def with_header(text: str, elements: bytes = bytes(24)) -> bytes:
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode() + elements


def with_shape(shape: str) -> bytes:
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


def copied(tcc: Command, content: bytes) -> np.ndarray:
    Path("x.npy").write_bytes(content)
    tcc("run", *COPY, "--out", "O=o.npy", "--device", "reference")
    return np.load("o.npy")


@pytest.mark.parametrize(
    "code", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
)
def test_keeps_each_type_in_either_byte_order(tcc: Command, code: str) -> None:
    for order in "<>":
        result = copied(tcc, saved(X.astype(order + code)))
        np.testing.assert_array_equal(result, X.astype(code), strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_reads_each_version_in_either_memory_order(tcc: Command, version: tuple[int, int]) -> None:
    for order in "CF":
        np.testing.assert_array_equal(copied(tcc, saved(X.copy(order), version)), X)


def test_reads_the_headers_of_other_writers(tcc: Command) -> None:
    header = '{"shape": (2L, 3L), "fortran_order": False, "descr": "=i8"}'
    np.testing.assert_array_equal(copied(tcc, with_header(header, X.tobytes())), X)


def test_keeps_an_empty_array(tcc: Command) -> None:
    assert copied(tcc, saved(X[:0])).shape == (0, 3)


GOOD = saved(X.astype(np.float32))
BAD = {
    "empty": (b"", "is empty"),
    "text": (b"1,2,3\n4,5,6\n", "not a .npy file"),
    "archive": (b"PK\x03\x04" + GOOD, ".npz"),
    "cut in the magic": (GOOD[:3], "cut short"),
    "cut in the header": (GOOD[:40], "cut short"),
    "cut in the elements": (GOOD[:-1], "cut short"),
    "two arrays": (GOOD + GOOD, "too long"),
    "future version": (GOOD[:6] + b"\x09" + GOOD[7:], "version 9"),
    "huge header": (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "damaged header"),
    "huge shape": (with_shape("(1000000, 1000000)"), "cut short"),
    "overflowing count": (with_shape(f"({2**62}, {2**62})"), "large"),
    "overflowing extent": (with_shape(f"({10**30}, 1)"), "damaged header"),
    "negative extent": (with_shape("(-2, -3)"), "damaged header"),
    "rank 40": (with_shape(str((1,) * 40)), "rank 40"),
    "no shape": (with_header("{'descr': '<f4', 'fortran_order': False}"), "shape"),
    "long complex": (saved(X.astype(np.clongdouble)), "c32"),
    "strings": (saved(X.astype(str)), "strings"),
    "objects": (saved(X.astype(object)), "pickled"),
    "records": (saved(np.zeros(2, [("a", "f4")])), "records"),
}


@pytest.mark.parametrize("name", BAD)
def test_refuses_a_bad_file_and_says_why(refusal: Command, name: str) -> None:
    content, reason = BAD[name]
    Path("x.npy").write_bytes(content)
    message = refusal(*COPY)
    assert message.startswith("tcc: error: x.npy ")
    assert reason in message


def test_refuses_a_missing_file_or_a_folder(refusal: Command) -> None:
    assert "x.npy cannot be read: No such file" in refusal(*COPY)
    Path("x.npy").mkdir()
    assert "x.npy is a folder" in refusal(*COPY)
