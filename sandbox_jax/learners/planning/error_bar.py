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
# Noise turns the way, so its mean is shorter than this share of its mean length.
_STEADY = 0.98
_ROUNDING, _WHOLE_SIMPLEX = 2e-5, 2


class Wander(NamedTuple):
    """The recent mean [S], and running means [3] of d, d² and the way's length; d is its distance from the anchor.

    Lengths are multiplied by √n.

    Attributes:
        past: [3, S], running means of the anchor, the way and its absolute value.
        way_left: How far the anchor has yet to go, if the way has kept its direction; otherwise 0.
    """

    recent: Array
    moments: Array
    past: Array
    way_left: Array

    def after_round(self, before: Steering, after: Steering, samples: Array) -> "Wander":
        """With the round that followed `samples`, and the steering before and after its plan."""
        recent = before.shown + rounds.kept_share(samples, _RECENT_POWER) * (self.recent - before.shown)
        scale = jnp.sqrt(samples + rounds.length_after(samples))
        distance = scale * jnp.abs(recent - after.anchor).sum()
        terms = jnp.stack([distance, distance**2, scale * jnp.abs(after.way).sum()])
        kept, now = rounds.kept_share(samples, _MOMENT_POWER), jnp.stack([after.anchor, after.way, jnp.abs(after.way)])
        past = now + kept * (self.past - now)
        return Wander(recent, terms + kept * (self.moments - terms), past, _way_left(after, *past))

    def error_bar(self, samples: Array) -> Array:
        mean, square, way = self.moments
        # An estimate that hardly moves, since its gain has collapsed, is still as far off as its way is long.
        bar = jnp.maximum(mean + _DEVIATIONS * jnp.sqrt(jnp.maximum(square - mean**2, 0)), _WAYS * way)
        bar = jnp.clip(jnp.maximum(bar / jnp.sqrt(samples), _WAYS * self.way_left), _ROUNDING, _WHOLE_SIMPLEX)
        return jnp.where(samples < _FEWEST_SAMPLES, _WHOLE_SIMPLEX, bar)


def no_wander(mean_field: Array) -> Wander:
    return Wander(mean_field, as_float(jnp.zeros(3)), as_float(jnp.zeros((3, len(mean_field)))), as_float(0))


def _way_left(steering: Steering, past_anchor: Array, past_way: Array, past_length: Array) -> Array:
    """The secant method: where the way would vanish, at the rate that it has shrunk as the anchor moved.

    Where the game feeds back on itself almost one for one, that is many ways off.
    """
    ahead = (steering.way * past_way).sum()
    share = jnp.maximum(ahead, 0) / jnp.maximum((past_way**2).sum() - ahead, 1e-30)
    is_steady = (jnp.abs(past_way).sum() > _STEADY * past_length.sum()) & (past_length.sum() > _ROUNDING)
    return jnp.where(is_steady, share * jnp.abs(steering.anchor - past_anchor).sum(), 0)
