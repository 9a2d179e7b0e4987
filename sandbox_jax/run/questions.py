"""What a verdict asks the game itself, because no samples taken at one mean field can tell. No learner sees this."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sandbox_jax.core.bellman import chosen_q_values
from sandbox_jax.core.operators import boltzmann_policy, row_maxima
from sandbox_jax.core.stationary import stationary_law
from sandbox_jax.games.tabular import TabularGame
from sandbox_jax.sampling.sampler import Sampler

# The trial steps of a simulator, at each pair, that show where it can lead.
TRIALS = 16
# The population is followed for 50 of its own steps, in pieces about as small as a learner's last.
_PIECES, _PIECE = 1000, 0.05


def can_follow(sampler: Sampler, samples: int) -> bool:
    """Whether there are tables, and following them is less work than the run's samples were."""
    entries = sampler.shape.allowed.size * sampler.shape.num_slots
    return isinstance(sampler.game, TabularGame) and _PIECES * max(entries, _PIECES) <= samples


def response_law(
    sampler: Sampler, mean_field: Array, played: Array, reached: Array, inverse_temperature: Array, *, regularised: bool
) -> Array:
    """[S], where the best response to μ and a policy takes p₁ in the end. `reached` [S] marks the path's states."""
    game = sampler.game
    kernel, rewards = sampler.sketch(
        game.sight.seen(game.sight.balanced(jnp.where(reached, mean_field, 0)), played), TRIALS
    )
    q_values = chosen_q_values(
        kernel, rewards - rewards.max(), game.discount, inverse_temperature if regularised else None
    )
    policy = boltzmann_policy(q_values, inverse_temperature)
    if not isinstance(game, TabularGame):
        # A few trial steps show who can join the path, but not where they would then spend their time.
        policy = jnp.where(reached[:, None], 0, policy)
    return stationary_law(kernel, policy, game.initial_distribution).law


def onward(sampler: Sampler, law: Array, values: Array, inverse_temperature: Array) -> Array:
    """[M], where the population's law would go on to without noise, from values [S] near its own.

    Just past a fold the equations nearly hold, and μ slows down as it does near a root. Only going on tells the two
    apart. This is the mean of the later half of the way, so that a sharp response's chatter cancels.
    """

    sight = sampler.shape.sight

    def piece(number: Array, loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        law, values, total = loop
        kernel, rewards = sampler.sketch(sight.of_law(law), TRIALS)
        q_values = rewards + sampler.game.discount * kernel.expect(values)
        policy, best = boltzmann_policy(q_values, inverse_temperature), row_maxima(q_values)
        moved = sight.law(kernel.push(sight.states(law)[:, None] * policy), policy)
        total += jnp.where(2 * number >= _PIECES, law, 0)
        return sight.balanced(law + _PIECE * (moved - law)), best - best.max(), total

    start = (law, values - values.max(), jnp.zeros_like(law))
    return sight.balanced(lax.fori_loop(np.int32(0), np.int32(_PIECES), piece, start)[2])
