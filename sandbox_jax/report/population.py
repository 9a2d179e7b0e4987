"""Figures of independent learners in the N-agent game."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sandbox_jax.core import messages
from sandbox_jax.population import Together
from sandbox_jax.report.plots import new_axes, plot_band
from sandbox_jax.report.settings import spread

_TITLES = {"returns": "return: mean reward / (1 − ρ)", "exploitability": "exploitability, mean over agents"}


def plot_together(runs: Mapping[str, Together], measure: str = "returns", ax: Axes | None = None) -> Axes:
    """A curve for each label. A batch of runs from `vmap` is drawn as its median, with a band from 10% to 90%.

    Several populations are drawn as their mean.
    """
    messages.known(measure, _measures(runs), "measure")
    ax, lines = ax or new_axes(), []
    for run in runs.values():
        records = run.step.shape[-1]
        steps = np.reshape(run.step, (-1, records))[0]
        lines.append(
            plot_band(
                ax, steps, spread(np.reshape(getattr(run, measure), (run.step.size // records, records, -1)).mean(-1))
            )
        )
    ax.set(xlabel="step", ylabel=_TITLES[measure], xscale="log")
    ax.grid(alpha=0.2)
    for text in ax.legend(lines, list(runs), fontsize="small").get_texts():
        text.set_parse_math(False)
    return ax


def together_figure(runs: Mapping[str, Together]) -> Figure:
    """Return over time; and exploitability, where the model is known."""
    figure, measures = Figure(figsize=(11, 4.2), layout="constrained"), _measures(runs)
    for axes, measure in zip(figure.subplots(1, len(measures), squeeze=False)[0], measures, strict=True):
        plot_together(runs, measure, axes)
    return figure


def _measures(runs: Mapping[str, Together]) -> list[str]:
    return [name for name in _TITLES if all(getattr(run, name) is not None for run in runs.values())]
