"""Find the fitted game's equilibrium, from the last one.

Newton's method nearly always does. Where it fails, it is tried on ever easier games, and the root of the first that
yields is followed back to the real game, around folds, by pseudo-arclength continuation. All of it is one loop of
Newton steps, so a plan compiles one solve, and its work has one bound.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.core.operators import select
from sandbox_jax.learners.planning.equations import EXACT, Equations

# A step this small, in log μ and in λh, leaves an error of about its square.
_TOLERANCE = 3e-3
# The steps for a root at a fixed τ, and for a point of the curve, whose corrections must also shrink by this.
_MOST_SETTLING, _MOST_CORRECTIONS, _SHRINKING = 20, 5, 0.7
# The easiest game has twenty restarts to a step; each retreat eases λ tenfold; and the curve ends so far past log λ.
EASIEST, _RETREAT, _LENGTH = 0.05, 2.3, 5.0
_FIRST_STRIDE, _LONGEST_STRIDE, _SHORTEST_STRIDE = 0.5, 3.0, 1e-4
# The stride's factor by the corrector's steps, and after a failure.
_GROWTH, _SHORTENING = (2, 2, 2, 1.6, 1.2, 0.9), 0.4
# A sharper turn of the tangent may be a jump to another branch.
_LEAST_COSINE = 0.7
# By Hellinger's distance in μ.
_LONGEST_STEP = 1.0
# About the length of a probe, by the same.
_PROBE_LENGTH = 0.1
# What is left of a mass that a step would take below 0, and the least of any.
_CUT, _LEAST_MASS = 0.1, 1e-14


class Found(NamedTuple):
    """Points (u, h, y, τ) [2S + 1]: the root, or the last of the curve's; and the one where its last step began."""

    point: Array
    before: Array
    is_root: Array
    steps: Array


class _Search(NamedTuple):
    """The next point to try; the last one reached, and the curve's tangent there; and the τ where the curve began."""

    trial: Array
    found: Found
    tangent: Array
    stride: Array
    entry: Array
    end: Array
    is_on_curve: Any
    is_following: Any
    corrections: Array
    change: Array


def search(equations: Equations, start: Array, most_steps: Any) -> Found:
    """From a point [2S + 1], within so many Newton steps."""
    size, log_sharpness = len(equations.game.tried), jnp.log1p(equations.sharpness)

    def is_open(last: _Search) -> Array:
        return ~last.found.is_root & (last.found.steps < most_steps) & jnp.isfinite(log_sharpness + equations.offset)

    def step(last: _Search) -> _Search:
        balance, pace = equations.with_pace(last.trial)
        solved = balance.jacobian().solver(is_open(last))(jnp.stack([balance.gap, pace], 1))
        newton, slope = jnp.append(-solved[:, 0], 0), jnp.append(-solved[:, 1], 1)
        # Lengths are by Hellinger's distance in μ, and relative to the spread of the values.
        metric = jnp.concatenate(
            [
                balance.mass**2 / (balance.mass + 0.1 / size),
                jnp.full(size, 1 / (1 + balance.values.var()) / size),
                jnp.full(len(start) - 2 * size - 1, _PROBE_LENGTH**2),
                jnp.ones(1),
            ]
        )
        along = (metric * last.tangent * slope).sum()
        move = newton - jnp.where(last.is_following, (metric * last.tangent * newton).sum() / along, 0) * slope
        reach = jnp.sqrt((metric * move**2)[:size].sum())
        point = _moved(last.trial, move * jnp.minimum(1, _LONGEST_STEP / reach), size)

        in_mass = 2 * jnp.sqrt(((jnp.exp(point[:size] / 2) - jnp.sqrt(balance.mass)) ** 2).sum())
        change = jnp.hypot(in_mass, move[-1]) + balance.policy_change(move[size:-1])
        change += _PROBE_LENGTH * jnp.linalg.norm(move[2 * size : -1]) if len(move) > 2 * size + 1 else 0
        # Where moves are very rare, a step can look small while their flows are far from even.
        change = jnp.maximum(change, balance.unevenness())
        corrections, length = last.corrections + 1, jnp.sqrt((metric * slope**2).sum())
        is_smooth = jnp.abs(along) > _LEAST_COSINE * length * jnp.sqrt((metric * last.tangent**2).sum())
        is_exact = last.trial[-1] == EXACT
        has_settled = change < jnp.where(is_exact, _TOLERANCE, 20 * _TOLERANCE)
        is_reached = has_settled & (is_smooth | ~last.is_following)
        is_closing = (corrections < _MOST_CORRECTIONS) & (change < _SHRINKING * last.change)
        goes_on = ~has_settled & jnp.where(last.is_following, is_closing, corrections < _MOST_SETTLING)
        goes_on &= jnp.isfinite(change) & ((reach < 2 * _LONGEST_STEP) | (corrections < 3))

        found = last.found._replace(steps=last.found.steps + 1)
        tangent = jnp.where(last.is_following, jnp.sign(along), 1) * slope / length
        growth = jnp.array(_GROWTH).at[corrections].get(mode="clip")
        reached = last._replace(
            found=Found(point, last.trial, is_exact, found.steps),
            tangent=tangent,
            stride=jnp.where(last.is_following, jnp.minimum(growth * last.stride, _LONGEST_STRIDE), _FIRST_STRIDE),
            is_on_curve=True,
        )
        failed = last._replace(
            found=found,
            stride=jnp.where(is_exact, 1, _SHORTENING) * last.stride,
            end=jnp.where(is_exact & last.is_on_curve, last.found.point[-1] + _RETREAT, last.end),
        )
        going = last._replace(trial=point, found=found, corrections=corrections, change=change)
        return select(goes_on, going, next_trial(select(is_reached, reached, failed)))

    def next_trial(last: _Search) -> _Search:
        """A stride along the curve; or at its end the real game; or, without a curve, an easier game."""
        point = last.found.point
        is_on_curve = last.is_on_curve & (last.stride > _SHORTEST_STRIDE) & (point[-1] > last.entry - _RETREAT)
        entry = jnp.where(is_on_curve, last.entry, jnp.clip(last.entry - _RETREAT, EASIEST, log_sharpness + EASIEST))
        has_ended = point[-1] >= last.end
        onward = jnp.where(has_ended, point.at[-1].set(EXACT), _moved(point, last.stride * last.tangent, size))
        return last._replace(
            trial=jnp.where(is_on_curve, onward, start.at[-1].set(entry)),
            entry=entry,
            is_on_curve=is_on_curve,
            is_following=is_on_curve & ~has_ended,
            corrections=jnp.int32(0),
            change=jnp.full_like(last.change, jnp.inf),
        )

    no, zero, one = jnp.bool_(False), jnp.int32(0), jnp.ones_like(start[-1])
    found = Found(start, start, no, zero)
    first = _Search(start, found, 0 * start, one, start[-1], log_sharpness + _LENGTH, no, no, zero, jnp.inf * one)
    return lax.while_loop(is_open, step, first).found


def _moved(point: Array, move: Array, size: int) -> Array:
    """Flows are linear in μ, so a step is taken in μ and not in its logarithm. One that would empty a state is cut."""
    factors = jnp.where(move[:size] > -1, 1 + move[:size], _CUT)
    log_mass = jnp.clip(point[:size] + jnp.log(factors), math.log(_LEAST_MASS), 0)
    return jnp.concatenate(
        [log_mass, point[size:-1] + move[size:-1], jnp.clip(point[-1:] + move[-1:], EASIEST / 2, EXACT)]
    )
