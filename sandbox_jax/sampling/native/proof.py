"""A GPU's kernel earns its place: on the card itself, it must take the steps that the scan takes."""

import contextlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jax import Array

from sandbox_jax.core import devices
from sandbox_jax.core.compiling import compiled_for_card
from sandbox_jax.core.devices import Card
from sandbox_jax.core.operators import PowerLaw, as_float, in_working_precision
from sandbox_jax.estimation.slots import spare_slots
from sandbox_jax.games.simulated import SimulatedGame, simulated_game
from sandbox_jax.sampling import loops, noise
from sandbox_jax.sampling.native import build, cuda
from sandbox_jax.sampling.native.build import BuildError, Sizes
from sandbox_jax.sampling.native.headers import headers_of
from sandbox_jax.sampling.native.sampler import Kernel, tabular_call
from sandbox_jax.sampling.native.simulator import NativeSimulatedSampler
from sandbox_jax.sampling.native.stages import stages_of
from sandbox_jax.sampling.paths import Block, Evidence, Samples
from sandbox_jax.sampling.paths import Path as WalkedPath
from sandbox_jax.sampling.simulated import SimulatedSampler

# Two walks, each past a byte's count and ending within a chunk. The paths fill one block and begin another.
_STEPS, _PATHS = 301, 35
# A large game gets fewer paths, so that their tables stay under this many entries.
_MOST_MOVES = 2**24
# In roundings: the card may fuse a product and a sum, and has its own exp and log.
_Q_TOLERANCE = 100


def require_right_for_tables(kernel: Kernel, sizes: Sizes, card: Card, folder: Path) -> None:
    _require_right(kernel, partial(_agrees, kernel, sizes), card, folder)


def require_right_for_simulators(float64: bool, card: Card, folder: Path) -> None:
    """One simulator stands for all, since a user's own may have only traced numbers to try it with."""
    with jax.core.eval_context():
        game = _some_simulator()
        sizes = Sizes(game.num_states, game.num_actions, game.met_slots, False, float64, spare_slots(game.met_slots))
        kernel = cuda.built(sizes, card, headers_of(stages_of(game), False))
    _require_right(kernel, partial(_simulates_alike, kernel, game), card, folder)


def _require_right(kernel: Kernel, agrees: Callable[[], bool], card: Card, folder: Path) -> None:
    """Raise a `BuildError` unless the kernel passes on the default device. An outcome is kept in the folder."""
    key = build.digest((vars(kernel), card, cuda.driver_version(), jaxlib.__version__))
    passed, failed = (folder / f"check-{key}.{outcome}" for outcome in ("passed", "failed"))
    with contextlib.suppress(OSError):
        if passed.exists():
            return
    if failed in folder.glob(failed.name):
        raise BuildError(f"it has failed its check on {card.kind}; delete '{failed}' to check it again")
    try:
        # The caller may be tracing.
        with jax.core.eval_context():
            is_right = agrees()
    except jax.errors.JaxRuntimeError as error:
        # This may be a full card, so it is not kept.
        raise BuildError(f"it did not run on {card.kind}: {build.first_error(str(error))}") from error
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (passed if is_right else failed).touch()
    if not is_right:
        raise BuildError(f"it failed its check on {card.kind}, where it took other steps than the scan")


def _agrees(kernel: Kernel, sizes: Sizes) -> bool:
    def both_ways(walk: Any, own: Any, shared: Any) -> Any:
        """With a kernel and step sizes for each path, and with one for all."""
        one = jax.tree.map(lambda table: table[0], shared)
        return jax.vmap(walk)(own, shared), jax.vmap(walk, (0, None))(own, one)

    return _are_alike(
        partial(both_ways, partial(_by_kernel, kernel)), partial(both_ways, _by_scan), *_random_tables(sizes)
    )


def _are_alike(on_card: Callable[..., Any], on_host: Callable[..., Any], *arguments: Any) -> bool:
    found = compiled_for_card(jax.jit(on_card).lower(*arguments))(*arguments)
    with jax.default_device(devices.host_device()):
        right = jax.jit(on_host)(*arguments)
    rounding = _Q_TOLERANCE * np.finfo(as_float(0).dtype).eps
    return all(
        np.allclose(x, y, rounding, rounding) if x.dtype.kind == "f" else np.array_equal(x, y)
        for x, y in zip(*(jax.tree.leaves(jax.device_get(each)) for each in (found, right)), strict=True)
    )


def _random_tables(sizes: Sizes) -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]:
    """For each path: its seed, state, policy, rewards and Q; and its constants, move thresholds and arrivals."""
    rng, real = np.random.default_rng(0), np.float64 if sizes.float64 else np.float32
    paths = int(np.clip(_MOST_MOVES // (sizes.states * sizes.actions * sizes.slots), 2, _PATHS))
    pairs = (paths, sizes.states, sizes.actions)

    def thresholds(*shape: int) -> np.ndarray:
        table = np.sort(rng.integers(2**noise.DRAW_BITS, size=shape, dtype=np.int32))
        table[..., -1] = 2**noise.DRAW_BITS
        return table

    seeds, states = rng.integers(2**32, size=(paths, 3), dtype=np.uint32), rng.integers(sizes.states, size=paths)
    arrivals = rng.integers(sizes.states, size=(*pairs, 0 if sizes.dense else sizes.slots), dtype=np.uint32)
    own = (seeds, states.astype(np.int32), thresholds(*pairs), *rng.normal(size=(2, *pairs)).astype(real))
    return own, (rng.random((paths, 3)).astype(real), thresholds(*pairs, sizes.slots), arrivals.reshape(paths, -1))


def _by_kernel(kernel: Kernel, own: tuple[Array, ...], shared: tuple[Array, ...]) -> tuple[Array, ...]:
    """The moves of a walk; and the state, the counts and Q after the same walk in two halves, as a loop on the card."""
    (seed, state, policy, rewards, q_values), counts = own, jnp.zeros(shared[1].shape, jnp.int32)

    def walk(done: Any, steps: int, *tables: Array) -> Any:
        return tabular_call(kernel)(jnp.array([done, steps], jnp.int32), seed, *shared, policy, rewards, *tables)

    def half(loop: Any) -> Any:
        return loop[0] + _STEPS, *walk(loop[0], _STEPS, *loop[1:], jnp.zeros(0, jnp.uint32))[:3]

    moves = walk(0, 2 * _STEPS, state, counts, q_values[:0, 0], jnp.zeros(2 * _STEPS, jnp.uint32))[3]
    return moves, *jax.lax.while_loop(lambda loop: loop[0] <= _STEPS, half, (jnp.int32(0), state, counts, q_values))[1:]


def _by_scan(own: tuple[Array, ...], shared: tuple[Array, ...]) -> tuple[Array, ...]:
    (seed, state, policy, rewards, q_values), ((discount, scale, decay), thresholds, arrivals) = own, shared
    count, steps, size = jnp.int32(2 * _STEPS), jnp.arange(1, 2 * _STEPS + 2, dtype=jnp.int32), len(policy)
    arrivals = jnp.append(arrivals, jnp.arange(size, dtype=jnp.uint32)) if arrivals.size else arrivals
    moves = loops.walk(count, state, loops.paired(*noise.draws(seed[:2], seed[2], steps)), policy, thresholds, arrivals)
    counts = loops.count_moves(count, jnp.zeros(thresholds.shape, jnp.int32), moves)
    step_sizes = as_float(PowerLaw(scale, decay)(steps))
    q_values = loops.q_learn(count, q_values, moves, arrivals, rewards, step_sizes, discount)
    return moves[:-1], arrivals[moves[-2]] if arrivals.size else moves[-2] % size, counts, q_values


def _some_simulator() -> SimulatedGame:
    """It has a table, a loop and a logarithm, and more next states than slots. No rounding can tip its draws."""

    def step(key: Array, state: Array, action: Array, mean_field: Array, _: Any) -> tuple[Array, Array]:
        leap, stride = jax.random.randint(key, (2,), 0, 9)
        far = jax.lax.while_loop(lambda place: place < state + leap, lambda place: place + 1 + stride, action)
        return far % len(mean_field), jnp.log(mean_field[state] + stride) / _STEPS

    return simulated_game(step, num_states=23, num_actions=3, discount=0.5, kept_successors=8)


def _simulates_alike(kernel: Kernel, game: SimulatedGame) -> bool:
    def walk(kernel: Kernel | None, key: Array, mean_field: Array) -> Any:
        placed = in_working_precision(game)
        sampler = NativeSimulatedSampler(placed, kernel, "") if kernel else SimulatedSampler(placed)
        shape, zero = sampler.shape, jnp.int32(0)
        block = Block(shape.uniform_policy(), mean_field, _STEPS, 0 * shape.uniform_policy(), PowerLaw(0.5, 0.5))
        path, start = (
            WalkedPath(key, zero + 1, zero, zero, shape.successors),
            (shape.empty_tally(), block.q_values, zero),
        )

        def observe(total: Array, samples: Samples) -> Array:
            return total + (samples.steps * samples.transitions.next_states).sum(dtype=jnp.int32)

        return sampler.walk(path, zero + _STEPS, block, Evidence(*start), observe, _STEPS // 2)

    rng = np.random.default_rng(0)
    given = rng.integers(2**32, size=(_PATHS, 2), dtype=np.uint32), rng.dirichlet(np.ones(game.num_states), _PATHS)
    return _are_alike(jax.vmap(partial(walk, kernel)), jax.vmap(partial(walk, None)), *given)
