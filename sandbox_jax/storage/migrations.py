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


def _from_2(arrays: Arrays, learner: Learner, game_of: Callable[[int], Game]) -> Arrays:
    """The planner keeps its counts and its answer, and begins a round about that answer with no slopes yet."""
    if not isinstance(learner, PlanningSandbox):
        return arrays
    moves, visits, rewards = (arrays[f"learner.counts.{name}"] + arrays[f"block.{name}"] for name in _TALLY)
    (rows, size, actions, slots), answer = moves.shape, arrays["window.sums.mean_field"]
    centre, each = np.maximum(answer, 1e-12), np.divide(1, visits, out=np.zeros_like(visits), where=visits > 0)
    allowed, probes, pairs = arrays["learner.allowed"], size if size <= 32 else 10, (size, actions)
    waves = np.sqrt(2 / size) * np.cos(np.outer(np.arange(1, 9), np.arange(size) + 0.5) * np.pi / size)
    basis = np.eye(size) if size <= 32 else waves
    zeros = {
        "plan.stride": (size,),
        "fit.move_slopes": (*pairs, slots, probes),
        "fit.reward_slopes": (*pairs, 1, probes),
        "fit.evidence": (*pairs, probes),
        **dict.fromkeys(("fit.arrival_slopes", "fit.arrival_evidence"), (*pairs, 0 if size <= 32 else 2)),
        "survey.contrasts": (probes, *pairs, slots),
        **dict.fromkeys(("fit.scatter", "survey.scatter"), (2, *pairs)),
        **dict.fromkeys(("survey.tries", "survey.earnings"), (2 * probes, *pairs)),
        **dict.fromkeys(("survey.blocks", "block.steps"), ()),
        **dict.fromkeys(("survey.probed_moves", "survey.centre.moves", "block.moves"), (*pairs, slots)),
        **{f"{part}.{name}": pairs for part in ("survey.centre", "block") for name in _TALLY[1:]},
    }
    return {
        **arrays,
        **{name: np.zeros((rows, *shape)) for name, shape in zeros.items()},
        "plan.number": _plans_to_reach(arrays["learner.samples"] + arrays["block.steps"], size, actions),
        "plan.centre": centre,
        "plan.zoom": np.ones(rows),
        "plan.basis": np.broadcast_to(basis, (rows, *basis.shape)),
        "fit.moves.means": moves * each[..., None],
        "fit.rewards.means": (rewards * each)[..., None],
        **dict.fromkeys(("fit.visits", "fit.moves.weights", "fit.rewards.weights"), visits),
        **dict.fromkeys(("fit.moves.variances", "fit.rewards.variances"), each),
        "fit.flatness": np.ones((rows, 2, *pairs)),
        "answer.point": np.hstack([np.log(centre), 0 * centre, np.full((rows, 1), 0.05)]),
        "answer.mean_field": answer,
        "answer.error_bar": arrays["window.sums.error_bar"],
        **{f"answer.{name}": arrays[f"learner.{name}"] for name in ("q_values", "level")},
        **{f"answer.tally.{name}": table for name, table in zip(_TALLY, (moves, visits, rewards), strict=True)},
        "exploration.behaviour": arrays["learner.behaviour"],
        "exploration.values": arrays["learner.exploration_values"],
        "exploration.needs": allowed / allowed.sum(-1, keepdims=True) / size,
    }


def _plans_to_reach(samples: np.ndarray, size: int, actions: int) -> np.ndarray:
    """Rounded up, so that a round budget still holds its last plan."""
    ends = [0]
    for power in range(9):
        for number in (10, 15, 20, 30, 50, 70) if power < 5 else (10, 12, 15, 20, 25, 30, 40, 50, 60, 80):
            if max(64, 5 * actions) * size <= 10**power * number - ends[-1] <= 10**9:
                ends.append(10**power * number)
    return np.searchsorted(ends, samples)


_STEPS = {1: _from_1, 2: _from_2}
_TALLY = ("moves", "visits", "reward_sums")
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
