"""Games whose model is known as tables, dense or sparse."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from sandbox_jax.core import validation
from sandbox_jax.core.operators import Kernel, as_float, normalised, row_sums
from sandbox_jax.core.snapshot import Snapshot
from sandbox_jax.core.tracing import reads_first_argument
from sandbox_jax.games import base, forms, matching
from sandbox_jax.games import populations as blocks
from sandbox_jax.games.arguments import checked_params, common_fields, require_actions
from sandbox_jax.games.base import Game, Params
from sandbox_jax.games.labels import Labels, LabelsLike, make_labels
from sandbox_jax.games.matching import ACTION, NEXT_STATE, SLOT, STATE
from sandbox_jax.games.sees import declared, sight_of
from sandbox_jax.games.sight import STATES, Sight


class TabularGame(Game):
    """A game with a known model. Build one with `tabular_game`, which describes its functions.

    Attributes:
        forbidden: [S, A], the actions that are not allowed only because the reward function gives them −∞; or None.
    """

    transition_function: Snapshot
    reward_function: Snapshot
    forbidden: Any = eqx.field(default=None, kw_only=True)

    def kernel(self, mean_field: Array) -> Kernel:
        """P(· | s, a, μ) at a mean field, in the shape that the game sees it.

        A row that is no distribution becomes NaN, so a fault that the checks at the door could not see still
        cannot pass for an answer.
        """
        if self.is_apart:
            return Kernel(self.split(self.stacked().kernel(mean_field).weights), self.successors())
        rows = self._rows(mean_field)
        rows = jnp.where(jnp.asarray(self.allowed)[:, :, None], rows, 1 / rows.shape[-1])
        rows = jnp.where(_is_distribution(rows)[:, :, None], normalised(jnp.maximum(rows, 0)), jnp.nan)
        return Kernel(rows, self.successors())

    def rewards(self, mean_field: Array) -> Array:
        """R(s, a, μ) [S, A] at a mean field; −∞ for the actions that are not allowed."""
        if self.is_apart:
            return self.split(self.stacked().rewards(mean_field))
        raw = self._raw_rewards(mean_field)
        rewards = jnp.where(self.allowed, jnp.where(jnp.isfinite(raw), raw, jnp.nan), -jnp.inf)
        return rewards if self.forbidden is None else jnp.where(self.forbidden & (raw != -jnp.inf), jnp.nan, rewards)

    def sketch(self, mean_field: Array, trials: int) -> tuple[Kernel, Array]:
        kernel = self.kernel(mean_field)
        weights = jnp.where(self.dry_moves(mean_field), 0, kernel.weights)
        return kernel._replace(weights=weights), self.rewards(mean_field)

    def dry_moves(self, mean_field: Array) -> Array:
        """[S, A, B], the moves that have no chance at a mean field once the floor under it is taken away."""
        if not self.kernel_depends_on_mean_field():
            return jnp.zeros((1, 1, 1), bool)
        bare = lax.stop_gradient(as_float(jnp.where(mean_field > self.sight.floor(), mean_field, 0)))
        rows = as_float(self.transition_function(bare, self.arguments(mean_field)[1]))
        return (rows == 0) & (jnp.asarray(self.allowed) & _is_distribution(rows))[:, :, None]

    def kernel_depends_on_mean_field(self) -> bool:
        """False only if the transition function never touches μ."""
        return reads_first_argument(self.transition_function, as_float(self.stacked().some_mean_field()), self.params)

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
            rewards = jnp.take_along_axis(rewards, successors % rewards.shape[-1], -1)
        expected = row_sums(weights * jnp.where(weights == 0, 0, rewards))
        return jnp.where((rewards == -jnp.inf).all(-1), -jnp.inf, expected)

    def _fitted(self) -> Self:
        allowed = self.allowed if self.forbidden is None else self.allowed | self.forbidden
        game = dataclasses.replace(self, allowed=allowed, forbidden=None)
        ruinous = _faults(jax.device_put(game), as_float(self.sight.of_law(game.even_law())))[2]
        if base.first_fault(ruinous) is None:
            return game
        forbidden = np.asarray(ruinous)
        require_actions("A reward of −∞", allowed & ~forbidden, self.states)
        return dataclasses.replace(self, allowed=allowed & ~forbidden, forbidden=forbidden)

    def _check_shapes(self, moves: tuple[int, int, int]) -> None:
        is_dense = self.successor_function is None
        rows = _blank_table("transition", self.transition_function, self.sight, self.params)
        if is_dense and rows.shape != moves:
            with jax.ensure_compile_time_eval():
                seen = self._rows(self.some_mean_field()) if sorted(rows.shape) == sorted(moves) else None
            if hint := forms.order_hint(rows.shape, moves, None if validation.is_traced(seen) else np.asarray(seen)):
                raise ValueError(
                    f"transition has shape {rows.shape}: it must be {moves}, that is [state, action, next state]. "
                    f"Its axes are in another order.{hint}"
                )
        validation.shaped("transition", rows, moves, f"state, action, {NEXT_STATE if is_dense else SLOT}")
        rewards = _blank_table("reward", self.reward_function, self.sight, self.params)
        if rewards.ndim == 1:
            validation.shaped("reward", rewards, moves[:1], "state")
        elif rewards.ndim != 3:
            validation.shaped("reward", rewards, moves[:2], "state, action")
        elif rewards.shape != moves:
            validation.shaped("reward", rewards, (*moves[:2], self.sight.num_states), "state, action, next state")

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
    sees: Any = STATES,
    populations: Any = None,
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
        sees: What the functions get as `mean_field`. "states": μ [S]. "states_and_actions": the joint law [S, A].
            A table [S, A, D], or a dict from D names to tables [S, A]: its mean over the population, [D].
        populations: Names for P populations with the same S and A. The tables, `mean_field` and all results then
            have a leading axis P. One `sees`, `successors`, `allowed` or `initial_distribution` may serve all.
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
    names = blocks.checked_names(populations)
    known = matching.known_labels(state_labels, action_labels, names)
    if names:
        transition, reward = _population_tables(transition, reward, successors, known, names)
    else:
        transition, reward, successors = _plain_tables(transition, reward, successors, known)
    table = declared(sees, known, names)
    # Sizes are those of one population.
    own = [each[0] if names and hasattr(each, "ndim") else each for each in (transition, reward, table)]
    state_labels = state_labels or _count_states(own[0], own[1], own[2] if names or successors is None else successors)
    size, params = state_labels.size, checked_params(params, rules or {}, known)
    told = (each.shape[1] for each in own if getattr(each, "ndim", 0) > 1)
    sight = sight_of(sees, table, size, action_labels.size if action_labels else next(told, None), names)
    functions = {
        key: base.table_function(key, each, params, sight)
        for key, each in (("transition", transition), ("reward", reward))
    }
    rows, rewards = (_own_shape(key, function, sight, params) for key, function in functions.items())
    action_labels = action_labels or _count_actions(rows, rewards, size, is_dense=successors is None)
    if names:
        moves = (size, action_labels.size, size if successors is None else rows[-1])
        axes = f"population, state, action, {NEXT_STATE if successors is None else SLOT}"
        validation.shaped("transition", np.broadcast_to(0, (len(names), *rows)), (len(names), *moves), axes)
        successors = np.broadcast_to(np.arange(size), moves) if successors is None else successors
        functions = {
            key: base.table_function(key, Partial(blocks.merged_call, each), params, sight)
            for key, each in functions.items()
        }
        reward = reward if callable(reward) else blocks.merged(reward)
    if sight.sees_actions and sight.num_actions != action_labels.size:
        raise ValueError(f"sees is for {sight.num_actions} actions, and the tables have {action_labels.size}.")
    labels = (state_labels, action_labels)
    fields = common_fields(*labels, discount, params, rules, initial_distribution, allowed, successors, known, sight)
    # Here the mask is known even under `jit`.
    if isinstance(reward, np.ndarray) and reward.shape[:2] == fields["allowed"].shape:
        fields["allowed"] &= ~np.isneginf(reward.reshape(*reward.shape[:2], -1)).all(-1)
        if not validation.is_traced(fields["allowed"]):
            require_actions("A reward of −∞", fields["allowed"], fields["states"])
    game = TabularGame(
        name=name, transition_function=functions["transition"], reward_function=functions["reward"], **fields
    )
    return game.checked().apart()


def _population_tables(
    transition: Any, reward: Any, successors: Any, known: matching.Known, names: tuple[str, ...]
) -> tuple[Any, Any]:
    """Each as a function or as an array [P, S, ...] in the game's order."""
    moves = (STATE, ACTION, NEXT_STATE if successors is None else SLOT)
    if not callable(transition):
        transition = validation.unrounded(blocks.stacked("transition", transition, moves, known, names, may_share=True))
    return transition, reward if callable(reward) else blocks.stacked(
        "reward", reward, moves, known, names, may_share=False
    )


def _own_shape(name: str, function: Snapshot, sight: Sight, params: Params) -> tuple[int, ...]:
    """That of one population's part of the table that a function returns."""
    shape = _blank_table(name, function, sight, params).shape
    if sight.populations and shape[:2] != (sight.count, sight.num_states):
        raise ValueError(
            f"{name} has shape {shape}: it must begin with {(sight.count, sight.num_states)}, "
            "that is [population, state]."
        )
    return shape[len(sight.leading) :]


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


def _blank_table(name: str, function: Snapshot, sight: Sight, params: Params) -> jax.ShapeDtypeStruct:
    return base.blank_table(name, function, np.ones(sight.shape), params)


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
