"""NumPy's notation for sums of products."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from . import _dynamo
from ._core import ArgumentError
from ._program import Function, define

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


def _labels(term: str, rank: int | None, widest: int = 0) -> list[str]:
    """The dimensions of a `...` are numbered from the last. The result has no `rank` yet, but the
    `widest`."""
    if not (match := _TERM.fullmatch(term)):
        raise ArgumentError(f"`{term}` must be made of letters and at most one `...`")
    first, dots, last = match.groups()
    rest = (widest if dots else 0) if rank is None else rank - len(first) - len(last)
    if rest < 0 or (rest > 0 and not dots):
        raise ArgumentError(f"`{term}` does not fit an operand of rank {rank}")
    return [*first, *map(str, reversed(range(rest))), *last]


def _result_labels(term: str | None, operands: list[list[str]]) -> list[str]:
    used = [label for labels in operands for label in labels]
    if term is None:
        term = "..." + "".join(sorted(one for one in used if one.isalpha() and used.count(one) == 1))
    labels = _labels(term, None, len({label for label in used if label.isdigit()}))
    for label in labels:
        if label not in used or labels.count(label) > 1:
            raise ArgumentError(f"the result's subscript `{label}` must occur once there, and in an operand")
    return labels


def labels_of(subscripts: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """A label for each dimension of each operand, and of the result."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(ranks):
        raise ArgumentError(f"`{subscripts}` is for {len(terms)} operands, but {len(ranks)} were given")
    operands = [_labels(term, rank) for term, rank in zip(terms, ranks, strict=True)]
    return operands, _result_labels(output if arrow else None, operands)


@functools.lru_cache(maxsize=1024)
def _function_for(subscripts: str, units: tuple[tuple[bool, ...], ...], has_one_type: bool) -> Function:
    """`units` tells for each operand's dimensions whether their extent is 1, so that they are broadcast."""
    operands, result = labels_of(subscripts, [len(flags) for flags in units])
    dimensions = [
        list(zip(labels, flags, strict=True)) for labels, flags in zip(operands, units, strict=True)
    ]
    wide = {label for operand in dimensions for label, is_unit in operand if not is_unit}

    types = ["T" if has_one_type else f"T{position}" for position in range(len(units))]
    parameters, reads = [], []
    for position, operand in enumerate(dimensions):
        sizes = ",".join("1" if is_unit else f"N_{label}" for label, is_unit in operand)
        indices = ",".join("0" if is_unit and label in wide else f"i_{label}" for label, is_unit in operand)
        parameters.append(f"{types[position]}({sizes}) operand{position}")
        reads.append(f"operand{position}({indices})")
    operator = "=" if {label for labels in operands for label in labels} == set(result) else "+=!"
    header = f"<{', '.join(dict.fromkeys(types))}>({', '.join(parameters)}) -> ({'T ' * has_one_type}result)"
    target = f"result({','.join(f'i_{label}' for label in result)})"
    return define(f"def einsum{header} {{ {target} {operator} {' * '.join(reads)} }}")["einsum"]


class _Einsum(_dynamo.Published):
    _key = "einsum"

    def __call__(self, subscripts: str, *operands: Any) -> Any:
        if not isinstance(subscripts, str):
            raise ArgumentError('`einsum` takes the subscripts first, as a text such as "ij,jk->ik"')
        units = tuple(tuple(bool(extent == 1) for extent in getattr(one, "shape", ())) for one in operands)
        types = {getattr(operand, "dtype", type(operand)) for operand in operands}
        return _function_for(subscripts, units, len(types) == 1)(*operands)


_EINSUM = _Einsum()


def einsum(subscripts: str, *operands: Any) -> Any:
    """As `numpy.einsum`, for the arrays of any framework. The compiler chooses the order of the products."""
    if _dynamo.is_tracing():
        return _EINSUM._call_in_graph((subscripts, *operands))
    return _EINSUM(subscripts, *operands)
