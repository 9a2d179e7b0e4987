"""A game with two closed classes."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from sandbox_jax.games.base import Params
from sandbox_jax.games.tabular import TabularGame, tabular_game


def two_rooms() -> TabularGame:
    """All start in a hall, and pick a room for good. There they pick the window or the door, and dislike crowds."""
    transition = np.zeros((5, 2, 5))
    transition[0, 0, 1] = transition[0, 1, 3] = 1
    transition[1:3, :, 1:3] = transition[3:5, :, 3:5] = 0.8 * np.eye(2) + 0.1
    states = ["hall", "left door", "left window", "right door", "right window"]
    start = np.eye(5)[0]
    return tabular_game(transition, _reward, discount=0.7, initial_distribution=start, states=states, name="two_rooms")


def _reward(mean_field: Array, params: Params) -> Array:
    return jnp.repeat((jnp.array([0, 0.5, 1, 0.5, 1]) - mean_field)[:, None], 2, axis=1)
