"""Learn by fitting the game to what one path has counted, and solving that."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.core import validation
from sandbox_jax.core.operators import MOST_MATRIX_STATES, Kernel, as_float, boltzmann_policy, only_if, row_sums, select
from sandbox_jax.estimation.counts import Shape, Tally
from sandbox_jax.estimation.doubt import MOST_DOUBT, MOST_FRONTIER, doubt_in, frontier_of
from sandbox_jax.games.sight import Sight
from sandbox_jax.learners.base import Learner, Progress, setting
from sandbox_jax.learners.planning.error_bar import columns_at_once
from sandbox_jax.learners.planning.exploration import Exploration
from sandbox_jax.learners.planning.plan import Plan, first_plan, next_plan
from sandbox_jax.learners.planning.probes import probe_count, probe_shares
from sandbox_jax.learners.planning.rounds import CENTRE_BLOCKS
from sandbox_jax.learners.planning.survey import Survey, empty_survey
from sandbox_jax.sampling.environment import Environment
from sandbox_jax.sampling.lanes import batch_min
from sandbox_jax.sampling.paths import CHUNK, Block, Evidence, Path

# A plan holds so many float64 arrays like the slopes, and like a dense Jacobian. Tests hold the sum against XLA's.
_SLOPE_TABLES, _MATRICES = 8, 7


class Walk(NamedTuple):
    """A round so far: its blocks that have ended, the open one's tally and steps, and how the agent acts."""

    survey: Survey
    tally: Tally
    taken: Array
    exploration: Exploration


class PlanningState(NamedTuple):
    """`explored` says that no action that might matter is hardly tried. It is known once the bar is small enough."""

    plan: Plan
    walk: Walk
    explored: Array
    allowed: Array


class PlanningSandbox(Learner):
    """One path and no model, like `Sandbox`, but every sample is kept as a count.

    Each round shows the game mean fields around the last answer, to measure how it changes with μ. The learner then
    solves the fitted game, and acts where samples would shrink the error bar most. Rounds ignore episodes, which only
    set the budget, the history and when it may stop.

    Attributes:
        tolerance: Stop after the first episode that leaves the error bar of μ at most this, and no action that
            might matter hardly tried. 0 uses the whole budget.
        regularised: Learn the entropy-regularised equilibrium, whose Q has log-sum-exp in place of the max.
    """

    name: ClassVar[str] = "planning_sandbox"
    version: ClassVar[int] = 4
    follows_met_moves: ClassVar[bool] = True
    takes_populations: ClassVar[bool] = True
    # Its estimate is already a mean over the whole run.
    averaged_fraction: ClassVar[float] = 0.0  # type: ignore[misc]

    tolerance: Any = setting(0.0, validation.Number(0, 2, exclude_high=True))
    regularised: bool = setting(False, validation.FLAG, static=True)

    def __check_init__(self) -> None:
        if self.regularised:
            validation.POSITIVE("inverse_temperature", self.inverse_temperature)

    def init(self, environment: Environment) -> PlanningState:
        shape = environment.shape
        even = shape.uniform_policy()
        exploration = Exploration(even, 0 * even[:, 0], even / shape.num_states)
        walk = Walk(empty_survey(shape), shape.empty_tally(), jnp.int32(0), exploration)
        return PlanningState(first_plan(shape), walk, jnp.bool_(False), shape.allowed)

    def advance(
        self, environment: Environment, state: PlanningState, path: Path, stop: Array
    ) -> tuple[PlanningState, Path]:
        return self.advance_if(jnp.bool_(True), environment, state, path, stop)

    def advance_if(
        self, active: Array, environment: Environment, state: PlanningState, path: Path, stop: Array
    ) -> tuple[PlanningState, Path]:
        """A run that waits ends no block, so only its tally needs putting back, and not all its slopes."""

        def to_next_plan(loop: tuple[PlanningState, Path]) -> tuple[PlanningState, Path]:
            state, path = loop
            walk, path = _walked(environment, state.plan, state.walk, path, stop, ~active)
            shape, is_due = environment.with_met(path.met), _is_whole(walk.survey)

            def planned(state: PlanningState) -> PlanningState:
                return select(is_due, self._planned(shape, state), state)

            # Each test has one answer for a whole batch: `vmap` would otherwise copy the state at every turn.
            return only_if(~batch_min(~is_due), planned, state._replace(walk=walk)), path

        after, path = lax.while_loop(lambda loop: loop[1].step < stop, to_next_plan, (state, path))
        tally, taken = select(active, (after.walk.tally, after.walk.taken), (state.walk.tally, state.walk.taken))
        return after._replace(walk=after.walk._replace(tally=tally, taken=taken)), path

    def progress(self, state: PlanningState) -> Progress:
        answer = state.plan.answer
        lowest = jnp.where(jnp.isneginf(answer.q_values), jnp.inf, answer.q_values).min()
        return Progress(
            answer.mean_field,
            boltzmann_policy(answer.q_values, self.inverse_temperature),
            jnp.where(state.allowed, jnp.maximum(answer.q_values, lowest) + answer.level, -jnp.inf),
            select(state.plan.number > 0, answer.tally, _counted(state.walk)),
            answer.error_bar,
        )

    def finished(self, state: PlanningState) -> Array:
        return state.explored & (state.plan.answer.error_bar <= self.tolerance)

    def working_entries(self, sight: Sight, num_actions: int, num_slots: int) -> int:
        num_states = sight.count * sight.num_states
        entries = num_states * num_actions * (num_slots + 1)
        columns = max(probe_count(sight), columns_at_once(entries))
        is_dense = num_slots == num_states or num_states <= MOST_MATRIX_STATES
        return 2 * (_SLOPE_TABLES * entries * columns + is_dense * _MATRICES * (2 * num_states) ** 2)

    def _planned(self, shape: Shape, state: PlanningState) -> PlanningState:
        walk, concept = state.walk, (self.inverse_temperature, as_float(1) if self.regularised else None)
        plan, exploration = next_plan(shape, concept, state.plan, walk.survey, walk.exploration)
        kernel, visits = Kernel(plan.fit.moves.means, shape.successors), plan.fit.visits
        precise = plan.answer.error_bar <= self.tolerance
        unexplored = (shape.allowed & (visits == 0)).any()
        frontier = frontier_of(kernel, shape.discount, visits, shape.allowed, precise & unexplored)
        doubt = doubt_in(plan.answer.q_values, self.inverse_temperature, visits, shape.allowed)
        # With room to spare, since the verdict works them out anew.
        explored = precise & (doubt < MOST_DOUBT / 2) & (frontier < MOST_FRONTIER / 2)
        walk = walk._replace(survey=empty_survey(shape), exploration=exploration.turned(kernel, plan.settled_visits()))
        return PlanningState(plan, walk, explored, state.allowed)


def _counted(walk: Walk) -> Tally:
    return jax.tree.map(lambda *parts: as_float(sum(parts)), walk.tally, walk.survey.centre, walk.survey.probing())


def _is_whole(survey: Survey) -> Array:
    return survey.blocks == len(survey.tries) + CENTRE_BLOCKS


def _walked(
    environment: Environment, plan: Plan, walk: Walk, path: Path, stop: Array, idle: Array
) -> tuple[Walk, Path]:
    """Walk to `stop`, or to where a round ends, be it this path's or that of another in its batch."""
    this_round, probes, count = (
        plan.round(environment.sight),
        plan.probes(environment.sight),
        len(walk.survey.contrasts),
    )

    def to_next_stop(loop: tuple[Walk, Path]) -> tuple[Walk, Path]:
        (survey, tally, taken, exploration), path = loop
        left = this_round.block_length(survey.blocks, probe_shares(environment.sight)) - taken
        steps = batch_min(jnp.minimum(jnp.where(idle, stop, left), stop - path.step))
        block = Block(exploration.behaviour, probes.shown(survey.blocks), left)
        path, (tally, _, _) = environment.follow(
            path, path.step + steps, block, Evidence(tally, None, None), None, CHUNK
        )
        has_ended = ~idle & (steps == left)
        survey, turns = survey.with_probe(tally, has_ended), has_ended & (survey.blocks >= 2 * count)

        def turned(last: tuple[Any, ...]) -> tuple[Any, ...]:
            after = survey._replace(centre=last[0], scatter=last[1]).with_centre(tally)
            moves = plan.fit.moves.means * plan.settled_visits()[:, :, None] + after.centre.moves + after.probed_moves
            visits = row_sums(moves)
            kernel, _ = environment.with_met(path.met).estimated_game(Tally(moves, visits, visits))
            return select(turns, (after.centre, after.scatter, last[2].turned(kernel, visits)), last)

        centre, scatter, exploration = only_if(~batch_min(~turns), turned, (survey.centre, survey.scatter, exploration))
        survey = survey._replace(blocks=survey.blocks + has_ended, centre=centre, scatter=scatter)
        tally, taken = jax.tree.map(lambda each: jnp.where(has_ended, 0, each), (tally, taken + steps))
        return Walk(survey, tally, taken, exploration), path

    def goes_on(loop: tuple[Walk, Path]) -> Array:
        return (loop[1].step < stop) & batch_min(~_is_whole(loop[0].survey))

    return lax.while_loop(goes_on, to_next_stop, (walk, path))
