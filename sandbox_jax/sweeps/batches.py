"""Cut the runs of settings that share a program into batches that suit a machine."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from sandbox_jax.core import memory
from sandbox_jax.core.limits import core_count
from sandbox_jax.games.simulated import SimulatedGame
from sandbox_jax.run import driver
from sandbox_jax.run.history import Record
from sandbox_jax.storage.checkpoints import Checkpoints
from sandbox_jax.storage.outline import as_text
from sandbox_jax.storage.rows import RunName
from sandbox_jax.sweeps.grid import Setting
from sandbox_jax.sweeps.program import Batch, Program

# A core is busy with this many paths; a simulator's step costs more to launch, and is spread over more.
# Other devices take as many as fit.
_PATHS_PER_CORE, _SIMULATED_PATHS_PER_CORE = 8, 32
_PATHS_PER_DEVICE = 65_536
# Unoptimised, a verdict takes longer by the time of about 2 S² (S + A) steps, and compiles 2 s sooner. That pays
# up to a hundredth of the run's own steps, and where run and verdict are both too short to be noticed.
_BRIEF_SHARE, _BRIEF_STEPS = 0.01, 100_000


class Machine(NamedTuple):
    """How many batches can run at once, and the memory that each may count on."""

    on_cpu: bool
    slots: int
    bytes_per_slot: int


def local_devices() -> list[jax.Device]:
    """All of the default platform's, unless the caller has chosen one."""
    chosen = jax.default_device.value
    return [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)


def local_machine(largest_path_bytes: int) -> Machine:
    devices, usable = local_devices(), memory.device_bytes() // 2
    if devices[0].platform != "cpu":
        return Machine(False, len(devices), usable)
    slots = min(max(core_count(), len(devices)), max(usable // largest_path_bytes, 1))
    return Machine(True, slots, usable // slots)


class Group:
    """The runs of settings that share a compiled program."""

    def __init__(self, settings: list[Setting], seeds: list[int], record: Record, backend: str, errors: bool) -> None:
        self.settings, self._seeds = settings, seeds
        game, learner = settings[0].game, settings[0].learner
        self.path_bytes = driver.checked_path_bytes(game, learner, record)
        self.steps_per_run = learner.episodes * learner.episode_length
        columns = zip(*map(_leaves, settings), strict=True)
        is_swept = [_differ(column) for column in columns]
        extra = 2 * game.num_states**2 * (game.num_states + game.num_actions)
        is_brief = extra < _BRIEF_SHARE * self.steps_per_run or max(extra, self.steps_per_run) < _BRIEF_STEPS
        self.program = Program(game, learner, is_swept, record, backend, jax.enable_x64.value, errors, is_brief)

    def batch_size(self, machine: Machine, asked: int | None) -> int:
        """It depends on all the runs, not on those that are left, so a resumed sweep makes the same batches."""
        runs, room = len(self.settings) * len(self._seeds), max(machine.bytes_per_slot // self.path_bytes, 1)
        if asked is not None:
            needed = min(asked, runs) * self.path_bytes
            memory.require(needed, 2 * machine.bytes_per_slot, f"A batch of {asked:,}", "Lower batch_size.")
            return min(asked, runs)
        per_core = _SIMULATED_PATHS_PER_CORE if isinstance(self.program.game, SimulatedGame) else _PATHS_PER_CORE
        most = min(per_core if machine.on_cpu else _PATHS_PER_DEVICE, room)
        size = -(-runs // (machine.slots * -(-runs // (machine.slots * most))))
        # The kernel takes 8, 4, 2 or 1 paths together, and 8 take less time than 7.
        return min(1 << (size - 1).bit_length(), most) if machine.on_cpu else size

    def runs(self) -> list[RunName]:
        return list(itertools.product((as_text(setting.values) for setting in self.settings), self._seeds))

    def runs_left(self, finished: np.ndarray) -> int:
        return sum(int((~finished[setting.place]).sum()) for setting in self.settings)

    def batches(self, size: int, finished: np.ndarray, checkpoints: Checkpoints) -> Iterator[Batch]:
        """The runs that are not `finished` [..., seed], made into batches as they are asked for."""
        jobs: list[tuple[Setting, int]] = []
        for setting in self.settings:
            for place in np.flatnonzero(~finished[setting.place]):
                jobs.append((setting, self._seeds[place]))
                if len(jobs) == size:
                    yield self._batch(jobs, size, checkpoints)
                    jobs = []
        if jobs:
            yield self._batch(jobs, size, checkpoints)

    def _batch(self, jobs: list[tuple[Setting, int]], size: int, checkpoints: Checkpoints) -> Batch:
        runs = [(as_text(setting.values), seed) for setting, seed in jobs]
        jobs = jobs + jobs[-1:] * (size - len(jobs))
        columns = zip(*(_leaves(setting) for setting, _ in jobs), strict=True)
        swept = [
            np.array(column) if flag else None for flag, column in zip(self.program.is_swept, columns, strict=True)
        ]
        return Batch(runs, swept, np.array([seed for _, seed in jobs], np.int32), checkpoints.of(runs))


def _leaves(setting: Setting) -> list[Any]:
    return jax.tree.leaves((setting.game, setting.learner))


def _differ(column: tuple[Any, ...]) -> bool:
    return any(not np.array_equal(leaf, column[0]) for leaf in {id(leaf): leaf for leaf in column}.values())
