"""QM iteration, from the code of Zhang, Chen and Di (ICLR 2025). `stepwise` has its updates."""

from typing import Any, ClassVar

import jax.numpy as jnp
import optax
from jax import Array

from sandbox_jax.core import validation
from sandbox_jax.core.operators import PowerLaw
from sandbox_jax.learners.base import setting
from sandbox_jax.learners.blocks import Clock
from sandbox_jax.learners.stepwise import Stepwise, StepwiseState


class QMIteration(Stepwise):
    """Each episode is a round, in which the game sees μ as it was at the round's start.

    Attributes:
        q_step: α.
        mean_field_step: c in β = c t^−d, where t counts the round's steps.
        mean_field_decay: d.
        on_policy: Act on the live Q, not on the round's first.
        block_length: On-policy, the steps for which π stands still. 1 is the literal algorithm.
    """

    name: ClassVar[str] = "qm_iteration"

    episodes: int = setting(1500, validation.COUNT, static=True)
    episode_length: int = setting(10_000, validation.COUNT, static=True)
    mean_field_step: Any = setting(1.0, validation.PROBABILITY)
    mean_field_decay: Any = setting(1.0, validation.NON_NEGATIVE)
    on_policy: bool = setting(False, validation.FLAG, static=True)

    def longest_block(self) -> int:
        return min(self.block_length, self.episode_length) if self.on_policy else self.episode_length

    def _shown(self, state: StepwiseState, clock: Clock) -> Array:
        return jnp.where(clock.step == 1, state.estimates.mean_field, state.shown)

    def _mean_field_schedule(self) -> optax.Schedule:
        return PowerLaw(self.mean_field_step, self.mean_field_decay)
