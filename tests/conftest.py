"""What all the Python tests share: the built `tcc` and module, also for the processes that they start."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

BUILD = Path(__file__).parents[1] / "build"

os.environ["PATH"] = f"{BUILD / 'bin'}{os.pathsep}{os.environ['PATH']}"
os.environ["PYTHONPATH"] = str(BUILD / "python")
# Kernels stay out of the user's cache, while ccache keeps the place that it had during the build.
os.environ.setdefault("CCACHE_DIR", f"{os.environ.get('XDG_CACHE_HOME', Path.home() / '.cache')}/ccache")
os.environ["XDG_CACHE_HOME"] = str(BUILD / "test-cache")
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Else JAX takes most of a GPU's memory.


@pytest.fixture
def command(tmp_path: Path) -> Callable[..., subprocess.CompletedProcess[str]]:
    """Runs a command in `tmp_path` and checks its exit status. Other keywords go to `subprocess.run`."""

    def run(*words: object, status: int = 0, **settings: Any) -> subprocess.CompletedProcess[str]:
        settings = {"cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **settings}
        done = subprocess.run([str(word) for word in words], text=True, errors="replace", **settings)
        assert done.returncode == status, f"{done.stdout}{done.stderr}"
        return done

    return run


@pytest.fixture
def tcc(command: Callable[..., Any]) -> Callable[..., subprocess.CompletedProcess[str]]:
    """As `command`, for the arguments of `tcc`."""
    return lambda *words, **settings: command("tcc", *words, **settings)
