"""What tells games apart from one process to the next: their functions' programs, and a few of their answers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sandbox_jax.core.operators import as_float
from sandbox_jax.games.base import Game
from sandbox_jax.games.simulated import SimulatedGame, some_key
from sandbox_jax.games.tabular import TabularGame

# Stored answers come from these steps, so the number is part of the format.
_TRIAL_STEPS = 101


def programs(game: Game) -> dict[str, str]:
    """A digest of each of the game's own functions."""
    return {name: function.digest(*arguments) for name, (function, arguments) in _calls(game).items()}


def answers(game: Game) -> dict[str, list[float]]:
    """For each function, the size of what it gives at an uneven mean field, and two sums with uneven weights."""
    summaries = {}
    for name, table in _tables(game).items():
        entries = np.nan_to_num(np.asarray(table, float).ravel(), posinf=0, neginf=0)
        sums = (float(entries @ np.sin(rate * np.arange(len(entries)) + 1)) for rate in (1, 2.3))
        summaries[name] = [float(np.linalg.norm(entries)), *sums]
    return summaries


def are_close(first: list[float], second: list[float]) -> bool:
    return np.allclose(first, second, rtol=0, atol=1e-4 * first[0])


def _calls(game: Game) -> dict[str, tuple[Any, tuple[Any, ...]]]:
    """Each function, with arguments to try it on."""
    probe = game.arguments(game.sight.of_law(game.sight.balanced(1.1 + np.sin(np.arange(game.sight.law_size)))))
    calls: dict[str, tuple[Any, tuple[Any, ...]]] = {}
    if game.successor_function is not None:
        calls["successors"] = game.successor_function, probe[1:]
    if isinstance(game, TabularGame):
        return calls | {"transition": (game.transition_function, probe), "reward": (game.reward_function, probe)}
    assert isinstance(game, SimulatedGame)
    return calls | {"step": (game.step_function, (some_key(), jnp.int32(0), jnp.int32(0), *probe))}


@jax.jit
def _tables(game: Game) -> dict[str, Array]:
    calls = _calls(game)
    simulator = calls.pop("step", None)
    tables = {name: jnp.asarray(function(*arguments)) for name, (function, arguments) in calls.items()}
    if simulator is None:
        return tables
    step, (key, _, _, *probe) = simulator
    trials = jnp.arange(_TRIAL_STEPS, dtype=jnp.int32)
    # The populations take turns.
    count, size = game.sight.count, game.sight.num_states
    pairs = (trials % count * size + trials // count % size, trials // game.num_states % game.num_actions)
    outcomes = jax.vmap(lambda *one: step(*one, *probe))(jax.random.split(key, _TRIAL_STEPS), *pairs)
    return tables | {"step": jnp.stack([as_float(outcome) for outcome in outcomes])}
