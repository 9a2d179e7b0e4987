"""Sampling a game from its tables with the compiled kernel. Any `vmap` around it makes one call for the batch."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.core.operators import PowerLaw, as_float
from sandbox_jax.estimation.counts import Tally
from sandbox_jax.games.tabular import TabularGame
from sandbox_jax.sampling import lanes
from sandbox_jax.sampling.native.build import CpuKernel
from sandbox_jax.sampling.native.cuda import CardKernel
from sandbox_jax.sampling.paths import Block, Evidence, Observer, Path
from sandbox_jax.sampling.tabular import Tables, TabularSampler

Kernel = CpuKernel | CardKernel


@functools.cache
def kernel_call(kernel: Kernel) -> Callable[..., Any]:
    """The kernel as a function of one path's arrays, in the order of call.h, to its state, counts, Q and trail."""

    def call(*arrays: Array) -> list[Array]:
        count = lanes.count(*arrays)
        return kernel(*arrays[:5], *(jnp.broadcast_to(array, (count, *array.shape[1:])) for array in arrays[5:]))

    return lanes.over_lanes(call)


class NativeSampler(TabularSampler):
    """With a `platform`, a program that is placed on any other takes the scan. Without, the kernel alone is traced."""

    def __init__(self, game: TabularGame, kernel: Kernel, platform: str) -> None:
        super().__init__(game)
        self._call, self._platform = kernel_call(kernel), platform

    def _count(self, *arguments: Any) -> tuple[Path, Evidence]:
        native, scan = (functools.partial(each, *arguments) for each in (self._by_kernel, super()._count))
        return lax.platform_dependent(default=scan, **{self._platform: native}) if self._platform else native()

    def _by_kernel(
        self,
        tables: Tables,
        path: Path,
        stop: Array,
        block: Block,
        evidence: Evidence,
        observe: Observer | None,
        chunk: int,
    ) -> tuple[Path, Evidence]:
        def run(path: Path, count: Array, tally: Tally, q_values: Any, q_step: Any, room: int) -> tuple[Any, ...]:
            """The last state, the tally, Q if it is given, and the moves [room] after `count` steps."""
            q_step = q_step or PowerLaw(0.0, 0.0)
            state, counts, learned, moves = self._call(
                jnp.stack([path.step, count]).astype(jnp.int32),
                jnp.append(path.key, path.episode.astype(jnp.uint32)),
                jnp.stack([self.shape.discount, as_float(q_step.scale), as_float(q_step.decay)]),
                tables.thresholds,
                self._arrivals[: tally.moves.size],
                block.policy,
                tables.rewards,
                path.state,
                tally.moves,
                as_float(jnp.zeros(0)) if q_values is None else q_values,
                jnp.zeros(room, lanes.index),
            )
            return state, tally._replace(moves=counts), None if q_values is None else learned, moves

        def draw(path: Path, steps: Array, count: Array, tally: Tally) -> tuple[Array, Array, Tally]:
            _, tally, _, moves = run(path, count, tally, None, None, len(steps))
            return moves, tables.rewards, tally

        # The kernel knows one kind of schedule. For anything else it hands back its moves, a chunk at a time.
        if observe is not None or not isinstance(block.q_step, PowerLaw | None):
            return self._in_chunks(draw, path, stop, block, evidence, observe, chunk)
        count = jnp.maximum(stop - path.step, 0)
        state, tally, q_values, _ = run(path, count, evidence.tally, evidence.q_values, block.q_step, 0)
        return path._replace(step=path.step + count, state=state), Evidence(tally, q_values, evidence.notes)
