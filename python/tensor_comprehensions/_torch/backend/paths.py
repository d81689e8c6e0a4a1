"""Along which paths PyTorch's autograd would send gradients through a region.

A derived gradient is 0 where there is no path, but PyTorch's is None, and an optimizer then leaves the weight
alone. The definition cannot tell the two apart: `sign(w)` has a gradient of zeros, and `w > 0` has none.
"""

from collections.abc import Iterable, Sequence

import torch

from .capture import Capture, Kind, Step
from .recording import tensors_in


class Paths:
    def __init__(self, capture: Capture, steps: Sequence[Step], inputs: Iterable[torch.Tensor]) -> None:
        self._capture = capture
        self._ends = {id(one): frozenset([id(one)] if capture.learns(one) else []) for one in inputs}
        for step in steps:
            if step.kind is Kind.LOWERED:
                operands = (tensor for call in step.calls for tensor in call.operands())
                ends = frozenset[int]().union(*map(self.ends_of, operands))
                self._ends.update({id(tensor): ends for tensor in tensors_in((step.value, step.written))})

    def ends_of(self, tensor: torch.Tensor) -> frozenset[int]:
        """The `id` of each input that gets a gradient when `tensor` does."""
        if not self._capture.learns(tensor):
            return frozenset()
        if id(tensor) in self._ends:
            return self._ends[id(tensor)]
        call = self._capture.makers.get(id(tensor))
        return self.ends_of(call.operands()[0]) if call and call.is_view() else frozenset()
