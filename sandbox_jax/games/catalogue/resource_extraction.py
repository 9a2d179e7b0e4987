"""Producers of an exhaustible resource: our own finite game, after Guéant, Lasry and Lions (2011)."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from sandbox_jax.core import validation
from sandbox_jax.games.base import Params, require_fit
from sandbox_jax.games.recipe import rebuildable
from sandbox_jax.games.tabular import TabularGame, tabular_game

_OUTPUTS = np.arange(4)
_FIND = 4


@rebuildable
def resource_extraction(
    discovery: Any = 0.3,
    price_slope: Any = 1.0,
    extraction_cost: Any = 0.3,
    capacity: int = 15,
    discount: Any = 0.9,
) -> TabularGame:
    """Producers draw down reserves that exploration refills, and the price falls with total reserves.

    A producer with reserve x sells q ≤ min(x, 3) units and earns p q − extraction_cost · q² / 2, at the price
    p = 1 − price_slope · mean x / capacity. Then x' = x − q, plus 4 on a discovery, up to the capacity.

    Args:
        discovery: The probability of a discovery in a step.
        price_slope: How far the price falls from empty reserves to full ones.
        extraction_cost: How fast the cost of a unit rises with output.
        capacity: The largest reserve.
        discount: ρ.
    """
    capacity = validation.fixed("capacity", capacity, validation.COUNT)
    require_fit(capacity + 1, len(_OUTPUTS), 2)
    left = np.arange(capacity + 1)[:, None] - _OUTPUTS
    return tabular_game(
        _transition,
        _reward,
        successors=np.stack([left, np.minimum(left + _FIND, capacity)], axis=-1),
        allowed=left >= 0,
        discount=discount,
        params={"discovery": discovery, "price_slope": price_slope, "extraction_cost": extraction_cost},
        rules={"discovery": validation.PROBABILITY},
        states={"reserve": np.arange(capacity + 1)},
        actions={"output": _OUTPUTS},
        name="resource_extraction",
    )


def _transition(mean_field: Array, params: Params) -> Array:
    row = jnp.array([1 - params["discovery"], params["discovery"]])
    return jnp.broadcast_to(row, (len(mean_field), len(_OUTPUTS), 2))


def _reward(mean_field: Array, params: Params) -> Array:
    price = 1 - params["price_slope"] * (mean_field * jnp.linspace(0, 1, len(mean_field))).sum()
    output = jnp.arange(len(_OUTPUTS))
    profit = price * output - params["extraction_cost"] * output**2 / 2
    return jnp.broadcast_to(profit, (len(mean_field), len(_OUTPUTS)))
