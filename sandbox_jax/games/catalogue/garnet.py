"""Random sparse games of any size."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from sandbox_jax.core import validation
from sandbox_jax.games.base import Params, require_fit
from sandbox_jax.games.recipe import rebuildable
from sandbox_jax.games.tabular import TabularGame, tabular_game


@rebuildable
def garnet(
    coupling: Any = 0.5,
    num_states: int = 20,
    num_actions: int = 3,
    branching: int = 4,
    seed: int = 0,
    discount: Any = 0.8,
) -> TabularGame:
    """A random game whose kernel and reward both depend on the crowd.

    Each pair has `branching` random successors with weights w, a base reward u in [0, 1] and a sensitivity v
    in [−1, 1]. With the crowding c(s) = S μ(s) / (1 + S μ(s)), the reward is u + coupling · v c(s), and
    P(s' | s, a, μ) ∝ w exp(−coupling · c(s')).

    Args:
        coupling: How much the mean field matters; at 0, not at all.
        num_states: S.
        num_actions: A.
        branching: The successors drawn for each pair, with replacement.
        seed: Picks the game.
        discount: ρ.
    """
    sizes = {"num_states": num_states, "num_actions": num_actions, "branching": branching}
    shape = tuple(validation.fixed(name, size, validation.COUNT) for name, size in sizes.items())
    require_fit(*shape)
    # NumPy promises the same stream in every version only for this generator.
    rng = np.random.RandomState(validation.fixed("seed", seed, validation.SEED))
    successors = rng.randint(shape[0], size=shape)
    return tabular_game(
        Partial(_transition, successors, np.log(rng.standard_exponential(shape))),
        Partial(_reward, rng.uniform(0, 1, shape[:2]), rng.uniform(-1, 1, shape[:2])),
        successors=successors,
        discount=discount,
        params={"coupling": coupling},
        name="garnet",
    )


def _crowding(mean_field: Array) -> Array:
    return 1 - 1 / (1 + len(mean_field) * mean_field)


def _transition(successors: Array, log_weights: Array, mean_field: Array, params: Params) -> Array:
    return jax.nn.softmax(log_weights - params["coupling"] * _crowding(mean_field)[successors])


def _reward(base: Array, sensitivity: Array, mean_field: Array, params: Params) -> Array:
    return jnp.add(base, params["coupling"] * sensitivity * _crowding(mean_field)[:, None])
