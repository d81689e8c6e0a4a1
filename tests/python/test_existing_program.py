"""Python code that uses only the interface of the original Tensor Comprehensions runs unchanged."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
import torch

import tensor_comprehensions as tc

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# How a protobuf cache of the original begins: an entry, in it a key, in that a name.
OLD_CACHE = b"\x0a\x0c\x0a\x06\x0a\x04relu\x12\x02\x08\x01"

ECHO = """
def echo(REAL(S,L,M) near, REAL(S,L,M) far) -> (overlap) {
    overlap(a,b,t,s) +=! near(a, t + lag, mic) * far(b, s + lag, mic) where lag in 0:3
}"""
FADE = """
def fade(REAL(S,S,L,L) table, REAL rate) -> (excess, faded) {
    excess(a,b,t,s) = table(a,b,t,s) - table(a,a,t,t)
    faded(a,b,t,s) = exp(rate * min(excess(a,b,t,s), 0))
}"""


@pytest.fixture
def stream() -> Iterator[None]:
    with torch.cuda.stream(torch.cuda.Stream() if DEVICE == "cuda" else None):
        yield


def echo(near: torch.Tensor, far: torch.Tensor) -> torch.Tensor:
    return torch.einsum("atmu,bsmu->abts", near.unfold(1, 3, 1), far.unfold(1, 3, 1))


def check_echo(factory: Any) -> None:
    clips = torch.arange(24.0, device=DEVICE).view(2, 4, 3)
    assert torch.equal(
        tc.define(ECHO.replace("REAL", "float"), factory).echo(clips, clips), echo(clips, clips)
    )


def tuning_into(cache: Path, **settings: Any) -> Any:
    config = tc.TunerConfig().pop_size(3).number_elites(1).generations(1)
    config = config.mutation_rate(10).crossover_rate(70).threads(2)
    return tc.make_autotuned_options_factory(
        tuner_config=config, cache_filename=str(cache), store_to_cache=True, **settings
    )


@pytest.mark.usefixtures("stream")
@pytest.mark.parametrize(("spelling", "is_transposed"), [("float", True), ("double", False)])
def test_layers_that_share_a_factory_give_pytorchs_values(spelling: str, is_transposed: bool) -> None:
    dtype = getattr(torch, spelling)
    factory = tc.make_naive_options_factory()
    first, second = (tc.define(source.replace("REAL", spelling), factory) for source in (ECHO, FADE))
    torch.manual_seed(0)
    near, far = torch.rand(2, 2, 6, 6, dtype=dtype, device=DEVICE)
    if is_transposed:
        near, far = near.mT, far.mT
    table = first.echo(near, far)
    torch.testing.assert_close(table, echo(near, far))

    table = table.permute(1, 0, 3, 2) if is_transposed else table
    rate = torch.tensor(0.5, dtype=dtype, device=DEVICE)
    excess = table - torch.einsum("aatt->at", table)[:, None, :, None]
    torch.testing.assert_close(second.fade(table, rate)[-1], (rate * excess.clamp(max=0)).exp())


def test_a_factory_tunes_into_a_cache_that_others_load(tcc: Callable[..., Any], tmp_path: Path) -> None:
    cache = tmp_path / "options"
    check_echo(tuning_into(cache, starting_options=tc.MappingOptions("naive")))
    assert "echo" in tcc("cache", "list", cache).stdout
    check_echo(tc.make_load_from_cache_options_factory(cache_filename=str(cache)))
    check_echo(tuning_into(cache, load_from_cache=True))


def test_an_old_cache_warns_once_and_is_never_written(tmp_path: Path) -> None:
    cache = tmp_path / "options"
    cache.write_bytes(OLD_CACHE)
    with pytest.warns(UserWarning, match="options.*untuned") as warnings:
        factory = tc.make_load_from_cache_options_factory(cache_filename=str(cache))
        check_echo(factory)
        tc.define(FADE.replace("REAL", "float"), factory).fade(torch.ones(2, 2, 3, 3, device=DEVICE), 1)
    assert len(warnings) == 1
    for loads in (False, True):
        with pytest.raises(ValueError, match=r"options.*tune into a new file"):
            check_echo(tuning_into(cache, load_from_cache=loads))
    assert cache.read_bytes() == OLD_CACHE
