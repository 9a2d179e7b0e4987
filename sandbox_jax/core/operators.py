"""Mathematics on plain tables.

S is the number of states, A of actions and B of successors listed for each pair of them. An action that is
not allowed has the reward and the Q-value −∞. Sums are written as products and reductions, not as matrix
products, which GPUs round to ten bits by default.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from sandbox_jax.core.sums import added_by_group

# Up to this many states a chain is handled as a matrix, which takes as long however slowly it mixes.
MOST_MATRIX_STATES = 200
# Up to this length, adding columns is faster than a reduction.
_SHORT_ROW = 5


class Kernel(NamedTuple):
    """Weights on moves: from state s under action a, `weights[s, a, b]` leads to `successors[s, a, b]`.

    Both are [S, A, B]. In a dense kernel `successors` is None and b is the next state itself.
    """

    weights: Array
    successors: Array | None = None

    def expect(self, values: Array) -> Array:
        """Σ_s' P(s' | s, a) v(s'): values [S] to [S, A]."""
        return row_sums(self.weights * self.at_arrivals(values))

    def push(self, mass: Array) -> Array:
        """Σ_{s, a} m(s, a) P(s' | s, a): mass [S, A] or [S, 1] to [S]."""
        return self.arrivals(self.weights * mass[:, :, None])

    def at_arrivals(self, table: Array) -> Array:
        """A table [S, ...] read at each move's next state, in a shape that broadcasts to [S, A, B, ...]."""
        return table[None, None] if self.successors is None else table[self.successors]

    def arrivals(self, flows: Array) -> Array:
        """Numbers on the moves [S, A, B] or [S, A, B, N], summed by next state: [S] or [S, N]."""
        if self.successors is None:
            return flows.sum((0, 1))
        summed = functools.partial(added_by_group, jnp.zeros(len(flows), flows.dtype), self.successors)
        return summed(flows) if flows.ndim == 3 else jax.vmap(summed, -1, -1)(flows)

    def leaving(self) -> Array:
        """Whether each move leads to another state, in a shape that broadcasts to [S, A, B]."""
        states = jnp.arange(len(self.weights), dtype=jnp.int32)
        return (states[None, None, :] if self.successors is None else self.successors) != states[:, None, None]

    def chain(self, policy: Array) -> Array:
        """Σ_a π(a | s) P(s' | s, a) as a dense matrix: policy [S, A] or [S, 1] to [S, S']."""
        flow = self.weights * policy[:, :, None]
        if self.successors is None:
            return flow.sum(1)
        return jax.vmap(added_by_group, (None, 0, 0))(jnp.zeros(len(flow), flow.dtype), self.successors, flow)

    def moves(self, policy: Array) -> list[Array]:
        """The same chain as a list with repeats: the origin, the arrival and the weight of each move, [M] each."""
        states = jnp.arange(len(policy), dtype=jnp.int32)
        if self.successors is None:
            weights, arrivals = self.chain(policy), jnp.broadcast_to(states, (len(states), len(states)))
        else:
            weights, arrivals = self.weights * policy[:, :, None], jnp.asarray(self.successors, jnp.int32)
        return [states.repeat(weights.size // len(states)), arrivals.ravel(), weights.ravel()]


@dataclass(frozen=True)
class PowerLaw:
    """The optax schedule n ↦ min(1, scale · (n + 1)^−decay), which optax lacks and the kernel knows."""

    scale: Any
    decay: Any

    def __call__(self, steps: Any) -> Array:
        return jnp.clip(self.scale * inverse_power(as_float(steps + 1), self.decay), 0, 1)


def inverse_power(base: Array, exponent: ArrayLike) -> Array:
    # XLA:CPU has vector code for exp and log, but calls the C library for each power.
    return jnp.exp(-jnp.log(base) * exponent)


def _along_rows(table: Any, combine: Callable[[Any, Any], Any], reduction: str, axis: int = -1) -> Any:
    """XLA:CPU hands a reduction to a library, which is slow on very short rows."""
    if table.ndim < 2 or table.shape[axis] > _SHORT_ROW or isinstance(table, np.ndarray):
        return getattr(table, reduction)(axis)
    return functools.reduce(combine, jnp.unstack(table, axis=axis))


def row_sums(table: Any, axis: int = -1) -> Array:
    return _along_rows(table, lax.add, "sum", axis)


def row_maxima(table: Any) -> Array:
    return _along_rows(table, lax.max, "max")


def centred(table: Array, weights: Array, axis: int) -> Array:
    """A table less its weighted mean along an axis. XLA never repeats a division, so this mean is worked out once."""
    return table - jnp.expand_dims(row_sums(weights * table, axis) / row_sums(weights, axis), axis)


def normalised(weights: Any) -> Array:
    return weights / row_sums(weights)[..., None]


@jax.jit
def boltzmann_policy(q_values: Array, inverse_temperature: ArrayLike) -> Array:
    """π(a | s) ∝ exp(λ Q(s, a)) over the allowed actions: [S, A] to [S, A]."""
    chex.assert_rank(inverse_temperature, 0)
    allowed = ~jnp.isneginf(q_values)
    # Subtracting first keeps λQ from losing the differences between large values.
    advantage = jnp.where(allowed, q_values - row_maxima(lax.stop_gradient(q_values))[..., None], 0)
    return normalised(jnp.where(allowed, jnp.exp(inverse_temperature * advantage), 0))


def policy_mean(policy: Array, table: Array) -> Array:
    """Σ_a π(a | s) x(s, a), where x may be −∞ if π is 0: [S, A] to [S]."""
    return (policy * jnp.where(policy == 0, 0, table)).sum(-1)


def regret_share(policy: Any, q_values: Any, weights: Any, xp: Any = jnp) -> Any:
    """What π gives up against the best actions, as a share of what random play would: 0 at a best response.

    That is Σ_s w(s) (max_a Q − Σ_a π Q), over the same for the uniform policy. Tables are [S, A], and w is [S].
    """
    counted = q_values > -xp.inf
    regrets = xp.where(counted, q_values.max(-1, keepdims=True) - q_values, 0)
    own, at_random = ((weights[:, None] * each * regrets).sum() for each in (policy, normalised(1.0 * counted)))
    return own / xp.where(at_random > 0, at_random, 1)


def project_on_lattice(mean_field: Array, resolution: ArrayLike) -> Array:
    """The nearest distribution in L1 whose entries are multiples of 1/n, n the resolution: [S] to [S].

    Round every entry down, then give the units left over to the largest remainders.
    """
    scaled = mean_field * resolution
    floor = jnp.floor(scaled)
    rank = jnp.argsort(jnp.argsort(floor - scaled)).astype(scaled.dtype)
    return normalised(jnp.where(rank < resolution - floor.sum(), floor + 1, floor))


def as_float(value: Any) -> Array:
    """An array in JAX's current precision: float32, or float64 where it is enabled."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    # Outside `jit`, JAX would compile a program to convert each shape. And a copy is `unshared`.
    return jnp.asarray(np.array(value, dtype) if isinstance(value, np.ndarray | float | int) else value, dtype)


def in_working_precision[Tree](tree: Tree) -> Tree:
    """A pytree with every leaf a JAX array, and every real one in the current precision."""
    return jax.tree.map(
        lambda leaf: as_float(leaf) if jnp.issubdtype(jnp.result_type(leaf), jnp.floating) else jnp.asarray(leaf),
        tree,
    )


def select[Tree](condition: Any, chosen: Tree, other: Tree) -> Tree:
    """One of two pytrees of the same structure."""
    if not isinstance(condition, Array):
        return chosen if condition else other
    return jax.tree.map(lambda x, y: x if x is y else jnp.where(condition, x, y), chosen, other)


def only_if[Tree](condition: Array, change: Callable[[Tree], Tree], state: Tree) -> Tree:
    """change(state) if a condition holds, and otherwise the state, as a loop of at most one trip.

    XLA copies what passes through a `cond`, and under `vmap` a `cond` always takes both branches. XLA may still move
    work that does not read the state out of this loop. The trips are counted, as a GPU cannot test a bare flag.
    """
    start = (jnp.asarray(condition).astype(jnp.int32), state)
    return lax.while_loop(lambda loop: loop[0] > 0, lambda loop: (jnp.int32(0), change(loop[1])), start)[1]
