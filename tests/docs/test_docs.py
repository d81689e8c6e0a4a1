"""Runs the examples in README.md and docs/, each page from top to bottom in an empty folder, without a GPU.

tc       is saved, under the name in a first line such as `# name.tc`, and must pass `tcc check`.
console  Bash runs each `$ command`. Lines under it are its whole output, where `...` matches anything.
python   runs in one process with the page's other Python blocks.

Other languages, and any block with `norun` after its language, are left alone.
"""

import contextlib
import os
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
FENCE = re.compile(r"^( *)```(\w*)([^\n]*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


class Block(NamedTuple):
    language: str
    line: int
    text: str


def blocks_of(page: Path) -> Iterator[Block]:
    text = page.read_text()
    for fence in FENCE.finditer(text):
        if fence[2] in ("tc", "console", "python") and "norun" not in fence[3]:
            yield Block(fence[2], text.count("\n", 0, fence.start(4)), textwrap.dedent(fence[4]))


def check_command(command: str, expected: str, place: str) -> None:
    done = subprocess.run(
        ["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    expected, actual = (
        re.sub(r" +$", "", text, flags=re.MULTILINE).strip() for text in (expected, done.stdout)
    )
    pattern = ".*".join(map(re.escape, re.split(r"\s*\.\.\.\s*", expected)))
    if not (re.fullmatch(pattern, actual, re.DOTALL) if expected else done.returncode == 0):
        sys.exit(f"{place}: `{command}` ends with status {done.returncode} and prints:\n{done.stdout}")


def run_page(page: Path) -> None:
    namespace: dict[str, object] = {"__name__": "__main__"}
    for block in blocks_of(page):
        place = f"{page}:{block.line}"
        if block.language == "python":
            with contextlib.redirect_stdout(None):
                exec(compile("\n" * block.line + block.text, page, "exec"), namespace)
        elif block.language == "tc":
            named = re.match(r"# (\S+\.tc)\b", block.text)
            path = Path(named[1] if named else "unnamed.tc")
            path.write_text(block.text)
            check_command(f"tcc check {path}", "", place)
        else:
            for command, expected in COMMAND.findall(block.text):
                check_command(command, expected, place)


def outcome_of(page: Path, folder: Path) -> subprocess.CompletedProcess[str]:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        [sys.executable, __file__, page], cwd=folder, env=environment, capture_output=True, text=True
    )


PAGES = [page for page in (*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))) if any(blocks_of(page))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_work(page: Path, tmp_path: Path) -> None:
    outcome = outcome_of(page, tmp_path)
    assert outcome.returncode == 0, outcome.stderr


@pytest.mark.parametrize(
    "example", ["tc\ndef f(", "console\n$ false", "console\n$ echo 1 2\n1 ... 3", "python\nassert 1 == 2"]
)
def test_a_wrong_example_is_found(example: str, tmp_path: Path) -> None:
    page = tmp_path / "page.md"
    page.write_text(f"```{example}\n```\n")
    outcome = outcome_of(page, tmp_path)
    assert outcome.returncode == 1
    assert "page.md" in outcome.stderr


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
