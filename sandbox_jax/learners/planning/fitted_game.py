"""The game that a fit describes: rewards linear, and chances logit-linear, in what the probes changed."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sandbox_jax.core.linear import product
from sandbox_jax.core.operators import Kernel, normalised, row_sums
from sandbox_jax.estimation.counts import Shape
from sandbox_jax.estimation.doubt import lost_share
from sandbox_jax.estimation.shrinkage import Pooling
from sandbox_jax.learners.planning import shrinking
from sandbox_jax.learners.planning.fit import Fit, LocalSlopes, local_slopes_of
from sandbox_jax.learners.planning.probes import Probes, follows_statistics, pattern_count
from sandbox_jax.learners.planning.rounds import Round

# The trust region: a state's mass counts for at most so many times the centre's, and a logit changes by at most this.
_MOST_GROWTH, _MOST_TILT = 30.0, 2.0
# A statistic counts for at most so many probes from the centre.
_MOST_PROBES_AWAY = 100.0
# A pair that only the probes have tried still needs a level.
_LEAST_FLATNESS = 1e-6


class Tables(NamedTuple):
    """The fitted game at one mean field.

    Attributes:
        chances: [S, A, B], which move the population.
        prospects: [S, A, B], the chances that agents plan on.
        rewards: [S, A].
        give: [S, A, B], the share of a logit's slope that the trust region leaves.
    """

    chances: Array
    prospects: Array
    rewards: Array
    give: Array


class FittedGame(NamedTuple):
    """Tables at the centre, and their slopes.

    The best of many noisy values is the luckiest, so values go by pooled rows. Flows are linear in the rows, and go by
    each pair's own.

    Attributes:
        tried: [S, A], the actions that agents may take.
        lost: [S], the share of each state's agents that is put back, since its counts hardly show where they go.
        logit_slopes: [S, A, B, K].
        reward_slopes: [S, A, K].
        local_slopes: None on a small game.
    """

    probes: Probes
    successors: Array | None
    discount: Array
    tried: Array
    lost: Array
    chances: Array
    pooling: Pooling | None
    prospects: Array
    rewards: Array
    logit_slopes: Array
    reward_slopes: Array
    local_slopes: LocalSlopes | None

    def overlaps(self, weights: Array, reward_scale: Array) -> Array:
        """[K, K], the inner products of the slopes along the directions, with weights [S, A] on the pairs."""
        moves = self.logit_slopes * jnp.sqrt(self.chances)[..., None]
        slopes = jnp.concatenate([moves, self.reward_slopes[:, :, None] / reward_scale], 2)
        slopes = (slopes * jnp.sqrt(weights)[:, :, None, None]).reshape(-1, slopes.shape[-1])
        return product(slopes.T, slopes)

    def effects(self, reward_noise: Array) -> Array:
        """[2, S, A], the mean square of what a probe does to the moves and to the reward, in units of their noise."""
        moves = row_sums(self.chances[..., None] * self.logit_slopes**2, 2).mean(-1)
        rewards = (self.reward_slopes**2).mean(-1) / (reward_noise + 1e-60)
        return jnp.stack([moves, rewards])

    def by_arrivals(self) -> Kernel:
        """A large game's rewards' slopes by the log mass at the end of each move."""
        assert self.local_slopes is not None
        kernel = Kernel(self.chances, self.successors)
        return kernel._replace(weights=self.local_slopes.arrivals[:, :, None] * self.chances * kernel.leaving())

    def along(self, law: Array) -> tuple[Array, Array]:
        """How many probes a law [M] is from the centre in each direction [K]; and their slopes [K, M] by its log."""
        centre, duals = self.probes.centre, self.probes.duals
        if follows_statistics(self.probes.sight):
            along = (duals * (law - centre)[None, :]).sum(1)
            easing = (1 + (along / _MOST_PROBES_AWAY) ** 2) ** -0.5
            return easing * along, easing[:, None] ** 3 * duals * law[None, :]
        easing = (1 + _MOST_GROWTH) / (_MOST_GROWTH + law / centre)
        return (duals * ((law - centre) * easing)[None, :]).sum(1), duals * (law * easing**2)[None, :]

    def at(self, log_mass: Array, along: Array) -> Tables:
        """Where the states have these masses [S], and the law lies so far `along` the directions [K]."""
        centre = self.probes.centre
        logits = product(self.logit_slopes, along[:, None])[..., 0]
        rewards = self.rewards + product(self.reward_slopes, along[:, None])[..., 0]
        if self.local_slopes is not None:
            growth = log_mass - jnp.log(centre)
            logits += self.local_slopes.logits * growth[:, None, None]
            rewards += self.local_slopes.rewards * growth[:, None] + self.by_arrivals().expect(growth)
        bounded = jnp.tanh(logits / _MOST_TILT)
        tilt = jnp.exp(_MOST_TILT * bounded)
        chances, prospects = normalised(self.chances * tilt), normalised(self.prospects * tilt)
        return Tables(chances, prospects, rewards, 1 - bounded**2)


def fitted_game(shape: Shape, fit: Fit, probes: Probes, ranks: Array) -> FittedGame:
    """As in `Shape.estimated_game`, an untried action is left out, and a state never visited pays the least."""
    count, seen = len(probes.duals), fit.visits > 0
    chances = jnp.where(seen[:, :, None], fit.moves.means, shape.unknown_row())
    rewards = jnp.where(seen, fit.rewards.means[..., 0], jnp.where(seen, fit.rewards.means[..., 0], jnp.inf).min())
    # Only in lists does a slot mean the same from every state.
    pooling = None if shape.successors is None else Pooling.of(chances, fit.moves.weights, fit.moves.variances)
    evidence = fit.evidence[..., :count]
    return FittedGame(
        probes,
        shape.successors,
        shape.discount,
        seen | (shape.allowed & ~seen.any(-1, keepdims=True)),
        lost_share(fit.visits.sum(-1)),
        chances,
        pooling,
        chances if pooling is None else pooling.pooled(chances[..., None])[..., 0],
        rewards,
        shrinking.logit_slopes(Kernel(chances, shape.successors), fit.move_slopes[..., :count], evidence),
        shrinking.reward_slopes(fit.reward_slopes[:, :, 0, :count], evidence, fit.reward_noise(), ranks),
        local_slopes_of(fit) if pattern_count(shape.sight) else None,
    )


def carried(fit: Fit, game: FittedGame, centre: Array, coming: Round) -> Fit:
    """The fit with its levels taken along the slopes to a new centre [M], and with the worth of the probes' steps."""
    tables = game.at(jnp.log(centre), game.along(centre)[0])
    # Slopes of moves are noisy and shrunk, so they leave old counts behind. Where there are any, those fade faster.
    fading = jnp.where((game.logit_slopes != 0).any(), coming.kept**2, 1)
    # A probe's bias is about δ times its effect. Its steps count fully while that is under the noise of the mean.
    biases = fit.visits[None] * coming.amplitude**2 * game.effects(fit.reward_noise())
    return fit._replace(
        moves=fit.moves._replace(means=tables.chances, weights=fading * fit.moves.weights),
        rewards=fit.rewards._replace(means=tables.rewards[:, :, None]),
        flatness=jnp.maximum(1 / (1 + biases), _LEAST_FLATNESS),
    )
