"""Users' files stay, damage is noticed, and the machine's limits are kept."""

import errno
import fcntl
import json
import os
import resource
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from typer.testing import CliRunner

import sandbox_jax as sj
from sandbox_jax import report
from sandbox_jax.cli.commands import app
from sandbox_jax.core import limits
from sandbox_jax.storage import files, store

SAMPLE = Path(__file__).parent / "data" / "format_1" / "finished"


def run(out):
    return sj.sweep(sj.games.sis(), sj.Sandbox(episodes=6, episode_length=300), 2, out=out, errors=False)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    run(folder := tmp_path_factory.mktemp("saved"))
    return folder


@pytest.fixture
def out(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "out")


def test_a_report_beside_a_users_files_of_the_same_names_takes_others(tmp_path):
    shutil.copy(SAMPLE / "results.nc", tmp_path / "old.nc")
    for name in ("runs.csv", "report.html"):
        (tmp_path / name).write_text("mine")
    for _ in range(2):
        assert "report-2.html" in CliRunner().invoke(app, ["report", str(tmp_path / "old.nc")]).output
    assert {path.name for path in tmp_path.glob("r*")} == {"runs.csv", "runs-2.csv", "report.html", "report-2.html"}
    assert [(tmp_path / name).read_text() for name in ("runs.csv", "report.html")] == ["mine"] * 2
    assert "runs-2.csv has every run" in (tmp_path / "report-2.html").read_text("utf-8")


def test_only_figures_as_they_were_written_are_replaced_or_removed(out, monkeypatch):
    folder, results = out / "figures", sj.load(out)
    stale, edited = (files.write_own(folder / f"episodes-lr={rate}.png", b"drawn") for rate in (1, 2))
    copied = Path(shutil.copy(stale, folder / "error-lr=0.1.png"))
    edited.write_bytes(b"drawn on")

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"Cannot write '.*error\.png': No space"):
        patch.setattr(os, "fsync", full)
        report.save_figures(results, folder)
    assert stale.exists()
    written = report.save_figures(results, folder)
    assert set(folder.glob("*.png")) == {*written, edited, copied}
    store.clear(out)
    assert set(folder.glob("*.png")) == {edited, copied}


def damaged(content, step):
    """The bytes with 16 of them zeroed or cut off, at places all through."""
    for place in [*range(0, len(content), step), len(content) - 16]:
        zeroed = content[:place] + bytes(len(content[place : place + 16])) + content[place + 16 :]
        yield from [zeroed, content[:place]] if zeroed != content else [content[:place]]


def test_damage_anywhere_in_the_results_is_named(out):
    path = out / "results.nc"
    for content in damaged(path.read_bytes(), 13):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"results\.nc' cannot be read"):
            sj.load(out)


def test_damage_anywhere_in_a_piece_is_named_or_changes_nothing(out, caplog):
    path = min((out / "pieces").iterdir())
    expected = dict(store.saved_rows(out, "pieces"))[path]
    for content in damaged(path.read_bytes(), 29):
        path.write_bytes(content)
        caplog.clear()
        if (rows := dict(store.saved_rows(out, "pieces"))[path]) is None:
            assert path.name in caplog.text
        else:
            np.testing.assert_equal(vars(rows), vars(expected))


def test_a_copy_that_xarray_has_edited_and_saved_still_opens(out):
    xr.load_dataset(out / "results.nc").isel(seed=[1]).to_netcdf(out / "one.nc")
    xr.testing.assert_equal(sj.load(out / "one.nc"), sj.load(out).isel(seed=[1]))


def test_a_config_file_that_lacks_a_part_is_named_and_mended(out, caplog):
    whole, expected = json.loads((out / "sweep.json").read_text()), sj.load(out)
    partial = [{key: whole[key] for key in whole if key != gone} for gone in whole]
    for content in [
        *partial,
        {"format_version": 1},
        whole | {"values": {}},
        whole | {"format_version": "one"},
        [],
        None,
    ]:
        (out / "sweep.json").write_text(json.dumps(content))
        caplog.clear()
        xr.testing.assert_identical(run(out), expected)
        assert "sweep.json' is cut short or damaged" in caplog.text


def test_a_rename_is_followed_by_a_sync_of_its_folder(tmp_path, monkeypatch):
    path, seen = tmp_path / "file", []
    monkeypatch.setattr(os, "fsync", lambda each: seen.append((stat.S_ISDIR(os.fstat(each).st_mode), path.exists())))
    files.write_whole(path, lambda file: file.write(b"x"))
    assert seen == [(False, False), (True, True)]


WITHOUT_LOCKS = """
import errno, fcntl, sys
from sandbox_jax.storage import store
def refuse(*_): raise OSError(errno.ENOSYS, "no locks here")
fcntl.flock, store._LEASE_SECONDS = refuse, 2.0
with store.claimed(sys.argv[1]):
    print(flush=True)
    input()
"""


@pytest.mark.slow
def test_without_locks_a_live_claim_holds_and_a_killed_one_lapses(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "no locks here")

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(store, "_LEASE_SECONDS", 2.0)
    command = [sys.executable, "-c", WITHOUT_LOCKS, str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(ValueError, match="in use by another sweep"), store.claimed(tmp_path):
            pass
        holder.kill()
    # As if it had run on another node, where nobody can see that its process is gone.
    (tmp_path / ".lease").write_text((tmp_path / ".lease").read_text().replace(os.uname().nodename, "elsewhere"))
    with store.claimed(tmp_path) as folder:
        assert folder == tmp_path


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """64 cores, and cgroups in a folder of the test's."""
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    return tmp_path


@pytest.mark.parametrize(
    "contents",
    [
        {
            "membership": "0::/job/step",
            "job/memory.max": "5000000",
            "job/step/memory.max": "max",
            "job/cpu.max": "max 100000",
            "job/step/cpu.max": "250000 100000",
        },
        {
            "membership": "4:memory:/elsewhere\n3:cpu,cpuacct:/job\n2:pids:/",
            "memory/memory.limit_in_bytes": "5000000",
            "cpu/cpu.cfs_quota_us": "-1",
            "cpu/cpu.cfs_period_us": "100000",
            "cpu/job/cpu.cfs_quota_us": "300000",
            "cpu/job/cpu.cfs_period_us": "100000",
        },
    ],
    ids=["version 2", "version 1"],
)
def test_cgroups_limit_memory_and_cores(machine, contents):
    for name, text in contents.items():
        (machine / name).parent.mkdir(parents=True, exist_ok=True)
        (machine / name).write_text(text)
    assert (limits.host_bytes(), limits.core_count()) == (5_000_000, 3)
    with pytest.raises(ValueError, match=r"the limit here is 5\.0 MB"):
        sj.games.malware(points=1000)


def test_slurm_limits_memory_and_cores(machine, monkeypatch):
    assert limits.core_count() == 64
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "8")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "10")
    assert (limits.host_bytes(), limits.core_count()) == (80 * 2**20, 8)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "30")
    assert (limits.host_bytes(), limits.core_count()) == (30 * 2**20, 4)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_ulimit_limits_memory():
    before, lower = resource.getrlimit(resource.RLIMIT_DATA), limits.host_bytes() - 4096
    resource.setrlimit(resource.RLIMIT_DATA, (lower, before[1]))
    try:
        assert limits.host_bytes() == lower
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
