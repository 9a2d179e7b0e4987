"""Algorithm 1 of Zaman, Koppel, Bhatt and Başar, "Oracle-free Reinforcement Learning in Mean-Field Games
along a Single Sample Path", AISTATS 2023. Numbers in brackets are its equations."""

from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.core import validation
from sandbox_jax.core.operators import as_float, boltzmann_policy, normalised, project_on_lattice, select
from sandbox_jax.core.validation import NON_NEGATIVE, PROBABILITY, optional
from sandbox_jax.estimation.counts import Shape
from sandbox_jax.learners.base import Progress, setting
from sandbox_jax.learners.blocks import BlockLearner, Clock
from sandbox_jax.learners.schedules import block_end, block_step_size, number_or_schedule, schedule
from sandbox_jax.sampling.paths import Block, Evidence


class SandboxState(NamedTuple):
    """μ [S], π and Q [S, A]; P̂ᵀμ [S]; and μ and π as they stood at the episode's first step."""

    mean_field: Array
    policy: Array
    q_values: Array
    pushed: Array
    first: tuple[Array, Array]


class Sandbox(BlockLearner):
    """Sandbox learning. At step t of episode k:

        μ ← μ + c_μ k^−γ t^−ζ (P̂ᵀμ − μ)                               [10, 12]
        π ← π + c_π k^−θ t^−ζ ((1 − ψ) softmax(λQ) + ψ / A − π)        [11, 12]
        Q(s, a) ← Q(s, a) + min(1, c_β (t + 1)^−ν) (r + ρ max Q(s', ·) − Q(s, a))   [9]

    P̂ is the chain counted in this episode [8]. The defaults are the paper's experiment, where it gives them.

    Attributes:
        in_episode_decay: ζ. Below about 8, an episode's first nearly empty P̂ pulls μ toward uniform.
        exploration: ψ. The limit is the equilibrium of the mixed policy, so it biases the answer.
        mean_field_step: c_μ, or a schedule of k − 1 that stands for c_μ k^−γ.
        mean_field_decay: γ.
        policy_step: c_π, or a schedule of k − 1 that stands for c_π k^−θ.
        policy_decay: θ.
        q_step: c_β, or a schedule of t − 1 that stands for c_β (t + 1)^−ν.
        q_decay: ν.
        net_resolution: n. At each t = 1, μ is projected on the ε-net of multiples of 1/n. 0 turns it off.
        literal: Update μ and π at every step, not once for each block of steps. Far slower.
        initial_mean_field: [S]; uniform by default.
        initial_policy: [S, A]; uniform over the allowed actions by default.
        initial_q_values: [S, A]; by default 0, or the nearest value in the range that the rewards allow.
    """

    name: ClassVar[str] = "sandbox"
    version: ClassVar[int] = 2
    takes_populations: ClassVar[bool] = True

    in_episode_decay: Any = setting(12.0, NON_NEGATIVE)
    exploration: Any = setting(0.001, PROBABILITY)
    mean_field_step: Any = setting(0.5, number_or_schedule(PROBABILITY))
    mean_field_decay: Any = setting(0.6, NON_NEGATIVE)
    policy_step: Any = setting(0.5, number_or_schedule(PROBABILITY))
    policy_decay: Any = setting(0.55, NON_NEGATIVE)
    q_step: Any = setting(5.0, number_or_schedule(NON_NEGATIVE))
    q_decay: Any = setting(0.55, NON_NEGATIVE)
    # Past 2^24 the lattice is finer than float32.
    net_resolution: Any = setting(0, validation.Number(0, 2**24, whole=True))
    literal: bool = setting(False, validation.FLAG, static=True)
    initial_mean_field: Any = setting(None, optional(validation.distribution))
    initial_policy: Any = setting(None, optional(validation.distribution))
    initial_q_values: Any = setting(None, optional(validation.q_table))

    def begin(self, shape: Shape, state: SandboxState, clock: Clock) -> Block:
        (k, t), zeta, psi = clock, self.in_episode_decay, self.exploration
        last = t if self.literal else jnp.minimum(block_end(t - 1, zeta), self.episode_length)

        def toward(target: Array, current: Array, c: Any, decay: Array) -> Array:
            """The updates of steps t..last as one, each of size c k^−decay t^−ζ [12]."""
            size = block_step_size(schedule(c, decay)(k - 1), zeta, t, last)
            return normalised((1 - size) * current + size * target)

        # 1. μ moves toward P̂ᵀμ [10], and at t = 1 onto the ε-net.
        mean_field = toward(state.pushed, state.mean_field, self.mean_field_step, self.mean_field_decay)
        mean_field = jnp.where(t == 1, self._on_net(shape, mean_field), mean_field)
        # 2. π moves toward the softmax of Q, with uniform noise [11]. A Q that knows nothing yet leaves it alone.
        response = (1 - psi) * boltzmann_policy(state.q_values, self.inverse_temperature) + psi * shape.uniform_policy()
        response = jnp.where((k == 1) & (t == 1) & (self.initial_q_values is None), state.policy, response)
        policy = toward(response, state.policy, self.policy_step, self.policy_decay)
        # 3 to 5. At each step the agent acts on π, the move is counted, and Q learns from it [9].
        return Block(policy, mean_field, last - t + 1, state.q_values, schedule(self.q_step, self.q_decay, lag=1))

    def absorb(self, shape: Shape, state: SandboxState, clock: Clock, block: Block, evidence: Evidence) -> SandboxState:
        pushed = shape.estimated_push(evidence.tally, block.mean_field)  # P̂ᵀμ, from this episode's counts [8]
        first = select(clock.step == 1, (block.mean_field, block.policy), state.first)
        return SandboxState(block.mean_field, block.policy, evidence.q_values, pushed, first)

    def output(self, state: SandboxState, evidence: Evidence) -> Progress:
        return Progress(*state.first, evidence.q_values, evidence.tally)

    def initial_state(self, shape: Shape, value_range: tuple[Array, Array]) -> SandboxState:
        def given(name: str, default: Array, axes: str) -> Array:
            value = getattr(self, name)
            if value is not None and shape.sight.populations:
                apart = (shape.sight.count, shape.sight.num_states, *default.shape[1:])
                value = validation.shaped(name, value, apart, f"population, {axes}").reshape(default.shape)
            return as_float(default if value is None else validation.shaped(name, value, default.shape, axes))

        allowed = shape.allowed
        mean_field = normalised(given("initial_mean_field", jnp.ones(shape.num_states), "state"))
        policy = normalised(jnp.where(allowed, given("initial_policy", allowed, "state, action"), 0))
        # From far below the rewards, the first action tried would look best for good.
        level = jnp.full(allowed.shape, jnp.clip(0, *value_range))
        q_values = jnp.where(allowed, given("initial_q_values", level, "state, action"), -jnp.inf)
        # The paper's uniform first P̂ leaves a cold start in place. It must not spoil a warm one.
        return SandboxState(mean_field, policy, q_values, mean_field, (mean_field, policy))

    def longest_block(self) -> int:
        return 1 if self.literal else self.episode_length

    def _on_net(self, shape: Shape, mean_field: Array) -> Array:
        resolution, sight = as_float(self.net_resolution), shape.sight

        def projected() -> Array:
            laws = sight.count * sight.by_population(mean_field)
            return jnp.concatenate([project_on_lattice(law, resolution) for law in laws]) / sight.count

        return lax.cond(resolution > 0, projected, lambda: mean_field)
