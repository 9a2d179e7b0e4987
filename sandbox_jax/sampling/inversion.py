"""Turn a draw into an outcome, by inverting a cumulative distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from sandbox_jax.sampling.lanes import Flat, index, load
from sandbox_jax.sampling.noise import DRAW_BITS


@jax.jit
def thresholds(probabilities: Array) -> Array:
    """Cumulative probabilities times 2²⁴, rounded up: [..., N] to int32 [..., N].

    A draw picks the outcome whose index is the number of thresholds at or below it. The sums are taken in
    integers, so an outcome of probability 0 is never picked, in whatever order the device adds.
    """
    running = jnp.cumsum(jnp.round(probabilities * 2.0**30).astype(jnp.int32), axis=-1, dtype=jnp.int32)
    total = running[..., -1:]
    share = running.astype(probabilities.dtype) / total.astype(probabilities.dtype)
    return jnp.where(running == total, 2**DRAW_BITS, jnp.ceil(share * 2.0**DRAW_BITS).astype(jnp.int32))


def search(table: Flat, lane: Any, row: Array, draw: Array, at_once: int, *, as_vector: bool = False) -> Array:
    """row · N + the outcome that a draw picks from thresholds [L, rows, N]. Whatever they hold, it is in that row.

    The row is halved until `at_once` thresholds decide. Separate comparisons of those answer sooner; one comparison
    `as_vector` leaves more of the core to other lanes.
    """
    remaining = table.width
    at = table.origin(lane) + row * index(remaining)
    while remaining > at_once + 1:
        half = remaining // 2
        # All ones if the threshold is at or below the draw. LLVM would turn a comparison into a branch,
        # which random draws mispredict.
        passed = (load(table.entries, at + index(half - 1)) + ~draw) >> 31
        at += passed.astype(index) & index(half)
        remaining -= half
    if remaining > 1:
        piece = load(table.entries, at, remaining - 1)
        if as_vector:
            at += (piece <= draw[..., None]).sum(-1, dtype=index)
        else:
            at += sum((threshold <= draw).astype(index) for threshold in jnp.unstack(piece, axis=-1))
    return at - table.origin(lane)


def pick(table: Array, rows: Array, draws: Array) -> Array:
    """The outcomes that draws pick from flat rows of thresholds [..., N]: one of each, or vectors."""
    rows, width = rows.astype(index), table.shape[-1]
    # For many draws the rows are halved to the end, so that nothing is [draws, N].
    at = search(Flat(table[None]), index(0), rows, draws, width if draws.size == 1 else 0, as_vector=True)
    return (at - rows * index(width)).astype(jnp.int32)
