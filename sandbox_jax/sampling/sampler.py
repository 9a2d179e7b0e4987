"""Draws a game's steps, along one path or for many agents at once. It holds the model, so no learner is handed one."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.core.operators import as_float
from sandbox_jax.estimation.counts import Shape, Tally
from sandbox_jax.games.base import Game
from sandbox_jax.sampling import inversion, loops, noise
from sandbox_jax.sampling.lanes import index
from sandbox_jax.sampling.paths import Block, Evidence, Observer, Path, Samples, Transitions

# From a path, the steps t [C], how many of them to take, and a tally: their moves [C], which are flat indices into
# `Tally.moves`; their rewards [C], or a table [S, A] that settles those; and the tally with the moves counted.
Draw = Callable[[Path, Array, Array, Tally], tuple[Array, Array, Tally]]


class Outcome(NamedTuple):
    """[N] each. `slots` are the next states' places among their pairs' successors. A fault makes a reward NaN."""

    next_states: Array
    rewards: Array
    slots: Array


class Sampler(abc.ABC):
    """Of many agents, agent i takes the noise that a path takes in episode i. So its luck depends on no other."""

    def __init__(self, game: Game) -> None:
        self.game: Any = game
        self.shape = Shape.of(game)
        self._arrivals = jnp.zeros(0, index)
        if (successors := self.shape.successors) is not None:
            states = jnp.arange(game.num_states, dtype=jnp.int32)
            self._arrivals = jnp.concatenate([successors.ravel(), states]).astype(index)

    def first_states(self, key: Array, agents: int, distribution: Array) -> Array:
        """[N], drawn independently from a distribution [S]."""
        draws = noise.draws(key, jnp.arange(agents), 0)[0]
        return inversion.pick(inversion.thresholds(as_float(distribution)), jnp.zeros(agents, jnp.int32), draws)

    def actions(self, key: Array, time: Array, thresholds: Array, rows: Array) -> Array:
        """[N], each drawn from its row of a policy's thresholds [..., A]."""
        return inversion.pick(thresholds, rows, noise.draws(key, jnp.arange(len(rows)), time)[0])

    @abc.abstractmethod
    def walk(
        self, path: Path, stop: Array, block: Block, evidence: Evidence, observe: Observer | None, chunk: int
    ) -> tuple[Path, Evidence]:
        """Follow a block's policy up to the episode's step `stop`, and add those steps to the evidence.

        They also go in order through notes = observe(notes, samples), at most `chunk` at a time. Paths of a batch
        that stop at different steps walk one by one: `lanes.batch_min` avoids that.
        """

    @abc.abstractmethod
    def step(self, key: Array, time: Array, states: Array, actions: Array, mean_field: Array) -> Outcome:
        """One step of each of N agents, from their states and actions [N]."""

    @abc.abstractmethod
    def probe(self, key: Array, time: Array, states: Array, mean_field: Array) -> Tally:
        """What agents in these states [N] would see if each tried an allowed action at random. Nobody moves."""

    @abc.abstractmethod
    def luck(self, values: Array, state: Array, action: Array, next_state: Array, mean_field: Array) -> Array:
        """v(s') − E v(s') for one move and values [S], whose mean is 0; just 0 where the mean is not known."""

    def _arrival(self, move: Array) -> Array:
        state = move % self.shape.num_states if self.shape.successors is None else self._arrivals[move]
        return state.astype(jnp.int32)

    def _in_chunks(
        self, draw: Draw, path: Path, stop: Array, block: Block, seen: Evidence, observe: Observer | None, chunk: int
    ) -> tuple[Path, Evidence]:
        def take_chunk(loop: tuple[Path, Evidence]) -> tuple[Path, Evidence]:
            path, (tally, q_values, notes) = loop
            count = jnp.clip(stop - path.step, 0, chunk)
            steps = path.step + 1 + jnp.arange(chunk + 1, dtype=jnp.int32)
            moves, rewards, tally = draw(path, steps, count, tally)
            if block.q_step is not None:
                sizes = jnp.broadcast_to(as_float(block.q_step(steps)), steps.shape)
                q_values = loops.q_learn(count, q_values, moves, self._arrivals, rewards, sizes, self.shape.discount)
            if observe is not None:
                notes = observe(notes, self._samples(count, steps, moves, rewards))
            path = path._replace(step=path.step + count, state=self._arrival(moves[count - 1]))
            return path, Evidence(tally, q_values, notes)

        return lax.while_loop(lambda loop: loop[0].step < stop, take_chunk, (path, seen))

    def _samples(self, count: Array, steps: Array, moves: Array, rewards: Array) -> Samples:
        """Only what the steps that were taken have shown: never the table of rewards."""
        real = jnp.arange(len(steps)) < count
        moves = jnp.where(real, moves, 0)
        pairs = (moves // self.shape.num_slots).astype(jnp.int32)
        rewards = jnp.where(real, rewards.ravel()[pairs] if rewards.ndim == 2 else rewards, 0)
        return Samples(count, steps, Transitions(*divmod(pairs, self.shape.num_actions), rewards, self._arrival(moves)))
