"""Time a moment of a sweep's own work."""

import time
from typing import Any, NamedTuple

import numpy as np

from sandbox_jax.sweeps.batches import Backlog
from sandbox_jax.sweeps.workers import Workers


class Trial(NamedTuple):
    """The seconds to compile; and by its size, those that a batch takes while others run beside it."""

    compile_seconds: float
    batch_seconds: dict[int, float]

    def learn_seconds(self, runs: int, sizes: list[int]) -> float:
        """For so many runs, in batches of these sizes at once. Fewer runs than that take no less time."""
        timed = [size for size in sizes if size in self.batch_seconds] or list(self.batch_seconds)
        rate = sum(size / self.batch_seconds[size] for size in timed)
        return max(-(-runs // min(timed)) * min(timed) / rate if rate else 0, min(self.batch_seconds.values()))


def tried(backlog: Backlog, workers: Workers, seconds: float, turns: int) -> Trial:
    """Work for at least so long, and for so many turns of each batch at once. What it learns is dropped."""
    began, episodes = time.perf_counter(), backlog.group.program.learner.episodes
    workers.warm_up(backlog)
    compiled, times = time.perf_counter(), dict[int, dict[Any, float]]()
    turns *= len(workers.batch_sizes(backlog.group))
    for turn in workers.turns([backlog]):
        if turn is not None:
            batch, turns = turn[1], turns - 1
            times.setdefault(len(batch.seeds), {})[batch.runs[0]] = batch.seconds + (episodes - batch.done) * batch.pace
        if turns <= 0 and time.perf_counter() > compiled + seconds:
            break
    workers.abandon()
    return Trial(compiled - began, {size: float(np.median(list(each.values()))) for size, each in times.items()})
