"""Workers take batches in short turns. These are this machine's cores and devices; `cluster` has a Dask cluster's."""

import abc
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

from sandbox_jax.storage.rows import RunName
from sandbox_jax.sweeps.batches import Backlog, Group
from sandbox_jax.sweeps.machines import Place, local_machine
from sandbox_jax.sweeps.program import Batch, Program, Site

_TURN_SECONDS = 0.5
# Saving is looked at this often while no batch is back; and Ctrl-C waits this long for turns to end.
WAKE_SECONDS, _PARTING_SECONDS = 0.5, 2.0
# A batch that loses its worker this often in a row is taken to be the cause.
_MOST_LOSSES = 4

Task = tuple[Program, Batch]


class Turn(NamedTuple):
    """A batch as it was handed out, and the seat that it takes up."""

    backlog: Backlog
    batch: Batch
    seat: Any


class Workers(abc.ABC):
    """A seat is room for one batch on one worker."""

    def __init__(self) -> None:
        self._running: dict[Future[Batch], Turn] = {}
        self._losses = Counter[RunName]()

    @abc.abstractmethod
    def batch_sizes(self, group: Group) -> list[int]:
        """That of each batch that can run at once."""

    @abc.abstractmethod
    def warm_up(self, backlog: Backlog) -> None:
        """Compile its program, unless the workers do so on their first turn."""

    @abc.abstractmethod
    def _seats(self) -> list[Any]:
        """Those that there are now, in the order in which to fill them."""

    @abc.abstractmethod
    def _batch_size(self, seat: Any, group: Group) -> int: ...

    @abc.abstractmethod
    def _may_go_on(self, turn: Turn, seat: Any) -> bool:
        """Whether a paused batch can take its next turn in a seat."""

    @abc.abstractmethod
    def _submit(self, program: Program, batch: Batch, seat: Any) -> Future[Batch]: ...

    def turns(self, backlogs: list[Backlog]) -> Iterator[Task | None]:
        """Each batch after each of its turns, until all have ended; and None now and then while none is back."""
        self._hand_out(backlogs)
        while self._running or any(backlogs):
            back = wait(self._running or [Future()], WAKE_SECONDS, FIRST_COMPLETED).done
            if not back:
                yield None
                self._hand_out(backlogs)
            for future in back:
                turn = self._running[future]._replace(batch=future.result())
                del self._losses[turn.batch.runs[0]]
                if turn.batch.outcome is not None:
                    # The next batch need not wait while this one is stored.
                    self._running[future] = turn._replace(seat=None)
                    self._hand_out(backlogs)
                yield turn.backlog.group.program, turn.batch
                del self._running[future]
                if turn.batch.outcome is None:
                    self._hand_out(backlogs, turn)

    def abandon(self) -> list[Task]:
        """Give no batch another turn. Returns those whose last one ends well within a moment."""
        running, self._running = self._running, {}
        ended = wait(running, _PARTING_SECONDS)
        for future in ended.not_done:
            future.cancel()
        fine = [future for future in ended.done if future.exception() is None]
        return [(running[future].backlog.group.program, future.result()) for future in fine]

    def stop(self) -> None:
        self.abandon()

    def _hand_out(self, backlogs: list[Backlog], paused: Turn | None = None) -> None:
        seats = dict.fromkeys(self._seats())
        for future, turn in list(self._running.items()):
            if turn.seat in seats:
                del seats[turn.seat]
            elif future.cancel():
                del self._running[future]
                self._take_back(turn)
        if paused is not None:
            if (seat := next((each for each in seats if self._may_go_on(paused, each)), None)) is None:
                paused.backlog.put_back(paused.batch)
            else:
                del seats[seat]
                self._begin(paused._replace(seat=seat))
        for seat in seats:
            if (backlog := next(filter(None, backlogs), None)) is not None:
                self._begin(Turn(backlog, backlog.take(self._batch_size(seat, backlog.group)), seat))

    def _take_back(self, turn: Turn) -> None:
        """A batch whose worker is gone."""
        turn.backlog.put_back(turn.batch)
        self._losses[first := turn.batch.runs[0]] += 1
        if self._losses[first] == _MOST_LOSSES:
            raise OSError(
                f"{_MOST_LOSSES} workers in a row died with the batch of seed {first[1]} at {first[0]}. "
                "See their logs: if memory ran out, lower batch_size."
            )

    def _begin(self, turn: Turn) -> None:
        self._running[self._submit(turn.backlog.group.program, turn.batch, turn.seat)] = turn


class LocalWorkers(Workers):
    """A thread for each core or each device. A batch stays on its device."""

    def __init__(self, place: Place, groups: list[Group]) -> None:
        super().__init__()
        self.machine = local_machine(place, max(group.path_bytes for group in groups))
        self._sites = [Site(device, place.card) for device in place.devices[: self.machine.slots]]
        self._executor = ThreadPoolExecutor(self.machine.slots)

    def batch_sizes(self, group: Group) -> list[int]:
        return [self.machine.batch_size(group)] * self.machine.slots

    def warm_up(self, backlog: Backlog) -> None:
        for site in self._sites:
            backlog.group.program.warm_up(backlog.first(self.machine.batch_size(backlog.group)), site)

    def stop(self) -> None:
        super().stop()
        self._executor.shutdown(wait=False)

    def _seats(self) -> list[Any]:
        return list(range(self.machine.slots))

    def _batch_size(self, seat: int, group: Group) -> int:
        return self.machine.batch_size(group)

    def _may_go_on(self, turn: Turn, seat: int) -> bool:
        return seat == turn.seat

    def _submit(self, program: Program, batch: Batch, seat: int) -> Future[Batch]:
        return self._executor.submit(program.work, batch, _TURN_SECONDS, self._sites[seat % len(self._sites)])
