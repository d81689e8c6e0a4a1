"""The interface of TC 0.1, in which `define(source, name=...)` gives one layer."""

import functools
import hashlib
import os
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, overload

from . import _dynamo, _program
from ._core import ArgumentError, cuda_device_count
from ._options import MappingOptions, MappingOptionsFactory
from ._program import Function, Program, as_tuple
from ._training import make_autograd
from ._tuning import TunerConfig, make_autotuned_options_factory, make_load_from_cache_options_factory

autotuner_settings = {"generations": 1, "pop_size": 2}
small_sizes_autotuner_settings = dict(autotuner_settings)

_TUNER_SETTINGS = (
    "generations",
    "pop_size",
    "crossover_rate",
    "mutation_rate",
    "number_elites",
    "threads",
    "gpus",
)
_SETTINGS = (
    *("name", "training", "backward", "constants", "options", "cache", "outputs", "reorder_function"),
    *_TUNER_SETTINGS,
    # These mean nothing to this tuner.
    *("tuner_min_launch_total_threads", "restore_from_proto", "restore_number", "log_generations"),
    "save_best_candidates_count",
)
_SWITCHES = (
    *("GlobalDebugInit", "SetDebugFlags", "logtostderr", "dump_cuda", "dump_ptx"),
    *("debug_lang", "debug_halide", "debug_tc_mapper", "debug_cuda", "debug_tuner"),
)
_GONE = {
    **dict.fromkeys(
        ["inject_kernel", "cuda_code"], "launch CUDA of your own with CuPy; `function.cuda(...)` gives ours"
    ),
    **dict.fromkeys(["TcCompilationUnit", "ATenCompilationUnit", "tclib"], "use `define` or `compile`"),
    **dict.fromkeys(["TcAutotuner", "ATenAutotuner", "Tuner"], "use `autotune`, or a layer's `.autotune`"),
    **dict.fromkeys(["decode", "MappingOptionsCache"], "list a cache with `tcc cache`"),
}


def _ignore(*arguments: Any, **settings: Any) -> None:
    """One of TC's debugging switches. It changes nothing: see a function's `explain` and `cuda`."""


def attribute(name: str) -> Any:
    """Of the package, for a name of TC that it has not."""
    if name in _SWITCHES:
        return _ignore
    if name == "CudaMappingOptions":
        return MappingOptions
    advice = f"; {_GONE[name]}" if name in _GONE else ""
    raise AttributeError(f"module 'tensor_comprehensions' has no attribute {name!r}{advice}")


def _refuse(name: str) -> NoReturn:
    advice = _GONE.get(name, f"the settings are {', '.join(_SETTINGS)}")
    raise ArgumentError(f"a layer has no setting `{name}`; {advice}")


def _per_pass(options: Any) -> list[Any]:
    return list(options) if isinstance(options, list) else [options, options]


def _cache_files(cache: Any) -> list[str | None]:
    """As TC named them, since scripts look for them to see whether they must tune."""
    if not isinstance(cache, str | os.PathLike):
        return [None, None]
    return [f"{os.fspath(cache)}{suffix}.options" for suffix in ("", "_backward")]


def _sizes(inputs: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(tuple(getattr(value, "shape", ())) for value in inputs)


def _random_like(value: Any) -> Any:
    """A tuple stands for a tensor of that shape."""
    if not isinstance(value, tuple):
        return value.detach() if hasattr(value, "detach") else value
    import torch

    return torch.randn(value, device="cuda" if cuda_device_count() else "cpu")


class Layer(_dynamo.Published):
    """One definition. A call takes the same settings as `define`, and `options`, `cache` and `outputs`."""

    def __init__(self, source: str, device: str | None, strict: bool, settings: Mapping[str, Any]) -> None:
        self._source = source
        self._program_of = functools.partial(_program.define, device=device, strict=strict)
        self._defaults: Mapping[str, Any] = {}
        self._defaults = self._settings(settings)
        self._functions: dict[Any, Function] = {}
        self._chosen: dict[tuple[Any, ...], list[Any]] = {}  # Per set of shapes, the options or cache files.
        identity = (source, device, strict, [item for item in settings.items() if item[0] != "outputs"])
        self._key = f"layer {hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_call_untraced"}

    def _settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        for name in given.keys() - _SETTINGS:
            _refuse(name)
        return {**self._defaults, **given}

    def _text(self, settings: Mapping[str, Any]) -> str:
        try:
            return self._source.format(**settings["constants"]) if settings.get("constants") else self._source
        except (KeyError, ValueError, IndexError) as error:
            raise ArgumentError(
                f"`constants` do not fit the source, whose other braces must be doubled: {error}"
            ) from None

    def _passes(self, settings: Mapping[str, Any], choices: Sequence[Any]) -> list[Function]:
        """The forward, and the backward if one is named."""
        names = [
            settings["name"],
            *[settings.get("backward", "")] * bool(settings.get("training") and settings.get("backward")),
        ]
        functions = []
        for name, choice in zip(names, choices, strict=False):
            key = (self._text(settings), name, repr(choice))
            if key not in self._functions:
                factory = make_load_from_cache_options_factory(choice) if isinstance(choice, str) else choice
                self._functions[key] = self._program_of(key[0], factory)[name]
            functions.append(self._functions[key])
        return functions

    def _choices(self, settings: Mapping[str, Any], sizes: tuple[Any, ...]) -> list[Any]:
        """Per pass, the options or the cache file: those of `settings`, else the last for these sizes."""
        given: list[Any] = _cache_files(settings.get("cache"))
        if settings.get("options") is not None:
            given = [*map(MappingOptions, _per_pass(settings["options"]))]
        try:
            if any(given):
                self._chosen[sizes] = given
            return self._chosen.get(sizes, given)
        except TypeError:  # PyTorch's symbolic sizes can be compared, but have no hash.
            known = (chosen for own, chosen in self._chosen.items() if own == sizes)
            return given if any(given) else next(known, given)

    def __call__(self, *inputs: Any, **given: Any) -> Any:
        if _dynamo.is_tracing():
            given.setdefault("outputs", self._defaults.get("outputs"))
            if given.get("options") is not None:
                given["options"] = [MappingOptions(one).values for one in _per_pass(given["options"])]
            return self._call_in_graph(inputs, settings=given)
        settings = self._settings(given)
        forward, *backward = self._passes(settings, self._choices(settings, _sizes(inputs)))
        buffers = settings.get("outputs")
        if not any(getattr(value, "requires_grad", False) for value in (*inputs, *as_tuple(buffers))):
            results = as_tuple(forward(*inputs, outputs=buffers))
        else:
            by_position = backward and functools.partial(_call_backward, backward[0], len(inputs), settings)
            results = as_tuple((make_autograd(forward, by_position) if by_position else forward)(*inputs))
            for buffer, result in zip(() if buffers is None else as_tuple(buffers), results, strict=False):
                buffer.data.copy_(result.data)
        return results[0] if len(results) == 1 else list(results)

    def autotune(self, *inputs: Any, **given: Any) -> MappingOptions | list[MappingOptions]:
        """The best options for the forward, or a list with those for the backward. Later calls on such shapes
        use them."""
        settings, config, values = self._settings(given), TunerConfig(), [*map(_random_like, inputs)]
        for name in settings.keys() & _TUNER_SETTINGS:
            getattr(config, "devices" if name == "gpus" else name)(settings[name])
        sizes, found = _sizes(values), list[MappingOptions]()
        starts, files = _per_pass(settings.get("options")), _cache_files(settings.get("cache"))
        for function, start, file in zip(self._passes(settings, [None, None]), starts, files, strict=False):
            if found:  # The results stand for their gradients.
                results = as_tuple(self._passes(settings, found)[0](*values))
                values = _backward_inputs(len(values), settings, [*values, *results])
            factory = make_autotuned_options_factory(start, config, file, store_to_cache=file is not None)
            found.append(factory.choose(function._prepare_inputs(values)))
            if file is not None:  # TC kept its kernels there, and some scripts look for that file instead.
                Path(file).with_suffix(".cuda").touch()
        self._chosen[sizes] = [*found, None]
        self._key = f"layer {uuid.uuid4().hex}"  # A graph must no longer call an untuned layer in its place.
        return found if len(found) > 1 else found[0]


def _backward_inputs(count: int, settings: Mapping[str, Any], values: Sequence[Any]) -> list[Any]:
    """`values` are the forward's `count` inputs, then the gradients of its outputs."""
    return [*values[:count], *(settings.get("reorder_function") or list)(list(values[count:]))]


def _call_backward(backward: Function, count: int, settings: Mapping[str, Any], *values: Any) -> Any:
    return backward(*_backward_inputs(count, settings, values))


@overload
def define(
    tc: str, *, name: str, device: str | None = None, strict: bool = False, **settings: Any
) -> Layer: ...
@overload
def define(
    tc: str,
    mapping_options_factory: MappingOptionsFactory | None = None,
    *,
    device: str | None = None,
    strict: bool = False,
) -> Program: ...
def define(
    tc: str,
    mapping_options_factory: MappingOptionsFactory | None = None,
    *,
    device: str | None = None,
    strict: bool = False,
    **settings: Any,
) -> Program | Layer:
    """Parses and checks the source text `tc`, whose definitions may call those of the library.

    The factory chooses the options whenever a call needs compiling. Calls run where their arrays lie;
    `device="reference"` runs host arrays through the interpreter instead. With `name=`, the result is that
    one definition, as a layer of TC 0.1.
    """
    if not settings:
        return _program.define(tc, mapping_options_factory, device=device, strict=strict)
    if "name" not in settings or mapping_options_factory is not None:
        raise ArgumentError(f"`{next(iter(settings))}` is for a layer, which takes `name=` and no factory")
    if _dynamo.is_tracing():
        return _dynamo.constant(Layer, tc, device, strict, settings)
    return Layer(tc, device, strict, settings)
