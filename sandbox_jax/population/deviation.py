"""`nash_gap`: what one of N agents gains by deviating."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import stdtrit

from sandbox_jax.core import validation
from sandbox_jax.core.bellman import optimal_q_values, policy_values
from sandbox_jax.core.operators import Kernel, as_float, in_working_precision
from sandbox_jax.estimation.counts import Tally
from sandbox_jax.games.base import Game, checked_game
from sandbox_jax.population.agents import checked_start, for_stacked, law_of, require_room
from sandbox_jax.population.playing import checked_policy
from sandbox_jax.sampling import inversion, noise
from sandbox_jax.sampling.backends import Backend, crowd_backend, sampler_of
from sandbox_jax.sampling.sampler import Sampler

# Each costs a set of pilot games.
MOST_ENUMERATED = 64
# What comes later adds less to a return than any interval's width.
_DISCOUNT_AT_HORIZON = 1e-4
# By default the trials take about this many steps of single agents.
_DEFAULT_STEPS, _FEWEST_TRIALS, _MOST_TRIALS = 20_000_000, 32, 20_000
# The pilots only choose the deviation, which takes fewer games than measuring it.
_PILOT_SHARE = 1 / 4
# Games are batched until they fill a core's cache.
_NUMBERS_AT_ONCE = 2**16
# Probes from states that the agents are not in count only where they never are.
_STRANGER_WEIGHT = 1e-6


class NashGap(NamedTuple):
    """What `nash_gap` returns. With populations, each field has a leading axis for the deviator's.

    Attributes:
        epsilon: The deviation's gain in discounted return, or 0 if it loses.
        low: The lower end of a 95% confidence interval.
        high: The upper end.
        value: The return of an agent who keeps to the policy.
        deviation: [S], the deviator's action in each state.
        exhaustive: Whether every deviation was tried. If not, a better one may exist, and `epsilon` is a lower bound.
    """

    epsilon: Array
    low: Array
    high: Array
    value: Array
    deviation: Array
    exhaustive: Array


def nash_gap(
    game: Game,
    policy: Any,
    key: Array,
    agents: int = 1000,
    steps: int | None = None,
    *,
    trials: int | None = None,
    initial_distribution: Any = None,
) -> NashGap:
    """The ε of ε-Nash: max_d V(d, π, ..., π) − V(π, ..., π) for the first of N agents. Pure.

    The deviations d are the deterministic stationary policies of the agent's own state. Up to 64 of them are all
    tried; of more, the best response to the game as the agents meet it. Fresh trials then measure the chosen one.

    Args:
        game: Tables or a simulator.
        policy: π [S, A].
        key: Such as `jax.random.key(0)`.
        agents: N, of each population.
        steps: The horizon; by default until ρ^t is 10⁻⁴.
        trials: How many games to play with and without the deviation. Four times as many halve the interval.
        initial_distribution: [S]; by default p₁. An equilibrium's policy answers a population that starts at its μ.
    """
    game = checked_game(game)
    start, words = checked_start(game, initial_distribution), noise.key_words(key)
    policy, game = for_stacked(game, checked_policy(game, policy, None)), game.stacked()
    agents = validation.fixed("agents", agents, validation.COUNT)
    if steps is None:
        if validation.is_traced(game.discount):
            raise ValueError("steps is missing: give it where the game's discount is a traced value.")
        steps = math.ceil(math.log(_DISCOUNT_AT_HORIZON) / math.log(max(game.discount, _DISCOUNT_AT_HORIZON)))
    steps = validation.fixed("steps", steps, validation.COUNT)
    if trials is None:
        trials = min(
            max(_DEFAULT_STEPS // (steps * (game.sight.count * agents + game.allowed.size)), _FEWEST_TRIALS),
            _MOST_TRIALS,
        )
    trials = validation.fixed("trials", trials, validation.Number(2, 1e8, whole=True))
    require_room(game.sight.count * agents, 4, trials)
    game = game.counting_all_moves()
    return _nash_gap(game, policy, start, words, agents, steps, trials, crowd_backend(game))


class _Trials:
    """Games in which all but one agent follow one policy. Each of their uses has its own stream of noise."""

    def __init__(self, sampler: Sampler, policy: Array, start: Array, key: Array, agents: int, steps: int) -> None:
        self.sampler = sampler
        self._policy, self._start, self._key, self._agents = policy, start, key, agents
        self._times = jnp.arange(1, steps + 1, dtype=jnp.int32)
        self._everyone = sampler.shape.sight.count * agents
        self._at_once = max(_NUMBERS_AT_ONCE // (self._everyone + self.sampler.shape.empty_tally().moves.size), 1)

    def _key_of(self, stream: int, trial: Array) -> Array:
        return jnp.stack(noise.threefry(self._key, stream, trial))

    def _summed(self, key: Array, who: Any, own: Array, term: Callable[..., Any], zero: Any) -> Any:
        """Σ_t ρ^(t − 1) term(t, states, actions, outcome, law) over one game, with agent `who` on `own`."""
        sampler, shape = self.sampler, self.sampler.shape
        thresholds = inversion.thresholds(jnp.stack([self._policy, own]))
        own_rows = jnp.zeros(self._everyone, jnp.int32).at[who].set(shape.num_states)

        def step(carry: tuple[Array, Any], time: Array) -> tuple[tuple[Array, Any], None]:
            states, total = carry
            actions = sampler.actions(key, time, thresholds, own_rows + states)
            law, weight = law_of(sampler.game, states, actions), shape.discount ** (time - 1)
            outcome = sampler.step(key, time, states, actions, shape.sight.of_law(law))
            new = term(time, states, actions, outcome, law)
            return (outcome.next_states, jax.tree.map(lambda a, b: a + weight * b, total, new)), None

        return lax.scan(step, (sampler.first_states(key, self._agents, self._start), zero), self._times)[0][1]

    def felt_game(self, trials: int) -> tuple[Kernel, Array]:
        """The kernel and rewards [S, A] that an agent meets in each state, averaged over where the others are."""
        sampler, shape = self.sampler, self.sampler.shape
        strangers = jnp.arange(max(self._everyone, shape.allowed.size), dtype=jnp.int32) % shape.num_states
        empty, at_once = jax.tree.map(as_float, shape.empty_tally()), min(self._at_once, trials)

        def one(trial: Array) -> Tally:
            def probed(time: Array, states: Array, _: Any, __: Any, law: Array) -> Tally:
                own = sampler.probe(self._key_of(1, trial), time, states, shape.sight.of_law(law))
                joined = shape.sight.of_law(shape.sight.balanced(jnp.maximum(law, 1 / self._everyone)))
                others = sampler.probe(self._key_of(2, trial), time, strangers, joined)
                return jax.tree.map(lambda a, b: a + _STRANGER_WEIGHT * b, own, others)

            return self._summed(self._key_of(0, trial), 0, self._policy, probed, empty)

        def add_batch(batch: Array, total: Tally) -> Tally:
            tallies = jax.vmap(one)(batch * at_once + jnp.arange(at_once))
            return jax.tree.map(lambda a, b: a + b.sum(0), total, tallies)

        return shape.estimated_game(lax.fori_loop(0, trials // at_once, add_batch, empty))

    def returns(self, population: Any, own: Array, felt: tuple[Kernel, Array], stream: int, trials: int) -> Array:
        """The return [trials] of a population's first agent on a policy [S, A], less its luck.

        Its luck in the first state, the actions and the moves is valued on the felt game. That has mean 0 whatever
        those values are, and takes away most of the variance.
        """
        (kernel, rewards), discount = felt, self.sampler.shape.discount
        rewards = jnp.where(jnp.isneginf(rewards), 0, rewards)
        values = policy_values(kernel, rewards, discount, own)
        q_values = rewards + discount * kernel.expect(values)
        action_luck = q_values - (own * q_values).sum(-1, keepdims=True)
        sight, who = self.sampler.shape.sight, population * self._agents
        first_luck = values - sight.count * sight.totals(self._start * values)

        def earned(time: Array, states: Array, actions: Array, outcome: Any, law: Array) -> Array:
            state, action = states[who], actions[who]
            luck = discount * self.sampler.luck(values, state, action, outcome.next_states[who], sight.of_law(law))
            return outcome.rewards[who] - luck - action_luck[state, action] - jnp.where(time == 1, first_luck[state], 0)

        def one(trial: Array) -> Array:
            return self._summed(self._key_of(stream, trial), who, own, earned, as_float(0))

        at_once = min(self._at_once, trials)
        batches = jnp.arange(-(-trials // at_once) * at_once).reshape(-1, at_once)
        return lax.map(jax.vmap(one), batches).ravel()[:trials]


@functools.partial(jax.jit, static_argnums=(4, 5, 6))
def _nash_gap(
    game: Game, policy: Array, start: Array, key: Array, agents: int, steps: int, trials: int, backend: Backend
) -> NashGap:
    game, policy, start = in_working_precision((game, policy, start))
    games, pilots = (
        _Trials(sampler_of(game, backend), policy, start, key, agents, steps),
        math.ceil(_PILOT_SHARE * trials),
    )
    felt, sight, num_actions = games.felt_game(pilots), game.sight, game.num_actions
    size = sight.num_states

    def as_policy(actions: Array) -> Array:
        """The deviator never comes to another population's states."""
        return as_float(jax.nn.one_hot(jnp.tile(actions, sight.count), num_actions))

    def of_population(population: Any) -> NashGap:
        returns = functools.partial(games.returns, population)
        if exhaustive := num_actions**size <= MOST_ENUMERATED:
            choices = jnp.array(list(itertools.product(range(num_actions), repeat=size)), jnp.int32)
            means = lax.map(lambda actions: returns(as_policy(actions), felt, 3, pilots).mean(), choices)
            allowed = game.allowed[population * size + jnp.arange(size)[None, :], choices].all(-1)
            deviation = choices[jnp.where(allowed, means, -jnp.inf).argmax()]
        else:
            best = optimal_q_values(*felt, game.discount).argmax(-1).astype(jnp.int32)
            deviation = sight.by_population(best)[population]
        kept, deviated = lax.map(lambda own: returns(own, felt, 4, trials), jnp.stack([policy, as_policy(deviation)]))
        gains = deviated - kept
        margin = float(stdtrit(trials - 1, 0.975)) * gains.std(ddof=1) / math.sqrt(trials)
        epsilon, low, high = (jnp.maximum(gains.mean() + side * margin, 0) for side in (0, -1, 1))
        return NashGap(epsilon, low, high, kept.mean(), deviation, jnp.bool_(exhaustive))

    return lax.map(of_population, jnp.arange(sight.count)) if sight.populations else of_population(np.int32(0))
