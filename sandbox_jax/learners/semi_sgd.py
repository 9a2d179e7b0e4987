"""SemiSGD, of Zhang, Chen and Di (ICLR 2025). `stepwise` has its updates."""

from typing import Any, ClassVar

import jax.numpy as jnp
import optax
from jax import Array

from sandbox_jax.core import validation
from sandbox_jax.estimation.counts import Shape
from sandbox_jax.learners.base import setting
from sandbox_jax.learners.blocks import Clock
from sandbox_jax.learners.stepwise import Estimates, Stepwise, StepwiseState
from sandbox_jax.sampling import loops
from sandbox_jax.sampling.paths import Block, Samples


class SemiSGD(Stepwise):
    """The game sees the live μ, and the agent acts on the live Q. The authors take α = β = 0.001.

    Attributes:
        q_step: α.
        mean_field_step: β.
        block_length: The steps for which the game's μ and the agent's π stand still. 1 is the literal algorithm.
        own_policy_target: Use Q(s', a') at the action taken next in place of the max, as the authors do. At a
            finite λ that leads to another equilibrium than the one that `solve` finds and the verdict looks for.
    """

    name: ClassVar[str] = "semi_sgd"

    mean_field_step: Any = setting(0.0001, validation.PROBABILITY)
    own_policy_target: bool = setting(False, validation.FLAG, static=True)

    def longest_block(self) -> int:
        return min(self.block_length, self.episode_length)

    def begin(self, shape: Shape, state: StepwiseState, clock: Clock) -> Block:
        block = super().begin(shape, state, clock)
        return block._replace(q_values=None, q_step=None) if self.own_policy_target else block

    def observe(self, shape: Shape, notes: Estimates, samples: Samples) -> Estimates:
        notes = super().observe(shape, notes, samples)
        if not self.own_policy_target:
            return notes
        # Each update waits for the next action, so the last step of a chunk is learned from in the next.
        seen = samples.transitions
        pairs = jnp.concatenate([notes.last_pair[None], seen.states * shape.num_actions + seen.actions])
        rewards = jnp.concatenate([notes.last_reward[None], seen.rewards])
        sizes = jnp.where(pairs < 0, 0, self.q_step)
        pairs = jnp.where(pairs < 0, pairs[1], pairs)
        q_values = loops.sarsa(samples.taken, notes.q_values, pairs, rewards, sizes, shape.discount)
        return Estimates(notes.mean_field, q_values, pairs[samples.taken], rewards[samples.taken])

    def _kept(self, sizes: Array, samples: Samples) -> Array:
        left = samples.taken - jnp.arange(len(sizes))
        return jnp.where(left > 0, jnp.exp(left * jnp.log1p(-self.mean_field_step)), 1)

    def _shown(self, state: StepwiseState, clock: Clock) -> Array:
        return state.estimates.mean_field

    def _mean_field_schedule(self) -> optax.Schedule:
        return optax.constant_schedule(self.mean_field_step)
