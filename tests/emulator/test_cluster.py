"""A real Dask scheduler and two worker processes. Any of them that addresses more than loopback fails the test."""

import json
import socket
import sys

import numpy as np
import pytest

from edge_sdk.errors import NetworkError
from edge_tools.emulator import Population
from edge_tools.emulator.workers import cluster
from edge_tools.emulator.workers.worker import as_arrays, as_payloads
from tests import processes, toy
from tests.emulator.helpers import ROUGH, assert_same, personal_plan, population, run
from tools.benchmarks import dask_cluster


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with dask_cluster.loopback_cluster(tmp_path_factory.mktemp("dask"), workers=2) as started:
        yield started
        assert dask_cluster.REFUSAL not in started.log


@pytest.fixture
def answers(monkeypatch):
    """The worker and the size of every answer."""
    seen, call = [], cluster._Actor.call

    def recording(self, record, payloads):
        answer = call(self, record, payloads)
        seen.append((self.address, sum(map(len, answer))))
        return answer

    monkeypatch.setattr(cluster._Actor, "call", recording)
    return seen


def test_a_cluster_gives_the_local_run(dask, answers):
    options = {"plan": personal_plan(), "fleet": ROUGH, "dropout": 0.1}
    assert_same(run(cluster=dask.address, **options), run(**options))
    assert len({address for address, size in answers if size}) == 2


@pytest.mark.parametrize("masked", [True, False])
def test_workers_return_one_sum_each(dask, answers, masked):
    (report,) = run(toy.plan(hidden=2048), cluster=dask.address, rounds=1, masked=masked)
    assert report.contributors == 10
    assert 1.9 < sum(size for _, size in answers) / report.upload_bytes < 2.5


def test_the_command_stays_on_loopback(dask, tmp_path):
    toy.plan().save(tmp_path / "toy.plan")
    np.savez(tmp_path / "data.npz", **dict(zip("xy", toy.examples(640), strict=True)))
    arguments = f"simulate toy.plan --data data.npz --devices 40 --rounds 2 --json --cluster {dask.address[6:]}"
    program = (sys.executable, "-P", dask_cluster.__file__, "edge_tools")
    result = processes.run(*arguments.split(), program=program, cwd=tmp_path)
    assert result.returncode == 0 and dask_cluster.REFUSAL not in result.stderr, result.stderr
    assert [json.loads(line)["loss"] for line in result.stdout.splitlines()] == [one.loss for one in run(rounds=2)]


def test_a_worker_killed_mid_round_changes_nothing_and_a_new_one_is_used(dask, answers):
    dealt, calls = population(), []

    def examples(device):
        calls.append(device)
        if len(calls) == 17:
            dask.processes[1].kill()
        return dealt.examples(device)

    remote = run(None, Population(dealt.sizes, examples), cluster=dask.address, rounds=1000)
    reports = [next(remote) for _ in range(3)]
    assert len(calls) > 30  # A round ran again.
    dask.add_workers(1)
    while len({address for address, size in answers if size}) < 3:
        reports.append(next(remote))
    remote.close()
    assert_same(reports, run(rounds=len(reports)))


@pytest.mark.parametrize(
    "address", ["", "inproc://a/1/1", ":8786", "127.0.0.1", "127.0.0.1:port", "http://127.0.0.1:1"]
)
def test_a_malformed_address_never_reaches_dask(address, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(NetworkError, match="address is like"):
        next(run(cluster=address))


def test_a_missing_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # Held, and not listening.
        with pytest.raises(NetworkError, match=r"cannot reach a Dask scheduler at tcp://127\.0\.0\.1"):
            next(run(cluster=f"127.0.0.1:{ours.getsockname()[1]}"))


def test_a_misaligned_payload_becomes_an_aligned_array():
    tensors, [payload] = as_payloads([np.arange(6, dtype=np.float32)])
    [array] = as_arrays(tensors, iter([memoryview(b"\0" + bytes(payload))[1:]]))
    assert array.flags.aligned and array.tolist() == list(range(6))
