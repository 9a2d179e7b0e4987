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


class Blocks(NamedTuple):
    """[S, S] each: the balance's slopes by u and by h, and the values' by u and by h.

    The second is `direct` plus the products of the `factors`, which span two moves and so hold far more entries.
    """

    by_mass: Any
    direct: Any
    factors: list[tuple[Any, Any]]
    own_values: Any
    values: Any

    def nested(self, times: Callable[[Any, Any], Any]) -> list[list[Any]]:
        by_values = sum((times(*pair) for pair in self.factors), self.direct)
        return [[self.by_mass, by_values], [self.own_values, self.values]]


class Core(NamedTuple):
    """As in `Balance`, and:

    Attributes:
        by_mass: [S, A, B], the flows' slopes by their origin's u.
        ahead: [S, A, B], ρ times the prospects.
        own_values: [S], the slope of the best Q by the own state's u.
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

    def blocks(self, algebra: Algebra) -> Blocks:
        """With h, each flow changes by λ times its action's change of Q, less the policy's mean of that."""
        by_pair, by_state, diagonal = algebra
        arriving = -1 / (self.traffic[None, None, :] if self.successors is None else self.traffic[self.successors])
        flows = self.sharpness * self.flows
        inward, leaving = flows * arriving, flows.sum(-1) / self.traffic[:, None]
        outward = diagonal((self.by_mass.sum((1, 2)) + self.restarts) / self.traffic)
        return Blocks(
            by_state(self.by_mass * arriving).T + outward,
            by_state((leaving - leaving.sum(-1)[:, None] * self.policy)[:, :, None] * self.ahead),
            [
                (by_pair(inward).T, by_pair(self.ahead)),
                (by_state(-inward).T, by_state(self.policy[:, :, None] * self.ahead)),
            ],
            diagonal(-self.own_values),
            diagonal(1 + 0 * self.traffic) - by_state(self.greedy[:, :, None] * self.ahead),
        )


class Jacobian(NamedTuple):
    """core + columns [2S, N] · rows [N, 2S]."""

    core: Core
    columns: Array
    rows: Array

    def solver(self, is_wanted: Any = True) -> Callable[..., Array]:
        """J⁻¹ of columns [2S, N], or J⁻ᵀ if `transposed`. Large lists are solved on the host, and only if wanted."""
        if is_on_host(self.core.successors):
            from sandbox_jax.learners.planning.sparse_jacobian import solved

            def on_host(right: Array, *, transposed: bool = False) -> Array:
                return opaque.on_host(solved, [right], right, is_wanted, transposed, *self[1:], *self.core)[0]

            return on_host

        blocks = self.core.blocks(_dense(self.core.successors))
        matrix = jnp.block(blocks.nested(product)) + product(self.columns, self.rows)
        return lambda right, *, transposed=False: solution(matrix.T if transposed else matrix, right)


def is_on_host(successors: Array | None) -> bool:
    return successors is not None and len(successors) > MOST_MATRIX_STATES


def _dense(successors: Array | None) -> Algebra:
    def by_state(weights: Array) -> Array:
        return Kernel(weights, successors).chain(jnp.ones((len(weights), 1)))

    def by_pair(weights: Array) -> Array:
        if successors is not None:
            one_action = jax.vmap(lambda each, listed: Kernel(each[:, None], listed[:, None]).chain(ones), 1, 1)
            ones = jnp.ones((len(weights), 1))
            weights = one_action(weights, successors)
        return weights.reshape(-1, len(weights))

    return Algebra(by_pair, by_state, jnp.diag)
