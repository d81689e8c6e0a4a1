"""Drivers and GPUs of other kinds than this machine's, played by mock_cuda.cpp."""

import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tensor_comprehensions as tc

Command = Callable[..., Any]

MOCK = Path(__file__).parents[2] / "build/mock-cuda"
NETWORK = ("library:myrtle5", "--in", "X=2x8x8x3", "--in", "Y=2x8x8x3")

PRELUDE = '''
import ctypes, os, sys
import numpy as np
import tensor_comprehensions as tc
from tensor_comprehensions import _core
from tensor_comprehensions._frameworks import TYPE_NAMES

mock = ctypes.CDLL("libcuda.so.1")
counter = lambda name: ctypes.c_long.in_dll(mock, "mock_" + name)

def on_gpu(*values, dtype="float32"):
    array = np.array(values, dtype)
    tensor = _core.make_tensor(TYPE_NAMES.index(dtype), list(array.shape), 0)
    tensor.write(array, 0)
    return tensor

SOURCE = """def gather(float(N) Table, int64(M) Ids) -> (O) { O(m) = Table(Ids(m)) }
def reverse(float(N) X) -> (O) { O(i) = X(N - 1 - i) }
def dot(float(M,D) X, float(N,D) Y) -> (G) { G(m,n) +=! X(m,d) * Y(n,d) }"""
ops = tc.define(SOURCE)

def gather_badly(ops, count):
    arguments = on_gpu(1, 2, 3), on_gpu(*[7] * count, dtype="int64")
    output = on_gpu(*[0] * count)
    if "MOCK_CUDA" in os.environ:
        mock.mock_meet_bad_subscript(7)
    ops.gather(*arguments, outputs=output)

def error_of(action):
    try:
        action()
    except tc.Error as error:
        return f"{type(error).__name__}: {error}"
'''


@pytest.fixture
def python(command: Command) -> Command:
    return lambda script: command(sys.executable, "-c", PRELUDE + textwrap.dedent(script), timeout=120)


@pytest.fixture
def driver(monkeypatch: pytest.MonkeyPatch) -> Callable[..., None]:
    def install(**settings: int) -> None:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(MOCK), prepend=":")
        monkeypatch.setenv("MOCK_CUDA", "1")
        for name, value in settings.items():
            monkeypatch.setenv(f"MOCK_CUDA_{name.upper()}", str(value))

    return install


@pytest.fixture(params=["mock", "real"])
def each_gpu(request: pytest.FixtureRequest, driver: Callable[..., None]) -> None:
    if request.param == "mock":
        driver()
    elif tc.cuda_device_count() == 0:
        pytest.skip("no GPU")


def fault_of(count: int) -> str:
    return (
        "<source>:1:51: error: the subscript 7 is out of range for Table, whose extent Table.0 is 3\n"
        f"note: in an earlier call of gather(float(3) Table, int64({count}) Ids) on cuda:0\n"
    )


@pytest.mark.usefixtures("each_gpu")
@pytest.mark.parametrize("then", ["pass", "del other"])
def test_the_next_call_of_any_function_reports_a_bad_subscript_once(python: Command, then: str) -> None:
    done = python(f"""
        x, y = on_gpu(1, 2), on_gpu(0, 0)
        ops.reverse(x, outputs=y)
        other = tc.define(SOURCE)
        gather_badly(other, 5)
        {then}
        import gc; gc.collect()
        mock.cuCtxSynchronize()
        print(error_of(lambda: ops.reverse(x, outputs=y)))
        print(error_of(lambda: ops.reverse(x, outputs=y)))
    """)
    assert (done.stdout, done.stderr) == (f"ArgumentError: {fault_of(5)}None\n", "")


@pytest.mark.usefixtures("each_gpu")
@pytest.mark.parametrize("program", ["ops", "tc.define(SOURCE)"])
def test_a_bad_subscript_in_the_last_call_is_printed_at_exit(python: Command, program: str) -> None:
    assert python(f"gather_badly({program}, 4); import gc; gc.collect()").stderr == fault_of(4)


@pytest.mark.usefixtures("each_gpu")
def test_a_forked_child_is_refused_the_gpu_but_has_the_cpu(python: Command) -> None:
    done = python("""
        x, y, ids = on_gpu(1, 2), on_gpu(0, 0), on_gpu(1, 0, dtype="int64")
        ops.gather(x, ids, outputs=y)
        if os.fork() == 0:
            print(error_of(lambda: ops.gather(x, ids, outputs=y)))
            print(error_of(lambda: ops.reverse(x, outputs=y)))
            print(error_of(lambda: on_gpu(1)))
            rows = np.float32([[1, 2]])
            print(error_of(lambda: tc.gram(ops.dot, rows, progress=False)))
            print(tc.gram(ops.dot, rows, device="cpu", progress=False))
            sys.exit()
        assert os.wait()[1] == 0
        ops.gather(x, ids, outputs=y)
        tc.synchronize(y)
    """)
    *errors, matrix = done.stdout.splitlines()
    assert [error.startswith("DeviceError") and "forked" in error for error in errors] == [True] * 4
    assert matrix == "[[5.]]"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"version": 11080}, "too old: it supports CUDA 11.8"),
        ({"start": 803}, "unsupported driver combination"),
    ],
)
def test_an_unfit_driver_is_named_wherever_a_device_is_chosen(
    driver: Callable[..., None], python: Command, tcc: Command, settings: dict[str, int], cause: str
) -> None:
    driver(**settings)
    assert cause in tcc("run", *NETWORK, "--out", "G=g.npy", status=1).stderr
    tcc("run", *NETWORK, "--out", "G=g.npy", "--device", "reference")
    compiled = tcc("compile", *NETWORK)
    assert cause in compiled.stderr
    assert "__global__" in compiled.stdout
    error, matrix = python("""
        rows = np.float32([[1, 2]])
        print(error_of(lambda: tc.gram(ops.dot, rows, progress=False)))
        print(tc.gram(ops.dot, rows, device="cpu", progress=False))
    """).stdout.splitlines()
    assert cause in error
    assert matrix == "[[5.]]"


@pytest.mark.parametrize("settings", [{"start": 100}, {"start": 100, "version": 11080}, {"start": 34}])
def test_a_driver_without_a_gpu_leaves_the_host(
    driver: Callable[..., None], python: Command, settings: dict[str, int]
) -> None:
    driver(**settings)
    script = "print(tc.cuda_device_count(), tc.gram(ops.dot, np.float32([[1, 2]]), progress=False))"
    assert python(script).stdout == "0 [[5.]]\n"


def test_tcc_runs_on_a_gpu_without_memory_pools(
    driver: Callable[..., None], tcc: Command, tmp_path: Path
) -> None:
    driver(pools=0)
    assert tcc("run", "library:relu", "--in", "X=8", "--out", "Y=o.npy").stderr == ""
    assert np.load(tmp_path / "o.npy").shape == (8,)


def test_without_memory_pools_blocks_are_reused_in_order_and_bounded(
    driver: Callable[..., None], python: Command
) -> None:
    driver(pools=0)
    python("""
        MIB = 1 << 20

        def allocations_in(*sizes):
            before = counter("allocations").value
            for size in sizes:
                x = _core.make_tensor(TYPE_NAMES.index("float32"), [size // 4], 0)
                ops.reverse(x, outputs=x)  # Needs a copy of `x`.
                del x
            return counter("allocations").value - before - len(sizes)

        assert allocations_in(MIB, MIB, MIB) == 1
        assert counter("event_waits").value == 2
        assert allocations_in(3 * MIB, 7 * MIB) == 2
        assert counter("allocated_bytes").value == 4 * MIB  # At most an eighth of 64 MiB stays.
        assert allocations_in(31 * MIB) == 1  # Fits only once those are freed.
        assert "out of memory" in error_of(lambda: allocations_in(33 * MIB))

        assert allocations_in(MIB) == 1
        for capture in (1, 2):  # A graph shares its blocks with no other graph, and with no call.
            counter("capture").value = capture
            assert allocations_in(MIB, MIB) == 1
        counter("capture").value = 0
        assert allocations_in(31 * MIB) == 1
        assert counter("allocated_bytes").value == 2 * MIB
    """)


@pytest.mark.usefixtures("each_gpu")
@pytest.mark.parametrize("number", ["3", "np.array(3)"])
def test_a_gpu_writes_no_result_into_the_hosts_memory(python: Command, number: str) -> None:
    done = python(f"""
        fill = tc.define("def fill(int64 n) -> (O) {{ O(i) = n where i in 0:4 }}", device="cuda:0").fill
        print(error_of(lambda: fill({number})))
        print(error_of(lambda: fill(3, outputs=on_gpu(0, 0, 0, 0, dtype="int64"))))
    """)
    refused, accepted = done.stdout.splitlines()
    assert refused.startswith("ArgumentError: `fill` runs on cuda:0, but no argument is an array there")
    assert accepted == "None"
