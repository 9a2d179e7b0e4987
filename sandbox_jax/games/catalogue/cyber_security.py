"""Defence against a botnet, after Kolokoltsov and Bensoussan (2016)."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from sandbox_jax.core.validation import NON_NEGATIVE, POSITIVE
from sandbox_jax.games.base import Params
from sandbox_jax.games.recipe import rebuildable
from sandbox_jax.games.tabular import TabularGame, tabular_game

# State 2 · defended + infected, so that flipping a bit is one change.
_STATES = np.arange(4)
_DEFENDED, _INFECTED = _STATES >= 2, _STATES % 2 == 1


@rebuildable
def cyber_security(
    defence_cost: Any = 0.3,
    infection_cost: Any = 0.5,
    switch_rate: Any = 0.8,
    time_step: Any = 0.1,
    discount: Any = 0.99,
) -> TabularGame:
    """Computers switch a costly defence on or off while an infection spreads. The chain mixes slowly.

    With I the infected share, infection comes at rate 0.24 + 0.4 I when defended and 0.18 + 0.3 I when not,
    and recovery at rate 0.5 and 0.4. A step multiplies each rate and each cost by `time_step`.

    Args:
        defence_cost: The cost rate of being defended.
        infection_cost: The cost rate of being infected.
        switch_rate: The rate at which the action "switch" takes effect.
        time_step: The length of a step.
        discount: ρ for one step.
    """
    return tabular_game(
        _transition,
        _reward,
        discount=discount,
        params={
            "defence_cost": defence_cost,
            "infection_cost": infection_cost,
            "switch_rate": switch_rate,
            "time_step": time_step,
        },
        rules={"switch_rate": NON_NEGATIVE, "time_step": POSITIVE},
        states=["undefended, healthy", "undefended, infected", "defended, healthy", "defended, infected"],
        actions=["keep", "switch"],
        name="cyber_security",
    )


def _transition(mean_field: Array, params: Params) -> Array:
    stay, infected = np.eye(4), mean_field[_INFECTED].sum()
    health_rate = jnp.array([0.18 + 0.3 * infected, 0.4, 0.24 + 0.4 * infected, 0.5])
    keep = stay + params["time_step"] * health_rate[:, None] * (stay[_STATES ^ 1] - stay)
    switch = keep + params["time_step"] * params["switch_rate"] * (stay[_STATES ^ 2] - stay)
    return jnp.stack([keep, switch], axis=1)


def _reward(mean_field: Array, params: Params) -> Array:
    cost = params["time_step"] * (params["defence_cost"] * _DEFENDED + params["infection_cost"] * _INFECTED)
    return -jnp.stack([cost, cost], axis=-1)
