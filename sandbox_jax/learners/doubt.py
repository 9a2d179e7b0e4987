"""How much a best response rests on actions that were hardly tried."""

import jax.numpy as jnp
from jax import Array

from sandbox_jax.operators import boltzmann_policy, normalised

MOST_DOUBT = 0.03
_FEW_TRIES = 30


def doubt_in(q_values: Array, inverse_temperature: Array, tries: Array, allowed: Array) -> Array:
    """How far softmax(λQ) moves if each rarely tried action had one more sample, better by the whole range of Q.

    All three tables are [S, A]. The distance is in L1, weighted by the visits to each state.
    """
    tried, best = tries > 0, q_values.max(-1, keepdims=True)
    spread = jnp.where(tried, q_values, -jnp.inf).max() - jnp.where(tried, q_values, jnp.inf).min()
    doubtful = allowed & (q_values < best) & (tries < _FEW_TRIES)
    hopeful = jnp.where(doubtful, jnp.where(tried, q_values, best) + spread / (tries + 1), q_values)
    change = boltzmann_policy(hopeful, inverse_temperature) - boltzmann_policy(q_values, inverse_temperature)
    return (normalised(tries.sum(-1)) * jnp.abs(change).sum(-1)).sum()
