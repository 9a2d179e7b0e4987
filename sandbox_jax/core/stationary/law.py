"""The limit of a population under a chain, by the elimination of Grassmann, Taksar and Heyman (1985).

States are taken out one by one, and the moves through each are added to the others'. The chance of leaving a state
is summed from its moves, never found as 1 less the chance of staying. Nothing is subtracted, so every entry of the
law keeps its relative accuracy however rare the moves are, and so do its derivatives.

A state that cannot be left when its turn comes is the last of a closed class: its root. The agents who reach a root
are spread over its class, so classes, transient states and periods need no other treatment.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.core import opaque
from sandbox_jax.core.operators import MOST_MATRIX_STATES, Kernel, normalised


class Limit(NamedTuple):
    """The law [S]; and `roots` [S], which marks one state of each class that agents do not leave."""

    law: Array
    roots: Array


def stationary_law(kernel: Kernel, policy: Array, start: Array, lost: Array | None = None) -> Limit:
    """lim (1/n) Σ_{t<n} start · Pᵗ, for P(s, s') = Σ_a π(a | s) P(s' | s, a).

    Agents who would stay among some states for over 10¹⁵³ steps (10¹⁸ in float32) count as staying for good.

    Args:
        policy: π [S, A].
        start: [S], where the agents begin. Each closed class keeps those who reach it.
        lost: [S], the share of each state's agents who begin again from `start` at each step.
    """
    chex.assert_rank([kernel.weights, policy, start], [3, 2, 1])
    chex.assert_equal_shape_prefix([kernel.weights, policy, start], 1)
    size = len(start)
    policy = policy if lost is None else policy * (1 - lost[:, None])
    if size <= MOST_MATRIX_STATES:
        chain = kernel.chain(policy)
        return _by_matrix(chain if lost is None else chain + lost[:, None] * start[None, :], start)
    moves, states = kernel.moves(policy), jnp.arange(size, dtype=jnp.int32)
    if lost is not None:
        # Restarts pass through one more state, which keeps the chain sparse.
        hub = jnp.full_like(states, size)
        moves = [jnp.concatenate(parts) for parts in zip(moves, (states, hub, lost), (hub, states, start), strict=True)]
        start = jnp.append(start, 0)
    law, roots = _by_moves(moves[0], moves[1], moves[2], start)
    return Limit(normalised(law[:size]), roots[:size] > 0)


def sparse_call(name: str, like: Sequence[Array], *arrays: Any) -> list[Array]:
    """`opaque.on_host` with a function of `sparse`, which is imported only here, since small games need no SciPy."""
    from sandbox_jax.core.stationary import sparse

    return opaque.on_host(getattr(sparse, name), like, *arrays)


def longest_stay(dtype: Any) -> float:
    """The steps in a state past which agents count as staying. Its square, which derivatives hold, is finite."""
    return float(jnp.finfo(dtype).max) ** 0.5 / 8


@jax.jit
def _by_matrix(chain: Array, start: Array) -> Limit:
    size, longest = len(start), longest_stay(chain.dtype)
    places = jnp.arange(size + 1, dtype=jnp.int32)
    # The last row follows the agents from their start. The last column is the time that each move stands for.
    moves = jnp.block([[chain, jnp.ones_like(start)[:, None]], [start[None, :], jnp.zeros((1, 1), start.dtype)]])

    def eliminate(loop: Any, state: Array) -> tuple[Any, Any]:
        # Each update waits for the next turn. Otherwise XLA works both its factors out again for every entry.
        moves, gone, visits, onward = loop
        moves += visits[:, None] * onward[None, :]
        onward = jnp.where(gone | (places == state), 0, moves[state])
        leaving, time = onward[:size].sum(), onward[size]
        is_root = leaving * longest <= time
        visits = jnp.where(is_root | (places <= state), 0, moves[:, state] / jnp.where(is_root, 1, leaving))
        return (moves, gone | ((places == state) & ~is_root), visits, onward), (visits[:size], time, is_root)

    none = jnp.zeros_like(moves[0])
    last, (visits, return_times, roots) = lax.scan(eliminate, (moves, places < 0, none, none), places[:size])
    arrived = last[0][size] + last[2][size] * last[3]

    def restore(law: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        return law.at[step[0]].add((law * step[1]).sum()), None

    at_roots = jnp.where(roots, arrived[:size] / return_times, 0)
    return Limit(normalised(lax.scan(restore, at_roots, (places[:size], visits), reverse=True)[0]), roots)


@jax.custom_jvp
def _by_moves(origins: Array, arrivals: Array, weights: Array, start: Array) -> list[Array]:
    """The law and the roots [S] of a chain given as a list of moves. Its sparsity is known only when it runs."""
    return sparse_call("law", [start, start], origins, arrivals, weights, start)


@_by_moves.defjvp
def _by_moves_jvp(chain: tuple[Array, ...], changes: tuple[Any, ...]) -> tuple[list[Array], list[Array]]:
    def forward(*arrays: Array) -> list[Array]:
        return sparse_call("tangent", arrays[3:4], *arrays)

    def backward(*arrays: Array) -> list[Array]:
        return sparse_call("cotangents", arrays[2:4], *arrays)

    (change,) = opaque.linear_call(forward, backward, chain, changes[2:])
    return _by_moves(*chain), [change, jnp.zeros_like(change)]
