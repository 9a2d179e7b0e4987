"""Games that can only be sampled: the paper's own setting."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sandbox_jax.core import validation
from sandbox_jax.core.operators import Kernel, as_float
from sandbox_jax.core.snapshot import Snapshot, explained, snapshot
from sandbox_jax.games import base
from sandbox_jax.games.base import Game, Params
from sandbox_jax.games.labels import LabelsLike, make_labels
from sandbox_jax.games.matching import known_labels

# At each mean field the checks take about this many steps, and at least one from each state and action.
_TRIAL_STEPS = 20_000
# A sketch of a small game takes this many steps in all for each trial that is asked for.
_SKETCH_STEPS = 1000
_CALL = "key, state, action, mean_field, params) and returns (next_state, reward"


class SimulatedGame(Game):
    """A game known only through a simulator. Build one with `simulated_game`."""

    step_function: Snapshot

    def step(self, key: Array, state: Array, action: Array, mean_field: Array) -> tuple[Array, Array]:
        """One next state and reward, unchecked."""
        next_state, reward = self.step_function(key, jnp.int32(state), jnp.int32(action), *self.arguments(mean_field))
        return jnp.asarray(next_state), as_float(reward)

    def slot(self, successors: Array | None, state: Array, action: Array, next_state: Array) -> tuple[Array, Array]:
        """A next state's place among the pair's successors, and whether it has one."""
        next_state = next_state.astype(jnp.int32)
        if successors is None:
            slot = jnp.clip(next_state, 0, self.num_states - 1)
            return slot, slot == next_state
        matches = successors[state, action] == next_state
        return matches.argmax().astype(jnp.int32), matches.any()

    def checked_step(
        self, successors: Array | None, key: Array, state: Array, action: Array, mean_field: Array
    ) -> tuple[Array, Array]:
        """The next state's `slot`, and the reward. JAX would clamp a stray state silently, so a fault makes it NaN."""
        next_state, reward = self.step(key, state, action, mean_field)
        slot, listed = self.slot(successors, state, action, next_state)
        return slot, jnp.where(listed & jnp.isfinite(reward), reward, jnp.nan)

    def sketch(self, mean_field: Array, trials: int) -> tuple[Kernel, Array]:
        next_states, rewards, *_ = _trials(self, mean_field, _SKETCH_STEPS * trials, trials)
        arrivals = jnp.clip(next_states.astype(jnp.int32), 0, self.num_states - 1)
        kernel = Kernel(jnp.full_like(rewards, 1 / rewards.shape[-1]), arrivals)
        return kernel, jnp.where(self.allowed, rewards.mean(-1), -jnp.inf)

    def sketch_size(self, trials: int) -> int:
        return trials * max(_SKETCH_STEPS, self.allowed.size)

    def has_faults(self, mean_field: Array) -> Array:
        return jnp.stack(_trials(self, mean_field)[2:]).any()

    def _check_shapes(self, moves: tuple[int, int, int]) -> None:
        def first_step(game: SimulatedGame) -> tuple[Array, Array]:
            return game.step(some_key(), jnp.int32(0), jnp.int32(0), game.initial_distribution)

        with explained("step", _CALL):
            next_state, reward = jax.eval_shape(first_step, self)
        if next_state.shape or reward.shape or jnp.issubdtype(next_state.dtype, jnp.inexact):
            raise ValueError(
                f"step returned a next state of type {next_state.dtype} and shape {next_state.shape}, and a reward "
                f"of shape {reward.shape}: it must return (next_state, reward), one integer and one number."
            )

    def _check_values(self, where: str, mean_field: Array) -> None:
        next_states, rewards, bad_states, bad_rewards = _trials(self, mean_field)
        if trial := base.first_fault(bad_states):
            rule = f"states run from 0 to {self.num_states - 1}"
            rule = rule if self.successor_function is None else "that is not among its successors"
            raise ValueError(
                f"step from {self.describe_pair(*trial[:2])}, {where}, returned state {next_states[trial]}: {rule}."
            )
        if trial := base.first_fault(bad_rewards):
            raise ValueError(
                f"step from {self.describe_pair(*trial[:2])}, {where}, returned the reward {rewards[trial]}: "
                "it must be finite."
            )


def some_key() -> Array:
    """One of the kind that a run hands to `step`, whatever JAX's default is."""
    return jax.random.key(0, impl="threefry2x32")


@functools.partial(jax.jit, static_argnums=(2, 3))
def _trials(game: SimulatedGame, mean_field: Array, steps: int = _TRIAL_STEPS, fewest: int = 1) -> tuple[Array, ...]:
    """Next states and rewards [S, A, trials], and which of each are faults."""
    shape = (*game.allowed.shape, max(steps // game.allowed.size, fewest))
    states, actions, _ = jnp.indices(shape, jnp.int32).reshape(3, -1)
    successors = game.successors()

    def trial(key: Array, state: Array, action: Array) -> tuple[Array, ...]:
        next_state, reward = game.step(key, state, action, mean_field)
        allowed, listed = game.allowed[state, action], game.slot(successors, state, action, next_state)[1]
        return next_state, reward, allowed & ~listed, allowed & ~jnp.isfinite(reward)

    keys = jax.random.split(some_key(), len(states))
    # In pieces, since one step may itself build a row of S probabilities.
    outcomes = jax.lax.map(lambda one: trial(*one), (keys, states, actions), batch_size=shape[1] * shape[2])
    return tuple(outcome.reshape(shape) for outcome in outcomes)


def simulated_game(
    step: Callable[[Array, Array, Array, Array, Params], tuple[Any, Any]],
    *,
    discount: Any,
    num_states: int | None = None,
    num_actions: int | None = None,
    params: Params | None = None,
    successors: Any = None,
    allowed: Any = None,
    initial_distribution: Any = None,
    states: LabelsLike = None,
    actions: LabelsLike = None,
    rules: Mapping[str, validation.Rule] | None = None,
    name: str = "simulated_game",
) -> SimulatedGame:
    """A game from its simulator, checked on trial steps. The other arguments are those of `tabular_game`.

    Args:
        step: A JAX function (key, state, action, mean_field, params) → (next_state, reward) for one agent.
            States and actions are integers from 0, and the key is new at each step. The reward may be random.
        num_states: S, unless `states` tells it.
        num_actions: A, unless `actions` tells it.
        successors: Integers [S, A, B], all the states that each pair might lead to. Without them a path keeps
            S · A · S counts.
    """
    if not callable(step):
        raise ValueError(f"step = {validation.shown(step)} is not allowed: it must be a function.")
    state_labels, action_labels = (
        make_labels("states", states, num_states),
        make_labels("actions", actions, num_actions),
    )
    if state_labels is None or action_labels is None:
        key = "states" if state_labels is None else "actions"
        raise ValueError(f"num_{key} is missing: a simulator cannot tell it, so give num_{key} or {key}.")
    known = known_labels(state_labels, action_labels)
    fields = base.common_fields(
        state_labels, action_labels, discount, params, rules, initial_distribution, allowed, successors, known
    )
    arguments = (some_key(), np.int32(0), np.int32(0), np.ones(state_labels.size), fields["params"])
    return SimulatedGame(name=name, step_function=snapshot("step", _CALL, step, *arguments), **fields).checked()
