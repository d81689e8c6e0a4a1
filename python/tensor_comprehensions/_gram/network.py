"""A definition seen as a function of two blocks of items."""

import hashlib
import numbers
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._core import ArgumentError, describe_syntax
from .._frameworks import TYPE_NAMES
from .._program import Function, Program, library
from .data import DataSet, as_images, load_array, widened
from .tiling import Entries

_IMAGE_RANK = 4


def _numpy_type(name: Any) -> Any:
    try:
        dtype = np.dtype(name)
    except TypeError:
        dtype = None
    if dtype is None or dtype.kind not in "biuf" or dtype.name not in TYPE_NAMES:
        raise ArgumentError(f"`{name}` is not a type that both the language and .npy files have")
    return np.dtype(dtype.name)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _words_digest(source: str) -> str:
    """All that a saved run without `parsed_source` knows of its source. Only an LF ends a comment."""
    return _digest(" ".join(re.findall(r"\w+|\S", re.sub(r"(#|//).*", "", source.lstrip("\ufeff")))))


def _argument_of(value: Any, name: str) -> Any:
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    array = widened(load_array(value, name))
    return np.array(array, _numpy_type(array.dtype), order="C")


def _describe_argument(value: Any) -> object:
    if isinstance(value, np.ndarray):
        digest = hashlib.sha256(value.data).hexdigest()
        return {"shape": list(value.shape), "dtype": value.dtype.name, "sha256": digest}
    return repr(value).removesuffix(".0")


class Network:
    """`arguments` holds the values of the parameters after the first two, in their order."""

    def __init__(self, network: str | Function, arguments: Mapping[str, Any]) -> None:
        if not isinstance(network, str | Function):
            raise ArgumentError(
                "the network must be a name from the library, or one definition such as `define(source).name`"
            )
        self.function = library()[network] if isinstance(network, str) else network
        self.name = self.function.__name__
        names = self.function.parameter_names
        if len(names) < 2 or 0 in (self._rank(0), self._rank(1)):
            raise ArgumentError(f"`{self.name}` must take two data sets first")
        arguments = {**self.function.defaults, **arguments}
        if set(arguments) != set(names[2:]):
            raise ArgumentError(
                f"besides the data, `{self.name}` takes ({', '.join(names[2:])}), "
                f"not ({', '.join(arguments)})"
            )
        self.arguments = {name: _argument_of(arguments[name], name) for name in names[2:]}

    def _rank(self, position: int) -> int | None:
        return self.function._native.declaration(position)[1]

    def on(self, device: str) -> Function:
        """The definition, bound to `device`."""
        source, factory, bound, strict = self.function._program._arguments
        return self.function if device == bound else Program(source, factory, device, strict)[self.name]

    @property
    def device(self) -> str | None:
        """The device that `define` was given."""
        return self.function._program._arguments[2]

    def data_sets(self, x: Any, y: Any, layout: str | None, dtype: Any) -> tuple[DataSet, DataSet]:
        """The first two arguments. Without `y`, one object twice."""
        given = {"x": x} if y is None else {"x": x, "y": y}
        arrays = {name: load_array(value, name) for name, value in given.items()}
        if dtype is None:
            is_double = any(array.dtype.name == "float64" for array in arrays.values())
            dtype = "float64" if is_double else "float32"
        elif self._declared_type(0) not in (None, _numpy_type(dtype).name):
            raise ArgumentError(f"`{self.name}` takes {self._declared_type(0)}, so `dtype` cannot be {dtype}")
        sets = [
            self._data_set(p, array, name, layout, dtype) for p, (name, array) in enumerate(arrays.items())
        ]
        if sets[0].is_scaled != sets[-1].is_scaled:
            raise ArgumentError(
                f"`x` holds {arrays['x'].dtype} and `y` {arrays['y'].dtype}, "
                "and only bytes are divided by 255: convert both in the same way"
            )
        return sets[0], sets[-1]

    def _declared_type(self, position: int) -> str | None:
        number = self.function._native.declaration(position)[0]
        return None if number is None else TYPE_NAMES[number]

    def _data_set(self, position: int, array: Any, name: str, layout: str | None, dtype: Any) -> DataSet:
        rank = self._rank(position)
        if rank == _IMAGE_RANK:
            array = as_images(array, layout, name)
        elif layout is not None:
            raise ArgumentError(f"`layout` is for images, but `{self.name}` does not declare data of rank 4")
        elif rank not in (None, array.ndim):
            raise ArgumentError(f"`{name}` has the shape {array.shape}, but `{self.name}` takes rank {rank}")
        return DataSet(array, name, _numpy_type(self._declared_type(position) or dtype), rank == _IMAGE_RANK)

    def entries(self, x: Any, y: Any) -> Entries:
        """Checks, on these blocks, that each output has one value for each pair."""
        first, *others = self.on("reference").infer(x, y, *self.arguments.values())
        for output in (first, *others):
            if output.shape != (len(x), len(y)):
                raise ArgumentError(
                    f"`{self.name}` must give one value for each pair, but for {len(x)} and {len(y)} items "
                    f"`{output.name}` has the shape {output.shape}"
                )
            if output.dtype != first.dtype:
                raise ArgumentError(
                    f"the outputs of `{self.name}` share one array, but `{first.name}` is {first.dtype} "
                    f"and `{output.name}` is {output.dtype}: declare one type for both"
                )
        return Entries(_numpy_type(first.dtype), 1 + len(others))

    def describe(self) -> dict[str, object]:
        """What tells this network from another. One from the library is known by its name."""
        source, _, _, strict = self.function._program._arguments
        return {
            "network": self.name,
            "source": source and _words_digest(source.replace("\r", "\n")),
            "parsed_source": source and _digest(describe_syntax(source, self.name)),
            "arguments": {name: _describe_argument(value) for name, value in self.arguments.items()},
            "strict": strict,
        }

    @property
    def short_digest(self) -> str | None:
        """The `source` of a run whose writer let comments run on past a CR, and so missed some text."""
        source = self.function._program._source
        return source and _words_digest(source)
