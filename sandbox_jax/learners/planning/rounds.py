"""The rounds between plans, and how their samples fade. Both depend on the count n of samples alone."""

import jax.numpy as jnp
from jax import Array

# Each round adds 1/32 to the samples, so 15 million of them take about 300 plans.
_SHORTEST, _GROWTH = 128, 1 / 32
# Sample i of n weighs (i / n)^½. That costs 6% in accuracy, and forgets the first mean fields, which were far off.
_FADING_POWER = 0.5


def length_after(samples: Array) -> Array:
    """The steps in the round that follows `samples`."""
    return jnp.clip(samples * _GROWTH, _SHORTEST, 2**30).astype(jnp.int32)


def kept_share(samples: Array, power: float = _FADING_POWER) -> Array:
    """What the round that follows `samples` leaves of weights that grow like i^power."""
    return (samples / (samples + length_after(samples))) ** power
