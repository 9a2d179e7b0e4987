"""Sampling a game from its tables."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from sandbox_jax.game import TabularGame
from sandbox_jax.operators import as_float
from sandbox_jax.rollout import loops, noise
from sandbox_jax.rollout.environment import CHUNK, Consumer, Environment, Path, Tally, count_only


class Tables(NamedTuple):
    """What a stretch of path draws from: thresholds [S, A] and [S, A, B], and rewards [S, A]."""

    action_thresholds: Array
    move_thresholds: Array
    rewards: Array


class TabularEnvironment(Environment):
    def __init__(self, game: TabularGame) -> None:
        super().__init__(game)
        self._game = game
        # The kernel is the largest table by far, so it is built only once wherever that is right.
        self._fixed_moves = None
        if not game.kernel_depends_on_mean_field():
            self._fixed_moves = self._moves(self._initial_distribution)

    def walk(
        self,
        path: Path,
        stop: Array,
        policy: Array,
        mean_field: Array,
        tally: Tally,
        consume: Consumer = count_only,
        carry: Any = None,
        chunk: int = CHUNK,
    ) -> tuple[Path, Tally, Any]:
        tables = self._tables(policy, mean_field)

        def sample(path: Path, steps: Array, count: Array, counts: Array) -> tuple[Array, Array, Array]:
            draws = loops.paired(*noise.draws(path.key, path.episode, steps))
            moves = loops.walk(count, path.state, draws, *tables[:2], self._arrivals)
            return moves, tables.rewards, loops.count_moves(count, counts, moves)

        path, counts, carry = self._in_chunks(sample, path, stop, tally.moves, consume, carry, chunk)
        return path, self._tallied(tally, counts, tables), carry

    def _moves(self, mean_field: Array) -> tuple[Array, Array]:
        """The kernel's thresholds [S, A, B], and which of its rows [S, A] are no distribution."""
        rows = self._game.kernel(mean_field).weights
        return noise.thresholds(rows), jnp.isnan(rows[:, :, 0])

    def _tables(self, policy: Array, mean_field: Array) -> Tables:
        move_thresholds, broken = self._fixed_moves or self._moves(mean_field)
        rewards = jnp.where(broken, jnp.nan, self._game.rewards(mean_field))
        return Tables(noise.thresholds(policy), move_thresholds, rewards)

    def _tallied(self, before: Tally, counts: Array, tables: Tables) -> Tally:
        visits = counts.sum(-1, dtype=jnp.int32)
        earned = jnp.where(visits > before.visits, as_float(visits - before.visits) * tables.rewards, 0)
        return Tally(counts, visits, before.reward_sums + earned)
