"""Tensors that depend on no input, such as positions and masks."""

from collections.abc import Mapping

import torch
from torch.utils._pytree import tree_map

from .indices import Index, Indices
from .recording import Call, tensors_in
from .values import Form, Value, literal, name_of

_MOST_ELEMENTS = 1 << 18
"""Of a tensor that is computed just to see whether it is affine."""
_MOST_ELEMENTS_OF_A_MASK = 1 << 28


class Constants:
    def __init__(self, makers: Mapping[int, Call]) -> None:
        self._makers = makers
        self._known: dict[int, torch.Tensor] = {}

    def compute(self, tensor: torch.Tensor) -> torch.Tensor:
        """By PyTorch, on the host."""

        def real(leaf: object) -> object:
            if isinstance(leaf, torch.device):
                return torch.device("cpu")
            return self.compute(leaf) if isinstance(leaf, torch.Tensor) else leaf

        if id(tensor) not in self._known:
            call = self._makers[id(tensor)]
            arguments, settings = tree_map(real, (call.arguments, call.settings))
            with torch._C._DisableAutocast():
                results = tensors_in(call.operator(*arguments, **settings))
            self._known.update(zip(map(id, tensors_in(call.result)), results, strict=True))
        return self._known[id(tensor)]

    def as_band(self, tensor: torch.Tensor) -> Value | None:
        """For a mask that holds, or fails, between two diagonals."""
        if tensor.dim() < 2 or tensor.numel() > _MOST_ELEMENTS_OF_A_MASK:
            return None
        masks = self.compute(tensor).reshape(-1, *tensor.shape[-2:])
        mask = masks[0]
        if not (torch.equal(masks, mask.expand_as(masks)) and torch.equal(mask[1:, 1:], mask[:-1, :-1])):
            return None
        diagonals = torch.cat([mask[1:, 0].flip(0), mask[0]])
        changes = (diagonals.diff().nonzero().flatten() + 2 - len(mask)).tolist()
        if len(changes) not in (1, 2):
            return None

        def text(indices: Indices) -> str:
            lag = indices[-1] - indices[-2]
            inside = " && ".join(
                f"{lag} {sign} {literal(change)}" for sign, change in zip((">=", "<"), changes, strict=False)
            )
            return f"(!({inside}))" if diagonals[0] else f"({inside})"

        return Value(Form.of(tensor), text)

    def as_affine(self, tensor: torch.Tensor) -> Value | None:
        """The compiler skips what an affine condition masks, however the program has come by it."""
        if tensor.is_floating_point() or tensor.numel() > _MOST_ELEMENTS:
            return None
        values = self.compute(tensor).long()
        first = int(values.flatten()[0])
        slopes = [
            int(values.narrow(d, min(extent - 1, 1), 1).flatten()[0]) - first
            for d, extent in enumerate(values.shape)
        ]
        if abs(first) >= 2**31 or any(
            abs(slope) >= 2**31 or (values.diff(dim=d) != slope).any() for d, slope in enumerate(slopes)
        ):
            return None

        def text(indices: Indices) -> str:
            return f"{name_of(tensor.dtype)}({sum(map(Index.__mul__, indices, slopes), Index(offset=first))})"

        return Value(Form.of(tensor), text)
