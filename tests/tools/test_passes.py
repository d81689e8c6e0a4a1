"""The flow after each pass, as `tcc compile --emit ir --after` prints it."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

Command = Callable[..., Any]

SOURCE = """
def shifted(float(N) X) -> (O) {
    Square(i) = X(i) * X(i)
    O(i) = Square(i) + 1
}
def last(float(T,N) X) -> (O) {
    S(t,n) = X(t,n) + 0.5 * pad(S(t-1,n), 0)
    O(n) = S(T-1,n)
}
def triple(float(N,N) X) -> (O) { O(m,n) +=! X(m,k) * X(k,l) * X(l,n) }
def balance(double(M,K) X) -> (O) {
    S(i,j) +=! X(i,k) * X(j,k)
    R(i) +=! exp(S(i,j))
    C(j) +=! S(i,j) / R(i)
    O(i) +=! S(i,j) * C(j)
}
"""


@pytest.fixture
def compile_(tcc: Command) -> Command:
    Path("f.tc").write_text(SOURCE)
    return lambda name, shape, *words, **settings: tcc(
        "compile", "f.tc", f"--def={name}", f"--in=X={shape}", "--arch=sm_90", *words, **settings
    )


@pytest.fixture
def flows(compile_: Command) -> Command:
    """The printed flows, by their headings."""

    def run(*words: str) -> dict[str, str]:
        _, *parts = re.split(r"^# after (.*)\n", compile_(*words, "--emit=ir").stdout, flags=re.MULTILINE)
        assert len(set(parts[::2])) == len(parts) // 2
        return {heading: flow.strip() for heading, flow in zip(parts[::2], parts[1::2], strict=True)}

    return run


@pytest.mark.parametrize("mode", [[], ["--strict"]])
def test_an_unknown_pass_lists_those_that_all_prints(
    compile_: Command, flows: Command, mode: list[str]
) -> None:
    message = compile_("shifted", 8, "--emit=ir", "--after=inlne", status=2).stderr
    assert "`inlne`" in message
    listed = re.findall(r"^  (\S+) +\w", message, re.MULTILINE)
    assert "inline" in listed
    assert list(flows("shifted", 8, "--after=all", *mode)) == listed


def test_shows_what_a_pass_changed(flows: Command) -> None:
    before, after = flows("shifted", 8, "--after=inline-elementwise", "--after=sections").values()
    assert "Square" in before
    assert "Square" not in after


def test_shows_a_ring_and_follows_the_options(flows: Command) -> None:
    call = ("last", "100000x1024", "--after=live-steps")
    (ring,) = flows(*call).values()
    assert "float(2,1024) S#1" in ring
    assert "in a ring of 2 steps of i0 with step 99999 first" in ring
    (whole,) = flows(*call, "--option=s1.ring=0").values()
    assert "float(100000,1024) S#1" in whole
    assert "ring" not in whole


def test_shows_the_fallbacks_that_mappings_add(flows: Command) -> None:
    before, after = flows("triple", "256x256", "--after=hoist", "--after=map").values()
    assert "fallback" not in before
    assert re.search(r"^fallback#\d\(i0, i1\) = reduce", after, re.MULTILINE)


def test_shows_each_section_with_the_chunks_of_the_plan(compile_: Command, flows: Command) -> None:
    demand, *sections = flows("balance", "100000x64", "--after=demand", "--after=inline").items()
    count = len(sections)
    assert (demand[0], count > 1) == ("demand", True)
    assert [heading for heading, _ in sections] == [
        f"inline, section {k + 1} of {count}" for k in range(count)
    ]
    sizes = [int(size) for _, flow in sections for size in re.findall(r"in chunks of (\d+)", flow)]
    chunks = json.loads(compile_("balance", "100000x64", "--emit=schedule", "--json").stdout)["chunks"]
    assert sizes == [loop["size"] for loop in chunks] != []


def test_a_failed_lowering_shows_the_passes_before(tcc: Command) -> None:
    source = "def f(float(N) X) -> (O) { O +=! max(X(i) - X(j), X(k) * X(l)) }"
    done = tcc("compile", "-", "--in=X=1000000", "--emit=ir", "--after=all", input=source, status=1)
    assert done.stdout == ""
    assert 0 <= done.stderr.index("# after inline\n") < done.stderr.index("error: ")


def test_after_needs_the_ir(compile_: Command) -> None:
    assert "--emit ir" in compile_("shifted", 8, "--after=inline", status=2).stderr
