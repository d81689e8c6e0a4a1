"""Programs that were written for the original Tensor Comprehensions compile unchanged."""

import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

SCRIPT = Path(__file__).parents[3] / "shared/seeds/002_9c4116e22997cb1a.txt"
pytestmark = pytest.mark.skipif(not SCRIPT.exists(), reason=f"{SCRIPT.name} is not beside the checkout")
rng = np.random.default_rng(2)


def programs() -> dict[str, str]:
    """The script builds them from templates, before its first function."""
    text = SCRIPT.read_text()
    names: dict[str, Any] = {}
    exec("import math\n" + text[text.index("template_kernel_conv") : text.index("def avg_pool2d_dim")], names)
    return dict(names["all_kernel_strs"])


def arguments_of(source: str, folder: Path) -> list[str]:
    """Images are just large enough for two windows along one side, or one if that is large."""
    window = max(map(int, re.findall(r"in 0:(\d+)", source)), default=3)
    count, height, width = (2, window + 1, 2 * window) if window < 7 else (1, window, window)
    x, y = rng.standard_normal((2, count, height, width, 3))
    pairs = {"K": (x, y), "Kxx": (x, x), "Kyy": (y, y)}
    flags = []
    for dtype, name in re.findall(r"(float|double)(?:\(.*?\))? (\w+)", source.split("->")[0]):
        value = (
            np.einsum("nijc,mklc->nmijkl", *pairs[name]) if name in pairs else {"X": x, "Y": y}.get(name, 0.7)
        )
        np.save(folder / f"{name}.npy", np.asarray(value, "f4" if dtype == "float" else "f8", order="C"))
        flags.append(f"--in={name}={name}.npy")
    return flags


def test_all_54_match_the_interpreter(
    tcc: Callable[..., subprocess.CompletedProcess[str]], tmp_path: Path
) -> None:
    sources = programs()
    assert len(sources) == 54
    for name, source in sources.items():
        (tmp_path / "kernel.tc").write_text(source)
        call = ["kernel.tc", *arguments_of(source, tmp_path)]
        outputs = re.findall(r"\w+", source.split("->")[1].split("{")[0])
        tcc(
            "run",
            *call,
            "--device=reference",
            *(f"--out={output}={output}-expected.npy" for output in outputs),
        )
        tcc("run", *call, *(f"--out={output}={output}.npy" for output in outputs))
        for output in outputs:
            actual, expected = (
                np.load(tmp_path / f"{output}.npy"),
                np.load(tmp_path / f"{output}-expected.npy"),
            )
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
            tolerance = 2000 * np.finfo(expected.dtype).eps * abs(expected).max()
            np.testing.assert_allclose(
                actual, expected, rtol=0, atol=tolerance, equal_nan=False, err_msg=name
            )
