"""Counts of a path's moves, and the game that they describe."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from sandbox_jax.core.operators import Kernel, as_float, normalised, row_sums
from sandbox_jax.estimation.slots import none_met
from sandbox_jax.games.base import Game
from sandbox_jax.games.sight import Sight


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
        sight: What the game sees of the population.
    """

    allowed: Array
    discount: Array
    successors: Array | None
    sight: Sight

    @staticmethod
    def of(game: Game) -> "Shape":
        met = none_met(game.num_states, game.num_actions, game.met_slots) if game.met_slots else None
        return Shape(jnp.asarray(game.allowed), as_float(game.discount), game.successors(), game.sight).with_met(met)

    def with_met(self, met: Array | None) -> "Shape":
        """The shape for a path that has met these moves [S, A, B], if it keeps only those."""
        return Shape(self.allowed, self.discount, self.successors if met is None else met, self.sight)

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

    def uniform_law(self) -> Array:
        return self.sight.law(self.uniform_mean_field(), self.uniform_policy())

    def unknown_row(self) -> Any:
        """Even chances of all the slots that a pair may lead to, in a shape that broadcasts to [S, A, B]."""
        if self.sight.populations and self.successors is None:
            return self._neighbours()[:, None, :] / self.sight.num_states
        return 1 / self.num_slots

    def _neighbours(self) -> Array:
        """[S, S'], whether two states are of one population."""
        population = jnp.arange(self.num_states) // self.sight.num_states
        return population[:, None] == population[None, :]

    def empty_tally(self) -> Tally:
        pairs = self.allowed.shape
        moves = jnp.zeros((*pairs, self.num_slots), jnp.int32)
        return Tally(moves, jnp.zeros(pairs, jnp.int32), as_float(jnp.zeros(pairs)))

    def estimated_chain(self, tally: Tally) -> Array:
        """P̂(i, j) = (N(i, j) + 1/S) / (N(i) + 1) as [S, S'], where N counts the tally's moves."""
        weight = _move_weight(tally)
        prior = (weight * self._neighbours() if self.sight.populations else weight) / self.sight.num_states
        return Kernel(as_float(tally.moves), self.successors).chain(weight) + prior

    def estimated_push(self, tally: Tally, mean_field: Array) -> Array:
        """P̂ᵀμ [S], without forming P̂."""
        mass = mean_field[:, None] * _move_weight(tally)
        prior = self.sight.totals(mass[:, 0]) / self.sight.num_states
        return Kernel(as_float(tally.moves), self.successors).push(mass) + prior

    def estimated_game(self, tally: Tally) -> tuple[Kernel, Array]:
        """The counted kernel and the mean rewards [S, A].

        An action never tried is left out, by a reward of −∞. A state never visited pays the lowest reward seen.
        """
        tried = tally.visits > 0
        rewards = tally.reward_sums / jnp.where(tried, tally.visits, 1)
        lowest = jnp.where(tried, rewards, jnp.inf).min()
        unknown = jnp.where(tried.any(-1, keepdims=True) | ~self.allowed, -jnp.inf, lowest)
        weights = normalised(jnp.where(tried[:, :, None], as_float(tally.moves), self.unknown_row()))
        return Kernel(weights, self.successors), jnp.where(tried, rewards, unknown)


def _move_weight(tally: Tally) -> Array:
    return 1 / as_float(row_sums(tally.visits) + 1)[:, None]
