"""Programs in the manner of the original Tensor Comprehensions compile unchanged.

That language has no type variables, calls or `pad`. Its programs paste types and numbers into the text, and
list their temporaries as outputs.
"""

import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view


class Program(NamedTuple):
    source: str  # With REAL for the type.
    shapes: dict[str, tuple[int, ...]]
    formula: Callable[..., list[np.ndarray]]


def clip_windows(left: np.ndarray, right: np.ndarray, subscripts: str) -> list[np.ndarray]:
    return [np.einsum(subscripts, *(sliding_window_view(one, (2, 3), axis=(1, 2)) for one in (left, right)))]


def diagonal_blur(table: np.ndarray, _: np.ndarray) -> list[np.ndarray]:
    return [sum(table[:, u : u + 3, u : u + 3] for u in range(5))]


def turns(cross: np.ndarray, own: np.ndarray) -> list[np.ndarray]:
    power = np.einsum("aatt->at", own)
    ratio = np.clip((cross - 1.5) / np.sqrt(np.einsum("at,bs->abts", power, power)), -0.25, 0.25)
    return [ratio, ratio**3, np.arccos(ratio) / np.pi + np.sqrt(1 - ratio**2)]


def level(table: np.ndarray, decay: np.ndarray) -> list[np.ndarray]:
    energy = np.einsum("auvuv->a", table[:, :2, :2, :2, :2]) / 4
    return [energy, np.exp(decay * (table - 2)) / np.sqrt(energy).reshape(-1, 1, 1, 1, 1) / np.sqrt(decay)]


CLIPS = {"left": (2, 3, 5, 2), "right": (2, 3, 5, 2)}
PROGRAMS = {
    "windows that two operands share": Program(
        """def input(REAL(S,F,L,M) left, REAL(S,F,L,M) right) -> (match_score) {
               match_score(a,b,f,t,g,s) +=! (left(a, f + df, t + dt, mic) * right(b, g + df, s + dt, mic))
                   where df in 0:2, dt in 0:3
           }""",
        CLIPS,
        lambda left, right: clip_windows(left, right, "aftmuv,bgsmuv->abftgs"),
    ),
    "a summed index that only one operand has": Program(
        """def any_microphones(REAL(S,F,L,M) left, REAL(S,F,L,M) right) -> (match_score) {
               match_score(a,b,f,t,g,s) +=! left(a, f + df, t + dt, m0) * right(b, g + df, s + dt, m1)
                   where df in 0:2, dt in 0:3
           }""",
        CLIPS,
        lambda left, right: clip_windows(left, right, "aftmuv,bgsnuv->abftgs"),
    ),
    "a window along a diagonal, and an unused input": Program(
        """def diagonal_blur(REAL(S,L,L) table, REAL(S, S) spare) -> (blurred) {
               blurred(a,t,s) +=! table(a, t + u, s + u) where u in 0:5
           }""",
        {"table": (2, 7, 7), "spare": (2, 2)},
        diagonal_blur,
    ),
    "strides that leave a rest, and a statement that changes nothing": Program(
        """def coarsen(REAL(S,F,L,F,L) table) -> (coarse) {
               coarse(a,f,t,g,s) +=! table(a, 3*f + u0, 3*t + u1, 3*g + u2, 3*s + u3)
                   where u0 in 0:3, u1 in 0:3, u2 in 0:3, u3 in 0:3
               coarse(a,f,t,g,s) = coarse(a,f,t,g,s)
           }""",
        {"table": (2, 4, 6, 4, 6)},
        lambda table: [table[:, :3, :, :3].reshape(2, 1, 3, 2, 3, 1, 3, 2, 3).sum((2, 4, 6, 8))],
    ),
    "repeated indices, a pasted constant, and the name of a library definition": Program(
        """def relu(REAL(S,S,L,L) cross, REAL(S,S,L,L) own) -> (ratio, ratio_cubed, turns) {
               ratio(a,b,t,s) = max(min((cross(a,b,t,s) - 1.5)/ sqrt(own(a,a,t,t) * own(b,b,s,s)),
                   0.25), -0.25)
               ratio_cubed(a,b,t,s) = ratio(a,b,t,s) * ratio(a,b,t,s) * ratio(a,b,t,s)
               turns(a,b,t,s) = 1/3.141592653589793 * acos(ratio(a,b,t,s))
                   + sqrt(1 - ratio(a,b,t,s) * ratio(a,b,t,s))
           }""",
        {"cross": (2, 2, 5, 5), "own": (2, 2, 5, 5)},
        turns,
    ),
    "a range over part of a dimension, and a scalar": Program(
        """def level_2(REAL(S,F,L,F,L) table, REAL decay) -> (energy, levelled) {
               energy(a) +=! table(a, u, v, u, v) / (2*2) where u in 0:2, v in 0:2
               levelled(a,f,t,g,s) = 1 / sqrt(energy(a)) / sqrt(decay) * exp(decay * (table(a,f,t,g,s) - 2))
           }""",
        {"table": (2, 3, 4, 3, 4), "decay": ()},
        level,
    ),
}


@pytest.mark.parametrize("flags", [["--device=reference"], []], ids=["interpreted", "compiled"])
@pytest.mark.parametrize(("spelling", "dtype"), [("float", np.float32), ("double", np.float64)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_numpys_values(
    tcc: Callable[..., subprocess.CompletedProcess[str]],
    tmp_path: Path,
    name: str,
    spelling: str,
    dtype: type,
    flags: list[str],
) -> None:
    source, shapes, formula = PROGRAMS[name]
    (tmp_path / "program.tc").write_text(source.replace("REAL", spelling))
    rng = np.random.default_rng(2)
    inputs = {key: np.asarray(rng.uniform(1, 2, shape), dtype) for key, shape in shapes.items()}
    for key, value in inputs.items():
        np.save(tmp_path / f"{key}.npy", value)
    outputs = re.findall(r"\w+", source.split("->")[1].split("{")[0])
    files = [*(f"--in={key}={key}.npy" for key in inputs), *(f"--out={key}={key}.npy" for key in outputs)]
    tcc("run", "program.tc", *files, *flags)

    tolerance = 20 * np.finfo(dtype).eps
    for key, expected in zip(outputs, formula(*(one.astype(float) for one in inputs.values())), strict=True):
        actual = np.load(tmp_path / f"{key}.npy")
        assert (actual.dtype, actual.shape) == (dtype, expected.shape), key
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=key)
