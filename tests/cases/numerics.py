"""Programs that are accurate as written, and that a rewrite can spoil."""

from typing import Any

import numpy as np

from .case import Cases, f32

CASES = Cases(seed=0)
gives, refused = CASES.gives, CASES.refused


def full(shape: int | tuple[int, ...], value: Any, dtype: type = np.float32) -> np.ndarray:
    return np.full(shape, value, dtype)


counts = np.arange(1, 1001, dtype=np.float32)

# A named value has one value, however often it is computed. Only fused multiply-adds show this.
gives(
    "softmax_of_scaled_logits",
    """def f(float(B,N) X, float Scale) -> (O) {
    S(b,i) = X(b,i) * Scale
    Top(b) max=! S(b,i)
    Sum(b) +=! exp(S(b,i) - Top(b))
    O(b,i) = exp(S(b,i) - Top(b)) / Sum(b)
}""",
    {"X": full((2, 50257), 1e10), "Scale": 0.3},
    O=full((2, 50257), 1 / 50257),
)

# Exact quotients and roots.
gives(
    "floor_of_a_multiple",
    "def f(float(N) X) -> (O) { O(i) = floor(X(i) / 41) }",
    {"X": counts * 41},
    O=counts,
)
gives(
    "floor_of_a_multiple_in_double",
    "def f(double(N) X) -> (O) { O(i) = floor(X(i) / 49) }",
    {"X": counts.astype(np.float64) * 49},
    O=counts.astype(np.float64),
)
gives(
    "a_value_over_itself",
    "def f(float(N) X, float(N) Y) -> (O) { O(i) = X(i) / Y(i) == 1 }",
    {"X": counts, "Y": counts},
    O=full(1000, True, bool),
)
gives(
    "brightest_pixel_becomes_255",
    """def f(float(B,N) X) -> (O) {
    Top(b) max=! X(b,i)
    O(b,i) = uint8(X(b,i) / Top(b) * 255)
}""",
    {"X": np.stack([counts, counts * 0], 1)},
    O=np.tile(np.uint8([255, 0]), (1000, 1)),
)
gives(
    "angle_of_a_vector_with_itself",
    "def f(float(N) X) -> (O) { O(i) = acos(X(i) / sqrt(X(i) * X(i))) }",
    {"X": counts / 997},
    O=full(1000, 0),
)
gives(
    "layer_norm_of_a_constant_row",
    """def f(float(B,N) X) -> (O) {
    Sum(b) +=! X(b,i)
    Spread(b) +=! square(X(b,i) - Sum(b) / N)
    O(b,i) = (X(b,i) - Sum(b) / N) / sqrt(Spread(b) / N + 1e-5)
}""",
    {"X": full((3, 41), 65536)},
    O=full((3, 41), 0),
)

# Regrouped products.
gives(
    "scale_keeps_a_sum_finite",
    "def f(float(M,K) A, float(N,K) B) -> (O) { O(m,n) +=! A(m,k) * B(n,k) / K }",
    {"A": full((64, 256), 1e19), "B": full((64, 256), 1e19)},
    O=full((64, 64), 1e38),
)
gives(
    "bracketed_factors_stay_together",
    """def f(float(M,K) A, float(N,K) B, float(K) W) -> (O) {
    O(m,n) +=! (exp(A(m,k)) * exp(-W(k))) * (exp(B(n,k)) * exp(-W(k)))
}""",
    {"A": full((64, 64), 60), "B": full((64, 64), 60), "W": full(64, 60)},
    O=full((64, 64), 64),
)
for size in (64, 1024):
    for name, first, rest in [("underflow", 1e30, 1e-25), ("overflow", 1e-30, 1e25)]:
        gives(
            f"three_factors_do_not_{name}_{size}",
            "def f(float(N,N) A, float(N,N) B, float(N) V) -> (O) { O(i) +=! A(i,j) * B(j,k) * V(k) }",
            {"A": full((size, size), first), "B": full((size, size), rest), "V": full(size, rest)},
            tolerance=2e-2,
            O=full(size, first * rest * rest * size * size),
        )

# Recurrences.
gives(
    "slow_moving_average",
    "def f(float(N) X, float Rate) -> (S) { S(i) = s + Rate * (X(i) - s) where s = pad(S(i-1), 1000) }",
    {"X": full(200_000, 1000), "Rate": 1e-5},
    S=full(200_000, 1000),
)
gives(
    "loan_that_pays_only_its_interest",
    "def f(float(N) Paid) -> (Owed) { Owed(i) = pad(Owed(i-1), 1600) * 1.0625 - Paid(i) }",
    {"Paid": full(360, 100)},
    Owed=full(360, 1600),
)
factors = f32([1, 1, 1, 1e30, 1e-25, 1e-25, 1e10, 1e10, 1, 1, 1, 1])
gives(
    "running_product_comes_back",
    """def f(float(N) X) -> (Last) {
    P(i) = pad(P(i-1), 1) * X(i)
    Last = P(N-1)
}""",
    {"X": factors},
    Last=f32(1),
)

# A transform's error must not reach windows that hold only small values.
signal = full((16, 40_000), 1e-3)
signal[:, 0] = 1e8
gives(
    "quiet_signal_after_a_spike",
    """def f(float(B,N) X, float(R) W) -> (Rest) {
    O(b,i) +=! X(b,i+r) * W(r)
    Rest(b,i) = O(b,i+1)
}""",
    {"X": signal, "W": full(2048, 1 / 2048)},
    tolerance=1e-3,
    Rest=full((16, 40_000 - 2048), 1e-3),
)

# Neither a crash nor days of work.
walk = CASES.rng.dirichlet(np.ones(96), 96)
gives(
    "product_of_twelve_operands",
    "def f(float(N,N) A) -> (O) { O(i0) +=! " + " * ".join(f"A(i{k},i{k + 1})" for k in range(12)) + " }",
    {"A": f32(walk)},
    O=full(96, 1),
)

# Slips that look right to someone who writes Python, and must not pass in silence.
for name, body, word in [
    ("chained_comparison", "O(i) = 0 < X(i) < 2", "comparison"),
    ("floor_division_is_no_comment", "O(i) = X(i) // 2", "comment"),
    ("whole_quotient_in_floating_arithmetic", "O(i) = X(i) * (1 / N)", "1.0"),
    ("output_read_before_it_is_written", "P(i) = pad(O(i-1), 0) + X(i)  O(i) = P(i)", "O"),
]:
    refused(name, f"def f(float(N) X) -> (O) {{\n{body}\n}}", {"X": f32([1, 5, 7, -3])}, word, line=2)
gives(
    "meant_quotients_and_comments_stay",
    """def f(float(N) X) -> (O) {
    O(i) = X(i) * (N / 2) + float(i / 2)  // 2 is the stride
}""",
    {"X": f32([1, 5, 7, -3])},
    O=f32([2, 10, 15, -5]),
)
