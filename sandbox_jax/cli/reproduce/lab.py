"""Where the experiments get their configs and sweeps, and leave their figures."""

import dataclasses
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sandbox_jax.cli.config import Config, read_config
from sandbox_jax.learners import Learner
from sandbox_jax.report.figures import png_of
from sandbox_jax.report.plots import plot_band
from sandbox_jax.report.settings import spread
from sandbox_jax.storage import files, store
from sandbox_jax.sweeps.run import sweep

_QUICK_SEEDS, _QUICK_VALUES = 2, 3
_QUICK_LIMITS = {"episodes": 20, "episode_length": 2000}


class Lab:
    def __init__(self, folder: Path, *, quick: bool, overwrite: bool) -> None:
        self.quick, self._folder, self._overwrite = quick, folder, overwrite
        self._swept: set[str] = set()

    def config(self, name: str) -> Config:
        """A config of configs/reproduce, or else of configs. Quick mode cuts it down, all but `expanded`."""
        own = resources.files("sandbox_jax.configs.reproduce") / f"{name}.toml"
        config = read_config(str(own if own.is_file() else resources.files("sandbox_jax.configs") / f"{name}.toml"))
        if not self.quick:
            return config
        given: Any = config.learner
        learner = {label: _shortened(given[label]) for label in given} if isinstance(given, dict) else _shortened(given)
        grid = {key: values[:_QUICK_VALUES] for key, values in config.grid.items()}
        return dataclasses.replace(config, learner=learner, seeds=_QUICK_SEEDS, grid=grid)

    def sweep(self, name: str, *, errors: bool = True, for_figures: bool = False) -> xr.Dataset:
        """A config's results. Unless it has a [history], only μ is recorded, or all that `run` draws."""
        config, out = self.config(name), self._folder / "sweeps" / name
        # Two experiments may share a sweep, which the second then only opens.
        overwrite = self._overwrite and name not in self._swept
        self._swept.add(name)
        return sweep(
            config.game,
            config.learner,
            config.seeds,
            config.grid,
            out,
            record=config.record if config.chose_record or for_figures else None,
            errors=errors,
            overwrite=overwrite,
            progress=True,
            description=config.text,
        )

    def save(self, name: str, figure: Figure) -> None:
        files.write_own(self._folder / store.FIGURES_FOLDER / f"{name}.png", png_of(figure, 90))


def _shortened(learner: Learner) -> Learner:
    return learner.replace(**{key: min(learner.settings[key], most) for key, most in _QUICK_LIMITS.items()})


def panels(count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(max(5.5 * count, 7), 4.2), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def draw_band(axes: Axes, x: Any, values: Any, label: str) -> Any:
    """The median over the first axis of values [seed, X], with the middle 80% as a band. Returns its colour."""
    line = plot_band(axes, x, spread(np.asarray(values)), marker=".", label=label)
    axes.grid(alpha=0.2)
    axes.legend(fontsize="small")
    return line.get_color()
