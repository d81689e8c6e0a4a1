"""The `cpu` device as the command meets it: compilers, widths of vectors, threads and tuning."""

import json
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

Tcc = Callable[..., Any]

SOURCE = """
def f(half(M,K) X, float(N,K) W, int(M) Ids) -> (O) {
    S(m,n) +=! X(m,k) * W(n,k)
    Sum(m) +=! exp(S(m,n) / 8)
    O(m,n) = exp(S(m,n) / 8) / Sum(m) + pad(W(2 * n - 1, Ids(m)), 0) where n in 0:N
}
"""
CALL = ("f.tc", "--in", "X=x.npy", "--in", "W=w.npy", "--in", "Ids=ids.npy", "--device", "cpu")


@pytest.fixture
def expected(tmp_path: Path) -> Any:
    random = np.random.default_rng(0)
    x, w = random.normal(size=(301, 67)).astype(np.float16), random.normal(size=(203, 67)).astype(np.float32)
    ids = random.integers(0, 67, 301, np.int32)
    (tmp_path / "f.tc").write_text(SOURCE)
    for name, values in {"x": x, "w": w, "ids": ids}.items():
        np.save(tmp_path / f"{name}.npy", values)
    powers = np.exp(x.astype(np.float64) @ w.T / 8)
    return powers / powers.sum(1, keepdims=True) + np.pad(w, ((1, 203), (0, 0)))[:406:2, ids].T


def result(tcc: Tcc, **environment: str) -> Any:
    tcc("run", *CALL, "--out", "O=o.npy", env={**os.environ, **environment})
    return np.load("o.npy")


@pytest.mark.parametrize("compiler", ["c++", "clang++"])
def test_each_compiler_takes_each_width(tcc: Tcc, expected: Any, compiler: str) -> None:
    if not shutil.which(compiler):
        pytest.skip(f"no {compiler}")
    for bits in ("128", "256", "512"):
        actual = result(tcc, TC_HOST_COMPILER=compiler, TC_CPU_VECTOR_BITS=bits)
        assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.usefixtures("expected")
def test_the_number_of_threads_changes_no_bit(tcc: Tcc) -> None:
    assert_array_equal(result(tcc, OMP_NUM_THREADS="1"), result(tcc, OMP_NUM_THREADS="64"))


def test_a_kernel_is_not_found_again_for_other_instructions(tcc: Tcc, tmp_path: Path) -> None:
    """The kernel has no vectors, so its text is the same for all widths."""
    if " avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("the processor has one width")
    compiler = tmp_path / "compiler"
    compiler.write_text(f'#!/bin/sh\n[ "$1" = --version ] || echo >> {tmp_path}/calls\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    environment = {**os.environ, "TC_HOST_COMPILER": str(compiler), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    call = ("run", "ops.tc", "--def", "copy", "--in", "X=1x1", "--out", "O=o.npy", "--device", "cpu")
    for bits, calls in [("256", 1), ("128", 2), ("256", 2)]:
        tcc(*call, env={**environment, "TC_CPU_VECTOR_BITS": bits})
        assert (tmp_path / "calls").read_text().count("\n") == calls


@pytest.mark.usefixtures("expected")
@pytest.mark.parametrize(
    ("variable", "message"), [("TC_HOST_COMPILER", "install g++"), ("TC_CPU_VECTOR_BITS", "128, 256 or 512")]
)
def test_a_bad_setting_is_an_error_with_advice(tcc: Tcc, variable: str, message: str) -> None:
    done = tcc("run", *CALL, "--out", "O=o.npy", status=1, env={**os.environ, variable: "missing"})
    assert message in done.stderr


@pytest.mark.usefixtures("expected")
def test_the_source_that_is_shown_compiles(tcc: Tcc, command: Tcc) -> None:
    tcc("compile", *CALL, "--emit", "cpp", "-o", "f.cpp", env={**os.environ, "TC_CPU_VECTOR_BITS": "128"})
    command("c++", "-std=c++17", "-w", "-fsyntax-only", "f.cpp")
    assert "__global__ void" in tcc("compile", *CALL, "--emit", "cuda").stdout


def test_tuning_serves_the_cpu_and_leaves_older_entries_whole(tcc: Tcc, tmp_path: Path) -> None:
    cache = shutil.copy(Path(__file__).parents[1] / "autotune/version_1.tccache", tmp_path)
    (tmp_path / "rows.tc").write_text("def row_sum(float(M,N) X) -> (O) { O(m) +=! X(m,n) }")
    call = ("rows.tc", "--in", "X=8x300", "--cache", cache, "--json", "--device")

    def entries() -> list[Any]:
        return list(json.loads(tcc("cache", "list", cache, "--json", "--program", "rows.tc").stdout))

    def origins() -> list[str]:
        return [json.loads(tcc("bench", *call, device).stdout)["options"] for device in ("cpu", "emulator")]

    older = entries()
    assert origins() == ["default", "cache"]
    trials = json.loads(tcc("tune", *call, "cpu", "--generations", 1, "--pop-size", 4).stdout)["trials"]
    assert len(trials) == 4
    assert origins() == ["cache", "cache"]
    assert [entry for entry in entries() if entry["model"] == "cpu"] == older
    assert not any(entry["stale"] for entry in entries())


def test_tuning_takes_tasks_that_no_gpu_could_launch(tcc: Tcc) -> None:
    source = "def f(float(M,K) X, float(N,K) W) -> (O) { S(m,n) +=! X(m,k) * W(n,k)  O(m) max=! S(m,n) }"
    call = ("-", "--in", "X=96x20", "--in", "W=20000x20", "--device", "cpu")
    schedule = tcc("compile", *call, "--emit", "schedule", input=source).stdout
    assert max(map(int, re.findall(r"(\d+) KiB of cache", schedule))) > 228  # A GPU's shared memory.
    done = tcc("tune", *call, "--cache", "work", "--generations", 1, "--pop-size", 3, "--json", input=source)
    assert len(json.loads(done.stdout)["trials"]) == 3
