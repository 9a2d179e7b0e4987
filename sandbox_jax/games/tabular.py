"""Games whose model is known as tables, dense or sparse."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sandbox_jax.core import validation
from sandbox_jax.core.operators import Kernel, as_float, normalised, row_sums
from sandbox_jax.core.snapshot import Snapshot
from sandbox_jax.core.tracing import reads_first_argument
from sandbox_jax.games import base, forms, matching
from sandbox_jax.games.base import SMALLEST_MASS, Game, Params
from sandbox_jax.games.labels import Labels, LabelsLike, make_labels
from sandbox_jax.games.matching import ACTION, NEXT_STATE, SLOT, STATE


class TabularGame(Game):
    """A game with a known model. Build one with `tabular_game`, which describes its functions.

    Attributes:
        forbidden: [S, A], the actions that are not allowed only because the reward function gives them −∞; or None.
    """

    transition_function: Snapshot
    reward_function: Snapshot
    forbidden: Any = eqx.field(default=None, kw_only=True)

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
        raw = self._raw_rewards(mean_field)
        rewards = jnp.where(self.allowed, jnp.where(jnp.isfinite(raw), raw, jnp.nan), -jnp.inf)
        return rewards if self.forbidden is None else jnp.where(self.forbidden & (raw != -jnp.inf), jnp.nan, rewards)

    def sketch(self, mean_field: Array, trials: int) -> tuple[Kernel, Array]:
        kernel = self.kernel(mean_field)
        weights = jnp.where(self.dry_moves(mean_field), 0, kernel.weights)
        return kernel._replace(weights=weights), self.rewards(mean_field)

    def dry_moves(self, mean_field: Array) -> Array:
        """[S, A, B], the moves that have no chance at a mean field [S] once the floor under it is taken away."""
        if not self.kernel_depends_on_mean_field():
            return jnp.zeros((1, 1, 1), bool)
        bare = lax.stop_gradient(as_float(jnp.where(mean_field > SMALLEST_MASS, mean_field, 0)))
        rows = as_float(self.transition_function(bare, self.arguments(mean_field)[1]))
        return (rows == 0) & (jnp.asarray(self.allowed) & _is_distribution(rows))[:, :, None]

    def kernel_depends_on_mean_field(self) -> bool:
        """False only if the transition function never touches μ."""
        return reads_first_argument(self.transition_function, as_float(self.initial_distribution), self.params)

    def has_faults(self, mean_field: Array) -> Array:
        return jnp.stack(_faults(self, mean_field)).any()

    def _rows(self, mean_field: Array) -> Array:
        return as_float(self.transition_function(*self.arguments(mean_field)))

    def _raw_rewards(self, mean_field: Array) -> Array:
        """[S, A], from rewards for each state, each pair or each move."""
        rewards = as_float(self.reward_function(*self.arguments(mean_field)))
        if rewards.ndim < 3:
            return jnp.broadcast_to(rewards.reshape(self.num_states, -1), self.allowed.shape)
        weights, successors = self.kernel(mean_field)
        if successors is not None and rewards.shape != weights.shape:
            rewards = jnp.take_along_axis(rewards, successors, -1)
        expected = row_sums(weights * jnp.where(weights == 0, 0, rewards))
        return jnp.where((rewards == -jnp.inf).all(-1), -jnp.inf, expected)

    def _fitted(self) -> Self:
        allowed = self.allowed if self.forbidden is None else self.allowed | self.forbidden
        game = dataclasses.replace(self, allowed=allowed, forbidden=None)
        ruinous = _faults(jax.device_put(game), as_float(np.full(self.num_states, 1 / self.num_states)))[2]
        if base.first_fault(ruinous) is None:
            return game
        forbidden = np.asarray(ruinous)
        base.require_actions("A reward of −∞", allowed & ~forbidden, self.states)
        return dataclasses.replace(self, allowed=allowed & ~forbidden, forbidden=forbidden)

    def _check_shapes(self, moves: tuple[int, int, int]) -> None:
        is_dense = self.successor_function is None
        rows = _blank_table("transition", self.transition_function, self.num_states, self.params)
        if is_dense and rows.shape != moves:
            with jax.ensure_compile_time_eval():
                seen = self._rows(self.initial_distribution) if sorted(rows.shape) == sorted(moves) else None
            if hint := forms.order_hint(rows.shape, moves, None if validation.is_traced(seen) else np.asarray(seen)):
                raise ValueError(
                    f"transition has shape {rows.shape}: it must be {moves}, that is [state, action, next state]. "
                    f"Its axes are in another order.{hint}"
                )
        validation.shaped("transition", rows, moves, f"state, action, {NEXT_STATE if is_dense else SLOT}")
        rewards = _blank_table("reward", self.reward_function, self.num_states, self.params)
        if rewards.ndim == 1:
            validation.shaped("reward", rewards, moves[:1], "state")
        elif rewards.ndim != 3:
            validation.shaped("reward", rewards, moves[:2], "state, action")
        elif rewards.shape != moves:
            validation.shaped("reward", rewards, (*moves[:2], moves[0]), "state, action, next state")

    def _check_values(self, where: str, mean_field: Array) -> None:
        bad_rows, bad_rewards, _ = _faults(self, mean_field)
        if pair := base.first_fault(bad_rows):
            fault = _row_fault(np.asarray(self._rows(mean_field)), pair[0], pair[1], self.successor_function is None)
            raise ValueError(f"transition of {self.describe_pair(*pair)}, {where}, {fault}")
        if pair := base.first_fault(bad_rewards):
            value, rule = self._raw_rewards(mean_field)[pair], "it must be finite, or −∞ to forbid the action."
            if value == -np.inf or np.isfinite(value):
                rule = (
                    "a reward of −∞ forbids an action, and must do so at every mean field or at none. "
                    "Give a low, finite reward where it depends on μ."
                )
            raise ValueError(f"reward of {self.describe_pair(*pair)}, {where}, is {value}: {rule}")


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
            With `successors` it is [S, A, B], the probability of each listed successor. It may also be a list of
            one sparse matrix [S, S'] for each action. Tables from pandas or xarray are matched by their labels.
        reward: R(s, a, μ) as [S, A], or as [S], or for each move like `transition`; in the same forms. −∞ forbids
            an action.
        discount: ρ in [0, 1).
        num_states: S. Needed only if no array and no `states` tell it.
        num_actions: A. The tables' shapes tell it.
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
    state_labels = make_labels("states", states, num_states)
    action_labels = make_labels("actions", actions, num_actions)
    known = matching.known_labels(state_labels, action_labels)
    transition, reward, successors = _plain_tables(transition, reward, successors, known)
    state_labels = state_labels or _count_states(transition, reward, successors)
    params = base.checked_params(params, rules or {}, known)
    transition_function = base.table_function("transition", transition, params, state_labels.size)
    reward_function = base.table_function("reward", reward, params, state_labels.size)
    action_labels = action_labels or _count_actions(
        _blank_table("transition", transition_function, state_labels.size, params).shape,
        _blank_table("reward", reward_function, state_labels.size, params).shape,
        state_labels.size,
        is_dense=successors is None,
    )
    fields = base.common_fields(
        state_labels, action_labels, discount, params, rules, initial_distribution, allowed, successors, known
    )
    # Here the mask is known even under `jit`.
    if isinstance(reward, np.ndarray) and reward.shape[:2] == fields["allowed"].shape:
        fields["allowed"] &= ~np.isneginf(reward.reshape(*reward.shape[:2], -1)).all(-1)
        if not validation.is_traced(fields["allowed"]):
            base.require_actions("A reward of −∞", fields["allowed"], state_labels)
    return TabularGame(
        name=name, transition_function=transition_function, reward_function=reward_function, **fields
    ).checked()


def _plain_tables(transition: Any, reward: Any, successors: Any, known: matching.Known) -> tuple[Any, Any, Any]:
    """Each as a function or as an array in the game's order."""
    moves = (STATE, ACTION, NEXT_STATE if successors is None else SLOT)
    if matrices := forms.sparse_matrices("transition", transition):
        if successors is not None:
            raise ValueError("successors must be left out: sparse matrices list their own.")
        transition, successors = forms.as_lists(matrices)
    if not callable(transition):
        transition = validation.array("transition", matching.matched("transition", transition, moves, known))
        transition = validation.unrounded(transition)
    if matrices := forms.sparse_matrices("reward", reward):
        reward = forms.at_successors(matrices, successors)
    if not callable(reward):
        roles = moves[: matching.rank(reward, known)]
        reward = validation.array("reward", matching.matched("reward", reward, roles, known))
    return transition, reward, successors


def _count_states(transition: Any, reward: Any, successors: Any) -> Labels:
    if not callable(transition) and successors is None and transition.ndim == 3 and transition.size:
        # Two axes of a dense kernel are S long, whatever their order.
        return Labels(sorted(transition.shape)[1] if len(set(transition.shape)) < 3 else len(transition))
    for table in (transition, reward, successors):
        if table is not None and not callable(table) and np.ndim(table) and np.size(table):
            return Labels(len(table))
    raise ValueError("num_states is missing: with functions for both tables, give num_states or states.")


def _count_actions(rows: tuple[int, ...], rewards: tuple[int, ...], num_states: int, *, is_dense: bool) -> Labels:
    """If the axes are in another order, this still finds A, and the checks can say so."""
    if len(rows) == 3 and is_dense and rows.count(num_states) >= 2 and all(rows):
        return Labels(sum(rows) - 2 * num_states)
    if len(rewards) == 2 and rewards[rewards[0] == num_states] > 1:
        return Labels(rewards[rewards[0] == num_states])
    if len(rows) != 3 or not all(rows):
        raise ValueError(f"transition has shape {rows}: it must be ({num_states}, A, ...), with an axis for actions.")
    return Labels(rows[1])


def _blank_table(name: str, function: Snapshot, num_states: int, params: Params) -> jax.ShapeDtypeStruct:
    return base.blank_table(name, function, np.ones(num_states), params)


def _is_distribution(rows: Any) -> Any:
    # 1 − p − q may round to just below 0.
    return (rows >= -1e-6).all(-1) & (abs(rows.sum(-1) - 1) <= validation.SUM_TOLERANCE)


@jax.jit
def _faults(game: TabularGame, mean_field: Array) -> tuple[Array, Array, Array]:
    """[S, A] each: rows that are no distribution, rewards that cannot be, and allowed actions that pay −∞."""
    ruinous = game.allowed & (game._raw_rewards(mean_field) == -jnp.inf)
    return jnp.isnan(game.kernel(mean_field).weights[:, :, 0]), jnp.isnan(game.rewards(mean_field)), ruinous


def _row_fault(rows: np.ndarray, state: int, action: int, is_dense: bool) -> str:
    row = rows[state, action]
    if not np.isfinite(row).all():
        return f"holds {row[~np.isfinite(row)][0]}: probabilities must be finite."
    if row.min() < 0:
        return f"holds {row.min():.6g}: probabilities must be at least 0."
    if abs(row.sum() - 1) <= validation.MOST_ROUNDING:
        hint = " If that is only rounding, divide each row by its sum."
    elif hint := forms.order_hint(rows.shape, rows.shape, rows) if is_dense else "":
        hint = f" Another axis does.{hint}"
    return f"sums to {row.sum():.6g}: each row must sum to 1.{hint}"
