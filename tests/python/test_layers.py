"""The interface of TC 0.1."""

import pickle
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.nn.functional as F

import tensor_comprehensions as tc
from tensor_comprehensions.mapping_options import Options

CONSTANTS = {
    "sH": 2,
    "sW": 1,
    "kH": 2,
    "kW": 3,
    "sh": 2,
    "sw": 1,
    "L": 2,
    "s": 3,
    "constant": 0.5,
    "eps": 0.01,
}
CONSTANTS |= {"momentum": 0.1, "dimParams": "A, B", "dimIndices": "a, b"}
MATRIX, IMAGE, FILTER = (3, 4), (2, 3, 5, 4), (2, 3, 2, 2)
IDS = torch.tensor([[2, 0, 1]], dtype=torch.int32)


def grouped(x: Any, f: Any, bias: Any, stride: Any = 1) -> Any:
    return F.conv2d(x.flatten(1, 2), f.flatten(0, 1), bias.flatten(), stride, groups=2).unflatten(1, (2, -1))


LAYERS: dict[str, tuple[Any, ...]] = {
    "abs": (torch.abs, MATRIX),
    "add": (torch.add, (3,), (3,)),
    "avgpool": (lambda x: F.avg_pool2d(x, (2, 3), (2, 1)), IMAGE),
    "batch_matmul": (torch.bmm, (2, 3, 4), (2, 4, 5)),
    "batchnorm": (lambda x, *_: F.batch_norm(x, None, None, training=True, eps=0.01), IMAGE, (3,), (3,)),
    "cast": (lambda x: (x + 0.5).int(), MATRIX),
    "concat": (lambda x, z: torch.stack([x.T, z.T], 1), MATRIX, MATRIX),
    "convolution": (F.conv2d, IMAGE, FILTER, (2,)),
    "convolution_strided": (lambda *inputs: F.conv2d(*inputs, (2, 1)), IMAGE, FILTER, (2,)),
    "copy": (torch.clone, MATRIX),
    "copy2D": (torch.clone, MATRIX),
    "cosine": (torch.cos, (3,)),
    "cosine_similarity": (F.cosine_similarity, MATRIX, MATRIX),
    "fcrelu": (lambda *inputs: F.linear(*inputs).relu(), MATRIX, (2, 4), (2,)),
    "fully_connected": (F.linear, MATRIX, (2, 4), (2,)),
    "group_convolution": (grouped, (1, *IMAGE), (2, *FILTER), (2, 2)),
    "group_convolution_strided": (
        lambda *inputs: grouped(*inputs, (2, 1)),
        (1, *IMAGE),
        (2, *FILTER),
        (2, 2),
    ),
    "indexing": (lambda x, rows: x[rows[:2]], MATRIX, IDS[0]),
    "layernorm": (lambda x: F.layer_norm(x, [4], eps=0.01), (2, 3, 4)),
    "lookup_table": (lambda table, ids: table[ids].sum(-1), MATRIX, IDS),
    "matmul": (torch.mm, MATRIX, (4, 2)),
    "maxpool": (lambda x: F.max_pool2d(x, (2, 3), (2, 1)), IMAGE),
    "relu": (torch.relu, MATRIX),
    "scale": (lambda x: 3 * x, MATRIX),
    "sigmoid": (torch.sigmoid, IMAGE),
    "small_mobilenet": (
        lambda x, f, bias, *_: F.conv2d(x, f[:, None], bias, groups=3).relu(),
        (3, 4, 4),
        (3, 2, 2),
        (3,),
        (2, 3),
        (2,),
    ),
    "softmax": (lambda x: x.softmax(1), MATRIX),
    "Tanh": (torch.tanh, (3,)),
    "tensordot": (lambda x, z: torch.einsum("nadyx,ndbyx->nabyx", x, z), (1, 2, 3, 2, 2), (1, 3, 4, 2, 2)),
    "transpose": (lambda x: x.permute(1, 0, 3, 2), IMAGE),
}


@pytest.mark.parametrize("name", tc.database)
def test_each_layer_of_the_database_computes_what_its_name_says(name: str) -> None:
    torch.manual_seed(0)
    expected, *shapes = LAYERS[name]
    inputs = [torch.randn(one, requires_grad=True) if isinstance(one, tuple) else one for one in shapes]
    entry = tc.database[name]
    layer = tc.define(
        entry["lang"] + entry.get("grad", ""),
        name=name,
        training="grad" in entry,
        backward=f"{name}_grad",
        constants=CONSTANTS if "{{" in entry["lang"] else None,
        device="reference",
    )
    result = layer(*inputs, options=Options("naive"))
    torch.testing.assert_close(result[0] if isinstance(result, list) else result, expected(*inputs))
    if "grad" in entry:
        torch.testing.assert_close(
            *(torch.autograd.grad(one.sum(), inputs) for one in (result, expected(*inputs)))
        )


TRAINED = """
def layer(float(N) X, float(N) W) -> (Square, Y) { Square(n) = X(n) * X(n)  Y(n) = Square(n) * W(n) }
def layer_grad(float(N) X, float(N) W, float(N) G) -> (A, B) { A(n) = 10 * G(n)  B(n) = 20 * G(n) }
"""


def trained(**settings: Any) -> Any:
    return tc.define(
        TRAINED,
        name="layer",
        training=True,
        backward="layer_grad",
        reorder_function=lambda given: given[1:],
        **settings,
    )


def test_a_backward_goes_by_position_after_the_gradients_are_reordered() -> None:
    x, w, buffers = (
        torch.full((2,), 3.0, requires_grad=True),
        torch.ones(2, requires_grad=True),
        [torch.zeros(2), torch.zeros(2)],
    )
    square, y = trained(device="reference")(
        x, w, options=[tc.Options("conv"), tc.CudaMappingOptions("mlp")], outputs=buffers
    )
    (square + 2 * y).sum().backward()
    assert [one.tolist() for one in (x.grad, w.grad, buffers[1])] == [[20, 20], [40, 40], [9, 9]]


def test_tuning_fills_the_cache_files_that_a_call_reads(tmp_path: Path, recwarn: Any) -> None:
    cache = str(tmp_path / "layer")
    found = trained().autotune(
        (8,), (8,), cache=cache, **tc.small_sizes_autotuner_settings | {"generations": 0}
    )
    assert [type(options) for options in found] == [tc.Options] * 2
    for suffix in (".options", ".cuda"):
        assert {path.stem for path in tmp_path.glob(f"*{suffix}")} == {"layer", "layer_backward"}
    x = torch.ones(8, device="cuda" if tc.cuda_device_count() else "cpu")
    for settings in ({"cache": cache}, {"options": found}):
        assert trained()(2 * x, x, **settings)[1].tolist() == [4] * 8
    assert not [warning for warning in recwarn if "tuning cache" in str(warning.message)]


def test_an_output_that_the_loss_ignores_gives_the_backward_zeros() -> None:
    x, w = (torch.ones(2, requires_grad=True) for _ in range(2))
    trained(device="reference")(x, w)[0].sum().backward()
    assert [x.grad.tolist(), w.grad.tolist()] == [[0, 0], [0, 0]]


@pytest.mark.parametrize("backend", ["aot_eager", "tc"])
def test_the_first_call_breaks_no_graph(backend: str) -> None:
    layer = trained(device="reference")

    @torch.compile(backend=tc.Backend() if backend == "tc" else backend, fullgraph=True, dynamic=True)
    def model(x: Any, w: Any, buffers: Any) -> Any:
        return layer(x, w, options=tc.Options("mlp"))[1] + layer(x, w, outputs=buffers)[1]

    for size, learns in [(2, True), (3, True), (3, False)]:
        x, w = (torch.full((size,), 3.0, requires_grad=learns) for _ in range(2))
        buffers = [torch.zeros(size), torch.zeros(size)]
        result = model(x, w, buffers)
        assert (result.tolist(), buffers[1].tolist()) == ([54] * size, [27] * size)
        if learns:
            assert torch.autograd.grad(result.sum(), x)[0].tolist() == [20] * size
    torch.compiler.reset()


def test_a_layer_of_compiled_code_can_be_pickled() -> None:
    layer, x = tc.define(TRAINED, name="layer", device="reference"), torch.ones(2)
    torch.compile(lambda x: layer(x, x), backend="eager", fullgraph=True)(x)
    assert pickle.loads(pickle.dumps(layer))(x, 2 * x)[1].tolist() == [2, 2]


def test_switches_are_accepted_and_the_rest_says_what_to_use() -> None:
    assert [
        tc.logtostderr(True),
        tc.GlobalDebugInit(["--dump_cuda=true"]),
        tc.SetDebugFlags(dump_cuda=True),
    ] == [None] * 3
    with pytest.raises(AttributeError, match="`define` or `compile`"):
        tc.TcCompilationUnit()
    with pytest.raises(tc.ArgumentError, match="CuPy"):
        tc.define(TRAINED, name="layer", inject_kernel="kernel", cuda_code="")
    with pytest.raises(tc.ArgumentError, match="`name=`"):
        tc.define(TRAINED, training=True)
    with pytest.raises(tc.ArgumentError, match="doubled"):
        tc.define(TRAINED, name="layer", constants={"a": 1})(torch.ones(1), torch.ones(1))
