"""A few numbers that tell games apart by what their functions answer."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sandbox_jax.game.base import Game
from sandbox_jax.game.simulated import SimulatedGame
from sandbox_jax.game.tabular import TabularGame
from sandbox_jax.operators import as_float, in_working_precision, normalised


def own_functions(game: Game) -> dict[str, Callable[[Any, Any], Any]]:
    """The game's own functions, each as one of (params, μ)."""
    functions: dict[str, Callable[[Any, Any], Any]] = {}
    if (successors := game.successor_function) is not None:
        functions["successors"] = lambda params, _: successors(params)
    if isinstance(game, TabularGame):
        functions["transition"] = lambda params, mean_field: game.transition_function(mean_field, params)
        functions["reward"] = lambda params, mean_field: game.reward_function(mean_field, params)
        return functions
    assert isinstance(game, SimulatedGame)

    def steps(params: Any, mean_field: Any) -> Any:
        trials = jnp.arange(101, dtype=jnp.int32)
        keys = jax.vmap(lambda trial: jax.random.key(trial, impl="threefry2x32"))(trials)
        pairs = (trials % game.num_states, trials // game.num_states % game.num_actions)
        outcomes = jax.vmap(lambda *one: game.step_function(*one, mean_field, params))(keys, *pairs)
        return jnp.stack([as_float(outcome) for outcome in outcomes])

    return functions | {"step": steps}


def probe(game: Game) -> tuple[Any, Array]:
    """Arguments for those functions: the params, and an uneven mean field."""
    return in_working_precision(game.params), normalised(as_float(1.1 + np.sin(np.arange(game.num_states))))


def answers(game: Game) -> dict[str, list[float]]:
    return {name: _summary(jax.jit(function)(*probe(game))) for name, function in own_functions(game).items()}


def are_alike(first: Game, second: Game) -> bool:
    """Whether two games seem to be one, however each was made."""
    plain = [(game.settings, game.allowed, game.initial_distribution) for game in (first, second)]
    if first.settings.keys() != second.settings.keys():
        return False
    ours, theirs = answers(first), answers(second)
    return all(jax.tree.leaves(jax.tree.map(np.array_equal, *plain))) and all(
        name in theirs and are_close(ours[name], theirs[name]) for name in ours
    )


def _summary(table: Any) -> list[float]:
    """The table's size, and two sums with uneven weights."""
    entries = np.nan_to_num(np.asarray(table, float).ravel(), posinf=0, neginf=0)
    places = np.arange(len(entries))
    return [float(np.linalg.norm(entries)), *(float(entries @ np.sin(rate * places + 1)) for rate in (1, 2.3))]


def are_close(first: list[float], second: list[float]) -> bool:
    return np.allclose(first, second, rtol=0, atol=1e-4 * first[0])
