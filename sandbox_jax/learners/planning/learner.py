"""Learn by planning on what one path has counted."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax import validation
from sandbox_jax.learners.base import Learner, Progress, setting
from sandbox_jax.learners.doubt import MOST_DOUBT, MOST_FRONTIER, doubt_in, frontier_of
from sandbox_jax.learners.planning import exploration, plans, rounds
from sandbox_jax.learners.planning.error_bar import Wander, no_wander
from sandbox_jax.learners.planning.steering import Steering, first_steering
from sandbox_jax.operators import as_float, boltzmann_policy, normalised, select
from sandbox_jax.rollout.environment import CHUNK, Environment, Path, Tally
from sandbox_jax.rollout.lanes import batch_min


class Plan(NamedTuple):
    """What the learner has made of its first `samples`.

    Attributes:
        counts: Those samples, faded.
        q_values: [S, A], the best response's less `level`; −∞ for actions never tried.
        behaviour: [S, A], the policy that the agent acts on.
        appeal: [S], the values behind that policy.
        explored: Whether no action that might matter is hardly tried. Known only once the error bar is small enough.
    """

    samples: Array
    counts: Tally
    q_values: Array
    level: Array
    behaviour: Array
    appeal: Array
    steering: Steering
    wander: Wander
    explored: Array


class PlanningState(NamedTuple):
    """The plan, the samples since, the steps until the next, and the mask [S, A] of allowed actions."""

    plan: Plan
    fresh: Tally
    steps_left: Array
    allowed: Array


class PlanningSandbox(Learner):
    """One path and no model, like `Sandbox`, but every sample is kept as a count.

    After each round of steps it solves the game that its counts describe, steers μ toward that solution, and acts
    where the counts fall short. Rounds ignore episodes, which only set the budget, the history and when it may stop.

    Attributes:
        tolerance: Stop after the first episode that leaves the error bar of μ at most this, and no action that
            might matter hardly tried. 0 uses the whole budget.
    """

    name: ClassVar[str] = "planning_sandbox"
    # Its estimate is already a mean over the whole run.
    averaged_fraction: ClassVar[float] = 0.0  # type: ignore[misc]

    tolerance: Any = setting(0.0, validation.Number(0, 2, exclude_high=True))

    def init(self, environment: Environment) -> PlanningState:
        zero, allowed, empty = as_float(0), environment.allowed, environment.empty_tally()
        uniform = normalised(as_float(jnp.ones(environment.num_states)))
        plan = Plan(
            samples=zero,
            counts=jax.tree.map(as_float, empty),
            q_values=jnp.where(allowed, zero, -jnp.inf),
            level=zero,
            behaviour=normalised(as_float(allowed)),
            appeal=0 * uniform,
            steering=first_steering(uniform),
            wander=no_wander(uniform),
            explored=jnp.bool_(False),
        )
        return PlanningState(plan, empty, rounds.length_after(zero), allowed)

    def advance(
        self, environment: Environment, state: PlanningState, path: Path, stop: Array
    ) -> tuple[PlanningState, Path]:
        # The driver discards what a finished run does here, so that run must not make its batch stop and plan.
        idle = (path.step == 0) & self.finished(state)

        def replanned(state: PlanningState) -> PlanningState:
            plan = self._next_plan(environment, state.plan, state.fresh)
            return PlanningState(plan, environment.empty_tally(), rounds.length_after(plan.samples), state.allowed)

        def walk_on(loop: tuple[PlanningState, Path]) -> tuple[PlanningState, Path]:
            state, path = loop
            steps = batch_min(jnp.where(idle, stop - path.step, jnp.minimum(state.steps_left, stop - path.step)))
            path, fresh, _ = environment.walk(
                path,
                path.step + steps,
                state.plan.behaviour,
                state.plan.steering.shown,
                state.fresh,
                chunk=min(CHUNK, self.episode_length),
            )
            state = state._replace(fresh=fresh, steps_left=state.steps_left - steps)
            due = ~idle & (state.steps_left == 0)
            return lax.cond(batch_min(~due), lambda: state, lambda: select(due, replanned(state), state)), path

        return lax.while_loop(lambda loop: loop[1].step < stop, walk_on, (state, path))

    def progress(self, state: PlanningState) -> Progress:
        plan = state.plan
        lowest = jnp.where(jnp.isneginf(plan.q_values), jnp.inf, plan.q_values).min()
        return Progress(
            plan.steering.next_anchor(),
            boltzmann_policy(plan.q_values, self.inverse_temperature),
            jnp.where(state.allowed, jnp.maximum(plan.q_values, lowest) + plan.level, -jnp.inf),
            jax.tree.map(lambda faded, fresh: faded + as_float(fresh), plan.counts, state.fresh),
            plan.wander.error_bar(plan.samples),
        )

    def finished(self, state: PlanningState) -> Array:
        plan = state.plan
        return plan.explored & (plan.wander.error_bar(plan.samples) <= self.tolerance)

    def _next_plan(self, environment: Environment, plan: Plan, fresh: Tally) -> Plan:
        samples, kept = plan.samples + rounds.length_after(plan.samples), rounds.kept_share(plan.samples)
        counts = jax.tree.map(lambda faded, new: kept * faded + as_float(new), plan.counts, fresh)
        kernel, rewards = environment.estimated_game(counts)
        q_values, level = plans.best_q_values(
            kernel, rewards, environment.discount, self.inverse_temperature, plan.q_values.max(-1)
        )
        policy = boltzmann_policy(q_values, self.inverse_temperature)
        way = plans.way_to_stationary(kernel, policy, counts.visits.sum(-1), plan.steering.next_anchor())
        steering = plan.steering.steered(way, samples)
        behaviour, appeal = exploration.behaviour(
            kernel, counts.visits, environment.allowed, steering.next_anchor(), policy, plan.appeal
        )
        wander = plan.wander.after_round(plan.steering, steering, plan.samples)
        precise, allowed = wander.error_bar(samples) <= self.tolerance, environment.allowed
        unexplored = (allowed & (counts.visits == 0)).any()
        frontier = frontier_of(kernel, environment.discount, counts.visits, allowed, precise & unexplored)
        doubt = doubt_in(q_values, self.inverse_temperature, counts.visits, allowed)
        # With room to spare, since the verdict will also count the samples since this plan.
        explored = precise & (doubt < MOST_DOUBT / 2) & (frontier < MOST_FRONTIER / 2)
        return Plan(samples, counts, q_values, level, behaviour, appeal, steering, wander, explored)
