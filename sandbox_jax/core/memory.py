"""Refuse work that cannot fit in memory, before any of it is allocated."""

import math
from typing import Any

import jax
from rich.filesize import decimal

from sandbox_jax.core.devices import default_device
from sandbox_jax.core.limits import host_bytes


def device_bytes(device: jax.Device | None = None) -> int:
    """The memory of a device, or of the default one. A CPU reports none of its own."""
    return ((device or default_device()).memory_stats() or {}).get("bytes_limit") or host_bytes()


def tree_bytes(tree: Any) -> int:
    """The size of a pytree of arrays, or of their shapes from `jax.eval_shape`."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def require(needed: int, available: int, what: str, remedy: str) -> None:
    if needed > available:
        raise ValueError(
            f"{what} would need about {decimal(needed)}, and the limit here is {decimal(available)}. {remedy}"
        )
