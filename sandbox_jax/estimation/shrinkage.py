"""Empirical Bayes: how much of a set of deviations is real, and the pools that rows of chances are shrunk toward."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

# Deviations count as real only past so many standard errors of their pooled statistic.
SURE = 3.0
# A row leaves its pool once its χ² passes this, and so many times its slots. Of 10⁵ rows that are alike, none should.
_OUTLIER, _OUTLIER_PER_SLOT = 25.0, 2.0


def ratio(above: Array, below: Array) -> Array:
    """The quotient, and 0 where there is nothing to divide by."""
    # XLA may work out a divisor twice, and round it to 0 only once. So the quotient itself is tested.
    quotient = above / below
    return jnp.where(jnp.isfinite(quotient), quotient, 0 * above)


def reciprocal(below: Array) -> Array:
    """1 / x, and 0 for 0."""
    return ratio(jnp.ones(()), below)


def real_variance(deviations: Array, noise: Array, scale: Any, counts: Array, axes: Any = None) -> Array:
    """τ², where each deviation has the variance noise + τ² scale, by the score test; 0 if noise explains them all.

    All are broadcast together and pooled over `axes`, each with the square of its count of samples as its weight.
    """
    weights = counts**2
    terms = jnp.broadcast_arrays(weights * deviations**2, weights * noise, weights * scale)
    # Laurent and Massart's bound on a weighted χ², whose tail is long where a few terms weigh most.
    by_chance = SURE * jnp.sqrt(2 * (terms[1] ** 2).sum(axes)) + SURE**2 * terms[1].max(axes)
    return ratio(jnp.maximum((terms[0] - terms[1]).sum(axes) - by_chance, 0), terms[2].sum(axes))


def real_share(deviations: Array, noise: Array, scale: Any, counts: Array, axes: tuple[int, ...]) -> Array:
    """The factor that takes each deviation to its posterior mean. The leading `axes` are pooled."""
    signal = jnp.expand_dims(real_variance(deviations, noise, scale, counts, axes), axes) * scale
    return jnp.where(counts > 0, ratio(signal, signal + noise), 0)


class Pooling(NamedTuple):
    """How far each pair's chances are its own [S, A], and each action's [A]; and the pairs' weights [S, A].

    The rest of a pair's row is its action's over all states, and the rest of that is the mean of all rows.
    """

    of_pairs: Array
    of_actions: Array
    weights: Array

    @staticmethod
    def of(chances: Array, weights: Array, variances: Array) -> "Pooling":
        """From rows [S, A, B], their weights, and their variances in units of one sample's: [S, A] each."""
        totals = weights.sum(0)
        by_action, overall = _pools(chances[..., None], weights)
        action_variances = ratio((weights**2 * variances).sum(0), totals**2)
        of_pairs = _own_share(chances, by_action[None, ..., 0], variances)
        return Pooling(of_pairs, _own_share(by_action[..., 0], overall[None, :, 0], action_variances), weights)

    def pooled(self, rows: Array) -> Array:
        """Rows [S, A, B, N], or changes of them, shrunk."""
        by_action, overall = _pools(rows, self.weights)
        pool = overall[None] + self.of_actions[:, None, None] * (by_action - overall[None])
        return pool[None] + self.of_pairs[:, :, None, None] * (rows - pool[None])


def _pools(rows: Array, weights: Array) -> tuple[Array, Array]:
    sums, totals = (rows * weights[:, :, None, None]).sum(0), weights.sum(0)
    return sums * reciprocal(totals)[:, None, None], sums.sum(0) / totals.sum()


def _own_share(rows: Array, pool: Array, variances: Array) -> Array:
    """[...], for rows [..., B]. A few rows unlike all others hardly raise τ², so each is tested alone too."""
    unit, deviations, counts = pool * (1 - pool), rows - pool, reciprocal(variances)
    spread = real_variance(deviations, unit * variances[..., None], unit**2, counts[..., None])
    signal = spread * ratio((unit**2).sum(-1), unit.sum(-1))
    surprise = counts * ratio(deviations**2, pool).sum(-1)
    alone = 1 - ((_OUTLIER + _OUTLIER_PER_SLOT * rows.shape[-1]) / surprise) ** 2
    return jnp.where(counts > 0, jnp.maximum(ratio(signal, signal + variances), alone), 0)
