"""An epidemic, after Cui and Koeppl (2021)."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from sandbox_jax.core.validation import PROBABILITY
from sandbox_jax.games.base import Params
from sandbox_jax.games.recipe import rebuildable
from sandbox_jax.games.tabular import TabularGame, tabular_game


@rebuildable
def sis(infection: Any = 0.81, recovery: Any = 0.3, distancing_cost: Any = 0.5, discount: Any = 0.9) -> TabularGame:
    """Agents go out and risk infection from the infected share, or pay to keep away.

    Being infected costs 1 a step.

    Args:
        infection: Going out infects with this probability times μ(infected).
        recovery: The probability of recovering in a step.
        distancing_cost: The cost of keeping away for a step.
        discount: ρ.
    """
    return tabular_game(
        _transition,
        _reward,
        discount=discount,
        params={"infection": infection, "recovery": recovery, "distancing_cost": distancing_cost},
        rules={"infection": PROBABILITY, "recovery": PROBABILITY},
        states=["susceptible", "infected"],
        actions=["go out", "keep away"],
        name="sis",
    )


def _transition(mean_field: Array, params: Params) -> Array:
    still_ill = 1 - params["recovery"]
    infected = jnp.array([[params["infection"] * mean_field[1], 0], [still_ill, still_ill]])
    return jnp.stack([1 - infected, infected], axis=-1)


def _reward(mean_field: Array, params: Params) -> Array:
    cost = params["distancing_cost"]
    return -jnp.array([[0, cost], [1, 1 + cost]])
