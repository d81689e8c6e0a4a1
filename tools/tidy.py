"""Runs clang-tidy on the C++ sources that are named on the command line. `tools/lint` calls this.

Most of clang-tidy's time goes to the standard headers, so the sources of a folder are checked as one text.
If that text has a finding, or a private name that two of the sources define, its halves are checked in turn.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
QUIET = ["--extra-arg=-Wno-unknown-warning-option", "--extra-arg=-fno-caret-diagnostics"]
PRECOMPILED = re.compile(r'-include ("[^"]*|\S*)cmake_pch\.hxx"?')

Flags = tuple[str, ...]


def flags_by_source() -> dict[Path, Flags]:
    """The compiler's flags for each source of the build, without the compiler and `-o OBJECT -c SOURCE`."""
    entries = json.loads((ROOT / "build/compile_commands.json").read_text())
    # Clang cannot read GCC's precompiled header, and without it a missing include is found.
    commands = {Path(entry["file"]): PRECOMPILED.sub("", entry["command"]) for entry in entries}
    return {source: tuple(shlex.split(command)[1:-4]) for source, command in commands.items()}


def pass_together(sources: list[Path], flags: Flags) -> bool:
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as whole:
        whole.writelines(source.read_text() for source in sources)
        whole.flush()
        # Each source repeats the others' includes. clang-format finds those that one source repeats.
        command = [*TIDY, *QUIET, "--checks=-readability-duplicate-include", whole.name, "--", *flags]
        return subprocess.run(command, capture_output=True).returncode == 0


def passes(sources: list[Path], flags: Flags) -> bool:
    if len(sources) == 1:
        return subprocess.run([*TIDY, *QUIET, sources[0], "--", *flags]).returncode == 0
    half = len(sources) // 2
    return pass_together(sources, flags) or passes(sources[:half], flags) & passes(sources[half:], flags)


def main() -> int:
    flags = flags_by_source()
    groups: dict[tuple[Path, Flags], list[Path]] = defaultdict(list)
    for source in (Path(name).resolve() for name in sys.argv[1:]):
        groups[source.parent, flags[source]].append(source)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, groups.values(), (key[1] for key in groups)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
