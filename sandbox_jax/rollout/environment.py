"""All that a learner may know of a game: its sizes, its discount, its rewards' range, and samples along one path."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.game import Game
from sandbox_jax.operators import Kernel, Tree, as_float, normalised
from sandbox_jax.rollout import loops, noise

# Steps whose noise is drawn at once: enough to spread XLA's cost for each call, and few enough to stay in
# cache. With the spare slot that makes 33 vectors; a power of two would put all lanes in the same cache sets.
CHUNK = 527


class Path(NamedTuple):
    """Where the agent is. `step` counts the steps taken in this episode."""

    key: Array
    episode: Array
    step: Array
    state: Array


class Samples(NamedTuple):
    """Consecutive steps of a path. There is room for C, and the first `taken` were.

    Attributes:
        steps: [C], t, from 1 in each episode.
        moves: [C], flat indices into `Tally.moves`, which tell the state, the action and the next state.
        rewards: [C]; or [S, A] where the state and the action settle the reward.
    """

    taken: Array
    steps: Array
    moves: Array
    rewards: Array

    def real(self) -> Array:
        """[C], which of the steps were taken."""
        return jnp.arange(len(self.steps)) < self.taken


class Transitions(NamedTuple):
    """`Samples` spelled out, [C] each. Entries past the steps taken are in range, and mean nothing."""

    states: Array
    actions: Array
    rewards: Array
    next_states: Array


class Tally(NamedTuple):
    """What a stretch of path has seen: counts of moves [S, A, B] and of pairs [S, A], and summed rewards."""

    moves: Array
    visits: Array
    reward_sums: Array


Consumer = Callable[[Any, Samples], Any]


def count_only(carry: Tree, samples: Samples) -> Tree:
    """The consumer of a learner that needs only the tally."""
    return carry


class Environment(abc.ABC):
    """A game behind a wall.

    Attributes:
        allowed: [S, A], whether each action may be taken.
        successors: [S, A, B], the state that each entry of `Tally.moves` leads to; None if it is [S, A, S'].
    """

    def __init__(self, game: Game) -> None:
        self._sketch = game.sketch
        self.num_states, self.num_actions = game.num_states, game.num_actions
        self.discount = as_float(game.discount)
        self.allowed = jnp.asarray(game.allowed)
        self.successors = successors = game.successors()
        self._initial_distribution = as_float(game.initial_distribution)
        self._arrivals = jnp.zeros(0, loops.index)
        if successors is not None:
            states = jnp.arange(game.num_states, dtype=jnp.int32)
            self._arrivals = jnp.concatenate([successors.ravel(), states]).astype(loops.index)

    def first_state(self, key: Array) -> Array:
        return noise.pick(noise.thresholds(self._initial_distribution), noise.draws(key, 0, 0)[0])

    def value_range(self) -> tuple[Array, Array]:
        """What the lowest and the highest reward, at the uniform mean field, are worth if earned for ever."""
        rewards = lax.stop_gradient(self._sketch(as_float(jnp.full(self.num_states, 1 / self.num_states)), 1)[1])
        return jnp.where(self.allowed, rewards, jnp.inf).min() / (1 - self.discount), rewards.max() / (
            1 - self.discount
        )

    def empty_tally(self) -> Tally:
        pairs = (self.num_states, self.num_actions)
        moves = (*pairs, self.num_states) if self.successors is None else self.successors.shape
        return Tally(jnp.zeros(moves, jnp.int32), jnp.zeros(pairs, jnp.int32), as_float(jnp.zeros(pairs)))

    def counted(self, moves: Array) -> Kernel:
        """Counts [S, A, B] as weights on the moves that they count."""
        return Kernel(as_float(moves), self.successors)

    def estimated_chain(self, tally: Tally) -> Array:
        """P̂(i, j) = (N(i, j) + 1/S) / (N(i) + 1) as [S, S'], where N counts the tally's moves."""
        weight = _move_weight(tally)
        return self.counted(tally.moves).chain(weight) + weight / self.num_states

    def estimated_push(self, tally: Tally, mean_field: Array) -> Array:
        """P̂ᵀμ [S], without forming P̂."""
        mass = mean_field[:, None] * _move_weight(tally)
        return self.counted(tally.moves).push(mass) + mass.sum() / self.num_states

    def estimated_game(self, tally: Tally) -> tuple[Kernel, Array]:
        """The counted kernel and the mean rewards [S, A].

        An action never tried is left out, by a reward of −∞. A state never visited pays the lowest reward seen.
        """
        tried = tally.visits > 0
        rewards = tally.reward_sums / jnp.where(tried, tally.visits, 1)
        lowest = jnp.where(tried, rewards, jnp.inf).min()
        unknown = jnp.where(tried.any(-1, keepdims=True) | ~self.allowed, -jnp.inf, lowest)
        weights = normalised(as_float(jnp.where(tried[:, :, None], tally.moves, 1)))
        return self.counted(weights), jnp.where(tried, rewards, unknown)

    def transitions(self, samples: Samples) -> Transitions:
        moves = jnp.where(samples.real(), samples.moves, 0)
        pairs = (moves // (self.num_states if self.successors is None else self.successors.shape[-1])).astype(jnp.int32)
        rewards = samples.rewards.ravel()[pairs] if samples.rewards.ndim == 2 else samples.rewards
        return Transitions(
            *divmod(pairs, self.num_actions), jnp.where(samples.real(), rewards, 0), self._arrival(moves)
        )

    def q_learning(self, q_values: Array, samples: Samples, step_sizes: Array) -> Array:
        """Q [S, A] after one Q-learning update for each sample in turn, at step sizes β [C]."""
        return loops.q_learn(
            samples.taken, q_values, samples.moves, self._arrivals, samples.rewards, step_sizes, self.discount
        )

    @abc.abstractmethod
    def walk(
        self,
        path: Path,
        stop: Array,
        policy: Array,
        mean_field: Array,
        tally: Tally,
        consume: Consumer = count_only,
        carry: Any = None,
        chunk: int = CHUNK,
    ) -> tuple[Path, Tally, Any]:
        """Follow a policy [S, A] up to step `stop`, while the game sees one mean field [S].

        The steps are added to `tally`, and handed in order to carry = consume(carry, samples), at most `chunk`
        at a time. Paths of a batch that stop at different steps walk one by one: `lanes.batch_min` avoids that.
        """

    def walk_q_learning(
        self,
        path: Path,
        stop: Array,
        policy: Array,
        mean_field: Array,
        tally: Tally,
        q_values: Array,
        step_sizes: Callable[[Array], Array],
        chunk: int = CHUNK,
    ) -> tuple[Path, Tally, Array]:
        """`walk`, with `q_learning` of Q [S, A] at β = step_sizes(t). The kernel does both at once for a `PowerLaw`."""

        def update(q_values: Array, samples: Samples) -> Array:
            return self.q_learning(q_values, samples, step_sizes(samples.steps))

        return self.walk(path, stop, policy, mean_field, tally, update, q_values, chunk)

    def _arrival(self, move: Array) -> Array:
        state = move % self.num_states if self.successors is None else self._arrivals[move]
        return state.astype(jnp.int32)

    def _in_chunks(
        self,
        sample: Callable[[Path, Array, Array, Array], tuple[Array, Array, Array]],
        path: Path,
        stop: Array,
        counts: Array,
        consume: Callable[[Tree, Samples], Tree],
        carry: Tree,
        chunk: int,
    ) -> tuple[Path, Array, Tree]:
        """The loop of `walk`, given (moves, rewards, counts) = sample(path, steps, count, counts)."""

        def take_chunk(loop: tuple[Path, Array, Tree]) -> tuple[Path, Array, Tree]:
            path, counts, carry = loop
            count = jnp.clip(stop - path.step, 0, chunk)
            steps = path.step + 1 + jnp.arange(chunk + 1, dtype=jnp.int32)
            moves, rewards, counts = sample(path, steps, count, counts)
            path = path._replace(step=path.step + count, state=self._arrival(moves[count - 1]))
            return path, counts, consume(carry, Samples(count, steps, moves, rewards))

        return lax.while_loop(lambda loop: loop[0].step < stop, take_chunk, (path, counts, carry))


def _move_weight(tally: Tally) -> Array:
    return 1 / as_float(tally.visits.sum(-1, keepdims=True) + 1)
