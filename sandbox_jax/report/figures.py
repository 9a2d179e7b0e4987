"""Figures of a sweep's results. Lines are medians over seeds, and bands hold the middle 80% of them."""

import functools
import io
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure

from sandbox_jax.report.distribution import draw_mean_field
from sandbox_jax.report.plots import plot_error
from sandbox_jax.report.settings import best_settings, first_seeds, game_parameters, label, one_setting, spread, tidy
from sandbox_jax.report.statics import statics_figure
from sandbox_jax.storage import files
from sandbox_jax.storage.outline import POPULATION
from sandbox_jax.storage.store import FIGURE_PATTERNS

# Each setting's figures take about a second.
_MOST_SETTINGS_DRAWN = 6
# The paper's Figure 2 has 625 lines in a panel. Many more only make a blot.
_MOST_ENTRIES = 700
_ACROSS_EPISODES = {"history_mean_field": "mean field μ(s)", "history_policy": "policy π(a | s)"}
_WITHIN_EPISODE = {"history_step_q_values": "Q(s, a)", "history_step_transitions": "estimated P(s, s')"}


def save_figures(results: xr.Dataset, folder: str | Path) -> list[Path]:
    """Write each figure that the results hold the data for, in place of those it wrote before. Returns the files."""
    return write_figures(drawn_figures(results), folder)


def drawn_figures(results: xr.Dataset, mapping: Callable[..., Iterator[Any]] = map) -> Iterator[tuple[str, bytes]]:
    """Each figure's name and PNG. A pool's `map` draws them in other processes, and each is sent only what it shows."""
    results = tidy(results)
    of_error = () if "history_mean_field_error" in results else ("history_mean_field",)
    # With one state, μ is always 1.
    has_law = results.sizes["state"] > 1
    jobs: dict[str, Any] = {"error": (error_figure, _with_only(results, *of_error))} if has_law else {}
    for name in game_parameters(results)[:_MOST_SETTINGS_DRAWN]:
        jobs[f"statics-{name}"] = functools.partial(statics_figure, x=name), _with_only(results)
    for place, setting in enumerate(best_settings(results, _MOST_SETTINGS_DRAWN), 1):
        name = ("learner=" if "learner" in setting.coords else "") + label(setting, "-")
        # A label is the user's text, and may hold what a file's name cannot.
        plain = re.sub(r"[^a-z0-9_=.+-]", "_", name.lower())[:150]
        is_free = plain == name and f"episodes-{name}" not in jobs
        suffix = f"-{plain}" + ("" if is_free else f"-{place}") if name else ""
        if has_law:
            jobs[f"mean_field{suffix}"] = mean_field_figure, _with_only(setting)
        jobs[f"episodes{suffix}"] = episodes_figure, _with_only(first_seeds(setting), *_ACROSS_EPISODES)
        if "history_step_q_values" in results:
            jobs[f"within_episode{suffix}"] = within_episode_figure, _with_only(first_seeds(setting), *_WITHIN_EPISODE)
    return zip(jobs, mapping(_drawn, *zip(*jobs.values(), strict=True)), strict=True)


def write_figures(drawn: Iterable[tuple[str, bytes]], folder: str | Path) -> list[Path]:
    folder = Path(folder).expanduser()
    written = [files.write_own(folder / f"{name}.png", png) for name, png in list(drawn)]
    files.remove_own(folder, FIGURE_PATTERNS, keep=written)
    return written


def _with_only(results: xr.Dataset, *kept: str) -> xr.Dataset:
    """Results without the large tables of their history, but for these."""
    large = {*_ACROSS_EPISODES, *_WITHIN_EPISODE, "history_q_values"}
    return results.drop_vars(large.difference(kept), errors="ignore")


def _drawn(draw: Callable[[xr.Dataset], Figure], results: xr.Dataset) -> bytes:
    return png_of(draw(results), 130)


def png_of(figure: Figure, dpi: int) -> bytes:
    # `savefig` would go over the figure twice, and the default compression is slow.
    figure.set_dpi(dpi)
    FigureCanvasAgg(figure).print_png(
        png := io.BytesIO(), metadata={"Software": None}, pil_kwargs={"compress_level": 3}
    )
    return png.getvalue()


def within_episode_figure(setting: xr.Dataset) -> Figure:
    """The paper's Figure 2: every entry of Q and of P̂ through one episode, for one setting."""
    setting = first_seeds(one_setting(setting))
    figure = _figure(setting, "Estimates within one episode")
    for axes, (name, title) in zip(figure.subplots(1, 2), _WITHIN_EPISODE.items(), strict=True):
        _draw_entries(axes, setting[name], "step", title)
    return figure


def episodes_figure(setting: xr.Dataset) -> Figure:
    """The paper's Figures 3 and 4: every entry of μ and of π over the episodes, for one setting."""
    setting = first_seeds(one_setting(setting))
    figure = _figure(setting, "Estimates over the episodes")
    panels = {name: title for name, title in _ACROSS_EPISODES.items() if name in setting}
    for axes, (name, title) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        _draw_entries(axes, setting[name], "episode", title, setting.get(name.replace("history", "exact")))
    return figure


def mean_field_figure(setting: xr.Dataset) -> Figure:
    """The learned mean field beside the exact one, for one setting, laid out as its states suggest."""
    setting = one_setting(setting)
    figure = _figure(setting, "Mean field")
    if POPULATION not in setting.dims:
        draw_mean_field(figure, setting)
        return figure
    names = setting[POPULATION].values
    figure.set_figheight(1 + 3.5 * len(names))
    for part, name in zip(figure.subfigures(len(names), squeeze=False)[:, 0], names, strict=True):
        part.suptitle(name, parse_math=False, fontweight="bold")
        draw_mean_field(part, setting.sel({POPULATION: name}))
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
    low, median, high = (np.stack(np.broadcast_arrays(times, each), -1) for each in (low, median, high))
    outlines = np.concatenate([low, high[:, ::-1]], 1)
    opacity = np.clip(8 / len(entries), 0.03, 0.25)
    axes.add_collection(PolyCollection(list(outlines), facecolors=colours, alpha=opacity, linewidths=0))
    axes.add_collection(LineCollection(list(median), colors=colours, linewidths=0.9))
    if exact is not None:
        ends = spread(exact.values.reshape(len(exact), -1)[:, entries])[1]
        axes.plot(np.full(len(ends), times[-1] * 1.02), ends, "k<", markersize=3, label="exact")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, frameon=False, fontsize="small")
    axes.autoscale_view()
