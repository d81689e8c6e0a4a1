from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

import tensor_comprehensions as tc
from tensor_comprehensions._gram.devices import LocalWorkers

SOURCE = """
def dot<T>(T(N,D) X, T(M,D) Y) -> (G) { G(n,m) +=! X(n,d) * Y(m,d) }

def rbf<T>(T(N,D) X, T(M,D) Y, T gamma) -> (G) {
    Distance(n,m) +=! e * e where e = X(n,d) - Y(m,d)
    G(n,m) = exp(-gamma * Distance(n,m))
}

def cosine<T>(T(N,D) X, T(M,D) Y) -> (G) {
    XY = dot(X, Y)
    XX = dot(X, X)
    YY = dot(Y, Y)
    G(n,m) = XY(n,m) / sqrt(XX(n,n) * YY(m,m))
}

def powers<T>(T(N,D) X, T(M,D) Y, T shift = 1) -> (Plain, Square) {
    Plain = dot(X, Y)
    Square(n,m) = (Plain(n,m) + shift) ** 2
}

def lookup(float(N,D) X, float(M,D) Y) -> (G) { G(n,m) = Y(m, int(X(n,0))) }
"""


@pytest.fixture(scope="session")
def kernels() -> tc.Program:
    return tc.define(SOURCE, device="reference")


@pytest.fixture
def points() -> Callable[..., Any]:
    """Makes arrays of small whole numbers, whose sums of products are exact."""
    random = np.random.default_rng(0)
    return lambda *shape: random.integers(1, 20, shape).astype(np.float32)


@pytest.fixture
def computed(monkeypatch: pytest.MonkeyPatch) -> list[tuple[int, int]]:
    """The shape of each tile that this process computes."""
    shapes = []
    compute = LocalWorkers.compute

    def record(self: LocalWorkers, x: Any, y: Any) -> Any:
        shapes.append((len(x), len(y)))
        return compute(self, x, y)

    monkeypatch.setattr(LocalWorkers, "compute", record)
    return shapes
