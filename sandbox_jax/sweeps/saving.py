"""Save a sweep as it goes, and find what an earlier one left."""

import contextlib
import json
import logging
import operator
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sandbox_jax.core import memory
from sandbox_jax.run.history import Record
from sandbox_jax.storage import files, store
from sandbox_jax.storage.checkpoints import Checkpoints
from sandbox_jax.storage.results import Results
from sandbox_jax.storage.rows import FORMAT_VERSION, VERSIONS, Rows, RunName
from sandbox_jax.sweeps import identity
from sandbox_jax.sweeps.batches import Group
from sandbox_jax.sweeps.program import Batch, Program

# Finished runs wait this long to be saved together, and a running batch is saved this often.
PIECE_SECONDS, CHECKPOINT_SECONDS = 2.0, 4.0
# A piece is a copy of its runs, so one this large waits no longer.
_PIECE_BYTES = 2**23
# Where states are so large that saving them is slow, it is spaced out to take this share of the time.
_MOST_SAVING_SHARE = 0.04
# About what copying, summing and writing a large state comes to.
_BYTES_A_SECOND = 5e8
_MOST_SHOWN = 6


def saved_identity(folder: Path) -> dict[str, Any] | None:
    """The identity of the sweep in a folder, from the first whole file that holds it."""
    for name in (store.IDENTITY_FILE, store.OUTLINE_FILE, store.RESULTS_FILE):
        if not (path := folder / name).is_file():
            continue
        try:
            text = path.read_text("utf-8") if name == store.IDENTITY_FILE else store.read(path).attrs["config"]
            found = json.loads(text)
            version = operator.index(found["format_version"])
            is_whole = identity.is_whole(found)
        except (store.DamagedFile, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
            version, is_whole = FORMAT_VERSION, False
        store.require_readable(path, version)
        if not is_whole:
            if (folder / store.PIECES_FOLDER).is_dir():
                _warn_of_damage(path)
            continue
        return found
    return None


def saved_record(folder: Path) -> Record | None:
    """The folder's choice of history, so that a default which depends on a sweep's size survives its growth."""
    if (saved := saved_identity(folder)) is None:
        return None
    return identity.record_of(saved)


def whole_results(folder: Path) -> xr.Dataset | None:
    try:
        return store.read(folder / store.RESULTS_FILE)
    except store.DamagedFile:
        _warn_of_damage(folder / store.RESULTS_FILE)
        return None


def _warn_of_damage(path: Path) -> None:
    logging.getLogger("sandbox_jax").warning(f"'{path}' is cut short or damaged, and will be written again.")


def require_same_sweep(folder: Path, new: Mapping[str, Any]) -> dict[str, Any] | None:
    """The identity of the sweep that this one goes on from; None if the folder has none."""
    if (saved := saved_identity(folder)) is None:
        store.require_unused(folder)
        return None
    reasons = identity.differences(saved, new)
    # Pieces keep runs that are left out. Only finished results would lose them, by being written again.
    if not reasons and identity.left_out(saved, new) and (folder / store.RESULTS_FILE).is_file():
        with contextlib.suppress(store.DamagedFile):
            reasons = identity.left_out(json.loads(store.read(folder / store.RESULTS_FILE).attrs["config"]), new)
    if reasons:
        shown = reasons[:_MOST_SHOWN] + [f"and {len(reasons) - _MOST_SHOWN:,} more"] * (len(reasons) > _MOST_SHOWN)
        raise ValueError(
            f"out = '{folder}' already holds results of another sweep: {'; '.join(shown)}. {store.HOW_TO_REPLACE}"
        )
    return saved


def _whole(folder: Path, kind: str) -> Iterator[Rows]:
    for path, rows in store.saved_rows(folder, kind):
        if rows is None:
            path.unlink()
        else:
            yield rows


def _spacing(batch: Batch) -> float:
    """The seconds to a batch's first checkpoint, whose own time is not yet known."""
    size = memory.tree_bytes(batch.states or [rows.arrays for rows in batch.parked])
    return max(CHECKPOINT_SECONDS, size / _BYTES_A_SECOND / _MOST_SAVING_SHARE)


class Saver:
    """Fills `results` from a folder's pieces, and then adds to the folder."""

    def __init__(self, folder: Path, results: Results) -> None:
        self._folder, self._results = folder, results
        for rows in _whole(folder, store.PIECES_FOLDER):
            results.add(rows)
        self.checkpoints = Checkpoints(_whole(folder, store.CHECKPOINTS_FOLDER))
        self._waiting: list[list[RunName]] = []
        self._flushed, self._seconds_saved = time.perf_counter(), results.seconds
        self._run_bytes = sum(array.nbytes for array in results.arrays.values()) / results.arrays["finished"].size
        self._due: dict[RunName, float] = {}

    def warn_of_versions(self, groups: list[Group]) -> None:
        """Say so, before any work, if the folder's runs were made by other versions of their learners."""
        found = set[tuple[str, int, int]]()
        for group in groups:
            learner, runs = group.program.learner, np.arange(group.run_count if self.checkpoints else 0)
            saved = [group.own(self._results.arrays[name]) for name in VERSIONS]
            saved += [rows.arrays[name] for rows in self.checkpoints.of(group.names(runs)) for name in VERSIONS]
            versions = np.unique(np.concatenate(saved))
            found |= {(learner.name, int(old), learner.version) for old in versions[np.isfinite(versions)]}
        for name, old, new in sorted(found):
            if old != new:
                logging.getLogger("sandbox_jax").warning(
                    f"'{self._folder}' holds runs of version {old} of {name}, and goes on with version {new}. The "
                    f"results tell them apart by {' and '.join(VERSIONS)}. For like runs only, ask to overwrite it."
                )

    def note(self, program: Program, batch: Batch) -> None:
        """Take note of a batch that has paused or ended, and save it if that is due."""
        now = time.perf_counter()
        if batch.outcome is not None:
            self._waiting.append(batch.runs)
            self._due.pop(batch.runs[0], None)
        elif now >= self._due.setdefault(batch.runs[0], batch.began + _spacing(batch)):
            self.keep(program, batch)
            taken = time.perf_counter() - now
            self._due[batch.runs[0]] = now + max(CHECKPOINT_SECONDS, taken / _MOST_SAVING_SHARE)

    def keep(self, program: Program, batch: Batch) -> None:
        """Save a paused batch now, or an ended one with the next piece."""
        if batch.outcome is None:
            path = store.rows_path(self._folder, store.CHECKPOINTS_FOLDER, batch.runs)
            files.write_whole(path, program.checkpoint(batch).write)
        else:
            self._results.add(batch.outcome)
            self._waiting.append(batch.runs)

    def flush(self, *, if_due: bool = False) -> None:
        """Save the finished runs as one piece, and drop their checkpoints."""
        is_full = self._run_bytes * sum(map(len, self._waiting)) >= _PIECE_BYTES
        if not self._waiting or (if_due and not is_full and time.perf_counter() < self._flushed + PIECE_SECONDS):
            return
        batches, self._waiting = self._waiting, []
        rows = self._results.rows(
            [run for runs in batches for run in runs], self._results.seconds - self._seconds_saved
        )
        files.write_whole(store.rows_path(self._folder, store.PIECES_FOLDER, rows.runs), rows.write)
        self._flushed, self._seconds_saved = time.perf_counter(), self._results.seconds
        for runs in batches:
            store.rows_path(self._folder, store.CHECKPOINTS_FOLDER, runs).unlink(missing_ok=True)
