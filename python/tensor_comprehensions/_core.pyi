from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

version: str

class Error(RuntimeError):
    """The base of all that the compiler raises."""

class ProgramError(Error):
    """A fault in a program's text."""

class ArgumentError(Error, ValueError):
    """A fault in what the caller passed."""

class UnknownTemporary(ArgumentError):
    """The name of a pass of a training step lists a temporary that is lacking for these sizes."""

class DeviceError(Error):
    """A fault in the environment: no driver, too little memory."""

class OutOfMemoryError(DeviceError):
    """The device has too little free memory."""

class InternalError(Error):
    """A bug in the compiler."""

class Function:
    name: str
    parameter_names: list[str]
    output_names: list[str]
    compilations: int
    scalar_flags: list[bool]
    defaults: dict[str, int | float]
    comment: str
    header: str
    def declaration(self, position: int, /) -> tuple[int | None, int | None]:
        """The number of a parameter's type, and its rank, where the definition fixes them."""
    def ellipsis_position(self, position: int, /) -> int | None:
        """How many sizes of a parameter come before its `...`, if it has one."""

class Program:
    names: list[str]
    def function(self, name: str) -> Function: ...

class TuneSettings:
    budget: float | None
    generations: int | None
    population: int
    crossover_rate: int
    mutation_rate: int
    elites: int
    threads: int
    devices: list[int]
    seed: int
    start: dict[str, int]

class TuneResult:
    options: dict[str, int]
    us: float
    default_us: float

class Arguments:
    """A request in `outputs` is "new" or "skip", or with a buffer "write", "overwrite" or "add". In place of
    a tensor may stand its type's number, its shape, its strides and its device."""

    function: Function
    def __init__(
        self, function: Function, inputs: list[object], outputs: list[tuple[str, object]] | None, stream: int
    ) -> None: ...
    def compile_up_to(
        self, largest: Arguments, expand: Callable[[list[Any]], list[Arguments]] | None
    ) -> None:
        """`expand` gets the inputs of some calls in between, without data. It gives further calls to
        compile."""

class Call(Arguments):
    """Arguments that fit their function."""

    is_loaded: bool
    input_types: list[int]
    output_types: list[tuple[int, list[int]]]
    def shape_formulas(
        self, places: list[tuple[int, int | None, int]], most: int
    ) -> tuple[list[tuple[int, int] | None], list[Any], list[list[Any]]]:
        """For the calls that have symbols up to `most` in `places`. Gives the bounds of each symbol that
        matters, the conditions under which the formulas hold, and the outputs' shapes. A formula is a number,
        `("size", symbol)`, `("linear", operands, coefficients, offset)` or `(operator, operands)`."""
    def explain(self, options: dict[str, int], architecture: str | None) -> str: ...
    def cuda(self, options: dict[str, int], architecture: str | None) -> str: ...
    def load(self, options: dict[str, int] | None) -> None:
        """With options, the kernels are for this very shape. Otherwise the program's settings hold."""
    def run(self, addresses: list[int], scratch: Callable[[int], tuple[object, int]] | None) -> None: ...
    def cached_options(self, path: str, /) -> dict[str, int]: ...
    def tune(self, settings: TuneSettings, path: str, /) -> TuneResult: ...

Saving: TypeAlias = tuple[
    tuple[int, ...], tuple[int, ...], tuple[int, ...], tuple[str, ...], tuple[tuple[int, int], ...]
]
"""Of a training step: the inputs that are numbers; the inputs, the outputs and the temporaries that its
backward pass needs; and the pairs of an input and an earlier one with the same gradient."""

class Savings:
    def __init__(self, function: Function, forward: str, /) -> None:
        """`forward` is a name such as `forward(f, 0, X)`."""
    def choose(self, arguments: Arguments, /) -> Saving:
        """Quick if an earlier choice holds for these sizes."""

_Lenses: TypeAlias = Sequence[tuple[int, ...] | None]

class Shortcut:
    """Common calls on PyTorch's tensors, without Python. Each method gives None for all that is unusual, and
    has then done nothing. A sequence is a tuple or a list. For lenses, see `_torch/lenses.py`."""

    def __init__(self, framework: Any, /) -> None:
        """Reads the attributes of a `Tensors` (`_torch/tensors.py`)."""
    def call(self, function: Function, inputs: Sequence[Any], /) -> Any:
        """As a user's call, if PyTorch need not see it and its kernels are loaded."""
    def learning(self, inputs: Sequence[Any], /) -> tuple[int, ...] | None:
        """The inputs that autograd tracks, if nothing else in PyTorch bears on the call but autocast."""
    def saving(self, savings: Savings, inputs: Sequence[Any], entries: _Lenses, /) -> Saving | None: ...
    def run(
        self, function: Function, inputs: Sequence[Any], entries: _Lenses, exits: _Lenses, /
    ) -> tuple[Any, ...] | None:
        """Unseen by PyTorch, whatever its switches say."""

class Tensor:
    """`write` and `read` copy from and to a row-major host array, after the work queued on `stream`."""

    address: int
    ordinal: int
    def write(self, array: Any, stream: int, /) -> None: ...
    def read(self, to: Any, stream: int) -> None: ...
    def to_dlpack(self) -> object: ...
    def to_jax(self) -> Any: ...

def make_program(
    source: str | None, device: str | None, strict: bool, options: dict[str, int] = ..., cache: str = ""
) -> Program:
    """The library, if there is no source."""

def describe_syntax(source: str, name: str, /) -> str:
    """A text that stands for what the parser reads in `source`. Comments and spacing do not change it."""

def make_tensor(type_number: int, shape: list[int], ordinal: int, /) -> Tensor: ...
def read_npy(path: str, wants_elements: bool, /) -> tuple[int, list[int], list[int], bytes]:
    """The number of the file's type, its shape, its strides in elements, and those elements."""

def xla_handlers() -> dict[str, object]:
    """Per platform, the target of custom calls."""

def add_xla_call(key: str, call: Call, options: dict[str, int] | None, /) -> None:
    """`key` is the one attribute of a custom call that has the tensors of `call` as its operands."""

def type_names() -> list[str]:
    """NumPy's name for each type, at the type's number."""

def is_legacy_cache(path: str, /) -> bool: ...
def cuda_device_count() -> int:
    """Zero without a driver or a GPU. Raises `DeviceError` if a driver is there but cannot be used."""

def synchronize(ordinal: int, stream: int, /) -> None: ...
