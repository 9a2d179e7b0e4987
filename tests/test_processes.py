"""Sweeps across real processes: killed ones, several devices, and a Dask cluster on this machine."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import xarray as xr
from distributed import Client, LocalCluster, get_worker
from programs import first_group
from test_cli import invoke

import sandbox_jax as sj
from sandbox_jax.sweeps import cluster

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"),
]

IN_THIS_PROCESS = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
IN_THIS_PROCESS |= {"scheduler_kwargs": {"dashboard": False}}
KILLED_AT_A_WRITE = """
import itertools, os, signal, sys, test_processes
from sandbox_jax.sweeps import saving
from sandbox_jax.sweeps import workers
saving.CHECKPOINT_SECONDS, saving._MOST_SAVING_SHARE, workers._TURN_SECONDS = 0, float("inf"), 0
writes = itertools.count()
os.fsync = lambda _: next(writes) == 20 and os.kill(os.getpid(), signal.SIGKILL)
test_processes.sweep(sys.argv[1])
"""
ON_THREE_DEVICES = """
import sys, jax
jax.config.update("jax_num_cpu_devices", 3)
import test_processes
from sandbox_jax.sweeps.program import Program
call, used = Program._call, set()
Program._call = lambda self, batch, *rest: (call(self, batch, *rest), used.update(batch.states.key.devices()))
test_processes.sweep(sys.argv[1])
assert len(used) == 3, used
"""
USERS_GAME = """
import numpy as np, sandbox_jax as sj

def reward(mean_field, params):
    return -mean_field[:, None] * np.array([[1.0, 2.0]])

def build():
    return sj.tabular_game(np.eye(2)[None].repeat(2, 0), reward, discount=0.5)
"""


def sweep(out, client=None):
    learner, grid = sj.Sandbox(episodes=50), {"inverse_temperature": [1, 3, 5]}
    return sj.sweep(sj.games.sis(), learner, 16, grid, out, errors=False, batch_size=8, client=client)


def exit_code_of(script, out):
    return subprocess.run([sys.executable, "-c", script, str(out)], cwd=Path(__file__).parent).returncode


@pytest.fixture(scope="module")
def whole():
    return sweep(None)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 60}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as two, Client(two) as client:
        yield client


def test_a_sweep_killed_and_resumed_is_the_same_bit_for_bit(tmp_path, whole):
    assert exit_code_of(KILLED_AT_A_WRITE, tmp_path) == -signal.SIGKILL
    assert list(tmp_path.glob("checkpoints/*.npz"))
    xr.testing.assert_equal(sweep(tmp_path), whole)


def test_several_devices_are_all_used_and_change_nothing(tmp_path, whole):
    assert exit_code_of(ON_THREE_DEVICES, tmp_path) == 0
    xr.testing.assert_allclose(sj.load(tmp_path), whole, atol=1e-5)


def test_a_cluster_that_loses_a_worker_gives_the_same_results(tmp_path, whole, client, monkeypatch):
    monkeypatch.setattr(cluster, "_TURN_SECONDS", 0.3)
    pids, killed = client.run(os.getpid), []

    def kill_a_busy_worker():
        while not (busy := [worker for worker, tasks in client.processing().items() if len(tasks) > 1]):
            time.sleep(0.05)
        os.kill(pids[busy[0]], signal.SIGKILL)
        killed.append(busy[0])

    threading.Thread(target=kill_a_busy_worker, daemon=True).start()
    results = sweep(tmp_path, client)
    assert killed
    xr.testing.assert_allclose(results, whole, atol=1e-5)


def test_the_command_sends_a_users_own_game_to_a_scheduler(tmp_path, client):
    (tmp_path / "mine.py").write_text(USERS_GAME)
    text = '[game]\nname = "mine:build"\n[learner]\nname = "sandbox"\nepisodes = 50\nepisode_length = 2000'
    (tmp_path / "config.toml").write_text(text)
    outcome = invoke(
        "run", tmp_path / "config.toml", "--out", tmp_path / "out", "--scheduler", client.scheduler.address
    )
    assert outcome.exit_code == 0, outcome.output
    assert sj.load(tmp_path / "out")["mean_field_error"] < 0.05


def test_unlike_workers_get_batches_of_their_own_size(monkeypatch):
    game, learner, sizes = sj.games.sis(), sj.Sandbox(episodes=4, episode_length=500), {}
    path_bytes, turn = first_group(game, learner, 1).path_bytes, cluster._cluster_turn

    def noted(payload, batch, seconds):
        sizes.setdefault(get_worker().name, set()).add(len(batch.seeds))
        return turn(payload, batch, 0)

    def limited(payloads):
        room = {0: 2, 1: 1000}[get_worker().name] * path_bytes
        return {key: machine._replace(bytes_per_slot=room) for key, machine in describe(payloads).items()}

    describe = cluster._describe_worker
    # Workers in this process find these by name, so nothing that they note is a copy.
    for name, function in {"_cluster_turn": noted, "_describe_worker": limited}.items():
        function.__module__, function.__qualname__ = cluster.__name__, name
        monkeypatch.setattr(cluster, name, function)
    with LocalCluster(n_workers=2, threads_per_worker=1, **IN_THIS_PROCESS) as unlike, Client(unlike) as client:
        results = sj.sweep(game, learner, 64, client=client)
    assert sizes == {0: {2}, 1: {8}}
    xr.testing.assert_allclose(results, sj.sweep(game, learner, 64), atol=1e-5)


def test_an_adaptive_cluster_with_no_worker_starts_one():
    with LocalCluster(n_workers=0, threads_per_worker=1, **IN_THIS_PROCESS) as empty, Client(empty) as client:
        empty.adapt(maximum=1, interval="100ms")
        assert sj.sweep(sj.games.sis(), sj.Sandbox(episodes=4, episode_length=500), 3, client=client)["finished"].all()
