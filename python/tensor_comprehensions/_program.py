"""Defining and calling."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from . import _core, _dynamo
from ._frameworks import HOST, TYPE_NAMES, Framework, framework_of
from ._options import CallFactory, MappingOptions, MappingOptionsFactory, Policy, options_for, policy_of
from ._requests import Request
from ._signature import Described, Shared, Signature, checked_source


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, (tuple, list)) else (results,)


class OutputType(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]


class Function(Signature, _dynamo.Published):
    """One definition of a program. It is compiled when a call needs that."""

    def __init__(self, program: "Program", name: str) -> None:
        super().__init__(program._native.function(name))
        self._program = program
        kind, _, ordinal = (program._arguments[2] or "").partition(":")
        self._gpu = int(ordinal or 0) if kind == "cuda" else None  # The one that `define` was told to use.
        self.__doc__ = f"{self._native.header}\n\n{self._native.comment}".strip()
        self._key = f"{name} {program._key}"
        self._origin: Any = None  # What a framework's transform has derived it from.
        self._derived: dict[Any, Function] = {}
        self._strict_twin: Function | None = None
        self._savings: dict[tuple[int, ...], _core.Savings] = {}  # By the positions of the inputs that learn.
        self._steps: dict[Any, Any] = {}  # Autograd's plan for each choice of what to save.
        self._shortcut: _core.Shortcut | None = None  # That of the last call's framework.

    def __call__(self, /, *inputs: Any, outputs: Any = None, unchecked: bool = False, **named: Any) -> Any:
        """Returns the output, or a tuple of several, as the same kind of array as the inputs.

        Inputs go by position or by name. `outputs` has an entry per output: a buffer to write,
        `add_to(buffer)`, `overwrite(buffer)`, `SKIP`, or `None` for a new array. `unchecked` changes nothing,
        since a repeated call costs no checks.
        """
        if named or self.defaults:
            inputs = self._in_order(inputs, named)
        if _dynamo.is_tracing():
            return self._call_in_graph(inputs, outputs)
        if self._shortcut is not None and outputs is None:
            results = self._shortcut.call(self._native, inputs)
            if results is not None:
                return results
        requests = None if outputs is None else self._requests(outputs)
        framework, device = self._place(inputs, requests)
        self._shortcut = framework.shortcut
        if framework.must_see(inputs):
            return framework.call_in_sight(
                self, framework.converted(self, device, inputs, requests), requests
            )
        return self._run(framework, device, inputs, requests)

    def _dispatch(self, inputs: Sequence[Any], requests: list[Request] | None = None) -> tuple[Any, ...]:
        """A call whose inputs have their final types, with an entry per output."""
        framework, device = self._place(inputs, requests)
        if framework.must_see(inputs):
            return as_tuple(framework.call_in_sight(self, inputs, requests))
        return as_tuple(self._run(framework, device, inputs, requests))

    def _run(
        self, framework: Framework, device: int, inputs: Sequence[Any], requests: list[Request] | None
    ) -> Any:
        """Works on the arrays' memory, unseen by their framework."""
        function = self._in_mode(framework)
        if framework.shortcut is not None and requests is None:
            done = framework.shortcut.run(function._native, inputs, (), ())
            if done is not None:
                return done[0] if len(done) == 1 else done
        try:
            call = function._prepare(framework, device, inputs, requests)
        except _core.ArgumentError:
            for other in dict.fromkeys(filter(None, map(framework_of, inputs))):
                if (outcome := other.call_unshared(self, inputs, requests)) is not NotImplemented:
                    return outcome
            raise
        if device == HOST and self._gpu is not None:
            raise _core.ArgumentError(
                f"`{self.__name__}` runs on cuda:{self._gpu}, but no argument is an array there, so its "
                "results have no kind; pass a scalar as such an array, or buffers in `outputs`"
            )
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

    def _prepare_described(
        self, inputs: Sequence[Any], requests: Sequence[Request] | None = None, device: int = HOST
    ) -> _core.Call:
        """For numbers and `Described` arrays. It can be compiled, but not run."""
        return _core.Call(*self._share_described(inputs, requests, device))

    def _share_described(
        self, inputs: Sequence[Any], requests: Sequence[Request] | None = None, device: int = HOST
    ) -> Shared:
        device = device if self._gpu is None else self._gpu

        def placed(value: Any) -> Any:
            return (*value, device) if isinstance(value, Described) else value

        outputs = [(one.kind, placed(one.buffer)) for one in requests] if requests else None
        return self._native, [*map(placed, inputs)], outputs, 0

    @property
    def compilations(self) -> int:
        """How often it has needed new kernels, whether from the compiler or from the disk. Those of the
        gradients and batches that frameworks have derived from it count too."""
        return sum(function._native.compilations for function in self._family())

    def _family(self) -> set["Function"]:
        others = {*self._derived.values(), self._strict_twin or self} - {self}
        return {self}.union(*(other._family() for other in others))

    def compile_range(
        self,
        smallest: Sequence[Any],
        largest: Sequence[Any],
        *,
        smallest_outputs: Any = None,
        largest_outputs: Any = None,
    ) -> None:
        """Compiles now for every call from the inputs `smallest` to the inputs `largest`, so that none of
        them compiles later. Extents and integer scalars that grow by the same amount are taken to grow
        together. If inputs require a gradient, both passes of the training step are compiled too."""
        if not all(isinstance(inputs, (tuple, list)) for inputs in (smallest, largest)):
            raise _core.ArgumentError("each end of a range is a list or a tuple of the inputs")
        ends = []
        for given, outputs in ((smallest, smallest_outputs), (largest, largest_outputs)):
            function, framework, device, inputs, requests = self._settled(self._in_order(given, {}), outputs)
            shared = function._share(framework, device, inputs, requests)
            ends.append(_core.Arguments(*shared))
        if function._program._policy is None:
            raise _core.ArgumentError(
                "this program's factory chooses options for one shape at a time; "
                "a range needs fixed options, a tuning cache or no factory"
            )
        function._program._warn()
        expand = framework.training_passes(function, inputs, shared[1], device) if requests is None else None
        ends[0].compile_up_to(ends[1], expand)

    def explain(self, /, *inputs: Any, outputs: Any = None, arch: str | None = None, **named: Any) -> str:
        """The schedule of such a call, for people. With `arch`, as in "sm_90", it is that for a typical
        card."""
        call, options = self._planned(self._in_order(inputs, named), outputs)
        return call.explain(options, arch)

    def cuda(self, /, *inputs: Any, outputs: Any = None, arch: str | None = None, **named: Any) -> str:
        """The CUDA source of such a call. For host arrays and no `arch`, it is that for sm_90."""
        call, options = self._planned(self._in_order(inputs, named), outputs)
        return call.cuda(options, arch)

    def _settled(
        self, inputs: Sequence[Any], outputs: Any
    ) -> tuple["Function", Framework, int, Sequence[Any], list[Request] | None]:
        """What would run, where and on what, under the framework's present switches."""
        requests = None if outputs is None else self._requests(outputs)
        framework, device = self._place(inputs, requests)
        inputs = framework.converted(self, device, inputs, requests)
        return self._in_mode(framework), framework, device, inputs, requests

    def _planned(self, inputs: Sequence[Any], outputs: Any) -> tuple[_core.Call, dict[str, int]]:
        function, framework, device, inputs, requests = self._settled(inputs, outputs)
        call = function._prepare(framework, device, inputs, requests)
        return call, function._options(call, inputs)

    def infer(self, /, *inputs: Any, **named: Any) -> list[OutputType]:
        """The outputs' names, types and shapes. Compiles nothing."""
        types = self._prepare_inputs(self._in_order(inputs, named)).output_types
        return [
            OutputType(name, TYPE_NAMES[number], tuple(shape))
            for name, (number, shape) in zip(self.output_names, types, strict=True)
        ]

    def __repr__(self) -> str:
        return f"<{' '.join(self._native.header.split())}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Program.__getitem__, (self._program, self.__name__)

    def _options(self, call: _core.Call, inputs: Sequence[Any]) -> dict[str, int]:
        program = self._program
        return options_for(program._factory, call, program._source or "", self.__name__, inputs)

    def _load(self, call: _core.Call, inputs: Sequence[Any]) -> None:
        self._program._warn()
        call.load(self._options(call, inputs) if self._program._policy is None else None)


class Program:
    """The definitions of one source text: as attributes, by `program[name]`, and by name in a loop."""

    def __init__(
        self, source: str | None, factory: MappingOptionsFactory | None, device: str | None, strict: bool
    ) -> None:
        self._arguments = (source, factory, device, strict)
        self._source = source
        self._factory = factory
        self._policy = policy_of(factory)
        self._native = _core.make_program(source, device, strict, *(self._policy or Policy({}, "")))
        identity = (source, device, strict, None if factory is None else id(factory))
        self._key = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]

    def _warn(self) -> None:
        if isinstance(self._factory, CallFactory):
            self._factory.warn()

    def __getitem__(self, name: str) -> Function:
        self._add(name)
        function: Function = getattr(self, f"_function {name}")
        return function

    @_dynamo.while_tracing
    def _add(self, name: str) -> bool:
        if f"_function {name}" not in vars(self):
            vars(self).setdefault(f"_function {name}", Function(self, name))
        return True

    def __getattr__(self, name: str) -> Function:
        if _dynamo.is_tracing():
            return self[name]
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


def _make_program(
    source: str | None, factory: MappingOptionsFactory | None, device: str | None, strict: bool
) -> Program:
    if _dynamo.is_tracing() and factory is None:
        return _dynamo.constant(Program, source, None, device, strict)
    return Program(source, factory, device, strict)


def define(
    tc: str,
    mapping_options_factory: MappingOptionsFactory | None = None,
    *,
    device: str | None = None,
    strict: bool = False,
) -> Program:
    return _make_program(checked_source(tc), mapping_options_factory, device, strict)


def library(
    mapping_options_factory: MappingOptionsFactory | None = None,
    *,
    device: str | None = None,
    strict: bool = False,
) -> Program:
    """The definitions that `tcc library list` shows."""
    return _make_program(None, mapping_options_factory, device, strict)


def compile(tc: str, entry_point: str, mapping_options: str | MappingOptions, *inputs: Any) -> Function:
    """The definition `entry_point`, already compiled for arrays like `inputs`."""
    function = define(tc, MappingOptions(mapping_options))[entry_point]
    function._load(function._prepare_inputs(inputs), inputs)
    return function
