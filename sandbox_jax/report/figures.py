"""Figures of a sweep's results. Lines are medians over seeds, and bands hold the middle 80% of them."""

import io
import re
import textwrap
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure

from sandbox_jax.report.distribution import draw_mean_field
from sandbox_jax.report.plots import plot_error
from sandbox_jax.report.settings import best_settings, label, one_setting, spread, tidy
from sandbox_jax.storage import files
from sandbox_jax.storage.store import FIGURE_PATTERNS

_MOST_SETTINGS_DRAWN = 6
_MOST_ENTRIES = 700


def save_figures(results: xr.Dataset, folder: str | Path) -> list[Path]:
    """Write each figure that the results hold the data for, in place of those it wrote before. Returns the files."""
    results = tidy(results)
    figures = {"error": error_figure(results)}
    for place, setting in enumerate(best_settings(results, _MOST_SETTINGS_DRAWN), 1):
        name = ("learner=" if "learner" in setting.coords else "") + label(setting, "-")
        # A label is the user's text, and may hold what a file's name cannot.
        plain = re.sub(r"[^a-z0-9_=.+-]", "_", name.lower())[:150]
        suffix = (
            f"-{plain}" + ("" if plain == name and f"episodes-{name}" not in figures else f"-{place}") if name else ""
        )
        figures[f"mean_field{suffix}"] = mean_field_figure(setting)
        figures[f"episodes{suffix}"] = episodes_figure(setting)
        if "history_step_q_values" in results:
            figures[f"within_episode{suffix}"] = within_episode_figure(setting)
    folder = Path(folder).expanduser()
    written = [files.write_own(folder / f"{name}.png", png_of(figure, 130)) for name, figure in figures.items()]
    files.remove_own(folder, FIGURE_PATTERNS, keep=written)
    return written


def png_of(figure: Figure, dpi: int) -> bytes:
    figure.savefig(png := io.BytesIO(), format="png", dpi=dpi, metadata={"Software": None})
    return png.getvalue()


def within_episode_figure(setting: xr.Dataset) -> Figure:
    """The paper's Figure 2: every entry of Q and of P̂ through one episode, for one setting."""
    setting = one_setting(setting)
    figure = _figure(setting, "Estimates within one episode")
    panels = {"history_step_q_values": "Q(s, a)", "history_step_transitions": "estimated P(s, s')"}
    for axes, (name, title) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        _draw_entries(axes, setting[name], "step", title)
    return figure


def episodes_figure(setting: xr.Dataset) -> Figure:
    """The paper's Figures 3 and 4: every entry of μ and of π over the episodes, for one setting."""
    setting = one_setting(setting)
    figure = _figure(setting, "Estimates over the episodes")
    panels = {"mean_field": "mean field μ(s)", "policy": "policy π(a | s)"}
    panels = {name: title for name, title in panels.items() if f"history_{name}" in setting}
    for axes, (name, title) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        _draw_entries(axes, setting[f"history_{name}"], "episode", title, setting.get(f"exact_{name}"))
    return figure


def mean_field_figure(setting: xr.Dataset) -> Figure:
    """The learned mean field beside the exact one, for one setting, laid out as its states suggest."""
    setting = one_setting(setting)
    figure = _figure(setting, "Mean field")
    draw_mean_field(figure, setting)
    return figure


def error_figure(results: xr.Dataset) -> Figure:
    """`plot_error` against samples, and against seconds too where learners are compared."""
    results = tidy(results)
    clocks = ("samples", "seconds") if "history_seconds" in results else ("samples",)
    figure = _figure(results, f"Error against {' and '.join(clocks)}")
    for axes, clock in zip(figure.subplots(1, len(clocks), sharey=True, squeeze=False)[0], clocks, strict=True):
        plot_error(results, axes, against=clock).label_outer()
    return figure


def _figure(results: xr.Dataset, title: str) -> Figure:
    figure = Figure(figsize=(11, 5), layout="constrained")
    about = ", ".join(filter(None, (results.attrs["game"], label(results))))
    seeds = results.sizes["seed"]
    summary = f"median and 10% to 90% of {seeds} seeds" if seeds > 1 else "1 seed"
    figure.suptitle(title + "\n" + textwrap.fill(f"{about}; {summary}", 130), parse_math=False, fontsize="medium")
    return figure


def _draw_entries(axes: Axes, history: xr.DataArray, time: str, title: str, exact: Any = None) -> None:
    """One line and band for each entry of a table's history [seed, time, ...]; the largest if too many."""
    values = history.values.reshape(*history.shape[:2], -1)
    # Actions that are not allowed, and records past the end of a shorter run, have nothing to draw.
    present = np.isfinite(values).any(0)
    moments, peak = present.any(1), np.where(np.isfinite(values), values, -np.inf).max((0, 1))
    entries = np.argsort(-peak)[: min(_MOST_ENTRIES, present.any(0).sum())]
    times = history[time].values[moments]
    axes.set(
        xlabel=time,
        title=title + (f", the {len(entries)} largest" if len(entries) < present.any(0).sum() else ""),
    )
    if not len(entries):
        return
    low, median, high = spread(values[:, moments][:, :, entries]).transpose(0, 2, 1)
    colours = mpl.colormaps["tab10"](np.arange(len(entries)) % 10)
    outlines = [np.c_[np.r_[times, times[::-1]], np.r_[a, b[::-1]]] for a, b in zip(low, high, strict=True)]
    opacity = np.clip(8 / len(entries), 0.03, 0.25)
    axes.add_collection(PolyCollection(outlines, facecolors=colours, alpha=opacity, linewidths=0))
    axes.add_collection(LineCollection([np.c_[times, line] for line in median], colors=colours, linewidths=0.9))
    if exact is not None:
        ends = spread(exact.values.reshape(len(exact), -1)[:, entries])[1]
        axes.plot(np.full(len(ends), times[-1] * 1.02), ends, "k<", markersize=3, label="exact")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, frameon=False, fontsize="small")
    axes.autoscale_view()
