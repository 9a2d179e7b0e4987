"""A Dask cluster's workers. Each says what it is, and gets batches of its own size. They need no shared disk."""

import copy
import functools
import pickle
import sys
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from sandbox_jax.core import memory
from sandbox_jax.sweeps.batches import Backlog, Group
from sandbox_jax.sweeps.machines import Machine
from sandbox_jax.sweeps.placement import usable_place
from sandbox_jax.sweeps.program import Batch, Program, Site
from sandbox_jax.sweeps.workers import WAKE_SECONDS, Turn, Workers

USER_MODULE_PREFIX = "_sandbox_jax_user_"
# A turn sends the states there and back, so it is longer than on one machine.
_TURN_SECONDS = 4.0
# A second batch for each thread keeps it busy while results travel, and tells an adaptive cluster to grow.
_SEATS_PER_THREAD = 2

# A worker's address, and which of its seats.
Seat = tuple[str, int]


class ClusterWorkers(Workers):
    """Workers may come and go. The runs of one that dies go back to their backlog, as they were before its turn."""

    def __init__(self, client: Any, groups: list[Group]) -> None:
        import cloudpickle

        super().__init__()
        if not hasattr(client, "get_executor"):
            raise ValueError(f"client = {client!r} is not allowed: it must be a dask.distributed.Client.")
        # A file beside a config is not on the workers' path, so its code must travel too.
        for name in [name for name in sys.modules if name.startswith(USER_MODULE_PREFIX)]:
            cloudpickle.register_pickle_by_value(sys.modules[name])
        # Packing each program once lets workers recognise it later.
        self._payloads = {id(group.program): cloudpickle.dumps(group.program) for group in groups}
        self._client, self._call = client, Future[Any]()
        self._call.cancel()
        # By a worker's address: its machine for each program, as it answers.
        self._answers: dict[str, Future[dict[int, Machine]]] = {}
        self._sizes: dict[tuple[Machine, Group], int] = {}
        while not self._seats():
            wait(list(self._answers.values()) or [Future()], WAKE_SECONDS, FIRST_COMPLETED)
        # Batches are cut for all the workers that there are, if the others answer soon.
        wait(self._answers.values(), _TURN_SECONDS)

    def batch_sizes(self, group: Group) -> list[int]:
        return [self._batch_size((address, 0), group) for address in self._threads(group)]

    def warm_up(self, backlog: Backlog) -> None:
        """Workers compile on their first turn."""

    def stop(self) -> None:
        super().stop()
        for future in (self._call, *self._answers.values()):
            future.cancel()

    def _seats(self) -> list[Any]:
        threads = self._client.nthreads()
        if not threads and self._call.done():
            # An adaptive cluster starts a worker only for a task.
            self._call = self._client.get_executor(pure=False).submit(int)
        for address in self._answers.keys() - threads.keys():
            self._answers.pop(address).cancel()
        for address in threads.keys() - self._answers.keys():
            self._answers[address] = self._at(address).submit(_describe_worker, self._payloads)
        ready = {address: threads[address] for address, answer in self._answers.items() if answer.done()}
        seats = [(address, seat) for address, count in ready.items() for seat in range(_SEATS_PER_THREAD * count)]
        return sorted(seats, key=lambda seat: (seat[1] // ready[seat[0]], seat[1]))

    def _threads(self, group: Group) -> list[str]:
        """The address of each thread whose worker has answered."""
        answered = [address for address, answer in self._answers.items() if answer.done()]
        return [address for address in answered for _ in range(self._machine(address, group).slots)]

    def _machine(self, address: str, group: Group) -> Machine:
        return self._answers[address].result()[id(group.program)]

    def _batch_size(self, seat: Seat, group: Group) -> int:
        """Like workers keep one size, however many come later, so that a batch can pass between them."""
        machine = self._machine(seat[0], group)
        if (machine, group) not in self._sizes:
            slots = sum(self._machine(address, group).card == machine.card for address in self._threads(group))
            self._sizes[machine, group] = machine._replace(slots=slots).batch_size(group)
        return self._sizes[machine, group]

    def _may_go_on(self, turn: Turn, seat: Seat) -> bool:
        return self._batch_size(seat, turn.backlog.group) == len(turn.batch.seeds)

    def _submit(self, program: Program, batch: Batch, seat: Seat) -> Future[Batch]:
        return self._at(seat[0]).submit(_cluster_turn, self._payloads[id(program)], batch, _TURN_SECONDS)

    def _at(self, address: str) -> Any:
        return self._client.get_executor(pure=False, workers=[address])


def _describe_worker(payloads: dict[int, bytes]) -> dict[int, Machine]:
    from distributed import get_worker

    def machine(site: Site) -> Machine:
        limit = None if site.card else worker.memory_manager.memory_limit
        return Machine(site.card, threads, (limit or memory.device_bytes(site.device)) // 2 // threads)

    threads = (worker := get_worker()).state.nthreads
    return {key: machine(_unpacked(payload)[1]) for key, payload in payloads.items()}


@functools.lru_cache(maxsize=16)
def _unpacked(payload: bytes) -> tuple[Program, Site, set[int]]:
    """A program, where this worker runs it, and the sizes of batch that it has been compiled for."""
    program = pickle.loads(payload)
    place = usable_place(program).place
    return program, Site(place.devices[0], place.card), set()


def _cluster_turn(payload: bytes, batch: Batch, seconds: float) -> Batch:
    program, site, compiled = _unpacked(payload)
    if len(batch.seeds) not in compiled:
        program.warm_up(batch, site)
        compiled.add(len(batch.seeds))
    # The batch as it was sent must stay, in case this worker dies.
    batch = program.work(copy.copy(batch), seconds, site)
    if batch.outcome is None:
        batch.parked, batch.states = [program.checkpoint(batch)], None
    return batch
