"""Each pair's reward and chances at the centre, and their slopes along the probes, from all the rounds so far.

Only the steps at a round's centre are taken as they are. Those of its probes are biased by curvature, and earlier ones
by whatever the slopes missed as the centre moved. Each of the two counts for as much as it agrees with the first.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from sandbox_jax.core.linear import product
from sandbox_jax.core.operators import Kernel, as_float
from sandbox_jax.estimation.counts import Shape, Tally
from sandbox_jax.estimation.shrinkage import ratio, real_variance, reciprocal
from sandbox_jax.learners.planning import shrinking
from sandbox_jax.learners.planning.probes import (
    KEPT_DIRECTIONS,
    PATTERNS,
    Probes,
    is_spanned,
    pattern_count,
    probe_count,
)
from sandbox_jax.learners.planning.survey import Survey

# The two sides of a probe are taken to agree while they differ by less than about ten standard errors.
_LIMITER_SLACK = 100
# A reward that a round has not seen again is lowered by so many times the error of those that it has.
_CAUTION = 2
# So many of a state's best actions lie far from any cliff in the rewards, as a rule.
_LEADING_ACTIONS = 5
# In units of a sample's variance, which can be 0. A level's weight and variance must stay within float32.
_MOST_BIAS = 1e20


class Level(NamedTuple):
    """Weighted means [S, A, N] of a pair's samples; their weights, and their variances in units of one sample's."""

    means: Array
    weights: Array
    variances: Array


class Fit(NamedTuple):
    """N is B for the moves and 1 for the rewards.

    Attributes:
        move_slopes: [S, A, B, F], as measured. Along a direction they leave out what the own state's mass explains;
            for a pattern they are by the logarithm of that mass.
        reward_slopes: [S, A, 1, F], likewise.
        evidence: [S, A, F], the samples behind the slopes.
        arrival_slopes: [S, A, F − K], by each pattern the rewards' slopes by the log mass of the state that a move
            enters, as when agents shun a crowded place. `arrival_evidence` is theirs.
        flatness: [2, S, A], the weight of a probe's step as a count of moves and of rewards.
        visits: [S, A], faded.
        scatter: [2, S, A], as in a survey.
    """

    moves: Level
    rewards: Level
    move_slopes: Array
    reward_slopes: Array
    evidence: Array
    arrival_slopes: Array
    arrival_evidence: Array
    flatness: Array
    visits: Array
    scatter: Array

    def reward_noise(self) -> Array:
        """[S, A], the variance of one reward. The mean of all pairs counts as one degree of freedom."""
        squares, freedom = self.scatter
        return (squares + ratio(squares.sum(), freedom.sum())) / (freedom + 1)


class LocalSlopes(NamedTuple):
    """Of logits [S, A, B] and rewards [S, A] by the own state's log mass; and of rewards by the entered state's."""

    logits: Array
    rewards: Array
    arrivals: Array


class Surprise(NamedTuple):
    """How far this round's centre was, beyond the noise, from the last fit and from the mean of its own probes.

    Those two are the last axis of the chances [S, A, B, 2] and of the rewards [S, A, 2].
    """

    moves: Array
    rewards: Array


def no_fit(shape: Shape) -> Fit:
    def zeros(*sizes: int) -> Array:
        return as_float(jnp.zeros((*shape.allowed.shape, *sizes)))

    slots, probes = shape.num_slots, probe_count(shape.sight)
    moves, rewards = (Level(zeros(size), zeros(), zeros()) for size in (slots, 1))
    both = jnp.stack([zeros()] * 2)
    arrivals = zeros(pattern_count(shape.sight))
    slopes = zeros(slots, probes), zeros(1, probes), zeros(probes), arrivals, arrivals
    return Fit(moves, rewards, *slopes, both + 1, zeros(), both)


def with_levels(fit: Fit, survey: Survey, kept: Array, ranks: Array) -> tuple[Fit, Surprise]:
    """With a round's rewards and chances, after the earlier samples have faded to the share `kept`."""
    probing = survey.probing()
    visits = kept * fit.visits + survey.centre.visits + probing.visits
    fit = fit._replace(visits=visits, scatter=kept * fit.scatter + survey.scatter)
    (centre_moves, centre_rewards), (probed_moves, probed_rewards) = map(_levels, (survey.centre, probing))
    probed_moves = probed_moves._replace(weights=fit.flatness[0] * probed_moves.weights)
    probed_rewards = probed_rewards._replace(weights=fit.flatness[1] * probed_rewards.weights)
    old_moves, old_rewards = (old._replace(weights=kept * old.weights) for old in (fit.moves, fit.rewards))

    chances = _merged(centre_moves, probed_moves, old_moves).means
    unit = chances * (1 - chances)
    moves, of_moves = _checked(centre_moves, probed_moves, old_moves, unit, unit**2)
    # Rounding is noise too, and a reward without any other still needs a unit.
    size = jnp.abs(_merged(centre_rewards, probed_rewards, old_rewards).means)
    unit = fit.reward_noise()[:, :, None] + (1e-9 * size) ** 2 + 1e-60
    rewards, of_rewards = _checked(centre_rewards, probed_rewards, old_rewards, unit, jnp.ones_like(unit))
    # The max over actions would seek out stale rewards that are too high.
    is_fresh = survey.centre.visits > 0
    weights = is_fresh / ranks**2
    error = ratio((weights * jnp.abs(of_rewards[:, :, 0, 0])).sum(), weights.sum())
    rewards = rewards._replace(means=rewards.means - jnp.where(is_fresh, 0, _CAUTION * error)[:, :, None])
    return fit._replace(moves=moves, rewards=rewards), Surprise(of_moves, of_rewards[:, :, 0])


def with_slopes(fit: Fit, survey: Survey, kept: Array, probes: Probes, ranks: Array, successors: Array | None) -> Fit:
    """With a round's slopes, once its levels are in. Old and new count by their samples, unless rewards disagree.

    `ranks` [S, A] is 1 for the best action of each state.
    """
    ahead, behind = (jnp.moveaxis(as_float(survey.tries[side::2]), 0, -1) for side in (0, 1))
    count, relative = len(probes.duals), (probes.displacements / probes.centre[None, :]).T[:, None, :]
    is_direction = jnp.arange(ahead.shape[-1])[None, None, :] < count
    # One side cannot tell a slope from a jump. It serves for the best actions, and the patterns check each other.
    has_both, needs_one = ahead * behind > 0, (ranks[:, :, None] <= _LEADING_ACTIONS) | ~is_direction
    tries = jnp.where(has_both, 4 * ratio(ahead * behind, ahead + behind), needs_one * (ahead + behind))
    tries = jnp.where(survey.centre.visits[:, :, None] > 0, tries, 0)
    # A pattern's slope is by the own state's mass, which it changes by so much.
    stretch = jnp.where(is_direction, 1, relative) if pattern_count(probes.sight) else jnp.ones((1, 1, 1))
    new, old = tries * stretch**2, kept * fit.evidence

    def blended(moves: Array, rewards: Array) -> Fit:
        noise = fit.reward_noise()[:, :, None]
        both, gaps = ratio(new * old, new + old), (rewards - fit.reward_slopes)[:, :, 0]
        drift = real_variance(gaps, ratio(noise, both), 1, both, (0, 1))[None, None, :]
        # The patterns disagree by what other states' masses do, which only their mean over many rounds removes.
        stale = jnp.where(is_direction, ratio(drift * old, noise + 1e-60), 0)
        of_moves, of_rewards = (ratio(new, new + each)[:, :, None, :] for each in (old, old / (1 + stale)))
        return fit._replace(
            move_slopes=fit.move_slopes + of_moves * (moves - fit.move_slopes),
            reward_slopes=fit.reward_slopes + of_rewards * (rewards - fit.reward_slopes),
            evidence=new + old,
        )

    sums = (
        jnp.moveaxis(as_float(survey.contrasts), 0, -1) - fit.moves.means[..., None] * (ahead - behind)[:, :, None, :]
    )
    rises = (jnp.moveaxis(as_float(survey.earnings[side::2]), 0, -1) for side in (0, 1))
    rise, fall = (ratio(total, each) - fit.rewards.means for total, each in zip(rises, (ahead, behind), strict=True))
    of_rewards = _limited(rise, -fall, ratio(fit.reward_noise()[:, :, None], tries))
    changes = jnp.where(has_both, of_rewards, jnp.where(ahead > 0, rise, -fall))
    of_moves = sums * reciprocal(stretch * (ahead + behind))[:, :, None, :]
    slopes = of_moves, ratio(changes, stretch)[:, :, None, :]
    if not pattern_count(probes.sight):
        return blended(*slopes)

    kernel = Kernel(fit.moves.means, successors)
    entered = ((kernel.weights * kernel.leaving())[..., None] * kernel.at_arrivals(relative[:, 0])).sum(2)
    weighted, known = (tries * entered)[..., count:], kept * fit.arrival_evidence
    evidence = known + weighted * entered[..., count:]
    arrival_slopes = ratio(known * fit.arrival_slopes + weighted * changes[..., count:], evidence)
    fit = fit._replace(arrival_slopes=arrival_slopes, arrival_evidence=evidence)

    local, chances = local_slopes_of(blended(*slopes)), fit.moves.means
    tilt = local.logits - (chances * local.logits).sum(-1, keepdims=True)
    of_moves = (chances * tilt)[..., None] * relative[:, :, None]
    of_rewards = (local.rewards[..., None] * relative + local.arrivals[..., None] * entered)[:, :, None]
    explained = (jnp.where(is_direction[None], each, 0) for each in (of_moves, of_rewards))
    return blended(*(each - part for each, part in zip(slopes, explained, strict=True)))


def local_slopes_of(fit: Fit) -> LocalSlopes:
    """A large game's, shrunk."""
    moves, rewards, evidence = (each[..., -PATTERNS:] for each in (fit.move_slopes, fit.reward_slopes, fit.evidence))
    total = evidence.sum(-1, keepdims=True)
    moves = (moves * ratio(evidence, total)[:, :, None, :]).sum(-1, keepdims=True)
    return LocalSlopes(
        shrinking.shrunk_logits(fit.moves.means, moves, total)[..., 0],
        shrinking.agreed(rewards[:, :, 0], evidence),
        shrinking.agreed(fit.arrival_slopes, fit.arrival_evidence),
    )


def turned(fit: Fit, last: Probes, probes: Probes) -> Fit:
    """The same slopes along the next round's probes. Those along a large game's fresh directions are only guesses."""
    count, total = len(last.duals), fit.evidence.shape[-1]
    turn = product(last.duals, probes.displacements[:count].T)
    # A small game has one direction too many, so even a turn to the same probes would seem to remove some noise.
    unturned = (product(probes.duals, probes.displacements[:count].T) ** 2).sum(0, keepdims=True)
    turn, spread = (jnp.eye(total).at[:count, :count].set(each) for each in (turn, ratio(turn**2, unturned)))
    evidence = jnp.maximum(reciprocal(product(1 / (fit.evidence + 1), spread)) - 1, 0)
    if not is_spanned(last.sight):
        evidence = evidence.at[..., KEPT_DIRECTIONS:count].set(0)
    return fit._replace(
        move_slopes=product(fit.move_slopes, turn), reward_slopes=product(fit.reward_slopes, turn), evidence=evidence
    )


def _limited(ahead: Array, behind: Array, noise: Array) -> Array:
    """A slope from the differences on its two sides, by van Albada's limiter: their mean, or near 0 across a jump."""
    slack = _LIMITER_SLACK * noise
    return (ahead + behind) * ratio(jnp.maximum(ahead * behind + slack, 0), ahead**2 + behind**2 + 2 * slack)


def _levels(tally: Tally) -> tuple[Level, Level]:
    visits = as_float(tally.visits)
    each = reciprocal(visits)
    moves, rewards = (as_float(sums) * each[:, :, None] for sums in (tally.moves, tally.reward_sums[:, :, None]))
    return Level(moves, visits, each), Level(rewards, visits, each)


def _merged(*levels: Level) -> Level:
    total: Any = sum(level.weights for level in levels)
    shares = [(ratio(level.weights, total), level) for level in levels]
    means: Any = sum(share[:, :, None] * level.means for share, level in shares)
    variances: Any = sum(share**2 * level.variances for share, level in shares)
    return Level(means, total, variances)


def _checked(centre: Level, probed: Level, old: Level, unit: Array, scale: Array) -> tuple[Level, Array]:
    """The three merged, and the `Surprise` [S, A, N, 2]. A sample has the variance `unit` [S, A, N]."""

    def discounted(level: Level) -> tuple[Level, Array]:
        gaps, variances = centre.means - level.means, centre.variances + level.variances
        counts = jnp.where(centre.weights * level.weights > 0, 1 / variances, 0)
        spread = real_variance(gaps, unit * variances[:, :, None], scale, counts[:, :, None])
        bias = jnp.minimum(spread * ratio(scale.sum(-1), unit.sum(-1)), _MOST_BIAS)
        real = ratio(bias * counts, 1 + bias * counts)[:, :, None] * gaps
        return Level(level.means, level.weights / (1 + bias * level.weights), level.variances + bias), real

    (probed, bend), (old, miss) = discounted(probed), discounted(old)
    return _merged(centre, probed, old), jnp.stack([miss, bend], -1)
