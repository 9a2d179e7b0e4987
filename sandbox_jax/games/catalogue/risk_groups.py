"""The epidemic of Cui and Koeppl (2021), among two groups that it harms differently."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from sandbox_jax.core.validation import PROBABILITY
from sandbox_jax.games.base import Params
from sandbox_jax.games.recipe import rebuildable
from sandbox_jax.games.tabular import TabularGame, tabular_game


@rebuildable
def risk_groups(
    infection: Any = 0.81,
    recovery: Any = 0.3,
    distancing_cost: Any = 0.5,
    mild_cost: Any = 0.6,
    severe_cost: Any = 1.25,
    vulnerable_share: Any = 0.4,
    discount: Any = 0.9,
) -> TabularGame:
    """The robust and the vulnerable go out and risk infection from each other, or pay to keep away.

    Args:
        infection: Going out infects with this probability times the infected share of both groups together.
        recovery: The probability of recovering in a step.
        distancing_cost: The cost of keeping away for a step.
        mild_cost: What a step of being infected costs the robust.
        severe_cost: What it costs the vulnerable.
        vulnerable_share: Their share of all agents.
        discount: ρ.
    """
    chances = {"infection": infection, "recovery": recovery, "vulnerable_share": vulnerable_share}
    return tabular_game(
        _transition,
        _reward,
        populations=["robust", "vulnerable"],
        discount=discount,
        params=chances | {"distancing_cost": distancing_cost, "mild_cost": mild_cost, "severe_cost": severe_cost},
        rules=dict.fromkeys(chances, PROBABILITY),
        states=["susceptible", "infected"],
        actions=["go out", "keep away"],
        name="risk_groups",
    )


def _transition(mean_field: Array, params: Params) -> Array:
    share, still_ill = params["vulnerable_share"], 1 - params["recovery"]
    risk = params["infection"] * ((1 - share) * mean_field[0, 1] + share * mean_field[1, 1])
    infected = jnp.array([[[risk, 0], [still_ill, still_ill]]] * 2)
    return jnp.stack([1 - infected, infected], axis=-1)


def _reward(mean_field: Array, params: Params) -> Array:
    away = params["distancing_cost"]
    return -jnp.array([[[0, away], [ill, ill + away]] for ill in (params["mild_cost"], params["severe_cost"])])
