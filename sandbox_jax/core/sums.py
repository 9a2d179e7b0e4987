"""Sums by group, in an order that is the same at every call.

A GPU scatters floats by atomic sums, in whatever order its threads come. XLA's remedy sorts all the entries of a
batch at each call, which takes longer than the steps between two of them.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

# Up to this many groups, one pass that holds each value against every group is quicker than a sort and a scan.
_FEW_GROUPS = 256


@jax.jit
def added_by_group(start: Array, groups: Array, values: Array) -> Array:
    """start [G], with each of the values [...] added at its group [...]."""
    in_order = _by_masks if len(start) <= _FEW_GROUPS else _by_sorting
    return lax.platform_dependent(start, groups, values, cpu=_by_scatter, default=in_order)


def _by_scatter(start: Array, groups: Array, values: Array) -> Array:
    return start.at[groups].add(values)


def _by_masks(start: Array, groups: Array, values: Array) -> Array:
    each = jnp.arange(len(start), dtype=groups.dtype)[:, None]
    return start + jnp.where(groups.reshape(1, -1) == each, values.reshape(1, -1), 0).sum(1)


def _by_sorting(start: Array, groups: Array, values: Array) -> Array:
    """Only the groups are sorted, so a batch that shares them sorts once."""
    places = jnp.arange(groups.size, dtype=jnp.int32)
    groups, order = lax.sort_key_val(groups.ravel(), places)

    def double(sums: Array, reach: Array) -> tuple[Array, None]:
        """Each entry then holds the sum of twice as many before it in its group."""
        earlier = jnp.maximum(places - reach, 0)
        return sums + jnp.where((places >= reach) & (groups[earlier] == groups), sums[earlier], 0), None

    reaches = 1 << jnp.arange((groups.size - 1).bit_length(), dtype=jnp.int32)
    sums = lax.scan(double, values.ravel()[order], reaches)[0]
    last = jnp.full(len(start), -1, jnp.int32).at[groups].max(places)
    return start + jnp.where(last >= 0, sums[last], 0)
