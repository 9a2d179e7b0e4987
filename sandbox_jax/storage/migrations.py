"""Bring a checkpoint of an earlier format up to the present one, a format at a time.

A step knows only stored names and the formulas of its own time, so that no later change of the code can alter it.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from sandbox_jax.games.base import Game
from sandbox_jax.learners import Learner, PlanningSandbox, Sandbox
from sandbox_jax.storage.rows import FORMAT_VERSION, Rows, RunName

Arrays = dict[str, np.ndarray]


def upgraded(checkpoint: Rows, learner: Learner, game_of: Callable[[RunName], Game]) -> Rows:
    """A checkpoint in the present format, given its learner and the game of each of its runs."""
    arrays = checkpoint.arrays
    for version in range(checkpoint.format_version, FORMAT_VERSION):
        arrays = _STEPS[version](arrays, learner, lambda row: game_of(checkpoint.runs[row]))
    return dataclasses.replace(checkpoint, arrays=arrays, format_version=FORMAT_VERSION)


def _from_1(arrays: Arrays, learner: Learner, game_of: Callable[[int], Game]) -> Arrays:
    arrays = _renamed(arrays, {"window.leaning": "window.weighted_means"})
    if isinstance(learner, Sandbox):
        rows = enumerate(zip(arrays["learner.tally.moves"], arrays["learner.mean_field"], strict=True))
        arrays["learner.pushed"] = np.stack([_pushed(*each, game_of(row)) for row, each in rows])
    if isinstance(learner, PlanningSandbox):
        arrays = _renamed(arrays, _PLANNER_1)
        length = np.clip(arrays["learner.samples"] / 32, 128, 2**30).astype(np.int32)
        arrays["block.steps"] = length - arrays.pop("learner.steps_left")
    return arrays


_STEPS = {1: _from_1}
_PLANNER_1 = {
    "learner.plan.appeal": "learner.exploration_values",
    "learner.plan.steering.way": "learner.steering.residual",
    "learner.plan.wander.way_left": "learner.fluctuation.remaining",
    "learner.plan.wander.": "learner.fluctuation.",
    "learner.plan.": "learner.",
    "learner.fresh.": "block.",
}


def _renamed(arrays: Arrays, prefixes: dict[str, str]) -> Arrays:
    def new(name: str) -> str:
        return next((now + name.removeprefix(old) for old, now in prefixes.items() if name.startswith(old)), name)

    return {new(name): array for name, array in arrays.items()}


def _pushed(moves: np.ndarray, mean_field: np.ndarray, game: Game) -> np.ndarray:
    """P̂ᵀμ [S], which format 1 left to be found from the last episode's counts [S, A, B]."""
    size, successors = len(mean_field), game.successors()
    arrivals = np.broadcast_to(np.arange(size) if successors is None else successors, moves.shape)
    mass = mean_field / (moves.sum((1, 2)) + 1)
    return np.bincount(arrivals.ravel(), (mass[:, None, None] * moves).ravel(), size) + mass.sum() / size
