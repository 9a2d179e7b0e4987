"""Comparative statics: how the equilibrium moves with a setting of the game."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sandbox_jax.core import messages
from sandbox_jax.report.plots import new_axes, scale_of
from sandbox_jax.report.rankings import best_of_learner, ranking
from sandbox_jax.report.settings import (
    described,
    game_parameters,
    grid_keys,
    member_names,
    parameters,
    shown,
    spread,
    tidy,
)

# More curves could not be told apart.
_MOST_CURVES = 8
_TITLES = {
    "mean_field": "share of agents",
    "policy": "chance of action",
    "statistics": "statistic",
    "welfare": "welfare",
}


def statics_figure(results: xr.Dataset, x: str) -> Figure:
    """`plot_statics` of the law, the statistics and welfare. A game of one state shows its policy as its law."""
    results = tidy(results)
    names = ["policy" if results.sizes["state"] == 1 else "mean_field"]
    names += [name for name in ("statistics", "welfare") if name in results]
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        plot_statics(results, x, name, axes)
    about = ", ".join(filter(None, (results.attrs["game"], _along(results, x)[1])))
    marks = "dots and bands: median and 10% to 90% of the seeds" + "; lines: exact" * ("exact_mean_field" in results)
    figure.suptitle(f"How the equilibrium moves with {x}\n{about}; {marks}", parse_math=False, fontsize="medium")
    return figure


def plot_statics(results: xr.Dataset, x: str, variable: str = "welfare", ax: Axes | None = None) -> Axes:
    """A variable against a setting `x` of the game: the learned median and band, over the exact curve.

    It may be "mean_field", "policy", "statistics" or "welfare". Of many entries, those that move most are drawn. The
    learner has its best setting, and the game's others have their first values.
    """
    results = tidy(results)
    messages.known(x, game_parameters(results), "setting of the game in the grid")
    messages.known(variable, [name for name in _TITLES if name in results], "variable")
    ax, (places, _, xs) = ax or new_axes(), _along(results, x)

    def bands(name: str) -> np.ndarray:
        """[3, X, entries]."""
        values = results[name].values.reshape(
            results["converged"].size // results.sizes["seed"], results.sizes["seed"], -1
        )
        return spread(values[places].swapaxes(0, 1))

    learned, names = bands(variable), list(_entries(results, variable))
    exact = bands(f"exact_{variable}")[1] if f"exact_{variable}" in results else None
    moves = np.ptp(np.nan_to_num(learned[1]), axis=0)
    lines: list[Line2D] = []
    for entry in (chosen := np.sort(np.argsort(-moves, kind="stable")[:_MOST_CURVES])):
        low, median, high = learned[:, :, entry]
        lines += ax.plot(xs, median, "o", markersize=4)
        ax.fill_between(xs, low, high, color=lines[-1].get_color(), alpha=0.25, linewidth=0)
        if exact is not None:
            ax.plot(xs, exact[:, entry], color=lines[-1].get_color(), linewidth=1, zorder=1.5)
    title = _TITLES[variable] + (f", the {_MOST_CURVES} that move most" if len(names) > _MOST_CURVES else "")
    ax.set(xlabel=x, ylabel=title, xscale=scale_of(xs))
    if len(np.unique(xs)) == 2:
        ax.set_xticks(np.unique(xs), list(map(shown, np.unique(xs))))
    if variable in ("mean_field", "policy"):
        # Otherwise a share that does not move would show its noise at full height.
        ax.update_datalim([(xs[0], 0)])
        ax.autoscale_view()
    ax.grid(alpha=0.2)
    if any(names):
        # Curves that cross leave no room for it among them.
        below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.16), "ncols": 2, "frameon": False}
        for text in ax.legend(lines, [names[entry] for entry in chosen], fontsize="small", **below).get_texts():
            text.set_parse_math(False)
    return ax


def _along(results: xr.Dataset, x: str) -> tuple[np.ndarray, str, np.ndarray]:
    """The flat places of the settings to draw in the order of x, what they hold fixed in words, and their x."""
    table = ranking(results)
    held, table = best_of_learner(results, table), table.sort_index()
    for name in [*held, *(name for name in game_parameters(results) if name != x)]:
        value = held.pop(name, table[name].iloc[0])
        # A list of settings may vary several keys together, and then none can be held.
        if (kept := table[table[name] == value])[x].nunique() > 1:
            table, held = kept, held | {name: value}
    table = table.sort_values(x, kind="stable")
    return (
        table.index.to_numpy(),
        described({name: held[name] for name in parameters(results) if name in held}),
        table[x].to_numpy(),
    )


def _entries(results: xr.Dataset, variable: str) -> Iterator[str]:
    """A name for each entry of a variable, in the order of its values."""
    dims = [str(dim) for dim in results[variable].dims[len(grid_keys(results)) + 1 :]]
    names = [member_names(results, dim) if results.sizes[dim] > 1 or dim == "statistic" else [""] for dim in dims]
    for place in np.ndindex(*map(len, names)):
        yield ", ".join(filter(None, (each[index] for each, index in zip(names, place, strict=True))))
