"""Sampling a game from its tables with the compiled kernel. Any `vmap` around it makes one call for the batch."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.game import TabularGame
from sandbox_jax.operators import PowerLaw, as_float
from sandbox_jax.rollout import lanes
from sandbox_jax.rollout.environment import CHUNK, Consumer, Path, Tally, count_only
from sandbox_jax.rollout.tabular import Tables, TabularEnvironment

_NO_STEP_SIZES = PowerLaw(0.0, 0.0)


@functools.cache
def kernel_call(target: str) -> Callable[..., Any]:
    """The kernel as a function of one path's arrays, in the order of call.h, to its state, counts, Q and trail."""

    def call(*arrays: Array) -> tuple[Array, ...]:
        count = lanes.count(*arrays)
        own = [jnp.broadcast_to(array, (count, *array.shape[1:])) for array in arrays[5:]]
        outputs = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in own[2:]]
        in_place = {7 + place: place for place, output in enumerate(outputs) if output.size}
        return tuple(jax.ffi.ffi_call(target, outputs, input_output_aliases=in_place)(*arrays[:5], *own))

    return lanes.over_lanes(call)


class NativeEnvironment(TabularEnvironment):
    """The kernel runs on the platform that it was built for. A program placed on another takes the scan."""

    def __init__(self, game: TabularGame, target: str, platform: str) -> None:
        super().__init__(game)
        self._call, self._platform = kernel_call(target), platform
        self._scan = TabularEnvironment(game)

    def walk(
        self,
        path: Path,
        stop: Array,
        policy: Array,
        mean_field: Array,
        tally: Tally,
        consume: Consumer = count_only,
        carry: Any = None,
        chunk: int = CHUNK,
    ) -> tuple[Path, Tally, Any]:
        def native() -> tuple[Path, Tally, Any]:
            tables = self._tables(policy, mean_field)

            def sample(path: Path, steps: Array, count: Array, counts: Array) -> tuple[Array, Array, Array]:
                _, counts, _, moves = self._run(path, count, tables, counts, room=len(steps))
                return moves, tables.rewards, counts

            if consume is count_only:
                walked, counts, _, _ = self._run(path, stop - path.step, tables, tally.moves)
                return walked, self._tallied(tally, counts, tables), carry
            walked, counts, consumed = self._in_chunks(sample, path, stop, tally.moves, consume, carry, chunk)
            return walked, self._tallied(tally, counts, tables), consumed

        scan = functools.partial(self._scan.walk, path, stop, policy, mean_field, tally, consume, carry, chunk)
        return lax.platform_dependent(default=scan, **{self._platform: native})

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
        arguments = (path, stop, policy, mean_field, tally, q_values, step_sizes, chunk)
        if not isinstance(step_sizes, PowerLaw):
            return super().walk_q_learning(*arguments)

        def native() -> tuple[Path, Tally, Array]:
            tables = self._tables(policy, mean_field)
            walked, counts, learned, _ = self._run(path, stop - path.step, tables, tally.moves, q_values, step_sizes)
            return walked, self._tallied(tally, counts, tables), learned

        scan = functools.partial(self._scan.walk_q_learning, *arguments)
        return lax.platform_dependent(default=scan, **{self._platform: native})

    def _run(
        self,
        path: Path,
        count: Array,
        tables: Tables,
        counts: Array,
        q_values: Array | None = None,
        step_sizes: PowerLaw = _NO_STEP_SIZES,
        room: int = 0,
    ) -> tuple[Path, Array, Array, Array]:
        """The path, the counts, Q if it is given, and the moves [room] after `count` steps."""
        count = jnp.maximum(count, 0)
        state, counts, q_values, moves = self._call(
            jnp.stack([path.step, count]).astype(jnp.int32),
            jnp.append(path.key, path.episode.astype(jnp.uint32)),
            jnp.stack([self.discount, as_float(step_sizes.scale), as_float(step_sizes.decay)]),
            tables.move_thresholds,
            self._arrivals[: counts.size],
            tables.action_thresholds,
            tables.rewards,
            path.state,
            counts,
            as_float(jnp.zeros(0)) if q_values is None else q_values,
            jnp.zeros(room, lanes.index),
        )
        return path._replace(step=path.step + count, state=state), counts, q_values, moves
