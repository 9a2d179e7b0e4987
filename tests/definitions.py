"""The definitions of equilibrium in plain NumPy, for games of `random_games`, called with their own functions."""

import numpy as np
from scipy.special import logsumexp, softmax


def seen_by(game, mean_field, policy):
    joint = mean_field[..., None] * policy
    if game.sight.table is not None:
        return (joint[..., None] * np.reshape(game.sight.table, (*joint.shape, -1))).sum((-3, -2))
    return joint if game.sight.sees_actions else mean_field


def q_values_of(kernel, rewards, discount, inverse_temperature=None):
    """By value iteration; with a λ, of the entropy-regularised game."""
    q_values = rewards
    for _ in range(int(np.log(1e-16) / np.log(discount))):
        sharp = inverse_temperature
        values = q_values.max(-1) if sharp is None else logsumexp(sharp * q_values, -1) / sharp
        q_values = rewards + discount * np.einsum("...sat,...t->...sa", kernel, values)
    return q_values


def misses(game, functions, found, inverse_temperature, regularised=False):
    """‖Γ₂ − μ‖₁; and the largest error of π, or for Nash the exploitability as a share of the range of values."""
    mean_field, policy = np.asarray(found.mean_field, float), np.asarray(found.policy, float)
    kernel, rewards = (np.asarray(each(seen_by(game, mean_field, policy), game.params)) for each in functions)
    residual = abs(np.einsum("...s,...sa,...sat->...t", mean_field, policy, kernel) - mean_field).sum()
    q_values = q_values_of(kernel, rewards, game.discount, inverse_temperature if regularised else None)
    if inverse_temperature < np.inf:
        return residual, abs(softmax(inverse_temperature * q_values, -1) - policy).max()
    chain, best = np.einsum("...sa,...sat->...st", policy, kernel), q_values.max(-1)
    own = np.linalg.solve(np.eye(chain.shape[-1]) - game.discount * chain, (policy * rewards).sum(-1)[..., None])
    return residual, ((mean_field * (best - own[..., 0])).sum(-1) / np.ptp(best, axis=-1)).max()
