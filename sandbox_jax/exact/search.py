"""The order in which `solve` tries its methods. All of it runs in float64."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sandbox_jax.core.operators import as_float, normalised, select
from sandbox_jax.core.patience import Patience
from sandbox_jax.exact import linear, newton
from sandbox_jax.exact.continuation import follow
from sandbox_jax.exact.control import fetched, namespace, repeat
from sandbox_jax.exact.equations import Equations
from sandbox_jax.exact.response import Problem, Response
from sandbox_jax.games.base import SMALLEST_MASS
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
    """Newton's method from `start` [S], or from the end of `curve_steps` along the curve from there."""

    is_wanted: Any
    start: Any
    curve_steps: Any = 0
    rungs: Any = 0
    unit: Any = newton.LOGARITHMIC


class _Standing(NamedTuple):
    """Which attempts are left, and the best so far. `travelled` [S] is as in `Problem`."""

    left: Any
    best: Found
    travelled: Any
    has_run_dry: Any


def search(
    game: TabularGame, inverse_temperature: Array, guess: Any, tolerance: Any, limit: Any, max_steps: Any
) -> tuple[Problem, Found]:
    """The first attempt whose residual is within `tolerance` and drift within `limit`; or else the nearest."""
    patience, xp = Patience(f"Solving {game.name}"), namespace((game, inverse_temperature))
    entries, sweeps, curve_steps = _budgets(game)
    has_curve = curve_steps > 0
    steps = (curve_steps or _MOST_RUNGS) if max_steps is None else max_steps
    equations = Equations(game, *_units(game, inverse_temperature))
    first = normalised(xp.asarray(game.initial_distribution, float))
    opening = newton.response_to(Problem(equations, first), first)
    origin, near_origin = first, opening
    if guess is not None and not linear.is_small(game):
        # From far off, Newton's method is slow on a large game.
        origin, guess = xp.asarray(guess, float), None
        near_origin = newton.response_to(Problem(equations, first), origin)
    travelled, is_near = fetched(_iterate(equations, origin, near_origin.q_values, sweeps))
    rows = _attempts(first, travelled, is_near, guess, steps, has_curve)
    attempts = _Attempt(*(xp.stack(column) for column in zip(*rows, strict=True)))

    def by_newton(problem: Problem, state: newton.Search) -> newton.Search:
        if xp is not jnp and state.steps:
            patience.tell(
                lambda: f"about {min(state.point.drift, 2):.2g} in L1 from an equilibrium at {state.level:.0%} of λ"
            )
        return newton.step(problem, state)

    def try_next(loop: _Standing) -> _Standing:
        place, is_live = loop.left.argmax(), loop.left.any()
        attempt = _Attempt(*(column[place] for column in attempts))
        start, curve_steps = select(loop.has_run_dry, (loop.travelled, 0), attempt[1:3])
        # Under `vmap` this runs for lanes that are done too, so those get no steps.
        if has_curve and (xp is jnp or curve_steps):
            start = xp.where(curve_steps > 0, fetched(follow(equations, start, curve_steps * is_live, entries)), start)
        state = newton.begin(opening, start, attempt.unit, attempt.rungs, is_live)
        state = repeat(lambda state: state.running, partial(by_newton, Problem(equations, loop.travelled)), state)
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
    last = repeat(lambda loop: loop.left.any(), try_next, _Standing(attempts.is_wanted, none, travelled, np.False_))
    return Problem(equations, last.travelled), last.best


def _budgets(game: TabularGame) -> tuple[int, int, int]:
    """The entries of a game's tables, its sweeps of iteration, and its steps along the curve; 0 if too few."""
    with jax.enable_x64(game.initial_distribution.dtype == jnp.float64):
        entries, size = linear.table_entries(game), 2 * game.num_states
    # The more states, the more sweeps one of Newton's steps is worth.
    sweeps = (_SWEEP_WORK + _SWEEP_WORK_PER_PAIR * game.num_states**2) // entries
    curve_steps = min(int(_CURVE_WORK / (size * entries + size**3 / 30)), _MOST_CURVE_STEPS)
    has_curve = linear.is_small(game) and curve_steps >= _FEWEST_CURVE_STEPS
    return entries, min(max(sweeps, _FEWEST_SWEEPS), _MOST_SWEEPS), curve_steps * has_curve


def _attempts(first: Any, travelled: Any, is_near: Any, guess: Any, steps: Any, has_curve: bool) -> list[_Attempt]:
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
        uniform = 0 * first + 1 / len(first)
        attempts += [_Attempt(is_near, travelled), _Attempt(True, first, steps)]
        attempts += [_Attempt(first.max() > first.min(), uniform, steps)]
    return [*attempts, _Attempt(True, travelled, 0, rungs), _Attempt(True, travelled, 0, rungs, newton.LINEAR)]


@jax.jit
def _units(game: TabularGame, inverse_temperature: Array) -> tuple[Array, ...]:
    return Equations.of(game, inverse_temperature)[1:]


@jax.jit
def _iterate(equations: Equations, mean_field: Array, q_values: Array, most_sweeps: Array) -> tuple[Array, Array]:
    """Half steps of Γ₂ and of value iteration: where they take μ [S], and whether that is near a root.

    Halving lets periodic chains settle.
    """

    def sweep(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, _, sweeps = loop
        gap = equations.gap(x)
        mass, values = jnp.linalg.norm(x.reshape(2, -1), axis=1)
        size = jnp.linalg.norm(jnp.linalg.norm(gap.reshape(2, -1), axis=1) / jnp.stack([mass, 1 + values]))
        return x - gap / 2, size, sweeps + 1

    def unsettled(loop: tuple[Array, Array, Array]) -> Array:
        return (loop[1] > equations.rounding) & (loop[2] < most_sweeps)

    start = equations.point(mean_field, q_values)
    x, size, _ = lax.while_loop(unsettled, sweep, (start, as_float(jnp.inf), jnp.int32(0)))
    return normalised(jnp.maximum(x[: len(mean_field)], 0)), size < _NEAR


@jax.jit
def _run_dry(equations: Equations, mean_field: Array, q_values: Array, drained: Array, most: Array) -> Any:
    """Whole steps of Γ₂ until the `drained` states [S] are empty: μ [S] then, and whether that came about."""
    size = len(mean_field)

    def is_dry(x: Array) -> Array:
        return (jnp.where(drained, x[:size], 0) <= SMALLEST_MASS).all()

    x, _ = lax.while_loop(
        lambda loop: ~is_dry(loop[0]) & (loop[1] < most),
        lambda loop: (loop[0] - equations.gap(loop[0]), loop[1] + 1),
        (equations.point(mean_field, q_values), 0),
    )
    return normalised(jnp.maximum(x[:size], 0)), is_dry(x)
