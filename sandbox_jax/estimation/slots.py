"""The moves that a path has met, for a simulator with too many states to count all S · A · S.

Each pair has a row of B next states, and every tally of the run counts by its slots. At first the whole row is the
pair's own state. Slot 0 stays so. A next state that is not in the row takes the first slot after that which is still
unused, for good.

The last quarter of the slots is spare. Once the others are full, an arrival that is in none of them goes to the spare
slot that its step's number picks, and that slot then stands for it. So each spare slot's count is put on the latest of
the arrivals that it holds, a fair draw from them. No count is lost and no estimate of a move is biased, but those of
the rare moves are noisier.
"""

import jax.numpy as jnp
from jax import Array


def spare_slots(slots: int) -> int:
    return slots // 4


def none_met(num_states: int, num_actions: int, slots: int) -> Array:
    """The rows [S, A, B] before any step."""
    return jnp.broadcast_to(jnp.arange(num_states, dtype=jnp.int32)[:, None, None], (num_states, num_actions, slots))


def slot_in(row: Array, next_state: Array, step: Array) -> Array:
    """The slot of a row [B] that the next state of a step is to be written to."""
    spare = spare_slots(len(row))
    kept = row[:-spare]
    is_free = (kept == next_state) | ((kept == row[0]) & (jnp.arange(len(kept)) > 0))
    return jnp.where(is_free.any(), is_free.argmax(), len(kept) + step % spare).astype(jnp.int32)
