"""Step sizes, and the blocks that an episode is cut into."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from sandbox_jax.core import validation
from sandbox_jax.core.operators import PowerLaw, as_float, inverse_power
from sandbox_jax.core.snapshot import explained, snapshot


def number_or_schedule(rule: validation.Number) -> Callable[[str, Any], Any]:
    """The rule for a step size: a number, or a function of a count from 0 such as optax's schedules."""

    def check(name: str, value: Any) -> Any:
        if not callable(value):
            return rule(name, value)
        own = snapshot(name, "count", value, jnp.int32(0))
        with explained(name, "count"):
            size = jax.eval_shape(lambda: as_float(own(jnp.int32(0))))
        validation.shaped(f"{name}(count)", size, (), "")
        with jax.ensure_compile_time_eval():
            rule(f"{name}(0)", own(jnp.int32(0)))
        return own

    return check


def schedule(scale: Any, decay: ArrayLike, lag: int = 0) -> optax.Schedule:
    """The power law scale / (n + 1)^decay of counts n; or a user's own schedule at n − lag. Both keep to [0, 1]."""
    if not callable(scale):
        return PowerLaw(scale, decay)
    return lambda counts: jnp.clip(jnp.vectorize(lambda count: as_float(scale(count)))(counts - lag), 0, 1)


@jax.jit
def block_end(done: Array, decay: ArrayLike) -> Array:
    """The last step of the block that follows `done` steps, when step sizes fall like t^−ζ.

    Freezing n steps from t costs about their summed size n t^−ζ times the relative change n / t of what they
    move toward. Lengths of t^((1 + ζ) / 2) / 2^(6 + 4 / ζ) make that equal for all blocks, and smaller near
    ζ = 1, where μ follows single samples. They are rounded to aligned powers of two, so the blocks of different
    ζ nest, and a batch makes no more stops than its finest member.
    """
    growth = jnp.minimum(decay, (1 + as_float(decay)) / 2)
    fineness = 6 + 4 / jnp.maximum(decay, 1)
    doublings = jnp.nan_to_num(growth * jnp.log2(as_float(done + 1)) - fineness)
    shift = jnp.clip(doublings, 0, 30).astype(jnp.int32)
    return ((done >> shift) + 1) << shift


@jax.jit
def block_step_size(size: ArrayLike, decay: ArrayLike, first: Array, last: Array) -> Array:
    """1 − Π (1 − c t^−ζ) over t = first..last, where c is `size`.

    The first factor is exact. In a longer block the other terms are under 1/128, so log(1 − x) needs two
    terms of its series, and their sums over t have closed forms that do not drown in rounding.
    """
    head = size * inverse_power(as_float(first), decay)
    tail = size * _power_sum(decay, first, last) + size**2 / 2 * _power_sum(2 * as_float(decay), first, last)
    return head - (1 - head) * jnp.expm1(-tail)


def episode_weight(decay: ArrayLike, length: int) -> Array:
    """Σ t^−ζ over an episode."""
    exact = min(length, 16)
    head = inverse_power(as_float(jnp.arange(1, exact + 1)), decay).sum()
    return head + _power_sum(decay, jnp.int32(exact), jnp.int32(length))


def _power_sum(decay: ArrayLike, after: Array, last: Array) -> Array:
    """Σ t^−ζ over after < t ≤ last, by the midpoint rule with its first Euler-Maclaurin correction."""
    low = as_float(after) + 0.5
    span = jnp.log1p(as_float(last - after) / low)
    rate = (1 - as_float(decay)) * span
    integral = low * span * jnp.where(rate == 0, 1, jnp.expm1(rate) / jnp.where(rate == 0, 1, rate))
    correction = decay / (24 * low) * jnp.expm1(-(1 + as_float(decay)) * span)
    return inverse_power(low, decay) * jnp.maximum(integral + correction, 0)
