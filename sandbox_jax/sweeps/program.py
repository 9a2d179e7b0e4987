"""The compiled program that settings of one shape share, and a batch of runs on its way through it."""

import dataclasses
import functools
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from sandbox_jax import driver, exact
from sandbox_jax.history import Record
from sandbox_jax.operators import in_working_precision
from sandbox_jax.rollout import Backend, choose_backend
from sandbox_jax.sweeps import variables
from sandbox_jax.sweeps.errors import Equilibria
from sandbox_jax.sweeps.rows import Rows, RunName

# A call of the compiled loop cannot be interrupted, so each is kept about this short.
_CALL_SECONDS = 0.25


@dataclasses.dataclass
class Batch:
    """Runs that take their steps together. A short batch repeats its last run, to keep the compiled shape.

    Attributes:
        swept: For each leaf of (game, learner), its values along the batch; None for a leaf that all share.
        parked: Saved states to go on from, for all of the runs or some.
        states: The runs' states on a device.
        done: The episodes that every run has behind it.
        clock: One run's share of the seconds so far, and then up to each recorded episode.
        pace: The seconds that an episode took in the last call.
        seconds: All that its turns have taken.
        outcome: The results, once the batch has ended.
        began: When it was made, by `time.perf_counter`.
    """

    runs: list[RunName]
    swept: list[Any]
    seeds: np.ndarray
    parked: Rows | None = None
    states: Any = None
    done: int = 0
    clock: Any = None
    pace: float = np.inf
    seconds: float = 0.0
    outcome: Rows | None = None
    began: float = dataclasses.field(default_factory=time.perf_counter)

    def checkpoint(self) -> Rows:
        """The states as plain arrays, named by their place in `RunState`."""
        if self.states is None:
            assert self.parked is not None
            return self.parked
        leaves = jax.tree.leaves_with_path(jax.device_get(self.states))
        arrays = {_leaf_name(path): leaf[: len(self.runs)] for path, leaf in leaves}
        return Rows(self.runs, arrays | {"clock": np.tile(self.clock, (len(self.runs), 1))})


@dataclasses.dataclass(frozen=True)
class Program:
    """Only the leaves that differ between settings are batched. The rest, and tables built from the rest, exist once.

    Attributes:
        game: The first setting's, which gives the structure and the shared leaves; like `learner`.
        is_swept: For each leaf of (game, learner).
        backend: What the user asked for. Each machine settles it for itself.
    """

    game: Any
    learner: Any
    is_swept: list[bool]
    record: Record
    backend: str
    float64: bool
    with_errors: bool

    @functools.cached_property
    def _equilibria(self) -> Equilibria:
        return Equilibria()

    @functools.cached_property
    def _flat(self) -> tuple[Any, list[Any]]:
        leaves, structure = jax.tree.flatten((self.game, self.learner))
        return structure, [None if swept else leaf for swept, leaf in zip(self.is_swept, leaves, strict=True)]

    def warm_up(self, batch: Batch, device: jax.Device | None) -> None:
        """Compile all that `work` will call."""

        def solve_first(equilibria: Equilibria) -> None:
            with jax.enable_x64(self.float64), jax.default_device(device):
                equilibria.first(*self._setting(batch, 0))

        # Tracing takes one core, which leaves another for the solver.
        with ThreadPoolExecutor(1) as pool, jax.enable_x64(self.float64), jax.default_device(device):
            if self.with_errors:
                pool.submit(solve_first, self._equilibria)
            numbers = self._numbers(batch)
            states = _advance(*numbers, self._started(batch, numbers), np.int32(0))
            clock = np.zeros(1 + states.history.episode.shape[1])
            self._outcome(dataclasses.replace(batch, runs=batch.runs[:1], states=states, clock=clock), numbers)

    def work(self, batch: Batch, seconds: float, device: jax.Device | None) -> Batch:
        """Take a batch on for about that long, but at least one episode; and measure its runs if they end."""
        # JAX keeps these two for each thread.
        with jax.enable_x64(self.float64), jax.default_device(device):
            began, numbers = time.perf_counter(), self._numbers(batch)
            if batch.states is None:
                self._resume(batch, numbers)
            while batch.done < self.learner.episodes:
                self._call(batch, numbers)
                if time.perf_counter() + _CALL_SECONDS > began + seconds:
                    break
            if batch.done == self.learner.episodes:
                batch.outcome, batch.states = self._outcome(batch, numbers), None
        batch.seconds += time.perf_counter() - began
        return batch

    def _numbers(self, batch: Batch) -> tuple[Any, list[Any], list[Any]]:
        return self._flat[0], *in_working_precision((batch.swept, self._flat[1]))

    def _started(self, batch: Batch, numbers: tuple[Any, ...]) -> Any:
        return _start(*numbers, batch.seeds, self.record, choose_backend(self.backend, self.game))

    def _resume(self, batch: Batch, numbers: tuple[Any, ...]) -> None:
        batch.states = self._started(batch, numbers)
        batch.clock = np.zeros(1 + batch.states.history.episode.shape[1])
        if (parked := batch.parked) is None:
            return
        rows = {run: row for row, run in enumerate(parked.runs)}
        padded = batch.runs + batch.runs[-1:] * (len(batch.seeds) - len(batch.runs))
        lanes = [lane for lane, run in enumerate(padded) if run in rows]
        sources = [rows[padded[lane]] for lane in lanes]

        def restored(path: Any, fresh: jax.Array) -> jax.Array:
            leaf = np.array(fresh)
            leaf[lanes] = parked.arrays[_leaf_name(path)][sources]
            return jax.numpy.array(leaf)

        batch.states, batch.parked = jax.tree.map_with_path(restored, batch.states), None
        batch.clock, batch.done = parked.arrays["clock"][0].copy(), int(np.min(np.asarray(batch.states.episodes_done)))

    def _call(self, batch: Batch, numbers: tuple[Any, ...]) -> None:
        # At most doubling times the early episodes too, which need not cost what later ones do.
        stride = min(max(min(int(_CALL_SECONDS / batch.pace), batch.done), 1), self.learner.episodes - batch.done)
        began, until = time.perf_counter(), batch.done + stride
        batch.states = jax.block_until_ready(_advance(*numbers, batch.states, np.int32(until)))
        batch.pace = (time.perf_counter() - began) / stride
        share, every = batch.pace / len(batch.seeds), self.record.every or 1
        records = np.arange(batch.done // every + 1, until // every + 1)
        batch.clock[records] = batch.clock[0] + share * (records * every - batch.done)
        batch.clock[0] += share * stride
        batch.done = until

    def _setting(self, batch: Batch, lane: int) -> tuple[Any, Any, float]:
        """What tells a lane's game and λ from the others, and those two."""
        swept = [None if column is None else column[lane] for column in batch.swept]
        game, learner = _joined(self._flat[0], swept, self._flat[1])
        own = swept[: len(jax.tree.leaves(game))]
        key = (float(learner.inverse_temperature), *(leaf.tobytes() for leaf in own if leaf is not None))
        return key, game, key[0]

    def _outcome(self, batch: Batch, numbers: tuple[Any, ...]) -> Rows:
        runs, exploitability = jax.device_get(_conclude(*numbers, batch.states, self.with_errors))
        arrays = variables.of_runs(runs, self.learner.episode_length, batch.clock[1:])
        if self.with_errors:
            errors = [
                self._equilibria.errors(*self._setting(batch, lane), {name: arrays[name][lane] for name in arrays})
                for lane in range(len(batch.runs))
            ]
            arrays |= {name: np.stack([each[name] for each in errors]) for name in errors[0]}
            arrays["exploitability"] = exploitability
        (device,) = batch.states.key.devices()
        arrays = {name: array[: len(batch.runs)] for name, array in arrays.items()}
        return Rows(batch.runs, arrays, backends=[runs.backend], devices=[device.device_kind])


def _leaf_name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _joined(structure: Any, swept: list[Any], shared: list[Any]) -> Any:
    return jax.tree.unflatten(structure, [b if a is None else a for a, b in zip(swept, shared, strict=True)])


@functools.partial(jax.jit, static_argnums=0)
def _start(structure: Any, swept: list[Any], shared: list[Any], seeds: Any, record: Record, backend: Backend) -> Any:
    def one(swept: list[Any], seed: Any) -> Any:
        key = jax.random.key_data(jax.random.key(seed, impl="threefry2x32"))
        return driver.start(*_joined(structure, swept, shared), key, record, backend)

    # A weakly typed leaf would come back from a checkpoint as another type, and be compiled for again.
    return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), jax.vmap(one)(swept, seeds))


@functools.partial(jax.jit, static_argnums=0, donate_argnums=3)
def _advance(structure: Any, swept: list[Any], shared: list[Any], states: Any, until: Any) -> Any:
    def one(swept: list[Any], state: Any) -> Any:
        return driver.advance(*_joined(structure, swept, shared), state, until)

    return jax.vmap(one)(swept, states)


@functools.partial(jax.jit, static_argnums=(0, 4))
def _conclude(structure: Any, swept: list[Any], shared: list[Any], states: Any, with_errors: bool) -> Any:
    def one(swept: list[Any], state: Any) -> Any:
        game, learner = _joined(structure, swept, shared)
        run = driver.conclude(game, learner, state)
        return run, exact.exploitability(game, run.policy, run.mean_field) if with_errors else None

    return jax.vmap(one)(swept, states)
