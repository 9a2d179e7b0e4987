"""Learners written for one path and one block. Stops, batches and the sampler are dealt with here, once."""

import abc
import functools
from typing import Any, ClassVar, NamedTuple

import chex
import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.core.operators import select
from sandbox_jax.estimation.counts import Shape
from sandbox_jax.learners.base import Learner, Progress
from sandbox_jax.sampling.environment import Environment
from sandbox_jax.sampling.lanes import batch_min
from sandbox_jax.sampling.paths import CHUNK, Block, Evidence, Path, Samples


class Clock(NamedTuple):
    """The episode k and the step t at which a block begins, both from 1."""

    episode: Array
    step: Array


class BlockState(NamedTuple):
    """The learner's own state as the open block found it, that block's evidence so far, and its steps so far."""

    own: Any
    evidence: Evidence
    taken: Array


class BlockLearner(Learner):
    """A learner that asks for a block of steps, and is handed what they showed. Write the four abstract methods.

    Attributes:
        is_episodic: If true, blocks end with their episode, and the tally counts that episode's steps. If false,
            blocks ignore episodes, and the tally counts one block's.
    """

    is_episodic: ClassVar[bool] = True
    follows_met_moves: ClassVar[bool] = True

    @abc.abstractmethod
    def initial_state(self, shape: Shape, value_range: tuple[Array, Array]) -> Any:
        """A pytree of arrays. The range is that of the rewards at the uniform mean field, over 1 − ρ."""

    @abc.abstractmethod
    def begin(self, shape: Shape, state: Any, clock: Clock) -> Block:
        """The next block. It is asked for again whenever the path has paused within it."""

    @abc.abstractmethod
    def absorb(self, shape: Shape, state: Any, clock: Clock, block: Block, evidence: Evidence) -> Any:
        """The state after that block."""

    @abc.abstractmethod
    def output(self, state: Any, evidence: Evidence) -> Progress:
        """How the learner stands, with the evidence of the latest block, which may still be open."""

    def observe(self, shape: Shape, notes: Any, samples: Samples) -> Any:
        """A block's notes after a chunk of its steps. It is called only for a block that has notes."""
        return notes

    def is_done(self, state: Any) -> Array:
        """Whether the run should stop at the end of this episode."""
        return jnp.bool_(False)

    def longest_block(self) -> int:
        """A bound on a block's steps within one episode. A low one spares drawing noise that is never used."""
        return self.episode_length

    def init(self, environment: Environment) -> BlockState:
        shape = environment.shape
        own = self.initial_state(shape, environment.value_range())
        block = self.begin(shape, own, Clock(jnp.int32(1), jnp.int32(1)))
        chex.assert_shape(block.policy, shape.allowed.shape, custom_message="A Block's policy must be [S, A]")
        law = shape.allowed.shape[: max(jnp.ndim(block.mean_field), 1)]
        chex.assert_shape(block.mean_field, law, custom_message="A Block's mean_field must be [S], or [S, A]")
        return BlockState(own, Evidence(shape.empty_tally(), block.q_values, block.notes), jnp.int32(0))

    def advance(self, environment: Environment, state: BlockState, path: Path, stop: Array) -> tuple[BlockState, Path]:
        # The driver discards what a finished run does here, so that run must not make its batch stop.
        idle = (path.step == 0) & self.is_done(state.own)
        if self.is_episodic:
            tally = select(path.step == 0, environment.empty_tally(), state.evidence.tally)
            state = state._replace(evidence=state.evidence._replace(tally=tally))
        walk_on = functools.partial(self._to_next_stop, environment, stop, idle)
        return lax.while_loop(lambda loop: loop[1].step < stop, walk_on, (state, path))

    def progress(self, state: BlockState) -> Progress:
        return self.output(state.own, state.evidence)

    def finished(self, state: BlockState) -> Array:
        return self.is_done(state.own)

    def _to_next_stop(
        self, environment: Environment, stop: Array, idle: Array, loop: tuple[BlockState, Path]
    ) -> tuple[BlockState, Path]:
        """Walk to `stop`, or to where a block ends, be it this path's or that of another in its batch."""
        (own, evidence, taken), path = loop
        shape, clock = environment.with_met(path.met), Clock(path.episode, path.step + 1 - taken)
        block = self.begin(shape, own, clock)
        left = jnp.maximum(jnp.asarray(block.steps, jnp.int32) - taken, 1)
        left = jnp.minimum(left, self.episode_length - path.step) if self.is_episodic else left
        steps = batch_min(jnp.minimum(jnp.where(idle, stop, left), stop - path.step))

        evidence = select(taken == 0, evidence._replace(q_values=block.q_values, notes=block.notes), evidence)
        observe = None if block.notes is None else functools.partial(self.observe, shape)
        chunk = min(CHUNK, self.longest_block())
        path, evidence = environment.follow(path, path.step + steps, block, evidence, observe, chunk)
        still_open, has_ended = BlockState(own, evidence, taken + steps), ~idle & (steps == left)

        def closed() -> BlockState:
            kept = evidence if self.is_episodic else evidence._replace(tally=shape.empty_tally())
            after = BlockState(self.absorb(shape.with_met(path.met), own, clock, block, evidence), kept, jnp.int32(0))
            return select(has_ended, after, still_open)

        # An episodic learner's stops are nearly all ends of blocks, so there a branch would only cost time.
        return closed() if self.is_episodic else lax.cond(batch_min(~has_ended), lambda: still_open, closed), path
