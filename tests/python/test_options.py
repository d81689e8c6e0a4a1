"""Options, their factories and tuning, under the names of the original Tensor Comprehensions."""

import json
import os
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tensor_comprehensions as tc

SOURCE = "def row_sums(float(M,N) X) -> (O) { O(m) +=! X(m,n) }"
X = np.arange(6 * 40, dtype=np.float32).reshape(6, 40)


def brief() -> tc.TunerConfig:
    return tc.TunerConfig().generations(1).pop_size(2).number_elites(1).threads(2).devices("0").seed(1)


def test_compile_gives_a_function() -> None:
    row_sums = tc.compile(SOURCE, "row_sums", "naive", X)
    tc.assert_almost_equal(row_sums(X, unchecked=True), X.sum(1), X, operations=40)


def test_serialize_says_how_to_save_options() -> None:
    options = tc.Options({"s1.threads": 64})
    with pytest.raises(AttributeError, match=r"`serialize`.*json\.dumps\(options\.values\)"):
        options.serialize()
    assert tc.Options(json.loads(json.dumps(options.values))) == options


def test_a_factory_is_asked_once_for_each_shape() -> None:
    asked = []

    def factory(source: str, entry_point: str, *inputs: np.ndarray) -> tc.MappingOptions:
        asked.append((source, entry_point, inputs[0].shape))
        return tc.MappingOptions("pointwise")

    ops = tc.define(SOURCE, factory)
    for x in (X, X + 1, X[:0]):
        assert np.array_equal(ops.row_sums(x), x.sum(1))
    assert asked == [(SOURCE, "row_sums", (6, 40)), (SOURCE, "row_sums", (0, 40))]


def test_mapping_hints_warn_that_they_do_nothing() -> None:
    with pytest.warns(UserWarning, match="no effect"):
        assert tc.MappingOptions("naive").tile([4, 4]).mapToThreads([32]) == tc.MappingOptions()
    with pytest.raises(tc.ArgumentError, match=r"`fast`.*naive"):
        tc.MappingOptions("fast")


def test_the_cache_gives_back_what_autotune_found(tmp_path: Path) -> None:
    cache = tmp_path / "my model.tccache"
    load = tc.make_load_from_cache_options_factory(cache)
    with pytest.warns(UserWarning, match="no tuning cache"):
        assert load(SOURCE, "row_sums", X) == tc.MappingOptions()
    assert not cache.exists()
    best = tc.autotune(SOURCE, "row_sums", X, tuner_config=brief(), cache_filename=cache, store_to_cache=True)
    assert best.values
    assert load(SOURCE, "row_sums", X) == best
    assert np.array_equal(tc.define(SOURCE, load).row_sums(X), X.sum(1))


def test_a_cache_is_written_only_on_request(tmp_path: Path) -> None:
    row_sums = tc.autotune_and_compile(
        SOURCE, "row_sums", X, tuner_config=brief(), cache_filename=tmp_path / "c"
    )
    assert np.array_equal(row_sums(X), X.sum(1))
    assert not list(tmp_path.iterdir())


def test_a_file_that_is_no_cache_is_an_error(tmp_path: Path) -> None:
    (tmp_path / "notes").write_text("not a cache")
    with pytest.raises(tc.ArgumentError, match="notes is not a tuning cache"):
        tc.define(SOURCE, tc.make_load_from_cache_options_factory(tmp_path / "notes")).row_sums(X)


def test_ctrl_c_ends_a_search_while_other_threads_run() -> None:
    interrupter = threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT])
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        interrupter.start()
        with pytest.raises(KeyboardInterrupt):
            tc.autotune(SOURCE, "row_sums", X, tuner_config=tc.TunerConfig().budget(600))
    finally:
        interrupter.cancel()
        signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize("change", [lambda x: x + 1e-3, lambda x: x * np.nan, lambda x: x[1:]])
def test_assert_almost_equal_can_fail(change: Callable[[Any], Any]) -> None:
    expected = np.ones(3)
    tc.assert_almost_equal(expected + 1e-3, expected, expected, operations=10, precision=1e-3)
    with pytest.raises(AssertionError):
        tc.assert_almost_equal(change(expected), expected, expected)
