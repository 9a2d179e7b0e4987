"""The Boltzmann equilibrium as a root of 2S equations, and a family of easier games that leads to it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from sandbox_jax.game import TabularGame
from sandbox_jax.operators import Kernel, as_float, boltzmann_policy, normalised, optimal_q_values


class Equations(NamedTuple):
    """The unknown is x = (μ, h) [2S], where h holds the values of the rewards (R − offset) / scale.

    V = h + mean(h) / (1 − ρ), so h stays of order 1 for any reward scale and for ρ near 1.
    """

    game: TabularGame
    inverse_temperature: Array
    offset: Array
    scale: Array

    @classmethod
    def of(cls, game: TabularGame, inverse_temperature: Array) -> "Equations":
        # A ramp, since a reward that depends on μ alone is flat at the uniform one.
        ramp = normalised(as_float(jnp.arange(game.num_states)) + game.num_states / 2)
        rewards = lax.stop_gradient(game.rewards(ramp))
        offset = rewards.max()
        scale = offset - jnp.where(game.allowed, rewards, offset).min()
        return cls(game, inverse_temperature, offset, jnp.where(scale > 0, scale, 1))

    @property
    def sharpness(self) -> Array:
        """λ times the range of the rewards."""
        return self.inverse_temperature * self.scale

    def tables(self, mean_field: Array) -> tuple[Kernel, Array]:
        # A trial point may leave the simplex, where the game is not defined.
        seen = normalised(jnp.maximum(mean_field, 0))
        rewards = jnp.where(self.game.allowed, self.game.rewards(seen), 0)
        return self.game.kernel(seen), jnp.where(self.game.allowed, (rewards - self.offset) / self.scale, -jnp.inf)

    def point(self, mean_field: Array) -> Array:
        """The x [2S] whose values are optimal at this mean field."""
        values = optimal_q_values(*self.tables(mean_field), self.game.discount).max(-1)
        level = values.mean()
        return jnp.concatenate(
            [mean_field, values - level + level * (1 - self.game.discount) / (2 - self.game.discount)]
        )

    def scaled_q_values(self, x: Array) -> tuple[Kernel, Array]:
        mean_field, values = jnp.split(x, 2)
        kernel, rewards = self.tables(mean_field)
        return kernel, rewards + self.game.discount * kernel.expect(values)

    def answer(self, x: Array) -> tuple[Array, Array]:
        """π and Q [S, A] at x, with Q in the game's own units."""
        _, scaled = self.scaled_q_values(x)
        level = (self.offset + self.scale * self.game.discount * jnp.split(x, 2)[1].mean()) / (1 - self.game.discount)
        q_values = jnp.where(self.game.allowed, self.scale * jnp.where(self.game.allowed, scaled, 0) + level, -jnp.inf)
        return boltzmann_policy(scaled, self.sharpness), q_values

    def gap(self, x: Array, anchor: ArrayLike = 0.0, restart: ArrayLike = 0.0, ease: Array | None = None) -> Array:
        """The equations [2S]. With the defaults they vanish exactly at an equilibrium.

        Args:
            anchor: [S], where restarted agents go.
            restart: The share of the agents restarted at each step. At 1 the only root has μ = anchor, and any
                share above 0 leaves a chain with several closed classes one stationary law.
            ease: In (0, 1]. Lowers λ, to 0 at 1, and rounds the corners of the max.
        """
        mean_field, values = jnp.split(x, 2)
        kernel, q_values = self.scaled_q_values(x)
        sharpness, best = self.sharpness, q_values.max(-1)
        if ease is not None:
            sharpness *= (1 - ease) / (1 + sharpness * ease)
            softness = ease / 8
            top = lax.stop_gradient(best)
            below = jnp.where(self.game.allowed, q_values - top[:, None], 0)
            best = top + softness * jax.nn.logsumexp(below / softness, axis=-1, where=self.game.allowed)
        moved = kernel.push(mean_field[:, None] * boltzmann_policy(q_values, sharpness))
        # Γ₂ keeps any total mass, so an equation for the total is folded in.
        moved += (1 - mean_field.sum()) / len(mean_field)
        return jnp.concatenate([mean_field - moved + restart * (moved - anchor), values + values.mean() - best])

    def residual(self, x: Array) -> Array:
        """‖Γ₂(π, μ) − μ‖₁ for the policy at x; ∞ if it is not a number."""
        return jnp.nan_to_num(jnp.abs(jnp.split(self.gap(x), 2)[0]).sum(), nan=jnp.inf, posinf=jnp.inf)
