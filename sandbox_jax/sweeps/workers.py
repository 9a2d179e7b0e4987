"""Where batches run: on this machine's cores and devices, or on a Dask cluster. Both are executors of short turns."""

import abc
import copy
import dataclasses
import functools
import itertools
import pickle
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from typing import Any

from sandbox_jax.core import memory
from sandbox_jax.sweeps import batches
from sandbox_jax.sweeps.batches import Machine
from sandbox_jax.sweeps.program import Batch, Program

# A turn on a cluster sends the states there and back, so it is longer.
_LOCAL_TURN_SECONDS, _CLUSTER_TURN_SECONDS = 0.5, 4.0
# Saving is looked at this often while no batch is back; and Ctrl-C waits this long for turns to end.
_WAKE_SECONDS, _PARTING_SECONDS = 0.5, 2.0
USER_MODULE_PREFIX = "_sandbox_jax_user_"

Task = tuple[Program, Batch]


class Workers(abc.ABC):
    machine: Machine
    _executor: Executor

    def __init__(self) -> None:
        self._running: dict[Future[Batch], tuple[Program, int]] = {}

    @abc.abstractmethod
    def warm_up(self, tasks: list[Task]) -> None:
        """Compile each task's program."""

    @abc.abstractmethod
    def _submit(self, program: Program, batch: Batch, slot: int) -> Future[Batch]: ...

    def _most_running(self) -> int:
        return self.machine.slots

    def turns(self, tasks: Iterable[Task]) -> Iterator[tuple[Program, Batch] | None]:
        """Each batch after each of its turns, until all have ended; and None now and then while none is back."""
        tasks = iter(tasks)
        while True:
            busy = {slot for _, slot in self._running.values()}
            free = [slot for slot in range(self._most_running()) if slot not in busy]
            for slot, (program, batch) in zip(free, tasks, strict=False):
                self._running[self._submit(program, batch, slot)] = program, slot
            if not self._running:
                return
            back = wait(self._running, _WAKE_SECONDS, FIRST_COMPLETED).done
            if not back:
                yield None
            for future in back:
                (program, slot), batch = self._running[future], future.result()
                yield program, batch
                del self._running[future]
                if batch.outcome is None:
                    self._running[self._submit(program, batch, slot)] = program, slot

    def abandon(self) -> list[Task]:
        """Give no batch another turn. Returns those whose last one ends well within a moment."""
        running, self._running = self._running, {}
        ended = wait(running, _PARTING_SECONDS)
        for future in ended.not_done:
            future.cancel()
        return [(running[future][0], future.result()) for future in ended.done if future.exception() is None]

    def stop(self) -> None:
        self.abandon()
        self._executor.shutdown(wait=False)


class LocalWorkers(Workers):
    """A thread for each core or each device. A batch stays on its device."""

    def __init__(self, largest_path_bytes: int) -> None:
        super().__init__()
        self.machine = batches.local_machine(largest_path_bytes)
        self._devices = batches.local_devices()[: self.machine.slots]
        self._executor = ThreadPoolExecutor(self.machine.slots)

    def warm_up(self, tasks: list[Task]) -> None:
        for (program, batch), device in itertools.product(tasks, self._devices):
            program.warm_up(batch, device)

    def _submit(self, program: Program, batch: Batch, slot: int) -> Future[Batch]:
        return self._executor.submit(program.work, batch, _LOCAL_TURN_SECONDS, self._devices[slot % len(self._devices)])


class ClusterWorkers(Workers):
    """Dask places the turns, and repeats those of a worker that dies. Workers need no shared disk."""

    def __init__(self, client: Any) -> None:
        super().__init__()
        if not hasattr(client, "get_executor"):
            raise ValueError(f"client = {client!r} is not allowed: it must be a dask.distributed.Client.")
        self._client, self._executor = client, client.get_executor(pure=False)
        self._payloads: dict[int, bytes] = {}
        on_cpu, bytes_per_slot = self._executor.submit(_describe_worker).result()
        self.machine = Machine(on_cpu, max(sum(client.nthreads().values()), 1), bytes_per_slot)

    def warm_up(self, tasks: list[Task]) -> None:
        """Workers compile on their first turn. Packing each program once lets them recognise it later."""
        import cloudpickle

        # A file beside a config is not on the workers' path, so its code must travel too.
        for name in [name for name in sys.modules if name.startswith(USER_MODULE_PREFIX)]:
            cloudpickle.register_pickle_by_value(sys.modules[name])
        self._payloads = {
            id(program): cloudpickle.dumps((program, dataclasses.replace(batch, parked=[]))) for program, batch in tasks
        }

    def _most_running(self) -> int:
        """A queue keeps workers busy while results travel, and tells an adaptive cluster to grow."""
        return 2 * sum(self._client.nthreads().values()) + 2

    def _submit(self, program: Program, batch: Batch, slot: int) -> Future[Batch]:
        return self._executor.submit(_cluster_turn, self._payloads[id(program)], batch, _CLUSTER_TURN_SECONDS)


def _describe_worker() -> tuple[bool, int]:
    from distributed import get_worker

    worker, on_cpu = get_worker(), memory.default_device().platform == "cpu"
    available = (on_cpu and worker.memory_manager.memory_limit) or memory.device_bytes()
    return on_cpu, available // 2 // worker.state.nthreads


@functools.lru_cache(maxsize=16)
def _unpacked(payload: bytes) -> Program:
    program, batch = pickle.loads(payload)
    program.warm_up(batch, None)
    return program


def _cluster_turn(payload: bytes, batch: Batch, seconds: float) -> Batch:
    # Dask keeps a task's arguments in case it must repeat the task, so they may not be changed.
    program = _unpacked(payload)
    batch = program.work(copy.copy(batch), seconds, None)
    if batch.outcome is None:
        batch.parked, batch.states = [program.checkpoint(batch)], None
    return batch
