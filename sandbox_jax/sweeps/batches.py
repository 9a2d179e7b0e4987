"""The runs of settings that share a program, and the batches that are cut from them."""

import collections
from typing import Any, NamedTuple

import jax
import numpy as np

from sandbox_jax.core.operators import MOST_MATRIX_STATES
from sandbox_jax.games.tabular import TabularGame
from sandbox_jax.run import driver
from sandbox_jax.run.history import Record
from sandbox_jax.storage.checkpoints import Checkpoints
from sandbox_jax.storage.outline import as_text
from sandbox_jax.storage.rows import RunName
from sandbox_jax.sweeps.grid import Setting
from sandbox_jax.sweeps.program import Batch, Program

# Unoptimised, a verdict takes longer by the time of about 2 S² (S + A) steps, and compiles 2 s sooner. That pays
# up to a hundredth of the run's own steps; and where run and verdict are both too short to be noticed, up to a second.
_BRIEF_SHARE, _BRIEF_STEPS, _SECOND_OF_STEPS = 0.01, 100_000, 2e8
# Solving this many small games one by one takes as long as compiling the solver whole.
_MANY_PROBLEMS = 400
# A simulator's runs are measured against tables from more samples than a run has, within these bounds.
_SAMPLES_PER_STEP, _SAMPLE_BOUNDS, _FEWEST_TRIALS = 2, (2**18, 2**26), 64


class Column(NamedTuple):
    """A leaf that differs between settings: its distinct values, and which of them each setting has."""

    values: np.ndarray
    chosen: np.ndarray


class Group:
    """The runs of settings that share a compiled program. They are numbered by setting, and then by seed."""

    def __init__(
        self, settings: list[Setting], seeds: list[int], record: Record, backend: str, errors: bool, asked: int | None
    ) -> None:
        game, learner = settings[0].game, settings[0].learner
        self.run_count, self.asked_batch_size = len(settings) * len(seeds), asked
        self.path_bytes = driver.checked_path_bytes(game, learner, record)
        self.steps_per_run = learner.episodes * learner.episode_length
        self._seeds, self._names = np.array(seeds, np.int32), [as_text(setting.values) for setting in settings]
        self._places = tuple(np.array([setting.place for setting in settings], int).T)
        self._columns = _columns([each.game for each in settings]) + _columns([each.learner for each in settings])

        extra = 2 * game.num_states**2 * (game.num_states + game.num_actions)
        is_brief = max(extra, self.steps_per_run) < _BRIEF_STEPS and extra * self.run_count < _SECOND_OF_STEPS
        problems = {(id(setting.game), float(setting.learner.inverse_temperature)) for setting in settings}
        ample = max(
            int(np.clip(_SAMPLES_PER_STEP * self.steps_per_run, *_SAMPLE_BOUNDS)), _FEWEST_TRIALS * game.allowed.size
        )
        samples = None if isinstance(game, TabularGame) else ample
        self.program = Program(
            game,
            learner,
            is_swept=[column is not None for column in self._columns],
            record=record,
            backend=backend,
            float64=jax.enable_x64.value,
            with_errors=errors,
            is_brief=is_brief or extra < _BRIEF_SHARE * self.steps_per_run,
            solves_many=len(problems) > _MANY_PROBLEMS and game.num_states <= MOST_MATRIX_STATES and not samples,
            samples=samples,
        )

    def own(self, variable: np.ndarray) -> np.ndarray:
        """One number for each of a sweep's runs [..., seed], cut to these runs [N]."""
        return variable[self._places].ravel()

    def names(self, runs: np.ndarray) -> list[RunName]:
        settings, places = np.divmod(runs, len(self._seeds))
        return list(zip(map(self._names.__getitem__, settings.tolist()), self._seeds[places].tolist(), strict=True))

    def batch(self, runs: np.ndarray, size: int, checkpoints: Checkpoints) -> Batch:
        settings, places = np.divmod(np.pad(runs, (0, size - len(runs)), "edge"), len(self._seeds))
        swept = [column and column.values[column.chosen[settings]] for column in self._columns]
        names = self.names(runs)
        return Batch(names, runs, swept, self._seeds[places], checkpoints.of(names))


class Backlog:
    """Those of a group's runs that no worker has, but for the `finished` ones [..., seed]."""

    def __init__(
        self, group: Group, finished: np.ndarray | None = None, checkpoints: Checkpoints | None = None
    ) -> None:
        self.group, self._checkpoints = group, Checkpoints() if checkpoints is None else checkpoints
        runs = np.arange(group.run_count) if finished is None else np.flatnonzero(~group.own(finished))
        self._waiting = collections.deque(runs.tolist())

    def __len__(self) -> int:
        return len(self._waiting)

    def first(self, size: int) -> Batch:
        """The next batch, which stays here."""
        self.put_back(batch := self.take(size))
        return batch

    def take(self, size: int) -> Batch:
        runs = [self._waiting.popleft() for _ in range(min(size, len(self)))]
        return self.group.batch(np.array(runs), size, self._checkpoints)

    def put_back(self, batch: Batch) -> None:
        """Its runs come next, from where it was parked, in batches of any size."""
        self._checkpoints.add(batch.parked)
        self._waiting.extendleft(batch.places[::-1].tolist())


def _columns(trees: list[Any]) -> list[Column | None]:
    """For each leaf of like pytrees, its column; None if all have the same."""
    trees, of_setting = _distinct(trees)

    def column(leaves: tuple[Any, ...]) -> Column | None:
        distinct, of_tree = _distinct(leaves)
        if len(distinct) == 1 or ((values := np.array(distinct)) == values[:1]).all():
            return None
        return Column(values, of_tree[of_setting])

    return [column(leaves) for leaves in zip(*map(jax.tree.leaves, trees), strict=True)]


def _distinct(objects: Any) -> tuple[list[Any], np.ndarray]:
    """Those that are not the very same object, and where each of the objects is among them."""
    _, firsts, places = np.unique(np.fromiter(map(id, objects), np.uint64), return_index=True, return_inverse=True)
    return [objects[first] for first in firsts.tolist()], places
