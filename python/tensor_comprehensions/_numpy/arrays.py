"""Calls on NumPy's arrays."""

import sys
from typing import Any

import numpy

from .. import _core
from .._frameworks import TYPE_NAMES, Framework


def numpy_type(type_number: int) -> Any:
    name = TYPE_NAMES[type_number]
    if name.startswith(("bfloat16", "float8")) and "ml_dtypes" not in sys.modules:
        raise _core.ArgumentError(f"an output is {name}, which NumPy and CuPy lack; import ml_dtypes")
    return name


class NumPy(Framework):
    name = "NumPy"
    array_type = numpy.ndarray

    def export(self, array: Any) -> object:
        if hasattr(array, "mask"):
            raise TypeError("its mask would be lost; pass `filled()` instead")
        return array

    def empty(self, type_number: int, shape: list[int], device: int) -> tuple[Any, int]:
        array = numpy.empty(shape, numpy_type(type_number))
        return array, array.__array_interface__["data"][0]

    def claim(self, buffer: Any, name: str) -> None:
        if not buffer.flags.writeable:
            raise _core.ArgumentError(f"the buffer for `{name}` is read-only")
