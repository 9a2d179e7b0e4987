"""`sweep`: seeds × settings, from checks to saved results."""

import contextlib
import dataclasses
import json
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import xarray as xr
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from sandbox_jax.core import limits, memory, messages, validation
from sandbox_jax.games.simulated import SimulatedGame
from sandbox_jax.run import driver
from sandbox_jax.run.history import Record
from sandbox_jax.sampling.backends import BACKENDS, choose_backend
from sandbox_jax.storage import files, netcdf, store
from sandbox_jax.storage.outline import LEARNER, sizes_in_bytes
from sandbox_jax.storage.results import Results
from sandbox_jax.storage.rows import FORMAT_VERSION
from sandbox_jax.sweeps import identity, saving, variables
from sandbox_jax.sweeps.batches import Backlog, Group
from sandbox_jax.sweeps.cluster import ClusterWorkers
from sandbox_jax.sweeps.grid import Games, Grid, GridLike, Learners, make_grid
from sandbox_jax.sweeps.machines import default_place, local_machine
from sandbox_jax.sweeps.shifts import shifts_of
from sandbox_jax.sweeps.workers import Workers


def sweep(
    game: Games,
    learner: Learners,
    seeds: int | Iterable[int] = 1,
    grid: GridLike = None,
    out: files.PathLike | None = None,
    backend: str = "auto",
    *,
    record: Record | None = None,
    errors: bool = True,
    overwrite: bool = False,
    progress: bool = False,
    batch_size: int | None = None,
    client: Any = None,
    description: str = "",
) -> xr.Dataset:
    """Learn for every seed and every setting, on all cores or devices, or on a cluster.

    Args:
        game: The game; or a function that builds it, whose arguments the grid may then vary.
        learner: The algorithm; or several, as a list or as a dict by label, which makes a first dimension "learner".
        seeds: A count, or a list. Seed i is `jax.random.key(i)`, so `learn` can replay any run.
        grid: Lists of values for settings of the learner or the game, to be combined in every way. Or a list of
            settings, as `search` makes, which may also stand under the key "setting" beside other keys.
        out: A folder to save in as the sweep goes. The same call goes on from what it holds.
        backend: "native" for the compiled kernel, "scan" for plain JAX, both on JAX's default device. Or "auto"
            for the kernel where it can run, on a GPU or on the CPU, whichever will end sooner.
        record: Which history to keep.
        errors: Measure each run against the exact equilibrium; for a simulator, one from estimated tables.
        overwrite: Start afresh, in place of what `out` holds.
        progress: Show a bar with the time left.
        batch_size: How many paths take their steps together; by default what suits the device and its memory.
        client: A `dask.distributed.Client`, whose workers then do the runs.
        description: Text to keep with the results, and to show in their report.

    Returns:
        Variables over the grid's keys, then "seed", then their own dimensions: see docs/sweeps.md.
    """
    overwrite = validation.FLAG("overwrite", overwrite)
    folder = None if out is None else store.folder_of(out)
    checked = CheckedSweep(
        make_grid(game, learner, seeds, grid), None if overwrite else folder, backend, record, errors, batch_size
    )
    outline = checked.outline(saved=folder is not None)
    outline.attrs |= {"description": str(description)} if description else {}
    with contextlib.ExitStack() as stack:
        cluster = checked.cluster(client, stack)
        if folder is not None:
            stack.enter_context(store.claimed(folder))
            outline = outline.assign_attrs(config=json.dumps(config := checked.identity()))
            if (finished := _begin(folder, outline, config, overwrite)) is not None:
                return finished
        results = Results(outline)
        saver = None if folder is None else saving.Saver(folder, results)
        compile_seconds = _learn(checked, cluster, results, saver, stack.enter_context(_bar(progress)), stack)
        dataset = results.dataset().assign_attrs(compile_seconds=compile_seconds)
        if folder is not None:
            store.finish(folder, dataset)
    return dataset


class CheckedSweep:
    """A sweep, checked before any compute."""

    def __init__(
        self, grid: Grid, folder: Path | None, backend: str, record: Record | None, errors: bool, batch_size: int | None
    ) -> None:
        messages.known(backend, BACKENDS, "backend")
        errors, stored = validation.FLAG("errors", errors), None if folder is None else saving.saved_identity(folder)
        # A simulator's sweep that does not say which moves its paths keep has counts of them all, and no errors.
        self._counts_all = isinstance(grid.game, SimulatedGame) and bool(stored) and not identity.names_slots(stored)
        if self._counts_all:
            settings = [each._replace(game=each.game.counting_all_moves()) for each in grid.settings]
            grid, errors = dataclasses.replace(grid, settings=settings), False
        self.grid, self._backend, self._errors = grid, backend, errors
        asked = batch_size if batch_size is None else validation.fixed("batch_size", batch_size, validation.COUNT)
        # A folder's cadence holds for new runs too, even if they are too short to record anything at it.
        saved = stored and identity.record_of(stored)
        learners = [group[0].learner for group in grid.alike]
        self._record = saved if saved and record in (None, saved) else driver.fitted_record(record, *learners)
        self.groups = [Group(group, grid.seeds, self._record, backend, self._errors, asked) for group in grid.alike]

    def identity(self) -> dict[str, Any]:
        found = identity.identity_of(self.grid, self._record, self._errors, with_slots=not self._counts_all)
        return {"format_version": FORMAT_VERSION} | found

    def outline(self, *, saved: bool) -> xr.Dataset:
        """The results without their variables, if there is room for those."""
        outline = variables.outline(self.grid, self._record, self._errors)
        sizes, remedy = sizes_in_bytes(outline), "Record less history, or split the sweep."
        memory.require(sum(sizes.values()), limits.host_bytes(), "The results", remedy)
        if saved:
            # The largest variable may be of any size.
            second = sorted(sizes, key=lambda name: sizes[name])[-2]
            memory.require(sizes[second], netcdf.MOST_VARIABLE_BYTES, f"In the results file, {second}", remedy)
        grid = self.grid
        settings = {label: identity.unswept(grid, LEARNER, each.settings) for label, each in grid.learners.items()}
        return outline.assign_attrs(
            format_version=FORMAT_VERSION,
            game=grid.game.name,
            game_keys=json.dumps(grid.game_keys),
            game_settings=json.dumps(identity.unswept(grid, "game", grid.game.settings)),
            learner=", ".join(learner.name for learner in grid.learners.values()),
            learner_settings=json.dumps(settings if LEARNER in grid.axes else next(iter(settings.values()))),
            **{f"{package}_version": version for package, version in identity.versions().items()},
        )

    def cluster(self, client: Any, stack: contextlib.ExitStack) -> Workers | None:
        """The client's workers, if there is one. A backend or a batch size that cannot be is refused here."""
        if client is not None:
            stack.callback((workers := ClusterWorkers(client, self.groups)).stop)
            for group in self.groups:
                workers.batch_sizes(group)
            return workers
        place = default_place()
        for group in self.groups:
            local_machine(place, max(each.path_bytes for each in self.groups)).batch_size(group)
            # Otherwise the kernel is built while XLA compiles.
            if self._backend == "native":
                choose_backend(self._backend, group.program.game, place.card)
        return None


def _begin(folder: Path, outline: xr.Dataset, config: Mapping[str, Any], overwrite: bool) -> xr.Dataset | None:
    """Mark the folder as this sweep's, unfinished; or return the results, if it already holds them all."""
    if overwrite:
        store.clear(folder)
    saved = None if overwrite else saving.require_same_sweep(folder, config)
    config = config if saved is None else identity.merged(saved, config)
    is_same = saved is not None and all(json.dumps(saved[key]) == json.dumps(config[key]) for key in ("axes", "seeds"))
    finished = None
    if is_same and (folder / store.RESULTS_FILE).is_file() and not (folder / store.OUTLINE_FILE).exists():
        finished = saving.whole_results(folder)
    if finished is None:
        # The outline comes first: while it is there, older results are not taken for this sweep's.
        store.save(outline, folder / store.OUTLINE_FILE)
    files.write_whole(folder / store.IDENTITY_FILE, lambda file: file.write(json.dumps(config, indent=1).encode()))
    return finished


def _learn(
    checked: CheckedSweep,
    cluster: Workers | None,
    results: Results,
    saver: saving.Saver | None,
    bar: Progress,
    stack: contextlib.ExitStack,
) -> float:
    """Do the runs that `results` lacks. Returns the seconds spent placing and compiling."""
    if saver is not None:
        saver.warn_of_versions(checked.groups)
    checkpoints = None if saver is None else saver.checkpoints
    backlogs = [Backlog(group, results.arrays["finished"], checkpoints) for group in checked.groups]
    task = bar.add_task("Compiling", total=sum(len(each) * each.group.steps_per_run for each in backlogs), start=False)
    began = time.perf_counter()
    shifts = shifts_of(backlogs, cluster, stack)
    for shift in shifts:
        for backlog in shift.backlogs:
            shift.workers.warm_up(backlog)
    compile_seconds, reported = (last := time.perf_counter()) - began, dict[Any, int]()
    bar.reset(task, description="Learning")
    try:
        for turn in (turn for shift in shifts for turn in shift.workers.turns(shift.backlogs)):
            results.seconds, last = results.seconds + (now := time.perf_counter()) - last, now
            if turn is not None:
                program, batch = turn
                episodes = batch.done - reported.pop(batch.runs[0], 0)
                bar.advance(task, episodes * len(batch.runs) * program.learner.episode_length)
                if batch.outcome is None:
                    reported[batch.runs[0]] = batch.done
                else:
                    results.add(batch.outcome)
                if saver is not None:
                    saver.note(program, batch)
            if saver is not None:
                saver.flush(if_due=True)
    except KeyboardInterrupt:
        if saver is not None:
            for paused in (task for shift in shifts for task in shift.workers.abandon()):
                saver.keep(*paused)
        raise
    finally:
        if saver is not None:
            saver.flush()
    return compile_seconds


def _bar(shown: bool) -> Progress:
    columns = (TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "left")
    console = Console(stderr=True, quiet=not shown)
    return Progress(*columns, console=console, transient=True, disable=not shown)
