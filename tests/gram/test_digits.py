import re
import sys
from pathlib import Path
from typing import Any

EXAMPLE = Path(__file__).parents[2] / "examples/digits.py"


def test_a_small_run_classifies_digits_and_plots_the_matrix(command: Any, tmp_path: Path) -> None:
    report = command(sys.executable, EXAMPLE, "--images", 32).stdout
    accuracies = {name: float(value) for name, value in re.findall(r"(\w+) +([\d.]+)%", report)}
    assert accuracies.keys() == {"myrtle5", "RBF"}
    assert min(accuracies.values()) > 60  # Guessing gets 10.
    assert (tmp_path / "digits.png").read_bytes().startswith(b"\x89PNG")
