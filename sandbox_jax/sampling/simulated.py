"""Sampling a game from its simulator."""

import jax
import jax.numpy as jnp
from jax import Array

from sandbox_jax.core.operators import as_float
from sandbox_jax.core.sums import added_by_group
from sandbox_jax.estimation.counts import Tally
from sandbox_jax.sampling import inversion, lanes, loops, noise
from sandbox_jax.sampling.paths import Block, Evidence, Observer, Path
from sandbox_jax.sampling.sampler import Outcome, Sampler


class SimulatedSampler(Sampler):
    def walk(
        self, path: Path, stop: Array, block: Block, evidence: Evidence, observe: Observer | None, chunk: int
    ) -> tuple[Path, Evidence]:
        shape, policy = self.shape, inversion.thresholds(block.policy)

        def draw(path: Path, steps: Array, count: Array, tally: Tally) -> tuple[Array, Array, Tally]:
            action_draws = noise.draws(path.key, path.episode, steps)[0]
            keys = noise.simulator_keys(path.key, path.episode, steps)

            def step(t: Array, loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
                state, moves, rewards = loop
                action = inversion.pick(policy, state, action_draws[t])
                slot, reward = self.game.checked_step(shape.successors, keys[t], state, action, block.mean_field)
                move = ((state * shape.num_actions + action) * shape.num_slots + slot).astype(lanes.index)
                return self._arrival(move), moves.at[t].set(move), rewards.at[t].set(reward)

            blank = jnp.zeros(len(steps), lanes.index), as_float(jnp.zeros(len(steps)))
            _, moves, rewards = lanes.scan_steps(step, count, chunk, (path.state, *blank))
            # Summing a chunk first keeps single rewards from vanishing in a large float32 total.
            earned = added_by_group(jnp.zeros(shape.allowed.size, rewards.dtype), moves // shape.num_slots, rewards)
            sums = tally.reward_sums + earned.reshape(shape.allowed.shape)
            return moves, rewards, Tally(loops.count_moves(count, tally.moves, moves), tally.visits, sums)

        path, evidence = self._in_chunks(draw, path, stop, block, evidence, observe, chunk)
        tally = evidence.tally._replace(visits=evidence.tally.moves.sum(-1, dtype=jnp.int32))
        return path, evidence._replace(tally=tally)

    def step(self, key: Array, time: Array, states: Array, actions: Array, mean_field: Array) -> Outcome:
        successors = self.shape.successors

        def one(key: Array, state: Array, action: Array) -> Outcome:
            slot, reward = self.game.checked_step(successors, key, state, action, mean_field)
            return Outcome(slot if successors is None else successors[state, action, slot], reward, slot)

        return jax.vmap(one)(noise.simulator_keys(key, jnp.arange(len(states)), time), states, actions)

    def probe(self, key: Array, time: Array, states: Array, mean_field: Array) -> Tally:
        actions = self.actions(key, time, inversion.thresholds(self.shape.uniform_policy()), states)
        outcome = self.step(key, time, states, actions, mean_field)
        empty = jax.tree.map(as_float, self.shape.empty_tally())
        moves = empty.moves.at[states, actions, outcome.slots].add(1)
        return Tally(moves, moves.sum(-1), empty.reward_sums.at[states, actions].add(outcome.rewards))

    def luck(self, values: Array, state: Array, action: Array, next_state: Array, mean_field: Array) -> Array:
        return as_float(0)
