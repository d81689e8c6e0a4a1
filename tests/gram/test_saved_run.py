import errno
import fcntl
import hashlib
import os
import re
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
PARSED_SOURCE = "9649d177a1ab814dc4d5067c38a58846498b3f29a18e9ac01c01b2a68852794d"
ARGUMENTS = {"Weight": np.array([1, 2, 3], np.float32), "scale": 2}
EXPECTED = 2 * X * ARGUMENTS["Weight"] @ X.T
TILES = 6
CHECKS = 1 + 9  # One finished tile is compared, and all pairs of these few items are tested for symmetry.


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
    assert computed == [(2, 2)] * (2 + CHECKS)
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
        assert len(computed) == TILES - finished + CHECKS
    assert counts >= {0, 1, TILES}  # The others depend on how the tiles fall into batches.


def test_an_unfinished_matrix_does_not_load(out: Path) -> None:
    with pytest.raises(ValueError, match="pickle"):
        np.load(f"{out}.partial")


def test_a_finished_matrix_is_returned_untouched(out: Path, computed: Any) -> None:
    run(out)
    before, _ = out.stat().st_mtime_ns, computed.clear()
    matrix = run(out)
    assert_array_equal(matrix, EXPECTED)
    assert (len(computed), out.stat().st_mtime_ns) == (CHECKS, before)
    assert isinstance(matrix, np.memmap)
    assert not matrix.flags.writeable


def test_comments_spacing_and_storage_do_not_matter(out: Path) -> None:
    source = "# Scaled.\n" + SOURCE.replace(" * ", "*").replace("{", "{  // The sum.")
    actual = run(out, source, x=np.asfortranarray(X, ">f8"), arguments={**ARGUMENTS, "scale": 2.0})
    assert_array_equal(actual, EXPECTED)


def with_comment(source: str, line_end: str) -> str:
    return f"# Scaled.\n{source}\n".replace("\n", line_end)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_an_edit_is_refused_whatever_the_line_ends(tmp_path: Path, line_end: str) -> None:
    out, source = tmp_path / "k.npy", SOURCE.replace("scale *", "min(scale, INFINITY) * 1.0 *")
    run(out, with_comment(source, line_end))
    for old, new in [("1.0", "1.000001"), ("INFINITY", "NAN")]:
        with pytest.raises(tc.ArgumentError, match="its `parsed_source` differs"):
            run(out, with_comment(source.replace(old, new), line_end))
    for other_end in ("\n", "\r"):
        assert_array_equal(run(out, "// Again." + other_end + with_comment(source, other_end)), EXPECTED)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_version_1_resumes_whatever_the_line_ends(out: Path, line_end: str) -> None:
    assert_array_equal(run(out, with_comment(SOURCE, line_end)), EXPECTED)


def test_version_1_resumes_by_its_parsed_source(out: Path) -> None:
    record = Path(f"{out}.run")
    record.write_text(record.read_text().replace('"source"', f'"parsed_source": "{PARSED_SOURCE}", "source"'))
    assert_array_equal(run(out), EXPECTED)


def test_a_run_that_took_its_whole_source_for_a_comment_is_judged_by_all_its_tiles(out: Path) -> None:
    record = Path(f"{out}.run")
    whole = record.read_text()
    record.write_text(re.sub(r'(?<="source": ")\w+', hashlib.sha256().hexdigest(), whole))
    before = contents(out.parent)
    edited = re.sub(r"[XY]\(.,d\)", r"min(\g<0>, 9)", SOURCE)  # The first tile stays as it is.
    with pytest.raises(tc.ArgumentError, match="other values than those saved"):
        run(out, with_comment(edited, "\r"))
    assert contents(out.parent) == before
    assert_array_equal(run(out, with_comment(SOURCE, "\r")), EXPECTED)
    assert record.read_text() == whole.replace("..", "##")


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
        (".run", lambda data: data.replace(b'"version": 1', b'"version": 3'), "a later release"),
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
