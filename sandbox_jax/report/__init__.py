"""A sweep's results for people: tables, figures and the report."""

from sandbox_jax.report.figures import (
    episodes_figure,
    error_figure,
    mean_field_figure,
    save_figures,
    within_episode_figure,
)
from sandbox_jax.report.page import write_report
from sandbox_jax.report.plots import plot_error, plot_heat_map, plot_ranking
from sandbox_jax.report.population import plot_together, together_figure
from sandbox_jax.report.ranking import ranking, runs_table
from sandbox_jax.report.table import print_summary

__all__ = [
    "episodes_figure",
    "error_figure",
    "mean_field_figure",
    "plot_error",
    "plot_heat_map",
    "plot_ranking",
    "plot_together",
    "print_summary",
    "ranking",
    "runs_table",
    "save_figures",
    "together_figure",
    "within_episode_figure",
    "write_report",
]
