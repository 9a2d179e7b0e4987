"""Which loop takes the steps: the compiled kernel, or the scan that always works."""

import functools
import logging
from dataclasses import dataclass
from pathlib import Path

import jax

from sandbox_jax.core import devices, messages
from sandbox_jax.core.devices import Card
from sandbox_jax.core.disk import cache_folder
from sandbox_jax.core.operators import as_float
from sandbox_jax.games.base import Game
from sandbox_jax.games.tabular import TabularGame
from sandbox_jax.sampling.native import build, cuda, proof
from sandbox_jax.sampling.native.sampler import Kernel, NativeSampler
from sandbox_jax.sampling.sampler import Sampler
from sandbox_jax.sampling.simulated import SimulatedSampler
from sandbox_jax.sampling.tabular import TabularSampler

BACKENDS = ("auto", "scan", "native")


@jax.tree_util.register_static
@dataclass(frozen=True)
class Backend:
    """The kernel, or None for the scan; and its platform, unless the program is sure to run there."""

    kernel: Kernel | None = None
    platform: str = ""

    @property
    def name(self) -> str:
        return "native" if self.kernel else "scan"


SCAN = Backend()
# `jax.eval_shape` would leave an entry in JAX's caches at each call.
_successors = jax.jit(Game.successors)


def choose_backend(request: str, game: Game, card: Card | None = None) -> Backend:
    """The backend for "auto", "scan" or "native", on the CPU or on the card that is the default device."""
    messages.known(request, BACKENDS, "backend")
    if request == "scan":
        return SCAN
    outcome = kernel_for(game, card)
    if isinstance(outcome, Backend):
        return outcome
    if request == "native":
        raise ValueError(f'backend = "native" cannot run: {outcome}. Use "auto" or "scan" to go without it.')
    say_once(f'sandbox_jax uses the scan, not the faster kernel: {outcome}. backend="scan" hides this line.')
    return SCAN


def sampler_of(game: Game, backend: Backend = SCAN) -> Sampler:
    if isinstance(game, TabularGame):
        return NativeSampler(game, backend.kernel, backend.platform) if backend.kernel else TabularSampler(game)
    return SimulatedSampler(game)


def sizes_of(game: Game) -> build.Sizes:
    successors = _successors.eval_shape(game)
    slots = game.num_states if successors is None else successors.shape[-1]
    return build.Sizes(game.num_states, game.num_actions, slots, successors is None, as_float(0).itemsize == 8)


def kernel_for(game: Game, card: Card | None) -> Backend | str:
    """The kernel, built and loaded; or why there is none."""
    if not isinstance(game, TabularGame):
        return "a simulator has no tables for the kernel to draw from"
    if card is None:
        return _for_cpu(build.cpu_toolchain(), sizes_of(game), cache_folder())
    if not card.capability:
        return f"there is no kernel for {card.kind}"
    return _for_card(card, sizes_of(game), cache_folder())


@functools.cache
def say_once(line: str) -> None:
    logging.getLogger("sandbox_jax").warning(line)


@functools.cache
def _for_cpu(toolchain: build.Toolchain, sizes: build.Sizes, folder: Path) -> Backend | str:
    try:
        return Backend(build.loaded(build.library(toolchain, sizes, folder)), "cpu")
    except build.BuildError as error:
        return str(error)


@functools.cache
def _for_card(card: Card, sizes: build.Sizes, folder: Path) -> Backend | str:
    try:
        proof.require_right(kernel := cuda.built(sizes, card), sizes, card, folder)
    except build.BuildError as error:
        return str(error)
    return Backend(kernel, {"gpu": "cuda"}.get(platform := devices.default_device().platform, platform))
