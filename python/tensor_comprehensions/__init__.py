"""A compiler from index notation to fast CUDA, for PyTorch, CuPy, JAX and NumPy arrays.

>>> ops = define("def matvec(float(M,N) A, float(N) X) -> (Y) { Y(m) +=! A(m,n) * X(n) }")
>>> y = ops.matvec(a, x)
"""

from typing import TYPE_CHECKING, Any

from . import _core, _cupy, _frameworks, _jax, _numpy, _torch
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
from ._options import MappingOptions, make_naive_options_factory
from ._program import Function, OutputType, Program, compile, define, library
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

if TYPE_CHECKING:
    from ._gram.matrix import gram
else:

    def __getattr__(name: str) -> Any:
        """Imports `gram` on first use, since it alone needs NumPy."""
        if name != "gram":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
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
    "DeviceError",
    "Error",
    "Function",
    "InternalError",
    "MappingOptions",
    "OutOfMemoryError",
    "OutputType",
    "Program",
    "ProgramError",
    "TunerConfig",
    "add_to",
    "assert_almost_equal",
    "autotune",
    "autotune_and_compile",
    "compile",
    "cuda_device_count",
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
    "synchronize",
]
