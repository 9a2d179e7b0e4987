"""The statistical floor: the error of μ that the noise of counted moves leaves, however well the samples are spent."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sandbox_jax.core.compiling import Jitted
from sandbox_jax.core.operators import in_working_precision, normalised
from sandbox_jax.exact import linear
from sandbox_jax.exact.equations import Equations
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


def floor_of_one_sample(game: TabularGame, inverse_temperature: Any, equilibrium: Equilibrium) -> float:
    """c, where n samples leave an expected L1 error of c / √n; NaN if the equilibrium is not isolated, or too large.

    By the delta method, a pair with n samples adds v / n to the variance of each μ(s). The error √(2 / π) Σ σ(s) is
    least when each pair's share of the samples follows √(Σ v / σ(s)). Rewards and slopes in μ are taken as known,
    and no pair's counts as telling of another's.
    """
    if game.num_states > MOST_STATES or not equilibrium.converged:
        return math.nan
    variances = _variances(game, inverse_temperature, equilibrium)
    if variances is None:
        return math.nan
    shares, error = np.full(len(variances), 1 / len(variances)), math.inf
    while True:
        deviations, last = np.sqrt(np.einsum("p,ps->s", 1 / shares, variances)), error
        error = deviations.sum()
        if not error < (1 - _ACCURACY) * last:
            return math.sqrt(2 / math.pi) * float(error)
        shares = np.sqrt(np.einsum("ps,s->p", variances, 1 / (deviations + 1e-300))) + 1e-100
        shares /= shares.sum()


def _variances(game: TabularGame, inverse_temperature: Any, equilibrium: Equilibrium) -> np.ndarray | None:
    """v [pairs, S]. One more move from a pair to t acts in two ways: as a flow into t, and as ρ h(t) more for its Q."""
    from scipy import sparse

    size, (mass, policy) = (
        game.num_states,
        (np.asarray(each, float) for each in (equilibrium.mean_field, equilibrium.policy)),
    )
    states, actions = np.nonzero(policy > _NEGLIGIBLE)
    if len(states) * size > _MOST_ENTRIES:
        return None
    matrix, kernel, q_values, values, sharpness = linearised(game, inverse_temperature, mass)
    try:
        inverse = np.linalg.inv(matrix)
    except np.linalg.LinAlgError:
        return None
    if not np.linalg.norm(matrix, 1) * np.linalg.norm(inverse, 1) < _MOST_CONDITION:
        return None
    by_flow, by_best = np.vsplit(inverse[:size].T, 2)

    chances = kernel.weights[states, actions]
    pairs, slots = np.nonzero(chances)
    arrivals = slots if kernel.successors is None else kernel.successors[states, actions][pairs, slots]
    rows = sparse.csr_array((chances[pairs, slots], (pairs, arrivals)), shape=(len(states), size))
    played = sparse.csr_array((policy[states, actions], (states, np.arange(len(states)))), shape=rows.shape[::-1])
    flows = (mass[:, None] * policy)[states, actions, None]
    greedy = normalised(1.0 * (q_values == q_values.max(-1, keepdims=True)))[states, actions, None]
    ahead, value = rows @ by_flow, rows @ values[:, None]
    by_q = float(game.discount) * (sharpness * flows * (ahead - (played @ ahead)[states]) + greedy * by_best[states])
    variances = flows**2 * (rows @ by_flow**2 - ahead**2) + by_q**2 * (rows @ values[:, None] ** 2 - value**2)
    return np.maximum(variances + 2 * flows * by_q * (rows @ (by_flow * values[:, None]) - ahead * value), 0)


def linearised(game: TabularGame, inverse_temperature: Any, mean_field: Any) -> tuple[Any, ...]:
    """At an equilibrium, in float64: the Jacobian [2S, 2S], the kernel, and the scaled Q [S, A], h [S] and λ."""
    game, mean_field = in_working_precision(game), np.asarray(mean_field, float)
    with jax.enable_x64(True):
        is_brief = linear.is_brief(mean_field)
        return jax.device_get(_linearised(game, float(inverse_temperature), mean_field, is_brief=is_brief))


@Jitted
def _linearised(game: TabularGame, inverse_temperature: Array, mean_field: Array) -> tuple[Any, ...]:
    equations = Equations.of(game, inverse_temperature)
    x = equations.point(normalised(mean_field))
    matrix = linear.matrix_of(jax.linearize(equations.gap, x)[1], x, linear.table_entries(game))
    return matrix, *equations.scaled_q_values(x), jnp.split(x, 2)[1], equations.sharpness
