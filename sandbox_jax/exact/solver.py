"""The exact equilibrium at a finite λ, from the model; and the way into the solvers, in or out of `jit`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sandbox_jax.core import devices
from sandbox_jax.core.bellman import optimal_q_values
from sandbox_jax.core.messages import describe_regret, describe_uncertainty
from sandbox_jax.core.opaque import in_float64
from sandbox_jax.core.operators import as_float, regret_share, select
from sandbox_jax.core.validation import is_traced
from sandbox_jax.exact import newton
from sandbox_jax.exact.control import fetched, namespace
from sandbox_jax.exact.equations import Concept, Equations
from sandbox_jax.exact.response import Problem, Response, hides_a_leak, settled_residual
from sandbox_jax.exact.search import search
from sandbox_jax.games.sight import SMALLEST_MASS
from sandbox_jax.games.tabular import TabularGame

# By whether float64 is enabled: the most drift.
_MOST_DRIFT = {False: 1e-3, True: 1e-6}

# The values of `Equilibrium.cause`, and what each means.
SOLVED, NOT_FINITE, ROUNDING, RARE_MOVES, NOT_FOUND, NO_NASH = range(6)
CAUSES = (
    "Solved.",
    "Not solved: the game gave a reward that is not finite or a row that is no distribution, or memory ran out.",
    "Not solved: at this precision, rounding the game's tables decides the answer. Enable float64, take any large "
    "constant out of the rewards, or lower inverse_temperature. If none helps, the equilibrium may not be isolated.",
    "Not solved: the population's split depends on moves too rare for the precision of float64, under once in 10¹⁵³ "
    "steps. Lower inverse_temperature.",
    "Not solved: no equilibrium was found. Try an initial_mean_field, more max_steps or a lower inverse_temperature. "
    "A game whose tables jump with μ may have none.",
    "Not solved: no Nash equilibrium was reached, and this is the nearest pair that was found. Enable float64, try an "
    "initial_mean_field, or take a large finite inverse_temperature. A game whose tables jump with μ may have none.",
)


class Equilibrium(NamedTuple):
    """What `solve` returns. With populations, all that is of one population has a leading axis P.

    Attributes:
        mean_field: μ [S].
        policy: π = Γ₁(μ) [S, A].
        q_values: Q*_μ [S, A]; −∞ for actions that are not allowed.
        residual: ‖Γ₂(π, μ) − μ‖₁; and for a game that sees actions, how far what it saw is from what μ and π make.
        converged: Whether the residual and the drift are both small enough. If not, these are the best found.
        drift: The L1 distance from μ to the equilibrium: Newton's next step, and what rounding the tables changes.
        cause: 0 if converged, or else the reason, which `explain` puts into words.
        regret_share: What π gives up against a best response, as a share of what random play would. 0 at Nash.
        uncertainty: For a simulator, a 95% bound on the L1 error of μ from estimating its tables. 0 for tables.
        welfare: The mean reward of a step.
        statistics: [D], if the game declares any.
    """

    mean_field: Array
    policy: Array
    q_values: Array
    residual: Array
    converged: Array
    drift: Array
    cause: Array
    regret_share: Array
    uncertainty: Array
    welfare: Array
    statistics: Array | None = None

    def explain(self) -> str:
        """Whether it is solved, and if not, why and what to change. A batch gets each cause, and its median regret."""
        causes = [CAUSES[cause] for cause in np.unique(self.cause)]
        causes += [describe_uncertainty(float(np.max(self.uncertainty)))] if np.any(self.uncertainty) else []
        # Its advice is about λ.
        causes += [] if NO_NASH in np.unique(self.cause) else [describe_regret(float(np.median(self.regret_share)))]
        return "\n".join(causes)


class Method(NamedTuple):
    """Two functions that run in float64, and answer in the precision of the game's numbers.

    Attributes:
        solve: From the game, the concept, a guess, the tolerance and the most steps, to an answer and its traces.
        moving: From the game, the concept and those traces, to the answer's fields that have derivatives.
    """

    solve: Callable[..., tuple[Equilibrium, Any]]
    moving: Callable[..., dict[str, Any]]


def solve_tables(
    method: Method, game: TabularGame, concept: Concept, guess: Any, tolerance: Any, max_steps: Any
) -> Equilibrium:
    """`solve`, for a stacked game and arguments that have been checked. A guess is a law [M]."""
    arguments = (game, concept, guess, tolerance, max_steps)
    with devices.where_one_is_soonest(arguments):
        # Inside a trace, even a constant is placed as a tracer.
        arguments = jax.device_put(jax.tree.map(lambda leaf: leaf if is_traced(leaf) else np.asarray(leaf), arguments))
        if is_traced(arguments):
            return _solve_traced(method, *arguments)
        with jax.enable_x64(True), np.errstate(all="ignore"):
            return jax.device_put(method.solve(*arguments[:2], *jax.device_get(arguments[2:]))[0])


@functools.partial(jax.jit, static_argnums=0)
def _solve_traced(method: Method, *arguments: Any) -> Equilibrium:
    found, traces = in_float64(method.solve)(*lax.stop_gradient(arguments))
    moving = in_float64(method.moving)(*arguments[:2], traces)
    # The values stay those that were judged.
    judged = {name: getattr(found, name) for name in moving}
    return found._replace(**jax.tree.map(_with_slope_of, judged, moving))


@jax.custom_jvp
def _with_slope_of(value: Array, _: Array) -> Array:
    return value


_with_slope_of.defjvp(lambda values, changes: (_with_slope_of(*values), changes[1]))


def _solve(game: TabularGame, concept: Concept, guess: Any, tolerance: Any, max_steps: Any) -> tuple[Equilibrium, Any]:
    xp = namespace(game)
    limit = xp.maximum(tolerance, _MOST_DRIFT[game.initial_distribution.dtype == jnp.float64])
    # Distances add up over the populations, of which each has a share of the stacked game's mass.
    tolerance, limit = tolerance / game.sight.count, limit / game.sight.count
    problem, found = search(game, concept, guess, tolerance, limit, max_steps)
    response, drift = found.response, found.drift + found.blur
    may_leak = xp is jnp or response.roots.sum() > game.sight.count
    leaks = fetched(hides_a_leak(problem, response)) if may_leak else np.False_
    if not game.sight.sees_actions and (xp is jnp or (drift <= limit and response.residual > tolerance)):
        # Where F is steep, the tables' rounding keeps μ from F(μ). That is as near the root, and is stationary.
        residual, moved = fetched(settled_residual(problem, response)), xp.abs(response.law - response.mean_field).sum()
        is_better = (response.residual > tolerance) & (residual <= tolerance) & (drift + moved <= limit)
        settled = response._replace(field=response.law, mean_field=response.law, residual=residual)
        response, drift = select(is_better, (settled, drift + moved), (response, drift))
    converged = (response.residual <= tolerance) & (drift <= limit) & ~leaks
    is_blurred = (found.blur > found.drift / 10) | (drift <= problem.equations.rounding**0.5)
    signs = {SOLVED: converged, NOT_FINITE: xp.isnan(response.law).any(), RARE_MOVES: leaks, ROUNDING: is_blurred}
    cause = xp.select(list(signs.values()), list(signs), NOT_FOUND)
    # The game cannot tell shares under its floor apart, and F gives them to full accuracy.
    mean_field = xp.where(converged & (response.law < SMALLEST_MASS), response.law, response.mean_field)
    residual, drift = (game.sight.count * xp.where(xp.isnan(each), xp.inf, each) for each in (response.residual, drift))
    tables = tables_of(problem.equations, mean_field, response.policy, response.q_values, response.earned)
    q_values = response.q_values if concept.entropy is None else fetched(_best_q_values(problem, response))
    regret = regret_share(response.policy, q_values, mean_field, xp)
    judged = {"residual": residual, "converged": converged, "drift": drift, "cause": cause, "regret_share": regret}
    answer = Equilibrium(**tables, **judged, uncertainty=xp.zeros_like(drift))
    field = response.field if game.sight.sees_actions else mean_field
    return narrowed(game, (answer, (field, problem.travelled, found.unit)))


@jax.jit
def _best_q_values(problem: Problem, response: Response) -> Array:
    return optimal_q_values(*problem.equations.tables(response.field), problem.equations.discount)


def _with_derivatives(game: TabularGame, concept: Concept, traces: tuple[Array, Array, Array]) -> dict[str, Any]:
    field, travelled, unit = map(as_float, traces)
    problem = Problem(Equations.of(game, *concept), travelled)
    found = newton.differentiable(problem, field, unit)
    return narrowed(game, tables_of(problem.equations, found.mean_field, found.policy, found.q_values, found.earned))


BOLTZMANN = Method(_solve, _with_derivatives)


def tables_of(equations: Equations, mean_field: Any, policy: Any, q_values: Any, earned: Any) -> dict[str, Any]:
    """The fields of `Equilibrium` that have derivatives, from Q [S, A] and what π earns [S] of the scaled rewards."""
    sight, scale, offset = fetched((equations.sight, equations.scale, equations.offset))
    return {
        "mean_field": mean_field,
        "policy": policy,
        "q_values": equations.in_own_units(q_values),
        "welfare": sight.mean(mean_field, scale * earned + offset),
        "statistics": sight.statistics_of(mean_field, policy),
    }


def narrowed(game: TabularGame, tree: Any) -> Any:
    """In the precision of the game's numbers."""
    kinds = {"f": game.initial_distribution.dtype, "i": jnp.int32, "b": bool}
    return jax.tree.map(lambda leaf: leaf.astype(kinds[leaf.dtype.kind]), tree)
