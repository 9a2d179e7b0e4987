"""Sampling a game from its tables."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sandbox_jax.core.operators import as_float
from sandbox_jax.estimation.counts import Tally
from sandbox_jax.games.tabular import TabularGame
from sandbox_jax.sampling import inversion, lanes, loops, noise
from sandbox_jax.sampling.paths import Block, Evidence, Observer, Path
from sandbox_jax.sampling.sampler import Outcome, Sampler, Trail


class Tables(NamedTuple):
    """A game at one mean field: the kernel's weights and their thresholds [S, A, B], and rewards [S, A]."""

    weights: Array
    thresholds: Array
    rewards: Array


class TabularSampler(Sampler):
    def __init__(self, game: TabularGame) -> None:
        super().__init__(game)
        # The kernel is the largest table by far, so it is built only once wherever that is right.
        self._fixed = None if game.kernel_depends_on_mean_field() else self._rows(game.some_mean_field())

    def walk(
        self, path: Path, stop: Array, block: Block, evidence: Evidence, observe: Observer | None, chunk: int
    ) -> tuple[Path, Evidence]:
        tables, before = self._tables(self._shown(block)), evidence.tally
        block = block._replace(policy=inversion.thresholds(block.policy))
        path, evidence = self._each_agent(
            [lambda path, seen: self._count(tables, path, stop, block, seen, observe, chunk)], path, evidence
        )
        visits = self._visits(evidence.tally, observe, chunk)
        earned = jnp.where(visits > before.visits, as_float(visits - before.visits) * tables.rewards, 0)
        return path, evidence._replace(tally=Tally(evidence.tally.moves, visits, before.reward_sums + earned))

    def step(self, key: Array, time: Array, states: Array, actions: Array, mean_field: Array) -> Outcome:
        tables, pairs = self._tables(mean_field), states * self.shape.num_actions + actions
        slots = inversion.pick(tables.thresholds, pairs, noise.draws(key, jnp.arange(len(states)), time)[1])
        moves = (pairs * self.shape.num_slots + slots).astype(lanes.index)
        next_states = slots if self.shape.successors is None else self._arrival(moves)
        return Outcome(next_states, lanes.load(tables.rewards.ravel(), pairs.astype(lanes.index)), slots)

    def probe(self, key: Array, time: Array, states: Array, mean_field: Array) -> Tally:
        tables, present = self._tables(mean_field), jnp.bincount(states, length=self.shape.num_states)
        tries = as_float(present)[:, None] * self.shape.uniform_policy()
        rewards = jnp.where(self.shape.allowed, tables.rewards, 0)
        return Tally(tries[:, :, None] * tables.weights, tries, tries * rewards)

    def luck(self, values: Array, state: Array, action: Array, next_state: Array, mean_field: Array) -> Array:
        ahead = values if self.shape.successors is None else values[self.shape.successors[state, action]]
        return values[next_state] - (self._tables(mean_field).weights[state, action] * ahead).sum()

    def _count(
        self,
        tables: Tables,
        path: Path,
        stop: Array,
        block: Block,
        evidence: Evidence,
        observe: Observer | None,
        chunk: int,
    ) -> tuple[Path, Evidence]:
        """`walk` on a policy given as thresholds. It leaves the sums of rewards alone."""

        def draw(path: Path, steps: Array, count: Array, seen: Evidence) -> tuple[Path, Trail, Evidence]:
            draws = loops.paired(*noise.draws(path.key, path.episode, steps))
            moves = loops.walk(count, path.state, draws, block.policy, tables.thresholds, self._arrivals)
            tally = seen.tally._replace(moves=loops.count_moves(count, seen.tally.moves, moves))
            path = path._replace(state=self._arrival(moves[count - 1]))
            return path, Trail(moves, tables.rewards), seen._replace(tally=tally)

        return self._in_chunks(draw, path, stop, block, evidence, observe, chunk)

    def _rows(self, mean_field: Array) -> tuple[Array, Array]:
        weights = self.game.kernel(mean_field).weights
        return weights, inversion.thresholds(weights)

    def _tables(self, mean_field: Array) -> Tables:
        weights, thresholds = self._fixed or self._rows(mean_field)
        return Tables(
            weights, thresholds, jnp.where(jnp.isnan(weights[:, :, 0]), jnp.nan, self.game.rewards(mean_field))
        )
