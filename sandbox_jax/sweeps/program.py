"""The compiled program that settings of one shape share, and a batch of runs on its way through it."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from sandbox_jax import exact
from sandbox_jax.core.code_room import make_room
from sandbox_jax.core.compiling import Jitted
from sandbox_jax.core.devices import Card
from sandbox_jax.core.operators import in_working_precision
from sandbox_jax.games.tabular import TabularGame
from sandbox_jax.learners.base import is_regularised
from sandbox_jax.run import driver
from sandbox_jax.run.history import Record
from sandbox_jax.sampling.backends import SCAN, Backend, choose_backend
from sandbox_jax.storage import checkpoints
from sandbox_jax.storage.rows import VERSIONS, Rows, RunName
from sandbox_jax.sweeps import variables
from sandbox_jax.sweeps.errors import Equilibria, Problems, errors_of, joined

# A call of the compiled loop cannot be interrupted, so each is kept about this short.
_CALL_SECONDS = 0.25


class Site(NamedTuple):
    """A device, and what kind of card it is; None for a CPU."""

    device: jax.Device
    card: Card | None


@dataclasses.dataclass
class Batch:
    """Runs that take their steps together. A short batch repeats its last run, to keep the compiled shape.

    Attributes:
        places: The runs' numbers in their group.
        swept: For each leaf of (game, learner), its values along the batch; None for a leaf that all share.
        parked: Saved states to go on from, for all of the runs or some.
        states: The runs' states on a device.
        first_versions: The version of the learner that began each run.
        done: The episodes that every run has behind it.
        clock: One run's share of the seconds so far, and then up to each recorded episode.
        pace: The seconds that an episode took in the last call.
        seconds: All that its turns have taken.
        outcome: The results, once the batch has ended.
        began: When it was made, by `time.perf_counter`.
    """

    runs: list[RunName]
    places: np.ndarray
    swept: list[Any]
    seeds: np.ndarray
    parked: list[Rows] = dataclasses.field(default_factory=list)
    states: Any = None
    first_versions: Any = None
    done: int = 0
    clock: Any = None
    pace: float = np.inf
    seconds: float = 0.0
    outcome: Rows | None = None
    began: float = dataclasses.field(default_factory=time.perf_counter)


@dataclasses.dataclass(frozen=True)
class Program:
    """Only the leaves that differ between settings are batched. The rest, and tables built from the rest, exist once.

    Attributes:
        game: The first setting's, which gives the structure and the shared leaves; like `learner`.
        is_swept: For each leaf of (game, learner).
        backend: What the user asked for. Each machine settles it for itself.
        is_brief: Whether a run's verdict is so little work that optimising its code would not pay.
        solves_many: Whether there are so many equilibria to find that compiling the solver whole pays.
        samples: For a simulator, the calls that estimate the tables of each setting, for its errors.
            None for tables.
    """

    game: Any
    learner: Any
    is_swept: list[bool]
    record: Record
    backend: str
    float64: bool
    with_errors: bool
    is_brief: bool
    solves_many: bool
    samples: int | None

    @functools.cached_property
    def _equilibria(self) -> Equilibria:
        return Equilibria(self.solves_many)

    @functools.cached_property
    def _flat(self) -> tuple[Any, list[Any]]:
        leaves, structure = jax.tree.flatten((self.game, self.learner))
        # An array that the user has put on a device would draw every batch there.
        leaves = [jax.device_get(leaf) if getattr(leaf, "committed", False) else leaf for leaf in leaves]
        return structure, [None if swept else leaf for swept, leaf in zip(self.is_swept, leaves, strict=True)]

    def warm_up(self, batch: Batch, site: Site) -> None:
        """Compile all that `work` will call. While one thread traces or builds the kernel, XLA compiles for others."""
        make_room()
        with self._placed(site):
            numbers = self._numbers(batch)

        def solve_first() -> None:
            with self._placed(site):
                equilibria.first(self._problems(batch), 1)

        def conclude_first(states: Any) -> None:
            with self._placed(site):
                # On a card's many paths, a verdict is too long to run for nothing.
                if site.card:
                    _conclude.for_card(*numbers, states, self.with_errors)
                else:
                    self._concluded(numbers, states, site)

        equilibria = self._equilibria
        with ThreadPoolExecutor(2) as pool, self._placed(site):
            if self.with_errors:
                pool.submit(solve_first)
            # Only a simulator's verdict takes steps, and so must wait for the kernel.
            pool.submit(conclude_first, (self._started if self.samples else self._blank)(batch, numbers, site))
            _advance(*numbers, self._started(batch, numbers, site), np.int32(0), on_card=bool(site.card))

    def calls_host(self, batch: Batch, site: Site) -> bool:
        """Whether an episode runs any Python."""
        with self._placed(site):
            numbers = self._numbers(batch)
            states = _start.usual.eval_shape(*numbers, batch.seeds, self.record)
            # A jaxpr would hide the calls within an opaque one.
            return "@xla_ffi_python_" in _advance.usual.lower(*numbers, states, np.int32(0)).as_text()

    def checkpoint(self, batch: Batch) -> Rows:
        """A paused batch's states as plain arrays."""
        if batch.states is None:
            return batch.parked[0]
        beside = self._versions(batch) | {"clock": np.tile(batch.clock, (len(batch.runs), 1))}
        return checkpoints.stored(self.learner, batch.runs, batch.states, beside)

    def work(self, batch: Batch, seconds: float, site: Site) -> Batch:
        """Take a batch on for about that long, but at least one episode; and measure its runs if they end."""
        make_room()
        with self._placed(site):
            began, numbers = time.perf_counter(), self._numbers(batch)
            if batch.states is None:
                self._resume(batch, numbers, site)
            while batch.done < self.learner.episodes:
                self._call(batch, numbers, site)
                if time.perf_counter() + _CALL_SECONDS > began + seconds:
                    break
            if batch.done == self.learner.episodes:
                batch.outcome, batch.states = self._outcome(batch, numbers, site), None
        batch.seconds += time.perf_counter() - began
        return batch

    @contextlib.contextmanager
    def _placed(self, site: Site) -> Iterator[None]:
        """JAX keeps the precision and the device for each thread."""
        with jax.enable_x64(self.float64), jax.default_device(site.device):
            yield

    def _versions(self, batch: Batch) -> dict[str, np.ndarray]:
        present = np.full(len(batch.runs), self.learner.version)
        return dict(zip(VERSIONS, (batch.first_versions[: len(batch.runs)], present), strict=True))

    def _numbers(self, batch: Batch) -> tuple[Any, list[Any], list[Any]]:
        return self._flat[0], *in_working_precision((batch.swept, self._flat[1]))

    def _blank(self, batch: Batch, numbers: tuple[Any, ...], site: Site) -> Any:
        return _start(*numbers, batch.seeds, self.record, is_brief=self.is_brief, on_card=bool(site.card))

    def _started(self, batch: Batch, numbers: tuple[Any, ...], site: Site) -> Any:
        # The device is settled, so there is no need to trace the scan beside the kernel.
        backend = Backend(choose_backend(self.backend, self.game, site.card).kernel)
        return self._blank(batch, numbers, site)._replace(backend=backend)

    def _resume(self, batch: Batch, numbers: tuple[Any, ...], site: Site) -> None:
        batch.states = self._started(batch, numbers, site)
        clocks = np.zeros((len(batch.seeds), 1 + batch.states.history.episode.shape[1]))
        batch.first_versions = np.full(len(batch.seeds), self.learner.version)
        if batch.parked:
            beside = {VERSIONS[0]: batch.first_versions, "clock": clocks}
            batch.states = checkpoints.restored(
                self.learner, batch.runs, batch.states, beside, batch.parked, self._problems(batch).game
            )
        batch.clock, batch.parked = clocks[clocks[:, 0].argmax()], []
        batch.done = int(np.min(np.asarray(batch.states.episodes_done)))

    def _call(self, batch: Batch, numbers: tuple[Any, ...], site: Site) -> None:
        # At most doubling times the early episodes too, which need not cost what later ones do.
        stride = min(max(min(int(_CALL_SECONDS / batch.pace), batch.done), 1), self.learner.episodes - batch.done)
        began, until = time.perf_counter(), batch.done + stride
        batch.states = jax.block_until_ready(_advance(*numbers, batch.states, np.int32(until), on_card=bool(site.card)))
        batch.pace = (time.perf_counter() - began) / stride
        share, every = batch.pace / len(batch.seeds), self.record.every or 1
        records = np.arange(batch.done // every + 1, until // every + 1)
        batch.clock[records] = batch.clock[0] + share * (records * every - batch.done)
        batch.clock[0] += share * stride
        batch.done = until

    def _problems(self, batch: Batch) -> Problems:
        structure, shared = self._flat
        inverse_temperature = joined(structure, batch.swept, shared)[1].inverse_temperature
        of_game = structure.children()[0]
        own = slice(of_game.num_leaves)
        temperatures = np.broadcast_to(inverse_temperature, len(batch.seeds))
        return Problems(
            of_game, batch.swept[own], shared[own], temperatures, self.samples, is_regularised(self.learner)
        )

    def _concluded(self, numbers: tuple[Any, ...], states: Any, site: Site) -> Any:
        states = states if self.samples else states._replace(backend=SCAN)
        return _conclude(*numbers, states, self.with_errors, is_brief=self.is_brief, on_card=bool(site.card))

    def _outcome(self, batch: Batch, numbers: tuple[Any, ...], site: Site) -> Rows:
        runs, exploitability = self._concluded(numbers, batch.states, site)
        errors = {}
        if self.with_errors:
            found = jax.device_get((runs.mean_field, runs.policy, runs.converged))
            own = self._problems(batch), len(batch.runs)
            nearest = self._equilibria.nearest(*own, *found)
            errors = errors_of(runs, nearest, on_card=bool(site.card)) | {"exploitability": exploitability}
            if self.samples:
                errors["exploitability"] = self._equilibria.exploitabilities(*own, found[1], found[0])
                errors["exact_uncertainty"] = np.where(nearest.converged, nearest.uncertainty, np.nan)
        runs, errors = jax.device_get((runs, errors))
        arrays = variables.of_runs(runs, self.learner.episode_length, batch.clock[1:]) | errors
        arrays = variables.apart(self.game, arrays, runs.history)
        arrays = {name: array[: len(batch.runs)] for name, array in arrays.items()}
        if self.with_errors:
            arrays["statistical_floor"] = self._equilibria.floors(*own) / np.sqrt(arrays["samples"])
        return Rows(
            batch.runs,
            arrays | self._versions(batch),
            backends=[batch.states.backend.name],
            devices=[site.card.kind if site.card else site.device.device_kind],
        )


@functools.partial(Jitted, static_argnums=(0,))
def _start(structure: Any, swept: list[Any], shared: list[Any], seeds: Any, record: Record) -> Any:
    def one(swept: list[Any], seed: Any) -> Any:
        key = jax.random.key_data(jax.random.key(seed, impl="threefry2x32"))
        return driver.start(*joined(structure, swept, shared), key, record)

    # A weakly typed leaf would come back from a checkpoint as another type, and be compiled for again.
    return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), jax.vmap(one)(swept, seeds))


@functools.partial(Jitted, static_argnums=(0,), donate_argnums=3)
def _advance(structure: Any, swept: list[Any], shared: list[Any], states: Any, until: Any) -> Any:
    def one(swept: list[Any], state: Any) -> Any:
        return driver.advance(*joined(structure, swept, shared), state, until)

    return jax.vmap(one)(swept, states)


@functools.partial(Jitted, static_argnums=(0, 4))
def _conclude(structure: Any, swept: list[Any], shared: list[Any], states: Any, with_errors: bool) -> Any:
    def one(swept: list[Any], state: Any) -> Any:
        game, learner = joined(structure, swept, shared)
        run = driver.conclude(game, learner, state)
        is_measured = with_errors and isinstance(game, TabularGame)
        return run, exact.exploitability(game, run.policy, run.mean_field) if is_measured else None

    return jax.vmap(one)(swept, states)
