"""A batch's states as a checkpoint's arrays, and back."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sandbox_jax.games.base import Game
from sandbox_jax.learners import Learner
from sandbox_jax.storage import migrations, schema
from sandbox_jax.storage.rows import Rows, RunName


def stored(learner: Learner, runs: list[RunName], states: Any, beside: dict[str, np.ndarray]) -> Rows:
    """The checkpoint of a batch's `RunState`, and of other arrays along the batch. Lanes past its runs are left out."""
    leaves = zip(schema.stored_names(learner, states), jax.tree.leaves(states), strict=True)
    arrays = {name: np.array(leaf) for name, leaf in leaves if name is not None} | beside
    return Rows(runs, {name: array[: len(runs)] for name, array in arrays.items()})


def restored(
    learner: Learner,
    runs: list[RunName],
    states: Any,
    beside: dict[str, np.ndarray],
    saved: list[Rows],
    game_of: Callable[[int], Game],
) -> Any:
    """Fresh states, with each saved run put in its lane. So are the arrays `beside`, in place."""
    leaves, structure = jax.tree.flatten(jax.tree.map(np.array, states))
    named = zip(schema.stored_names(learner, states), leaves, strict=True)
    wanted = {name: leaf for name, leaf in named if name is not None} | beside
    lanes = {run: lane for lane, run in enumerate(runs)}
    for rows in saved:
        own = [lanes[run] for run in rows.runs]
        arrays = migrations.upgraded(rows, learner, lambda run: game_of(lanes[run])).arrays
        for name, leaf in wanted.items():
            if name not in arrays or arrays[name].shape[1:] != leaf.shape[1:]:
                raise ValueError(
                    f"A checkpoint has no {name} of shape {leaf.shape[1:]}: the state of {learner.name} has changed "
                    "since it was saved. Delete the folder's checkpoints to begin those runs again."
                )
            leaf[own] = arrays[name]
            # A short batch repeats its last run.
            leaf[len(runs) :] = leaf[len(runs) - 1]
    return jax.tree.unflatten(structure, map(jnp.array, leaves))


class Checkpoints:
    """The latest saved state of each run, whatever batch it was in."""

    def __init__(self, saved: Iterable[Rows] = ()) -> None:
        self._latest: dict[RunName, tuple[Rows, int]] = {}
        self.add(saved)

    def __len__(self) -> int:
        return len(self._latest)

    def add(self, saved: Iterable[Rows]) -> None:
        for rows in saved:
            for row, (run, done) in enumerate(zip(rows.runs, rows.arrays["episodes_done"], strict=True)):
                known = self._latest.get(run)
                if known is None or known[0].arrays["episodes_done"][known[1]] <= done:
                    self._latest[run] = rows, row

    def of(self, runs: list[RunName]) -> list[Rows]:
        """The states of those of the runs that have one, file by file, since files may differ in format."""
        files: dict[int, tuple[Rows, list[int]]] = {}
        for rows, row in filter(None, map(self._latest.get, runs)):
            files.setdefault(id(rows), (rows, []))[1].append(row)
        return [rows.only(chosen) for rows, chosen in files.values()]
