"""A 95% bound on the L1 error of μ, from how far its estimate wanders as the counts grow.

A mean of the recent mean fields is a second estimate of the equilibrium, from the last fifth or so of the samples.
Its distance from the anchor shrinks like the error, as n^−½, and passes through the same feedback of the game,
which counts at one mean field could not tell.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sandbox_jax.learners.planning import rounds
from sandbox_jax.learners.planning.steering import Steering
from sandbox_jax.operators import as_float

_RECENT_POWER, _MOMENT_POWER = 9, 1.5
# These were set on games with known equilibria; docs/planning.md gives the coverage on others.
_DEVIATIONS, _WAYS = 3, 2
_FEWEST_SAMPLES = 1024
_ROUNDING, _WHOLE_SIMPLEX = 2e-5, 2


class Wander(NamedTuple):
    """The recent mean [S], and running means [3] of d, d² and the way's length; d is its distance from the anchor.

    Lengths are multiplied by √n.
    """

    recent: Array
    moments: Array

    def after_round(self, before: Steering, after: Steering, samples: Array) -> "Wander":
        """With the round that followed `samples`, and the steering before and after its plan."""
        recent = before.shown + rounds.kept_share(samples, _RECENT_POWER) * (self.recent - before.shown)
        scale = jnp.sqrt(samples + rounds.length_after(samples))
        distance = scale * jnp.abs(recent - after.anchor).sum()
        terms = jnp.stack([distance, distance**2, scale * jnp.abs(after.way).sum()])
        return Wander(recent, terms + rounds.kept_share(samples, _MOMENT_POWER) * (self.moments - terms))

    def error_bar(self, samples: Array) -> Array:
        mean, square, way = self.moments
        # An estimate that hardly moves, since its gain has collapsed, is still as far off as its way is long.
        bar = jnp.maximum(mean + _DEVIATIONS * jnp.sqrt(jnp.maximum(square - mean**2, 0)), _WAYS * way)
        bar = jnp.clip(bar / jnp.sqrt(samples), _ROUNDING, _WHOLE_SIMPLEX)
        return jnp.where(samples < _FEWEST_SAMPLES, _WHOLE_SIMPLEX, bar)


def no_wander(mean_field: Array) -> Wander:
    return Wander(mean_field, as_float(jnp.zeros(3)))
