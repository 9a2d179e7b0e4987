"""An outline is a sweep's results without their variables. Its attributes tell the axes, and what each variable is."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

# The axes of a sweep that was given several learners, and of one that was given a list of settings.
LEARNER, SETTING = "learner", "setting"
# The dimensions of a game of several populations, and of one that declares statistics.
POPULATION, STATISTIC = "population", "statistic"
# The report's ranking has these beside a column for each key of the grid.
RANKING_COLUMNS = ("median", "median_low", "median_high")

# Along each axis, what each step sets: a value for each of one or more keys.
Axes = dict[str, list[dict[str, Any]]]


def combinations(axes: Axes) -> Iterator[tuple[tuple[int, ...], dict[str, Any]]]:
    """Each place along the axes, with its values."""
    for steps in itertools.product(*(enumerate(axis) for axis in axes.values())):
        yield tuple(index for index, _ in steps), {key: value for _, step in steps for key, value in step.items()}


def as_text(values: Mapping[str, Any]) -> str:
    """What names a setting in saved files, whatever its place."""
    return json.dumps(values, sort_keys=True)


def shapes(outline: xr.Dataset) -> dict[str, tuple[tuple[str, ...], tuple[int, ...], np.dtype]]:
    """Each variable's dimensions, shape and type."""
    leading = (*json.loads(outline.attrs["axes"]), "seed")
    return {
        name: (dims := (*leading, *about["dims"]), tuple(outline.sizes[dim] for dim in dims), np.dtype(about["dtype"]))
        for name, about in json.loads(outline.attrs["layout"]).items()
    }


def sizes_in_bytes(outline: xr.Dataset) -> dict[str, int]:
    return {name: math.prod(shape) * dtype.itemsize for name, (_, shape, dtype) in shapes(outline).items()}
