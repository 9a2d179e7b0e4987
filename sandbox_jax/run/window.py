"""Running means over the last episodes of a run: its output, and the evidence for its verdict."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from sandbox_jax.core.operators import as_float, normalised, select
from sandbox_jax.learners.base import Learner, Progress

# Means of μ that weigh episode k like k^4 and like k^16 are centred at 5/6 and 17/18 of the run, however long
# it is. Their difference is a trend that the noise of single episodes hardly disturbs.
# One like k^2 lies far enough back to show whether the gap between μ and the visits is closing.
_POWERS = (2, 4, 16)
_SHARE_BETWEEN_CENTRES = 17 / 18 - 5 / 6


class Window(NamedTuple):
    """Sums over the `episodes` from `first`, with 0 for the Q of actions that are not allowed.

    Attributes:
        lost: What rounding has dropped from the sums.
        weighted_means: [3, 2, S], means of μ and of the visit frequencies over the whole run, each of which weighs
            its end more than the one before.
        tried: [S, A], whether the whole run has ever taken each action.
    """

    first: Array
    episodes: Array
    sums: Progress
    lost: Progress
    weighted_means: Array
    tried: Array

    def means(self) -> Progress:
        return jax.tree.map(lambda total: total / as_float(self.episodes), self.sums)

    def movement(self) -> Array:
        """How far in L1 μ would move if the run lasted as long again, at its present speed."""
        return jnp.abs(self.recent_mean_field() - self.weighted_means[1, 0]).sum() / _SHARE_BETWEEN_CENTRES

    def recent_mean_field(self) -> Array:
        return self.weighted_means[2, 0]

    def gap_change(self) -> Array:
        """How much the gap from μ to the visits has lately changed, relative to its size. Noise makes it near 1."""
        early, _, late = self.weighted_means[:, 1] - self.weighted_means[:, 0]
        return jnp.abs(late - early).sum() / jnp.maximum(jnp.abs(early).sum(), 1e-12)

    def remaining_distance(self) -> Array:
        """How much further in L1 μ must go to close its gap to the visits, at the rate that gap has been closing."""
        (early, early_visits), _, (late, late_visits) = self.weighted_means
        moved = late - early
        gap, early_gap = (((late_visits - late) * moved).sum(), ((early_visits - early) * moved).sum())
        return jnp.abs(moved).sum() * jnp.maximum(gap, 0) / jnp.maximum(early_gap - gap, 1e-12)


def empty_window(progress: Progress) -> Window:
    zeros = jax.tree.map(lambda table: as_float(jnp.zeros(table.shape)), progress)
    weighted_means = jnp.zeros((len(_POWERS), 2, len(zeros.mean_field)))
    return Window(jnp.int32(0), jnp.int32(0), zeros, zeros, weighted_means, jnp.zeros(zeros.policy.shape, bool))


def with_episode(window: Window, learner: Learner, episode: Array, progress: Progress, allowed: Array) -> Window:
    """The window after one more episode. Until its first episode comes, it holds the latest alone."""
    powers = jnp.array(_POWERS)[:, None, None]
    latest = jnp.stack([progress.mean_field, normalised(as_float(progress.tally.visits.sum(-1)))])
    weighted_means = optax.incremental_update(
        latest[None], window.weighted_means, (powers + 1) / as_float(episode + powers)
    )
    tried = window.tried | (progress.tally.visits > 0)
    length = jnp.round(learner.averaged_fraction * learner.episodes).astype(jnp.int32)
    first = learner.episodes + 1 - jnp.clip(length, 1, learner.episodes)
    window = select((episode <= first) | (window.first != first), empty_window(progress), window)
    progress = progress._replace(q_values=jnp.where(allowed, progress.q_values, 0))
    # Kahan's summation: a plain float32 sum stops growing over a very long window.
    terms = jax.tree.map(lambda term, lost: as_float(term) + lost, progress, window.lost)
    sums = optax.tree.add(window.sums, terms)
    lost = jax.tree.map(lambda term, new, old: term - (new - old), terms, sums, window.sums)
    return Window(first, window.episodes + 1, sums, lost, weighted_means, tried)
