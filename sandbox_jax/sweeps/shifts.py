"""Share a sweep's runs out among the workers of each place."""

import contextlib
from typing import NamedTuple

from sandbox_jax.sweeps.batches import Backlog
from sandbox_jax.sweeps.machines import Place
from sandbox_jax.sweeps.placement import placement_of
from sandbox_jax.sweeps.workers import LocalWorkers, Workers


class Shift(NamedTuple):
    """Workers, the runs that are theirs, and why."""

    workers: Workers
    backlogs: list[Backlog]
    reasons: list[str]


def shifts_of(backlogs: list[Backlog], cluster: Workers | None, stack: contextlib.ExitStack) -> list[Shift]:
    """The runs that are left, by where they go."""
    if cluster is not None:
        return [Shift(cluster, list(filter(None, backlogs)), ["the cluster's workers"])]
    placed: dict[Place, dict[Backlog, str]] = {}
    for backlog in filter(None, backlogs):
        placement = placement_of(backlog.group)
        placed.setdefault(placement.place, {})[backlog] = str(placement)
    shifts = []
    for place, own in placed.items():
        stack.callback((workers := LocalWorkers(place, [backlog.group for backlog in backlogs])).stop)
        shifts.append(Shift(workers, list(own), list(own.values())))
    return shifts
