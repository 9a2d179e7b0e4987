"""The fit's uncertainty, pushed through the linearised equilibrium: an error bar, and the pairs that it rests on."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.core.linear import product
from sandbox_jax.core.operators import row_sums
from sandbox_jax.estimation.shrinkage import ratio, reciprocal
from sandbox_jax.learners.planning.equations import Balance
from sandbox_jax.learners.planning.fit import Fit, Surprise

# Draws of the noise, one for each bit of a word; and draws that weigh the pairs, which are averaged over the rounds.
_DRAWS, _BACKWARD_DRAWS = 32, 4
# Draws are worked on together until they hold this many entries.
_BATCH_ENTRIES = 2**20
# The 95% point of a sum of many errors is 1.645 deviations above its mean, and that of the size of a single one 2.46
# times its mean. These give both, and leave a sum 14% for what the delta method omits, as tuned on random games.
_MEANS, _DEVIATIONS, _SKEW = 1.14, 1.645, 0.135


class Uncertainty(NamedTuple):
    """Distances are in L1. Where a game sees actions, the errors of its field count beside those of μ.

    Attributes:
        noise: The 95% point of μ's error from the noise of the samples.
        misfit: The error that the last fit's surprise would have caused.
        bend: Likewise for what the game's curvature did to the probes.
        draws: [N, S], errors of μ such as the noise causes.
        responses: [K, S], how μ moves with the slopes along each direction.
        needs: [S, A], the squares of the shares of samples that would make the error least, up to a factor.
    """

    noise: Array
    misfit: Array
    bend: Array
    draws: Array
    responses: Array
    needs: Array


def uncertainty(balance: Balance, fit: Fit, surprise: Surprise, key: Array, rounding: float) -> Uncertainty:
    """By the delta method. With J the Jacobian, a change g of the gap moves (log μ, h) by −J⁻¹ g.

    No number of samples takes a reward's relative error under `rounding`.
    """
    game, size = balance.equations.game, len(balance.mass)
    jacobian, chances = balance.jacobian(), balance.tables.chances
    solve = jacobian.solver()
    roots = jnp.sqrt(chances * fit.moves.variances[:, :, None])[..., None]
    of_samples = fit.reward_noise() * fit.rewards.variances
    reward_errors = jnp.sqrt(of_samples + (rounding * game.rewards) ** 2)[:, :, None]

    def disturbed(of_moves: Array, of_rewards: Array) -> Array:
        """[2S, N], from errors of variance 1: [S, A, B, N] and [S, A, N]."""
        counts = roots * of_moves
        rows = counts - chances[..., None] * row_sums(counts, 2)[:, :, None]
        pooled = rows if game.pooling is None else game.pooling.pooled(rows)
        return balance.disturbed(rows, pooled, reward_errors * of_rewards)

    sight, entries = game.probes.sight, chances.size + reward_errors.size
    by_along = jax.vmap(sight.field)(game.probes.displacements) if sight.sees_actions else jnp.zeros((0, 0))
    words, state_words = jnp.split(jax.random.bits(key, (entries + size + by_along.shape[1],), jnp.uint32), [entries])
    words = words.reshape(*chances.shape[:2], -1)

    def forward(bits: Array) -> Array:
        return disturbed(_signs(words[:, :, :-1], bits), _signs(words[:, :, -1], bits))

    gaps = _in_batches(forward, jnp.arange(_DRAWS, dtype=jnp.uint32), entries)
    missed = balance.disturbed(surprise.moves, surprise.moves, surprise.rewards)
    count = len(game.probes.duals)
    solved = solve(jnp.concatenate([gaps, missed, jacobian.columns[:, :count]], 1)).T
    moved = jnp.concatenate([solved[:, :size] * balance.mass[None, :], product(solved[:, 2 * size :], by_along)], 1)
    draws, surprises, responses = jnp.split(moved, [_DRAWS, _DRAWS + 2])
    variances = (draws**2).mean(0)
    scales = reciprocal(variances**0.25)

    # The expected error follows Σ σ(s), and a pair with n samples adds a term w / n to each σ(s)².
    weights = scales[:, None] * _signs(state_words, jnp.arange(_BACKWARD_DRAWS, dtype=jnp.uint32))
    of_mass, of_along = balance.mass[:, None] * weights[:size], product(by_along, weights[size:])
    worths = solve(jnp.concatenate([of_mass, jnp.zeros_like(of_mass), of_along]), transposed=True)

    def backward(worths: Array) -> Array:
        like = (jax.ShapeDtypeStruct((*shape, worths.shape[1]), float) for shape in (chances.shape, chances.shape[:2]))
        by_moves, by_rewards = jax.linear_transpose(disturbed, *like)(worths)
        of_moves = ratio(row_sums(by_moves**2, 2), fit.moves.variances[:, :, None])
        return of_moves + ratio(by_rewards**2, fit.rewards.variances[:, :, None])

    needs = _in_batches(backward, worths, entries).sum(-1)
    noise = _upper_point(jnp.sqrt(variances).sum(), draws * scales[None, :])
    misfit, bend = jnp.abs(surprises).sum(1)
    return Uncertainty(noise, misfit, bend, draws[:, :size], responses[:, :size], needs)


def _signs(words: Array, bits: Array) -> Array:
    """[..., N], ±1 by some bits [N] of random words [...]."""
    return 1 - 2 * (words[..., None] >> jnp.expand_dims(bits, range(words.ndim)) & 1).astype(float)


def _upper_point(spread: Array, scaled: Array) -> Array:
    """The 95% point of Σ |x(s)| for normal errors x, from Σ σ(s) and from draws [N, S] of x / √σ.

    Two errors with the correlation r have sizes with a covariance of about (1 − 2 / π) r² σ σ'.
    """
    overlaps = product(scaled, scaled.T) * (1 - jnp.eye(len(scaled)))
    mean = math.sqrt(2 / math.pi) * spread
    deviation = jnp.sqrt((1 - 2 / math.pi) * (overlaps**2).sum() / (len(scaled) * (len(scaled) - 1)))
    return _MEANS * mean + (_DEVIATIONS + _SKEW * ratio(deviation, mean)) * deviation


def columns_at_once(entries: int) -> int:
    """A power of 2: how many draws of so many entries are worked on together."""
    return min(1 << (max(_BATCH_ENTRIES // entries, 1).bit_length() - 1), _DRAWS)


def _in_batches(function: Callable[[Array], Array], columns: Array, entries: int) -> Array:
    """A function of columns [..., N] to as many, where N is a power of 2 and each takes so many entries."""
    count = columns.shape[-1]
    batch = min(columns_at_once(entries), count)
    if batch == count:
        return function(columns)
    results = lax.map(function, jnp.moveaxis(columns.reshape(*columns.shape[:-1], -1, batch), -2, 0))
    return jnp.moveaxis(results, 0, -2).reshape(*results.shape[1:-1], count)
