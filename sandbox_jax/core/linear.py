"""Dense products and solves that can be part of a loop that stays on a GPU, which its own libraries' cannot."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap


def product(left: Array, right: Array) -> Array:
    """[..., J] times [J, K], at full precision."""
    return lax.platform_dependent(left, right, cpu=jnp.dot, default=_by_reduction)


def solution(matrix: Array, right: Array) -> Array:
    """x with matrix · x = right, for a vector [N] or columns [N, K]."""
    # On the CPU, JAX spreads a batch of factorisations over the pool that it runs on, and waits for them there.
    # Once a sweep has every thread of the pool waiting so, it hangs.
    return lax.platform_dependent(matrix, right, cpu=sequential_vmap(jnp.linalg.solve), default=_by_elimination)


def _by_reduction(left: Array, right: Array) -> Array:
    return (left[..., None] * jnp.expand_dims(right, range(left.ndim - 1))).sum(-2)


def _by_elimination(matrix: Array, right: Array) -> Array:
    """Gauss-Jordan with partial pivoting."""
    size = len(right)
    places = jnp.arange(size, dtype=jnp.int32)

    def eliminate(column: Array, loop: tuple[Array, Array]) -> tuple[Array, Array]:
        """`solved` [N] is the unknown that each row gives, or N while it has been no pivot."""
        rows, solved = loop
        pivot = lax.argmax(jnp.where(solved < size, -1, jnp.abs(rows[:, column])), 0, jnp.int32)
        row, is_pivot = (rows[pivot] / rows[pivot, column])[None, :], places == pivot
        rows = jnp.where(is_pivot[:, None], row, rows - rows[:, column, None] * row)
        return rows, jnp.where(is_pivot, column, solved)

    start = (jnp.column_stack([matrix, right]), jnp.full_like(places, size))
    rows, solved = lax.fori_loop(np.int32(0), np.int32(size), eliminate, start)
    is_given = solved[None, :, None] == places[:, None, None]
    return jnp.where(is_given, rows[None, :, size:], 0).sum(1).reshape(right.shape)
