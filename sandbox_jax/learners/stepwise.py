"""SemiSGD (Zhang, Chen and Di, ICLR 2025) and the same authors' QM iteration.

Both act on softmax(λQ), and after each step s, a, r, s' they do

    Q(s, a) ← Q(s, a) + α (r + ρ max Q(s', ·) − Q(s, a))
    μ ← (1 − β) μ + β e_s'

They differ in when the game is shown the new μ, and when the agent acts on the new Q.
"""

import abc
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax import validation
from sandbox_jax.learners.base import Learner, Progress, setting
from sandbox_jax.operators import PowerLaw, as_float, boltzmann_policy, normalised, select
from sandbox_jax.rollout import loops
from sandbox_jax.rollout.environment import CHUNK, Environment, Path, Samples, Tally
from sandbox_jax.rollout.lanes import batch_min
from sandbox_jax.validation import PROBABILITY


class Estimates(NamedTuple):
    """μ [S] and Q [S, A]; and for a target that waits for the next action, the last step's pair and reward."""

    mean_field: Array
    q_values: Array
    last_pair: Array
    last_reward: Array


class StepwiseState(NamedTuple):
    """The estimates, the episode's counts, the μ [S] that the game sees and the π [S, A] that the agent acts on."""

    estimates: Estimates
    tally: Tally
    shown: Array
    policy: Array


class _Stepwise(Learner):
    q_step: Any = setting(0.01, PROBABILITY)
    block_length: int = setting(50, validation.COUNT, static=True)

    @abc.abstractmethod
    def _is_live(self) -> tuple[bool, bool]:
        """Whether the game's μ, and whether the agent's π, follow the estimates within an episode."""

    @abc.abstractmethod
    def _mean_field_steps(self, steps: Array) -> Array:
        """β [C] at an episode's steps [C]."""

    def init(self, environment: Environment) -> StepwiseState:
        uniform = normalised(as_float(jnp.ones(environment.num_states)))
        # They act on Q at once, so a start that a constant in the rewards could move would decide what they try.
        q_values = jnp.where(environment.allowed, environment.value_range()[1], -jnp.inf)
        estimates = Estimates(uniform, q_values, jnp.int32(-1), as_float(0))
        return StepwiseState(estimates, environment.empty_tally(), uniform, normalised(as_float(environment.allowed)))

    def advance(
        self, environment: Environment, state: StepwiseState, path: Path, stop: Array
    ) -> tuple[StepwiseState, Path]:
        live_mean_field, live_policy = self._is_live()
        block = min(self.block_length, self.episode_length) if live_policy else self.episode_length

        def update(estimates: Estimates, samples: Samples) -> Estimates:
            sizes = jnp.where(samples.real(), self._mean_field_steps(samples.steps), 0)
            kept = lax.cumprod(1 - sizes, reverse=True)
            arrivals = environment.transitions(samples).next_states
            mean_field = (kept[0] * estimates.mean_field).at[arrivals[:-1]].add(sizes[:-1] * kept[1:])
            return self._with_new_q(environment, estimates, samples)._replace(mean_field=normalised(mean_field))

        def walk_block(loop: tuple[StepwiseState, Path]) -> tuple[StepwiseState, Path]:
            (estimates, tally, shown, policy), path = loop
            new_episode, new_block = path.step == 0, path.step % block == 0
            shown = jnp.where(new_block if live_mean_field else new_episode, estimates.mean_field, shown)
            policy = jnp.where(new_block, boltzmann_policy(estimates.q_values, self.inverse_temperature), policy)
            end = batch_min(jnp.minimum((path.step // block + 1) * block, stop))
            path, tally, estimates = environment.walk(
                path, end, policy, shown, tally, update, estimates, chunk=min(CHUNK, block)
            )
            return StepwiseState(estimates, tally, shown, policy), path

        state = state._replace(tally=select(path.step == 0, environment.empty_tally(), state.tally))
        return lax.while_loop(lambda loop: loop[1].step < stop, walk_block, (state, path))

    def progress(self, state: StepwiseState) -> Progress:
        mean_field, q_values = state.estimates[:2]
        return Progress(mean_field, boltzmann_policy(q_values, self.inverse_temperature), q_values, state.tally)

    def _with_new_q(self, environment: Environment, estimates: Estimates, samples: Samples) -> Estimates:
        sizes = jnp.full(len(samples.steps), self.q_step)
        return estimates._replace(q_values=environment.q_learning(estimates.q_values, samples, sizes))


class SemiSGD(_Stepwise):
    """The game sees the live μ, and the agent acts on the live Q. The authors take α = β = 0.001.

    Attributes:
        q_step: α.
        mean_field_step: β.
        block_length: The steps for which the game's μ and the agent's π stand still. 1 is the literal algorithm.
        own_policy_target: Use Q(s', a') at the action taken next in place of the max, as the authors do. At a
            finite λ that leads to another equilibrium than the one that `solve` finds and the verdict looks for.
    """

    name: ClassVar[str] = "semi_sgd"

    mean_field_step: Any = setting(0.0001, PROBABILITY)
    own_policy_target: bool = setting(False, validation.FLAG, static=True)

    def _is_live(self) -> tuple[bool, bool]:
        return True, True

    def _mean_field_steps(self, steps: Array) -> Array:
        return jnp.full(len(steps), self.mean_field_step)

    def _with_new_q(self, environment: Environment, estimates: Estimates, samples: Samples) -> Estimates:
        if not self.own_policy_target:
            return super()._with_new_q(environment, estimates, samples)
        # Each update waits for the next action, so the last step of a chunk is learned from in the next.
        seen = environment.transitions(samples)
        pairs = jnp.concatenate([estimates.last_pair[None], seen.states * environment.num_actions + seen.actions])
        rewards = jnp.concatenate([estimates.last_reward[None], seen.rewards])
        sizes = jnp.where(pairs < 0, 0, self.q_step)
        pairs = jnp.where(pairs < 0, pairs[1], pairs)
        q_values = loops.sarsa(samples.taken, estimates.q_values, pairs, rewards, sizes, environment.discount)
        return Estimates(estimates.mean_field, q_values, pairs[samples.taken], rewards[samples.taken])


class QMIteration(_Stepwise):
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
    mean_field_step: Any = setting(1.0, PROBABILITY)
    mean_field_decay: Any = setting(1.0, validation.NON_NEGATIVE)
    on_policy: bool = setting(False, validation.FLAG, static=True)

    def _is_live(self) -> tuple[bool, bool]:
        return False, self.on_policy

    def _mean_field_steps(self, steps: Array) -> Array:
        return PowerLaw(self.mean_field_step, self.mean_field_decay)(steps - 1)
