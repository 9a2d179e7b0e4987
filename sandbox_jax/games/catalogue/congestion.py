"""The experiment of Zaman, Koppel, Bhatt and Başar (2023)."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from sandbox_jax.core import validation
from sandbox_jax.games.base import Params, require_fit
from sandbox_jax.games.recipe import rebuildable
from sandbox_jax.games.tabular import TabularGame, tabular_game

_MOVES = np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)])
# The first is no push at all.
_PUSHES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])


@rebuildable
def congestion_grid(
    congestion: Any = 0.5,
    jostle: Any = 0.1,
    one_way: Any = False,
    size: int = 5,
    cell_rewards: Any = None,
    discount: Any = 0.7,
) -> TabularGame:
    """Agents move diagonally on a grid toward cells whose reward falls as they fill.

    The reward is (1 − congestion · μ(s)) R(s). Cell (x, y), both from 1, is state size · (x − 1) + (y − 1).

    Args:
        congestion: How fast a cell's reward falls with its share of the agents.
        jostle: The probability of a push to one of the four edge neighbours of the cell aimed at.
        one_way: Whether the far corner and its two edge neighbours cannot be entered from outside.
        size: The number of cells along a side.
        cell_rewards: R as [x, y]. By default 1 where x and y are both in (0.4 size, 0.8 size], else 0.
        discount: ρ.
    """
    size = validation.fixed("size", size, validation.GRID_POINTS)
    require_fit(size * size, len(_MOVES), len(_PUSHES))
    cells = np.indices((size, size)).reshape(2, -1).T + 1
    if cell_rewards is None:
        rewarded = ((5 * cells > 2 * size) & (5 * cells <= 4 * size)).all(-1)
        cell_rewards = rewarded.reshape(size, size)
    cell_rewards = validation.finite_array("cell_rewards", cell_rewards).astype(float)
    validation.shaped("cell_rewards", cell_rewards, (size, size), "x, y")

    aimed = np.clip(cells[:, None] + _MOVES, 1, size)
    ends = (np.clip(aimed[:, :, None] + _PUSHES, 1, size) - 1) @ np.array([size, 1])
    in_corner = cells.sum(-1) >= 2 * size - 1
    barred = in_corner[ends] & ~in_corner[:, None, None]
    one_way_ends = np.where(barred, np.arange(size * size)[:, None, None], ends)
    return tabular_game(
        _transition,
        Partial(_reward, cell_rewards.ravel()),
        successors=Partial(_successors, ends, one_way_ends),
        discount=discount,
        params={"congestion": congestion, "jostle": jostle, "one_way": one_way},
        rules={"congestion": validation.REAL, "jostle": validation.PROBABILITY, "one_way": validation.FLAG},
        states={"x": cells[:, 0], "y": cells[:, 1]},
        actions={"dx": _MOVES[:, 0], "dy": _MOVES[:, 1]},
        name="congestion_grid",
    )


def _successors(ends: Array, one_way_ends: Array, params: Params) -> Array:
    return jnp.where(params["one_way"], one_way_ends, ends)


def _transition(mean_field: Array, params: Params) -> Array:
    row = jnp.full(len(_PUSHES), params["jostle"] / 4).at[0].set(1 - params["jostle"])
    return jnp.broadcast_to(row, (len(mean_field), len(_MOVES), len(_PUSHES)))


def _reward(cell_rewards: Array, mean_field: Array, params: Params) -> Array:
    reward = (1 - params["congestion"] * mean_field) * cell_rewards
    return jnp.broadcast_to(reward[:, None], (len(reward), len(_MOVES)))
