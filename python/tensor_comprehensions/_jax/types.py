"""JAX's element types."""

from typing import Any

import jax

from .._core import ArgumentError
from .._frameworks import TYPE_NAMES


def type_number(dtype: Any) -> int:
    if str(dtype) not in TYPE_NAMES:
        raise ArgumentError(f"the language lacks the type {dtype}")
    return TYPE_NAMES.index(str(dtype))


def dtype_of(number: int) -> Any:
    return jax.numpy.dtype(TYPE_NAMES[number])


def too_wide(dtype: Any) -> ArgumentError:
    return ArgumentError(
        f"an output is {dtype}, which JAX would cut to {jax.dtypes.canonicalize_dtype(dtype)}: "
        'cast it in the definition, or call `jax.config.update("jax_enable_x64", True)` first'
    )
