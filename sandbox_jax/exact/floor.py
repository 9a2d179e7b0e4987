"""The statistical floor: the error of μ that the noise of counted moves leaves, however well the samples are spent."""

import math
from typing import Any

import jax
import numpy as np
from jax import Array

from sandbox_jax.core.compiling import Jitted
from sandbox_jax.core.operators import as_float, in_working_precision, normalised
from sandbox_jax.exact import linear
from sandbox_jax.exact.equations import Concept, Equations, unknowns
from sandbox_jax.exact.solver import Equilibrium
from sandbox_jax.games.tabular import TabularGame

# The work is on dense tables [2S, 2S] and [pairs that are played, S].
MOST_STATES, _MOST_ENTRIES = 2000, 2**24
# A pair with less of its state's agents than this is not played.
_NEGLIGIBLE = 1e-12
# Past this condition number the Jacobian is singular but for rounding, as several closed classes make it.
_MOST_CONDITION = 1e13
# The shares of the samples are improved until the error falls by less than this share.
_ACCURACY = 1e-4


def floor_of_one_sample(game: TabularGame, concept: Concept, equilibrium: Equilibrium) -> float:
    """c, where n samples leave an expected L1 error of c / √n; NaN if the equilibrium is not isolated, or too large.

    By the delta method, a pair with n samples adds v / n to the variance of each μ(s). The error √(2 / π) Σ σ(s) is
    least when each pair's share of the samples follows √(Σ v / σ(s)). Rewards and slopes in μ are taken as known,
    and no pair's counts as telling of another's.
    """
    if unknowns(game) > 2 * MOST_STATES or not equilibrium.converged:
        return math.nan
    variances = _variances(game, concept, equilibrium)
    if variances is None:
        return math.nan
    shares, error = np.full(len(variances), 1 / len(variances)), math.inf
    while True:
        deviations, last = np.sqrt(np.einsum("p,ps->s", 1 / shares, variances)), error
        error = deviations.sum()
        if not error < (1 - _ACCURACY) * last:
            return math.sqrt(2 / math.pi) * game.sight.count * float(error)
        shares = np.sqrt(np.einsum("ps,s->p", variances, 1 / (deviations + 1e-300))) + 1e-100
        shares /= shares.sum()


def _variances(game: TabularGame, concept: Concept, equilibrium: Equilibrium) -> np.ndarray | None:
    """v [pairs, S]. One more move from a pair to t acts in two ways: as a flow into t, and as ρ h(t) more for its Q."""
    from scipy import sparse

    size, (mass, policy) = (
        game.num_states,
        (np.asarray(each, float) for each in (equilibrium.mean_field, equilibrium.policy)),
    )
    states, actions = np.nonzero(policy > _NEGLIGIBLE)
    if len(states) * size > _MOST_ENTRIES:
        return None
    matrix, kernel, q_values, values, sharpness = linearised(game, concept, mass, policy)
    try:
        inverse = np.linalg.inv(matrix)
    except np.linalg.LinAlgError:
        return None
    if not np.linalg.norm(matrix, 1) * np.linalg.norm(inverse, 1) < _MOST_CONDITION:
        return None
    by_flow, by_best, by_field = np.vsplit(inverse[:size].T, [size, 2 * size])

    chances = kernel.weights[states, actions]
    pairs, slots = np.nonzero(chances)
    arrivals = slots if kernel.successors is None else kernel.successors[states, actions][pairs, slots]
    rows = sparse.csr_array((chances[pairs, slots], (pairs, arrivals)), shape=(len(states), size))
    played = sparse.csr_array((policy[states, actions], (states, np.arange(len(states)))), shape=rows.shape[::-1])
    flows = (mass[:, None] * policy)[states, actions, None]
    greedy = normalised(1.0 * (q_values == q_values.max(-1, keepdims=True))) if concept.entropy is None else policy
    ahead, value = rows @ by_flow, rows @ values[:, None]
    # One more agent who takes an action also shows in the field, which is linear in the law.
    worth = ahead
    if game.sight.sees_actions:
        by_law = jax.jacrev(game.sight.field)(as_float(game.even_law()))
        worth = ahead + np.asarray(by_law).T[states * game.num_actions + actions] @ by_field
    by_q = sharpness * flows * (worth - (played @ worth)[states]) + greedy[states, actions, None] * by_best[states]
    by_q *= float(game.discount)
    variances = flows**2 * (rows @ by_flow**2 - ahead**2) + by_q**2 * (rows @ values[:, None] ** 2 - value**2)
    return np.maximum(variances + 2 * flows * by_q * (rows @ (by_flow * values[:, None]) - ahead * value), 0)


def linearised(game: TabularGame, concept: Concept, mean_field: Any, policy: Any) -> tuple[Any, ...]:
    """At an equilibrium, in float64: the Jacobian of `Equations`, the kernel, and the scaled Q [S, A], h [S] and λ."""
    game, (mean_field, policy) = in_working_precision(game), (np.asarray(each, float) for each in (mean_field, policy))
    with jax.enable_x64(True):
        concept, is_brief = jax.tree.map(float, concept), linear.is_brief(mean_field)
        return jax.device_get(_linearised(game, concept, mean_field, policy, is_brief=is_brief))


@Jitted
def _linearised(game: TabularGame, concept: Concept, mean_field: Array, policy: Array) -> tuple[Any, ...]:
    equations = Equations.of(game, *concept)
    x = equations.point(equations.standing(game.sight.balanced(mean_field), policy))
    matrix = linear.matrix_of(jax.linearize(equations.gap, x)[1], x, linear.table_entries(game))
    return matrix, *equations.scaled_q_values(x), equations.parts(x)[1], equations.sharpness
