"""The paper's two operators, and measures of how far an answer is from equilibrium."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from sandbox_jax.core import bellman, operators, validation
from sandbox_jax.core.operators import as_float
from sandbox_jax.games.base import Game, checked_game
from sandbox_jax.games.tabular import TabularGame


def model_of(game: Game, purpose: str) -> TabularGame:
    """The game, if its tables are known."""
    game = checked_game(game)
    if not isinstance(game, TabularGame):
        raise ValueError(
            f"{purpose} needs the game's model, and {game.name} has only a simulator. Give its tables to "
            "tabular_game, or use solve, check or a sweep's errors, which estimate them."
        )
    return game


def checked_mean_field(game: Game, mean_field: Any, name: str = "mean_field") -> Array:
    mean_field = game.matched(name, mean_field, "state")
    return as_float(validation.shaped(name, validation.array(name, mean_field), (game.num_states,), "state"))


def _checked_policy(game: Game, policy: Any) -> Array:
    shape, policy = (game.num_states, game.num_actions), game.matched("policy", policy, "state", "action")
    return as_float(validation.shaped("policy", validation.array("policy", policy), shape, "state, action"))


def q_values(game: Game, mean_field: Any) -> Array:
    """Q*_μ [S, A], the optimal values while the mean field [S] stands still."""
    model, mean_field = model_of(game, "Q*"), checked_mean_field(game, mean_field)
    return bellman.optimal_q_values(model.kernel(mean_field), model.rewards(mean_field), model.discount)


def best_response(game: Game, mean_field: Any, inverse_temperature: Any) -> Array:
    """Γ₁(μ) = softmax(λ Q*_μ): a mean field [S] to a policy [S, A]."""
    inverse_temperature = validation.NON_NEGATIVE("inverse_temperature", inverse_temperature)
    return operators.boltzmann_policy(q_values(model_of(game, "best_response"), mean_field), inverse_temperature)


def population_step(game: Game, policy: Any, mean_field: Any) -> Array:
    """Γ₂(π, μ)(s') = Σ μ(s) π(a | s) P(s' | s, a, μ): where the population [S] is one step later."""
    model, mean_field = model_of(game, "population_step"), checked_mean_field(game, mean_field)
    return model.kernel(mean_field).push(mean_field[:, None] * _checked_policy(game, policy))


def exploitability(game: Game, policy: Any, mean_field: Any) -> Array:
    """Σ_s μ(s) (V*_μ(s) − V^π_μ(s)): the discounted return that an agent drawn from μ gains by leaving π.

    The mean field stands still at μ. This is 0 at a Nash equilibrium, and above 0 at a Boltzmann one.
    """
    model, mean_field = model_of(game, "exploitability"), checked_mean_field(game, mean_field)
    best = q_values(model, mean_field)
    # V* − V^π is the value of π for the rewards V* − Q*, so no two large values are subtracted.
    regrets = best.max(-1, keepdims=True) - best
    gains = bellman.policy_values(model.kernel(mean_field), regrets, model.discount, _checked_policy(game, policy))
    # Rounding may leave a gain of 0 just below it.
    return jnp.maximum((mean_field * gains).sum(), 0)


def mean_field_error(mean_field: Any, exact: Any) -> Array:
    """Σ_s |μ(s) − μ*(s)|, from 0 to 2: [..., S] to [...]."""
    return jnp.abs(jnp.subtract(*jnp.broadcast_arrays(as_float(mean_field), as_float(exact)))).sum(-1)


def policy_error(policy: Any, exact: Any) -> Array:
    """The paper's TV norm, max_s Σ_a |π(a | s) − π*(a | s)|, from 0 to 2: [..., S, A] to [...]."""
    return mean_field_error(policy, exact).max(-1)


def weighted_policy_error(policy: Any, exact: Any, mean_field: Any) -> Array:
    """Σ_s μ(s) Σ_a |π(a | s) − π*(a | s)|, which rarely visited states do not dominate."""
    return jnp.multiply(*jnp.broadcast_arrays(mean_field_error(policy, exact), as_float(mean_field))).sum(-1)
