"""What was learned alone, among N others."""

from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from sandbox_jax import exact, games
from sandbox_jax.cli.reproduce.claims import FAILS, HOLDS, Claim, rate_claim
from sandbox_jax.cli.reproduce.lab import Lab, panels
from sandbox_jax.population import learn_together, nash_gap, play
from sandbox_jax.report import plot_together

_CROWDS, _RIVAL_COUNTS = (100, 1000, 10_000, 100_000), (2, 5, 20, 100, 1000, 10_000)
# The population is within its noise of μ after the settling steps.
_REPEATS, _STEPS, _SETTLING_STEPS = 8, 250, 50
_NEAR_NASH = 1000
# ε has reached its limit if its interval comes this near.
_NEAR_ENOUGH = 0.005


def agents(lab: Lab) -> list[Claim]:
    """Against N: the population's distance from μ, and ε."""
    config, results = lab.config("agents"), lab.sweep("agents")
    game, keys, (figure, (left, right)) = config.game, jax.random.split(jax.random.key(0), _REPEATS), panels(2)
    equilibrium = exact.solve(game, config.expanded.settings[0].learner.inverse_temperature)
    crowds, counts = (each[:2] if lab.quick else each for each in (_CROWDS, _RIVAL_COUNTS))

    def distance(key: Any, crowd: int) -> Any:
        seen = play(game, equilibrium.policy, key, crowd, _STEPS).distribution[_SETTLING_STEPS:]
        return exact.mean_field_error(seen, equilibrium.mean_field).mean()

    distances = [[distance(key, crowd) for crowd in crowds] for key in keys]
    claims = [rate_claim("The population's distance from μ against N", left, "grid", crowds, distances, -0.5)]
    claims[0] = claims[0]._replace(paper="tends to 0; we expect slope −0.50")
    left.set(xlabel="N", ylabel="L1 distance of the population from μ", title="Playing the exact policy")

    learned, epidemic = results.isel(inverse_temperature=0, seed=0), games.sis()
    with jax.enable_x64(True):
        near_nash = [jax.device_get(exact.solve(each, _NEAR_NASH)) for each in (game, epidemic)]
    cases: dict[str, tuple[Any, ...]] = {
        "the grid, learned at λ = 3": (game, learned["policy"].values, learned["mean_field"].values),
        "the grid, exact at λ = 1,000": (game, near_nash[0].policy, near_nash[0].mean_field),
        "sis, exact at λ = 1,000": (epidemic, near_nash[1].policy, near_nash[1].mean_field),
    }
    for label, (each, policy, mean_field) in list(cases.items())[: 1 if lab.quick else None]:
        gaps = [nash_gap(each, policy, keys[0], count, initial_distribution=mean_field)[:3] for count in counts]
        (epsilon, low, high), limit = np.array(gaps).T, float(exact.exploitability(each, policy, mean_field))
        bars = right.errorbar(counts, epsilon, [epsilon - low, high - epsilon], marker=".", capsize=2, label=label)
        right.axhline(limit, color=bars.lines[0].get_color(), linestyle="--")
        measured = f"{epsilon[0]:.4f} at N = {counts[0]}; {epsilon[-1]:.4f} at {counts[-1]:,}"
        reached = low[-1] - _NEAR_ENOUGH <= limit and high[-1] <= limit + _NEAR_ENOUGH
        paper = f"tends to the exploitability, {limit:.4f}"
        claims.append(Claim(f"ε against N; {label}", paper, measured, HOLDS if reached else FAILS))
    right.set_yscale("symlog", linthresh=1e-3)
    right.set(xlabel="N", ylabel="ε, with its 95% interval", xscale="log", ylim=(-2e-4, 2), title="One agent deviates")
    right.grid(alpha=0.2)
    right.legend(fontsize="small", title="dashed: the limit", title_fontsize="small")
    lab.save("agents", figure)
    return claims


def warm_starts(lab: Lab) -> list[Claim]:
    """N independent learners, from scratch and from their own sandboxes."""
    game, results = lab.config("agents").game, lab.sweep("agents")
    keys, steps = jax.random.split(jax.random.key(0), _REPEATS), 200 if lab.quick else 50_000
    values, count = results["inverse_temperature"].values, results.sizes["seed"]

    @jax.jit
    def together(q_values: Any, value: Any) -> Any:
        options = {"q_values": q_values, "inverse_temperature": value, "every": 50}
        return jax.vmap(lambda key: learn_together(game, key, count, steps, **options))(keys)

    figure, claims = Figure((11, 7.5), layout="constrained"), []
    figure.suptitle(f"{count} independent learners on the grid, {_REPEATS} times", fontsize="medium")
    for row, value, learned in zip(figure.subplots(len(values), 2), values, results["q_values"].values, strict=True):
        runs = {"from scratch": together(0 * learned, value), "from each agent's sandbox": together(learned, value)}
        for axes, measure in zip(row, ("returns", "exploitability"), strict=True):
            plot_together(runs, measure, axes).set(title=f"λ = {value:g}")
        cold, warm = (np.median(run.returns, axis=0) for run in runs.values())
        measured = (
            f"warm against cold return: {warm[0]:.2f}, {cold[0]:.2f} at first; {warm[-1]:.2f}, {cold[-1]:.2f} at last"
        )
        standing = HOLDS if warm[0] > cold[0] else FAILS
        claims.append(Claim(f"Warm starts; λ = {value:g}", "a sandbox gives a head start", measured, standing))
    lab.save("warm_starts", figure)
    return claims
