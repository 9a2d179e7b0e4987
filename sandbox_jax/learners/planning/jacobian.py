"""The slopes of the fitted game's equations: a sparse core, and a few rows and columns that tie all states together."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sandbox_jax.core import opaque
from sandbox_jax.core.linear import product, solution
from sandbox_jax.core.operators import MOST_MATRIX_STATES, Kernel


class Algebra(NamedTuple):
    """Dense or sparse matrices: of weights on moves [S, A, B], by pair [S·A, S] and by state [S, S]; and diagonal."""

    by_pair: Callable[[Any], Any]
    by_state: Callable[[Any], Any]
    diagonal: Callable[[Any], Any]


class Products(NamedTuple):
    """A matrix [S, S] as `direct` plus products of pairs of `factors`. Those span two moves, and so hold far more."""

    direct: Any
    factors: list[tuple[Any, Any]]

    def whole(self, times: Callable[[Any, Any], Any]) -> Any:
        return sum((times(*pair) for pair in self.factors), self.direct)


class Blocks(NamedTuple):
    """[S, S] each: the slopes of the balance, and of the values, by u and by h."""

    by_mass: Products
    by_values: Products
    values_by_mass: Any
    values: Any

    def nested(self, times: Callable[[Any, Any], Any]) -> list[list[Any]]:
        return [[self.by_mass.whole(times), self.by_values.whole(times)], [self.values_by_mass, self.values]]


class Core(NamedTuple):
    """As in `Balance`, and:

    Attributes:
        by_mass: [S, A, B], the flows' slopes by their origin's u.
        ahead: [S, A, B], ρ times the prospects.
        own_values: [S], the slope of the best Q by the own state's u.
        by_arrivals: [S, A, B], the slopes of Q by the u at the end of each move; None without patterns.
    """

    successors: Any
    flows: Any
    by_mass: Any
    ahead: Any
    policy: Any
    greedy: Any
    traffic: Any
    restarts: Any
    own_values: Any
    sharpness: Any
    by_arrivals: Any

    def blocks(self, algebra: Algebra) -> Blocks:
        """Each flow changes by λ times its action's change of Q, less the policy's mean of that."""
        by_pair, by_state, diagonal = algebra
        arriving = -1 / (self.traffic[None, None, :] if self.successors is None else self.traffic[self.successors])
        flows = self.sharpness * self.flows
        inward, leaving = flows * arriving, flows.sum(-1) / self.traffic[:, None]
        outward = diagonal((self.by_mass.sum((1, 2)) + self.restarts) / self.traffic)
        by_pairs, by_states = by_pair(inward).T, by_state(-inward).T
        staying = (leaving - leaving.sum(-1)[:, None] * self.policy)[:, :, None]

        def through_q(slopes: Any) -> tuple[Products, Any]:
            """The slopes of the balance and of the best Q, from those of Q on the moves [S, A, B]."""
            factors = [(by_pairs, by_pair(slopes)), (by_states, by_state(self.policy[:, :, None] * slopes))]
            return Products(by_state(staying * slopes), factors), by_state(self.greedy[:, :, None] * slopes)

        by_mass, own = Products(by_state(self.by_mass * arriving).T + outward, []), diagonal(-self.own_values)
        if self.by_arrivals is not None:
            (direct, factors), best = through_q(self.by_arrivals)
            by_mass, own = Products(by_mass.direct + direct, factors), own - best
        by_values, best = through_q(self.ahead)
        return Blocks(by_mass, by_values, own, diagonal(1 + 0 * self.traffic) - best)


class Jacobian(NamedTuple):
    """core + columns [2S, N] · rows [N, 2S], for so many populations. The directions come first among the N."""

    core: Core
    columns: Array
    rows: Array
    populations: int

    def solver(self, is_wanted: Any = True) -> Callable[..., Array]:
        """J⁻¹ of columns [2S, N], or J⁻ᵀ if `transposed`. Large lists are solved on the host, and only if wanted."""
        if is_on_host(self.core.successors):
            from sandbox_jax.learners.planning.sparse_jacobian import solved

            core = self.core._replace(by_arrivals=0 * self.core.ahead) if self.core.by_arrivals is None else self.core

            def on_host(right: Array, *, transposed: bool = False) -> Array:
                return opaque.on_host(solved, [right], right, is_wanted, transposed, *self[1:], *core)[0]

            return on_host

        blocks = self.core.blocks(_dense(self.core.successors))
        matrix = jnp.block(blocks.nested(product)) + product(self.columns, self.rows)
        return lambda right, *, transposed=False: solution(matrix.T if transposed else matrix, right)


class Bordered(NamedTuple):
    """The slopes with K unknowns y more. `inverse` [K, K] is that of their own block, and `inner` is without them."""

    inner: Jacobian
    inverse: Array

    @property
    def columns(self) -> Array:
        return jnp.pad(self.inner.columns, ((0, len(self.inverse)), (0, 0)))

    def solver(self, is_wanted: Any = True) -> Callable[..., Array]:
        """As for a `Jacobian`, by Schur's complement."""
        count, solve = len(self.inverse), self.inner.solver(is_wanted)
        columns, rows = self.inner.columns[:, :count], self.inner.rows[:count]

        def bordered(right: Array, *, transposed: bool = False) -> Array:
            upper, lower = right[:-count], right[-count:]
            if transposed:
                x = solve(upper + product(rows.T, lower), transposed=True)
                return jnp.concatenate([x, product(self.inverse.T, lower - product(columns.T, x))])
            own = product(self.inverse, lower)
            x = solve(upper - product(columns, own))
            return jnp.concatenate([x, own + product(rows, x)])

        return bordered


def is_on_host(successors: Array | None) -> bool:
    return successors is not None and len(successors) > MOST_MATRIX_STATES


def _dense(successors: Array | None) -> Algebra:
    def by_state(weights: Array) -> Array:
        return Kernel(weights, successors).chain(jnp.ones((len(weights), 1)))

    def by_pair(weights: Array) -> Array:
        if successors is not None:
            ones = jnp.ones((len(weights), 1))
            one_action = jax.vmap(lambda each, listed: Kernel(each[:, None], listed[:, None]).chain(ones), 1, 1)
            weights = one_action(weights, successors)
        return weights.reshape(-1, len(weights))

    return Algebra(by_pair, by_state, jnp.diag)
