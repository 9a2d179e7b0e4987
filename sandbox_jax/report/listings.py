"""What the command line prints of the catalogue and of exact equilibria."""

import inspect
import json

import numpy as np
import xarray as xr
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from sandbox_jax.core.messages import describe_regret, describe_uncertainty
from sandbox_jax.exact.solver import CAUSES
from sandbox_jax.games import CATALOGUE
from sandbox_jax.report.settings import label, member_names
from sandbox_jax.storage.outline import POPULATION, STATISTIC

_MOST_STATES = 30
_MOST_ACTIONS = 4


def print_catalogue(console: Console) -> None:
    for name, build in CATALOGUE.items():
        summary, _, rest = (inspect.getdoc(build) or "").partition("\n")
        meanings = " ".join(rest.partition("Args:")[2].split())
        table = Table.grid(padding=(0, 2))
        parameters = list(inspect.signature(build).parameters.values())
        for parameter, following in zip(parameters, [*parameters[1:], None], strict=True):
            meaning = meanings.partition(f"{parameter.name}: ")[2]
            meaning = meaning.partition(f" {following.name}: ")[0] if following else meaning
            default = "" if parameter.default is None else f" = {json.dumps(parameter.default)}"
            table.add_row(Text(parameter.name + default), Text(meaning))
        console.print(Text(name, style="bold"), Text(summary), sep="\n")
        console.print(Padding(table, (0, 0, 1, 2)))


def print_equilibrium(equilibrium: xr.Dataset, console: Console) -> None:
    """One setting of `solve_grid`: its residual, then μ and π state by state."""
    outcome = "solved" if equilibrium["converged"] else "NOT solved, so this is only the best attempt"
    cause = "" if equilibrium["converged"] else f"{CAUSES[int(equilibrium['cause'])]}\n"
    cause += f"{describe_uncertainty(doubt)}\n" if (doubt := float(equilibrium["exact_uncertainty"])) else ""
    title = ", ".join(filter(None, (equilibrium.attrs["game"], label(equilibrium))))
    console.print(
        Text(
            f"{title}: {outcome}. Residual {float(equilibrium['residual']):.1e}, "
            f"drift {float(equilibrium['drift']):.1e}, exploitability {float(equilibrium['exploitability']):.4g}.\n"
            f"{cause}{describe_regret(float(equilibrium['regret_share']))}"
        )
    )
    if POPULATION not in equilibrium.dims:
        _print_population(equilibrium, "", console)
    for name in equilibrium[POPULATION].values if POPULATION in equilibrium.dims else ():
        _print_population(equilibrium.sel({POPULATION: name}, drop=True), f"{name}: ", console)


def _print_population(equilibrium: xr.Dataset, title: str, console: Console) -> None:
    numbers = {"welfare": equilibrium["welfare"]}
    if "statistics" in equilibrium:
        names = (name if isinstance(name, str) else f"statistic {name}" for name in equilibrium[STATISTIC].values)
        numbers |= dict(zip((f"mean {name}" for name in names), equilibrium["statistics"], strict=True))
    console.print(Text(title + ", ".join(f"{name} {float(value):.6g}" for name, value in numbers.items())))
    states, actions = member_names(equilibrium, "state"), member_names(equilibrium, "action")
    mean_field, policy = equilibrium["mean_field"].values, equilibrium["policy"].values
    few_actions = len(actions) <= _MOST_ACTIONS
    table = Table(box=box.SIMPLE_HEAD)
    if len(states) > _MOST_STATES:
        table.caption = f"The {_MOST_STATES} fullest of {len(states):,} states; --out saves all."
    table.add_column("state")
    for heading in ("mean field", *(actions if few_actions else ("likeliest action", "its probability"))):
        table.add_column(Text(heading), justify="right")
    for state in np.sort(np.argsort(-mean_field)[:_MOST_STATES]):
        row = policy[state]
        cells = [f"{share:.4f}" for share in row] if few_actions else [actions[row.argmax()], f"{row.max():.4f}"]
        table.add_row(*map(Text, (states[state], f"{mean_field[state]:.6f}", *cells)))
    console.print(table)
