"""The exact Boltzmann equilibrium, from the model."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax import validation
from sandbox_jax.exact import linear
from sandbox_jax.exact.continuation import follow
from sandbox_jax.exact.equations import Equations
from sandbox_jax.exact.measures import checked_mean_field, model_of
from sandbox_jax.game import Game, TabularGame
from sandbox_jax.operators import (
    MOST_MATRIX_STATES,
    as_float,
    boltzmann_policy,
    in_working_precision,
    normalised,
    optimal_q_values,
    select,
    stationary_law,
)

_MOST_SWEEPS = 2000
_MOST_NEWTON_STEPS = 25
# The attempts, each ended by Newton's method: from the point in hand, along the curve in λ, after iterating on,
# and along the curve from the uniform μ, which keeps clear of the corners where log μ has its floor.
_DIRECT, _CONTINUATION, _ITERATION, _FROM_UNIFORM = range(4)
_MOST_DRIFT, _RAREST_DRIFT = 0.01, 1e-9
# Iteration that has come this near a root is converging, only slowly.
_NEAR = 1e-3


class Equilibrium(NamedTuple):
    """What `solve` returns.

    Attributes:
        mean_field: μ [S].
        policy: π = Γ₁(μ) [S, A].
        q_values: Q*_μ [S, A]; −∞ for actions that are not allowed.
        residual: ‖Γ₂(π, μ) − μ‖₁.
        converged: Whether the residual is within the tolerance, and the drift within 0.01. If not, these are the
            best found.
        drift: How far in L1 the population would go in the end under Γ₁(μ), worked out afresh; past 200 states, in
            one step. It shows what a residual cannot: very rare moves, and values lost to rounding.
    """

    mean_field: Array
    policy: Array
    q_values: Array
    residual: Array
    converged: Array
    drift: Array


def solve(
    game: Game,
    inverse_temperature: Any,
    *,
    initial_mean_field: Any = None,
    tolerance: Any = None,
    max_steps: Any = None,
) -> Equilibrium:
    """A pair with π = Γ₁(μ) and μ = Γ₂(π, μ). Works under `jit` and `vmap`.

    It tries damped iteration, and if that fails it follows the equilibrium from λ = 0. Where the equilibrium
    is isolated, μ, π and Q are differentiable in λ and the game's numbers, by the implicit function theorem.

    Args:
        game: A game with tables.
        inverse_temperature: λ.
        initial_mean_field: [S]. Look for an equilibrium near this one first. By default start from p₁.
        tolerance: The residual that counts as converged: 1e-9 in float64, 1e-4 in float32.
        max_steps: The most steps along the curve in λ: 5,000, or 100 past 500 states.
    """
    model = model_of(game, "solve")
    start, sweeps = model.initial_distribution, _MOST_SWEEPS
    if initial_mean_field is not None:
        start = validation.distribution("initial_mean_field", initial_mean_field)
        start = checked_mean_field(model, start, "initial_mean_field")
        # Newton's method at once also finds equilibria that repel iteration, but on a large game it is slow.
        sweeps = 0 if linear.is_small(model) else sweeps
    if tolerance is None:
        tolerance = 1e-9 if as_float(0).dtype == jnp.float64 else 1e-4
    if max_steps is None:
        max_steps = 5000 if linear.is_small(model) else 100
    inverse_temperature = validation.NON_NEGATIVE("inverse_temperature", inverse_temperature)
    tolerance, max_steps = (
        validation.POSITIVE("tolerance", tolerance),
        validation.COUNT("max_steps", max_steps),
    )
    equations, x, settled = _begin(model, inverse_temperature, start, sweeps)
    # Where iteration is seen to have settled, the slow compile of the other methods is spared.
    if validation.is_traced((equations, x)) or not settled:
        direct = initial_mean_field is not None or not linear.is_small(model)
        x = _finish(equations, x, start, direct, tolerance, max_steps)
    return _equilibrium(equations, x, tolerance)


@jax.jit
def _begin(
    game: TabularGame, inverse_temperature: Array, start: Array, sweeps: Array
) -> tuple[Equations, Array, Array]:
    """The equations, the x [2S] that iteration reaches, and whether that is a root to rounding."""
    equations = Equations.of(in_working_precision(game), as_float(inverse_temperature))
    still = lax.stop_gradient(equations)
    x = _iterate(still, still.point(lax.stop_gradient(as_float(start))), sweeps)
    return equations, x, _is_rounding(_size(still.gap(x), x))


@jax.jit
def _finish(equations: Equations, x: Array, anchor: Array, direct: Array, tolerance: Array, max_steps: Array) -> Array:
    """A root, with the derivatives that the implicit function theorem gives it."""
    still, x, anchor = lax.stop_gradient((equations, x, as_float(anchor)))
    # From a point on a cycle Newton's method lands anywhere, such as on an epidemic that never starts.
    first = jnp.where(direct | (_size(still.gap(x), x) < _NEAR), _DIRECT, _CONTINUATION)
    found = _search(still, x, anchor, first.astype(jnp.int32), tolerance, max_steps)
    return lax.custom_root(equations.gap, found, lambda _, x: x, functools.partial(_solve_linearised, still.game))


@jax.jit
def _equilibrium(equations: Equations, x: Array, tolerance: Array) -> Equilibrium:
    residual = lax.stop_gradient(equations.residual(x))
    mean_field = jnp.split(x, 2)[0]
    # Rounding can leave an empty state just below 0.
    mean_field -= lax.stop_gradient(jnp.minimum(mean_field, 0))
    drift = _drift(*lax.stop_gradient((equations.game, equations.inverse_temperature, mean_field)))
    return Equilibrium(
        mean_field, *equations.answer(x), residual, (residual <= tolerance) & (drift <= _MOST_DRIFT), drift
    )


def _drift(game: TabularGame, inverse_temperature: Array, mean_field: Array) -> Array:
    kernel, rewards = game.kernel(mean_field), game.rewards(mean_field)
    policy = boltzmann_policy(optimal_q_values(kernel, rewards - rewards.max(), game.discount), inverse_temperature)
    if game.num_states > MOST_MATRIX_STATES:
        return jnp.abs(kernel.push(mean_field[:, None] * policy) - mean_field).sum()
    # The rounding left of an epidemic that has ended, and the floor under μ, must not count as a slow leak.
    kernel = game.kernel(jnp.where(mean_field > 100 * jnp.finfo(mean_field.dtype).eps, mean_field, 0))
    return jnp.abs(stationary_law(kernel.chain(policy), mean_field, _RAREST_DRIFT) - mean_field).sum()


def _solve_linearised(game: TabularGame, slope: Callable[[Array], Array], b: Array) -> Array:
    def by_inverse(linear_map: Callable[[Array], Array], b: Array) -> Array:
        return linear.inverse_of(linear_map, b, game)[0](b)

    return lax.custom_linear_solve(slope, b, by_inverse, by_inverse)


def _search(
    equations: Equations, origin: Array, anchor: Array, first: Array, tolerance: Array, max_steps: Array
) -> Array:
    """The best x [2S] from the attempts. Skipped ones get 0 steps: a `cond` would run them under `vmap`."""

    def unsolved(loop: tuple[Array, Array, Array]) -> Array:
        attempt, _, residual = loop
        return (attempt <= _FROM_UNIFORM) & (residual > tolerance)

    def try_next(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        attempt, best, least = loop
        live = unsolved(loop)
        iterated = _iterate(equations, origin, jnp.where(live & (attempt == _ITERATION), _MOST_SWEEPS, 0))
        follows = (attempt == _CONTINUATION) | ((attempt == _FROM_UNIFORM) & (jnp.ptp(anchor) > 0))
        start = jnp.where(attempt == _FROM_UNIFORM, 1 / len(anchor), anchor)
        followed = follow(equations, start, jnp.where(live & follows, max_steps, 0))
        x = _newton(equations, jnp.where(follows, followed, iterated), live)
        x = equations.point(normalised(jnp.maximum(jnp.split(x, 2)[0], 0)))
        residual = equations.residual(x)
        return attempt + 1, *select(residual < least, (x, residual), (best, least))

    return lax.while_loop(unsolved, try_next, (first, origin, as_float(jnp.inf)))[1]


def _size(gap: Array, x: Array) -> Array:
    """The size of the equations at x, each half relative to its own unknowns."""
    mass, values = jnp.linalg.norm(x.reshape(2, -1), axis=1)
    return jnp.linalg.norm(jnp.linalg.norm(gap.reshape(2, -1), axis=1) / jnp.stack([mass, 1 + values]))


def _is_rounding(size: Array) -> Array:
    return size <= 4 * jnp.finfo(size.dtype).eps


def _iterate(equations: Equations, x: Array, most_sweeps: Array) -> Array:
    """Half steps of Γ₂ and of value iteration. Halving lets periodic chains settle."""

    def unsettled(loop: tuple[Array, Array, Array]) -> Array:
        _, size, sweeps = loop
        return ~_is_rounding(size) & (sweeps < most_sweeps)

    def sweep(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, _, sweeps = loop
        gap = equations.gap(x)
        return x - gap / 2, _size(gap, x), sweeps + 1

    return lax.while_loop(unsettled, sweep, (x, as_float(jnp.inf), jnp.int32(0)))[0]


def _newton(equations: Equations, x: Array, live: Array) -> Array:
    """Newton's method with backtracking, until it gains nothing more."""
    # A few restarts at the present μ keep the system regular where the chain has several closed classes.
    restart = float(jnp.finfo(x.dtype).eps) ** 0.7

    def size(x: Array) -> Array:
        return _size(equations.gap(x), x)

    def step(loop: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        x, before, _, steps = loop
        value, slope = jax.linearize(lambda trial: equations.gap(trial, jnp.split(x, 2)[0], restart), x)
        move = linear.inverse_of(slope, x, equations.game)[0](value)

        def halve(trial: tuple[Array, Array]) -> tuple[Array, Array]:
            return trial[0] / 2, size(x - trial[0] / 2 * move)

        share, after = lax.while_loop(
            lambda trial: ~(trial[1] < before) & (trial[0] > 1e-3), halve, (as_float(2), as_float(jnp.inf))
        )
        gained = after < before
        return *select(gained, (x - share * move, after), (x, before)), gained, steps + 1

    def unsettled(loop: tuple[Array, Array, Array, Array]) -> Array:
        _, size, gained, steps = loop
        return gained & ~_is_rounding(size) & (steps < _MOST_NEWTON_STEPS)

    return lax.while_loop(unsettled, step, (x, size(x), live, jnp.int32(0)))[0]
