"""Solve an estimated game: the best response, and where it takes the population.

Linear solves are corrections to the last round's answer, so an inexact solve is mended by the next, and float32 rounds
only the correction.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import gmres

from sandbox_jax.bellman import relative_solve
from sandbox_jax.learners.doubt import lost_share
from sandbox_jax.operators import MOST_MATRIX_STATES, Kernel, normalised
from sandbox_jax.stationary import stationary_law

# A few iterations mend inexact solves. But news of a far reward may travel only one state in each.
_MOST_REFINEMENTS, _MOST_POLICY_ITERATIONS = 8, 200
# In units of λQ.
_LOGIT_ACCURACY, _CLEAR_GAIN = 1e-4, 0.01


def best_q_values(
    kernel: Kernel, rewards: Array, discount: Array, inverse_temperature: Array, values: Array
) -> tuple[Array, Array]:
    """Policy iteration on Q = R + ρ P max Q from `values` [S], which may be off by a constant.

    Returns Q [S, A] less a constant, and that constant. Kept apart, a large one cannot round Q's differences.
    """
    top = rewards.max()
    rewards, states = rewards - top, jnp.arange(len(values))

    def backup(values: Array) -> tuple[Array, Array]:
        q_values = rewards + discount * kernel.expect(values)
        return q_values, q_values.max(-1) - values

    def unsettled(loop: tuple[Array, ...]) -> Array:
        values, _, gap, switched, iterations = loop
        rounding = 8 * jnp.finfo(gap.dtype).eps * (jnp.abs(values) + jnp.abs(gap)).max()
        matters = inverse_temperature * jnp.ptp(gap) > _LOGIT_ACCURACY
        most = jnp.where(switched, _MOST_POLICY_ITERATIONS, _MOST_REFINEMENTS)
        return (matters | (iterations == 0)) & (jnp.ptp(gap) > rounding) & (iterations < most)

    def improve(loop: tuple[Array, ...]) -> tuple[Array, ...]:
        values, q_values, gap, _, iterations = loop
        best = (states, q_values.argmax(-1))
        greedy = jax.tree.map(lambda table: table[best][:, None], kernel)
        values += _relative_values(greedy, discount, gap - gap.mean())
        q_values, gap = backup(values)
        switched = inverse_temperature * (q_values.max(-1) - q_values[best]).max() > _CLEAR_GAIN
        return values, q_values, gap, switched, iterations + 1

    values -= values.mean()
    start: tuple[Array, ...] = (values, *backup(values), jnp.bool_(False), jnp.int32(0))
    _, q_values, gap, *_ = lax.while_loop(unsettled, improve, start)
    return q_values, (top + discount * gap.mean()) / (1 - discount)


def way_to_stationary(kernel: Kernel, policy: Array, visits: Array, mean_field: Array) -> Array:
    """The stationary law [S] of a policy [S, A], less `mean_field`.

    Agents in a state that the counts [S] hardly show are put back where the path goes.
    """
    return stationary_law(kernel, policy, normalised(visits), lost_share(visits)).law - mean_field


def _relative_values(greedy: Kernel, discount: Array, right: Array) -> Array:
    """`relative_solve` with a policy's chain; on a large game roughly, and without a matrix."""
    if len(right) <= MOST_MATRIX_STATES:
        return relative_solve(greedy.chain(jnp.full((len(right), 1), discount)), right)

    def product(x: Array) -> Array:
        return x - discount * greedy.expect(x)[:, 0] + x.mean()

    scale = jnp.maximum(jnp.abs(right).max(), jnp.finfo(right.dtype).tiny)
    return scale * gmres(product, right / scale, tol=1e-2, restart=20, maxiter=3, solve_method="incremental")[0]
