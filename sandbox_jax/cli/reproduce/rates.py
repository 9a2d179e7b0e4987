"""The paper's rates of convergence. A bound is a sum of powers, and its slope is that of the slowest."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sandbox_jax import exact
from sandbox_jax.cli.reproduce.claims import Claim, rate_claim
from sandbox_jax.cli.reproduce.lab import Lab, draw_band, panels
from sandbox_jax.core.operators import normalised
from sandbox_jax.report.settings import at_place
from sandbox_jax.run import driver

# Bounds speak of large T and K, so the start of those curves is left out of the fit.
_FITTED_DECADES = 2


def _log_spaced(count: int) -> np.ndarray:
    """Places among `count` evenly spaced records that are about evenly spaced in the logarithm."""
    return np.unique(np.geomspace(1, count, 25).round().astype(int)) - 1


def lemmas(lab: Lab) -> list[Claim]:
    """Lemmas 2 and 3: the errors of P̂ and of Q against T, in episode 1, where μ and π are uniform."""
    game: Any = lab.config("lemmas").game
    results = lab.sweep("lemmas", errors=False)
    results = results.isel(step=_log_spaced(results.sizes["step"]))
    mean_field, policy = normalised(jnp.ones(game.num_states)), normalised(jnp.ones(game.allowed.shape))
    chain, q_values = np.asarray(game.kernel(mean_field).chain(policy)), np.asarray(exact.q_values(game, mean_field))
    figure, (left, right) = panels(2)
    errors = np.linalg.norm(results["history_step_transitions"].values[0] - chain, axis=(-2, -1))
    claims = [rate_claim("Lemma 2, P̂ against T", left, "P̂", results["step"], errors, -0.5, decades=_FITTED_DECADES)]
    for place in range(results.sizes["setting"]):
        setting = at_place(results, place)
        decay, errors = setting["q_decay"].item(), abs(setting["history_step_q_values"].values - q_values).max((-2, -1))
        label, bound = f"ν = {decay:g}, c_β = {setting['q_step'].item():g}", max(1 - 2 * decay, 0.5 - decay)
        subject = f"Lemma 3, Q against T; {label}"
        claims.append(rate_claim(subject, right, label, results["step"], errors, bound, decades=_FITTED_DECADES))
    left.set(xlabel="T", ylabel="Frobenius error of P̂", title="Lemma 2")
    right.set(xlabel="T", ylabel="largest error of Q", title="Lemma 3")
    lab.save("lemmas", figure)
    return claims


def drift(lab: Lab) -> list[Claim]:
    """How far μ drifts within the last episode, and the output's error, against ζ."""
    config: Any = lab.config("drift")
    decays, results = np.array(config.grid["in_episode_decay"], float), lab.sweep("drift")

    @jax.jit
    def drifts(decay: Any) -> Any:
        def one(seed: Any) -> Any:
            state = driver.learn(
                config.game, config.learner.replace(in_episode_decay=decay), jax.random.key(seed)
            ).state
            return exact.mean_field_error(state.learner.own.mean_field, state.learner.own.first[0])

        return jax.vmap(one)(np.arange(config.seeds))

    figure, (left, right) = panels(2)
    measured = np.stack([drifts(decay) for decay in decays], axis=1)
    claim = rate_claim("The drift against ζ, in log₂", left, "drift", decays, measured, -1, log_x=False)
    left.set(xlabel="ζ", ylabel="L1 distance that μ moves after step 1", title="Drift within the last episode")
    draw_band(right, decays, results["mean_field_error"].values.T, "mean of the last tenth of the episodes")
    right.set(xlabel="ζ", ylabel="L1 error of μ", yscale="log", title="The output")
    lab.save("drift", figure)
    return [claim]


def episodes(lab: Lab) -> list[Claim]:
    """Theorem 1: the error of the mean of all episodes against K."""
    results, (figure, axes), claims = lab.sweep("episodes"), panels(2), []
    counts, shown = results["episode"].values, _log_spaced(results.sizes["episode"])
    measures = (("μ", "mean_field", exact.mean_field_error, "L1 error"), ("π", "policy", exact.policy_error, "max TV"))
    for ax, (symbol, name, error, unit) in zip(axes, measures, strict=True):
        for place in range(results.sizes["setting"]):
            setting = at_place(results, place)
            theta, gamma, nu = (setting[key].item() for key in ("policy_decay", "mean_field_decay", "q_decay"))
            outputs = setting[f"history_{name}"].astype(float).cumsum("episode") / setting["episode"]
            errors = error(outputs.values[:, shown], setting[f"exact_{name}"].values[:, None])
            label, bound = f"θ = {theta:g}, γ = {gamma:g}, ν = {nu:g}", max(gamma - 1, theta - 1, theta - gamma)
            subject = f"Theorem 1, {symbol} against K; {label}"
            claims.append(rate_claim(subject, ax, label, counts[shown], errors, bound, decades=_FITTED_DECADES))
        ax.set(xlabel="K", ylabel=f"{unit} of {symbol}", title=f"The mean of all episodes' {symbol}")
    lab.save("episodes", figure)
    return claims


def samples(lab: Lab) -> list[Claim]:
    """Corollary 1: the error against all samples, with K, T and ζ grown together as the theory tunes them."""
    results, (figure, (axes,)) = lab.sweep("samples"), panels(1)
    counts = results["samples"].values[:, 0]
    claims = [
        rate_claim(f"Corollary 1, {symbol} against samples", axes, label, counts, results[name].values.T, -0.25)
        for symbol, label, name in (("μ", "L1 error of μ", "mean_field_error"), ("π", "max TV of π", "policy_error"))
    ]
    axes.set(xlabel="samples, K · T", ylabel="error of the mean of all episodes", title="The theory's tuning")
    lab.save("samples", figure)
    return claims
