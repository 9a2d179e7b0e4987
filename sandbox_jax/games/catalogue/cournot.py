"""A market of many small firms, after Cournot (1838)."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from sandbox_jax.core import validation
from sandbox_jax.games.base import Params, require_fit
from sandbox_jax.games.recipe import rebuildable
from sandbox_jax.games.tabular import TabularGame, tabular_game

_COSTS = (0.2, 0.4)


@rebuildable
def cournot(
    demand: Any = 1.3, price_slope: Any = 1.0, persistence: Any = 0.8, outputs: int = 21, discount: Any = 0.9
) -> TabularGame:
    """Firms choose their output, and the price falls with the mean of it.

    A firm with the unit cost c in {0.2, 0.4} makes q in [0, 1], and earns (p − c) q − q² / 2 at the price
    p = demand − price_slope · mean q.

    Args:
        demand: The price when nothing is made.
        price_slope: How far the price falls for each unit of mean output.
        persistence: The probability that a firm's cost stays as it is for a step.
        outputs: How many evenly spaced outputs a firm chooses from.
        discount: ρ.
    """
    outputs = validation.fixed("outputs", outputs, validation.GRID_POINTS)
    require_fit(2, outputs, 2)
    output = np.linspace(0, 1, outputs)
    return tabular_game(
        Partial(_transition, output),
        Partial(_reward, output),
        sees={"output": np.tile(output, (2, 1))},
        discount=discount,
        params={"demand": demand, "price_slope": price_slope, "persistence": persistence},
        rules={"persistence": validation.PROBABILITY},
        states=["low cost", "high cost"],
        actions={"output": output},
        name="cournot",
    )


def _transition(output: Array, mean_field: Array, params: Params) -> Array:
    chain = jnp.where(jnp.eye(2, dtype=bool), params["persistence"], 1 - params["persistence"])
    return jnp.broadcast_to(chain[:, None, :], (2, len(output), 2))


def _reward(output: Array, mean_field: Array, params: Params) -> Array:
    margin = params["demand"] - params["price_slope"] * mean_field[0] - jnp.array(_COSTS)
    return margin[:, None] * output[None, :] - output[None, :] ** 2 / 2
