"""A compiler from index notation to fast CUDA, for PyTorch, CuPy, JAX and NumPy arrays.

>>> ops = define("def matvec(float(M,N) A, float(N) X) -> (Y) { Y(m) +=! A(m,n) * X(n) }")
>>> y = ops.matvec(a, x)
"""

from typing import TYPE_CHECKING, Any

from . import _core, _cupy, _frameworks, _jax, _layers, _numpy, _torch
from ._backend import Backend, backend
from ._core import (
    ArgumentError,
    DeviceError,
    Error,
    InternalError,
    OutOfMemoryError,
    ProgramError,
    cuda_device_count,
)
from ._einsum import einsum
from ._frameworks import synchronize
from ._layer_database import database
from ._layers import Layer, autotuner_settings, define, small_sizes_autotuner_settings
from ._options import MappingOptions, make_naive_options_factory
from ._program import Function, OutputType, Program, compile, library
from ._requests import SKIP, add_to, overwrite
from ._testing import assert_almost_equal
from ._training import make_autograd, make_torch_op
from ._tuning import (
    TunerConfig,
    autotune,
    autotune_and_compile,
    make_autotuned_options_factory,
    make_load_from_cache_options_factory,
)
from .mapping_options import Options

if TYPE_CHECKING:
    from ._gram.matrix import gram
else:

    def __getattr__(name: str) -> Any:
        """Imports `gram` on first use, since it alone needs NumPy."""
        if name != "gram":
            return _layers.attribute(name)
        from ._gram.matrix import gram

        return gram


_frameworks.support("torch", _torch.load)
_frameworks.support("numpy", _numpy.load)
_frameworks.support("cupy", _cupy.load)
_frameworks.support("jax", _jax.load)

__version__ = _core.version

__all__ = [
    "SKIP",
    "ArgumentError",
    "Backend",
    "DeviceError",
    "Error",
    "Function",
    "InternalError",
    "Layer",
    "MappingOptions",
    "Options",
    "OutOfMemoryError",
    "OutputType",
    "Program",
    "ProgramError",
    "TunerConfig",
    "add_to",
    "assert_almost_equal",
    "autotune",
    "autotune_and_compile",
    "autotuner_settings",
    "backend",
    "compile",
    "cuda_device_count",
    "database",
    "define",
    "einsum",
    "gram",
    "library",
    "make_autograd",
    "make_autotuned_options_factory",
    "make_load_from_cache_options_factory",
    "make_naive_options_factory",
    "make_torch_op",
    "overwrite",
    "small_sizes_autotuner_settings",
    "synchronize",
]
