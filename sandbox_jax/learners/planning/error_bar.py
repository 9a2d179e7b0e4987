"""The fit's uncertainty, pushed through the linearised equilibrium: an error bar, and the pairs that it rests on."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.estimation.shrinkage import ratio
from sandbox_jax.learners.planning.equations import Balance
from sandbox_jax.learners.planning.fit import Fit, Surprise

# Draws of the noise, which give the bar to about a tenth; and draws that weigh the pairs, whose results are averaged
# over the rounds.
_DRAWS, _BACKWARD_DRAWS = 32, 8
# Draws are worked on together until they hold this many entries.
_BATCH_ENTRIES = 2**20
# The 95% point lies so many standard deviations above the mean: 1.645 for a sum of many errors, and 1.93 for the size
# of a single one, whose deviation is 0.76 of its mean.
_DEVIATIONS, _SKEW = 1.645, 0.375


class Uncertainty(NamedTuple):
    """Distances are in L1.

    Attributes:
        noise: The 95% point of μ's error from the noise of the samples.
        misfit: The error that the last fit's surprise would have caused.
        draws: [N, S], errors of μ such as the noise causes.
        responses: [K, S], how μ moves with the slopes along each direction.
        needs: [S, A], the squares of the shares of samples that would make the error least, up to a factor.
    """

    noise: Array
    misfit: Array
    draws: Array
    responses: Array
    needs: Array


def uncertainty(balance: Balance, fit: Fit, surprise: Surprise, key: Array) -> Uncertainty:
    """By the delta method. With J the Jacobian, a change g of the gap moves (log μ, h) by −J⁻¹ g."""
    game, size = balance.equations.game, len(balance.mass)
    jacobian, chances = balance.jacobian(), balance.tables.chances
    solve = jacobian.solver()
    roots = jnp.sqrt(chances * fit.moves.variances[:, :, None])[..., None]
    reward_errors = jnp.sqrt(fit.reward_noise() * fit.rewards.variances)[:, :, None]

    def disturbed(normals: Array) -> Array:
        """[2S, N], from standard normals [S, A, B + 1, N]: one for each move, and one for the reward."""
        counts = roots * normals[:, :, :-1]
        rows = counts - chances[..., None] * counts.sum(2, keepdims=True)
        pooled = rows if game.pooling is None else game.pooling.pooled(rows)
        return balance.disturbed(rows, pooled, reward_errors * normals[:, :, -1])

    shape = (*chances.shape[:2], chances.shape[2] + 1)
    entries = shape[0] * shape[1] * shape[2]
    # One stream, read from a later place for each draw and under fixed signs, is as good as a stream for each.
    stream = jax.random.normal(key, (2 * entries + _DRAWS + size * _BACKWARD_DRAWS,), jnp.float32).astype(float)
    signs, stream, weights = jnp.split(stream, [entries, 2 * entries + _DRAWS])

    def forward(places: Array) -> Array:
        normals = jnp.sign(signs)[:, None] * stream[jnp.arange(entries)[:, None] + places[None, :]]
        return disturbed(normals.reshape(*shape, -1))

    gaps = _in_batches(forward, jnp.arange(_DRAWS), entries)
    missed = balance.disturbed(surprise.moves[..., None], surprise.moves[..., None], surprise.rewards)
    count = len(game.probes.duals)
    moved = solve(jnp.concatenate([gaps, missed, jacobian.columns[:, :count]], 1))[:size].T * balance.mass[None, :]
    draws, (misfit,), responses = jnp.split(moved, [_DRAWS, _DRAWS + 1])
    lengths = jnp.abs(draws).sum(1)
    mean, deviation = lengths.mean(), lengths.std(ddof=1)

    # The expected error is Σ σ(s), and a pair with n samples adds a term w / n to each σ(s)².
    scales = ratio(balance.mass, (draws**2).mean(0) ** 0.25)[:, None]
    worths = solve(jnp.pad(scales * weights.reshape(size, -1), ((0, size), (0, 0))), transposed=True)

    def backward(worths: Array) -> Array:
        (slopes,) = jax.linear_transpose(disturbed, jax.ShapeDtypeStruct((*shape, worths.shape[1]), float))(worths)
        return ratio((slopes[:, :, :-1] ** 2).sum(2), fit.moves.variances[:, :, None]) + ratio(
            slopes[:, :, -1] ** 2, fit.rewards.variances[:, :, None]
        )

    needs = _in_batches(backward, worths, entries).sum(-1)
    noise = mean + (_DEVIATIONS + _SKEW * ratio(deviation, mean)) * deviation
    return Uncertainty(noise, jnp.abs(misfit).sum(), draws, responses, needs)


def _in_batches(function: Callable[[Array], Array], columns: Array, entries: int) -> Array:
    """A function of columns [..., N] to as many, where N is a power of 2 and each takes so many entries."""
    count = columns.shape[-1]
    batch = min(1 << (max(_BATCH_ENTRIES // entries, 1).bit_length() - 1), count)
    if batch == count:
        return function(columns)
    results = lax.map(function, jnp.moveaxis(columns.reshape(*columns.shape[:-1], -1, batch), -2, 0))
    return jnp.moveaxis(results, 0, -2).reshape(*results.shape[1:-1], count)
