"""Counter-based noise.

Step t of episode k (both from 1) takes the two words of Threefry-2x32-20 at the counter (k, t), under the
run's key. The top 24 bits of the first pick the action, those of the second the next state. Counter (0, 0)
picks the first state. No draw depends on another, so blocks, batches and pauses cannot shift the stream.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sandbox_jax.core import validation

DRAW_BITS = 24
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = np.uint32(0x1BD11BDA)


def key_words(key: Any) -> Array:
    """The two uint32 words [2] that key a run's noise."""
    is_key = isinstance(key, jax.Array | np.ndarray) and (
        (validation.is_key(key) and key.shape == ()) or (key.dtype == np.uint32 and key.shape == (2,))
    )
    if not is_key:
        raise ValueError(
            f"key = {validation.shown(key)} is not allowed: it must be one key, such as jax.random.key(0). "
            "For many seeds use sweep, or jax.vmap."
        )
    words = jax.random.key_data(key)
    return words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)


@jax.jit
def threefry(key: Array, first: ArrayLike, second: ArrayLike) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al., SC 2011) of the counters (first, second), elementwise.

    JAX's own is a loop over rounds on the CPU. Written out, it fuses into one pass of vector instructions.
    """
    schedule = (key[0], key[1], key[0] ^ key[1] ^ _KEY_PARITY)
    x = jnp.asarray(first).astype(jnp.uint32) + schedule[0]
    y = jnp.asarray(second).astype(jnp.uint32) + schedule[1]
    for injection in range(1, 6):
        for bits in _ROTATIONS[(injection - 1) % 2]:
            x = x + y
            y = ((y << bits) | (y >> (32 - bits))) ^ x
        x = x + schedule[injection % 3]
        y = y + (schedule[(injection + 1) % 3] + injection)
    return x, y


def draws(key: Array, episode: ArrayLike, steps: ArrayLike) -> tuple[Array, Array]:
    """The draws for the action and for the next state at each step: int32, uniform on [0, 2²⁴)."""
    action, move = (word >> (32 - DRAW_BITS) for word in threefry(key, episode, steps))
    return action.astype(jnp.int32), move.astype(jnp.int32)


def population_keys(key: Array, count: int) -> Array:
    """[P, 2], the keys of the populations' paths: the two words at the counter (2³¹, p), which no step has."""
    return jnp.stack(threefry(key, np.uint32(2**31), jnp.arange(count)), axis=-1)


def simulator_keys(key: Array, episode: Array, steps: Array) -> Array:
    """A JAX key for each step of a simulator: the two words at the counter (k + 2³¹, t)."""
    words = threefry(key, episode.astype(jnp.uint32) + np.uint32(2**31), steps)
    return jax.random.wrap_key_data(jnp.stack(words, axis=-1), impl="threefry2x32")
