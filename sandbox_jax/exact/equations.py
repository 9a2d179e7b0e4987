"""The Boltzmann equilibrium as a root of 2S equations, and a family of easier games that leads to it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from sandbox_jax.core.bellman import optimal_q_values
from sandbox_jax.core.operators import Kernel, as_float, boltzmann_policy, in_working_precision, normalised
from sandbox_jax.exact.control import namespace
from sandbox_jax.games.tabular import TabularGame


class Equations(NamedTuple):
    """The unknown is x = (μ, h) [2S], where h holds the values of the rewards (R − offset) / scale.

    V = h + mean(h) / (1 − ρ), so h stays of order 1 for any reward scale and for ρ near 1. The game's own
    functions run in the precision of its numbers, and all else in the current one, which `solve` makes float64.
    """

    game: TabularGame
    inverse_temperature: Array
    offset: Array
    scale: Array

    @classmethod
    def of(cls, game: TabularGame, inverse_temperature: Array) -> "Equations":
        # A ramp, since a reward that depends on μ alone is flat at the uniform one.
        ramp = as_float(normalised(np.arange(game.num_states) + game.num_states / 2))
        rewards = lax.stop_gradient(read(game, game.rewards, ramp))
        offset = rewards.max()
        scale = offset - jnp.where(game.allowed, rewards, offset).min()
        return cls(game, as_float(inverse_temperature), offset, jnp.where(scale > 0, scale, 1))

    @property
    def discount(self) -> Array:
        return as_float(self.game.discount)

    @property
    def rounding(self) -> float:
        """The relative rounding of the game's tables."""
        return float(jnp.finfo(self.game.initial_distribution.dtype).eps)

    @property
    def sharpness(self) -> Array:
        """λ times the range of the rewards."""
        return self.inverse_temperature * self.scale

    def tables(self, mean_field: Array) -> tuple[Kernel, Array]:
        # A trial point may leave the simplex, where the game is not defined.
        kernel, rewards = self.tables_at(normalised(jnp.maximum(mean_field, 0)))
        return kernel._replace(weights=normalised(kernel.weights)), rewards

    def tables_at(self, seen: Array) -> tuple[Kernel, Array]:
        """At a distribution [S]: the kernel, whose rows sum to 1 only in the game's precision, and scaled rewards."""
        kernel, rewards = read(self.game, lambda seen: (self.game.kernel(seen), self.game.rewards(seen)), seen)
        rewards = (jnp.where(self.game.allowed, rewards, 0) - self.offset) / self.scale
        return kernel, jnp.where(self.game.allowed, rewards, -jnp.inf)

    def point(self, mean_field: Array, q_values: Array | None = None) -> Array:
        """The x [2S] whose values are optimal at this mean field, from its scaled Q [S, A] if that is known."""
        values = (optimal_q_values(*self.tables(mean_field), self.discount) if q_values is None else q_values).max(-1)
        level = values.mean()
        return jnp.concatenate([mean_field, values - level + level * (1 - self.discount) / (2 - self.discount)])

    def scaled_q_values(self, x: Array) -> tuple[Kernel, Array]:
        mean_field, values = jnp.split(x, 2)
        kernel, rewards = self.tables(mean_field)
        return kernel, rewards + self.discount * kernel.expect(values)

    def in_own_units(self, q_values: Any) -> Any:
        """Q [S, A] for the game's rewards, from Q for the scaled ones."""
        xp = namespace((self, q_values))
        allowed, scale, offset, discount = map(
            xp.asarray, (self.game.allowed, self.scale, self.offset, self.game.discount)
        )
        return xp.where(
            allowed, scale * xp.where(allowed, q_values, 0) + offset / (1 - discount.astype(float)), -xp.inf
        )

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


def read(game: TabularGame, tables: Callable[[Array], Any], mean_field: Array) -> Any:
    """Tables at a mean field [S], computed in the precision of the game's numbers and returned in the current one."""
    dtype = game.initial_distribution.dtype
    seen = mean_field.astype(dtype)
    with jax.enable_x64(dtype == jnp.float64):
        found = tables(seen)
    return in_working_precision(found)
