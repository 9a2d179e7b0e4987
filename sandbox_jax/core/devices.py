"""The devices that work can be put on."""

import contextlib
from typing import Any, NamedTuple

import jax

from sandbox_jax.core import validation

# What every CUDA card lets a block of threads have.
LEAST_SHARED_BYTES = 48 * 1024


class Card(NamedTuple):
    """A device that is no CPU. Only NVIDIA's have a `capability`, such as 90 for an H100."""

    kind: str
    capability: int = 0
    multiprocessors: int = 1
    shared_bytes: int = LEAST_SHARED_BYTES


def card_of(device: jax.Device) -> Card | None:
    if device.platform == "cpu":
        return None
    if "cuda" not in device.client.platform_version.lower():
        return Card(device.device_kind)
    major, minor = device.compute_capability.split(".")
    return Card(device.device_kind, int(major + minor[0]), device.core_count, device.shared_memory_per_block_optin)


def local_devices() -> list[jax.Device]:
    """All of the default platform's, unless the caller has chosen one."""
    chosen = jax.default_device.value
    return [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)


def default_device() -> jax.Device:
    """The device that JAX computes on."""
    return local_devices()[0]


def host_device() -> jax.Device | None:
    """The CPU, unless JAX_PLATFORMS leaves it out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def is_left_open() -> bool:
    """Whether the caller has left the choice between the default device and the CPU to us."""
    return jax.default_device.value is None and host_device() is not None


def where_one_is_soonest(arguments: Any) -> contextlib.AbstractContextManager[Any]:
    """Makes the CPU the default for one long chain of small steps, unless the caller has placed or traced any of it."""
    if card_of(default_device()) is None or not is_left_open():
        return contextlib.nullcontext()
    # Inside a caller's `jit`, even a constant is placed as a tracer.
    is_ours = not validation.is_traced((arguments, jax.device_put(0)))
    if is_ours and not any(getattr(leaf, "committed", False) for leaf in jax.tree.leaves(arguments)):
        return jax.default_device(host_device())
    return contextlib.nullcontext()
