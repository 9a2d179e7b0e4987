"""What the blocks of one round have shown."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sandbox_jax.core.operators import as_float
from sandbox_jax.estimation.counts import Shape, Tally
from sandbox_jax.learners.planning.probes import probe_count, sign_of


class Survey(NamedTuple):
    """Counts since the last plan.

    Attributes:
        blocks: How many have ended.
        centre: The steps at the centre.
        probed_moves: [S, A, B], the moves of all the probes.
        contrasts: [F, S, A, B], for each probe the moves at c + d less those at c − d.
        tries: [2F, S, A], the visits in each of the probes' blocks.
        earnings: [2F, S, A], their summed rewards.
        scatter: [2, S, A], the squared differences among the centre's blocks' rewards, and their degrees of freedom.
    """

    blocks: Array
    centre: Tally
    probed_moves: Array
    contrasts: Array
    tries: Array
    earnings: Array
    scatter: Array

    def probing(self) -> Tally:
        """The steps of all the probes."""
        return Tally(self.probed_moves, self.tries.sum(0, dtype=jnp.int32), self.earnings.sum(0))

    def with_probe(self, tally: Tally, has_ended: Array) -> "Survey":
        """With the next block's tally, if that has ended and is a probe's."""
        sign = has_ended * sign_of(self.blocks, len(self.contrasts))
        place = jnp.where(has_ended, self.blocks, len(self.tries))
        return self._replace(
            probed_moves=self.probed_moves + abs(sign) * tally.moves,
            contrasts=self.contrasts.at[place // 2].add(sign * tally.moves, mode="drop"),
            tries=self.tries.at[place].set(tally.visits, mode="drop"),
            earnings=self.earnings.at[place].set(tally.reward_sums, mode="drop"),
        )

    def with_centre(self, tally: Tally) -> "Survey":
        """With the tally of a block at the centre, by Welford's update."""
        old, new = as_float(self.centre.visits), as_float(tally.visits)
        gap = tally.reward_sums / new - self.centre.reward_sums / old
        scatter = jnp.where(old * new > 0, jnp.stack([gap**2 * (old * new / (old + new)), jnp.ones_like(gap)]), 0)
        return self._replace(centre=jax.tree.map(jnp.add, self.centre, tally), scatter=self.scatter + scatter)


def empty_survey(shape: Shape) -> Survey:
    tally, probes = shape.empty_tally(), probe_count(shape.sight)
    counts = (probes, 2 * probes, 2 * probes)
    contrasts, tries, earnings = (
        jnp.zeros((count, *each.shape), each.dtype) for count, each in zip(counts, tally, strict=True)
    )
    return Survey(jnp.int32(0), tally, tally.moves, contrasts, tries, earnings, jnp.stack([tally.reward_sums] * 2))
