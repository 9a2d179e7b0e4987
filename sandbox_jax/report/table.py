"""The summary that a sweep prints."""

import math

import numpy as np
import xarray as xr
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sandbox_jax.report.settings import (
    best_settings,
    floor_text,
    game_parameters,
    grid_keys,
    label,
    share_text,
    spread,
    tidy,
    uncertainty_text,
)
from sandbox_jax.run.reasons import REASONS
from sandbox_jax.storage.results import unlike_versions

_MOST_ROWS = 20
# Of two medians with their ranges, the regret, and the count of converged runs.
_NUMBERS_WIDTH = 64
_WITH_MODEL = {"mean_field_error": "mean field error", "weighted_policy_error": "policy error"}
_WITHOUT_MODEL = {"response_gap": "mean field residual", "policy_gap": "policy residual"}


def print_summary(results: xr.Dataset, console: Console | None = None) -> None:
    """Each setting's errors and share of converged runs, the speed, and advice on the runs that failed."""
    results = tidy(results)
    console = console or Console()
    measured = "mean_field_error" in results
    columns = _WITH_MODEL if measured else _WITHOUT_MODEL
    columns = columns | ({"error_bar": "error bar"} if "error_bar" in results else {})
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("setting", overflow="fold")
    for heading in (*columns.values(), "regret", "converged"):
        table.add_column(heading, justify="right")
    settings = best_settings(results, _MOST_ROWS)
    widest = max(len(line) for setting in settings for line in [*label(setting, "\n").split("\n"), "setting"])
    gap = " " if widest + _NUMBERS_WIDTH + 11 * ("error_bar" in results) <= console.width else "\n"
    regrets = [spread(each["regret_share"].values)[1] if "regret_share" in each else math.nan for each in settings]
    for setting, regret in zip(settings, regrets, strict=True):
        table.add_row(
            Text(label(setting, "\n") or results.attrs["game"]),
            *(_median(setting[name].values, "" if name == "error_bar" else gap) for name in columns),
            share_text(regret),
            f"{int(setting['converged'].sum())}/{int(setting['finished'].sum())}",
        )
    console.print(table)

    source = "to the exact equilibrium" if measured else "to the best response estimated from each run's own samples"
    lines = [f"L1 distances {source}: the median (10% to 90%) over seeds. The policy's is weighted by state mass."]
    lines += filter(None, [uncertainty_text(results), floor_text(settings[0]) if len(settings) == 1 else ""])
    lines.append(
        "Regret is what the policy gives up against a best response, as a share of what random play would: "
        "0% at Nash, and lower as inverse_temperature rises."
    )
    if (count := math.prod(results.sizes[key] for key in grid_keys(results))) > _MOST_ROWS:
        which = f"{len(settings)}, spread over the game's," if game_parameters(results) else f"the best {_MOST_ROWS}"
        lines.append(f"These are {which} of {count:,} settings.")
    if missing := int((~results["finished"]).sum()):
        lines.append(f"The sweep is unfinished: {missing:,} runs are missing.")
    if measured and (
        unsolved := int((results["mean_field_error"].isnull() & results["finished"] & ~results["not_finite"]).sum())
    ):
        lines.append(f"No exact equilibrium was found for {unsolved:,} runs, so they have no error.")
    lines += filter(None, [unlike_versions(results)])
    for reason, (name, advice) in REASONS.items():
        if reason in results and (failed := int(results[reason].sum())):
            lines.append(f"{failed:,} of {results[reason].size:,} runs, {name}: {advice}")
    if partial := int(
        (~results["reached"] & results["mean_field"].notnull())
        .any(results["reached"].dims[results["converged"].ndim :])
        .sum()
    ):
        lines.append(f"{partial:,} runs no longer reach some states; their policy means nothing there.")
    if seconds := results.attrs["learn_seconds"]:
        steps = results.attrs["steps"]
        lines.append(
            f"{steps:,.0f} steps in {seconds:.1f} s: {steps / seconds / 1e6:,.1f} million steps a second "
            f"on {results.attrs['device']}, backend {results.attrs['backend']}."
        )
    console.print(Text("\n".join(lines)))


def _median(values: np.ndarray, gap: str) -> str:
    """The median; and after the gap, if there is one, the range."""
    low, median, high = spread(values)
    if np.isnan(median):
        return "none"
    return f"{median:.4f}" + (f"{gap}({low:.4f}-{high:.4f})" if gap and len(values) > 1 else "")
