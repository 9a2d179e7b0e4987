"""Counts of a path's moves, and the game that they describe."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sandbox_jax.core.operators import Kernel, as_float, normalised, row_sums
from sandbox_jax.estimation.slots import none_met
from sandbox_jax.games.base import Game


class Tally(NamedTuple):
    """What a stretch of path has seen: counts of moves [S, A, B] and of pairs [S, A], and summed rewards."""

    moves: Array
    visits: Array
    reward_sums: Array


@dataclasses.dataclass
class Shape:
    """What is known of a game before any sample, and the estimates that a tally adds to that.

    Attributes:
        allowed: [S, A], whether each action may be taken.
        discount: ρ.
        successors: [S, A, B], the state that each entry of `Tally.moves` leads to; None if that is [S, A, S'].
    """

    allowed: Array
    discount: Array
    successors: Array | None

    @staticmethod
    def of(game: Game) -> "Shape":
        met = none_met(game.num_states, game.num_actions, game.met_slots) if game.met_slots else None
        return Shape(jnp.asarray(game.allowed), as_float(game.discount), game.successors()).with_met(met)

    def with_met(self, met: Array | None) -> "Shape":
        """The shape for a path that has met these moves [S, A, B], if it keeps only those."""
        return Shape(self.allowed, self.discount, self.successors if met is None else met)

    @property
    def num_states(self) -> int:
        return self.allowed.shape[0]

    @property
    def num_actions(self) -> int:
        return self.allowed.shape[1]

    @property
    def num_slots(self) -> int:
        """B."""
        return self.num_states if self.successors is None else self.successors.shape[-1]

    def uniform_mean_field(self) -> Array:
        return normalised(as_float(jnp.ones(self.num_states)))

    def uniform_policy(self) -> Array:
        return normalised(as_float(self.allowed))

    def empty_tally(self) -> Tally:
        pairs = self.allowed.shape
        moves = jnp.zeros((*pairs, self.num_slots), jnp.int32)
        return Tally(moves, jnp.zeros(pairs, jnp.int32), as_float(jnp.zeros(pairs)))

    def estimated_chain(self, tally: Tally) -> Array:
        """P̂(i, j) = (N(i, j) + 1/S) / (N(i) + 1) as [S, S'], where N counts the tally's moves."""
        weight = _move_weight(tally)
        return Kernel(as_float(tally.moves), self.successors).chain(weight) + weight / self.num_states

    def estimated_push(self, tally: Tally, mean_field: Array) -> Array:
        """P̂ᵀμ [S], without forming P̂."""
        mass = mean_field[:, None] * _move_weight(tally)
        return Kernel(as_float(tally.moves), self.successors).push(mass) + mass.sum() / self.num_states

    def estimated_game(self, tally: Tally) -> tuple[Kernel, Array]:
        """The counted kernel and the mean rewards [S, A].

        An action never tried is left out, by a reward of −∞. A state never visited pays the lowest reward seen.
        """
        tried = tally.visits > 0
        rewards = tally.reward_sums / jnp.where(tried, tally.visits, 1)
        lowest = jnp.where(tried, rewards, jnp.inf).min()
        unknown = jnp.where(tried.any(-1, keepdims=True) | ~self.allowed, -jnp.inf, lowest)
        weights = normalised(as_float(jnp.where(tried[:, :, None], tally.moves, 1)))
        return Kernel(weights, self.successors), jnp.where(tried, rewards, unknown)


def _move_weight(tally: Tally) -> Array:
    return 1 / as_float(row_sums(tally.visits) + 1)[:, None]
