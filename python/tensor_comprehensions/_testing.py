"""Comparing results in tests."""

import math
from typing import Any


def assert_almost_equal(
    actual: Any, expected: Any, *inputs: Any, operations: float = 1, precision: float = 1e-7
) -> None:
    """Raises `AssertionError` unless no two elements differ by more than `operations * precision` times the
    largest magnitude in `inputs`, or in `expected` if there are none. A NaN differs from everything."""
    if tuple(actual.shape) != tuple(expected.shape):
        raise AssertionError(f"the shape is {tuple(actual.shape)}, expected {tuple(expected.shape)}")
    differs = actual != expected
    if not differs.any():
        return
    difference = _largest_magnitude(actual[differs] * 1.0 - expected[differs] * 1.0)
    allowed = operations * precision * max(_largest_magnitude(array) for array in inputs or [expected])
    if not (math.isfinite(difference) and difference <= allowed):
        raise AssertionError(f"the largest difference is {difference:.3g}, but only {allowed:.3g} is allowed")


def _largest_magnitude(array: Any) -> float:
    return float(abs(array).max().item()) if math.prod(array.shape) else 0.0
