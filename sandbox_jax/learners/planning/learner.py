"""Learn by planning on what one path has counted."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sandbox_jax.core import validation
from sandbox_jax.core.bellman import relative_q_values
from sandbox_jax.core.operators import as_float, boltzmann_policy, normalised
from sandbox_jax.core.stationary import stationary_law
from sandbox_jax.estimation.counts import Shape, Tally
from sandbox_jax.estimation.doubt import MOST_DOUBT, MOST_FRONTIER, doubt_in, frontier_of, lost_share
from sandbox_jax.learners.base import Progress, setting
from sandbox_jax.learners.blocks import BlockLearner, Clock
from sandbox_jax.learners.planning import exploration, rounds
from sandbox_jax.learners.planning.error_bar import Fluctuation, no_fluctuation
from sandbox_jax.learners.planning.steering import Steering, first_steering
from sandbox_jax.sampling.paths import Block, Evidence

# Q is solved to this share of 1/λ, or of the rewards' range if that is less: far below the noise of the counts.
_Q_ACCURACY = 5e-5


class Plan(NamedTuple):
    """What the learner has made of its first `samples`.

    Attributes:
        counts: Those samples, faded.
        q_values: [S, A], the best response's less `level`; −∞ for actions never tried.
        behaviour: [S, A], the policy that the agent acts on.
        exploration_values: [S], the values behind that policy.
        explored: Whether no action that might matter is hardly tried. Known only once the error bar is small enough.
    """

    samples: Array
    counts: Tally
    q_values: Array
    level: Array
    behaviour: Array
    exploration_values: Array
    steering: Steering
    fluctuation: Fluctuation
    explored: Array
    allowed: Array


class PlanningSandbox(BlockLearner):
    """One path and no model, like `Sandbox`, but every sample is kept as a count.

    After each round of steps it solves the game that its counts describe, steers μ toward that solution, and acts
    where the counts fall short. Rounds ignore episodes, which only set the budget, the history and when it may stop.

    Attributes:
        tolerance: Stop after the first episode that leaves the error bar of μ at most this, and no action that
            might matter hardly tried. 0 uses the whole budget.
    """

    name: ClassVar[str] = "planning_sandbox"
    version: ClassVar[int] = 2
    is_episodic: ClassVar[bool] = False
    # Its estimate is already a mean over the whole run.
    averaged_fraction: ClassVar[float] = 0.0  # type: ignore[misc]

    tolerance: Any = setting(0.0, validation.Number(0, 2, exclude_high=True))

    def initial_state(self, shape: Shape, value_range: tuple[Array, Array]) -> Plan:
        zero, uniform = as_float(0), shape.uniform_mean_field()
        return Plan(
            samples=zero,
            counts=jax.tree.map(as_float, shape.empty_tally()),
            q_values=jnp.where(shape.allowed, zero, -jnp.inf),
            level=zero,
            behaviour=shape.uniform_policy(),
            exploration_values=0 * uniform,
            steering=first_steering(uniform),
            fluctuation=no_fluctuation(uniform),
            explored=jnp.bool_(False),
            allowed=shape.allowed,
        )

    def begin(self, shape: Shape, state: Plan, clock: Clock) -> Block:
        return Block(state.behaviour, state.steering.shown, rounds.length_after(state.samples))

    def absorb(self, shape: Shape, state: Plan, clock: Clock, block: Block, evidence: Evidence) -> Plan:
        samples, kept = state.samples + block.steps, rounds.kept_share(state.samples)
        counts = jax.tree.map(lambda faded, new: kept * faded + as_float(new), state.counts, evidence.tally)

        kernel, rewards = shape.estimated_game(counts)
        spread = rewards.max() - jnp.where(jnp.isneginf(rewards), jnp.inf, rewards).min()
        accuracy = _Q_ACCURACY * jnp.minimum(spread, 1 / self.inverse_temperature)
        q_values, level = relative_q_values(kernel, rewards, shape.discount, state.q_values.max(-1), accuracy)
        policy, visits = boltzmann_policy(q_values, self.inverse_temperature), counts.visits.sum(-1)
        law = stationary_law(kernel, policy, normalised(visits), lost_share(visits)).law

        steering = state.steering.steered(law - state.steering.next_anchor(), samples)
        behaviour, values = exploration.behaviour(
            kernel, counts.visits, shape.allowed, steering.next_anchor(), policy, state.exploration_values
        )
        fluctuation = state.fluctuation.after_round(state.steering, steering, state.samples)

        precise = fluctuation.error_bar(samples) <= self.tolerance
        unexplored = (shape.allowed & (counts.visits == 0)).any()
        frontier = frontier_of(kernel, shape.discount, counts.visits, shape.allowed, precise & unexplored)
        doubt = doubt_in(q_values, self.inverse_temperature, counts.visits, shape.allowed)
        # With room to spare, since the verdict will also count the samples since this plan.
        explored = precise & (doubt < MOST_DOUBT / 2) & (frontier < MOST_FRONTIER / 2)
        return Plan(samples, counts, q_values, level, behaviour, values, steering, fluctuation, explored, state.allowed)

    def output(self, state: Plan, evidence: Evidence) -> Progress:
        lowest = jnp.where(jnp.isneginf(state.q_values), jnp.inf, state.q_values).min()
        return Progress(
            state.steering.next_anchor(),
            boltzmann_policy(state.q_values, self.inverse_temperature),
            jnp.where(state.allowed, jnp.maximum(state.q_values, lowest) + state.level, -jnp.inf),
            jax.tree.map(lambda faded, fresh: faded + as_float(fresh), state.counts, evidence.tally),
            state.fluctuation.error_bar(state.samples),
        )

    def is_done(self, state: Plan) -> Array:
        return state.explored & (state.fluctuation.error_bar(state.samples) <= self.tolerance)
