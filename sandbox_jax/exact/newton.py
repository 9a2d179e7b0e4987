"""Newton's method on μ = F(μ), and from its last step, a bound on the distance to the equilibrium.

The unknown is z = log(1 + μ / unit). A tiny unit suits a game that reads log μ, and a large one any other. Where the
method stalls, it solves the game at a lower λ and climbs back. Each call of `step` evaluates F once, whatever for, so
that F is compiled once.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.core.compiling import Jitted
from sandbox_jax.core.operators import select
from sandbox_jax.exact.control import fetched, namespace
from sandbox_jax.exact.linear import Linear, inverse, is_brief, krylov_solve
from sandbox_jax.exact.response import Problem, Response
from sandbox_jax.games.sight import SMALLEST_MASS

LOGARITHMIC, LINEAR = SMALLEST_MASS, 1e6
# Searching; trying the answer with its tables rounded one way, then the other; done.
_SEARCH, _NUDGE_UP, _NUDGE_DOWN, _DONE = range(4)
# A gap of a few roundings of float64 is none.
_NO_GAP = 1e-15
# A step that must be halved five times, or so many steps, show that Newton's method is too far off at this λ.
_SHORTEST_SHARE, _MOST_STEPS = 1 / 20, 30
# A lower λ counts as solved at this drift.
_RUNG_DRIFT = 0.01
# λ climbs by a ratio that shrinks at each failure. A smaller ratio or share of λ has met a fold, or no equilibrium.
_FIRST_RATIO, _LEAST_RATIO, _LEAST_LEVEL = 4.0, 1.02, 1e-6
# The shares of the gap that a linear solve may leave: as a rule, and at most if its step is to bound anything.
_ACCURACY, _WORST_ACCURACY = 1e-3, 0.1


class Point(NamedTuple):
    """An accepted z [K]; Newton's step from it; the length of the equations there, and in L1 that of the step."""

    z: Any
    move: Any
    gap: Any
    drift: Any
    response: Response


class Search(NamedTuple):
    """The state of the method.

    Attributes:
        share: Of the step from `point`, to be tried next.
        steps: Those accepted at this λ.
        level: The share of λ in use; `rung` is the highest solved, at `rung_z`, and `ratio` the next step up.
        rungs_left: How many more values of λ may be tried.
        blur: How far rounding the tables moves the answer.
    """

    point: Point
    unit: Any
    phase: Any
    share: Any
    steps: Any
    level: Any
    rung: Any
    rung_z: Any
    ratio: Any
    rungs_left: Any
    blur: Any

    @property
    def running(self) -> Any:
        return self.phase < _DONE


def _gap(problem: Problem, z: Array, unit: Array, *options: Any) -> tuple[Array, Response]:
    response = problem.respond(unit * jnp.expm1(z), *options)
    return z - jnp.log1p(response.image / unit), response


@Jitted
def _linearised(problem: Problem, z: Array, guess: Array, numbers: Array) -> tuple[Array, Linear, Response]:
    return jax.linearize(lambda z: _gap(problem, z, numbers[0], guess, numbers[1], numbers[2]), z, has_aux=True)


def response_to(problem: Problem, field: Any) -> Response:
    xp, guess = namespace((problem, field)), 0 * problem.travelled
    numbers = xp.array([1.0, 1.0, 0.0])
    return fetched(_linearised(problem, xp.log1p(field), guess, numbers, is_brief=is_brief(guess))[2])


def begin(near: Response, field: Any, unit: Any, rungs: Any, live: Any) -> Search:
    """A search from a field [K], with a guess at the values from `near`, that may try so many lower λ."""
    xp = namespace((near, field))
    z, zero, one, none = xp.log1p(xp.maximum(field, 0) / unit), *map(xp.float64, (0, 1, xp.inf))
    point, phase = Point(z, xp.zeros_like(z), none, none, near), xp.where(live, _SEARCH, _DONE)
    return Search(point, unit, phase, one, xp.int64(0), one, zero, z, xp.float64(_FIRST_RATIO), rungs, zero)


def step(problem: Problem, search: Search) -> Search:
    xp, point, unit, searching = namespace(search), search.point, search.unit, search.phase == _SEARCH
    z = point.z - xp.where(searching, search.share * point.move, 0)
    numbers = xp.stack([unit, search.level, xp.array([0.0, 1.0, -1.0, 0.0])[search.phase]])
    guess, brief = xp.nan_to_num(point.response.q_values.max(-1)), is_brief(problem.travelled)
    gap, slope, response = _linearised(problem, z, guess, numbers, is_brief=brief)
    gap, response = fetched((gap, response))
    size = xp.linalg.norm(gap)
    gains = size < (1 - search.share / 100) * point.gap
    is_root = xp.abs(response.image - response.field).sum() <= _NO_GAP
    wanted = search.running & (gains | ~searching) & ~is_root & xp.isfinite(size)
    accuracy = xp.where(searching, _ACCURACY, _WORST_ACCURACY / 2)
    move, missed = krylov_solve(slope, xp.where(wanted, gap, 0), accuracy, is_brief=brief)
    drift = ((xp.maximum(response.field, response.image) + unit) * xp.abs(move)).sum()
    drift = xp.where((missed <= _WORST_ACCURACY) & xp.isfinite(drift + size), drift, xp.inf)

    change = (response.mean_field[:, None] * xp.abs(response.policy - point.response.policy)).sum()
    blur = xp.maximum(search.blur, xp.maximum(drift - point.drift, change))
    nudged = search._replace(phase=xp.minimum(search.phase + 1, _DONE), blur=blur)
    # The first point is kept even if it is not finite, to show why.
    point = select(gains | (search.steps == 0), Point(z, move, size, drift, response), point)
    return select(searching, _backtrack_or_climb(problem, search._replace(point=point), gains), nudged)


def _backtrack_or_climb(problem: Problem, search: Search, gains: Any) -> Search:
    xp, point, rounding = namespace(search), search.point, problem.equations.rounding
    search = search._replace(share=xp.where(gains, 1, search.share / 2), steps=search.steps + gains)
    # So near the root, a step that gains nothing has met the tables' rounding.
    at_rest = ~gains & (point.drift <= rounding**0.5)
    at_rest |= (point.drift <= rounding**0.7) & (xp.abs(point.move).max() <= rounding**0.4)
    stuck = (search.share < _SHORTEST_SHARE) | (search.steps >= _MOST_STEPS) | (search.steps == 0)
    is_near, is_top = point.drift <= _RUNG_DRIFT, search.level >= 1
    is_solved, climbs = is_top & (at_rest | (stuck & is_near)), is_near & ~is_top

    rung, rung_z = select(climbs, (search.level, point.z - point.move), (search.rung, search.rung_z))
    ratio = xp.where(climbs, search.ratio ** xp.where(search.steps <= 3, 1.5, 1), xp.sqrt(search.level / search.rung))
    ratio = xp.where(rung > 0, ratio, _FIRST_RATIO)
    level = xp.where(rung > 0, xp.minimum(rung * ratio, 1), search.level / _FIRST_RATIO**2)
    again = begin(point.response, search.unit * xp.expm1(rung_z), search.unit, search.rungs_left - 1, True)
    again = again._replace(level=level, rung=rung, ratio=ratio)
    is_hopeless = (search.rungs_left <= 0) | (ratio < _LEAST_RATIO) | (level < _LEAST_LEVEL)
    turns = ~is_solved & (climbs | stuck)
    phase = xp.where(is_solved, _NUDGE_UP, xp.where(turns & is_hopeless, _DONE, _SEARCH))
    return select(turns & ~is_hopeless, again, search)._replace(phase=phase)


def differentiable(problem: Problem, field: Array, unit: Array) -> Response:
    """The response at a root [K], with the derivatives that the implicit function theorem gives it; NaN if none."""

    def gap(z: Array) -> Array:
        gap, response = _gap(problem, z, unit)
        # How a dry flow split the population is history, which F does not hold.
        return gap * jnp.where(response.stranded, jnp.nan, 1)

    invert = partial(inverse, 100 * problem.equations.rounding)
    return _gap(problem, lax.custom_root(gap, jnp.log1p(field / unit), lambda _, z: z, invert), unit)[1]
