"""Options, and the factories that choose them when a call needs compiling."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from . import _core
from ._signature import Signature, checked_source

_PRESETS = ("naive", "pointwise", "mlp", "conv", "group_conv", "single_thread")
_HINTS = (
    *("tile", "tileImperfectlyNested", "mapToBlocks", "mapToThreads", "unroll", "unrollCopyShared"),
    *("useSharedMemory", "usePrivateMemory", "maxSharedMemory", "useReadOnlyCache", "matchLibraryCalls"),
    *("scheduleFusionStrategy", "outerScheduleFusionStrategy", "intraTileScheduleFusionStrategy"),
    "fixParametersBeforeScheduling",
)


class MappingOptions:
    """Values for the decisions that `tcc compile --emit schedule` lists. The compiler makes the others.

    Each of TC's presets, such as "naive" and "pointwise", stands for the compiler's own choices.
    """

    def __init__(self, options: "str | Mapping[str, int] | MappingOptions" = "naive") -> None:
        if isinstance(options, str) and options not in _PRESETS:
            raise _core.ArgumentError(f"unknown preset `{options}`; the presets are {', '.join(_PRESETS)}")
        if isinstance(options, MappingOptions):
            options = options.values
        self.values: dict[str, int] = {} if isinstance(options, str) else dict(options)

    def __getattr__(self, name: str) -> Callable[..., "MappingOptions"]:
        if name not in _HINTS:
            raise AttributeError(
                f"MappingOptions has no attribute `{name}`. Its decisions are the dictionary `values`: "
                "save them with `json.dumps(options.values)`, and load them with "
                "`MappingOptions(json.loads(text))`"
            )
        warnings.warn(f"MappingOptions.{name} has no effect: the compiler chooses the mapping", stacklevel=2)
        return lambda *arguments: self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MappingOptions) and self.values == other.values

    def __repr__(self) -> str:
        return f"MappingOptions({self.values or 'naive'!r})"


class Policy(NamedTuple):
    """A way to choose options that the compiler can follow by itself, and so for a range of sizes."""

    options: dict[str, int]
    cache: str


class CallFactory:
    """A factory that looks at the very call that needs compiling, with its outputs and numerics."""

    def choose(self, call: _core.Call) -> MappingOptions:
        raise NotImplementedError

    def policy(self) -> Policy | None:
        return None

    def warn(self) -> None:
        """Of what keeps its policy from having an effect."""

    def __call__(self, tc: str, entry_point: str, *inputs: Any) -> MappingOptions:
        definition = _core.make_program(checked_source(tc), None, False).function(entry_point)
        return self.choose(Signature(definition)._prepare_inputs(inputs))


MappingOptionsFactory = Callable[..., MappingOptions] | MappingOptions
"""Fixed options, or a function of the source, the definition's name and the inputs."""


def options_for(
    factory: MappingOptionsFactory | None, call: _core.Call, source: str, name: str, inputs: Sequence[Any]
) -> dict[str, int]:
    if factory is None:
        return {}
    if isinstance(factory, CallFactory):
        return factory.choose(call).values
    return MappingOptions(factory(source, name, *inputs) if callable(factory) else factory).values


def policy_of(factory: MappingOptionsFactory | None) -> Policy | None:
    """None for a factory that must be asked about each shape."""
    if isinstance(factory, CallFactory):
        return factory.policy()
    return None if callable(factory) else Policy(MappingOptions(factory or {}).values, "")


class _Naive(CallFactory):
    def policy(self) -> Policy:
        return Policy({}, "")

    def choose(self, call: _core.Call) -> MappingOptions:
        return MappingOptions()


def make_naive_options_factory() -> CallFactory:
    """The compiler's best untuned mapping, which is also the default."""
    return _Naive()
