import errno
import fcntl
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensor_comprehensions as tc

HERE = Path(__file__).parent
# The run in data/version_1 is of these. Never change it or them: add a folder for each new version.
SOURCE = """def scaled(float(N,D) X, float(M,D) Y, float(D) Weight, float scale) -> (G) {
    G(n,m) +=! scale * X(n,d) * Weight(d) * Y(m,d)
}"""
X = np.arange(15, dtype=np.float32).reshape(5, 3)
ARGUMENTS = {"Weight": np.array([1, 2, 3], np.float32), "scale": 2}
EXPECTED = 2 * X * ARGUMENTS["Weight"] @ X.T
TILES = 6


def run(out: Path, source: str = SOURCE, **settings: Any) -> Any:
    function = tc.define(source, device="reference").scaled
    return tc.gram(**{"network": function, "x": X, "arguments": ARGUMENTS, "out": out, **settings})


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def out(tmp_path: Path) -> Path:
    """Where a run with tiles of 2 by 2 has finished four of them."""
    shutil.copytree(HERE / "data/version_1", tmp_path, dirs_exist_ok=True)
    return tmp_path / "k.npy"


def test_version_1_resumes_with_its_own_tiles(out: Path, computed: Any) -> None:
    assert_array_equal(run(out, tile=3), EXPECTED)
    assert computed == [(2, 2)] * (2 + 1)  # One finished tile is compared.
    assert_array_equal(np.load(out), EXPECTED, strict=True)
    assert set(contents(out.parent)) == {"k.npy", "k.npy.run"}


def test_a_kill_at_any_moment_loses_no_finished_tile(tmp_path: Path, command: Any, computed: Any) -> None:
    (tmp_path / "k.tc").write_text(SOURCE)
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "w.npy", ARGUMENTS["Weight"])
    flags = ["k.tc", "x.npy", "--in=Weight=w.npy", "--in=scale=2", "--tile=2", "--device=reference", "-q"]
    report = command(sys.executable, HERE / "killed_runs.py", *flags).stdout
    counts = set()
    for number in range(int(report.split()[-1])):
        out = tmp_path / f"{number}.npy"
        finished = Path(f"{out}.run").read_text().count("#")
        counts.add(finished)
        assert finished == TILES or not out.exists()
        computed.clear()
        assert_array_equal(run(out, tile=2), EXPECTED)
        assert len(computed) == TILES - finished + 1
    assert counts >= {0, 1, TILES}  # The others depend on how the tiles fall into batches.


def test_an_unfinished_matrix_does_not_load(out: Path) -> None:
    with pytest.raises(ValueError, match="pickle"):
        np.load(f"{out}.partial")


def test_a_finished_matrix_is_returned_untouched(out: Path, computed: Any) -> None:
    run(out)
    before, _ = out.stat().st_mtime_ns, computed.clear()
    matrix = run(out)
    assert_array_equal(matrix, EXPECTED)
    assert (len(computed), out.stat().st_mtime_ns) == (1, before)
    assert isinstance(matrix, np.memmap)
    assert not matrix.flags.writeable


def test_comments_spacing_and_storage_do_not_matter(out: Path) -> None:
    source = "# Scaled.\n" + SOURCE.replace(" * ", "*").replace("{", "{  // The sum.")
    actual = run(out, source, x=np.asfortranarray(X, ">f8"), arguments={**ARGUMENTS, "scale": 2.0})
    assert_array_equal(actual, EXPECTED)


@pytest.mark.parametrize("is_finished", [False, True])
@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"x": np.where(X == 14, 14.001, X)}, "x"),
        ({"x": X[::-1]}, "x"),
        ({"x": X[:4]}, "x"),
        ({"y": X}, "y"),
        ({"source": SOURCE.replace("scale *", "1.000001 * scale *")}, "source"),
        ({"network": tc.define(SOURCE.replace("scaled", "other"), device="reference").other}, "network"),
        ({"network": tc.define(SOURCE, device="reference", strict=True).scaled}, "strict"),
        ({"arguments": {**ARGUMENTS, "scale": 2.000001}}, "arguments"),
        ({"arguments": {**ARGUMENTS, "Weight": np.ones(3, np.float32)}}, "arguments"),
    ],
)
def test_other_data_or_another_network_is_refused(
    out: Path, is_finished: bool, change: Any, key: str
) -> None:
    if is_finished:
        run(out)
    before = contents(out.parent)
    with pytest.raises(tc.ArgumentError, match=f"its `{key}` differs"):
        run(out, **change)
    assert contents(out.parent) == before


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (".run", lambda data: data.replace(b'"version": 1', b'"version": 2'), "a later release"),
        (".run", lambda data: data[:-1], "damaged"),
        (".run", lambda data: data[:-1] + b"?", "damaged"),
        (".run", lambda data: data[9:], "damaged"),
        (".run", lambda data: data.replace(b"[2, 2]", b"[2, 0]"), "damaged"),
        (".run", lambda data: b"", "damaged"),
        (".partial", lambda data: data[:-4], "wrong size"),
        (".partial", lambda data: bytes(len(data)), "other values than those saved"),
    ],
)
def test_a_damaged_run_is_refused_and_left_alone(out: Path, suffix: str, damage: Any, message: str) -> None:
    path = Path(f"{out}{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    before = contents(out.parent)
    with pytest.raises(tc.ArgumentError, match=message):
        run(out)
    assert contents(out.parent) == before


def test_files_of_unknown_origin_are_never_replaced(out: Path) -> None:
    Path(f"{out}.run").unlink()
    with pytest.raises(tc.ArgumentError, match=r"k\.npy\.run is missing"):
        run(out)
    Path(f"{out}.partial").rename(out)
    before = contents(out.parent)
    with pytest.raises(tc.ArgumentError, match="is not from this run"):
        run(out)
    assert contents(out.parent) == before


def test_deleting_the_values_starts_afresh(out: Path) -> None:
    Path(f"{out}.partial").unlink()
    assert_array_equal(run(out, x=2 * X), 4 * EXPECTED)
    out.unlink()
    assert_array_equal(run(out), EXPECTED)


def test_two_runs_cannot_share_a_path(out: Path) -> None:
    with open(f"{out}.run") as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        with pytest.raises(tc.ArgumentError, match="another process"):
            run(out)


def test_a_full_disk_shows_at_once(tmp_path: Path, computed: Any, monkeypatch: pytest.MonkeyPatch) -> None:
    def refuse(*_: int) -> None:
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", refuse)
    with pytest.raises(OSError, match="No space left on device, for a matrix of 228 bytes"):
        run(tmp_path / "k.npy")
    assert not computed
    assert not contents(tmp_path)
