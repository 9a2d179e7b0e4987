"""The exact Boltzmann equilibrium, from the model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sandbox_jax.core import devices
from sandbox_jax.core.messages import describe_regret, describe_uncertainty
from sandbox_jax.core.opaque import in_float64
from sandbox_jax.core.operators import as_float, regret_share, select
from sandbox_jax.core.validation import is_traced
from sandbox_jax.exact import newton
from sandbox_jax.exact.control import fetched, namespace
from sandbox_jax.exact.equations import Equations
from sandbox_jax.exact.response import Problem, Response, hides_a_leak, settled_residual
from sandbox_jax.exact.search import search
from sandbox_jax.games.base import SMALLEST_MASS
from sandbox_jax.games.tabular import TabularGame

# By whether float64 is enabled: the most drift.
_MOST_DRIFT = {False: 1e-3, True: 1e-6}

# The values of `Equilibrium.cause`, and what each means.
SOLVED, NOT_FINITE, ROUNDING, RARE_MOVES, NOT_FOUND = range(5)
CAUSES = (
    "Solved.",
    "Not solved: the game gave a reward that is not finite or a row that is no distribution, or memory ran out.",
    "Not solved: at this precision, rounding the game's tables decides the answer. Enable float64, take any large "
    "constant out of the rewards, or lower inverse_temperature. If none helps, the equilibrium may not be isolated.",
    "Not solved: the population's split depends on moves too rare for the precision of float64, under once in 10¹⁵³ "
    "steps. Lower inverse_temperature.",
    "Not solved: no equilibrium was found. Try an initial_mean_field, more max_steps or a lower inverse_temperature. "
    "A game whose tables jump with μ may have none.",
)


class Equilibrium(NamedTuple):
    """What `solve` returns.

    Attributes:
        mean_field: μ [S].
        policy: π = Γ₁(μ) [S, A].
        q_values: Q*_μ [S, A]; −∞ for actions that are not allowed.
        residual: ‖Γ₂(π, μ) − μ‖₁.
        converged: Whether the residual and the drift are both small enough. If not, these are the best found.
        drift: The L1 distance from μ to the equilibrium: Newton's next step, and what rounding the tables changes.
        cause: 0 if converged, or else the reason, which `explain` puts into words.
        regret_share: What π gives up against a best response, as a share of what random play would. 0 at Nash.
        uncertainty: For a simulator, a 95% bound on the L1 error of μ from estimating its tables. 0 for tables.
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

    def explain(self) -> str:
        """Whether it is solved, and if not, why and what to change. A batch gets each cause, and its median regret."""
        causes = [CAUSES[cause] for cause in np.unique(self.cause)]
        causes += [describe_uncertainty(float(np.max(self.uncertainty)))] if np.any(self.uncertainty) else []
        return "\n".join([*causes, describe_regret(float(np.median(self.regret_share)))])


def solve_tables(
    game: TabularGame, inverse_temperature: Any, guess: Any, tolerance: Any, max_steps: Any
) -> Equilibrium:
    """`solve`, for arguments that have been checked."""
    arguments = (game, inverse_temperature, guess, tolerance, max_steps)
    with devices.where_one_is_soonest(arguments):
        # Inside a trace, even a constant is placed as a tracer.
        arguments = jax.device_put(jax.tree.map(lambda leaf: leaf if is_traced(leaf) else np.asarray(leaf), arguments))
        if is_traced(arguments):
            return _solve_traced(*arguments)
        with jax.enable_x64(True), np.errstate(all="ignore"):
            return jax.device_put(_solve(*arguments[:2], *jax.device_get(arguments[2:]))[0])


@jax.jit
def _solve_traced(*arguments: Any) -> Equilibrium:
    found, travelled, unit = in_float64(_solve)(*lax.stop_gradient(arguments))
    moving = in_float64(_with_derivatives)(*arguments[:2], found.mean_field, travelled, unit)
    # The values stay those that were judged.
    return found._replace(**{name: _with_slope_of(getattr(found, name), each) for name, each in moving.items()})


@jax.custom_jvp
def _with_slope_of(value: Array, _: Array) -> Array:
    return value


_with_slope_of.defjvp(lambda values, changes: (_with_slope_of(*values), changes[1]))


def _solve(
    game: TabularGame, inverse_temperature: Array, guess: Any, tolerance: Any, max_steps: Any
) -> tuple[Equilibrium, Any, Any]:
    """The answer in the precision of the game's numbers; and where iteration went and the unit, for derivatives."""
    xp = namespace(game)
    limit = xp.maximum(tolerance, _MOST_DRIFT[game.initial_distribution.dtype == jnp.float64])
    problem, found = search(game, inverse_temperature, guess, tolerance, limit, max_steps)
    response, drift = found.response, found.drift + found.blur
    may_leak = xp is jnp or response.roots.sum() > 1
    leaks = fetched(hides_a_leak(problem, response)) if may_leak else np.False_
    if xp is jnp or (drift <= limit and response.residual > tolerance):
        # Where F is steep, the tables' rounding keeps μ from F(μ). That is as near the root, and is stationary.
        residual, moved = fetched(settled_residual(problem, response)), xp.abs(response.law - response.mean_field).sum()
        is_better = (response.residual > tolerance) & (residual <= tolerance) & (drift + moved <= limit)
        settled = response._replace(mean_field=response.law, residual=residual)
        response, drift = select(is_better, (settled, drift + moved), (response, drift))
    converged = (response.residual <= tolerance) & (drift <= limit) & ~leaks
    is_blurred = (found.blur > found.drift / 10) | (drift <= problem.equations.rounding**0.5)
    signs = {SOLVED: converged, NOT_FINITE: xp.isnan(response.law).any(), RARE_MOVES: leaks, ROUNDING: is_blurred}
    cause = xp.select(list(signs.values()), list(signs), NOT_FOUND)
    # The game cannot tell shares under its floor apart, and F gives them to full accuracy.
    mean_field = xp.where(converged & (response.law < SMALLEST_MASS), response.law, response.mean_field)
    residual, drift = (xp.where(xp.isnan(each), xp.inf, each) for each in (response.residual, drift))
    tables = _tables(problem, response._replace(mean_field=mean_field))
    regret = regret_share(response.policy, response.q_values, mean_field, xp)
    judged = {"residual": residual, "converged": converged, "drift": drift, "cause": cause, "regret_share": regret}
    answer = Equilibrium(**tables, **judged, uncertainty=xp.zeros_like(drift))
    return _narrowed(problem, (answer, problem.travelled, found.unit))


def _with_derivatives(
    game: TabularGame, inverse_temperature: Array, mean_field: Array, travelled: Array, unit: Array
) -> dict[str, Array]:
    problem = Problem(Equations.of(game, inverse_temperature), as_float(travelled))
    return _narrowed(problem, _tables(problem, newton.differentiable(problem, as_float(mean_field), as_float(unit))))


def _tables(problem: Problem, response: Response) -> dict[str, Array]:
    q_values = problem.equations.in_own_units(response.q_values)
    return {"mean_field": response.mean_field, "policy": response.policy, "q_values": q_values}


def _narrowed(problem: Problem, tree: Any) -> Any:
    kinds = {"f": problem.equations.game.initial_distribution.dtype, "i": jnp.int32, "b": bool}
    return jax.tree.map(lambda leaf: leaf.astype(kinds[leaf.dtype.kind]), tree)
