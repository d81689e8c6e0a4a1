"""Calls on the arrays of each framework."""

import copy
import pickle
import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest

import tensor_comprehensions as tc

SOURCE = """
# Each row's sum and sum of squares.
def moments(float(M,N) X) -> (Sum, Squares) {
    Sum(m) +=! X(m,n)
    Squares(m) +=! X(m,n) * X(m,n)
}
def scale<T>(T(N) X, T factor) -> (O) { O(i) = factor * X(i) }
def reverse(float(N) X) -> (O) { O(i) = X(N - 1 - i) where i in 0:N }
def accumulate(float(N) X) -> (O) { O(i) += X(i) }
def gather(float(N) Table, int64(M) Ids) -> (O) { O(m) = Table(Ids(m)) }
def count_to(int n) -> (O) { O(i) = i where i in 0:n }
"""
OPS = tc.define(SOURCE)
INTERPRETED = tc.define(SOURCE, device="reference")
X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)

needs_gpu = pytest.mark.skipif(tc.cuda_device_count() == 0, reason="no GPU")
Convert = Callable[[np.ndarray], Any]


def _converter(kind: str) -> Convert:
    module, _, device = kind.partition("-")
    framework = pytest.importorskip(module)
    if module == "torch":
        return lambda array: framework.tensor(array, device=device)
    if module == "jax":
        if device == "gpu" and framework.default_backend() != "gpu":
            pytest.skip("this JAX has no CUDA")
        return lambda array: framework.device_put(array, framework.devices(device)[0])
    return framework.array


MUTABLE = ["numpy", "torch-cpu", *(pytest.param(kind, marks=needs_gpu) for kind in ("torch-cuda", "cupy"))]


@pytest.fixture(params=[*MUTABLE, "jax-cpu", pytest.param("jax-gpu", marks=needs_gpu)])
def array(request: pytest.FixtureRequest) -> Convert:
    return _converter(request.param)


@pytest.fixture(params=MUTABLE)
def mutable(request: pytest.FixtureRequest) -> Convert:
    return _converter(request.param)


def test_returns_the_kind_of_array_that_it_was_given(array: Convert) -> None:
    x = array(X)
    results = OPS.moments(x)
    assert [result.tolist() for result in results] == [[6, 15], [14, 77]]
    assert all((type(one), one.dtype, one.device) == (type(x), x.dtype, x.device) for one in results)


def test_a_scalar_is_a_number_or_an_array_of_one_element(array: Convert) -> None:
    for factor in (2, 2.0, np.float32(2), np.int8(2), array(np.array(2, np.float32))):
        assert OPS.scale(array(X[0]), factor).tolist() == [2, 4, 6]


def test_a_number_stands_for_a_tensor_of_any_rank(array: Convert) -> None:
    subtract = tc.define("def f<T>(T(...) A, T(...) B) -> (O) { O(...) = A(...) - B(...) }").f
    assert subtract(10, array(X)).tolist() == [[9, 8, 7], [6, 5, 4]]


def test_takes_empty_arrays(array: Convert) -> None:
    assert OPS.scale(array(X[0, :0]), 2).tolist() == []


def test_takes_views(mutable: Convert) -> None:
    assert OPS.moments(mutable(X).T[1:])[0].tolist() == [7, 9]


def test_writes_adds_to_and_skips_outputs(mutable: Convert) -> None:
    total = mutable(np.ones(2, np.float32))
    first, second = OPS.moments(mutable(X), outputs=[tc.add_to(total), tc.SKIP])
    assert first is total
    assert (total.tolist(), second) == ([7, 16], None)
    x = mutable(X[0])
    assert OPS.reverse(x, outputs=x) is x
    assert x.tolist() == [3, 2, 1]


def test_continues_from_a_buffer_unless_told_to_overwrite() -> None:
    total = np.ones(3, np.float32)
    assert INTERPRETED.accumulate(X[0], outputs=total).tolist() == [2, 3, 4]
    assert INTERPRETED.accumulate(X[0], outputs=tc.overwrite(total)).tolist() == [1, 2, 3]


def test_a_bad_subscript_is_an_error_by_the_next_synchronize(array: Convert) -> None:
    ops = tc.define(SOURCE.replace("int64(M)", "int32(M)"))
    with pytest.raises(tc.ArgumentError, match=r"41"):
        tc.synchronize(ops.gather(array(X[0]), array(np.array([0, 41], np.int32))))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "uint64", "float16", "float64"])
def test_keeps_each_type(dtype: str) -> None:
    result = INTERPRETED.scale(X[0].astype(dtype), 2)
    assert (result.dtype, result.tolist()) == (dtype, [2, 4, 6])


def test_takes_read_only_reversed_and_broadcast_inputs() -> None:
    assert INTERPRETED.moments(np.broadcast_to(X[0, ::-1], (2, 3)))[1].tolist() == [14, 14]


def test_a_call_without_arrays_gives_numpy() -> None:
    assert np.array_equal(INTERPRETED.count_to(3), [0, 1, 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: OPS.scale(X[0]), r"X, factor"),
        (lambda: OPS.moments(X[0]), r"`X`"),
        (lambda: OPS.moments(X.astype(np.float64)), r"`X`.*double"),
        (lambda: OPS.moments(X.astype(np.complex64)), r"`X` is complex"),
        (lambda: OPS.moments(X.astype(">f4")), r"`X`.*byte order"),
        (lambda: OPS.moments(X.astype(object)), r"`X`.*numbers"),
        (lambda: OPS.moments(X.tolist()), r"`X`.*list"),
        (lambda: OPS.moments(np.ma.masked_greater(X, 2)), r"`X`.*mask"),
        (lambda: OPS.scale(X[0], "2"), r"`factor`.*str"),
        (lambda: OPS.scale(X[0], None), r"`factor`.*None"),
        (lambda: OPS.scale(X[0], 10**400), r"`factor`.*too large"),
        (lambda: OPS.scale(X[0].astype(np.int8), 300), r"`factor`.*300"),
        (lambda: OPS.gather(X[0], 1), r"`Ids`"),
        (lambda: OPS.moments(X, outputs=[None]), r"Sum, Squares"),
        (lambda: OPS.reverse(X[0], outputs=np.empty(4, np.float32)), r"`O`.*float\(4\)"),
        (lambda: OPS.reverse(X[0], outputs=np.broadcast_to(X[1], 3)), r"`O` is read-only"),
    ],
)
def test_bad_input_names_the_argument(call: Callable[[], Any], message: str) -> None:
    with pytest.raises(tc.ArgumentError, match=message):
        call()


def test_refuses_to_mix_frameworks_or_to_write_jax() -> None:
    jax_array = _converter("jax-cpu")(X[0])
    with pytest.raises(tc.ArgumentError, match=r"`Ids` is a PyTorch array.*JAX"):
        OPS.gather(jax_array, _converter("torch-cpu")(np.array([0])))
    with pytest.raises(tc.ArgumentError, match=r"`Ids` is a NumPy array.*PyTorch"):
        OPS.gather(_converter("torch-cpu")(X[0]), np.array([0]))
    with pytest.raises(tc.ArgumentError, match=r"`O` is read-only"):
        OPS.reverse(jax_array, outputs=jax_array)


@pytest.mark.parametrize("kind", ["jax-cpu", pytest.param("jax-gpu", marks=needs_gpu)])
@pytest.mark.parametrize("wide", ["int64", "uint64", "double"])
def test_jax_never_cuts_a_result_to_32_bits(kind: str, wide: str) -> None:
    total = tc.define(f"def f(int32(N) X) -> (O) {{ O +=! {wide}(X(i)) }}").f
    large, small = (_converter(kind)(np.full(4, value, np.int32)) for value in (2_000_000_001, 2))
    with pytest.raises(tc.ArgumentError, match="jax_enable_x64"):
        total(large)
    with sys.modules["jax"].enable_x64(True):
        assert total(large).item() == 8_000_000_004
    if wide != "double":
        assert (total(small).dtype, total(small).item()) == (wide.replace("64", "32"), 8)
        assert sys.modules["jax"].jit(lambda: total(small))().item() == 8


def test_a_fault_in_the_program_marks_its_place() -> None:
    with pytest.raises(tc.ProgramError, match=r"<source>:1:35: error: .*`Y`"):
        tc.define("def f(float(N) X) -> (O) { O(i) = Y(i) }")


def test_describes_its_definitions() -> None:
    assert list(OPS)[:2] == ["moments", "scale"]
    assert "sum of squares" in OPS["moments"].__doc__
    assert OPS.moments.infer(X) == [("Sum", "float32", (2,)), ("Squares", "float32", (2,))]
    with pytest.raises(AttributeError, match=r"`momments`.*moments"):
        OPS.momments(X)


def test_takes_inputs_by_name() -> None:
    assert (
        INTERPRETED.scale(factor=2, X=X[0]).tolist()
        == INTERPRETED.scale(X[0], factor=2).tolist()
        == [2, 4, 6]
    )
    for named, message in [({"X": X}, "`X` is given twice"), ({"gain": 1}, "`gain` is none of them")]:
        with pytest.raises(tc.ArgumentError, match=message):
            INTERPRETED.scale(X[0], **named)
    with pytest.raises(tc.ArgumentError, match="not given X"):
        INTERPRETED.scale(factor=2)


def test_explains_a_call_as_tcc_does(tcc: Callable[..., Any]) -> None:
    source = (
        "def f<T>(T(N,N) A) -> (O) { Square(i,j) +=! A(i,k) * A(k,j)  O(i,j) +=! Square(i,k) * Square(k,j) }"
    )
    f, a = tc.define(source).f, np.empty((2048, 2048), np.float16)
    for emit, text in (("schedule", f.explain(A=a, arch="sm_90")), ("cuda", f.cuda(a))):
        shown = tcc(
            "compile", "-", "--in=A=half:2048x2048", "--arch=sm_90", "--emit", emit, input=source
        ).stdout
        assert text.partition("notes:")[0] == shown.partition("notes:")[0]
    lead = f.explain(a, arch="sm_90").partition("notes:")[0]
    assert re.search(r"stored temporaries:\n  Square\S*, a \w+\(2048,2048\): \w", lead)
    assert "tensor cores: in step" in lead
    # Neither product can be faster than the card's peak of 1e9 operations in a microsecond.
    assert 34 < float(re.search(r"estimated time: (\S+) us", lead)[1]) < 500
    assert "tensor cores: not used" in f.explain(a.astype(np.float32), arch="sm_70")
    with pytest.raises(tc.ArgumentError, match="sm_90"):
        f.explain(a, arch="hopper")


def test_functions_survive_pickling_and_copying() -> None:
    for twin in (pickle.loads(pickle.dumps(INTERPRETED.scale)), copy.deepcopy(INTERPRETED).scale):
        assert twin(X[0], 2).tolist() == [2, 4, 6]


def test_threads_share_a_function() -> None:
    scale = tc.define(SOURCE).scale
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda factor: scale(X[0], factor).tolist(), range(200)))
    assert results == [[factor, 2 * factor, 3 * factor] for factor in range(200)]


def test_keeps_no_array_alive(array: Convert) -> None:
    x = array(X)
    OPS.moments(x)
    references = sys.getrefcount(x)
    for _ in range(10):
        OPS.moments(x)
    assert sys.getrefcount(x) == references


def test_importing_loads_no_framework(command: Callable[..., Any]) -> None:
    code = "import sys, tensor_comprehensions; print({'numpy', 'torch', 'jax', 'cupy'} & set(sys.modules))"
    assert command(sys.executable, "-c", code).stdout == "set()\n"


def test_a_call_loads_no_other_framework(command: Callable[..., Any]) -> None:
    code = """
import sys, numpy, tensor_comprehensions as tc
result = tc.library(device="reference").relu(numpy.float32([-1, 2]))
print(result, {"torch", "jax", "cupy"} & set(sys.modules))
"""
    assert command(sys.executable, "-c", code).stdout == "[0. 2.] set()\n"


@needs_gpu
def test_runs_on_the_current_stream_of_cupy() -> None:
    cupy = pytest.importorskip("cupy")
    x = cupy.array(X[0])
    result = OPS.scale(x, 1)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        OPS.scale(x, 2, outputs=result)
        graph = stream.end_capture()
        assert result.tolist() == [1, 2, 3]
        graph.launch()
        assert result.tolist() == [2, 4, 6]
