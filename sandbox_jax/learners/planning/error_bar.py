"""A 95% bound on the L1 error of μ, from how far its estimate fluctuates as the counts grow.

A mean of the recent mean fields is a second estimate of the equilibrium, from the last fifth or so of the samples.
Its distance from the anchor shrinks like the error, as n^−½, and passes through the same feedback of the game,
which counts at one mean field could not tell.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sandbox_jax.core.operators import as_float
from sandbox_jax.learners.planning import rounds
from sandbox_jax.learners.planning.steering import Steering

# Weights like i^9 rest on the last fifth of the samples; the moments need a longer memory to be steady.
_RECENT_POWER, _MOMENT_POWER = 9, 1.5
# The bar's standard deviations and its multiple of the residual. Both were set for 95% on games with known equilibria.
_DEVIATIONS, _RESIDUALS = 3, 2
# Fewer than eight rounds show no spread.
_FEWEST_SAMPLES = 1024
# Noise turns the residual, so its mean is shorter than this share of its mean length.
_STEADY = 0.98
# No bar is under float32's error in a law, or over the L1 width of the simplex.
_ROUNDING, _WHOLE_SIMPLEX = 2e-5, 2


class Fluctuation(NamedTuple):
    """How the estimate of μ has moved.

    Attributes:
        recent: [S], the mean of the recent mean fields.
        moments: [3], running means of d, d² and the residual's length, where d is the distance from `recent` to the
            anchor. Lengths are multiplied by √n.
        past: [3, S], running means of the anchor, the residual and its absolute value.
        remaining: How far the anchor has yet to go, if the residual has kept its direction; otherwise 0.
    """

    recent: Array
    moments: Array
    past: Array
    remaining: Array

    def after_round(self, before: Steering, after: Steering, samples: Array) -> "Fluctuation":
        """With the round that followed `samples`, and the steering before and after its plan."""
        recent = before.shown + rounds.kept_share(samples, _RECENT_POWER) * (self.recent - before.shown)
        scale = jnp.sqrt(samples + rounds.length_after(samples))
        distance = scale * jnp.abs(recent - after.anchor).sum()
        terms = jnp.stack([distance, distance**2, scale * jnp.abs(after.residual).sum()])
        now = jnp.stack([after.anchor, after.residual, jnp.abs(after.residual)])
        kept = rounds.kept_share(samples, _MOMENT_POWER)
        past = now + kept * (self.past - now)
        return Fluctuation(recent, terms + kept * (self.moments - terms), past, _remaining(after, *past))

    def error_bar(self, samples: Array) -> Array:
        mean, square, residual = self.moments
        # An estimate that hardly moves, since its gain has collapsed, is still as far off as its residual is long.
        bar = jnp.maximum(mean + _DEVIATIONS * jnp.sqrt(jnp.maximum(square - mean**2, 0)), _RESIDUALS * residual)
        bar = jnp.clip(jnp.maximum(bar / jnp.sqrt(samples), _RESIDUALS * self.remaining), _ROUNDING, _WHOLE_SIMPLEX)
        return jnp.where(samples < _FEWEST_SAMPLES, _WHOLE_SIMPLEX, bar)


def no_fluctuation(mean_field: Array) -> Fluctuation:
    return Fluctuation(mean_field, as_float(jnp.zeros(3)), as_float(jnp.zeros((3, len(mean_field)))), as_float(0))


def _remaining(steering: Steering, past_anchor: Array, past_residual: Array, past_length: Array) -> Array:
    """The secant method: where the residual would vanish, at the rate that it has shrunk as the anchor moved.

    Where the game feeds back on itself almost one for one, that is many residuals off.
    """
    ahead = (steering.residual * past_residual).sum()
    share = jnp.maximum(ahead, 0) / jnp.maximum((past_residual**2).sum() - ahead, 1e-30)
    is_steady = (jnp.abs(past_residual).sum() > _STEADY * past_length.sum()) & (past_length.sum() > _ROUNDING)
    return jnp.where(is_steady, share * jnp.abs(steering.anchor - past_anchor).sum(), 0)
