"""What a run records on its way."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sandbox_jax.core import validation
from sandbox_jax.core.operators import as_float
from sandbox_jax.estimation.counts import Shape
from sandbox_jax.learners.base import Learner, Progress
from sandbox_jax.sampling.paths import Path

# Enough for a smooth curve, and every episode of the paper's experiment.
_DEFAULT_RECORDS = 300


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Record:
    """Which history to keep. The mean field is always kept.

    Attributes:
        every: Record each episode whose number is a multiple of this. By default the smallest cadence that
            makes at most 300 records.
        policy: Record π too.
        q_values: Record Q too, as it stands at the episode's end.
        step_every: Within one episode, record Q and P̂ at this cadence of steps. 0 records none.
        step_episode: That episode, counted from 1.
    """

    every: int | None = None
    policy: bool = False
    q_values: bool = False
    step_every: int = 0
    step_episode: int = 1

    def __post_init__(self) -> None:
        rules: dict[str, validation.Rule] = {
            "policy": validation.FLAG,
            "q_values": validation.FLAG,
            "step_every": dataclasses.replace(validation.COUNT, low=0),
            "step_episode": validation.COUNT,
        }
        if self.every is not None:
            rules["every"] = validation.COUNT
        for name, rule in rules.items():
            object.__setattr__(self, name, validation.fixed(name, getattr(self, name), rule))

    def fitted(self, *learners: Learner) -> "Record":
        """This choice with one cadence settled for all the learners, and checked against their runs."""
        episodes = [learner.episodes for learner in learners]
        every = self.every or min(-(-max(episodes) // _DEFAULT_RECORDS), *episodes)
        record = dataclasses.replace(self, every=every)
        limits = {"every": "episodes", "step_episode": "episodes", "step_every": "episode_length"}
        for name, limit in limits.items():
            most = min(getattr(learner, limit) for learner in learners)
            if getattr(record, name) > most:
                raise ValueError(
                    f"{name} = {getattr(record, name)} would record nothing: it must be at most {limit} = {most}."
                )
        return record


class History(NamedTuple):
    """N records across episodes, and M within one. What was not asked for is None; what lies ahead is NaN.

    With populations, an axis P comes before that of the states.

    Attributes:
        episode: [N], the recorded episodes.
        mean_field: [N, S].
        policy: [N, S, A].
        q_values: [N, S, A].
        step: [M], the recorded steps.
        step_q_values: [M, S, A].
        step_transitions: [M, S, S'], the estimate P̂.
    """

    episode: Array
    mean_field: Array
    policy: Array | None
    q_values: Array | None
    step: Array | None
    step_q_values: Array | None
    step_transitions: Array | None


def blank_history(record: Record, learner: Learner, shape: Shape) -> History:
    states, pairs = shape.num_states, shape.allowed.shape

    def ticks(every: Any, last: int) -> Array | None:
        return jnp.arange(every, last + 1, every, dtype=jnp.int32) if every else None

    def blank(wanted: bool, times: Array | None, *sizes: int) -> Any:
        return as_float(jnp.full((len(times), *sizes), jnp.nan)) if wanted and times is not None else None

    episode: Any = ticks(record.every, learner.episodes)
    step = ticks(record.step_every, learner.episode_length)
    return History(
        episode,
        blank(True, episode, states),
        blank(record.policy, episode, *pairs),
        blank(record.q_values, episode, *pairs),
        step,
        blank(True, step, *pairs),
        blank(True, step, states, states),
    )


def apart(history: History, count: int) -> History:
    """A stacked game's history, or a batch of them, with an axis for so many populations."""

    def split(table: Any, later: int) -> Any:
        axis = -1 - later
        return (
            None
            if table is None
            else table.reshape(*table.shape[:axis], count, table.shape[axis] // count, *table.shape[axis:][1:])
        )

    chains = split(history.step_transitions, 1)
    if chains is not None:
        chains = chains.reshape(*chains.shape[:-1], count, chains.shape[-2]).sum(-2)
    return history._replace(
        mean_field=count * split(history.mean_field, 0),
        policy=split(history.policy, 1),
        q_values=split(history.q_values, 1),
        step_q_values=split(history.step_q_values, 1),
        step_transitions=chains,
    )


def stacked(history: History) -> History:
    """The reverse of `apart`, for one run."""
    count, size = history.mean_field.shape[1:]

    def merged(table: Any) -> Any:
        return None if table is None else table.reshape(len(table), count * size, *table.shape[3:])

    chains = history.step_transitions
    if chains is not None:
        chains = (chains[:, :, :, None] * jnp.eye(count)[None, :, None, :, None]).reshape(
            len(chains), count, size, count * size
        )
    return history._replace(
        mean_field=merged(history.mean_field) / count,
        policy=merged(history.policy),
        q_values=merged(history.q_values),
        step_q_values=merged(history.step_q_values),
        step_transitions=merged(chains),
    )


def carried_over(old: History, blank: History) -> History:
    """A longer run's blank history, filled with what a shorter one recorded."""
    return jax.tree.map(lambda kept, room: room.at[: len(kept)].set(kept[: len(room)]), old, blank)


def with_episode(history: History, record: Record, episode: Array, active: Array, progress: Progress) -> History:
    def written(buffer: Array | None, value: Array) -> Any:
        return _written(buffer, episode, record.every, active, value)

    return history._replace(
        mean_field=written(history.mean_field, progress.mean_field),
        policy=written(history.policy, progress.policy),
        q_values=written(history.q_values, progress.q_values),
    )


def with_step(history: History, record: Record, path: Path, active: Array, progress: Progress, shape: Shape) -> History:
    def written(buffer: Array | None, value: Array) -> Any:
        return _written(buffer, path.step, record.step_every, active, value)

    return history._replace(
        step_q_values=written(history.step_q_values, progress.q_values),
        step_transitions=written(history.step_transitions, shape.estimated_chain(progress.tally)),
    )


def _written(buffer: Array | None, time: Array, every: Any, active: Array, value: Array) -> Array | None:
    """The buffer with `value` in the slot for `time`, if it has one. A write past the end is dropped."""
    if buffer is None or not len(buffer):
        return buffer
    slot = jnp.where(active & (time % every == 0), time // every - 1, len(buffer))
    return buffer.at[slot].set(value, mode="drop")
