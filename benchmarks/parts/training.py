"""The training workloads from Python on PyTorch's tensors: forward, and a step of forward and backward."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import torch

import tensor_comprehensions as tc

from ..harness import markdown, peers, timers
from ..harness.comparing import relative_error
from ..harness.results import BACKEND, OURS, Result, Results
from ..harness.rows import Figures, Measurement, Part, Row, Settings
from ..workloads import spellings, training
from ..workloads.training import Workload, make_pass

Function = Callable[..., Any]
PASSES = ("forward", "step")


def ours(workload: Workload, settings: Settings) -> Function:
    if settings.backend:
        return peers.compiled(workload.formula, backend=tc.Backend(), fullgraph=True)
    return settings.define(workload.source)[workload.definition]


def contenders(workload: Workload, settings: Settings) -> Iterator[tuple[str, Callable[[], Function]]]:
    yield BACKEND if settings.backend else OURS, partial(ours, workload, settings)
    formulas, compiler = dict(workload.spellings), peers.compiler(settings)
    if workload.time_formula:
        formulas |= {peers.EAGER: workload.formula, "compile": workload.formula}
    for name, formula in formulas.items():
        first, _, spelling = name.partition(" ")
        if first == "compile":
            yield peers.label(compiler, spelling), partial(peers.compiled, formula, compiler)
        else:
            yield name, lambda formula=formula: formula


def prepare(workload: Workload, make: Callable[[], Function], kind: str, settings: Settings) -> Measurement:
    peers.set_up_torch()
    function, start = make(), time.perf_counter()

    def warm_pass() -> timers.Call:
        call = make_pass(
            function, workload.make_tensors(settings.small, settings.torch_device, settings.seed), kind
        )
        call()
        return call

    warm_pass()
    ready_s = round(time.perf_counter() - start, 1)
    return lambda: timers.queued(warm_pass(), settings) | {"ready_s": ready_s}


def rows(workloads: Iterable[Workload], settings: Settings) -> Iterator[Row]:
    for workload in workloads:
        for by, make in contenders(workload, settings):
            for kind in workload.passes:
                yield Row(
                    workload.name, partial(prepare, workload, make, kind, settings), workload.group, kind, by
                )


def check(workload: Workload, kind: str, settings: Settings) -> Figures:
    """A result is right if its error is at most twice that of PyTorch in the same type, plus 2e-7. Both are
    root mean squares against a wider type."""
    peers.set_up_torch()
    inputs = workload.make_tensors(settings.small, settings.torch_device, settings.seed)
    wider = torch.float32 if not settings.small and workload.dtype.itemsize == 2 else torch.float64
    exact = [
        x.detach().to(wider).requires_grad_(x.requires_grad)
        if torch.is_tensor(x) and x.is_floating_point()
        else x
        for x in inputs
    ]
    sides = [(ours(workload, settings), inputs), (workload.formula, inputs), (workload.formula, exact)]
    results = [make_pass(function, values, kind)() for function, values in sides]
    worst = 0.0
    for position, (actual, usual, expected) in enumerate(zip(*results, strict=True)):
        if actual.dtype != usual.dtype:
            raise AssertionError(f"result {position} is {actual.dtype}, not {usual.dtype}")
        error, theirs = relative_error(actual, expected), relative_error(usual, expected)
        if not error <= 2 * theirs + 2e-7:
            raise AssertionError(f"result {position} is off by {error:.2e}, PyTorch by {theirs:.2e}")
        worst = max(worst, error / theirs if theirs else 0)
    return {"of_pytorchs_error": worst}


def checks(workloads: Iterable[Workload], settings: Settings) -> Iterator[Row]:
    for workload in workloads:
        for kind in workload.passes:
            yield Row(
                workload.name,
                settings.checking(partial(check, workload, kind, settings)),
                workload.group,
                kind,
            )


def beside_definitions(results: Results, kind: str) -> list[Result]:
    """The back end's rows, each with `x` against the definition of the same workload."""
    pairs = (
        (one, results.one(name=one["name"], variant=kind)) for one in results.ours(BACKEND, variant=kind)
    )
    return [one | {"x": written["us"] / one["us"]} for one, written in pairs if written]


def tables(part: str, results: Results) -> Iterator[tuple[str, str]]:
    yield f"{part} means", markdown.means({kind: results.ours(variant=kind) for kind in PASSES})
    if part == PART.name:
        yield "backend means", markdown.means({kind: beside_definitions(results, kind) for kind in PASSES})
    header = [text for kind in PASSES for text in (f"{kind}: fastest peer", "its time", "ours", "x")]
    lines = (
        [
            *names,
            *markdown.beside_peer(one),
            *markdown.beside_peer(results.one(name=one["name"], variant="step")),
        ]
        for names, one in markdown.grouped_names(results.ours(variant="forward"))
    )
    yield part, markdown.table(["group", "workload", *header], lines)


def part_of(name: str, summary: str, workloads: Iterable[Workload]) -> Part:
    return Part(name, summary, partial(rows, workloads), partial(tables, name), partial(checks, workloads))


PART = part_of(
    "training", "26 workloads, mostly in bfloat16, forward and with gradients", training.WORKLOADS.values()
)
SPELLINGS = part_of(
    "spellings", "12 more, in other layouts, sizes and spellings", spellings.WORKLOADS.values()
)
