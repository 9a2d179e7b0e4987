"""Draws a game's steps, along one path or for many agents at once. It holds the model, so no learner is handed one."""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.core.operators import Kernel, as_float
from sandbox_jax.estimation.counts import Shape, Tally
from sandbox_jax.games.base import Game
from sandbox_jax.sampling import inversion, loops, noise
from sandbox_jax.sampling.lanes import index
from sandbox_jax.sampling.paths import CHUNK, Block, Evidence, Observer, Path, Samples, Transitions

# Counting a step takes as long as summing this many counts.
_MOVES_SUMMED_IN_A_STEP = 16


class Trail(NamedTuple):
    """A chunk's steps.

    Attributes:
        moves: [C], flat indices into `Tally.moves`; or into [S, A], if the next states are given.
        rewards: [C], or a table [S, A] that settles those.
        next_states: [C], unless the moves settle them.
    """

    moves: Array
    rewards: Array
    next_states: Array | None = None


# From a path, the steps t [C], how many of them to take, and the evidence so far: the path at its new state, the steps,
# and the evidence with those counted.
Draw = Callable[[Path, Array, Array, Evidence], tuple[Path, Trail, Evidence]]
Walk = Callable[[Path, Evidence], tuple[Path, Evidence]]


class Outcome(NamedTuple):
    """[N] each. `slots` are the next states' places among their pairs' successors. A fault makes a reward NaN."""

    next_states: Array
    rewards: Array
    slots: Array


class Sampler(abc.ABC):
    """Of many agents, agent i takes the noise that a path takes in episode i. So its luck depends on no other."""

    def __init__(self, game: Game) -> None:
        self.game: Any = game
        self.shape = Shape.of(game)
        self._arrivals = jnp.zeros(0, index)
        if (successors := game.successors()) is not None:
            states = jnp.arange(game.num_states, dtype=jnp.int32)
            self._arrivals = jnp.concatenate([successors.ravel(), states]).astype(index)

    def first_states(self, key: Array, agents: int, distribution: Array) -> Array:
        """[P · N], so many of each population in turn, drawn independently from a distribution [S]."""
        sight = self.shape.sight
        rows = jnp.arange(sight.count, dtype=jnp.int32).repeat(agents)
        laws = sight.by_population(as_float(distribution)) * sight.count
        draws = noise.draws(key, jnp.arange(len(rows)), 0)[0]
        return rows * sight.num_states + inversion.pick(inversion.thresholds(laws), rows, draws)

    def actions(self, key: Array, time: Array, thresholds: Array, rows: Array) -> Array:
        """[N], each drawn from its row of a policy's thresholds [..., A]."""
        return inversion.pick(thresholds, rows, noise.draws(key, jnp.arange(len(rows)), time)[0])

    def sketch(self, mean_field: Array, trials: int) -> tuple[Kernel, Array]:
        """`Game.sketch`, as quickly as this sampler can make one."""
        return self.game.sketch(mean_field, trials)

    @abc.abstractmethod
    def walk(
        self, path: Path, stop: Array, block: Block, evidence: Evidence, observe: Observer | None, chunk: int
    ) -> tuple[Path, Evidence]:
        """Follow a block's policy up to the episode's step `stop`, and add those steps to the evidence.

        They also go in order through notes = observe(notes, samples), at most `chunk` at a time. Paths of a batch
        that stop at different steps walk one by one: `lanes.batch_min` avoids that.
        """

    @abc.abstractmethod
    def step(self, key: Array, time: Array, states: Array, actions: Array, mean_field: Array) -> Outcome:
        """One step of each of N agents, from their states and actions [N]."""

    @abc.abstractmethod
    def probe(self, key: Array, time: Array, states: Array, mean_field: Array) -> Tally:
        """What agents in these states [N] would see if each tried an allowed action at random. Nobody moves."""

    @abc.abstractmethod
    def luck(self, values: Array, state: Array, action: Array, next_state: Array, mean_field: Array) -> Array:
        """v(s') − E v(s') for one move and values [S], whose mean is 0; just 0 where the mean is not known."""

    def _shown(self, block: Block) -> Array:
        """The mean field that the game sees in a block."""
        sight, law = self.shape.sight, block.mean_field
        if law.ndim == 1:
            return sight.seen(law, block.policy)
        return sight.of_law(law.ravel() if sight.sees_actions else law.sum(-1))

    def _each_agent(self, walks: list[Walk], path: Path, evidence: Evidence) -> tuple[Path, Evidence]:
        """Each population's agent takes its own walk, or all the same one. They share no state."""
        if not self.shape.sight.populations:
            return walks[0](path, evidence)

        def one(walk: Walk, loop: tuple[Path, Evidence], agent: Any) -> tuple[tuple[Path, Evidence], Array]:
            after, seen = walk(path._replace(key=agent[0], state=agent[1], met=loop[0].met), loop[1])
            return (path._replace(step=after.step, met=after.met), seen), after.state

        keys, loop = noise.population_keys(path.key, len(path.state)), (path, evidence)
        if len(walks) == 1:
            loop, states = lax.scan(functools.partial(one, walks[0]), loop, (keys, path.state))
        else:
            states = path.state
            for place, walk in enumerate(walks):
                loop, state = one(walk, loop, (keys[place], states[place]))
                states = states.at[place].set(state)
        return loop[0]._replace(state=states), loop[1]

    def _arrival(self, move: Array) -> Array:
        state = move % self.shape.num_states if self.shape.successors is None else self._arrivals[move]
        return state.astype(jnp.int32)

    def _follows_visits(self, observe: Observer | None, chunk: int) -> bool:
        """Whether blocks are so short that counting their pairs is less work than summing all the moves again."""
        moves = self.shape.allowed.size * self.shape.num_slots
        return observe is not None and chunk < min(CHUNK, moves // _MOVES_SUMMED_IN_A_STEP)

    def _visits(self, tally: Tally, observe: Observer | None, chunk: int) -> Array:
        """[S, A], after a walk."""
        return tally.visits if self._follows_visits(observe, chunk) else tally.moves.sum(-1, dtype=jnp.int32)

    def _in_chunks(
        self, draw: Draw, path: Path, stop: Array, block: Block, seen: Evidence, observe: Observer | None, chunk: int
    ) -> tuple[Path, Evidence]:
        def take_chunk(loop: tuple[Path, Evidence]) -> tuple[Path, Evidence]:
            path, seen = loop
            count = jnp.clip(stop - path.step, 0, chunk)
            steps = path.step + 1 + jnp.arange(chunk + 1, dtype=jnp.int32)
            path, trail, (tally, q_values, notes) = draw(path, steps, count, seen)
            if block.q_step is not None:
                sizes, discount = jnp.broadcast_to(as_float(block.q_step(steps)), steps.shape), self.shape.discount
                arrivals = self._arrivals if trail.next_states is None else trail.next_states[:, None]
                q_values = loops.q_learn(count, q_values, trail.moves, arrivals, trail.rewards, sizes, discount)
            if self._follows_visits(observe, chunk):
                pairs = trail.moves // self.shape.num_slots if trail.next_states is None else trail.moves
                tally = tally._replace(visits=loops.count_moves(count, tally.visits, pairs))
            if observe is not None:
                notes = observe(notes, self._samples(count, steps, trail))
            return path._replace(step=path.step + count), Evidence(tally, q_values, notes)

        return lax.while_loop(lambda loop: loop[0].step < stop, take_chunk, (path, seen))

    def _samples(self, count: Array, steps: Array, trail: Trail) -> Samples:
        """Only what the steps that were taken have shown: never the table of rewards."""
        real = jnp.arange(len(steps)) < count
        moves = jnp.where(real, trail.moves, 0)
        if trail.next_states is None:
            pairs, next_states = (moves // self.shape.num_slots).astype(jnp.int32), self._arrival(moves)
        else:
            pairs, next_states = moves.astype(jnp.int32), jnp.where(real, trail.next_states, 0).astype(jnp.int32)
        rewards = jnp.where(real, trail.rewards.ravel()[pairs] if trail.rewards.ndim == 2 else trail.rewards, 0)
        return Samples(count, steps, Transitions(*divmod(pairs, self.shape.num_actions), rewards, next_states))
