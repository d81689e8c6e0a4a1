"""Data sets as people have them, handed out in blocks of the type and layout that a definition takes."""

import hashlib
import math
import os
import stat
from typing import Any

import numpy as np

from .._core import ArgumentError, read_npy
from .._frameworks import TYPE_NAMES

_AXES = "NHWC"
_MOST_CHANNELS = 4
_SCAN_ELEMENTS = 1 << 22
_BFLOAT16 = np.dtype("V2")


def load_array(value: Any, name: str) -> Any:
    """`value` as a NumPy array. A file is mapped into memory, not read."""
    if isinstance(value, str | os.PathLike):
        return _load_file(os.fspath(value))
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ArgumentError(f"`{name}` is not a host array of numbers: {error}") from error
    if array.dtype.name == "bfloat16":
        return array.view(_BFLOAT16)
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f"`{name}` must hold real numbers, not {array.dtype}")
    return array


def _load_file(path: str) -> Any:
    """The reader of `tcc` checks it, and reads what cannot be mapped, such as a pipe."""
    is_mapped = stat.S_ISREG(os.stat(path).st_mode)
    number, shape, strides, elements = read_npy(path, not is_mapped)
    if TYPE_NAMES[number].startswith("float8"):
        codes = np.ndarray(
            shape, np.uint8, read_npy(path, True)[3] if is_mapped else elements, strides=strides
        )
        return np.asarray(_float8_values(TYPE_NAMES[number])[codes])
    if is_mapped:
        array = np.lib.format.open_memmap(path, mode="r", max_header_size=os.path.getsize(path))
    else:
        dtype = _BFLOAT16 if TYPE_NAMES[number] == "bfloat16" else np.dtype(TYPE_NAMES[number])
        array = np.ndarray(shape, dtype, elements, strides=[stride * dtype.itemsize for stride in strides])
    if array.dtype.kind == "c":
        raise ArgumentError(f"{path} must hold real numbers, not {array.dtype}")
    return array


def _float8_values(type_name: str) -> Any:
    """The value of each byte, as a `half`, which holds them all."""
    codes = np.arange(256, dtype=np.uint16)
    if type_name == "float8_e5m2":
        return (codes << 8).view(np.float16)
    values = ((codes & 0x80) << 8 | (codes & 0x7F) << 7).view(np.float16) * 256
    return np.where(codes & 0x7F == 0x7F, np.float16("nan"), values)


def widened(array: Any) -> Any:
    """`array` in a type that NumPy can compute in. A `bfloat16` is the upper half of a `float`."""
    if array.dtype != _BFLOAT16:
        return array
    return np.asarray(array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def _layouts_for(shape: tuple[int, ...]) -> list[str]:
    """The usual layouts that `shape` could be."""
    if len(shape) == 3:
        return ["NHW"] + ["HWC"] * (shape[2] <= _MOST_CHANNELS) + ["CHW"] * (shape[0] == 3)
    both = ["NHWC", "NCHW"]
    return [layout for layout in both if shape[layout.index("C")] <= _MOST_CHANNELS] or both


def _guess_layout(shape: tuple[int, ...], name: str) -> str:
    if len(shape) not in (3, 4):
        raise ArgumentError(
            f"`{name}` has the shape {shape}, but images are (N, H, W), (N, H, W, C) or (N, C, H, W): "
            "reshape it, or give `layout`"
        )
    layouts = _layouts_for(shape)
    if len(layouts) > 1:
        raise ArgumentError(
            f"the layout of `{name}` is ambiguous: {shape} could be {' or '.join(layouts)}; give `layout`"
        )
    return layouts[0]


def as_images(array: Any, layout: str | None, name: str) -> Any:
    """A view of `array` with the axes N, H, W, C."""
    layout = _guess_layout(array.shape, name) if layout is None else layout.upper()
    if not {"H", "W"} <= set(layout) <= set(_AXES) or len(set(layout)) != len(layout):
        raise ArgumentError(f"the layout `{layout}` must have H and W, and may have N and C, once each")
    if len(layout) != array.ndim:
        raise ArgumentError(f"`{name}` has the shape {array.shape}, which does not fit the layout {layout}")
    missing = "".join(axis for axis in _AXES if axis not in layout)
    return array[(..., *[None] * len(missing))].transpose([(layout + missing).index(axis) for axis in _AXES])


class DataSet:
    """Items along the first axis. Each block is converted when it is asked for."""

    def __init__(self, array: Any, name: str, dtype: Any, holds_images: bool) -> None:
        if array.size == 0 or array.ndim == 0:
            raise ArgumentError(f"`{name}` has no items: its shape is {array.shape}")
        if dtype.kind != "f" and not np.can_cast(array.dtype, dtype):
            raise ArgumentError(f"`{name}` holds {array.dtype}, but the definition takes {dtype}")
        self.is_scaled = holds_images and dtype.kind == "f" and array.dtype.kind in "iu"
        if self.is_scaled and array.dtype != np.uint8:
            raise ArgumentError(
                f"`{name}` holds {array.dtype}, whose white level is unknown: "
                "convert it to uint8, where 255 is white, or to floats"
            )
        self.name = name
        self.dtype = dtype
        self.item_shape: tuple[int, ...] = array.shape[1:]
        self.item_bytes: int = math.prod(self.item_shape) * dtype.itemsize
        self._array = array

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, items: slice | list[int]) -> Any:
        with np.errstate(over="ignore"):  # `scan` reports it.
            block = np.ascontiguousarray(widened(self._array[items]), self.dtype)
        return block / self.dtype.type(255) if self.is_scaled else block

    def scan(self, count: int | None = None) -> dict[str, object]:
        """Checks that the first `count` items, or all, are finite. Returns what tells them from others."""
        count = len(self) if count is None else min(count, len(self))
        digest = hashlib.sha256()
        step = max(_SCAN_ELEMENTS // math.prod(self.item_shape), 1)
        for start in range(0, count, step):
            block = self[start : min(start + step, count)]
            if not np.isfinite(block).all():
                item, *place = np.argwhere(~np.isfinite(block))[0].tolist()
                raise self._not_finite(start + item, tuple(place))
            digest.update(block.data)
        return {"shape": [count, *self.item_shape], "dtype": self.dtype.name, "sha256": digest.hexdigest()}

    def _not_finite(self, item: int, place: tuple[int, ...]) -> ArgumentError:
        value = widened(self._array[item : item + 1])[(0, *place)]
        cause = "a NaN" if np.isnan(value) else "an infinity"
        if np.isfinite(value):
            cause = f"{value}, too large for {self.dtype},"
        return ArgumentError(f"item {item} of `{self.name}` has {cause} at {place}")
