"""Values of a game that stands still, on plain tables. See `operators` for the shapes.

A policy's values are solved for exactly. On a large game the best policy is first looked for by sweeps.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from sandbox_jax.core.linear import solution
from sandbox_jax.core.operators import MOST_MATRIX_STATES, Kernel, boltzmann_policy, only_if, policy_mean
from sandbox_jax.core.stationary import sparse_call

# Between two sweeps over all actions, the greedy ones alone get this many times their share of the work.
_GREEDY_WORK = 2
# These rounds of sweeps cost about as much as solving for a few policies exactly.
_SWEEP_ROUNDS = 100
# Further solves for the same policy only correct rounding, and each gains several digits.
_MOST_REFINEMENTS = 8
# News of a far reward may travel one state for each policy, so every state is allowed two, besides these.
_MOST_POLICIES = 300
# A change counts as rounding if it is within so many eps of a state's value, or of so many times a typical one's.
_ROUNDINGS, _TYPICAL_MARGIN = 8, 32


def optimal_q_values(kernel: Kernel, rewards: Array, discount: ArrayLike, guess: Array | None = None) -> Array:
    """The solution [S, A] of Q(s, a) = R(s, a) + ρ Σ_s' P(s' | s, a) max_b Q(s', b), from a guess [S] at max Q."""
    guess = rewards.max(-1) if guess is None else guess
    return rewards + discount * kernel.expect(_optimal_values(kernel, rewards, discount, guess))


def soft_q_values(
    kernel: Kernel, rewards: Array, discount: ArrayLike, inverse_temperature: Array, guess: Array | None = None
) -> Array:
    """The same with (1 / λ) log Σ_b exp(λ Q(s', b)) in place of the max: the values of a reward for entropy too."""

    def improved(tables: tuple[Kernel, Array, Any, Array], values: Array) -> Array:
        """A step of Newton's method, which is one of policy iteration."""
        kernel, rewards, discount, sharpness = tables
        q_values = rewards + discount * kernel.expect(values)
        top, allowed = lax.stop_gradient(q_values.max(-1)), ~jnp.isneginf(rewards)
        below = jnp.where(allowed, q_values - top[:, None], 0)
        gap = top - values + jax.nn.logsumexp(sharpness * below, -1, where=allowed) / sharpness
        kernel, discount, policy = lax.stop_gradient((kernel, discount, boltzmann_policy(q_values, sharpness)))
        return values + policy_values(kernel, jnp.broadcast_to(gap[:, None], policy.shape), discount, policy)

    def step(loop: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        values = improved(fixed, loop[0])
        return values, jnp.abs(values - loop[0]).max(), loop[1], loop[3] + 1

    def is_moving(loop: tuple[Array, Array, Array, Array]) -> Array:
        values, change, before, rounds = loop
        # Small changes shrink like their squares, until they are rounding.
        is_rounding = (change >= before / 2) & (change <= eps**0.5 * jnp.abs(values).max())
        return (
            (change > _ROUNDINGS * eps * jnp.abs(values).max()) & ~is_rounding & (rounds < _MOST_POLICIES + len(values))
        )

    tables, eps = (kernel, rewards, discount, inverse_temperature), jnp.finfo(rewards.dtype).eps
    fixed, far = lax.stop_gradient(tables), jnp.asarray(jnp.finfo(rewards.dtype).max)
    start = lax.stop_gradient(rewards.max(-1) if guess is None else guess)
    values = lax.while_loop(is_moving, step, (start, far / 4, far, jnp.int32(0)))[0]
    # At the root, one more step has the root's derivatives.
    return rewards + discount * kernel.expect(improved(tables, values))


def chosen_q_values(
    kernel: Kernel, rewards: Array, discount: ArrayLike, sharpness: Array | None, guess: Array | None = None
) -> Array:
    """`soft_q_values` at a λ; or without one, `optimal_q_values`."""
    if sharpness is None:
        return optimal_q_values(kernel, rewards, discount, guess)
    return soft_q_values(kernel, rewards, discount, sharpness, guess)


def policy_values(kernel: Kernel, rewards: Array, discount: ArrayLike, policy: Array) -> Array:
    """The solution [S] of V(s) = Σ_a π(a | s) (R(s, a) + ρ Σ_s' P(s' | s, a) V(s'))."""
    chex.assert_equal_shape_prefix([kernel.weights, rewards, policy], 2)
    going_on, is_small = policy * discount, len(policy) <= MOST_MATRIX_STATES

    def gap(values: Array) -> Array:
        return values - (going_on * kernel.expect(values)).sum(-1)

    def forward(_: Callable[[Array], Array], earned: Array) -> Array:
        if is_small and earned.dtype == jnp.float32:
            # One solve loses too much to rounding. A game with this policy as its only action refines it.
            only = Kernel(kernel.chain(policy)[:, None])
            return jnp.add(*_policy_iteration(only, earned[:, None], discount, earned))
        values = _evaluated(kernel, going_on, discount, earned)
        return values + values.mean() / (1 - discount) if is_small else values

    def backward(_: Any, mass: Array) -> Array:
        if is_small:
            return _relative_solve(kernel.chain(going_on).T, mass + mass.mean() / (1 - discount))
        return sparse_call("discounted_visits", [mass], *kernel.moves(going_on), mass, 1 - discount)[0]

    return lax.custom_linear_solve(gap, policy_mean(policy, rewards), forward, backward)


def deviation_gains(kernel: Kernel, best: Array, discount: Any, policy: Array) -> Array:
    """V* − V^π [S], from Q* [S, A]. It is the value of π for the rewards V* − Q*, so no large values are subtracted."""
    return policy_values(kernel, best.max(-1, keepdims=True) - best, discount, policy)


def _evaluated(kernel: Kernel, going_on: Array, discount: Any, earned: Array) -> Array:
    """(I − ρP)⁻¹ earned [S] for the chain of ρπ [S, A]; on a small game, up to a constant."""
    if len(earned) <= MOST_MATRIX_STATES:
        return _relative_solve(kernel.chain(going_on), earned)
    return sparse_call("discounted_values", [earned], *kernel.moves(going_on), earned, 1 - discount)[0]


def _relative_solve(chain: Array, right: Array) -> Array:
    """x [S] with (I − M + 11ᵀ/S) x = right. The last term stands in for the direction that I − ρP nearly loses."""
    return solution(jnp.eye(len(right), dtype=right.dtype) - chain + 1 / len(right), right)


@jax.custom_jvp
def _optimal_values(kernel: Kernel, rewards: Array, discount: Any, guess: Array) -> Array:
    return jnp.add(*_policy_iteration(kernel, rewards, discount, guess))


@_optimal_values.defjvp
def _optimal_values_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """The envelope theorem: V* changes as the value of the greedy policy does."""
    (kernel, rewards, discount, _), (of_kernel, of_rewards, of_discount, _) = primals, tangents
    values = _optimal_values(*primals)
    actions = lax.argmax(rewards + discount * kernel.expect(values), 1, jnp.uint32)
    greedy, of_weights, of_earned = _at_actions((kernel, of_kernel.weights, of_rewards), actions)
    of_ahead = of_discount * greedy.expect(values) + discount * greedy._replace(weights=of_weights).expect(values)
    return values, policy_values(greedy, of_earned + of_ahead, discount, jnp.ones_like(values)[:, None])


def _at_actions(tables: Any, actions: Array) -> Any:
    """Tables [S, A, ...] cut to one action [S] for each state, [S, 1, ...]."""
    chosen = (np.arange(len(actions), dtype=np.uint32), actions)
    return jax.tree.map(lambda table: jnp.asarray(table).at[chosen].get(mode="promise_in_bounds")[:, None], tables)


class _Iterate(NamedTuple):
    """V = values + level as last checked, and `ahead`, the values to check next; and what ends the iteration."""

    values: Array
    level: Array
    ahead: Array
    actions: Array
    is_moving: Any
    refinements: Array
    rounds: Array


@jax.jit
def _policy_iteration(kernel: Kernel, rewards: Array, discount: Any, guess: Array) -> tuple[Any, Any]:
    """V* [S] less a constant, and that constant. A large game begins with modified policy iteration.

    The part of a change that all states share decays exactly like ρⁿ, so it is summed in closed form.
    """
    chex.assert_rank([kernel.weights, rewards, guess], [3, 2, 1])
    chex.assert_equal_shape_prefix([kernel.weights, rewards], 2)
    eps, size = jnp.finfo(guess.dtype).eps, len(guess)
    sweep_rounds = 0 if size <= MOST_MATRIX_STATES else _SWEEP_ROUNDS
    # Values are kept relative to a middling state's, and a ruinous state sets no other's accuracy.
    middle = jnp.argsort(guess)[size // 2].astype(jnp.uint32)

    def improve(last: _Iterate) -> _Iterate:
        values = last.ahead - last.ahead[middle]
        q_values = rewards + discount * kernel.expect(values)
        best, actions = q_values.max(-1), lax.argmax(q_values, 1, jnp.uint32)
        greedy, earned = _at_actions((kernel, rewards), actions)
        change = best - values
        uneven, sizes = change - change[middle], jnp.abs(values) + jnp.abs(change)
        typical = jnp.exp(jnp.log(sizes + eps**2 * sizes.max()).mean())
        rounding = _ROUNDINGS * eps * jnp.maximum(sizes, jnp.minimum(sizes.max(), _TYPICAL_MARGIN * typical))
        is_moving = (jnp.abs(uneven) > rounding).any()
        # A solve would spread a ruinous state's own rounding over all the others.
        uneven = jnp.where((sizes > _TYPICAL_MARGIN * typical) & (jnp.abs(uneven) <= rounding), 0, uneven)

        def sweep(_: Array, values: Array) -> Array:
            values = (earned + discount * greedy.expect(values))[:, 0]
            # What all states share would grow over these sweeps, and round the rest.
            return values - values[middle]

        swept = lax.fori_loop(0, _GREEDY_WORK * rewards.shape[1], sweep, best) if sweep_rounds else best
        is_due, going_on = is_moving & (last.rounds >= sweep_rounds), jnp.full_like(earned, discount)
        ahead = only_if(
            is_due, lambda gap: values + _evaluated(greedy, going_on, discount, gap), jnp.where(is_due, uneven, swept)
        )
        refinements = jnp.where(is_due & (actions == last.actions).all(), last.refinements + 1, 0)
        is_moving &= (refinements <= _MOST_REFINEMENTS) & (last.rounds < sweep_rounds + _MOST_POLICIES + 2 * size)
        level = change[middle] / (1 - discount)
        return _Iterate(values, level, ahead, actions, is_moving, refinements, last.rounds + 1)

    zero = jnp.int32(0)
    start = _Iterate(guess, guess[0], guess, jnp.zeros(size, jnp.uint32), True, zero, zero)
    return lax.while_loop(lambda last: last.is_moving, improve, start)[:2]
