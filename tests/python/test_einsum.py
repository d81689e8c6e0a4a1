"""`einsum` against NumPy's."""

import numpy as np
import pytest

import tensor_comprehensions as tc

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("bij, bjk -> bik", [(2, 3, 4), (2, 4, 5)]),
        ("ba,Cb", [(2, 3), (4, 2)]),
        ("i...i,...", [(3, 2, 1, 3), (4,)]),
        ("ij,jk,kl,->li", [(2, 3), (1, 4), (4, 1), ()]),
        ("ij->", [(2, 0)]),
    ],
)
def test_gives_numpys_result(subscripts: str, shapes: list[tuple[int, ...]]) -> None:
    operands = [RANDOM.normal(size=shape) for shape in shapes]
    np.testing.assert_allclose(
        tc.einsum(subscripts, *operands), np.einsum(subscripts, *operands), strict=True
    )


@pytest.mark.parametrize("types", [("int8", "int8"), ("bool", "bool"), ("float32", "float64")])
def test_gives_numpys_type(types: tuple[str, str]) -> None:
    operands = [np.array([100, 0, 3]).astype(one) for one in types]
    np.testing.assert_array_equal(tc.einsum("i,i", *operands), np.einsum("i,i", *operands), strict=True)


@pytest.mark.parametrize(
    ("subscripts", "message"),
    [
        ("ij", "for 1 operands, but 2"),
        ("i,jk", "`i` does not fit an operand of rank 2"),
        ("ij,jk", "`N_j` is 3 in `operand0`"),
        ("ij,ik->l", "subscript `l`"),
        ("ij,ik->ii", "subscript `i`"),
        ("i1,ik", "letters"),
    ],
)
def test_bad_subscripts_are_named(subscripts: str, message: str) -> None:
    with pytest.raises(tc.ArgumentError, match=message):
        tc.einsum(subscripts, np.ones((2, 3)), np.ones((2, 3)))
