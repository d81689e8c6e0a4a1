"""The definitions that the compiler derives from a function, for the transforms of any framework."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from . import _core
from ._frameworks import TYPE_NAMES
from ._program import Function

FLOATING = {number for number, name in enumerate(TYPE_NAMES) if "float" in name or "complex" in name}


class Origin(NamedTuple):
    """A name such as `grad(f, X, O)`, taken apart. The positions are among those of `primal`."""

    kind: str
    primal: Function
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def derive(
    kind: str, primal: Function, inputs: Iterable[int], outputs: Iterable[int] = (), saved: int | None = None
) -> Function:
    origin = Origin(kind, primal, tuple(inputs), tuple(outputs))
    function = primal._derived.get((origin, saved))
    if function is None:
        words = [primal.__name__] if saved is None else [primal.__name__, str(saved)]
        words += [primal.parameter_names[position] for position in origin.inputs]
        words += [primal.output_names[position] for position in origin.outputs]
        function = primal._program[f"{kind}({', '.join(words)})"]
        function._origin = origin
        primal._derived[origin, saved] = function
    return function


def backward_of(primal: Function, inputs: Iterable[int], outputs: Iterable[int], saved: int) -> Function:
    """Takes the inputs, then `saved` tensors, then the gradients of `outputs`."""
    return derive("backward" if saved else "grad", primal, inputs, outputs, saved or None)


class Step(NamedTuple):
    """How calls with one set of types and shapes, and the same inputs to learn, divide their work."""

    function: Function
    forward: Function
    """Gives the function's outputs, then the temporaries to save."""
    saved_outputs: Sequence[int]
    read_inputs: Sequence[int]
    """Of the others, the backward pass needs only the type and shape."""
    twins: dict[int, int]
    """By input, an earlier one whose gradient is its own too."""

    def saved_of(self, results: Sequence[object]) -> list[object]:
        """What the backward pass takes of the forward pass's `results`."""
        return [*(results[o] for o in self.saved_outputs), *results[len(self.function.output_names) :]]


def plan_step(function: Function, call: _core.Call, learning: Sequence[int]) -> Step:
    if not any(number in FLOATING for number, _ in call.output_types):
        return Step(function, function, (), (), {})
    read, outputs, count, twins = call.saving(derive("forward", function, learning, saved=0).__name__)
    forward = derive("forward", function, learning, saved=count) if count else function
    return Step(function, forward, outputs, read, dict(twins))
