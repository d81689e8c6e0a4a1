"""A program that was written for the original Tensor Comprehensions runs unchanged."""

import math
import runpy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
import torch

PROGRAM = Path(__file__).parents[3] / "shared/seeds/002_9c4116e22997cb1a.txt"
pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason=f"{PROGRAM.name} is not beside the checkout")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# How a protobuf cache of the original begins: an entry, in it a key, in that a name.
OLD_CACHE = b"\x0a\x0c\x0a\x06\x0a\x04relu\x12\x02\x08\x01"


@pytest.fixture
def script(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """The program less its first line, which is its name. Without a GPU its tensors stay on the host."""
    name, text = PROGRAM.read_text().split("\n", 1)
    (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    if DEVICE == "cpu":
        monkeypatch.setattr(torch.Tensor, "cuda", lambda tensor: tensor)
    return tmp_path / name


@pytest.fixture
def main(script: Path, monkeypatch: pytest.MonkeyPatch, capsys: Any) -> Callable[[str], str]:
    def run(flags: str) -> str:
        small = "--N 2 --height 4 --width 4 --generations 1 --pop_size 3 --number_elites 1 --threads 2"
        monkeypatch.setattr(sys, "argv", [script.name, *small.split(), *flags.split()])
        runpy.run_path(str(script), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def stream() -> Iterator[None]:
    with torch.cuda.stream(torch.cuda.Stream() if DEVICE == "cuda" else None):
        yield


def products(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return torch.einsum("nijc,mklc->nmijkl", x, y)


def window_mean(k: torch.Tensor) -> torch.Tensor:
    h, w = k.shape[2] - 2, k.shape[3] - 2
    return sum(k[:, :, a : a + h, b : b + w, a : a + h, b : b + w] for a in range(3) for b in range(3)) / 9


def expected_layers(k: torch.Tensor, kxx: torch.Tensor, kyy: torch.Tensor) -> dict[str, torch.Tensor]:
    xx, yy = (torch.einsum("nnijij->nij", one) for one in (kxx, kyy))
    norms = torch.einsum("nij,mkl->nmijkl", xx, yy).sqrt()
    cosine = (k / norms).clamp(-1, 1)
    traces = torch.outer(xx[:, :4, :4].mean((1, 2)), yy[:, :4, :4].mean((1, 2)))
    return {
        "conv3zp": window_mean(torch.nn.functional.pad(k, (1,) * 8)),
        "relu": norms * ((1 - cosine**2).sqrt() + cosine * (math.pi - cosine.acos())) / math.pi,
        "exponential_shifted": norms * (cosine - 1).exp(),
        "pool4": k.reshape(2, 2, *(2, 4) * 4).mean((3, 5, 7, 9)),
        "group_norm_4": k / traces.sqrt()[:, :, None, None, None, None],
    }


@pytest.mark.usefixtures("stream")
@pytest.mark.parametrize(("dtype", "is_transposed"), [(torch.float32, True), (torch.float64, False)])
def test_its_layers_give_pytorchs_values(script: Path, dtype: torch.dtype, is_transposed: bool) -> None:
    wrapper = runpy.run_path(str(script))["TCWrapper"](float32=dtype == torch.float32)
    torch.manual_seed(0)
    x, y = torch.randn(2, 2, 8, 8, 3, dtype=dtype, device=DEVICE)
    kernels = [products(*pair).contiguous() for pair in ((x, y), (x, x), (y, y))]
    if is_transposed:
        x, y = x.transpose(1, 2), y.transpose(1, 2)
        kernels = [kernel.permute(0, 1, 3, 2, 5, 4) for kernel in kernels]
    expected = expected_layers(*(kernel.double() for kernel in kernels))
    actual = {name: getattr(wrapper, name)(*kernels) for name in expected}
    expected["input"] = window_mean(products(x.double(), y.double()))
    actual["input"] = wrapper.conv3_input(x, y)
    tolerance = 100 * torch.finfo(dtype).eps
    torch.testing.assert_close(actual, expected, check_dtype=False, rtol=tolerance, atol=tolerance)
    assert {result.dtype for result in actual.values()} == {dtype}


def test_its_command_line_lists_tunes_and_loads(main: Callable[[str], str], tcc: Callable[..., Any]) -> None:
    kernel = "--exact --kernel_name kernel_conv3_input"
    untuned = main(f"{kernel} --list")
    assert "Kernels available:\n\tkernel_conv3_input\n" in untuned
    output = untuned[untuned.index("output:") :]
    assert main(f"{kernel} --tune").endswith(output)
    assert "conv3_input" in tcc("cache", "list", "tc_cache").stdout
    assert main(f"{kernel} --load_cache").endswith(output)


def test_its_old_cache_warns_once_and_is_never_written(main: Callable[[str], str], tmp_path: Path) -> None:
    cache = tmp_path / "tc_cache"
    cache.write_bytes(OLD_CACHE)
    with pytest.warns(UserWarning, match="tc_cache.*untuned") as warnings:
        assert main("--kernel_name kernel_(conv3_)?input --load_cache").count("output:") == 2
    assert len(warnings) == 1
    for flags in ("--tune", "--tune --load_cache"):
        with pytest.raises(ValueError, match=r"tc_cache.*tune into a new file"):
            main(f"--exact --kernel_name kernel_input {flags}")
    assert cache.read_bytes() == OLD_CACHE
