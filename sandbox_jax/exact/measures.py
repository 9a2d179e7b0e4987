"""The paper's two operators, and measures of how far an answer is from equilibrium."""

from typing import Any

import jax.numpy as jnp
import numpy as np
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


def is_joint(game: Game, table: Any) -> bool:
    """Whether a caller's law, for a game that sees actions, is of states and actions."""
    return game.sight.sees_actions and np.ndim(table) == 2 + game.is_apart


def _checked_policy(game: Game, policy: Any) -> Array:
    return as_float(game.joined("policy", policy, "state", "action"))


def _checked_seen(game: Game, mean_field: Any) -> Array:
    """A caller's mean field, in the shape that the game's functions get it."""
    sight = game.sight
    if sight.table is not None:
        axes = "population, " * bool(sight.populations) + "statistic"
        return as_float(validation.shaped("mean_field", validation.array("mean_field", mean_field), sight.shape, axes))
    law = game.joined("mean_field", mean_field, *("state", "action")[: 1 + sight.sees_actions])
    return as_float(law.reshape(sight.shape) if game.is_apart else sight.of_law(law.ravel()))


def _played(game: Game, purpose: str, policy: Any, mean_field: Any) -> tuple[TabularGame, Array, Array, Array]:
    """The stacked model, a caller's π and μ as it takes them, and the mean field that they make."""
    model = model_of(game, purpose)
    mean_field, policy = as_float(model.joined_law("mean_field", mean_field)), _checked_policy(model, policy)
    return model.stacked(), policy, mean_field, model.sight.seen(mean_field, policy)


def q_values(game: Game, mean_field: Any, inverse_temperature: Any = None) -> Array:
    """Q*_μ [S, A], the optimal values while the mean field stands still. That is what the game sees.

    With a λ, they are those of the entropy-regularised game.
    """
    model = model_of(game, "Q*")
    seen, whole = _checked_seen(model, mean_field), model.stacked()
    sharpness = validation.optional(validation.POSITIVE)("inverse_temperature", inverse_temperature)
    return model.split(bellman.chosen_q_values(whole.kernel(seen), whole.rewards(seen), whole.discount, sharpness))


def best_response(game: Game, mean_field: Any, inverse_temperature: Any, *, regularised: bool = False) -> Array:
    """Γ₁(μ) = softmax(λ Q*_μ): what the game sees to a policy [S, A]."""
    inverse_temperature = validation.NON_NEGATIVE("inverse_temperature", inverse_temperature)
    values = q_values(model_of(game, "best_response"), mean_field, inverse_temperature if regularised else None)
    return operators.boltzmann_policy(values, inverse_temperature)


def population_step(game: Game, policy: Any, mean_field: Any) -> Array:
    """Γ₂(π, μ)(s') = Σ μ(s) π(a | s) P(s' | s, a, μ): where the population [S] is one step later."""
    model, policy, mean_field, seen = _played(game, "population_step", policy, mean_field)
    return game.split_law(model.kernel(seen).push(mean_field[:, None] * policy))


def welfare(game: Game, policy: Any, mean_field: Any) -> Array:
    """Σ μ(s) π(a | s) R(s, a, μ): the mean reward of a step, for π [S, A] and μ [S]. One for each population."""
    model, policy, mean_field, seen = _played(game, "welfare", policy, mean_field)
    return model.sight.mean(mean_field, operators.policy_mean(policy, model.rewards(seen)))


def exploitability(game: Game, policy: Any, mean_field: Any) -> Array:
    """Σ_s μ(s) (V*_μ(s) − V^π_μ(s)): the discounted return that an agent drawn from μ gains by leaving π.

    The population stands still at μ and π. This is 0 at a Nash equilibrium, and above 0 at a Boltzmann one. There is
    one for each population.
    """
    model, policy, mean_field, seen = _played(game, "exploitability", policy, mean_field)
    kernel = model.kernel(seen)
    best = bellman.optimal_q_values(kernel, model.rewards(seen), model.discount)
    gains = bellman.deviation_gains(kernel, best, model.discount, policy)
    # Rounding may leave a gain of 0 just below it.
    return jnp.maximum(model.sight.mean(mean_field, gains) if game.is_apart else (mean_field * gains).sum(), 0)


def mean_field_error(mean_field: Any, exact: Any) -> Array:
    """Σ_s |μ(s) − μ*(s)|, from 0 to 2: [..., S] to [...]."""
    return jnp.abs(jnp.subtract(*jnp.broadcast_arrays(as_float(mean_field), as_float(exact)))).sum(-1)


def policy_error(policy: Any, exact: Any) -> Array:
    """The paper's TV norm, max_s Σ_a |π(a | s) − π*(a | s)|, from 0 to 2: [..., S, A] to [...]."""
    return mean_field_error(policy, exact).max(-1)


def weighted_policy_error(policy: Any, exact: Any, mean_field: Any) -> Array:
    """Σ_s μ(s) Σ_a |π(a | s) − π*(a | s)|, which rarely visited states do not dominate."""
    return jnp.multiply(*jnp.broadcast_arrays(mean_field_error(policy, exact), as_float(mean_field))).sum(-1)
