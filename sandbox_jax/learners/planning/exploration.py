"""The policy that the agent acts on: toward the pairs whose counts fall shortest of their need."""

import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.core.operators import Kernel, normalised

# A pair's need is mostly its share of the population. The rest is even, since any action might be the best.
_EVEN_OVER_STATES = 0.15
_EVEN_OVER_ACTIONS = 0.2
# The search looks about 20 steps ahead. It starts from the last round's, so a few sweeps do.
_HORIZON_DISCOUNT = 0.95
_SWEEPS = 4
# This share of the steps follows the needs alone, so a wrong estimate of the kernel cannot trap the path.
_UNSTEERED = 0.2


def behaviour(
    kernel: Kernel, visits: Array, allowed: Array, mean_field: Array, policy: Array, values: Array
) -> tuple[Array, Array]:
    """The policy [S, A] to act on, and the values [S] behind it, from the last round's.

    With n the counts [S, A] and d the needs scaled to the same total, a pair pays log((d + 1) / (n + 1)). Soft
    value iteration on that, relative to the needs, leads the path to shortfalls that lie many steps away.
    """
    even = normalised(allowed.astype(policy.dtype))
    need = (1 - _EVEN_OVER_STATES) * mean_field[:, None] * (policy + _EVEN_OVER_ACTIONS * (even - policy))
    need += _EVEN_OVER_STATES * even / len(even)
    prior = normalised(need)
    worth = prior * (need * visits.sum() + 1) / (visits + 1)

    def sweep(_: Array, loop: tuple[Array, Array]) -> tuple[Array, Array]:
        ahead = jnp.where(allowed, _HORIZON_DISCOUNT * kernel.expect(loop[1]), -jnp.inf)
        best = ahead.max(-1)
        weights = worth * jnp.exp(ahead - best[:, None])
        return weights, best + jnp.log(weights.sum(-1))

    weights, values = lax.fori_loop(0, _SWEEPS, sweep, (worth, values))
    return (1 - _UNSTEERED) * normalised(weights) + _UNSTEERED * prior, values - values.mean()
