"""One step of N agents, who all see their empirical distribution e, themselves included.

Agent i takes the noise that a learner takes in episode i, and its first state from step 0. So its luck depends
neither on N nor on what anyone does.
"""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sandbox_jax import memory, validation
from sandbox_jax.game import Game, SimulatedGame, TabularGame
from sandbox_jax.game.base import require_game
from sandbox_jax.operators import as_float, normalised
from sandbox_jax.rollout import environment_of, noise
from sandbox_jax.rollout.environment import Tally

# An agent's state, noise, action, reward and return, with XLA's copies.
_BYTES_PER_AGENT = 64


class Outcome(NamedTuple):
    """[N] each. `slots` are the next states' places among their pairs' successors. A fault makes a reward NaN."""

    next_states: Array
    rewards: Array
    slots: Array


class Crowd(abc.ABC):
    def __init__(self, game: Game) -> None:
        self.environment = environment_of(game)

    def first_states(self, key: Array, agents: int, distribution: Array) -> Array:
        """[N], drawn independently from a distribution [S]."""
        draws = noise.draws(key, jnp.arange(agents), 0)[0]
        return _picked(noise.thresholds(distribution), jnp.zeros(agents, jnp.int32), draws)

    def distribution(self, states: Array) -> Array:
        """e [S], from the states [N]."""
        return as_float(jnp.zeros(self.environment.num_states, jnp.int32).at[states].add(1)) / len(states)

    def actions(self, key: Array, time: Array, thresholds: Array, rows: Array) -> Array:
        """[N], each drawn from its row of a policy's thresholds [..., A]."""
        return _picked(thresholds, rows, noise.draws(key, jnp.arange(len(rows)), time)[0])

    @abc.abstractmethod
    def step(self, key: Array, time: Array, states: Array, actions: Array, distribution: Array) -> Outcome: ...

    @abc.abstractmethod
    def probe(self, key: Array, time: Array, states: Array, distribution: Array) -> Tally:
        """What these agents would see if each tried an allowed action at random. Nobody moves."""

    @abc.abstractmethod
    def luck(self, values: Array, state: Array, action: Array, next_state: Array, distribution: Array) -> Array:
        """v(s') − E v(s') for one move and values [S], whose mean is 0; just 0 where the mean is not known."""


class _TabularCrowd(Crowd):
    def __init__(self, game: TabularGame) -> None:
        super().__init__(game)
        self._game, self._fixed = game, None
        if not game.kernel_depends_on_mean_field():
            self._fixed = self._rows(game.initial_distribution)

    def _rows(self, distribution: Array) -> tuple[Array, Array]:
        """The kernel's weights and thresholds [S, A, B]."""
        return self._fixed or ((weights := self._game.kernel(distribution).weights), noise.thresholds(weights))

    def step(self, key: Array, time: Array, states: Array, actions: Array, distribution: Array) -> Outcome:
        (weights, thresholds), successors = self._rows(distribution), self.environment.successors
        rewards = jnp.where(jnp.isnan(weights[:, :, 0]), jnp.nan, self._game.rewards(distribution))
        pairs = states * self.environment.num_actions + actions
        slots = _picked(thresholds, pairs, noise.draws(key, jnp.arange(len(states)), time)[1])
        next_states = slots if successors is None else _taken(successors, pairs * successors.shape[-1] + slots)
        return Outcome(next_states, _taken(rewards, pairs), slots)

    def probe(self, key: Array, time: Array, states: Array, distribution: Array) -> Tally:
        allowed = self.environment.allowed
        tries = len(states) * self.distribution(states)[:, None] * normalised(as_float(allowed))
        rewards = jnp.where(allowed, self._game.rewards(distribution), 0)
        return Tally(tries[:, :, None] * self._rows(distribution)[0], tries, tries * rewards)

    def luck(self, values: Array, state: Array, action: Array, next_state: Array, distribution: Array) -> Array:
        successors = self.environment.successors
        ahead = values if successors is None else values[successors[state, action]]
        return values[next_state] - (self._rows(distribution)[0][state, action] * ahead).sum()


class _SimulatedCrowd(Crowd):
    def __init__(self, game: SimulatedGame) -> None:
        super().__init__(game)
        self._game = game

    def step(self, key: Array, time: Array, states: Array, actions: Array, distribution: Array) -> Outcome:
        successors = self.environment.successors

        def one(key: Array, state: Array, action: Array) -> Outcome:
            slot, reward = self._game.checked_step(successors, key, state, action, distribution)
            return Outcome(slot if successors is None else successors[state, action, slot], reward, slot)

        return jax.vmap(one)(noise.simulator_keys(key, jnp.arange(len(states)), time), states, actions)

    def probe(self, key: Array, time: Array, states: Array, distribution: Array) -> Tally:
        actions = self.actions(key, time, noise.thresholds(normalised(as_float(self.environment.allowed))), states)
        outcome = self.step(key, time, states, actions, distribution)
        empty = jax.tree.map(as_float, self.environment.empty_tally())
        moves = empty.moves.at[states, actions, outcome.slots].add(1)
        return Tally(moves, moves.sum(-1), empty.reward_sums.at[states, actions].add(outcome.rewards))

    def luck(self, values: Array, state: Array, action: Array, next_state: Array, distribution: Array) -> Array:
        return as_float(0)


def crowd_of(game: Game) -> Crowd:
    if isinstance(game, TabularGame):
        return _TabularCrowd(game)
    assert isinstance(game, SimulatedGame)
    return _SimulatedCrowd(game)


def checked_start(game: Game, initial_distribution: Any) -> Any:
    """The law [S] of the agents' first states: p₁, unless another is given."""
    require_game(game)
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
    needed = agents * _BYTES_PER_AGENT + 4 * as_float(0).itemsize * (agents * numbers_each + other_numbers)
    memory.require(
        needed, memory.device_bytes(), f"{agents:,} agents with their records", "Take fewer, or fewer steps."
    )


def _taken(table: Array, places: Array) -> Array:
    return table.ravel().at[places].get(mode="clip", wrap_negative_indices=False)


def _picked(thresholds: Array, rows: Array, draws: Array) -> Array:
    """`noise.pick` for each of the rows [N] of thresholds [..., B], by bisection, so that nothing is [N, B]."""
    width, count = thresholds.shape[-1], jnp.zeros_like(rows)
    for power in reversed(range((width - 1).bit_length())):
        ahead = jnp.minimum(count + 2**power, width - 1)
        count = jnp.where(_taken(thresholds, rows * width + ahead - 1) <= draws, ahead, count)
    return count
