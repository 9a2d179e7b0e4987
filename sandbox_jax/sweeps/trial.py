"""Time a moment of a sweep's own work."""

import time
from typing import Any, NamedTuple

import numpy as np

from sandbox_jax.sweeps.batches import Backlog
from sandbox_jax.sweeps.workers import Workers

# A planner's first episodes hold most of its rounds, and take many times as long as the rest.
_SETTLING_SHARE = 1 / 16


class Trial(NamedTuple):
    """The seconds to compile; and by its size, those that a batch takes while others run beside it."""

    compile_seconds: float
    batch_seconds: dict[int, float]

    def learn_seconds(self, runs: int, sizes: list[int]) -> float:
        """For so many runs, in batches of these sizes at once. Fewer runs than that take no less time."""
        timed = [size for size in sizes if size in self.batch_seconds] or list(self.batch_seconds)
        rate = sum(size / self.batch_seconds[size] for size in timed)
        return max(-(-runs // min(timed)) * min(timed) / rate if rate else 0, min(self.batch_seconds.values()))


def tried(backlog: Backlog, workers: Workers, least_seconds: float, most_seconds: float) -> Trial:
    """Work until the pace has settled, within those bounds, but for one turn at least. What it learns is dropped."""
    began, episodes = time.perf_counter(), backlog.group.program.learner.episodes
    workers.warm_up(backlog)
    compiled, times = time.perf_counter(), dict[int, dict[Any, float]]()
    for _, batch in filter(None, workers.turns([backlog])):
        times.setdefault(len(batch.seeds), {})[batch.runs[0]] = batch.seconds + (episodes - batch.done) * batch.pace
        # By the batch's own clock, as a cluster's workers compile on their first turn.
        is_settled = batch.done >= _SETTLING_SHARE * episodes or batch.seconds > most_seconds
        if is_settled and time.perf_counter() > compiled + least_seconds:
            break
    workers.abandon()
    return Trial(compiled - began, {size: float(np.median(list(each.values()))) for size, each in times.items()})
