"""What a sweep would take, measured on a moment of its own work."""

import contextlib
import dataclasses
import datetime
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from rich.filesize import decimal

from sandbox_jax.run.history import Record
from sandbox_jax.storage import store
from sandbox_jax.storage.files import PathLike
from sandbox_jax.storage.outline import sizes_in_bytes
from sandbox_jax.sweeps import saving
from sandbox_jax.sweeps.batches import Backlog
from sandbox_jax.sweeps.grid import Games, GridLike, Learners, make_grid
from sandbox_jax.sweeps.run import CheckedSweep
from sandbox_jax.sweeps.shifts import Shift, shifts_of
from sandbox_jax.sweeps.trial import tried

# The least and the most for each program.
_TRIAL_SECONDS = (1.5, 3.0)


@dataclasses.dataclass(frozen=True)
class Estimate:
    """Print it for the same in words. Steps and seconds are those of the paths left, and ignore a `tolerance`."""

    paths: int
    paths_left: int
    steps: int
    programs: int
    slots: int
    batch_size: int
    working_bytes: int
    results_bytes: int
    compile_seconds: float
    learn_seconds: float
    placement: str

    def __str__(self) -> str:
        saved = f", of which {self.paths - self.paths_left:,} are saved already" if self.paths_left < self.paths else ""
        total = datetime.timedelta(seconds=round(self.compile_seconds + self.learn_seconds))
        return (
            f"Paths: {self.paths:,}{saved}\nSteps: {self.steps:,}\n"
            f"Runs on: {self.placement or 'nothing, as no path is left'}\n"
            f"Batches: up to {self.batch_size:,} paths each, {self.slots:,} at once\n"
            f"Memory: {decimal(self.working_bytes)} for those, and {decimal(self.results_bytes)} for the results\n"
            f"Time: about {total}, of which {self.compile_seconds:.0f} s to compile {self.programs:,} "
            + ("program" if self.programs == 1 else "programs")
        )


def dry_run(
    game: Games,
    learner: Learners,
    seeds: int | Iterable[int] = 1,
    grid: GridLike = None,
    out: PathLike | None = None,
    backend: str = "auto",
    *,
    record: Record | None = None,
    errors: bool = True,
    batch_size: int | None = None,
    client: Any = None,
) -> Estimate:
    """Check a `sweep` with these arguments, and time a few seconds of each of its programs. `out` is only read."""
    folder = None if out is None else store.folder_of(out)
    checked = CheckedSweep(make_grid(game, learner, seeds, grid), folder, backend, record, errors, batch_size)
    outline, finished = checked.outline(saved=folder is not None), np.zeros(checked.grid.shape, bool)
    if folder is not None and saving.require_same_sweep(folder, checked.identity()):
        finished = store.gathered(folder, outline).arrays["finished"]
    backlogs = [Backlog(group, finished) for group in checked.groups]
    steps = sum(len(each) * each.group.steps_per_run for each in backlogs)
    with contextlib.ExitStack() as stack:
        shifts = shifts_of(backlogs, checked.cluster(client, stack), stack)
        costs = [cost for shift in shifts for cost in _costs(shift)]
    return Estimate(
        paths=finished.size,
        paths_left=int((~finished).sum()),
        steps=steps,
        programs=len(costs),
        slots=max((len(each.batch_sizes) for each in costs), default=0),
        batch_size=max((max(each.batch_sizes) for each in costs), default=0),
        working_bytes=max((each.working_bytes for each in costs), default=0),
        results_bytes=sum(sizes_in_bytes(outline).values()),
        compile_seconds=sum(each.compile_seconds for each in costs),
        learn_seconds=sum(each.learn_seconds for each in costs),
        placement="; ".join(dict.fromkeys(reason for shift in shifts for reason in shift.reasons)),
    )


class _Cost(NamedTuple):
    batch_sizes: list[int]
    working_bytes: int
    compile_seconds: float
    learn_seconds: float


def _costs(shift: Shift) -> Iterator[_Cost]:
    """Those of each program. Where one has fewer batches than there are slots, the next one's fill the rest."""
    sizes = [shift.workers.batch_sizes(each.group) for each in shift.backlogs]
    counts = [-(-len(backlog) // own[0]) for backlog, own in zip(shift.backlogs, sizes, strict=True)]
    for backlog, own, count in zip(shift.backlogs, sizes, counts, strict=True):
        runs, share = len(backlog), min(len(own), count) / min(len(own), sum(counts))
        trial = tried(backlog, shift.workers, *_TRIAL_SECONDS)
        yield _Cost(
            own, sum(own) * backlog.group.path_bytes, trial.compile_seconds, share * trial.learn_seconds(runs, own)
        )
