"""Take a sweep's results apart by setting, and summarise over seeds."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from sandbox_jax.core.messages import describe_floor, describe_uncertainty
from sandbox_jax.run.reasons import REASONS
from sandbox_jax.storage.outline import LEARNER, POPULATION, SETTING, STATISTIC

# The spread shown everywhere: the middle 80% of the seeds, around their median.
QUANTILES = (0.1, 0.5, 0.9)
# So many seeds settle a band to the width of its line. A table's whole history for more would not fit in memory twice.
_MOST_SEEDS_OF_TABLES = 2048
_NOT_PARAMETERS = ("seed", SETTING, "state_count", "action_count")
_OWN_DIMS = ("episode", "step", POPULATION, "state", "action", "next_state", STATISTIC)
_FLAGS = ("finished", "converged", "reached", *REASONS)


def tidy(results: xr.Dataset) -> xr.Dataset:
    """Results as a sweep returns them, after xarray's `transpose`, `where`, or a selection of one seed."""
    if "seed" not in results.coords:
        raise ValueError("These results have no seeds: give a sweep's runs, not exact equilibria or a mean over seeds.")
    if not results["converged"].size:
        raise ValueError("These results hold no runs: the selection left none.")
    results = results if "seed" in results.dims else results.expand_dims("seed")
    if "episode" in results.coords and "episode" not in results.dims:
        raise ValueError("These results hold one episode: select it as a list, as with isel(episode=[-1]).")
    flags = [name for name in _FLAGS if name in results and results[name].dtype != bool]
    results = results.assign({name: results[name].fillna(False).astype(bool) for name in flags})
    return results.transpose(*grid_keys(results), "seed", *_OWN_DIMS, ..., missing_dims="ignore")


def one_setting(results: xr.Dataset) -> xr.Dataset:
    """`tidy` results that hold a single setting, without the grid's dimensions."""
    results = tidy(results)
    for key in grid_keys(results):
        if results.sizes[key] > 1:
            raise ValueError(f"This figure shows one setting: select it first, as with results.isel({{{key!r}: 0}}).")
    return at_place(results, 0)


def first_seeds(results: xr.Dataset) -> xr.Dataset:
    """Those to draw the history of every entry of a table from."""
    return results.isel(seed=slice(_MOST_SEEDS_OF_TABLES))


def grid_keys(results: xr.Dataset) -> list[str]:
    """The dimensions before "seed"."""
    return [str(dim) for dim in results["converged"].dims if dim != "seed"]


def parameters(results: xr.Dataset) -> list[str]:
    """The coordinates that vary along those dimensions: the grid's keys, and those of a list of settings."""
    along = {str(name): values.dims for name, values in results.coords.items() if name not in _NOT_PARAMETERS}
    return [name for dim in grid_keys(results) for name, dims in along.items() if dims == (dim,)]


def game_parameters(results: xr.Dataset) -> list[str]:
    """Those of the `parameters` that change the game. No value of one is better than another."""
    if "game_keys" in results.attrs:
        keys = json.loads(results.attrs["game_keys"])
    else:
        # Stored results that do not list them have them in their config, among the game's values or its arguments.
        values = json.loads(results.attrs.get("config", "{}")).get("values", {})
        keys = [name.removeprefix("game.").partition(" at ")[0] for name in values if name.startswith("game.")]
        keys += values.get("the keys that the game's function takes", [])
    names = [name for name in parameters(results) if name in keys or name.startswith("game.")]
    return [name for name in names if len(np.unique(results[name])) > 1]


def columns_of(results: xr.Dataset, names: list[str]) -> dict[str, np.ndarray]:
    """The values of some parameters at each flat place in the grid."""
    template = results["converged"].isel(seed=0, drop=True)
    return {name: results[name].broadcast_like(template).values.ravel() for name in names}


def game_numbers(results: xr.Dataset) -> np.ndarray:
    """For each flat place in the grid, which of the game's settings it has, counted in the grid's order."""
    rows = list(zip(*columns_of(results, game_parameters(results)).values(), strict=True))
    numbers = {row: number for number, row in enumerate(dict.fromkeys(rows))}
    return np.array([numbers[row] for row in rows] or [0] * (results["converged"].size // results.sizes["seed"]))


def spread(values: Any) -> np.ndarray:
    """The `QUANTILES` [3, ...] over the first axis. Runs that are not finite are left out."""
    # NumPy sorts far faster than it partitions, and its nanquantile loops in Python.
    ordered = np.sort(np.where(is_finite := np.isfinite(values), values, np.nan), axis=0)
    places = np.multiply.outer(QUANTILES, np.maximum(is_finite.sum(0) - 1, 0))
    low, high = (np.take_along_axis(ordered, side(places).astype(int), 0) for side in (np.floor, np.ceil))
    return low + places % 1 * (high - low)


def share_text(share: float) -> str:
    return "none" if np.isnan(share) else f"{share:.1%}"


def score_name(results: xr.Dataset) -> str:
    """The variable that says how good a run is: its true error, or without a model its own residual.

    It is that of μ, unless the game has only one state.
    """
    of_policy = results.sizes["state"] == 1
    if "mean_field_error" in results:
        return "weighted_policy_error" if of_policy else "mean_field_error"
    return "policy_gap" if of_policy else "response_gap"


def score_title(results: xr.Dataset) -> str:
    return (
        f"{'error' if 'mean_field_error' in results else 'residual'} of {'π' if results.sizes['state'] == 1 else 'μ'}"
    )


def scores(results: xr.Dataset) -> xr.DataArray:
    """Each run's score: ∞ for one that failed, which must count against its setting, and NaN for one not yet done."""
    return results[score_name(results)].fillna(np.inf).where(~results["not_finite"], np.inf).where(results["finished"])


def at_place(results: xr.Dataset, place: int) -> xr.Dataset:
    """The results of one setting, by its flat place in the grid, without the padding of a smaller game."""
    keys = grid_keys(results)
    setting = results.isel(dict(zip(keys, np.unravel_index(place, [results.sizes[key] for key in keys]), strict=True)))
    return trimmed(setting)


def trimmed(setting: xr.Dataset) -> xr.Dataset:
    counts = {"state": "state_count", "next_state": "state_count", "action": "action_count"}
    return setting.isel(
        {dim: slice(int(setting[n])) for dim, n in counts.items() if n in setting and dim in setting.dims}
    )


def best_settings(results: xr.Dataset, most: int) -> list[xr.Dataset]:
    """The results of each setting in the grid's order; or of over `most`, the learner's best by median score.

    Those are at as many of the game's settings as there is room for, evenly spaced.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All-NaN slice")
        medians = np.nanmedian(scores(results).values.reshape(-1, results.sizes["seed"]), axis=1)
    if len(medians) <= most:
        return [at_place(results, place) for place in range(len(medians))]
    games, order = game_numbers(results), np.argsort(medians, kind="stable")
    drawn = np.unique(np.linspace(0, games.max(), most).round())
    return [at_place(results, place) for game in drawn for place in order[games[order] == game][: most // len(drawn)]]


def label(setting: xr.Dataset, separator: str = ", ", digits: int = 6) -> str:
    """The grid's values at one setting of the results; empty without a grid."""
    scalars = {str(key): value.item() for key, value in setting.coords.items() if value.ndim == 0}
    return described({key: value for key, value in scalars.items() if key not in _NOT_PARAMETERS}, separator, digits)


def described(values: Mapping[str, Any], separator: str = ", ", digits: int = 6) -> str:
    """Values as a config writes them, such as `one_way=true`. A learner's label stands alone."""
    return separator.join(value if key == LEARNER else f"{key}={shown(value, digits)}" for key, value in values.items())


def shown(value: Any, digits: int = 6) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str | float):
        return value if isinstance(value, str) else f"{value:.{digits}g}"
    return json.dumps(value)


def learner_setting(setting: xr.Dataset, name: str) -> Any:
    """A learner's value at one setting, whether or not it was swept."""
    settings = json.loads(setting.attrs["learner_settings"])
    settings = settings[setting[LEARNER].item()] if LEARNER in setting.coords else settings
    if name in settings:
        return settings[name]
    return setting[f"learner.{name}" if f"learner.{name}" in setting.coords else name].item()


def uncertainty_text(results: xr.Dataset) -> str:
    """How far to trust the errors of a simulator's runs; empty for any other results."""
    if "exact_uncertainty" not in results or results["exact_uncertainty"].isnull().all():
        return ""
    return f"{describe_uncertainty(float(results['exact_uncertainty'].max()))} Smaller errors cannot be told apart."


def floor_text(setting: xr.Dataset) -> str:
    """What the statistical floor of one setting's runs says; empty if that is not known."""
    if "statistical_floor" not in setting or not (known := np.isfinite(setting["statistical_floor"].values)).any():
        return ""
    # Runs that stop at a tolerance differ in their samples.
    floors, samples = (setting[name].values[known] for name in ("statistical_floor", "samples"))
    return describe_floor(float(floors[samples.argmax()]), samples.max())


def member_names(results: xr.Dataset, dim: str) -> list[str]:
    """Those along a dimension such as "state", by their coordinates if they have any."""
    axes = {
        str(name).removeprefix(f"{dim}_"): values.values
        for name, values in results[dim].coords.items()
        if values.dims == (dim,) and name != dim
    }
    if not axes:
        return [str(name) for name in results[dim].values]
    return [
        " ".join(f"{axis}={values[index]:.4g}" for axis, values in axes.items()) for index in range(results.sizes[dim])
    ]
