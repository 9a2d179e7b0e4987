"""What a sweep would take, measured on a moment of its own work."""

import dataclasses
import datetime
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
from rich.filesize import decimal

from sandbox_jax.run.history import Record
from sandbox_jax.storage import store
from sandbox_jax.storage.checkpoints import Checkpoints
from sandbox_jax.storage.files import PathLike
from sandbox_jax.storage.outline import sizes_in_bytes
from sandbox_jax.sweeps import saving
from sandbox_jax.sweeps.batches import Group
from sandbox_jax.sweeps.grid import Games, GridLike, Learners, make_grid
from sandbox_jax.sweeps.run import CheckedSweep
from sandbox_jax.sweeps.workers import Workers

# Enough for the pace of the first episodes to settle.
_TRIAL_SECONDS, _TRIAL_TURNS = 1.5, 3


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

    def __str__(self) -> str:
        saved = f", of which {self.paths - self.paths_left:,} are saved already" if self.paths_left < self.paths else ""
        total = datetime.timedelta(seconds=round(self.compile_seconds + self.learn_seconds))
        return (
            f"Paths: {self.paths:,}{saved}\nSteps: {self.steps:,}\n"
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
    """Check a `sweep` with these arguments, and time a few seconds of each of its programs. Nothing is written."""
    folder = None if out is None else store.folder_of(out)
    checked = CheckedSweep(make_grid(game, learner, seeds, grid), folder, backend, record, errors, batch_size)
    outline, finished = checked.outline(saved=folder is not None), np.zeros(checked.grid.shape, bool)
    if folder is not None and saving.require_same_sweep(folder, checked.identity()):
        finished = store.gathered(folder, outline).arrays["finished"]
    workers, groups = checked.workers(client), [group for group in checked.groups if group.runs_left(finished)]
    try:
        sizes = [group.batch_size(workers.machine, checked.batch_size) for group in groups]
        trials = [_trial(group, size, workers, finished) for group, size in zip(groups, sizes, strict=True)]
    finally:
        workers.stop()
    slots = workers.machine.slots
    counts = [-(-group.runs_left(finished) // size) for group, size in zip(groups, sizes, strict=True)]
    return Estimate(
        paths=finished.size,
        paths_left=int((~finished).sum()),
        steps=sum(group.runs_left(finished) * group.steps_per_run for group in groups),
        programs=len(groups),
        slots=slots,
        batch_size=max(sizes, default=0),
        working_bytes=slots
        * max((size * group.path_bytes for group, size in zip(groups, sizes, strict=True)), default=0),
        results_bytes=sum(sizes_in_bytes(outline).values()),
        compile_seconds=sum(compiling for compiling, _ in trials),
        learn_seconds=sum(count * each for count, (_, each) in zip(counts, trials, strict=True))
        / max(min(slots, sum(counts)), 1),
    )


def _trial(group: Group, size: int, workers: Workers, finished: np.ndarray) -> tuple[float, float]:
    """The seconds to compile, and those that one batch takes while others run beside it."""
    began, episodes = time.perf_counter(), group.program.learner.episodes
    workers.warm_up([(group.program, next(group.batches(size, finished, Checkpoints())))])
    compiled, times, turns = time.perf_counter(), dict[Any, float](), 0
    for turn in workers.turns((group.program, batch) for batch in group.batches(size, finished, Checkpoints())):
        if turn is not None:
            batch, turns = turn[1], turns + 1
            times[batch.runs[0]] = batch.seconds + (episodes - batch.done) * batch.pace
        # A first turn may pay for what happens only once.
        if turns >= _TRIAL_TURNS * workers.machine.slots and time.perf_counter() > compiled + _TRIAL_SECONDS:
            break
    workers.abandon()
    return compiled - began, float(np.median(list(times.values())))
