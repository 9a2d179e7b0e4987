"""Which loop takes the steps: the compiled kernel, or the scan that always works."""

import functools
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from sandbox_jax.core import devices, messages
from sandbox_jax.core.devices import Card
from sandbox_jax.core.disk import cache_folder
from sandbox_jax.core.operators import as_float
from sandbox_jax.estimation.slots import spare_slots
from sandbox_jax.games.base import Game
from sandbox_jax.games.simulated import SimulatedGame
from sandbox_jax.games.tabular import TabularGame
from sandbox_jax.sampling.native import build, cuda, proof
from sandbox_jax.sampling.native.headers import headers_of
from sandbox_jax.sampling.native.sampler import Kernel, NativeSampler
from sandbox_jax.sampling.native.simulator import NativeSimulatedSampler
from sandbox_jax.sampling.native.stages import stages_of
from sandbox_jax.sampling.sampler import Sampler
from sandbox_jax.sampling.simulated import PopulationsSampler, SimulatedSampler
from sandbox_jax.sampling.tabular import TabularSampler
from sandbox_jax.translation.code import UntranslatableError

BACKENDS = ("auto", "scan", "native")


@jax.tree_util.register_static
@dataclass(frozen=True)
class Backend:
    """The kernel, or None for the scan; and its platform, unless the program is sure to run there.

    A simulator of several populations has a kernel for each.
    """

    kernel: Kernel | tuple[Kernel, ...] | None = None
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


def crowd_backend(game: Game) -> Backend:
    """The backend for steps of many agents at once. Those of tables, and all on a GPU, are quick in plain JAX."""
    if isinstance(game, TabularGame) or devices.card_of(devices.default_device()):
        return SCAN
    if isinstance(outcome := kernel_for(game, None), Backend):
        return outcome
    say_once(f"sandbox_jax steps the agents in plain JAX, not with the faster kernel: {outcome}.")
    return SCAN


def sampler_of(game: Game, backend: Backend = SCAN) -> Sampler:
    if alone := _each_alone(game):
        kernels: Any = backend.kernel or [None] * len(alone)
        own: Any = [
            _sampler(each, Backend(kernel, backend.platform)) for each, kernel in zip(alone, kernels, strict=True)
        ]
        return PopulationsSampler(game, own)
    return _sampler(game, backend)


def _each_alone(game: Game) -> list[SimulatedGame]:
    return game.each_alone() if isinstance(game, SimulatedGame) else []


def _sampler(game: Game, backend: Backend) -> Sampler:
    kinds: Any = (
        (TabularSampler, NativeSampler) if isinstance(game, TabularGame) else (SimulatedSampler, NativeSimulatedSampler)
    )
    return kinds[1](game, backend.kernel, backend.platform) if backend.kernel else kinds[0](game)


def sizes_of(game: Game) -> build.Sizes:
    successors = _successors.eval_shape(game)
    slots = game.met_slots or (game.num_states if successors is None else successors.shape[-1])
    is_dense, float64 = successors is None and not game.met_slots, as_float(0).itemsize == 8
    return build.Sizes(game.num_states, game.num_actions, slots, is_dense, float64, spare_slots(game.met_slots))


def kernel_for(game: Game, card: Card | None) -> Backend | str:
    """The kernel, built and loaded; or why there is none."""
    if not (alone := _each_alone(game)):
        return _kernel_for(game, card)
    outcomes: list[Any] = [_kernel_for(each, card) for each in alone]
    failures = [each for each in outcomes if isinstance(each, str)]
    return failures[0] if failures else Backend(tuple(each.kernel for each in outcomes), outcomes[0].platform)


def _kernel_for(game: Game, card: Card | None) -> Backend | str:
    if card is not None and not card.capability:
        return f"there is no kernel for {card.kind}"
    try:
        written = headers_of(stages_of(game), card is None) if isinstance(game, SimulatedGame) else ()
    except UntranslatableError as error:
        return f"the step of {game.name} {error}"
    except Exception as error:
        # A step may hold any primitive, a user's own among them. The scan runs whatever JAX can.
        return f"the step of {game.name} cannot be written out: {type(error).__name__}: {build.first_error(str(error))}"
    if card is None:
        return _for_cpu(build.cpu_toolchain(for_simulator=bool(written)), sizes_of(game), cache_folder(), written)
    return _for_card(card, sizes_of(game), cache_folder(), written)


@functools.cache
def say_once(line: str) -> None:
    logging.getLogger("sandbox_jax").warning(line)


@functools.cache
def _for_cpu(toolchain: build.Toolchain, sizes: build.Sizes, folder: Path, written: build.Headers) -> Backend | str:
    try:
        return Backend(build.loaded(build.library(toolchain, sizes, folder, written)), "cpu")
    except build.BuildError as error:
        return str(error)


@functools.cache
def _for_card(card: Card, sizes: build.Sizes, folder: Path, written: build.Headers) -> Backend | str:
    try:
        kernel = cuda.built(sizes, card, written)
        if written:
            proof.require_right_for_simulators(sizes.float64, card, folder)
        else:
            proof.require_right_for_tables(kernel, sizes, card, folder)
    except build.BuildError as error:
        return str(error)
    return Backend(kernel, {"gpu": "cuda"}.get(platform := devices.default_device().platform, platform))
