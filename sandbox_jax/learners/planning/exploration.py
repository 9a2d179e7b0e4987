"""The policy that the agent acts on: toward the pairs whose counts fall shortest of their need."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.core.operators import Kernel, normalised, row_maxima, row_sums
from sandbox_jax.estimation.shrinkage import ratio
from sandbox_jax.learners.planning.probes import MOST_SPANNED_STATES

# Most of a pair's need is its worth to the error bar. That knows only of small errors in chances and rewards, so a
# share follows the population, for the slopes; and a share is even, since any action might be the best.
_POPULATION, _EVEN = 0.1, 0.15
# The search looks about 20 steps ahead. It starts from the last one's values, so a few sweeps do.
_HORIZON_DISCOUNT = 0.95
_SWEEPS = 6
# This share of the steps follows the needs alone, so a wrong estimate of the kernel cannot trap the path.
_UNSTEERED = 0.2
# Balancing needs no accuracy. A state that no move enters would be pulled at without end.
_BALANCING_SWEEPS, _MOST_PULL = 40, 15.0


class Exploration(NamedTuple):
    """The policy [S, A] to act on, the values [S] behind it, and each pair's due share [S, A] of the samples."""

    behaviour: Array
    values: Array
    needs: Array

    def with_needs(self, worths: Array, population: Array, ranks: Array, doubt: Array, kernel: Kernel) -> "Exploration":
        """From the squares of the best shares, up to a factor, and the population's: [S, A] each.

        An answer in `doubt` from 0 to 1 tells that much less of what matters.
        """
        # Shares of 1 / rank tell the best of many actions about as soon as any can.
        even = normalised(1 / ranks) / len(ranks)
        best = ratio(jnp.sqrt(worths), jnp.sqrt(worths).sum())
        needs = jnp.where(jnp.isfinite(best).all(), (1 - _POPULATION - _EVEN) * best + _POPULATION * population, 0)
        needs = jnp.where(jnp.isfinite(ranks), (1 - doubt) * needs, 0) + (_EVEN + doubt * (1 - _EVEN)) * even
        needs = (1 + doubt) / 2 * needs / needs.sum() + (1 - doubt) / 2 * self.needs
        return self._replace(needs=needs if len(needs) <= MOST_SPANNED_STATES else _balanced(needs, kernel))

    def turned(self, kernel: Kernel, visits: Array) -> "Exploration":
        """With n the counts [S, A] and d the needs scaled to the same total, a pair pays log((d + 1) / (n + 1)).

        Soft value iteration on that, relative to the needs, leads the path to shortfalls that lie many steps away.
        """
        prior = normalised(self.needs)
        worth = prior * (self.needs * visits.sum() + 1) / (visits + 1)

        def sweep(_: Array, loop: tuple[Array, Array]) -> tuple[Array, Array]:
            ahead = jnp.where(self.needs > 0, _HORIZON_DISCOUNT * kernel.expect(loop[1]), -jnp.inf)
            best = row_maxima(ahead)
            weights = worth * jnp.exp(ahead - best[:, None])
            return weights, best + jnp.log(row_sums(weights))

        weights, values = lax.fori_loop(0, _SWEEPS, sweep, (worth, self.values))
        behaviour = (1 - _UNSTEERED) * normalised(weights) + _UNSTEERED * prior
        return Exploration(behaviour, values - values.mean(), self.needs)


def _balanced(needs: Array, kernel: Kernel) -> Array:
    """The nearest shares [S, A] to the needs, in relative entropy, that a path can keep to: it leaves as it enters."""

    def tilted(pull: Array) -> Array:
        return needs * jnp.exp(kernel.expect(pull) - pull[:, None])

    def sweep(_: Array, pull: Array) -> Array:
        shares = tilted(pull)
        return jnp.clip(pull + jnp.log(row_sums(shares) / kernel.push(shares)) / 2, -_MOST_PULL, _MOST_PULL)

    shares = tilted(lax.fori_loop(0, _BALANCING_SWEEPS, sweep, jnp.zeros_like(needs[:, 0])))
    return shares / shares.sum()


def ranks_of(q_values: Array, allowed: Array) -> Array:
    """[S, A], how many of a state's actions are as good as each; ∞ if not allowed. Untried ones tie for best."""
    hopes = jnp.where(allowed, jnp.where(jnp.isneginf(q_values), q_values.max(-1, keepdims=True), q_values), -jnp.inf)
    ranks = (hopes[:, None, :] >= hopes[:, :, None]).sum(-1, dtype=jnp.int32)
    return jnp.where(allowed, ranks.astype(hopes.dtype), jnp.inf)
