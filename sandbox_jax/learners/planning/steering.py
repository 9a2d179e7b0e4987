"""Which mean field to show the game.

Counts made at several mean fields describe, to first order, the game at their weighted mean: the anchor. If the
best response to the counts keeps the population at the anchor, that is the equilibrium, and no sample was wasted
in getting there. So each round shows a mean field beyond the anchor, to pull it toward where the response leads.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sandbox_jax.core.operators import as_float, normalised
from sandbox_jax.learners.planning import rounds

# The least gain can still grow back within a run. Past the most, the first-order picture above fails.
_LEAST_GAIN, _MOST_GAIN = 1e-3, 8
# The gain grows while the cosine between one round's residual and the next is over this, and shrinks otherwise.
_STEADY_COSINE, _GAIN_RATE = 0.6, 0.2
# Looking ahead along the residual's last change damps the circles of games like rock, paper, scissors.
_LOOK_AHEAD = 0.7
# A state shown empty can change the game in kind, as when an epidemic dies out.
_LEAST_SHOWN = 1 / 4


class Steering(NamedTuple):
    """Mean fields [S], and what moves them.

    Attributes:
        anchor: The mean of those shown so far, weighted like the counts.
        shown: The one that the game sees in this round.
        share: This round's share of the weight, once it is counted.
        weight: The total weight, with this round's.
        residual: [S], from the anchor to where the best response takes the population.
        gain: How many such residuals beyond the anchor to show.
    """

    anchor: Array
    shown: Array
    share: Array
    weight: Array
    residual: Array
    gain: Array

    def next_anchor(self) -> Array:
        """The anchor once this round is counted: the best guess at the equilibrium."""
        return self.anchor + self.share * (self.shown - self.anchor)

    def steered(self, residual: Array, samples: Array) -> "Steering":
        """The steering for the round that follows `samples`, given the residual from `next_anchor`."""
        anchor, length = self.next_anchor(), rounds.length_after(samples)
        weight = rounds.kept_share(samples) * self.weight + length
        share = length / weight
        cosine = (residual * self.residual).sum() / jnp.sqrt((residual**2).sum() * (self.residual**2).sum() + 1e-30)
        gain = self.gain * jnp.exp(_GAIN_RATE * (cosine - _STEADY_COSINE))
        gain = jnp.clip(gain, _LEAST_GAIN, jnp.minimum(_MOST_GAIN, 1 / share))
        aim = anchor + gain * (residual + _LOOK_AHEAD * (residual - self.residual))
        return Steering(anchor, normalised(jnp.maximum(aim, _LEAST_SHOWN * anchor)), share, weight, residual, gain)


def first_steering(mean_field: Array) -> Steering:
    one = as_float(1)
    return Steering(mean_field, mean_field, one, as_float(rounds.length_after(0 * one)), 0 * mean_field, one)
