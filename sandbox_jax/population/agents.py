"""What the N-agent functions share: the agents' empirical distribution e, and the checks of their arguments."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from sandbox_jax.core import memory, validation
from sandbox_jax.core.code_room import make_room
from sandbox_jax.core.operators import as_float
from sandbox_jax.games.base import Game
from sandbox_jax.games.populations import merged

# An agent's state, noise, action, reward and return, with XLA's copies.
_BYTES_PER_AGENT = 64


def empirical_distribution(states: Array, num_states: int) -> Array:
    """e [S], from the states [N]."""
    return as_float(jnp.zeros(num_states, jnp.int32).at[states].add(1)) / len(states)


def law_of(game: Game, states: Array, actions: Array) -> Array:
    """The law [M] of agents with these states and actions [N]."""
    entries = states * game.num_actions + actions if game.sight.sees_actions else states
    return empirical_distribution(entries, game.sight.law_size)


def checked_start(game: Game, initial_distribution: Any) -> Any:
    """The stacked game's law [S] of the agents' first states: p₁, unless another is given."""
    if initial_distribution is None:
        return game.stacked().initial_distribution
    start = game.matched("initial_distribution", initial_distribution, "state")
    return game.joined_law("initial_distribution", validation.distribution("initial_distribution", start))


def shared_or_own(name: str, table: Any, game: Game, agents: int | None) -> Any:
    """A table [S, A] for all agents; or, if they are counted, [N, S, A] for each its own. Populations come first."""
    leading, axes = ((game.sight.count,), "population, ") if game.is_apart else ((), "")
    pairs = game.allowed.shape[-2:]
    if table.ndim == 3 + game.is_apart and agents is not None:
        return validation.shaped(name, table, (*leading, agents, *pairs), f"{axes}agent, state, action")
    return validation.shaped(name, table, (*leading, *pairs), f"{axes}state, action")


def for_stacked(game: Game, table: Any) -> Any:
    """Such a table for the stacked game, whose agents are those of each population in turn."""
    if not game.is_apart:
        return table
    # An agent never comes to the rows of another population's states.
    return merged(table) if table.ndim == 3 else jnp.tile(merged(table), (1, game.sight.count, 1))


def require_room(agents: int, numbers_each: int, other_numbers: int) -> None:
    make_room()
    needed = agents * _BYTES_PER_AGENT + 4 * as_float(0).itemsize * (agents * numbers_each + other_numbers)
    memory.require(
        needed, memory.device_bytes(), f"{agents:,} agents with their records", "Take fewer, or fewer steps."
    )
