"""Algorithm 1 of Zaman, Koppel, Bhatt and Başar, "Oracle-free Reinforcement Learning in Mean-Field Games
along a Single Sample Path", AISTATS 2023. Numbers in brackets are its equations."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax import validation
from sandbox_jax.learners import schedules
from sandbox_jax.learners.base import Learner, Progress, setting
from sandbox_jax.operators import as_float, boltzmann_policy, normalised, project_on_lattice, select
from sandbox_jax.rollout.environment import CHUNK, Environment, Path, Tally
from sandbox_jax.rollout.lanes import batch_min
from sandbox_jax.validation import NON_NEGATIVE, PROBABILITY


def _optional(rule: Callable[[str, Any], Any]) -> Callable[[str, Any], Any]:
    return lambda name, value: None if value is None else rule(name, value)


class SandboxState(NamedTuple):
    """μ [S], π and Q [S, A], the episode's counts, and μ and π as they stood at its first step."""

    mean_field: Array
    policy: Array
    q_values: Array
    tally: Tally
    block_end: Array
    episode_mean_field: Array
    episode_policy: Array


class Sandbox(Learner):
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

    in_episode_decay: Any = setting(12.0, NON_NEGATIVE)
    exploration: Any = setting(0.001, PROBABILITY)
    mean_field_step: Any = setting(0.5, schedules.number_or_schedule(PROBABILITY))
    mean_field_decay: Any = setting(0.6, NON_NEGATIVE)
    policy_step: Any = setting(0.5, schedules.number_or_schedule(PROBABILITY))
    policy_decay: Any = setting(0.55, NON_NEGATIVE)
    q_step: Any = setting(5.0, schedules.number_or_schedule(NON_NEGATIVE))
    q_decay: Any = setting(0.55, NON_NEGATIVE)
    # Past 2^24 the lattice is finer than float32.
    net_resolution: Any = setting(0, validation.Number(0, 2**24, whole=True))
    literal: bool = setting(False, validation.FLAG, static=True)
    initial_mean_field: Any = setting(None, _optional(validation.distribution))
    initial_policy: Any = setting(None, _optional(validation.distribution))
    initial_q_values: Any = setting(None, _optional(validation.q_table))

    def init(self, environment: Environment) -> SandboxState:
        allowed = environment.allowed

        def start(name: str, default: Array, axes: str) -> Array:
            given = getattr(self, name)
            return as_float(default if given is None else validation.shaped(name, given, default.shape, axes))

        mean_field = normalised(start("initial_mean_field", jnp.ones(environment.num_states), "state"))
        policy = normalised(jnp.where(allowed, start("initial_policy", allowed, "state, action"), 0))
        # From far below the rewards, the first action tried would look best for good.
        level = jnp.full(allowed.shape, jnp.clip(0, *environment.value_range()))
        q_values = jnp.where(allowed, start("initial_q_values", level, "state, action"), -jnp.inf)
        return SandboxState(mean_field, policy, q_values, environment.empty_tally(), jnp.int32(0), mean_field, policy)

    def advance(
        self, environment: Environment, state: SandboxState, path: Path, stop: Array
    ) -> tuple[SandboxState, Path]:
        def walk_on(loop: tuple[SandboxState, Path]) -> tuple[SandboxState, Path]:
            state, path = loop
            state = self._begin_block_if_due(environment, state, path)
            path, tally, q_values = environment.walk_q_learning(
                path,
                batch_min(jnp.minimum(state.block_end, stop)),
                state.policy,
                state.mean_field,
                state.tally,
                state.q_values,
                schedules.step_sizes(self.q_step, self.q_decay, lag=1),
                chunk=1 if self.literal else min(CHUNK, self.episode_length),
            )
            return state._replace(q_values=q_values, tally=tally), path

        return lax.while_loop(lambda loop: loop[1].step < stop, walk_on, (state, path))

    def progress(self, state: SandboxState) -> Progress:
        return Progress(state.episode_mean_field, state.episode_policy, state.q_values, state.tally)

    def mean_field_travel(self) -> float:
        """The sum of all step sizes on μ: how many steps of the population a whole run amounts to."""
        # Beyond this many, evenly spaced episodes stand for the rest.
        stride = -(-self.episodes // 1_000_000)
        counts = jnp.arange(stride // 2, self.episodes, stride)
        sizes = schedules.step_sizes(self.mean_field_step, self.mean_field_decay)(counts)
        return float(stride * sizes.sum() * schedules.episode_weight(self.in_episode_decay, self.episode_length))

    def broken_conditions(self) -> list[str]:
        """The conditions of the paper's theorem that these constants do not meet."""
        if any(map(callable, (self.mean_field_step, self.policy_step, self.q_step))):
            return ["step sizes that are powers, not schedules"]
        conditions = {
            "0 < policy_decay < mean_field_decay < 1": 0 < self.policy_decay < self.mean_field_decay < 1,
            "in_episode_decay > 1": self.in_episode_decay > 1,
            "1/2 < q_decay ≤ 1": 0.5 < self.q_decay <= 1,
            "0 < exploration < 1 − policy_step": 0 < self.exploration < 1 - self.policy_step,
        }
        return [condition for condition, holds in conditions.items() if not holds]

    def _begin_block_if_due(self, environment: Environment, state: SandboxState, path: Path) -> SandboxState:
        """Update μ and π by the combined step size of the block ahead.

        The path also stops for snapshots and for the blocks of others in its batch; nothing changes then.
        """
        new_episode = path.step == 0
        end = path.step + 1
        if not self.literal:
            end = jnp.minimum(schedules.block_end(path.step, self.in_episode_decay), self.episode_length)

        def move_toward(target: Array, current: Array, scale: Any, decay: Array) -> Array:
            size = schedules.step_sizes(scale, decay)(path.episode - 1)
            size = schedules.block_step_size(size, self.in_episode_decay, path.step + 1, end)
            return normalised((1 - size) * current + size * target)

        # Before any sample, the uniform P̂ and a flat Q leave a cold start in place. They must not spoil a warm one.
        unsampled = new_episode & (path.episode == 1)
        pushed = jnp.where(unsampled, state.mean_field, environment.estimated_push(state.tally, state.mean_field))
        mean_field = move_toward(pushed, state.mean_field, self.mean_field_step, self.mean_field_decay)
        mean_field = lax.cond(
            new_episode & (self.net_resolution > 0),
            lambda: project_on_lattice(mean_field, as_float(self.net_resolution)),
            lambda: mean_field,
        )
        mixed = (1 - self.exploration) * boltzmann_policy(state.q_values, self.inverse_temperature)
        mixed += self.exploration * normalised(as_float(environment.allowed))
        if self.initial_q_values is None:
            mixed = jnp.where(unsampled, state.policy, mixed)
        policy = move_toward(mixed, state.policy, self.policy_step, self.policy_decay)

        begun = state._replace(mean_field=mean_field, policy=policy, block_end=end)
        state = select(new_episode | (path.step == state.block_end), begun, state)
        restarted = state._replace(
            tally=environment.empty_tally(), episode_mean_field=mean_field, episode_policy=policy
        )
        return select(new_episode, restarted, state)
