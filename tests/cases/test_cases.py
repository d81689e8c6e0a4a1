"""Runs each case through `tcc`, on each device."""

import os
import re
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest

import tensor_comprehensions as tc
from benchmarks.harness import tcc
from benchmarks.harness.comparing import compare

from . import additions, language, numerics
from .case import Case

CASES = {case.name: case for case in (*language.CASES, *numerics.CASES, *additions.CASES)}
DEVICES = ["reference", "emulator", "cpu", *["cuda:0"] * bool(tc.cuda_device_count())]
Runs = dict[tuple[str, str], Future[None]]


def run(case: Case, device: str, folder: Path) -> None:
    call = ["run", *tcc.call_flags(case.source, "f", case.inputs, folder), "--device", device]
    paths = {name: folder / f"out{position}.npy" for position, name in enumerate(case.outputs or ["O"])}
    call += [f"--out={name}={path}" for name, path in paths.items()]
    if case.outputs:
        tcc.succeed(*call, timeout=300)
        for name, expected in case.outputs.items():
            compare(name, np.load(paths[name]), expected, expected.dtype, case.tolerance)
        return
    done = tcc.attempt(*call, timeout=20)
    # The quoted line of the program is left out: it would hold the expected words by itself.
    message = " ".join(re.findall(r"(?:error|note|help): .*", done.stderr.replace(str(folder), "")))
    assert done.returncode == 1 and message, done.stderr
    assert case.line is None or f".tc:{case.line}:" in done.stderr
    for word in case.error:
        assert re.search(rf"(?<!\w){re.escape(word)}(?!\w)", message, re.IGNORECASE)
    assert not paths["O"].exists()


@pytest.fixture(scope="module")
def runs(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Runs:
    """Runs all the selected cases, as many at a time as there are cores.

    They end before the first test does: pytest changes the environment between tests, and a process that
    another thread starts at that moment fails with "Bad address".
    """
    tests = [item for item in request.session.items if getattr(item, "function", None) is test_case]
    chosen = [(item.callspec.params["name"], item.callspec.params["device"]) for item in tests]
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        started = {
            (name, device): pool.submit(run, CASES[name], device, tmp_path_factory.mktemp("case"))
            for name, device in chosen
        }
        wait(started.values())
    finally:
        pool.shutdown(cancel_futures=True)
    return started


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("device", DEVICES)
def test_case(name: str, device: str, runs: Runs) -> None:
    runs[name, device].result()


def test_no_two_cases_share_a_name() -> None:
    assert len(CASES) == sum(len(module.CASES) for module in (language, numerics, additions))


@pytest.mark.parametrize(
    "wrong",
    [
        {"outputs": {"O": np.float32([2, 5])}},
        {"outputs": {"O": np.float64([2, 4])}},
        {"error": ("X",)},
    ],
)
def test_a_wrong_expectation_fails(wrong: dict, tmp_path: Path) -> None:
    case = Case("twice", "def f(float(N) X) -> (O) { O(i) = 2 * X(i) }", {"X": np.float32([1, 2])}, **wrong)
    with pytest.raises(AssertionError):
        run(case, "reference", tmp_path)
