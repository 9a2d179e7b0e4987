"""Run the paths of a caller's `vmap` as lanes of one loop.

A step waits on the one before it, so a single path leaves most of a core idle, while plain `vmap` turns
the step into scatters that XLA:CPU will not compile as one loop. Here a batch becomes a leading lane axis on
flat tables. The CPU takes a step of each lane in turn in one scalar loop, and overlaps them. Other devices
take a step of all lanes at once. One loop body serves both.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from sandbox_jax.core.operators import only_if

# Indices are unsigned, which halves the clamping that XLA puts around each read.
index = np.uint32
# Enough lanes to hide a step's latency, and few enough that their tables stay in cache.
_FEWEST_INTERLEAVED, _MOST_INTERLEAVED = 4, 12

LaneBody = Callable[[Array, Array, Any], Any]


@custom_vmap
def batch_min(value: Array) -> Array:
    """The least value over every enclosing `vmap`. A loop that it bounds keeps all lanes in step."""
    return value


@batch_min.def_vmap
def _batch_min_rule(size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
    return batch_min(value.min(0)), False


def count(*arrays: Array) -> int:
    return max(len(array) for array in arrays)


def over_lanes(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a kernel over lanes into a function of one path, which any `vmap` batches by adding lanes.

    The kernel's arguments have a leading axis of L lanes, or of 1 if all lanes share them. Its results have L.
    Its first argument tells the steps to take, and it is only ever given lanes that share that.
    """

    def in_step(*arrays: Array) -> Any:
        if len(arrays[0]) == 1:
            return kernel(*arrays)

        def alone(lane: Array) -> Any:
            own = (array if len(array) == 1 else array[lane][None] for array in arrays)
            return jax.tree.map(lambda result: result[0], kernel(*own))

        return lax.map(alone, jnp.arange(len(arrays[0])))

    merged_call = custom_vmap(jax.jit(in_step))

    @merged_call.def_vmap
    def rule(size: int, batched: list[bool], *arrays: Array) -> tuple[Any, Any]:
        stacked = [array if flag else array[None] for array, flag in zip(arrays, batched, strict=True)]
        lanes = max(array.shape[1] for array in stacked)

        def merge(array: Array) -> Array:
            rest = array.shape[2:]
            if array.shape[:2] != (1, 1):
                array = jnp.broadcast_to(array, (size, lanes, *rest))
            return array.reshape(len(array) * array.shape[1], *rest)

        merged = merged_call(*map(merge, stacked))
        results = jax.tree.map(lambda result: result.reshape(size, lanes, *result.shape[1:]), merged)
        return results, jax.tree.map(lambda _: True, results)

    @functools.wraps(kernel)
    def one_path(*arrays: Array) -> Any:
        return jax.tree.map(lambda result: result[0], merged_call(*(jnp.asarray(array)[None] for array in arrays)))

    return one_path


class Flat:
    """A table [L or 1, ...] laid flat. Make it outside the loop: XLA counts a reshape inside as a full read."""

    def __init__(self, table: Array) -> None:
        if table.size >= 2**32:
            raise ValueError(f"A batch of tables has {table.size:,} entries, past 2³²: run fewer paths at once.")
        self.entries = table.ravel()
        self.width = table.shape[-1]
        self._stride = table.size // len(table) if len(table) > 1 else 0

    def origin(self, lane: Array) -> Array | np.uint32:
        """Where a lane's part begins."""
        return lane * index(self._stride) if self._stride else index(0)

    def read(self, lane: Array, at: Any) -> Array:
        return load(self.entries, self.origin(lane) + at)


def load(flat: Array, at: Any, width: int | None = None) -> Array:
    """flat[at], or the `width` entries from there, for one index or a vector of them."""
    if jnp.ndim(at):
        return jax.vmap(lambda one: load(flat, one, width))(at)
    row = lax.dynamic_slice(flat, (at,), (width or 1,), allow_negative_indices=False)
    return row if width else row[0]


def store(flat: Array, at: Array, value: Array) -> Array:
    if at.ndim:
        return flat.at[at].set(value, unique_indices=True, indices_are_sorted=True, mode="promise_in_bounds")
    return lax.dynamic_update_slice(flat, value[None], (at,), allow_negative_indices=False)


def scan_steps(body: Callable[[Any, Any], Any], steps: Array, chunk: int, carry: Any) -> Any:
    """carry = body(t, carry) for each t under `steps`, which is at most `chunk`.

    A whole chunk is a scan, whose length a GPU need not ask the host for at each step. Only the rest of a block has a
    length that is not known when it is compiled.
    """

    def step(loop: tuple[Array, Any], _: None) -> tuple[tuple[Array, Any], None]:
        # XLA merges a signed count with the scan's own. The mask tells LLVM that it is not negative.
        return (loop[0] + 1, body((loop[0] & (2**31 - 1)).astype(index), loop[1])), None

    def whole(carry: Any) -> Any:
        return lax.scan(step, (jnp.int32(0), carry), length=chunk)[0][1]

    carry = only_if(is_whole := steps == chunk, whole, carry)
    return lax.fori_loop(index(0), jnp.where(is_whole, 0, steps).astype(index), body, carry)


def for_each_step(body: LaneBody, lanes: int, steps: Array, chunk: int, carry: Any) -> Any:
    """carry = body(lane, step, carry) for every lane and each of `steps` ≤ `chunk`, each lane's in order."""
    cpu, default = (
        functools.partial(order, jax.jit(body), lanes, steps, chunk) for order in (interleaved, side_by_side)
    )
    return lax.platform_dependent(carry, cpu=cpu, default=default)


def interleaved(body: LaneBody, lanes: int, steps: Array, chunk: int, carry: Any) -> Any:
    widths = range(_MOST_INTERLEAVED, _FEWEST_INTERLEAVED - 1, -1)
    width = index(next((width for width in widths if lanes % width == 0), lanes))

    def run_group(group: Any, carry: Any) -> Any:
        def step(i: Array, carry: Any) -> Any:
            return body(group * width + lax.rem(i, width), lax.div(i, width), carry)

        return scan_steps(step, steps * int(width), chunk * int(width), carry)

    if width == lanes:
        return run_group(index(0), carry)
    return lax.fori_loop(index(0), index(lanes // width), run_group, carry)


def side_by_side(body: LaneBody, lanes: int, steps: Array, chunk: int, carry: Any) -> Any:
    every_lane = jnp.arange(lanes, dtype=index)
    return scan_steps(lambda step, carry: body(every_lane, jnp.full(lanes, step), carry), steps, chunk, carry)
