from .figures import (
    episodes_figure,
    error_figure,
    mean_field_figure,
    save_figures,
    within_episode_figure,
)
from .page import write_report
from .plots import plot_error, plot_heat_map, plot_ranking
from .population import plot_together, together_figure
from .rankings import ranking, runs_table
from .statics import plot_statics, statics_figure
from .table import print_summary

__all__ = [
    "episodes_figure",
    "error_figure",
    "mean_field_figure",
    "plot_error",
    "plot_heat_map",
    "plot_ranking",
    "plot_statics",
    "plot_together",
    "print_summary",
    "ranking",
    "runs_table",
    "save_figures",
    "statics_figure",
    "together_figure",
    "within_episode_figure",
    "write_report",
]
