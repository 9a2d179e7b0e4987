"""Plots that compare a sweep's settings. Each draws on the axes that it is given, or on new ones, and returns them."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from sandbox_jax.core import messages
from sandbox_jax.report.rankings import ranking
from sandbox_jax.report.settings import (
    at_place,
    best_settings,
    first_seeds,
    game_parameters,
    label,
    learner_setting,
    parameters,
    score_title,
    shown,
    spread,
    tidy,
)
from sandbox_jax.storage.outline import RANKING_COLUMNS

# Past these, labels overlap.
_MOST_TICKS, _MOST_LABELLED_CELLS, _LONGEST_LABEL = 12, 64, 70
# The floor of a logarithmic axis; and the distance that is only float32's rounding.
_SMALLEST, _ROUNDING = 1e-9, 1e-6
# A legend of more characters would cover the curves.
_MOST_LEGEND_INSIDE = 80


def plot_error(results: xr.Dataset, ax: Axes | None = None, *, against: str = "samples", most: int = 10) -> Axes:
    """The L1 error of each episode's μ for the `most` best settings: the median, and the middle 80% of the seeds.

    Without a model, it is the distance from the run's output. `against` may be "seconds" where learners are compared.
    """
    results = tidy(results)
    messages.known(against, ("samples", "seconds") if "history_seconds" in results else ("samples",), "axis")
    ax, measured = ax or new_axes(), "history_mean_field_error" in results
    settings, lines = best_settings(results, most), []
    for setting in settings:
        if measured:
            errors = setting["history_mean_field_error"]
        else:
            some = first_seeds(setting)
            errors = abs(some["history_mean_field"] - some["mean_field"]).sum(some["mean_field"].dims[1:], skipna=False)
            # The last record may be the output itself.
            errors = errors.where(errors > _ROUNDING)
        band = np.maximum(spread(errors.values), _SMALLEST)
        if against == "samples":
            clock = setting["episode"].values * float(learner_setting(setting, "episode_length"))
        else:
            # Once slow seeds have stopped, the median of the rest could step back.
            clock = np.fmax.accumulate(spread(setting["history_seconds"].values)[1])
        lines.append(plot_band(ax, clock, band, marker="o" if np.isfinite(band[1]).sum() == 1 else ""))
    target = "the exact equilibrium" if measured else "the run's output"
    ax.set(xlabel=against + ": one run's share of its batch" * (against == "seconds"))
    ax.set(ylabel=f"L1 distance of μ from {target}")
    if any(np.isfinite(line.get_ydata()).any() for line in lines):
        ax.set(xscale="log", yscale="log")
        ax.xaxis.set_minor_formatter(FuncFormatter(lambda value, _: _minor_label(value, *ax.get_xlim())))
    ax.grid(which="both", alpha=0.2)
    if any(labels := [_short_label(setting) for setting in settings]):
        below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.18), "frameon": False}
        place = below if sum(map(len, labels)) > _MOST_LEGEND_INSIDE else {}
        for text in ax.legend(lines, labels, fontsize="small", **place).get_texts():
            text.set_parse_math(False)
    return ax


def plot_ranking(results: xr.Dataset, ax: Axes | None = None, *, most: int = 20) -> Axes:
    """The median score of the first `most` settings of the `ranking`, with 95% bootstrap intervals."""
    results = tidy(results)
    ax, best = ax or new_axes(), ranking(results).head(most)
    places = np.arange(len(best))
    median, low, high = (np.where(np.isfinite(best[name]), best[name], np.nan) for name in RANKING_COLUMNS)
    ax.hlines(places, low, high)
    ax.plot(median, places, "o")
    names = [_short_label(at_place(results, place)) or _short(results.attrs["game"]) for place in best.index]
    ax.set_yticks(places, names, parse_math=False, fontsize="small")
    ax.set(xlabel=f"median {score_title(results)}", ylim=(len(best) - 0.5, -0.5))
    drawn = median[median > 0]
    if len(drawn) and drawn.max() > 10 * drawn.min():
        ax.set(xscale="log")
    ax.grid(axis="x", which="both", alpha=0.2)
    return ax


def plot_heat_map(results: xr.Dataset, x: str, y: str, ax: Axes | None = None) -> Axes:
    """The median score over two parameters, at the learner's best of all others, and in the median over the game's.

    Settings off a grid are drawn as dots.
    """
    results = tidy(results)
    messages.all_known((x, y), parameters(results), "parameter")
    ax, table = ax or new_axes(), ranking(results)
    of_game = [name for name in game_parameters(results) if name not in (x, y)]
    best = table.groupby([y, x, *of_game])["median"].min().groupby([y, x]).median()
    best = best.replace(np.inf, np.nan).clip(lower=_SMALLEST)
    low, high = (best.min(), best.max()) if best.notna().any() else (1, 1)
    colours: dict[str, Any] = {"norm": LogNorm(low / 1.01, high * 1.01), "cmap": "viridis_r"}
    cells = best.unstack()
    if cells.size <= 4 * len(best) or max(cells.shape) <= _MOST_TICKS:
        drawn: Any = ax.imshow(cells.to_numpy(), origin="lower", aspect="auto", **colours)
        for axis, values in ((ax.xaxis, cells.columns), (ax.yaxis, cells.index)):
            ticks = range(0, len(values), -(-len(values) // _MOST_TICKS))
            axis.set_ticks(
                ticks, [_short(shown(values[tick], 3), 20) for tick in ticks], parse_math=False, fontsize="small"
            )
        if max(len(text.get_text()) for text in ax.get_xticklabels()) * min(cells.shape[1], _MOST_TICKS) > 45:
            ax.tick_params("x", rotation=45)
        for (row, column), value in np.ndenumerate(cells.to_numpy()) if cells.size <= _MOST_LABELLED_CELLS else ():
            ink = "white" if value == value and colours["norm"](value) > 0.5 else "black"
            ax.text(
                column, row, f"{value:.2g}" if value == value else "", ha="center", va="center", color=ink, fontsize=8
            )
    else:
        ys, xs = (best.index.get_level_values(level).to_numpy() for level in (0, 1))
        drawn = ax.scatter(xs, ys, c=best.to_numpy(), s=np.clip(8000 / len(best), 6, 60), **colours)
        ax.set(xscale=scale_of(xs), yscale=scale_of(ys))
    ax.set(xlabel=x, ylabel=y)
    bar = ax.figure.colorbar(drawn, ax=ax, label=f"median {score_title(results)}", format="%g")
    bar.ax.yaxis.set_minor_formatter(FuncFormatter(lambda value, _: f"{value:.2g}" if high < 10 * low else ""))
    return ax


def _minor_label(value: float, low: float, high: float) -> str:
    """On a logarithmic axis of about a decade or less, label 2 and 5 too. Matplotlib's own choice overlaps."""
    return f"{value:g}" if high < 20 * low and (high < 3 * low or f"{value:e}"[0] in "25") else ""


def scale_of(values: np.ndarray) -> str:
    """Logarithmic for positive numbers that crowd at their low end."""
    if values.dtype.kind not in "if" or values.min() <= 0:
        return "linear"
    return "log" if np.median(values) - values.min() < 0.3 * np.ptp(values) else "linear"


def plot_band(ax: Axes, x: Any, band: np.ndarray, **style: Any) -> Line2D:
    """A `spread` [3, X] as a line through its medians, in a band of the same colour."""
    low, median, high = band
    (line,) = ax.plot(x, median, **style)
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.25, linewidth=0)
    return line


def new_axes() -> Axes:
    return Figure(figsize=(7, 4.5), layout="constrained").subplots()


def _short_label(setting: xr.Dataset) -> str:
    return whole if len(whole := label(setting)) <= _LONGEST_LABEL else _short(label(setting, digits=3))


def _short(text: str, longest: int = _LONGEST_LABEL) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}…"
