"""Training steps in PyTorch's autograd, whose forward pass saves what is worth saving."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .. import _core
from .._derivation import Step, backward_of, plan_step, savings_of, step_of
from .._program import Function, as_tuple
from .lenses import Lens, behind, seen_through
from .shapes import describe
from .tensors import TENSORS

_KEPT_STAND_INS = 256
_SHORTCUT = TENSORS.shortcut


def call_pass(function: Function, *values: Any) -> tuple[Any, ...]:
    """The batches of `is_grads_batched` and `vectorize` look like plain tensors, but need an operator."""
    is_batched = torch._C._functorch.is_legacy_batchedtensor
    if any(isinstance(value, torch.Tensor) and is_batched(value) for value in values):
        framework, _ = function._place(values, None)
        return as_tuple(framework.call_as_operator(function, values))
    return function._dispatch(values)


def _like_scalar(gradient: torch.Tensor, scalar: torch.Tensor) -> torch.Tensor:
    """A scalar has any rank, and may lie on the host."""
    return gradient.reshape(scalar.shape).to(scalar.device)


def gradients_of(
    function: Function,
    inputs: Sequence[Any],
    wanted: Sequence[int],
    given: Mapping[int, Any],
    saved: Mapping[str, Any],
) -> dict[int, Any]:
    """By the positions `wanted`, from the gradients `given` for some outputs."""
    if not given or not wanted:
        return {}
    backward = backward_of(function, wanted, given, tuple(saved))
    try:
        results = call_pass(backward, *inputs, *saved.values(), *given.values())
    except _core.UnknownTemporary:
        if not saved:
            raise
        return gradients_of(function, inputs, wanted, given, {})
    return {
        position: _like_scalar(gradient, inputs[position]) if function._is_scalar[position] else gradient
        for position, gradient in zip(wanted, results, strict=True)
    }


class Outline(NamedTuple):
    """How a caller's tensors differ from those of a function. By default they do not."""

    entries: tuple[Lens, ...] = ()
    exits: tuple[Lens, ...] = ()
    frozen: tuple[int, ...] = ()
    """The outputs that have no gradient."""
    unrelated: frozenset[tuple[int, int]] = frozenset()
    """Pairs of an output and an input to which it sends no gradient, not even zeros."""


_PLAIN = Outline()


class _Backward(NamedTuple):
    """A backward pass as the shortcut takes it."""

    native: _core.Function
    entries: list[Lens]
    exits: list[Lens]
    scalars: list[tuple[int, int]]
    """Pairs of a result and its input."""
    sources: list[int]
    """Per argument of `_Saving.forward`: the position of its gradient among the results, or else -1."""


def _padded(lenses: Sequence[Lens], count: int) -> list[Lens]:
    return [*lenses, *[None] * (count - len(lenses))]


class _Training:
    """A step as autograd runs it. What is the same in each call is worked out once."""

    def __init__(self, step: Step, learning: tuple[int, ...], outline: Outline = _PLAIN) -> None:
        function = step.function
        self.step, self.frozen, self.count = step, outline.frozen, len(function.output_names)
        self.entries = _padded(outline.entries, len(function.parameter_names))
        self.exits = _padded(outline.exits, len(step.forward.output_names))
        twins = {p: first for p, first in step.twins.items() if self.entries[p] == self.entries[first]}
        self.sources = {position: twins.get(position, position) for position in learning}
        self.wanted = [position for position in learning if position not in twins]
        self.loose = (*step.numbers, *step.unread)
        """The inputs that autograd does not save."""
        self._unrelated = outline.unrelated
        self._backwards: dict[tuple[int, ...], _Backward] = {}

    def _sources_for(self, outputs: Collection[int]) -> dict[int, int]:
        """Those of the inputs that get a gradient from some of `outputs`."""
        return {
            position: source
            for position, source in self.sources.items()
            if any((o, position) not in self._unrelated for o in outputs)
        }

    def _backward_for(self, outputs: tuple[int, ...]) -> _Backward:
        step, function = self.step, self.step.function
        places = {p: self.wanted.index(source) for p, source in self._sources_for(outputs).items()}
        return _Backward(
            backward_of(function, self.wanted, outputs, step.saved)._native,
            [*self.entries, *(self.exits[o] for o in (*step.saved_results, *outputs))],
            [self.entries[position] for position in self.wanted],
            [(k, position) for k, position in enumerate(self.wanted) if function._is_scalar[position]],
            [-1, -1, *(places.get(position, -1) for position in range(len(self.entries)))],
        )

    def backward_quickly(self, values: list[Any], gradients: Sequence[Any]) -> tuple[Any, ...] | None:
        """`values` are the inputs, and then what was saved."""
        outputs = tuple([o for o, gradient in enumerate(gradients) if gradient is not None])
        if not outputs or _SHORTCUT.learning(()) is None:
            return None
        backward = self._backwards.get(outputs)
        if backward is None:
            backward = self._backwards[outputs] = self._backward_for(outputs)
        native, entries, exits, scalars, sources = backward
        done = _SHORTCUT.run(native, values + [gradients[o] for o in outputs], entries, exits)
        if done is None:
            return None
        results = [*done, None]
        for k, position in scalars:
            results[k] = _like_scalar(results[k], values[position])
        return tuple([results[k] for k in sources])

    def backward(self, values: list[Any], gradients: Sequence[Any]) -> tuple[Any, ...]:
        step, count = self.step, len(self.entries)
        inputs = [*map(seen_through, self.entries, values)]
        given = {o: seen_through(self.exits[o], one) for o, one in enumerate(gradients) if one is not None}
        saved = {}
        # Autograd does not know how saved temporaries depend on the inputs, which a second derivative needs.
        # And strict mode, if it has been switched on since, would have saved others.
        if not torch.is_grad_enabled() and step.function._in_mode(TENSORS) is step.function:
            lenses = [self.exits[o] for o in step.saved_results]
            saved = dict(zip(step.saved, map(seen_through, lenses, values[count:]), strict=True))
        found = gradients_of(step.function, inputs, self.wanted, given, saved)
        found = {position: behind(self.entries[position], one) for position, one in found.items()}
        sources = self._sources_for(given)
        return None, None, *(found.get(sources.get(position, -1)) for position in range(count))


def _stand_in(like: torch.Tensor) -> torch.Tensor:
    """For an input that the backward pass does not read. It takes no memory."""
    return like.new_zeros((), requires_grad=False).expand(like.shape)


@functools.cache
def _zero(dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.zeros((), dtype=dtype, device=device)


@functools.lru_cache(maxsize=_KEPT_STAND_INS)
def _kept_stand_in(shape: torch.Size, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return _zero(dtype, device).expand(shape)


class _Saving(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, training: _Training, done: Any, *inputs: Any) -> tuple[Any, ...]:
        """`done` has the results, unless something records the call. That must see the stand-ins too."""
        step = training.step
        results: tuple[Any, ...] = step.forward._dispatch(inputs) if done is None else done
        values = [*inputs, *[results[o] for o in step.saved_results]]
        others = {}
        for position in training.loose:
            value, values[position] = values[position], None
            if position not in step.numbers:
                value = (
                    _stand_in(value)
                    if done is None
                    else _kept_stand_in(value.shape, value.dtype, value.device)
                )
            others[position] = value
        context.training, context.others = training, others
        context.save_for_backward(*values)
        context.set_materialize_grads(False)  # An output that nothing depends on then has the gradient None.
        if training.frozen:
            context.mark_non_differentiable(*[results[o] for o in training.frozen])
        return results[: training.count]

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        training: _Training = context.training
        values = [*context.saved_tensors]
        for position, value in context.others.items():
            values[position] = value
        results = None if torch.is_grad_enabled() else training.backward_quickly(values, gradients)
        return results or training.backward(values, gradients)


_apply_unwatched = super(torch.autograd.Function, _Saving).apply
"""Without the checks for the transforms of `torch.func`."""


def _training_for(
    function: Function, learning: tuple[int, ...], saving: "_core.Saving", outline: Outline
) -> _Training:
    key = (learning, saving, outline)
    training: _Training | None = function._steps.get(key)
    if training is None:
        training = function._steps[key] = _Training(step_of(function, learning, saving), learning, outline)
    return training


def train_quickly(
    function: Function, learning: tuple[int, ...], inputs: Sequence[Any], outline: Outline = _PLAIN
) -> tuple[Any, ...] | None:
    """For `learning` as the shortcut has given it. None unless the forward pass has its kernels."""
    saving = _SHORTCUT.saving(savings_of(function, learning), inputs, outline.entries)
    if saving is None:
        return None
    training = _training_for(function, learning, saving, outline)
    done = _SHORTCUT.run(training.step.forward._native, inputs, outline.entries, outline.exits)
    return None if done is None else _apply_unwatched(training, done, *inputs)


def train(function: Function, inputs: Sequence[Any], outline: Outline = _PLAIN) -> tuple[Any, ...]:
    """For any call that nothing records. It saves the very tensors that `train_quickly` does, since a
    checkpoint may take one way first and the other when it computes them again."""
    function, learning = function._in_mode(TENSORS), TENSORS.learning(inputs)
    seen = [*map(seen_through, _padded(outline.entries, len(inputs)), inputs)]
    device = function._place(seen, None)[1]
    arguments = _core.Arguments(*function._share(TENSORS, device, seen, None))
    training = _training_for(function, learning, savings_of(function, learning).choose(arguments), outline)
    try:
        done = training.step.forward._run(TENSORS, device, seen, None)
    except _core.UnknownTemporary:
        training = _Training(training.step.saving_nothing(), learning, outline)
        done = function._run(TENSORS, device, seen, None)
    # Autograd would forbid writing to a view.
    done = tuple(one.detach() for one in map(behind, training.exits, as_tuple(done)))
    results: tuple[Any, ...] = _apply_unwatched(training, done, *inputs)
    return results


def train_recorded(function: Function, inputs: Sequence[Any]) -> tuple[Any, ...]:
    function, learning = function._in_mode(TENSORS), TENSORS.learning(inputs)
    if any(map(TENSORS.needs_operators, inputs)) or TENSORS.are_meta(inputs):
        step, _ = plan_step(function, learning, [*map(describe, inputs)])
    else:  # The value of a scalar may shape the call.
        device = function._place(inputs, None)[1]
        step, _ = plan_step(function, learning, function._share(TENSORS, device, inputs, None)[1], device)
    return as_tuple(_Saving.apply(_Training(step, learning), None, *inputs))
