"""`play`: N agents follow fixed policies."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sandbox_jax.core import validation
from sandbox_jax.core.operators import as_float, in_working_precision
from sandbox_jax.games.base import Game, checked_game, first_fault
from sandbox_jax.population.agents import checked_start, for_stacked, law_of, require_room, shared_or_own
from sandbox_jax.sampling import inversion, noise
from sandbox_jax.sampling.backends import Backend, crowd_backend, sampler_of


class Play(NamedTuple):
    """What `play` returns. After a fault of the game's, such as a state out of range, the numbers are NaN.

    With populations, an axis P comes after that of the steps, or else first.

    Attributes:
        distribution: [steps, S], the empirical distribution e_t at which step t is taken.
        rewards: [steps], the agents' mean reward in each step.
        returns: [N], each agent's Σ ρ^(t − 1) r_t over the steps.
        states: [N], where the agents are after the last step.
        statistics: [steps, D], those of the agents in each step, if the game declares any.
    """

    distribution: Array
    rewards: Array
    returns: Array
    states: Array
    statistics: Array | None = None


def play(
    game: Game, policy: Any, key: Array, agents: int = 1000, steps: int = 400, *, initial_distribution: Any = None
) -> Play:
    """The N-agent game, in which e_t takes the place of μ. Pure: it works inside `jit` and `vmap`.

    Args:
        game: Tables or a simulator.
        policy: [S, A] for all agents, or [N, S, A] for each its own.
        key: Such as `jax.random.key(0)`.
        agents: N, of each population.
        steps: How many to take.
        initial_distribution: [S], from which the first states are drawn independently; by default the game's p₁.
    """
    game = checked_game(game)
    start, words = checked_start(game, initial_distribution), noise.key_words(key)
    agents, steps = (validation.fixed(*each, validation.COUNT) for each in (("agents", agents), ("steps", steps)))
    policy = checked_policy(game, policy, agents)
    whole, is_own = game.stacked(), policy.ndim == 3 + game.is_apart
    require_room(game.sight.count * agents, game.allowed.size * is_own, steps * whole.num_states)
    found = _play(whole, for_stacked(game, policy), start, words, agents, steps, crowd_backend(whole))
    return found._replace(
        distribution=game.split_law(found.distribution, 1),
        returns=game.split(found.returns),
        states=game.split(found.states),
    )


def checked_policy(game: Game, policy: Any, agents: int | None) -> Any:
    """A policy [S, A] that keeps to the allowed actions; or, if the agents are counted, one for each."""
    if hasattr(policy, "policy"):
        raise ValueError(f"policy is a {type(policy).__name__}: pass its `.policy`.")
    policy = validation.array("policy", game.matched("policy", policy, "state", "action"))
    policy = shared_or_own("policy", policy, game, agents)
    allowed = game.allowed[:, None] if policy.ndim == 4 else game.allowed
    if validation.is_traced((policy, game.allowed)):
        # No message can depend on a traced value, so a fault makes the results NaN.
        kept = jnp.where(jnp.broadcast_to(allowed, policy.shape), policy, 0).sum(-1)
        fine = (policy >= 0).all() & (abs(jnp.stack([kept, policy.sum(-1)]) - 1) <= validation.SUM_TOLERANCE).all()
        return jnp.where(fine, policy, jnp.nan)
    policy = validation.distribution("policy", policy)
    if fault := first_fault((policy > 0) & ~np.asarray(allowed)):
        pair = game.stacked().describe_pair(fault[-2] + game.is_apart * fault[0] * game.num_states, fault[-1])
        raise ValueError(f"policy gives {policy[fault]:.6g} to {pair}, which is not allowed.")
    return policy


@functools.partial(jax.jit, static_argnums=(4, 5))
def _play(game: Game, policy: Array, start: Array, key: Array, agents: int, steps: int, backend: Backend) -> Play:
    game, policy, start = in_working_precision((game, policy, start))
    sampler, thresholds = sampler_of(game, backend), inversion.thresholds(policy)
    sight = game.sight
    own_rows = game.num_states * jnp.arange(len(policy), dtype=jnp.int32) if policy.ndim == 3 else 0

    def step(carry: tuple[Array, Array], time: Array) -> tuple[tuple[Array, Array], tuple[Any, ...]]:
        states, returns = carry
        actions = sampler.actions(key, time, thresholds, own_rows + states)
        law = law_of(game, states, actions)
        outcome = sampler.step(key, time, states, actions, seen := sight.of_law(law))
        returns += game.discount ** as_float(time - 1) * outcome.rewards
        rewards = sight.by_population(outcome.rewards).mean(-1).reshape(sight.leading)
        records = sight.states(law), rewards, None if sight.table is None else seen
        return (outcome.next_states, returns), records

    spoilt = jnp.where(jnp.isfinite(policy).all(), as_float(0), jnp.nan)
    first = sampler.first_states(key, agents, start), jnp.full(sight.count * agents, spoilt)
    times = jnp.arange(1, steps + 1, dtype=jnp.int32)
    (states, returns), (distribution, rewards, statistics) = lax.scan(step, first, times)
    faulty = ~jnp.isfinite(jnp.cumsum(rewards.reshape(steps, -1).sum(-1) + spoilt))
    distribution, statistics = jax.tree.map(
        lambda each: jnp.where(faulty.reshape(-1, *[1] * (each.ndim - 1)), jnp.nan, each), (distribution, statistics)
    )
    return Play(distribution, rewards + spoilt, returns, states % sight.num_states, statistics)
