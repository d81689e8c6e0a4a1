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


def test_the_model_runs_from_its_shipped_cache(
    output_of: Callable[..., str], monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    output = output_of(EXAMPLES / "tuned_model" / "model.py")
    assert output.startswith("tuned on cpu")
    assert float(output.split()[-1]) < 1e-4


def test_the_model_tunes_itself(output_of: Callable[..., str], tmp_path: Path) -> None:
    shutil.copytree(EXAMPLES / "tuned_model", tmp_path / "model", ignore=shutil.ignore_patterns("*.tccache"))
    output = output_of(tmp_path / "model" / "model.py", "--tune", "1")
    assert output.startswith("tuned")
    assert float(output.split()[-1]) < 1e-4
