"""A Nash equilibrium, mixed where it has to be: what is played is best, and keeps the population where it is.

Two ways lead there. A small game follows an interior-point path, on which π(a | s) (V(s) − Q(s, a)) = ε for each
action and a share ε of the agents restarts, around any folds, down to an ε of 10⁻¹⁴. The policy is an unknown of its
own there, so no rounding is divided by ε. A large game climbs through Boltzmann equilibria, which takes no matrix.
Either way, the answer is then judged by the definition alone.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sandbox_jax.core.bellman import deviation_gains, optimal_q_values
from sandbox_jax.core.operators import as_float, normalised, policy_mean, regret_share, select
from sandbox_jax.core.stationary import stationary_law
from sandbox_jax.exact import continuation, linear
from sandbox_jax.exact.control import fetched, namespace, repeat
from sandbox_jax.exact.equations import Concept, Equations, unknowns
from sandbox_jax.exact.response import step_residual
from sandbox_jax.exact.solver import BOLTZMANN, NO_NASH, NOT_FINITE, SOLVED, Equilibrium, Method, narrowed, tables_of
from sandbox_jax.games.tabular import TabularGame

# By whether the game's numbers are float64: the most exploitability, as a share of the range of values; and drift.
_MOST_GAIN, _MOST_DRIFT = {False: 1e-4, True: 1e-6}, {False: 1e-3, True: 1e-5}
# The most way that may be left to the limit, in L1.
_MOST_LEFT = 1e-3
# The path's Jacobian is dense. Up to so many unknowns it is the first way, and up to so many the second.
_FEW_UNKNOWNS, _MOST_UNKNOWNS = 500, 1500
_LEAST_EPSILON, _MOST_STEPS = 1e-14, 3000
# A smaller chance is rounding.
_NEVER = 1e-13
# λ times the range of the rewards at the first rung, the factor from one to the next, and their number.
_FIRST_SHARPNESS, _RUNG, _RUNGS = 10.0, 10.0, 14


class _Traces(NamedTuple):
    """Where the path ended, or else the last λ and the traces of its answer."""

    on_path: Any
    of_rung: Any


def _pair(lead: Array, epsilon: Array) -> Array:
    """The root x > 0 of x (x − lead) = ε, without cancelling. An action's lead is its chance less its loss."""
    larger = (jnp.where(lead > 0, lead, -lead) + jnp.sqrt(lead**2 + 4 * epsilon)) / 2
    return jnp.where(lead > 0, larger, epsilon / larger)


def _policy_on_path(equations: Equations, y: Array) -> tuple[Array, Array, Array]:
    """x, the chances [S, A] and the losses V − Q, from y = (x, the leads [S · A], −log ε)."""
    size, allowed = unknowns(equations.game), equations.game.allowed
    leads, epsilon = y[size:-1].reshape(allowed.shape), jnp.exp(-y[-1])
    return y[:size], jnp.where(allowed, _pair(leads, epsilon), 0), jnp.where(allowed, _pair(-leads, epsilon), leads)


def _gap(equations: Equations, y: Array) -> Array:
    x, chances, losses = _policy_on_path(equations, y)
    (kernel, q_values), values, epsilon = equations.scaled_q_values(x), equations.parts(x)[1], jnp.exp(-y[-1])
    best, start = values + values.mean(), equations.sight.balanced(as_float(equations.game.initial_distribution))
    # The first restarts go everywhere, which keeps the path clear of the corners.
    anchor = start + epsilon * (1 / len(start) - start)
    # The equations of the values are those of the losses, so in their place each state's chances must sum to 1.
    gap = equations.gap_under(x, kernel, normalised(chances), best + chances.sum(-1) - 1, anchor, epsilon)
    return jnp.concatenate([gap, (losses - jnp.where(equations.game.allowed, best[:, None] - q_values, 0)).ravel()])


@functools.partial(jax.jit, static_argnames="entries")
def _path(game: TabularGame, most_steps: Any, entries: int) -> tuple[Array, Array, Array, Array]:
    """μ, π, the drift, and the y where the path ended."""
    equations, size = Equations.of(game), game.num_states
    # At ε = 1 agents play nearly at random, and each action loses about as much as there are actions.
    counts = as_float(game.allowed.sum(-1, keepdims=True))
    x = equations.point(equations.standing(jnp.full(size, 1 / size)), jnp.broadcast_to(counts, game.allowed.shape))
    x = x.at[size : 2 * size].set(counts[:, 0] - counts.mean() + counts.mean() / (2 - equations.discount))
    start = jnp.concatenate([x, jnp.where(game.allowed, 1 / counts - counts, 0).ravel(), jnp.zeros(1)])
    end, tolerance = -math.log(_LEAST_EPSILON), equations.rounding**0.7
    trace = continuation.traced(
        functools.partial(_gap, equations), start, end, tolerance, tolerance, most_steps, entries
    )
    # The rest of the way is a step along the tangent to ε = 0; or two, where an action that ties is not played.
    rest = trace.tangent / trace.tangent[-1]
    (x, chances, _), (of_x, of_chances, _) = jax.jvp(functools.partial(_policy_on_path, equations), (trace.y,), (rest,))
    (of_mass, _, of_field), chances = equations.parts(of_x), chances + of_chances
    drift = jnp.maximum(jnp.abs(of_mass).sum(), jnp.abs(of_field).sum())
    return equations.standing_in(x + of_x)[:size], normalised(jnp.where(chances < _NEVER, 0, chances)), drift, trace.y


def _tables_at(equations: Equations, mean_field: Array, policy: Array) -> tuple[Any, Array, Array]:
    """The kernel, and the scaled rewards and Q*, while a population plays a policy."""
    kernel, rewards = equations.tables(equations.field_in(equations.standing(mean_field, policy)))
    return kernel, rewards, optimal_q_values(kernel, rewards, equations.discount)


@jax.jit
def _judged(
    game: TabularGame, mean_field: Array, policy: Array, drift: Array, unsettled: Array, tolerance: Array
) -> tuple[Any, Array]:
    """A pair as an answer, and its miss: the factor by which it breaks a limit, or if it keeps them, its drift.

    μ may be so far `unsettled` from where π would take it, which a chain that mixes slowly hides from the residual.
    """
    equations, sight, is_fine = Equations.of(game), game.sight, game.initial_distribution.dtype == jnp.float64
    mean_field, policy, drift = sight.balanced(as_float(mean_field)), normalised(as_float(policy)), sight.count * drift
    kernel, rewards, q_values = _tables_at(equations, mean_field, policy)
    gains = sight.mean(mean_field, deviation_gains(kernel, q_values, equations.discount, policy))
    # Values may be all alike, so a little of what the crowd does to the best rewards counts as their range too.
    values, best = q_values.max(-1), rewards.max(-1)
    crowding = jnp.abs(equations.tables(sight.field(as_float(game.even_law())))[1].max(-1) - best)
    blur = 100 * jnp.abs(best + equations.offset / equations.scale) * equations.rounding / _MOST_GAIN[is_fine]
    whole = jnp.ptp(sight.by_population(values), axis=-1).reshape(sight.leading)
    whole = jnp.maximum(whole, (1e-3 * crowding + blur).max() / (1 - equations.discount))
    # But a state that nobody is in, however ruinous, must not make a gain look small.
    spreads = 2 * jnp.abs(values - sight.count * sight.totals(mean_field * values))
    met = sight.mean(mean_field, spreads) + sight.mean(mean_field, crowding + blur).max() / (1 - equations.discount)
    residual = sight.count * step_residual(kernel, policy, mean_field)
    by_gain = jnp.where(gains <= 0, 0, gains / (_MOST_GAIN[is_fine] * jnp.minimum(whole, met))).max()
    by_drift = jnp.array([unsettled, drift]) / jnp.maximum(jnp.array([_MOST_DRIFT[is_fine], _MOST_LEFT]), tolerance)
    miss = jnp.stack([by_gain, residual / tolerance, *by_drift]).max()
    answer = Equilibrium(
        **tables_of(equations, mean_field, policy, q_values, policy_mean(policy, rewards)),
        residual=jnp.where(jnp.isnan(residual), jnp.inf, residual),
        converged=miss <= 1,
        drift=jnp.fmin(as_float(drift), 2 * sight.count),
        cause=jnp.where(miss <= 1, SOLVED, jnp.where(jnp.isnan(q_values).any(), NOT_FINITE, NO_NASH)),
        # Where all actions tie, the share would be one rounding over another.
        regret_share=jnp.where(miss <= 1, 0, regret_share(policy, q_values, mean_field)),
        uncertainty=as_float(0),
    )
    return narrowed(game, answer), jnp.where(miss <= 1, jnp.minimum(drift, 1), jnp.nan_to_num(miss, nan=jnp.inf))


@jax.jit
def _from_start(game: TabularGame, mean_field: Array, policy: Array) -> tuple[Array, Array]:
    """What p₁ becomes under a policy without its trembles, the chances under their losses; and that policy."""
    equations, policy = Equations.of(game), as_float(policy)
    kernel, _, q_values = _tables_at(equations, as_float(mean_field), policy)
    losses = jnp.minimum(q_values.max(-1, keepdims=True) - q_values, policy.max(-1, keepdims=True))
    policy = normalised(jnp.where(policy < losses, 0, policy))
    return stationary_law(kernel, policy, as_float(game.initial_distribution)).law, policy


def _by_path(game: TabularGame, guess: Any, tolerance: Any, max_steps: Any) -> tuple[Equilibrium, Any, _Traces]:
    with jax.enable_x64(game.initial_distribution.dtype == jnp.float64):
        entries = linear.table_entries(game)
    mean_field, policy, drift, y = _path(game, _MOST_STEPS if max_steps is None else max_steps, entries)
    answer, miss = fetched(_judged(game, mean_field, policy, drift, drift, tolerance))
    return answer, miss, _Traces(narrowed(game, y), None)


class _Climb(NamedTuple):
    """The best answer so far, its miss and its traces; and the last rung's law, λ and number."""

    best: tuple[Equilibrium, Any, _Traces]
    law: Any
    inverse_temperature: Any
    rung: Any


def _by_rungs(game: TabularGame, guess: Any, tolerance: Any, max_steps: Any) -> tuple[Equilibrium, Any, _Traces]:
    xp, sight = namespace(game), fetched(game.sight)

    def max_move(change: Any) -> Any:
        return xp.maximum(xp.abs(sight.states(change)).sum(), xp.abs(sight.field(change)).sum())

    def climbed(law: Any, inverse_temperature: Any, rung: Any) -> _Climb:
        found, traces = BOLTZMANN.solve(game, Concept(inverse_temperature), law, tolerance, max_steps)
        after = sight.law(found.mean_field, found.policy).astype(float)
        # The way that is left shrinks like 1 / λ.
        drift = xp.inf if law is None else max_move(after - law) / (_RUNG - 1)
        drift = xp.where(rung > 0, drift, xp.inf)
        answer, miss = fetched(_judged(game, found.mean_field, found.policy, drift, found.drift, tolerance))
        # Rounding blurs the sharpest answers a little, but past one that is lost, the next would be too.
        rung = xp.where(found.drift < _MOST_DRIFT[False], rung + 1, _RUNGS)
        traces = _Traces(None, narrowed(game, (xp.asarray(inverse_temperature), traces)))
        return _Climb((answer, miss, traces), after, inverse_temperature, rung)

    def climb(last: _Climb) -> _Climb:
        after = climbed(last.law, _RUNG * last.inverse_temperature, last.rung)
        return after._replace(best=select(after.best[1] <= last.best[1], after.best, last.best))

    near = _MOST_DRIFT[game.initial_distribution.dtype == jnp.float64] / 10
    first = climbed(guess, _FIRST_SHARPNESS / fetched(_scale(game)), xp.int64(0))
    return repeat(lambda last: (last.best[1] > near) & (last.rung < _RUNGS), climb, first).best


@jax.jit
def _scale(game: TabularGame) -> Array:
    return Equations.of(game).scale


def _solve(game: TabularGame, _: Concept, guess: Any, tolerance: Any, max_steps: Any) -> tuple[Equilibrium, _Traces]:
    size = unknowns(game) + game.allowed.size
    # The path takes no notice of a guess.
    ways = [_by_path, _by_rungs] if size <= _FEW_UNKNOWNS and guess is None else [_by_rungs, _by_path]

    def by(way: Any) -> tuple[Equilibrium, Any, _Traces]:
        # If the best policy splits the chain, many splits may do, and trembles have chosen one. That of p₁ comes first.
        answer, miss, traces = way(game, guess, tolerance, max_steps)
        drift = np.float64(1 / game.sight.count) * answer.drift
        natural = fetched(_judged(game, *_from_start(game, *answer[:2]), drift, 0 * drift, tolerance))
        return *select(natural[1] <= 1, natural, (answer, miss)), traces

    answer, miss, traces = by(ways[0])
    # Under a transformation, the second way would be compiled and run for every game.
    if namespace(game) is np and miss > 1 and size <= _MOST_UNKNOWNS:
        other = by(ways[1])
        answer, miss, traces = other if other[1] < miss else (answer, miss, traces)
    return answer, traces


def _with_derivatives(game: TabularGame, concept: Concept, traces: _Traces) -> dict[str, Any]:
    """By the implicit function theorem, at the last ε or λ."""
    if traces.on_path is None:
        return BOLTZMANN.moving(game, Concept(traces.of_rung[0]), traces.of_rung[1])
    equations, y = Equations.of(game), as_float(traces.on_path)

    def invert(slope: linear.Linear, right: Array) -> Array:
        return jnp.linalg.solve(jax.vmap(slope, out_axes=1)(jnp.eye(len(right))), right)

    root = lax.custom_root(lambda z: _gap(equations, jnp.append(z, y[-1])), y[:-1], lambda _, z: z, invert)
    x, chances, _ = _policy_on_path(equations, jnp.append(root, y[-1]))
    (mean_field, values, field), policy = equations.parts(x), normalised(chances)
    rewards, q_values = equations.tables(field)[1], equations.scaled_q_values(x)[1]
    # Q is that of h, which leaves out what all values share.
    q_values += equations.discount * values.mean() / (1 - equations.discount)
    return narrowed(game, tables_of(equations, mean_field, policy, q_values, policy_mean(policy, rewards)))


NASH = Method(_solve, _with_derivatives)
