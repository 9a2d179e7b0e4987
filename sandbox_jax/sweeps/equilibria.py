"""The exact equilibrium for each setting of a grid."""

import jax
import numpy as np
import xarray as xr

from sandbox_jax import exact
from sandbox_jax.exact.solving import in_form_of, solve_with_tables
from sandbox_jax.learners.base import is_regularised
from sandbox_jax.storage.outline import STATISTIC
from sandbox_jax.sweeps.grid import Grid
from sandbox_jax.sweeps.variables import dims_in, label_coordinates

_DIMS: dict[str, tuple[str, ...]] = {
    "mean_field": ("state",),
    "policy": ("state", "action"),
    "q_values": ("state", "action"),
    "statistics": (STATISTIC,),
}


def solve_grid(grid: Grid, *, nash: bool = False) -> xr.Dataset:
    """The fields of `Equilibrium`, and its exploitability, over the grid's keys. It is the learner's, or Nash's."""
    coordinates, rows = label_coordinates(grid), []
    for setting in grid.settings:
        sharpness = np.inf if nash else setting.learner.inverse_temperature
        found, tables = solve_with_tables(setting.game, sharpness, regularised=is_regularised(setting.learner))
        gain = jax.jit(exact.exploitability)(tables, found.policy, found.mean_field)
        row = in_form_of(setting.game.apart(), found)._asdict() | {"exploitability": gain}
        row = {name: value for name, value in row.items() if value is not None}
        # As in a sweep's results. A game may well have a parameter named "uncertainty".
        row["exact_uncertainty"] = row.pop("uncertainty")
        rows.append(jax.device_get(row))
    variables = {}
    for name, first in rows[0].items():
        dims = dims_in(grid.game, name, _DIMS.get(name, ()))
        # A smaller game leaves NaN after its own states and actions.
        array = np.full(
            (*grid.shape[:-1], *(len(coordinates[dim]) for dim in dims)), np.nan if dims else 0, first.dtype
        )
        for setting, row in zip(grid.settings, rows, strict=True):
            array[setting.place + tuple(map(slice, row[name].shape))] = row[name]
        variables[name] = ((*grid.axes, *dims), array)
    return xr.Dataset(variables, coordinates, {"game": grid.game.name})
