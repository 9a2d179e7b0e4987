"""What SemiSGD (Zhang, Chen and Di, ICLR 2025) and the same authors' QM iteration share.

Both act on softmax(λQ), and after each step s, a, r, s' they do

    Q(s, a) ← Q(s, a) + α (r + ρ max Q(s', ·) − Q(s, a))
    μ ← (1 − β) μ + β e_s'

They differ in when the game is shown the new μ, and when the agent acts on the new Q.
"""

import abc
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from sandbox_jax.core import validation
from sandbox_jax.core.operators import PowerLaw, as_float, boltzmann_policy, normalised
from sandbox_jax.core.sums import added_by_group
from sandbox_jax.estimation.counts import Shape
from sandbox_jax.learners.base import Progress, setting
from sandbox_jax.learners.blocks import BlockLearner, Clock
from sandbox_jax.sampling.paths import Block, Evidence, Samples


class Estimates(NamedTuple):
    """μ [S] and Q [S, A]; and for a target that waits for the next action, the last step's pair and reward."""

    mean_field: Array
    q_values: Array
    last_pair: Array
    last_reward: Array


class StepwiseState(NamedTuple):
    """The estimates, and the μ [S] that the game was last shown."""

    estimates: Estimates
    shown: Array


class Stepwise(BlockLearner):
    version: ClassVar[int] = 2

    q_step: Any = setting(0.01, validation.PROBABILITY)
    block_length: int = setting(50, validation.COUNT, static=True)

    @abc.abstractmethod
    def _shown(self, state: StepwiseState, clock: Clock) -> Array:
        """The μ [S] that the game sees in a block."""

    @abc.abstractmethod
    def _mean_field_schedule(self) -> optax.Schedule:
        """β, by the steps already taken in the episode."""

    def _kept(self, sizes: Array, samples: Samples) -> Array:
        """[C], the share of μ that each step and those after it leave, given their β [C]."""
        return lax.cumprod(1 - sizes, reverse=True)

    def initial_state(self, shape: Shape, value_range: tuple[Array, Array]) -> StepwiseState:
        # They act on Q at once, so a start that a constant in the rewards could move would decide what they try.
        q_values, uniform = jnp.where(shape.allowed, value_range[1], -jnp.inf), shape.uniform_mean_field()
        return StepwiseState(Estimates(uniform, q_values, jnp.int32(-1), as_float(0)), uniform)

    def begin(self, shape: Shape, state: StepwiseState, clock: Clock) -> Block:
        q_values, alpha = state.estimates.q_values, PowerLaw(self.q_step, 0.0)
        policy = boltzmann_policy(q_values, self.inverse_temperature)
        return Block(policy, self._shown(state, clock), self.longest_block(), q_values, alpha, state.estimates)

    def observe(self, shape: Shape, notes: Estimates, samples: Samples) -> Estimates:
        sizes = jnp.where(samples.real(), self._mean_field_schedule()(samples.steps - 1), 0)
        kept, arrivals = self._kept(sizes, samples), samples.transitions.next_states
        mean_field = added_by_group(kept[0] * notes.mean_field, arrivals[:-1], sizes[:-1] * kept[1:])
        return notes._replace(mean_field=normalised(mean_field))

    def absorb(self, shape: Shape, state: Any, clock: Clock, block: Block, evidence: Evidence) -> StepwiseState:
        return StepwiseState(_latest(evidence), block.mean_field)

    def output(self, state: StepwiseState, evidence: Evidence) -> Progress:
        mean_field, q_values = _latest(evidence)[:2]
        return Progress(mean_field, boltzmann_policy(q_values, self.inverse_temperature), q_values, evidence.tally)


def _latest(evidence: Evidence) -> Estimates:
    """A block that asks for no Q-learning has updated Q in its notes."""
    return evidence.notes if evidence.q_values is None else evidence.notes._replace(q_values=evidence.q_values)
