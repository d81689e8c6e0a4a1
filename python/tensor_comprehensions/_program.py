"""Defining and calling."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from . import _core
from ._frameworks import TYPE_NAMES, Framework
from ._options import MappingOptions, MappingOptionsFactory, options_for
from ._requests import Request
from ._signature import Signature, checked_source


class OutputType(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]


class Function(Signature):
    """One definition of a program. It is compiled once for each set of types, shapes and strides."""

    def __init__(self, program: "Program", name: str) -> None:
        super().__init__(program._native.function(name))
        self._program = program
        self.__doc__ = f"{self._native.header}\n\n{self._native.comment}".strip()
        self._strict_twin: Function | None = None
        self._steps: dict[Any, Any] = {}  # What autograd has planned for recent calls.

    def __call__(self, *inputs: Any, outputs: Any = None, unchecked: bool = False) -> Any:
        """Returns the output, or a tuple of several, as the same kind of array as the inputs.

        `outputs` has an entry per output: a buffer to write, `add_to(buffer)`, `overwrite(buffer)`, `SKIP`,
        or `None` for a new array. `unchecked` changes nothing, since a repeated call costs no checks.
        """
        requests = None if outputs is None else self._requests(outputs)
        framework, device = self._place(inputs, requests)
        if framework.must_see(inputs):
            return framework.call_in_sight(self, inputs, requests)
        return self._run(framework, device, inputs, requests)

    def _run(
        self, framework: Framework, device: int, inputs: Sequence[Any], requests: list[Request] | None
    ) -> Any:
        """Works on the arrays' memory, unseen by their framework."""
        function = self._in_mode(framework)
        call = function._prepare(framework, device, inputs, requests)
        if not call.is_loaded:
            function._load(call, inputs)

        results, addresses = [], []
        for position, (type_number, shape) in enumerate(call.output_types):
            if requests is None or requests[position].kind == "new":
                result, address = framework.empty(type_number, shape, device)
            else:
                result, address = requests[position].buffer, 0
            results.append(result)
            addresses.append(address)
        call.run(addresses, framework.scratch(device))
        results = framework.finish(results, device)
        return results[0] if len(results) == 1 else tuple(results)

    def _in_mode(self, framework: Framework) -> "Function":
        """This function, or its twin in strict mode if the framework asks for the same bits on every run.
        The factory then stays behind: its options suit other kernels, or depend on timing."""
        if not (framework.wants_same_bits and framework.wants_same_bits()):
            return self
        if self._strict_twin is None:
            source, _, device, strict = self._program._arguments
            self._strict_twin = self if strict else Program(source, None, device, True)[self.__name__]
        return self._strict_twin

    def infer(self, *inputs: Any) -> list[OutputType]:
        """The outputs' names, types and shapes. Compiles nothing."""
        types = self._prepare_inputs(inputs).output_types
        return [
            OutputType(name, TYPE_NAMES[number], tuple(shape))
            for name, (number, shape) in zip(self.output_names, types, strict=True)
        ]

    def __repr__(self) -> str:
        return f"<{' '.join(self._native.header.split())}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Program.__getitem__, (self._program, self.__name__)

    def _load(self, call: _core.Call, inputs: Sequence[Any]) -> None:
        program = self._program
        call.load(options_for(program._factory, call, program._source or "", self.__name__, inputs))


class Program:
    """The definitions of one source text: as attributes, by `program[name]`, and by name in a loop."""

    def __init__(
        self, source: str | None, factory: MappingOptionsFactory | None, device: str | None, strict: bool
    ) -> None:
        self._arguments = (source, factory, device, strict)
        self._source = source
        self._factory = factory
        self._native = _core.make_program(source, device, strict)
        self._functions: dict[str, Function] = {}

    def __getitem__(self, name: str) -> Function:
        return self._functions.get(name) or self._functions.setdefault(name, Function(self, name))

    def __getattr__(self, name: str) -> Function:
        try:
            function = self[name]
        except _core.ArgumentError as error:
            raise AttributeError(str(error)) from None
        setattr(self, name, function)
        return function

    def __iter__(self) -> Iterator[str]:
        return iter(self._native.names)

    def __dir__(self) -> list[str]:
        return list(self)

    def __repr__(self) -> str:
        return f"<Program of {', '.join(self)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, self._arguments


def define(
    tc: str,
    mapping_options_factory: MappingOptionsFactory | None = None,
    *,
    device: str | None = None,
    strict: bool = False,
) -> Program:
    """Parses and checks the source text `tc`, whose definitions may call those of the library.

    The factory chooses the options whenever a call needs compiling. Calls run where their arrays lie;
    `device="reference"` runs host arrays through the interpreter instead.
    """
    return Program(checked_source(tc), mapping_options_factory, device, strict)


def library(
    mapping_options_factory: MappingOptionsFactory | None = None,
    *,
    device: str | None = None,
    strict: bool = False,
) -> Program:
    """The definitions that `tcc library list` shows."""
    return Program(None, mapping_options_factory, device, strict)


def compile(tc: str, entry_point: str, mapping_options: str | MappingOptions, *inputs: Any) -> Function:
    """The definition `entry_point`, already compiled for arrays like `inputs`."""
    function = define(tc, MappingOptions(mapping_options))[entry_point]
    function._load(function._prepare_inputs(inputs), inputs)
    return function
