"""The `tc-gram` command."""

import argparse
import contextlib
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from .._core import ArgumentError, Error, InternalError, cuda_device_count
from .._program import Function, define, library
from .._tuning import make_load_from_cache_options_factory
from .matrix import gram

_FAULT, _BUG, _INTERRUPTED = 1, 70, 128 + signal.SIGINT


def _binding(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"`{text}` is not NAME=VALUE")
    for number_type in (int, float):
        with contextlib.suppress(ValueError):
            return name, number_type(value)
    return name, Path(value)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tc-gram",
        description="Computes the kernel matrix of one or two data sets. The same command resumes it.",
        epilog="example: tc-gram library:myrtle10 train.npy --out kernel.npy",
    )
    add = parser.add_argument
    add("file", metavar="FILE", help="a .tc file, - for standard input, or library:NAME")
    add("x", metavar="X.npy", help="the items of the rows")
    add("y", metavar="Y.npy", nargs="?", help="the items of the columns; by default those of the rows")
    add("-o", "--out", metavar="PATH.npy", required=True, help="appears when the matrix is finished")
    add("--extends", metavar="PATH.npy", help="a finished matrix of the data's first items, to take over")
    add("--def", dest="name", help="the definition, if FILE has several")
    add(
        "--in",
        dest="arguments",
        metavar="NAME=VALUE",
        type=_binding,
        action="append",
        default=[],
        help="a number or a .npy file for each parameter after the first two",
    )
    add("--layout", help="the images' axes, such as NCHW, where the shape leaves doubt")
    add("--dtype", help="the type to compute in; by default float64 for float64 data, else float32")
    add("--device", action="append", help="cuda:N, cpu or reference, repeatable; by default every GPU")
    add("--tile", metavar="N", type=int, help="how many items of each data set a tile takes")
    add("--ray", metavar="ADDRESS", help="compute on the Ray cluster at HOST:PORT, or auto")
    add("--cache", metavar="PATH", help="a tuning cache")
    add("--strict", action="store_true", help="the language's strict numerics")
    add("-q", "--quiet", action="store_true", help="show no progress bar")
    return parser


def _read_source(file: str) -> str:
    try:
        return (sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()).decode()
    except UnicodeDecodeError:
        raise ArgumentError(f"{file} is not a program: it is not UTF-8 text") from None


def _choose_function(flags: argparse.Namespace) -> Function:
    factory = make_load_from_cache_options_factory(flags.cache) if flags.cache else None
    if flags.file.startswith("library:"):
        return library(factory, strict=flags.strict)[flags.name or flags.file.removeprefix("library:")]
    program = define(_read_source(flags.file), factory, strict=flags.strict)
    names = list(program)
    if flags.name is None and len(names) != 1:
        raise ArgumentError(f"{flags.file} defines ({', '.join(names)}): choose one with --def")
    return program[flags.name or names[0]]


def _run(flags: argparse.Namespace) -> None:
    function = _choose_function(flags)
    if not (flags.device or flags.ray or cuda_device_count()):
        print("tc-gram: there is no GPU, so this runs on the cpu", file=sys.stderr)
    matrix = gram(
        function,
        flags.x,
        flags.y,
        out=flags.out,
        extends=flags.extends,
        arguments=dict(flags.arguments),
        layout=flags.layout,
        dtype=flags.dtype,
        device=flags.device,
        tile=flags.tile,
        ray=flags.ray,
        progress=not flags.quiet,
    )
    print(f"{flags.out}: {matrix.dtype}({','.join(map(str, matrix.shape))})")


def main(arguments: Sequence[str] | None = None) -> int:
    flags = _parser().parse_intermixed_args(arguments)
    try:
        _run(flags)
    except KeyboardInterrupt:
        print("tc-gram: interrupted; the same command resumes", file=sys.stderr)
        return _INTERRUPTED
    except Exception as error:
        if isinstance(error, InternalError) or not isinstance(error, Error | OSError | MemoryError):
            traceback.print_exc()
            return _BUG
        message = str(error).rstrip()
        is_located = message.startswith("<source>:")
        print(
            message.replace("<source>", flags.file) if is_located else f"tc-gram: {message}", file=sys.stderr
        )
        return _FAULT
    return 0


if __name__ == "__main__":
    sys.exit(main())
