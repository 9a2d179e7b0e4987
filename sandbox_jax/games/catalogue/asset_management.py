"""Fund managers who are judged against their peers: our own finite game, after Lacker and Zariphopoulou (2019)."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from sandbox_jax.core import validation
from sandbox_jax.games.base import Params, require_fit
from sandbox_jax.games.recipe import rebuildable
from sandbox_jax.games.tabular import TabularGame, tabular_game

_OUTLOOKS = (0.3, 0.7)


@rebuildable
def asset_management(
    benchmarking: Any = 0.5,
    crowding: Any = 0.5,
    trading_cost: Any = 0.5,
    persistence: Any = 0.8,
    holdings: int = 11,
    discount: Any = 0.9,
) -> TabularGame:
    """Managers hold a risky asset whose return falls as they crowd into it, and fear straying from their peers.

    A manager has a share x of the fund in the asset, and expects the excess return e in {0.3, 0.7}. With m the mean
    new holding, a new holding a earns (e − crowding · m) a − (a − benchmarking · m)² / 2 − trading_cost (a − x)² / 2.

    Args:
        benchmarking: How much of the peers' return counts against a manager's own.
        crowding: How far the expected return falls for each unit of the mean holding.
        trading_cost: The price of changing a holding.
        persistence: The probability that a manager's outlook stays as it is for a step.
        holdings: How many evenly spaced shares from 0 to 1 a manager chooses from.
        discount: ρ.
    """
    holdings = validation.fixed("holdings", holdings, validation.GRID_POINTS)
    require_fit(2 * holdings, holdings, 2)
    shares, is_hopeful = np.linspace(0, 1, holdings), np.arange(2 * holdings) % 2
    held, outlook = shares.repeat(2), np.take(_OUTLOOKS, is_hopeful)
    # The first successor keeps the outlook, and the second changes it.
    successors = 2 * np.arange(holdings)[:, None] + (is_hopeful[:, None, None] ^ np.arange(2))
    numbers = {"benchmarking": benchmarking, "crowding": crowding, "trading_cost": trading_cost}
    return tabular_game(
        Partial(_transition, successors),
        Partial(_reward, held[:, None], outlook[:, None], shares[None, :]),
        sees={"holding": np.tile(shares, (2 * holdings, 1))},
        successors=successors,
        discount=discount,
        params=numbers | {"persistence": persistence},
        rules={"persistence": validation.PROBABILITY},
        states={"holding": held, "outlook": outlook},
        actions={"holding": shares},
        name="asset_management",
    )


def _transition(successors: Array, mean_field: Array, params: Params) -> Array:
    return jnp.broadcast_to(jnp.array([params["persistence"], 1 - params["persistence"]]), successors.shape)


def _reward(held: Array, outlook: Array, chosen: Array, mean_field: Array, params: Params) -> Array:
    risk = (chosen - params["benchmarking"] * mean_field[0]) ** 2 / 2
    trading = params["trading_cost"] * (chosen - held) ** 2 / 2
    return (outlook - params["crowding"] * mean_field[0]) * chosen - risk - trading
