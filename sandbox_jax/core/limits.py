"""The memory and the cores that this process may use: the machine's, less what cgroups, Slurm and `ulimit` withhold."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_MEBIBYTE = 2**20


def host_bytes() -> int:
    limits = [psutil.virtual_memory().total, *_ulimits()]
    for folder in _groups("memory"):
        limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
    cores = _slurm("CPUS_ON_NODE") or 1
    limits += [_MEBIBYTE * (_slurm("MEM_PER_NODE") or cores * _slurm("MEM_PER_CPU"))]
    return min(limit for limit in limits if limit > 0)


def core_count() -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _groups("cpu"):
        share = _numbers(folder / "cpu.max") or _numbers(folder / "cpu.cfs_quota_us") + _numbers(
            folder / "cpu.cfs_period_us"
        )
        limits += [math.ceil(share[0] / share[1])] if len(share) == 2 else []
    limits += [_slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")]
    return min(limit for limit in limits if limit > 0)


def _ulimits() -> list[int]:
    """Only Linux and FreeBSD have these in psutil, and macOS does not enforce them."""
    kinds = [getattr(psutil, name) for name in ("RLIMIT_AS", "RLIMIT_DATA") if hasattr(psutil, name)]
    return [psutil.Process().rlimit(kind)[0] for kind in kinds]


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, in either version of the hierarchy."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.is_file() else ():
        _, controllers, place = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(place.lstrip("/"))
            yield from (_CGROUPS / (controllers and controller) / each for each in (own, *own.parents))


def _numbers(path: Path) -> list[int]:
    """Those in a cgroup's file. It holds "max" or −1 where there is no limit."""
    try:
        return [int(word) for word in path.read_text().split() if word.isdigit()]
    except OSError:
        return []


def _slurm(name: str) -> int:
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdigit() else 0
