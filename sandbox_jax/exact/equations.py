"""The Boltzmann equilibrium as a root of equations in μ and the values, and easier games that lead to it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from sandbox_jax.core.bellman import chosen_q_values
from sandbox_jax.core.operators import Kernel, as_float, boltzmann_policy, in_working_precision, normalised
from sandbox_jax.exact.control import namespace
from sandbox_jax.games.sight import Sight
from sandbox_jax.games.tabular import TabularGame


class Concept(NamedTuple):
    """Which equilibrium is meant: λ, and as in `Equations`, the `entropy`."""

    inverse_temperature: Any
    entropy: Any = None

    @staticmethod
    def of(inverse_temperature: Any, regularised: bool) -> "Concept":
        return Concept(inverse_temperature, 1.0 if regularised else None)


class Equations(NamedTuple):
    """The unknown is x = (μ, h) [2S], where h holds the values of the rewards (R − offset) / scale.

    A game that sees actions adds its field [K] to those. `entropy` is 1 if agents are paid for that, and else None.
    V = h + mean(h) / (1 − ρ), so h stays of order 1 for any reward scale and for ρ near 1. The game's own
    functions run in the precision of its numbers, and all else in the current one, which `solve` makes float64.
    """

    game: TabularGame
    inverse_temperature: Array
    offset: Array
    scale: Array
    entropy: Array | None = None

    @classmethod
    def of(cls, game: TabularGame, inverse_temperature: Any = 1.0, entropy: Array | None = None) -> "Equations":
        # A ramp, since a reward that depends on μ alone is flat at the uniform one.
        size, sight = game.sight.law_size, game.sight
        ramp = sight.of_law(as_float(sight.balanced((np.arange(size) + size / 2) * game.even_law())))
        rewards = lax.stop_gradient(read(game, game.rewards, ramp))
        offset = rewards.max()
        scale = offset - jnp.where(game.allowed, rewards, offset).min()
        return cls(game, as_float(inverse_temperature), offset, jnp.where(scale > 0, scale, 1), entropy)

    @property
    def sight(self) -> Sight:
        return self.game.sight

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

    def standing(self, mean_field: Array, policy: Array | None = None) -> Array:
        """μ [S], followed by the field if the game sees actions: that of a policy, or else of random play."""
        if not self.sight.sees_actions:
            return mean_field
        policy = normalised(as_float(self.game.allowed)) if policy is None else policy
        return jnp.concatenate([mean_field, self.sight.field(self.sight.law(mean_field, policy))])

    def field_in(self, standing: Any) -> Any:
        return standing[-self.sight.field_size :]

    def parts(self, x: Array) -> tuple[Array, Array, Array]:
        """μ, h and the field."""
        size = self.game.num_states
        return x[:size], x[size : 2 * size], x[2 * size :] if self.sight.sees_actions else x[:size]

    def standing_in(self, x: Array) -> Array:
        """The nearest standing to that of a point."""
        mean_field, _, field = self.parts(x)
        mean_field = self.sight.balanced(jnp.maximum(mean_field, 0))
        return jnp.concatenate([mean_field, self.sight.kept(field)]) if self.sight.sees_actions else mean_field

    def tables(self, field: Array) -> tuple[Kernel, Array]:
        kernel, rewards = self.tables_at(self.sight.kept(field))
        return kernel._replace(weights=normalised(kernel.weights)), rewards

    def tables_at(self, field: Array) -> tuple[Kernel, Array]:
        """At a field [K]: the kernel, whose rows sum to 1 only in the game's precision, and scaled rewards."""
        seen = self.sight.shown(field)
        kernel, rewards = read(self.game, lambda seen: (self.game.kernel(seen), self.game.rewards(seen)), seen)
        rewards = (jnp.where(self.game.allowed, rewards, 0) - self.offset) / self.scale
        return kernel, jnp.where(self.game.allowed, rewards, -jnp.inf)

    def q_values(self, kernel: Kernel, rewards: Array, guess: Array | None = None, level: Any = 1.0) -> Array:
        """Those that agents choose by [S, A], at a share of λ."""
        sharpness = None if self.entropy is None else level * self.sharpness
        return chosen_q_values(kernel, rewards, self.discount, sharpness, guess)

    def best(self, q_values: Array, softness: Any = None) -> Array:
        """V [S], with the corners of the max rounded by that much more than the entropy does."""
        if self.entropy is not None:
            softness = self.entropy / self.sharpness + (0 if softness is None else softness)
        if softness is None:
            return q_values.max(-1)
        top = lax.stop_gradient(q_values.max(-1))
        below = jnp.where(self.game.allowed, q_values - top[:, None], 0)
        return top + softness * jax.nn.logsumexp(below / softness, axis=-1, where=self.game.allowed)

    def point(self, standing: Array, q_values: Array | None = None) -> Array:
        """The x whose values are optimal at a standing, from its scaled Q [S, A] if that is known."""
        values = self.best(self.q_values(*self.tables(self.field_in(standing))) if q_values is None else q_values)
        level, size = values.mean(), len(values)
        values = values - level + level * (1 - self.discount) / (2 - self.discount)
        return jnp.concatenate([standing[:size], values, standing[size:]])

    def scaled_q_values(self, x: Array) -> tuple[Kernel, Array]:
        _, values, field = self.parts(x)
        kernel, rewards = self.tables(field)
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
        """The equations, as many as x has entries. With the defaults they vanish exactly at an equilibrium.

        Args:
            anchor: [S], where restarted agents go.
            restart: The share of the agents restarted at each step. At 1 the only root has μ = anchor, and any
                share above 0 leaves a chain with several closed classes one stationary law.
            ease: In (0, 1]. Lowers λ, to 0 at 1, and rounds the corners of the max.
        """
        kernel, q_values = self.scaled_q_values(x)
        sharpness = self.sharpness if ease is None else self.sharpness * (1 - ease) / (1 + self.sharpness * ease)
        best = self.best(q_values, None if ease is None else ease / 8)
        return self.gap_under(x, kernel, boltzmann_policy(q_values, sharpness), best, anchor, restart)

    def gap_under(
        self, x: Array, kernel: Kernel, policy: Array, best: Array, anchor: ArrayLike, restart: ArrayLike
    ) -> Array:
        """The same for any policy [S, A], and the values [S] that h should stand for."""
        (mean_field, values, field), sight = self.parts(x), self.sight
        moved = kernel.push(mean_field[:, None] * policy)
        # Γ₂ keeps any total mass, so an equation for the total is folded in.
        moved += (1 / sight.count - sight.totals(mean_field)) / sight.num_states
        gaps = [mean_field - moved + restart * (moved - anchor), values + values.mean() - best]
        return jnp.concatenate(
            gaps + ([field - sight.field(sight.law(mean_field, policy))] if sight.sees_actions else [])
        )

    def stepped(self, x: Array) -> Array:
        """The point after a step of Γ₂ and of value iteration."""
        after = x - self.gap(x)
        if not self.sight.sees_actions:
            return after
        mean_field, values, _ = self.parts(after)
        standing = self.standing(mean_field, boltzmann_policy(self.scaled_q_values(x)[1], self.sharpness))
        return jnp.concatenate([mean_field, values, self.field_in(standing)])


def unknowns(game: TabularGame) -> int:
    """The length of x."""
    return 2 * game.num_states + game.sight.sees_actions * game.sight.field_size


def read(game: TabularGame, tables: Callable[[Array], Any], mean_field: Array) -> Any:
    """Tables at a mean field, computed in the precision of the game's numbers and returned in the current one."""
    dtype = game.initial_distribution.dtype
    seen = mean_field.astype(dtype)
    with jax.enable_x64(dtype == jnp.float64):
        found = tables(seen)
    return in_working_precision(found)
