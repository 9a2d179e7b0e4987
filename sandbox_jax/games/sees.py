"""Read a game's `sees` argument."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from sandbox_jax.core import messages, validation
from sandbox_jax.games import matching
from sandbox_jax.games.matching import ACTION, SLOT, STATE
from sandbox_jax.games.populations import merged, stacked
from sandbox_jax.games.sight import PAIRS, STATES, Sight


def declared(sees: Any, known: matching.Known, populations: tuple[str, ...]) -> Any:
    """The table [S, A, D], or [P, S, A, D], of the statistics that `sees` declares; None if it names a law."""
    if isinstance(sees, str):
        messages.known(sees, (STATES, PAIRS), "sees")
        return None
    if callable(sees) or sees is None or (isinstance(sees, Mapping) and not all(isinstance(k, str) for k in sees)):
        raise ValueError(
            f"sees = {validation.shown(sees)} is not allowed: it must be {STATES!r}, {PAIRS!r}, a table "
            "[state, action, statistic], or a dict from names to tables [state, action]."
        )

    def read(name: str, table: Any, *roles: str) -> Any:
        if "statistic" in getattr(table, "dims", ()):
            table = table.transpose(..., "statistic")
        if populations:
            table = stacked(name, table, roles, known, populations, may_share=True)
        else:
            table = validation.array(name, matching.matched(name, table, roles, known))
        if table.ndim != len(roles) + bool(populations) or not table.size:
            axes = ", ".join(["population"] * bool(populations) + [STATE, ACTION, "statistic"][: len(roles)])
            hint = " For one statistic, add an axis with [..., None]." if name == "sees" else ""
            raise ValueError(f"{name} has shape {table.shape}: it must be [{axes}].{hint}")
        return table.astype(float)

    if not (isinstance(sees, Mapping) and sees):
        return read("sees", sees, STATE, ACTION, SLOT)
    if set(sees) == set(populations):
        raise ValueError(
            "sees names statistics, but these are the populations' names. For a table of each, write "
            "sees={'statistic': {'population': table, ...}}."
        )
    columns = [read(f"sees[{name!r}]", table, STATE, ACTION) for name, table in sees.items()]
    if len(shapes := {each.shape for each in columns}) > 1:
        raise ValueError(f"sees holds tables of the shapes {sorted(shapes)}: each must be [state, action].")
    return (jnp if validation.is_traced(columns) else np).stack(columns, -1)


def sight_of(sees: Any, table: Any, num_states: int, num_actions: int | None, populations: tuple[str, ...]) -> Sight:
    """From `sees` and its `declared` table. A is None where only the game's functions could tell it."""
    if table is None:
        if sees == PAIRS and num_actions is None:
            raise ValueError(f"num_actions is missing: with sees = {PAIRS!r}, give num_actions or actions.")
        return Sight(num_states, num_actions if num_actions and sees == PAIRS else 0, populations=populations)
    wanted = (*table.shape[:-3], num_states, num_actions or table.shape[-2], table.shape[-1])
    validation.shaped("sees", table, wanted, "population, " * bool(populations) + "state, action, statistic")
    validation.finite_array("sees", table)
    names = tuple(sees) if isinstance(sees, Mapping) else ()
    return Sight(num_states, table.shape[-2], merged(table) if populations else table, names, populations)
