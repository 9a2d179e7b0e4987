"""Games whose model is known as tables, dense or sparse."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sandbox_jax import validation
from sandbox_jax.game import base
from sandbox_jax.game.base import Game, Params
from sandbox_jax.game.labels import Labels, LabelsLike, make_labels
from sandbox_jax.operators import Kernel, as_float, normalised
from sandbox_jax.snapshot import Snapshot
from sandbox_jax.tracing import reads_first_argument


class TabularGame(Game):
    """A game with a known model. Build one with `tabular_game`, which describes its functions."""

    transition_function: Snapshot
    reward_function: Snapshot

    def kernel(self, mean_field: Array) -> Kernel:
        """P(· | s, a, μ) at a mean field [S].

        A row that is no distribution becomes NaN, so a fault that the checks at the door could not see still
        cannot pass for an answer.
        """
        rows = self._rows(mean_field)
        rows = jnp.where(jnp.asarray(self.allowed)[:, :, None], rows, 1 / rows.shape[-1])
        rows = jnp.where(_is_distribution(rows)[:, :, None], normalised(jnp.maximum(rows, 0)), jnp.nan)
        return Kernel(rows, self.successors())

    def rewards(self, mean_field: Array) -> Array:
        """R(s, a, μ) [S, A] at a mean field [S]; −∞ for the actions that are not allowed."""
        rewards = as_float(self.reward_function(*self.arguments(mean_field)))
        return jnp.where(self.allowed, jnp.where(jnp.isfinite(rewards), rewards, jnp.nan), -jnp.inf)

    def closed_moves(self, mean_field: Array) -> Array:
        """[S, A, B], the moves that have no chance at a mean field [S] that is taken as it is, with no floor."""
        return as_float(self.transition_function(mean_field, self.arguments(mean_field)[1])) == 0

    def kernel_depends_on_mean_field(self) -> bool:
        """False only if the transition function never touches μ."""
        return reads_first_argument(self.transition_function, as_float(self.initial_distribution), self.params)

    def _rows(self, mean_field: Array) -> Array:
        return as_float(self.transition_function(*self.arguments(mean_field)))

    def _check_shapes(self, moves: tuple[int, int, int]) -> None:
        last_axis = "next state" if self.successor_function is None else "successor"
        rows = _blank_table("transition", self.transition_function, self.num_states, self.params)
        validation.shaped("transition", rows, moves, f"state, action, {last_axis}")
        rewards = _blank_table("reward", self.reward_function, self.num_states, self.params)
        validation.shaped("reward", rewards, moves[:2], "state, action")

    def _check_values(self, where: str, mean_field: Array) -> None:
        bad_rows, bad_rewards = _faults(self, mean_field)
        if pair := base.first_fault(bad_rows):
            fault = _row_fault(np.asarray(self._rows(mean_field)), *pair)
            raise ValueError(f"transition of {self.describe_pair(*pair)}, {where}, {fault}")
        if pair := base.first_fault(bad_rewards):
            value = as_float(self.reward_function(*self.arguments(mean_field)))[pair]
            raise ValueError(
                f"reward of {self.describe_pair(*pair)}, {where}, is {value}: it must be finite. "
                "To forbid an action, use `allowed`."
            )


def tabular_game(
    transition: Any,
    reward: Any,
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
    name: str = "tabular_game",
) -> TabularGame:
    """A game from its tables, checked.

    Args:
        transition: P(s' | s, a, μ) as [S, A, S']: an array, or a JAX function of (mean_field, params).
            With `successors` it is [S, A, B], the probability of each listed successor.
        reward: R(s, a, μ) as [S, A]: an array, or a JAX function of (mean_field, params).
        discount: ρ in [0, 1).
        num_states: S. Needed only if no array and no `states` tell it.
        num_actions: A. The reward's shape tells it.
        params: Numbers, switches or arrays that the functions read. A sweep can vary them.
        successors: Integers [S, A, B], the states that each pair can lead to, or a function of params that
            gives them. Repeats add up; pad a short list with any state at probability 0.
        allowed: Booleans [S, A]. The tables' entries for other actions are ignored.
        initial_distribution: p₁ [S]; uniform by default.
        states: Names, numbers, or a dict of coordinates such as {"x": [...], "y": [...]}.
        actions: The same for actions.
        rules: For entries of `params`, the values they may take, as `Number` or `Flag`.
        name: What messages and results call the game.
    """
    given = {"transition": transition, "reward": reward}
    tables = {key: table if callable(table) else validation.array(key, table) for key, table in given.items()}
    state_labels = make_labels("states", states, num_states) or _count_states(transition, reward, successors)
    params = base.checked_params(params, rules or {})
    transition_function, reward_function = (
        base.table_function(key, table, params, state_labels.size) for key, table in tables.items()
    )
    action_labels = make_labels("actions", actions, num_actions)
    if action_labels is None:
        rewards = _blank_table("reward", reward_function, state_labels.size, params)
        if rewards.ndim != 2 or not rewards.size:
            raise ValueError(
                f"reward has shape {rewards.shape}: it must be ({state_labels.size}, A), that is [state, action]."
            )
        # If the axes are swapped, this still finds A, and the checks can say so.
        action_labels = Labels(rewards.shape[rewards.shape[0] == state_labels.size])
        rows = _blank_table("transition", transition_function, state_labels.size, params)
        if action_labels.size == 1 and rows.ndim == 3 and rows.shape[1] > 1:
            # One column of rewards was meant to be broadcast, so the checks should blame the reward.
            action_labels = Labels(rows.shape[1])
    fields = base.common_fields(
        state_labels, action_labels, discount, params, rules, initial_distribution, allowed, successors
    )
    return TabularGame(
        name=name, transition_function=transition_function, reward_function=reward_function, **fields
    ).checked()


def _count_states(transition: Any, reward: Any, successors: Any) -> Labels:
    for table in (transition, reward, successors):
        if table is not None and not callable(table) and np.ndim(table) and np.size(table):
            # A dense kernel ends in S also when its first two axes are swapped.
            return Labels(np.shape(table)[-1 if table is transition and successors is None else 0])
    raise ValueError("num_states is missing: with functions for both tables, give num_states or states.")


def _blank_table(name: str, function: Snapshot, num_states: int, params: Params) -> jax.ShapeDtypeStruct:
    return base.blank_table(name, function, np.ones(num_states), params)


def _is_distribution(rows: Any) -> Any:
    # 1 − p − q may round to just below 0.
    return (rows >= -1e-6).all(-1) & (abs(rows.sum(-1) - 1) <= validation.SUM_TOLERANCE)


@jax.jit
def _faults(game: TabularGame, mean_field: Array) -> tuple[Array, Array]:
    return jnp.isnan(game.kernel(mean_field).weights[:, :, 0]), jnp.isnan(game.rewards(mean_field))


def _row_fault(rows: np.ndarray, state: int, action: int) -> str:
    row = rows[state, action]
    if not np.isfinite(row).all():
        return f"holds {row[~np.isfinite(row)][0]}: probabilities must be finite."
    if row.min() < 0:
        return f"holds {row.min():.6g}: probabilities must be at least 0."
    swapped = any(_is_distribution(np.moveaxis(rows, axis, -1)).all() for axis in (0, 1))
    hint = " Another axis does: the order must be [state, action, next state]." if swapped else ""
    return f"sums to {row.sum():.6g}: each row must sum to 1.{hint}"
