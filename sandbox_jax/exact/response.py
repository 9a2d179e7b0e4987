"""The map F whose fixed points are the equilibria: F(μ) is where the population ends if it plays Γ₁(μ) for ever.

The chain's slow mixing and its closed classes are all inside F, where they are handled exactly. So μ − F(μ) is small
only near an equilibrium, which is not true of the one step μ − Γ₂(Γ₁(μ), μ).

F maps the game's field, which for a game that sees states is μ. So D statistics make a problem in D dimensions.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from sandbox_jax.core.operators import Kernel, boltzmann_policy, normalised, policy_mean
from sandbox_jax.core.stationary import stationary_law
from sandbox_jax.exact.equations import Equations, read


class Response(NamedTuple):
    """What a mean field leads to.

    Attributes:
        field: [K].
        image: F of that, [K].
        mean_field: μ [S]: the field, or for a game that sees actions, the law.
        law: [S], where the population ends.
        policy: Γ₁(μ) [S, A].
        q_values: [S, A], for the scaled rewards.
        earned: [S], the policy's mean of those rewards.
        roots: [S], one state of each class that agents do not leave.
        residual: ‖Γ₂(π, μ) − μ‖₁; for a game that sees actions, the distance from the field to its image.
        stranded: Whether the split among classes was left by a flow that has since run dry, as in an epidemic.
    """

    field: Array
    image: Array
    mean_field: Array
    law: Array
    policy: Array
    q_values: Array
    earned: Array
    roots: Array
    residual: Array
    stranded: Array


class Problem(NamedTuple):
    """A game's equations, and `travelled` [S]: where iteration has taken the population from p₁."""

    equations: Equations
    travelled: Array

    def respond(
        self, field: Array, guess: Array | None = None, level: ArrayLike = 1.0, nudge: ArrayLike = 0.0
    ) -> Response:
        """The response to a field [K], from a guess [S] at the scaled values.

        Args:
            level: The share of λ to use.
            nudge: Move each entry of the tables by up to this many times its rounding.
        """
        equations, game = self.equations, self.equations.game
        field = game.sight.kept(field)
        kernel, rewards = equations.tables_at(field)
        sizes = jnp.where(game.allowed, jnp.abs(lax.stop_gradient(rewards) + equations.offset / equations.scale), 0)
        nudge *= equations.rounding
        rewards += nudge * sizes * _scatter(rewards)
        kernel = kernel._replace(weights=normalised(kernel.weights * (1 + nudge * _scatter(kernel.weights))))
        q_values = equations.q_values(kernel, rewards, guess, level)
        policy = boltzmann_policy(q_values, level * equations.sharpness)
        real, start, is_dry = self.real_moves(kernel, field)
        law, roots = stationary_law(real, policy, start)
        image, mean_field = game.sight.field(game.sight.law(law, policy)), law if game.sight.sees_actions else field
        residual = jnp.abs(image - field).sum() if game.sight.sees_actions else step_residual(kernel, policy, field)
        earned, stranded = policy_mean(policy, rewards), is_dry & (roots.sum() > game.sight.count)
        return Response(field, image, mean_field, law, policy, q_values, earned, roots, residual, stranded)

    def real_moves(self, kernel: Kernel, field: Array) -> tuple[Kernel, Array, Array]:
        """The kernel without the moves that only the floor under μ keeps open, the start [S], and whether any went.

        Such a move was in use earlier, so the population goes on from where it has travelled, and not from p₁.
        """
        game = self.equations.game
        start = game.initial_distribution.astype(field.dtype)
        dry = read(game, game.dry_moves, game.sight.shown(field)) & (kernel.weights > 0)
        kernel = kernel._replace(weights=jnp.where(dry, 0, kernel.weights))
        return kernel, jnp.where(dry.any(), self.travelled, start), dry.any()


@jax.jit
def hides_a_leak(problem: Problem, response: Response) -> Array:
    """Whether a class that the population can reach is closed only because its way out has rounded to 0."""
    game, size = problem.equations.game, len(response.law)
    kernel, start, _ = problem.real_moves(problem.equations.tables(response.field)[0], response.field)
    origins, arrivals, weights = kernel.moves(game.allowed * 1.0)
    arrivals = jnp.where(weights > 0, arrivals, origins)

    def spread(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        reached, ahead = loop[0].at[arrivals].max(loop[0][origins]), loop[1].at[origins].max(loop[1][arrivals])
        return reached, ahead, (reached != loop[0]).any() | (ahead != loop[1]).any()

    # For each state, the first and the last root that it can reach.
    own = jnp.where(response.roots[:, None], jnp.stack([jnp.arange(size), -jnp.arange(size)], 1), -size)
    reached, ahead, _ = lax.while_loop(lambda loop: loop[2], spread, (start > 0, own, response.roots.sum() > 1))
    return (reached & response.roots & (ahead != own).any(1)).any()


@jax.jit
def settled_residual(problem: Problem, response: Response) -> Array:
    """The residual of the response's policy at F(μ)."""
    return step_residual(problem.equations.tables(response.image)[0], response.policy, response.law)


def step_residual(kernel: Kernel, policy: Array, mean_field: Array) -> Array:
    return jnp.abs(kernel.push(mean_field[:, None] * policy) - mean_field).sum()


def _scatter(like: Array) -> Array:
    """Numbers in [−1/2, 1/2) that follow no pattern of a game's: the fractions of n² times the golden ratio."""
    places = jnp.arange(1, like.size + 1, dtype=jnp.uint32).reshape(like.shape)
    return (places * places * jnp.uint32(2654435769)).astype(like.dtype) / 2**32 - 0.5
