"""The Python programs in examples/. The one in C++ is built and run by tests/package."""

import re
import runpy
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
import torch

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def output_of(monkeypatch: pytest.MonkeyPatch, capsys: Any) -> Iterator[Callable[..., str]]:
    def run(script: Path, *arguments: str) -> str:
        monkeypatch.setattr(sys, "argv", [script.name, *arguments])
        runpy.run_path(str(script), run_name="__main__")
        return capsys.readouterr().out

    yield run
    torch.set_default_device(None)


def test_the_layer_passes_gradcheck_and_trains(output_of: Callable[..., str]) -> None:
    output = output_of(EXAMPLES / "torch_layer.py")
    assert "gradcheck: True" in output
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < losses[0] / 20


def test_the_tuned_model_runs_as_shipped_and_after_tuning(
    output_of: Callable[..., str], tmp_path: Path
) -> None:
    script = Path(shutil.copytree(EXAMPLES / "tuned_model", tmp_path / "model")) / "model.py"
    shipped, tuned = output_of(script), output_of(script, "--tune", "1")
    assert tuned.startswith("tuned")
    assert all(float(output.split()[-1]) < 1e-4 for output in (shipped, tuned))
