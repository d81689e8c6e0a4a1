import itertools
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from numpy.testing import assert_array_equal

import tensor_comprehensions as tc

ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, keeps Ray to the loopback address.
    "RAY_USAGE_STATS_ENABLED": "0",
}


@pytest.fixture(scope="module")
def cluster() -> Iterator[Any]:
    """Two nodes on this machine, with a core each. The first claims a GPU, even if there is none."""
    # The paths of Ray's sockets would be too long under pytest's folders.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.setenv("RAY_TMPDIR", folder)
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        ray = pytest.importorskip("ray")
        from ray.cluster_utils import Cluster

        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before its settings"
        # Even with the dashboard and usage statistics off, this server asks the clouds' metadata services.
        patch.setattr(ray._private.node.Node, "start_api_server", lambda *_, **__: None)
        nodes = Cluster()
        try:
            for gpus in (1, 0):
                nodes.add_node(
                    num_cpus=1,
                    num_gpus=gpus,
                    resources={"TPU": 0},
                    object_store_memory=80 << 20,
                    include_dashboard=False,
                    include_log_monitor=False,
                    no_monitor=True,
                )
            yield nodes
        finally:
            nodes.shutdown()


def before_tile(monkeypatch: pytest.MonkeyPatch, number: int, act: Callable[[Any], None]) -> None:
    from tensor_comprehensions._gram.cluster import ClusterWorkers

    compute, numbers = ClusterWorkers.compute, itertools.count()

    def act_and_compute(workers: ClusterWorkers, x: Any, y: Any) -> Any:
        if next(numbers) == number:
            act(workers)
        return compute(workers, x, y)

    monkeypatch.setattr(ClusterWorkers, "compute", act_and_compute)


def process_ids(workers: Any) -> list[int]:
    import ray

    return ray.get([actor.__ray_call__.remote(lambda _: os.getpid()) for actor in workers._actors])


def test_a_run_survives_the_loss_of_all_its_workers(
    cluster: Any, kernels: Any, points: Any, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    killed = []

    def kill(workers: Any) -> None:
        killed.extend(process_ids(workers))
        for process_id in killed:
            os.kill(process_id, signal.SIGKILL)

    before_tile(monkeypatch, 5, kill)
    x = points(15, 3)
    assert_array_equal(tc.gram(kernels.dot, x, tile=2, ray=cluster.address, out=tmp_path / "k.npy"), x @ x.T)
    assert len(set(killed) - {os.getpid()}) == 2
    assert not sys.modules["ray"].is_initialized()


def test_a_run_survives_a_machine_that_never_returns(
    cluster: Any, kernels: Any, points: Any, monkeypatch: pytest.MonkeyPatch
) -> None:
    def remove_node(workers: Any) -> None:
        assert len(process_ids(workers)) == 2
        cluster.remove_node(*cluster.worker_nodes, allow_graceful=False)

    before_tile(monkeypatch, 5, remove_node)
    x, y = points(15, 3), points(9, 3)
    assert_array_equal(tc.gram(kernels.dot, x, y, tile=2, ray=cluster.address), x @ y.T)
    assert not cluster.worker_nodes


def test_faults_reach_the_caller_whose_connection_stays(cluster: Any, kernels: Any, points: Any) -> None:
    import ray

    x = points(6, 3) % 3
    x[5, 0] = 3
    with ray.init(cluster.address):
        with pytest.raises(tc.ArgumentError, match="range"):
            tc.gram(kernels.lookup, x, x, tile=2, ray=cluster.address)
        with pytest.raises(tc.ArgumentError, match="not cuda:1"):
            tc.gram(kernels.dot, x, ray=cluster.address, device="cuda:1")
        assert ray.is_initialized()


def test_a_cluster_with_gpus_computes_on_them(cluster: Any, points: Any) -> None:
    dot = tc.define("def dot(float(N,D) X, float(M,D) Y) -> (G) { G(n,m) +=! X(n,d) * Y(m,d) }").dot
    x = points(15, 3)
    if tc.cuda_device_count():
        assert_array_equal(tc.gram(dot, x, tile=4, ray=cluster.address), x @ x.T)
    else:
        with pytest.raises(tc.DeviceError, match=r"CUDA|GPU"):
            tc.gram(dot, x, tile=4, ray=cluster.address)


def test_only_a_cluster_needs_ray(kernels: Any, points: Any, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(sys.modules, "ray", None)
    x = points(3, 3)
    assert_array_equal(tc.gram(kernels.dot, x), x @ x.T)
    with pytest.raises(tc.DeviceError, match="pip install ray"):
        tc.gram(kernels.dot, x, ray="auto")
