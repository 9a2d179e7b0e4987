"""Draw a mean field in the shape of its states: a map, curves along an axis, or bars."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from sandbox_jax.report.plots import plot_band
from sandbox_jax.report.settings import spread

# Past this many bars, or cells with a number, the labels run together.
_MOST_BARS = 30
# A second coordinate with this few values gets a curve for each, not a map.
_MOST_LEVELS = 2
_MOST_LABELLED_CELLS = 49


def draw_mean_field(figure: Figure | SubFigure, setting: xr.Dataset) -> None:
    learned = spread(setting["mean_field"].values)
    exact = spread(setting["exact_mean_field"].values)[1] if "exact_mean_field" in setting else None
    coordinates = {
        str(name).removeprefix("state_"): values.values
        for name, values in setting.coords.items()
        if values.dims == ("state",) and name != "state" and values.notnull().all()
    }
    columns = list(coordinates.values())
    is_plane = len(columns) == 2 and len(set(zip(*columns, strict=True))) == setting.sizes["state"]
    if is_plane and min(len(np.unique(column)) for column in columns) > _MOST_LEVELS:
        _draw_maps(figure, coordinates, learned[1], exact, ~setting["reached"].any("seed").values)
        return
    axes = figure.subplots()
    if is_plane or len(columns) == 1:
        _draw_curves(axes, coordinates, learned, exact)
    elif setting.sizes["state"] <= _MOST_BARS:
        _draw_bars(axes, [str(name) for name in setting["state"].values], learned, exact)
    else:
        _draw_curves(axes, {"state": np.arange(setting.sizes["state"])}, learned, exact)
    axes.set(ylabel="share of agents")
    axes.legend()


def _draw_maps(
    figure: Figure | SubFigure,
    coordinates: dict[str, np.ndarray],
    learned: np.ndarray,
    exact: np.ndarray | None,
    unreached: np.ndarray,
) -> None:
    (x_name, x), (y_name, y) = coordinates.items()
    (xs, column), (ys, row) = np.unique(x, return_inverse=True), np.unique(y, return_inverse=True)
    fields = {"learned": learned} | ({} if exact is None else {"exact": exact, "learned − exact": learned - exact})
    top = np.nan_to_num([learned, fields.get("exact", learned)]).max()
    for axes, (title, field) in zip(figure.subplots(1, len(fields), squeeze=False)[0], fields.items(), strict=True):
        image = np.full((len(ys), len(xs)), np.nan)
        image[row, column] = field
        is_difference = field is fields.get("learned − exact")
        limit = max(np.nan_to_num(abs(field)).max() if is_difference else top, 1e-12)
        colours = "RdBu_r" if is_difference else "Blues"
        mesh = axes.pcolormesh(xs, ys, image, cmap=colours, vmin=-limit if is_difference else 0, vmax=limit)
        figure.colorbar(mesh, ax=axes, location="bottom", shrink=0.8, ticks=MaxNLocator(4))
        axes.set(title=title, xlabel=x_name, ylabel=y_name)
        if len(field) <= _MOST_LABELLED_CELLS:
            axes.set(xticks=xs, yticks=ys)
            for state, value in enumerate(field if not is_difference else ()):
                text = f"{value:.3f}" + ("*" if unreached[state] and field is learned else "")
                colour = "white" if value > 0.6 * top else "black"
                axes.text(x[state], y[state], text, ha="center", va="center", fontsize=8, color=colour)
            if unreached.any() and field is learned:
                axes.set(title="learned (* no longer reached)")


def _draw_curves(axes: Axes, coordinates: dict[str, np.ndarray], learned: np.ndarray, exact: np.ndarray | None) -> None:
    (name, x), *rest = sorted(coordinates.items(), key=lambda item: -len(np.unique(item[1])))
    level_name, levels = rest[0] if rest else ("", np.zeros(len(x)))
    for level in np.unique(levels):
        states = np.flatnonzero(levels == level)[np.argsort(x[levels == level])]
        which = f", {level_name} = {level:g}" if rest else ""
        line = plot_band(axes, x[states], learned[:, states], label=f"learned{which}")
        if exact is not None:
            axes.plot(x[states], exact[states], "--", color=line.get_color() if rest else "k", label=f"exact{which}")
    axes.set(xlabel=name, ylim=(0, None))


def _draw_bars(axes: Axes, names: list[str], learned: np.ndarray, exact: np.ndarray | None) -> None:
    places, (low, median, high) = np.arange(len(names)), learned
    axes.bar(
        places - (0 if exact is None else 0.2),
        median,
        0.4,
        yerr=[median - low, high - median],
        label="learned",
    )
    if exact is not None:
        axes.bar(places + 0.2, exact, 0.4, color="0.55", label="exact")
    crowded = sum(map(len, names)) > 90
    axes.set_xticks(places, names, parse_math=False, rotation=40 if crowded else 0, ha="right" if crowded else "center")
    axes.set(xlabel="state")
