"""The order in which `solve` tries its methods. All of it runs in float64."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sandbox_jax.core.operators import as_float, select
from sandbox_jax.core.patience import Patience
from sandbox_jax.exact import linear, newton
from sandbox_jax.exact.continuation import follow
from sandbox_jax.exact.control import fetched, namespace, repeat
from sandbox_jax.exact.equations import Concept, Equations, unknowns
from sandbox_jax.exact.response import Problem, Response
from sandbox_jax.games.sight import SMALLEST_MASS
from sandbox_jax.games.tabular import TabularGame

# Budgets count entries of the tables, so that the same game gets the same answer on every machine.
_SWEEP_WORK, _SWEEP_WORK_PER_PAIR, _FEWEST_SWEEPS, _MOST_SWEEPS = 6_000_000, 15, 50, 2000
_CURVE_WORK, _FEWEST_CURVE_STEPS, _MOST_CURVE_STEPS = 1e9, 200, 5000
_DRYING_WORK, _MOST_DRYING_STEPS = 10**9, 10**6
# Twenty values of λ span the whole range several times over.
_MOST_RUNGS = 20
# Iteration that has come this near a root is converging, only slowly.
_NEAR = 1e-3


class Found(NamedTuple):
    """The best response so far, with the fields of its search that `newton.Search` and `newton.Point` describe."""

    response: Response
    drift: Any
    blur: Any
    unit: Any


class _Attempt(NamedTuple):
    """Newton's method from the standing `start`, or from the end of `curve_steps` along the curve from there."""

    is_wanted: Any
    start: Any
    curve_steps: Any = 0
    rungs: Any = 0
    unit: Any = newton.LOGARITHMIC


class _Tries(NamedTuple):
    """Which attempts are left, and the best so far. `travelled` is the standing of that in `Problem`."""

    left: Any
    best: Found
    travelled: Any
    has_run_dry: Any


def search(
    game: TabularGame, concept: Concept, guess: Any, tolerance: Any, limit: Any, max_steps: Any
) -> tuple[Problem, Found]:
    """The first attempt whose residual is within `tolerance` and drift within `limit`; or else the nearest.

    A guess is a law [M].
    """
    patience, xp = Patience(f"Solving {game.name}"), namespace((game, concept))
    entries, sweeps, curve_steps = _budgets(game)
    has_curve = curve_steps > 0
    steps = (curve_steps or _MOST_RUNGS) if max_steps is None else max_steps
    units, (first, uniform, guess) = _setup(game, concept, guess)
    equations, size, (first, uniform, guess) = (
        Equations(game, *units),
        game.num_states,
        fetched((first, uniform, guess)),
    )

    def problem_at(travelled: Any) -> Problem:
        return Problem(equations, travelled[:size])

    opening = newton.response_to(problem_at(first), equations.field_in(first))
    origin, near_origin = first, opening
    if guess is not None and not linear.is_small(game):
        # From far off, Newton's method is slow on a large game.
        origin, guess = guess, None
        near_origin = newton.response_to(problem_at(first), equations.field_in(origin))
    travelled, is_near = fetched(_iterate(equations, origin, near_origin.q_values, sweeps))
    is_uneven = first[:size].max() > first[:size].min()
    rows = _attempts((first, uniform, is_uneven), travelled, is_near, guess, steps, has_curve)
    attempts = _Attempt(*(xp.stack(column) for column in zip(*rows, strict=True)))

    def by_newton(problem: Problem, state: newton.Search) -> newton.Search:
        if xp is not jnp and state.steps:
            patience.tell(
                lambda: f"about {min(state.point.drift, 2):.2g} in L1 from an equilibrium at {state.level:.0%} of λ"
            )
        return newton.step(problem, state)

    def try_next(loop: _Tries) -> _Tries:
        place, is_live = loop.left.argmax(), loop.left.any()
        attempt = _Attempt(*(column[place] for column in attempts))
        start, curve_steps = select(loop.has_run_dry, (loop.travelled, 0), attempt[1:3])
        # Under `vmap` this runs for lanes that are done too, so those get no steps.
        if has_curve and (xp is jnp or curve_steps):
            start = xp.where(curve_steps > 0, fetched(follow(equations, start, curve_steps * is_live, entries)), start)
        state = newton.begin(opening, equations.field_in(start), attempt.unit, attempt.rungs, is_live)
        state = repeat(lambda state: state.running, partial(by_newton, problem_at(loop.travelled)), state)
        found = Found(state.point.response, state.point.drift, state.blur, state.unit)

        # Any split that a dry flow leaves is a root. The right one is where the population itself has come to rest.
        is_unproved = found.response.stranded & ~loop.has_run_dry & is_live
        best = select((state.level >= 1) & (found.drift < loop.best.drift) & ~is_unproved, found, loop.best)
        is_met = (best.drift <= limit) & (best.response.residual <= tolerance)
        # No attempt comes nearer than the tables' rounding lets it.
        is_final = is_met | (best.drift <= equations.rounding**0.5) | (best.blur > xp.maximum(best.drift, limit))
        after = loop._replace(left=loop.left & (xp.arange(len(rows)) > place) & ~is_final, best=best)
        if xp is not jnp and not is_unproved:
            return after
        most = min(_DRYING_WORK // entries, _MOST_DRYING_STEPS) * is_unproved
        dry, has_run_dry = fetched(_run_dry(equations, first, opening.q_values, found.response.law == 0, most))
        return select(is_unproved & has_run_dry, loop._replace(travelled=dry, has_run_dry=has_run_dry), after)

    none = Found(opening, *map(xp.float64, (xp.inf, 0, newton.LOGARITHMIC)))
    last = repeat(lambda loop: loop.left.any(), try_next, _Tries(attempts.is_wanted, none, travelled, np.False_))
    return problem_at(last.travelled), last.best


def _budgets(game: TabularGame) -> tuple[int, int, int]:
    """The entries of a game's tables, its sweeps of iteration, and its steps along the curve; 0 if too few."""
    with jax.enable_x64(game.initial_distribution.dtype == jnp.float64):
        entries, size = linear.table_entries(game), unknowns(game)
    # The more states, the more sweeps one of Newton's steps is worth.
    sweeps = (_SWEEP_WORK + _SWEEP_WORK_PER_PAIR * game.num_states**2) // entries
    curve_steps = min(int(_CURVE_WORK / (size * entries + size**3 / 30)), _MOST_CURVE_STEPS)
    has_curve = linear.is_small(game) and curve_steps >= _FEWEST_CURVE_STEPS
    return entries, min(max(sweeps, _FEWEST_SWEEPS), _MOST_SWEEPS), curve_steps * has_curve


def _attempts(starts: Any, travelled: Any, is_near: Any, guess: Any, steps: Any, has_curve: bool) -> list[_Attempt]:
    first, uniform, is_uneven = starts
    rungs, attempts = _MOST_RUNGS if has_curve else steps, []
    if guess is not None:
        # Newton's method at once also finds equilibria that repel iteration.
        attempts += [
            _Attempt(True, guess, unit=newton.LINEAR),
            _Attempt(True, guess),
            _Attempt(has_curve, guess, steps),
        ]
    if has_curve:
        # From a point on a cycle Newton's method lands anywhere, such as on an epidemic that never starts. The curve
        # from the uniform μ keeps clear of the corners, where log μ has its floor.
        attempts += [_Attempt(is_near, travelled), _Attempt(True, first, steps)]
        attempts += [_Attempt(is_uneven, uniform, steps)]
    return [*attempts, _Attempt(True, travelled, 0, rungs), _Attempt(True, travelled, 0, rungs, newton.LINEAR)]


@jax.jit
def _setup(game: TabularGame, concept: Concept, guess: Array | None) -> tuple[Any, Any]:
    """The fields of the game's `Equations`; and the standings of p₁, of the uniform μ and of a guess."""
    equations, sight = Equations.of(game, *concept), game.sight
    first = sight.balanced(as_float(game.initial_distribution))
    if guess is not None:
        guess = as_float(guess)
        guess = jnp.concatenate([sight.states(guess), sight.field(guess)]) if sight.sees_actions else guess
    return equations[1:], (equations.standing(first), equations.standing(0 * first + 1 / len(first)), guess)


@jax.jit
def _iterate(equations: Equations, standing: Array, q_values: Array, most_sweeps: Array) -> tuple[Array, Array]:
    """Half steps of Γ₂ and of value iteration: where they take a standing, and whether that is near a root.

    Halving lets periodic chains settle.
    """

    def sweep(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, _, sweeps = loop
        gap = equations.gap(x)
        (mass, values, _), gaps = ([jnp.linalg.norm(part) for part in equations.parts(each)] for each in (x, gap))
        size = jnp.linalg.norm(
            jnp.stack([gaps[0] / mass, gaps[1] / (1 + values), gaps[2] * equations.sight.sees_actions])
        )
        return x - gap / 2, size, sweeps + 1

    def unsettled(loop: tuple[Array, Array, Array]) -> Array:
        return (loop[1] > equations.rounding) & (loop[2] < most_sweeps)

    start = equations.point(standing, q_values)
    x, size, _ = lax.while_loop(unsettled, sweep, (start, as_float(jnp.inf), jnp.int32(0)))
    return equations.standing_in(x), size < _NEAR


@jax.jit
def _run_dry(equations: Equations, standing: Array, q_values: Array, drained: Array, most: Array) -> Any:
    """Whole steps of Γ₂ until the `drained` states [S] are empty: the standing then, and whether that came about."""
    size = len(drained)

    def is_dry(x: Array) -> Array:
        return (jnp.where(drained, x[:size], 0) <= SMALLEST_MASS).all()

    x, _ = lax.while_loop(
        lambda loop: ~is_dry(loop[0]) & (loop[1] < most),
        lambda loop: (equations.stepped(loop[0]), loop[1] + 1),
        (equations.point(standing, q_values), 0),
    )
    return equations.standing_in(x), is_dry(x)
