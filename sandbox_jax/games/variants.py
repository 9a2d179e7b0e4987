"""Many games that differ in their settings, checked together."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sandbox_jax.core import devices
from sandbox_jax.core.copies import with_fields
from sandbox_jax.core.operators import as_float
from sandbox_jax.games.base import Game

# Checking this many one by one takes about as long as compiling a check of all.
_FEW = 32
# Each call is short enough to be interrupted.
_AT_ONCE = 256


def variants(game: Game, changes: Sequence[Mapping[str, Any]]) -> list[Game]:
    """`game.replace(**each)` for numbers that have passed their own rules. All the changes have the same keys."""
    columns = {name: np.array([each[name] for each in changes]) for name in changes[0]}
    if len(changes) <= _FEW or any(map(_would_wrap, columns.values())):
        return [game.replace(**each) if each else game for each in changes]
    room = np.arange(-(-len(changes) // _AT_ONCE) * _AT_ONCE).reshape(-1, _AT_ONCE)
    pieces = ({name: each.take(rows, mode="clip") for name, each in columns.items()} for rows in room)
    with devices.where_one_is_soonest(game):
        probes, placed = as_float(np.stack([mean_field for _, mean_field in game.probes()])), jax.device_put(game)
        found = [np.asarray(_needs_a_look(placed, piece, probes)) for piece in pieces]
    # `replace` then names the fault, or finds which actions are now forbidden.
    return [
        game.replace(**each) if is_odd else _unchecked(game, each)
        for each, is_odd in zip(changes, np.concatenate(found), strict=False)
    ]


def _would_wrap(column: np.ndarray) -> bool:
    """JAX refuses a single integer that is too large for it, but cuts those of an array short."""
    return column.dtype.kind not in "bf" and (column != column.astype(jax.dtypes.canonicalize_dtype(int))).any().item()


def _unchecked(game: Game, changes: Mapping[str, Any]) -> Game:
    params = game.settings | dict(changes)
    return with_fields(game, discount=params.pop("discount"), params=params)


@jax.jit
def _needs_a_look(game: Game, columns: dict[str, Array], probes: Array) -> Array:
    """[N], whether each of N changes makes a fault at any of the mean fields [M, S]."""

    def one(changes: dict[str, Array]) -> Array:
        changed = _unchecked(game, changes)
        return jnp.logical_or(changed.has_stray_successors(), lax.map(changed.has_faults, probes).any())

    return lax.map(one, columns)
