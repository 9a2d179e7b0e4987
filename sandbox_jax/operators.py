"""Mathematics on plain tables.

S is the number of states, A of actions and B of successors listed for each pair of them. An action that is
not allowed has the reward and the Q-value −∞. Sums are written as products and reductions, not as matrix
products, which GPUs round to ten bits by default.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

Tree = TypeVar("Tree")

# Up to this many states a chain is handled as a matrix, which takes as long however slowly it mixes.
MOST_MATRIX_STATES = 200
# Agents who move less often than this count as staying for good.
_RAREST_MOVE = 1e-12


class Kernel(NamedTuple):
    """Weights on moves: from state s under action a, `weights[s, a, b]` leads to `successors[s, a, b]`.

    Both are [S, A, B]. In a dense kernel `successors` is None and b is the next state itself.
    """

    weights: Array
    successors: Array | None = None

    def expect(self, values: Array) -> Array:
        """Σ_s' P(s' | s, a) v(s'): values [S] to [S, A]."""
        ahead = values[None, None, :] if self.successors is None else values[self.successors]
        return (self.weights * ahead).sum(-1)

    def push(self, mass: Array) -> Array:
        """Σ_{s, a} m(s, a) P(s' | s, a): mass [S, A] or [S, 1] to [S]."""
        flow = self.weights * mass[:, :, None]
        if self.successors is None:
            return flow.sum((0, 1))
        return jnp.zeros(len(flow), flow.dtype).at[self.successors].add(flow)

    def chain(self, policy: Array) -> Array:
        """Σ_a π(a | s) P(s' | s, a) as a dense matrix: policy [S, A] or [S, 1] to [S, S']."""
        flow = self.weights * policy[:, :, None]
        if self.successors is None:
            return flow.sum(1)
        origins = jnp.arange(len(flow))[:, None, None]
        return jnp.zeros((len(flow), len(flow)), flow.dtype).at[origins, self.successors].add(flow)


@dataclass(frozen=True)
class PowerLaw:
    """The step size min(1, scale · (t + 1)^−decay) at steps t."""

    scale: Any
    decay: Any

    def __call__(self, steps: Array) -> Array:
        return jnp.clip(self.scale * inverse_power(as_float(steps + 1), self.decay), 0, 1)


def inverse_power(base: Array, exponent: ArrayLike) -> Array:
    # XLA:CPU has vector code for exp and log, but calls the C library for each power.
    return jnp.exp(-jnp.log(base) * exponent)


def normalised(weights: Array) -> Array:
    return weights / weights.sum(-1, keepdims=True)


def boltzmann_policy(q_values: Array, inverse_temperature: ArrayLike) -> Array:
    """π(a | s) ∝ exp(λ Q(s, a)) over the allowed actions: [S, A] to [S, A]."""
    allowed = ~jnp.isneginf(q_values)
    # Subtracting first keeps λQ from losing the differences between large values.
    advantage = jnp.where(allowed, q_values - lax.stop_gradient(q_values.max(-1, keepdims=True)), 0)
    return normalised(jnp.where(allowed, jnp.exp(inverse_temperature * advantage), 0))


def policy_mean(policy: Array, table: Array) -> Array:
    """Σ_a π(a | s) x(s, a), where x may be −∞ if π is 0: [S, A] to [S]."""
    return (policy * jnp.where(policy == 0, 0, table)).sum(-1)


def optimal_q_values(kernel: Kernel, rewards: Array, discount: ArrayLike) -> Array:
    """The solution [S, A] of Q(s, a) = R(s, a) + ρ Σ_s' P(s' | s, a) max_b Q(s', b)."""

    def q_values(values: Array) -> Array:
        return rewards + discount * kernel.expect(values)

    return q_values(_discounted_limit(lambda values: q_values(values).max(-1), rewards.max(-1), discount))


def policy_values(kernel: Kernel, rewards: Array, discount: ArrayLike, policy: Array) -> Array:
    """The solution [S] of V(s) = Σ_a π(a | s) (R(s, a) + ρ Σ_s' P(s' | s, a) V(s'))."""
    mean_rewards = policy_mean(policy, rewards)

    def backup(values: Array) -> Array:
        return mean_rewards + discount * policy_mean(policy, kernel.expect(values))

    return _discounted_limit(backup, mean_rewards, discount)


def _discounted_limit(backup: Callable[[Array], Array], values: Array, discount: ArrayLike) -> Array:
    """The fixed point [S] of a Bellman operator, to rounding.

    The part of a change that all states share decays exactly like ρⁿ, so it is summed in closed form. The
    loop then runs only as long as the chain takes to mix, however close ρ is to 1.
    """
    eps = jnp.finfo(values.dtype).eps
    most_sweeps = jnp.log(eps) / jnp.log(jnp.maximum(discount, eps)) + 1
    # Values are kept relative to a middling state's, and a ruinous state sets no other's accuracy.
    middle = jnp.argsort(values)[len(values) // 2]

    def unsettled(carry: tuple[Array, Array, Array]) -> Array:
        values, change, sweeps = carry
        sizes = jnp.abs(values) + jnp.abs(change)
        typical = jnp.exp(jnp.log(sizes + eps**2 * sizes.max()).mean())
        rounding = 4 * eps * jnp.maximum(sizes, jnp.minimum(sizes.max(), 32 * typical))
        return (jnp.abs(change - change[middle]) > rounding).any() & (sweeps < most_sweeps)

    def sweep(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        values, change, sweeps = carry
        values = values + change - (values + change)[middle]
        return values, backup(values) - values, sweeps + 1

    first = sweep((values, jnp.zeros_like(values), jnp.zeros(())))
    values, change, _ = lax.while_loop(unsettled, sweep, first)
    return values + change[middle] / (1 - discount)


def stationary_law(chain: Array, restart: Array, lost: ArrayLike = 0.0) -> Array:
    """The stationary law [S] of a chain [S, S'] that sends a share `lost` [S] of its agents to `restart` [S].

    Where the chain has several, it is the one that `restart` leads to. This is the elimination of Grassmann, Taksar
    and Heyman, which never subtracts, so a move of chance 10⁻⁹ keeps its weight in float32.
    """
    places = jnp.arange(len(restart) + 1)
    lost = jnp.maximum(lost, jnp.full_like(restart, _RAREST_MOVE))[:, None]
    # Place 0 is where restarts pass. Once a place is eliminated, its column holds the visits to it on the way.
    moves = jnp.block([[jnp.zeros((1, 1), chain.dtype), restart[None, :]], [lost, (1 - lost) * chain]])

    def eliminate(moves: Array, place: Array) -> tuple[Array, None]:
        row, left = moves[place], places < place
        visits = jnp.where(left, moves[:, place], 0)[:, None] / jnp.where(left, row, 0).sum()
        return jnp.where(places[None, :] == place, visits, moves + visits * row[None, :]), None

    return normalised(lax.scan(eliminate, moves, places[:0:-1])[0][0, 1:])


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
    return jnp.asarray(value, dtype=jax.dtypes.canonicalize_dtype(float))


def in_working_precision(tree: Tree) -> Tree:
    """A pytree with every leaf a JAX array, and every real one in the current precision."""
    return jax.tree.map(
        lambda leaf: as_float(leaf) if jnp.issubdtype(jnp.result_type(leaf), jnp.floating) else jnp.asarray(leaf),
        tree,
    )


def select(condition: Array, chosen: Tree, other: Tree) -> Tree:
    """One of two pytrees of the same structure."""
    return jax.tree.map(lambda x, y: x if x is y else jnp.where(condition, x, y), chosen, other)
