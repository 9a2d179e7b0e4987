"""All that a learner may know of a game: its shape, its rewards' range, and samples along one path."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.estimation.counts import Shape, Tally
from sandbox_jax.sampling.paths import CHUNK, Block, Evidence, Observer, Path, Samples, Transitions
from sandbox_jax.sampling.sampler import Sampler


class Environment(Shape):
    """A game behind a wall. `shape` is the same without the means to walk."""

    def __init__(self, sampler: Sampler) -> None:
        super().__init__(**vars(sampler.shape))
        self.shape, self._sampler = sampler.shape, sampler

    def value_range(self) -> tuple[Array, Array]:
        """What the lowest and the highest reward, at the uniform mean field, are worth if earned for ever."""
        rewards = lax.stop_gradient(self._sampler.game.sketch(self.sight.of_law(self.uniform_law()), 1)[1])
        lowest = jnp.where(self.allowed, rewards, jnp.inf).min()
        return lowest / (1 - self.discount), rewards.max() / (1 - self.discount)

    def follow(
        self, path: Path, stop: Array, block: Block, evidence: Evidence, observe: Observer | None, chunk: int
    ) -> tuple[Path, Evidence]:
        """See `Sampler.walk`."""
        return self._sampler.walk(path, stop, block, evidence, observe, chunk)

    def walk(
        self,
        path: Path,
        stop: Array,
        policy: Array,
        mean_field: Array,
        tally: Tally,
        consume: Observer | None = None,
        carry: Any = None,
        chunk: int = CHUNK,
    ) -> tuple[Path, Tally, Any]:
        """Follow a policy [S, A] up to step `stop`, while the game sees one mean field [S].

        The steps are added to `tally`, and handed in order to carry = consume(carry, samples), `chunk` at most at once.
        """
        block = Block(policy, mean_field, stop - path.step)
        path, evidence = self.follow(path, stop, block, Evidence(tally, None, carry), consume, chunk)
        return path, evidence.tally, evidence.notes

    def walk_q_learning(
        self,
        path: Path,
        stop: Array,
        policy: Array,
        mean_field: Array,
        tally: Tally,
        q_values: Array,
        step_sizes: Callable[[Array], Array],
        chunk: int = CHUNK,
    ) -> tuple[Path, Tally, Array]:
        """`walk`, with Q(s, a) ← Q(s, a) + β (r + ρ max Q(s', ·) − Q(s, a)) at each step t, and β = step_sizes(t)."""
        block = Block(policy, mean_field, stop - path.step, q_values, step_sizes)
        path, evidence = self.follow(path, stop, block, Evidence(tally, q_values, None), None, chunk)
        return path, evidence.tally, evidence.q_values

    def transitions(self, samples: Samples) -> Transitions:
        return samples.transitions
