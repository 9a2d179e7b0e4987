"""One plan: fit the game to a round's survey, solve it, and choose where the next round looks."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sandbox_jax.core import opaque
from sandbox_jax.core.operators import Kernel, as_float, boltzmann_policy, in_working_precision, select
from sandbox_jax.estimation.counts import Shape, Tally
from sandbox_jax.estimation.shrinkage import ratio
from sandbox_jax.games.sight import SMALLEST_MASS, Sight
from sandbox_jax.learners.planning import fit as fitting
from sandbox_jax.learners.planning import probes, rounds
from sandbox_jax.learners.planning.equations import Equations
from sandbox_jax.learners.planning.error_bar import Uncertainty, uncertainty
from sandbox_jax.learners.planning.exploration import Exploration, ranks_of
from sandbox_jax.learners.planning.fit import Fit
from sandbox_jax.learners.planning.fitted_game import carried, fitted_game
from sandbox_jax.learners.planning.jacobian import is_on_host
from sandbox_jax.learners.planning.search import EASIEST, search
from sandbox_jax.learners.planning.survey import Survey

# No bar is under float32's error in a law, or over the L1 width of the simplex.
_ROUNDING, _WHOLE_SIMPLEX = 2e-6, 2.0
# From about this noise on, the probes cannot show how moves feed back on μ, which may multiply the error so much.
_BLINDING_NOISE, _MOST_UNSEEN_GAIN = 0.05, 3.0
# The Newton steps of one plan. A large game's are dear, and the next plan goes on from where this one stopped.
_MOST_STEPS, _MOST_HOST_STEPS = 400, 100
# A state shown empty can change the game in kind, as when an epidemic dies out. So a round leaves each this share.
_LEAST_KEPT = 1 / 8
# The centre goes at least this share of its way, and the larger one while it keeps its direction.
_LEAST_PACE, _LEAST_STEADY_PACE = 0.1, 1 / 3
# Its first stride, by a fit that nothing has tested, is at most this.
_FIRST_RADIUS = 0.5
# Smaller probes would be lost in float32's rounding.
_LEAST_ZOOM = 1e-3


class Answer(NamedTuple):
    """The fitted game's equilibrium.

    Attributes:
        point: [2S + 1], as in `equations` but without y, and with h in the rewards' own units.
        mean_field: [S].
        q_values: [S, A], less `level`; −∞ for actions never tried.
        tally: The fitted game at that mean field, as faded counts.
    """

    point: Array
    mean_field: Array
    q_values: Array
    level: Array
    error_bar: Array
    tally: Tally


class Plan(NamedTuple):
    """What the learner has made of its first rounds.

    Attributes:
        number: How many those are.
        centre: [M], the law that the next round is about.
        basis: [K, M], for its probes.
        stride: [M], how the centre has just moved.
        zoom: The share of their usual size that probes have. It halves as the centre closes in on a cliff.
    """

    number: Array
    centre: Array
    basis: Array
    stride: Array
    zoom: Array
    fit: Fit
    answer: Answer

    def round(self, sight: Sight) -> rounds.Round:
        # Many probes of what agents do must each see every action.
        size, actions = self.fit.visits.shape
        usual = rounds.numbered(self.number, size, actions, sight.sees_actions * probes.probe_count(sight))
        return usual._replace(amplitude=self.zoom * usual.amplitude)

    def settled_visits(self) -> Array:
        """[S, A], the visits that need not be made again. While the answer is in doubt, few are."""
        visits = self.fit.visits
        return jnp.maximum(visits * (1 - jnp.minimum(self.answer.error_bar, 1)), jnp.minimum(visits, 1))

    def probes(self, sight: Sight) -> probes.Probes:
        return probes.around(sight, self.centre, self.basis, self.round(sight).amplitude, self.number)


def first_plan(shape: Shape) -> Plan:
    zero, uniform = as_float(0), shape.uniform_mean_field()
    answer = Answer(
        jnp.concatenate([jnp.log(uniform), 0 * uniform, as_float(EASIEST)[None]]),
        uniform,
        jnp.where(shape.allowed, zero, -jnp.inf),
        zero,
        as_float(_WHOLE_SIMPLEX),
        jax.tree.map(as_float, shape.empty_tally()),
    )
    centre = jnp.maximum(shape.uniform_law(), SMALLEST_MASS)
    basis = probes.first_basis(shape.sight, centre)
    return Plan(jnp.int32(0), centre, basis, 0 * centre, zero + 1, fitting.no_fit(shape), answer)


def next_plan(
    shape: Shape, concept: tuple[Any, Any], plan: Plan, survey: Survey, exploration: Exploration
) -> tuple[Plan, Exploration]:
    """The plan after a round, and what its pairs need. It is worked out in float64.

    The `concept` is λ and `Equations.entropy`.
    """
    return opaque.in_float64(_planned)(vars(shape), concept, plan, survey, exploration)


@jax.jit
def _planned(*arguments: Any) -> tuple[Plan, Exploration]:
    fields, concept, plan, survey, exploration = in_working_precision(arguments)
    shape, sight = Shape(**fields), fields["sight"]
    size, kept, shown = shape.num_states, plan.round(sight).kept, plan.probes(sight)
    ranks = ranks_of(plan.answer.q_values, shape.allowed)
    fit, surprise = fitting.with_levels(plan.fit, survey, kept, ranks)
    fit = fitting.with_slopes(fit, survey, kept, shown, ranks, shape.successors)
    game = fitted_game(shape, fit, shown, ranks)

    equations = Equations.of(game, *concept)
    units = jnp.ones(2 * size + 1).at[size:-1].set(equations.scale)
    start, most_steps = plan.answer.point / units, _MOST_STEPS
    if is_on_host(game.successors):
        # Newton's method takes many steps to refill the states that an early answer has emptied.
        start, most_steps = start.at[:size].max(jnp.log(_LEAST_KEPT * sight.states(plan.centre))), _MOST_HOST_STEPS
    if sight.sees_actions:
        last = sight.law(plan.answer.mean_field, boltzmann_policy(plan.answer.q_values, concept[0]))
        start = jnp.concatenate([start[:-1], game.along(last)[0], start[-1:]])
    found = search(equations, start, most_steps)
    # The draws differ from run to run, so that no game's bars all err alike.
    seed = (survey.centre.visits.ravel() * jnp.arange(1, shape.allowed.size + 1, dtype=jnp.int32)).sum(dtype=jnp.int32)
    key, rounding = jax.random.key(seed, impl="threefry2x32"), float(jnp.finfo(arguments[3].earnings.dtype).eps)
    doubt = uncertainty(equations.at(found.before), fit, surprise, key, rounding)
    balance = equations.at(found.point)
    mean_field, tables = sight.balanced(balance.mass), balance.tables

    # The fit's error for each unit that μ moves, as the last stride showed it.
    leaning = jnp.where(plan.number > 0, ratio(doubt.misfit, jnp.abs(plan.stride).sum()), 1)
    way, distance = _way_to(sight.law(mean_field, balance.policy), shown)
    # However well the fit has done, the game was seen at the centre, and may have a cliff between there and here.
    noise = sight.count * doubt.noise
    noise *= jnp.minimum(1 + (noise / _BLINDING_NOISE) ** 2, _MOST_UNSEEN_GAIN)
    bar = jnp.maximum(jnp.hypot(noise, sight.count * leaning * distance), sight.count * (distance + balance.adrift()))
    is_known = found.is_root & (plan.number > 0) & (bar < _WHOLE_SIMPLEX)
    answer = Answer(
        jnp.append(found.point[: 2 * size], found.point[-1]) * units,
        mean_field,
        jnp.where(game.tried, equations.scale * balance.q_values, -jnp.inf),
        (equations.offset + equations.scale * shape.discount * balance.values.mean()) / (1 - shape.discount),
        jnp.where(is_known, jnp.maximum(bar, _ROUNDING), _WHOLE_SIMPLEX),
        Tally(fit.visits[:, :, None] * tables.prospects, fit.visits, fit.visits * tables.rewards),
    )

    (centre, zoom), basis = _next_centre(sight, plan, way, leaning, doubt), plan.basis
    if probes.follows_statistics(sight):
        basis = probes.first_basis(sight, centre)
    if not probes.is_spanned(sight):
        changes = jax.vmap(sight.law, (0, None))(jnp.concatenate([doubt.responses[:1], doubt.draws]), balance.policy)
        changes = jnp.concatenate([way[None], changes])
        basis = probes.next_basis(shown, centre, game.overlaps(fit.visits / ranks**2, equations.scale), changes)
        basis = select(jnp.isfinite(basis).all(), basis, plan.basis)
    after = Plan(plan.number + 1, centre, basis, centre - plan.centre, zoom, fit, answer)
    after = after._replace(
        fit=fitting.turned(carried(fit, game, centre, after.round(sight)), shown, after.probes(sight))
    )
    exploration = exploration.with_needs(
        doubt.needs,
        mean_field[:, None] * balance.policy,
        ranks_of(answer.q_values, shape.allowed),
        jnp.minimum(answer.error_bar, 1),
        Kernel(game.chances, game.successors),
    )
    return jax.tree.map(lambda new, old: new.astype(old.dtype), (after, exploration), arguments[2::2])


def _way_to(law: Array, shown: probes.Probes) -> tuple[Array, Array]:
    """A change [M] of the centre that shows the game the same as a law does, and its length."""
    way = law - shown.centre
    if not probes.follows_statistics(shown.sight):
        return way, jnp.abs(way).sum()
    # Along the probes alone, the centre stays spread out, which keeps them long. And only that part is news.
    seen = ((shown.duals * way[None, :]).sum(1, keepdims=True) * shown.displacements).sum(0)
    is_inside = (shown.centre + seen >= _LEAST_KEPT * shown.centre).all()
    return jnp.where(is_inside, seen, way), jnp.minimum(jnp.abs(seen).sum(), jnp.abs(way).sum())


def _next_centre(sight: Sight, plan: Plan, way: Array, leaning: Array, doubt: Uncertainty) -> tuple[Array, Array]:
    """Part of the `way` [M] to the answer, within a radius that doubles until a stride is taken back; and the zoom."""
    # Were the fit's error all a feedback that it lacks, this share of the way would just undo it.
    has_turned = (way * plan.stride / plan.centre).sum() < 0
    pace = jnp.fmax(1 / (1 + leaning), jnp.where(has_turned, _LEAST_PACE, _LEAST_STEADY_PACE))
    length, last = jnp.abs(way).sum(), jnp.abs(plan.stride).sum()
    has_overshot = has_turned & (length > last / 2)
    radius = jnp.where(plan.number > 0, jnp.where(has_overshot, last / 2, 2 * last), _FIRST_RADIUS)
    least = plan.round(sight).amplitude / 2
    pace = jnp.minimum(pace, jnp.maximum(radius, least) / length)
    centre = sight.balanced(
        jnp.maximum(plan.centre + pace * way, jnp.maximum(_LEAST_KEPT * plan.centre, SMALLEST_MASS))
    )
    # A stride that is shorter than the probes, and still goes too far, has crossed what they are too coarse to see.
    is_at_cliff = has_overshot & (radius < least) & (length > 2 * doubt.noise + last)
    # But if they show no bend, it was their noise that misled it, and smaller ones would be noisier still.
    is_at_cliff &= doubt.bend > doubt.noise
    return centre, jnp.where(is_at_cliff & (plan.zoom > _LEAST_ZOOM), plan.zoom / 2, plan.zoom)
