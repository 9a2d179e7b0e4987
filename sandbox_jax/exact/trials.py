"""A simulator's tables at one mean field, from calling it at every pair. No learner gets these."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from sandbox_jax.core.operators import as_float, in_working_precision
from sandbox_jax.games.simulated import SimulatedGame, steps_at_once
from sandbox_jax.sampling.backends import Backend, sampler_of

# A call of the kernel takes this many steps, which makes Python's part of it small.
_STEPS_A_CALL = 2**15
# No run's seed gives this key, so the tables share no noise with the runs that they measure.
_KEY = 2**32 - 1


def sampled_tables(
    game: SimulatedGame, backend: Backend, mean_field: np.ndarray, trials: int, stream: int
) -> sparse.csr_array:
    """[S · A, S + 1]: for each pair, the share of so many trials that went to each state, and then their mean reward.

    A stream gives the same noise at every mean field, so two such tables differ by little noise.
    """
    (size, _), count = game.allowed.shape, game.allowed.size * trials
    at_once = _STEPS_A_CALL if backend.kernel else min(_STEPS_A_CALL, 64 * steps_at_once(game))
    placed, key = jax.device_put((in_working_precision((game, mean_field)), np.array([_KEY, stream], np.uint32)))
    calls = [_steps(*placed, key, first, trials, at_once, backend) for first in range(0, count, at_once)]
    arrivals, rewards = (np.concatenate(each)[:count].reshape(-1, trials) for each in zip(*calls, strict=True))
    arrivals.sort()
    moves = sparse.csr_array(
        (np.ones(count, np.int32), arrivals.ravel(), np.arange(0, count + 1, trials, dtype=np.int32)),
        (len(rewards), size),
    )
    moves.sum_duplicates()
    means = np.where(np.ravel(game.allowed), rewards.mean(-1, dtype=float), 0)
    return sparse.hstack([moves / trials, sparse.csr_array(means[:, None])], "csr")


@functools.partial(jax.jit, static_argnums=5)
def _steps(
    game: SimulatedGame, mean_field: Array, key: Array, first: Array, trials: Array, count: int, backend: Backend
) -> tuple[Array, Array]:
    pairs = jnp.minimum((first + jnp.arange(count)) // trials, game.allowed.size - 1).astype(jnp.int32)
    outcome = sampler_of(game, backend).step(key, first, *divmod(pairs, game.num_actions), as_float(mean_field))
    return outcome.next_states, outcome.rewards
