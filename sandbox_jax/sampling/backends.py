"""Which loop takes the steps: the compiled kernel, or the scan that always works."""

import functools
import logging
from dataclasses import dataclass
from pathlib import Path

import jax

from sandbox_jax.core import memory, messages
from sandbox_jax.core.disk import cache_folder
from sandbox_jax.core.operators import as_float
from sandbox_jax.games.base import Game
from sandbox_jax.games.tabular import TabularGame
from sandbox_jax.sampling.native import build
from sandbox_jax.sampling.native.sampler import NativeSampler
from sandbox_jax.sampling.sampler import Sampler
from sandbox_jax.sampling.simulated import SimulatedSampler
from sandbox_jax.sampling.tabular import TabularSampler

BACKENDS = ("auto", "scan", "native")
# Set this once scripts/gpu_check.py has passed on a real GPU. Until then only "native" takes the CUDA kernel.
CUDA_KERNEL_HAS_PASSED = False


@jax.tree_util.register_static
@dataclass(frozen=True)
class Backend:
    """The kernel's name in `jax.ffi`, empty for the scan; and its platform, unless the program is sure to run there."""

    target: str = ""
    platform: str = ""

    @property
    def name(self) -> str:
        return "native" if self.target else "scan"


SCAN = Backend()
# `jax.eval_shape` would leave an entry in JAX's caches at each call.
_successors = jax.jit(Game.successors)


def choose_backend(request: str, game: Game) -> Backend:
    """The backend for "auto", "scan" or "native" on the default device, with the kernel built and loaded."""
    messages.known(request, BACKENDS, "backend")
    if request == "scan":
        return SCAN
    outcome = _kernel_for(game, insisted=request == "native")
    if isinstance(outcome, Backend):
        return outcome
    if request == "native":
        raise ValueError(f'backend = "native" cannot run: {outcome}. Use "auto" or "scan" to go without it.')
    _say_once(f'sandbox_jax uses the scan, not the faster kernel: {outcome}. backend="scan" hides this line.')
    return SCAN


def sampler_of(game: Game, backend: Backend = SCAN) -> Sampler:
    if isinstance(game, TabularGame):
        return NativeSampler(game, backend.target, backend.platform) if backend.target else TabularSampler(game)
    return SimulatedSampler(game)


def sizes_of(game: Game) -> build.Sizes:
    successors = _successors.eval_shape(game)
    slots = game.num_states if successors is None else successors.shape[-1]
    return build.Sizes(game.num_states, game.num_actions, slots, successors is None, as_float(0).itemsize == 8)


def _kernel_for(game: Game, insisted: bool) -> Backend | str:
    """The backend, or why there is none."""
    device = memory.default_device()
    if not isinstance(game, TabularGame):
        return "a simulator has no tables for the kernel to draw from"
    if device.platform == "cpu":
        return _loaded(build.cpu_toolchain(), sizes_of(game), cache_folder(), "cpu")
    if "cuda" not in device.client.platform_version.lower():
        return f"there is no kernel for {device.device_kind}"
    if not (insisted or CUDA_KERNEL_HAS_PASSED):
        return 'the CUDA kernel has not yet been run on a GPU, so only backend="native" takes it'
    return _loaded(build.cuda_toolchain(device.compute_capability), sizes_of(game), cache_folder(), "cuda")


@functools.cache
def _loaded(toolchain: build.Toolchain, sizes: build.Sizes, folder: Path, platform: str) -> Backend | str:
    try:
        path = build.library(toolchain, sizes, folder)
        return Backend(build.registered(path, {"cuda": "CUDA"}.get(platform, platform)), platform)
    except build.BuildError as error:
        return str(error)


@functools.cache
def _say_once(line: str) -> None:
    logging.getLogger("sandbox_jax").warning(line)
