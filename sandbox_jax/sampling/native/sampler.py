"""Walking with a compiled kernel, and the one for tables. Any `vmap` around it makes one call for the batch."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.core.operators import PowerLaw, as_float
from sandbox_jax.estimation.counts import Tally
from sandbox_jax.games.base import Game
from sandbox_jax.sampling import lanes
from sandbox_jax.sampling.native.build import CpuKernel
from sandbox_jax.sampling.native.cuda import CardKernel
from sandbox_jax.sampling.paths import Block, Evidence, Observer, Path
from sandbox_jax.sampling.sampler import Sampler, Trail
from sandbox_jax.sampling.tabular import Tables, TabularSampler

Kernel = CpuKernel | CardKernel
# From a path, the arrays that every kernel reads first, a tally, Q and the room in a trail: the path at its last state,
# the trail, the tally and Q. An empty Q is not learned.
Run = Callable[[Path, list[Array], Tally, Array, int], tuple[Any, ...]]


@functools.cache
def kernel_call(kernel: Kernel, shared: int, changed: int) -> Callable[..., Any]:
    """The kernel as a function of one path's arrays, to the last so many, which it changes.

    Of the first so many, a batch holds only one copy if its paths agree.
    """

    def call(*arrays: Array) -> list[Array]:
        count = lanes.count(*arrays)
        own = (jnp.broadcast_to(array, (count, *array.shape[1:])) for array in arrays[shared:])
        every = [*arrays[:shared], *own]
        return kernel(every[:-changed], every[-changed:])

    return lanes.over_lanes(call)


def tabular_call(kernel: Kernel) -> Callable[..., Any]:
    """From arrays in the order of batch.h, to the state, the counts, Q and the trail."""
    return kernel_call(kernel, 5, 4)


class KernelWalker(Sampler):
    """With a `platform`, a program that is placed on any other takes the scan. Without, the kernel alone is traced."""

    _by_kernel: Callable[..., tuple[Path, Evidence]]

    def __init__(self, game: Game, kernel: Kernel, platform: str) -> None:
        super().__init__(game)
        self._kernel, self._platform = kernel, platform

    def _count(self, *arguments: Any) -> tuple[Path, Evidence]:
        return self._either(self._by_kernel, super()._count, *arguments)  # type: ignore[misc]

    def _either(self, native: Callable[..., Any], plain: Callable[..., Any], *arguments: Any) -> Any:
        native, plain = (functools.partial(each, *arguments) for each in (native, plain))
        return lax.platform_dependent(default=plain, **{self._platform: native}) if self._platform else native()

    def _walked(
        self, run: Run, path: Path, stop: Array, block: Block, seen: Evidence, observe: Observer | None, chunk: int
    ) -> tuple[Path, Evidence]:
        # The kernel knows one kind of schedule. For any other it hands back its steps, a chunk at a time.
        law = block.q_step if isinstance(block.q_step, PowerLaw) else None
        constants = jnp.stack([self.shape.discount, *map(as_float, (law.scale, law.decay) if law else (0, 0))])

        def take(path: Path, room: int, count: Array, seen: Evidence) -> tuple[Path, Trail, Evidence]:
            span, seed = jnp.stack([path.step, count]), jnp.append(path.key, path.episode.astype(jnp.uint32))
            q_values = seen.q_values if law else as_float(jnp.zeros(0))
            path, trail, tally, q_values = run(
                path, [span.astype(jnp.int32), seed, constants], seen.tally, q_values, room
            )
            return path, trail, Evidence(tally, q_values if law else seen.q_values, seen.notes)

        def draw(path: Path, steps: Array, count: Array, seen: Evidence) -> tuple[Path, Trail, Evidence]:
            return take(path, len(steps), count, seen)

        left = block._replace(q_step=None) if law else block
        if observe is not None or left.q_step is not None:
            return self._in_chunks(draw, path, stop, left, seen, observe, chunk)
        path, _, seen = take(path, 0, count := jnp.maximum(stop - path.step, 0), seen)
        return path._replace(step=path.step + count), seen


class NativeSampler(KernelWalker, TabularSampler):
    def _by_kernel(self, tables: Tables, path: Path, stop: Array, block: Block, *rest: Any) -> tuple[Path, Evidence]:
        def run(path: Path, common: list[Array], tally: Tally, q_values: Array, room: int) -> tuple[Any, ...]:
            read = [*common, tables.thresholds, self._arrivals[: tally.moves.size], block.policy, tables.rewards]
            changed = [path.state, tally.moves, q_values, jnp.zeros(room, lanes.index)]
            state, counts, q_values, moves = tabular_call(self._kernel)(*read, *changed)
            return path._replace(state=state), Trail(moves, tables.rewards), tally._replace(moves=counts), q_values

        return self._walked(run, path, stop, block, *rest)
