"""Gather runs into one labelled Dataset."""

import itertools
import json
from typing import Any

import numpy as np
import xarray as xr

from sandbox_jax.storage.outline import LEARNER, as_text, combinations, shapes
from sandbox_jax.storage.rows import VERSIONS, Rows, RunName


class Results:
    """Room for every run of an outline, filled as runs arrive. One that has not is NaN, and not `finished`."""

    def __init__(self, outline: xr.Dataset) -> None:
        self._outline, self._shapes = outline, shapes(outline)
        self._places = {as_text(values): place for place, values in combinations(json.loads(outline.attrs["axes"]))}
        self._seed_places = {seed: place for place, seed in enumerate(outline["seed"].values.tolist())}
        self._backends, self._devices = set[str](), set[str]()
        self.seconds = 0.0
        self.arrays = {
            name: np.full(shape, False if dtype == np.bool_ else np.nan, dtype)
            for name, (_, shape, dtype) in self._shapes.items()
        }

    def add(self, rows: Rows) -> None:
        """Runs that the outline lacks are passed over."""
        ours = np.array([setting in self._places and seed in self._seed_places for setting, seed in rows.runs])
        if not ours.any():
            return
        index = self._index(list(itertools.compress(rows.runs, ours)))
        # A slice makes no copy.
        kept = slice(None) if ours.all() else ours
        for name in rows.arrays.keys() & self.arrays.keys():
            # A run with fewer episodes, steps or states than the largest has NaN after its own.
            sizes = map(min, rows.arrays[name].shape[1:], self.arrays[name].shape[len(index) :])
            within = tuple(map(slice, sizes))
            self.arrays[name][*index, *within] = rows.arrays[name][kept, *within]
        self._backends.update(rows.backends)
        self._devices.update(rows.devices)
        self.seconds += rows.seconds

    def rows(self, runs: list[RunName], seconds: float) -> Rows:
        index = self._index(runs)
        arrays = {name: array[index] for name, array in self.arrays.items()}
        return Rows(runs, arrays, sorted(self._backends), sorted(self._devices), seconds)

    def dataset(self) -> xr.Dataset:
        attributes = {name: value for name, value in self._outline.attrs.items() if name != "layout"} | {
            "backend": ", ".join(sorted(self._backends)),
            "device": ", ".join(sorted(self._devices)),
            "steps": float(np.nansum(self.arrays["samples"])),
            "learn_seconds": self.seconds,
        }
        data = {name: (self._shapes[name][0], array) for name, array in self.arrays.items()}
        return xr.Dataset(data, self._outline.coords, attributes)

    def _index(self, runs: list[RunName]) -> tuple[Any, ...]:
        return tuple(np.array([(*self._places[setting], self._seed_places[seed]) for setting, seed in runs]).T)


def unlike_versions(results: xr.Dataset) -> str:
    """A sentence if runs of one learner were made by different versions of it; otherwise nothing."""
    if VERSIONS[0] not in results:
        return ""
    versions = results[list(VERSIONS)].to_dataarray()
    others = [dim for dim in versions.dims if dim != LEARNER]
    older = versions.fillna(np.inf).min("variable") < versions.fillna(0).max(others)
    if not older.any():
        return ""
    return (
        f"{int(older.sum()):,} of {older.size:,} runs were begun by an earlier version of their learner than the "
        f"latest here: see {VERSIONS[0]}, and the changelog."
    )
