"""Measured slopes, shrunk by empirical Bayes, so that a game whose moves ignore μ is fitted as one."""

import jax.numpy as jnp
from jax import Array

from sandbox_jax.core.operators import Kernel, centred, row_sums
from sandbox_jax.estimation.shrinkage import SURE, ratio, real_share, reciprocal


def shrunk_logits(chances: Array, slopes: Array, evidence: Array) -> Array:
    """From the slopes [S, A, B, N] of chances [S, A, B], each pair's from so many samples [S, A, N]."""
    chances, evidence = chances[..., None], evidence[:, :, None, :]
    unit = chances * (1 - chances)
    share = real_share(slopes, unit * reciprocal(evidence), unit**2, evidence, (0, 1, 2))
    return share * slopes * reciprocal(chances)


def logit_slopes(kernel: Kernel, slopes: Array, evidence: Array) -> Array:
    """[S, A, B, K]. What all moves into a state share is found first, as it shows long before any one pair's slope."""
    away, counts = kernel.leaving()[..., None], evidence[:, :, None, :]
    chances = kernel.weights[..., None]
    scores = kernel.arrivals(away * counts * slopes)
    information = kernel.arrivals(away * chances * (1 - chances) * counts)
    shared = ratio(scores, information)
    shared *= real_share(shared, reciprocal(information), 1, information, (0,))
    # Rows keep their sum, so the logits' changes that these scores measure are relative to the row's mean.
    logits = away * kernel.at_arrivals(shared) * (1 - chances)
    left = slopes - chances * centred(logits, chances, 2)
    return logits + shrunk_logits(kernel.weights, left, evidence)


def reward_slopes(slopes: Array, evidence: Array, noise: Array, ranks: Array) -> Array:
    """[S, A, K], shrunk toward those of the actions that are played in the same state, and these toward 0."""
    variances = noise[:, :, None] * reciprocal(evidence)
    weights = evidence / ranks[:, :, None] ** 2
    weights = weights * reciprocal(row_sums(weights, 1))[:, None]
    shared, counts = row_sums(weights * slopes, 1)[:, None], row_sums(evidence, 1)[:, None]
    shared *= real_share(shared, row_sums(weights**2 * variances, 1)[:, None], 1, counts, (0, 1))
    return shared + real_share(slopes - shared, variances, 1, evidence, (0, 1)) * (slopes - shared)


def agreed(slopes: Array, evidence: Array) -> Array:
    """[S, A], as much of two patterns' slopes [S, A, 2] as they agree on. Other masses disturb each in its own way."""
    total = evidence.sum(-1, keepdims=True)
    shares = ratio(evidence, total)
    weights = shares.prod(-1) * total[..., 0]
    mean = (shares * slopes).sum(-1)
    overall = ratio((total[..., 0] * mean).sum(), total.sum())

    def reliability(estimates: Array) -> Array:
        """The share of the two estimates' [S, A, 2] mean that is real. States, not pairs, are independent."""
        agreement = (weights * estimates.prod(-1)).sum(-1)
        return _is_sure(agreement) * jnp.minimum(ratio(agreement.sum(), (weights * estimates.mean(-1) ** 2).sum()), 1)

    overall *= _is_sure(jnp.sign(overall) * (total[..., 0] * mean).sum(-1))
    return overall + jnp.where(total[..., 0] > 0, reliability(slopes - overall) * (mean - overall), 0)


def _is_sure(terms: Array) -> Array:
    """Whether independent terms [S] have a mean above 0."""
    return terms.sum() > SURE * jnp.sqrt((terms**2).sum())
