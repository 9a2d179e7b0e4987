"""How much a best response rests on actions that were hardly tried."""

import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.core.operators import Kernel, boltzmann_policy, normalised

# Both were set with the verdict's other limits, on random games with known equilibria.
MOST_DOUBT, MOST_FRONTIER = 0.03, 1e-3
# From about this many tries on, one lucky sample no longer decides an action's value.
_FEW_TRIES = 30
# These bound the work at a discount near 1.
_MOST_SWEEPS = 1000
# One visit to a state leaves 2% of its agents unaccounted for, and a few leave none that matter.
_TRUST_PER_VISIT = 4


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


def frontier_of(kernel: Kernel, discount: Array, tries: Array, allowed: Array, unexplored: Array) -> Array:
    """The discounted chance that an agent who sets out to can reach a hardly tried action; 0 unless `unexplored`.

    What has never been tried may pay more than all that has, so it matters however seldom the path goes near it.
    The agent starts where the path spends its time, and moves by the counted kernel. `tries` is [S, A].
    """

    def sweep(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        chance, _, sweeps = loop
        ahead = jnp.where(tries < _FEW_TRIES, 1, discount * kernel.expect(chance))
        better = jnp.where(allowed, ahead, 0).max(-1)
        return better, (better - chance).max() > (1 - discount) * MOST_FRONTIER / 10, sweeps + 1

    visits = normalised(tries.sum(-1))
    start = (jnp.zeros_like(visits), unexplored, jnp.int32(0))
    return (visits * lax.while_loop(lambda loop: loop[1] & (loop[2] < _MOST_SWEEPS), sweep, start)[0]).sum()


def lost_share(visits: Array) -> Array:
    """The share [S] of each state's agents that is put back, since the counts [S] hardly show where they go."""
    return jnp.exp(-_TRUST_PER_VISIT * visits)
