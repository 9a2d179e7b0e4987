"""Whether to trust a run, judged from its own samples.

The episodes that make the output also give an estimate of the game at the output's μ. A run is right if μ is
where the path spends its time, and stays there when agents play the best response to that estimate. What samples
cannot tell, such as who lives where the path never goes, is left to `questions`.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sandbox_jax.core.bellman import optimal_q_values, soft_q_values
from sandbox_jax.core.messages import describe_regret
from sandbox_jax.core.operators import boltzmann_policy, normalised, regret_share
from sandbox_jax.core.stationary import stationary_law
from sandbox_jax.estimation.counts import Shape
from sandbox_jax.estimation.doubt import MOST_DOUBT, MOST_FRONTIER, doubt_in, frontier_of, lost_share
from sandbox_jax.learners.base import Learner, is_regularised
from sandbox_jax.run import questions
from sandbox_jax.run.reasons import MOST_ERROR_BAR, REASONS
from sandbox_jax.run.window import Window
from sandbox_jax.sampling.lanes import batch_min
from sandbox_jax.sampling.sampler import Sampler

# The limits were set on random games with known equilibria; docs/method.md gives how well they separate.
MOST_GAP = 0.04
MOST_POLICY_GAP = 0.1
MOST_MOVEMENT = 0.1
# Where the game feeds back on itself, a small gap and a slow drift together can hide a long distance to go.
_CREEPING_MOVEMENT, _MOST_REMAINING = 0.04, 0.08
# A far slower drift counts too, if a gap that stays as it is shows that it is no noise.
_STEADY_MOVEMENT, _STEADY_GAP_CHANGE = 0.005, 0.35
# How far λQ may be rounded. A learner that moves Q by small steps loses each step that is under the rounding, which
# matters as far as its policy is mixed.
_MOST_ROUNDING, _MOST_STEPWISE_ROUNDING = 0.1, 0.001
# How far the game's own tables may take μ from a run that has passed every other test.
_MOST_LEFT = 0.05


class Verdict(NamedTuple):
    """`converged`, the `REASONS` why not, and the measures behind them. Distances are in L1.

    Attributes:
        movement: How far μ would move if the run lasted as long again, at its present speed.
        visit_gap: The distance from μ to the path's visit frequencies.
        response_gap: The distance from μ to where the estimated best response takes the population.
        policy_gap: The distance from π to that best response, weighted by visits.
        doubt: How much that best response changes if each rarely tried action has one lucky sample more.
        frontier: While some action has never been tried, the discounted chance of reaching a hardly tried one.
        unseen: The share of the population that the best response takes from p₁ to states that are not reached.
        regret_share: What π gives up against a best response, as a share of what random play would. 0 at Nash.
        reached: [S], whether the path visited each state during the output's episodes.
    """

    converged: Array
    not_finite: Array
    unfinished: Array
    low_precision: Array
    unseen_population: Array
    still_moving: Array
    far_from_visits: Array
    off_best_response: Array
    under_explored: Array
    imprecise: Array
    movement: Array
    visit_gap: Array
    response_gap: Array
    policy_gap: Array
    doubt: Array
    frontier: Array
    unseen: Array
    regret_share: Array
    reached: Array

    def explain(self) -> str:
        """The verdict in words, for one run or for a batch."""
        runs, converged = np.size(self.converged), np.count_nonzero(self.converged)
        lines = [f"{converged} of {runs} runs converged." if runs > 1 else ("Not converged.", "Converged.")[converged]]
        for reason, (label, advice) in REASONS.items():
            if count := np.count_nonzero(getattr(self, reason)):
                lines.append(f"- {label}{f' ({count})' if runs > 1 else ''}: {advice}")
        if (shares := np.asarray(self.regret_share)[np.isfinite(self.regret_share)]).size:
            lines.append(describe_regret(float(np.median(shares))))
        if unreached := np.count_nonzero(~np.asarray(self.reached).reshape(runs, -1).all(0)):
            lines.append(f"The path no longer reaches {unreached} of the states; the policy means nothing there.")
        return "\n".join(lines)


def judge(sampler: Sampler, shape: Shape, learner: Learner, window: Window, finished: Array) -> Verdict:
    means, seen = window.means(), window.sums.tally
    visits = normalised(seen.visits.sum(-1))
    kernel, rewards = shape.estimated_game(seen)
    # Without their common level, large rewards cannot round the differences in Q.
    usual = rewards[visits.argmax()].max()
    q_values = best = optimal_q_values(kernel, rewards - usual, shape.discount)
    if regularised := is_regularised(learner):
        q_values = soft_q_values(kernel, rewards - usual, shape.discount, learner.inverse_temperature, best.max(-1))
    response = boltzmann_policy(q_values, learner.inverse_temperature)
    settled = stationary_law(kernel, response, means.mean_field, lost_share(seen.visits.sum(-1))).law

    def apart(first: Array, second: Array) -> Array:
        """Between two laws, summed over the populations."""
        return shape.sight.count * _distance(first, second)

    movement = shape.sight.count * window.movement()
    visit_gap = apart(means.mean_field, visits)
    response_gap = apart(means.mean_field, settled)
    policy_gap = (visits * _distance(means.policy, response)).sum()
    doubt = doubt_in(q_values, learner.inverse_temperature, seen.visits, shape.allowed)
    unexplored = (shape.allowed & ~window.tried).any()
    frontier = frontier_of(kernel, shape.discount, seen.visits, shape.allowed, unexplored)

    reached, tolerance = seen.visits.sum(-1) > 0.5, getattr(learner, "tolerance", 0)
    follows = means.error_bar is None and questions.can_follow(sampler, learner.episodes * learner.episode_length)
    law = lax.cond(
        batch_min(reached.all()) & (not follows),
        lambda: means.mean_field,
        lambda: questions.response_law(
            sampler, *means[:2], reached, learner.inverse_temperature, regularised=regularised
        ),
    )
    unseen = shape.sight.count * jnp.where(reached, 0, law).sum()
    rounding = learner.inverse_temperature * jnp.finfo(usual.dtype).eps * jnp.abs(usual) / (1 - shape.discount)

    finite = jnp.isfinite(means.q_values).all() & jnp.isfinite(visit_gap + response_gap + policy_gap)
    # A response gap is the policy's fault if the best response leads away from the visits too.
    policy_at_fault = apart(settled, visits) > MOST_GAP / 2
    faults = {reason: jnp.bool_(False) for reason in REASONS if reason != "not_finite"}
    faults |= {"unfinished": ~finished, "under_explored": (doubt > MOST_DOUBT) | (frontier > MOST_FRONTIER)}
    # Whoever is missing in one place is in excess in another.
    faults["unseen_population"] = 2 * unseen > jnp.where(tolerance > 0, tolerance, MOST_GAP)
    faults["low_precision"] = rounding > _MOST_ROUNDING
    if means.error_bar is None:
        mixing = 2 * (visits * (1 - response.max(-1))).sum()
        faults["low_precision"] |= mixing * rounding > _MOST_STEPWISE_ROUNDING
        creeping = jnp.where(window.gap_change() < _STEADY_GAP_CHANGE, _STEADY_MOVEMENT, _CREEPING_MOVEMENT)
        faults |= {
            "still_moving": (movement > MOST_MOVEMENT)
            | ((movement > creeping) & (window.remaining_distance() > _MOST_REMAINING))
            | (apart(means.mean_field, window.recent_mean_field()) > MOST_GAP),
            "far_from_visits": (visit_gap > MOST_GAP) | ((response_gap > MOST_GAP) & ~policy_at_fault),
            "off_best_response": (policy_gap > MOST_POLICY_GAP) | ((response_gap > MOST_GAP) & policy_at_fault),
        }
        if follows:
            now = shape.sight.law(means.mean_field, means.policy)
            later = questions.onward(sampler, now, q_values.max(-1), learner.inverse_temperature)
            left = jnp.maximum(apart(now, later), apart(means.mean_field, law))
            faults["still_moving"] |= ~(left <= _MOST_LEFT) & ~jnp.stack(list(faults.values())).any()
    else:
        faults["imprecise"] = ~(means.error_bar <= jnp.where(tolerance > 0, tolerance, MOST_ERROR_BAR))
        # The learner's own solve of the game that it reports is checked by this other one.
        faults["still_moving"] = ~faults["imprecise"] & (response_gap > MOST_MOVEMENT + means.error_bar)
    return Verdict(
        converged=finite & ~jnp.stack(list(faults.values())).any(),
        not_finite=~finite,
        **{reason: fault & finite for reason, fault in faults.items()},
        movement=movement,
        visit_gap=visit_gap,
        response_gap=response_gap,
        policy_gap=policy_gap,
        doubt=doubt,
        frontier=frontier,
        unseen=unseen,
        regret_share=regret_share(means.policy, best, means.mean_field),
        reached=reached,
    )


def _distance(first: Array, second: Array) -> Array:
    return jnp.abs(first - second).sum(-1)
