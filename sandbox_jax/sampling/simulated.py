"""Sampling a game from its simulator."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from sandbox_jax.core.operators import Kernel, as_float
from sandbox_jax.core.sums import added_by_group
from sandbox_jax.estimation.counts import Tally
from sandbox_jax.games.base import Game
from sandbox_jax.games.simulated import SimulatedGame, in_pieces
from sandbox_jax.sampling import inversion, lanes, loops, noise
from sandbox_jax.sampling.paths import Block, Evidence, Observer, Path
from sandbox_jax.sampling.sampler import Outcome, Sampler, Trail


class SimulatedSampler(Sampler):
    def __init__(self, game: Game) -> None:
        super().__init__(game)
        self._listed = game.successors()

    def walk(
        self, path: Path, stop: Array, block: Block, evidence: Evidence, observe: Observer | None, chunk: int
    ) -> tuple[Path, Evidence]:
        block = block._replace(policy=inversion.thresholds(block.policy), mean_field=self._shown(block))

        def walk(walker: SimulatedSampler, path: Path, seen: Evidence) -> tuple[Path, Evidence]:
            return walker._count(path, stop, block, seen, observe, chunk)

        path, evidence = self._each_agent([functools.partial(walk, each) for each in self._walkers()], path, evidence)
        tally = evidence.tally._replace(visits=self._visits(evidence.tally, observe, chunk))
        return path, evidence._replace(tally=tally)

    def step(self, key: Array, time: Array, states: Array, actions: Array, mean_field: Array) -> Outcome:
        outcomes = self._unchecked_steps(unchecked_steps, key, time, states, actions, mean_field)
        return jax.vmap(self._checked)(states, actions, *outcomes)

    def probe(self, key: Array, time: Array, states: Array, mean_field: Array) -> Tally:
        actions = self.actions(key, time, inversion.thresholds(self.shape.uniform_policy()), states)
        outcome = self.step(key, time, states, actions, mean_field)
        empty = jax.tree.map(as_float, self.shape.empty_tally())
        moves = empty.moves.at[states, actions, outcome.slots].add(1)
        return Tally(moves, moves.sum(-1), empty.reward_sums.at[states, actions].add(outcome.rewards))

    def luck(self, values: Array, state: Array, action: Array, next_state: Array, mean_field: Array) -> Array:
        return as_float(0)

    def sketch(self, mean_field: Array, trials: int) -> tuple[Kernel, Array]:
        shape = (*self.shape.allowed.shape, self.game.sketch_size(trials) // self.shape.allowed.size)
        states, actions, _ = jnp.indices(shape, jnp.int32).reshape(3, -1)
        # No run's step has the time 0.
        arguments = (jnp.zeros(2, jnp.uint32), jnp.int32(0), states, actions, mean_field)
        outcomes = self._unchecked_steps(functools.partial(unchecked_steps, is_piecewise=True), *arguments)
        return self.game.sketch_of(*(each.reshape(shape) for each in outcomes))

    def _walkers(self) -> list["SimulatedSampler"]:
        return [self]

    def _unchecked_steps(self, plain: Callable[..., Any], *arguments: Array) -> tuple[Array, Array]:
        """What a form of `unchecked_steps` gives."""
        return plain(self.game, *arguments)

    def _checked(self, state: Array, action: Array, next_state: Array, reward: Array) -> Outcome:
        """JAX would clamp a stray state silently, so a fault makes the reward NaN."""
        slot, is_listed = self.game.slot(self._listed, state, action, next_state)
        next_state = slot if self._listed is None else self._listed[state, action, slot]
        return Outcome(next_state, jnp.where(is_listed & jnp.isfinite(reward), reward, jnp.nan), slot)

    def _count(
        self, path: Path, stop: Array, block: Block, evidence: Evidence, observe: Observer | None, chunk: int
    ) -> tuple[Path, Evidence]:
        """`walk` on a policy given as thresholds."""
        shape = self.shape

        def draw(path: Path, steps: Array, count: Array, seen: Evidence) -> tuple[Path, Trail, Evidence]:
            action_draws = noise.draws(path.key, path.episode, steps)[0]
            keys = noise.simulator_keys(path.key, path.episode, steps)

            def step(t: Array, loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
                state, numbers, rewards = loop
                action = inversion.pick(block.policy, state, action_draws[t])
                outcome = self._checked(state, action, *self.game.step(keys[t], state, action, block.mean_field))
                row = jnp.stack([state * shape.num_actions + action, outcome.next_states, outcome.slots])
                return outcome.next_states, numbers.at[t].set(row), rewards.at[t].set(outcome.rewards)

            blank = jnp.zeros((len(steps), 3), jnp.int32), as_float(jnp.zeros(len(steps)))
            state, numbers, rewards = lanes.scan_steps(step, count, chunk, (path.state, *blank))
            pairs, next_states, slots = numbers.T.astype(lanes.index)
            met, moves = path.met, pairs * shape.num_slots + slots
            if met is not None:
                met, moves = loops.meet(count, met, pairs, next_states, steps)
            # Summing a chunk first keeps single rewards from vanishing in a large float32 total.
            earned = added_by_group(jnp.zeros(shape.allowed.size, rewards.dtype), pairs, rewards)
            sums = seen.tally.reward_sums + earned.reshape(shape.allowed.shape)
            tally = Tally(loops.count_moves(count, seen.tally.moves, moves), seen.tally.visits, sums)
            return path._replace(state=state, met=met), Trail(pairs, rewards, next_states), seen._replace(tally=tally)

        return self._in_chunks(draw, path, stop, block, evidence, observe, chunk)


class PopulationsSampler(SimulatedSampler):
    """With a sampler for each population's step alone. A choice among steps could not be parted into stages."""

    def __init__(self, game: Game, own: list[SimulatedSampler]) -> None:
        super().__init__(game)
        self._own = own

    def _walkers(self) -> list[SimulatedSampler]:
        return self._own

    def _unchecked_steps(self, plain: Callable[..., Any], *arguments: Array) -> tuple[Array, Array]:
        places = arguments[2] // self.shape.sight.num_states
        outcomes = (each._unchecked_steps(plain, *arguments) for each in self._own)
        return jax.tree.map(functools.partial(jax.lax.select_n, places), *outcomes)


def unchecked_steps(
    game: SimulatedGame,
    key: Array,
    time: Array,
    states: Array,
    actions: Array,
    mean_field: Array,
    *,
    is_piecewise: bool = False,
) -> tuple[Array, Array]:
    """The next states and the rewards [N] of `Sampler.step`, as the simulator gives them."""
    keys = noise.simulator_keys(key, jnp.arange(len(states)), time)
    step = functools.partial(game.step, mean_field=mean_field)
    next_states, rewards = (functools.partial(in_pieces, game, step) if is_piecewise else jax.vmap(step))(
        keys, states, actions
    )
    return next_states.astype(jnp.int32), rewards
