"""Sampling a game from its simulator with the compiled kernel. Any `vmap` around it makes one call for the batch."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from sandbox_jax.core.operators import as_float
from sandbox_jax.estimation.counts import Tally
from sandbox_jax.games.simulated import SimulatedGame
from sandbox_jax.sampling import lanes
from sandbox_jax.sampling.native.build import CpuKernel
from sandbox_jax.sampling.native.sampler import KernelWalker, kernel_call
from sandbox_jax.sampling.native.stages import stages_of
from sandbox_jax.sampling.paths import Block, Evidence, Observer, Path
from sandbox_jax.sampling.sampler import Trail
from sandbox_jax.sampling.simulated import SimulatedSampler, unchecked_steps


class NativeSimulatedSampler(KernelWalker, SimulatedSampler):
    def _by_kernel(
        self, path: Path, stop: Array, block: Block, evidence: Evidence, observe: Observer | None, chunk: int
    ) -> tuple[Path, Evidence]:
        tables, none = stages_of(self.game).tables(self.game, block.mean_field), jnp.zeros(0, jnp.int32)

        def run(path: Path, common: list[Array], tally: Tally, q_values: Array, room: int) -> tuple[Any, ...]:
            read = [*common, *tables, none if self._listed is None else self._listed, block.policy]
            sums, blank = tally.reward_sums, jnp.zeros(room, lanes.index)
            changed = [path.state, none if path.met is None else path.met, tally.moves, sums, jnp.zeros_like(sums)]
            changed += [q_values, blank, blank, as_float(blank)]
            state, met, moves, sums, _, q_values, pairs, next_states, rewards = kernel_call(
                self._kernel, len(read), len(changed)
            )(*read, *changed)
            path = path._replace(state=state, met=None if path.met is None else met)
            return path, Trail(pairs, rewards, next_states), Tally(moves, tally.visits, sums), q_values

        return self._walked(run, path, stop, block, evidence, observe, chunk)

    def _unchecked_steps(self, plain: Callable[..., Any], *arguments: Array) -> tuple[Array, Array]:
        # On a GPU, XLA's own code takes all agents at once.
        if not isinstance(self._kernel, CpuKernel):
            return plain(self.game, *arguments)
        return self._either(_crowd_call(self._kernel), plain, self.game, *arguments)


@functools.cache
def _crowd_call(kernel: CpuKernel) -> Callable[..., Any]:
    """`unchecked_steps` by the CPU's kernel. Its derivatives are JAX's own."""

    @jax.custom_jvp
    def call(game: SimulatedGame, key: Array, time: Array, states: Array, actions: Array, mean_field: Array) -> Any:
        read = [time.astype(jnp.uint32), key, actions, *stages_of(game).tables(game, mean_field)]
        return tuple(kernel_call(kernel, len(read), 2)(*read, states, as_float(jnp.zeros(len(states)))))

    call.defjvp(lambda values, changes: jax.jvp(unchecked_steps, values, changes))
    return call
