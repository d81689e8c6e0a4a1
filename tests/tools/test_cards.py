"""`tcc compile` plans for a card that is not at hand as that card would."""

import json
import subprocess
from collections.abc import Callable

import pytest

Tcc = Callable[..., subprocess.CompletedProcess[str]]

PRODUCT = "def f(half(M,K) A, half(K,N) B) -> (C) { C(m,n) +=! A(m,k) * B(k,n) }"
FILTER = "def f(float(M) A, float(K) B) -> (C) { C(i) +=! A(i+k) * B(k) }"


@pytest.mark.parametrize(
    ("source", "large", "small", "library"),
    [
        (PRODUCT, ("2048x2048", "2048x2048"), ("32x32", "32x32"), "cuBLASLt"),
        (FILTER, ("1000000", "20000"), ("1000000", "16"), "cuFFT"),
    ],
)
def test_the_schedule_shows_the_library_calls_of_a_card(
    tcc: Tcc, source: str, large: tuple[str, str], small: tuple[str, str], library: str
) -> None:
    def calls_library(shapes: tuple[str, str], *flags: str) -> bool:
        inputs = ("--in", f"A={shapes[0]}", "--in", f"B={shapes[1]}")
        done = tcc("compile", "-", *inputs, "--emit", "schedule", "--json", *flags, input=source)
        return any(library in step for step in json.loads(done.stdout)["steps"])

    for card in ((), ("--arch", "sm_75"), ("--arch", "sm_90"), ("--arch", "sm_120", "--device", "emulator")):
        assert calls_library(large, *card), card
        assert not calls_library(small, *card), card
    assert not calls_library(large, "--device", "emulator")
