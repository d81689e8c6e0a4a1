"""What each command prints, and its exit status."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

Command = Callable[..., Any]
MOMENTS = ("ops.tc", "--def", "moments", "--in", "X=8x30", "--in", "gain=2")


def test_check_is_silent_without_a_call_and_lists_the_outputs_with_one(tcc: Command) -> None:
    assert tcc("check", "ops.tc").stdout == ""
    assert tcc("check", *MOMENTS).stdout == "Sum: float(8)\nSquares: float(8)\n"
    huge = ("ops.tc", "--def", "copy", "--in", "X=double:1000000x1000000")
    assert tcc("check", *huge).stdout == "O: double(1000000,1000000)\n"


def test_an_error_in_a_program_marks_its_place(tcc: Command) -> None:
    done = tcc("check", "-", input="def f(float(N) X) -> (O) {\n  O(i) = Y(i)\n}", status=1)
    heading, line, mark = done.stderr.splitlines()[:3]
    assert heading.startswith("<stdin>:2:10: error: ")
    assert line[mark.index("^")] == "Y"
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("emit", "start"),
    [("cuda", b"__global__"), ("ptx", b".target sm_80"), ("cubin", b"\x7fELF"), ("ir", b"Sum")],
)
def test_compile_needs_no_gpu(tcc: Command, emit: str, start: bytes) -> None:
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    assert tcc("compile", *MOMENTS, "--emit", emit, "--arch", "sm_80", "-o", "out", env=hidden).stdout == ""
    assert start in Path("out").read_bytes()


def test_an_option_changes_a_decision_of_the_schedule(tcc: Command) -> None:
    def decisions(*words: str) -> dict[str, Any]:
        schedule = json.loads(tcc("compile", *MOMENTS, "--emit", "schedule", "--json", *words).stdout)
        assert schedule["kernels"] == len(schedule["steps"]) > 0
        return {decision["name"]: decision for decision in schedule["decisions"]}

    name, decision = next(item for item in decisions().items() if len(item[1]["candidates"]) > 1)
    other = next(value for value in decision["candidates"] if value != decision["value"])
    assert decisions("--option", f"{name}={other}")[name]["value"] == other
    assert "no decision `s99.x`" in tcc("compile", *MOMENTS, "--option", "s99.x=1").stderr


def test_bench_prints_a_line_of_json(tcc: Command) -> None:
    result = json.loads(tcc("bench", *MOMENTS, "--device", "emulator", "--json").stdout)
    assert (result["options"], result["kernels"]) == ("default", 1)
    assert min(result["us"], result["compile_ms"]) > 0


def test_says_when_it_falls_back_to_the_cpu(tcc: Command) -> None:
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    call = ("run", *MOMENTS, "--out", "Sum=a.npy", "--out", "Squares=b.npy")
    assert tcc(*call, env=hidden).stderr == "tcc: no CUDA device was found, so this runs on the cpu\n"
    assert "tcc: error: " in tcc(*call, "--device", "cuda:0", env=hidden, status=1).stderr


def test_an_output_starts_from_the_values_given_for_it(tcc: Command) -> None:
    np.save("x.npy", np.float32([1, 2]))
    call = ("ops.tc", "--def", "accumulate", "--in", "X=x.npy", "--in", "O=x.npy", "--device", "reference")
    tcc("run", *call, "--out", "O=o.npy")
    assert np.load("o.npy").tolist() == [2, 4]


def test_the_library_shows_text_that_compiles(tcc: Command) -> None:
    assert "myrtle5" in [line.split()[0] for line in tcc("library", "list").stdout.splitlines()]
    inputs = ("--in", "X=2x8x8x3", "--in", "Y=3x8x8x3")
    shown = tcc("check", "-", *inputs, input=tcc("library", "show", "myrtle5").stdout)
    assert shown.stdout == tcc("check", "library:myrtle5", *inputs).stdout == "G: float(2,3)\n"


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("", 2, "Usage"),
        ("frobnicate", 2, "frobnicate"),
        ("run ops.tc", 2, "--out"),
        ("check ops.tc --fast", 2, "--fast"),
        ("check ops.tc --def copy --in X", 2, "NAME=VALUE"),
        ("check ops.tc --def copy --in X=2x2 --in X=2x2", 2, "`X` twice"),
        ("check ops.tc --device gpu", 2, "cuda:N, cpu, emulator and reference"),
        ("compile ops.tc --emit asm", 2, "schedule"),
        ("compile ops.tc --arch hopper", 2, "sm_90"),
        ("check missing.tc", 1, "missing.tc cannot be read"),
        ("check .", 1, "cannot be read"),
        ("check library:myrtle6", 1, "myrtle5"),
        ("check library:no_such_thing", 1, " more\n"),
        ("check ops.tc --in X=2x2", 1, "--def: copy, moments"),
        ("check ops.tc --def coppy", 1, "`copy`"),
        ("check ops.tc --def moments --in X=2x2", 1, "`gain`"),
        ("check ops.tc --def moments --in Y=2x2", 1, "X, gain"),
        ("check ops.tc --def copy --in X=2,2", 1, "a shape such as 8x32"),
        ("check ops.tc --def copy --in X=doble:2x2", 1, "`double`"),
        ("check ops.tc --def moments --in X=2x2 --in gain=1,5", 1, "a number"),
        ("run ops.tc --def copy --in X=2x2 --out P=p.npy", 1, "gives O"),
        ("compile ops.tc --def copy --in X=2x2 --emit ptx --arch sm_11", 1, "sm_11"),
    ],
)
def test_a_mistake_gets_its_status_and_a_message(tcc: Command, line: str, status: int, said: str) -> None:
    done = tcc(*line.split(), status=status)
    assert said in done.stderr
    assert done.stdout == ""


def test_a_full_standard_output_is_an_error(tcc: Command) -> None:
    with open("/dev/full", "w") as full:
        assert "standard output" in tcc("check", *MOMENTS, stdout=full, status=1).stderr
