"""`learn_together`: N independent Q-learners in the real N-agent game."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sandbox_jax.core import validation
from sandbox_jax.core.bellman import deviation_gains, optimal_q_values
from sandbox_jax.core.operators import as_float, boltzmann_policy, in_working_precision, normalised
from sandbox_jax.games.base import Game, checked_game
from sandbox_jax.games.tabular import TabularGame
from sandbox_jax.learners import schedules
from sandbox_jax.population.agents import checked_start, for_stacked, law_of, require_room, shared_or_own
from sandbox_jax.sampling import inversion, noise
from sandbox_jax.sampling.backends import Backend, crowd_backend, sampler_of

_DEFAULT_RECORDS = 200
# The agents' exploitabilities are batched up to this many table entries, which bounds the memory.
_NUMBERS_AT_ONCE = 2**20


class Together(NamedTuple):
    """What `learn_together` returns. Each of the M records covers the steps since the one before.

    With populations, an axis P comes after that of the records, or else first.

    Attributes:
        step: [M], the last step of each record.
        distribution: [M, S], the mean of e_t.
        returns: [M], the mean reward over agents and steps, divided by 1 − ρ.
        exploitability: [M], the mean over agents of their policies', at that distribution; None for a simulator.
        q_values: [N, S, A], at the end.
        policy: [N, S, A], softmax(λQ) at the end.
    """

    step: Array
    distribution: Array
    returns: Array
    exploitability: Array | None
    q_values: Array
    policy: Array


def learn_together(
    game: Game,
    key: Array,
    agents: int = 100,
    steps: int = 20_000,
    *,
    q_values: Any = None,
    inverse_temperature: Any = 3.0,
    q_step: Any = 0.05,
    exploration: Any = 0.001,
    every: int | None = None,
    initial_distribution: Any = None,
) -> Together:
    """Each agent acts on (1 − ψ) softmax(λQ) + ψ / A, and from its own steps alone learns

        Q(s, a) ← Q(s, a) + β (r + ρ max Q(s', ·) − Q(s, a))

    while the game sees the empirical distribution of all N. Pure: it works inside `jit` and `vmap`.

    Args:
        game: Tables or a simulator.
        key: Such as `jax.random.key(0)`.
        agents: N, of each population.
        steps: How many each takes.
        q_values: A warm start, [S, A] for all or [N, S, A] for each, such as a sweep's over N seeds. 0 by default.
        inverse_temperature: λ.
        q_step: β, or a schedule of t − 1.
        exploration: ψ.
        every: The steps in a record; by default as few as make at most 200 records. The last may be shorter.
        initial_distribution: [S], for the first states; by default p₁.
    """
    game = checked_game(game)
    start, words = checked_start(game, initial_distribution), noise.key_words(key)
    agents, steps = (validation.fixed(*each, validation.COUNT) for each in (("agents", agents), ("steps", steps)))
    every = validation.fixed("every", -(-steps // _DEFAULT_RECORDS) if every is None else every, validation.COUNT)
    whole = game.stacked()
    require_room(game.sight.count * agents, game.allowed.size, steps // every * whole.num_states)
    first = jnp.zeros(game.allowed.shape) if q_values is None else validation.q_table("q_values", q_values)
    first = for_stacked(game, shared_or_own("q_values", first, game, agents))
    numbers = (
        validation.NON_NEGATIVE("inverse_temperature", inverse_temperature),
        schedules.number_or_schedule(validation.PROBABILITY)("q_step", q_step),
        validation.PROBABILITY("exploration", exploration),
    )
    found = _learn_together(whole, first, start, numbers, words, agents, steps, every, crowd_backend(whole))
    if not game.is_apart:
        return found
    own = np.arange(game.sight.count)
    q_values, policy = (game.split(game.split(each, 1))[own, :, own] for each in (found.q_values, found.policy))
    return found._replace(distribution=game.split_law(found.distribution, 1), q_values=q_values, policy=policy)


@functools.partial(jax.jit, static_argnums=(5, 6, 7))
def _learn_together(
    game: Game,
    first: Array,
    start: Array,
    numbers: tuple[Any, ...],
    key: Array,
    agents: int,
    steps: int,
    every: int,
    backend: Backend,
) -> Together:
    game, first, start, (inverse_temperature, q_step, exploration) = in_working_precision((game, first, start, numbers))
    sight = game.sight
    sampler, everyone = sampler_of(game, backend), jnp.arange(sight.count * agents, dtype=jnp.int32)
    uniform, step_size = sampler.shape.uniform_policy(), schedules.schedule(q_step, 0.0, lag=1)

    def step(time: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        states, q_values, own_rows, laws, rewards = carry
        policies = (1 - exploration) * boltzmann_policy(own_rows, inverse_temperature) + exploration * uniform[states]
        actions = sampler.actions(key, time, inversion.thresholds(policies), everyone)
        law = law_of(game, states, actions)
        outcome = sampler.step(key, time, states, actions, sight.of_law(law))
        # Reading Q only before its update lets XLA change it in place.
        next_rows = q_values[everyone, outcome.next_states]
        old = own_rows[everyone, actions]
        new = old + step_size(time) * (outcome.rewards + game.discount * next_rows.max(-1) - old)
        q_values = q_values.at[everyone, states, actions].set(new, unique_indices=True, indices_are_sorted=True)
        changed = (outcome.next_states == states)[:, None] & (jnp.arange(game.num_actions)[None, :] == actions[:, None])
        next_rows = jnp.where(changed, new[:, None], next_rows)
        return outcome.next_states, q_values, next_rows, laws + law, rewards + population_means(outcome.rewards)

    def population_means(numbers: Array) -> Array:
        return sight.by_population(numbers).mean(-1).reshape(sight.leading)

    def record(carry: Any, done: Array) -> tuple[Any, tuple[Any, ...]]:
        last = jnp.minimum(done + every, steps)
        zeros = as_float(np.zeros(sight.law_size)), as_float(np.zeros(sight.leading))
        *after, laws, rewards = lax.fori_loop(done + 1, last + 1, step, (*carry, *zeros))
        distribution, gain = sight.states(law := normalised(laws)), None
        if isinstance(game, TabularGame):
            kernel = game.kernel(sight.of_law(law))
            best = optimal_q_values(kernel, game.rewards(sight.of_law(law)), game.discount)

            def gain_of(agent: tuple[Array, Array]) -> Array:
                gains = deviation_gains(kernel, best, game.discount, boltzmann_policy(agent[0], inverse_temperature))
                return jnp.maximum(sight.mean(distribution, gains).ravel()[agent[1]], 0)

            at_once = max(_NUMBERS_AT_ONCE // sampler.shape.empty_tally().moves.size, 1)
            gain = population_means(lax.map(gain_of, (after[1], everyone // agents), batch_size=at_once))
        return tuple(after), (last, distribution, rewards / as_float(last - done) / (1 - game.discount), gain)

    states = sampler.first_states(key, agents, start)
    q_values = jnp.where(game.allowed[None], jnp.broadcast_to(first, (len(everyone), *game.allowed.shape)), -jnp.inf)
    carry: Any = (states, q_values, q_values[everyone, states])
    (_, q_values, _), records = lax.scan(record, carry, jnp.arange(0, steps, every, dtype=jnp.int32))
    step_numbers, distribution, returns, gains = records
    return Together(
        step_numbers, distribution, returns, gains, q_values, boltzmann_policy(q_values, inverse_temperature)
    )
