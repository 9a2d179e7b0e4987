"""Sampling a game from its simulator."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.game import SimulatedGame
from sandbox_jax.operators import Tree, as_float
from sandbox_jax.rollout import loops, noise
from sandbox_jax.rollout.environment import CHUNK, Consumer, Environment, Path, Samples, Tally, count_only


class SimulatedEnvironment(Environment):
    def __init__(self, game: SimulatedGame) -> None:
        super().__init__(game)
        self._game = game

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
        thresholds, width = noise.thresholds(policy), tally.moves.shape[-1]

        def sample(path: Path, steps: Array, count: Array, counts: Array) -> tuple[Array, Array, Array]:
            action_draws = noise.draws(path.key, path.episode, steps)[0]
            keys = noise.simulator_keys(path.key, path.episode, steps)

            def step(t: Array, loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
                state, moves, rewards = loop
                action = noise.pick(thresholds[state], action_draws[t])
                slot, reward = self._game.checked_step(self.successors, keys[t], state, action, mean_field)
                move = ((state * self.num_actions + action) * width + slot).astype(loops.index)
                return self._arrival(move), moves.at[t].set(move), rewards.at[t].set(reward)

            blank = jnp.zeros(len(steps), loops.index), as_float(jnp.zeros(len(steps)))
            _, moves, rewards = lax.fori_loop(jnp.int32(0), count, step, (path.state, *blank))
            return moves, rewards, loops.count_moves(count, counts, moves)

        def add_rewards(loop: tuple[Array, Tree], samples: Samples) -> tuple[Array, Tree]:
            sums, carry = loop
            # Summing a chunk first keeps single rewards from vanishing in a large float32 total.
            earned = jnp.zeros(sums.size, sums.dtype).at[samples.moves // width].add(samples.rewards)
            return sums + earned.reshape(sums.shape), consume(carry, samples)

        path, moves, (sums, carry) = self._in_chunks(
            sample, path, stop, tally.moves, add_rewards, (tally.reward_sums, carry), chunk
        )
        return path, Tally(moves, moves.sum(-1, dtype=jnp.int32), sums), carry
