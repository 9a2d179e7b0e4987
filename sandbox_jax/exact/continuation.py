"""Follow the equilibrium from an easy game to the real one, around folds, by pseudo-arclength continuation.

The curve lives in y = (μ, h, τ). At τ a share e^−τ of the agents restarts at the anchor, and λ is eased by
the same number (see `Equations.gap`). At τ = 0 there is one root, so the curve cannot return there; and it
cannot leave the simplex. It therefore goes on to τ = ∞, whatever plain iteration would do.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.core.operators import as_float, select
from sandbox_jax.exact.equations import Equations
from sandbox_jax.exact.linear import inverse_of, matrix_of

# A stride of 2 in τ already eases λ sevenfold.
_FIRST_STRIDE, _LONGEST_STRIDE = 0.1, 2.0
# The determinant changes sign on a jump to another branch. If it still does over a stride this short, two
# branches truly cross, as they do in symmetric games, and the curve goes straight on.
_CROSSING_STRIDE = 1e-5
# Newton's corrector needs only a few rounds if the stride is short enough.
_MOST_CORRECTIONS = 7
# A sharper turn of the tangent may be a jump to another branch.
_LEAST_COSINE = 0.8
# Corrections that shrink less than this are not converging.
_SHRINKING = 0.7
# The stride's factor by the corrector's rounds, which aims at about five; and after a failure.
_GROWTH, _RETREAT = (2, 2, 2, 2, 1.3, 1.3, 0.9), 0.4


class Trace(NamedTuple):
    """The last point of a curve that was reached, and the tangent there."""

    y: Array
    tangent: Array
    orientation: Array
    stride: Array
    steps: Array


class _Correction(NamedTuple):
    y: Array
    tangent: Array
    orientation: Array
    change: Array
    shrinking: Array
    rounds: Array


@functools.partial(jax.jit, static_argnames="entries")
def follow(equations: Equations, standing: Array, most_steps: Array, entries: int) -> Array:
    """The standing near an equilibrium where the curve from another's μ ends, or where it was left."""
    eps = equations.rounding
    # The curve ends once restarts are down to about √eps, from where Newton's method finishes.
    end = jnp.log1p(equations.sharpness) - 0.55 * jnp.log(eps)
    tolerance = jnp.maximum(eps**0.4 / (1 + equations.sharpness), eps**0.7)
    anchor = standing[: equations.game.num_states]

    def gap(y: Array) -> Array:
        ease = jnp.exp(-y[-1])
        return equations.gap(y[:-1], anchor, restart=ease, ease=ease)

    start = jnp.append(equations.point(equations.standing(anchor)), 0)
    return equations.standing_in(traced(gap, start, end, tolerance, eps**0.75, most_steps, entries).y[:-1])


def traced(
    gap: Callable[[Array], Array], start: Array, end: Any, tolerance: Any, shortest: Any, most_steps: Any, entries: int
) -> Trace:
    """Follow the roots of a gap [n] of y [n + 1], from near `start` until y's last entry passes `end`.

    It is left early once its stride is the `shortest`. A product with the gap's Jacobian builds so many entries.
    """
    forward = jnp.zeros_like(start).at[-1].set(1)

    def unfinished(trace: Trace) -> Array:
        return (trace.y[-1] < end) & (trace.steps < most_steps) & (trace.stride > shortest)

    def step(trace: Trace) -> Trace:
        # The first step only settles on the curve. `vmap` also runs this for lanes that are done.
        first, live = trace.orientation == 0, unfinished(trace)
        guess = trace.y + jnp.where(first, 0, trace.stride) * trace.tangent

        def correct(last: _Correction) -> _Correction:
            value, slope = jax.linearize(gap, last.y)
            inverse, orientation = inverse_of(jnp.vstack([matrix_of(slope, guess, entries), trace.tangent]))
            move, tangent = jax.vmap(inverse)(jnp.stack([jnp.append(value, 0), forward]))
            change = jnp.linalg.norm(move)
            shrinking = first | (change < _SHRINKING * last.change)
            tangent /= jnp.linalg.norm(tangent)
            return _Correction(last.y - move, tangent, orientation, change, shrinking, last.rounds + 1)

        def unsettled(last: _Correction) -> Array:
            most = jnp.where(first, 4 * _MOST_CORRECTIONS, _MOST_CORRECTIONS)
            return live & (last.change > tolerance) & last.shrinking & (last.rounds < most)

        reach = trace.stride / 2 + 2 * tolerance
        found = lax.while_loop(
            unsettled,
            correct,
            _Correction(guess, trace.tangent, trace.orientation, reach, live, jnp.int32(0)),
        )
        same_branch = (found.orientation == trace.orientation) | (trace.stride < _CROSSING_STRIDE)
        smooth = (found.tangent * trace.tangent).sum() > _LEAST_COSINE
        accepted = (found.change <= tolerance) & (first | (same_branch & smooth))
        growth = jnp.array(_GROWTH).at[found.rounds].get(mode="clip")
        stride = jnp.minimum(trace.stride * jnp.where(accepted, growth, _RETREAT), _LONGEST_STRIDE)
        kept = select(accepted, found[:3], trace[:3])
        return Trace(*kept, stride, trace.steps + 1)

    trace = Trace(start, forward, as_float(0), as_float(_FIRST_STRIDE), jnp.int32(0))
    return lax.while_loop(unfinished, step, trace)
