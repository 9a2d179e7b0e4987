"""What the N-agent functions share: the agents' empirical distribution e, and the checks of their arguments."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from sandbox_jax.core import memory, validation
from sandbox_jax.core.code_room import make_room
from sandbox_jax.core.operators import as_float
from sandbox_jax.games.base import Game

# An agent's state, noise, action, reward and return, with XLA's copies.
_BYTES_PER_AGENT = 64


def empirical_distribution(states: Array, num_states: int) -> Array:
    """e [S], from the states [N]."""
    return as_float(jnp.zeros(num_states, jnp.int32).at[states].add(1)) / len(states)


def checked_start(game: Game, initial_distribution: Any) -> Any:
    """The law [S] of the agents' first states: p₁, unless another is given."""
    if initial_distribution is None:
        return game.initial_distribution
    start = game.matched("initial_distribution", initial_distribution, "state")
    start = validation.distribution("initial_distribution", start)
    return validation.shaped("initial_distribution", start, (game.num_states,), "state")


def shared_or_own(name: str, table: Any, game: Game, agents: int | None) -> Any:
    """A table [S, A] for all agents; or, if they are counted, [N, S, A] for each its own."""
    if table.ndim == 3 and agents is not None:
        return validation.shaped(name, table, (agents, *game.allowed.shape), "agent, state, action")
    return validation.shaped(name, table, game.allowed.shape, "state, action")


def require_room(agents: int, numbers_each: int, other_numbers: int) -> None:
    make_room()
    needed = agents * _BYTES_PER_AGENT + 4 * as_float(0).itemsize * (agents * numbers_each + other_numbers)
    memory.require(
        needed, memory.device_bytes(), f"{agents:,} agents with their records", "Take fewer, or fewer steps."
    )
