"""The variables and coordinates of a sweep's results."""

import json
from typing import Any

import numpy as np
import xarray as xr

from sandbox_jax.core.operators import as_float
from sandbox_jax.games.base import Game
from sandbox_jax.games.labels import Labels
from sandbox_jax.games.populations import own_states
from sandbox_jax.games.tabular import TabularGame
from sandbox_jax.run import driver, history
from sandbox_jax.run.history import Record
from sandbox_jax.run.reasons import REASONS
from sandbox_jax.storage.outline import LEARNER, POPULATION, RANKING_COLUMNS, SETTING, STATISTIC
from sandbox_jax.storage.rows import VERSIONS
from sandbox_jax.sweeps.grid import Grid

_PAIR = ("state", "action")
# The dimensions of each variable, after the axes and "seed".
_OUTPUTS = {"mean_field": ("state",), "policy": _PAIR, "q_values": _PAIR, "welfare": (), "statistics": (STATISTIC,)}
_FLAGS = {"converged": (), "reached": ("state",)} | {reason: () for reason in REASONS if reason != "unfinished"}
_MEASURES: dict[str, tuple[str, ...]] = dict.fromkeys(
    ("movement", "visit_gap", "response_gap", "policy_gap", "doubt", "frontier", "unseen", "regret_share"), ()
)
_OTHERS = {"finished": (), "samples": (), "error_bar": (), "history_seconds": ("episode",)} | dict.fromkeys(
    VERSIONS, ()
)
_HISTORY = {
    "mean_field": ("episode", "state"),
    "policy": ("episode", *_PAIR),
    "q_values": ("episode", *_PAIR),
    "step_q_values": ("step", *_PAIR),
    "step_transitions": ("step", "state", "next_state"),
}
_ERRORS = {
    "exact_mean_field": ("state",),
    "exact_policy": _PAIR,
    "exact_welfare": (),
    "exact_statistics": (STATISTIC,),
    "exact_residual": (),
    "exact_uncertainty": (),
    "statistical_floor": (),
    "mean_field_error": (),
    "policy_error": (),
    "weighted_policy_error": (),
    "exploitability": (),
    "history_mean_field_error": ("episode",),
}


def of_runs(runs: driver.Run, episode_length: int, seconds: np.ndarray) -> dict[str, Any]:
    """A batch of runs as variables, but for their errors. `seconds` is a run's time up to each recorded episode."""
    done = runs.state.episodes_done
    values = {name: getattr(runs, name) for name in (*_OUTPUTS, "error_bar")}
    values |= {name: getattr(runs.verdict, name) for name in _FLAGS | _MEASURES}
    values |= {f"history_{name}": getattr(runs.history, name) for name in _HISTORY}
    values["history_seconds"] = np.where(runs.history.episode <= done[:, None], seconds, np.nan)
    values |= {"finished": np.ones(len(done), bool), "samples": done * float(episode_length)}
    return {name: value for name, value in values.items() if value is not None}


def apart(game: Game, arrays: dict[str, Any], recorded: history.History) -> dict[str, Any]:
    """The variables of a batch of a stacked game's runs, with an axis for its populations if it has any."""
    if not game.populations:
        return arrays
    game, recorded = game.apart(), history.apart(recorded, game.sight.count)
    tables: dict[str, Any] = {
        name: game.split(arrays[name], 1)
        for name in ("policy", "q_values", "reached", "exact_policy")
        if name in arrays
    }
    tables |= {name: game.split_law(arrays[name], 1) for name in ("mean_field", "exact_mean_field") if name in arrays}
    return (
        arrays
        | tables
        | {f"history_{name}": getattr(recorded, name) for name in _HISTORY if f"history_{name}" in arrays}
    )


def dims_in(game: Game, name: str, dims: tuple[str, ...]) -> tuple[str, ...]:
    """A variable's dimensions, with the game's populations before all that is of one."""
    if not game.populations or not ({"state", STATISTIC}.intersection(dims) or name.endswith("welfare")):
        return dims
    clocks = tuple(dim for dim in dims if dim in ("episode", "step"))
    return *clocks, POPULATION, *dims[len(clocks) :]


def outline(grid: Grid, record: Record, with_errors: bool) -> xr.Dataset:
    """Results without their variables: the coordinates, and attributes that say what each axis and variable is."""
    blanks = [driver.blank_state(group[0].game, group[0].learner, record) for group in grid.alike]
    left_out = {f"history_{name}" for name in _HISTORY if getattr(blanks[0].history, name) is None}
    left_out |= set() if any(blank.window.sums.error_bar is not None for blank in blanks) else {"error_bar"}
    left_out |= set() if LEARNER in grid.axes else {"history_seconds"}
    left_out |= set() if with_errors else set(_ERRORS)
    left_out |= {"exact_uncertainty"} if isinstance(grid.game, TabularGame) else set()
    kinds = dict.fromkeys((*_FLAGS, "finished"), "bool") | {"samples": "float64"}
    described = {
        name: {"dims": dims_in(grid.game, name, dims), "dtype": kinds.get(name, as_float(0).dtype.name)}
        for name, dims in _all_variables(grid.game).items()
        if name not in left_out
    }
    coordinates = label_coordinates(grid) | {"seed": _compact(grid.seeds)}
    learners = [group[0].learner for group in grid.alike]
    for dim, every, limit in (("episode", record.every, "episodes"), ("step", record.step_every, "episode_length")):
        last = max(getattr(learner, limit) for learner in learners)
        coordinates |= {dim: _compact(np.arange(every, last + 1, every))} if every else {}
    if record.step_every:
        coordinates["next_state"] = coordinates["state"]
    return xr.Dataset(coords=coordinates, attrs={"axes": json.dumps(grid.axes), "layout": json.dumps(described)})


def label_coordinates(grid: Grid) -> dict[str, Any]:
    """The coordinates of the axes, and of the games' states and actions."""
    coordinates = _member_coordinates(grid, "state") | _member_coordinates(grid, "action")
    sight = grid.game.sight
    coordinates |= {POPULATION: _compact(sight.populations)} if sight.populations else {}
    coordinates |= {} if sight.table is None else {STATISTIC: _compact(sight.statistics or range(sight.shape[-1]))}
    taken = {
        *coordinates,
        *_all_variables(grid.game),
        "seed",
        "episode",
        "step",
        "next_state",
        "residual",
        "drift",
        SETTING,
    }
    taken |= {*RANKING_COLUMNS, "median_rank", "cause"}
    along_axes: dict[str, Any] = {}
    for axis, steps in grid.axes.items():
        along_axes[axis] = _compact(range(len(steps)))
        for key in steps[0]:
            if key in taken:
                raise ValueError(
                    f"grid key {key!r} is also a name in the results: write it 'game.{key}' or 'learner.{key}'."
                )
            if not (key.isascii() and key.replace(".", "_").isidentifier()):
                raise ValueError(f"grid key {key!r} cannot label results: rename the parameter to an ASCII word.")
            along_axes[key] = (axis, _compact([step[key] for step in steps]))
    return along_axes | coordinates


def _member_coordinates(grid: Grid, dim: str) -> dict[str, Any]:
    """Where games differ in states or actions, the dimension has room for the most, and each has its own labels."""
    distinct: list[Labels] = list(dict.fromkeys(own_states(getattr(game, f"{dim}s")) for game in grid.builds.values()))
    if len(distinct) == 1:
        (labels,) = distinct
        own = {f"{dim}_{axis}": (dim, np.array(values)) for axis, values in labels.coordinates}
        return {dim: _compact(labels.names or range(labels.size))} | own
    most, counts = max(labels.size for labels in distinct), np.zeros(grid.shape[:-1], np.int32)
    columns: dict[str, np.ndarray] = {}
    for setting in grid.settings:
        labels = own_states(getattr(setting.game, f"{dim}s"))
        counts[setting.place] = labels.size
        for axis, values in labels.coordinates:
            if axis not in columns:
                columns[axis] = np.full((*counts.shape, most), np.nan)
            columns[axis][setting.place][: labels.size] = values
    padded = {f"{dim}_{axis}": ((*grid.axes, dim), column) for axis, column in columns.items()}
    return {dim: _compact(range(most)), f"{dim}_count": (tuple(grid.axes), counts)} | padded


def _all_variables(game: Game) -> dict[str, tuple[str, ...]]:
    recorded = {f"history_{name}": dims for name, dims in _HISTORY.items()}
    every = _OUTPUTS | _FLAGS | _MEASURES | _OTHERS | recorded | _ERRORS
    return {name: dims for name, dims in every.items() if STATISTIC not in dims or game.sight.table is not None}


def _compact(values: Any) -> np.ndarray:
    """An array that netCDF 3 stores as it is: that format has no 64-bit integers."""
    array = np.asarray(values)
    return array.astype({"i": np.int32, "U": object}.get(array.dtype.kind, array.dtype))
