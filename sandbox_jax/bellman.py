"""Values of a game that stands still, on plain tables. See `operators` for the shapes.

A policy's values are solved for exactly. On a large game the best policy is first looked for by sweeps.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.typing import ArrayLike

from sandbox_jax import opaque
from sandbox_jax.operators import MOST_MATRIX_STATES, Kernel, policy_mean
from sandbox_jax.stationary import sparse

# Between two sweeps over all actions, the greedy ones alone get this many times their share of the work.
_GREEDY_WORK = 2
# These rounds of sweeps cost about as much as solving for a few policies exactly.
_OPTIMAL_SWEEPS = 100
# Exact solves after the first mend its rounding. News of a far reward may travel only one state for each policy.
_MOST_REFINEMENTS, _MOST_POLICIES = 4, 300


def optimal_q_values(kernel: Kernel, rewards: Array, discount: ArrayLike, guess: Array | None = None) -> Array:
    """The solution [S, A] of Q(s, a) = R(s, a) + ρ Σ_s' P(s' | s, a) max_b Q(s', b), from a guess [S] at max Q."""
    guess = rewards.max(-1) if guess is None else guess
    return rewards + discount * kernel.expect(_optimal_values(kernel, rewards, discount, guess))


def policy_values(kernel: Kernel, rewards: Array, discount: ArrayLike, policy: Array) -> Array:
    """The solution [S] of V(s) = Σ_a π(a | s) (R(s, a) + ρ Σ_s' P(s' | s, a) V(s'))."""
    going_on = policy * discount

    def gap(values: Array) -> Array:
        return values - (going_on * kernel.expect(values)).sum(-1)

    def forward(gap: Callable[[Array], Array], earned: Array) -> Array:
        if len(earned) > MOST_MATRIX_STATES:
            return opaque.on_host(sparse.discounted_values, [earned], *kernel.moves(going_on), earned, 1 - discount)[0]
        if earned.dtype == jnp.float64:
            relative = relative_solve(kernel.chain(going_on), earned)
            return relative + relative.mean() / (1 - discount)

        # In float32, further solves must mend the first one's rounding.
        def backup(values: Array, _: Array) -> tuple[Array, Array, Kernel, Array]:
            image = earned + values - gap(values)
            return image, image, kernel, going_on

        return _discounted_limit(backup, earned, discount, 0, _MOST_REFINEMENTS)

    def backward(_: Any, mass: Array) -> Array:
        if len(mass) > MOST_MATRIX_STATES:
            return opaque.on_host(sparse.discounted_visits, [mass], *kernel.moves(going_on), mass, 1 - discount)[0]
        return relative_solve(kernel.chain(going_on).T, mass + mass.mean() / (1 - discount))

    return lax.custom_linear_solve(gap, policy_mean(policy, rewards), forward, backward)


def relative_solve(chain: Array, right: Array) -> Array:
    """x [S] with (I − M + 11ᵀ/S) x = right. The last term stands in for the direction that I − ρP nearly loses."""
    matrix = jnp.eye(len(right), dtype=right.dtype) - chain + 1 / len(right)
    # On the CPU, JAX spreads a batch of factorisations over the pool that it runs on, and waits for them there.
    # Once a sweep has every thread of the pool waiting so, it hangs.
    return lax.platform_dependent(matrix, right, cpu=sequential_vmap(jnp.linalg.solve), default=jnp.linalg.solve)


@jax.custom_jvp
def _optimal_values(kernel: Kernel, rewards: Array, discount: Any, guess: Array) -> Array:
    """Policy iteration, modified at first if the game is large: V* [S]."""

    def backup(values: Array, middle: Array) -> tuple[Array, Array, Kernel, Array]:
        q_values = rewards + discount * kernel.expect(values)
        greedy, earned = _greedy((kernel, rewards), q_values)

        def sweep(_: Array, values: Array) -> Array:
            values = (earned + discount * greedy.expect(values))[:, 0]
            # What all states share would grow over these sweeps, and round the rest.
            return values - values[middle]

        best = swept = q_values.max(-1)
        if len(values) > MOST_MATRIX_STATES:
            swept = lax.fori_loop(0, _GREEDY_WORK * rewards.shape[1], sweep, best)
        return best, swept, greedy, jnp.full_like(earned, discount)

    return _discounted_limit(backup, guess, discount, _OPTIMAL_SWEEPS, _MOST_POLICIES)


@_optimal_values.defjvp
def _optimal_values_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """The envelope theorem: V* changes as the value of the greedy policy does."""
    (kernel, rewards, discount, _), (of_kernel, of_rewards, of_discount, _) = primals, tangents
    values = _optimal_values(*primals)
    q_values = rewards + discount * kernel.expect(values)
    greedy, of_weights, of_earned = _greedy((kernel, of_kernel.weights, of_rewards), q_values)
    of_ahead = of_discount * greedy.expect(values) + discount * greedy._replace(weights=of_weights).expect(values)
    return values, policy_values(greedy, of_earned + of_ahead, discount, jnp.ones_like(values)[:, None])


def _greedy(tables: Any, q_values: Array) -> Any:
    """Tables [S, A, ...] cut to each state's best action, [S, 1, ...]."""
    best = (np.arange(len(q_values), dtype=np.uint32), lax.argmax(q_values, 1, jnp.uint32))
    return jax.tree.map(lambda table: jnp.asarray(table).at[best].get(mode="promise_in_bounds")[:, None], tables)


def _discounted_limit(backup: Callable[..., Any], values: Array, discount: Any, sweeps: int, solves: int) -> Array:
    """The fixed point [S] of a Bellman operator, to rounding.

    The part of a change that all states share decays exactly like ρⁿ, so it is summed in closed form.

    Args:
        backup: From values and the state that they are relative to: their image, the values that sweeps reach, and
            the operator's slope as a kernel and ρπ.
        sweeps: The rounds after which a large game too turns to exact solves.
        solves: The most of those.
    """
    eps, is_small = jnp.finfo(values.dtype).eps, len(values) <= MOST_MATRIX_STATES
    sweeps = 0 if is_small else sweeps
    # Values are kept relative to a middling state's, and a ruinous state sets no other's accuracy.
    middle = jnp.argsort(values)[len(values) // 2].astype(jnp.uint32)

    def round_(carry: Any) -> Any:
        values, rounds = carry[1] - carry[1][middle], carry[3]
        image, swept, kernel, going_on = backup(values, middle)
        change = image - values
        uneven, sizes = change - change[middle], jnp.abs(values) + jnp.abs(change)
        typical = jnp.exp(jnp.log(sizes + eps**2 * sizes.max()).mean())
        is_moving = (jnp.abs(uneven) > 8 * eps * jnp.maximum(sizes, jnp.minimum(sizes.max(), 32 * typical))).any()
        if is_small:
            ahead = values + relative_solve(kernel.chain(going_on), uneven)
        else:
            solve = functools.partial(opaque.on_host, sparse.discounted_values, [values])
            # A loop of at most one trip: under `vmap`, a `cond` would always take it. The solve reads the carry, or
            # XLA would move it out of the loop.
            is_due = is_moving & (rounds >= sweeps)
            ahead = lax.while_loop(
                lambda trip: trip[0],
                lambda trip: (False, values + solve(*kernel.moves(going_on), trip[1], 1 - discount)[0]),
                (is_due, jnp.where(is_due, uneven, swept)),
            )[1]
        return values + change[middle] / (1 - discount), ahead, is_moving & (rounds < sweeps + solves), rounds + 1

    return lax.while_loop(lambda carry: carry[2], round_, (values, values, True, jnp.int32(0)))[0]
